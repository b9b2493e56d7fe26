"""Runs strategies without a model: stored replies where there are any, a placeholder elsewhere."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from itertools import takewhile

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


class StandIn:
    """Takes a model's place. With no `placeholder`, a reply that isn't stored fails the call."""

    def __init__(
        self,
        target: Target,
        cache: Cache | None,
        placeholder: str | None = None,
        watch: Watch | None = None,
    ) -> None:
        self.target = target
        self.demand = Demand(lambda: 1, Pulse())
        self._cache = cache
        self._placeholder = placeholder
        self._watch = watch

    async def reply(self, call: Call) -> StoredReply:
        stored = self._find(call, self._cache) if self._cache else None
        if self._watch:
            self._watch(self.target, call, stored)
        if stored:
            return stored
        if self._placeholder is None:
            raise CallFailed("the reply is not in the cache")
        logprobs = {"Yes": -0.7, "No": -0.7} if call.question.logprobs else None
        completion = Completion(Placeholder(self._placeholder), "ok", Usage(), logprobs=logprobs)
        return StoredReply(call.key, "", 0.0, 0.0, call.request, completion, Effort())

    def other(self, target: Target) -> "StandIn":
        other = copy(self)
        other.target = target
        return other

    def _find(self, call: Call, cache: Cache) -> StoredReply | None:
        earlier = filter(None, map(cache.find, self.target.earlier_keys(call)))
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
