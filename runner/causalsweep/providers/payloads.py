"""Builds request bodies, and reads replies that may be of any shape."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import exp, inf, isfinite, log1p
from typing import Any

import orjson

from causalsweep.core.asking import Message, ToolCall
from causalsweep.manifest.models import ModelSettings
from causalsweep.providers.endpoint import Endpoint
from causalsweep.providers.types import Fault, Json, ToolSpec

TOP_LOGPROBS = 20
_DEEPEST_KEPT = 16
_DEEPEST_PARSED = 64

WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError)
"""What reading a payload raises when a field is missing or of the wrong type."""

DONE: Json = {"type": "[DONE]"}
"""Stands for the one event that is not JSON."""


def malformed(what: str = "the reply is not in the form that this API gives") -> Fault:
    return Fault("retry", what, maybe_billed=True)


def tool_use(calls: list[ToolCall], items: list[Json]) -> Json:
    """What a completion's `raw` keeps of a reply that calls tools."""
    if not calls or not all(isinstance(field, str) for call in calls for field in call):
        raise malformed("the reply says that it calls a tool, but holds no whole call")
    return {"tool_calls": list(map(list, calls)), "turn": _shallow(items, _DEEPEST_PARSED)}


def arguments_object(written: str) -> Json | None:
    """A tool call's arguments, if they are a JSON object that can be stored and sent again."""
    with suppress(orjson.JSONDecodeError):
        if isinstance(found := orjson.loads(written), dict):
            return found if found == _shallow(found, _DEEPEST_KEPT) else None
    return None


def sendable_arguments(written: str) -> str:
    """Servers refuse a conversation with broken arguments. The tool's error quotes them instead."""
    return "{}" if arguments_object(written) is None else written


def plain_message(message: Message) -> Json:
    """Providers refuse an empty turn."""
    is_blank = message.role == "assistant" and not message.text.strip()
    return {"role": message.role, "content": "(no reply)" if is_blank else message.text}


def described(tool: ToolSpec, schema_field: str) -> Json:
    description = {"description": tool.description} if tool.description else {}
    return {"name": tool.name, **description, schema_field: tool.parameters}


def parse(data: bytes) -> Json:
    """The JSON object in `data`. Raises a retry `Fault` if there is none."""
    try:
        payload = orjson.loads(data)
    except orjson.JSONDecodeError:
        payload = _parse_leniently(data)
    if isinstance(payload, list) and payload:
        payload = payload[0]  # Gemini wraps its errors in an array.
    if not isinstance(payload, dict):
        raise malformed("the reply is not a JSON object" if data.strip() else "the reply is blank")
    return payload


def _parse_leniently(data: bytes) -> Any:
    """Half a character or an odd number is no reason to buy a reply again."""
    text = data.decode("utf-8-sig", "replace")
    load = json.JSONDecoder(parse_constant=_finite, parse_float=_finite, parse_int=_whole).decode
    try:
        plain = json.dumps(_shallow(load(text), _DEEPEST_PARSED), ensure_ascii=False)
        return orjson.loads(plain.encode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def _finite(written: str) -> float | None:
    return value if isfinite(value := float(written)) else None


def _whole(written: str) -> int | None:
    return int(written) if len(written) < 19 else None


def _shallow(value: Any, depth: int) -> Any:
    if isinstance(value, dict):
        return {key: _shallow(item, depth - 1) for key, item in value.items()} if depth else None
    if isinstance(value, list):
        return [_shallow(item, depth - 1) for item in value] if depth else None
    return value


def section(payload: Mapping[str, Any], key: str) -> Json:
    """An optional object; empty if it is anything else."""
    value = payload.get(key)
    return value if isinstance(value, dict) else {}


def text_or_none(value: object) -> str | None:
    return value if isinstance(value, str) and value else None


def append_text(parts: list[str], piece: object) -> bool:
    """Add a delta to `parts`, and say whether it held anything."""
    if isinstance(piece, str):
        parts.append(piece)
    elif piece is not None:
        raise TypeError("a delta should be text")
    return bool(piece)


def number(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 1e12 else None


def tokens(value: Any) -> int | None:
    return int(value) if type(value) in (int, float) and 0 <= value < 2**31 else None


def picked(payload: Json, keys: Iterable[str]) -> Json:
    """The fields that are set, without any part that is nested too deep to be stored."""
    return {
        key: _shallow(payload[key], _DEEPEST_KEPT) for key in keys if payload.get(key) is not None
    }


def first_token_logprobs(positions: Any) -> dict[str, float] | None:
    """The likeliest first tokens. Distinct tokens that are spelt alike count as one."""
    if not isinstance(positions, list) or not positions or not isinstance(positions[0], dict):
        return None
    found: dict[str, float] = {}
    for entry in positions[0].get("top_logprobs") or positions[:1]:
        token, logprob = entry.get("token"), entry.get("logprob")
        if isinstance(token, str) and type(logprob) in (int, float) and logprob > -inf:
            low, high = sorted((found.get(token, -inf), logprob))
            found[token] = high + log1p(exp(low - high))
    return found or None


def with_shared_settings(body: Json, endpoint: Endpoint, model: ModelSettings) -> Json:
    """`body` with what every protocol spells alike: sampling, then the extra fields."""
    if model.temperature is not None:
        body["temperature"] = model.temperature
    if model.top_p is not None:
        body["top_p"] = model.top_p
    for extra in (endpoint.settings.extra_body, model.extra_body):
        if extra:
            body = _merged(body, extra)
    return body


def _merged(base: Json, extra: Json) -> Json:
    merged = dict(base)
    for key, value in extra.items():
        both_objects = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merged(merged[key], value) if both_objects else value
    return merged
