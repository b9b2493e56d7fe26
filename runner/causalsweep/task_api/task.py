"""The contract between a task and the rest of the program, and the row that a trial leaves."""

import hashlib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import Any, Generic, Literal, Self, TypeVar

import orjson
from pydantic import ConfigDict, TypeAdapter, ValidationError

from causalsweep.core.asking import Ask, Strategy
from causalsweep.core.errors import InputError, did_you_mean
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
from causalsweep.task_api.layout import BASELINE, Layout, Row
from causalsweep.task_api.reading import read_answer

_MOST_CHARACTERS_SHOWN = 300

SettingsT = TypeVar("SettingsT", bound=TaskSettings)
Stage = Literal["prompts", "baselines"]

WITHOUT_REASK = "_without_reask"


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
        return _Generated(self, count, make, labels)


class _Generated:
    digest = ""

    def __init__(self, context: Context, count: int, make: Callable[[Random], Any], labels: Row):
        self.context, self.count, self.make, self.labels = context, count, make, labels
        self.first_id = self._draw(0).columns.get("case_id")  # as when the series was declared

    def __len__(self) -> int:
        return self.count

    @lru_cache(maxsize=256)  # noqa: B019 (a series lasts as long as its sweep)
    def case(self, index: int) -> Any:
        case = self._draw(index)
        if index == 0 and case.columns.get("case_id") != self.first_id:
            raise InputError(
                "the same `rng` gave two different cases. Draw from `rng` alone, and bind a loop's "
                "variable, as in `lambda rng, n=n: ...`."
            )
        return case

    def baselines(self, case: Any) -> dict[str, Any]:
        return dict(getattr(case, "baselines", {}))

    def _draw(self, index: int) -> Any:
        case = self.make(Random(f"{self.context.seed}/{sorted(self.labels.items())}/{index}"))
        if not isinstance(case, Case):
            raise InputError(f"{case!r:.80} is no case. Make one with `causalsweep.TextCase(...)`.")
        templates = self.context.templates
        return replace(case, templates=templates) if isinstance(case, TextCase) else case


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


def scored(task: AnyTask, case: Any, outcome: Outcome, settings: Any, labels: Row) -> bytes:
    """The trial's labels, its ending, the case's columns and the scores, as a line of JSON."""
    agreement = outcome.notes.get("agreement")
    row = {
        **labels,
        "status": outcome.status,
        "failed_step": outcome.step,
        "error": outcome.error,
        "agreement": agreement if isinstance(agreement, float) else None,
        **own_columns(task, case, outcome, settings),
    }
    if type(tool_calls := outcome.notes.get("tool_calls")) is int:
        row["tool_calls"] = tool_calls
    if reask := outcome.notes.get("reask") if settings.reask else None:
        first = row
        corrected = outcome.notes.get("unreadable_corrected", 0)  # by the strategy's own follow-up
        if corrected or "without" in reask:
            before = Outcome("unparsed") if corrected else Outcome(**reask["without"])
            if transcript := outcome.notes.get("transcript"):
                before = replace(before, notes={**before.notes, "transcript": transcript})
            first = {"status": before.status, **own_columns(task, case, before, settings)}
        row |= {name + WITHOUT_REASK: first.get(name) for name in ("status", *task.scores)}
        row["reasks"] = reask["follow_ups"] + corrected
    return orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)


def scored_baselines(
    task: AnyTask, case: Any, answers: Mapping[str, Any], settings: Any, labels: Row
) -> bytes:
    labels = {**labels, "model": BASELINE, "repeat": 0}
    return b"".join(
        scored(task, case, Outcome("ok", answer), settings, {**labels, "strategy": name})
        for name, answer in answers.items()
    )


def own_columns(task: AnyTask, case: Any, outcome: Outcome, settings: Any) -> Row:
    """The case's columns and the scores. A failed trial has no score."""
    row, kept = dict(case.columns), _case_columns(task)
    if not kept.issuperset(row):  # other fields may be any object, or be named `model` or `status`
        row = {name: value for name, value in row.items() if name in kept}
    if outcome.status == "ok" or (outcome.status != "failed" and task.scores_unanswered):
        row |= _checked(task, task.score(case, outcome, settings))
        is_scored = outcome.status == "ok" and row.get(task.scored_if, True)
        if is_scored and task.headline.column not in row:
            raise InputError(
                f"the `score` of task {task.name!r} gave no {task.headline.column!r}. Give it, as "
                "None if the trial should be left out."
            )
    elif outcome.status != "failed":
        worst = ((m.column, m.worst) for m in task.metrics if m.worst is not None)
        row |= {column: task.columns[column](value) for column, value in worst}
    return row


@lru_cache(maxsize=64)
def _case_columns(task: AnyTask) -> set[str]:
    return {"case_id", *task.columns}.difference(task.conditions)


def _checked(task: AnyTask, scores: Any) -> Row:
    """The scores in the declared types, since any other would be null in the tables."""
    place, checks = f"the `score` of task {task.name!r}", _checks(task)
    if not isinstance(scores, Mapping):
        example = {task.headline.column: 1}
        raise InputError(f"{place} returned {scores!r:.80}. Return a dict, such as {example}.")
    checked = {}
    for column, value in scores.items():
        if column not in checks:
            hint = did_you_mean(str(column), task.columns)
            raise InputError(f"{place} gave {column!r}, which is no metric or column. {hint}")
        try:
            checked[column] = checks[column](value)
        except ValidationError as invalid:
            problem = invalid.errors()[0]["msg"]
            raise InputError(f"{place} gave {column} = {value!r:.80}. {problem}.") from None
    for metric in task.metrics:
        value, (low, high) = checked.get(metric.column), metric.bounds
        if value is None:
            continue
        if (low is not None and value < low) or (high is not None and value > high):
            raise InputError(
                f"{place} gave {metric.column} = {value}, outside {metric.bounds}. Give the metric "
                "its `bounds`, with None where there is no bound."
            )
    return checked


@lru_cache(maxsize=64)
def _checks(task: AnyTask) -> dict[str, Callable[[Any], Any]]:
    finite: ConfigDict = {"allow_inf_nan": False}
    kinds = {kind: TypeAdapter(kind | None, config=finite) for kind in {*task.columns.values()}}
    return {column: kinds[kind].validator.validate_python for column, kind in task.columns.items()}
