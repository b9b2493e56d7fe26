"""A chain as declared steps, from which it is both asked and judged."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic

from causalsweep.core.asking import Ask, Placeholder, Schema
from causalsweep.task_api.case import CaseT, Outcome, ask_answer
from causalsweep.task_api.layout import Row
from causalsweep.task_api.reading import read_answer


@dataclass(frozen=True)
class Step(Generic[CaseT]):
    """One thing that a chain works out on the way to its answer."""

    name: str
    parse: Callable[[CaseT, str], Any]
    """The JSON-able value in an unwrapped answer. Raises `ValueError` if it holds none."""
    is_right: Callable[[CaseT, Any], bool]
    fits: Callable[[Any], bool]
    """Whether a note is such a value. A user's strategy may note anything under the same name."""
    written: Callable[[Any], Any] = lambda value: value
    """The value as later prompts get it, in a variable with the step's name."""
    ends: Callable[[Any], bool] = lambda value: False
    """Whether the value ends the chain, with the answer None."""
    expects: str = "your answer"
    """What is asked for after `Answer:`, or its label where one reply gives several values."""
    schema: Schema = field(default_factory=lambda: {"type": "string"})
    placeholder: Any = field(default_factory=list)
    """The value in a dry run. It must not end the chain, so that `plan` counts every step."""
    note: str = ""
    """The name that the value is noted under, if not the step's."""

    @property
    def key(self) -> str:
        return self.note or self.name


@dataclass(frozen=True)
class Chain(Generic[CaseT]):
    """Calls that are each fed with what the model itself said before.

    A call's template is `steps/NAME` in the case's folder.
    """

    steps: Sequence[Step[CaseT]]
    last: str
    """The name of the step that gives the answer."""
    column: str = "{}_vs_truth"

    @cached_property
    def columns(self) -> dict[str, str]:
        """Each step in order, with the column that says whether it was right."""
        names = (*(step.name for step in self.steps), self.last)
        return {name: self.column.format(name) for name in names}

    @property
    def column_types(self) -> dict[str, Any]:
        return {**dict.fromkeys(self.columns.values(), bool), "first_wrong_step": str}

    async def ask(
        self,
        case: CaseT,
        ask: Ask,
        calls: Mapping[str, Sequence[Step[CaseT]]] | None = None,
        last: str = "",
    ) -> Any:
        """One call for each step, or else these `calls` for several each. `last` names the last."""
        calls, last = calls or {step.name: [step] for step in self.steps}, last or self.last
        ask.note(**{step.key: None for steps in calls.values() for step in steps})
        said: Row = {}
        for call, steps in calls.items():
            template = f"{case.folder}/steps/{call}"
            prompt, schema = case.request(template, ask.structured, steps, **said)
            reply = await ask(prompt, step=call, schema=schema)
            for step in steps:
                value, label = step.placeholder, step.expects if len(steps) > 1 else "Answer"
                if not (reply and isinstance(reply, Placeholder)):
                    value = read_answer(reply, partial(step.parse, case), label)
                ask.note(**{step.key: value})
                if step.ends(value):
                    return None
                said[step.name] = step.written(value)
        return await ask_answer(f"{case.folder}/steps/{last}", case, ask, last, **said)

    def said(self, outcome: Outcome) -> Row:
        """The value of each step that the strategy has, or None where the model gave none."""
        notes = outcome.notes
        noted = ((step, notes[step.key]) for step in self.steps if step.key in notes)
        return {step.name: value for step, value in noted if value is None or step.fits(value)}

    def judge(self, case: CaseT, outcome: Outcome, is_correct: bool) -> dict[str, bool]:
        """Whether each step is right. Empty if the strategy is no chain.

        A step that the model failed to answer or to reach is wrong. One that an earlier step made
        needless is left out.
        """
        said, judged = self.said(outcome), {}
        for step in (step for step in self.steps if step.name in said):
            value = said[step.name]
            judged[step.name] = value is not None and step.is_right(case, value)
            if value is not None and step.ends(value):
                return judged
        return judged and judged | {self.last: is_correct}

    def scores(self, case: CaseT, outcome: Outcome, is_correct: bool) -> Row:
        """The trial's values of `column_types`."""
        judged = self.judge(case, outcome, is_correct)
        row: Row = {self.columns[name]: right for name, right in judged.items()}
        return row | {"first_wrong_step": slip} if (slip := first_wrong(judged)) else row


def first_wrong(judged: Mapping[str, bool]) -> str | None:
    return next((name for name, right in judged.items() if not right), None)


def is_names(noted: Any) -> bool:
    return isinstance(noted, list | tuple) and all(isinstance(name, str) for name in noted)
