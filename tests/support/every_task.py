"""A small table of each task, and a model that answers them all, for the tests of the contract."""

import json
import re
import tomllib
from math import prod

from tests.support import identification_solver, intervention_solver, question_solver
from tests.support.commands import CANCER, knowing
from tests.support.manual import write_files

TABLES = {
    "adjustment": {"strategies": ["simple"], "sizes": [5], "cases": 5, "sampling": "stratified"},
    "discovery": {**CANCER, "sizes": []},
    "identification": {"strategies": ["simple"], "sizes": [4], "cases": 5},
    "interventions": {
        "strategies": ["given"],
        "sizes": [3],
        "cases": 5,
        "experiments": 4,
        "units": 2000,
    },
    "questions": {"strategies": ["simple"], "sizes": [4], "cases": 5},
}
"""A table for each built-in task, on which `respond` is always right."""

_SUMS = {
    "dataset": "sums.jsonl",
    "prompt": "Add {{ sum }}.",
    "target": "total",
    "scorer": "exact",
    "by": ["odd"],
    "strategies": ["direct", "cot"],
}

SHARED_STRATEGIES = [
    {"name": "self_consistency", "samples": 2},
    "self_critique",
    {"name": "debate", "agents": 2, "rounds": 1},
]


def own_tasks(folder):
    """Writes the files of users' tasks, and gives their tables."""
    write_files("own-tasks.md", folder)
    rows = (
        json.dumps({"sum": f"{n % 4 + n} + {n % 4 - n}", "total": 2 * (n % 4), "odd": n % 2})
        for n in range(6)
    )
    (folder / "sums.jsonl").write_text("\n".join(rows))
    return tomllib.loads((folder / "chains.toml").read_text())["tasks"] | {"sums": dict(_SUMS)}


def responder():
    """Right on every task, except that it is off by 3 on `chains` when told not to explain."""
    on_graphs = knowing()

    def respond(request):
        if intervention_solver.OPENING in str(request.messages[0]):
            return intervention_solver.play(request)
        question, _, _ = request.prompt.partition("By how much does raising")
        if question != request.prompt:
            effect = prod(map(float, re.findall(r"raises X\d+ by (-?\d\.\d)", question)))
            return f"Answer: {effect + 3 * ('Do not explain' in request.prompt)}"
        if terms := re.match(r"Add (\d+) \+ (-?\d+)", request.prompt):
            return f"Answer: {sum(map(int, terms.groups()))}"
        if identification_solver.is_identification(request.prompt):
            return identification_solver.solve(request.prompt)
        if question_solver.OPENING in request.prompt:
            return question_solver.solve(request.prompt)
        return on_graphs(request)

    return respond
