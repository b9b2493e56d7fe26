"""A model at an endpoint: its requests, their cost, and its part of the engine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import orjson

from causalsweep.core.asking import ToolRound
from causalsweep.core.events import Events, Tally
from causalsweep.engine.waiting import Stop
from causalsweep.manifest.models import ModelSettings
from causalsweep.manifest.secrets import withheld_identity
from causalsweep.providers.endpoint import LEAST_RESPONSES_CAP, Endpoint
from causalsweep.providers.prices import Pricing
from causalsweep.providers.types import Completion, Fault, Json, Question
from causalsweep.providers.wire import PromptCache, delivered, has_prefix, wire_for
from causalsweep.store.replies import Effort, StoredReply, cache_key

ASSUMED_CAP = 8000
"""Stands in for `max_tokens` in estimates, where a model has none."""
_FRAMING_TOKENS = 32
_SCHEMA_FRAMING_TOKENS = 400
_TOOLS_FRAMING_TOKENS = 800  # providers add instructions of their own


class Call(NamedTuple):
    question: Question
    request: Json
    key: bytes
    repeat: int
    sample: int | str
    target: "Target"

    def answered(
        self, invocation: str, at: float, cost: float | None, completion: Completion, effort: Effort
    ) -> StoredReply:
        place = self.key, self.target.identity, self.target.model.id
        return StoredReply(*place, invocation, at, cost, self.request, completion, effort)


@dataclass(frozen=True, slots=True)
class Target:
    model: ModelSettings
    endpoint: Endpoint
    secret_identity: str
    """The endpoint's part of the cache key. It holds the query and the headers' values."""
    batch: bool
    list_price: Pricing | None
    batch_price: Pricing | None
    prompt_cache: PromptCache | None = None
    earlier_caps: tuple[int, ...] = ()
    """Other values of `max_tokens`, within ours, that the cache may hold finished replies for."""

    @property
    def identity(self) -> str:
        """The endpoint as it is stored."""
        return withheld_identity(self.secret_identity)

    @property
    def pricing(self) -> Pricing | None:
        return self.batch_price if self.batch else self.list_price

    @property
    def is_paid(self) -> bool:
        return self.pricing is not None and self.pricing.worst_case(1, 1) > 0

    @property
    def concurrency(self) -> int | None:
        """The lower of the manifest's bounds on the model and on its provider."""
        bounds = self.model.concurrency, self.endpoint.settings.concurrency
        return min(filter(None, bounds), default=None)

    def call(self, question: Question, repeat: int, sample: int | str) -> Call:
        if self.model.system and question.system is None:
            question = replace(question, system=self.model.system)
        endpoint = self.endpoint.asking(self.model, question)
        request = wire_for(endpoint).encode(endpoint, self.model, question)
        key = cache_key(self.secret_identity, request, repeat, sample)
        return Call(question, request, key, repeat, sample, self)

    def earlier_keys(self, call: Call) -> Iterator[bytes]:
        """The call's keys under `earlier_caps`. A reply that finished there answers it too."""
        for cap in () if call.question.logprobs else self.earlier_caps:
            yield self.call(replace(call.question, max_tokens=cap), call.repeat, call.sample).key

    def caches_prefix(self, question: Question) -> bool:
        return bool(self.prompt_cache) and not self.batch and has_prefix(question)

    def body(self, call: Call) -> Json:
        """What is sent for the call."""
        asked = (call.request, call.question)
        return delivered(self.endpoint, self.model, self.prompt_cache, *asked, batch=self.batch)

    def worst_case(self, question: Question) -> float:
        """The most that the call can cost in dollars, or 0 if its price is unknown."""
        pricing, cap = self.pricing, output_cap(question) or ASSUMED_CAP
        if pricing is None:
            return 0.0
        # No tokenizer makes more tokens than bytes.
        tokens = len(question.text.encode()) + _FRAMING_TOKENS * (2 if question.system else 1)
        for turn in (*question.earlier, *question.rounds):
            if isinstance(turn, ToolRound):
                tokens += len(orjson.dumps(turn.items)) + _FRAMING_TOKENS * len(turn.results)
            else:
                tokens += len((turn.reasoning or "").encode()) + _FRAMING_TOKENS
        if question.tools:
            tokens += _TOOLS_FRAMING_TOKENS
        if question.schema:
            tokens += len(orjson.dumps(question.schema)) + _SCHEMA_FRAMING_TOKENS
        return pricing.worst_case(tokens, cap)

    def cost(self, completion: Completion, *, batch: bool, at: float | None = None) -> float | None:
        if completion.cost_usd is not None:
            return completion.cost_usd
        pricing = self.batch_price if batch else self.list_price
        return pricing.cost(completion.usage, at, completion.raw) if pricing else None

    def stored_cost(self, reply: StoredReply) -> float | None:
        """What the reply cost when it was bought, unless the manifest's price corrects that."""
        if reply.cost_usd is not None and self.model.price is None:
            return reply.cost_usd
        return self.cost(reply.completion, batch=reply.effort.batch, at=reply.finished_at)

    def saved(self, reply: StoredReply) -> float | None:
        """The dollars that the provider's prompt cache took off the reply's price, or added."""
        pricing = self.batch_price if reply.effort.batch else self.list_price
        if pricing is None:
            return None
        usage = reply.completion.usage
        plain = replace(usage, cached_input_tokens=None, cache_write_tokens=None)
        at, raw = reply.finished_at, reply.completion.raw
        without, paid = pricing.cost(plain, at, raw), pricing.cost(usage, at, raw)
        return None if without is None or paid is None else without - paid


def output_cap(question: Question) -> int | None:
    return LEAST_RESPONSES_CAP if question.logprobs else question.max_tokens


@dataclass(frozen=True, slots=True)
class ModelContext:
    """What every way of buying replies from one model shares."""

    target: Target
    stop: Stop
    tally: Tally
    events: Events
    halt: Callable[[Fault], None]
    """Stops the model, or its whole provider, as the fault's kind says."""
    halt_all: Callable[[str], None]
