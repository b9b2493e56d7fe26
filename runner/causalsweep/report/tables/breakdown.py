"""The size at which each arm breaks down, the ratios between arms, and a search's ranking."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np
import polars as pl

from causalsweep.stats.breakdown import (
    LEAST_SIZES,
    Curves,
    Fit,
    level_of,
    log_ratio,
    resampling,
    scaled,
)
from causalsweep.stats.intervals import Floats
from causalsweep.stats.means import cluster_column, groups, values
from causalsweep.task_api.exhibits import ARM, IS_MODEL, with_interval
from causalsweep.task_api.layout import Layout, Metric, Row

RANKED_BY = "breakdown_size"
"""The headline of a search, in place of any mean over its unequal sizes."""

_MOST_PAIRED = 12


@dataclass(frozen=True)
class Breakdown:
    """One arm's fit, with the sum and the number of its scores at each of its sizes."""

    labels: Row
    curves: Curves
    fit: Fit
    totals: Floats
    counts: Floats

    @property
    def sizes(self) -> Floats:
        return np.exp(self.fit.sizes).round(6)

    @property
    def ends(self) -> Floats:
        """The size and its interval, moved into the range that was tested."""
        ends = np.exp([self.fit.size, self.fit.low, self.fit.high])
        return np.asarray(ends.clip(self.sizes[0], self.sizes[-1]))

    @property
    def metric(self) -> "BreakdownSize":
        return BreakdownSize(RANKED_BY, bounds=(self.sizes[0], self.sizes[-1]))


@dataclass(frozen=True)
class BreakdownSize(Metric):
    """Its bounds are the sizes that were tested, and stand for all beyond them."""

    digits: int = 0

    def shown(self, value: float) -> str:
        side = {self.worst: "under ", self.best: "beyond "}.get(value, "")
        return f"{side}{value:,.{1 if value < 10 and not side else 0}f}"


def breakdowns(
    layout: Layout, trials: pl.DataFrame, level: object, arm: Sequence[str] = ARM
) -> list[Breakdown]:
    """Of each arm that has scores at enough sizes, the largest first."""
    metric = layout.headline
    if None in metric.bounds or not trials.schema.get("size", pl.String).is_numeric():
        return []
    scored = trials.filter(IS_MODEL, pl.col("size") > 0).drop_nulls(metric.column)
    if scored["size"].n_unique() < LEAST_SIZES:
        return []
    columns, resamples = resampling(scored[cluster_column(scored)].to_numpy())
    scores, sizes = scaled(metric, values(scored, metric.column)), values(scored, "size")
    curves_at = cache(lambda *own: Curves(np.log(own), level_of(metric, level)))
    keys, group = groups(scored, arm)
    found = []
    for number, labels in enumerate(keys.to_dicts()):
        rows = np.flatnonzero(group == number)
        own, place = np.unique(sizes[rows], return_inverse=True)
        if len(own) >= LEAST_SIZES:
            totals, counts = np.zeros((2, resamples.shape[1], len(own)))
            np.add.at(totals, (columns[rows], place), scores[rows])
            np.add.at(counts, (columns[rows], place), 1)
            fit = (curves := curves_at(*own)).fit(totals, counts, resamples)
            found.append(Breakdown(labels, curves, fit, totals.sum(axis=0), counts.sum(axis=0)))
    return sorted(found, key=lambda one: -one.fit.size)


def size_rows(found: Sequence[Breakdown]) -> pl.DataFrame:
    """A size outside those tested is null, and `outside` says on which side it is."""

    def row(one: Breakdown) -> Row:
        ends = np.where(np.isin(one.ends, one.sizes[[0, -1]]), np.nan, one.ends)
        outside = one.metric.shown(one.ends[0]) if np.isnan(ends[0]) else None
        named = dict(zip(with_interval("size"), ends, strict=True))
        return {**one.labels, "n": int(one.counts.sum()), **named, "outside": outside}

    frame = pl.DataFrame(map(row, found), schema_overrides={"outside": pl.String})
    return frame.with_columns(pl.col(with_interval("size")).fill_nan(None).round_sig_figs(3))


def ratio_rows(found: Sequence[Breakdown]) -> pl.DataFrame:
    """Each arm against every one below it or, with many arms, the first against the rest."""
    pairs: Iterator[tuple[Breakdown, Breakdown]] = combinations(found, 2)
    if len(found) > _MOST_PAIRED:
        pairs = ((found[0], other) for other in found[1:])
    rows = [
        one.labels
        | {"versus" if name == "model" else f"versus_{name}": x for name, x in other.labels.items()}
        | dict(zip(with_interval("ratio"), np.exp(log_ratio(one.fit, other.fit)), strict=True))
        for one, other in pairs
    ]
    return pl.DataFrame(rows).fill_nan(None)


def is_search(settings: Row) -> bool:
    """Whether a task's table in a stored manifest has `sizes = { from, to }`."""
    return isinstance(sizes := settings.get("sizes"), dict) and "from" in sizes


def by_breakdown(
    layout: Layout, overall: pl.DataFrame, found: Sequence[Breakdown], arm: Sequence[str] = ARM
) -> tuple[Layout, pl.DataFrame]:
    """The layout and the overall scores of a search, with the breakdown size as its only score."""
    tested = np.concatenate([one.sizes for one in found])
    bounds = float(tested.min()), float(tested.max())
    metrics = [replace(m, compared=False, beside_headline=False) for m in layout.metrics]
    ranked = replace(
        layout,
        metrics=(BreakdownSize(RANKED_BY, bounds=bounds), *metrics),
        axes=[replace(axis, report="none", main=False, across="") for axis in layout.axes],
        columns={**layout.columns, RANKED_BY: float},
        findings=None,
        warnings=None,
    )
    # In a partial run an arm may be beyond its own sizes only, and then has no rank yet.
    placed = [one for one in found if one.ends[0] in bounds or one.ends[0] not in one.sizes]
    names = with_interval(RANKED_BY)
    sizes = pl.DataFrame(
        [(*one.labels.values(), *one.ends) for one in placed],
        {**dict.fromkeys(arm, pl.String), **dict.fromkeys(names, pl.Float64)},
        orient="row",
    )
    pooled = (
        f"^({'|'.join(map(pl.escape_regex, layout.scores))})(_ok|_all|_of_means)?(_low|_high)?$"
    )
    rows = overall.filter(IS_MODEL).select(pl.exclude(pooled)).cast(dict.fromkeys(arm, pl.String))
    rows = rows.join(sizes.fill_nan(None), arm, "left", maintain_order="left")
    # Both ends are beyond the sizes, which the estimate says already.
    rows = rows.with_columns(
        pl.when(pl.col(names[1]) < pl.col(names[2])).then(pl.col(names[1:])).name.keep()
    )
    return ranked, rows.select(*arm, "n", *names, pl.exclude(*arm, "n", *names))
