"""The ways to ask about every ordered pair, twice: is it an edge, and is it not?"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import ceil
from typing import Any, Literal

from causalsweep.core.asking import Ask, NoAnswer, Schema
from causalsweep.core.errors import InputError
from causalsweep.core.turns import Prefixed
from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.task_api.case import reply_schema
from causalsweep.tasks.discovery.case import Answer, DiscoveryCase
from causalsweep.tasks.discovery.reading import chance_of_yes, schema_key

Prompting = Literal["zero_shot", "few_shot", "cot"]
Batch = Sequence[Edge]
Prompter = Callable[[str, Batch], str]
"""Makes the prompt for a step and the pairs of one call."""

STEPS = ("edge", "no_edge")
MAX_PAIRS_PER_CALL = 90
"""Ten variables in one call, and under Azure's limit of 100 properties in a schema."""


async def all_pairs(case: DiscoveryCase, ask: Ask, *, prompting: Prompting = "zero_shot") -> Answer:
    """Every pair in one reply, or in as few replies as fit."""
    batches = list(_split(case.pairs))
    shares = len(batches) > 1 and not ask.structured
    prompter = _shipped(case, ask, "discovery/pairs", prompting, shares=shares)
    return await _survey(case, ask, batches, prompter, _pairs_schema(prompting))


async def by_source(case: DiscoveryCase, ask: Ask, *, prompting: Prompting = "zero_shot") -> Answer:
    """One variable's possible effects in each reply."""
    groups = (list(pairs) for _, pairs in groupby(case.pairs, key=lambda pair: pair[0]))
    batches = (batch for group in groups for batch in _split(group))
    prompter = _shipped(case, ask, "discovery/pairs", prompting, shares=not ask.structured)
    return await _survey(case, ask, batches, prompter, _pairs_schema(prompting))


async def pairwise(
    case: DiscoveryCase, ask: Ask, *, prompting: Prompting = "zero_shot", logprobs: bool = False
) -> Answer:
    """One pair in each reply: a stated probability or, with `logprobs`, that of the token Yes."""
    if logprobs and prompting == "cot":
        raise InputError(
            'pairwise: `logprobs` allows one token, which leaves no room for prompting = "cot". '
            "Remove one of the two."
        )
    prompter = _shipped(case, ask, "discovery/pair", prompting, shares=True, logprobs=logprobs)
    schema = _schema(["probability"], prompting)
    batches = ([pair] for pair in case.pairs)
    return await _survey(case, ask, batches, prompter, lambda _: schema, logprobs=logprobs)


@dataclass(frozen=True, slots=True)
class FromTemplate:
    """`all_pairs` with the user's template as the whole prompt."""

    template: str

    async def __call__(self, case: DiscoveryCase, ask: Ask) -> Answer:
        def prompter(step: str, pairs: Batch) -> str:
            return case.render(
                self.template, step=step, pairs=pairs, figures=case.figures(pairs), **style
            )

        style = _style(ask, "zero_shot", logprobs=False)
        batches = list(_split(case.pairs))
        if prompter("edge", batches[0]) == prompter("no_edge", batches[0]):
            raise InputError(
                f"{self.template.removeprefix('file:')}: the template asks the same thing in both "
                'steps. Make it depend on `step`, which is "edge" or "no_edge".'
            )
        return await _survey(case, ask, batches, prompter, _pairs_schema("zero_shot"))


async def _survey(
    case: DiscoveryCase,
    ask: Ask,
    batches: Iterable[Batch],
    prompter: Prompter,
    schema: Callable[[Batch], Schema],
    *,
    logprobs: bool = False,
) -> Answer:
    """Ask both steps about every batch. A call that gives nothing leaves its pairs missing."""
    found: dict[str, dict[Edge, float]] = {step: {} for step in STEPS}

    async def probabilities(step: str, pairs: Batch) -> dict[Edge, float]:
        prompt = prompter(step, pairs)
        if not logprobs:
            reply = await ask(prompt, step=step, schema=schema(pairs) if ask.structured else None)
            return case.read(reply, pairs)
        reply = await ask(prompt, step=step, logprobs=True)
        if not reply.logprobs:
            ask.note(no_logprobs=True)
        chance = chance_of_yes(reply.logprobs or {})
        return {} if chance is None else {pairs[0]: chance}

    async def call(question: tuple[str, Batch]) -> tuple[Any, str] | None:
        """None, or else the status and step of a call that is lost."""
        step, pairs = question
        try:
            given = await probabilities(step, pairs)
        except NoAnswer as lost:
            return lost.status, step
        found[step].update(given)
        return None if given else ("unparsed", step)

    questions = ((step, batch) for batch in batches for step in STEPS)
    losses = [loss for loss in await ask.each(call, questions) if loss]
    lost_calls = dict(Counter(status for status, _ in losses))
    if losses and found["edge"].keys().isdisjoint(found["no_edge"]):
        ask.note(lost_calls=lost_calls)
        raise NoAnswer(*max(losses, key=lambda loss: lost_calls[loss[0]]))
    answer = case.answer((found["edge"], found["no_edge"]))
    answer["lost_calls"] = lost_calls
    return answer


def _shipped(
    case: DiscoveryCase,
    ask: Ask,
    question: str,
    prompting: Prompting,
    *,
    shares: bool,
    logprobs: bool = False,
) -> Prompter:
    """`shares` if many calls begin alike. Providers put a schema first, so it must not vary."""
    style = _style(ask, prompting, logprobs=logprobs)
    contexts = {s: case.render("discovery/context", step=s, **style) + "\n\n" for s in STEPS}

    def prompter(step: str, pairs: Batch) -> str:
        asked = case.render(question, step=step, pairs=pairs, figures=case.figures(pairs), **style)
        return Prefixed.of(contexts[step], asked) if shares else contexts[step] + asked

    return prompter


def _style(ask: Ask, prompting: Prompting, *, logprobs: bool) -> dict[str, bool]:
    return {
        "few_shot": prompting == "few_shot",
        "cot": prompting == "cot",
        "structured": ask.structured,
        "logprobs": logprobs,
    }


def _split(pairs: Batch) -> Iterator[Batch]:
    """As few batches as fit the limit, of even sizes."""
    calls = ceil(len(pairs) / MAX_PAIRS_PER_CALL)
    for call in range(calls):
        yield pairs[call * len(pairs) // calls : (call + 1) * len(pairs) // calls]


def _pairs_schema(prompting: Prompting) -> Callable[[Batch], Schema]:
    return lambda pairs: _schema(map(schema_key, pairs), prompting)


def _schema(keys: Iterable[str], prompting: Prompting) -> Schema:
    # No bounds on the numbers, and nothing optional or nullable: Anthropic refuses or limits those.
    return reply_schema({key: {"type": "number"} for key in keys}, prompting == "cot")
