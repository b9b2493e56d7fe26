"""Gathers the calls that wait together into batches, as far as the budget has room for them."""

import asyncio
import heapq
import itertools
import uuid
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from causalsweep.engine.calls.budget import OverBudget
from causalsweep.engine.calls.call_store import LocalCallStore
from causalsweep.engine.calls.context import ModelContext
from causalsweep.engine.calls.stopping import Halted
from causalsweep.engine.calls.target import Call
from causalsweep.providers.batches import batch_wire_for
from causalsweep.store.batches import Batch, Item, custom_id

Spawn = Callable[[Coroutine[Any, Any, None]], None]

QUIET_S = 0.3
"""A wave is complete once its trials have asked for nothing for this long."""


class Waves:
    """Each call ends up in a batch given to `send`, with its worst case held, or in `drop`."""

    def __init__(
        self,
        context: ModelContext,
        store: LocalCallStore,
        spawn: Spawn,
        send: Callable[[Batch], None],
        drop: Callable[[bytes], None],
    ) -> None:
        self._context = context
        self._store = store
        self._spawn = spawn
        self._send = send
        self._drop = drop
        self._wire = batch_wire_for(context.target.endpoint)
        self._unfunded: list[tuple[int, int, Call]] = []
        self._arrivals = itertools.count()
        self._funding = False
        self._wave: dict[bytes, Item] = {}
        self.most_calls = self._wire.max_requests

    def add(self, call: Call, priority: int) -> None:
        heapq.heappush(self._unfunded, (-priority, next(self._arrivals), call))
        if not self._funding:
            self._funding = True
            self._spawn(self._fund())

    async def _fund(self) -> None:
        context = self._context
        while self._unfunded:
            call = heapq.heappop(self._unfunded)[-1]
            worst_case = context.target.worst_case(call.question)
            try:
                context.stop.check()
                # The stored batch, not the ledger, remembers this amount over a restart.
                await context.stop.unless_tripped(self._store.budget.reserve(worst_case))
            except OverBudget as error:
                context.halt_all(str(error))
            except Halted:
                self._drop(call.key)
            else:
                if not self._wave:
                    self._spawn(self._send_when_quiet())
                self._wave[call.key] = Item(context.target.body(call), worst_case)
                if self._store.budget.cap is not None:
                    await asyncio.sleep(0)  # models take turns at the money
        self._funding = False

    async def _send_when_quiet(self) -> None:
        activity = None
        while activity != (activity := (len(self._wave), self._context.tally.cache_hits)):
            await asyncio.sleep(QUIET_S)
        wave, self._wave = self._wave, {}
        target, invocation = self._context.target, self._store.invocation
        for items in self._split(wave):
            self._send(Batch(uuid.uuid4().hex, target.identity, target.model.id, invocation, items))

    def _split(self, wave: dict[bytes, Item]) -> Iterator[dict[bytes, Item]]:
        longest_name = custom_id(uuid.uuid4().hex, self.most_calls)
        items: dict[bytes, Item] = {}
        endpoint = self._context.target.endpoint
        total, api = 0, ""

        def api_of(item: Item) -> str:
            """A batch speaks one protocol, and calls with tools may need another."""
            return endpoint.carrying(item.request).api

        for key, item in sorted(wave.items(), key=lambda entry: api_of(entry[1])):
            size = len(self._wire.line(endpoint, longest_name, item.request)) + 1
            is_full = len(items) == self.most_calls or total + size > self._wire.max_bytes
            if items and (is_full or api != api_of(item)):
                yield items
                items, total = {}, 0
            api = api_of(item)
            items[key] = item
            total += size
        yield items
