"""Means with their intervals, for every group of a frame of trials."""

from collections.abc import Mapping, Sequence
from typing import Any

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
    places = keys.with_row_index(" place").lazy()
    placed = labels.lazy().join(places, by, nulls_equal=True, maintain_order="left")
    return keys, placed.select(" place").collect().to_series().to_numpy().astype(np.intp)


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
    columns = trials.select(*scores, *amounts, *shares)
    limits = {**(bounds or {}), **dict.fromkeys(amounts, (0, None))}
    keys, group = groups(trials, by)
    codes = trials[cluster_column(trials)].rank("dense").fill_null(0).to_numpy()
    kinds = int(codes.max(initial=0)) + 1
    group, cluster = np.unique(group * kinds + codes, return_inverse=True)
    group //= kinds
    weights = values(trials, weight) if weight else None
    any_score, found = np.zeros(trials.height, bool), list[pl.Series]()

    def summed(terms: NDArray[Any]) -> Any:
        return np.bincount(cluster, terms if weights is None else terms * weights)

    for position, name in enumerate(columns.columns):
        score = values(columns, name)
        is_known = ~np.isnan(score)
        any_score |= is_known & (position < (len(scores) or columns.width))
        clusters = group, summed(is_known), summed(np.where(is_known, score, 0))
        ends = _interval(*clusters, limits.get(name, (0, 1)), SEQUENTIAL in trials.columns)
        found += (
            pl.Series(name + end, numbers.round(14), nan_to_null=True)
            for end, numbers in zip(("", "_low", "_high"), ends, strict=True)
        )
    size = summed(any_score)
    n, cases = (pl.Series(_sums(group, one)).cast(pl.Int64) for one in (size, size > 0))
    return keys.with_columns(n.alias("n"), cases.alias("cases"), *found).with_columns(
        why_no_interval(unit)
    )


def _sums(group: Indices, terms: NDArray[Any]) -> Floats:
    """`group` is sorted, and leaves no number out."""
    starts = np.searchsorted(group, np.arange(group[-1] + 1 if len(group) else 0))
    return np.add.reduceat(terms, starts, dtype=np.float64)


@np.errstate(all="ignore")
def _interval(
    group: Indices, size: Floats, total: Floats, bounds: Bounds, sequential: bool
) -> tuple[Floats, Floats, Floats]:
    """Each group's mean, and the ends of its interval by the cluster-robust standard error.

    The arrays give each cluster's group, its number of scores and their total.
    """
    n, cases = _sums(group, size), _sums(group, size > 0)
    mean = _sums(group, total) / n
    scatter = _sums(group, (total - size * mean[group]) ** 2)
    mean, even_cases = mean.round(14), n**2 / _sums(group, size**2)
    error, (least, most) = np.sqrt(scatter * cases / (cases - 1)) / n, bounds
    if least is None or most is None:
        low, high = amount_interval(mean, error, cases)
        return mean, np.clip(low, least, most), np.clip(high, least, most)
    span = most - least
    low, high = score_interval((mean - least) / span, error / span, cases, even_cases)
    if sequential and (scored := size > 0).any():
        present, group = np.unique(group[scored], return_inverse=True)
        ends = Bets((total[scored] / size[scored] - least) / span, group).interval(ALPHA)
        low[present] = np.minimum(low[present], ends[0])
        high[present] = np.maximum(high[present], ends[1])
    return mean, least + span * low, least + span * high
