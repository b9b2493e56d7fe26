"""The reply cache: every reply ever paid for, by the hash of its request, and open batches."""

import errno
import hashlib
import os
import sqlite3
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import zstandard

from causalsweep.core.errors import InputError
from causalsweep.core.text import count
from causalsweep.manifest.secrets import withheld_identity
from causalsweep.providers.types import Json
from causalsweep.store.database import (
    Format,
    Store,
    Values,
    Writer,
    damaged,
    insert,
    read_only,
    store_errors,
)
from causalsweep.store.replies import (
    CacheRow,
    StoredReply,
    compressed,
    decompressed,
    is_provisional,
    unpack,
)

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

FILE_NAME = "replies.sqlite"
_COLUMNS = ", ".join(CacheRow._fields)
# A stored reply stays as it is, unless it is another start's refusal that came as an error.
INSERT_REPLIES = (
    f"INSERT INTO replies ({_COLUMNS}) VALUES {{rows}} ON CONFLICT (key) DO UPDATE "
    f"SET ({_COLUMNS}) = ({', '.join(f'excluded.{name}' for name in CacheRow._fields)}) "
    "WHERE buyer != excluded.buyer AND is_provisional(record)"
)
INSERT_PROMPTS = "INSERT OR IGNORE INTO prompts VALUES {rows}"
INSERT_CAPS = "INSERT OR IGNORE INTO caps VALUES {rows}"
_CAP_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# If a prompt is missing, its hash takes its place and fails the checksum.
_SELECT = (
    f"SELECT {', '.join(CacheRow._fields[:-1])}, coalesce(content, prompt) "
    "FROM replies LEFT JOIN prompts ON hash = prompt"
)
_FIND = f"{_SELECT} WHERE key = ?"

INSERT_BATCHES = "INSERT OR REPLACE INTO batches VALUES {rows}"
DELETE_BATCHES = "DELETE FROM batches WHERE id IN (VALUES {rows})"

_FILES = 32  # the system walks all of a file's locks to set one
_IS_TAKEN = (errno.EACCES, errno.EAGAIN, errno.EDEADLK)


def _withhold_secrets(connection: sqlite3.Connection) -> None:
    connection.create_function(
        "withheld", 1, lambda endpoint: withheld_identity(endpoint.decode(errors="replace"))
    )
    withheld = "withheld(CAST(endpoint AS BLOB))"
    for table in "replies", "batches":
        connection.execute(f"UPDATE {table} SET endpoint = {withheld} WHERE endpoint != {withheld}")


def note_caps(connection: sqlite3.Connection) -> None:
    """Fill `caps` from every stored request."""
    connection.create_function("cap_of", 1, _cap_of)
    connection.execute(
        "INSERT OR IGNORE INTO caps SELECT endpoint, model, cap_of(record) FROM replies"
    )


def _cap_of(record: bytes) -> int | None:
    with suppress(zstandard.ZstdError, TypeError, MemoryError):  # damage is reported on reading
        caps = map(decompressed(record)["request"].get, _CAP_FIELDS)
        return next((cap for cap in caps if type(cap) is int and cap < 2**63), None)
    return None


FORMAT = Format(
    application_id=0x43535743,
    migrations=(
        (
            """CREATE TABLE replies (
                key BLOB NOT NULL UNIQUE, endpoint TEXT NOT NULL, model TEXT NOT NULL,
                buyer TEXT NOT NULL, finished_at REAL NOT NULL, cost_usd REAL,
                record BLOB NOT NULL)""",
            """CREATE TABLE batches (
                id TEXT PRIMARY KEY, endpoint TEXT NOT NULL, model TEXT NOT NULL,
                buyer TEXT NOT NULL, created_at REAL NOT NULL, file_id TEXT, remote_id TEXT,
                worst_case_usd REAL NOT NULL, items BLOB NOT NULL)""",
        ),
        (
            "ALTER TABLE replies ADD COLUMN prompt BLOB",
            "CREATE TABLE prompts (hash BLOB NOT NULL UNIQUE, content BLOB NOT NULL)",
            """CREATE TABLE caps (
                endpoint TEXT NOT NULL, model TEXT NOT NULL, max_tokens INTEGER NOT NULL,
                UNIQUE (endpoint, model, max_tokens))""",
            _withhold_secrets,
            note_caps,
        ),
    ),
    shared=True,
)
_TYPES = (bytes, str, str, str, float, float | None, bytes, bytes | None)


def has_its_types(row: Values) -> bool:
    """SQLite stores a value of any type in any column, so a damaged row may hold one."""
    return all(map(isinstance, row, _TYPES))


class Cache(Store):
    def __init__(self, folder: Path, *, write: bool = False) -> None:
        super().__init__(folder / FILE_NAME, FORMAT, write=write)
        if write:
            with store_errors(self.path):
                self.reader = read_only(self.path)
            self.connection.create_function("is_provisional", 1, is_provisional)
            self.connection.execute("PRAGMA synchronous = FULL")

    def row(self, key: bytes) -> CacheRow | None:
        try:
            found = self.reader.execute(_FIND, (key,)).fetchone()
        except sqlite3.Error:
            with store_errors(self.path):
                raise
        return CacheRow(*found) if found else None

    def rows(self) -> Iterator[CacheRow]:
        return map(CacheRow._make, self.query(_SELECT))

    def find(self, key: bytes) -> StoredReply | None:
        row = self.row(key)
        return self.unpack(row) if row else None

    def unpack(self, row: CacheRow) -> StoredReply:
        if has_its_types(row):
            with suppress(zstandard.ZstdError, MemoryError):
                return unpack(row)
        raise damaged(self.path, "a reply fails its checksum")

    def caps(self, endpoint: str, model: str) -> list[int]:
        """The output caps that the model has been called with, from the earliest on."""
        query = "SELECT max_tokens FROM caps WHERE endpoint = ? AND model = ? ORDER BY rowid"
        return [cap for (cap,) in self.query(query, endpoint, model)]

    def add(self, row: CacheRow, writer: Writer) -> None:
        """Queue the reply for the writer's next commit."""
        for statement, values in _inserts(row):
            writer.add(self, statement, values)

    def put(self, row: CacheRow) -> bool:
        """Store the reply in the caller's transaction. Gives whether it was new."""
        row = row._replace(endpoint=withheld_identity(row.endpoint))
        insert(self.connection, INSERT_CAPS, [(row.endpoint, row.model, _cap_of(row.record))])
        for statement, values in _inserts(row):
            before = self.connection.total_changes
            insert(self.connection, statement, [values])
        return self.connection.total_changes > before


def _inserts(row: CacheRow) -> list[tuple[str, Values]]:
    if row.prompt is None:
        return [(INSERT_REPLIES, row)]
    name = hashlib.sha256(row.prompt).digest()[:12]
    return [(INSERT_PROMPTS, (name, row.prompt)), (INSERT_REPLIES, (*row[:-1], name))]


def existing(folder: Path) -> Path:
    """The folder, if it has a cache."""
    with store_errors(folder):
        if (folder / FILE_NAME).exists():
            return folder
    raise InputError(f"there is no cache in {folder}: it has no {FILE_NAME}. Check the path.")


class Item(NamedTuple):
    request: Json
    worst_case: float


@dataclass(slots=True)
class Batch:
    id: str
    endpoint: str
    model: str
    invocation: str
    items: dict[bytes, Item]
    created_at: float = 0.0
    file_id: str | None = None
    remote_id: str | None = None
    """None until the provider has confirmed the batch."""
    saved: bool = False

    def __str__(self) -> str:
        return f"batch {self.remote_id or '(unconfirmed)'} of {count(len(self.items), 'call')}"

    @property
    def worst_case(self) -> float:
        return sum(item.worst_case for item in self.items.values())

    def custom_ids(self) -> dict[str, bytes]:
        """Each call's key by its name at the provider. No other batch has any of these names."""
        return {custom_id(self.id, position): key for position, key in enumerate(self.items)}


def custom_id(batch_id: str, position: int) -> str:
    return f"{batch_id}-{position}"


def open_batches(cache: Cache) -> list[Batch]:
    query = "SELECT id, endpoint, model, buyer, items, created_at, file_id, remote_id FROM batches"
    batches = []
    for name, endpoint, model, buyer, blob, created, file, remote in list(cache.query(query)):
        try:
            items = {bytes.fromhex(key): Item(*item) for key, item in decompressed(blob).items()}
        except zstandard.ZstdError:
            raise damaged(cache.path, "an open batch fails its checksum") from None
        batches.append(Batch(name, endpoint, model, buyer, items, created, file, remote, True))
    return batches


def remote_ids(cache: Cache) -> set[str]:
    return {found for (found,) in cache.query("SELECT remote_id FROM batches")}


def batch_row(batch: Batch) -> Values:
    items = compressed({key.hex(): tuple(item) for key, item in batch.items.items()})
    row = (batch.id, batch.endpoint, batch.model, batch.invocation, batch.created_at, batch.file_id)
    return (*row, batch.remote_id, batch.worst_case, items)


class Claims:
    """Tells the runs on a cache which replies another is buying, so that none is paid twice.

    A claim is a lock on one byte of an empty file. The system drops it if its process is killed.
    Such locks belong to a whole process, so its runs share one of these for each cache.
    """

    _open: ClassVar[dict[Path, "Claims"]] = {}
    _lock = threading.Lock()

    def __init__(self, path: Path) -> None:
        self._path = path
        names = (path / f".claims-{number}.lock" for number in range(_FILES))
        self._files = [os.open(name, os.O_RDWR | os.O_CREAT, 0o600) for name in names]
        self._held: set[int] = set()
        self._users = 0

    @classmethod
    def open(cls, folder: Path) -> "Claims":
        path = folder.resolve()
        with cls._lock:
            claims = cls._open[path] = cls._open.get(path) or cls(path)
            claims._users += 1
        return claims

    def close(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                del self._open[self._path]
                for file in self._files:
                    os.close(file)

    def take(self, key: bytes) -> bool:
        place = int.from_bytes(key[:7])
        with self._lock:
            if place in self._held or not _set_lock(self._files, place, locked=True):
                return False
            self._held.add(place)
        return True

    def release(self, key: bytes) -> None:
        place = int.from_bytes(key[:7])
        with self._lock:
            if place in self._held:
                self._held.remove(place)
                _set_lock(self._files, place, locked=False)


def _set_lock(files: list[int], place: int, *, locked: bool) -> bool:
    """False if another process holds it. A disk that is out of locks holds no call up."""
    file = files[place % _FILES]
    try:
        if sys.platform == "win32":
            os.lseek(file, place, os.SEEK_SET)
            msvcrt.locking(file, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)
        else:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, place)
    except OSError as error:
        return error.errno not in _IS_TAKEN
    return True
