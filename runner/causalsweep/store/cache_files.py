"""Replies as JSON lines, to move them between caches. The first line names the format."""

import gzip
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import asdict
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Literal, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from causalsweep.core.errors import InputError
from causalsweep.core.files import MEGABYTE, open_text, replacing
from causalsweep.providers.types import Completion, Json
from causalsweep.store.cache import FILE_NAME, Cache, existing
from causalsweep.store.cache_upkeep import Selection
from causalsweep.store.database import store_errors
from causalsweep.store.replies import CacheRow, Effort, StoredReply, pack

_VERSION = 1
_WHAT_TO_GIVE = "Give a file just as `causalsweep cache export` wrote it, or a cache's folder."
_MAX_LINE_CHARACTERS = 128 * MEGABYTE


class _Line(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, strict=True)

    key: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    endpoint: str
    model: str
    buyer: str
    finished_at: Annotated[float, Field(ge=0, lt=2**35)]
    cost_usd: Annotated[float, Field(ge=0)] | None
    request: Json
    completion: Completion
    effort: Effort

    @model_validator(mode="after")
    def _figures_are_possible(self) -> Self:
        figures = asdict(self.completion.usage) | asdict(self.effort)
        for name, figure in (*figures.items(), ("cost_usd", self.completion.cost_usd)):
            if figure is not None and not 0 <= figure < 2**31:
                raise ValueError(f"{name} is out of range")
        return self


class _Header(BaseModel):
    format: Literal["causalsweep-replies"]
    version: int
    replies: int | None = None
    """How many lines follow: a file cut between two lines would otherwise look whole."""


def export_replies(cache: Cache, chosen: Selection, path: Path) -> int:
    with store_errors(path):
        if path.exists() and not _may_replace(path):
            raise InputError(f"{path} exists and is no earlier export. Choose another name.")
    keys = [row.key for row in chosen.rows(cache)]
    header = _Header(format="causalsweep-replies", version=_VERSION, replies=len(keys))
    with (
        store_errors(path),
        replacing(path) as scratch,
        scratch.open("wb") as raw,
        gzip.GzipFile("", "wb", 6, raw, mtime=0) if path.suffix == ".gz" else raw as file,
    ):
        file.write(f"{header.model_dump_json()}\n".encode())
        for reply in filter(None, map(cache.find, keys)):
            line = dict(zip(_Line.model_fields, (reply.key.hex(), *reply[1:]), strict=True))
            file.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
    return len(keys)


def import_replies(folder: Path, source: Path) -> tuple[int, int]:
    """Add an export, or another cache, all or nothing. Gives the replies read, and those new."""
    with store_errors(source):
        is_cache = source.is_dir() or source.name == FILE_NAME
    return add_replies(folder, _cached_rows(source) if is_cache else _exported_rows(source))


def add_replies(folder: Path, rows: Iterator[CacheRow]) -> tuple[int, int]:
    first = list(islice(rows, 1))  # a wrong path is refused before a cache is made
    with Cache(folder, write=True) as cache, cache.rewriting():
        added = Counter(map(cache.put, chain(first, rows)))
    return added.total(), added[True]


def _cached_rows(path: Path) -> Iterator[CacheRow]:
    with Cache(existing(path if path.is_dir() else path.parent)) as other:
        for row in other.rows():
            other.unpack(row)  # checks it
            yield row


def _exported_rows(path: Path) -> Iterator[CacheRow]:
    lines = _lines(path)
    header = _header(path, lines)
    if header.version > _VERSION:
        raise InputError(f"{path} was written by a newer causalsweep. Upgrade to import it.")
    read = 0
    for number, line in lines:
        yield _row(line, f"{path}, line {number}")
        read += 1
    if read < (header.replies or 0):
        raise InputError(
            f"{path} is cut short: it has {read:,} of its {header.replies:,} replies. "
            "Nothing was imported; copy or export the file again."
        )


def _lines(path: Path) -> Generator[tuple[int, str]]:
    """Streamed, since an export may be larger than memory."""
    with open_text(path) as text:
        if not text.encoding.startswith("utf"):  # any other would alter the replies
            raise InputError(f"{path} is not text in UTF-8. {_WHAT_TO_GIVE}")
        lines = iter(partial(text.readline, _MAX_LINE_CHARACTERS), "")
        for number, line in enumerate(lines, 1):
            if content := line.strip():
                yield number, content


def _header(path: Path, lines: Iterator[tuple[int, str]]) -> _Header:
    try:
        return _Header.model_validate_json(next(lines, (0, ""))[1])
    except ValidationError:
        raise InputError(f"{path} does not begin as an export does. {_WHAT_TO_GIVE}") from None


def _may_replace(path: Path) -> bool:
    if not path.is_file():
        return False
    with suppress(InputError), closing(_lines(path)) as lines:
        _header(path, lines)
        return True
    return not path.stat().st_size


def _row(text: str, place: str) -> CacheRow:
    try:
        key, *fields = vars(_Line.model_validate_json(text)).values()
        return pack(StoredReply(bytes.fromhex(key), *fields))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field, message = ".".join(map(str, error["loc"])), error["msg"]
        problem = f"{field} {message.removeprefix('Value error, ')}".strip()
    except orjson.JSONEncodeError as invalid:
        problem = str(invalid)
    raise InputError(f"{place}: {problem}. Nothing was imported; export the file again.")
