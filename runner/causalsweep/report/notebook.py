"""How results, comparisons and trials show themselves in a notebook or at Python's prompt."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import polars as pl

from causalsweep.core.text import count, printable
from causalsweep.report.tables.table import display
from causalsweep.report.trials import Exchange, TrialView, exchange_lines, heading, result_lines
from causalsweep.task_api.exhibits import Table

Block = str | Table

_MOST_ROWS, _MOST_CALLS = 30, 40


class Comparison(dict[str, pl.DataFrame]):
    """Frames by name. It shows itself with their notes, which say where the runs differ."""

    def __init__(self, tables: Sequence[Table]) -> None:
        super().__init__((table.name, table.frame) for table in tables)
        self.notes = {table.name: table.note for table in tables}
        self._blocks: list[Block] = [part for t in tables for part in (f"[{t.name!r}]", t)]

    def __repr__(self) -> str:
        return as_text(self._blocks)

    def _repr_html_(self) -> str:
        return as_html(self._blocks)


@dataclass(frozen=True, repr=False)
class Trial:
    """One trial in full. `prompts` and `replies` have an entry for each of its calls."""

    _view: TrialView

    @property
    def row(self) -> dict[str, Any]:
        """Its labels, status and scores, as in its task's frame."""
        return self._view.row

    @property
    def calls(self) -> list[Exchange]:
        return self._view.exchanges

    @property
    def prompts(self) -> list[str]:
        return [call.prompt for call in self.calls]

    @property
    def replies(self) -> list[str]:
        return [call.reply for call in self.calls]

    @property
    def explanation(self) -> list[str]:
        """The truth, the answer, and why that is wrong."""
        return self._view.explanation

    def __repr__(self) -> str:
        lines = [heading(self._view.task, self.row)]
        lines += [line for call in self.calls[:_MOST_CALLS] for line in exchange_lines(call)]
        if more := len(self.calls[_MOST_CALLS:]):
            lines += ["", f"... and {count(more, 'more call')}, which are in .calls."]
        return printable("\n".join([*lines, *result_lines(self._view)]))

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{escape(repr(self))}</pre>'


def as_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(printable(b if isinstance(b, str) else _text_table(b)) for b in blocks)


def as_html(blocks: Iterable[Block]) -> str:
    parts = (f"<p>{escape(b)}</p>" if isinstance(b, str) else _html_table(b) for b in blocks)
    # These classes keep a notebook from reading what lies between two dollar signs as TeX.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _top(table: Table) -> tuple[list[list[str]], str]:
    """The header with the first rows, and the note."""
    header, rows = display(table)
    cut = f" The first {_MOST_ROWS} of {len(rows):,} rows are shown." * (len(rows) > _MOST_ROWS)
    return [header, *rows[:_MOST_ROWS]], table.note + cut


def _text_table(table: Table) -> str:
    rows, note = _top(table)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join([table.title, *("  ".join(map(str.ljust, row, widths)) for row in rows), note])


def _html_table(table: Table) -> str:
    rows, note = _top(table)
    body = "".join(f"<tr>{''.join(f'<td>{escape(c)}</td>' for c in row)}</tr>" for row in rows)
    return f"<p><b>{escape(table.title)}</b></p><table>{body}</table><small>{escape(note)}</small>"
