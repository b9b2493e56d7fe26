"""Runs one trial's strategy, and scores it into the rows that are stored."""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from typing import Any

import orjson

from causalsweep.core.asking import NoAnswer
from causalsweep.core.errors import InputError
from causalsweep.core.offload import Closed, SecondProcess
from causalsweep.engine.calls.trial_ask import Replier, TrialAsk
from causalsweep.engine.waiting import CallFailed
from causalsweep.providers.transcript import sent_parts
from causalsweep.store.run_store import CaseRow, TrialRow
from causalsweep.strategies.registry import Arm
from causalsweep.strategies.wrappers import with_reask
from causalsweep.sweep.grid import Block, Grid, Trial
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.task import scored, scored_baselines
from causalsweep.task_api.user_code import blaming_code, own_traceback

OUTSIDE_URL = "https://replies.invalid/v1"
"""The address of replies that were made elsewhere. They go by their prompts alone."""


async def run_trial(
    grid: Grid,
    trial: Trial,
    replier: Replier,
    *,
    judged: bool = True,
    process: SecondProcess | None = None,
) -> TrialRow:
    """Only `Halted`, `Closed` and cancellation get out: other trouble is this trial's alone."""
    block = grid.blocks[trial.block]
    task, arm, model = block.task, block.arms[trial.arm], replier.target.model.label
    case = case_of(block, trial.case)
    ask = await ask_for(grid, trial, case, replier)
    labels = {
        "trial": trial.number,
        "model": model,
        "strategy": arm.label,
        **block.series.labels,
        "case": trial.case,
        "repeat": trial.repeat,
    }
    try:
        outcome = await attempt(block, arm, case, ask, judged=judged)
        if task.review:
            outcome = replace(outcome, notes=ask.notes | await task.review(case, outcome, process))
        columns = scored(task, case, outcome, block.settings, labels)
        stored = _stored(block, case, outcome)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        running = asyncio.current_task()
        if isinstance(error, Closed) or (running and running.cancelling()):
            raise
        outcome = Outcome("failed", step=ask.last_step, error=_described(error))
        columns = scored(task, case, outcome, block.settings, labels)
        sent = sent_parts(ask.unanswered.request) if ask.unanswered else []
        stored = _json(vars(outcome) | {"unanswered": sent})
    head = trial.number, task.name, model, outcome.status, trial.case_number
    return TrialRow(*head, columns, stored, bytes(ask.calls))


async def ask_for(grid: Grid, trial: Trial, case: Any, replier: Replier) -> TrialAsk:
    is_outside = replier.target.endpoint.base_url == OUTSIDE_URL
    variant = "" if is_outside else await grid.variant(trial, case)
    return TrialAsk(replier, trial.number, trial.repeat, variant, grid.all_targets)


def attempt(
    block: Block, arm: Arm, case: Any, ask: TrialAsk, *, judged: bool = True
) -> Awaitable[Outcome]:
    """Makes all of a trial's calls: the strategy's, and those of the task's judge."""
    return (_judged_answer if block.task.verdict and judged else _answer)(block, arm, case, ask)


async def _judged_answer(block: Block, arm: Arm, case: Any, ask: TrialAsk) -> Outcome:
    verdict, judge = block.task.verdict, ask.judge(block.task.judge)
    assert verdict

    async def judge_own() -> Outcome:
        outcome = await _answer(block, arm, case, ask)
        for ended in (vars(outcome), ask.notes.get("reask", {}).get("without")):
            if ended and ended["status"] == "ok":
                ended["notes"]["verdict"] = await verdict(
                    case, ended["answer"], block.settings, judge
                )
        return outcome

    async def judge_labelled() -> None:
        ask.note(judge_label=await verdict(case, case.labelled[0], block.settings, judge))

    parts: list[Any] = [judge_own, *[judge_labelled] * bool(case.labelled)]
    outcome: Outcome = (await ask.each(lambda part: part(), parts))[0]
    return outcome


async def _answer(block: Block, arm: Arm, case: Any, ask: TrialAsk) -> Outcome:
    assert arm.strategy is not None
    if block.settings.reask:
        ended = await with_reask(arm.strategy, case, ask)
        step = None if ended.status == "ok" else ended.step or ask.last_step
        return Outcome(ended.status, ended.answer, ask.notes, step)
    try:
        return Outcome("ok", case.answer(await arm.strategy(case, ask)), ask.notes)
    except NoAnswer as lost:
        return Outcome(lost.status, None, ask.notes, lost.step or ask.last_step)


def case_of(block: Block, index: int) -> Any:
    try:
        return block.series.case(index)
    except Exception:
        with blaming_code(block.task):
            raise


def case_row(grid: Grid, trial: Trial) -> CaseRow:
    block = grid.blocks[trial.block]
    task, case = block.task, block.series.case(trial.case)
    answers = block.series.baselines(case)
    labels = {**block.series.labels, "case": trial.case}
    with blaming_code(task):
        baselines = scored_baselines(task, case, answers, block.settings, labels)
        record = case.record()
    return CaseRow(trial.case_number, task.name, _json(record), _json(answers), baselines)


def _stored(block: Block, case: Any, outcome: Outcome) -> bytes:
    """The outcome, with the task's view of it if `show` could not make that later."""
    task, given = block.task, (case, outcome, block.settings)
    if task.can_rescore:
        return _json(outcome)
    view = {"explanation": list(task.explain(*given)), "drawing": task.draw and task.draw(*given)}
    return _json(vars(outcome) | view)


def _described(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    text = str(error) if isinstance(error, CallFailed | InputError) else own_traceback(error)
    return text.encode(errors="replace").decode()


def _json(content: Any) -> bytes:
    return orjson.dumps(content, default=_plain, option=orjson.OPT_NON_STR_KEYS)


def _plain(value: Any) -> Any:
    return sorted(value, key=str) if isinstance(value, set | frozenset) else repr(value)
