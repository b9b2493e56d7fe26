"""Scores the adjustment task's baselines, and further cheap rules, on each kind of case.

Run it as `python -m benchmarks.shortcuts`. It calls no model.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from causalsweep.core.templates import Templates
from causalsweep.graphs.algorithms.dag import Query, members
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.task import Context
from causalsweep.tasks.adjustment.case import parents_of
from causalsweep.tasks.adjustment.series import AdjustmentSettings
from causalsweep.tasks.adjustment.task import TASK

KINDS: dict[str, dict[str, Any]] = {
    "uniform, 12": {"sampling": "uniform", "sizes": 12},
    "stratified, 12": {"sampling": "stratified", "sizes": 12},
    **{f"hard, {size}": {"sizes": size} for size in (6, 8, 10, 12, 24, 100, 400)},
}


def further_rules(query: Query) -> Iterator[tuple[str, int | None]]:
    """Each rule's name and answer. Those that only decide on "none" get the true set otherwise."""
    dag, x, y, latent = query.dag, query.x, query.y, query.latent

    def children_of(nodes: int) -> int:
        return sum(1 << node for node, parents in enumerate(dag.parents) if parents & nodes)

    usable = ~(query.ends | latent | dag.children[x])
    at_x, at_y = children_of(dag.parents[x] & latent), children_of(dag.parents[y] & latent)
    shared = at_x & at_y & ~query.ends
    yield "parents of X and Y", parents_of(query, query.ends) & usable
    yield (
        "those, and the children of X's latent parents",
        (parents_of(query, query.ends) | at_x) & usable,
    )
    sinks = [
        parents for node, parents in enumerate(dag.parents) if node != y and not dag.children[node]
    ]
    is_none = {
        "a latent parent of X is a parent of a child of X": at_x & dag.children[x],
        "latent parents of X and Y share a child": shared,
        "that shared child is a parent of X or Y": shared & parents_of(query, query.ends),
        "two latents are joined": any(dag.parents[node] & latent for node in members(latent)),
        "no childless node has two latent parents": all(
            (one & latent).bit_count() < 2 for one in sinks
        ),
        "that shared child is an ancestor of Y": shared & dag.ancestors(1 << y),
        "every observed node is an ancestor of Y": (dag.ancestors(1 << y) | latent).bit_count()
        == len(dag.names),
    }
    for condition, holds in is_none.items():
        yield f"none if {condition}", None if holds else dag.ancestors(query.ends) & query.allowed()


def scores(**kind: Any) -> dict[str, str]:
    """How often each rule is valid, in percent of 200 cases."""
    settings = AdjustmentSettings(strategies="simple", cases=200, **kind)
    rows = defaultdict(list)
    for series in TASK.series(settings, Context(7, Path(), Templates())):
        for case in map(series.case, range(len(series))):
            answers = series.baselines(case)
            for name, z in further_rules(case.query):
                answers[name] = None if z is None else case.named(z)
            for name, answer in answers.items():
                rows[name].append(TASK.score(case, Outcome("ok", answer), settings)["valid"])
    return {name: f"{100 * fmean(valid):.0f}" for name, valid in rows.items()}


def main() -> None:
    columns = [scores(**kind) for kind in KINDS.values()]
    print(f"| Valid, % | {' | '.join(KINDS)} |\n|---|{'---:|' * len(KINDS)}")
    for name in dict.fromkeys(name for column in reversed(columns) for name in column):
        print(f"| {name} | {' | '.join(column.get(name, '') for column in columns)} |")


if __name__ == "__main__":
    main()
