"""The task of a dataset, and how its answers are scored: by rule, by Python or by a judge."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import orjson

from causalsweep.core.asking import Ask, NoAnswer, Placeholder, Reply
from causalsweep.core.errors import InputError, Problems
from causalsweep.manifest.load import resolve_path
from causalsweep.task_api import task, user_code
from causalsweep.task_api.answer_types import plain, yes_no
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.layout import Axis, Metric, Row
from causalsweep.task_api.reading import read_answer
from causalsweep.task_api.records import stop_if_many
from causalsweep.task_api.task import AnyTask, Context, Task
from causalsweep.tasks.dataset.rows import ROWS_CHECKED_FOR_TARGET, Selector, check_hides_target
from causalsweep.tasks.dataset.series import DatasetCase, DatasetSeries, column_of, read_series
from causalsweep.tasks.dataset.settings import DatasetSettings, as_text

_MOST_VALUES_DRAWN = 12
_ERROR = Metric("absolute_error", bounds=(0, None), better="lower", digits=3)
_LABELS = {"human_label": bool, "judge_label": bool}
_MEANINGS = {
    "precision": "Of the trials that gave this answer, the share that were right.",
    "recall": "Of the trials with this target, the share that were right.",
    "f1": "The harmonic mean of precision and recall.",
}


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
    settings, problems = series.settings, Problems()
    path = resolve_path(context.folder, settings.dataset)
    target = Selector(settings.target, "target")
    for file in filter(None, (strategy.template for strategy in settings.strategies)):
        name = context.templates.add_prompt(resolve_path(context.folder, file), file)
        for index, case in enumerate(map(series.case, range(len(series)))):
            with problems.at(f"{path}, row {case.fields['row_number']}"):
                case.render(name)
            if index < ROWS_CHECKED_FOR_TARGET and not problems.found:
                check_hides_target(file, partial(_rendered, case, name), case.row, target)
            stop_if_many(problems, path)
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
        try:
            return _says_yes(reply)
        except NoAnswer:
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
    lines = task.explain(case, outcome, settings)
    if "verdict" in outcome.notes:
        found = "right" if outcome.notes["verdict"] else "wrong"
        lines.append(f"The judge, {settings.judge}, finds the answer {found}.")
    return lines
