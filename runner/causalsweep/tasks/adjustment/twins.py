"""Hard cases: two graphs that differ by one moved edge, of which only the first has a valid set.

The moved edge never touches X, Y or a latent node. So a rule that reads only the edges at those
nodes gives both twins the same answer, and is wrong on at least one of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count, islice
from random import Random

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.dag import Dag, joined, pick, structure_hash
from causalsweep.graphs.algorithms.identification import Projection
from causalsweep.tasks.adjustment.planting import Link, Planted
from causalsweep.tasks.adjustment.sampling import Drawn
from causalsweep.tasks.graph_cases import short_hash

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
        return "/".join([str(number), *map(_identity, self._twins(number))])

    def _twins(self, number: int) -> Twins:
        return draw_twins(f"{self.seed}/{number}", self.size, self.latents)


@lru_cache(maxsize=256)
def draw_twins(seed: str, size: int, latents: int) -> Twins:
    """Plant the twins, then add random edges to both, leaving out those that make either easier."""
    rng, names = Random(seed), tuple(f"X{node}" for node in range(size))
    # In a small graph, a chain to a mediator has no room for a collider, and is easy to see.
    by_mediator = rng.random() < (1 / 3 if size - latents > 5 else 1 / 8)
    while True:
        planted = Planted(rng, size, latents, by_mediator)
        first, second = (
            Query(
                Dag.of(names, ((names[a], names[b]) for a, b in [*planted.links, moved])),
                planted.x,
                planted.y,
                sum(1 << node for node in planted.latent),
            )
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
    """Whether the first twin is hard, and the second is blocked by no shorter path than planned."""
    first = twins[0]
    has_room = len(first.dag.names) - first.latent.bit_count() - 2 > MIN_OTHERS
    # Otherwise the twin in which Y has more ancestors is nearly always the one without a set.
    counts = {(one.dag.ancestors(1 << one.y) & ~one.latent).bit_count() for one in twins}
    if has_room and len(counts) > 1:
        return False
    return _needs_a_search(first) and _fewest_colliders(twins[1]) == colliders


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


def _needs_a_search(query: Query) -> bool:
    """Whether X affects Y and a set is valid, but neither the empty set nor X's parents."""
    parents = query.dag.parents[query.x] & ~query.latent
    if not query.causal() or query.canonical() is None:
        return False
    return not query.separates(parents) and not (parents and query.separates(0))


def _with_edge(query: Query, link: Link) -> Query | None:
    """The query with this edge added, or None if it is there already or closes a cycle."""
    (source, target), dag = link, query.dag
    if dag.children[source] >> target & 1 or dag.descendants(1 << target) >> source & 1:
        return None
    parents, children = list(dag.parents), list(dag.children)
    parents[target] |= 1 << source
    children[source] |= 1 << target
    return Query(Dag(dag.names, tuple(parents), tuple(children)), query.x, query.y, query.latent)


def _identity(query: Query) -> str:
    structure = structure_hash(query.dag, (1 << query.x, 1 << query.y, query.latent))
    return f"{structure}-{short_hash((query.x, query.y, query.latent, query.dag.children))}"
