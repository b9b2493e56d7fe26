"""Writes each table as CSV, Markdown, Parquet and LaTeX."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import polars as pl
import polars.selectors as cs

from causalsweep.core.files import replacing
from causalsweep.core.text import FORMULA
from causalsweep.report.stale import remove_stale
from causalsweep.report.tables.latex import latex
from causalsweep.report.tables.table import best_cells, caption, display, marked_up, numeric_columns
from causalsweep.task_api.exhibits import Table

_INDEX = ".written"
_SUFFIXES = (".csv", ".md", ".parquet", ".tex")

# An underscore inside a word, and a bracket that can't close a link, are already inert.
_MARKDOWN = re.compile(r"[\\`*|~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]")
_HTML = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def write_tables(tables: Mapping[str, Table] | Iterable[Table], folder: Path) -> None:
    """Also removes the tables of an earlier call that are gone. Other files are left alone."""
    tables = list(tables.values() if isinstance(tables, Mapping) else tables)
    for table in tables:
        header, rows = display(table)
        best = best_cells(table)
        with replacing(folder / f"{table.name}.csv") as path:
            path.write_bytes(csv(table.frame).encode())
        with replacing(folder / f"{table.name}.md") as path:
            path.write_bytes(_markdown(table, header, rows, best).encode())
        with replacing(folder / f"{table.name}.tex") as path:
            path.write_bytes(latex(table, header, rows, best).encode())
        with replacing(folder / f"{table.name}.parquet") as path, path.open("wb") as file:
            table.frame.write_parquet(file)
    remove_stale(folder, _INDEX, [table.name for table in tables], _SUFFIXES)


def csv(frame: pl.DataFrame) -> str:
    """Text that a spreadsheet would run gets an apostrophe before it. Numbers stay as they are."""
    return frame.with_columns(cs.string().str.replace(FORMULA, "'${1}")).write_csv()


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text).translate(str.maketrans(_HTML))


def _markdown(
    table: Table, header: list[str], rows: list[list[str]], best: set[tuple[int, int]]
) -> str:
    numeric = numeric_columns(table)
    cells = [list(map(markdown_text, header)), *marked_up(rows, numeric, markdown_text, _HTML)]
    for row, column in best:
        cells[row + 1][column] = f"**{cells[row + 1][column]}**"
    lines = [f"| {' | '.join(row)} |" for row in cells]
    lines.insert(1, "|" + "".join("---:|" if n else "---|" for n in numeric))
    grid = "\n".join(lines)
    title, note = map(markdown_text, (table.title, caption(table, best)))
    return f"# {title}\n\n{grid}\n\n{note}\n"
