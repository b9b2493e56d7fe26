"""A run's store as Parquet files, a part at a time, so that memory does not grow with the run."""

import io
import json
import pickle
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import chain, groupby
from operator import length_hint
from pathlib import Path
from typing import Any

import orjson
import polars as pl

from causalsweep import __version__
from causalsweep.core.errors import InputError
from causalsweep.core.files import MEGABYTE, replacing
from causalsweep.manifest.models import as_written
from causalsweep.report.exported import (
    CALL,
    PROVENANCE,
    Export,
    built_in_schemas,
    conformed,
    labels_of,
    schemas,
)
from causalsweep.report.parts import Parts
from causalsweep.report.run_status import Provenance, run_status
from causalsweep.report.trials import outcome_of
from causalsweep.store.database import store_errors
from causalsweep.store.run_format import SERIES_BITS, ModelFacts
from causalsweep.store.run_store import Packed, RunStore, TrialRow
from causalsweep.task_api.layout import JUDGING, Layout
from causalsweep.task_api.task import AnyTask, Frame, Task

_PART_BYTES = MEGABYTE // 2  # of compressed records
_BLOCK_TRIALS = 16_384  # no part spans two blocks, so a changed trial moves few parts' ends
_BLOCK_CASES = 1024 << SERIES_BITS
_PIECE_BYTES = 2 * MEGABYTE
_CALL_LINE = pl.Schema({"trial": int, **CALL, "buyer": str, "called": str, "judges": bool})
_INDEX = ".frames"


def export(
    store: RunStore, layouts: Sequence[Layout], parts: Parts, *, running: bool, whole: bool = True
) -> None:
    """Unless it is `whole`, it has only the models' trials, which is much quicker."""
    with store_errors(folder := parts.run_folder):
        (folder / PROVENANCE).unlink(missing_ok=True)  # it vouches for the other files
        _write_frames(store, layouts, parts, whole)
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


def _write_frames(store: RunStore, layouts: Sequence[Layout], parts: Parts, whole: bool) -> None:
    folder, wanted = parts.run_folder, schemas(layouts)
    kinds = wanted | {"calls": pl.Schema(wanted["calls"] | {"buyer": str})}
    columns = {name: repr(kind) for name, kind in kinds.items()}

    def add(
        names: list[str], rows: list[Packed], made: Iterator[pl.DataFrame], reuse: bool
    ) -> None:
        """A frame for each name is `made` only if there are no parts of these stored rows yet."""
        digest = sha256(pickle.dumps(rows)).digest()
        paths = [parts.add_rows(name, digest, columns[name]) for name in names]
        if not (reuse and all(map(_is_whole, paths))):
            for name, path, frame in zip(names, paths, made, strict=False):
                with replacing(path) as scratch:
                    selected = frame.select(conformed(frame.columns, kinds[name]))
                    selected.write_parquet(scratch, compression_level=1, statistics=False)

    for layout in layouts:
        task, further = layout.name, layout.frames if isinstance(layout, Task) else {}
        names = [task, "calls", *further] if whole else [task]
        # A user's code may make other rows of the same trials.
        is_settled = not (further and isinstance(layout, Task) and layout.code)
        for packed in _batches(store.packed_trials(task), _BLOCK_TRIALS):
            add(names, packed, _trial_frames(store, layout, wanted[task], packed), is_settled)
        for packed in _batches(store.packed_cases(task), _BLOCK_CASES) if whole else ():
            baselines = (store.unpack_case(case).baselines for case in packed)
            add([task], packed, map(_read, [baselines], [wanted[task]]), reuse=True)
    frames = {name: pl.LazyFrame(schema=kind) for name, kind in kinds.items()}
    for name in kinds:
        if paths := parts.rows.get(name):
            frames[name] = pl.scan_parquet(paths, glob=False, low_memory=True)
    frames["calls"] = _with_payers(frames["calls"], [start.id for start in store.starts()])
    for layout in layouts:
        varied = _varied(store.facts()["models"], layout)
        frames[layout.name] = frames[layout.name].with_columns(varied)
    for name, frame in frames.items():
        with replacing(folder / f"{name}.parquet") as scratch:
            frame.sink_parquet(scratch, row_group_size=8192)
    # The oldest folders have no index.
    for name in () if (folder / _INDEX).exists() else built_in_schemas().keys() - wanted:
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


def _is_whole(path: Path) -> bool:
    with suppress(OSError, pl.exceptions.PolarsError):
        return bool(pl.read_parquet_schema(path.read_bytes()))
    return False


def _batches(rows: Iterable[Packed], numbers: int) -> Iterator[list[Packed]]:
    for _, block in groupby(rows, lambda packed: packed[0] // numbers):
        batch, size = list[Packed](), 0
        for packed in block:
            if size >= _PART_BYTES:
                yield batch
                batch, size = [], 0
            batch.append(packed)
            size += length_hint(packed[-1])  # a damaged record may be of any type
        yield batch


def _trial_frames(
    store: RunStore, layout: Layout, schema: pl.Schema, packed: list[Packed]
) -> Iterator[pl.DataFrame]:
    """The trials' rows, their calls, and then each further frame."""
    trials = list(map(store.unpack, packed))
    rows = _read((trial.columns for trial in trials), schema)
    yield rows
    labels = rows.select(*labels_of([layout]), task=pl.lit(layout.name))

    def labelled(lines: Iterable[bytes], schema: pl.Schema) -> pl.DataFrame:
        return _read(lines, schema).join(labels, on="trial", how="left", maintain_order="left")

    generating_s = pl.col("latency_s") - pl.col("first_token_s")
    yield labelled((trial.calls for trial in trials), _CALL_LINE).with_columns(
        model=pl.coalesce("called", "model"),
        task=pl.when("judges").then(pl.col("task") + JUDGING).otherwise("task"),
        tokens_per_s=pl.when(generating_s > 0).then(pl.col("output_tokens") / generating_s),
    )
    if isinstance(layout, Task):
        for frame in layout.frames.values():
            lines = _frame_lines(store, layout, frame, trials)
            yield labelled(lines, pl.Schema({"trial": int, **frame.columns}))


def _with_payers(calls: pl.LazyFrame, starts: list[str]) -> pl.LazyFrame:
    """Several trials may share a reply, and only the first of them has paid for it."""
    keys = calls.select(pl.col("key").hash()).collect(engine="streaming")["key"]
    first = ~pl.col("#").is_in((~keys.is_first_distinct()).arg_true().implode())
    return (
        calls.with_row_index("#")
        .with_columns(
            paid=first & pl.col("buyer").is_in(starts),
            cached=~(first & (pl.col("buyer") == starts[-1])),
        )
        .drop("#", "buyer")
    )


def _frame_lines(
    store: RunStore, task: AnyTask, frame: Frame, trials: list[TrialRow]
) -> Iterator[bytes]:
    assert task.restore is not None
    for number, own in groupby(trials, lambda trial: trial.case_number):
        case = task.restore(orjson.loads(store.case(number).record))
        for trial in own:
            for row in frame.rows(case, outcome_of(trial)):
                yield orjson.dumps({"trial": trial.number, **row}, option=orjson.OPT_APPEND_NEWLINE)


def _pieces(blobs: Iterable[bytes]) -> Iterator[bytes]:
    """The blobs' lines, in pieces of about `_PIECE_BYTES`. One trial's calls may fill many."""
    piece = bytearray()
    for line in chain.from_iterable(io.BytesIO(b) if len(b) > MEGABYTE else [b] for b in blobs):
        piece += line
        if len(piece) >= _PIECE_BYTES:
            yield bytes(piece)
            piece.clear()
    if piece:
        yield bytes(piece)


def _read(lines: Iterable[bytes], schema: pl.Schema) -> pl.DataFrame:
    read = (pl.read_ndjson(io.BytesIO(piece), schema=schema) for piece in _pieces(lines))
    return pl.concat([pl.DataFrame(schema=schema), *read])


def write_files(
    folder: Path,
    index: str,
    files: Iterable[tuple[str, bytes]],
    formats: Collection[str] = (),
    *,
    add: bool = False,
) -> list[Path]:
    """Unless they `add` to those in the index, they replace them."""
    written: dict[str, Path] = {}
    try:
        for name, content in files:
            if not _is_inside(name):
                raise InputError(f"{folder}: give the file {name!r} a relative path.")
            if name not in written:
                with replacing(written.setdefault(name, folder / name)) as scratch:
                    scratch.write_bytes(content)
    finally:
        remove_stale(folder, index, written, formats, add=add)
    return list(written.values())


def _is_inside(name: str) -> bool:
    return bool(name) and not Path(name).anchor and ".." not in Path(name).parts


def remove_stale(
    folder: Path, index: str, kept: Collection[str], formats: Collection[str], *, add: bool = False
) -> None:
    """An index lists the files that we wrote, so that only our stale ones are removed.

    With `formats`, it lists names without their extensions, and perhaps with a hash.
    """
    path = folder / index
    text = path.read_text("utf-8", "replace") if path.exists() else ""
    earlier = set(re.sub(r"(?m) [0-9a-f]{64}$", "", text).splitlines())
    ours = {f"{name}.{end}" for name in earlier for end in formats} if formats else earlier
    for name in () if add else filter(_is_inside, ours.difference(kept)):
        (folder / name).unlink(missing_ok=True)
    names = {name.rpartition(".")[0] if formats else name for name in kept}
    if names or earlier:
        with replacing(path) as scratch:
            scratch.write_text("\n".join(sorted(names | earlier if add else names)), "utf-8")
