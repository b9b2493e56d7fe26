"""A SQLite store: its format version, migrations and journal, and writing to it."""

import asyncio
import os
import sqlite3
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Self

from filelock import FileLock, Timeout

from causalsweep.core.errors import InputError, reason_of
from causalsweep.core.files import MEGABYTE

_BUSY_TIMEOUT_S = 600
_CHECK_WHOLE_BELOW = 32 * MEGABYTE  # larger stores are checked as they are read
# Before this version, a commit that meets another connection's checkpoint can corrupt the file:
# sqlite.org/wal.html#walresetbug
_WAL_RESET_FIXED = (3, 51, 3)
_NETWORK_FILE_SYSTEMS = (
    *("nfs", "cifs", "smb", "9p", "afs", "ceph", "lustre", "gpfs", "beegfs", "panfs", "wekafs"),
    *("fuse.", "virtiofs", "vboxsf", "drvfs", "glusterfs"),
)
_REMEDIES = {
    "replies.sqlite": "`causalsweep cache repair` keeps every reply that can still be read.",
    "run.sqlite": "Run the manifest again, which rebuilds damaged trials from the cache for free. "
    "If that fails too, restore a copy or move the file aside; its budget then starts from zero.",
}

Values = tuple[Any, ...]

_ROWS_PER_STATEMENT = 64
_BUSY_ROWS = 5
_GATHER_S_PER_ROW = 0.0005
_MOST_GATHER_S = 0.02


class StoreError(InputError):
    """A store can't be read or written."""


@dataclass(frozen=True, slots=True)
class Format:
    """A store's format version is the number of migrations applied. Only ever append to them."""

    application_id: int
    migrations: Sequence[Sequence[str | Callable[[Connection], None]]]
    shared: bool = False
    """Whether several processes may write to it at once."""


class Store:
    """`connection` belongs to the writer's thread, and `reader` to whoever looks things up.

    An older store is migrated, or read through a migrated copy if it can't be written. A damaged or
    newer one is left untouched.
    """

    def __init__(self, path: Path, layout: Format, *, write: bool) -> None:
        self.path = path
        self._lock: FileLock | None = None
        self._opened: dict[str, object] = {}
        """Which file was at the path, and at those of its journal, by suffix."""
        with store_errors(path):
            version = 0
            if path.exists():
                with closing(read_only(path)) as found:
                    version = check_format(found, path, layout, thorough=write)
            is_old = version < len(layout.migrations)
            if write or (version and is_old):
                if not (write or (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))):
                    copy = _scratch_copy(path.resolve(), path.stat().st_mtime_ns)
                    path = Path(copy.name, path.name)
                if is_old:
                    _make_private(path)
                self.connection = _writable(path)
                if layout.shared and sqlite3.sqlite_version_info < _WAL_RESET_FIXED:
                    lock = path.absolute().with_name(f".{path.name}.lock")
                    self._lock = FileLock(lock, thread_local=False)
            else:
                self.connection = read_only(path) if version else open_file(path, "mode=memory")
            self.reader = self.connection
            if write or is_old:
                self._migrate(layout)
        self._place = str(path.absolute())
        if write:
            self._opened = {end: _identity(self._place + end) for end in ("", "-wal", "-shm")}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.reader.close()
        self.connection.close()

    def query(self, statement: str, *values: Any) -> Generator[Any]:
        """For this package, which holds all SQL."""
        with store_errors(self.path):
            # Not the cursor itself, which would be closed with us, perhaps after the connection.
            yield from iter(self.reader.execute(statement, values).fetchone, None)

    @contextmanager
    def rewriting(self) -> Iterator[None]:
        """One transaction."""
        with store_errors(self.path), self.turn():
            self.connection.execute("BEGIN IMMEDIATE")
            with self.connection:
                yield

    def turn(self) -> AbstractContextManager[object]:
        """Held while writing, and so also over the checkpoint that a commit may make."""
        if self._lock is None or self.is_displaced():
            return nullcontext()
        return self._lock.acquire(_BUSY_TIMEOUT_S, poll_interval=0.002)

    def is_displaced(self) -> bool:
        return bool(self._opened) and _identity(self._place) != self._opened[""]

    def leave_path(self) -> None:
        """Remove the write-ahead log, which would be applied to the next file at this path."""
        with suppress(sqlite3.Error):  # a file that was moved needs what the log holds
            self.connection.execute("PRAGMA wal_checkpoint")
        for suffix, opened in self._opened.items():
            if suffix and opened and _identity(self._place + suffix) == opened:
                Path(self._place + suffix).unlink(missing_ok=True)

    def _migrate(self, layout: Format) -> None:
        execute = self.connection.execute
        execute("PRAGMA secure_delete = ON")  # a migration may remove a secret
        with self.rewriting():
            (version,) = execute("PRAGMA user_version").fetchone()
            for number, steps in enumerate(layout.migrations[version:], start=version + 1):
                for step in steps:
                    execute(step) if isinstance(step, str) else step(self.connection)
                execute(f"PRAGMA application_id = {layout.application_id}")
                execute(f"PRAGMA user_version = {number}")
        execute("PRAGMA secure_delete = FAST")


def _identity(path: str) -> object:
    with suppress(OSError):
        found = Path(path).stat()
        return found.st_dev, found.st_ino
    return None


@cache
def _scratch_copy(path: Path, modified: int) -> tempfile.TemporaryDirectory[str]:
    """A folder with a copy of the store, which lasts until the process ends."""
    scratch = tempfile.TemporaryDirectory(prefix="causalsweep-")
    with closing(read_only(path)) as original:
        copy_store(original, Path(scratch.name, path.name))
    return scratch


def copy_store(connection: Connection, path: Path) -> None:
    """A consistent copy, also of a store that is being written."""
    _make_private(path)
    with closing(sqlite3.connect(path)) as copy:
        connection.backup(copy)


def _make_private(path: Path) -> None:
    """Create the file, or keep it, for its owner alone. SQLite gives its journal the same mode."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    with suppress(PermissionError):  # someone else's store, or a disk without modes
        path.chmod(0o600)


@contextmanager
def store_errors(path: Path) -> Iterator[None]:
    """Turn SQLite's and the system's errors into one that says what to do."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        if is_damage(error):
            raise damaged(path, str(error).partition(" with text")[0]) from None
        remedy = "Check that the disk has room and the folder can be written, then run it again."
        if isinstance(error, Timeout) or _is(error, "SQLITE_BUSY"):
            remedy = "Another program holds it. Close that one, then run it again."
        raise StoreError(f"{path}: {reason_of(error)}. {remedy}") from None


def is_damage(error: Exception) -> bool:
    bad_text = str(error).startswith("Could not decode to UTF-8")  # Python's error has no name
    return bad_text or _is(error, "SQLITE_CORRUPT", "SQLITE_NOTADB")


def _is(error: Exception, *names: str) -> bool:
    return str(getattr(error, "sqlite_errorname", "")).startswith(names)


def damaged(path: Path, detail: str) -> StoreError:
    remedy = _REMEDIES.get(path.name, "Restore a copy.")
    return StoreError(f"{path} is damaged ({detail}) and was left as it is. {remedy}")


def on_network_disk(path: Path, mounts: Path = Path("/proc/self/mounts")) -> bool:
    """SQLite's write-ahead log needs shared memory, which network file systems can't give."""
    resolved = path.resolve()
    if os.environ.get("CAUSALSWEEP_NETWORK_DISK") or str(resolved).startswith("\\\\"):
        return True
    if not mounts.exists():
        return False
    kinds = {
        Path(fields[1].replace("\\040", " ")): fields[2]
        for fields in map(str.split, mounts.read_text(errors="replace").splitlines())
    }
    kind = next((kinds[folder] for folder in resolved.parents if folder in kinds), "")
    return kind.startswith(_NETWORK_FILE_SYSTEMS)


def open_file(path: Path, options: str) -> Connection:
    return sqlite3.connect(
        f"{path.resolve().as_uri()}?{options}",
        uri=True,
        timeout=_BUSY_TIMEOUT_S,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=256,
    )


def read_only(path: Path) -> Connection:
    if not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists():
        return open_file(path, "immutable=1")
    # Not `mode=ro`: that can neither roll back a killed writer's journal nor tidy the log away.
    connection = open_file(path, "mode=rw")
    connection.execute("PRAGMA query_only = ON")
    return connection


def check_format(connection: Connection, path: Path, layout: Format, *, thorough: bool) -> int:
    """The store's format version, if it is one that can be read."""
    owner, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and owner != layout.application_id:
        raise StoreError(f"{path} is some other database. Choose another file or folder.")
    if version > len(layout.migrations):
        raise StoreError(
            f"{path} was written by a newer causalsweep (format {version}; this one reads up "
            f"to {len(layout.migrations)}) and was left as it is. Upgrade causalsweep."
        )
    if thorough and path.stat().st_size < _CHECK_WHOLE_BELOW:
        (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise damaged(path, verdict.splitlines()[-1])
    return int(version)


def _writable(path: Path) -> Connection:
    connection = open_file(path, "mode=rwc")
    connection.execute("PRAGMA page_size = 8192")
    # Keys are random, so each reply dirties an index page. Rarer checkpoints write fewer twice.
    connection.execute("PRAGMA wal_autocheckpoint = 4000")
    choice = f"PRAGMA journal_mode = {'DELETE' if on_network_disk(path) else 'WAL'}"
    deadline = time.monotonic() + 5
    while True:
        try:
            connection.execute(choice)
            return connection
        except sqlite3.OperationalError as error:
            # Changing the journal ignores the busy timeout, so two new runs can collide here.
            if not _is(error, "SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


@dataclass(slots=True)
class _Group:
    rows: dict[tuple[Store, str], list[Values]] = field(default_factory=lambda: defaultdict(list))
    latest: Callable[[], None] | None = None
    committed: asyncio.Event = field(default_factory=asyncio.Event)


class Writer:
    """Group commit, off the event loop: a commit can stall for long enough to distort latencies.

    Whatever is added during one commit goes into the next. Stores commit in the order given.
    """

    def __init__(self, stores: Sequence[Store]) -> None:
        self.failure: StoreError | None = None
        self.ignored: set[str] = set()
        """The statements that have ever changed fewer rows than they were given."""
        self._stores = stores
        self._group = _Group()
        self._flushing: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="causalsweep-writer")

    def add(self, store: Store, statement: str, row: Values) -> None:
        """Queue a row. `{rows}` in the statement stands for `(?, ?), (?, ?), ...`."""
        self._group.rows[store, statement].append(row)
        if self._flushing is None:
            self._flushing = asyncio.create_task(self._flush())

    def add_latest(self, add_rows: Callable[[], None]) -> None:
        """For rows that change often. The last function given runs as the next commit begins."""
        self._group.latest = add_rows
        if self._flushing is None:
            self._flushing = asyncio.create_task(self._flush())

    async def committed(self) -> None:
        """Wait until the row just added is on disk."""
        await self._group.committed.wait()
        if self.failure:
            raise self.failure

    async def flushed(self) -> None:
        """Wait until all that was added has been written, or has failed."""
        if self._flushing:
            await asyncio.shield(self._flushing)

    async def close(self) -> None:
        await self.flushed()
        self._thread.shutdown()

    async def _flush(self) -> None:
        loop = asyncio.get_running_loop()
        while self._group.rows or self._group.latest:
            if self._group.latest:
                self._group.latest()
            group, self._group = self._group, _Group()
            if failure := await loop.run_in_executor(self._thread, self._commit, group):
                self.failure = failure
            group.committed.set()
            # A commit costs as much as several calls, so under load the next group may gather.
            if (rows := sum(map(len, group.rows.values()))) >= _BUSY_ROWS:
                await asyncio.sleep(min(rows * _GATHER_S_PER_ROW, _MOST_GATHER_S))
        self._flushing = None

    def _commit(self, group: _Group) -> StoreError | None:
        failure = None
        for store in self._stores:
            own = {statement: rows for (of, statement), rows in group.rows.items() if of is store}
            try:
                with store.rewriting() if own else nullcontext():
                    for statement, rows in own.items():
                        before = store.connection.total_changes
                        insert(store.connection, statement, rows)
                        if store.connection.total_changes - before < len(rows):
                            self.ignored.add(statement)
            except StoreError as error:
                failure = error  # the next store may be on another disk, and hold paid replies
        return failure


def insert(connection: sqlite3.Connection, statement: str, rows: Sequence[Values]) -> None:
    # Not `executemany`: it hands back the GIL after every row and then queues for it again.
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        part = rows[start : start + _ROWS_PER_STATEMENT]
        marks = ",".join([f"({','.join('?' * len(part[0]))})"] * len(part))
        connection.execute(statement.replace("{rows}", marks), list(chain.from_iterable(part)))
