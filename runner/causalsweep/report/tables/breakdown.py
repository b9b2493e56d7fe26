"""The tables, charts and findings on breakdown sizes, and a search's ranking by them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from causalsweep.manifest.models import as_written
from causalsweep.report.tables import cost
from causalsweep.report.tables.scores import notable
from causalsweep.stats.breakdown import Curves, Fit, level_of, log_ratio, resampling, scaled
from causalsweep.stats.intervals import Floats
from causalsweep.stats.paired import pairs_of
from causalsweep.stats.scores import cluster_column, groups, values
from causalsweep.task_api.exhibits import (
    ARM,
    BARS,
    FEW_MODELS,
    IS_MODEL,
    Chart,
    Exhibit,
    File,
    Finding,
    Notice,
    PlotAxis,
    Table,
    arm_name,
    listed,
    metric_axis,
    with_interval,
)
from causalsweep.task_api.layout import BASELINE, Layout, Metric, Row
from causalsweep.task_api.task_results import TaskResults, of_models, series_of

RANKED_BY = "breakdown_size"
"""The headline of a search, in place of any mean over its unequal sizes."""

_LEAST_SIZES, _MOST_PAIRED = 3, 12

RATIOS = (
    "How many times as large the first breakdown size is. Brackets hold 95% intervals, which are "
    "not adjusted for the number of pairs. A dash is a figure that would rest on an untested size."
)
_SPENDS = {
    "usd_per_trial": (1000, "US dollars per 1,000 trials at that size"),
    "tokens_per_trial": (1, "Tokens per trial at that size"),
}
_CURVE_POINTS = 40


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
    scored = of_models(trials).filter(pl.col("size") > 0).drop_nulls(metric.column)
    if scored["size"].n_unique() < _LEAST_SIZES:
        return []
    columns, resamples = resampling(scored[cluster_column(scored)].to_numpy())
    scores, sizes = scaled(metric, values(scored, metric.column)), values(scored, "size")
    curves_at = cache(lambda *own: Curves(np.log(own), level_of(metric, level)))
    keys, group = groups(scored, arm)
    found = []
    for number, labels in enumerate(keys.to_dicts()):
        rows = np.flatnonzero(group == number)
        own, place = np.unique(sizes[rows], return_inverse=True)
        if len(own) >= _LEAST_SIZES:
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
    rows = [
        one.labels
        | {"versus" if name == "model" else f"versus_{name}": x for name, x in other.labels.items()}
        | dict(zip(with_interval("ratio"), np.exp(log_ratio(one.fit, other.fit)), strict=True))
        for one, other in pairs_of(found, _MOST_PAIRED)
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
    scores = "|".join(map(pl.escape_regex, layout.scores))
    pooled = f"^({scores})(_ok|_all|_of_means)?(_low|_high)?$"
    rows = overall.filter(IS_MODEL).select(pl.exclude(pooled)).cast(dict.fromkeys(arm, pl.String))
    rows = rows.join(sizes.fill_nan(None), arm, "left", maintain_order="left")
    # Both ends are beyond the sizes, which the estimate says already.
    rows = rows.with_columns(
        pl.when(pl.col(names[1]) < pl.col(names[2])).then(pl.col(names[1:])).name.keep()
    )
    return ranked, rows.select(*arm, "n", *names, pl.exclude(*arm, "n", *names))


def breakdown_exhibits(task: TaskResults, found: Sequence[Breakdown]) -> Iterator[Exhibit]:
    if not found:
        return
    metric = task.layout.headline
    level = level_in(metric, task.settings)
    falls = f"{metric.name} {'falls' if metric.sign > 0 else 'rises'} to {level:g}"
    spends = cost.per_trial(task, task.scored(), [*ARM, "size"])
    at_size = pl.DataFrame(_spend_at_size(one, spends.filter(**one.labels)) for one in found)
    frame = size_rows(found).join(_token_growth(task), ARM, "left", maintain_order="left")
    frame = frame.hstack(at_size.fill_nan(None))
    note = (
        f"The size at which the fitted {falls}, with its 95% interval. A dash is a size outside "
        "those tested. Output tokens of right answers grow as the size to the power of token "
        "growth. Costs are those of a trial at the breakdown size, or at the nearest size tested."
    )
    yield task.table(
        "breakdown", "the size at which each arm breaks down", frame, note, leading=True
    )
    ratios = ratio_rows(found)
    yield task.table("breakdown_ratios", "ratios of breakdown sizes", ratios, RATIOS)
    if is_telling := is_search(task.settings) or frame["size"].count() > 0:
        yield Finding(_finding(falls, found, ratios.head(1).to_dicts()))
    yield replace(_curves(task, found, level), leading=is_telling)
    yield from _against_cost(task, found, frame)


def as_search(
    task: TaskResults, found: Sequence[Breakdown], shown: Sequence[Exhibit]
) -> TaskResults:
    """The task ranked by breakdown size, with nothing that pools scores over unequal sizes."""
    layout, overall = by_breakdown(task.layout, task["overall"], found)
    names = {one.name for one in shown if isinstance(one, Table)}
    kept: list[Exhibit] = [
        replace(table, task=table.task and layout)
        for name, table in task.tables.items()
        if name in names or "size" in table.frame or not table.task
    ]
    kept += (one for one in shown if not isinstance(one, Table))
    kept += (*task.own(File), *task.own(Notice))
    search = replace(task, layout=layout, tables={}, exhibits=[])
    note = (
        "Arms met different sizes, so they are ranked by breakdown size, and no score is pooled. "
        "Brackets hold 95% intervals; n counts scored trials."
    )
    frontier = cost.frontier(layout, overall, cost.per_trial(task, task.scored(), ARM))
    columns = [*ARM, *with_interval(layout.headline.column), *notable(layout, overall), "n"]
    main = search.table("main", "main results", overall.select(columns), note, leading=True)
    search.add([search.table("overall", "ranking", overall, note), main, *kept, frontier])
    return search


def level_in(metric: Metric, settings: Row) -> float:
    return float(_unscaled(metric, level_of(metric, settings.get("level"))))


def _unscaled(metric: Metric, share: Any) -> Any:
    return (metric.worst or 0) + metric.sign * metric.span * share


def _token_growth(task: TaskResults) -> pl.DataFrame:
    metric, tokens = task.layout.headline, pl.col("output_tokens")
    is_right = scaled(metric, pl.col(metric.column)) >= level_of(metric, task.settings.get("level"))
    used = task.scan("calls").group_by("trial").agg(cost.total(tokens))
    x, y = pl.col("size").log(), tokens.log()
    return (
        task.scored()
        .select("trial", *ARM, "size", pl.col(metric.column).cast(float))
        .join(used, "trial")
        .filter(is_right, tokens > 0)
        .group_by(ARM)
        .agg(token_growth=pl.when(x.n_unique() > 1).then((pl.cov(x, y) / x.var()).round(6)))
        .collect()
    )


@np.errstate(divide="ignore", invalid="ignore")
def _spend_at_size(one: Breakdown, spends: pl.DataFrame) -> Row:
    sizes, at = np.log(spends["size"].to_numpy()), np.log(one.ends[0])
    logs = {name: np.log(spends[name].cast(float).to_numpy() + 1e-300) for name in _SPENDS}
    return {name: np.exp(np.interp(at, sizes, own)).round(12) for name, own in logs.items()}


def _finding(falls: str, found: Sequence[Breakdown], ratios: Sequence[Row]) -> str:
    def told(one: Breakdown) -> str:
        size, low, high = map(one.metric.shown, one.ends)
        doubt = f" (95% interval {low} to {high})" * (low != high)
        return f"{size}{doubt} for {arm_name(one.labels)}"

    said = f"The size at which {falls} is {listed(list(map(told, found)), separator='; ')}."
    for ratio, low, high in (map(row.get, with_interval("ratio")) for row in ratios):
        if ratio and low and high:
            times = f"{ratio:.1f} times the second (95% interval {low:.1f} to {high:.1f})"
            return f"{said} The first is {times}{', which may be chance' * (low <= 1)}."
        if low and low > 1:
            return f"{said} The 95% interval of the first over the second starts at {low:.1f}."
    return said


def _curves(task: TaskResults, found: Sequence[Breakdown], level: float) -> Chart:
    metric, parts = task.layout.headline, []
    for one in found:
        sizes = np.union1d(
            np.geomspace(one.sizes[0], one.sizes[-1], _CURVE_POINTS).round(6), one.sizes
        )
        observed = np.full(len(sizes), np.nan)
        observed[np.isin(sizes, one.sizes)] = one.totals / one.counts
        fitted = one.curves.curve(one.totals, one.counts, np.log(sizes))
        scores = {metric.column: _unscaled(metric, fitted), "observed": _unscaled(metric, observed)}
        parts.append(pl.DataFrame({**one.labels, "size": sizes, **scores}).fill_nan(None))
    rows = pl.concat(parts)
    line = {"model": BASELINE, "strategy": f"level {level:g}", metric.column: level}
    line |= {"size": [rows["size"].min(), rows["size"].max()]}
    return Chart(
        task.name("breakdown"),
        f"Fitted {metric.name} by size",
        "Each line is an arm's fitted curve, which meets the grey level at its breakdown size. "
        "Markers are its mean scores, and in a search those far from that size rest on few cases.",
        "lines",
        pl.concat([rows, pl.DataFrame(line)], how="diagonal_relaxed"),
        PlotAxis("size", "Size", "log"),
        metric_axis(metric),
        series=series_of(rows),
        continuous=True,
    )


def _against_cost(
    task: TaskResults, found: Sequence[Breakdown], frame: pl.DataFrame
) -> Iterator[Chart]:
    """The models of one `vary` table share a line, in the table's order."""
    known = [name for name in _SPENDS if frame[name].fill_null(0).min()]
    if not known or len(found) < 2:
        return
    models, rows = {model["name"]: model for model in task.models}, []
    scale, label = _SPENDS[known[0]]
    for one, spend in zip(found, frame[known[0]], strict=True):
        model, size = models[one.labels["model"]], one.metric.shown(one.ends[0])
        words = [*map(as_written, model["varied"].values()), *[size] * size[0].isalpha()]
        rows.append(
            {**one.labels, "model": model["base"], "place": list(models).index(model["name"])}
            | {"label": ", ".join(words), "cost": scale * spend}
            | dict(zip(with_interval("size"), one.ends, strict=True))
        )
    data = pl.DataFrame(rows).fill_nan(None).sort("place", maintain_order=True).drop("place")
    if data["model"].n_unique() <= FEW_MODELS:
        yield Chart(
            task.name("breakdown_vs_cost"),
            "Breakdown size against cost",
            f"A line joins the variants of one model. {BARS} They end at the sizes tested.",
            "lines",
            data,
            PlotAxis("cost", label, "log"),
            PlotAxis("size", "Breakdown size", "log"),
            series=series_of(data),
            leading=is_search(task.settings),
        )
