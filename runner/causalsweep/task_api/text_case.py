"""A ready-made case for tasks that put a question in words, with its strategies."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from causalsweep.core.asking import Ask
from causalsweep.core.templates import Templates, shipped_templates
from causalsweep.task_api.case import Case, Exported, Outcome, ask_answer
from causalsweep.task_api.layout import Row
from causalsweep.task_api.reading import read_answer
from causalsweep.task_api.view import why_unanswered

_MOST_CHARACTERS_SHOWN = 300


class _Parsed(str):
    """An answer that is text, marked so that it is not read as a reply again."""


@dataclass(frozen=True, eq=False)
class TextCase(Case):
    """A question and its right answer. The model is asked to end with a line `Answer: ...`."""

    folder = "text"
    hides_state = True

    prompt: str
    target: Any
    parse: Callable[[str], Any] = str
    """Turns the text after `Answer:` into the answer, or raises `ValueError`."""
    expects: str = "your answer"
    """What the prompt asks for after `Answer:`, such as "a whole number"."""
    fields: Row = field(default_factory=dict)
    """Facts about the case. They are variables in templates, and columns if declared."""
    baselines: Mapping[str, Any] = field(default_factory=dict)
    """The answers of rules that use no model, by the rule's name."""
    definition: str = "what the question states and asks"
    """What `self_critique` has the model check its draft against."""
    schema: Mapping[str, Any] = field(default_factory=lambda: {"type": "string"})
    """The JSON schema of the answer, for a model with `structured = true`."""
    templates: Templates = field(default_factory=shipped_templates, repr=False)

    @property
    def description(self) -> str:
        return self.prompt

    @property
    def facts(self) -> Row:
        return self.fields

    @property
    def columns(self) -> Row:
        question = ascii((self.prompt, _stable(self.target))).encode()
        return {"case_id": hashlib.sha256(question).hexdigest()[:16], **self.fields}

    def answer(self, returned: Any) -> Any:
        if not isinstance(returned, str) or isinstance(returned, _Parsed):
            return returned
        answer = read_answer(returned, self.parse)
        return _Parsed(answer) if isinstance(answer, str) else answer

    def export(self) -> Exported:
        target = self.target
        text = target if isinstance(target, str) else orjson.dumps(target, _plain).decode()
        return Exported(text, dict(self.fields))


def _plain(value: Any) -> Any:
    return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)


def _stable(value: Any) -> Any:
    """Prints the same in every process, as a set or an object's address does not."""
    if isinstance(value, set | frozenset):
        return sorted(ascii(_stable(item)) for item in value)
    if type(value) in (list, tuple):
        return type(value)(map(_stable, value))
    if type(value) is dict:
        return {key: _stable(item) for key, item in value.items()}
    is_plain = isinstance(value, str) or " at 0x" not in repr(value)
    return value if is_plain else type(value).__name__


async def cot(case: TextCase, ask: Ask) -> Any:
    """The question, and a request to reason step by step first."""
    return await ask_answer("text/cot", case, ask)


def explain(case: Any, outcome: Outcome, settings: Any) -> list[str]:
    """The target, if the case has one, and the answer."""
    most = _MOST_CHARACTERS_SHOWN
    target = [f"The target: {case.target!s:.{most}}"] if hasattr(case, "target") else []
    if outcome.status == "ok":
        return [*target, f"The answer: {outcome.answer!s:.{most}}"]
    return [*target, f"{why_unanswered(outcome)}."]
