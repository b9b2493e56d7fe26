"""A case as strategies see it, its series, how a trial on it ends, and how that is drawn."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, ClassVar, Literal, Protocol, TypeVar

import orjson

from causalsweep.core.asking import Ask, NoAnswer, Placeholder, Schema, Status, Strategy
from causalsweep.core.templates import Templates
from causalsweep.task_api.layout import Row

_PROMPTS_KEPT = 32

NodeMark = Literal["treatment", "outcome", "latent", "found", "false", "missed"]
EdgeMark = Literal["", "found", "false", "missed", "uncertain"]

MOST_NODES_DRAWN = 80

_ENDINGS = {
    "unparsed": "No answer could be read from the reply",
    "truncated": "The reply was cut off at the token cap",
    "refused": "The model refused to answer",
    "too_long": "The prompt was too long for the model's context",
    "failed": "The trial failed",
}


@dataclass(frozen=True, slots=True)
class Exported:
    """What `causalsweep cases` writes about a case, beside its prompts."""

    target: str | Callable[[str, str], str]
    """Text that scores as right when it is the reply, or follows `Answer:` if that is asked for.

    If the right reply differs between a case's calls, a function of the call's step and prompt.
    """
    metadata: Row = field(default_factory=dict)
    """JSON-able facts. Give a key one type in every case, or None."""


class Case(ABC):
    """The base of every task's case, so that one strategy can serve all tasks."""

    folder: ClassVar[str]
    """The folder of its templates `description`, `definition` and `answer_format`."""
    hides_state: ClassVar[bool] = False
    """Whether distinct cases may begin with the same prompt. They are then sampled apart."""
    templates: Templates

    expects: str = "your answer"
    """What the prompt asks for after `Answer:`."""
    schema: Schema = MappingProxyType({"type": "string"})
    """The JSON schema of the answer, for a model with `structured = true`."""

    @property
    @abstractmethod
    def columns(self) -> Row:
        """What every trial's row says of the case. `case_id` is a hash of the question."""

    @property
    def is_slow_to_read(self) -> bool:
        """Whether `answer` takes so long that it would hold up other calls."""
        return False

    @property
    def facts(self) -> Row:
        """The variables that every template gets."""
        return {}

    @cached_property
    def description(self) -> str:
        """The question as text."""
        return self.templates.render(f"{self.folder}/description", **self.facts)

    @cached_property
    def definition(self) -> str:
        """The definitions that an answer can be checked against."""
        return self.templates.render(f"{self.folder}/definition", **self.facts)

    @cached_property
    def answer_format(self) -> str:
        """Asks for the last line that `answer` reads."""
        return self._answer_format({})

    def render(self, template: str, /, **variables: Any) -> str:
        """The named template, given the case's own variables and these."""
        if not all(map(_is_plain, variables.values())):
            return self._render(template, variables)
        key, kept = (template, repr(variables)), self._prompts
        if key not in kept:  # every model asks for the same prompts
            if len(kept) >= _PROMPTS_KEPT:
                kept.clear()
            kept[key] = self._render(template, variables)
        return kept[key]

    def request(
        self, template: str, structured: bool, steps: Sequence[Any] = (), /, **variables: Any
    ) -> tuple[str, Schema | None]:
        """The prompt and the schema of a call for the answer, or for these steps of a chain."""
        schema = self.schema
        if steps:
            schema, variables = steps[0].schema, {"expects": steps[0].expects, **variables}
        prompt = self.render(template, structured=structured, **variables)
        explained = not variables.get("answer_only")
        return prompt, reply_schema({"answer": dict(schema)}, explained) if structured else None

    @abstractmethod
    def answer(self, returned: Any) -> Any:
        """What a strategy returned, as the JSON-able answer that is stored and scored.

        Text is read as a reply, and raises `NoAnswer` if it can't be. An answer passes unchanged.
        """

    def vote(self, answers: list[Any]) -> tuple[Any, float]:
        """The commonest answer (the earliest, in a tie), and the share that agree with it."""
        if not (read := [self.answer(answer) for answer in answers]):
            raise NoAnswer("unparsed")
        keys = list(map(self.ballot, read))
        winner, votes = Counter(keys).most_common(1)[0]
        return read[keys.index(winner)], votes / len(read)

    def ballot(self, answer: Any) -> Any:
        """Equal for answers that count as one in a vote."""
        return orjson.dumps(answer, repr, orjson.OPT_SORT_KEYS)

    def record(self) -> Row:
        """The case as the JSON that a run stores. `Task.restore` makes the case from it again."""
        return {}

    def export(self) -> Exported:
        """The right reply and the facts that `causalsweep cases` writes."""
        return Exported("")

    def files(self) -> Iterable[tuple[str, bytes]]:
        """A restored case's output files, as relative paths with their bytes."""
        return ()

    @cached_property
    def _prompts(self) -> dict[tuple[str, str], str]:
        return {}

    def _render(self, template: str, variables: Row) -> str:
        own = {
            "description": self.description,
            "definition": self.definition,
            "answer_format": self._answer_format(variables),
            "structured": False,
        }
        return self.templates.render(template, **self.facts | own | variables)

    def _answer_format(self, variables: Row) -> str:
        given = self.facts | {"structured": False, "expects": self.expects} | variables
        return self.templates.render(f"{self.folder}/answer_format", **given)


def _is_plain(value: Any) -> bool:
    """Whether the value's repr says all about it, and so can key a stored prompt."""
    if value is None or type(value) in (str, bool, int):
        return True
    return isinstance(value, list | tuple) and all(map(_is_plain, value))


def reply_schema(properties: Mapping[str, Schema], explained: bool) -> Schema:
    """The JSON schema of a structured reply, in the part of the standard that all hosts take.

    Anthropic may refuse, and still bill, a schema that has a key such as "reasoning".
    """
    properties = {"explanation": {"type": "string"}, **properties} if explained else properties
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


async def ask_answer(
    template: str, case: Case, ask: Ask, step: str = "answer", /, **variables: Any
) -> Any:
    """One call, whose prompt is the template and whose reply is read as the answer."""
    prompt, schema = case.request(template, ask.structured, **variables)
    reply = await ask(prompt, step=step, schema=schema)
    if case.is_slow_to_read and not isinstance(reply, Placeholder):
        return await asyncio.to_thread(case.answer, reply)
    return case.answer(reply)


async def direct(case: Case, ask: Ask) -> Any:
    """The question, and a request for the answer alone."""
    return await ask_answer(f"{case.folder}/direct", case, ask, answer_only=True)


def from_template(template: str) -> Strategy:
    """The single-prompt strategy that renders the named template."""
    return partial(_from_template, template)


async def _from_template(template: str, case: Case, ask: Ask) -> Any:
    return await ask_answer(template, case, ask)


CaseT = TypeVar("CaseT", bound=Case)


class Series(Protocol[CaseT]):
    """The cases at one point of a task's grid. Every model and strategy meets them.

    A series is sent to cluster workers, so it must pickle and must not need the user's files.
    """

    @property
    def labels(self) -> Row:
        """Its value on each of the task's axes. Unique among a task's series."""

    @property
    def digest(self) -> str:
        """Changes when any file that the cases were made from does."""

    def __len__(self) -> int: ...

    def case(self, index: int) -> CaseT:
        """Made on demand. The latest few are kept, since every model asks for the same ones."""

    def baselines(self, case: CaseT) -> dict[str, Any]:
        """Each baseline's answer, by its name."""


@dataclass(frozen=True)  # orjson is slow on slots
class Outcome:
    """How a strategy ended on a case."""

    status: Status
    answer: Any = None
    notes: Mapping[str, Any] = field(default_factory=dict)
    step: str | None = None
    """The step that ended the trial early."""
    error: str | None = None


@dataclass(frozen=True)
class Drawing:
    """A graph with marks. An edge marked `false` was claimed, and is not in the true graph.

    One marked `uncertain` was neither claimed nor ruled out, and is not known to be true.
    """

    nodes: Sequence[str]
    edges: Sequence[tuple[str, str, EdgeMark]]
    marks: Mapping[str, Sequence[NodeMark]] = field(default_factory=dict)


def compared(said: bool, is_true: bool) -> Literal["", "found", "false", "missed"]:
    """The mark of a node or an edge, by whether the model gave it and whether it is right."""
    if said:
        return "found" if is_true else "false"
    return "missed" if is_true else ""


def why_unanswered(outcome: Outcome) -> str:
    """Why a trial has no answer, as a sentence without its full stop."""
    return _ENDINGS[outcome.status] + (f" at step `{outcome.step}`" if outcome.step else "")
