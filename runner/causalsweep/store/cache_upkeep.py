"""Looking into the cache, deleting from it, and saving what is left of a damaged one."""

import sqlite3
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zstandard

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.providers.types import Finish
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
    check_format,
    is_damage,
    open_file,
    store_errors,
)
from causalsweep.store.replies import CacheRow, compressed, decompressed
from causalsweep.store.writer import Values, insert

_SMALLEST_ROW_BYTES = 30
_UNREADABLE = (zstandard.ZstdError, TypeError, ValueError, MemoryError)
_SHARING = "FROM replies WHERE prompt NOTNULL"
_INSERTS = {"replies": INSERT_REPLIES, "batches": INSERT_BATCHES, "prompts": INSERT_PROMPTS}
_LOST_PROMPT = {"messages": [{"role": "user", "content": "(lost when the cache was damaged)"}]}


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
        cache.connection.execute(
            f"DELETE FROM prompts WHERE hash NOT IN (SELECT prompt {_SHARING})"
        )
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
            if not lost and _is_sound(old):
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
        stand_ins = f"INSERT OR IGNORE INTO prompts SELECT prompt, ? {_SHARING}"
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


def _is_sound(connection: sqlite3.Connection) -> bool:
    with suppress(sqlite3.DatabaseError):
        connection.execute("PRAGMA writable_schema = OFF")
        return bool(connection.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",))
    return False
