"""The turns of a conversation, in no provider's form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["user", "assistant"]
    text: str
    reasoning: str | None = None


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    """As the model wrote them. They should be a JSON object."""


@dataclass(frozen=True, slots=True)
class ToolResult:
    call: ToolCall
    text: str
    failed: bool = False


@dataclass(frozen=True, slots=True)
class ToolRound:
    """A reply that called tools, and what they returned."""

    text: str
    items: Sequence[dict[str, Any]]
    """The reply in its provider's form, with the reasoning and signatures that must go back."""
    results: tuple[ToolResult, ...]


class Prefixed(str):
    """A prompt whose start many calls share. As a string, it passes through any `ask`."""

    prefix = ""

    @classmethod
    def of(cls, prefix: str, rest: str) -> "Prefixed":
        prompt = cls(prefix + rest)
        prompt.prefix = prefix
        return prompt


Turn = Message | ToolRound
Prompt = str | Sequence[Mapping[str, str] | Turn]
"""A user's message, or a list of `{"role", "content"}` messages that ends with one."""

_FORM = '{"role": "user", "content": "..."}'


def split_prompt(prompt: Prompt, system: str | None) -> tuple[str | None, tuple[Turn, ...], str]:
    """The system prompt, the earlier turns and the last message."""
    if not isinstance(system, str | None):
        raise TypeError("ask takes `system` as a string")
    if isinstance(prompt, str):
        return system, (), prompt if type(prompt) is Prefixed else str(prompt)
    if not isinstance(prompt, Sequence):
        raise TypeError(f"ask takes the prompt as a string, or a list of messages like {_FORM}")
    turns: list[Turn] = []
    for given in prompt:
        match given:
            case Message() | ToolRound():
                turns.append(given)
            case {"role": "user" | "assistant" as role, "content": str(text)} if len(given) == 2:
                turns.append(Message(role, str(text)))
            case {"role": "system", "content": str(text)} if len(given) == 2:
                if turns or system is not None:
                    raise ValueError("give one system prompt: as `system`, or as the first message")
                system = str(text)
            case _:
                raise TypeError(
                    f"a message looks like {_FORM}, with the role system, user or assistant, "
                    f"and not like {given!r:.80}"
                )
    last = turns.pop() if turns else None
    if not (isinstance(last, Message) and last.role == "user"):
        raise ValueError("a list of messages must end with one whose role is user")
    return system, tuple(turns), last.text


def texts_of(turn: Turn) -> list[str]:
    """What the model reads of a turn, apart from reasoning."""
    if isinstance(turn, Message):
        return [turn.text]
    return [turn.text, *(text for r in turn.results for text in (r.call.arguments, r.text))]
