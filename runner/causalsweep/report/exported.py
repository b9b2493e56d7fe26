"""A run's Parquet files and provenance, from which its tables and figures are made.

The files' columns are explicit, so that an all-null column keeps its type.
"""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.report.run_status import Provenance
from causalsweep.task_api.catalog import BUILT_IN, built_in, stored_layouts, task_tables
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.task import WITHOUT_REASK, Task

ENDING = {
    "status": str,
    "failed_step": str,
    "error": str,
    "agreement": float,
    "tool_calls": int,  # null if the trial offered no tool
    "case_id": str,  # a hash of the question's content, equal across runs, levels and encodings
}
CALL = {
    "step": str,
    "sample": int,
    "key": str,
    "finish": str,
    "served_model": str,
    "max_tokens": int,
    "batch": bool,
    "attempts": int,
    "throttled": int,
    "finished_at": float,
    "latency_s": float,
    "first_token_s": float,
    "in_flight": int,
    "client_lag_s": float,
    "wait_s": float,
    "backoff_s": float,
    "prompt_characters": int,
    "input_tokens": int,
    "cached_input_tokens": int,
    "cache_write_tokens": int,
    "output_tokens": int,
    "reasoning_tokens": int,
    "cost_usd": float,
    "saved_usd": float,
}

PROVENANCE = "provenance.json"


def labels_of(layouts: Iterable[Layout]) -> dict[str, Any]:
    """The columns that say which trial a row belongs to. `trial` is null for a baseline."""
    own: dict[str, Any] = {}
    for layout in layouts:
        for column in layout.main_labels:
            kind = layout.columns[column]
            own[column] = kind if own.get(column, kind) == kind else str
    own = {column: kind for column, kind in own.items() if column not in CALL}
    return {"trial": int, "model": str, "strategy": str, **own, "case": int, "repeat": int}


def schemas(layouts: Sequence[Layout]) -> dict[str, pl.Schema]:
    """The Parquet files of a run with these tasks, by name."""
    found = {}
    for layout in layouts:
        labels = labels_of([layout])
        found[layout.name] = pl.Schema({**labels, **ENDING, **layout.columns, **_reask(layout)})
        for name, frame in layout.frames.items() if isinstance(layout, Task) else ():
            found[name] = pl.Schema({**labels, **frame.columns})
    derived = {"tokens_per_s": float, "cached": bool, "paid": bool}
    return found | {"calls": pl.Schema({**labels_of(layouts), "task": str, **CALL, **derived})}


def _reask(layout: Layout) -> dict[str, Any]:
    """Null if the task has `reask = false`."""
    kinds = {"status": str, **{name: layout.columns.get(name, float) for name in layout.scores}}
    return {"reasks": int, **{name + WITHOUT_REASK: kind for name, kind in kinds.items()}}


def built_in_schemas() -> dict[str, pl.Schema]:
    return schemas([built_in(name) for name in BUILT_IN])


def conformed(present: Sequence[str], schema: pl.Schema) -> list[pl.Expr]:
    """Selects the schema's columns in their types. One that is not present is null."""
    return [
        (pl.col(name) if name in present else pl.lit(None)).cast(kind).alias(name)
        for name, kind in schema.items()
    ]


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
