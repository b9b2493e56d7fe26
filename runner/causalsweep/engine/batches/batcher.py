"""Buys replies through a batch API. Calls that wait together become one batch, so chains need no
change: when a batch ends, its trials ask their next steps, and those are the next batch."""

import asyncio
import hashlib
import heapq
import itertools
import time
import uuid
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from causalsweep.engine.batches.requests import BatchApi, NotRun, Results
from causalsweep.engine.calls.call_store import LocalCallStore, OverBudget, is_overrun
from causalsweep.engine.calls.target import Call, ModelContext
from causalsweep.engine.http.transport import Transport
from causalsweep.engine.waiting import CallFailed, Halted, Pulse
from causalsweep.providers.types import Completion, Fault
from causalsweep.providers.wire import mark_cut_off
from causalsweep.store.cache import Batch, Item, open_batches
from causalsweep.store.replies import Effort, StoredReply, pack

TRIALS_AT_ONCE = 50_000
_KEPT = (
    "The batch is kept, and the same command picks it up. If it is gone for good, "
    "`causalsweep cache prune --batches` lets its calls be bought again."
)

QUIET_S = 0.3
"""A wave is complete once its trials have asked for nothing for this long."""

Spawn = Callable[[Coroutine[Any, Any, None]], None]
Result = StoredReply | Fault


@dataclass(slots=True)
class _Pending:
    attempt: int = 1
    wanted: asyncio.Event | None = None
    """Set when a trial asks for the call, if its batch is not collected until then."""
    result: asyncio.Future[Result] = field(default_factory=asyncio.Future)


Awaited = dict[bytes, _Pending]
"""The calls in all open batches. Two models of a manifest may make the very same call."""


class Batcher:
    def __init__(
        self,
        context: ModelContext,
        transport: Transport,
        store: LocalCallStore,
        awaited: Awaited,
        spawn: Spawn,
    ) -> None:
        self._context = context
        self._label = context.target.model.label
        self._store = store
        self._awaited = awaited
        self._spawn = spawn
        self._api = BatchApi(context, transport, store)
        self._unfunded: list[tuple[int, int, Call]] = []
        self._arrivals = itertools.count()
        self._funding = False
        self._wave: dict[bytes, Item] = {}
        self._batches_ended = 0
        self._adopted: set[str] = set()
        self._queue_shrank = Pulse()

    def adopt(self, batch: Batch, *, is_wanted: bool = False) -> None:
        """Pick up an earlier start's batch. Another run's is read only if a trial needs it."""
        own = any(start.id == batch.invocation for start in self._store.run.starts())
        owed = own and not self._store.run.fact(f"charged {batch.id}")
        wanted = None if own or is_wanted else asyncio.Event()
        self._adopted.add(batch.id)
        for key, item in batch.items.items():
            self._awaited.setdefault(key, _Pending(wanted=wanted))
            if owed:
                self._store.budget.hold(item.worst_case)
        self._spawn(self._resume(batch, wanted, own=own, owed=owed))

    def expects(self, key: bytes) -> bool:
        return key in self._awaited

    async def result(self, key: bytes) -> Result:
        """A `Fault` means that the call may be bought again."""
        context, pending = self._context, self._awaited[key]
        context.stop.check()
        if pending.wanted:
            pending.wanted.set()
        result = await context.stop.unless_tripped(asyncio.shield(pending.result))
        if isinstance(result, Fault) and result.kind in ("stop_model", "stop_provider"):
            context.halt(result)
            context.stop.check()
        return result

    async def buy(self, call: Call) -> StoredReply:
        context, attempt = self._context, 1
        while True:
            context.stop.check()
            if not self.expects(call.key):
                self._awaited[call.key] = _Pending(attempt)
                # Later steps go first, so that a tight budget finishes what it has begun.
                heapq.heappush(self._unfunded, (-self._batches_ended, next(self._arrivals), call))
                if not self._funding:
                    self._funding = True
                    self._spawn(self._fund())
            result = await self.result(call.key)
            if isinstance(result, StoredReply):
                return result
            if result.kind == "rejected":
                raise CallFailed(str(result))
            if not isinstance(result, NotRun):
                if attempt >= context.target.endpoint.settings.max_attempts:
                    raise CallFailed(f"gave up after {attempt} attempts: {result}")
                attempt += 1
                context.tally.retries += 1

    async def _fund(self) -> None:
        """Each call ends up in a wave, with its worst case held, or is dropped."""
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
                self._hand_out(call.key, NotRun("retry", "the call was not sent"))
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
        for items in self._api.split(wave):
            batch = Batch(uuid.uuid4().hex, target.identity, target.model.id, invocation, items)
            self._spawn(self._send(batch))

    async def _send(self, batch: Batch) -> None:
        stop = self._context.stop
        with self._guarded(batch, owed=True):
            while self._api.one_at_a_time and self._context.tally.in_flight:
                stop.check()
                await stop.unless_tripped(self._queue_shrank.wait())
            with self._in_flight(batch):
                await self._submit_what_is_new(batch)
                if not batch.items:
                    return
                self._context.events.tell(f"{self._label}: submitted {batch}.")
                results = await self._api.collect(batch)
            await self._close(batch, results, own=True, owed=True)

    async def _submit_what_is_new(self, batch: Batch) -> None:
        """Runs take turns, so that each sees what the others have submitted, and leaves it out."""
        store, turn = self._store, hashlib.sha256(f"{batch.endpoint} {batch.model}".encode())
        while not store.claim(turn.digest()):
            await self._context.stop.sleep(QUIET_S / 4)
        try:
            for theirs in open_batches(store.cache):
                shared = batch.items.keys() & theirs.items.keys()
                if shared and theirs.invocation != store.invocation:
                    if theirs.id not in self._adopted:
                        self.adopt(theirs, is_wanted=True)
                    for key in shared:
                        store.budget.release(batch.items.pop(key).worst_case, maybe_billed=False)
            for key in list(batch.items):
                stored = store.cache.find(key)
                if stored and not stored.is_asked_again_by(store.invocation):
                    store.budget.release(batch.items.pop(key).worst_case, maybe_billed=False)
                    self._hand_out(key, stored)
            if batch.items:
                await self._api.submit(batch)
        finally:
            store.unclaim(turn.digest())

    async def _resume(
        self, batch: Batch, wanted: asyncio.Event | None, *, own: bool, owed: bool
    ) -> None:
        with self._guarded(batch, owed=owed):
            if wanted:
                self._context.stop.check()
                await self._context.stop.unless_tripped(wanted.wait())
            self._context.events.tell(f"{self._label}: picking up {batch}.")
            with self._in_flight(batch):
                results = self._already_collected(batch) or await self._api.collect(batch)
            await self._close(batch, results, own=own, owed=owed)

    def _already_collected(self, batch: Batch) -> Results:
        """If another run has stored all its replies, ours could end before a poll, uncharged."""
        results: Results = {}
        for key in batch.items:
            stored = self._store.cache.find(key)
            if not (stored and stored.effort.batch and stored.invocation == batch.invocation):
                return {}
            results[key] = stored.completion
        return results

    async def _close(self, batch: Batch, results: Results, *, own: bool, owed: bool) -> None:
        """Store the replies and hand them out. Only the run that pays for a batch forgets it."""
        store = self._store
        settled = {
            key: result if isinstance(result, Fault) else self._keep(batch, key, result, own=own)
            for key, result in results.items()
        }
        # What this frees is kept back until the trials have ended or asked their next steps.
        store.budget.hold(held := batch.worst_case if owed else 0)
        try:
            if owed:
                self._charge(batch, settled)
            if own:
                await store.forget_batch(batch)  # in the same commit as its replies
            elif any(isinstance(result, StoredReply) for result in settled.values()):
                await store.writer.committed()
            self._batches_ended += 1
            for key, result in settled.items():
                self._hand_out(key, result)
            if store.budget.cap is not None:
                await asyncio.sleep(QUIET_S / 2)
        finally:
            store.budget.release(held, maybe_billed=False)

    def _keep(self, batch: Batch, key: bytes, completion: Completion, *, own: bool) -> StoredReply:
        store, request = self._store, batch.items[key].request
        pending = self._awaited.get(key)
        reply = StoredReply(
            key,
            batch.endpoint,
            batch.model,
            store.invocation if own else batch.invocation,
            time.time(),
            self._context.target.cost(completion, batch=True),
            request,
            mark_cut_off(request, completion),
            Effort(pending.attempt if pending else 1, batch=True),
        )
        store.cache.add(pack(reply), store.writer)
        return reply

    def _charge(self, batch: Batch, settled: dict[bytes, Result]) -> None:
        budget, caps = self._store.budget, self._context.target.model.max_tokens
        for key, result in settled.items():
            worst_case = batch.items[key].worst_case
            if isinstance(result, Fault):
                budget.release(worst_case, maybe_billed=result.maybe_billed)
            else:
                budget.charge(worst_case, result.cost_usd)
                if worst_case and caps and is_overrun(result.cost_usd, worst_case):
                    written = result.completion.usage.output_tokens or 0
                    self._context.tally.overran(overlong=written > caps[-1])
        self._store.save_ledger()
        # The ledger commits before the cache, so a kill can leave a batch both charged and open.
        self._store.note(f"charged {batch.id}", True)

    @contextmanager
    def _guarded(self, batch: Batch, *, owed: bool) -> Iterator[None]:
        """If the batch is left unfinished, nobody goes on waiting for its replies or its money."""
        try:
            yield
        except (Fault, Halted) as error:
            advice = _KEPT if batch.saved else "Nothing was bought."
            for_all = isinstance(error, Fault) and error.kind == "stop_provider"
            message = f"{batch}: {str(error).rstrip('.')}. {advice}"
            fault = Fault("stop_provider" if for_all else "stop_model", message)
            if isinstance(error, Fault):
                self._context.halt(fault)
            for key, item in batch.items.items():
                if not batch.saved:
                    self._hand_out(key, NotRun("retry", "the call was not sent"))
                elif (pending := self._awaited.get(key)) and not pending.result.done():
                    pending.result.set_result(fault)
                if owed:
                    self._store.budget.release(item.worst_case, maybe_billed=False)
                    self._store.budget.used_before += item.worst_case * batch.saved

    def _hand_out(self, key: bytes, result: Result) -> None:
        if pending := self._awaited.pop(key, None):
            pending.result.set_result(result)

    @contextmanager
    def _in_flight(self, batch: Batch) -> Iterator[None]:
        tally, calls = self._context.tally, len(batch.items)
        tally.in_flight += calls
        tally.show("waiting for a batch")
        try:
            yield
        finally:
            tally.in_flight -= calls
            if not tally.in_flight:
                tally.show("")
            self._queue_shrank.fire()
