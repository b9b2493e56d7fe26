"""A run's Parquet files and provenance, from which its tables and figures are made."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.report.run_status import Provenance
from causalsweep.report.schemas import built_in_schemas
from causalsweep.task_api.catalog import BUILT_IN, stored_layouts, task_tables
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.task import Task

PROVENANCE = "provenance.json"


class Export:
    """The files are in the run's folder or, if those are out of date, in a `snapshot` of it."""

    def __init__(self, folder: Path, snapshot: Path | None = None) -> None:
        self._folder = folder
        self._files = snapshot or folder

    @property
    def folder(self) -> Path:
        """The run's folder."""
        return self._folder

    @cached_property
    def provenance(self) -> Provenance:
        found: Provenance = json.loads((self._files / PROVENANCE).read_bytes())
        return found

    @property
    def complete(self) -> bool:
        """Whether every trial has an answer. If not, `provenance["stopped"]` says why."""
        return self.provenance["complete"]

    def scan(self, frame: str) -> pl.LazyFrame:
        """One of the Parquet files, unread. A task that the run lacks gives no rows."""
        path = self._files / f"{frame}.parquet"
        if path.exists():
            rows = pl.scan_parquet(path, glob=False)
            try:
                rows.collect_schema()
            except pl.exceptions.ComputeError:  # as after a copy that was cut short
                raise InputError(
                    f"{path} is damaged. `causalsweep report {self.folder}` writes it again."
                ) from None
            return rows
        if not self.folder.is_dir():
            raise InputError(f"{self.folder} is gone. If it has moved, load it from there.")
        if frame not in (known := built_in_schemas()):
            raise InputError(f"no frame named {frame!r}. {did_you_mean(frame, self._frames())}")
        return pl.LazyFrame(schema=known[frame])

    def _frames(self) -> set[str]:
        return {*built_in_schemas(), *(path.stem for path in self._files.glob("*.parquet"))}


def layouts_of(results: Export) -> list[Layout]:
    """The run's tasks, with no code of a user's."""
    stored = results.provenance.get("layouts", ())  # old files may have no store to migrate
    return stored_layouts(results.provenance["manifest"], stored)


def own_folder(layout: Layout) -> Path:
    """Where a task's own files go within the run's folder. One of `[tasks.NAME]` gets `NAME/`."""
    return Path() if layout.name in BUILT_IN else Path(layout.name)


def scoring_of(results: Export, layout: Layout) -> dict[str, Any]:
    """The scoring settings that a task's results rest on, as far as the manifest gives them."""
    table = task_tables(results.provenance["manifest"])[layout.name]
    fields = layout.settings.model_fields if isinstance(layout, Task) else {}
    defaults = {key: field.default for key, field in fields.items()}
    return {key: table.get(key, defaults.get(key)) for key in layout.scoring}
