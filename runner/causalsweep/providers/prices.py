"""What a model's tokens cost. genai-prices is asked once, as it is too slow for every call."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from ipaddress import ip_address
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from causalsweep.manifest.models import ModelSettings, Price
from causalsweep.providers.endpoint import Endpoint
from causalsweep.providers.payloads import section, text_or_none, tokens
from causalsweep.providers.types import Json, Usage
from causalsweep.providers.wire import mark_for

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_BATCH_SHARE = 0.5
_WRITE_PREMIUM = 1.25  # wherever a prefix has to be marked
_HOUR_WRITE_PREMIUM = 2
_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".home.arpa")
_DAY_S = 24 * 3600


@dataclass(frozen=True, slots=True)
class Rates:
    """US dollars a token, from some time of day and above some size of prompt."""

    input: float
    output: float
    cached_input: float
    cache_write: float
    reasoning: float
    per_call: float = 0.0
    from_second: int = 0
    """Since midnight UTC."""
    above_tokens: int = -1


@dataclass(frozen=True, slots=True)
class Pricing:
    rates: tuple[Rates, ...]
    """Ordered by time of day, then by size of prompt. The last that applies is charged."""
    at_tier: Callable[[str], Pricing | None] | None = field(default=None, compare=False)
    """The prices of the service tier that served a call, which need not be the one asked for."""
    bounds: tuple[Rates, ...] = ()
    """Further rates that a call may meet, and that its worst case allows for."""

    def cost(self, usage: Usage, at: float | None = None, raw: Json | None = None) -> float | None:
        """Dollars for a call made at Unix time `at`, or now. None if its tokens are unknown.

        `raw` is the completion's, which names the tier and the cache writes that last an hour.
        """
        prompt, output = usage.input_tokens, usage.output_tokens
        if prompt is None or output is None:
            return 0.0 if self.worst_case(1, 1) == 0 else None
        raw = raw or {}
        tier = text_or_none(raw.get("service_tier"))
        served = (tier and self.at_tier and self.at_tier(tier)) or self
        second, rates = (time.time() if at is None else at) % _DAY_S, served.rates[0]
        for later in served.rates:
            if second >= later.from_second and prompt > later.above_tokens:
                rates = later
        writes = section(section(raw, "usage"), "cache_creation")
        cached = min(usage.cached_input_tokens or 0, prompt)
        written = min(usage.cache_write_tokens or 0, prompt - cached)
        for_an_hour = min(tokens(writes.get("ephemeral_1h_input_tokens")) or 0, written)
        reasoning = min(usage.reasoning_tokens or 0, output)
        return (
            (prompt - cached - written) * rates.input
            + cached * rates.cached_input
            + (written - for_an_hour) * rates.cache_write
            + for_an_hour * rates.input * _HOUR_WRITE_PREMIUM
            + (output - reasoning) * rates.output
            + reasoning * rates.reasoning
            + rates.per_call
        )

    def worst_case(self, input_tokens: int, output_tokens: int) -> float:
        """The most that a call of up to this size can cost, at any hour and however cached."""
        return max(
            input_tokens * max(rates.input, rates.cached_input, rates.cache_write)
            + output_tokens * max(rates.output, rates.reasoning)
            + rates.per_call
            for rates in (*self.rates, *self.bounds)
            if input_tokens > rates.above_tokens
        )


def price_of(endpoint: Endpoint, model: ModelSettings, *, batch: bool) -> Pricing | None:
    """The manifest's price, or else today's in genai-prices' bundled list. None if unknown."""
    extra = endpoint.settings.extra_body | model.extra_body
    pricing = _price(endpoint, model, extra, batch=batch)
    if pricing and section(extra, "cache_control").get("ttl") == "1h":
        hourly = (replace(r, cache_write=r.input * _HOUR_WRITE_PREMIUM) for r in pricing.rates)
        return replace(pricing, bounds=(*pricing.bounds, *hourly))
    return pricing


def _price(endpoint: Endpoint, model: ModelSettings, extra: Json, *, batch: bool) -> Pricing | None:
    if model.price is not None:
        premium = _WRITE_PREMIUM if mark_for(endpoint, model) else 1
        return _flat(model.price, _BATCH_SHARE if batch else 1, premium)
    if endpoint.quirks.free or is_own_server(endpoint):
        return _flat(Price(input=0, output=0), 1)
    if (provider := endpoint.quirks.price_provider) is None:
        return None
    names = (model.id, model.id + endpoint.quirks.price_suffix)
    name = next((name for name in names if _listed(provider, name)), model.id)
    if batch:
        return _listed(provider, name, processing="batch")
    at_tier = partial(_listed, provider, name, speed=str(extra.get("speed", "standard")))
    asked, usual = at_tier(str(extra.get("service_tier", model.service_tier))), at_tier("default")
    return asked and usual and replace(asked, at_tier=at_tier, bounds=usual.rates)


def is_own_server(endpoint: Endpoint) -> bool:
    """Whether it has the preset of a server that users run, or none and a private address."""
    address = (endpoint.quirks.base_url or "") if endpoint.preset else endpoint.base_url
    host = urlsplit(address).hostname or ""
    try:
        return not ip_address(host).is_global
    except ValueError:
        return bool(host) and ("." not in host or host.endswith(_PRIVATE_DOMAINS))


def _flat(price: Price, share: float, write_premium: float = 1) -> Pricing:
    cached = price.input if price.cached_input is None else price.cached_input
    prompt, output, cached = (share * rate / 1e6 for rate in (price.input, price.output, cached))
    return Pricing((Rates(prompt, output, cached, write_premium * prompt, reasoning=output),))


@lru_cache(maxsize=1024)
def _listed(provider_id: str, model_id: str, tier: str = "", **context: str) -> Pricing | None:
    from genai_prices.data_snapshot import get_snapshot

    try:
        provider, info = get_snapshot().find_provider_model(model_id, None, provider_id, None)
    except LookupError:
        return None
    context |= {"service_tier": tier} if tier else {}
    # A model borrowed from another provider's list does not share that provider's discounts.
    variants = context if any(info is own for own in provider.models) else {}
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    rates: list[Rates] = []
    for second in _changes_of_price(info):
        moment = midnight + timedelta(seconds=second)
        price = info.get_prices(moment, variants)
        if price.input_mtok is None and not model_id.endswith(":free"):
            return None
        lacks_batch_price = "processing" in context and price == info.get_prices(moment)
        rates += _tiers(price, second, _BATCH_SHARE if lacks_batch_price else 1)
    return Pricing(tuple(rates))


def _changes_of_price(info: ModelInfo) -> list[int]:
    """The seconds of the UTC day at which a price may start."""
    from genai_prices.types import TimeOfDateConstraint

    seconds = {0}
    for conditional in info.prices if isinstance(info.prices, list) else ():
        if isinstance(hours := conditional.constraint, TimeOfDateConstraint):
            for edge in (hours.start_time, hours.end_time):
                local = timedelta(hours=edge.hour, minutes=edge.minute, seconds=edge.second)
                seconds.add((local - (edge.utcoffset() or timedelta())).seconds)
    return sorted(seconds)


def _tiers(price: ModelPrice, second: int, share: float) -> list[Rates]:
    from genai_prices.types import TieredPrices

    def rate(key: str, above: int, otherwise: float = 0.0, per: float = 1e6) -> float:
        listed = getattr(price, key)
        if isinstance(listed, TieredPrices):
            reached = [tier.price for tier in listed.tiers if tier.start <= above]
            listed = reached[-1] if reached else listed.base
        return otherwise if listed is None else share * float(listed) / per

    def rates(above: int) -> Rates:
        prompt, output = rate("input_mtok", above), rate("output_mtok", above)
        return Rates(
            prompt,
            output,
            cached_input=rate("cache_read_mtok", above, prompt),
            cache_write=rate("cache_write_mtok", above, prompt),
            reasoning=rate("output_reasoning_mtok", above, output),
            per_call=rate("requests_kcount", above, per=1e3),
            from_second=second,
            above_tokens=above,
        )

    tiered = [listed for listed in vars(price).values() if isinstance(listed, TieredPrices)]
    starts = {tier.start for listed in tiered for tier in listed.tiers}
    return [rates(above) for above in sorted({-1, *starts})]
