"""Anthropic Messages."""

import re

import orjson

from causalsweep.core.asking import Message, Schema, ToolCall, ToolResult
from causalsweep.core.errors import InputError
from causalsweep.manifest.models import ModelSettings
from causalsweep.providers import payloads
from causalsweep.providers.endpoint import Endpoint, Preset
from causalsweep.providers.types import Completion, Finish, Json, Question, Usage

_FINISHES: dict[str, Finish] = {
    "max_tokens": "truncated",
    "length": "truncated",
    "model_context_window_exceeded": "truncated",
    "pause_turn": "truncated",
    "refusal": "refused",
}
_THINKS_BETWEEN_TOOLS = re.compile("claude-sonnet-5[-.]5")
_TEXTS = ("text", "thinking")
_STREAMED = {
    "text": ("text", "text"),
    "thinking": ("thinking", "thinking"),
    "signature": ("thinking", "signature"),
    "partial_json": ("tool_use", "input"),
}
"""For each field of a delta, the type of its block and the block's field that it adds to."""
_UNSUPPORTED_BOUNDS = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minLength", "maxLength", "minItems", "maxItems", "uniqueItems"}
)


def encode(endpoint: Endpoint, model: ModelSettings, question: Question) -> Json:
    if question.logprobs:
        raise InputError(
            f"model {model.label!r}: the Anthropic API gives no log-probabilities. "
            "Choose a strategy that needs none, or another model."
        )
    cap = question.max_tokens or model.max_tokens[0]
    body: Json = {"model": model.id, "messages": _messages(question), "max_tokens": cap}
    if question.system:
        body["system"] = question.system
    if question.tools:
        body["tools"] = [payloads.described(tool, "input_schema") for tool in question.tools]
        body |= {} if question.rounds_left else {"tool_choice": {"type": "none"}}
    if model.reasoning_effort == "none":
        least = "between_tools" if _THINKS_BETWEEN_TOOLS.search(model.id) else "disabled"
        body["thinking"] = {"type": least}
    elif model.reasoning_effort is not None:
        body["thinking"] = {"type": "adaptive"}
        body["output_config"] = {"effort": model.reasoning_effort}
    if model.thinking_budget is not None:
        body["thinking"] = {"type": "enabled", "budget_tokens": model.thinking_budget}
    if question.schema is not None:
        form = {"type": "json_schema", "schema": _without_bounds(question.schema)}
        body.setdefault("output_config", {})["format"] = form
    return payloads.with_shared_settings(body, endpoint, model)


def _messages(question: Question) -> list[Json]:
    if question.is_one_message:
        return [{"role": "user", "content": question.prompt}]
    messages = []
    for turn in question.turns:
        if isinstance(turn, Message):
            messages.append(payloads.plain_message(turn))
        else:
            messages.append({"role": "assistant", "content": list(turn.items)})
            messages.append({"role": "user", "content": list(map(_result, turn.results))})
    return messages


def _result(result: ToolResult) -> Json:
    block = {"type": "tool_result", "tool_use_id": result.call.id, "content": result.text}
    return block | ({"is_error": True} if result.failed else {})


def _without_bounds(schema: Schema) -> Json:
    kept = {key: value for key, value in schema.items() if key not in _UNSUPPORTED_BOUNDS}
    for key in kept.keys() & {"properties", "$defs"}:
        kept[key] = {name: _without_bounds(inner) for name, inner in kept[key].items()}
    for key in kept.keys() & {"anyOf", "allOf"}:
        kept[key] = [_without_bounds(inner) for inner in kept[key]]
    if "items" in kept:
        kept["items"] = _without_bounds(kept["items"])
    return kept


def read(payload: Json) -> Completion:
    reason = (payload.get("stop_reason") or "").lower()
    if reason == "schema_enforcement_failed":
        raise payloads.malformed("the provider could not hold the reply to its schema")
    blocks = [] if payload["content"] is None else payload["content"]
    if not isinstance(blocks, list):
        raise TypeError("content should be a list")
    thoughts = [block["thinking"] for block in blocks if block["type"] == "thinking"]
    finish = _FINISHES.get(reason, "ok")
    raw = payloads.picked(payload, ("usage", "stop_reason", "stop_details"))
    if finish == "ok" and (reason == "tool_use" or any(b["type"] == "tool_use" for b in blocks)):
        raw |= _tool_use(blocks)
    return Completion(
        "".join([block["text"] for block in blocks if block["type"] == "text"]),
        finish,
        served_model=payloads.text_or_none(payload.get("model")),
        reasoning="".join(thoughts) or None,
        raw=raw,
    )


def _tool_use(blocks: list[Json]) -> Json:
    """Every block goes back as it came, except blank text, which the API refuses."""
    calls, sent_back = [], []
    for block in blocks:
        if block["type"] == "tool_use":
            given = block["input"]  # text, if it was streamed
            written = given if isinstance(given, str) else orjson.dumps(given).decode()
            if (arguments := payloads.arguments_object(written)) is not None:
                written = orjson.dumps(arguments).decode()
            calls.append(ToolCall(block["id"], block["name"], written))
            block = block | {"input": arguments or {}}
        if block["type"] != "text" or block["text"].strip():
            sent_back.append({key: value for key, value in block.items() if value is not None})
    return payloads.tool_use(calls, sent_back)


def usage_in(usage: Json, quirks: Preset) -> Usage:
    fresh = payloads.tokens(usage.get("input_tokens"))
    cached = payloads.tokens(usage.get("cache_read_input_tokens"))
    written = payloads.tokens(usage.get("cache_creation_input_tokens"))
    return Usage(
        None if fresh is None else fresh + (cached or 0) + (written or 0),
        payloads.tokens(usage.get("output_tokens")),
        payloads.tokens(payloads.section(usage, "output_tokens_details").get("thinking_tokens")),
        cached,
        written,
    )


class Events:
    def __init__(self) -> None:
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: list[tuple[Json, dict[str, list[str]]]] = []
        """Each block as it began, and the pieces of each of its fields."""
        self._positions: dict[int | None, int] = {}
        self._stopped = False

    def take(self, event: Json) -> bool:
        match event.get("type"):
            case "message_start":
                self._message |= event["message"]
                self._usage |= payloads.section(self._message, "usage")
            case "content_block_start":
                self._begin(event.get("index"), event["content_block"])
                return self._add(event.get("index"), event["content_block"])
            case "content_block_delta":
                return self._add(event.get("index"), event["delta"])
            case "message_delta":
                self._message |= event["delta"]
                totals = payloads.section(event, "usage")
                self._usage |= payloads.picked(totals, totals)
            case "message_stop":
                self._stopped = True
        return False

    def _begin(self, index: int | None, block: Json) -> None:
        self._positions[index] = len(self._blocks)
        kind = block.get("type")
        self._blocks.append(({kind: "", **block} if kind in _TEXTS else block, {}))

    def _add(self, index: int | None, piece: Json) -> bool:
        added = False
        for name, (kind, field) in _STREAMED.items():
            if not piece.get(name):
                continue
            place = self._positions.get(index)
            # Some gateways announce no block, or send text under the index of the thinking.
            if place is None or (name in _TEXTS and self._blocks[place][0].get("type") != kind):
                self._begin(index, {"type": kind})
            pieces = self._blocks[self._positions[index]][1]
            added |= payloads.append_text(pieces.setdefault(field, []), piece[name])
        return added

    def payload(self) -> Json | None:
        if not (self._stopped and self._message.get("stop_reason")):
            return None
        blocks = [
            block | {field: "".join(parts) for field, parts in pieces.items()}
            for block, pieces in self._blocks
        ]
        return self._message | {"content": blocks, "usage": self._usage}
