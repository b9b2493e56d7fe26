"""A run's results: its frames, tables, figures and trials."""

from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import BadZipFile, ZipFile

import polars as pl

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.files import expanded
from causalsweep.core.text import count
from causalsweep.report.exported import Export, layouts_of
from causalsweep.report.figures.build import build_charts
from causalsweep.report.notebook import Block, Trial, as_html, as_text
from causalsweep.report.publish import ARCHIVE, every_format, write_figures, write_tables
from causalsweep.report.run import Run
from causalsweep.report.run_status import spent
from causalsweep.report.tables.build import Tables, build_tables
from causalsweep.store.database import store_errors
from causalsweep.store.run_store import FILE_NAME
from causalsweep.task_api.exhibits import Chart, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        if name not in self.tables:
            hint = did_you_mean(str(name), self.tables)
            raise InputError(f"{self.folder} has no table named {name!r}. {hint}")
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

        if name not in self._charts:
            hint = did_you_mean(str(name), self._charts)
            raise InputError(f"{self.folder} has no figure named {name!r}. {hint}")
        return painted(self._charts[name])

    def export(self, *names: str) -> list[Path]:
        """Write these tables and figures to the run's folder in every format. `*` is a wildcard."""
        known = [*self._built_tables, *self._charts]
        for name in names:
            if not any(fnmatchcase(one, name) for one in known):
                hint = did_you_mean(name, known)
                raise InputError(f"{self.folder} has no table or figure named {name!r}. {hint}")
        wanted = {one for one in known for name in names if fnmatchcase(one, name)}
        with store_errors(self.folder):
            tables = every_format(t for t in self._built_tables.values() if t.name in wanted)
            charts = every_format(chart for chart in self._charts.values() if chart.name in wanted)
            written = write_tables(self.folder, tables, add=True)
            return written + write_figures(self.folder, charts, add=True)

    def trial(self, number: int, *, cache: str | PathLike[str] | None = None) -> Trial:
        """A trial with its prompts and replies. `cache` is needed only if that has moved."""
        if not isinstance(number, Integral):
            raise InputError(f"{number!r} is no trial's number. A baseline's rows have no trial.")
        with Run(self._folder, None if cache is None else expanded(cache)) as run:
            return Trial(run.trials.get(int(number)))

    def __repr__(self) -> str:
        with suppress(OSError, InputError):  # its folder may be gone
            return as_text(_overview(self))
        return f"Results({str(self.folder)!r})"

    def _repr_html_(self) -> str | None:
        with suppress(OSError, InputError):
            return as_html(_overview(self))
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
