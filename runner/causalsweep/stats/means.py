"""Means with their intervals, for every group of a frame of trials."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from causalsweep.stats.anytime import Bets
from causalsweep.stats.intervals import ALPHA, MIN_CASES, Floats, amount_interval, score_interval
from causalsweep.task_api.layout import Bounds

Indices = NDArray[np.intp]

SEQUENTIAL = "sequential"
"""A frame has this column if its number of cases depended on the scores."""


def groups(frame: pl.DataFrame, by: Sequence[str]) -> tuple[pl.DataFrame, Indices]:
    """The distinct rows of `by`, sorted, and the position among them of each row of `frame`."""
    labels = frame.select(by)
    keys = labels.unique().sort(by)
    placed = labels.join(keys.with_row_index(" place"), by, nulls_equal=True, maintain_order="left")
    return keys, placed[" place"].to_numpy().astype(np.intp)


def values(frame: pl.DataFrame, column: str | pl.Expr) -> Floats:
    """A column as floats, with NaN for null."""
    return frame.select(column).to_series().cast(pl.Float64).to_numpy()


def cluster_column(trials: pl.DataFrame) -> str:
    return "cluster" if "cluster" in trials.columns else "case_id"


def why_no_interval(unit: str) -> pl.Expr:
    reason = pl.lit(f"fewer than {MIN_CASES} {unit}")
    return pl.when(pl.col("cases") < MIN_CASES).then(reason).alias("no_interval")


def estimate(
    trials: pl.DataFrame,
    by: Sequence[str],
    scores: Sequence[str | pl.Expr],
    *,
    unit: str = "cases",
    amounts: Sequence[str] = (),
    shares: Sequence[pl.Expr] = (),
    bounds: Mapping[str, Bounds] | None = None,
    weight: str | None = None,
) -> pl.DataFrame:
    """Each group's mean of each score over its trials, with its interval. Nulls are left out.

    `shares` lie in [0, 1], as do `scores` that have no other `bounds`. `amounts` are not negative.
    `n` counts the trials that have any of `scores`. A row may stand for `weight` trials.
    """
    columns = trials.select(*scores, *amounts, *shares).cast(pl.Float64).fill_nan(None)
    limits = {**(bounds or {}), **dict.fromkeys(amounts, (0, None))}
    keys, group = groups(trials, by)
    rows = pl.DataFrame({"group": group, "cluster": trials[cluster_column(trials)]})
    rows = rows.with_columns(weight=trials[weight] if weight else 1)
    any_score = columns.select(pl.coalesce(pl.nth(range(len(scores) or columns.width))))
    sizes = _moments(_clusters(rows, any_score.to_series()))
    found = [sizes[name].cast(pl.Int64) for name in ("n", "cases")]
    for column in columns:
        clusters = _clusters(rows, column)
        ends = _interval(clusters, limits.get(column.name, (0, 1)), SEQUENTIAL in trials.columns)
        found += (
            pl.Series(column.name + end, numbers.round(14), nan_to_null=True)
            for end, numbers in zip(("", "_low", "_high"), ends, strict=True)
        )
    return keys.with_columns(found).with_columns(why_no_interval(unit))


def _clusters(rows: pl.DataFrame, score: pl.Series) -> pl.DataFrame:
    """Each cluster's number of scores, and their total."""
    weight = pl.col("weight").cast(pl.Float64) * pl.col("score").is_not_null()
    return (
        rows.with_columns(score=score)
        .group_by("group", "cluster")
        .agg(size=weight.sum(), total=(weight * pl.col("score")).sum())
    )


def _moments(clusters: pl.DataFrame) -> pl.DataFrame:
    size, total = pl.col("size"), pl.col("total")
    return (
        clusters.with_columns(mean=(total.sum() / size.sum()).over("group"))
        .group_by("group")
        .agg(
            pl.col("mean").first().round(14),
            n=size.sum(),
            cases=(size > 0).sum(),
            scatter=((total - size * pl.col("mean")) ** 2).sum(),
            even_cases=size.sum() ** 2 / (size**2).sum(),
        )
        .sort("group")
    )


@np.errstate(all="ignore")
def _interval(
    clusters: pl.DataFrame, bounds: Bounds, sequential: bool
) -> tuple[Floats, Floats, Floats]:
    """Each group's mean, and the ends of its interval by the cluster-robust standard error."""
    moments = _moments(clusters)
    mean, n, cases, scatter, even_cases = (values(moments, name) for name in moments.columns[1:])
    error, (least, most) = np.sqrt(scatter * cases / (cases - 1)) / n, bounds
    if least is None or most is None:
        low, high = amount_interval(mean, error, cases)
        return mean, np.clip(low, least, most), np.clip(high, least, most)
    span = most - least
    low, high = score_interval((mean - least) / span, error / span, cases, even_cases)
    if sequential and (scored := clusters.filter(pl.col("size") > 0)).height:
        present, group = np.unique(scored["group"], return_inverse=True)
        means = values(scored, pl.col("total") / pl.col("size"))
        ends = Bets((means - least) / span, group).interval(ALPHA)
        low[present] = np.minimum(low[present], ends[0])
        high[present] = np.maximum(high[present], ends[1])
    return mean, least + span * low, least + span * high
