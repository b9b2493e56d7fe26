"""What a model was found to accept: its rate, and its calls at once. The caller gives the time."""

import math
import random
from dataclasses import dataclass, replace

_MARGIN = 0.96
_CALLS_PER_STEP = 20
_LONGEST_STEP_S = 20.0
_LONG_PAUSE_S = 3.0
_NEARLY_A_MINUTE_S = 55.0
_FALL = 0.88
_RECOVERY = 1.3
_MANY_CALLS = 60
_LEAST_CALLS = 4
_MARKS_KEPT = 40

_START = 8
_START_IF_GIVEN = 32
_SPARE_CALLS = 96
_SLOW_REPLIES_THAT_MEAN_A_QUEUE = 12


@dataclass(frozen=True, slots=True)
class Pause:
    """From a 429 until a call is let in again."""

    seconds: float
    retry_after: float
    obeyed: bool
    """It ended when Retry-After said, so nothing shows that it had to be so long."""
    capped: bool
    """Calls went on under a cap, so it says nothing about the rate."""


@dataclass(frozen=True, slots=True)
class Estimate:
    """Holds from the end of one pause to the end of the next.

    The server's allowance is about equally spent whenever a pause ends, so the calls accepted
    between two such moments measure its limit. Sending resumes just under the measure. It speeds
    up briskly until a second measure bears the first out. After that it returns to just under the
    rate that met the 429, and creeps on in steps that are long beside what the pause cost.
    """

    marks: tuple[tuple[float, int], ...] = ()
    """When the last pauses ended, and how many calls had been accepted by then."""
    limit: float = math.inf
    """Calls a second."""
    peak: float = 0.0
    """The rate at which the next 429 is expected, if that is above the measure."""
    sure: bool = False
    step_s: float = 1.0
    step_calls: float = 1.0
    low: float = math.inf
    falls: int = 0
    """How often the measure has reached a new `low`, less how often it has recovered or held."""
    fitted: int = 0
    """The calls between the last two pauses."""

    def rate(self, now: float, accepted: int) -> float:
        if self.limit == math.inf:
            return math.inf
        since, before = self.marks[-1]
        seconds, calls = max(now - since, 0), max(accepted - before, 0)
        start = self.limit * _MARGIN
        if not self.sure:
            by_time = (self.limit + 4) * math.expm1(min(seconds / 4, 20))
            return start + min(by_time, self.limit * calls / 25 + (calls / 6) ** 2)
        level = start + max(self.peak * _MARGIN - start, 0) * min(calls / _CALLS_PER_STEP, 1)
        steps = min(seconds / self.step_s, calls / self.step_calls, 25)
        return level * math.exp(steps / 80 + (steps / 8.5) ** 3)

    def after(self, pause: Pause, now: float, accepted: int) -> "Estimate":
        marks = (*self.marks[-_MARKS_KEPT:], (now, accepted))
        fitted = accepted - self.marks[-1][1]
        if fitted <= 0:
            return replace(self, marks=marks, falls=self.falls + 1)
        long = pause.seconds > _LONG_PAUSE_S + 2 / self.limit
        # A long Retry-After may be a penalty, in which no allowance builds up. It is a window's
        # true end if the same number of calls fits each time, which takes a minute to see.
        alike = abs(fitted - self.fitted) <= fitted / 10
        quota = long and alike and now - self.marks[0][0] > _NEARLY_A_MINUTE_S
        penalty = pause.obeyed and pause.retry_after > 1 + 1 / self.limit and not quota
        idle_s = max(pause.seconds - 1 - 1 / self.limit, 0) if penalty and not pause.capped else 0
        limit = self._measure(now - idle_s, accepted, over_a_minute=long and not idle_s)
        refused_at = self.rate(now - pause.seconds, accepted)
        fell, recovered = limit < _FALL * self.low, limit > _RECOVERY * self.low
        held = fitted > _MANY_CALLS
        # One costly pause may be chance, so steps lengthen by degrees.
        longest_s = math.inf if long else 2 * self.step_s if self.sure else 1.0
        step_s = max(min(10 * pause.seconds, longest_s, _LONGEST_STEP_S), 1, pause.retry_after / 4)
        jitter = random.uniform(0.85, 1.15)  # or every 429 could fall on the same model's turn
        return Estimate(
            marks,
            limit,
            peak=0 if long or idle_s else self._next_peak(refused_at, limit, fitted, now),
            sure=(quota or 0.6 < limit / self.limit < 1.8) and not pause.capped,
            step_s=max(step_s, 5 * idle_s) * jitter,
            step_calls=_CALLS_PER_STEP * jitter,
            low=limit if fell or recovered else self.low,
            falls=self.falls + 1 if fell else max(self.falls - (recovered or held), 0),
            fitted=fitted,
        )

    def _measure(self, now: float, accepted: int, *, over_a_minute: bool) -> float:
        since, before = self.marks[-1]
        if over_a_minute:  # nothing shorter shows what a one-minute window holds
            marks = self.marks[1:] or self.marks
            old = [mark for mark in marks if now - mark[0] > _NEARLY_A_MINUTE_S]
            since, before = old[-1] if old else marks[0]
        # A few calls prove little, so a sure measure stands in for the rest.
        lacking = max(_LEAST_CALLS - (accepted - before), 0) if self.sure else 0
        return (accepted - before + lacking) / max(now - since + lacking / self.limit, 0.001)

    def _next_peak(self, refused_at: float, limit: float, fitted: int, now: float) -> float:
        soon = now - self.marks[-1][0] < 1.5 * self.step_s or fitted < 1.5 * _CALLS_PER_STEP
        if soon:  # the rate may have lasted only as long as a bucket's store
            refused_at = (refused_at + limit) / 2
        return min(refused_at, 2 * limit)


class Window:
    """How many calls may be in flight. It grows with time, so it fills even if calls take minutes.

    Towards a ceiling that the user gave, it doubles. Otherwise it stops while every reply takes
    twice as long per token as the best average. A queue, at the server or on our own CPU, delays
    every reply, whereas a long tail leaves some of them quick.
    """

    def __init__(self, ceiling: int, *, given: bool) -> None:
        self.ceiling = ceiling
        self.step_s = 0.05 if given else 0.25
        self._given = given
        self._size = min(ceiling, _START_IF_GIVEN if given else _START)
        self._changed_at: float | None = None
        self._replies = self._quick_since_change = self._slow_in_a_row = 0
        self._slowness = 0.0
        self._best_slowness = float("inf")

    @property
    def size(self) -> int:
        return min(self._size, self.ceiling)

    @property
    def reach(self) -> int:
        """How many calls to have ready. With too few, a model misses turns at a shared bound."""
        return min(self.size + _SPARE_CALLS, self.ceiling) if self._given else self.size

    def is_full(self, now: float) -> None:
        if self._changed_at is None:
            self._changed_at = now
        if now - self._changed_at < self.step_s * 0.9:
            return
        if self._given:
            self._resize(self.size * 2, now)
        elif self._slow_in_a_row < _SLOW_REPLIES_THAT_MEAN_A_QUEUE:
            step = min(self.size // 2 + 1, _START + self._quick_since_change)
            self._resize(self.size + step, now)

    def answered(self, latency_s: float, output_tokens: float) -> None:
        self._replies += 1
        slowness = max(latency_s, 0.05) / (output_tokens + 50)
        self._slowness += (slowness - self._slowness) / min(self._replies, 32)
        if self._replies >= _START:
            self._best_slowness = min(self._best_slowness, self._slowness)
        if slowness > 2 * self._best_slowness:
            self._slow_in_a_row += 1
        else:
            self._slow_in_a_row = 0
            self._quick_since_change += 1

    def overloaded(self, sent_at: float, now: float) -> None:
        """Halve, once for all the calls that were sent under the present size."""
        if self._changed_at is None or sent_at >= self._changed_at:
            self._resize(max(self.size // 2, _START), now)

    def _resize(self, size: int, now: float) -> None:
        self._size = min(size, self.ceiling)
        self._changed_at = now
        self._quick_since_change = 0
