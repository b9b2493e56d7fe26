"""What the engine and the wire protocols pass to each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import orjson

from causalsweep.core.asking import Message, Schema, ToolCall, ToolRound, Turn, texts_of

Json = dict[str, Any]
Finish = Literal["ok", "truncated", "refused", "too_long"]

CHARACTERS_PER_TOKEN = 3.5


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json
    """A JSON schema."""


# Every call makes the next three, and a frozen dataclass takes three times as long to make.
@dataclass(slots=True)
class Question:
    prompt: str
    """The user's last message."""
    max_tokens: int | None = None
    schema: Schema | None = None
    logprobs: bool = False
    """Ask for a one-token reply (or the shortest allowed) and its likeliest first tokens."""
    system: str | None = None
    """None stands for the model's own, and an empty string for none."""
    earlier: tuple[Turn, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    rounds: tuple[ToolRound, ...] = ()
    """The tool calls that the model has made since the prompt."""
    rounds_left: int = 0
    """At 0, the model may not call the tools again."""
    prefix: str = ""
    """The start of `prompt` that other calls share. It is no part of the request."""

    @property
    def turns(self) -> tuple[Turn, ...]:
        return (*self.earlier, Message("user", self.prompt), *self.rounds)

    @property
    def is_one_message(self) -> bool:
        return not (self.earlier or self.rounds)

    @property
    def text(self) -> str:
        """All that the model reads, apart from a schema and its own reasoning."""
        if not (self.system or self.earlier or self.tools):
            return self.prompt
        tools = orjson.dumps(self.tools).decode() if self.tools else ""
        return "".join([self.system or "", tools, *(t for u in self.turns for t in texts_of(u))])


@dataclass  # orjson is slow on slots
class Usage:
    """Input includes the cached and cache-write tokens; output includes reasoning."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None


@dataclass  # orjson is slow on slots
class Completion:
    text: str
    finish: Finish
    usage: Usage = field(default_factory=Usage)
    served_model: str | None = None
    reasoning: str | None = None
    logprobs: Mapping[str, float] | None = None
    cost_usd: float | None = None
    """The provider's own figure."""
    raw: Json = field(default_factory=dict)
    """The provider's usage block and finish reason as sent, and any fingerprint or host.

    A reply that calls tools also has `tool_calls`, and `turn`: the items to send back.
    """

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [ToolCall(*call) for call in self.raw.get("tool_calls", ())]

    @property
    def came_as_error(self) -> bool:
        """Whether it stands for an error, with no text, usage or model to show that a model ran."""
        return not (self.finish == "ok" or self.text or self.served_model or self.usage != Usage())

    @property
    def is_provisional(self) -> bool:
        """Whether it stands for an error that may pass, so that a later run asks again."""
        return self.came_as_error and (self.finish == "refused" or "cap_too_high" in self.raw)


FaultKind = Literal["retry", "throttled", "rejected", "stop_model", "stop_provider"]


class Fault(Exception):
    """An attempt that gave no reply. `kind` says what to do; `rejected` fails this call alone."""

    def __init__(
        self,
        kind: FaultKind,
        message: str,
        *,
        retry_after: float | None = None,
        maybe_billed: bool = False,
        crowded: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.maybe_billed = maybe_billed
        self.crowded = crowded
        """Throttled for too many calls at once, whatever their rate."""


class BadKey(Fault):
    """The provider does not accept the API key."""


class Forbidden(Fault):
    """An HTTP 403 that doesn't say whether it is about the prompt, the model or the key."""


class NoSummaries(Fault):
    """The account may not ask for summaries of the model's reasoning."""


Counted = Literal["requests", "tokens", "input_tokens", "output_tokens"]


@dataclass(frozen=True, slots=True)
class Allowance:
    """What a response's headers say about one limit."""

    per_minute: float
    limit: float
    """For the header's own period, as is `remaining`."""
    remaining: float | None = None


@dataclass(frozen=True, slots=True)
class BatchState:
    id: str
    ended: bool
    result_urls: tuple[str, ...] = ()
    """Where the JSONL results are, once ended. Always under the endpoint's own base URL."""
    error: str | None = None
    """Why the batch as a whole was turned down."""
