"""Linear Gaussian systems in which every variable has variance 1, and experiments on them."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from random import Random
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.graphs.algorithms.dag import Dag, members, pick, shuffled

if TYPE_CHECKING:
    import networkx
    import polars

Matrix = NDArray[np.floating[Any]]
Arrow = tuple[int, int]

SIZES = range(3, 41)
MOST_RANDOM_PARENTS, MOST_PARENTS = 3, 10
LEAST_EFFECT, MOST_EFFECT = 0.25, 0.8
_LEAST_NOISE = 0.15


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
        return np.multiply(np.sqrt(noise)[:, None], path_sums(weights))[:, : len(self.names)]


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
    names = [f"X{node}" for node in range(size)]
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
