"""One task's results in a run, from which the task and the report make their exhibits."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import polars as pl
import polars.selectors as cs

from causalsweep.core.text import capitalised
from causalsweep.task_api.exhibits import (
    ARM,
    BARS,
    FEW_MODELS,
    IS_MODEL,
    Chart,
    Exhibit,
    Table,
    by_axis,
    distinct,
    metric_axis,
    plot_axis,
    tidy,
    with_interval,
)
from causalsweep.task_api.layout import Axis, Layout, Metric, Row

ExhibitT = TypeVar("ExhibitT", bound=Exhibit)

UNSCORED = "unscored_share"
"""A score table has this column if its headline has no worst value."""
MOST_ROWS = 150_000
"""How many rows to work on at once, where more would only take memory."""
_COUNTERS = "^(trial|case|repeat|reasks)$"


@dataclass(frozen=True)
class TaskResults:
    """`results["overall"]` is the frame of the table `TASK_overall`, once that has been added."""

    layout: Layout
    frame: pl.DataFrame
    """The labels, status and metrics of the scored trials and baselines."""
    scan: Callable[..., pl.LazyFrame]
    """All rows of the task's Parquet file or, given its name, of `calls` or a further frame."""
    settings: Row
    """The task's table in the manifest, with the settings that it was scored with."""
    run_folder: Path
    folder: Path
    """Where the task's own files go, within `run_folder`."""
    models: Sequence[Mapping[str, Any]] = ()
    stops: Sequence[Mapping[str, Any]] | None = None
    """The arms that stopped early. None if the task has no rule for stopping."""
    tables: dict[str, Table] = field(default_factory=dict)
    exhibits: list[Exhibit] = field(default_factory=list)
    """All that was added, but for the tables."""

    def add(self, exhibits: Iterable[Exhibit]) -> None:
        """One at a time, so that a generator can read what it has yielded. Skips empty tables."""
        for exhibit in exhibits:
            if not isinstance(exhibit, Table):
                self.exhibits.append(exhibit)
            elif not exhibit.frame.is_empty():
                self.tables[exhibit.name] = replace(exhibit, frame=tidy(exhibit.frame))

    def own(self, kind: type[ExhibitT]) -> list[ExhibitT]:
        return [exhibit for exhibit in self.exhibits if isinstance(exhibit, kind)]

    def name(self, suffix: str) -> str:
        return f"{self.layout.name}_{suffix}" if suffix else self.layout.name

    def __contains__(self, suffix: str) -> bool:
        return self.name(suffix) in self.tables

    def __getitem__(self, suffix: str) -> pl.DataFrame:
        return self.tables[self.name(suffix)].frame

    def table(
        self, suffix: str, title: str, frame: pl.DataFrame, note: str = "", *, leading: bool = False
    ) -> Table:
        """The table `TASK_suffix`. The report folds it away unless it is `leading`."""
        title = f"{self.layout.title}: {title}"
        return Table(self.name(suffix), title, frame, note, self.layout, leading=leading)

    @property
    def has_scores(self) -> bool:
        return "overall" in self and not self.ranking().is_empty()

    @property
    def has_results(self) -> bool:
        """Whether there are scores, or answers to cases that are not scored."""
        unscored = self.scan().filter(~is_scored(self.layout), status="ok")
        return self.has_scores or not unscored.head(1).collect().is_empty()

    def scored(self) -> pl.LazyFrame:
        """The rows of `frame`, with all their columns."""
        return self.scan().filter(is_scored(self.layout))

    def plus(self, *columns: str, identifiers: Sequence[str] = ()) -> pl.DataFrame:
        """`frame` with more of the file's columns. `identifiers` come as small numbers."""
        wanted = [name for name in (*columns, *identifiers) if name not in self.frame.columns]
        more = compact(self.scored().select(pl.col({"trial", *wanted})), self.layout, identifiers)
        return self.frame.hstack(more.select(list(dict.fromkeys(wanted)))) if wanted else self.frame

    def ranking(self) -> pl.DataFrame:
        """The models' rows of `overall`, from the best down."""
        return best_first(self["overall"].filter(IS_MODEL), self.layout)

    def rows(self, suffix: str, *columns: str) -> pl.DataFrame:
        """The model, the strategy and these columns of one of the task's tables, for a chart."""
        return self.labelled(self[suffix].select(*ARM, *columns))

    def labelled(self, frame: pl.DataFrame) -> pl.DataFrame:
        """With enums for labels, so that each has the same place and look in every figure."""
        orders = {"strategy": self["overall"].sort(~IS_MODEL, maintain_order=True)["strategy"]}
        main = self[""]
        for axis in self.layout.axes:
            if axis.ordered and frame.schema.get(axis.column) == pl.String:
                orders[axis.column] = (main if axis.column in main else frame)[axis.column].sort()
        return frame.cast({name: pl.Enum(distinct(order)) for name, order in orders.items()})

    def best_baselines(self, most: int) -> pl.DataFrame:
        shown = shown_baselines(self["overall"], self.layout, most)
        return self.labelled(shown.select(*ARM, "n", self.layout.headline.column))

    def of_best_strategies(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Of each model, only the rows of its best strategy. `frame` is `labelled`."""
        best = self.labelled(self.ranking().unique("model", keep="first").select(ARM))
        return frame.join(best, ARM, "semi", maintain_order="left")

    def score_chart(self, metric: Metric, axis: Axis) -> Chart:
        """A metric along an axis, with the best baseline. A few models show their best strategy."""
        rows = self.rows(by_axis(axis), axis.column, "n", *with_interval(metric.column))
        best = pl.col("strategy").is_in(self.best_baselines(1)["strategy"].implode())
        arms = rows.filter(IS_MODEL)
        is_shared = 1 < arms["model"].n_unique() <= FEW_MODELS and arms["strategy"].n_unique() < 3
        return Chart(
            self.name(f"{metric.column}_{by_axis(axis)}"),
            f"{capitalised(metric.name)} by {axis.name}",
            BARS,
            "lines" if rows.schema[axis.column].is_numeric() or axis.ordered else "points",
            pl.concat(
                [self.of_best_strategies(arms) if is_shared else arms, rows.filter(~IS_MODEL, best)]
            ),
            plot_axis(axis, rows),
            metric_axis(metric),
            series="model" if is_shared else "strategy",
            best_only=is_shared,
        )


def series_of(frame: pl.DataFrame) -> str:
    """A few models with one strategy between them can share a panel."""
    arms = frame.filter(IS_MODEL)
    few = 1 < arms["model"].n_unique() <= FEW_MODELS
    return "model" if few and arms["strategy"].n_unique() == 1 else "strategy"


def is_scored(layout: Layout) -> pl.Expr:
    return pl.col(layout.scored_if).fill_null(True) if layout.scored_if else pl.lit(True)


def rank_keys(layout: Layout) -> list[pl.Expr]:
    """What the rows of a score table are ranked by, lowest first.

    A trial with no answer is worse than any score. If the metric has no worst value to stand for
    that, the share of such trials decides before the score does.
    """
    metric = layout.headline
    score = -metric.sign * pl.col(metric.column)
    return [score] if metric.worst is not None else [pl.col(UNSCORED), score]


def best_first(frame: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """A score table's rows that have a headline score, best first. Ties keep their order."""
    return frame.drop_nulls(layout.headline.column).sort(rank_keys(layout), maintain_order=True)


def shown_baselines(frame: pl.DataFrame, layout: Layout, most: int) -> pl.DataFrame:
    """The `most` best baselines and the task's rivals, from the best down."""
    is_rival = pl.col("strategy").cast(str).is_in(list(layout.rivals))
    ranked = best_first(frame.filter(~IS_MODEL), layout)
    return ranked.filter((pl.int_range(pl.len()) < most) | is_rival)


def by_arms(
    rows: pl.DataFrame, more: pl.LazyFrame | None = None, *, weight: int = 1
) -> Iterator[pl.DataFrame]:
    """The rows of a few whole arms at a time, in order. `more` has further columns of them all.

    A row counts `weight` times towards `MOST_ROWS`.
    """
    arms = rows.lazy().group_by(ARM).len().sort(ARM).collect()
    numbered = rows.with_row_index(" row").lazy()
    few = arms.group_by((pl.col("len").cum_sum() - 1) * weight // MOST_ROWS, maintain_order=True)
    for own in [own for _, own in few] or [arms]:
        part = numbered.join(own.lazy().select(ARM), ARM, "semi", maintain_order="left").collect()
        is_kept = pl.col(" row").is_in(part.drop_in_place(" row").implode())
        if more is not None:
            part = part.hstack(more.with_row_index(" row").filter(is_kept).drop(" row").collect())
        yield part


def of_models(rows: pl.DataFrame) -> pl.DataFrame:
    """A run's baselines come last, so cutting off the end spares the filter a copy."""
    last = rows.select(IS_MODEL.arg_true().max().fill_null(0)).item()
    return rows.head(last + 1).filter(IS_MODEL)


def of_trials(rows: pl.LazyFrame, trials: pl.DataFrame) -> pl.LazyFrame:
    return rows.filter(pl.col("trial").is_in(trials["trial"].cast(int).drop_nulls().implode()))


def compact(rows: pl.LazyFrame, layout: Layout, identifiers: Sequence[str] = ()) -> pl.DataFrame:
    """The rows, with labels as enums that sort as the tables do and identifiers as numbers."""
    texts = [name for name, dtype in rows.collect_schema().items() if dtype == pl.String]
    labels = [name for name in texts if name not in ("case_id", "cluster", *identifiers)]
    hashed = [pl.col(name) for name in texts if name not in labels]
    # Trials are numbered in the manifest's order, so these labels can follow it. Others go by name.
    as_listed = {*ARM, *(a.column for a in layout.axes if a.role != "case" and not a.ordered)}
    if labels:
        seen = rows.group_by(labels).agg(pl.col("trial").min()).collect()
        for label in labels:
            order = seen.sort(["trial", label] if label in as_listed else label, nulls_last=True)
            rows = rows.cast({label: pl.Enum(distinct(order[label]))})
    rows = rows.with_columns(pl.when(text.is_not_null()).then(text.hash()) for text in hashed)
    frame = rows.cast({cs.integer() & cs.matches(_COUNTERS): pl.Int32}).collect()
    for number in hashed:  # one at a time, to bound the memory
        frame = frame.with_columns(number.rank("dense"))
    return frame
