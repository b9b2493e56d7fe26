"""Interventions: the model experiments on a hidden system, and gives its graph or an effect."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, ClassVar, Self

from causalsweep.core.asking import Strategy
from causalsweep.core.offload import SecondProcess
from causalsweep.graphs.algorithms.dag import Dag
from causalsweep.task_api.case import Drawing, EdgeMark, NodeMark, Outcome, compared, why_unanswered
from causalsweep.task_api.catalog import exhibits_in
from causalsweep.task_api.layout import Axis, Metric, Row
from causalsweep.task_api.task import Task
from causalsweep.tasks.graph_task import GRAPH, LEVEL, SIZE, GraphTask
from causalsweep.tasks.interventions.case import (
    REFUSALS,
    InterventionCase,
    explore,
    from_template,
    given,
    with_tools,
    written,
)
from causalsweep.tasks.interventions.series import InterventionPool, InterventionSettings

Edges = Iterable[Sequence[str]]
_MOST_LISTED = 6

_MEANINGS = {
    "f1": "Twice the true edges that were found, over the edges claimed plus the true edges.",
    "shd": "Structural Hamming distance: the pairs that differ from the true graph.",
    "cyclic": "The share of answers that hold a cycle.",
    "correct": "The share of answers within the tolerance of the true effect.",
    "absolute_error": "The distance from the true effect, up to 1. No answer counts as 1.",
    "experiments": "The number of experiments that were run.",
    "budget_used": "The share of the allowed experiments that were run.",
    "bad_moves": "Moves that got a correction, for each trial.",
    "planned": "The score of planned_design on the same cases.",
    "same_data_f1": "The reference's F1 on the model's own experiments.",
    "same_data_correct": "The reference's accuracy on the model's own experiments.",
    "experiment_cost": "The score of planned_design, less the reference's on the model's data.",
    "inference_cost": "The reference's score on the model's data, less the model's own.",
    "names_f1": "F1 against the graph that the misleading names imply.",
}
_FEATURES = ("edges", "reversible_edges", "most_neighbours")
_COLUMNS: Row = {
    "graph": str,
    "size": int,
    "metadata": str,
    "names": str,
    "truth": str,
    "predicted": str,
    **dict.fromkeys((*_FEATURES, "experiments", "bad_moves"), int),
    "budget_used": float,
}
_MOVES = (
    Metric("experiments", "", (0, None), "lower", compared=False, beside_headline=False),
    Metric("bad_moves", "", (0, None), "lower", compared=False),
)
_EFFECT: Row = {
    "metrics": (Metric("correct", "accuracy"), Metric("absolute_error", better="lower"), *_MOVES),
    "columns": _COLUMNS
    | {"treatment": str, "outcome": str, "effect_size": float}
    | {"correct": bool, "absolute_error": float, "same_data_correct": bool},
    "features": (*_FEATURES, "effect_size"),
    "placeholder": "Answer: 0",
}


async def review(case: InterventionCase, outcome: Outcome, process: SecondProcess | None) -> Row:
    """The reference's answer from the trial's own experiments."""
    if not (lab := outcome.notes.get("lab")):
        return {}
    solution = await case.problem.solve(tuple(map(tuple, lab["design"])), process)
    return {"same_data": case.named(solution)}


def score(case: InterventionCase, outcome: Outcome, settings: Any) -> Row:
    row = _judged(case, outcome.answer)
    if outcome.status == "ok":
        row["predicted"] = written(outcome.answer)
    if not case.ends:
        row["cyclic"] = _has_cycle(outcome.answer or [])
        if case.suggested:
            row["names_f1"] = _f1(outcome.answer or [], case.suggested)
    if lab := outcome.notes.get("lab"):
        used = len(lab["design"])
        row |= {"experiments": used, "budget_used": used / case.problem.experiments}
        row["bad_moves"] = len(lab["corrections"])
    if "same_data" in outcome.notes:
        headline = "correct" if case.ends else "f1"
        row[f"same_data_{headline}"] = _judged(case, outcome.notes["same_data"])[headline]
    return row


def _judged(case: InterventionCase, answer: Any) -> Row:
    if case.ends:  # the cap keeps one wild number from deciding a mean
        error = 1.0 if answer is None else round(min(abs(answer - case.truth), 1.0), 9)
        return {"correct": error <= case.problem.tolerance, "absolute_error": error}
    wrong = _pairs(answer or []) ^ _pairs(case.truth)
    return {"f1": _f1(answer or [], case.truth), "shd": len(set(map(frozenset, wrong)))}


def _pairs(edges: Edges) -> set[tuple[str, str]]:
    return {(cause, effect) for cause, effect in edges}


def _f1(answer: Edges, truth: Edges) -> float:
    said, true = _pairs(answer), _pairs(truth)
    return 2 * len(said & true) / (len(said) + len(true))


def _has_cycle(edges: Edges) -> bool:
    return Dag.of({node for edge in edges for node in edge}, edges).has_cycle()


def explain(case: InterventionCase, outcome: Outcome, settings: Any) -> list[str]:
    said, system = [], case.problem.system
    if lab := outcome.notes.get("lab"):
        said.append(f"Experiments used: {len(lab['design'])} of {case.problem.experiments}.")
        said += (_experiment(case, number, chosen) for number, chosen in enumerate(lab["design"]))
        said += (f"A bad move was corrected: {problem}." for problem in lab["corrections"])
    if case.nodes != system.names:
        places = (f"{shown} = {real}" for shown, real in zip(case.nodes, system.names, strict=True))
        said.append(f"{'Misleading names' if case.suggested else 'Shown as'}: {', '.join(places)}.")
    truth = f"effect of {' on '.join(case.ends)} is" if case.ends else "edges are"
    said.append(f"The true {truth} {written(case.truth)}.")
    is_answered = outcome.status == "ok"
    said += _verdict(case, outcome.answer) if is_answered else [f"{why_unanswered(outcome)}."]
    if (same := outcome.notes.get("same_data")) is not None:
        gets = written(same) if case.ends else f"F1 {_f1(same, case.truth):.2f}"
        said.append(f"From the same experiments, the reference search gets {gets}.")
    return said


def _experiment(case: InterventionCase, number: int, chosen: list[int]) -> str:
    """In short, since the whole results are in the trial's calls."""
    found, names = case.problem.run(number, chosen), case.nodes
    pairs = (p for p in combinations(range(len(names)), 2) if not chosen or {*p} & {*chosen})
    ranked = sorted(pairs, key=lambda pair: -abs(found.correlations[pair]))[:_MOST_LISTED]
    strongest = (f"{names[a]} with {names[b]} {found.correlations[a, b]:z.2f}" for a, b in ranked)
    return (
        f"Experiment {number + 1} randomised {', '.join(names[n] for n in chosen) or 'nothing'}. "
        f"{'Their' if chosen else 'The'} strongest correlations: {', '.join(strongest)}."
    )


def _verdict(case: InterventionCase, answer: Any) -> list[str]:
    row = _judged(case, answer)
    if case.ends:
        side = "within" if row["correct"] else "outside"
        return [f"The answer, {written(answer)}, is {side} {case.problem.tolerance} of it."]
    said, true = _pairs(answer), _pairs(case.truth)
    turned = {(a, b) for a, b in said - true if (b, a) in true}
    kinds = {
        "Reversed": turned,
        "False": said - true - turned,
        "Missed": {(a, b) for a, b in true - said if (b, a) not in turned},
    }
    return [
        f"The answer has F1 {row['f1']:.2f} and SHD {row['shd']}."
        + " It holds a cycle." * _has_cycle(answer),
        *(f"{kind}: {written(sorted(edges))}." for kind, edges in kinds.items() if edges),
    ]


def draw(case: InterventionCase, outcome: Outcome, settings: Any) -> Drawing:
    system = case.problem.system
    hidden = [f"hidden cause {number + 1}" for number in range(len(system.hidden))]
    nodes = [*case.nodes, *hidden]
    edges: dict[tuple[str, str], EdgeMark] = {
        (nodes[a], nodes[b]): "" for a, b, _ in system.effects
    }
    if not case.ends and outcome.status == "ok":
        said, true = _pairs(outcome.answer), _pairs(case.truth)
        drawn = ((a, b) for a, b in sorted(said | true) if a != b and {a, b} <= set(case.nodes))
        edges |= {edge: compared(edge in said, edge in true) for edge in drawn}
    marks: dict[str, list[NodeMark]] = {name: ["latent"] for name in hidden}
    if case.ends:
        marks |= {case.ends[0]: ["treatment"], case.ends[1]: ["outcome"]}
    return Drawing(nodes, [(a, b, mark) for (a, b), mark in edges.items()], marks)


class _InterventionTask(GraphTask[InterventionCase, InterventionSettings]):
    rivals = ("planned_design", "random_design", "observe_only")
    words: ClassVar = {"shd": "SHD"}

    def for_table(self, table: Row) -> Self:
        return replace(self, **_EFFECT) if table.get("question") == "effect" else self

    def from_template(self, template: str) -> Strategy:
        return partial(from_template, template)


TASK: Task[InterventionCase, InterventionSettings] = _InterventionTask(
    name="interventions",
    title="Interventions",
    settings=InterventionSettings,
    series=InterventionPool.series,
    strategies={"explore": explore, "with_tools": with_tools, "given": given},
    bases={"self_consistency": "given"},
    refusals=REFUSALS,
    placeholder="Answer: none",
    review=review,
    score=score,
    restore=InterventionCase.restore,
    explain=explain,
    draw=draw,
    columns=_COLUMNS
    | {"f1": float, "shd": int, "cyclic": bool, "same_data_f1": float, "names_f1": float},
    axes=(
        GRAPH,
        SIZE,
        replace(LEVEL, report="table", usual="L1"),
        Axis("names", report="table", paired=True, usual="true"),
    ),
    metrics=(
        Metric("f1", "F1"),
        Metric("shd", "SHD", (0, None), "lower", digits=1),
        *_MOVES,
        Metric("cyclic", "cycles", better="lower", compared=False, beside_headline=False),
    ),
    cluster="case_id",  # each system has weights and noise of its own
    features=_FEATURES,
    more_cases="Raise `cases`",
    meanings=_MEANINGS,
    exhibits=partial(exhibits_in, "interventions.exhibits"),
)
