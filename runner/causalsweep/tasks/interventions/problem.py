"""A system with the rules for experiments on it, and the references that solve it with no model.

Variables are numbers here, so every way of naming them shares the data and the references.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt
from random import Random
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from causalsweep.core.errors import InputError
from causalsweep.core.offload import Memo, SecondProcess
from causalsweep.graphs.algorithms.dag import Dag, members, pick, shuffled
from causalsweep.graphs.algorithms.linear_system import (
    LEAST_EFFECT,
    MOST_EFFECT,
    MOST_RANDOM_PARENTS,
    Arrow,
    Experiment,
    Regressions,
    System,
    confounded_pairs,
    in_order,
    path_sums,
    random_structure,
    search,
    system_on,
    undirected,
)
from causalsweep.graphs.network import Network

Design = tuple[tuple[int, ...], ...]
"""The variables that each experiment randomises."""
Solution = set[Arrow] | float

_LEAST_BIAS = 0.25
_TOLERANCE = 4.2
"""Over the root of all units, it is what `planned_design` meets in nine cases of ten."""
_MOST_DRAWS = 5000


@dataclass(frozen=True)
class Problem:
    system: System
    experiments: int
    width: int
    units: int
    most_parents: int
    ends: Arrow | None = None
    """The treatment and the outcome, if the question is an effect."""

    least_effect, most_effect = LEAST_EFFECT, MOST_EFFECT

    @property
    def tolerance(self) -> float:
        return round(_TOLERANCE / sqrt(self.experiments * self.units), 2)

    @property
    def reversible(self) -> set[Arrow]:
        """The edges whose direction no amount of observation shows."""
        return undirected({(a, b) for a, b, _ in self.system.effects}, ()) & self.system.arrows

    def run(self, number: int, randomised: Sequence[int]) -> Experiment:
        """Its noise depends on these alone, so a replay is exact."""
        return Experiment.of(randomised, self.system.rows(self.units, randomised, number))

    def data(self, design: Design) -> list[Experiment]:
        return [self.run(number, randomised) for number, randomised in enumerate(design)]

    def planned(self) -> Design:
        return _PLANNED(self)

    def baselines(self) -> dict[str, Solution]:
        return _BASELINES(self)

    async def prepare(self, process: SecondProcess, *, baselines: bool) -> None:
        await (_BASELINES if baselines else _PLANNED).prepare(process, self)

    async def solve(self, design: Design, process: SecondProcess | None) -> Solution:
        """The reference's answer from these experiments."""
        if not design:
            return 0.0 if self.ends else set()
        if process:
            await _SOLVED.prepare(process, self, design)
        return _SOLVED(self, design)


restore = TypeAdapter(Problem).validate_python


def draw_problem(rng: Random, graph: int | Network, settings: Any) -> Problem:
    """On a random DAG of this size, or on the network with its nodes in the order given."""
    named = Dag.of(graph.nodes, graph.edges) if isinstance(graph, Network) else None
    most = max(map(int.bit_count, named.parents)) if named else MOST_RANDOM_PARENTS
    rules = settings.experiments, settings.width, settings.units, most
    for _ in range(_MOST_DRAWS):
        dag = named or random_structure(rng, graph)  # type: ignore[arg-type]
        size = len(dag.names)
        if settings.question == "graph":
            hidden = confounded_pairs(rng, range(size), settings.latents)
            return Problem(system_on(dag, rng, hidden), *rules)
        if not (pairs := _instrumented(dag, graph)):
            continue
        ends = pick(rng, pairs)
        others = [node for node in range(size) if node not in ends]
        system = system_on(dag, rng, [ends, *confounded_pairs(rng, others, settings.latents)])
        if _defeats_shortcuts(system, dag, *ends):
            return Problem(system, *rules, ends)
    raise InputError(
        "it has no strong effect of one variable on another in which the first has a direct cause, "
        'and the two share none. Use another graph, or question = "graph".'
    )


def _instrumented(dag: Dag, graph: int | Network) -> list[Arrow]:
    """The pairs in which every direct cause of the treatment is an instrument."""
    marks = (graph.treatment, graph.outcome) if isinstance(graph, Network) else (None, None)
    return [
        (x, y)
        for x, causes in enumerate(dag.parents)
        for y in members(dag.descendants(dag.children[x]))
        if causes and not causes & dag.parents[y]
        if marks[0] in (None, dag.names[x]) and marks[1] in (None, dag.names[y])
    ]


def _defeats_shortcuts(system: System, dag: Dag, x: int, y: int) -> bool:
    """Whether zero, the correlation and adjusting for the treatment's causes are all far off."""
    covariance, effect = system.covariance(), system.total_effect(x, y)
    given = [x, *members(dag.parents[x])]
    adjusted = np.linalg.solve(covariance[np.ix_(given, given)], covariance[given, y])[0]
    return all(abs(effect - guess) > _LEAST_BIAS for guess in (0, covariance[x, y], adjusted))


def _blind(problem: Problem, order: Sequence[int]) -> tuple[int, ...]:
    """The first variables. An edge shows its direction only if one of its ends is left alone."""
    free = [node for node in order if node not in (problem.ends or ())]
    return tuple(sorted(free[: min(problem.width, len(order) // 2)]))


def _plan(problem: Problem) -> Design:
    """Randomising at once shows more than observing first, even with nothing to go by."""
    design: Design = (_blind(problem, range(len(problem.system.names))),)
    while len(design) < problem.experiments:
        design += (next_experiment(problem.data(design), problem.width, problem.ends),)
    return design


def next_experiment(data: Sequence[Experiment], width: int, ends: Arrow | None) -> tuple[int, ...]:
    """The variables that have the most edges of unknown direction in the best graph so far."""
    arrows, barred = search(data, ends), set(ends or ())
    unknown = undirected(arrows, [experiment.randomised for experiment in data])
    near = {arrow for arrow in arrows if set(arrow) & barred}
    unseen = set.intersection(*(set(experiment.randomised) for experiment in data))

    def worth(chosen: set[int]) -> list[int]:
        kinds = (near & unknown, near, unknown, arrows)
        return [sum((a in chosen) != (b in chosen) for a, b in edges) for edges in kinds]

    # A variable's own causes show only in an experiment that leaves it alone.
    free = [node for node in range(len(data[0].deviations)) if node not in barred | unseen]
    chosen: set[int] = set()
    for _ in range(width):
        chosen = max([chosen, *(chosen | {node} for node in free)], key=worth)
    return tuple(sorted(chosen))


def _solve(problem: Problem, design: Design) -> Solution:
    data = problem.data(design)
    return solution(search(data, problem.ends), data, problem.ends)


def solution(arrows: set[Arrow], data: Sequence[Experiment], ends: Arrow | None) -> Solution:
    """The graph itself, or the effect in it, with the treatment's causes as instruments."""
    if ends is None:
        return arrows
    (x, y), unit = ends, np.eye(len(data[0].deviations))
    causes = [sorted(a for a, b in arrows if b == node) for node in range(len(unit))]

    def fit(node: int, on: list[int], *controls: Any) -> Any:
        terms = np.reshape([*unit[on], *controls], (-1, len(unit)))
        moments = terms @ Regressions(node, data).covariance
        return np.linalg.lstsq(moments @ terms.T, moments[:, node])[0][: len(on)] @ unit[on]

    weights = np.transpose([fit(node, own) for node, own in enumerate(causes)])
    if causes[x] and y not in causes[x]:
        # The part of the treatment that its causes leave unexplained stands in for the hidden one.
        hidden, others = unit[x] - weights[:, x], sorted({*causes[y]} - {x, *causes[x]})
        weights[:, y] = fit(y, [x, *others], hidden)
        if abs(weights[x, y]) < LEAST_EFFECT / 2:
            weights[:, y] = fit(y, others, hidden)
    weights[:, x] = 0
    return round(float(path_sums(weights)[x, y]), 3)


def _baselines(problem: Problem) -> dict[str, Solution]:
    size, rng, ends = len(problem.system.names), Random(problem.system.seed), problem.ends
    designs = {
        "planned_design": _PLANNED(problem),
        "random_design": tuple(
            _blind(problem, shuffled(rng, size)) for _ in range(problem.experiments)
        ),
        "observe_only": ((),) * problem.experiments,
    }
    observed = problem.data(designs["observe_only"])
    covariance = np.mean([experiment.covariance for experiment in observed], axis=0)
    keys = {
        "variance_order": covariance.diagonal(),
        "r2_order": 1 / np.linalg.pinv(covariance).diagonal() / covariance.diagonal(),
        "random_order": np.array(shuffled(rng, size)),
    }
    answers = {name: _SOLVED(problem, design) for name, design in designs.items()}
    for name, key in keys.items():
        order = key.round(6).argsort(kind="stable").tolist()
        answers[name] = solution(in_order(order, observed), observed, ends)
    if ends:
        answers |= {"correlation": round(float(covariance[ends]), 3), "constant": 0.4}
    return answers


_PLANNED, _SOLVED, _BASELINES = Memo(_plan, 4096), Memo(_solve, 1024), Memo(_baselines, 1024)
