"""What one `run` keeps, so that the next makes only the rows, tables and figures that changed.

Each part is named by the hash of all that it was made from.
"""

import hashlib
import json
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from typing import Any, TypeVar, get_args
from zipfile import ZIP_DEFLATED, ZipFile

import polars as pl

from causalsweep.core.files import replacing, source_digest
from causalsweep.task_api.exhibits import Exhibit, PlotAxis
from causalsweep.task_api.layout import Layout, Row

T = TypeVar("T")

_ARCHIVE = Path(".parts", "exhibits.zip")
_LIBRARIES = [version(name) for name in ("matplotlib", "numpy", "polars", "scipy")]
_KINDS = {kind.__name__: kind for kind in (*get_args(Exhibit), PlotAxis)}


@dataclass
class Parts:
    run_folder: Path
    reuse_exhibits: bool = False
    rows: dict[str, list[Path]] = field(default_factory=dict)
    """The parts of each Parquet file."""
    _exhibits: dict[str, bytes] = field(default_factory=dict, init=False)

    def add_rows(self, name: str, *source: object) -> Path:
        """Where the file's next rows are kept."""
        path = self.run_folder / _ARCHIVE.with_name(f"{name}-{_digest(source)}")
        self.rows.setdefault(name, []).append(path)
        return path

    def exhibits(self, source: object, layout: Layout | None, made: Iterable[T]) -> Iterator[T]:
        """What was kept of this source. Only if there is nothing is `made` gone through."""
        name, kept = _digest(source), []
        if self.reuse_exhibits:  # damage raises errors of many kinds
            with suppress(Exception), ZipFile(self.run_folder / _ARCHIVE) as archive:
                self._exhibits[name] = archive.read(name)
        if name in self._exhibits:
            yield from json.loads(self._exhibits[name], object_hook=partial(_restored, layout))
            return
        for one in made:
            kept.append(one)
            yield one
        self._exhibits[name] = _json(kept)

    def save(self) -> None:
        """Keep the parts that were used, and no others."""
        path = self.run_folder / _ARCHIVE
        with replacing(path) as scratch, ZipFile(scratch, "w", ZIP_DEFLATED) as archive:
            for name, content in self._exhibits.items():
                archive.writestr(name, content)
        for unused in set(path.parent.glob("*-*")).difference(*self.rows.values()):
            unused.unlink()


def _digest(source: object) -> str:
    return hashlib.sha256(_json((source_digest(), _LIBRARIES, source))).hexdigest()[:32]


def _json(content: object) -> bytes:
    """Not a pickle, which could run code from a folder that someone else has sent."""
    return json.dumps(content, default=_plain).encode()


def _plain(value: Any) -> Row:
    match value:
        case bytes():
            return {"": "bytes", "content": b64encode(value).decode()}
        case pl.DataFrame():
            return {"": "frame", "content": value.write_ipc(None, compression="zstd").getvalue()}
        case Layout():
            return {"": "layout"}
    return {"": type(value).__name__} | {f.name: getattr(value, f.name) for f in fields(value)}


def _restored(layout: Layout | None, stored: Row) -> Any:
    match stored.pop(""):
        case "bytes":
            return b64decode(stored["content"])
        case "frame":
            return pl.read_ipc(BytesIO(stored["content"]))
        case "layout":
            return layout
        case kind:
            return _KINDS[kind](**stored)
