"""The one call path: cache, join an identical call in flight, and only then buy."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from causalsweep.core.errors import InputError
from causalsweep.core.events import STOPPED, Events, Tally
from causalsweep.engine.batches.batcher import TRIALS_AT_ONCE, Awaited, Batcher
from causalsweep.engine.calls.call_store import CallStore, LocalCallStore, OverBudget, Overruns
from causalsweep.engine.calls.sending import Sender
from causalsweep.engine.calls.target import Call, ModelContext, Target
from causalsweep.engine.http.session import AwakeClock, available_sockets, open_session
from causalsweep.engine.http.transport import KeySource, Transport
from causalsweep.engine.limits.gate import Gate, ProviderGate
from causalsweep.engine.waiting import CallFailed, Demand, Halted, Pulse, Stop, now
from causalsweep.providers.endpoint import Endpoint
from causalsweep.providers.types import Fault
from causalsweep.providers.wire import prefix_id
from causalsweep.store.cache import open_batches
from causalsweep.store.database import StoreError
from causalsweep.store.replies import StoredReply

_WAITING = "waiting for another run"

_LONGEST_WAIT_S = 15.0  # a prefix can be read once a reply has begun, and that may go on for long
_KEPT_S = 240.0  # providers keep a prefix for five minutes from its last use, or longer
_MOST_PREFIXES = 4096

Connect = Callable[[], Awaitable[Sender]]

Launch = Callable[[Target], AbstractAsyncContextManager[str]]
"""Starts the server of a `local` model, and gives its base URL."""


class Client:
    """Calls one model. `connect` makes its sender on the first miss; None means offline."""

    def __init__(
        self, context: ModelContext, store: CallStore, gate: Gate, connect: Connect | None
    ) -> None:
        self.context = context
        self.target = context.target
        self.batcher: Batcher | None = None
        self.peers: dict[str, Client] = {}
        self.in_flight: dict[bytes, Pulse] = {}
        """The engine gives all its clients the same of these two."""
        batched = context.target.batch and connect is not None
        self.demand = Demand((lambda: TRIALS_AT_ONCE) if batched else gate.capacity, gate.room)
        self._store = store
        self._connect = connect
        self._connecting = asyncio.Lock()
        self._sender: Sender | None = None
        self._prefixes: dict[int, float] = {}
        """When each can first be read from the provider's cache, or last was."""
        self._warmed = Pulse()

    async def reply(self, call: Call) -> StoredReply:
        if call.target is not self.target and (peer := self.peers[call.target.model.label]) != self:
            try:
                return await peer.reply(call)
            except Halted as halted:  # if the other model alone is stopped, the trial fails
                self.context.stop.check()
                raise CallFailed(str(halted)) from None
        self.demand.calls += 1
        try:
            while twin := self.in_flight.get(call.key):
                await twin.wait()
            done = self.in_flight[call.key] = Pulse()
            is_claimed = False
            try:
                if not self.target.batch:  # the batcher looks through other runs' batches
                    is_claimed = self._store.claim(call.key) or await self._await_claim(call)
                stored = await self._store.find(call.key)
                if stored is None and self.target.earlier_caps:
                    stored = await self._finished_earlier(call)
                invocation, tally = self._store.invocation, self.context.tally
                if stored and not (self._connect and stored.is_asked_again_by(invocation)):
                    tally.cache_hits += 1
                    return stored
                reply = await self._buy(call)
                tally.calls += 1
                tally.input_tokens += reply.completion.usage.input_tokens or 0
                tally.output_tokens += reply.completion.usage.output_tokens or 0
                tally.unpriced += reply.cost_usd is None
                return reply
            except (OverBudget, StoreError) as error:
                self.context.halt_all(str(error))
                raise Halted(str(error)) from None
            finally:
                if is_claimed:
                    self._store.unclaim(call.key)
                del self.in_flight[call.key]
                done.fire()
        finally:
            self.demand.calls -= 1
            self.demand.changed.fire()

    async def _await_claim(self, call: Call) -> bool:
        """False if the other run has taken so long that it may have been suspended."""
        since, tally = now(), self.context.tally
        while (waited_s := now() - since) < self.target.endpoint.settings.timeout_s:
            await self.context.stop.sleep(min(0.02 + waited_s / 4, 1))
            if is_claimed := self._store.claim(call.key):
                tally.show("" if tally.state == _WAITING else tally.state, tally.trouble)
                return is_claimed
            if waited_s > 1 and not (tally.in_flight or tally.state):
                tally.show(_WAITING)
        return False

    async def _finished_earlier(self, call: Call) -> StoredReply | None:
        for key in self.target.earlier_keys(call):
            if (stored := await self._store.find(key)) and stored.completion.finish == "ok":
                return stored
        return None

    async def _buy(self, call: Call) -> StoredReply:
        if self._connect is None:
            raise CallFailed("the reply is not in the cache, and --offline makes no call")
        if self.batcher and self.target.batch:
            return await self.batcher.buy(call)
        if self.batcher and self.batcher.expects(call.key):
            result = await self.batcher.result(call.key)  # paid for before batches were turned off
            if isinstance(result, StoredReply):
                return result
        if self._sender is None:
            async with self._connecting:
                self.context.stop.check()
                if self._sender is None:
                    self._sender = await self.context.stop.unless_tripped(self._connect())
        if call.question.prefix and self.target.caches_prefix(call.question):
            return await self._buy_with_prefix(call, self._sender)
        return await self._sender.buy(call)

    async def _buy_with_prefix(self, call: Call, sender: Sender) -> StoredReply:
        """The first call with a prefix goes ahead, so that the provider has it for the others."""
        name, stop, prefixes = prefix_id(call.question), self.context.stop, self._prefixes
        while (wait_s := prefixes.get(name, -math.inf) - now()) > 0:
            stop.check()
            await stop.unless_tripped(self._warmed.wait(wait_s + 0.001))
        if wait_s > -_KEPT_S:
            prefixes[name] = now()
            return await sender.buy(call)
        if len(prefixes) >= _MOST_PREFIXES:
            del prefixes[next(iter(prefixes))]
        prefixes[name] = now() + _LONGEST_WAIT_S
        try:
            return await sender.buy(call)
        finally:
            # Also after a failure: calls that fail one at a time would take all night to do so.
            prefixes[name] = min(prefixes.get(name, -math.inf), now())
            self._warmed.fire()


class Engine:
    """Without `keys` it is offline."""

    def __init__(
        self,
        targets: Sequence[Target],
        store: CallStore,
        events: Events,
        keys: KeySource | None,
        launch: Launch,
    ) -> None:
        self.stopped: list[str] = []
        """Why models were stopped, a sentence each."""
        self._store = store
        self._events = events
        self._keys = keys
        self._launch = launch
        self._closing = AsyncExitStack()
        self._session = open_session()
        self._clock = AwakeClock()
        self._background: set[asyncio.Task[None]] = set()
        self._in_flight: dict[bytes, Pulse] = {}
        endpoints = {target.endpoint.name: target.endpoint for target in targets}
        sockets = max(available_sockets() // len(endpoints), 1)
        self._providers = {name: ProviderGate(one, sockets) for name, one in endpoints.items()}
        self._overruns = defaultdict[tuple[str, str], Overruns](Overruns)
        self.clients = [self._client(target, sockets) for target in targets]
        by_label = {client.target.model.label: client for client in self.clients}
        for client in self.clients:
            client.peers, client.in_flight = by_label, self._in_flight

    async def __aenter__(self) -> "Engine":
        if self._keys is not None and isinstance(self._store, LocalCallStore):
            self._start_batchers(self._store)
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            self.halt(None)
            # A strategy may have left calls running. They are paid for, so they are stored.
            while error is None and (self._in_flight or self._background):
                await asyncio.sleep(0.01)
        finally:
            for task in self._background:
                task.cancel()
            self._clock.close()
            await self._session.close()
            await self._closing.aclose()

    def halt(self, reason: str | None, clients: Sequence[Client] | None = None) -> None:
        """Send nothing more to these models, by default all. Calls in flight finish."""
        running = [client for client in clients or self.clients if not client.context.stop.reason]
        for client in running:
            client.context.stop.trip(reason or "The run is over.")
            if reason:
                client.context.tally.show(STOPPED, reason)
            client.demand.changed.fire()
        if running and reason:
            self.stopped.append(reason)
            self._events.tell(reason)

    def take_share(self, share: float) -> None:
        """Use only this part of every provider's limits, as one worker of several."""
        for target in (client.target for client in self.clients):
            if target.endpoint.preset != "local":
                self._providers[target.endpoint.name].share = share

    def _client(self, target: Target, sockets: int) -> Client:
        wanted = target.model.concurrency or target.endpoint.settings.concurrency or 0
        if wanted > sockets:
            self._events.tell(
                f"{target.model.label}: concurrency is lowered from {wanted:,} to {sockets:,} "
                "by the limit on open files. Raise it with `ulimit -n`."
            )
        halt = partial(self._halt_for, target)
        context = ModelContext(target, Stop(), Tally(), self._events, halt, self.halt)
        gate = Gate(target.model, self._providers[target.endpoint.name])
        connect = None if self._keys is None else partial(self._connect, context, gate)
        return Client(context, self._store, gate, connect)

    def _halt_for(self, target: Target, fault: Fault) -> None:
        if fault.kind == "stop_provider":
            name = target.endpoint.name
            hit = [client for client in self.clients if client.target.endpoint.name == name]
            self.halt(f"Provider {name} is stopped: {fault}", hit)
        else:
            hit = [client for client in self.clients if client.target is target]
            self.halt(f"Model {target.model.label} is stopped: {fault}", hit)

    async def _connect(self, context: ModelContext, gate: Gate) -> Sender:
        endpoint = context.target.endpoint
        if endpoint.preset == "local":
            try:
                address = await self._closing.enter_async_context(self._launch(context.target))
            except InputError as error:
                context.halt(Fault("stop_model", str(error)))
                raise Halted(str(error)) from None
            endpoint = replace(endpoint, base_url=address)
        overruns = self._overruns[endpoint.base_url, context.target.model.id]
        transport = self._transport(context.target, endpoint)
        return Sender(context, gate, transport, self._store, overruns)

    def _transport(self, target: Target, endpoint: Endpoint) -> Transport:
        assert self._keys is not None
        return Transport(self._session, self._clock, endpoint, target.model, self._keys)

    def _start_batchers(self, store: LocalCallStore) -> None:
        left, starts = open_batches(store.cache), {start.id for start in store.run.starts()}
        if not left and not any(client.target.batch for client in self.clients):
            return
        awaited: Awaited = {}
        for client in self.clients:
            target = client.target
            transport = self._transport(target, target.endpoint)
            client.batcher = Batcher(client.context, transport, store, awaited, self._spawn)
            for batch in list(left):
                if (batch.endpoint, batch.model) == (target.identity, target.model.id):
                    client.batcher.adopt(batch)
                    left.remove(batch)
        store.budget.used_before += sum(one.worst_case for one in left if one.invocation in starts)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background_ended)

    def _background_ended(self, task: asyncio.Task[None]) -> None:
        self._background.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.halt(str(error) if isinstance(error, InputError) else f"A batch failed: {error!r}")
