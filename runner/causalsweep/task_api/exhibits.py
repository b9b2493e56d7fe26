"""What a task can hand to the report: tables, charts, findings and files, all as plain data."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import polars as pl
import polars.selectors as cs

from causalsweep.core.text import capitalised, fixed
from causalsweep.task_api.layout import BASELINE, Axis, Layout, Metric, Row

ARM = ("model", "strategy")
IS_MODEL = pl.col("model") != BASELINE

BRACKETS = "Brackets hold 95% intervals, clustered by case; n counts scored trials."
BARS = "Bars are 95% intervals, drawn where there are enough cases for one."

FEW_MODELS = 8
"""As many as there are colours, so that this many can share a panel."""

Kind = Literal["lines", "points", "paths", "frontier", "ranking", "heat_map", "radar", "graphs"]


@dataclass(frozen=True)
class Table:
    """In `frame`, the interval of a column `x` is in `x_low` and `x_high`, and unknown is null."""

    name: str
    title: str
    frame: pl.DataFrame
    note: str = ""
    task: Layout | None = field(default=None, repr=False)
    """The task that it belongs to, unless it is about the whole run."""
    covers: Sequence[Layout] = field(default=(), repr=False)
    """The tasks whose rows a table of the whole run has."""
    leading: bool = False
    """Whether the page shows it unfolded, and the folder has it as CSV."""

    @property
    def layouts(self) -> Sequence[Layout]:
        return [self.task] if self.task else self.covers


@dataclass(frozen=True)
class PlotAxis:
    """A `share` runs from 0 to 1. An `amount` turns logarithmic when it spans a wide range."""

    column: str
    label: str = ""
    scale: Literal["share", "difference", "amount", "number", "category", "log"] = "share"


MODELS = PlotAxis("model", scale="category")


@dataclass(frozen=True)
class Chart:
    """Each model in `data` has its own colour, and each value of `series` a marker and a dash.

    Models get a panel or a row each or, if `series` is `model`, share one panel. As in a table,
    the interval of a column `x` is in `x_low` and `x_high`. If `series` is an enum, its categories
    fix the markers. A column `observed` puts them off the line, and `label` names each.
    """

    name: str
    title: str
    caption: str
    kind: Kind
    data: pl.DataFrame
    x: PlotAxis
    y: PlotAxis
    series: str = "strategy"
    along: PlotAxis | None = None
    """What `paths` run along. Its label has `{}` for a value."""
    continuous: bool = False
    """The x axis is a sweep, so intervals are bands and the series are not set apart."""
    best_only: bool = False
    """Each model has one strategy here, its best, which its panel names."""
    leading: bool = False
    """Whether it asks to be one of the four that its task shows. Others are drawn on request."""
    footnote: str = ""
    task: str = ""
    models: Sequence[str] = ()
    """The run's models, in the order of their colours."""

    @property
    def overlaid(self) -> bool:
        return self.series == "model" or self.kind == "frontier" or "label" in self.data


@dataclass(frozen=True, slots=True)
class Finding:
    """A sentence on the results that can be read alone. A task gives only its text."""

    text: str
    trial: int | None = None
    """A trial that shows it."""
    task: str = ""
    verdict: str = ""
    """A task's first finding says in a few words whether the best score is a real lead."""

    def __str__(self) -> str:
        return f"{self.verdict}. {self.text}" if self.verdict else self.text


@dataclass(frozen=True, slots=True)
class Notice:
    """A warning of something that only the user can mend."""

    text: str


@dataclass(frozen=True, slots=True)
class File:
    """A file in the task's folder, by its relative path. A frame is written as CSV."""

    path: str
    content: bytes | pl.DataFrame
    title: str = ""
    """With one, the page shows its text, to be copied."""


@dataclass(frozen=True)
class Rescored:
    """The task's trials with other scores, on which the values of a paired axis are compared."""

    axis: str
    frame: pl.DataFrame
    note: str


Exhibit = Table | Chart | Finding | Notice | File | Rescored


def arm_name(row: Row) -> str:
    return f"{row['model']} with {row['strategy']}"


def percent(share: float) -> str:
    """Whole percents, but a rare thing is never shown as 0%, nor its opposite as 100%."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{fixed(100 * share, 0)}%"


def share_of(row: Row, column: str, shown: Callable[[float], str] = percent) -> str:
    """A row's share, with its interval if it has one."""
    share, low, high = (row[name] for name in with_interval(column))
    return shown(share) + ("" if low is None else f" (95% interval {shown(low)} to {shown(high)})")


def listed(names: Sequence[str], most: int = 4, separator: str = ", ") -> str:
    rest = len(names) - most
    return separator.join(names[:most]) + f" and {rest:,} more" * (rest > 0)


def with_interval(column: str) -> tuple[str, str, str]:
    return column, f"{column}_low", f"{column}_high"


def by_axis(axis: Axis) -> str:
    """The end of the name of a table or figure that breaks scores down by the axis."""
    return "by_" + re.sub(r"\W", "_", axis.column)


def metric_axis(metric: Metric) -> PlotAxis:
    label = capitalised(metric.name) + (" (lower is better)" if metric.sign < 0 else "")
    return PlotAxis(metric.column, label, "share" if metric.bounds == (0, 1) else "amount")


def plot_axis(axis: Axis, rows: pl.DataFrame) -> PlotAxis:
    is_number = rows.schema[axis.column].is_numeric()
    return PlotAxis(axis.column, capitalised(axis.name), "number" if is_number else "category")


def distinct(column: pl.Series) -> list[str]:
    """A column's labels, in the order in which they first appear."""
    return column.drop_nulls().unique(maintain_order=True).cast(pl.String).to_list()


def tidy(frame: pl.DataFrame) -> pl.DataFrame:
    """Plain text for labels, null for NaN, and no digits that depend on the order of a sum."""
    return frame.with_columns(
        cs.enum().cast(pl.String),
        cs.integer().cast(pl.Int64),
        cs.float().fill_nan(None).round_sig_figs(10),
    )


def stacked(frames: Mapping[str, pl.DataFrame], label: str, by: Sequence[str]) -> pl.DataFrame:
    """The frames as one, sorted `by` and then in the order given, with their keys as `label`."""
    if not frames:
        return pl.DataFrame()
    parts = [
        frame.select(*by, pl.lit(key).alias(label), pl.exclude(by)) for key, frame in frames.items()
    ]
    whole = pl.concat(parts, how="diagonal_relaxed")
    return whole.sort(by, maintain_order=True) if by else whole


def side_by_side(
    rows: pl.DataFrame, side: Sequence[str], across: Axis, scores: Sequence[str]
) -> pl.DataFrame:
    """A row for each value of the `side` labels, and a block of scores for each of `across`."""
    frame = rows.select(side).unique(maintain_order=True)
    blocks = rows.sort(across.column).partition_by(across.column, as_dict=True)
    for (value,), part in blocks.items():
        names = {score: f"{across.across.format(value)}: {score}" for score in scores}
        block = part.select(*side, *names).rename(names)
        frame = frame.join(block, side, "left", nulls_equal=True, maintain_order="left")
    return frame
