"""The causal hints of level L3: true sentences that state a known part of a graph's edges."""

from collections.abc import Collection, Iterator, Sequence
from random import Random

from causalsweep.graphs.algorithms.dag import Edge, some
from causalsweep.graphs.network import Network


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
