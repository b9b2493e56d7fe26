"""The `[questions]` table, and its pools of problems, of which the large ones are stretched."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import product
from random import Random
from typing import Annotated, Any

from pydantic import Field

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.causal_model import Model
from causalsweep.graphs.algorithms.dag import Dag, members, pick, some
from causalsweep.manifest.base import (
    Axis,
    Count,
    GraphSettings,
    Level,
    Share,
    SplitSettings,
    StrategySettings,
)
from causalsweep.task_api.layout import Row
from causalsweep.task_api.task import Context
from causalsweep.tasks.graph_series import GraphSeries, Pool
from causalsweep.tasks.questions.case import UNDETERMINED, QuestionCase, variables
from causalsweep.tasks.questions.models import Graph, classic_graph, fitted, random_graph
from causalsweep.tasks.questions.queries import RUNGS, estimand, value
from causalsweep.tasks.questions.sampling import (
    SPREAD,
    Obstacle,
    Problem,
    Slot,
    draw,
    is_fair,
    rows_needed,
)

SIZES = range(3, 25)
_SMALL, _CORE = 8, 5
"""A larger random problem is stretched from a core. A user's graph must be small."""
# The rungs take turns, so that any first few cases hold all three.
DETERMINED = (
    *("ate", "conditional", "nde", "late", "pn", "marginal", "ett", "cde"),
    *("counterfactual", "explaining_away", "nie", "collider_bias", "ps", "correlation", "pns"),
)
_HIDDEN: tuple[Obstacle, ...] = ("confounded_path", "confounded_edge", "confounded_path")
_ANY: tuple[Obstacle, ...] = ("confounded_path", "confounded_edge", "assumption")
NOT_DETERMINED: dict[str, tuple[Obstacle, ...]] = {
    "ate": _HIDDEN,
    "nde": _ANY,
    "pn": _ANY,
    "late": ("assumption",),
    "ett": _HIDDEN,
    "cde": _HIDDEN,
    "ps": _ANY,
    "nie": _ANY,
    "collider_bias": _HIDDEN,
    "pns": _ANY,
}
"""A query's obstacles take turns too. Left to chance, over half would be a confounded edge."""
_ONE_IN = 6
_MOST_ROWS, _MOST_ROWS_OF_USERS = 8, 16
_TRIES, _TRIES_TO_OFFER = 3000, 240
_CORES_TO_MISLEAD, _STRETCHES = 12, 4
_DEFAULT_SIZES = (4, 6)

_ERRORS = (0.01, 0.02, 0.03, 0.04)
_COLLIDER_SHARE, _CONFOUNDED_SHARE = 0.1, 0.6


class QuestionSettings(SplitSettings):
    strategies: Axis[StrategySettings] = Field(min_length=1)
    """How the model is asked."""
    sizes: Axis[Count] = ()
    """The numbers of variables in random stories. With no `graphs` either, 4 and 6."""
    graphs: Axis[GraphSettings] = ()
    """Networks or graph files to tell stories about."""
    metadata: Axis[Level] = Field(("L1",), min_length=1)
    """The levels at which the variables are described."""
    cases: Annotated[Count, Field(le=1_000_000)] = 90
    """Per size or graph."""
    tolerance: Annotated[Share, Field(ge=0.0005, le=0.25)] = 0.01
    """How far a correct number may be from the truth. The prompt asks for three places."""


class QuestionPool(Pool[QuestionCase, QuestionSettings]):
    slow_from = 16

    @classmethod
    def series(cls, settings: Any, context: Context) -> list[GraphSeries[QuestionCase]]:
        if not (settings.sizes or settings.graphs):
            settings = settings.model_copy(update={"sizes": _DEFAULT_SIZES})
        return super().series(settings, context)

    def check(self) -> None:
        if (source := self.source) is None:
            if self.size not in SIZES:
                raise InputError(
                    f"a story has {SIZES[0]} to {SIZES[-1]} variables. Change `sizes`."
                )
            return
        if self.size > _SMALL:
            raise InputError(
                f"it has {self.size} nodes, and a given graph may have {_SMALL}. Use a part of "
                f'it, as in `{{ source = "...", cut_to = {_SMALL} }}`.'
            )
        if (rows := rows_needed(self._graph.dag, self._graph.latent)) > _MOST_ROWS_OF_USERS:
            raise InputError(
                f"one of its tables would have {rows} rows, and a story allows "
                f"{_MOST_ROWS_OF_USERS}. Remove edges, or use a smaller part of it with `cut_to`."
            )
        if not self.draw(Slot("marginal", True), "marginal", _TRIES_TO_OFFER):
            raise InputError(
                "no question can be asked on it. It needs two observed nodes and an edge, and its "
                "latent nodes must allow observed numbers in whole percents. Check its marks."
            )
        if set(self.settings.metadata) != {"L0"} and any(map(str.isdigit, source.network.nodes)):
            raise InputError(
                "a node's name is a number, which a story would confuse with a value. Rename "
                'it, or use `metadata = "L0"`.'
            )

    def __len__(self) -> int:
        return self.settings.cases

    def case(self, index: int, view: Row) -> QuestionCase:
        problem, level = self.problem(index), view["metadata"]
        names, text = variables(problem, self.source, level, self.key(index))
        return QuestionCase(problem, names, level, variables=text, templates=self.context.templates)

    def baselines(self, case: QuestionCase) -> dict[str, Any]:
        """`wording` gives up on an upper rung if anything is unobserved, and else associates."""
        gives_up = case.problem.latent and RUNGS[case.problem.question.query] > 1
        return {
            "associational": case.associational,
            "zero": 0.0,
            "undetermined": UNDETERMINED,
            "wording": UNDETERMINED if gives_up else case.associational,
        }

    def key(self, part: object) -> str:
        return f"{self.context.seed}/questions/{self.name}/{self.size}/{part}"

    @cached_property
    def _graph(self) -> Graph:
        assert self.source
        return Graph.of(self.source.network)

    @cached_property
    def slots(self) -> tuple[list[Slot], list[Slot]]:
        """The determined and the other queries that its graphs allow."""
        allows_all = self.source is None and self.size > SIZES[0]
        slots = [Slot(q, True) for q in DETERMINED] + [Slot(q, False) for q in NOT_DETERMINED]
        allowed = [s for s in slots if allows_all or self.draw(s, s.query, _TRIES_TO_OFFER)]
        return [s for s in allowed if s.determined], [s for s in allowed if not s.determined]

    @lru_cache(maxsize=1024)  # noqa: B019 (drawing is slow, and every level shows the same problem)
    def problem(self, index: int) -> Problem:
        determined, others = self.slots
        rounds, place = divmod(index, _ONE_IN)
        if others and place == _ONE_IN // 2:
            query = others[rounds % len(others)].query
            obstacles = NOT_DETERMINED[query]
            slot = Slot(query, False, obstacles[(rounds + rounds // 10) % len(obstacles)])
        else:
            skipped = rounds + (place > _ONE_IN // 2) if others else 0
            slot = determined[(index - skipped) % len(determined)]
        # A query that a graph barely allows may not be found. Another then takes its place.
        for tried in (slot, *determined):
            if problem := self.draw(tried, index, _TRIES):
                return problem
        raise InputError(f"questions: graph {self.name!r} gave no case {index}. Use another graph.")

    def draw(self, slot: Slot, part: object, tries: int) -> Problem | None:
        rng = Random(self.key(part))
        if self.source:
            return draw(rng, slot, [lambda _: self._graph], _MOST_ROWS_OF_USERS, tries)
        if self.size <= _SMALL:
            return _random_problem(rng, slot, self.size, tries)
        # Chosen first, or else cores on which conditioning is right would take over.
        misleads = slot.determined and rng.random() < 0.85
        for attempt in range(tries):
            must_mislead = misleads and attempt < _CORES_TO_MISLEAD
            # A smaller core has stronger effects, which more often outlast the relays.
            core = _random_problem(rng, slot, max(4, _CORE - attempt), tries // 4)
            for _ in range(_STRETCHES if core and is_fair(core, must_mislead) else 0):
                large = core and stretched(rng, core, self.size)
                if large and is_fair(large, must_mislead):
                    return large
        return None


def _random_problem(rng: Random, slot: Slot, size: int, tries: int) -> Problem | None:
    graphs = [partial(kind, size=size) for kind in (classic_graph, random_graph)]
    return draw(rng, slot, graphs, _MOST_ROWS, tries)


def stretched(rng: Random, core: Problem, size: int) -> Problem | None:
    """A large problem from a small one, whose edges are turned into paths of relays.

    A relay mostly copies, or mostly negates, the node before it, so each must be read to get the
    sign. In a large random graph, effects would fade and most nodes could be ignored. Relays also
    keep the graph narrow, so that variable elimination stays quick. None if the result has no
    exact numbers, or does not keep the verdict of `core`.
    """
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
    large, latent = Dag.of((f"V{n}" for n in range(len(graph.tables))), graph.edges), graph.latent
    monotone = core.monotone and (place[core.monotone[0]], place[core.monotone[1]])
    if rows_needed(large, latent) > _MOST_ROWS:
        return None
    if not (fit := fitted(Model(large, graph.tables), latent, [monotone])):
        return None
    model, percents = fit
    rival = None
    if core.rival:
        changed = dict(zip(place, core.rival.p, strict=True))
        tables = [changed.get(node, table) for node, table in enumerate(model.p)]
        flipped = frozenset((place[node], row) for node, row in core.rival.flipped)
        if not (fit := fitted(Model(large, tables, flipped), latent, [monotone], percents)):
            return None
        rival = fit[0]
        if abs(value(rival, question) - value(model, question)) <= SPREAD:
            return None
    elif asked.query != "counterfactual" and not estimand(large, latent, question, monotone):
        return None
    return Problem(core.family, model, latent, percents, question, monotone, rival)


class _Growing:
    """A model to which nodes are added in causal order."""

    def __init__(self, rng: Random, query: str) -> None:
        self._rng, self._has_noise = rng, query != "counterfactual"
        # Our formulas for a mediator's effects allow no hidden cause of two relays.
        self._hidden_share = 0 if query in ("cde", "nde", "nie") else 0.6
        self.edges: list[tuple[str, str]] = []
        self.tables: list[list[float]] = []
        self.latent = 0

    def add(self, parents: Sequence[int], table: Iterable[float], is_latent: bool = False) -> int:
        node = len(self.tables)
        self.edges += [(f"V{parent}", f"V{node}") for parent in parents]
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
