"""Metadata levels: what a prompt tells the model about a graph's variables."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from math import lcm
from random import Random
from typing import Any

from causalsweep.core.errors import InputError
from causalsweep.core.files import shipped
from causalsweep.graphs.algorithms.dag import Edge, some
from causalsweep.graphs.network import Metadata, Network, Variable, state_names
from causalsweep.graphs.sources import VOCABULARY_FILE, Source
from causalsweep.manifest.base import Level

_NO_WORDS = Metadata()


@dataclass(frozen=True, slots=True)
class Shown:
    names: Mapping[str, str]
    """Each real name's shown name, in display order."""
    text: str
    """The block on the variables, for a prompt."""
    hinted: frozenset[Edge] = frozenset()
    """The edges that our hints state, in real names."""


def show(
    source: Source | Network,
    level: Level,
    *,
    seed: str,
    hint_share: float,
    confounded: Sequence[Sequence[str]] = (),
) -> Shown:
    """The graph's variables at one level. A bare `Network` is a random DAG.

    One seed gives one display order at every level, so that levels differ in their words alone.
    Each group in `confounded` has a common cause that is left out of the graph.
    """
    network = source.network if isinstance(source, Source) else source
    # Files tend to list causes first. Sorting also makes the order the same for every file format.
    nodes = sorted(network.nodes)
    order = some(Random(f"{seed}/display"), nodes)
    names = dict(zip(order, _codes(nodes) if level == "L0" else order, strict=True))

    if isinstance(source, Source):
        check_level(source, level)
        words = _words(source, level)
    else:
        words = draw_words(network, seed) if level in ("L2", "L3") else _NO_WORDS
    text = "\n".join(_lines(names, words))
    if level != "L3" or (isinstance(source, Source) and level in source.own_metadata):
        return Shown(names, text)

    groups = [sorted(group, key=order.index) for group in confounded]
    hints, hinted = draw_hints(network, groups, hint_share, seed)
    heading = f"{text}\n\nCausal hints (each is true; they may leave effects out):"
    return Shown(
        names, "\n- ".join([heading, *(hints or ["None is available."])]), frozenset(hinted)
    )


def check_level(source: Source, level: Level) -> None:
    """Refuse a level whose prompt would hold no more than that of the level below."""
    if level in ("L0", "L1"):
        return
    # Our hints are added to the words of L2.
    is_own = level == "L3" and level in source.own_metadata
    steps: tuple[Level, Level] = ("L3", "L2") if is_own else ("L2", "L1")
    names = {node: node for node in source.network.nodes}
    here, below = (Counter(_lines(names, _words(source, step))) for step in steps)
    if not here - below:
        raise InputError(
            f"graph {source.network.name!r} has no text for level {level}: at {steps[0]} its "
            f"variables have no more labels or descriptions than at {steps[1]}. Give some, as in "
            f'`metadata = {{ {steps[0]} = "words.json" }}`, or remove {level} from `metadata`.'
        )


def _words(source: Source, level: Level) -> Metadata:
    if level in source.own_metadata:
        return source.own_metadata[level]
    if level == "L3":
        return _words(source, "L2")
    words = source.network.metadata
    # Any file with probability tables names states; those alone don't make a level.
    described = (v.label or v.role or v.description for v in words.variables.values())
    return words if level == "L2" and any(described) else _NO_WORDS


def _codes(nodes: Sequence[str]) -> list[str]:
    """`V1`, `V2`, ..., or `VV1`, ... if the graph uses any of those as a real name."""
    taken = {node.upper() for node in nodes}
    candidates = (
        [f"{'V' * length}{number}" for number in range(1, len(nodes) + 1)] for length in count(1)
    )
    return next(codes for codes in candidates if taken.isdisjoint(codes))


def _lines(names: Mapping[str, str], words: Metadata) -> Iterator[str]:
    setting = {"Domain": words.domain, "Context": words.context}
    yield from (f"{heading}: {text}" for heading, text in setting.items() if text)
    yield "Variables:"
    for real, shown in names.items():
        yield f"- {shown}"
        if one := words.variables.get(real):
            texts = one.label, one.role, ", ".join(one.states), one.description
            details = zip(("Label", "Role", "States", "Description"), texts, strict=True)
            yield from (f"  {heading}: {text}" for heading, text in details if text)


def draw_hints(
    network: Network, confounded: Sequence[Sequence[str]], share: float, seed: str
) -> tuple[list[str], list[Edge]]:
    """True sentences on `share` of the edges and of the hidden causes, and the edges stated.

    The edges are drawn before they are worded, so that each is as likely to be hinted as any
    other, and a larger share keeps all the edges of a smaller one. One at least is drawn, unless
    the share is 0.
    """
    edges = sorted(network.edges)
    wanted = max(1, int(share * len(edges) + 0.5)) if share else 0
    stated = some(Random(f"{seed}/hints"), edges, wanted)
    groups = some(Random(f"{seed}/hidden"), confounded, int(share * len(confounded) + 0.5))
    hidden = [f"{' and '.join(group)} share a hidden cause." for group in groups]
    return [*_worded(stated, network.latent), *hidden], stated


def _worded(edges: list[Edge], hidden: Collection[str]) -> Iterator[str]:
    """Each edge in exactly one hint. Edges that form a chain or a fork may share one."""
    effects: dict[str, list[str]] = {}
    for cause, effect in edges:
        effects.setdefault(cause, []).append(effect)
    for cause, effect in edges:
        others = effects[cause]
        if effect not in others:
            continue  # an earlier hint has stated it
        others.remove(effect)
        if cause in hidden:
            affected = " and ".join([effect, *others])
            yield f"{cause} is hidden (never measured): it directly affects {affected}."
            others.clear()
        elif effect not in hidden and effects.get(effect):
            onward = f"it directly affects {effects[effect].pop()}"
            yield f"{effect} is a mediator: {cause} directly affects it, and {onward}."
        elif others:
            yield f"{cause} is a common cause: it directly affects {effect} and {others.pop()}."
        else:
            yield f"{cause} directly affects {effect}."


def draw_words(network: Network, seed: str) -> Metadata:
    """Each variable becomes some quantity in some unit of a made-up plant, and no two the same."""
    vocabulary, rng = _vocabulary(), Random(f"{seed}/words")
    units, quantities = some(rng, vocabulary["units"]), some(rng, vocabulary["quantities"])
    pairs = lcm(len(units), len(quantities))
    variables = {}
    for position, node in enumerate(sorted(network.nodes)):
        unit, quantity = units[position % len(units)], quantities[position % len(quantities)]
        if position >= pairs:
            unit = f"{unit} {position // pairs + 1}"
        variables[node] = Variable(
            label=f"{unit} {quantity['label']}",
            role=quantity["role"],
            states=state_names(network, node),
            description=f"{quantity['description']} in the {unit} unit.",
        )
    return Metadata(variables, vocabulary["field"], vocabulary["context"])


@cache
def _vocabulary() -> Any:
    return json.loads((shipped("graphs") / VOCABULARY_FILE).read_bytes())
