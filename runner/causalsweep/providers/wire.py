"""The one interface behind which the three protocols sit, and what a request gains when it is sent.

It gains marks for the prompt cache, a tier and a wish for summaries. None of that changes the
answer, so none of it is in the request that is stored and keyed.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from causalsweep.manifest.models import Api, ModelSettings
from causalsweep.providers import chat, messages, responses
from causalsweep.providers.endpoint import Endpoint, Preset
from causalsweep.providers.faults import reply_or_raise
from causalsweep.providers.payloads import DONE, WRONG_SHAPE, malformed, number, parse, section
from causalsweep.providers.types import Completion, Fault, Json, Question, Usage

Assembler = chat.Events | responses.Events | messages.Events
"""Rebuilds, from one protocol's events, the payload that an unstreamed call would get: None until
the terminal event has come. `take` says whether an event carried text or reasoning."""

_LEAST_CHARACTERS = 1500  # no provider that charges for a write caches under 512 tokens
_MARKS: dict[str, Json] = {
    "cache_control": {"type": "ephemeral"},
    "prompt_cache_breakpoint": {"mode": "explicit"},
}

_THINKS_UNASKED = re.compile(r"claude-[a-z]+-[5-9]\b")


class StreamReader:
    def __init__(self, assembler: Assembler, decode: Callable[[Json], Completion]) -> None:
        self._assembler = assembler
        self._decode = decode
        self._partial_line = bytearray()
        self._data: list[bytes] = []
        self._other_lines: list[bytes] = []
        self._has_events = False
        self._has_text = False
        self._from_error: Completion | None = None

    @property
    def ended(self) -> bool:
        """Whether the terminal event has come."""
        return self._assembler.payload() is not None

    def feed(self, chunk: bytes) -> bool:
        """Whether any text or reasoning has arrived yet. Raises `Fault` on an error event."""
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0], self._partial_line = bytes(self._partial_line) + lines[0], bytearray()
        self._partial_line += rest
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif line in (b"", b"\r"):
                data, self._data = b"\n".join(self._data).strip(), []
                if data:
                    self._read_event(DONE if data == b"[DONE]" else parse(data))
            elif not self._has_events and not line.startswith(b":"):
                self._other_lines.append(line)
        return self._has_text

    def finish(self) -> Completion:
        """The whole reply. Raises `Fault` if the stream stopped before its terminal event."""
        try:
            self.feed(b"\n\n")
        except Fault:
            if not self.ended:  # half of the usage event is no reason to buy the reply again
                raise
        if self._from_error is not None:
            return self._from_error
        if not self._has_events:
            # Some servers ignore `stream`, and others send an error as plain JSON.
            return self._decode(parse(b"\n".join(self._other_lines)))
        if (payload := self._assembler.payload()) is None:
            raise malformed("the stream ended before the reply did")
        return self._decode(payload)

    def _read_event(self, event: Json) -> None:
        self._has_events = True
        try:
            if event.get("error") or event.get("type") == "error":
                self._from_error = self._decode(event | {"error": event.get("error") or event})
            elif self._assembler.take(event):
                self._has_text = True
        except WRONG_SHAPE as error:
            raise malformed("the stream has an event that this API does not give") from error
        except Fault as fault:
            fault.maybe_billed |= self._has_text
            raise


@dataclass(frozen=True, slots=True)
class Wire:
    encode: Callable[[Endpoint, ModelSettings, Question], Json]
    """The request's body. It keys the cache, so it says nothing of how it is delivered."""
    read: Callable[[Json], Completion]
    """All but what was billed. May raise any of `WRONG_SHAPE`."""
    usage: Callable[[Json, Preset], Usage]
    assembler: Callable[[], Assembler]
    stream_fields: Json = field(default_factory=dict)

    def streamed(self, body: Json, *, options: bool = True) -> Json:
        """A copy of `body` that asks for a stream."""
        return body | {"stream": True} | (self.stream_fields if options else {})

    def decode(self, endpoint: Endpoint, payload: Json) -> Completion:
        """The reply in an HTTP 200 body. Raises `Fault` if there is none."""
        try:
            completion = reply_or_raise(payload) if payload.get("error") else self.read(payload)
            billed = section(payload, "usage")  # also given beside an error
            usage = self.usage(billed, endpoint.quirks)
        except WRONG_SHAPE as error:
            raise malformed() from error
        if usage.input_tokens == usage.output_tokens == 0:
            usage = Usage()  # a gateway's way to say "not counted"
        cost = number(billed.get("cost")) if endpoint.quirks.reports_cost else None
        if cost is not None and billed.get("is_byok"):  # then `cost` is only the router's fee
            upstream = number(section(billed, "cost_details").get("upstream_inference_cost"))
            cost = None if upstream is None else cost + upstream
        completion.usage, completion.cost_usd = usage, cost
        return completion

    def stream_reader(self, endpoint: Endpoint) -> StreamReader:
        """A fresh reader for one streamed reply."""
        return StreamReader(self.assembler(), partial(self.decode, endpoint))


_WIRES: Mapping[Api, Wire] = {
    "openai": Wire(chat.encode, chat.read, chat.usage_in, chat.Events, chat.STREAM_FIELDS),
    "responses": Wire(responses.encode, responses.read, responses.usage_in, responses.Events),
    "anthropic": Wire(messages.encode, messages.read, messages.usage_in, messages.Events),
}


def wire_for(endpoint: Endpoint) -> Wire:
    return _WIRES[endpoint.api]


def mark_cut_off(request: Json, completion: Completion) -> Completion:
    """llama.cpp calls a reply that hit its cap "completed". Only the request gives that away."""
    cap = request.get("max_output_tokens")
    if cap is not None and completion.finish == "ok" and completion.usage.output_tokens == cap:
        return replace(completion, finish="truncated")
    return completion


@dataclass(frozen=True, slots=True)
class PromptCache:
    """How to ask for one model. With neither a mark nor a key, the provider caches unasked."""

    mark: str | None
    """The field that says, on a block of text, that the prefix ends with it."""
    takes_key: bool

    def marked(self, request: Json, question: Question) -> Json:
        """A copy of the request, for a question that `has_prefix`."""
        body, prefix = dict(request), question.prefix
        if self.takes_key:
            body.setdefault("prompt_cache_key", _key(question.system, prefix))
        if self.mark:
            kind = "text" if "messages" in body else "input_text"
            blocks = [
                {"type": kind, "text": prefix, self.mark: _MARKS[self.mark]},
                {"type": kind, "text": question.prompt[len(prefix) :]},
            ]
            message = {"role": "user", "content": blocks}
            if "messages" in body:
                body["messages"] = [*body["messages"][:-1], message]
            else:
                body["input"] = [message]
        return body


def has_prefix(question: Question) -> bool:
    """Whether it has one that can be cached. Anthropic takes no block that is blank."""
    prefix = question.prefix
    return (
        len(prefix) + len(question.system or "") >= _LEAST_CHARACTERS
        and question.is_one_message
        and bool(prefix.strip() and question.prompt[len(prefix) :].strip())
    )


def prefix_id(question: Question) -> int:
    """Equal for questions that share an entry of the provider's cache."""
    return hash((question.system, question.prefix, repr(question.schema)))


def mark_for(endpoint: Endpoint, model: ModelSettings) -> str | None:
    if endpoint.quirks.free:
        return None
    if endpoint.api == "anthropic":
        return "cache_control"
    marks = endpoint.quirks.cache_marks.items()
    return next((mark for mark, ids in marks if re.match(ids, model.id)), None)


def prompt_cache_for(endpoint: Endpoint, model: ModelSettings) -> PromptCache | None:
    """None if the provider is not known to cache prompts, or the manifest turns it off."""
    how, wanted = endpoint.quirks.prompt_cache, endpoint.settings.prompt_cache
    mark = mark_for(endpoint, model)
    if not ((mark or how) if wanted is None else wanted):
        return None
    return PromptCache(mark, takes_key=endpoint.api != "anthropic" and how != "unasked")


@lru_cache(maxsize=64)
def _key(system: str | None, prefix: str) -> str:
    return hashlib.sha256(f"{system or ''}\0{prefix}".encode()).hexdigest()[:32]


def delivered(
    endpoint: Endpoint,
    model: ModelSettings,
    cache: PromptCache | None,
    request: Json,
    question: Question,
    *,
    batch: bool,
) -> Json:
    """The body that is sent for a request. What the user set in `extra_body` stands."""
    body = request
    if cache and question.prefix and has_prefix(question):
        body = cache.marked(request, question)
    added: Json = {"service_tier": model.service_tier} if model.service_tier else {}
    # A tool's round is read again by the next, unless that comes hours later in another batch.
    is_read_again = cache is not None and bool(question.tools) and not batch
    match mark_for(endpoint, model):
        case "cache_control" if is_read_again:
            added["cache_control"] = {"type": "ephemeral"}
        case "prompt_cache_breakpoint" if not is_read_again:
            added["prompt_cache_options"] = {"mode": "explicit"}  # or all is written, at a premium
    # OpenAI refuses summaries to some accounts, and a batch would find that out a day later.
    asks = endpoint.quirks.gives_summaries and (endpoint.api == "anthropic" or not batch)
    if asks and endpoint.api == "anthropic":
        unasked = {"type": "adaptive"} if _THINKS_UNASKED.match(model.id) else {}
        if (thinking := section(body, "thinking") or unasked).get("type") == "adaptive":
            body = body | {"thinking": {"display": "summarized"} | thinking}
    elif asks and "input" in body and section(body, "reasoning").get("effort", "none") != "none":
        body = body | {"reasoning": {"summary": "auto"} | body["reasoning"]}
    return added | body if added else body


def without_summary(body: Json) -> Json:
    if "summary" not in section(body, "reasoning"):
        return body
    return body | {"reasoning": {k: v for k, v in body["reasoning"].items() if k != "summary"}}
