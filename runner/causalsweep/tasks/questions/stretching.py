"""Makes a large problem from a small one, by turning its edges into paths of relays.

A relay mostly copies, or mostly negates, the node before it, so each must be read to get the
sign. In a large random graph, effects would fade and most nodes could be ignored. Relays also
keep the graph narrow, so that variable elimination stays quick.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from random import Random

from causalsweep.graphs.algorithms.causal_model import Model
from causalsweep.graphs.algorithms.dag import Dag, members, pick, some
from causalsweep.tasks.questions.models import fitted
from causalsweep.tasks.questions.queries import estimand, value
from causalsweep.tasks.questions.sampling import SPREAD, Problem, rows_needed

_ERRORS = (0.01, 0.02, 0.03, 0.04)
_COLLIDER_SHARE, _CONFOUNDED_SHARE = 0.1, 0.6


def stretched(rng: Random, core: Problem, size: int, most_rows: int) -> Problem | None:
    """None if the result has no exact numbers, or does not keep the verdict of `core`."""
    dag, asked = core.model.dag, core.question
    needed = sum(1 << node for node in {asked.x, asked.y, *asked.others})
    # A relay on a confounded edge would open a front door.
    edges = [
        (cause, effect)
        for effect in members(dag.ancestors(needed))
        for cause in members(dag.parents[effect] & ~core.latent)
        if not dag.parents[cause] & dag.parents[effect] & core.latent
    ]
    if not edges:
        return None
    graph = _Growing(rng, asked.query)
    colliders = sum(rng.random() < _COLLIDER_SHARE for _ in range(size - len(dag.names)))
    lengths = Counter(pick(rng, edges) for _ in range(size - len(dag.names) - colliders))
    place: list[int] = []
    ends: dict[tuple[int, int], int] = {}
    for node, parents in enumerate(core.model.parents):
        causes = [ends[parent, node] for parent in parents]
        place.append(graph.add(causes, core.model.p[node], bool(core.latent >> node & 1)))
        # Paths come straight after their cause, so each table keeps the order of its rows.
        for child in members(dag.children[node]):
            ends[node, child] = graph.path(place[node], lengths[node, child])
    for _ in range(colliders):
        graph.collider()
    question = replace(
        asked,
        x=place[asked.x],
        y=place[asked.y],
        others=tuple(place[node] for node in asked.others),
        given={place[node]: level for node, level in asked.given.items()},
    )
    large, latent = graph.dag(), graph.latent
    monotone = core.monotone and (place[core.monotone[0]], place[core.monotone[1]])
    if rows_needed(large, latent) > most_rows:
        return None
    if not (fit := fitted(Model(large, graph.tables), latent)):
        return None
    model, percents = fit
    rival = None
    if core.rival:
        changed = dict(zip(place, core.rival.p, strict=True))
        tables = [changed.get(node, table) for node, table in enumerate(model.p)]
        flipped = frozenset((place[node], row) for node, row in core.rival.flipped)
        if not (fit := fitted(Model(large, tables, flipped), latent, percents)):
            return None
        rival = fit[0]
        if abs(value(rival, question) - value(model, question)) <= SPREAD:
            return None
    elif asked.query != "counterfactual" and not estimand(large, latent, question, monotone):
        return None
    if monotone and not all(one.is_monotone(*monotone) for one in (model, rival) if one):
        return None
    return Problem(core.family, model, latent, percents, question, monotone, rival)


class _Growing:
    """A model to which nodes are added in causal order."""

    def __init__(self, rng: Random, query: str) -> None:
        self._rng, self._has_noise = rng, query != "counterfactual"
        # Our formulas for a mediator's effects allow no hidden cause of two relays.
        self._hidden_share = 0 if query in ("cde", "nde", "nie") else 0.6
        self._edges: list[tuple[str, str]] = []
        self.tables: list[list[float]] = []
        self.latent = 0

    def dag(self) -> Dag:
        return Dag.of((f"V{node}" for node in range(len(self.tables))), self._edges)

    def add(self, parents: Sequence[int], table: Iterable[float], is_latent: bool = False) -> int:
        node = len(self.tables)
        self._edges += [(f"V{parent}", f"V{node}") for parent in parents]
        self.tables.append(list(table))
        self.latent |= is_latent << node
        return node

    def path(self, node: int, count: int) -> int:
        """Adds `count` nodes that pass on the value of `node`, and gives the last."""
        rng, is_negated = self._rng, False
        while count:
            causes = []
            if count > 2 and self._has_noise and rng.random() < _CONFOUNDED_SHARE:
                share = pick(rng, range(20, 81)) / 100
                causes = [self.add([], [share], rng.random() < self._hidden_share)]
            count -= len(causes)
            for _ in range(1 + len(causes)):
                count -= 1
                negates = rng.random() < 0.5 if count else is_negated
                is_negated ^= negates
                parents = sorted([node, *causes])
                rows = product((0, 1), repeat=len(parents))
                copies = (row[parents.index(node)] ^ negates for row in rows)
                noise = _ERRORS if self._has_noise else (0.0,)
                node = self.add(parents, (abs(copy - pick(rng, noise)) for copy in copies))
        return node

    def collider(self) -> None:
        rng = self._rng
        observed = [node for node in range(len(self.tables)) if not self.latent >> node & 1]
        table = [pick(rng, range(5, 96)) / 100 for _ in range(4)]
        self.add(sorted(some(rng, observed, 2)), table if self._has_noise else (0.0, 0.0, 0.0, 1.0))
