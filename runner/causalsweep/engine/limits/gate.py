"""Admission: a call waits here until every limit on its model and provider has room for it."""

import asyncio
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from causalsweep.engine.http.transport import Attempt, TimedOut
from causalsweep.engine.limits.estimate import Window
from causalsweep.engine.limits.pacing import GivenLimits, HeaderLimits
from causalsweep.engine.limits.throttle import POLL_S, Group, Member, Sent, State
from causalsweep.engine.waiting import Pulse, now
from causalsweep.manifest.models import Limits
from causalsweep.providers.endpoint import Endpoint
from causalsweep.providers.types import CHARACTERS_PER_TOKEN, Completion, Fault

_FAILURES_THAT_OPEN = 3
_PROBE_GAPS_S = (0.5, 30.0)
_COSTLY_PROBE_GAPS_S = (1.0, 300.0)
_MOST_LOOKAHEAD = 1024
_SHARED_QUEUE = 256

DEFAULT_CEILING = 2048
_MOST_PER_TURN = 32
_MOST_PER_TURN_IN_A_CROWD = 8
_CROWD = 1000
_ANSWERS_BEFORE_BURSTS = 64


class CircuitBreaker:
    """Tells an outage from a few bad prompts. While it is open, only occasional probes are sent."""

    def __init__(self) -> None:
        self.answers = 0
        self.is_open = False
        self.next_probe_at = 0.0
        self.lookahead = 0
        """How many more calls to have ready, so that a probe gets past a run of bad prompts."""
        self._trouble_since: float | None = None
        self._failing: set[bytes] = set()
        self._is_costly = False

    def answered(self) -> None:
        self.answers += 1
        self.close()

    def close(self) -> None:
        self.is_open, self.lookahead, self._trouble_since = False, 0, None
        self._failing.clear()

    def failed(self, key: bytes | None, now: float, *, unreachable: bool, costly: bool) -> None:
        """`key` is None for a call that fails while others get answers, which shows nothing."""
        if key:
            self._failing.add(key)
        self._is_costly = costly
        # Until the first answer, a lost call counts at its worst case, so few can be afforded.
        at_once = unreachable or (costly and not self.answers)
        if self.is_open or at_once or len(self._failing) >= _FAILURES_THAT_OPEN:
            self.is_open = True
            self._schedule_probe(now)

    def probed(self, now: float) -> None:
        self.lookahead = min(2 * self.lookahead + 32, _MOST_LOOKAHEAD)
        self._schedule_probe(now)

    def trouble_s(self, now: float) -> float:
        """How long nothing has been answered, counted from the first time that this is asked."""
        if self._trouble_since is None:
            self._trouble_since = now
        return now - self._trouble_since

    def _schedule_probe(self, now: float) -> None:
        least, most = _COSTLY_PROBE_GAPS_S if self._is_costly else _PROBE_GAPS_S
        gap = self.trouble_s(now) * (2 if self._is_costly else 0.2)
        self.next_probe_at = now + min(max(gap, least), most)


@dataclass(slots=True)
class Ticket:
    """A call's place in the gate, for one attempt."""

    sent: Sent
    tokens: float
    is_probe: bool
    is_reported: bool = False


class _Waiting(NamedTuple):
    tokens: float
    is_new: bool
    admitted: asyncio.Future[Ticket]


class ProviderGate:
    """The manifest's bounds on all of a provider's models together. Its models take turns."""

    def __init__(self, endpoint: Endpoint, sockets: int) -> None:
        self.limits: Limits = endpoint.settings
        self.preset = endpoint.preset
        self.share = 1.0
        """The part of every stated limit that is ours, when other workers call the same provider.

        Workers share nothing else. Each finds its part of a hidden limit from its own 429s.
        """
        self.in_flight = self.models = 0
        self.rates = GivenLimits(self.limits)
        self.released = Pulse()
        self.group = Group()
        self._sockets = sockets
        self._usual_ceiling = endpoint.quirks.ceiling or DEFAULT_CEILING

    def ceiling(self, concurrency: int | None) -> int:
        ours = int((concurrency or self._usual_ceiling) * self.share + 1e-9)
        return min(max(ours, 1), self._sockets)

    @property
    def free(self) -> int:
        return max(self.ceiling(self.limits.concurrency or self._sockets) - self.in_flight, 0)

    async def admit(self, tokens: float) -> None:
        while not self.free:
            await self.released.wait()
        self.in_flight += 1
        if self.rates.counted:
            try:
                await self.rates.wait(tokens, self.share)
            except asyncio.CancelledError:
                self.release()
                raise

    def release(self) -> None:
        self.in_flight -= 1
        self.released.fire()


class Gate:
    """One model's bounds, and what has been learnt of its limits.

    A call waits for an outage to end, for a place in the window, for its turn at the rate that 429s
    allow, for the pace that the manifest and headers set, and last for the provider's gate.
    """

    def __init__(self, limits: Limits, provider: ProviderGate) -> None:
        given = [bound for bound in (limits.concurrency, provider.limits.concurrency) if bound]
        self._concurrency = min(given, default=None)
        self._window = Window(provider.ceiling(self._concurrency), given=bool(given))
        self._member = Member(provider.group)
        self.breaker = CircuitBreaker()
        self._rates = GivenLimits(limits)
        self._headers = HeaderLimits(provider.preset, self._rates.counted | provider.rates.counted)
        self.awaited = 0
        """Calls whose reply is awaited, other than probes."""
        self.usual_output = 500.0
        self._in_flight = self._waiting = 0
        self._provider = provider
        provider.models += 1
        self.room = Pulse()
        self._released = Pulse()
        self._queue = deque[_Waiting]()
        self._admitting: asyncio.Task[None] | None = None

    def capacity(self) -> int:
        """How many calls to have ready. Under a shared bound, more than its places only wait."""
        provider = self._provider
        places = self._in_flight + provider.free + _SHARED_QUEUE // provider.models
        return min(self._window.reach, places) + self.breaker.lookahead

    @property
    def crowded_out(self) -> bool:
        """Whether other models' calls fill all the places under a cap."""
        return self._member.group.throttle.cap > 0 and self._provider.in_flight > self._in_flight

    async def admit(self, tokens: float, *, first: bool, is_new: bool) -> Ticket:
        """Wait for a slot. With `first`, go ahead of the queue. `is_new` calls make the probes."""
        call = _Waiting(tokens, is_new, asyncio.get_running_loop().create_future())
        (self._queue.appendleft if first else self._queue.append)(call)
        if self._admitting is None or self._admitting.done():
            self._admitting = asyncio.create_task(self._admit_all())
        self._waiting += 1
        try:
            return await call.admitted
        except asyncio.CancelledError:
            if not call.admitted.cancelled():
                self.release(call.admitted.result())
            if self._waiting == 1 and self._admitting:
                self._admitting.cancel()
                self._admitting = None
            raise
        finally:
            self._waiting -= 1

    def report(self, ticket: Ticket, attempt: Attempt, outcome: Completion | Fault) -> None:
        """The server is done with the call, which keeps its slot until it is released."""
        ticket.is_reported = True
        self.awaited -= not ticket.is_probe
        if attempt.headers is not None:
            sent_at = now() - (attempt.latency_s or 0)
            self._headers.learn(attempt.headers, sent_at, self._provider.share)
        if isinstance(outcome, Fault):
            self._refund(0 if outcome.maybe_billed else ticket.tokens)
            if isinstance(outcome, TimedOut):
                self._window.overloaded(ticket.sent.at, now())
            return
        usage, throttle = outcome.usage, ticket.sent.throttle
        throttle.ended(ticket.sent)
        if throttle.cap:
            self._released.fire()
        self._headers.answered(usage)
        written = usage.output_tokens or len(outcome.text) / CHARACTERS_PER_TOKEN
        self._window.answered(attempt.latency_s or 0.0, written)
        if usage.input_tokens is not None and usage.output_tokens is not None:
            self.usual_output += (usage.output_tokens - self.usual_output) / 8
            self._refund(ticket.tokens - usage.input_tokens - usage.output_tokens)

    def throttled(self, ticket: Ticket, fault: Fault, refusals: int) -> None:
        """Slow down for a 429, whose call has had `refusals` of them before."""
        self._headers.throttled()
        sent, retry_after = ticket.sent, fault.retry_after or 0
        if sent.throttle.throttled(sent, now(), retry_after, refusals, crowded=fault.crowded):
            self._member.caused_a_pause()

    def release(self, ticket: Ticket) -> None:
        if not ticket.is_reported:
            self.awaited -= not ticket.is_probe
            self._refund(ticket.tokens)
        ticket.sent.throttle.ended(ticket.sent)
        self._in_flight -= 1
        self._provider.release()
        self._released.fire()

    async def _admit_all(self) -> None:
        """Admits many calls in one turn of the event loop.

        A lock would admit one a turn. Sending, reading and committing would then all happen one
        call at a time, which costs half as much CPU again.
        """
        in_a_row = 0
        while self._queue:
            await self._wait_for_room()
            call = self._next_call()
            if call.admitted.cancelled():
                continue
            ticket = await self._ticket(call.tokens)
            if ticket is None:
                self._queue.appendleft(call)
                continue
            if call.admitted.cancelled():
                self.release(ticket)
            else:
                call.admitted.set_result(ticket)
            in_a_row += 1
            if in_a_row >= self._calls_per_turn():
                in_a_row = 0
                await asyncio.sleep(0)  # and so go behind the provider's other models
        self.room.fire()

    def _next_call(self) -> _Waiting:
        """A probe is the newest call, which is the least like those that have been failing."""
        if self.breaker.is_open:
            for call in reversed(self._queue):
                if call.is_new:
                    self._queue.remove(call)
                    return call
        return self._queue.popleft()

    async def _ticket(self, tokens: float) -> Ticket | None:
        """None if a 429, an outage or another model came while the call waited."""
        await self._member.wait_for_turn()
        if self._rates.counted:
            await self._rates.wait(tokens, self._provider.share)
        await self._headers.wait(tokens, self._provider.share)
        await self._provider.admit(tokens)
        throttle, is_probe = self._member.group.throttle, self.breaker.is_open
        if throttle.wait_s(now()) > 0 or self._outage_s() > 0:
            self._provider.release()
            self._refund(tokens)
            return None
        self._in_flight += 1
        self.awaited += not is_probe
        if is_probe:
            self.breaker.probed(now())
            self.room.fire()
        return Ticket(throttle.sent(now()), tokens, is_probe)

    def _calls_per_turn(self) -> int:
        """One at a time while a 429 is likely, so that it is seen before many more are sent."""
        is_limited = self._member.group.throttle.state is not State.UNLIMITED
        if is_limited or self.breaker.answers < _ANSWERS_BEFORE_BURSTS:
            return 1
        if self._provider.in_flight > _CROWD:
            return _MOST_PER_TURN_IN_A_CROWD  # long turns would count as the replies' latency
        return min(self._window.ceiling // 8 + 1, _MOST_PER_TURN)

    def _refund(self, tokens: float) -> None:
        self._rates.tokens.settle(tokens)
        self._provider.rates.tokens.settle(tokens)
        self._headers.settle(tokens)

    def _outage_s(self) -> float:
        return self.breaker.next_probe_at - now() if self.breaker.is_open else 0.0

    async def _wait_for_room(self) -> None:
        window = self._window
        while True:
            window.ceiling = self._provider.ceiling(self._concurrency)
            throttle = self._member.group.throttle
            if (outage_s := self._outage_s()) > 0:
                await self._released.wait(outage_s + 0.001)
            elif throttle.cap and (wait_s := throttle.wait_s(now())) > 0:
                await self._released.wait(min(wait_s + 0.001, POLL_S))
            elif self._in_flight < window.size:
                return
            elif window.size == window.ceiling:
                await self._released.wait()
            else:
                window.is_full(now())
                self.room.fire()
                if self._in_flight >= window.size:
                    await self._released.wait(window.step_s)
