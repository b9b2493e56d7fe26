"""The `[identification]` table as pools of seeded, balanced questions, and their baselines."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import cycle, pairwise, product
from math import prod
from random import Random
from typing import Any, Literal

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.dag import Dag, Query, joined, members, pick, shuffled, some
from causalsweep.graphs.algorithms.formula_tree import Unreadable
from causalsweep.graphs.algorithms.formulas.grading import REPLY_LIMITS, FormulaLimits, grade
from causalsweep.graphs.algorithms.identification import (
    Projection,
    Stratum,
    adjustment_formula,
    district_formula,
    estimand,
    front_door_formula,
    stratum_of,
)
from causalsweep.task_api.layout import Row
from causalsweep.tasks.graph_series import QueryPool, QuerySettings, marked_ends
from causalsweep.tasks.graph_task import short_hash
from causalsweep.tasks.identification.case import SLOW_FROM, Answer, IdentificationCase

MIN_RANDOM, MAX_RANDOM = 4, 40
MAX_OBSERVED, MAX_NODES = 20, 40

Link = Literal["direct", "chain", "none"]
"""How hidden causes join X to its children among Y's ancestors."""

ROTATION: tuple[tuple[Stratum, Link], ...] = (
    ("front_door", "none"),
    ("not_identifiable", "chain"),
    ("general", "none"),
    ("adjustment", "none"),
    ("general", "chain"),
    ("not_identifiable", "chain"),
    ("front_door", "none"),
    ("unconfounded", "none"),
    ("general", "chain"),
    ("not_identifiable", "direct"),
    ("general", "none"),
    ("adjustment", "none"),
    ("front_door", "none"),
    ("not_identifiable", "chain"),
    ("general", "chain"),
    ("no_effect", "none"),
    ("front_door", "none"),
    ("not_identifiable", "chain"),
    ("general", "none"),
    ("adjustment", "none"),
)
"""A direct link always rules identification out, so it is rare. A chain occurs on both sides."""

_SMALL = 12
"""Up to this size, plain rejection is quick and every formula is easy to grade."""
_LONGEST_STEP = _SMALL - 1
"""How far on in the causal order a node's first child may be, so that paths grow with the size."""
_WITH_ROOM = FormulaLimits(REPLY_LIMITS.length // 3, REPLY_LIMITS.cost // 3)
_MOST_SYMBOLS = REPLY_LIMITS.length // 8


class IdentificationPool(QueryPool[IdentificationCase, QuerySettings]):
    slow_from = SLOW_FROM
    counts_latent = False

    def check(self) -> None:
        if self.source is None:
            if not MIN_RANDOM <= self.size <= MAX_RANDOM:
                sizes = f"{MIN_RANDOM} to {MAX_RANDOM}"
                raise InputError(f"a random graph has {sizes} observed nodes. Change `sizes`.")
            return
        network = self.source.network
        if self.size > MAX_OBSERVED or len(network.nodes) > MAX_NODES:
            raise InputError(
                f"it has {len(network.nodes):,} nodes, of which {self.size:,} are observed. "
                f"Formulas are graded on up to {MAX_NODES} nodes, of which {MAX_OBSERVED} may be "
                "observed. Use `cut_to`, or a smaller graph."
            )
        self.check_pairs(network)
        for query in self._queries[: len(self)]:
            try:  # so that no call is paid for where the right answer would be `unparsed`
                if formula := estimand(query):
                    grade(query, formula)
            except Unreadable as error:
                raise InputError(
                    f"the formula for the effect of {query.dag.names[query.x]!r} on "
                    f"{query.dag.names[query.y]!r} can't be graded: {error}. Use `cut_to`."
                ) from None

    @cached_property
    def pairs(self) -> int:
        return len(self._queries)

    def case(self, index: int, view: Row) -> IdentificationCase:
        seed = f"{self.context.seed}/identification/{self.name}/{self.size}"
        real = self._queries[index] if self.source else random_query(seed, self.size, index)
        case_id = short_hash((real.dag.names, real.dag.children, real.x, real.y, real.latent))
        return IdentificationCase(**self.shown(real, view, f"{seed}/{index}"), case_id=case_id)

    def baselines(self, case: IdentificationCase) -> dict[str, Any]:
        return baselines(case)

    def grade_ahead(self, case: IdentificationCase, answers: Row) -> None:
        for formula in filter(None, answers.values()):
            with suppress(Unreadable):
                grade(case.query, formula)

    @cached_property
    def _queries(self) -> list[Query]:
        """Every question that the marks allow. When a stratum runs out, the others go on."""
        assert self.source
        dag, latent, treatments, outcomes = marked_ends(self.source.network)
        pairs = [(x, y) for x, y in product(members(treatments), members(outcomes)) if x != y]
        waiting: dict[Stratum, list[Query]] = {stratum: [] for stratum, _ in ROTATION}
        for x, y in some(Random(f"{self.context.seed}/identification/pairs"), pairs):
            waiting[stratum_of(query := Query(dag, x, y, latent))].append(query)
        turns: Iterator[list[Query]] = cycle(waiting[stratum] for stratum, _ in ROTATION)
        return [next(filter(None, turns)).pop() for _ in pairs]


def baselines(case: IdentificationCase) -> dict[str, Answer]:
    query, graph = case.query, Projection.of(case.query)
    is_easy = case.stratum in ("no_effect", "unconfounded", "adjustment")
    by_parents = adjustment_formula(query, query.dag.parents[query.x] & ~query.latent & ~query.ends)
    # This rule looks at the hidden causes of X and of its children, and follows no path.
    by_neighbours: Answer = by_parents
    children = query.dag.children[query.x] & graph.observed
    if children >> query.y & 1 or any(graph.confounded[v] & children for v in (query.x, query.y)):
        by_neighbours = None
    elif children and graph.confounded[query.x] >> query.y & 1:
        by_neighbours = front_door_formula(query, children)
    return {
        "conditional": adjustment_formula(query, 0),
        "parents_of_treatment": by_parents,
        "never_identifiable": None,
        "adjustment_or_none": case.true_answer if is_easy else None,
        "neighbours_rule": by_neighbours,
    }


def random_query(seed: str, size: int, index: int) -> Query:
    """Case `index` on `size` observed nodes, by rejection. It depends on no other case."""
    rng = Random(f"{seed}/{index}")
    stratum, link = ROTATION[index % len(ROTATION)]
    # Fixed before any rejection, so that the number of latent nodes says nothing of the stratum.
    fewest, most = max(2, size // 3), (size + 1) // 2
    latents = fewest + _below(rng, most - fewest + 1)
    while True:
        query = _proposal(rng, size, latents, stratum != "no_effect", link)
        if _link(query) == link and stratum_of(query) == stratum and _is_short(query):
            query = _renumbered(query, rng)
            if size <= _SMALL or _has_room(query):
                return query


def _below(rng: Random, bound: int) -> int:
    return int(rng.random() * bound)


def _proposal(rng: Random, size: int, latents: int, has_effect: bool, link: Link) -> Query:
    """Nodes in causal order with Y last, and then latent nodes with two children each."""
    x, y = _below(rng, min(size - 1, size // 2 + 5)), size - 1
    parents, children = [0] * (size + latents), [0] * (size + latents)

    def join(source: int, target: int) -> None:
        parents[target] |= 1 << source
        children[source] |= 1 << target

    for source in range(y):
        # Most nodes get a child, and so are ancestors of Y and bear on the answer.
        if rng.random() < 0.9 or (source == x and has_effect):
            join(source, source + 1 + _below(rng, min(y - source, _LONGEST_STEP)))
    for _ in range(size // 2):
        first, second = _below(rng, size), _below(rng, size)
        if first != second:
            join(min(first, second), max(first, second))
    # In a large graph, a chain that leaves the effect identifiable hardly ever arises by chance.
    planted = _chain(rng, x, children[x], size) if link == "chain" and size > _SMALL else []
    for hidden in range(size, size + latents):
        # Effects that adjustment can't identify are rare unless X and Y have hidden causes.
        first = (x, y)[hidden - size] if hidden < size + 2 else _below(rng, size)
        pair = planted.pop() if planted and hidden != size + 1 else 1 << first
        while pair.bit_count() < 2 or pair in children[size:]:
            first = _below(rng, size) if pair.bit_count() == 2 else first
            pair = 1 << first | 1 << _below(rng, size)
        for node in members(pair):
            join(hidden, node)
    dag = Dag(("",) * len(parents), tuple(parents), tuple(children))
    return Query(dag, x, y, (1 << latents) - 1 << size)


def _chain(rng: Random, x: int, children: int, size: int) -> list[int]:
    """The pairs of a chain from one of X's `children` to X, through a node before X."""
    between = (_below(rng, size) for _ in range(size // _SMALL))
    stops = dict.fromkeys([pick(rng, list(members(children))), *between, _below(rng, x), x])
    return [1 << first | 1 << second for first, second in pairwise(stops)]


def _link(query: Query) -> Link:
    graph = Projection.of(query)
    ancestors = graph.outcome_ancestors()
    children = query.dag.children[query.x] & ancestors
    if children & graph.confounded[query.x]:
        return "direct"
    return "chain" if children & graph.district(1 << query.x, ancestors) else "none"


def _is_short(query: Query) -> bool:
    """Each further round of narrowing multiplies the length of a formula that is not simplified."""
    graph = Projection.of(query)
    targets = graph.districts(graph.ancestors_avoiding_treatment())
    return bool(graph.hedge()) or all(len(list(graph.narrowing(c))) <= 2 for c in targets)


def _has_room(query: Query) -> bool:
    """Whether the usual right formulas are so far within the limits that other forms fit too."""
    graph, canonical = Projection.of(query), query.canonical()
    if graph.hedge():
        return True
    symbols = 0  # about how many names the prompt's procedure writes, with no simplifying
    for target in graph.districts(graph.ancestors_avoiding_treatment()):
        first, *later = (district for district, _ in graph.narrowing(target))
        named = (first | joined(graph.parents, first)).bit_count()
        symbols += first.bit_count() * (named // 2 + 3) * prod(2 * d.bit_count() for d in later)
    if symbols > _MOST_SYMBOLS:
        return False
    formulas = [district_formula(query), adjustment_formula(query, canonical) if canonical else ""]
    try:
        return not any(grade(query, text, _WITH_ROOM).fault for text in formulas if text)
    except Unreadable:
        return False


def _renumbered(query: Query, rng: Random) -> Query:
    """Named `X0`, `X1`, ... and `U0`, `U1`, ... at random, so that names hide the order."""
    latents = query.latent.bit_count()
    size = len(query.dag.names) - latents
    names = [f"X{at}" for at in shuffled(rng, size)] + [f"U{at}" for at in shuffled(rng, latents)]
    edges = Dag(tuple(names), query.dag.parents, query.dag.children).edges()
    listed = [f"X{at}" for at in range(size)] + [f"U{at}" for at in range(latents)]
    return Query.of(Dag.of(listed, edges), names[query.x], names[query.y], tuple(names[size:]))
