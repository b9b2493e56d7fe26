"""Decides what a provider's error means: try again, slow down, give up the call, or stop."""

import html
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any, cast

import orjson

from causalsweep.core.text import printable
from causalsweep.providers.allowances import header_number
from causalsweep.providers.error_rules import (
    MOST_BYTES_READ,
    implied_status,
    rule_for,
    searched_text,
)
from causalsweep.providers.payloads import parse, section, text_or_none
from causalsweep.providers.types import (
    BadKey,
    Completion,
    Fault,
    FaultKind,
    Forbidden,
    Json,
    NoSummaries,
    Usage,
)

_LONGEST_MESSAGE = 300
_LONGEST_WAIT_S = 24 * 3600
_GATEWAY_TIMEOUTS = (504, 524)
_CROWDED = re.compile("concurren|in[-_ ]flight|parallel|simultaneous")
_CONTEXT_TOKENS = re.compile(r"context length (?:is|of) (?:only )?(\d{1,9})|\d \+ \d+ > (\d{1,9})")
_PROMPT_TOKENS = re.compile(
    r"\b(\d{1,9}) (?:in (?:the|your) (?:messages|prompt)|input tokens|of text input)"
    r"|context limit: (\d{1,9}) \+"
)
_SPECIAL_FAULTS: Mapping[str, tuple[type[Fault], FaultKind]] = {
    "bad_key": (BadKey, "stop_provider"),
    "forbidden": (Forbidden, "rejected"),
    "no_summaries": (NoSummaries, "stop_model"),
}


def classify(status: int, headers: Mapping[str, str], body: bytes) -> Fault | Completion:
    """What a response other than HTTP 200 means. Some errors stand for a refusal or a cut-off."""
    headers = {name.lower(): value for name, value in headers.items()}
    try:
        error = _error_in(parse(body))
    except Fault:
        error = {"message": _page_text(body)}
    maybe_billed = status in _GATEWAY_TIMEOUTS or status < 300
    return _judge(status, f"HTTP {status}", error, headers, maybe_billed)


def classify_embedded(payload: Json, *, maybe_billed: bool = True) -> Fault | Completion:
    """What an error means that came inside HTTP 200, a stream or a batch's results."""
    error = _error_in(payload)
    return _judge(implied_status(error), "error in the reply", error, {}, maybe_billed)


def reply_or_raise(payload: Json) -> Completion:
    """The refusal or cut-off that an embedded error stands for. Raises any other as a fault."""
    outcome = classify_embedded(payload)
    if isinstance(outcome, Fault):
        raise outcome
    return outcome


def _judge(
    status: int, source: str, error: Json, headers: Mapping[str, str], maybe_billed: bool
) -> Fault | Completion:
    said = searched_text(error)
    rule = rule_for(status, error, said)
    # The provider's words are not kept: they could echo the key, and replies are stored.
    if rule.then == "truncated":
        return Completion("", "truncated", Usage(), raw={"finish_reason": "length"})
    if rule.then == "too_long":
        blame = {"cap_too_high": True} if _prompt_alone_fits(said) else {}
        return Completion("", "too_long", Usage(), cost_usd=0.0, raw=blame)
    if rule.then in ("refused", "flagged"):
        raw = {"finish_reason": "content_filter", "worth_retrying": rule.then == "flagged"}
        return Completion("", "refused", Usage(), cost_usd=None if maybe_billed else 0.0, raw=raw)
    fault_type, kind = _SPECIAL_FAULTS.get(rule.then) or (Fault, cast(FaultKind, rule.then))
    advice = headers.get("x-should-retry")
    if kind == "retry" and advice == "false":
        kind = "rejected"
    elif kind == "rejected" and advice == "true":
        kind = "retry"
    message = f"{source}: {words}" if (words := error_words(error)) else source
    if rule.remedy:
        message = f"{message}{'' if message.endswith(('.', '!', '?')) else '.'} {rule.remedy}"
    return fault_type(
        kind,
        message,
        retry_after=_retry_after(headers, said),
        maybe_billed=maybe_billed and kind == "retry",
        crowded=kind == "throttled" and bool(_CROWDED.search(said)),
    )


def _prompt_alone_fits(said: str) -> bool:
    """Whether, by the error's own figures, it is `max_tokens` that overfills the context."""
    limit, prompt = _CONTEXT_TOKENS.search(said), _PROMPT_TOKENS.search(said)
    if not (limit and prompt):
        return False
    return int(prompt[1] or prompt[2]) < 0.9 * int(limit[1] or limit[2])


def _error_in(payload: Json) -> Json:
    error = payload.get("error") or payload.get("detail") or payload
    return error if isinstance(error, dict) else {"message": error}


def error_words(error: Json) -> str:
    """The provider's own words as one short line. No word is cut, so a key can still be found."""
    message = error.get("message") or error.get("code") or error.get("type") or ""
    upstream = text_or_none(section(error, "metadata").get("raw")) or ""
    kept, room = [], _LONGEST_MESSAGE
    for word in f"{_as_text(message)} {upstream}".split(maxsplit=_LONGEST_MESSAGE):
        room -= len(word) + 1
        if room < 0:
            kept.append("...")
            break
        kept.append(word)
    return printable(" ".join(kept))


def _as_text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else orjson.dumps(value).decode()
    except orjson.JSONEncodeError:
        return ""


def _page_text(body: bytes) -> str:
    text = body[:MOST_BYTES_READ].decode(errors="replace")
    if not text.lstrip().startswith("<"):
        return text if len(body) <= MOST_BYTES_READ else text.rpartition(" ")[0]
    title = re.search(r"<(?:title|h1)[^<>]*>([^<]+)<", text, re.IGNORECASE)
    return f"an HTML page ({html.unescape(title[1]).strip()})" if title else "an HTML page"


def _retry_after(headers: Mapping[str, str], said: str) -> float | None:
    milliseconds = header_number(headers.get("retry-after-ms"))
    date = parsedate_tz(headers.get("retry-after", ""))
    delay = re.search(r"retrydelay: ([\d.]+)s", said)
    waits = (
        None if milliseconds is None else milliseconds / 1000,
        header_number(headers.get("retry-after")),
        mktime_tz(date) - time.time() if date and date[0] <= 9999 else None,
        header_number(delay[1]) if delay else None,
    )
    return next((wait for wait in waits if wait is not None and 0 <= wait <= _LONGEST_WAIT_S), None)
