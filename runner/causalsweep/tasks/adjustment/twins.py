"""Hard cases: two graphs that differ by one moved edge, of which only the first has a valid set.

The moved edge never touches X, Y or a latent node. So a rule that reads only the edges at those
nodes gives both twins the same answer, and is wrong on at least one of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count, islice, pairwise
from math import isqrt
from random import Random

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.dag import (
    Dag,
    Query,
    codes,
    joined,
    pick,
    shuffled,
    structure_hash,
)
from causalsweep.graphs.algorithms.identification import Projection
from causalsweep.tasks.adjustment.sampling import Drawn
from causalsweep.tasks.graph_task import short_hash

Link = tuple[int, int]

_ROLES = "AAAAAAAAAADDDDDDDMMM"
"""The shares of Y's other ancestors, of dead ends and of mediators among the observed nodes."""

Twins = tuple[Query, Query]
"""The graph with a valid set, then the one without."""

MIN_SIZE, MAX_SIZE = 6, 1000
MIN_LATENTS = 2
MIN_OTHERS = 2
"""Observed nodes beside X and Y, which the moved edge needs for its ends."""
MOST_CASES = {6: 5_000, 7: 30_000}
"""By size. Small graphs run out of distinct twins."""

_PATIENCE = 2000
_MOST_RANDOM_EDGES = 24  # each is checked, so their number must not grow with the size


class Planted:
    """`links` with `harmless` is a graph with a valid set. With `harmful` instead, it has none.

    No set is valid exactly if a chain X <- U -> C <- U' -> ... leads to a node on a causal path, in
    which every U is latent and every collider C is an ancestor of Y. The graph has one chain that
    hangs on the moved edge, and others that look like it but are broken. The cost is linear.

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


@dataclass(frozen=True, slots=True)
class TwinGraphs:
    """Twins in turn. A case is kept as its pair's name and its place in the pair.

    A structure always has the same twin. Otherwise clusters of like cases would chain together.
    """

    seed: str
    size: int
    latents: int
    known: str = ""
    """The names of the first pairs, with spaces between, if an earlier start has found them."""

    def __iter__(self) -> Iterator[tuple[str, int]]:
        seen: set[str] = set()
        partners: dict[str, str] = {}
        known = self.known.split()
        start = int(known[-1].partition("/")[0]) + 1 if known else 1
        names = chain(known, map(self._name, count(start)))
        while True:
            for name in islice(names, _PATIENCE):
                _, first, first_key, second, second_key = name.replace("-", "/").split("/")
                keys, pair = {first_key, second_key}, {first: second, second: first}
                if seen.isdisjoint(keys) and all(partners.get(a, b) == b for a, b in pair.items()):
                    break
            else:
                raise InputError(
                    f"graphs of {self.size} nodes hardly ever give new twins. Lower `cases` to "
                    f"{len(seen):,}, or use a larger size."
                )
            seen |= keys
            partners |= pair
            yield from ((name, 0), (name, 1))

    def unpack(self, packed: tuple[str, int]) -> Drawn:
        name, place = packed
        number, first, _ = name.split("/")
        return Drawn(self._twins(int(number))[place], None, first, name)

    def _name(self, number: int) -> str:
        """The pair's seed, and each twin's structure and content."""
        parts = [str(number)]
        for one in self._twins(number):
            content = short_hash((one.x, one.y, one.latent, one.dag.children))
            parts.append(f"{structure_hash(one.dag, one.roles)}-{content}")
        return "/".join(parts)

    def _twins(self, number: int) -> Twins:
        return draw_twins(f"{self.seed}/{number}", self.size, self.latents)


@lru_cache(maxsize=256)
def draw_twins(seed: str, size: int, latents: int) -> Twins:
    """Plant the twins, then add random edges to both, leaving out those that make either easier."""
    rng, names = Random(seed), codes(size)
    # In a small graph, a chain to a mediator has no room for a collider, and is easy to see.
    by_mediator = rng.random() < (1 / 3 if size - latents > 5 else 1 / 8)
    while True:
        planted = Planted(rng, size, latents, by_mediator)
        marks = planted.x, planted.y, sum(1 << node for node in planted.latent)
        first, second = (
            Query(Dag.of(names, ((names[a], names[b]) for a, b in [*planted.links, moved])), *marks)
            for moved in (planted.harmless, planted.harmful)
        )
        twins = first, second
        if not _are_hard(twins, planted.colliders):
            continue
        links = [(pick(rng, planted.latent), node) for node in planted.decoy[:1] * 2]
        tries = pick(rng, range(min(4 * size, _MOST_RANDOM_EDGES)))
        links += [(pick(rng, range(size)), pick(rng, range(size))) for _ in range(tries)]
        path = 1 << first.x | first.causal()
        for link in (link for link in links if not all(path >> node & 1 for node in link)):
            one = _with_edge(twins[0], link)
            other = one and _with_edge(twins[1], link)
            if one and other and _are_hard((one, other), planted.colliders):
                twins = one, other
        # A node with no edge would add nothing to the question.
        if all(all(map(int.__or__, one.dag.parents, one.dag.children)) for one in twins):
            return twins


def _are_hard(twins: Twins, colliders: int) -> bool:
    """Whether the first twin is hard, and the second is blocked by no shorter path than planned.

    In a hard graph X affects Y and a set is valid, but neither the empty set nor X's parents.
    """
    first = twins[0]
    has_room = len(first.dag.names) - first.latent.bit_count() - 2 > MIN_OTHERS
    # Otherwise the twin in which Y has more ancestors is nearly always the one without a set.
    counts = {(one.dag.ancestors(1 << one.y) & ~one.latent).bit_count() for one in twins}
    if has_room and len(counts) > 1:
        return False
    if not first.causal() or first.canonical() is None:
        return False
    parents = first.dag.parents[first.x] & ~first.latent
    is_easy = first.separates(parents) or (parents and first.separates(0))
    return not is_easy and _fewest_colliders(twins[1]) == colliders


def _fewest_colliders(query: Query) -> int | None:
    """The fewest colliders on a path that no set blocks, or None if there is none. X affects Y."""
    graph, causal = Projection.of(query), query.causal()
    unseen, frontier, colliders = graph.outcome_ancestors(), 1 << query.x, 0
    while frontier:
        unseen, reached = unseen & ~frontier, joined(graph.confounded, frontier)
        if reached & causal:
            return colliders
        frontier, colliders = reached & unseen, colliders + 1
    return None


def _with_edge(query: Query, link: Link) -> Query | None:
    """The query with this edge added, or None if it is there already or closes a cycle."""
    (source, target), dag = link, query.dag
    if dag.children[source] >> target & 1 or dag.descendants(1 << target) >> source & 1:
        return None
    parents, children = list(dag.parents), list(dag.children)
    parents[target] |= 1 << source
    children[source] |= 1 << target
    return Query(Dag(dag.names, tuple(parents), tuple(children)), query.x, query.y, query.latent)
