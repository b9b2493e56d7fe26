"""Looking into the cache, pruning and repairing it, and moving replies as JSON lines."""

import gzip
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import orjson
import zstandard
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.files import MEGABYTE, open_text, replacing
from causalsweep.providers.types import Completion, Finish, Json
from causalsweep.store.cache import (
    FILE_NAME,
    FORMAT,
    INSERT_BATCHES,
    INSERT_PROMPTS,
    INSERT_REPLIES,
    Cache,
    batch_row,
    existing,
    has_its_types,
    note_caps,
    open_batches,
)
from causalsweep.store.database import (
    StoreError,
    Values,
    check_format,
    insert,
    is_damage,
    open_file,
    store_errors,
)
from causalsweep.store.replies import CacheRow, Effort, StoredReply, compressed, decompressed, pack

_SMALLEST_ROW_BYTES = 30
_UNREADABLE = (zstandard.ZstdError, TypeError, ValueError, MemoryError)
_PROMPTS_IN_USE = "SELECT prompt FROM replies WHERE prompt NOTNULL"
_INSERTS = {"replies": INSERT_REPLIES, "batches": INSERT_BATCHES, "prompts": INSERT_PROMPTS}
_LOST_PROMPT = {"messages": [{"role": "user", "content": "(lost when the cache was damaged)"}]}

_VERSION = 1
_WHAT_TO_GIVE = "Give a file just as `causalsweep cache export` wrote it, or a cache's folder."
_MAX_LINE_CHARACTERS = 128 * MEGABYTE


@dataclass(frozen=True, slots=True)
class Selection:
    """The replies that meet every condition that is given."""

    model: str | None = None
    before: float | None = None
    only: frozenset[bytes] | None = None
    spared: frozenset[bytes] = frozenset()
    outcome: Finish | None = None

    def covers(self, model: str, moment: float) -> bool:
        return self.model in (None, model) and (self.before is None or moment < self.before)

    def rows(self, cache: Cache) -> Iterator[CacheRow]:
        if model := self.model:
            known = [name for (name,) in cache.query("SELECT DISTINCT model FROM replies")]
            if known and model not in known:
                hint = did_you_mean(model, known)
                raise InputError(f"{cache.path} has no reply of {model!r}. {hint}")
        for row in cache.rows():
            listed = (self.only is None or row.key in self.only) and row.key not in self.spared
            fits = listed and self.covers(row.model, row.finished_at)
            if fits and (not self.outcome or cache.unpack(row).completion.finish == self.outcome):
                yield row


def contents(cache: Cache) -> dict[str, Any]:
    ((batches,),) = cache.query("SELECT count(*) FROM batches")
    by_model = (
        "SELECT model, endpoint, count(*), iif(count(cost_usd) = count(*), sum(cost_usd), NULL), "
        "max(finished_at) FROM replies GROUP BY 1, 2 ORDER BY 1, 2"
    )
    rows = list(cache.query(by_model))
    names = ("model", "endpoint", "replies", "cost_usd", "newest")
    return {
        "path": str(cache.path),
        "bytes": sum(path.stat().st_size for path in cache.path.parent.glob(f"{cache.path.name}*")),
        "replies": sum(row[2] for row in rows),
        "open_batches": batches,
        "models": [dict(zip(names, row, strict=True)) for row in rows],
    }


def delete(cache: Cache, keys: Iterable[bytes], batch_ids: Iterable[str]) -> None:
    with cache.rewriting():
        cache.connection.executemany("DELETE FROM replies WHERE key = ?", zip(keys))
        cache.connection.executemany("DELETE FROM batches WHERE id = ?", zip(batch_ids))
        cache.connection.execute(f"DELETE FROM prompts WHERE hash NOT IN ({_PROMPTS_IN_USE})")
    with store_errors(cache.path), cache.turn():
        cache.connection.execute("VACUUM")


def rescue(cache: Cache, buyers: Collection[str]) -> None:
    """Copy what these starts paid for, from a cache whose file has gone, to its path."""
    cache.leave_path()
    with Cache(cache.path.parent, write=True) as new, new.rewriting():
        for row in cache.rows():
            if row.buyer in buyers:
                new.put(row)
        batches = [batch_row(batch) for batch in open_batches(cache) if batch.invocation in buyers]
        insert(new.connection, INSERT_BATCHES, batches)


def repair_cache(folder: Path) -> tuple[int, bool, Path | None]:
    """Replace a damaged cache by one with all that can be read of it.

    Gives the replies kept, whether a row was lost, and the old file's new path if it was damaged.
    """
    path = existing(folder) / FILE_NAME
    with store_errors(path), tempfile.TemporaryDirectory(prefix=".repair", dir=folder) as scratch:
        with closing(_alone(path)) as old, Cache(Path(scratch), write=True) as new:
            kept, lost = _copy_readable(old, new, path.stat().st_size // _SMALLEST_ROW_BYTES)
            with suppress(sqlite3.DatabaseError):
                old.execute("PRAGMA writable_schema = OFF")
                if not lost and old.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",):
                    return kept, False, None
        aside = folder / f"damaged-{time.strftime('%Y%m%d-%H%M%S')}.sqlite"
        for suffix in "", "-wal":
            with suppress(FileNotFoundError):
                Path(f"{path}{suffix}").replace(f"{aside}{suffix}")
        new.path.replace(path)
    return kept, lost, aside


def _alone(path: Path) -> sqlite3.Connection:
    """The only connection to the file, which reads it even if it is cut short."""
    connection = open_file(path, "mode=rw")
    try:
        for setting in "busy_timeout = 1000", "writable_schema = ON", "locking_mode = EXCLUSIVE":
            connection.execute(f"PRAGMA {setting}")
        connection.executescript("BEGIN EXCLUSIVE; COMMIT")
        check_format(connection, path, FORMAT, thorough=False)
    except (sqlite3.Error, StoreError) as error:
        connection.close()
        if is_damage(error):
            raise StoreError(
                f"{path} can't be repaired, since its first page is damaged. Restore a copy, "
                "or try the sqlite3 shell's `.recover`."
            ) from None
        raise
    return connection


def _copy_readable(old: sqlite3.Connection, new: Cache, most_rows: int) -> tuple[int, bool]:
    """A reply whose prompt is damaged is kept, since only showing it needs the prompt."""
    tables = {name for (name,) in old.execute("SELECT name FROM sqlite_master")}
    lost = False
    with new.rewriting():
        for table in filter(tables.__contains__, _INSERTS):
            last = most_rows
            with suppress(sqlite3.DatabaseError):
                (last,) = old.execute(f"SELECT coalesce(max(rowid), 0) FROM {table}").fetchone()
            # A query for each row gets past damaged pages.
            for number in range(1, min(last, 1000 * most_rows) + 1):
                try:
                    found = old.execute(f"SELECT * FROM {table} WHERE rowid = ?", (number,))
                    insert(new.connection, _INSERTS[table], [_whole(table, row) for row in found])
                except (sqlite3.DatabaseError, *_UNREADABLE) as error:
                    if isinstance(error, sqlite3.Error) and not is_damage(error):
                        raise
                    lost = True
        stand_ins = f"INSERT OR IGNORE INTO prompts SELECT prompt, ? FROM ({_PROMPTS_IN_USE})"
        new.connection.execute(stand_ins, (compressed(_LOST_PROMPT),))
        note_caps(new.connection)
        (kept,) = new.connection.execute("SELECT count(*) FROM replies").fetchone()
    return kept, lost


def _whole(table: str, row: Values) -> Values:
    """The row, if its types and its checksum are right."""
    if table == "replies":  # damage may have prevented its migration
        row = CacheRow._make((*row, None)[: len(CacheRow._fields)])
        if not has_its_types(row):
            raise TypeError
    decompressed(row.record if isinstance(row, CacheRow) else row[-1])
    return row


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
