"""The list of a task's trials: a row each, with all that the page filters and sorts them by."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from causalsweep.report.exported import Export, layouts_of
from causalsweep.report.html.clipping import Json, clipped
from causalsweep.report.tables.loading import main_columns, scan_task, with_stopping
from causalsweep.stats.scores import on_shared_cases
from causalsweep.task_api.exhibits import IS_MODEL
from causalsweep.task_api.layout import Axis, Layout
from causalsweep.task_api.task_results import is_scored

Listing = Mapping[Layout, pl.DataFrame]

COMMON_FILTERS = ("model", "strategy", "correctness", "status")
COUNTED = ("scored", "shared")
"""Which trials a table's `n` may count."""

_NO_VALUE = "(none)"
_MOST_CHOICES = 300


def _axes(layout: Layout) -> list[Axis]:
    """A user's axis may have the name of a common filter, which then comes first."""
    return [axis for axis in layout.axes if axis.column not in (*COMMON_FILTERS, *COUNTED)]


def listing_of(export: Export) -> Listing:
    return {layout: _listed(export, layout) for layout in layouts_of(export)}


def _listed(export: Export, layout: Layout) -> pl.DataFrame:
    """`shared` marks the trials that a partial run's arms are ranked on."""
    rows, is_shared = scan_task(export, layout).filter(IS_MODEL), pl.lit(True)
    if not export.complete:
        every = with_stopping(main_columns(export, layout).collect(), layout, [export])
        kept = on_shared_cases(layout, every).drop_nulls(layout.headline.column)
        is_shared = pl.col("trial").is_in(kept["trial"].implode())
    verdicts = layout.verdict_metrics()
    correctness = pl.coalesce(
        pl.when((pl.col("status") == "failed") | ~is_scored(layout)).then(pl.lit("unscored")),
        *(
            pl.when(pl.col(metric.column).cast(pl.Float64) == metric.best).then(pl.lit(word))
            for word, metric in verdicts.items()
        ),
        pl.lit("wrong" if verdicts else "scored"),
    )
    score = pl.when(is_scored(layout)).then(pl.col(layout.headline.column).cast(pl.Float64))
    return rows.select(
        pl.col("trial", "model", "strategy", "status", "case", "case_id", "repeat", "error"),
        *(axis.column for axis in _axes(layout)),
        correctness=correctness,
        score=score,
        scored=score.is_not_null(),
        shared=score.is_not_null() & is_shared,
    ).collect()


def as_labels(values: pl.Series) -> pl.Series:
    """Values as an address has them, the same from a table's row as from a trial's."""
    rounded = values.round_sig_figs(10) if values.dtype.is_float() else values
    return rounded.cast(pl.String).fill_null(_NO_VALUE)


def filter_columns(layout: Layout) -> list[str]:
    return [*COMMON_FILTERS, *(axis.column for axis in _axes(layout)), "case", "case_id", *COUNTED]


def filters(listing: Listing) -> Json:
    """By task, each filter with its choices. An axis that has one value is no filter."""
    found = {}
    for layout, trials in listing.items():
        titles = dict(zip(COMMON_FILTERS, COMMON_FILTERS, strict=True))
        titles |= {axis.column: axis.name for axis in _axes(layout)}
        choices = {name: trials[name].unique().sort().head(_MOST_CHOICES) for name in titles}
        found[layout.name] = [
            {"column": name, "title": titles[name], "values": as_labels(values).to_list()}
            for name, values in choices.items()
            if len(values) > 1 or name in COMMON_FILTERS
        ]
    return found


def matching(listing: Listing, wanted: Mapping[str, str], order: str) -> pl.Series:
    """The trials' numbers: rising or, if `order` says so, the `worst` or the `best` first."""
    parts = [pl.DataFrame(schema={"trial": pl.Int64, "rank": pl.Float64})]
    labels = {name: value for name, value in wanted.items() if name != "task"}
    for layout, trials in listing.items():
        if wanted.get("task", layout.name) == layout.name and {*labels} <= {
            *filter_columns(layout)
        }:
            masks = [as_labels(trials[name]) == value for name, value in labels.items()]
            scores = trials.select("trial", rank=pl.col("score") * layout.headline.sign)
            parts.append(scores.filter(*masks) if masks else scores)
    found = pl.concat(parts).sort("trial")
    if order in ("worst", "best"):
        found = found.sort("rank", descending=order == "best", nulls_last=True, maintain_order=True)
    return found["trial"]


def counts_by(trials: pl.DataFrame, names: Sequence[str]) -> dict[tuple[str, ...], int]:
    """The number of trials for each combination of these labels, as an address has them."""
    *labels, counts = trials.group_by(names).len(" count")
    return dict(zip(zip(*map(as_labels, labels), strict=True), counts, strict=True))


def entries(listing: Listing, numbers: Sequence[int]) -> list[Json]:
    found = {
        entry["trial"]: entry
        for layout, trials in listing.items()
        for entry in _entries(layout, trials, numbers)
    }
    return [found[number] for number in numbers if number in found]


def _entries(layout: Layout, every: pl.DataFrame, numbers: Sequence[int]) -> Iterable[Json]:
    """Trials as the list shows them. `rank` runs from the worst score to the best."""
    metric, trials = layout.headline, every.filter(pl.col("trial").is_in(numbers))
    varied = [column for column in layout.conditions if every[column].n_unique() > 1]
    shown = [axis for axis in _axes(layout) if axis.main or axis.column in varied]
    labels = pl.DataFrame([as_labels(trials[name]) for name in filter_columns(layout)])
    for (number, score, repeat), own in zip(
        trials.select("trial", "score", "repeat").iter_rows(),
        labels.iter_rows(named=True),
        strict=True,
    ):
        about = [f"{a.name} {own[a.column]}" for a in shown if own[a.column] != _NO_VALUE]
        about += [f"case {own['case']}", *[f"repeat {repeat}"] * bool(repeat)]
        yield {
            "trial": number,
            "labels": {"task": layout.name, **own},
            "about": clipped(" · ".join(about)),
            "score": "" if score is None else f"{metric.name} {metric.shown(score)}",
            "rank": None if score is None else score * metric.sign,
        }
