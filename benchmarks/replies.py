"""Simulated replies: about 1.5 KB of varied reasoning, then lines that a strategy can read."""

import json
from collections.abc import Callable, Sequence
from itertools import permutations
from random import Random

NODES = tuple(f"X{number}" for number in range(8))
REPLY_BYTES = 1500

_SENTENCES = (
    "Let me start by listing every directed path that leads from {0} to {1}.",
    "The edge {0} -> {1} makes {0} a parent, so it belongs among the ancestors.",
    "Because {0} lies on a causal path, conditioning on it would remove part of the effect.",
    "Next, consider the back-door route {0} <- {1} -> {2}, which is open by default.",
    "Here {1} is a collider ({0} -> {1} <- {2}); leaving it alone keeps that trail shut.",
    "Wait, I should double-check whether {0} can be reached from {1} at all.",
    "Following the arrows backwards gives {0}, then {1}, and finally {2}.",
    "**Forbidden nodes.** Anything downstream of a mediator is excluded, namely {0} and {1}.",
    "Since {0} is unobserved, we cannot measure it and must look for a substitute.",
    "After deleting the first edge of each proper path, only {0} still connects them.",
    "One might be tempted to include {0}, but doing so could introduce selection bias.",
    "In the mutilated graph, {0} and {1} are d-separated once we know {2}.",
    "That leaves two candidates worth examining more closely: {0} and {1}.",
    "An instrument such as {0} does no harm to validity, though it inflates the variance.",
    "Hmm, the adjacency list shows no children for {0}, so it is a sink.",
    "To summarise so far: {0} confounds, {1} mediates, and {2} is irrelevant.",
    "Pearl's criterion requires that no member be a descendant of the exposure {0}.",
    "Is there another way round? Going via {0} we hit a fork at {1}, already handled.",
    "Taking the union and subtracting the endpoints yields a smaller collection with {0}.",
    "A quick sanity check with the moralised ancestral subgraph agrees about {0}.",
    "Both {0} and {1} share the common cause {2}, hence their spurious association.",
    "Note that minimality is not demanded, which is why {0} may stay.",
    "Earlier I overlooked the chain {0} -> {1} -> {2}; correcting this changes little.",
    "No further non-causal walks remain between {0} and {1}, as far as I can tell.",
    "If we stratified on {0} instead, the estimate would mix direct and indirect influence.",
    "Topologically sorted, the relevant vertices appear in the order {0}, {1}, {2}.",
    "The question asks for the total effect, so nothing between {0} and {1} is held fixed.",
    "Verification succeeds: each remaining junction, including {0}, is blocked.",
)


def reasoned_reply(seed: int, labels: Sequence[str] = ("Answer",)) -> str:
    draw = Random(seed)
    ending = "".join(
        f"\n{label}: {sorted(draw.sample(NODES, draw.randrange(4)))}" for label in labels
    )
    text = ""
    for sentence in draw.sample(_SENTENCES, len(_SENTENCES)):
        text += sentence.format(*draw.sample(NODES, 3)) + draw.choice((" ", " ", "\n\n"))
        if len(text) + len(ending) > REPLY_BYTES - 40:
            break
    return text + ending


def probability_reply(seed: int) -> str:
    return f'{{"probability": {Random(seed).random():.2f}}}'


def pairs_reply(seed: int) -> str:
    draw = Random(seed)
    return json.dumps({f"{a} -> {b}": round(draw.random(), 2) for a, b in permutations(NODES, 2)})


def number_reply(seed: int) -> str:
    return f"{reasoned_reply(seed, ())}\nAnswer: {Random(seed).random():.2f}"


def edges_reply(seed: int) -> str:
    return "{}\nAnswer: {} -> {}".format(reasoned_reply(seed, ()), *Random(seed).sample(NODES, 2))


WRITERS: dict[str, Callable[[int], str]] = {
    "reasoned": reasoned_reply,
    "probability": probability_reply,
    "pairs": pairs_reply,
    "number": number_reply,
    "edges": edges_reply,
}
