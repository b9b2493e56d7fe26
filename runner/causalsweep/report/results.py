"""A run's results: its frames, tables, figures and trials."""

from contextlib import suppress
from functools import cached_property
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.files import expanded
from causalsweep.report.exported import Export, layouts_of, own_folder, scoring_of
from causalsweep.store.database import store_errors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from causalsweep.report.figures.chart import Chart
    from causalsweep.report.notebook import Trial


__all__ = ["Results", "layouts_of", "own_folder", "scoring_of"]


class Results(Export):
    """The folder of one run. Each frame is read when first used; see docs/python.md."""

    @classmethod
    def open(cls, folder: Path) -> "Results":
        if not (folder / "provenance.json").exists():
            raise InputError(f"{folder} has no tables. `causalsweep report {folder}` writes them.")
        return cls(folder)

    @cached_property
    def adjustment(self) -> pl.DataFrame:
        return self.scan("adjustment").collect()

    @cached_property
    def discovery(self) -> pl.DataFrame:
        return self.scan("discovery").collect()

    @cached_property
    def pairs(self) -> pl.DataFrame:
        return self.scan("pairs").collect()

    @cached_property
    def calls(self) -> pl.DataFrame:
        return self.scan("calls").collect()

    def __getattr__(self, name: str) -> pl.DataFrame:
        """Any other task's frame, by the task's name."""
        if not name.startswith("_") and name != "folder":
            with suppress(InputError):
                return vars(self).setdefault(name, self.scan(name).collect())  # type: ignore[no-any-return]
        raise AttributeError(f"the results have no frame or attribute named {name!r}")

    @property
    def tables(self) -> list[str]:
        """The names that `table` takes."""
        return sorted(path.stem for path in (self.folder / "tables").glob("*.parquet"))

    def table(self, name: str) -> pl.DataFrame:
        """A table of the run. The interval of a column `x` is in `x_low` and `x_high`."""
        if name not in self.tables:
            hint = did_you_mean(str(name), self.tables)
            raise InputError(f"{self.folder} has no table named {name!r}. {hint}")
        return self.scan(f"tables/{name}").collect()

    @cached_property
    def _charts(self) -> dict[str, "Chart"]:
        from causalsweep.report.figures.build import build_charts
        from causalsweep.report.tables.build import build_tables

        return {chart.name: chart for chart in build_charts(self, build_tables(self))}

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

    def trial(self, number: int, *, cache: str | PathLike[str] | None = None) -> "Trial":
        """A trial with its prompts and replies. `cache` is needed only if that has moved."""
        from causalsweep.report.notebook import Trial
        from causalsweep.report.trials import open_trials

        if not isinstance(number, Integral):
            raise InputError(f"{number!r} is no trial's number. A baseline's rows have no trial.")
        with store_errors(self._folder), open_trials(self._folder, _path(cache)) as trials:
            return Trial(trials.get(int(number)))

    def __repr__(self) -> str:
        from causalsweep.report.notebook import as_text, overview

        with suppress(OSError, InputError):  # its folder may be gone
            return as_text(overview(self))
        return f"Results({str(self.folder)!r})"

    def _repr_html_(self) -> str | None:
        from causalsweep.report.notebook import as_html, overview

        with suppress(OSError, InputError):
            return as_html(overview(self))
        return None


def _path(folder: str | PathLike[str] | None) -> Path | None:
    return None if folder is None else expanded(folder)
