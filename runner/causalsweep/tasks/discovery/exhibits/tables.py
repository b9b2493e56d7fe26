"""All that discovery hands to the report, and its score tables."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from causalsweep.stats.means import estimate
from causalsweep.stats.scores import scores_by, scoring_note
from causalsweep.task_api.exhibits import ARM, BRACKETS, Exhibit, Finding, Notice, Table
from causalsweep.task_api.task_results import TaskResults
from causalsweep.tasks.discovery.exhibits.charts import (
    against_truth,
    opinion_charts,
    paper_charts,
    score_charts,
)
from causalsweep.tasks.discovery.exhibits.comparisons import Searches, hybrid_tables, memorisation
from causalsweep.tasks.discovery.exhibits.findings import own_findings, own_warnings
from causalsweep.tasks.discovery.exhibits.rescoring import (
    calibration,
    rescored_tables,
    without_hints,
)
from causalsweep.tasks.discovery.exhibits.unknown_graphs import graph_files, opinion_tables
from causalsweep.tasks.discovery.measures import EVIDENCE
from causalsweep.tasks.graph_task import LEVEL

_BY = (*ARM, "graph", "size", "metadata")
_PARTS = ("precision", "recall", "f1")
_FALSE_EDGES = ("fp_reversed", "fp_indirect", "fp_confounded", "fp_unrelated")
# Each table's title, its columns from 0 to 1, its other columns, and its note.
_MEASURES: dict[str, tuple[str, list[str], list[str], str]] = {
    "classical": (
        "classical scores, of the directed edges and of the skeleton",
        [f"{kind}_{part}" for kind in ("classical", "skeleton") for part in _PARTS],
        [],
        "An uncertain pair counts as no edge.",
    ),
    "measures": (
        "graph distances and the quality of the probabilities",
        ["acyclic", "incoherence", "brier", "calibration_error"],
        ["shd", "sid", "aid", "optimism"],
        "Over trials with an answer; SID and AID over those that are acyclic.",
    ),
    "counts": (
        "pairs per trial by outcome, and false edges by kind",
        [],
        ["tp", "fp", "fn", "tn", "ue", "un", "missing", *_FALSE_EDGES],
        "UE and UN are uncertain pairs with and without a true edge. They include the missing.",
    ),
    "hints": (
        "hinted and unhinted edges",
        ["hinted_recall", "unhinted_recall", "unhinted_precision", "unhinted_f1"],
        [],
        "Only trials whose prompt hinted at some edge.",
    ),
}


def exhibits(task: TaskResults) -> Iterator[Exhibit]:
    with Searches(task).remembered() as searches:
        yield from opinion_tables(task, searches)
        if not task.frame.is_empty():
            yield from hybrid_tables(task, searches)
            yield from _score_tables(task)
    yield from graph_files(task)
    yield from opinion_charts(task)
    if task.has_scores:
        yield from _levels(task)
        yield from (*score_charts(task), *against_truth(task), *paper_charts(task))
    yield from map(Finding, own_findings(task))
    yield from map(Notice, own_warnings(task))


def _levels(task: TaskResults) -> Iterator[Exhibit]:
    """Replaces the scores by level, since copying a hint would pass for using the metadata."""
    if not (fair := without_hints(task)):
        return
    layout, whole = task.layout, task.tables[task.name("by_metadata")]
    chart, title = task.score_chart(layout.headline, LEVEL), "metadata level, on all pairs"
    yield replace(chart, name=f"{chart.name}_all_pairs", title=f"{layout.headline.name} by {title}")
    yield task.table(
        "by_metadata_all_pairs",
        f"scores by {title}",
        whole.frame,
        scoring_note(layout, whole.frame),
    )
    scores = scores_by(layout, fair.frame, ["metadata"])
    note = f"{fair.note} {scoring_note(layout, scores)}"
    yield task.table("by_metadata", "scores by metadata level, on pairs with no hint", scores, note)
    yield fair


def _score_tables(task: TaskResults) -> Iterator[Table]:
    layout = task.layout
    yield from memorisation(task)
    if task.frame.select(EVIDENCE).n_unique() > 1:
        scores = scores_by(layout, task.plus(*layout.shares), EVIDENCE)
        note = scoring_note(layout, scores)
        yield task.table("by_evidence", "scores by data evidence", scores, note)
    for name, (title, shares, amounts, note) in _MEASURES.items():
        frame = task.plus("hinted_edges", *shares, *amounts).drop_nulls("f1")
        frame = frame.filter(pl.col("hinted_edges") > 0) if name == "hints" else frame
        means = estimate(frame, _BY, shares, amounts=amounts, unit=layout.unit)
        yield task.table(name, title, means, f"{note} {BRACKETS}")
    yield calibration(task)
    yield from rescored_tables(task)
