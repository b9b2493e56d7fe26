"""The engine's limits and retries against a scripted provider, on a clock that never waits."""

import asyncio
import selectors
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

from causalsweep.core.events import Tally
from causalsweep.engine.calls.call_store import Overruns
from causalsweep.engine.calls.sending import Sender
from causalsweep.engine.calls.target import ModelContext, Target
from causalsweep.engine.calls.trial_ask import TRIAL_SLACK
from causalsweep.engine.client import Client
from causalsweep.engine.limits.gate import Gate, ProviderGate
from causalsweep.engine.waiting import CallFailed, Halted, Pool, Stop, now
from causalsweep.manifest.models import ModelSettings, ProviderSettings
from causalsweep.providers.endpoint import resolve_endpoint
from causalsweep.providers.faults import classify
from causalsweep.providers.prices import Pricing, Rates
from causalsweep.providers.types import Completion, Fault, Question, Usage
from tests.support.limiters import TokenBucket


class _Clock(selectors.DefaultSelector):
    time = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and nothing will ever wake it"
        self.time += timeout + 1e-6
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._clock = _Clock()
        super().__init__(self._clock)

    def time(self):
        return self._clock.time


class Bucket(TokenBucket):
    def wait_s(self, cost=1):
        return super().wait_s(now(), cost)


@dataclass
class Visit:
    """One attempt, as the provider sees it."""

    call: int
    attempt: int
    model: str
    in_flight: int
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Simulation:
    """`provider(visit)` gives seconds until the reply, or seconds and a status or a `Fault`."""

    provider: object
    calls: int
    models: int = 1
    settings: dict = field(default_factory=dict)
    max_tokens: int | None = None
    paid: bool = False
    travel_s: Callable[[], float] | None = None
    """The time on the network, each way."""

    def run(self):
        self.answered = self.failed = self.throttled = self.peak = self._in_flight = 0
        self.attempts, self.stopped, self.told = {}, [], []
        with asyncio.Runner(loop_factory=_Loop) as runner:
            runner.run(self._run())
        return self

    async def _run(self):
        settings = ProviderSettings(base_url="http://127.0.0.1/v1", **self.settings)
        endpoint = resolve_endpoint("lab", settings)
        shared = ProviderGate(endpoint, sockets=100_000)
        await asyncio.gather(*(self._lane(n, endpoint, shared) for n in range(self.models)))
        self.seconds = now()

    async def _lane(self, number, endpoint, shared):
        model, stop = ModelSettings(provider="lab", id=f"m{number}"), Stop()
        price = Pricing((Rates(*[1e-6] * 5),)) if self.paid else None
        target = Target(model, endpoint, "lab", False, price, None)
        line = ModelContext(target, stop, Tally(), self, partial(self._halt, stop), stop.trip)
        gate = Gate(model, shared)

        async def connect():
            return Sender(line, gate, self, self, Overruns())

        async def ask(call):
            try:
                with suppress(Halted):
                    await client.reply(target.call(Question(str(call), self.max_tokens), 0, 0))
            except CallFailed:
                self.failed += 1

        client = Client(line, self, gate, connect)
        async with Pool(client.demand, TRIAL_SLACK) as pool:
            for call in range(number, self.calls, self.models):
                await pool.room()
                if stop.reason:
                    break
                pool.start(ask(call))

    def _halt(self, stop, fault):
        self.stopped.append(str(fault))
        stop.trip(str(fault))

    # The transport.

    clock = SimpleNamespace(lag_s=0.0)

    async def complete(self, request, attempt, *, stream):
        call = int(request["messages"][0]["content"])
        self.attempts[call] = self.attempts.get(call, 0) + 1
        if self.travel_s:
            await asyncio.sleep(self.travel_s())
        visit = Visit(call, self.attempts[call], request["model"], self._in_flight)
        outcome = self.provider(visit)
        seconds, status = outcome if isinstance(outcome, tuple) else (outcome, 200)
        admitted = status == 200
        self._in_flight += admitted
        self.peak = max(self.peak, self._in_flight)
        await asyncio.sleep(seconds)
        self._in_flight -= admitted
        if self.travel_s:
            await asyncio.sleep(self.travel_s())
        if isinstance(status, Fault):
            raise status
        attempt.status, attempt.headers, attempt.latency_s = status, visit.headers, seconds
        if status != 200:
            self.throttled += status == 429
            raise classify(status, visit.headers, b"{}")
        self.answered += 1
        return Completion("Yes", "ok", Usage(1, 99))

    # The books, which keep nothing, and the events.

    invocation = "simulation"
    capped = True

    def claim(self, key):
        return True

    def unclaim(self, key):
        pass

    async def find(self, key):
        return None

    async def reserve(self, call):
        pass

    def release(self, call, loss):
        pass

    async def keep(self, row, reserved):
        return None

    def log(self, line):
        pass

    def tell(self, line):
        self.told.append(line)
