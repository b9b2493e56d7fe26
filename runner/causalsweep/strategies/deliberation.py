"""Strategies that spend more calls on the questions of a `base` strategy, in any task."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, Unpack

from pydantic import Field

from causalsweep.core.asking import (
    Ask,
    AskWrapper,
    Message,
    NoAnswer,
    Options,
    Prompt,
    Reply,
    Strategy,
    split_prompt,
    substep,
)
from causalsweep.manifest.base import Count
from causalsweep.strategies.reasking import mark_unreadable
from causalsweep.task_api.case import Case
from causalsweep.task_api.reading import without_reasoning

_MAX_SAMPLES = 1000
_Put = Callable[..., Awaitable[Reply]]
_Handler = Callable[[str, _Put], Awaitable[Reply]]


class _Delegating(AskWrapper):
    """An `ask` that answers each question of the base strategy with the calls of `handle`."""

    def __init__(self, ask: Ask, handle: _Handler, note: Callable[..., None] | None = None) -> None:
        super().__init__(ask)
        self._handle = handle
        self._note = note or ask.note

    async def __call__(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        system, earlier, question = split_prompt(prompt, options.get("system"))
        if system is not None:
            options["system"] = system
        own_step = options.get("step", "answer")

        async def put(text: str, stage: str = "", sample: int = 0, free: bool = False) -> Reply:
            """A reply in the form that the base strategy reads, unless it is `free` text."""
            step = substep(own_step, stage) if stage else own_step
            sample += options.get("sample", 0) * _MAX_SAMPLES
            given = options | {"schema": None, "logprobs": False} if free else options
            turns = [*earlier, Message("user", text)] if earlier else text
            reply = await self.ask(turns, **given | {"step": step, "sample": sample})
            reply.step = own_step  # the base strategy's reader goes by its own step names
            return reply

        return await self._handle(question, put)

    def model(self, name: str) -> Ask:
        return _Delegating(self.ask.model(name), self._handle, self._note)

    def note(self, **facts: Any) -> None:
        self._note(**facts)


async def self_consistency(
    case: Case,
    ask: Ask,
    *,
    base: Strategy,
    samples: Annotated[Count, Field(le=_MAX_SAMPLES)] = 5,
) -> Any:
    """Several samples of `base`, and a vote. The first is `base`'s own trial, and so is free.

    The trial keeps the notes of the earliest sample that gave the winning answer, if one did.
    """
    notes: list[dict[str, Any]] = [{} for _ in range(samples)]

    async def draw(sample: int) -> Any:
        sampling = _Delegating(ask, lambda text, put: put(text, "", sample), notes[sample].update)
        return case.answer(await base(case, sampling))

    try:
        answers = await _survivors(ask, draw, samples)
    except NoAnswer:
        ask.note(**notes[0])
        raise
    winner, agreement = case.vote(list(answers.values()))
    kept = next((sample for sample, answer in answers.items() if answer == winner), min(answers))
    ask.note(**notes[kept] | {"agreement": agreement, "votes": len(answers)})
    return winner


async def self_critique(case: Case, ask: Ask, *, base: Strategy) -> Any:
    """Answer, check the answer against the definition, revise."""

    async def critique(question: str, put: _Put) -> Reply:
        shown = {"question": question, "draft": without_reasoning(await put(question, "draft"))}
        check = await put(case.render("deliberation/critique", **shown), "critique", free=True)
        revision = case.render("deliberation/revise", critique=without_reasoning(check), **shown)
        return await put(revision, "revise")

    return await base(case, _Delegating(ask, critique))


async def plan_and_solve(case: Case, ask: Ask, *, base: Strategy) -> Any:
    """The model writes its own steps, and then carries them out."""

    async def follow_plan(question: str, put: _Put) -> Reply:
        planning = case.render("deliberation/plan", question=question)
        plan = without_reasoning(await put(planning, "plan", free=True))
        return await put(case.render("deliberation/solve", question=question, plan=plan), "solve")

    return await base(case, _Delegating(ask, follow_plan))


async def debate(
    case: Case,
    ask: Ask,
    *,
    base: Strategy,
    agents: Annotated[int, Field(ge=2, le=26)] = 3,
    rounds: Annotated[Count, Field(le=20)] = 2,
) -> Any:
    """Agents answer alone, then again having read each other. A last call gives the verdict."""

    async def argue(question: str, put: _Put) -> Reply:
        async def turn(number: int, said: dict[int, str], agent: int) -> str:
            others = [view for speaker, view in said.items() if speaker != agent]
            shown = {"question": question, "own": said.get(agent), "others": others}
            prompt = case.render("deliberation/rebut", **shown) if said else question
            sample = (number - 1) * agents + agent
            return without_reasoning(await put(prompt, f"round_{number}", sample))

        said: dict[int, str] = {}
        for number in range(1, rounds + 1):
            said = await _survivors(ask, partial(turn, number, said), agents)
        judging = case.render("deliberation/verdict", question=question, views=[*said.values()])
        return await put(judging, "verdict")

    return await base(case, _Delegating(ask, argue))


async def _survivors(ask: Ask, work: Callable[[int], Awaitable[Any]], count: int) -> dict[int, Any]:
    """`work(0)` to `work(count - 1)`, less those with no answer. One at least must have one."""

    async def attempt(number: int) -> Any:
        try:
            return await work(number)
        except NoAnswer as lost:
            mark_unreadable(lost)
            return lost

    results = await ask.each(attempt, range(count))
    if all(isinstance(result, NoAnswer) for result in results):
        raise results[0]
    return {at: result for at, result in enumerate(results) if not isinstance(result, NoAnswer)}


STRATEGIES: dict[str, Strategy] = {
    strategy.__name__: strategy
    for strategy in (self_consistency, self_critique, plan_and_solve, debate)
}
SAMPLING = (self_consistency, debate)
"""Those that put one prompt several times, and so need a temperature."""
