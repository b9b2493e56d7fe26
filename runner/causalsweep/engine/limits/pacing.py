"""Spreads requests and tokens over time, at the rates that the manifest and headers give."""

import asyncio
from collections.abc import Mapping

from aiolimiter import AsyncLimiter

from causalsweep.engine.waiting import Pulse, now
from causalsweep.manifest.models import Limits
from causalsweep.providers.endpoint import read_allowances
from causalsweep.providers.types import Allowance, Counted, Usage

_BURST_S = 0.05  # providers may enforce a minute's limit second by second
_TOKEN_BURST_S = 0.5

_HEADROOM = 0.99
_CHECK_S = 10.0
_LEAST_USE_THAT_TESTS = 0.7
_NEARLY_ALL_LEFT = 0.9


class RequestPace:
    def __init__(self) -> None:
        self._per_second = 0.0
        self._limiter: AsyncLimiter | None = None
        self._turn = asyncio.Lock()

    async def wait(self, per_second: float) -> None:
        async with self._turn:
            if self._limiter is None or not 1 <= per_second / self._per_second < 1.02:
                # aiolimiter's rate is fixed, and a new limiter would let a whole burst through.
                burst = max(1.0, per_second * _BURST_S)
                replaced, self._limiter = self._limiter, AsyncLimiter(burst, burst / per_second)
                self._per_second = per_second
                if replaced:
                    await self._limiter.acquire(burst)
            # The burst is for catching up. Spent after a rest, it would overfill a fixed window.
            burst = self._limiter.max_rate
            await self._limiter.acquire(burst if self._limiter.has_capacity(burst) else 1)


class TokenBucket:
    """Reserve before a call and settle after it. A call larger than the bucket runs up a debt."""

    def __init__(self) -> None:
        self._level = float("inf")
        self._per_second = 0.0
        self._filled_at = 0.0
        self._refunded = Pulse()

    async def reserve(self, tokens: float, per_second: float) -> None:
        self._per_second = per_second
        needed = min(tokens, per_second * _TOKEN_BURST_S)
        while (short := needed - self._fill(tokens)) > 0:
            await self._refunded.wait(max(short / per_second, 0.001))
        self._level -= tokens

    def settle(self, refund: float, remaining: float | None = None) -> None:
        """`remaining` is the provider's count, which wins: some never refund an unused cap."""
        if self._per_second:
            if remaining is not None:
                refund = min(refund, max(remaining - max(self._level, 0), 0))
            self._level += refund
            self._refunded.fire()

    def _fill(self, tokens: float) -> float:
        moment = now()
        earned = (moment - self._filled_at) * self._per_second
        self._level = min(self._level + earned, max(self._per_second * _TOKEN_BURST_S, tokens))
        self._filled_at = moment
        return self._level


class GivenLimits:
    """The rates that the manifest sets for a model or a provider."""

    def __init__(self, limits: Limits) -> None:
        self.tokens = TokenBucket()
        self.counted: set[Counted] = {"requests"} if limits.requests_per_minute else set()
        if limits.tokens_per_minute:
            self.counted |= {"tokens", "input_tokens", "output_tokens"}
        self._limits = limits
        self._pace = RequestPace()
        self._turn = asyncio.Lock()

    async def wait(self, tokens: float, share: float) -> None:
        async with self._turn:
            if per_minute := self._limits.tokens_per_minute:
                await self.tokens.reserve(tokens, per_minute * share / 60)
            if per_minute := self._limits.requests_per_minute:
                await self._pace.wait(per_minute * share / 60)


class _Limit:
    """One reported limit, which may be for a shorter period than it was read for.

    If calls run at the limit for a while with no 429 and nearly all of it left, they run at twice
    the limit for as long. If that passes too, the header is ignored and 429s set the pace.
    """

    def __init__(self, allowance: Allowance) -> None:
        self.allowance = allowance
        self.bucket = TokenBucket()
        self.factor: int | None = 1
        """How many times the limit is allowed. None once the header has proved wrong."""
        self.used = 0.0
        self.largest_call = 0.0
        self._confirmed = False
        self._since = now()

    def confirm(self) -> None:
        if self.factor:
            self.factor, self._confirmed = 1, True

    def reported(self, allowance: Allowance, sent_at: float, share: float) -> None:
        self.allowance = allowance
        if self._confirmed or not self.factor or not self.largest_call:
            return
        left = allowance.remaining
        if left is not None and left + self.largest_call < _NEARLY_ALL_LEFT * allowance.limit:
            self.confirm()
        elif sent_at - self._since >= _CHECK_S:
            allowed = allowance.per_minute * share * self.factor * (now() - self._since) / 60
            if self.used >= _LEAST_USE_THAT_TESTS * allowed:
                self.factor = 2 if self.factor == 1 else None
            self.used, self._since = 0.0, now()


class HeaderLimits:
    """`overruled` are the things that the manifest sets a limit on."""

    def __init__(self, preset: str | None, overruled: set[Counted]) -> None:
        self._preset = preset
        self._overruled = overruled
        self._limits: dict[Counted, _Limit] = {}
        self._pace = RequestPace()
        # Limits on input or output alone count real tokens, so a call reserves the usual number.
        self._usual: dict[Counted, float] = {}

    def learn(self, headers: Mapping[str, str], sent_at: float, share: float) -> None:
        for counted, allowance in read_allowances(headers, self._preset).items():
            if counted in self._limits:
                self._limits[counted].reported(allowance, sent_at, share)
            elif counted not in self._overruled:
                self._limits[counted] = _Limit(allowance)

    async def wait(self, tokens: float, share: float) -> None:
        for counted, limit in list(self._limits.items()):
            if not limit.factor:
                continue
            per_second = limit.allowance.per_minute * limit.factor * share * _HEADROOM / 60
            if counted == "requests":
                amount = 1.0
                await self._pace.wait(per_second)
            else:
                amount = tokens if counted == "tokens" else self._usual.get(counted, 0.0)
                await limit.bucket.reserve(amount, per_second)
            limit.used += amount
            limit.largest_call = max(limit.largest_call, amount)

    def settle(self, refund: float, counted: Counted = "tokens") -> None:
        if limit := self._limits.get(counted):
            limit.used -= refund
            limit.bucket.settle(refund, limit.allowance.remaining)

    def answered(self, usage: Usage) -> None:
        if self._limits and usage.input_tokens is not None and usage.output_tokens is not None:
            fresh = usage.input_tokens - (usage.cached_input_tokens or 0)
            used: dict[Counted, int] = {"input_tokens": fresh, "output_tokens": usage.output_tokens}
            for counted, tokens in used.items():
                usual = self._usual.get(counted, tokens)
                self.settle(usual - tokens, counted)
                self._usual[counted] = usual + (tokens - usual) / 8

    def throttled(self) -> None:
        for limit in self._limits.values():
            limit.confirm()
