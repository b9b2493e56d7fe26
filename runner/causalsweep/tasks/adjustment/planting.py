"""Builds a graph around a path that one moved edge makes impossible to block.

No set is valid exactly if a chain X <- U -> C <- U' -> ... leads to a node on a causal path, in
which every U is latent and every collider C is an ancestor of Y. The graph has one chain that
hangs on the moved edge, and others that look like it but are broken. The cost is linear.
"""

from itertools import pairwise
from math import isqrt
from random import Random

from causalsweep.graphs.algorithms.dag import pick, shuffled

Link = tuple[int, int]

_ROLES = "AAAAAAAAAADDDDDDDMMM"
"""The shares of Y's other ancestors, of dead ends and of mediators among the observed nodes."""


class Planted:
    """`links` with `harmless` is a graph with a valid set. With `harmful` instead, it has none.

    The moved edge makes the chain's end a mediator if `by_mediator`, and else it makes one of the
    colliders an ancestor of Y. A dead end is a node that is no ancestor of Y.
    """

    def __init__(self, rng: Random, size: int, latents: int, by_mediator: bool) -> None:
        self._rng = rng
        self.x, self.y, *rest = shuffled(rng, size)
        self.latent, free = rest[:latents], rest[latents:]
        self.links: list[Link] = []
        # The edge moves between two like paths. The chain meets `key`, and `decoy` is harmless.
        length = self._between(1 + isqrt(len(free)) // 4, max(1, isqrt(len(free)) // 2))
        key = [free.pop() for _ in range(length)]
        self.decoy = decoy = [free.pop() for _ in range(length * (len(free) > 1))]
        roles = ["MAD"[at] if by_mediator else "AMD"[at] for at in range(3)]
        roles += [pick(rng, _ROLES) for _ in free[3:]]
        mediators, ancestors, dead_ends = (
            [node for node, role in zip(free, roles, strict=False) if role == one] for one in "MAD"
        )
        self._causal = [*mediators, self.y]
        self._observed_edges(ancestors, dead_ends)
        if by_mediator:
            at = self._between(0, len(mediators) - 1)
            source, target = mediators[at], pick(rng, self._causal[at + 1 :])
            self.links += [*pairwise([*key, target]), *pairwise([*decoy, target])]
            self.harmful = source, key[0]
            self.harmless = (source, decoy[0]) if decoy else (key[0], source)
        else:
            target = pick(rng, ancestors)
            for path in key, decoy:
                self.links += pairwise([*path, pick(rng, dead_ends)] if dead_ends[1:] else path)
            self.harmful = key[-1], target
            self.harmless = (decoy[-1], target) if decoy else (target, key[-1])
        self._unused = list(self.latent)
        self._ancestors = [ancestors[at] for at in shuffled(rng, len(ancestors))]
        self._dead_ends = [dead_ends[at] for at in shuffled(rng, len(dead_ends))]
        met = -1 if by_mediator else 0
        self.colliders = self._chains(key[met], decoy[met] if decoy else None, by_mediator)
        """How many the chain has."""

    def _between(self, low: int, high: int) -> int:
        return pick(self._rng, range(low, max(low, high) + 1))

    def _observed_edges(self, ancestors: list[int], dead_ends: list[int]) -> None:
        """Paths from ancestors and from dead ends are equally long, so both must be followed."""
        rng, links, path = self._rng, self.links, [self.x, *self._causal]
        links += pairwise(path)
        links += [skip for skip in zip(path, path[2:], strict=False) if rng.random() < 0.2]
        for nodes, ends in (ancestors, [self.x, *path, self.y]), (dead_ends, []):
            width = isqrt(len(nodes))
            for at, node in enumerate(nodes):
                if onward := nodes[at - width : at] if at >= width else ends:
                    links.append((node, pick(rng, onward)))
                if at and rng.random() < 0.4:
                    others = [nodes[:at], *[ends, dead_ends or ends] * bool(ends)]
                    links.append((node, pick(rng, pick(rng, others))))
        for at, node in enumerate(dead_ends):
            if not at or rng.random() < 0.4:
                causes = self._causal[:-1] if rng.random() < (0.4 if at else 0.8) else path
                links.append((pick(rng, causes), node))

    def _chains(self, key: int, decoy: int | None, by_mediator: bool) -> int:
        """Spends every latent node, and gives the number of colliders on the planted chain."""
        rng, latents = self._rng, len(self.latent)
        most = self._between(
            max(2 - by_mediator, (latents + 2) // 3), min(latents, 2 + latents // 2)
        )
        colliders = self._take(self._ancestors, most - 2 + by_mediator)
        if not by_mediator:
            colliders.insert(self._between(len(colliders) // 2, len(colliders)), key)
        self._join([self.x, *colliders, key if by_mediator else pick(rng, self._causal)])
        # A back door that X's observed parents leave open.
        self.links += [(self.latent[-1], node) for node in self._take(self._ancestors, 1)]
        if decoy is not None and by_mediator:
            self._join([decoy, *self._broken(len(colliders) // 2, self.x)])
        elif decoy is not None:
            before = self._take(self._ancestors, len(colliders) // 2)
            start, end = pick(rng, [(self.x, self.y), (self.x, self.y), (self.y, self.x)])
            self._join([start, *before, decoy, *self._broken(len(colliders) // 4, end)])
        while len(self._unused) > latents // 10 and self._dead_ends:
            start = pick(rng, [self.x, *colliders])
            self._join([start, *self._broken(isqrt(latents) // 2, pick(rng, self._causal))])
        hidden = set(self.latent)
        arms = [at for at, (source, _) in enumerate(self.links) if source in hidden]
        for node in self._unused:
            source, target = self.links[at := pick(rng, arms)]
            self.links[at] = source, node
            self.links.append((node, target))
        return len(colliders)

    def _broken(self, length: int, end: int) -> list[int]:
        """The stops of a chain to `end` that passes a dead end. With none left, it stops short."""
        stops = self._take(self._ancestors, length)
        if not self._dead_ends:
            return stops
        stops.insert(self._between(0, len(stops)), self._dead_ends.pop())
        return [*stops, end]

    def _take(self, nodes: list[int], most: int) -> list[int]:
        return [nodes.pop() for _ in range(min(most, len(nodes)))]

    def _join(self, stops: list[int]) -> None:
        """Gives each two neighbours a latent parent, while there are any."""
        for pair in list(pairwise(stops))[: len(self._unused)]:
            cause = self._unused.pop()
            self.links += [(cause, node) for node in pair]
