"""The one call path: cache, join an identical call in flight, and only then buy."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from causalsweep.engine.batches.batcher import TRIALS_AT_ONCE, Batcher
from causalsweep.engine.calls.budget import OverBudget
from causalsweep.engine.calls.call_store import CallStore
from causalsweep.engine.calls.sending import Sender
from causalsweep.engine.calls.target import Call, ModelContext, Target
from causalsweep.engine.limits.gate import Gate
from causalsweep.engine.waiting import CallFailed, Demand, Halted, Pulse, Stop, now
from causalsweep.providers.delivery import prefix_id
from causalsweep.store.database import StoreError
from causalsweep.store.replies import StoredReply

_WAITING = "waiting for another run"

_LONGEST_WAIT_S = 15.0  # a prefix can be read once a reply has begun, and that may go on for long
_KEPT_S = 240.0  # providers keep a prefix for five minutes from its last use, or longer
_MOST_PREFIXES = 4096


class Client:
    """Calls one model. `connect` makes its sender on the first miss; None means offline."""

    def __init__(
        self,
        context: ModelContext,
        store: CallStore,
        gate: Gate,
        room: Pulse,
        in_flight: dict[bytes, Pulse],
        connect: Callable[[], Awaitable[Sender]] | None,
    ) -> None:
        self.context = context
        self.target = context.target
        self.batcher: Batcher | None = None
        self.peers: dict[str, Client] = {}
        batched = context.target.batch and connect is not None
        self.demand = Demand((lambda: TRIALS_AT_ONCE) if batched else gate.capacity, room)
        self._store = store
        self._in_flight = in_flight
        self._connect = connect
        self._connecting = asyncio.Lock()
        self._sender: Sender | None = None
        self._warming = Warming(context.stop)

    async def reply(self, call: Call) -> StoredReply:
        self.demand.calls += 1
        try:
            while twin := self._in_flight.get(call.key):
                await twin.wait()
            done = self._in_flight[call.key] = Pulse()
            is_claimed = False
            try:
                if not self.target.batch:  # the batcher looks through other runs' batches
                    is_claimed = self._store.claim(call.key) or await self._await_claim(call)
                stored = await self._store.find(call.key)
                if stored is None and self.target.earlier_caps:
                    stored = await self._finished_earlier(call)
                invocation = self._store.invocation
                if stored and not (self._connect and stored.is_asked_again_by(invocation)):
                    self.context.tally.cache_hits += 1
                    return stored
                return self._tallied(await self._buy(call))
            except (OverBudget, StoreError) as error:
                self.context.halt_all(str(error))
                raise Halted(str(error)) from None
            finally:
                if is_claimed:
                    self._store.unclaim(call.key)
                del self._in_flight[call.key]
                done.fire()
        finally:
            self.demand.calls -= 1
            self.demand.changed.fire()

    def other(self, target: Target) -> "_Borrowed":
        peer = self.peers[target.model.label]
        return _Borrowed(peer.target, self.demand, peer, self)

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
                self._sender = self._sender or await self.context.stop.unless_tripped(
                    self._connect()
                )
        if call.question.prefix and self.target.caches_prefix(call.question):
            return await self._warming.buy(call, self._sender.buy)
        return await self._sender.buy(call)

    def _tallied(self, reply: StoredReply) -> StoredReply:
        tally, usage = self.context.tally, reply.completion.usage
        tally.calls += 1
        tally.input_tokens += usage.input_tokens or 0
        tally.output_tokens += usage.output_tokens or 0
        tally.spent_usd += reply.cost_usd or 0.0
        tally.unpriced += reply.cost_usd is None
        return reply


@dataclass(slots=True)
class _Borrowed:
    """A model that another's trial calls. If it alone is stopped, that trial fails."""

    target: Target
    demand: Demand
    client: Client
    caller: Client

    async def reply(self, call: Call) -> StoredReply:
        try:
            return await self.client.reply(call)
        except Halted as halted:
            self.caller.context.stop.check()
            raise CallFailed(str(halted)) from None

    def other(self, target: Target) -> "_Borrowed":
        return self.caller.other(target)


@dataclass(slots=True)
class _Prefix:
    ready_at: float
    used_at: float
    changed: Pulse = field(default_factory=Pulse)


class Warming:
    """One model's prefixes. The call that goes ahead is one that was to be made anyway."""

    def __init__(self, stop: Stop) -> None:
        self._stop = stop
        self._prefixes: dict[int, _Prefix] = {}

    async def buy(self, call: Call, buy: Callable[[Call], Awaitable[StoredReply]]) -> StoredReply:
        name = prefix_id(call.question)
        while (prefix := self._prefixes.get(name)) and (moment := now()) < prefix.used_at + _KEPT_S:
            if moment >= prefix.ready_at:
                prefix.used_at = moment
                return await buy(call)
            self._stop.check()
            await self._stop.unless_tripped(prefix.changed.wait(prefix.ready_at - moment + 0.001))
        if len(self._prefixes) >= _MOST_PREFIXES:
            del self._prefixes[next(iter(self._prefixes))]
        prefix = self._prefixes[name] = _Prefix(now() + _LONGEST_WAIT_S, now())
        try:
            return await buy(call)
        finally:
            # Also after a failure: calls that fail one at a time would take all night to do so.
            prefix.ready_at = 0.0
            prefix.changed.fire()
