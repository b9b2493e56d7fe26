"""A model that plays the interventions task from the text alone, as `planned_design` does."""

import json
import re

import numpy as np

from causalsweep.graphs.algorithms.linear_system import Experiment, search
from causalsweep.tasks.interventions.problem import next_experiment, solution
from tests.support.server_script import Reply

OPENING = "A simulated system has"
_RESULTS = re.compile(
    r"^Results of experiment (\d+) \((\d+) units\)\. Randomised: (.*)\.\n"
    r"Standard deviations: (.*)\n.*((?:\n.* with: .*)+)",
    re.M,
)


def text_of(request):
    return "\n".join(m["content"] or "" for m in request.messages if m["role"] != "assistant")


def variables(text):
    return re.search(r"measured variables: (.*)\. Their order", text)[1].split(", ")


def experiments(text):
    names, found = variables(text), {}
    for number, units, randomised, deviations, rows in _RESULTS.findall(text):
        correlations = np.eye(len(names))
        for at, row in enumerate(rows.strip().splitlines(), 1):
            correlations[at, :at] = correlations[:at, at] = _numbers(row)
        chosen = tuple(names.index(name) for name in randomised.split(", ") if name != "nothing")
        found[number] = Experiment(chosen, int(units), _numbers(deviations), correlations)
    return list(found.values())


def _numbers(line):
    return np.array(re.findall(r" (-?\d\.\d\d)\b", line), float)


def move(text):
    """The names to randomise next, or the answer as text."""
    names, data = variables(text), experiments(text)
    asked = re.search(r"total effect of (\S+) on (\S+):", text)
    ends = asked and tuple(map(names.index, asked.groups()))
    rules = re.search(r"run up to (\d+) exp.*?choose up to (\d+)", text)
    if rules and len(data) < int(rules[1]):
        free = [node for node in range(len(names)) if node not in (ends or ())]
        width = int(rules[2])
        chosen = next_experiment(data, width, ends) if data else free[: min(width, len(names) // 2)]
        return [names[node] for node in chosen]
    found = solution(search(data, ends), data, ends)
    return (
        str(found) if ends else ", ".join(f"{names[a]} -> {names[b]}" for a, b in found) or "none"
    )


def play(request):
    made = move(text_of(request))
    if "response_format" in request.body:
        return _structured(request, made)
    if isinstance(made, str):
        return f"Answer: {made}"
    if "tools" in request.body:
        return Reply(calls=[("experiment", {"randomise": made})])
    return f"Experiment: {', '.join(made) or 'none'}"


def _structured(request, made):
    if isinstance(made, list):
        return json.dumps({"explanation": "", "next": "experiment", "randomise": made})
    edges = [{"cause": a, "effect": b} for a, b in re.findall(r"(\w+) -> (\w+)", made)]
    return json.dumps({"explanation": "", "answer": edges or float(made)})
