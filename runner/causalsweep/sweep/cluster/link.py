"""What a driver and a worker exchange, and how the driver serves it from its cache and budget.

The driver calls many times a second, but only when the last report is on its disk, so each call
tells the worker that those replies are stored. Rows travel as plain tuples, which pickle faster.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from causalsweep.core.events import Tally
from causalsweep.engine.calls.budget import Loss, OverBudget, Reservation
from causalsweep.engine.calls.call_store import LocalCallStore
from causalsweep.store.cache import INSERT_REPLIES
from causalsweep.store.database import StoreError
from causalsweep.store.replies import CacheRow
from causalsweep.sweep.grid import Trial

Values = tuple[Any, ...]

SILENCE_S = 60
"""After this long without a word, each side takes the other for lost."""


@dataclass(slots=True)
class Orders:
    share: float = 1.0
    """This worker's part of every limit."""
    started: int | None = None
    """The waiting task that `chunk` is for."""
    chunk: dict[int, list[Values]] = field(default_factory=dict)
    """Trials, by model."""
    finished: list[int] = field(default_factory=list)
    """Tasks whose trials are all back, or that have been cancelled."""
    found: dict[bytes, Values | None] = field(default_factory=dict)
    """Cache rows. None means that this worker is the one to buy the reply."""
    stored_first: dict[bytes, Values] = field(default_factory=dict)
    """Cache rows that another sweep stored before the last report's own. These count."""
    granted: list[int] = field(default_factory=list)
    halt: str | None = None
    """Why to send no more calls and wind up."""


@dataclass(slots=True)
class Report:
    waiting: list[int] = field(default_factory=list)
    """Tasks that Dask has started here, and that have no trials yet."""
    wanted: list[int] = field(default_factory=list)
    """Models that are ready for another chunk."""
    lookups: list[bytes] = field(default_factory=list)
    given_up: list[bytes] = field(default_factory=list)
    """Replies that this worker was to buy, and did not."""
    reservations: list[tuple[int, Reservation]] = field(default_factory=list)
    releases: list[tuple[Reservation, Loss | None]] = field(default_factory=list)
    replies: list[tuple[Values, Reservation]] = field(default_factory=list)
    cases: list[Values] = field(default_factory=list)
    trials: list[Values] = field(default_factory=list)
    lines: list[tuple[str, bool]] = field(default_factory=list)
    """For the log, and whether for the user too."""
    ended: dict[int, str | None] = field(default_factory=dict)
    """Models that this worker takes no more trials of, and why."""
    tallies: list[Tally] = field(default_factory=list)
    error: Exception | None = None
    """What ends the whole run, since any worker would meet it."""
    last: bool = False


class Link:
    """`buyers` is shared by all links: who is buying which reply, so that only one worker does."""

    def __init__(
        self, store: LocalCallStore, buyers: dict[bytes, "Link"], halt: Callable[[str], None]
    ) -> None:
        self.orders = Orders()
        self.share = 0.0
        """What the worker is known to keep to."""
        self.trials: dict[int, Trial] = {}
        """Handed out and not yet back."""
        self.waiting: list[int] = []
        self.running: dict[int, list[int]] = {}
        """The numbers of each task's trials."""
        self.wanted: set[int] = set()
        self.ended: dict[int, str | None] = {}
        self._store = store
        self._buyers = buyers
        self._halt = halt
        self._lookups: list[bytes] = []
        self._granted: Counter[Reservation] = Counter()
        self._reserving: set[asyncio.Task[None]] = set()

    async def serve(self, report: Report) -> None:
        """Returns once the report's replies are on disk."""
        store = self._store
        for call, loss in report.releases:
            self._spend(call)
            store.release(call, loss)
        for row, reserved in report.replies:
            self._spend(reserved)
            store.enter(CacheRow(*row), reserved)
        for number, call in report.reservations:
            task = asyncio.create_task(self._reserve(number, call))
            self._reserving.add(task)
            task.add_done_callback(self._reserving.discard)
        if report.replies or report.reservations:
            store.save_ledger()
            await store.writer.committed()
        if INSERT_REPLIES in store.writer.ignored:
            for ours, _ in report.replies:
                if (stored := store.cache.row(ours[0])) and stored != ours:
                    self.orders.stored_first[stored.key] = tuple(stored)
        self._unclaim([*report.given_up, *(row[0] for row, _ in report.replies)])
        self._look_up([*self._lookups, *report.lookups])

    def close(self, *, lost: bool) -> None:
        for task in self._reserving:
            task.cancel()
        for call in self._granted.elements():
            self._store.release(call, "usual" if lost else None)
        self._unclaim(list(self._buyers))

    def _unclaim(self, keys: list[bytes]) -> None:
        for key in keys:
            if self._buyers.get(key) is self:
                del self._buyers[key]
                self._store.unclaim(key)

    def _look_up(self, keys: list[bytes]) -> None:
        self._lookups = []
        for key in keys:
            buyer = self._buyers.get(key)
            if buyer is not self and (buyer or not self._store.claim(key)):
                self._lookups.append(key)
            elif (row := self._store.cache.row(key)) and not self._is_asked_again(row):
                self.orders.found[key] = tuple(row)
                self._store.unclaim(key)
            else:
                self.orders.found[key] = None
                self._buyers[key] = self

    def _is_asked_again(self, row: CacheRow) -> bool:
        store = self._store
        return not row.cost_usd and store.cache.unpack(row).is_asked_again_by(store.invocation)

    async def _reserve(self, number: int, call: Reservation) -> None:
        try:
            await self._store.reserve(call)
        except (OverBudget, StoreError) as error:
            self._halt(str(error))
        else:
            self._granted[call] += 1
            self.orders.granted.append(number)

    def _spend(self, call: Reservation) -> None:
        """Use up a grant. With no cap a worker asks for none, so its money is first held."""
        if call in self._granted:
            self._granted[call] -= 1
            if not self._granted[call]:
                del self._granted[call]
        else:
            self._store.hold(call)
