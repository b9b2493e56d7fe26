"""The columns of the Parquet files. Explicit, so that an all-null column keeps its type."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from causalsweep.task_api.catalog import BUILT_IN, built_in
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.scoring import WITHOUT_REASK
from causalsweep.task_api.task import Task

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
