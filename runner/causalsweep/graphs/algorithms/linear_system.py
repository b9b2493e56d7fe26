"""Linear Gaussian systems with unit variances, experiments on them, and a search for their DAG."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter
from itertools import accumulate, combinations
from math import log
from random import Random
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.graphs.algorithms.dag import Dag, codes, members, pick, shuffled

if TYPE_CHECKING:
    import networkx
    import polars

Matrix = NDArray[np.floating[Any]]
Arrow = tuple[int, int]

SIZES = range(3, 41)
MOST_RANDOM_PARENTS, MOST_PARENTS = 3, 10
LEAST_EFFECT, MOST_EFFECT = 0.25, 0.8
_LEAST_NOISE = 0.15

_STARTS = 4
_DIGITS = 4
"""Scores are compared to this many places, so that no machine's rounding decides a tie."""


@dataclass(frozen=True)
class System:
    """Each variable is a weighted sum of its direct causes, plus normal noise."""

    names: tuple[str, ...]
    """The measured variables. Hidden causes are numbered after them."""
    effects: tuple[tuple[int, int, float], ...]
    """Each edge's cause, effect and weight."""
    noise: tuple[float, ...]
    """The variance of each variable's own noise."""
    seed: str

    @property
    def arrows(self) -> set[Arrow]:
        """The edges between measured variables."""
        return {(cause, effect) for cause, effect, _ in self.effects if cause < len(self.names)}

    @property
    def hidden(self) -> list[str]:
        return [f"H{number}" for number in range(len(self.noise) - len(self.names))]

    @property
    def graph(self) -> "networkx.DiGraph[str]":
        """Edges have a `weight`, and `graph.graph["latent"]` names the hidden causes."""
        import networkx

        names = [*self.names, *self.hidden]
        graph: networkx.DiGraph[str] = networkx.DiGraph(latent=self.hidden)
        graph.add_nodes_from(names)
        graph.add_weighted_edges_from((names[a], names[b], weight) for a, b, weight in self.effects)
        return graph

    def sample(
        self, units: int, randomise: Iterable[str] = (), seed: int = 0
    ) -> "polars.DataFrame":
        """A row for each unit. The same arguments give the same rows, and another `seed` new ones.

        A randomised variable is drawn from a standard normal distribution, whatever its causes.
        """
        import polars

        chosen = {randomise} if isinstance(randomise, str) else set(randomise)
        for name in chosen.difference(self.names):
            raise InputError(
                f"no measured variable {name!r}. {did_you_mean(str(name), self.names)}"
            )
        if not 0 < units * len(self.noise) <= 10**8:
            raise InputError(f"`units` should be from 1 to {10**8 // len(self.noise):,}.")
        rows = self.rows(units, sorted(map(self.names.index, chosen)), seed)
        return polars.DataFrame(rows, schema=self.names, orient="row")

    def rows(self, units: int, randomised: Sequence[int], seed: int) -> Matrix:
        digest = hashlib.sha256(f"{self.seed}/{seed}/{list(randomised)}".encode()).digest()
        # Of numpy's generators, only this one promises the same stream in every release.
        stream = np.random.RandomState(np.frombuffer(digest, "<u4"))
        return stream.standard_normal((units, len(self.noise))) @ self._loadings(randomised)

    def covariance(self, randomised: Sequence[int] = ()) -> Matrix:
        loadings = self._loadings(randomised)
        return loadings.T @ loadings

    def total_effect(self, cause: int, effect: int) -> float:
        return float(self._loadings([cause])[cause, effect])

    def _loadings(self, randomised: Sequence[int]) -> Matrix:
        """What each source of noise adds to each measured variable."""
        weights, noise = np.zeros((len(self.noise),) * 2), np.array(self.noise)
        for cause, effect, weight in self.effects:
            weights[cause, effect] = weight
        weights[:, list(randomised)], noise[list(randomised)] = 0, 1
        return np.asarray(np.sqrt(noise)[:, None] * path_sums(weights))[:, : len(self.names)]


def path_sums(weights: Matrix) -> Matrix:
    """The total effects that follow from these direct ones."""
    return np.linalg.inv(np.eye(len(weights)) - weights)


def random_system(size: int, *, seed: int | str = 0, latents: int = 0) -> System:
    """A linear Gaussian system of `size` variables with variance 1, on a random DAG.

    Each of `latents` hidden causes acts on two of them. `system.graph` is a networkx `DiGraph`,
    and `system.sample(400, randomise=["X3"])` a polars frame.
    """
    if size not in SIZES:
        raise InputError(f"a system has {SIZES[0]} to {SIZES[-1]} variables, not {size!r}.")
    rng = Random(f"{seed}/system/{size}")
    dag = random_structure(rng, size)
    return system_on(dag, rng, confounded_pairs(rng, range(size), latents))


def random_structure(rng: Random, size: int) -> Dag:
    """A DAG in which the causes of a variable are often joined themselves.

    That leaves few colliders, which would show the direction of edges with no experiment.
    """
    order, edges = shuffled(rng, size), list[Arrow]()
    for place, node in enumerate(order[1:], 1):
        parents = {pick(rng, order[max(0, place - 4) : place])}
        while len(parents) < MOST_RANDOM_PARENTS and rng.random() < 0.35:
            near = [a + b - p for a, b in edges for p in sorted(parents) if p in (a, b)]
            parents.add(pick(rng, near if near and rng.random() < 0.9 else order[:place]))
        edges += ((parent, node) for parent in sorted(parents))
    names = codes(size)
    return Dag.of(names, ((names[a], names[b]) for a, b in edges))


def confounded_pairs(rng: Random, nodes: Sequence[int], count: int) -> list[Arrow]:
    """Pairs of these nodes. No two share one."""
    if count not in range(len(nodes) // 2 + 1):
        raise InputError(f"there is room for 0 to {len(nodes) // 2} `latents`, not {count!r}.")
    order = [nodes[place] for place in shuffled(rng, len(nodes))]
    return [(order[2 * pair], order[2 * pair + 1]) for pair in range(count)]


def system_on(dag: Dag, rng: Random, confounded: Sequence[Arrow] = ()) -> System:
    """Random weights for the DAG, and a hidden cause for each pair.

    A variable's noise fills its variance up to 1. Otherwise variances grow along the causal order,
    and give it away (Reisach et al., 2021).
    """
    size = len(dag.names)
    causes = [list(members(mask)) for mask in dag.parents] + [[] for _ in confounded]
    for hidden, pair in enumerate(confounded, size):
        for node in pair:
            causes[node].append(hidden)
    covariance, noise, effects = np.eye(len(causes)), [1.0] * len(causes), []
    for node in TopologicalSorter(dict(enumerate(causes))).static_order():
        own = causes[node]
        weights, noise[node] = _weights(rng, covariance[np.ix_(own, own)])
        covariance[node] = covariance[:, node] = weights @ covariance[own]
        covariance[node, node] = 1
        effects += [(cause, node, w) for cause, w in zip(own, weights.tolist(), strict=True)]
    return System(dag.names, tuple(sorted(effects)), tuple(noise), str(rng.random()))


def _weights(rng: Random, causes: Matrix) -> tuple[Matrix, float]:
    """Weights for causes with this covariance, and the variance that they leave to noise."""
    spread = MOST_EFFECT - LEAST_EFFECT
    while True:
        sizes = [round(LEAST_EFFECT + spread * rng.random(), 2) for _ in causes]
        weights = np.array([size * pick(rng, (-1, 1)) for size in sizes])
        if (noise := round(float(1 - weights @ causes @ weights), 12)) >= _LEAST_NOISE:
            return weights, noise
        spread *= 0.97  # many causes must all be weak


@dataclass(frozen=True)
class Experiment:
    """What a model is told of an experiment."""

    randomised: tuple[int, ...]
    units: int
    deviations: Matrix
    correlations: Matrix

    @classmethod
    def of(cls, randomised: Sequence[int], rows: Matrix) -> "Experiment":
        deviations, correlations = rows.std(axis=0, ddof=1), np.corrcoef(rows, rowvar=False)
        return cls(
            tuple(randomised), len(rows), deviations.round(2), np.array(correlations).round(2)
        )

    @property
    def covariance(self) -> Matrix:
        return self.correlations * np.outer(self.deviations, self.deviations)


class Regressions:
    """Regressions of one variable on the others. Sets of variables are bit masks."""

    def __init__(self, node: int, data: Sequence[Experiment]) -> None:
        own = [experiment for experiment in data if node not in experiment.randomised]
        self.node, self.units = node, sum(experiment.units for experiment in own)
        self.covariance = np.mean([experiment.covariance for experiment in own or data], axis=0)
        # Twice BIC's usual penalty, since no true effect is near zero.
        self._penalty = 2 * log(max(self.units, 2))
        self._fit, self._pruned = cache(self._fit_once), cache(self._prune)

    def best(self, allowed: int) -> tuple[float, int]:
        """The BIC of the best parents among those allowed, and those parents. Lower is better."""
        parents = 0
        while added := next((bit for bit in self._fit(parents)[1] if bit & allowed), 0):
            parents |= added
        return self._pruned(parents)

    def _prune(self, parents: int) -> tuple[float, int]:
        options = (parents, *(parents ^ 1 << parent for parent in members(parents)))
        score, kept = min((self._fit(option)[0], option) for option in options)
        return (score, kept) if kept == parents else self._pruned(kept)

    def _fit_once(self, parents: int) -> tuple[float, list[int]]:
        """The BIC, and the variables that would lower it as one more parent, best first."""
        left, node = self.covariance, self.node
        for parent in members(parents):
            left = left - np.outer(left[parent], left[parent] / left[parent, parent])
        variances = np.maximum(left.diagonal(), 1e-3)  # rounded correlations may not be consistent
        explained = np.minimum(left[node] ** 2 / (variances * variances[node]), 0.999)
        changes = (self.units * np.log1p(-explained) + self._penalty).round(_DIGITS).tolist()
        useful = sorted((change, other) for other, change in enumerate(changes) if change < 0)
        score = self.units * log(variances[node]) + self._penalty * parents.bit_count()
        return score, [1 << other for _, other in useful if other != node]


def search(data: Sequence[Experiment], known: Arrow | None = None) -> set[Arrow]:
    """The best DAG found from a few random orders. Directions that the data leave open are luck.

    It is BOSS (Andrews et al., 2023) with the score of Hauser and Bühlmann (2012), in which a
    variable pools the experiments that left it alone. It assumes that no cause is hidden.
    `known` has a variable and one of its descendants.
    """
    size, rng = len(data[0].deviations), Random(0)
    fits = [Regressions(node, data) for node in range(size)]
    ends = (_improved(shuffled(rng, size), fits, known) for _ in range(_STARTS))
    return _arrows(min(ends, key=lambda order: round(sum(_scores(order, fits)), _DIGITS)), fits)


def in_order(order: Sequence[int], data: Sequence[Experiment]) -> set[Arrow]:
    """Each variable's best parents among those before it."""
    return _arrows(order, [Regressions(node, data) for node in range(len(order))])


def _before(order: Iterable[int]) -> list[int]:
    return list(accumulate((1 << node for node in order), initial=0))


def _arrows(order: Sequence[int], fits: Sequence[Regressions]) -> set[Arrow]:
    places = zip(order, _before(order), strict=False)
    return {(cause, node) for node, mask in places for cause in members(fits[node].best(mask)[1])}


def _scores(order: Sequence[int], fits: Sequence[Regressions], also: int = 0) -> list[float]:
    places = zip(order, _before(order), strict=False)
    return [fits[node].best(mask | also)[0] for node, mask in places]


def _improved(order: list[int], fits: Sequence[Regressions], known: Arrow | None) -> list[int]:
    """Moves each variable to its best place, until none has a better one."""
    if known:
        first, second = sorted(map(order.index, known))
        order[first], order[second] = known
    while True:
        start = order
        for node in start:
            rest = [other for other in order if other != node]
            gains = np.subtract(_scores(rest, fits), _scores(rest, fits, 1 << node))
            own = [fits[node].best(mask)[0] for mask in _before(rest)]
            totals = own + np.cumsum([0, *gains])
            if known and node == known[0]:
                totals[rest.index(known[1]) + 1 :] = np.inf
            elif known and node == known[1]:
                totals[: rest.index(known[0]) + 1] = np.inf
            changes = (totals - totals[order.index(node)]).round(_DIGITS)
            if changes[place := int(changes.argmin())] < 0:
                order = [*rest[:place], node, *rest[place:]]
        if order is start:
            return order


def undirected(arrows: set[Arrow], design: Iterable[Sequence[int]]) -> set[Arrow]:
    """The edges whose direction the experiments leave open (Hauser and Bühlmann's Theorem 18)."""
    shown = {(a, b) for chosen in design for a, b in arrows if (a in chosen) != (b in chosen)}
    joined, directed = arrows | {(b, a) for a, b in arrows}, set(arrows)

    def is_forced(a: int, b: int) -> bool:
        into_a, into_b = ({c for c, d in directed if d == end and c != a} for end in (a, b))
        return (
            any((c, b) not in joined for c in into_a)
            or any((c, a) not in joined or (a, c) in directed for c in into_b)
            or any(pair not in joined for pair in combinations(into_b - into_a, 2))
        )

    while loose := {arrow for arrow in directed - shown if not is_forced(*arrow)}:
        directed -= loose
    return arrows - directed
