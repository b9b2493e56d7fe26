"""A provider with a limit that it doesn't state, and how well the engine uses it in simulation."""

import math
import random
from dataclasses import dataclass
from functools import partial

from causalsweep.engine.waiting import now
from causalsweep.providers.types import Fault
from tests.support.limiters import LIMITERS
from tests.support.virtual_time import Simulation


@dataclass
class Provider:
    """`limit` is calls a second, or calls at once if `kind` is "cap"."""

    kind: str
    limit: float
    period_s: float = 1
    retry_after: object = "true"
    latency_s: float = 0.2
    sigma: float = 0
    stragglers: float = 0
    refusal_s: float = 0.003
    travel_s: float = 0
    """The mean time on the network, each way. It varies, so calls overtake each other."""
    headers: bool = False
    penalises: bool = False
    models: int = 1
    per_model: bool = False
    changes_by: float = 1
    """At 20 s."""
    span: tuple[float, float] = (20, 60)
    """The seconds that are measured."""
    seed: int = 1

    def run(self) -> "Provider":
        self._random, self._limiters, self._banned_until = random.Random(self.seed), {}, 0
        self._phase_s = self._random.uniform(0, 60)
        self.visits, self.ignored_waits = [], 0
        travel_s = partial(self._random.expovariate, 1 / self.travel_s) if self.travel_s else None
        self.simulation = Simulation(self._answer, 10**6, self.models, travel_s=travel_s).run()
        start, end = self.span
        seen = [used for at, _, used in self.visits if at >= start]
        self.used = sum(seen) / (end - start)
        self.throttled = seen.count(0) / max(len(seen) - seen.count(0), 1)
        return self

    def _answer(self, visit):
        if now() > self.span[1]:
            return 0, Fault("stop_model", "time is up")
        latency_s = self.latency_s * self._random.lognormvariate(0, self.sigma)
        latency_s *= 50 if self._random.random() < self.stragglers else 1
        limit = self.limit * (self.changes_by if now() > 20 else 1)
        if self.headers:
            visit.headers["x-ratelimit-limit-requests"] = str(60 * limit)
        if now() < self._banned_until:
            self.ignored_waits += 1
            wait_s = self.retry_after
        elif self.kind == "cap":
            wait_s = visit.in_flight >= limit
        else:
            number = int(visit.model[1:]) if self.per_model else 0
            limiter = self._limiters.setdefault(number, LIMITERS[self.kind](limit, self.period_s))
            limiter.per_second = limit * (number + 1)
            wait_s = limiter.wait_s(now() + self._phase_s)
        whole = limit * (sum(range(self.models + 1)) if self.per_model else 1)
        used = 0 if wait_s else (latency_s if self.kind == "cap" else 1) / whole
        self.visits.append((now(), visit.call, used))
        if not wait_s:
            return latency_s
        if self.retry_after:
            told = math.ceil(wait_s) if self.retry_after == "true" else self.retry_after
            visit.headers["retry-after"] = str(told)
            self._banned_until = now() + told if self.penalises else 0
        return self.refusal_s, 429
