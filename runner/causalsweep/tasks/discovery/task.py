"""Causal discovery: the model judges every ordered pair, twice. Is it an edge, and is it not?"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from math import ceil
from typing import Any, ClassVar, Literal

from causalsweep.core.asking import Ask, NoAnswer, Prefixed, Strategy
from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.task_api.case import reply_schema
from causalsweep.task_api.catalog import exhibits_in
from causalsweep.task_api.layout import Metric
from causalsweep.task_api.task import Frame, Task
from causalsweep.tasks.discovery import measures
from causalsweep.tasks.discovery.case import Answer, DiscoveryCase
from causalsweep.tasks.discovery.reading import chance_of_yes, schema_key
from causalsweep.tasks.discovery.series import DiscoveryPool, notices
from causalsweep.tasks.discovery.settings import DiscoverySettings
from causalsweep.tasks.graph_task import EDGE_PROBABILITY, GRAPH_AXES, GraphTask

Prompting = Literal["zero_shot", "few_shot", "cot"]
Batch = Sequence[Edge]

STEPS = ("edge", "no_edge")
_PAIR, _PAIRS = "discovery/pair", "discovery/pairs"
MAX_PAIRS_PER_CALL = 90
"""Ten variables in one call, and under Azure's limit of 100 properties in a schema."""

_ABBREVIATIONS = ("shd", "sid", "aid", "tp", "fp", "fn", "tn", "ue", "un", "pc", "ges")

_MEANINGS = {
    "precision": "Of the claimed edges, the share that are true. Uncertain pairs count in part.",
    "recall": "Of the true edges, the share that were found. Uncertain pairs count in part.",
    "f1": "The harmonic mean of precision and recall.",
    "coverage": "The share of pairs that were decided.",
    "abstained_share": "The share of pairs that the model left uncertain.",
    "missing_share": "The share of pairs that got no usable probability.",
    "missing": "Pairs that got no usable probability.",
    "tp": "True edges that were found.",
    "fp": "Edges that were claimed and are false.",
    "fn": "True edges that were denied.",
    "tn": "Pairs with no edge that were rightly denied.",
    "ue": "True edges that were left uncertain.",
    "un": "Pairs with no edge that were left uncertain.",
    "fp_reversed": "False edges from a node to one of its ancestors.",
    "fp_indirect": "False edges from a node to a descendant.",
    "fp_confounded": "False edges between nodes that only share an ancestor.",
    "fp_unrelated": "False edges between unrelated nodes.",
    "shd": "Structural Hamming distance: the pairs that differ from the true graph.",
    "sid": "Structural intervention distance, in pairs.",
    "aid": "Ancestor adjustment distance, in pairs.",
    "acyclic": "Whether the predicted graph has no cycle.",
    "optimism": "Predicted edges divided by true edges.",
    "incoherence": "How far P(edge) and P(no edge) are from adding up to 1.",
    "brier": "The mean squared error of P(edge).",
    "calibration_error": "The mean gap between P(edge) and how often such pairs are edges.",
    "threshold": "What a probability must pass for a pair to be decided.",
    "policy": "The name of this pair of weights, alpha and beta.",
    "from": "The lowest P(edge) of the bin.",
    "to": "The highest P(edge) of the bin.",
    "pairs": "The number of pairs in the bin.",
    "stated": "The mean P(edge) that the model gave those pairs.",
    "observed": "The share of those pairs that are edges.",
    "alpha": "The weight of uncertainty on a pair with no edge.",
    "beta": "The weight of uncertainty on a true edge.",
    **{
        f"{kind}_{measure}": f"The usual measure of the {edges}. An uncertain pair is no edge."
        for kind, edges in (("classical", "directed edges"), ("skeleton", "undirected edges"))
        for measure in ("precision", "recall", "f1")
    },
}


async def all_pairs(case: DiscoveryCase, ask: Ask, *, prompting: Prompting = "zero_shot") -> Answer:
    """Every pair in one reply, or in as few replies as fit."""
    batches = _split(case.pairs)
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


async def _from_template(template: str, case: DiscoveryCase, ask: Ask) -> Answer:
    """`all_pairs` with the user's template as the whole prompt."""
    return await _survey(case, ask, _split(case.pairs), template, "zero_shot", shares=False)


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

    async def call(question: tuple[str, Batch]) -> tuple[Any, str] | None:
        """None, or else the status and step of a call that is lost."""
        step, pairs = question
        prompt, schema = prompt_for(step, pairs), None
        if ask.structured:  # with no bounds and nothing nullable, which Anthropic refuses or limits
            keys = ["probability"] if template == _PAIR else map(schema_key, pairs)
            schema = reply_schema({key: {"type": "number"} for key in keys}, style["cot"])
        try:
            if logprobs:
                reply = await ask(prompt, step=step, logprobs=True)
                if not reply.logprobs:
                    ask.note(no_logprobs=True)
                chance = chance_of_yes(reply.logprobs or {})
                given = {} if chance is None else {pairs[0]: chance}
            else:
                given = case.read(await ask(prompt, step=step, schema=schema), pairs)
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


def _split(pairs: Batch) -> list[Batch]:
    """As few batches as fit the limit, of even sizes."""
    size, calls = len(pairs), ceil(len(pairs) / MAX_PAIRS_PER_CALL)
    return [pairs[call * size // calls : (call + 1) * size // calls] for call in range(calls)]


class _DiscoveryTask(GraphTask[DiscoveryCase, DiscoverySettings]):
    """A trial judges every pair, and not just one question."""

    correct_noun = "correct pair"
    rivals = ("pc", "ges")
    shares = ("abstained_share", "missing_share")
    losses: ClassVar = {
        "missing_share": "Many pairs got no probability, and count as uncertain: {}."
    }
    words: ClassVar = {word: word.upper() for word in _ABBREVIATIONS}

    @property
    def frames(self) -> dict[str, Frame]:
        name = "pairs" if self.name == "discovery" else f"{self.name}_pairs"
        return {name: Frame(measures.PAIR_COLUMNS, measures.pair_rows)}

    def from_template(self, template: str) -> Strategy:
        return partial(_from_template, template)


TASK: Task[DiscoveryCase, DiscoverySettings] = _DiscoveryTask(
    name="discovery",
    title="Causal discovery",
    settings=DiscoverySettings,
    series=DiscoveryPool.series,
    notices=notices,
    strategies={"all_pairs": all_pairs, "by_source": by_source, "pairwise": pairwise},
    # No one reply can name every graph's pairs, but no strategy stops at a call that it can't read.
    placeholder='{"probability": 0.5}',
    score=measures.score,
    restore=DiscoveryCase.restore,
    from_first_reply=DiscoveryCase.from_first_reply,
    explain=measures.explain,
    draw=measures.draw,
    columns=measures.COLUMNS,
    axes=(*GRAPH_AXES, *measures.EVIDENCE_AXES, EDGE_PROBABILITY),
    metrics=(
        Metric("f1", "F1", harmonic_mean_of=("precision", "recall")),
        Metric("precision", compared=False, beside_headline=False),
        Metric("recall", compared=False, beside_headline=False),
        Metric("coverage", compared=False),
        Metric("accuracy", beside_headline=False),
    ),
    features=("edges", "colliders", "most_neighbours"),
    scored_if="has_truth",
    unit="graphs",
    more_cases="Add `graphs` or `sizes`",
    correct=("tp", "tn"),
    meanings=_MEANINGS,
    scoring=("threshold", "alpha", "beta"),
    scoring_note=(
        "Threshold {threshold:g}, α = {alpha:g}, β = {beta:g}, unless a column says otherwise."
    ),
    exhibits=partial(exhibits_in, "discovery.exhibits.tables"),
)
