"""The `ask` that a strategy is given. It climbs the token caps, runs tools and logs each call."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Protocol

import orjson

from causalsweep.core.asking import (
    MAX_ROUNDS,
    Ask,
    Item,
    Message,
    NoAnswer,
    Placeholder,
    Prefixed,
    Prompt,
    Reply,
    Result,
    Schema,
    Tool,
    ToolResult,
    ToolRound,
    split_prompt,
    substep,
)
from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.engine.calls.target import Call, Target
from causalsweep.engine.calls.toolbox import Toolbox
from causalsweep.engine.waiting import MAX_STARTS_PER_TICK, CallFailed, Demand, Pool
from causalsweep.providers.types import Completion, Question
from causalsweep.store.replies import StoredReply

TRIAL_SLACK = 32
_STEP_SLACK = 2 * TRIAL_SLACK  # a trial that has begun is served before a new one starts
_LAST_ROUND = "\n\nNo more tool calls are possible. Give your answer."
_CAP_TOO_HIGH = "the prompt fits the model's context, but not with max_tokens. Lower max_tokens."
_NOTHING = Completion("", "ok")


class Replier(Protocol):
    target: Target
    demand: Demand

    async def reply(self, call: Call) -> StoredReply:
        """The call may also go to another model than `target`."""


class TrialAsk(Ask):
    """A `variant` keeps the case's replies apart from those of others with the same prompts."""

    def __init__(
        self,
        replier: Replier,
        trial: int,
        repeat: int,
        variant: str = "",
        models: Sequence[Target] = (),
    ) -> None:
        self.calls = bytearray()
        self.notes: dict[str, Any] = {}
        self.last_step: str | None = None
        self.unanswered: Call | None = None
        """The latest call that failed. The cache has no record of it."""
        self._replier = replier
        self._target = replier.target
        self._trial = trial
        self._repeat = repeat
        self._variant = variant
        self._models = models
        self._origin: TrialAsk | None = None  # not `self`: a cycle would keep replies in memory
        self._labels: dict[str, Any] = {}
        # `reask` runs a strategy again, and each call is still made and logged once.
        self._replies: dict[bytes, Completion] = {}
        self._transcript: dict[tuple[int, str, str], list[dict[str, Any]]] = {}

    @property
    def _first(self) -> "TrialAsk":
        return self._origin or self

    @property
    def structured(self) -> bool:
        return self._target.model.structured

    def model(self, name: str) -> "TrialAsk":
        known = {target.model.label: target for target in self._models}
        if name not in known:
            raise InputError(f"the manifest has no model {name!r}. {did_you_mean(name, known)}")
        other = copy(self)  # which shares the trial's calls and notes
        other._target, other._labels, other._origin = known[name], {"called": name}, self._first
        return other

    def judge(self, name: str) -> Ask:
        """The same answer to a question gets the same verdict in every trial, bought once."""
        judge = self.model(name)
        judge._repeat, judge._variant = 0, ""
        judge._labels["judges"] = True
        return judge

    async def __call__(
        self,
        prompt: Prompt,
        *,
        step: str = "answer",
        sample: int = 0,
        schema: Schema | None = None,
        logprobs: bool = False,
        system: str | None = None,
        tools: Sequence[Tool] = (),
        max_rounds: int = MAX_ROUNDS,
    ) -> Reply:
        if not (isinstance(step, str) and isinstance(sample, int)):
            raise TypeError("ask takes `step` as a string, and `sample` as an int")
        system, earlier, text = split_prompt(prompt, system)
        model = self._target.model
        cap = model.max_tokens[0] if model.max_tokens else None
        schema = schema if model.structured and not tools else None  # it would rule out tool calls
        prefix = text.prefix if type(text) is Prefixed else ""
        question = Question(str(text), cap, schema, logprobs, system, earlier, prefix=prefix)
        if tools:
            return await self._use_tools(question, tools, max_rounds, step, sample)
        return _as_reply(await self._complete(question, step, sample), step)

    async def _use_tools(
        self, question: Question, tools: Sequence[Tool], max_rounds: int, step: str, sample: int
    ) -> Reply:
        """Runs the tools that each reply calls, until a reply calls none."""
        toolbox = Toolbox(tools)
        if type(max_rounds) is not int or max_rounds < 0 or question.logprobs:
            raise ValueError("`tools` needs a whole number as `max_rounds`, and no `logprobs`")
        self.notes.setdefault("tool_calls", 0)
        question = replace(question, tools=toolbox.specs, rounds_left=max_rounds)
        completion = await self._complete(question, step, sample)
        while question.rounds_left and (calls := completion.tool_calls):
            results = await toolbox.run(calls)
            self._transcribe(question, results, step, sample)
            if question.rounds_left == 1:  # not a message of its own, which some hosts refuse here
                results[-1] = replace(results[-1], text=results[-1].text + _LAST_ROUND)
            done = ToolRound(completion.text, completion.raw["turn"], tuple(results))
            rounds = (*question.rounds, done)
            question = replace(question, rounds=rounds, rounds_left=max_rounds - len(rounds))
            next_step = substep(step, f"tools_{len(rounds)}")
            completion = await self._complete(question, next_step, sample)
        reply = _as_reply(completion, step)
        reply.turns = (*question.rounds, Message("assistant", str(reply), completion.reasoning))
        return reply

    async def _complete(self, question: Question, step: str, sample: int) -> Completion:
        """The first reply that is not cut off, under each cap in turn."""
        target, was_cut_off = self._target, False
        draw = f"{sample} {self._variant}" if self._variant else sample
        for cap in target.model.max_tokens or (None,):
            if cap != question.max_tokens:
                question = replace(question, max_tokens=cap)
            call = target.call(question, self._repeat, draw)
            try:
                known = self._replies.get(call.key)
                completion = known or (stored := await self._replier.reply(call)).completion
                if "cap_too_high" in completion.raw and not was_cut_off:
                    raise CallFailed(_CAP_TOO_HIGH)
            except CallFailed:
                self._first.last_step, self._first.unanswered = step, call
                raise
            finish = completion.finish
            if question.logprobs and finish == "truncated":
                finish = "ok"  # one token is all that was asked for
            if call.key not in self._replies:
                self._replies[call.key] = _unbilled(completion)
                self._record(stored, call, step, sample, finish)
            if finish != "truncated":
                break
            was_cut_off = True
        if was_cut_off and finish == "too_long":  # the prompt has fitted, so it was the higher cap
            finish = "truncated"
        self._first.last_step = step
        if finish != "ok":
            raise NoAnswer(finish, step)
        return completion

    async def each(
        self, work: Callable[[Item], Awaitable[Result]], items: Iterable[Item]
    ) -> list[Result]:
        results: list[Any] = []
        failure: CallFailed | None = None

        async def fill(position: int, item: Item) -> None:
            nonlocal failure
            try:
                results[position] = await work(item)
            except CallFailed as error:
                failure = error  # the rest go on, so that a rerun has only this call left to make

        # At full pace from the start, or dozens more trials would begin and hold their replies.
        async with Pool(self._replier.demand, _STEP_SLACK, MAX_STARTS_PER_TICK) as pool:
            for position, item in enumerate(items):
                await pool.room()
                if pool.error:
                    break
                results.append(None)
                pool.start(fill(position, item))
        if failure:
            raise failure
        return results

    def note(self, **facts: Any) -> None:
        self.notes.update(facts)

    def _transcribe(
        self, question: Question, results: list[ToolResult], step: str, sample: int
    ) -> None:
        """Keeps every tool call of the trial, with its result, in the note `transcript`."""
        where = {"step": step, "sample": sample}
        self._transcript[sample, step, question.text] = [
            where | {"tool": one.call.name, "arguments": one.call.arguments, "result": one.text}
            for one in results
        ]
        by_sample = sorted(self._transcript, key=lambda key: key[0])
        rows = [row for key in by_sample for row in self._transcript[key]]
        self.note(transcript=rows, tool_calls=len(rows))

    def _record(self, stored: StoredReply, call: Call, step: str, sample: int, finish: str) -> None:
        usage = stored.completion.usage
        line = {
            "trial": self._trial,
            "step": step,
            "sample": sample,
            "key": stored.key.hex(),
            "slot": [self._target.model.label, call.repeat, call.sample],
            "buyer": stored.invocation,
            "finish": finish,
            "served_model": stored.completion.served_model,
            "max_tokens": call.question.max_tokens,
            "finished_at": stored.finished_at,
            "prompt_characters": len(call.question.text),
            **vars(stored.effort),
            **vars(usage),
            "cost_usd": self._target.stored_cost(stored),
            **self._labels,
        }
        if usage.cached_input_tokens or usage.cache_write_tokens:
            line["saved_usd"] = self._target.saved(stored)
        self.calls += orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


def _unbilled(completion: Completion) -> Completion:
    """Without what is logged only once, since a trial may hold 100,000 replies."""
    if not completion.raw.keys().isdisjoint(("tool_calls", "cap_too_high")):
        return completion
    said = completion.text, completion.finish, _NOTHING.usage, None, completion.reasoning
    return Completion(*said, completion.logprobs, None, _NOTHING.raw)


def _as_reply(completion: Completion, step: str) -> Reply:
    if "tool_calls" in completion.raw:  # what comes before a call is no answer
        raise NoAnswer("unparsed", step)
    reply = (Placeholder if type(completion.text) is Placeholder else Reply)(completion.text)
    reply.step, reply.logprobs = step, completion.logprobs
    return reply
