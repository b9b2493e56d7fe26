"""A bundle's format, and the run that is made from one."""

import hashlib
import json
import math
import os
import platform
import re
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from dataclasses import replace
from importlib.metadata import version
from itertools import starmap, zip_longest
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from causalsweep import __version__
from causalsweep.core.errors import InputError, Problems, reason_of
from causalsweep.core.files import MEGABYTE
from causalsweep.manifest.load import ManifestFile, load_manifest, resolve_path
from causalsweep.report.exported import layouts_of
from causalsweep.report.results import Results
from causalsweep.report.tables.build import scan_task
from causalsweep.store.cache_files import import_replies
from causalsweep.store.database import store_errors
from causalsweep.store.run_store import RunStore, Start
from causalsweep.sweep.commands import run_ready
from causalsweep.sweep.execution.progress import Interrupts, Observer
from causalsweep.sweep.prepare import files_named, prepare
from causalsweep.sweep.running import Options, Ready
from causalsweep.task_api.catalog import built_in_settings
from causalsweep.task_api.layout import Row
from causalsweep.task_api.user_code import file_of

INDEX, REPLIES, FILES = "bundle.json", "replies.jsonl", "files"
DECISIONS = ("stopped_early", "stop_grounds", "search_stages")
"""The facts on which it depended, besides the replies, which trials a run got."""
_PARTS = (f"{FILES}/", "trials/", "tables/", "methods.")
_PATH_KEYS = re.compile(r"dataset|template|source|graphs|data|ci_tests|variables|prompts|l\d")
_MOST_BYTES = 4096 * MEGABYTE
_ALWAYS_FITS_BYTES = 64 * MEGABYTE
_MOST_GROWTH = 200
_MOST_FILES = 20_000


class Index(BaseModel):
    format: Literal[1] = 1
    versions: dict[str, str]
    manifest: Row
    limit: int | None
    starts: list[Start]
    """The run's starts, on which its spending and timeline rest."""
    decisions: Row
    sha256: dict[str, str]


class NeedsCode(InputError):
    """The bundle has Python of its own, which was not allowed to run."""


def manifest_file(manifest: Row, folder: Path) -> ManifestFile:
    file = load_manifest(manifest, built_in_settings(), Problems())
    return replace(file, folder=folder, name=INDEX, is_bundled=True)


def with_paths(value: Any, folder: Path, move: Callable[[Path], str | None], key: str = "") -> Any:
    """A manifest, with each path that it names replaced by what `move` gives, if anything."""
    if isinstance(value, dict):
        return {
            name: item
            if not key and name in ("name", "models", "providers")
            else with_paths(item, folder, move, name.strip().lower())
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [with_paths(item, folder, move, key) for item in value]
    if isinstance(value, str):
        path = resolve_path(folder, given := file_of(value) or value)
        fits = os.path.exists if _PATH_KEYS.fullmatch(key) else path.suffix and os.path.isfile
        is_path = (key == "dataset" and path.suffix) or (fits and fits(path))
        if is_path and (moved := move(Path(os.path.normpath(path)))):
            return moved + value.removeprefix(given)
    return value


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("networkx", "numpy", "polars", "scipy")}
    return {"causalsweep": __version__, "python": platform.python_version(), **libraries}


def checksums(root: Path) -> dict[str, str]:
    files = (path for path in sorted(root.rglob("*")) if path.is_file() and path != root / INDEX)
    return {
        path.relative_to(root).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in files
    }


def scores_of(results: Results) -> Iterator[tuple[str, str]]:
    """Every trial's scores and every table, each as a file of JSON lines."""
    for task in layouts_of(results):
        kept = ("trial", "model", "strategy", "case_id", "status", *task.scores)
        trials = scan_task(results, task).select(kept).collect()
        yield f"trials/{task.name}.jsonl", trials.write_ndjson()
    for name in results.tables:
        yield f"tables/{name}.jsonl", results.table(name).write_ndjson()


async def reproduce(
    bundle: Path, out: Path, observer: Observer, *, run_code: bool, report: bool
) -> tuple[Results, list[str]]:
    """Gives the new run, and a sentence for each difference. A refusal leaves no folder."""
    out = out.absolute()
    if out.exists():
        raise InputError(f"{out} exists. Give --out a new folder.")
    try:
        index = _unpack(bundle, out)
        sums = checksums(out).items()
        files = (name for name, digest in sums if index.sha256.get(name) != digest)
        changed = [f"{name} has been changed since it was bundled." for name in files]
        with chdir(out / FILES):  # the bundle's Python may name its files from there
            ready = await _ready(index, out, run_code)
            results = (await run_ready(ready, observer, Interrupts(), report=report)).results
        changed += _differences(index, out, results)
    except BaseException:
        shutil.rmtree(out, ignore_errors=True)
        raise
    if changed and versions() != index.versions:
        changed.append(f"The bundle was made with {index.versions}, and here are {versions()}.")
    return results, changed


def _damaged(bundle: object, why: str) -> InputError:
    return InputError(f"{bundle}: not a whole bundle ({why}). Check the path, or get a new copy.")


def _check_entries(bundle: Path, entries: list[zipfile.ZipInfo]) -> None:
    most = min(max(_ALWAYS_FITS_BYTES, _MOST_GROWTH * bundle.stat().st_size), _MOST_BYTES)
    if sum(entry.file_size for entry in entries) > most or len(entries) > _MOST_FILES:
        limit = f"{most // MEGABYTE:,} MB or {_MOST_FILES:,} files"
        raise InputError(f"{bundle} is too large when unpacked: over {limit}. Check its source.")
    for entry in entries:
        parts = entry.filename.replace("\\", "/").split("/")
        is_link = entry.external_attr >> 28 == 0o12
        if is_link or ".." in parts or not parts[0] or ":" in parts[0]:
            raise InputError(f"{bundle}: {entry.filename!r} leaves its folder. Don't use the file.")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _damaged(bundle, "it was packed in another way")  # whose growth has no bound


def _unpack(bundle: Path, out: Path) -> Index:
    try:
        with zipfile.ZipFile(bundle) as opened:
            _check_entries(bundle, opened.infolist())
            index = Index.model_validate_json(opened.read(INDEX))
            with store_errors(out):
                out.mkdir()
            # Nothing else is unpacked, since a store in the zip would be taken for the run's own.
            parts = (name for name in index.sha256 if name.startswith(_PARTS))
            opened.extractall(out, [INDEX, REPLIES, *parts])
        (out / FILES).mkdir(exist_ok=True)
    except ValidationError:
        raise _damaged(bundle, f"{INDEX} is damaged, or of a newer version") from None
    except InputError:
        raise
    except Exception as error:  # zipfile raises a dozen kinds on a damaged file
        raise _damaged(bundle, reason_of(error)) from None
    return index


async def _ready(index: Index, out: Path, run_code: bool) -> Ready:
    def check_inside(path: Path) -> None:
        if not path.is_relative_to(out / FILES):
            raise InputError(f"{INDEX} names {path}, which leaves its folder. Don't use the file.")

    file, problems = manifest_file(index.manifest, out / FILES), Problems()
    with_paths(index.manifest, file.folder, check_inside)
    sweep = await prepare(file, problems, run_code=run_code)
    only_code = all("--run-code" in problem for problem in problems.found)
    if not run_code and (sweep.grid.code or problems.found) and only_code:
        code = ", ".join(files_named(file.manifest) or sweep.grid.code or file.manifest.tasks)
        raise NeedsCode(f"the bundle runs Python ({code}). If you trust it, add --run-code.")
    problems.raise_if_any()
    ready = Ready(sweep, Options(out / "results", out / "cache", index.limit, offline=True), None)
    import_replies(ready.options.cache, out / REPLIES)
    with RunStore(ready.folder, write=True) as store:
        store.add_starts(index.starts)
        store.set_facts({k: v for k, v in index.decisions.items() if k in DECISIONS})
    return ready


def _differences(index: Index, out: Path, results: Results) -> Iterator[str]:
    made = dict(scores_of(results))
    for name in (name for name in index.sha256 if name.startswith(("trials/", "tables/"))):
        try:
            bundled = [dict(json.loads(line)) for line in (out / name).read_bytes().splitlines()]
        except (ValueError, TypeError):
            raise _damaged(name, "it is not JSON lines") from None
        again = map(json.loads, made.get(name, "").encode().splitlines())
        compared = starmap(_change, zip_longest(bundled, again, fillvalue={}))
        if changes := list(filter(None, compared)):
            yield f"{name}: {len(changes):,} of {len(bundled):,} rows differ. First {changes[0]}."


def _change(old: Row, new: Row) -> str | None:
    if not (columns := [name for name in old or new if not _same(old.get(name), new.get(name))]):
        return None
    row = ", ".join(f"{name} {old[name]}" for name in ("trial", "model", "strategy") if name in old)
    was, now = (values.get(columns[0]) for values in (old, new))
    return f"{row or 'row'}: {columns[0]} was {was!s:.60}, and is {now!s:.60}"


def _same(old: Any, new: Any) -> bool:
    """Machines differ in a number's last digits."""
    are_floats = isinstance(old, float) and isinstance(new, float)
    return math.isclose(old, new, rel_tol=1e-6, abs_tol=1e-9) if are_floats else bool(old == new)
