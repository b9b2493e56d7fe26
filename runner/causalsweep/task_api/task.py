"""The contract between a task and the rest of the program, and a ready-made case in words."""

import hashlib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import Any, Generic, Literal, Self, TypeVar

import orjson

from causalsweep.core.asking import Ask, Strategy
from causalsweep.core.errors import InputError
from causalsweep.core.offload import SecondProcess
from causalsweep.core.templates import Templates, shipped_templates
from causalsweep.manifest.base import TaskSettings
from causalsweep.task_api.case import (
    Case,
    CaseT,
    Drawing,
    Exported,
    Outcome,
    Series,
    direct,
    from_template,
    why_unanswered,
)
from causalsweep.task_api.layout import Layout, Row
from causalsweep.task_api.reading import read_answer

_MOST_CHARACTERS_SHOWN = 300

SettingsT = TypeVar("SettingsT", bound=TaskSettings)
Stage = Literal["prompts", "baselines"]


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
        def plain(value: Any) -> Any:
            return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)

        target = self.target
        text = target if isinstance(target, str) else orjson.dumps(target, plain).decode()
        return Exported(text, dict(self.fields))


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


def explain(case: Any, outcome: Outcome, settings: Any) -> list[str]:
    """The target, if the case has one, and the answer."""
    most = _MOST_CHARACTERS_SHOWN
    target = [f"The target: {case.target!s:.{most}}"] if hasattr(case, "target") else []
    if outcome.status == "ok":
        return [*target, f"The answer: {outcome.answer!s:.{most}}"]
    return [*target, f"{why_unanswered(outcome)}."]


@dataclass(frozen=True, slots=True)
class Context:
    """What a task is told of the manifest, beside its own settings."""

    seed: int
    folder: Path
    """The manifest's folder, which its paths are relative to."""
    templates: Templates

    def cases(self, count: int, make: Callable[[Random], CaseT], /, **labels: Any) -> Series[CaseT]:
        """A series of `count` cases. `make` draws each from a seeded generator of its own."""
        first = _draw(self, make, labels, 0).columns.get("case_id")
        return _Generated(self, count, make, labels, first)


@dataclass(frozen=True, eq=False)
class _Generated(Generic[CaseT]):
    context: Context
    count: int
    make: Callable[[Random], CaseT]
    labels: Row
    first_id: str | None
    """The first case as it was when the series was declared."""
    digest: str = ""

    def __len__(self) -> int:
        return self.count

    def case(self, index: int) -> CaseT:
        case: CaseT = _generate(self, index)
        return case

    def baselines(self, case: CaseT) -> dict[str, Any]:
        return dict(getattr(case, "baselines", {}))


@lru_cache(maxsize=256)
def _generate(series: _Generated[Any], index: int) -> Any:
    case = _draw(series.context, series.make, series.labels, index)
    if index == 0 and case.columns.get("case_id") != series.first_id:
        raise InputError(
            "the same `rng` gave two different cases. Draw from `rng` alone, and bind a loop's "
            "variable, as in `lambda rng, n=n: ...`."
        )
    return case


def _draw(context: Context, make: Callable[[Random], Any], labels: Row, index: int) -> Any:
    case = make(Random(f"{context.seed}/{sorted(labels.items())}/{index}"))
    if not isinstance(case, Case):
        raise InputError(f"{case!r:.80} is no case. Make one with `causalsweep.TextCase(...)`.")
    return replace(case, templates=context.templates) if isinstance(case, TextCase) else case


async def prepare_case(series: Any, index: int, stage: Stage, process: SecondProcess) -> None:
    """Lets a series that has a `prepare` method do a stage's heavy work in the second process.

    Only a run awaits it, so the series must be able to do the same work itself.
    """
    if hasattr(series, "prepare"):
        await series.prepare(index, stage, process)


@dataclass(frozen=True, slots=True)
class Frame:
    """A further Parquet file, with several rows for each trial."""

    columns: Mapping[str, Any]
    rows: Callable[[Any, Outcome], Iterable[Row]]
    """Given the restored case and the outcome."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Task(Layout, Generic[CaseT, SettingsT]):
    """A kind of question: its cases, how they are asked and scored, and how results are shown.

    The defaults suit cases that are `TextCase`s.
    """

    series: Callable[[SettingsT, Context], Iterable[Series[CaseT]]]
    """Raises one `InputError` with every problem of the settings."""
    score: Callable[[CaseT, Outcome, SettingsT], Row]
    """A trial's metrics and further columns. A missing column is null."""
    settings: type[TaskSettings] = TaskSettings
    strategies: Mapping[str, Strategy] = field(
        default_factory=lambda: {"direct": direct, "cot": from_template("text/cot")}
    )
    bases: Mapping[str, str] = field(default_factory=dict)
    """The default `base` of each shared strategy. Otherwise it is the task's first strategy."""
    refusals: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """Why a shared strategy can't rest on one of the task's own, by the names of the two."""
    review: Callable[[CaseT, Outcome, SecondProcess | None], Awaitable[Row]] | None = None
    """More notes on a finished trial, for `score`. It does heavy work in the process, if given."""
    shows_graph: bool = False
    """Whether prompts show a case's `nodes` and `edges`, so that `with_tools` may look them up."""
    scores_unanswered: bool = False
    """Whether `score` also gets unparsed, truncated and refused trials.

    If not, they get each metric's worst value, or null where it has none.
    """
    explain: Callable[[CaseT, Outcome, SettingsT], list[str]] = explain
    """Sentences on the truth, the answer and why the answer is wrong."""
    draw: Callable[[CaseT, Outcome, SettingsT], Drawing | None] | None = None
    placeholder: str = "Answer: 0"
    """A reply that every step can read. It stands in for the model when a run is only planned."""
    restore: Callable[[Row], CaseT] | None = None
    """Makes a case from its `record`, so that stored answers can be scored without the manifest."""
    verdict: Callable[[CaseT, Any, SettingsT, Ask], Awaitable[bool]] | None = None
    """Asks the `judge` about an answer. `score` finds the result in the note `verdict`."""
    from_first_reply: Callable[[CaseT, str], Any] | None = None
    """If a case is asked in two opposite ways: the answer that the first reply alone implies."""
    notices: Callable[[Sequence[Any]], Iterable[str]] | None = None
    """Warnings about the task's series, which `plan` and `run` give before any call."""
    code: tuple[str, ...] = ()
    """Where the user's Python that it runs comes from. Set when the task is loaded."""

    @property
    def can_rescore(self) -> bool:
        """Whether stored trials can be scored and explained without running a user's code.

        If not, each trial's explanation and drawing are stored with it.
        """
        return self.restore is not None and not self.code

    @property
    def frames(self) -> Mapping[str, Frame]:
        """Its further Parquet files, by name. They need `restore`."""
        return {}

    def for_table(self, table: Row) -> Self:
        """The task with the metrics that its table, or the `record` of a case, calls for."""
        return self

    def from_template(self, template: str) -> Strategy:
        """The single-prompt strategy that renders the named template."""
        return from_template(template)


AnyTask = Task[Any, Any]
