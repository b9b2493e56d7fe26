"""Finds a hidden limit, and which models share it, from 429s alone."""

import asyncio
import math
from collections import deque
from dataclasses import dataclass, replace
from enum import Enum, auto

from causalsweep.engine.limits.estimate import Estimate, Pause
from causalsweep.engine.waiting import now

_MIN_PAUSE_S = 0.25
_MAX_PAUSE_S = 30.0
_PROBE_GAP_S = 4.0
_MOST_CALLS_BETWEEN_PROBES = 50
_CATCH_UP_S = 0.05
_CALLS_WATCHED = 48
_FALLS_THAT_MEAN_NOISE = 4
_NOISE_FOR_S = 300.0

_LEAST_PAUSES = 5
_DEVIATIONS = 2.6
POLL_S = 0.25


def throttled_delay_s(retry_after: float | None, refusals: int) -> float:
    """`refusals` counts the 429s that the call has had before."""
    return max(retry_after or 0, min(_MIN_PAUSE_S * 2.0 ** min(refusals, 10), _MAX_PAUSE_S))


class State(Enum):
    UNLIMITED = auto()
    """No 429 has counted yet."""
    PACED = auto()
    """Calls go out at the estimated rate."""
    PAUSED = auto()
    """After a 429, nothing goes out until the next probe."""
    CAPPED = auto()
    """Paused, but the limit may be on concurrency, so a new call replaces each that ends."""
    TESTING_CAP = auto()
    """A probe is out above the cap. Unless it is refused in time, the cap is lifted."""


@dataclass(slots=True, eq=False)
class Sent:
    throttle: "Throttle"
    number: int
    at: float
    others: int
    """The calls in flight beside it, less those that turned out to be refused."""
    ended: bool = False
    refused: bool = False


@dataclass(slots=True)
class _Episode:
    """A pause, from its first 429 until a probe gets in."""

    began_at: float = 0.0
    retry_after: float = 0.0
    is_early: bool = False
    """The next probe goes before Retry-After has passed."""
    probe: Sent | None = None
    failed_probes: int = 0
    judged_at: float = 0.0
    """When the probe's 429 would have arrived."""
    sent_under_cap: int = 0
    probe_after: int = 0
    """How many calls go under the cap before the next probe."""


class Throttle:
    """A 429 pauses the model. Single calls then probe, and the first that gets in ends the pause.

    If the refused call had more calls beside it than any recent one, the pause is `CAPPED`. Under
    a limit on concurrency that state lasts. Under any other, a probe gets in or a call is refused.

    Retry-After is often far longer than needed, so one other call may probe before it has passed.
    If that is refused, the whole wait is kept.
    """

    def __init__(self) -> None:
        self.state = State.UNLIMITED
        self.cap = 0
        """How many calls may be in flight, in the two states that have a cap."""
        self._estimate = self._before_probe = Estimate()
        self._episode = _Episode()  # the present one, or else the last
        self._recent: deque[Sent] = deque(maxlen=_CALLS_WATCHED)
        self._sent = self._in_flight = self._accepted = 0
        self._last_cap = self._last_others = self._sent_at_429 = 0  # as of the last 429
        self._next_at = 0.0
        self._refusal_s = 0.0  # how long a 429 takes to arrive
        self._early_probe_factor = 1.0  # lengthens the wait for an early probe, as they fail
        self._noise = self._noise_until = 0.0  # the share of 429s that is ignored

    @property
    def _paused(self) -> bool:
        return self.state is State.PAUSED or self.state is State.CAPPED

    def wait_s(self, now: float) -> float:
        """How long until a call may be sent. Under a cap, a call that ends may shorten that."""
        episode = self._episode
        if self.state is State.TESTING_CAP:
            if now < episode.judged_at:
                return 0 if self._in_flight <= self.cap else episode.judged_at - now
            self._enter(paused=False, cap=0)
        elif self.state is State.CAPPED:
            if self._in_flight < self.cap:
                return 0
            if episode.sent_under_cap < episode.probe_after:
                return _MAX_PAUSE_S
        return self._next_at - now

    def sent(self, now: float) -> Sent:
        self._sent += 1
        call = Sent(self, self._sent, now, self._in_flight)
        if self._paused and self._in_flight >= self.cap:
            self._resume(call, now)
        elif self.cap:
            self._episode.sent_under_cap += 1
        elif not self._estimate.marks:
            self._estimate = replace(self._estimate, marks=((now, self._accepted),))
        elif self._estimate.limit < math.inf:
            due = self._next_at if now - self._next_at < _CATCH_UP_S else now
            self._next_at = due + 1 / self._estimate.rate(now, self._accepted)
        self._in_flight += 1
        self._accepted += 1
        self._recent.append(call)
        return call

    def ended(self, call: Sent) -> None:
        self._in_flight -= not call.ended
        call.ended = True

    def throttled(
        self, call: Sent, now: float, retry_after: float, refusals: int, *, crowded: bool
    ) -> bool:
        """A 429 for a call that has had `refusals` before. Whether its model caused a pause."""
        self._accepted -= 1
        self._refusal_s = max(now - call.at, 0.8 * self._refusal_s)
        at_last_cap = not crowded and self._meets_last_cap(call)
        topmost = self._mark_refused(call)
        if self._is_noise(now, refusals):
            return False
        episode, probing = self._episode, call is self._episode.probe
        if call.number <= self._sent_at_429 and not probing:
            # It was already under way when the last pause began.
            if self.cap and not at_last_cap and (crowded or topmost):
                self._enter(paused=self._paused, cap=call.others)
            elif not at_last_cap and call.others < self.cap - 1:
                self._enter(paused=self._paused, cap=0)
            return False
        if probing or ((self.cap or at_last_cap) and not self._paused):
            self._estimate = self._before_probe  # the pause was not over
            episode.failed_probes += probing
            self._early_probe_factor *= 4 if probing and episode.is_early and not self.cap else 1
        elif not self._paused:
            factor = self._early_probe_factor * (0.5 if episode.is_early else 0.9)
            self._early_probe_factor, self._episode = max(factor, 1), _Episode(call.at)
        may_cap = call.others >= self.cap if self.cap else not (probing or self._paused)
        if at_last_cap:  # it takes two 429s in a row to raise it
            cap = max(self._last_cap, min(call.others, self._last_others))
        else:
            cap = call.others if crowded or (topmost and may_cap) else 0
        self._last_cap, self._last_others, self._sent_at_429 = cap, call.others, self._sent
        self._enter(paused=True, cap=cap)
        self._schedule_probe(now, retry_after)
        return not (probing and cap)  # don't blame this model for a failed concurrency probe

    def _enter(self, *, paused: bool, cap: int) -> None:
        self.cap = cap
        if paused:
            self.state = State.CAPPED if cap else State.PAUSED
        else:
            self.state = State.TESTING_CAP if cap else State.PACED

    def _schedule_probe(self, now: float, retry_after: float) -> None:
        episode = self._episode
        episode.probe, episode.retry_after = None, retry_after
        under_cap, paused_s = episode.sent_under_cap, now - episode.began_at
        episode.probe_after = under_cap + min(under_cap, _MOST_CALLS_BETWEEN_PROBES)
        # Long enough for one call's allowance to build up, and for the 429s under way to arrive.
        brief = max(_MIN_PAUSE_S / 2, 1 / self._estimate.limit, self._refusal_s)
        early = max(brief, 1.0 if retry_after > 1 else 0) * self._early_probe_factor
        episode.is_early = not episode.failed_probes and early < retry_after
        if episode.is_early:
            self._next_at = now + early
        elif retry_after and episode.failed_probes < 2:
            self._next_at = now + max(retry_after, brief)
        else:
            gap = min(paused_s, max(_PROBE_GAP_S, paused_s / 15), _MAX_PAUSE_S)
            self._next_at = now + retry_after + max(brief, gap)

    def _resume(self, probe: Sent, now: float) -> None:
        episode = self._episode
        capped = episode.sent_under_cap > self.cap > 0
        obeyed = episode.retry_after > 0 and not episode.is_early and episode.failed_probes < 2
        pause = Pause(now - episode.began_at, episode.retry_after, obeyed, capped)
        self._before_probe = self._estimate
        self._estimate = self._estimate.after(pause, now, self._accepted)
        self._enter(paused=False, cap=self.cap)
        episode.probe, episode.judged_at = probe, now + 1.25 * self._refusal_s + 0.01
        self._next_at = now + 1 / self._estimate.rate(now, self._accepted)
        if episode.failed_probes or episode.retry_after > 1 or not self._estimate.sure:
            self._next_at = max(self._next_at, episode.judged_at)

    def _mark_refused(self, call: Sent) -> bool:
        """Note that the call was refused. Whether hardly any before it had as many beside them."""
        call.refused, as_many = True, 0
        for other in self._recent:
            if other.number > call.number:
                other.others -= 1
            elif not other.refused:
                as_many += other.others >= call.others
        return as_many <= 1

    def _meets_last_cap(self, call: Sent) -> bool:
        """Whether the cap of the last 429 explains this one too.

        Our count is not quite the server's. A probe gets in by luck while a reply is on its way
        back, or overtakes an earlier call, which is then the one to be refused.
        """
        cap = self._last_cap
        above = sum(other.others > cap and not other.refused for other in self._recent)
        most = max(other.others for other in (call, *self._recent) if other.number >= call.number)
        return most >= cap > 0 and above <= 1

    def _is_noise(self, now: float, refusals: int) -> bool:
        """If 429s come however slowly we send, speed up, and ignore about their usual share.

        A larger share shows that the rate does matter, and it is measured afresh.
        """
        if self._estimate.falls >= _FALLS_THAT_MEAN_NOISE:
            paced_since = self._estimate.marks[1][0]
            self._noise = 1.5 * self._share_refused(paced_since) + 0.1
            self._noise_until = now + _NOISE_FOR_S
            self._estimate = Estimate(((now, self._accepted),), self._estimate.limit)
            self._episode.probe, self._next_at = None, now
            self._enter(paused=False, cap=0)
        if now >= self._noise_until:
            return False
        # Where many calls are refused, it may be every first attempt.
        if self._share_refused(0) <= min(self._noise, 0.8) or (self._noise > 0.5 and not refusals):
            return True
        self._noise_until = 0
        return False

    def _share_refused(self, since: float) -> float:
        refused = [call.refused for call in self._recent if call.at >= since]
        return sum(refused) / max(len(refused), 1)


class Group:
    """Models that are taken to share one limit. They take turns."""

    def __init__(self) -> None:
        self.throttle = Throttle()
        self.pauses: dict[Member, int] = {}
        """How many each member's calls have caused."""
        self.turn = asyncio.Lock()


class Member:
    def __init__(self, group: Group) -> None:
        self.group = group
        group.pauses[self] = 0

    async def wait_for_turn(self) -> None:
        """Under a cap there are no turns: a place goes to the model whose call has left it."""
        group = self.group
        if group.throttle.state is not State.UNLIMITED and not group.throttle.cap:
            async with group.turn:
                while self.group is group and not group.throttle.cap:
                    if (wait_s := group.throttle.wait_s(now())) <= 0:
                        return
                    await asyncio.sleep(min(wait_s + 0.001, POLL_S))

    def caused_a_pause(self) -> None:
        pauses = self.group.pauses
        pauses[self] += 1
        total = sum(pauses.values())
        fair = total / len(pauses)
        by_chance = max(_DEVIATIONS * math.sqrt(fair * (1 - 1 / len(pauses))), 0.6 * fair)
        oddest = max(pauses, key=lambda member: (abs(pauses[member] - fair), pauses[member]))
        if total >= _LEAST_PAUSES and abs(pauses[oddest] - fair) > by_chance:
            self.group.throttle = Throttle()  # its measures were of the wrong calls
            self.group.pauses = {member: 0 for member in pauses if member is not oddest}
            oddest.group = Group()
            oddest.group.pauses[oddest] = 0
