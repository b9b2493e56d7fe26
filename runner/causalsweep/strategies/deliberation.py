"""Strategies that spend more calls on the questions of a `base` strategy, in any task."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Unpack

from pydantic import Field

from causalsweep.core.asking import (
    Ask,
    AskWrapper,
    NoAnswer,
    Options,
    Reply,
    Result,
    Strategy,
    substep,
)
from causalsweep.core.turns import Message, Prompt, Turn, split_prompt
from causalsweep.manifest.base import Count
from causalsweep.strategies.reasking import mark_unreadable
from causalsweep.task_api.case import Case
from causalsweep.task_api.markup import without_reasoning

_MAX_SAMPLES = 1000


@dataclass(frozen=True, slots=True)
class _Question:
    """One call of the base strategy, to be answered with several."""

    ask: Ask
    earlier: tuple[Turn, ...]
    prompt: str
    options: Options

    async def answer(self, prompt: str, stage: str = "", sample: int = 0) -> Reply:
        """A reply in the form that the base strategy reads."""
        return await self._ask(prompt, stage, sample, self.options)

    async def discuss(self, prompt: str, stage: str, sample: int = 0) -> str:
        """Free text, to be quoted in a later prompt."""
        options = self.options | {"schema": None, "logprobs": False}
        return without_reasoning(await self._ask(prompt, stage, sample, options))

    async def _ask(self, prompt: str, stage: str, sample: int, options: Options) -> Reply:
        own_step = options.get("step", "answer")
        step = substep(own_step, stage) if stage else own_step
        sample += options.get("sample", 0) * _MAX_SAMPLES
        turns = [*self.earlier, Message("user", prompt)] if self.earlier else prompt
        reply = await self.ask(turns, **options | {"step": step, "sample": sample})
        reply.step = own_step  # the base strategy's reader goes by its own step names
        return reply


class _Delegating(AskWrapper):
    """An `ask` that hands each question to `handle`."""

    def __init__(
        self,
        ask: Ask,
        handle: Callable[[_Question], Awaitable[Reply]],
        note: Callable[..., None] | None = None,
    ) -> None:
        super().__init__(ask)
        self._handle = handle
        self._note = note or ask.note

    async def __call__(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        system, earlier, text = split_prompt(prompt, options.get("system"))
        if system is not None:
            options["system"] = system
        return await self._handle(_Question(self.ask, earlier, text, options))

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

    async def draw(sample: int) -> tuple[int, Any]:
        async def resample(question: _Question) -> Reply:
            return await question.answer(question.prompt, sample=sample)

        sampling = _Delegating(ask, resample, notes[sample].update)
        return sample, case.answer(await base(case, sampling))

    try:
        answers = dict(await _survivors(ask, draw, samples))
    except NoAnswer:
        ask.note(**notes[0])
        raise
    winner, agreement = case.vote(list(answers.values()))
    kept = next((sample for sample, answer in answers.items() if answer == winner), min(answers))
    ask.note(**notes[kept] | {"agreement": agreement, "votes": len(answers)})
    return winner


async def self_critique(case: Case, ask: Ask, *, base: Strategy) -> Any:
    """Answer, check the answer against the definition, revise."""

    async def critique(question: _Question) -> Reply:
        draft = without_reasoning(await question.answer(question.prompt, "draft"))
        shown = {"question": question.prompt, "draft": draft}
        check = await question.discuss(case.render("deliberation/critique", **shown), "critique")
        revision = case.render("deliberation/revise", critique=check, **shown)
        return await question.answer(revision, "revise")

    return await base(case, _Delegating(ask, critique))


async def plan_and_solve(case: Case, ask: Ask, *, base: Strategy) -> Any:
    """The model writes its own steps, and then carries them out."""

    async def follow_plan(question: _Question) -> Reply:
        planning = case.render("deliberation/plan", question=question.prompt)
        plan = await question.discuss(planning, "plan")
        solving = case.render("deliberation/solve", question=question.prompt, plan=plan)
        return await question.answer(solving, "solve")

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

    async def speak(question: _Question, number: int, said: dict[int, str]) -> dict[int, str]:
        async def turn(agent: int) -> tuple[int, str]:
            prompt = question.prompt
            if said:
                others = [view for speaker, view in said.items() if speaker != agent]
                prompt = case.render(
                    "deliberation/rebut", question=prompt, own=said.get(agent), others=others
                )
            reply = await question.answer(prompt, f"round_{number}", (number - 1) * agents + agent)
            return agent, without_reasoning(reply)

        return dict(await _survivors(ask, turn, agents))

    async def argue(question: _Question) -> Reply:
        said: dict[int, str] = {}
        for number in range(1, rounds + 1):
            said = await speak(question, number, said)
        views = list(said.values())
        judging = case.render("deliberation/verdict", question=question.prompt, views=views)
        return await question.answer(judging, "verdict")

    return await base(case, _Delegating(ask, argue))


async def _survivors(
    ask: Ask, work: Callable[[int], Awaitable[Result]], count: int
) -> list[Result]:
    """`work(0)` to `work(count - 1)`, less those with no answer. One at least must have one."""

    async def attempt(number: int) -> Result | NoAnswer:
        try:
            return await work(number)
        except NoAnswer as lost:
            mark_unreadable(lost)
            return lost

    results = await ask.each(attempt, range(count))
    losses = [result for result in results if isinstance(result, NoAnswer)]
    if len(losses) == len(results):
        raise losses[0]
    return [result for result in results if not isinstance(result, NoAnswer)]


STRATEGIES: dict[str, Strategy] = {
    strategy.__name__: strategy
    for strategy in (self_consistency, self_critique, plan_and_solve, debate)
}
SAMPLING = (self_consistency, debate)
"""Those that put one prompt several times, and so need a temperature."""
