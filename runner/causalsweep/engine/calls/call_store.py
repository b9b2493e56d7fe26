"""Where replies and money are kept. On a cluster, workers reach the driver's."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Protocol

import orjson

from causalsweep.engine.calls.budget import Account, Budget, Loss, Reservation
from causalsweep.engine.calls.target import Target
from causalsweep.store.cache import (
    DELETE_BATCHES,
    INSERT_BATCHES,
    INSERT_CAPS,
    INSERT_REPLIES,
    Batch,
    Cache,
    batch_row,
)
from causalsweep.store.claims import Claims
from causalsweep.store.database import store_errors
from causalsweep.store.replies import CacheRow, StoredReply
from causalsweep.store.run_store import INSERT_FACTS, UPDATE_LEDGER, RunStore
from causalsweep.store.writer import Values, Writer

ACCOUNTS = "accounts"


class CallStore(Protocol):
    """Every `reserve` is followed by one `release` or `keep` of the same reservation."""

    invocation: str
    capped: bool

    def claim(self, key: bytes) -> bool:
        """False while another run may be buying the reply. Otherwise `unclaim` must follow."""

    def unclaim(self, key: bytes) -> None: ...

    async def find(self, key: bytes) -> StoredReply | None: ...

    async def reserve(self, call: Reservation) -> None:
        """Returns once a kill could not forget the amount. Raises `OverBudget`."""

    def release(self, call: Reservation, loss: Loss | None) -> None: ...

    def count_unreserved(self, call: Reservation) -> None:
        """Count a call that left no reply to store."""

    async def keep(self, row: CacheRow, call: Reservation) -> StoredReply | None:
        """Returns once the reply is on disk. If another run stored one first, that one counts."""


class LocalCallStore:
    def __init__(
        self, cache: Cache, run: RunStore, invocation: str, cap: float | None, used: float
    ) -> None:
        self.cache = cache
        self.run = run
        self.invocation = invocation
        self.capped = cap is not None
        self.budget = Budget(cap, used, stored_accounts(run))
        self._claims: Claims | None = None
        self._turn = asyncio.Lock()
        # The ledger commits first, so that a kill can overstate spending but never hide any.
        self.writer = Writer([run, cache])
        run.survive_power_cuts(cap is not None)

    @contextmanager
    def buying(self, targets: Sequence[Target]) -> Iterator[None]:
        """Lets other runs on the cache know what is being bought, and under which caps."""
        for target in targets:
            for cap in target.model.max_tokens:
                self.writer.add(self.cache, INSERT_CAPS, (target.identity, target.model.id, cap))
        with store_errors(self.cache.path):
            self._claims = Claims.open(self.cache.path.parent)
        with closing(self._claims):
            yield

    def claim(self, key: bytes) -> bool:
        return self._claims is None or self._claims.take(key)

    def unclaim(self, key: bytes) -> None:
        if self._claims:
            self._claims.release(key)

    async def find(self, key: bytes) -> StoredReply | None:
        return self.cache.find(key)

    async def reserve(self, call: Reservation) -> None:
        if self.writer.failure:
            raise self.writer.failure
        if not (self.capped and call.usd):
            self.hold(call)
            return
        async with self._turn:
            await self.budget.limit_risk(call)
            await self.budget.reserve(call.usd)
            self._count_in_flight(call, 1)
        try:
            await self.writer.committed()
        except BaseException:
            self.release(call, None)
            raise

    def hold(self, call: Reservation) -> None:
        """`reserve`, for a call that no cap can keep back."""
        self.budget.hold(call.usd)
        self._count_in_flight(call, 1)

    def release(self, call: Reservation, loss: Loss | None) -> None:
        self.budget.accounts[call.model].lost += call.usd * (loss == "usual")
        self.budget.unpriced += loss == "unpriced"
        self.budget.release(call.usd, maybe_billed=loss == "worst")
        self._count_in_flight(call, -1)

    def count_unreserved(self, call: Reservation) -> None:
        self.hold(call)
        self.release(call, "worst")

    async def keep(self, row: CacheRow, call: Reservation) -> StoredReply | None:
        self.enter(row, call)
        await self.writer.committed()
        return self.cache.find(row.key) if INSERT_REPLIES in self.writer.ignored else None

    def enter(self, row: CacheRow, call: Reservation) -> None:
        """`keep`, without waiting for the disk."""
        if row.cost_usd:
            account = self.budget.accounts[call.model]
            account.replies += 1
            account.spent += row.cost_usd
            account.answered += call.usd
        self.budget.charge(call.usd, row.cost_usd)
        self._count_in_flight(call, -1)
        self.cache.add(row, self.writer)

    async def save_batch(self, batch: Batch) -> None:
        self.writer.add(self.cache, INSERT_BATCHES, batch_row(batch))
        await self.writer.committed()
        batch.saved = True

    async def forget_batch(self, batch: Batch) -> None:
        self.writer.add(self.cache, DELETE_BATCHES, (batch.id,))
        await self.writer.committed()
        batch.saved = False

    def save_ledger(self) -> None:
        self.writer.add_latest(self.run, UPDATE_LEDGER, self._ledger_row)
        self.writer.add_latest(self.run, INSERT_FACTS, self._accounts_row)

    def note(self, fact: str, value: object) -> None:
        """Add a fact about the run to the next commit."""
        self.writer.add(self.run, INSERT_FACTS, (fact, orjson.dumps(value)))

    def _count_in_flight(self, call: Reservation, sign: int) -> None:
        self.budget.accounts[call.model].in_flight += sign * call.usd
        self.save_ledger()

    def _ledger_row(self) -> Values:
        budget = self.budget
        unsure = round(budget.maybe_billed, 10), round(budget.at_risk, 10)
        return budget.spent, *unsure, budget.unpriced

    def _accounts_row(self) -> Values:
        return ACCOUNTS, orjson.dumps(dict(self.budget.accounts))


def stored_accounts(run: RunStore) -> dict[str, Account]:
    return {model: Account(**fields) for model, fields in run.fact(ACCOUNTS, {}).items()}
