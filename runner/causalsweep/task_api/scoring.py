"""Turns an outcome into the row that is stored for a trial."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import orjson
from pydantic import TypeAdapter, ValidationError

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.layout import BASELINE, Row
from causalsweep.task_api.task import AnyTask

WITHOUT_REASK = "_without_reask"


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
    # A case's other fields may be any object, or be named `model` or `status`.
    kept = _case_columns(task)
    row = {name: value for name, value in case.columns.items() if name in kept}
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
    return {column: _check(kind) for column, kind in task.columns.items()}


@cache
def _check(kind: Any) -> Callable[[Any], Any]:
    return TypeAdapter(kind | None, config={"allow_inf_nan": False}).validator.validate_python
