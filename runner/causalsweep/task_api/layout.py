"""What a task declares about its results. Tables, figures and the report are built from this."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, Literal

from causalsweep.core.text import fixed

Row = dict[str, Any]
Bounds = tuple[float | None, float | None]
Hook = Callable[[Any], Iterable[Any]]

BASELINE = "baseline"
"""The `model` of rows that made no call."""

JUDGING = "/judge"
"""Ends the `task` of a judge's calls, which keeps them out of the costs of what it judges."""

COLUMN_TYPES: Mapping[str, Any] = {
    **{kind.__name__: kind for kind in (str, int, float, bool)},
    **{str(kind): kind for kind in (list[str], list[int], list[float])},
}
_HOOKS = ("exhibits", "tables", "files", "findings", "warnings")


@dataclass(frozen=True)
class Metric:
    """A score that each trial gets. Tables give its mean, with an interval."""

    column: str
    title: str = ""
    bounds: Bounds = (0, 1)
    """The lowest and the highest possible value. None means that there is no such bound."""
    better: Literal["higher", "lower"] = "higher"
    compared: bool = True
    """Whether models and strategies are tested against each other on it."""
    beside_headline: bool = True
    """Whether short tables and findings give it next to the task's first metric."""
    digits: int = 2
    harmonic_mean_of: Sequence[str] = ()
    """Two other metrics. Tables then also give the harmonic mean of their means."""

    @property
    def name(self) -> str:
        return self.title or self.column.replace("_", " ")

    @property
    def sign(self) -> int:
        """Multiplied by this, a higher score is always the better one."""
        return 1 if self.better == "higher" else -1

    @property
    def best(self) -> float | None:
        return self.bounds[self.better == "higher"]

    @property
    def worst(self) -> float | None:
        return self.bounds[self.better == "lower"]

    @property
    def span(self) -> float:
        low, high = self.bounds
        return math.inf if low is None or high is None else high - low

    def shown(self, value: float) -> str:
        return fixed(value, self.digits)


@dataclass(frozen=True)
class Axis:
    """A column that tells cases apart, and that scores can be broken down by."""

    column: str
    title: str = ""
    role: Literal["grid", "pooled", "case"] = "grid"
    """`grid` and `pooled` are labels of a series, and `case` is a column of each case.

    The main table has a row for each value of a `grid` axis, and averages over the others.
    """
    report: Literal["figure", "table", "none"] = "figure"
    """What the breakdown by this axis alone gets. A figure comes with a table."""
    main: bool = True
    """Whether summaries, lists of trials and the rows of calls always show it."""
    paired: bool = False
    """Whether its values show the same cases, so that they can be tested against each other."""
    ordered: bool = False
    """Whether its names sort in a meaningful order, as numbers do."""
    usual: Any = None
    """Tables for people to read leave the column out if every row has this value."""
    across: str = ""
    """A heading such as "{} nodes". The table for a paper gets a block of columns per value."""

    @property
    def name(self) -> str:
        return self.title or self.column.replace("_", " ")


@dataclass(frozen=True, kw_only=True, eq=False)
class Layout:
    """The part of a task that is stored with a run, so that results can be read without code."""

    name: str
    metrics: Sequence[Metric]
    """The first is the headline."""
    title: str = ""
    axes: Sequence[Axis] = ()
    columns: Mapping[str, Any] = field(default_factory=dict)
    """The type of each of the task's columns: one of `COLUMN_TYPES`."""
    unit: str = "cases"
    """What the independent observations are called, in the plural."""
    cluster: str = "case_id"
    """Cases that share a value in this column count as one observation in the statistics."""
    scored_if: str = ""
    """A Boolean column. A trial in which it is false has no right answer, and is not scored."""
    more_cases: str = "Raise `cases`"
    """The advice when there are too few observations for an interval."""
    verdicts: Mapping[str, str] = field(default_factory=dict)
    """Words for a trial in which a metric is at its best. By default "correct" for the headline."""
    correct: Sequence[str] = ()
    """The columns that add up to a trial's correct answers, for the cost per correct answer."""
    meanings: Mapping[str, str] = field(default_factory=dict)
    """A sentence for each column of the task's tables, by which the page explains its header."""
    scoring: Sequence[str] = ()
    """The settings that change only scores, and that `report` can therefore change."""
    scoring_note: str = ""
    """A format string of those settings, which is added to the note of each score table."""
    steps: Mapping[str, str] = field(default_factory=dict)
    """The steps of its chain, each with the Boolean column that says whether it was right."""
    has_classes: bool = False
    """Whether the columns `truth` and `predicted` name classes, which then get their own tables."""
    judge: str = ""
    """The name of the model that decides whether an answer is right, if one does."""
    features: Sequence[str] = ()
    """Numeric columns of its cases, which are tested as drivers of errors."""
    faults: str = ""
    """A column that names what is wrong with an answer, as text or a list of texts."""
    exhibits: Hook | None = None
    """Yields its own tables, charts, findings and files, given its `TaskResults`."""
    tables: Hook | None = None
    """Yields its own tables, given its `TaskResults`."""
    files: Hook | None = None
    """Yields its own output files, each as a relative path and its bytes."""
    findings: Hook | None = None
    """Yields sentences of its own, given its `TaskResults`, whose `["overall"]` is that table."""
    warnings: Hook | None = None
    """The same for warnings. No function is stored with a run."""

    # A task that scores many judgements in each trial overrides these in a subclass.
    correct_noun: ClassVar[str] = "correct answer"
    rivals: ClassVar[Sequence[str]] = ()
    """Baselines that summaries and figures show even where others score higher."""
    shares: ClassVar[Sequence[str]] = ()
    """Columns from 0 to 1 that score tables give beside the share of each status."""
    losses: ClassVar[Mapping[str, str]] = {}
    """The failure rates among `shares`, each with its warning. `{}` stands for the arms."""
    words: ClassVar[Mapping[str, str]] = {}
    """How to write a word of a column's name in a heading, such as an abbreviation in capitals."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "title", self.title or self.name)

    @property
    def headline(self) -> Metric:
        return self.metrics[0]

    @cached_property
    def scores(self) -> tuple[str, ...]:
        """Every metric's column, in the order of the tables."""
        columns = (metric.column for metric in self.metrics)
        return tuple(dict.fromkeys([*self.headline.harmonic_mean_of, *columns]))

    @property
    def compared(self) -> tuple[str, ...]:
        return (self.headline.column, *(m.column for m in self.metrics[1:] if m.compared))

    @property
    def counted_correct(self) -> Sequence[str]:
        """`correct`, or else the headline if that is true or false."""
        return self.correct or [name for name in self.compared[:1] if self.columns[name] is bool]

    @property
    def leading(self) -> tuple[Metric, ...]:
        """The headline, and the metrics that go beside it."""
        return (self.headline, *(m for m in self.metrics[1:] if m.beside_headline))

    @property
    def bounds(self) -> dict[str, Bounds]:
        return {metric.column: metric.bounds for metric in self.metrics}

    @property
    def spans(self) -> dict[str, float]:
        return {metric.column: metric.span for metric in self.metrics}

    @property
    def cell(self) -> tuple[str, ...]:
        """The labels that, with the model and the strategy, make a row of the main table."""
        return tuple(axis.column for axis in self.axes if axis.role == "grid")

    @property
    def conditions(self) -> tuple[str, ...]:
        """All labels of a series."""
        return tuple(axis.column for axis in self.axes if axis.role != "case")

    @property
    def main_labels(self) -> tuple[str, ...]:
        return tuple(axis.column for axis in self.axes if axis.main and axis.role != "case")

    @property
    def across(self) -> Axis | None:
        return next((axis for axis in self.axes if axis.across), None)

    def metric(self, column: str) -> Metric:
        return next(metric for metric in self.metrics if metric.column == column)


def as_json(layout: Layout) -> Row:
    stored = {f.name: getattr(layout, f.name) for f in fields(Layout) if f.name not in _HOOKS}
    names = {kind: name for name, kind in COLUMN_TYPES.items()}
    return stored | {
        "metrics": [asdict(metric) for metric in layout.metrics],
        "axes": [asdict(axis) for axis in layout.axes],
        "columns": {column: names[kind] for column, kind in layout.columns.items()},
    }


def from_json(stored: Row) -> Layout:
    typed: Row = {
        "metrics": [Metric(**m | {"bounds": tuple(m["bounds"])}) for m in stored["metrics"]],
        "axes": [Axis(**axis) for axis in stored["axes"]],
        "columns": {column: COLUMN_TYPES[kind] for column, kind in stored["columns"].items()},
    }
    return Layout(**{f.name: stored[f.name] for f in fields(Layout) if f.name in stored} | typed)
