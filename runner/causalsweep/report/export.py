"""A run's store as Parquet files, a part at a time, so that memory does not grow with the run."""

import io
import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from causalsweep import __version__
from causalsweep.core.files import MEGABYTE, replacing
from causalsweep.manifest.varying import as_written
from causalsweep.report.exported import PROVENANCE, Export
from causalsweep.report.run_status import Provenance, run_status
from causalsweep.report.schemas import CALL, built_in_schemas, conformed, labels_of, schemas
from causalsweep.report.stale import remove_stale
from causalsweep.report.trials import outcome_of
from causalsweep.store.database import store_errors
from causalsweep.store.run_facts import ModelFacts
from causalsweep.store.run_store import RunStore
from causalsweep.task_api.layout import JUDGING, Layout
from causalsweep.task_api.task import AnyTask, Frame, Task

_PART_BYTES = 2 * MEGABYTE
_CALL_LINE = pl.Schema({"trial": int, **CALL, "buyer": str, "called": str, "judges": bool})
_INDEX = ".frames"


def export(
    store: RunStore, layouts: Sequence[Layout], folder: Path, *, running: bool, whole: bool = True
) -> None:
    """Unless it is `whole`, it has only the models' trials, which is much quicker."""
    with store_errors(folder):
        (folder / PROVENANCE).unlink(missing_ok=True)  # it vouches for the other files
        _write_frames(store, layouts, folder, whole)
        write_json(folder / PROVENANCE, _provenance(store, Export(folder), running))


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", "utf-8")


def _provenance(store: RunStore, results: Export, running: bool) -> Provenance:
    facts, calls = store.facts(), results.scan("calls")
    served = calls.select("model", "served_model").drop_nulls().unique().collect().sort(pl.all())
    costs = calls.select(pl.col("key").hash(), "cost_usd").collect()
    cost = costs["cost_usd"].filter(costs["key"].is_first_distinct())
    return {
        "version": __version__,
        **run_status(store, running=running),
        "cost_to_reproduce_usd": None if cost.has_nulls() else float(cost.sum()),
        "served_models": {
            name: served.filter(model=name)["served_model"].to_list()
            for name in (*(model["name"] for model in facts["models"]), *served["model"])
        },
        "models": facts["models"],
        "warnings": list(facts["warnings"]),
        "cache": facts["cache"],
        "prompt_hashes": facts["prompt_hashes"],
        "manifest": facts["manifest"],
        "layouts": facts["layouts"],
    }


def _write_frames(store: RunStore, layouts: Sequence[Layout], folder: Path, whole: bool) -> None:
    starts, wanted = [start.id for start in store.starts()], schemas(layouts)
    varied = {layout.name: _varied(store.facts()["models"], layout) for layout in layouts}
    with tempfile.TemporaryDirectory(prefix=".export", dir=folder) as scratch:
        parts = {name: _Parts(Path(scratch), name, schema) for name, schema in wanted.items()}
        for task, columns in varied.items():
            parts[task].extra = columns
        bought = _Firsts()
        for layout in layouts:
            task = layout.name
            for trials, calls in _trial_parts(store, task, wanted[task]):
                parts[task].add(trials)
                if not whole:
                    continue
                labels = trials.select(*labels_of([layout]), task=pl.lit(task))
                for part in calls:
                    parts["calls"].add(_calls(_labelled(part, labels), bought, starts))
                for name, rows in _further_frames(store, layout, trials["trial"].to_list()):
                    parts[name].add(_labelled(rows, labels))
            for lines in _pieces(case.baselines for case in store.cases(task)) if whole else ():
                parts[task].add(_read(lines, wanted[task]))
        for name, written in parts.items():
            written.join_into(folder / f"{name}.parquet")
    for name in built_in_schemas().keys() - wanted:  # the oldest folders have no index
        (folder / f"{name}.parquet").unlink(missing_ok=True)
    remove_stale(folder, _INDEX, [f"{name}.parquet" for name in wanted], ["parquet"])


def _varied(models: Sequence[ModelFacts], layout: Layout) -> list[pl.Expr]:
    """A column for each key of the models' `vary` tables. It is text unless all are of one type."""
    columns = []
    for key in dict.fromkeys(key for model in models for key in model["varied"]):
        values = {m["name"]: m["varied"][key] for m in models if key in m["varied"]}
        kinds = set(map(type, values.values()))
        if kinds == {int, float}:
            values = {name: float(value) for name, value in values.items()}
        elif kinds not in ({int}, {float}, {bool}):
            values = {name: as_written(value) for name, value in values.items()}
        name = f"model_{key}" if key in layout.columns else key
        columns.append(pl.col("model").replace_strict(values, default=None).alias(name))
    return columns


class _Parts:
    def __init__(self, scratch: Path, name: str, schema: pl.Schema) -> None:
        self._scratch = scratch
        self._name = name
        self._schema = schema
        self._paths: list[Path] = []
        self.extra: list[pl.Expr] = []

    def add(self, frame: pl.DataFrame) -> None:
        self._paths.append(self._scratch / f"{self._name}-{len(self._paths)}")
        frame.select(conformed(frame.columns, self._schema)).write_parquet(
            self._paths[-1], compression="lz4"
        )

    def join_into(self, path: Path) -> None:
        whole = pl.LazyFrame(schema=self._schema)
        if self._paths:
            whole = pl.scan_parquet(self._paths, glob=False, low_memory=True)
        with replacing(path) as scratch:
            whole.with_columns(self.extra).sink_parquet(scratch, row_group_size=8192)


class _Firsts:
    """Which calls are the first to use their reply, since several trials may share one."""

    def __init__(self) -> None:
        self._seen = pl.Series(dtype=pl.UInt64)

    def among(self, keys: pl.Series) -> pl.Series:
        hashes = keys.hash()
        repeated = self._seen.filter(self._seen.is_in(hashes.implode()))
        self._seen = pl.concat([self._seen, hashes], rechunk=True)
        return hashes.is_first_distinct() & ~hashes.is_in(repeated.implode())


def _calls(lines: pl.DataFrame, bought: _Firsts, starts: list[str]) -> pl.DataFrame:
    first = pl.lit(bought.among(lines["key"]))
    generating_s = pl.col("latency_s") - pl.col("first_token_s")
    return lines.with_columns(
        model=pl.coalesce("called", "model"),
        task=pl.when("judges").then(pl.col("task") + JUDGING).otherwise("task"),
        tokens_per_s=pl.when(generating_s > 0).then(pl.col("output_tokens") / generating_s),
        paid=first & pl.col("buyer").is_in(starts),
        cached=~(first & (pl.col("buyer") == starts[-1])),
    )


def _labelled(lines: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    return lines.join(labels, on="trial", how="left", maintain_order="left")


def _trial_parts(
    store: RunStore, task: str, schema: pl.Schema
) -> Iterator[tuple[pl.DataFrame, Iterator[pl.DataFrame]]]:
    rows = ((trial.columns, trial.calls) for trial in store.trials(task))
    while True:
        trials: list[bytes] = []
        calls: list[bytes] = []
        size = 0
        for columns, lines in rows:
            trials.append(columns)
            calls.append(lines)
            size += max(len(columns), len(lines))
            if size >= _PART_BYTES:
                break
        if not trials:
            return
        frames = (_read(piece, _CALL_LINE) for piece in _pieces(calls))
        yield _read(b"".join(trials), schema), frames


def _further_frames(
    store: RunStore, layout: Layout, numbers: list[int]
) -> Iterator[tuple[str, pl.DataFrame]]:
    if isinstance(layout, Task):
        for name, frame in layout.frames.items():
            for lines in _pieces(_frame_lines(store, layout, frame, numbers)):
                yield name, _read(lines, pl.Schema({"trial": int, **frame.columns}))


def _frame_lines(
    store: RunStore, task: AnyTask, frame: Frame, numbers: list[int]
) -> Iterator[bytes]:
    assert task.restore is not None
    restored: dict[int, Any] = {}
    for trial in filter(None, map(store.trial, numbers)):
        if trial.case_number not in restored:
            record = orjson.loads(store.case(trial.case_number).record)
            restored = {trial.case_number: task.restore(record)}
        for row in frame.rows(restored[trial.case_number], outcome_of(trial)):
            yield orjson.dumps({"trial": trial.number, **row}, option=orjson.OPT_APPEND_NEWLINE)


def _pieces(blobs: Iterable[bytes]) -> Iterator[bytes]:
    """The blobs' lines, regrouped into pieces of about one part's size."""
    piece = bytearray()
    for blob in blobs:
        start = 0
        while start < len(blob):
            end = blob.find(b"\n", start + _PART_BYTES) + 1 or len(blob)
            piece += blob[start:end]
            start = end
            if len(piece) >= 2 * _PART_BYTES:
                yield bytes(piece)
                piece.clear()
    if piece:
        yield bytes(piece)


def _read(lines: bytes, schema: pl.Schema) -> pl.DataFrame:
    return pl.read_ndjson(io.BytesIO(lines), schema=schema)
