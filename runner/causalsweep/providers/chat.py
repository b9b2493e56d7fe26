"""OpenAI Chat Completions, and the dialects of it that other providers speak."""

import re
from typing import Any

import orjson

from causalsweep.core.asking import Message, ToolCall
from causalsweep.manifest.models import ModelSettings
from causalsweep.providers.endpoint import Endpoint, Preset
from causalsweep.providers.faults import reply_or_raise
from causalsweep.providers.payloads import (
    DONE,
    TOP_LOGPROBS,
    append_text,
    arguments_object,
    described,
    first_token_logprobs,
    malformed,
    picked,
    plain_message,
    section,
    sendable_arguments,
    text_or_none,
    tokens,
    tool_use,
    with_shared_settings,
)
from causalsweep.providers.types import Completion, Finish, Json, Question, Usage

STREAM_FIELDS = {"stream_options": {"include_usage": True}}

_CUT_OFF = re.compile(
    "length|max_?(output_|completion_|new_)?tokens|token_limit|repetition|window|incomplete"
)
_FILTERED = re.compile(
    "content_filter|refusal|safety|sensitive|prohibited|recitation|blocklist|guardrail"
)
_INTERRUPTED = re.compile("insufficient_system_resource|abort|error|cancel|time_?out|malformed")
_TOOL_CALLS = ("tool_calls", "function_call")
_SENT_BACK = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
"""Where hosts put the reasoning and signatures that must return with a tool's result."""
_REPLY_FACTS = ("usage", "system_fingerprint", "service_tier", "provider")
_CHOICE_FACTS = ("finish_reason", "native_finish_reason")
_TEXT_FIELDS = ("content", "refusal", "reasoning_content", "reasoning")
_USUAL_DELTA = frozenset(("role", *_TEXT_FIELDS))


def encode(endpoint: Endpoint, model: ModelSettings, question: Question) -> Json:
    quirks = endpoint.quirks
    body: Json = {"model": model.id, "messages": _messages(question, quirks)}
    if question.tools:
        specs = (described(tool, "parameters") for tool in question.tools)
        body["tools"] = [{"type": "function", "function": spec} for spec in specs]
        body |= {} if question.rounds_left else {"tool_choice": "none"}
    if question.logprobs:
        body[quirks.cap_field] = model.logprobs_max_tokens or 1
        body |= {"logprobs": True, "top_logprobs": model.top_logprobs or TOP_LOGPROBS}
    elif question.max_tokens is not None:
        body[quirks.cap_field] = question.max_tokens
    if model.seed is not None:
        body[quirks.seed_field] = model.seed
    if model.reasoning_effort == "none" and quirks.no_reasoning:
        body |= quirks.no_reasoning
    elif model.reasoning_effort is not None:
        body |= _nested(quirks.effort_field, model.reasoning_effort)
    elif model.thinking_budget is not None and quirks.budget_field:
        body |= _nested(quirks.budget_field, model.thinking_budget)
    if (schema := question.schema) is not None and quirks.takes_schema:
        form = {"name": "answer", "strict": True, "schema": dict(schema)}
        body["response_format"] = {"type": "json_schema", "json_schema": form}
    elif schema is not None:
        body["response_format"] = {"type": "json_object"}
        request = f"Reply with JSON that fits this schema: {orjson.dumps(dict(schema)).decode()}"
        if body["messages"][0]["role"] == "system":
            request = f"{body['messages'].pop(0)['content']}\n\n{request}"
        body["messages"].insert(0, {"role": "system", "content": request})
    return with_shared_settings(body, endpoint, model)


def _nested(dotted: str, value: Any) -> Json:
    """`_nested("a.b", 1)` is `{"a": {"b": 1}}`."""
    key, _, rest = dotted.partition(".")
    return {key: _nested(rest, value) if rest else value}


def _messages(question: Question, quirks: Preset) -> list[Json]:
    messages = [{"role": "system", "content": question.system}] if question.system else []
    if question.is_one_message:
        return [*messages, {"role": "user", "content": question.prompt}]
    always_reasoning = quirks.wants_reasoning_back and bool(question.tools)
    sends_reasoning = always_reasoning
    for turn in question.turns:
        if isinstance(turn, Message):
            messages.append(plain_message(turn))
            if sends_reasoning and turn.reasoning:  # a host that sent some wants all of it
                messages[-1]["reasoning_content"] = turn.reasoning
            continue
        sends_reasoning = always_reasoning or "reasoning_content" in turn.items[0]
        messages += turn.items
        messages += (
            {"role": "tool", "tool_call_id": result.call.id, "content": result.text}
            for result in turn.results
        )
    if always_reasoning:
        return [
            ({"reasoning_content": ""} | m) if m["role"] == "assistant" else m for m in messages
        ]
    return messages


def read(payload: Json) -> Completion:
    choice = payload["choices"][0]
    if choice.get("error"):
        return reply_or_raise(choice)
    finish = _finish(choice, section(payload, "usage"))
    message = choice["message"] if finish == "ok" else section(choice, "message")
    content, thinking = _content(message.get("content"))
    text, inline_reasoning = _split_thinking(content)
    if refusal := text_or_none(message.get("refusal")):
        text, finish = refusal, "refused"
    only_calls = not text.strip() and choice.get("finish_reason") in _TOOL_CALLS
    raw = picked(payload, _REPLY_FACTS) | picked(choice, _CHOICE_FACTS)
    if finish == "ok" and (only_calls or any(map(message.get, _TOOL_CALLS))):
        raw |= _tool_use(message, text)
    reasoning = message.get("reasoning_content") or message.get("reasoning") or thinking
    return Completion(
        text,
        finish,
        served_model=text_or_none(payload.get("model")),
        reasoning=text_or_none(reasoning or inline_reasoning),
        logprobs=first_token_logprobs(section(choice, "logprobs").get("content")),
        raw=raw,
    )


def _tool_use(message: Json, text: str) -> Json:
    calls, sent_back = [], []
    given = message.get("tool_calls") or [{"function": message["function_call"]}]
    for position, call in enumerate(given):
        name, written = call["function"]["name"], call["function"].get("arguments") or ""
        written = written if isinstance(written, str) else orjson.dumps(written).decode()
        calls.append(ToolCall(call.get("id") or f"call_{position}", name, written))
        function = {"name": name, "arguments": sendable_arguments(written)}
        own = {"id": calls[-1].id, "type": "function", "function": function}
        sent_back.append(own | picked(call, _SENT_BACK))
    turn = {"role": "assistant", "content": text or None, "tool_calls": sent_back}
    return tool_use(calls, [turn | picked(message, _SENT_BACK)])


def _finish(choice: Json, usage: Json) -> Finish:
    reason = (choice.get("finish_reason") or "").lower()
    if reason == "stop" and "native_finish_reason" not in choice:  # the usual case, quickly
        return "ok"
    # A router may report "stop" for a host's reason that it doesn't know.
    native = (text_or_none(choice.get("native_finish_reason")) or "").lower()
    if _INTERRUPTED.search(reason) or "malformed" in native:
        raise malformed(f"the provider broke off the reply ({native or reason})")
    if _FILTERED.search(reason):
        return "refused"
    # Ollama breaks off a reply that repeats itself with no reason and no count.
    uncounted = not reason and usage.get("prompt_tokens") == usage.get("completion_tokens") == 0
    return "truncated" if uncounted or _CUT_OFF.search(f"{reason} {native}") else "ok"


def _content(content: Any) -> tuple[str, str]:
    """The text, and any reasoning that comes as parts of the content, as Mistral's does."""
    if content is None or isinstance(content, str):
        return content or "", ""
    if not isinstance(content, list):
        raise TypeError("content should be text or a list of parts")
    thoughts = (part.get("thinking") for part in content if part["type"] == "thinking")
    return (
        "".join(part["text"] for part in content if part["type"] == "text"),
        "".join(_content(thought)[0] for thought in thoughts),
    )


def _split_thinking(content: str) -> tuple[str, str]:
    """The answer and any inline reasoning. Some chat templates open the tag in the prompt."""
    if "think>" not in content:
        return content, ""
    thinking, closed, answer = content.lstrip().partition("</think>")
    opened = thinking.startswith("<think>")
    if opened or (closed and "<think>" not in thinking):
        return answer.lstrip(), thinking.removeprefix("<think>").strip()
    return content, ""


def usage_in(usage: Json, quirks: Preset) -> Usage:
    prompt, output = tokens(usage.get("prompt_tokens")), tokens(usage.get("completion_tokens"))
    details = section(usage, "prompt_tokens_details")
    reasoning = tokens(section(usage, "completion_tokens_details").get("reasoning_tokens"))
    # Some servers leave reasoning out of `completion_tokens`, but not out of the total.
    if (reasoning or quirks.reasoning_only_in_total) and prompt is not None:
        billed = (tokens(usage.get("total_tokens")) or 0) - prompt
        if billed > (output or 0):
            output, reasoning = billed, billed - (output or 0)
    cached = tokens(details.get("cached_tokens", usage.get("prompt_cache_hit_tokens")))
    return Usage(prompt, output, reasoning, cached, tokens(details.get("cache_write_tokens")))


class Events:
    def __init__(self) -> None:
        self._reply: Json = {}
        self._choice: Json = {}
        self._texts: dict[str, list[str]] = {field: [] for field in _TEXT_FIELDS}
        self._calls: list[Json] = []
        self._details: list[Json] = []
        self._fields: Json = {}
        self._done = False

    def take(self, event: Json) -> bool:
        self._done |= event is DONE
        self._reply |= {key: event[key] for key in ("model", *_REPLY_FACTS) if event.get(key)}
        if usage := section(event, "x_groq").get("usage"):
            self._reply.setdefault("usage", usage)
        if not event.get("choices"):
            return False
        choice = event["choices"][0]
        self._choice |= {key: choice[key] for key in ("error", *_CHOICE_FACTS) if choice.get(key)}
        if section(choice, "logprobs").get("content"):
            self._choice.setdefault("logprobs", choice["logprobs"])
        delta = section(choice, "delta")
        if not delta.keys() <= _USUAL_DELTA:
            self._fields |= picked(delta, ("extra_content",))
            for piece in delta.get("reasoning_details") or ():
                _add_detail(self._details, piece)
            legacy = [{"function": call}] if (call := delta.get("function_call")) else []
            for piece in delta.get("tool_calls") or legacy:
                _add_to_call(self._calls, piece)
        if isinstance(delta.get("content"), list):
            text, thinking = _content(delta["content"])
            delta = delta | {"content": text, "reasoning": thinking}
        texts = sum(append_text(parts, delta.get(key)) for key, parts in self._texts.items())
        return bool(texts or self._calls)

    def payload(self) -> Json | None:
        message: Json = {field: "".join(parts) for field, parts in self._texts.items() if parts}
        # Real hosts leave out the finish reason or [DONE], but not both.
        done = self._done and (any(message.values()) or self._calls)
        if not (done or "finish_reason" in self._choice or "error" in self._choice):
            return None
        message |= self._fields | {"tool_calls": self._calls}
        message |= {"reasoning_details": self._details} if self._details else {}
        return self._reply | {"choices": [self._choice | {"message": message}]}


def _add_to_call(calls: list[Json], piece: Json) -> None:
    """Some hosts give all calls one index, so a new id starts a call, as does a second name."""
    same = [call for call in calls if call.get("index") == piece.get("index")]
    function, so_far = section(piece, "function"), same[-1]["function"] if same else {}
    written, more = so_far.get("arguments") or "", function.get("arguments") or ""
    is_renamed = function.get("name") and more and arguments_object(written) is not None
    if not same or (piece["id"] != same[-1].get("id") if piece.get("id") else is_renamed):
        calls.append(piece | {"function": function})
        return
    so_far |= {"name": so_far.get("name") or function.get("name"), "arguments": written + more}
    same[-1] |= picked(piece, _SENT_BACK)


def _add_detail(details: list[Json], piece: Json) -> None:
    """OpenRouter streams a block of reasoning in pieces, with its signature in the last."""
    last = details[-1] if details else {}
    field = "summary" if "summary" in piece else "text"
    is_same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    if last and is_same and "data" not in piece:
        text = (last.get(field) or "") + (piece.get(field) or "")
        last |= {key: value for key, value in piece.items() if value} | {field: text}
    else:
        details.append(piece)
