"""OpenAI Responses."""

from causalsweep.core.asking import Message, ToolCall
from causalsweep.manifest.models import ModelSettings
from causalsweep.providers import payloads
from causalsweep.providers.endpoint import LEAST_RESPONSES_CAP, Endpoint, Preset
from causalsweep.providers.types import Completion, Finish, Json, Question, Usage

_TERMINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def encode(endpoint: Endpoint, model: ModelSettings, question: Question) -> Json:
    body: Json = {"model": model.id, "input": _input(question), "store": False}
    if question.system:
        body["instructions"] = question.system
    if question.tools:
        specs = (payloads.described(tool, "parameters") for tool in question.tools)
        # A strict schema may have no optional parameter.
        body["tools"] = [{"type": "function", **spec, "strict": False} for spec in specs]
        body |= {} if question.rounds_left else {"tool_choice": "none"}
    if question.logprobs:
        body["max_output_tokens"] = LEAST_RESPONSES_CAP
        body["include"] = ["message.output_text.logprobs"]
        body["top_logprobs"] = model.top_logprobs or payloads.TOP_LOGPROBS
    elif question.max_tokens is not None:
        body["max_output_tokens"] = question.max_tokens
    if model.reasoning_effort is not None:
        body["reasoning"] = {"effort": model.reasoning_effort}
    if question.schema is not None:
        form = {"name": "answer", "strict": True, "schema": dict(question.schema)}
        body["text"] = {"format": {"type": "json_schema", **form}}
    return payloads.with_shared_settings(body, endpoint, model)


def _input(question: Question) -> str | list[Json]:
    if question.is_one_message:
        return question.prompt
    items = []
    for turn in question.turns:
        if isinstance(turn, Message):
            items.append(
                {"type": "message", **payloads.plain_message(turn)}
            )  # llama.cpp needs the type
            continue
        items += turn.items
        items += (
            {"type": "function_call_output", "call_id": result.call.id, "output": result.text}
            for result in turn.results
        )
    return items


def read(payload: Json) -> Completion:
    status = (payload.get("status") or "completed").lower()
    if status not in ("completed", "incomplete"):
        raise payloads.malformed("the provider did not finish the reply")
    filtered = payloads.section(payload, "incomplete_details").get("reason") == "content_filter"
    finish: Finish = "ok" if status == "completed" else "refused" if filtered else "truncated"
    if not isinstance(output := payload["output"], list):
        raise TypeError("output should be a list")
    raw = payloads.picked(payload, ("usage", "status", "incomplete_details", "service_tier"))
    if finish == "ok" and any(item["type"] == "function_call" for item in output):
        raw |= _tool_use(output)
    messages = [item for item in output if item["type"] == "message"]
    answers = [item for item in messages if item.get("phase") != "commentary"] or messages
    parts = [part for item in answers for part in item["content"]]
    texts = [part for part in parts if part["type"] == "output_text"]
    refusals = [part["refusal"] for part in parts if part["type"] == "refusal"]
    thoughts = [
        part["text"]
        for item in output
        if item["type"] == "reasoning"
        for part in item.get("content") or item.get("summary") or ()
    ]
    return Completion(
        "".join(refusals or [part["text"] for part in texts]),
        "refused" if refusals else finish,
        served_model=payloads.text_or_none(payload.get("model")),
        reasoning="\n\n".join(thoughts) or None,
        logprobs=payloads.first_token_logprobs(texts[0].get("logprobs")) if texts else None,
        raw=raw,
    )


def _tool_use(output: list[Json]) -> Json:
    """Every item goes back. The provider stores nothing, so reasoning returns encrypted."""
    # Reasoning with no content would be looked up by its id and not found. So would the reasoning
    # that the id of a later item refers to.
    kept = [
        item
        for item in output
        if item["type"] != "reasoning" or item.get("encrypted_content") or item.get("content")
    ]
    left_out = () if len(kept) == len(output) else ("id",)
    calls, sent_back = [], []
    for item in kept:
        if item["type"] == "function_call":
            calls.append(ToolCall(item["call_id"], item["name"], item["arguments"]))
            item = item | {"arguments": payloads.sendable_arguments(item["arguments"])}
        sent_back.append({k: v for k, v in item.items() if v is not None and k not in left_out})
    return payloads.tool_use(calls, sent_back)


def usage_in(usage: Json, quirks: Preset) -> Usage:
    details = payloads.section(usage, "input_tokens_details")
    return Usage(
        payloads.tokens(usage.get("input_tokens")),
        payloads.tokens(usage.get("output_tokens")),
        payloads.tokens(payloads.section(usage, "output_tokens_details").get("reasoning_tokens")),
        payloads.tokens(details.get("cached_tokens")),
        payloads.tokens(details.get("cache_write_tokens")),
    )


class Events:
    """The terminal event repeats the whole reply, so the deltas matter only for their timing."""

    def __init__(self) -> None:
        self._reply: Json | None = None

    def take(self, event: Json) -> bool:
        if event.get("type") in _TERMINAL_EVENTS:
            self._reply = event["response"]
        return bool(event.get("delta"))

    def payload(self) -> Json | None:
        return self._reply
