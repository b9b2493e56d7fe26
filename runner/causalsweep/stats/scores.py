"""Means with their intervals, and a task's scores on the cases that all its arms have."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from causalsweep.core.asking import Status
from causalsweep.stats import intervals
from causalsweep.stats.intervals import ALPHA, MIN_CASES, Bets, Floats
from causalsweep.task_api.exhibits import ARM, BRACKETS, IS_MODEL
from causalsweep.task_api.layout import Bounds, Layout
from causalsweep.task_api.task_results import MOST_ROWS, UNSCORED

Indices = NDArray[np.intp]

SEQUENTIAL = "sequential"
"""A frame has this column if its number of cases depended on the scores."""

STATUSES: tuple[str, ...] = get_args(Status)
LOSSES = tuple(f"{status}_share" for status in STATUSES if status != "ok")
ON_ALL = "_all"
"""Ends the name of an arm's score on all its trials, which is given if other arms lack some."""


def groups(frame: pl.DataFrame, by: Sequence[str]) -> tuple[pl.DataFrame, Indices]:
    """The distinct rows of `by`, sorted, and the position among them of each row of `frame`."""
    keys = frame.lazy().select(by).unique().sort(by).collect()
    places, slices = keys.with_row_index(" place"), frame.select(by).iter_slices(MOST_ROWS)
    placed = (one.join(places, by, nulls_equal=True, maintain_order="left") for one in slices)
    return keys, np.concatenate([np.empty(0, np.intp), *(one[" place"] for one in placed)])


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
        low, high = intervals.amount_interval(mean, error, cases)
        return mean, np.clip(low, least, most), np.clip(high, least, most)
    span = most - least
    low, high = intervals.score_interval((mean - least) / span, error / span, cases, even_cases)
    if sequential and (scored := size > 0).any():
        present, group = np.unique(group[scored], return_inverse=True)
        ends = Bets((total[scored] / size[scored] - least) / span, group).interval(ALPHA)
        low[present] = np.minimum(low[present], ends[0])
        high[present] = np.maximum(high[present], ends[1])
    return mean, least + span * low, least + span * high


def without_answer(layout: Layout) -> str:
    name, worst = layout.headline.name, layout.headline.worst
    effect = f"has no {name}, and ranks below any score" if worst is None else f"scores {worst:g}"
    return f"A trial with no answer {effect}."


def is_uneven(layout: Layout, scores: pl.DataFrame) -> bool:
    """Whether a score table leaves out trials because some arms lack them."""
    return layout.headline.column + ON_ALL in scores.columns


def scoring_note(layout: Layout, scores: pl.DataFrame) -> str:
    own = f"{layout.headline.name} all is on all of a row's own"
    uneven = f" Scores are on the cases that all arms have, and {own}." * is_uneven(layout, scores)
    return f"{BRACKETS} {without_answer(layout)} A failed one is left out.{uneven}"


def on_shared_cases(
    layout: Layout, trials: pl.DataFrame, within: Sequence[str] = (), arm: Sequence[str] = ARM
) -> pl.DataFrame:
    """The trials, with no scores where another arm of the group has none for the same question.

    Otherwise an arm would gain by failing on hard cases, or by declining them.
    """
    headline = layout.headline.column
    for columns, has in (
        (layout.scores, pl.col("status") != "failed"),
        ([headline], pl.col(headline).is_not_null()),
    ):
        shared = _shared(trials, has, [*within, *layout.conditions, "case_id", "case"], within, arm)
        if shared is not True:
            trials = trials.with_columns(pl.when(shared).then(name).alias(name) for name in columns)
    return trials


def _shared(
    trials: pl.DataFrame, has: pl.Expr, case: list[str], within: Sequence[str], arm: Sequence[str]
) -> pl.Series | bool:
    """Which rows all arms have. Arms join from the fullest down, while a trial is common to all."""
    case = list(dict.fromkeys(case))
    question, own = [*case, "repeat"], [*within, *arm]
    rows = trials.select(*dict.fromkeys([*question, *arm]), (IS_MODEL & has).alias(" has"))
    held = rows.lazy().filter(" has")
    arms, questions = (
        held.select(by).unique().select(pl.len()).collect().item() for by in (arm, question)
    )
    if arms * questions == rows[" has"].sum() == rows.select(IS_MODEL.sum()).item():
        return True
    has, place, depth = pl.col(" has"), pl.col(" place"), pl.col(" depth")
    rows = rows.with_columns(
        pl.lit(0).alias(" group"), has.sum().over(own).cast(int).alias(" count")
    )
    group = [" group", *within]
    if SEQUENTIAL in trials.columns:  # an arm that was stopped early lacks nothing
        lacks = IS_MODEL & ~has & (pl.col(" count") > 0)
        return rows.select(~lacks.any().over(question)).to_series()
    order = pl.struct(-pl.col(" count"), *arm).rank("dense").over(group)
    kept = (
        rows.with_columns(pl.when(has).then(order).alias(" place"))
        .with_columns((place == place.rank("dense")).sum().over(question).alias(" depth"))
        .with_columns((depth == depth.max().over(group)).alias(" deepest"))
    )
    is_shared = pl.col(" deepest") & (place <= depth).fill_null(False)
    baseline = (pl.col(" deepest") & IS_MODEL).any().over(case) | ~has.any().over(group)
    return kept.select(pl.when(IS_MODEL).then(is_shared).otherwise(baseline)).to_series()


def scores_by(
    layout: Layout, trials: pl.DataFrame, within: Sequence[str] = (), arm: Sequence[str] = ARM
) -> pl.DataFrame:
    """Each arm's metrics, the same over `ok` trials, and how its trials ended, for each group."""
    status, headline, by = pl.col("status"), layout.headline.column, [*arm, *within]
    shared = on_shared_cases(layout, trials, within, arm)
    over_ok = [pl.when(status == "ok").then(name).alias(f"{name}_ok") for name in layout.compared]
    shares = [pl.col(name) for name in layout.shares if name in trials.columns]
    shares += [(status == name).alias(f"{name}_share") for name in STATUSES]
    if layout.headline.worst is None:
        is_null = pl.lit(trials[headline].is_null())
        shares.append(pl.when(status != "failed").then(is_null).alias(UNSCORED))
    if "reasks" in trials.columns:
        shares.append((pl.col("reasks") > 0).alias("reasked_share"))
    counted = pl.col(headline).filter(IS_MODEL).count()
    if shared.select(counted).item() < trials.select(counted).item():
        shares.insert(0, pl.lit(trials[headline]).alias(headline + ON_ALL))
    frame = estimate(
        shared,
        by,
        [*layout.scores, *over_ok],
        unit=layout.unit,
        shares=shares,
        amounts=["tool_calls"] * ("tool_calls" in trials.columns),
        bounds={
            m.column + end: m.bounds for m, end in product(layout.metrics, ("", "_ok", ON_ALL))
        },
    )
    for metric, end in product(layout.metrics, ("", "_low", "_high")):
        if metric.harmonic_mean_of:
            # It rises with both its parts, so the ends of their intervals give a cautious one.
            first, second = (pl.col(part + end) for part in metric.harmonic_mean_of)
            mean = (2 * first * second / (first + second)).fill_nan(0)
            place = frame.get_column_index(f"{headline}_ok")
            frame.insert_column(place, mean.alias(f"{metric.column}_of_means{end}"))
    counts = trials.group_by(by).agg(
        trials=pl.len(), ok_trials=(status == "ok").sum(), failed_trials=(status == "failed").sum()
    )
    return frame.join(counts, by, nulls_equal=True, maintain_order="left").select(
        pl.exclude("no_interval"), "no_interval"
    )
