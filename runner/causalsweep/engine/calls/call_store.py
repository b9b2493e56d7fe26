"""Where replies and money are kept. Each call's worst case is set aside before it is sent."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import orjson

from causalsweep.core.text import dollars
from causalsweep.engine.calls.target import Target
from causalsweep.engine.waiting import Pulse, now
from causalsweep.store.cache import (
    DELETE_BATCHES,
    INSERT_BATCHES,
    INSERT_CAPS,
    INSERT_REPLIES,
    Batch,
    Cache,
    Claims,
    batch_row,
)
from causalsweep.store.database import Writer, store_errors
from causalsweep.store.replies import CacheRow, StoredReply
from causalsweep.store.run_store import INSERT_FACTS, UPDATE_LEDGER, RunStore

_SHARE_AT_RISK = 0.1  # of the remaining budget, which is all that one kill or outage should take
_MARGIN = 1.1
_ROUNDING_USD = 1e-9
_TEST_GAP_S = 15.0

Loss = Literal["usual", "worst", "unpriced"]
"""How an attempt counts that gave no reply, but may have been billed."""

ACCOUNTS = "accounts"


class Reservation(NamedTuple):
    model: str
    usd: float


class OverBudget(Exception):
    pass


def is_overrun(cost: float | None, reserved: float) -> bool:
    return bool(cost and cost > reserved + _ROUNDING_USD)


@dataclass(slots=True)
class Account:
    """One model's live calls over all invocations. The last three fields are worst cases."""

    replies: int = 0
    spent: float = 0.0
    answered: float = 0.0
    lost: float = 0.0
    in_flight: float = 0.0

    @property
    def usual_share(self) -> float:
        """The part of its worst case that a call costs, as if one more reply had cost all of it."""
        if not self.answered:
            return 1.0
        one_more = self.answered / self.replies
        return min((_MARGIN * self.spent + one_more) / (self.answered + one_more), 1.0)


class Budget:
    """`used_before` includes what earlier invocations counted for the losses in `accounts`."""

    def __init__(self, cap: float | None, used_before: float, accounts: dict[str, Account]) -> None:
        self.cap = cap
        self.used_before = used_before
        self.accounts = defaultdict(Account, accounts)
        self.spent = 0.0
        self.unpriced = 0
        """Calls whose cost is unknown."""
        self.has_slowed = False
        """Whether a call has had to wait to keep the money at risk small."""
        for account in accounts.values():  # those calls were in flight at a kill
            account.lost, account.in_flight = account.lost + account.in_flight, 0.0
        self._lost_before = self._usual_losses()
        self._worst_losses = self._held = 0.0
        self._holders = 0
        self._turn = asyncio.Lock()
        self._settled = Pulse()

    @property
    def maybe_billed(self) -> float:
        """Negative if this invocation's replies show that earlier losses were overstated."""
        return self._worst_losses + self._usual_losses() - self._lost_before

    @property
    def at_risk(self) -> float:
        """What the calls in flight would count as after a kill."""
        return sum(a.in_flight * a.usual_share for a in self.accounts.values() if a.in_flight)

    @property
    def used(self) -> float:
        return self.used_before + self.spent + self.maybe_billed

    async def limit_risk(self, call: Reservation) -> None:
        """Wait until the call and those in flight are a small share of what is left."""
        while self.cap is not None and (at_risk := self.at_risk) > _ROUNDING_USD:
            more = call.usd * self.accounts[call.model].usual_share
            if at_risk + more <= _SHARE_AT_RISK * (self.cap - self.used):
                return
            self.has_slowed = True
            await self._settled.wait()

    async def reserve(self, amount: float) -> None:
        """Wait until `amount` fits. Calls in flight mostly cost less than their worst case."""
        if self.cap is not None and amount:
            async with self._turn:
                while self.used + self._held + amount > self.cap:
                    if not self._holders:
                        raise OverBudget(self._why_not(amount, self.cap))
                    await self._settled.wait()
        self.hold(amount)

    def hold(self, amount: float) -> None:
        self._held += amount
        self._holders += bool(amount)

    def charge(self, amount: float, cost: float | None) -> None:
        """Settle a reservation with what the reply cost. If that is unknown, assume the worst."""
        self.spent += cost or 0.0
        self.unpriced += cost is None
        self.release(amount, maybe_billed=cost is None)

    def release(self, amount: float, *, maybe_billed: bool) -> None:
        self._holders -= bool(amount)
        self._held = self._held - amount if self._holders else 0.0
        self._worst_losses += amount * maybe_billed
        self._settled.fire()

    def _usual_losses(self) -> float:
        return sum(a.lost * a.usual_share for a in self.accounts.values() if a.lost)

    def _why_not(self, amount: float, cap: float) -> str:
        if not self.used:
            return (
                f"The budget of {dollars(cap)} is too small for one call, which could cost "
                f"{dollars(amount)}. Raise budget_usd, or lower max_tokens."
            )
        return (
            f"The budget of {dollars(cap)} is reached: {dollars(self.used)} is spent or may have "
            f"been billed, and the next call could cost {dollars(amount)}. Raise budget_usd and "
            "run the same command to carry on."
        )


class Overruns:
    """How far one model's bills exceed our worst cases, as when a server ignores `max_tokens`."""

    def __init__(self) -> None:
        self._factor = 1.0
        self._floor = 0.0
        self._least_tested = math.inf
        self._tester: object = None
        self._test_began = 0.0
        self._changed = Pulse()

    def allow_for(self, worst_case: float) -> float:
        return max(worst_case * self._factor, self._floor)

    def is_untested(self, worst_case: float) -> bool:
        """A reply within a high cap does not show that a much lower one is kept."""
        return 0 < self.allow_for(worst_case) < self._least_tested / 4

    async def wait_for_test(self, caller: object, worst_case: float) -> None:
        """Untested calls go one at a time, though none waits long for one slow reply."""
        while self.is_untested(worst_case):
            wait_s = self._test_began + _TEST_GAP_S - now()
            if self._tester is None or wait_s <= 0:
                self._tester, self._test_began = caller, now()
                return
            await self._changed.wait(wait_s + 0.001)

    def end_test(self, caller: object) -> None:
        if self._tester is caller:
            self._tester = None
            self._changed.fire()

    def learn(self, worst_case: float, cost: float, *, overlong: bool) -> bool:
        """Note a reply's cost. Gives whether that was more than had been allowed for."""
        if overran := is_overrun(cost, self.allow_for(worst_case)):
            if overlong or not worst_case:
                self._floor = _MARGIN * cost
            else:
                self._factor = _MARGIN * cost / worst_case
        self._least_tested = min(self._least_tested, self.allow_for(worst_case))
        self._changed.fire()
        return overran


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
        self.writer.add_latest(self._add_ledger)

    def note(self, fact: str, value: object) -> None:
        """Add a fact about the run to the next commit."""
        self.writer.add(self.run, INSERT_FACTS, (fact, orjson.dumps(value)))

    def _count_in_flight(self, call: Reservation, sign: int) -> None:
        self.budget.accounts[call.model].in_flight += sign * call.usd
        self.save_ledger()

    def _add_ledger(self) -> None:
        budget = self.budget
        unsure = round(budget.maybe_billed, 10), round(budget.at_risk, 10)
        self.writer.add(self.run, UPDATE_LEDGER, (budget.spent, *unsure, budget.unpriced))
        self.note(ACCOUNTS, budget.accounts)


def stored_accounts(run: RunStore) -> dict[str, Account]:
    return {model: Account(**fields) for model, fields in run.fact(ACCOUNTS, {}).items()}
