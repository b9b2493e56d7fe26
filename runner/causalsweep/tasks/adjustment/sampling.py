"""Seeded streams of distinct questions: on random DAGs, or on one given graph."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations, count, cycle, product
from random import Random
from typing import Generic, NamedTuple, Protocol, TypeVar

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.dag import Dag, members, pick, random_dag
from causalsweep.tasks.adjustment.strata import (
    ROTATION,
    WITH_EFFECT,
    Stratum,
    at_random,
    pairs_in,
    stratum_of,
)

Packed = TypeVar("Packed")

CENSUS_UP_TO = 5  # larger sizes have more cases in each stratum than a manifest may ask for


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
        streams = {
            stratum: pairs_in(
                stratum,
                self.dag,
                self.latent,
                self.treatments,
                self.outcomes,
                Random(f"{self.seed}/{stratum}"),
            )
            for stratum in rotation
        }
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
    names: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(f"X{node}" for node in range(self.size)))

    def __iter__(self) -> Iterator[tuple[bytes, float]]:
        rng, width = Random(self.seed), self._width
        seen: set[bytes] = set()
        for index, stratum in zip(count(), cycle(self.rotation or (None,))):
            for _ in range(self._patience(index)):
                probability = pick(rng, self.edge_probabilities)
                query = self._attempt(rng, probability, stratum)
                if query and (not self.with_effect or query.causal()):
                    dag = query.dag
                    numbers = (query.x, query.y, query.latent, *dag.parents, *dag.children)
                    packed = b"".join([number.to_bytes(width) for number in numbers])
                    if packed not in seen:
                        seen.add(packed)
                        yield packed, probability
                        break
            else:
                raise InputError(self._too_rare(index, stratum))

    def unpack(self, packed: tuple[bytes, float]) -> Drawn:
        (data, probability), width = packed, self._width
        x, y, latent, *masks = (
            int.from_bytes(data[start : start + width]) for start in range(0, len(data), width)
        )
        dag = Dag(self.names, tuple(masks[: self.size]), tuple(masks[self.size :]))
        return Drawn(Query(dag, x, y, latent), probability)

    def at_most(self, cases: int) -> int:
        """`cases`, or as many as exist if those are fewer and can be counted."""
        if self.size < CENSUS_UP_TO or (self.size == CENSUS_UP_TO and cases > 1000):
            return min(cases, self._exact_capacity())
        if not set(self.edge_probabilities) <= {0, 1}:
            return cases
        if self.rotation == ROTATION and set(self.edge_probabilities) == {0, 1}:
            # Only the graph with no edge gives `no_effect` cases.
            return min(cases, len(ROTATION) * self._placements() + ROTATION.index("no_effect"))
        graphs = sum(math.factorial(self.size) if p else 1 for p in self.edge_probabilities)
        return min(cases, graphs * self._placements())

    def check(self, cases: int) -> None:
        if cases > (exist := self.at_most(cases)):
            stratified = bool(self.rotation)
            remedies = ["Lower `cases`"] if exist else []
            remedies += ["use a larger size"] + ['set sampling = "uniform"'] * stratified
            raise InputError(
                f"{cases:,} cases are asked for, but only {exist:,} distinct ones exist"
                f"{' with the strata in their shares' * stratified}. "
                f"{', or '.join(remedies).capitalize()}."
            )

    @property
    def _width(self) -> int:
        return (self.size + 7) // 8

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
        tries = max(8, 300_000 // self.size**2)
        return tries if index < len(ROTATION) else 20 * tries

    def _too_rare(self, found: int, stratum: Stratum | None) -> str:
        remedy = "Change `edge_probabilities` or `latents`"
        remedy += ', or set sampling = "uniform"' if stratum else ""
        remedy += f", or lower `cases` to {found:,}" if found else ""
        return (
            f"graphs of {self.size} nodes, {self.latents} of them latent, hardly ever give a new "
            f"{f'`{stratum}` ' if stratum else ''}case at these edge probabilities. {remedy}."
        )

    def _placements(self) -> int:
        return self.size * (self.size - 1) * math.comb(self.size - 2, self.latents)

    def _exact_capacity(self) -> int:
        # By symmetry, one placement of X, Y and the latent nodes stands for all.
        latent = (1 << self.latents) - 1 << 2
        graphs = filter(self._gives, _all_dags(self.names))
        census = Counter(stratum_of(Query(dag, 0, 1, latent)) for dag in graphs)
        strata = WITH_EFFECT if self.with_effect else ROTATION
        left = {stratum: census[stratum] * self._placements() for stratum in strata}
        if not self.rotation:
            return sum(left.values())
        total = 0
        while left[stratum := self.rotation[total % len(self.rotation)]]:
            left[stratum] -= 1
            total += 1
        return total

    def _gives(self, dag: Dag) -> bool:
        density = sum(mask.bit_count() for mask in dag.children) / math.comb(self.size, 2)
        return any(0 < p < 1 or p == density for p in self.edge_probabilities)


@cache
def _all_dags(names: tuple[str, ...]) -> list[Dag]:
    ways = [((), ((a, b),), ((b, a),)) for a, b in combinations(names, 2)]
    graphs = (Dag.of(names, sum(edges, ())) for edges in product(*ways))
    return [
        dag
        for dag in graphs
        if not any(dag.descendants(mask) >> node & 1 for node, mask in enumerate(dag.children))
    ]
