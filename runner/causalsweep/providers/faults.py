"""Decides what a provider's error means: try again, slow down, give up the call, or stop."""

import html
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import orjson

from causalsweep.core.text import printable
from causalsweep.providers.endpoint import header_number, shipped_rules
from causalsweep.providers.payloads import parse, picked, section, text_or_none
from causalsweep.providers.types import BadKey, Completion, Fault, Forbidden, Json, NoSummaries

_LONGEST_MESSAGE = 300
_LONGEST_WAIT_S = 24 * 3600
_GATEWAY_TIMEOUTS = (504, 524)
_CROWDED = re.compile("concurren|in[-_ ]flight|parallel|simultaneous")
_CONTEXT_TOKENS = re.compile(r"context length (?:is|of) (?:only )?(\d{1,9})|\d \+ \d+ > (\d{1,9})")
_PROMPT_TOKENS = re.compile(
    r"\b(\d{1,9}) (?:in (?:the|your) (?:messages|prompt)|input tokens|of text input)"
    r"|context limit: (\d{1,9}) \+"
)
_SPECIAL_FAULTS: Mapping[str, tuple[type[Fault], Any]] = {
    "bad_key": (BadKey, "stop_provider"),
    "forbidden": (Forbidden, "rejected"),
    "no_summaries": (NoSummaries, "stop_model"),
}

_MOST_BYTES_READ = 65_536
_DEEPEST = 8

_ERRORS = shipped_rules("errors.toml")
_RULES: list[Json] = [rule for rules in _ERRORS["rules"].values() for rule in rules]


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
    names = [str(v) for v in map(error.get, ("code", "status", "type")) if isinstance(v, int | str)]
    implied = (str(_ERRORS["status_of_code"].get(name, name)) for name in names)
    status = next((int(code) for code in implied if re.fullmatch("[45][0-9][0-9]", code)), 500)
    return _judge(status, "error in the reply", error, {}, maybe_billed)


def reply_or_raise(payload: Json) -> Completion:
    """The refusal or cut-off that an embedded error stands for. Raises any other as a fault."""
    if isinstance(outcome := classify_embedded(payload), Fault):
        raise outcome
    return outcome


def _judge(
    status: int, source: str, error: Json, headers: Mapping[str, str], maybe_billed: bool
) -> Fault | Completion:
    said = "\n".join(_lines("error", error, _DEEPEST))[:_MOST_BYTES_READ].lower()
    rule = _rule_for(status, error, said)
    then = rule["then"]
    # The provider's words are not kept: they could echo the key, and replies are stored.
    if then == "truncated":
        return Completion("", "truncated", raw={"finish_reason": "length"})
    if then == "too_long":
        # By the error's own figures, it may be `max_tokens` that overfills the context.
        limit, prompt = _CONTEXT_TOKENS.search(said), _PROMPT_TOKENS.search(said)
        fits = limit and prompt and int(prompt[1] or prompt[2]) < 0.9 * int(limit[1] or limit[2])
        return Completion("", "too_long", cost_usd=0.0, raw={"cap_too_high": True} if fits else {})
    if then in ("refused", "flagged"):
        raw = {"finish_reason": "content_filter", "worth_retrying": then == "flagged"}
        return Completion("", "refused", cost_usd=None if maybe_billed else 0.0, raw=raw)
    fault_type, kind = _SPECIAL_FAULTS.get(then) or (Fault, then)
    advice = headers.get("x-should-retry")
    if kind == "retry" and advice == "false":
        kind = "rejected"
    elif kind == "rejected" and advice == "true":
        kind = "retry"
    message = f"{source}: {words}" if (words := error_words(error)) else source
    if remedy := _ERRORS["remedies"].get(rule.get("remedy")):
        message = f"{message}{'' if message.endswith(('.', '!', '?')) else '.'} {remedy}"
    return fault_type(
        kind,
        message,
        retry_after=_retry_after(headers, said),
        maybe_billed=maybe_billed and kind == "retry",
        crowded=kind == "throttled" and bool(_CROWDED.search(said)),
    )


def _error_in(payload: Json) -> Json:
    error = payload.get("error") or payload.get("detail") or payload
    return error if isinstance(error, dict) else {"message": error}


def error_words(error: Json) -> str:
    """The provider's own words as one short line. No word is cut, so a key can still be found."""
    message = next(filter(None, picked(error, ("message", "code", "type")).values()), "")
    text = message if isinstance(message, str) else orjson.dumps(message).decode()
    upstream = text_or_none(section(error, "metadata").get("raw")) or ""
    kept, room = [], _LONGEST_MESSAGE
    for word in f"{text} {upstream}".split(maxsplit=_LONGEST_MESSAGE):
        room -= len(word) + 1
        if room < 0:
            kept.append("...")
            break
        kept.append(word)
    return printable(" ".join(kept))


def _page_text(body: bytes) -> str:
    text = body[:_MOST_BYTES_READ].decode(errors="replace")
    if not text.lstrip().startswith("<"):
        return text if len(body) <= _MOST_BYTES_READ else text.rpartition(" ")[0]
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


def _rule_for(status: int, error: Json, said: str) -> Json:
    """The first rule of errors.toml that fits. `said` is the error's `_lines`, in lower case."""
    sizes = re.search(r"limit:? (\d{1,15}),.{0,80}?requested:? (\d{1,15})", said)
    return next(
        rule
        for rule in _RULES
        if {status, f"{status // 100}xx"}.intersection(rule.get("status", [status]))
        and all(error.get(field) == value for field, value in rule.get("is", {}).items())
        and re.search("|".join(rule.get("says", ())), said)
        and (not rule.get("exceeds_limit") or (sizes and int(sizes[2]) > int(sizes[1])))
    )


def _lines(name: str, value: Any, depth: int) -> Iterator[str]:
    """The provider's own words in an error, without what it quotes of the prompt or the reply."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(orjson.JSONDecodeError):  # a router passes on its host's error as text
            value = orjson.loads(value)
    if name not in _ERRORS["fields"] or value is None or not depth:
        yield name
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _lines(key, inner, depth - 1)
    elif isinstance(value, list):
        for inner in value:
            yield from _lines(name, inner, depth - 1)
    else:
        text = " ".join(str(value)[:_MOST_BYTES_READ].split())
        quote = re.search("|".join(_ERRORS["quotes_after"]), text, re.IGNORECASE)
        yield f"{name}: {text[: quote.end()] if quote else text}"
