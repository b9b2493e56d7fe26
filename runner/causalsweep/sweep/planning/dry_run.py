"""Runs strategies without a model, and finds the trials that a pilot leaves out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice, takewhile

import orjson

from causalsweep.core.asking import Placeholder
from causalsweep.engine.calls.target import Call, Target
from causalsweep.engine.waiting import CallFailed, Demand, Pulse
from causalsweep.providers.transcript import Part, Transcript
from causalsweep.providers.types import Completion, Json, Usage
from causalsweep.store.cache import Cache
from causalsweep.store.replies import Effort, StoredReply
from causalsweep.sweep.grid import Grid, Trial
from causalsweep.sweep.trial import run_trial
from causalsweep.task_api.layout import Row

Watch = Callable[[Target, Call, StoredReply | None], None]

_MOST_NAMED = 8


@dataclass
class StandIn:
    """Takes a model's place. With no `placeholder`, a reply that isn't stored fails the call."""

    target: Target
    cache: Cache | None
    placeholder: str | None = None
    watch: Watch | None = None
    demand: Demand = field(default_factory=lambda: Demand(lambda: 1, Pulse()))

    async def reply(self, call: Call) -> StoredReply:
        stored = self._find(call, self.cache) if self.cache else None
        if self.watch:
            self.watch(call.target, call, stored)
        if stored:
            return stored
        if self.placeholder is None:
            raise CallFailed("the reply is not in the cache")
        logprobs = {"Yes": -0.7, "No": -0.7} if call.question.logprobs else None
        completion = Completion(Placeholder(self.placeholder), "ok", Usage(), logprobs=logprobs)
        return call.answered("", 0.0, 0.0, completion, Effort())

    def _find(self, call: Call, cache: Cache) -> StoredReply | None:
        earlier = filter(None, map(cache.find, call.target.earlier_keys(call)))
        finished = (stored for stored in earlier if stored.completion.finish == "ok")
        return cache.find(call.key) or next(finished, None)


@dataclass(frozen=True, slots=True)
class Prompt:
    text: str
    request: Json
    after_guess: bool
    """Whether it came after a placeholder reply, and so may quote one."""
    before: list[Part]
    """What is sent ahead of the text: a system prompt, tools and earlier turns."""
    title: str


@dataclass(frozen=True, slots=True)
class Preview:
    task: str
    labels: Row
    prompts: list[Prompt]
    error: str | None


async def preview(grid: Grid, trial: Trial, cache: Cache) -> Preview:
    """What a trial would send."""
    task, target = grid.blocks[trial.block].task, grid.targets[trial.model]

    async def calls_given(placeholder: str) -> tuple[list[Call], Row]:
        calls: list[Call] = []
        stand_in = StandIn(target, cache, placeholder, lambda _, call, __: calls.append(call))
        row = await run_trial(grid, trial, stand_in)
        return calls, orjson.loads(row.columns)

    calls, row = await calls_given(task.placeholder)
    # What is also sent after an empty reply depends on no reply.
    certain = {call.key for call in (await calls_given(""))[0]}
    transcript, prompts = Transcript(), []
    for call in calls:
        before, last = transcript.add(call.request)
        prompts.append(Prompt(last.text, call.request, call.key not in certain, before, last.title))
    labels = {name: row[name] for name in takewhile("status".__ne__, row)}
    return Preview(task.name, labels, prompts, row["error"])


def first_trials(grid: Grid, model: int, limit: int | None = None) -> list[Trial]:
    """A model's first trial with each series and strategy."""
    first_cases = takewhile(lambda trial: trial.case == 0, grid.trials(model, limit))
    return [trial for trial in first_cases if trial.repeat == 0]


def missed_by_limit(grid: Grid, limit: int) -> str | None:
    return missed(grid, lambda trial: trial.number < limit)


def missed(grid: Grid, was_tried: Callable[[Trial], bool]) -> str | None:
    """A sentence on what was left out. `was_tried` is asked about each of the `first_trials`."""
    firsts = [trial for model in range(len(grid.targets)) for trial in first_trials(grid, model)]
    if all(map(was_tried, firsts)):
        return None
    seen = {value for trial in filter(was_tried, firsts) for value in _values(grid, trial)}
    unseen = dict.fromkeys(v for trial in firsts for v in _values(grid, trial) if v not in seen)
    named = ", ".join(islice(unseen, _MOST_NAMED)) + " and more" * (len(unseen) > _MOST_NAMED)
    return (
        f"The pilot leaves out {named or 'some combinations of model, strategy and series'}, "
        f"which may cost far more. --limit {max(trial.number for trial in firsts) + 1} tries "
        "every combination."
    )


def _values(grid: Grid, trial: Trial) -> list[str]:
    block = grid.blocks[trial.block]
    labels = {
        "model": grid.targets[trial.model].model.label,
        "strategy": block.arms[trial.arm].label,
        **block.series.labels,
    }
    return [f"{axis} = {value}" for axis, value in labels.items() if value is not None]
