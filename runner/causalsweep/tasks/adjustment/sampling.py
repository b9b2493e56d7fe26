"""The four kinds of case, and seeded streams of distinct questions of each kind."""

import pickle
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count, cycle
from random import Random
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.dag import Dag, Query, codes, members, pick, random_dag, reach

Stratum = Literal["confounded", "unconfounded", "no_effect", "no_valid_set"]

ROTATION: tuple[Stratum, ...] = (
    "confounded",
    "unconfounded",
    "confounded",
    "no_effect",
    "confounded",
    "no_valid_set",
)
"""Stratified cases take these in turn, so that any prefix of a series is balanced."""

WITH_EFFECT: tuple[Stratum, ...] = ("confounded", "unconfounded")
"""The strata in which X affects Y and a valid set exists."""

Packed = TypeVar("Packed")


def stratum_of(query: Query) -> Stratum:
    if query.canonical() is None:
        return "no_valid_set"
    if not query.causal():
        return "no_effect"
    return "unconfounded" if query.separates(0) else "confounded"


def pairs_in(
    stratum: Stratum | None, dag: Dag, latent: int, treatments: int, outcomes: int, rng: Random
) -> Iterator[Query]:
    """Each pair of the stratum (None for any) once, at random, with the treatments taking turns."""
    turns = deque[tuple[int, Iterator[int]]]()

    def each_turn() -> Iterator[tuple[int, Iterator[int]]]:
        for x in at_random(members(treatments), rng):
            if possible := _possible_outcomes(stratum, dag, latent, x) & outcomes & ~(1 << x):
                yield x, at_random(members(possible), rng)
        while turns:
            yield turns.popleft()

    for x, remaining in each_turn():
        if (y := next(remaining, None)) is not None:
            turns.append((x, remaining))
            query = Query(dag, x, y, latent)
            if stratum is None or not dag.parents[x] & latent or stratum_of(query) == stratum:
                yield query


def at_random(items: Iterable[int], rng: Random) -> Iterator[int]:
    """The items in a random order, drawn only as they are needed."""
    left = list(items)
    while left:
        yield left.pop(int(rng.random() * len(left)))


def _possible_outcomes(stratum: Stratum | None, dag: Dag, latent: int, x: int) -> int:
    """The outcomes that put `x` in the stratum; if `x` has a latent parent, perhaps more."""
    parents = dag.parents[x]
    if stratum is None:
        return -1
    if stratum == "no_valid_set":
        # A path that no set blocks must enter `x` from the outcome or from a latent node.
        return -1 if parents & latent else parents
    if stratum == "confounded" and not parents:
        return 0
    affected = dag.descendants(dag.children[x])
    if stratum == "no_effect":
        return ~affected & ~_inseparable(dag, latent, x)
    if not affected:
        return 0
    around_x = (*dag.children[:x], 0, *dag.children[x + 1 :])
    confounded = reach(around_x, dag.ancestors(parents))
    if stratum == "unconfounded":
        return affected & ~confounded
    return affected & confounded & ~_inseparable(dag, latent, x)


def _inseparable(dag: Dag, latent: int, x: int) -> int:
    """The parents of `x`, and the nodes that share a latent parent with it."""
    found = dag.parents[x]
    for parent in members(found & latent):
        found |= dag.children[parent]
    return found


class Drawn(NamedTuple):
    query: Query
    edge_probability: float | None
    twins: str | None = None
    """What a hard case and its twin have in common."""
    pair: str | None = None
    """All that later twins must know of these."""


class Stream(Protocol[Packed]):
    def __iter__(self) -> Iterator[Packed]:
        """The same questions every time, each in a form that is cheap to keep."""

    def unpack(self, packed: Packed) -> Drawn: ...


class Questions(Generic[Packed]):
    """A stream by index. It is drawn only as far as asked, and drawn anew after pickling."""

    def __init__(self, stream: Stream[Packed]) -> None:
        self.start(stream)

    def start(self, stream: Stream[Packed]) -> None:
        self.stream, self._ahead, self._past = stream, iter(stream), list[Packed]()

    def __reduce__(self) -> tuple[type, tuple[Stream[Packed]]]:
        return Questions, (self.stream,)

    def __getitem__(self, index: int) -> Drawn:
        self.draw(index + 1)
        return self.stream.unpack(self._past[index])

    def draw(self, total: int) -> None:
        try:
            while len(self._past) < total:
                self._past.append(next(self._ahead))
        except BaseException:  # a generator that has raised is spent
            self.start(self.stream)
            raise


@dataclass(frozen=True, slots=True)
class GivenGraph:
    """Pairs in one graph. When a stratum runs out, the others go on."""

    seed: str
    dag: Dag
    latent: int
    treatments: int
    outcomes: int
    rotation: tuple[Stratum, ...]
    """The strata to take in turn. Empty for uniform sampling."""
    with_effect: bool = False
    """Whether to leave out the pairs in which X does not affect Y."""

    def pairs(self) -> int:
        if self.with_effect:
            affected = (
                self.dag.descendants(self.dag.children[x]) for x in members(self.treatments)
            )
            return sum((nodes & self.outcomes).bit_count() for nodes in affected)
        both = self.treatments & self.outcomes
        return self.treatments.bit_count() * self.outcomes.bit_count() - both.bit_count()

    def __iter__(self) -> Iterator[tuple[int, int]]:
        rotation = self.rotation or (None,)
        graph = self.dag, self.latent, self.treatments, self.outcomes
        streams = {one: pairs_in(one, *graph, Random(f"{self.seed}/{one}")) for one in rotation}
        while queries := [query for turn in rotation if (query := next(streams[turn], None))]:
            yield from ((one.x, one.y) for one in queries if not self.with_effect or one.causal())

    def unpack(self, packed: tuple[int, int]) -> Drawn:
        return Drawn(Query(self.dag, *packed, self.latent), None)


@dataclass(frozen=True, slots=True)
class RandomGraphs:
    """A new random DAG for every question."""

    seed: str
    size: int
    latents: int
    edge_probabilities: tuple[float, ...]
    rotation: tuple[Stratum, ...]
    with_effect: bool = False
    """This and `rotation` are as in `GivenGraph`."""

    def __iter__(self) -> Iterator[tuple[bytes, float]]:
        rng, seen = Random(self.seed), set[bytes]()
        for index, stratum in zip(count(), cycle(self.rotation or (None,))):
            for _ in range(self._patience(index)):
                probability = pick(rng, self.edge_probabilities)
                query = self._attempt(rng, probability, stratum)
                if query and (not self.with_effect or query.causal()):
                    marks = query.x, query.y, query.latent
                    packed = pickle.dumps((query.dag.parents, query.dag.children, *marks))
                    if packed not in seen:
                        seen.add(packed)
                        yield packed, probability
                        break
            else:
                remedy = "Change `sizes`, `edge_probabilities` or `latents`"
                remedy += ', or set sampling = "uniform"' if stratum else ""
                raise InputError(
                    f"graphs of {self.size} nodes, {self.latents} of them latent, gave only "
                    f"{index:,} distinct cases, and then no new `{stratum or 'uniform'}` one. "
                    f"{remedy}{', or lower `cases`' if index else ''}."
                )

    def unpack(self, packed: tuple[bytes, float]) -> Drawn:
        parents, children, *marks = pickle.loads(packed[0])
        return Drawn(Query(Dag(codes(self.size), parents, children), *marks), packed[1])

    def _attempt(self, rng: Random, probability: float, stratum: Stratum | None) -> Query | None:
        dag = random_dag(rng, self.size, probability)
        nodes = at_random(range(self.size), rng)
        latent = sum(1 << next(nodes) for _ in range(self.latents))
        if stratum is None:
            return Query(dag, next(nodes), next(nodes), latent)
        observed = (1 << self.size) - 1 & ~latent
        return next(pairs_in(stratum, dag, latent, observed, observed, rng), None)

    def _patience(self, index: int) -> int:
        """Graphs to try for one case: fewer at first, so that a rare stratum is refused at once."""
        tries = max(8, 300_000 // max(self.size, 8) ** 2)
        return tries if index < len(ROTATION) else 20 * tries
