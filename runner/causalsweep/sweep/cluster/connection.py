"""Reaches a Dask cluster's workers, and serves each from the driver's cache and budget.

The driver calls many times a second, but only when the last report is on its disk, so each call
tells the worker that those replies are stored. Rows travel as plain tuples, which pickle faster.
"""

import asyncio
import logging
import sys
import warnings
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import causalsweep
from causalsweep.core.errors import InputError, Problems
from causalsweep.core.events import Tally
from causalsweep.core.files import source_digest
from causalsweep.engine.calls.call_store import LocalCallStore, Loss, OverBudget, Reservation
from causalsweep.engine.calls.target import Target
from causalsweep.store.cache import INSERT_REPLIES
from causalsweep.store.database import StoreError
from causalsweep.store.replies import CacheRow
from causalsweep.sweep.execution.keys import Keys
from causalsweep.sweep.grid import Trial

Values = tuple[Any, ...]

SILENCE_S = 60
"""After this long without a word, each side takes the other for lost."""

_CONNECT_S = 5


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


@dataclass(eq=False)
class Link:
    """`_buyers` is shared by all links: who is buying which reply, so that only one worker does."""

    _store: LocalCallStore
    _buyers: dict[bytes, "Link"]
    _halt: Callable[[str], None]
    orders: Orders = field(default_factory=Orders)
    share: float = 0.0
    """What the worker is known to keep to."""
    trials: dict[int, Trial] = field(default_factory=dict)
    """Handed out and not yet back."""
    waiting: list[int] = field(default_factory=list)
    running: dict[int, list[int]] = field(default_factory=dict)
    """The numbers of each task's trials."""
    wanted: set[int] = field(default_factory=set)
    ended: dict[int, str | None] = field(default_factory=dict)
    _lookups: list[bytes] = field(default_factory=list)
    _granted: Counter[Reservation] = field(default_factory=Counter)
    _reserving: set[asyncio.Task[None]] = field(default_factory=set)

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


class Cluster:
    """Calls workers directly, to serve their tasks from the driver's cache and budget."""

    def __init__(self, client: Any, address: str, targets: Sequence[Target]) -> None:
        self.address = address
        self.client = client
        self._targets = targets
        self._deadlines: dict[str, asyncio.Timeout] = {}

    async def workers(self) -> dict[str, int]:
        """Each one's number of threads, by address. Calls to any that have gone fail at once."""
        present = dict(await asyncio.wait_for(self.client.nthreads(), SILENCE_S))
        for address, deadline in self._deadlines.items():
            if address not in present and not deadline.expired():
                deadline.reschedule(0)  # Dask would try to connect for half a minute
        return present

    async def call(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        async with asyncio.timeout(SILENCE_S) as self._deadlines[address]:
            try:
                return (await self.client.run(function, *arguments, workers=[address]))[address]
            finally:
                del self._deadlines[address]

    async def check(self, address: str) -> None:
        remedy = "Install the same on the workers as here."
        try:
            theirs = await self.call(address, _build)
        except (ImportError, AttributeError):
            theirs = "no causalsweep, or a very different one"
        if theirs != (ours := _build()):
            raise InputError(f"worker {address} has {theirs}; this is {ours}. {remedy}")
        if missing := await self.call(address, _missing_keys, self._targets):
            raise InputError(*(f"on worker {address}, {problem}" for problem in missing))


@asynccontextmanager
async def connect(address: str, targets: Sequence[Target]) -> AsyncIterator[Cluster]:
    """`address` may also be a scheduler file."""
    if batched := [target.model.label for target in targets if target.batch]:
        raise InputError(
            f"{', '.join(batched)}: a batch runs at the provider, so a cluster has nothing to add. "
            "Remove batch = true, or --scheduler."
        )
    client = await _client(address)
    try:
        cluster, problems = Cluster(client, address, targets), Problems()
        for found in await cluster.workers():
            with problems.at(), suppress(OSError):  # one that has just left is no problem
                await cluster.check(found)
        problems.raise_if_any()
        yield cluster
    finally:
        with suppress(OSError):
            await asyncio.wait_for(client.close(), _CONNECT_S)


def _build() -> str:
    """What the driver and a worker must agree on."""
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"causalsweep {causalsweep.__version__} ({source_digest()[:8]}) on Python {python}"


def _missing_keys(targets: Sequence[Target]) -> Sequence[str]:
    try:
        Keys(targets, Path.cwd())
    except InputError as error:
        return error.problems
    return ()


async def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            '--scheduler needs the `dask` extra. In the project\'s folder: pip install ".[dask]"'
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # we say what is lost, in words
    where = {"scheduler_file" if Path(address).is_file() else "address": address}
    client = None
    try:
        with warnings.catch_warnings(action="ignore"):
            client = Client(**where, asynchronous=True, timeout=_CONNECT_S, set_as_default=False)
            return await client
    except (OSError, ValueError, KeyError) as error:
        reason = str(error)
    except Exception:  # Dask takes a web server's answer for a frame, and asks for exabytes
        reason = "that is something else, such as a dashboard"
    if client is not None:
        with suppress(Exception):  # left open, it warns when the command ends
            await asyncio.wait_for(client.close(), _CONNECT_S)
    raise InputError(
        f"no Dask scheduler answers at {address} ({reason}). Start one, or mend the address, "
        "which looks like tcp://HOST:8786."
    )
