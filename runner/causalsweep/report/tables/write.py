"""A table in each of its file formats."""

import io
import re
from collections.abc import Callable, Mapping

import polars as pl
import polars.selectors as cs

from causalsweep.core.text import FORMULA
from causalsweep.report.tables.latex import latex
from causalsweep.report.tables.table import best_cells, caption, display, numeric_columns
from causalsweep.task_api.exhibits import Table

# An underscore inside a word, and a bracket that can't close a link, are already inert.
_MARKDOWN = re.compile(r"[\\`*|~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]")
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def csv(frame: pl.DataFrame) -> bytes:
    """Text that a spreadsheet would run gets an apostrophe before it. Numbers stay as they are."""
    return frame.with_columns(cs.string().str.replace(FORMULA, "'${1}")).write_csv().encode()


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text).translate(_HTML)


def _markdown(table: Table) -> bytes:
    (header, rows), best = display(table), best_cells(table)
    cells = [list(map(markdown_text, row)) for row in (header, *rows)]
    for row, column in best:
        cells[row + 1][column] = f"**{cells[row + 1][column]}**"
    lines = [f"| {' | '.join(row)} |" for row in cells]
    lines.insert(1, "|" + "".join("---:|" if n else "---|" for n in numeric_columns(table)))
    title, note = map(markdown_text, (table.title, caption(table, best)))
    return "\n".join([f"# {title}", "", *lines, "", note, ""]).encode()


def _parquet(table: Table) -> bytes:
    table.frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


FORMATS: Mapping[str, Callable[[Table], bytes]] = {
    "csv": lambda table: csv(table.frame),
    "md": _markdown,
    "tex": lambda table: latex(table).encode(),
    "parquet": _parquet,
}
