"""Discovery scored again from its pairs: under other settings, without hints, and by bin."""

from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from causalsweep.stats.means import estimate
from causalsweep.task_api.exhibits import ARM, BRACKETS, IS_MODEL, Rescored, Table
from causalsweep.task_api.layout import Row
from causalsweep.task_api.task_results import TaskResults
from causalsweep.tasks.discovery.exhibits.consensus import DECISIONS, decision
from causalsweep.tasks.discovery.measures import CALIBRATION_BINS
from causalsweep.tasks.discovery.scoring import POLICIES, Counts

_COUNTS = ("tp", "fp", "fn", "tn", "ue", "un")
_TENTHS = [step / 10 for step in range(11)]
_THRESHOLDS = (*_TENTHS[1:-1], 0.95)
_BY = (*ARM, "metadata")
_UNHINTED = "Metadata levels are compared on the pairs that no hint names, in either direction."


def rescored_tables(task: TaskResults) -> Iterator[Table]:
    frame, used = task.plus("trial", *_COUNTS).drop_nulls("f1"), task.settings
    if frame.is_empty():
        return

    def table(name: str, title: str, settings: Iterable[tuple[Row, pl.DataFrame]]) -> Table:
        """Each setting comes with the trials' counts under it."""
        parts = []
        for setting, counts in settings:
            scores = _scores(*((used | setting)[weight] for weight in ("alpha", "beta")))
            found = estimate(counts, _BY, scores, unit=task.layout.unit)
            labels = (pl.lit(value).alias(key) for key, value in setting.items())
            parts.append(found.select(*_BY, "n", "cases", *labels, pl.exclude(*_BY, "n", "cases")))
        return task.table(name, title, pl.concat(parts).sort(_BY, maintain_order=True), BRACKETS)

    policies = ({"policy": name, "alpha": a, "beta": b} for name, (a, b) in POLICIES.items())
    yield table("policies", "the six policies", ((policy, frame) for policy in policies))
    levels = sorted({*_THRESHOLDS, used["threshold"]})
    recounted = (({"threshold": t}, _recounted(frame, task.scan("pairs"), t)) for t in levels)
    yield table("thresholds", "the threshold sweep", recounted)
    yield task.table("grid", "scores over the α × β grid", _grid(frame, task.layout.unit), BRACKETS)


def _grid(frame: pl.DataFrame, unit: str) -> pl.DataFrame:
    """A value of alpha at a time, which bounds the memory."""
    parts, betas = [], pl.DataFrame({"beta": _TENTHS})
    for alpha in _TENTHS:
        rows = frame.join(betas, how="cross").with_columns(alpha=alpha)
        scores = _scores(alpha, pl.col("beta"))
        parts.append(estimate(rows, [*_BY, "alpha", "beta"], scores, unit=unit))
    grid = pl.concat(parts).sort(*_BY, "alpha", "beta")
    ends = "^(precision|recall|coverage|accuracy)_(low|high)$"
    return grid.select(*_BY, "n", "cases", pl.exclude(*_BY, "n", "cases", ends))


def without_hints(task: TaskResults) -> Rescored | None:
    """The trials, scored at every level on the pairs that no level of their case hints at."""
    frame, pairs = task.plus("trial", *task.layout.shares), task.scan("pairs")
    if frame["metadata"].n_unique() < 2:
        return None
    case = ["case_id", "case"]
    cases = frame.lazy().select("trial", *case)
    ends = {
        "one": pl.min_horizontal("source", "target"),
        "other": pl.max_horizontal("source", "target"),
    }
    pairs = pairs.drop("case").join(cases, "trial").with_columns(**ends)
    hinted = pairs.filter("hinted").select(*case, *ends).unique().collect()
    if hinted.is_empty():
        return None
    rest = pairs.join(hinted.lazy(), hinted.columns, "anti")
    counts = _tally(rest, task.settings["threshold"])
    scores = _scores(task.settings["alpha"], task.settings["beta"])
    # A trial with no answer has no pairs, and keeps its 0. Baselines have none either.
    models = frame.filter(IS_MODEL).join(counts, "trial", "left", maintain_order="left")
    is_answered = pl.col("status") == "ok"
    rescored = models.with_columns(
        pl.when(is_answered).then(score).otherwise(score.meta.output_name()) for score in scores
    )
    return Rescored("metadata", rescored.select(frame.columns), _UNHINTED)


def calibration(task: TaskResults) -> Table:
    number = (pl.col("p_edge") * CALIBRATION_BINS).floor().clip(0, CALIBRATION_BINS - 1)
    bins = (
        task.scan("pairs")
        .drop_nulls(["p_edge", "p_no_edge"])
        .group_by("trial", number.alias("bin"))
        .agg(pairs=pl.len(), stated=pl.mean("p_edge"), observed=pl.mean("is_edge"))
    )
    ends = {"from": pl.col("bin") / CALIBRATION_BINS, "to": (pl.col("bin") + 1) / CALIBRATION_BINS}
    rows = task.plus("trial").join(bins.with_columns(**ends).collect(), "trial")
    frame = estimate(
        rows, [*ARM, *ends], ["stated", "observed"], unit=task.layout.unit, weight="pairs"
    )
    note = (
        "Pairs binned by their stated probability of an edge, and the share that are true edges. "
        "Brackets hold 95% intervals, clustered by graph."
    )
    frame = frame.rename({"n": "pairs"}).drop("stated_low", "stated_high")
    return task.table("calibration", "calibration", frame, note)


def _scores(alpha: Any, beta: Any) -> list[pl.Expr]:
    """The task's metrics, from the columns that count a trial's pairs."""
    columns: Row = {name: pl.col(name).cast(pl.Float64) for name in _COUNTS}
    counts = Counts(**columns, missing=0)
    scores: Row = counts.scores(alpha, beta)._asdict() | {"coverage": counts.coverage}
    return [scores[n].alias(n) for n in ("precision", "recall", "f1", "coverage", "accuracy")]


def _tally(pairs: pl.LazyFrame, threshold: float) -> pl.DataFrame:
    """Each trial's pairs, counted by their decision at this threshold and by the truth."""
    said, edge = decision(threshold).fill_null("uncertain"), pl.col("is_edge")
    kinds = [(said == name) & truth for name in DECISIONS for truth in (edge, ~edge)]
    sums = (
        kind.sum().cast(pl.Int64).alias(name) for name, kind in zip(_COUNTS, kinds, strict=True)
    )
    return pairs.group_by("trial").agg(sums).collect()


def _recounted(trials: pl.DataFrame, pairs: pl.LazyFrame, threshold: float) -> pl.DataFrame:
    """Baselines and trials with no answer have no pairs, and keep their counts."""
    return trials.update(_tally(pairs, threshold), "trial")
