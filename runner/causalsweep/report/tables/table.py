"""A table's compact form for people to read."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile

import polars as pl
import polars.selectors as cs

from causalsweep.core.text import printable
from causalsweep.stats.scores import LOSSES, ON_ALL
from causalsweep.task_api.exhibits import Table, percent
from causalsweep.task_api.layout import BASELINE, Layout, Metric
from causalsweep.task_api.task_results import UNSCORED

UNKNOWN = "–"

_WORDS = {"usd": "$", "s": "(s)"}
# What one of these costs has too many zeros to read.
_BY_THE_THOUSAND = {
    "usd_per_trial": "$ per 1,000 trials",
    "usd_per_call": "$ per 1,000 calls",
    "usd_per_correct": "$ per 1,000 correct",
}


def marked(title: str, complete: bool) -> str:
    return title if complete else f"{title} (partial run)"


def display(table: Table) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of cells, as plain text that is not yet escaped for any format."""
    columns, words = list(_shown_columns(table)), words_of(table.layouts)
    if "metric" in columns:
        table = replace(table, frame=_rows_by_the_thousand(table.frame))
    rows = zip(*(_cells(table, name) for name in columns), strict=True)
    return [heading(name, words) for name in columns], [list(row) for row in rows]


def _rows_by_the_thousand(frame: pl.DataFrame) -> pl.DataFrame:
    """For a table in which `metric` says what a row's amounts are."""
    metric = pl.col("metric").cast(str)
    factor = pl.when(metric.is_in(list(_BY_THE_THOUSAND))).then(1000).otherwise(1)
    amounts = cs.float() & cs.matches("_amount(_low|_high)?$")
    return frame.with_columns(amounts.as_expr() * factor, metric.replace(_BY_THE_THOUSAND))


def numeric_columns(table: Table) -> list[bool]:
    """Which of the columns that `display` gives hold numbers."""
    return [table.frame[name].dtype.is_numeric() for name in _shown_columns(table)]


def best_cells(table: Table) -> set[tuple[int, int]]:
    """The row and column in `display` of each best score, among rows with the same other labels.

    Scores that are written alike tie, and a tie of all rows has no best. Baselines take no part.
    """
    frame, columns = table.frame, list(_shown_columns(table))
    if "model" not in columns or "versus" in columns:
        return set()
    numbers = (name for name in columns if frame[name].dtype.is_float())
    metrics = {name: metric for name in numbers if (metric := _metric(table, name))}
    if any(frame[name].sum() for name in (*LOSSES, UNSCORED) if name in frame):
        # Such a score leaves out the trials with no answer, so it may be best by declining.
        metrics = {name: metric for name, metric in metrics.items() if metric.worst is not None}
    held = [frame[name].to_list() for name in _held_labels(table)]
    groups: dict[tuple[object, ...], list[int]] = {}
    for row, (model, *labels) in enumerate(zip(frame["model"].to_list(), *held, strict=True)):
        if model != BASELINE:
            groups.setdefault(tuple(labels), []).append(row)
    best: set[tuple[int, int]] = set()
    for name, metric in metrics.items():
        written = [x and round(x, metric.digits) * metric.sign for x in frame[name].to_list()]
        for rows in groups.values():
            if len(scores := {written[row] for row in rows} - {None}) > 1:
                top, column = max(scores), columns.index(name)
                best.update((row, column) for row in rows if written[row] == top)
    return best


def _held_labels(table: Table) -> list[str]:
    """The labels in which rows must agree for their scores to compete."""

    def is_label(name: str) -> bool:
        return name != "n" and not (table.frame[name].dtype.is_float() and _metric(table, name))

    labels = takewhile(is_label, _shown_columns(table))
    return [name for name in labels if name not in ("run", "model", "strategy")]


def marked_up(
    rows: list[list[str]],
    numeric: list[bool],
    text: Callable[[str], str],
    signs: Mapping[str, str],
) -> list[list[str]]:
    """The cells in some format. Most are numbers, which have only a few `signs` to replace."""
    columns: list[Iterable[str]] = []
    for cells, is_number in zip(zip(*rows, strict=True), numeric, strict=False):
        if is_number:
            joined = "\n".join(cells)
            for sign, written in signs.items():
                joined = joined.replace(sign, written)
            columns.append(joined.split("\n"))
        else:
            columns.append(map(cache(text), cells))
    return list(map(list, zip(*columns, strict=True)))


def caption(table: Table, best: Collection[tuple[int, int]]) -> str:
    """The note of a table that is shown with these cells in bold."""
    if not best:
        return table.note
    words = words_of(table.layouts)
    held = [
        heading(name, words) for name in _held_labels(table) if table.frame[name].n_unique() > 1
    ]
    within = f" among rows of the same {' and '.join(held)}" * bool(held)
    aside = ", baselines aside" * (BASELINE in table.frame["model"].cast(str))
    return f"{table.note} Bold marks a column's best score{within}{aside}.".strip()


def _metric(table: Table, name: str) -> Metric | None:
    """The metric that a column holds, also in a block such as "4 nodes: score"."""
    column = name.rpartition(": ")[2]
    return next((m for task in table.layouts for m in task.metrics if m.column == column), None)


def _shown_columns(table: Table) -> Iterator[str]:
    """All but the ends of intervals, and the labels that have their usual value in every row."""
    frame = table.frame
    bounds = {f"{name}_{end}" for name in frame.columns for end in ("low", "high")}
    usual = {axis.column: axis.usual for layout in table.layouts for axis in layout.axes}
    usual |= dict.fromkeys(("no_interval", "interacts_with"))
    for column in frame:
        is_usual = column.name in usual and column.n_unique() == 1
        if column.name not in bounds and not (is_usual and column[0] in (None, usual[column.name])):
            yield column.name


def words_of(layouts: Sequence[Layout]) -> dict[str, str]:
    """How these tasks write columns, and words of columns, in headings."""
    words = {word: text for layout in layouts for word, text in layout.words.items()}
    return words | {m.column: m.title for layout in layouts for m in layout.metrics if m.title}


def heading(name: str, words: Mapping[str, str]) -> str:
    if name in _BY_THE_THOUSAND:
        return _BY_THE_THOUSAND[name]
    parts = name.removesuffix("_share").removesuffix("_amount").replace(": ", ":_").split("_")
    return printable(words.get(name) or " ".join(words.get(w, _WORDS.get(w, w)) for w in parts))


def _cells(table: Table, name: str) -> list[str]:
    frame, write = table.frame, cache(_writer(table, name))  # values repeat in a long table
    blank = "" if name in ("no_interval", "interacts_with") else UNKNOWN
    texts = [blank if value is None else write(value) for value in frame[name].to_list()]
    if f"{name}_low" not in frame.columns:
        return texts
    lows, highs = frame[f"{name}_low"].to_list(), frame[f"{name}_high"].to_list()
    return [
        text if low is None else f"{text} [{write(low)}, {write(high)}]"
        for text, low, high in zip(texts, lows, highs, strict=True)
    ]


def _writer(table: Table, name: str) -> Callable[[float], str]:
    words, dtype = name.split("_"), table.frame[name].dtype
    if dtype == pl.Boolean:
        return lambda value: "yes" if value else "no"
    if not dtype.is_numeric():
        return lambda value: printable(str(value)).replace("\n", " ").replace("\t", " ")
    if dtype.is_integer():
        return "{:,}".format
    for layout in table.layouts:
        if name in layout.scoring or any(axis.column == name for axis in layout.axes):
            return "{:g}".format
    if metric := _metric(table, name) or _metric(
        table, name.removesuffix("_ok").removesuffix(ON_ALL)
    ):
        return metric.shown
    if name in _BY_THE_THOUSAND:
        return lambda value: money(1000 * value)
    if "usd" in words:
        return money
    if words[0] == "p":
        return p_value
    if words[-1] == "share":
        return percent
    digits = max((m.digits for layout in table.layouts for m in layout.metrics), default=2)
    if words[-1] in ("s", "amount") or name.endswith("_per_1000_tokens"):
        return amount
    if "tokens" in words:
        return "{:z,.0f}".format
    if "difference" in words:
        return f"{{:+z.{digits}f}}".format
    return f"{{:z,.{digits if words[-1] == 'score' else 2}f}}".format


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def money(usd: float) -> str:
    """Dollars and cents. Less than ten cents keeps two digits, down to a hundredth of a cent."""
    if usd == 0 or abs(usd) >= 0.0995:
        return f"{usd:,.2f}"
    if abs(usd) < 0.0001:
        return "<0.0001" if usd > 0 else ">-0.0001"
    return f"{usd:.{3 if abs(usd) >= 0.00995 else 4}f}"


def amount(value: float) -> str:
    """About three digits, without an exponent."""
    if value == 0 or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.{2 - int(f'{value:.2e}'.split('e')[1])}f}"
