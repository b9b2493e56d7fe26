"""Has a model decide whether an answer in free text agrees with the reference."""

import orjson

from causalsweep.core.asking import Ask, NoAnswer, Placeholder, Reply
from causalsweep.core.errors import InputError
from causalsweep.task_api import task
from causalsweep.task_api.answer_types import yes_no
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.layout import Row
from causalsweep.task_api.reading import read_answer
from causalsweep.tasks.dataset.series import DatasetCase
from causalsweep.tasks.dataset.settings import DatasetSettings
from causalsweep.tasks.dataset.targets import as_text

LABEL_COLUMNS = {"human_label": bool, "judge_label": bool}


async def verdict(case: DatasetCase, answer: object, settings: DatasetSettings, ask: Ask) -> bool:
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


def score(case: DatasetCase, outcome: Outcome, settings: DatasetSettings) -> Row:
    row: Row = {"correct": False}
    if outcome.status == "ok":  # A trial that was only timed has no verdict.
        row = {"correct": outcome.notes.get("verdict"), "predicted": as_text(outcome.answer)}
    if case.labelled:
        row |= {"human_label": case.labelled[1], "judge_label": outcome.notes.get("judge_label")}
    return row


def explain(case: DatasetCase, outcome: Outcome, settings: DatasetSettings) -> list[str]:
    lines = task.explain(case, outcome, settings)
    if "verdict" in outcome.notes:
        found = "right" if outcome.notes["verdict"] else "wrong"
        lines.append(f"The judge, {settings.judge}, finds the answer {found}.")
    return lines
