"""Group commit, off the event loop: a commit can stall for long enough to distort latencies."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from causalsweep.store.database import Store, StoreError

Values = tuple[Any, ...]

_ROWS_PER_STATEMENT = 64
_BUSY_ROWS = 5
_GATHER_S_PER_ROW = 0.0005
_MOST_GATHER_S = 0.02


@dataclass(slots=True)
class _Group:
    rows: dict[Store, dict[str, list[Values]]] = field(default_factory=dict)
    latest: dict[tuple[Store, str], Callable[[], Values]] = field(default_factory=dict)
    committed: asyncio.Event = field(default_factory=asyncio.Event)


class Writer:
    """Whatever is added during one commit goes into the next. Stores commit in the order given."""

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
        self._group.rows.setdefault(store, {}).setdefault(statement, []).append(row)
        if self._flushing is None:
            self._flushing = asyncio.create_task(self._flush())

    def add_latest(self, store: Store, statement: str, make_row: Callable[[], Values]) -> None:
        """Queue a row that changes often. It is made once, when the next commit begins."""
        self._group.latest[store, statement] = make_row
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
            group, self._group = self._group, _Group()
            for (store, statement), make_row in group.latest.items():
                group.rows.setdefault(store, {}).setdefault(statement, []).append(make_row())
            if failure := await loop.run_in_executor(self._thread, self._commit, group):
                self.failure = failure
            group.committed.set()
            # A commit costs as much as several calls, so under load the next group may gather.
            rows = sum(len(rows) for store in group.rows.values() for rows in store.values())
            if rows >= _BUSY_ROWS:
                await asyncio.sleep(min(rows * _GATHER_S_PER_ROW, _MOST_GATHER_S))
        self._flushing = None

    def _commit(self, group: _Group) -> StoreError | None:
        failure = None
        for store in filter(group.rows.__contains__, self._stores):
            try:
                with store.rewriting():
                    for statement, rows in group.rows[store].items():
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
