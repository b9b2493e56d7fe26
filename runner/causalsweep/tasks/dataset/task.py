"""The task of a dataset: its rows as cases, scored by rule, by Python or by a judge."""

import hashlib
import inspect
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from random import Random
from typing import Any

import orjson

from causalsweep.core.asking import Ask, NoAnswer, Placeholder, Reply
from causalsweep.core.errors import InputError, Problems, located
from causalsweep.core.spelling import check_one_spelling
from causalsweep.core.templates import Templates
from causalsweep.manifest.load import resolve_path
from causalsweep.task_api import user_code
from causalsweep.task_api.answer_types import plain, yes_no
from causalsweep.task_api.case import Exported, Outcome
from causalsweep.task_api.catalog import RESERVED_COLUMNS, common_type
from causalsweep.task_api.layout import Axis, Metric, Row
from causalsweep.task_api.reading import read_answer
from causalsweep.task_api.task import AnyTask, Context, Task, TextCase, explain
from causalsweep.tasks.dataset.rows import ROWS_CHECKED_FOR_TARGET, Selector, Spool, checked_rows
from causalsweep.tasks.dataset.settings import (
    DatasetSettings,
    Scale,
    answering,
    as_text,
    scale_of,
    scorer_for,
    target_of,
)
from causalsweep.tasks.splits import side_of

_MOST_VALUES_COUNTED = 1000
_TAKEN = re.compile(
    r"row_number|truth|predicted|(?:human|judge)_label|(?:correct|absolute_error)(?:_.*)?|\W.*"
)
_TEMPLATES_OWN = ("description", "definition", "structured", "answer_format")
_MOST_VALUES_DRAWN = 12
_ERROR = Metric("absolute_error", bounds=(0, None), better="lower", digits=3)
_LABELS = {"human_label": bool, "judge_label": bool}
_MEANINGS = {
    "precision": "Of the trials that gave this answer, the share that were right.",
    "recall": "Of the trials with this target, the share that were right.",
    "f1": "The harmonic mean of precision and recall.",
}


def column_of(name: str) -> str:
    """The column of a field that scores are broken down or clustered by."""
    return f"row.{name}" if name in RESERVED_COLUMNS or _TAKEN.fullmatch(name) else name


@dataclass(frozen=True, eq=False)
class DatasetCase(TextCase):
    row: Row = field(default_factory=dict)
    """Every field of the row. `fields` has only those that are columns."""
    reading: tuple[str, Scale, dict[str, str]] = ("exact", "any", {})
    """The scorer, the scale and the options."""
    labelled: tuple[str, bool] | None = None
    """An answer that a person has marked, and whether they found it right."""

    def grading(self) -> Row:
        """What `restore` needs. A run does not store it."""
        return {"target": self.target, "reading": self.reading}

    @classmethod
    def restore(cls, record: Row) -> "DatasetCase":
        """A case that can read and score an answer, and has no prompt."""
        target, (scorer, scale, options) = record["target"], record["reading"]
        parse, _, _ = answering(scorer, scale, target, options, are_listed=False)
        return cls("", target, parse, reading=(scorer, scale, options))

    @property
    def facts(self) -> Row:
        """A template sees the row, and not the column `truth`, which would show the target."""
        own = {name: value for name, value in self.row.items() if name not in _TEMPLATES_OWN}
        return {"row_number": self.fields["row_number"], "row": self.row, **own}

    def export(self) -> Exported:
        fields = dict(self.fields)
        return Exported(fields.pop("truth"), fields)


@dataclass(frozen=True, eq=False)
class DatasetSeries:
    spool: Spool
    settings: DatasetSettings
    templates: Templates
    digest: str
    scorer: str
    scale: Scale
    kinds: Mapping[str, type]
    """The type of each field in `by` and `cluster`."""
    distinct: Mapping[str, int]
    """How many values each has in the file, up to `_MOST_VALUES_COUNTED`."""
    majority: Any
    labels: Row = field(default_factory=dict)

    def alone(self, settings: DatasetSettings, context: Context) -> "list[DatasetSeries]":
        return [self]

    def __len__(self) -> int:
        return len(self.spool)

    def case(self, index: int) -> DatasetCase:
        entry = orjson.loads(self.spool[index])
        target = target_of(entry, self.scorer, self.settings)
        fields = {"row_number": entry["number"], "truth": as_text(target)}
        for name, (value, written) in entry["groups"].items():
            kind = self.kinds[name]
            typed = None if value is None else as_text(written) if kind is str else kind(value)
            fields[column_of(name)] = typed
        options = entry["options"] or self.settings.shared_options
        parse, expects, schema = answering(
            self.scorer, self.scale, target, options, are_listed=bool(self.settings.choices)
        )
        return DatasetCase(
            entry["prompt"],
            target,
            parse,
            expects,
            fields,
            schema=schema,
            templates=self.templates,
            row=entry["row"],
            reading=(self.scorer, self.scale, options if self.scorer == "choice" else {}),
            labelled=entry.get("labelled"),
        )

    def baselines(self, case: DatasetCase) -> dict[str, Any]:
        return {} if self.majority is None else {"majority": self.majority}


def read_series(settings: DatasetSettings, context: Context) -> DatasetSeries:
    """All rows decide how they are asked and scored, so that a larger sample changes neither."""
    path = resolve_path(context.folder, settings.dataset)
    spool = Spool(checked_rows(settings, context))
    with located(str(path)):
        scorer = settings.named_scorer or scorer_for(map(orjson.loads, spool))
        scale = scale_of(map(orjson.loads, spool)) if scorer == "number" else "any"
    kinds, values = defaultdict[str, set[type]](set), defaultdict[str, set[Any]](set)
    problems, targets, has_labels = Problems(path), Counter[str](), False
    digest = hashlib.sha256(b"shuffled" * bool(settings.shuffle or settings.stop))
    for entry in map(orjson.loads, spool):
        with problems.at(f"{path}, {entry['place']}"):
            target = target_of(entry, scorer, settings)
            if scorer in ("exact", "yes_no", "choice") and len(targets) < _MOST_VALUES_COUNTED:
                targets[plain(target) if scorer == "exact" else target] += 1
        for name, (value, _) in entry["groups"].items():
            kinds[name].add(type(value))
            if len(values[name]) < _MOST_VALUES_COUNTED:
                values[name].add(value)
        has_labels |= bool(entry.get("labelled"))
        digest.update(orjson.dumps(entry | {"place": None}))
    problems.raise_if_any()
    if settings.human_label and not has_labels:
        raise InputError(f"{path}: no row has the label {settings.human_label!r}. Check its name.")
    has_majority = 0 < len(targets) < min(_MOST_VALUES_COUNTED, len(spool))
    sample = Spool(_sample(spool, settings, context.seed))
    if not len(sample):
        raise InputError(f"{path}: no row is in the {settings.split} split. Add rows or clusters.")
    for name in settings.by:
        with located(f"{path}, field {name!r}"):
            check_one_spelling(sorted(value for value in values[name] if isinstance(value, str)))
    return DatasetSeries(
        sample,
        settings,
        context.templates,
        digest.hexdigest(),
        scorer,
        scale,
        {name: common_type(found) or str for name, found in kinds.items()},
        {name: len(found) for name, found in values.items()},
        targets.most_common(1)[0][0] if has_majority else None,
    )


def _sample(spool: Spool, settings: DatasetSettings, seed: int) -> Iterator[bytes]:
    """The rows in the order of a seeded draw for each, so that any start of it is a fair sample."""
    import numpy as np

    order = np.arange(len(spool))
    if settings.shuffle or settings.stop:
        draws = iter(Random(f"{seed}/dataset").random, None)
        order = np.fromiter(draws, float, len(spool)).argsort(kind="stable")
    entries = (orjson.loads(spool[int(index)]) for index in order)

    def is_kept(entry: Row) -> bool:
        """Rows of one cluster, or else with one prompt, are never on both sides."""
        unit = entry["groups"][settings.cluster][0] if settings.cluster else entry["prompt"]
        return side_of(as_text(unit)) == settings.split

    for entry in islice(filter(is_kept, entries) if settings.split else entries, settings.cases):
        del entry["place"]  # it changes with how the file was saved
        yield orjson.dumps(entry)


def build(settings: DatasetSettings, context: Context, *, run_code: bool) -> AnyTask:
    own = settings.scorer if settings.scorer and user_code.file_of(settings.scorer) else None
    if own and not run_code:
        raise InputError("its scorer is Python of your own, which runs only with --run-code.")
    score = _own_scorer(own, context) if own else _score
    series = read_series(settings, context)
    _check_templates(series, context)
    is_number, cluster = series.scorer == "number", settings.cluster
    task: AnyTask = Task(
        name="dataset",
        settings=DatasetSettings,
        series=series.alone,
        score=score,
        metrics=[Metric("correct", "accuracy"), *([_ERROR] if is_number else [])],
        axes=[
            Axis(
                column_of(name),
                role="case",
                report="figure" if series.distinct[name] <= _MOST_VALUES_DRAWN else "table",
            )
            for name in settings.by
        ],
        columns={"correct": bool, "row_number": int, "truth": str, "predicted": str}
        | {column_of(name): kind for name, kind in series.kinds.items()},
        correct=("correct",),
        cluster=column_of(cluster) if cluster else "case_id",
        unit="clusters" if cluster else "cases",
        more_cases="Raise `cases`, or add rows",
        scoring=("tolerance",) if is_number else (),
        scoring_note=f"An answer within {settings.tolerance:g} is correct." * is_number,
        placeholder=f"Answer: {as_text(series.case(0).target)}",
        meanings=_MEANINGS,
        has_classes=series.scorer in ("yes_no", "choice"),
        code=(own,) if own else (),
    )
    if not settings.judge:
        return task
    return replace(
        task,
        judge=settings.judge,
        verdict=_verdict,
        score=_judged_score,
        scores_unanswered=True,
        explain=_judged_explain,
        columns={**task.columns, **(_LABELS if settings.human_label else {})},
        scoring_note="The model {judge} judged each answer against the target.",
    )


def _score(case: DatasetCase, outcome: Outcome, settings: DatasetSettings) -> Row:
    answer, target, (scorer, _, _) = outcome.answer, case.target, case.reading
    row = {"predicted": as_text(answer)}
    if scorer == "number":
        error = abs(answer - target)
        # In binary, 0.4 - 0.3 is a little over 0.1.
        rounding = 0 if isinstance(error, int) else 4 * math.ulp(max(abs(answer), abs(target)))
        correct = error <= settings.tolerance + rounding
        return row | {"correct": correct, "absolute_error": float(error)}
    return row | {"correct": answer == (plain(target) if scorer == "exact" else target)}


GRADER: AnyTask = Task(
    name="dataset",
    settings=DatasetSettings,
    series=lambda settings, context: [],
    score=_score,
    restore=DatasetCase.restore,
    metrics=[Metric("correct")],
)


def _own_scorer(reference: str, context: Context) -> Callable[..., Row]:
    function = user_code.from_file(reference, context.folder, inspect.isfunction)
    try:
        signature = inspect.signature(function)
        extra: Row = {"row": {}} if "row" in signature.parameters else {}
        signature.bind("", "", **extra)
    except (TypeError, ValueError):
        raise InputError(f"{reference}: give a function of (answer, target).") from None
    return partial(_score_with, function, bool(extra))


def _score_with(
    function: Callable[..., Any], takes_row: bool, case: DatasetCase, outcome: Outcome, _: Any
) -> Row:
    extra = {"row": case.row} if takes_row else {}
    correct = function(outcome.answer, case.target, **extra)
    if correct not in (True, False):
        raise InputError(f"the scorer returned {correct!r:.80}. Return True or False.")
    return {"correct": bool(correct), "predicted": as_text(outcome.answer)}


def _check_templates(series: DatasetSeries, context: Context) -> None:
    """Renders the strategies that are templates for every row, since each may lack a field."""
    settings, target = series.settings, Selector(series.settings.target, "target")
    problems = Problems(path := resolve_path(context.folder, settings.dataset))
    for file in filter(None, (strategy.template for strategy in settings.strategies)):
        name = context.templates.add_prompt(resolve_path(context.folder, file), file)
        for index, case in enumerate(map(series.case, range(len(series)))):
            with problems.at(f"{path}, row {case.fields['row_number']}"):
                case.render(name)
            if index < ROWS_CHECKED_FOR_TARGET and not problems.found:
                target.check_hidden(file, partial(_rendered, case, name), case.row)
    problems.raise_if_any()


def _rendered(case: DatasetCase, template: str, row: Row) -> str:
    return replace(case, row=row).render(template)


async def _verdict(case: DatasetCase, answer: object, settings: DatasetSettings, ask: Ask) -> bool:
    """Raises `InputError` if the judge gives none, so that the trial is unfinished, not wrong."""
    prompt = case.templates.render(
        "text/judge",
        question=_quoted(case.prompt),
        reference=_quoted(case.target),
        response=_quoted(answer),
        rubric=settings.rubric,
    )
    talk = ask.conversation()
    try:
        reply = await talk(prompt, step="judge")
        with suppress(NoAnswer):
            return _says_yes(reply)
        return _says_yes(await talk(case.render("reask"), step="judge/reask"))
    except NoAnswer as lost:
        remedy = "Raise its `max_tokens`" if lost.status == "truncated" else "Give it a `cache_tag`"
        raise InputError(
            f"the judge {settings.judge!r} gave no verdict ({lost.status}). {remedy} to ask "
            "again, or choose another judge."
        ) from None


def _quoted(value: object) -> str:
    """On one line, so that nothing in it can pass for a part of our prompt."""
    return orjson.dumps(" ".join(as_text(value).split())).decode()


def _says_yes(reply: Reply) -> bool:
    return isinstance(reply, Placeholder) or read_answer(reply, yes_no) == "yes"


def _judged_score(case: DatasetCase, outcome: Outcome, settings: DatasetSettings) -> Row:
    row: Row = {"correct": False}
    if outcome.status == "ok":  # A trial that was only timed has no verdict.
        row = {"correct": outcome.notes.get("verdict"), "predicted": as_text(outcome.answer)}
    if case.labelled:
        row |= {"human_label": case.labelled[1], "judge_label": outcome.notes.get("judge_label")}
    return row


def _judged_explain(case: DatasetCase, outcome: Outcome, settings: DatasetSettings) -> list[str]:
    lines = explain(case, outcome, settings)
    if "verdict" in outcome.notes:
        found = "right" if outcome.notes["verdict"] else "wrong"
        lines.append(f"The judge, {settings.judge}, finds the answer {found}.")
    return lines
