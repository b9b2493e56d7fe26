"""The tables, charts and findings that only the adjustment task has."""

from collections.abc import Iterator

import polars as pl

from causalsweep.core.text import capitalised, count
from causalsweep.stats.scores import cluster_column, estimate
from causalsweep.task_api.exhibits import (
    ARM,
    BARS,
    IS_MODEL,
    Chart,
    Exhibit,
    Finding,
    PlotAxis,
    Table,
    arm_name,
    share_of,
    side_by_side,
    stacked,
    with_interval,
)
from causalsweep.task_api.task_results import TaskResults, by_arms
from causalsweep.tasks.adjustment.strategies import OVERLAPS, PARTS
from causalsweep.tasks.graph_task import SIZE

_VARIATIONS = ("encoding", "shuffle", "repeat")


def exhibits(task: TaskResults) -> Iterator[Exhibit]:
    if not task.has_scores:
        return
    for metric in task.layout.leading[1:]:
        yield task.score_chart(metric, SIZE)
    yield from _twins(task)
    if "chain_by_size" in task:
        yield _prompts(task)
    yield from _robustness(task)


def _twins(task: TaskResults) -> Iterator[Exhibit]:
    if task.scored().select(pl.col("twins").is_null().all()).collect().item():
        return
    varied = (name for name in task.layout.conditions if task.frame[name].n_unique() > 1)
    asked = dict.fromkeys([*ARM, "size", *varied, "repeat", "twins"])
    pairs = pl.concat(
        trials.lazy()
        .drop_nulls(["exact", "twins"])
        .group_by(*asked)
        .agg(
            pl.first("cluster"),
            is_whole=pl.min("case_id") != pl.max("case_id"),
            both_right=pl.mean("exact") == 1,
            both_valid=pl.mean("valid") == 1,
        )
        .filter("is_whole")
        .collect()
        for trials in by_arms(task.plus(identifiers=["twins"]))
    )
    if pairs.is_empty():
        return
    note = (
        "Twins differ by one moved edge, and only one of them has a valid set. Both right is the "
        "share of pairs in which both answers are exact, and both valid the share in which both "
        "are valid. One answer given to both twins scores 0. A pair with a failed or missing "
        "trial is left out. Brackets hold 95% intervals, clustered by pair."
    )
    for suffix, title, by in (("twins", "", ARM), ("twins_by_size", ", by size", [*ARM, "size"])):
        frame = estimate(pairs, by, ["both_right", "both_valid"], unit="pairs")
        frame = frame.rename({"cases": "pairs"})
        yield task.table(suffix, f"both twins right{title}", frame, note)
    best = task.ranking().row(0, named=True)
    for row in task["twins"].filter(model=best["model"], strategy=best["strategy"]).to_dicts():
        yield Finding(
            f"{arm_name(best)} answers both twins validly in {share_of(row, 'both_valid')} of "
            f"{count(row['n'], 'pair')}."
        )


def _prompts(task: TaskResults) -> Table:
    """A prompt that asks for three sets is scored by the last, which rests on the other two."""
    calls = task.scan("calls").filter(step="sets")
    at_once = calls.select("strategy").unique().collect().to_series().to_list()
    on_the_way = pl.col("strategy").is_in(at_once) & pl.col("part").is_in(PARTS[:2])
    frame = side_by_side(task["chain_by_size"].filter(~on_the_way), [*ARM, "part"], SIZE, OVERLAPS)
    note = (
        "Means over trials. Each prompt is named by the set that it ends with. Precision, recall "
        "and F1 compare the model's set with the true one, and are 0 for a set that it never gave."
    )
    return task.table("chain_main", "each prompt of the chain", frame, note)


def _robustness(task: TaskResults) -> Iterator[Exhibit]:
    if not (axes := [name for name in _VARIATIONS if task.frame[name].n_unique() > 1]):
        return
    answered = task.plus(identifiers=["answer_id"]).drop_nulls("answer_id")
    frames = {
        varied: estimate(_changes(answered, varied), ARM, ["changed"]).filter(pl.col("n") > 0)
        for varied in axes
    }
    note = (
        "The chance that two answers to one case differ when only the encoding, or only the node "
        "names and edge order (shuffle), or nothing (repeat) does. The rate across repeats is the "
        "floor that sampling alone sets. Trials without an answer are left out; n counts sets of "
        "answers. Brackets hold 95% intervals, clustered by case."
    )
    title = "how often the answer changes when nothing that matters has"
    yield task.table("robustness", title, stacked(frames, "across", ARM), note, leading=True)
    if "robustness" in task:
        yield Chart(
            task.name("robustness"),
            capitalised(title),
            "Two answers to one case, which differ only in the encoding, in node names and edge "
            f"order (shuffle), or in nothing (repeat). Lower is steadier. {BARS}",
            "points",
            task.rows("robustness", "across", "n", *with_interval("changed")).filter(IS_MODEL),
            PlotAxis("across", "What differs", "category"),
            PlotAxis("changed", "Chance that two answers differ"),
            leading=True,
        )


def _changes(answered: pl.DataFrame, varied: str) -> pl.DataFrame:
    """For each set of answers that differ in `varied` alone, the share of pairs that disagree."""
    held = [name for name in _VARIATIONS if name != varied]
    sets = [*ARM, cluster_column(answered), "case", "case_id", "graph", "metadata", *held]
    alike, answers = pl.col("answer_id").unique_counts().cast(pl.Float64), pl.len().cast(pl.Float64)
    agreeing = (alike * (alike - 1)).sum() / (answers * (answers - 1))
    return answered.group_by(dict.fromkeys(sets).keys()).agg(changed=1 - agreeing)
