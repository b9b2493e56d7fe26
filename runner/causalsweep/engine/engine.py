"""Wires a client to each model, and decides how far a stop reaches."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from causalsweep.core.errors import InputError
from causalsweep.core.events import STOPPED, Events, Tally
from causalsweep.engine.batches.batcher import Awaited, Batcher
from causalsweep.engine.calls.budget import Overruns
from causalsweep.engine.calls.call_store import CallStore, LocalCallStore
from causalsweep.engine.calls.sending import Sender
from causalsweep.engine.calls.target import ModelContext, Target
from causalsweep.engine.client import Client
from causalsweep.engine.http.api_key import KeySource
from causalsweep.engine.http.session import AwakeClock, available_sockets, open_session
from causalsweep.engine.http.transport import Transport
from causalsweep.engine.limits.gate import Gate, ProviderGate
from causalsweep.engine.waiting import Halted, Pulse, Stop
from causalsweep.providers.endpoint import Endpoint
from causalsweep.providers.types import Fault
from causalsweep.store.batches import open_batches

Launch = Callable[[Target], AbstractAsyncContextManager[str]]
"""Starts the server of a `local` model, and gives its base URL."""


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
        self._providers = self._provider_gates(targets)
        self._overruns = defaultdict[tuple[str, str], Overruns](Overruns)
        self.clients = [self._client(target) for target in targets]
        by_label = {client.target.model.label: client for client in self.clients}
        for client in self.clients:
            client.peers = by_label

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

    def _provider_gates(self, targets: Sequence[Target]) -> dict[str, ProviderGate]:
        endpoints = {target.endpoint.name: target.endpoint for target in targets}
        sockets = max(available_sockets() // len(endpoints), 1)
        for target in targets:
            wanted = target.model.concurrency or target.endpoint.settings.concurrency or 0
            if wanted > sockets:
                self._events.tell(
                    f"{target.model.label}: concurrency is lowered from {wanted:,} to {sockets:,} "
                    "by the limit on open files. Raise it with `ulimit -n`."
                )
        return {name: ProviderGate(endpoint, sockets) for name, endpoint in endpoints.items()}

    def _client(self, target: Target) -> Client:
        halt = partial(self._halt_for, target)
        context = ModelContext(target, Stop(), Tally(), self._events, halt, self.halt)
        room = Pulse()
        gate = Gate(target.model, self._providers[target.endpoint.name], room)
        connect = None if self._keys is None else partial(self._connect, context, gate)
        return Client(context, self._store, gate, room, self._in_flight, connect)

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
        store.budget.used_before += sum(
            batch.worst_case for batch in left if batch.invocation in starts
        )

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background_ended)

    def _background_ended(self, task: asyncio.Task[None]) -> None:
        self._background.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.halt(str(error) if isinstance(error, InputError) else f"A batch failed: {error!r}")
