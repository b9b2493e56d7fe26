"""A worker's end of the driver's stores and log: everything goes into the next report."""

import asyncio
from itertools import count
from typing import Any

from causalsweep.engine.calls.budget import Loss, Reservation
from causalsweep.store.replies import CacheRow, StoredReply, unpack
from causalsweep.store.run_store import CaseRow, TrialRow
from causalsweep.sweep.cluster.messages import Orders, Report, Values


class RemoteCallStore:
    def __init__(self, invocation: str, *, capped: bool) -> None:
        self.invocation = invocation
        self.report = Report()
        self.urgent = asyncio.Event()
        """Set when a call or a task is waiting for the driver."""
        self.capped = capped
        self._lookups: dict[bytes, asyncio.Future[Values | None]] = {}
        self._buying: dict[bytes, asyncio.Task[Any] | None] = {}
        self._grants: dict[int, tuple[asyncio.Future[None], Reservation]] = {}
        self._numbers = count()
        self._stored = asyncio.Event()
        self._stored_once_answered = asyncio.Event()
        self._stored_first: dict[bytes, Values] = {}
        self._cases: set[int] = set()

    @property
    def awaits_driver(self) -> bool:
        return bool(self._lookups or self._grants)

    def receive(self, orders: Orders) -> None:
        self._stored_first |= orders.stored_first
        self._stored_once_answered.set()
        for key, row in orders.found.items():
            lookup = self._lookups.pop(key, None)
            if lookup and not lookup.done():
                lookup.set_result(row)
            elif row is None:
                self.report.given_up.append(key)
        for number in orders.granted:
            grant, call = self._grants.pop(number)
            if grant.done():
                self.release(call, None)
            else:
                grant.set_result(None)

    def take_report(self) -> Report:
        report, self.report = self.report, Report()
        for key, task in list(self._buying.items()):
            if task is None or task.done():
                report.given_up.append(key)
                del self._buying[key]
        self._stored_once_answered, self._stored = self._stored, asyncio.Event()
        self.urgent.clear()
        return report

    def claim(self, key: bytes) -> bool:
        return True

    def unclaim(self, key: bytes) -> None:
        """The driver claims each reply that it tells a worker to buy."""

    async def find(self, key: bytes) -> StoredReply | None:
        lookup = self._lookups[key] = asyncio.get_running_loop().create_future()
        self.report.lookups.append(key)
        self.urgent.set()
        if row := await lookup:
            return unpack(CacheRow(*row))
        self._buying[key] = asyncio.current_task()
        return None

    async def reserve(self, call: Reservation) -> None:
        if self.capped and call.usd:
            number, grant = next(self._numbers), asyncio.get_running_loop().create_future()
            self._grants[number] = grant, call
            self.report.reservations.append((number, call))
            self.urgent.set()
            await grant

    def release(self, call: Reservation, loss: Loss | None) -> None:
        self.report.releases.append((call, loss))

    def count_unreserved(self, call: Reservation) -> None:
        self.release(call, "worst")

    async def keep(self, row: CacheRow, call: Reservation) -> StoredReply | None:
        self._buying.pop(row.key, None)
        self.report.replies.append((tuple(row), call))
        self.urgent.set()
        await self._stored.wait()
        theirs = self._stored_first.pop(row.key, None)
        return unpack(CacheRow(*theirs)) if theirs else None

    def has_case(self, number: int) -> bool:
        return number in self._cases

    def add_case(self, row: CaseRow) -> None:
        self._cases.add(row.number)
        self.report.cases.append(tuple(row))

    def add_trial(self, row: TrialRow) -> None:
        self.report.trials.append(tuple(row))
        self.urgent.set()

    def log(self, line: str) -> None:
        self.report.lines.append((line, False))

    def tell(self, line: str) -> None:
        self.report.lines.append((line, True))
