"""A run's results, and how they, a trial and a comparison show themselves in a notebook."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from html import escape
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile, ZipFile

import polars as pl

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.files import expanded
from causalsweep.core.text import count, printable
from causalsweep.report.exported import Export, layouts_of
from causalsweep.report.figures.build import build_charts
from causalsweep.report.publish import ARCHIVE, every_format, write_figures, write_tables
from causalsweep.report.run import Run
from causalsweep.report.run_status import spent
from causalsweep.report.tables.build import Tables, build_tables
from causalsweep.report.tables.table import display
from causalsweep.report.trials import Exchange, TrialView, trial_lines
from causalsweep.store.database import store_errors
from causalsweep.store.run_store import FILE_NAME
from causalsweep.task_api.exhibits import Chart, Table

Block = str | Table

_MOST_ROWS, _MOST_CALLS = 30, 40

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Comparison(dict[str, pl.DataFrame]):
    """Frames by name. It shows itself with their notes, which say where the runs differ."""

    def __init__(self, tables: Sequence[Table]) -> None:
        super().__init__((table.name, table.frame) for table in tables)
        self.notes = {table.name: table.note for table in tables}
        self._blocks: list[Block] = [part for t in tables for part in (f"[{t.name!r}]", t)]

    def __repr__(self) -> str:
        return _as_text(self._blocks)

    def _repr_html_(self) -> str:
        return _as_html(self._blocks)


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
        return printable("\n".join(trial_lines(self._view, _MOST_CALLS, "they are in .calls")))

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{escape(repr(self))}</pre>'


def _as_text(blocks: Iterable[Block]) -> str:
    def table(block: Table) -> str:
        rows, note = _top(block)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join([block.title, *("  ".join(map(str.ljust, r, widths)) for r in rows), note])

    return "\n\n".join(printable(b if isinstance(b, str) else table(b)) for b in blocks)


def _as_html(blocks: Iterable[Block]) -> str:
    def table(block: Table) -> str:
        rows, note = _top(block)
        body = "".join(f"<tr>{''.join(f'<td>{escape(c)}</td>' for c in r)}</tr>" for r in rows)
        title = escape(block.title)
        return f"<p><b>{title}</b></p><table>{body}</table><small>{escape(note)}</small>"

    parts = (f"<p>{escape(b)}</p>" if isinstance(b, str) else table(b) for b in blocks)
    # These classes keep a notebook from reading what lies between two dollar signs as TeX.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _top(table: Table) -> tuple[list[list[str]], str]:
    """The header with the first rows, and the note."""
    header, rows = display(table)
    cut = f" The first {_MOST_ROWS} of {len(rows):,} rows are shown." * (len(rows) > _MOST_ROWS)
    return [header, *rows[:_MOST_ROWS]], table.note + cut


class Results(Export):
    """The folder of one run. Each frame is read when first used."""

    @classmethod
    def open(cls, folder: Path) -> "Results":
        if not (folder / FILE_NAME).exists():  # only the exported files were kept
            return cls(folder)
        with Run(folder) as run:
            return cls(folder, run.snapshot())

    def __getattr__(self, name: str) -> pl.DataFrame:
        """A frame by its name: a task's, `calls` or `pairs`."""
        if name.startswith("_") or name not in self._frames():
            raise AttributeError(f"the results have no frame or attribute named {name!r}")
        frame: pl.DataFrame = vars(self).setdefault(name, self.scan(name).collect())
        return frame

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._frames()]

    @property
    def tables(self) -> list[str]:
        """The names that `table` takes."""
        return sorted(self._written_tables or self._built_tables)

    def table(self, name: str) -> pl.DataFrame:
        """A table of the run. The interval of a column `x` is in `x_low` and `x_high`."""
        self._check(name, "table", self.tables)
        if name in self._written_tables:
            return pl.read_parquet(self._written_tables[name])
        return self._built_tables[name].frame

    @cached_property
    def _written_tables(self) -> dict[str, bytes]:
        """Without a current archive, the tables are built from the trials."""
        with suppress(OSError, BadZipFile), ZipFile(self._files / "tables" / ARCHIVE) as archive:
            return {name.rpartition(".")[0]: archive.read(name) for name in archive.namelist()}
        return {}

    @cached_property
    def _built_tables(self) -> Tables:
        return build_tables(self)

    @cached_property
    def _charts(self) -> dict[str, Chart]:
        return {chart.name: chart for chart in build_charts(self, self._built_tables)}

    @property
    def figures(self) -> list[str]:
        """The names that `figure` takes."""
        return list(self._charts)

    def figure(self, name: str) -> "Figure":
        """A figure of the run, drawn anew for the caller to restyle and save."""
        from causalsweep.report.figures.images import painted

        self._check(name, "figure", self._charts)
        return painted(self._charts[name])

    def export(self, *names: str) -> list[Path]:
        """Write these tables and figures to the run's folder in every format. `*` is a wildcard."""
        known, wanted = [*self._built_tables, *self._charts], set[str]()
        for name in names:
            for one in [one for one in known if fnmatchcase(one, name)] or [name]:
                self._check(one, "table or figure", known)
                wanted.add(one)
        with store_errors(self.folder):
            tables = every_format(t for t in self._built_tables.values() if t.name in wanted)
            charts = every_format(chart for chart in self._charts.values() if chart.name in wanted)
            written = write_tables(self.folder, tables, add=True)
            return written + write_figures(self.folder, charts, add=True)

    def _check(self, name: str, kind: str, known: Collection[str]) -> None:
        if name not in known:
            hint = did_you_mean(str(name), known)
            raise InputError(f"{self.folder} has no {kind} named {name!r}. {hint}")

    def trial(self, number: int, *, cache: str | PathLike[str] | None = None) -> Trial:
        """A trial with its prompts and replies. `cache` is needed only if that has moved."""
        if not isinstance(number, Integral):
            raise InputError(f"{number!r} is no trial's number. A baseline's rows have no trial.")
        with Run(self._folder, None if cache is None else expanded(cache)) as run:
            return Trial(run.trials.get(int(number)))

    def __repr__(self) -> str:
        with suppress(OSError, InputError):  # its folder may be gone
            return _as_text(_overview(self))
        return f"Results({str(self.folder)!r})"

    def _repr_html_(self) -> str | None:
        with suppress(OSError, InputError):
            return _as_html(_overview(self))
        return None


def _overview(results: Results) -> Iterator[Block]:
    """How far the run got, each task's main table, and what else there is."""
    found, tables = results.provenance, results.tables
    done = f"{found['trials']['done']:,} of {count(found['trials']['planned'], 'trial')} done"
    state = "complete" if results.complete else "partial"
    yield f"Results of {found['name']} ({state}): {done}. Spent: {spent(found)}."
    yield from found["stopped"]
    for layout in layouts_of(results):
        if (name := f"{layout.name}_main") in tables:
            yield Table(name, layout.title, results.table(name), task=layout)
    yield (
        f"In {results.folder}. See .table(name) for the {len(tables)} names in .tables, "
        ".figure(name) for those in .figures, and .trial(number)."
    )
