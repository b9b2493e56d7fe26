"""Where replies and money are kept. On a cluster, workers reach the driver's."""

import asyncio
from typing import Protocol

from causalsweep.engine.calls.budget import Budget
from causalsweep.store.cache import INSERT_REPLIES, Cache
from causalsweep.store.replies import CacheRow, StoredReply
from causalsweep.store.run_store import UPDATE_LEDGER, RunStore
from causalsweep.store.writer import Writer


class CallStore(Protocol):
    """Every `reserve` is followed by one `release` or `keep` of the same amount."""

    @property
    def buyer(self) -> str: ...

    @property
    def capped(self) -> bool: ...

    async def find(self, key: bytes) -> StoredReply | None: ...

    async def reserve(self, amount: float) -> None:
        """Returns once a kill could not forget the amount. Raises `OverBudget`."""

    def release(self, amount: float, *, maybe_billed: bool) -> None: ...

    async def keep(self, row: CacheRow, reserved: float) -> StoredReply | None:
        """Returns once the reply is on disk. If another run stored one first, that one counts."""


class LocalCallStore:
    def __init__(self, cache: Cache, run: RunStore, buyer: str, cap: float | None) -> None:
        self.cache = cache
        self.run = run
        self.buyer = buyer
        self.capped = cap is not None
        self.budget = Budget(cap, run.used_usd())
        self._turn = asyncio.Lock()
        # The ledger commits first, so that a kill can overstate spending but never hide any.
        self.writer = Writer([run, cache])
        run.survive_power_cuts(cap is not None)

    async def find(self, key: bytes) -> StoredReply | None:
        return self.cache.find(key)

    async def reserve(self, amount: float) -> None:
        if self.writer.failure:
            raise self.writer.failure
        if not (self.capped and amount):
            self.budget.hold(amount)
            self.save_ledger(in_flight=amount)
            return
        async with self._turn:
            await self.budget.limit_risk(amount)
            await self.budget.reserve(amount)
            self.save_ledger(in_flight=amount)
        try:
            await self.writer.committed()
        except BaseException:
            self.release(amount, maybe_billed=False)
            raise

    def release(self, amount: float, *, maybe_billed: bool) -> None:
        self.budget.release(amount, maybe_billed=maybe_billed)
        self.save_ledger(in_flight=-amount)

    async def keep(self, row: CacheRow, reserved: float) -> StoredReply | None:
        self.enter(row, reserved)
        await self.writer.committed()
        return self.cache.find(row.key) if INSERT_REPLIES in self.writer.ignored else None

    def enter(self, row: CacheRow, reserved: float) -> None:
        """`keep`, without waiting for the disk."""
        self.budget.charge(reserved, row.cost_usd)
        self.save_ledger(in_flight=-reserved)
        self.cache.add(row, self.writer)

    def save_ledger(self, in_flight: float = 0.0) -> None:
        ledger = self.budget.ledger
        ledger.in_flight += in_flight
        row = (ledger.spent, ledger.maybe_billed, round(ledger.in_flight, 10), ledger.unpriced)
        self.writer.add(self.run, UPDATE_LEDGER, row, supersede=True)
