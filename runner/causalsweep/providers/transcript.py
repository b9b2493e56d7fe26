"""A stored request or reply of any protocol, as text for people to read."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import orjson

from causalsweep.providers.payloads import section
from causalsweep.providers.types import Completion, Json

_TITLES = {"system": "System prompt", "user": "Prompt", "assistant": "Earlier reply"}
_RESULTS = "Tool results"


@dataclass(frozen=True, slots=True)
class Part:
    title: str
    text: str


class Transcript:
    """The calls of one trial. What an earlier call has shown of a conversation is not repeated."""

    def __init__(self) -> None:
        self._shown: set[tuple[Part, ...]] = set()

    def add(self, request: Json, reply: str | None = None) -> tuple[list[Part], Part]:
        """What the request holds before its last message, and that message."""
        parts = sent_parts(request)
        whole = (*parts, *([] if reply is None else [Part(_TITLES["assistant"], reply)]))
        known = next((n for n in range(len(parts) - 1, 0, -1) if whole[:n] in self._shown), 0)
        self._shown.update(whole[:n] for n in range(1, len(whole) + 1))
        titles = ", ".join(dict.fromkeys(part.title.lower() for part in parts[:known]))
        repeated = [Part("Sent again", f"As above: {titles}.")] if known else []
        return [*repeated, *parts[known:-1]], parts[-1]


def reply_text(completion: Completion) -> str:
    """The reply's text, a line for each tool that it called, and why it was refused."""
    calls = [_call(call.name, call.arguments) for call in completion.tool_calls]
    category = section(completion.raw, "stop_details").get("category")
    refusal = f"Refused by the provider as {category}." if category else None
    return "\n".join(filter(None, [completion.text, *calls, refusal]))


def sent_parts(request: Json) -> list[Part]:
    """Only the request's text, since the rest of it may hold a secret."""
    runs = groupby(_parts(request), key=lambda part: part.title)
    return [Part(title, "\n".join(part.text for part in run if part.text)) for title, run in runs]


def _call(name: str, arguments: str) -> str:
    return f"Calls {name}({arguments})"


def _parts(request: Json) -> Iterator[Part]:
    if system := request.get("system") or request.get("instructions"):
        yield from _message({"role": "system", "content": system})
    if tools := request.get("tools"):
        specs = (tool.get("function", tool) for tool in tools)
        lines = (f"{s.get('name', s.get('type'))}: {s.get('description', '')}" for s in specs)
        yield Part("Tools", "\n".join(lines))
    messages = request.get("messages") or request["input"]
    for message in [{"role": "user", "content": messages}] if type(messages) is str else messages:
        match message.get("type"):
            case "function_call":
                yield Part(_TITLES["assistant"], _call(message["name"], message["arguments"]))
            case "function_call_output":
                yield Part(_RESULTS, message["output"])
            case "message" | None:
                yield from _message(message)


def _message(message: Json) -> Iterator[Part]:
    title = _TITLES.get(message["role"], _RESULTS)
    content = message.get("content") or ""
    if title == _TITLES["user"] and isinstance(content, list) and all("text" in b for b in content):
        content = "".join(block["text"] for block in content)  # split for the prompt cache
    for block in [{"text": content}] if isinstance(content, str) else content:
        if block.get("type") == "tool_use":
            yield Part(title, _call(block["name"], orjson.dumps(block["input"]).decode()))
        elif block.get("type") == "tool_result":
            yield Part(_RESULTS, block["content"])
        elif "text" in block:
            yield Part(title, block["text"])
    for call in message.get("tool_calls", ()):
        yield Part(title, _call(call["function"]["name"], call["function"]["arguments"]))
