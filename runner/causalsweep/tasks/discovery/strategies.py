"""The ways to ask about every ordered pair, twice: is it an edge, and is it not?"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import ceil
from typing import Any, Literal

from causalsweep.core.asking import Ask, NoAnswer
from causalsweep.core.errors import InputError
from causalsweep.core.turns import Prefixed
from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.task_api.case import reply_schema
from causalsweep.tasks.discovery.case import Answer, DiscoveryCase
from causalsweep.tasks.discovery.reading import chance_of_yes, schema_key

Prompting = Literal["zero_shot", "few_shot", "cot"]
Batch = Sequence[Edge]

STEPS = ("edge", "no_edge")
_PAIR, _PAIRS = "discovery/pair", "discovery/pairs"
MAX_PAIRS_PER_CALL = 90
"""Ten variables in one call, and under Azure's limit of 100 properties in a schema."""


async def all_pairs(case: DiscoveryCase, ask: Ask, *, prompting: Prompting = "zero_shot") -> Answer:
    """Every pair in one reply, or in as few replies as fit."""
    batches = list(_split(case.pairs))
    shares = len(batches) > 1 and not ask.structured
    return await _survey(case, ask, batches, _PAIRS, prompting, shares=shares)


async def by_source(case: DiscoveryCase, ask: Ask, *, prompting: Prompting = "zero_shot") -> Answer:
    """One variable's possible effects in each reply."""
    groups = (list(pairs) for _, pairs in groupby(case.pairs, key=lambda pair: pair[0]))
    batches = [batch for group in groups for batch in _split(group)]
    return await _survey(case, ask, batches, _PAIRS, prompting, shares=not ask.structured)


async def pairwise(
    case: DiscoveryCase, ask: Ask, *, prompting: Prompting = "zero_shot", logprobs: bool = False
) -> Answer:
    """One pair in each reply: a stated probability or, with `logprobs`, that of the token Yes."""
    if logprobs and prompting == "cot":
        raise InputError(
            'pairwise: `logprobs` allows one token, which leaves no room for prompting = "cot". '
            "Remove one of the two."
        )
    batches = [[pair] for pair in case.pairs]
    return await _survey(case, ask, batches, _PAIR, prompting, shares=True, logprobs=logprobs)


async def from_template(template: str, case: DiscoveryCase, ask: Ask) -> Answer:
    """`all_pairs` with the user's template as the whole prompt."""
    return await _survey(case, ask, list(_split(case.pairs)), template, "zero_shot", shares=False)


async def _survey(
    case: DiscoveryCase,
    ask: Ask,
    batches: Sequence[Batch],
    template: str,
    prompting: Prompting,
    *,
    shares: bool,
    logprobs: bool = False,
) -> Answer:
    """Ask both steps about every batch. A call that gives nothing leaves its pairs missing.

    `shares` if many calls begin alike. Providers put a schema first, so it must not vary then.
    """
    found: dict[str, dict[Edge, float]] = {step: {} for step in STEPS}
    style = {"few_shot": prompting == "few_shot", "cot": prompting == "cot"}
    style |= {"structured": ask.structured, "logprobs": logprobs}
    is_shipped = template in (_PAIR, _PAIRS)
    starts = {
        step: case.render("discovery/context", step=step, **style) + "\n\n" if is_shipped else ""
        for step in STEPS
    }

    def prompt_for(step: str, pairs: Batch) -> str:
        asked = case.render(template, step=step, pairs=pairs, figures=case.figures(pairs), **style)
        return Prefixed.of(starts[step], asked) if shares else starts[step] + asked

    if not is_shipped and prompt_for("edge", batches[0]) == prompt_for("no_edge", batches[0]):
        raise InputError(
            f"{template.removeprefix('file:')}: the template asks the same thing in both steps. "
            'Make it depend on `step`, which is "edge" or "no_edge".'
        )

    async def probabilities(step: str, pairs: Batch) -> dict[Edge, float]:
        prompt, schema = prompt_for(step, pairs), None
        if ask.structured:  # with no bounds and nothing nullable, which Anthropic refuses or limits
            keys = ["probability"] if template == _PAIR else map(schema_key, pairs)
            schema = reply_schema({key: {"type": "number"} for key in keys}, style["cot"])
        if not logprobs:
            return case.read(await ask(prompt, step=step, schema=schema), pairs)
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


def _split(pairs: Batch) -> Iterator[Batch]:
    """As few batches as fit the limit, of even sizes."""
    calls = ceil(len(pairs) / MAX_PAIRS_PER_CALL)
    for call in range(calls):
        yield pairs[call * len(pairs) // calls : (call + 1) * len(pairs) // calls]
