"""Pacing by the limits that a model's response headers report."""

from collections.abc import Callable, Mapping

from causalsweep.engine.limits.pacing import RequestPace, TokenBucket, now
from causalsweep.providers.presets import read_allowances
from causalsweep.providers.types import Allowance, Counted, Usage

_HEADROOM = 0.99
_CHECK_S = 10.0
_LEAST_USE_THAT_TESTS = 0.7
_NEARLY_ALL_LEFT = 0.9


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
    """`overruled` are the things that the manifest sets a limit on. `share` gives our part."""

    def __init__(
        self, preset: str | None, overruled: set[Counted], share: Callable[[], float]
    ) -> None:
        self._preset = preset
        self._overruled = overruled
        self._share = share
        self._limits: dict[Counted, _Limit] = {}
        self._pace = RequestPace()
        # Limits on input or output alone count real tokens, so a call reserves the usual number.
        self._usual: dict[Counted, float] = {}

    def learn(self, headers: Mapping[str, str], sent_at: float) -> None:
        for counted, allowance in read_allowances(headers, self._preset).items():
            if counted in self._limits:
                self._limits[counted].reported(allowance, sent_at, self._share())
            elif counted not in self._overruled:
                self._limits[counted] = _Limit(allowance)

    async def wait(self, tokens: float) -> None:
        for counted, limit in list(self._limits.items()):
            if not limit.factor:
                continue
            per_second = limit.allowance.per_minute * limit.factor * self._share() * _HEADROOM / 60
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
            self._count("input_tokens", usage.input_tokens - (usage.cached_input_tokens or 0))
            self._count("output_tokens", usage.output_tokens)

    def throttled(self) -> None:
        for limit in self._limits.values():
            limit.confirm()

    def _count(self, counted: Counted, tokens: int) -> None:
        usual = self._usual.get(counted, tokens)
        self.settle(usual - tokens, counted)
        self._usual[counted] = usual + (tokens - usual) / 8
