"""Whether an effect is identifiable, and by what formula (Tian and Pearl, 2002; Tian, 2002)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms import formula_tree as tree
from causalsweep.graphs.algorithms.dag import Dag, Query, joined, members, reach
from causalsweep.graphs.algorithms.formula_tree import Formula, Product, Term, Terms, p, times

Stratum = Literal[
    "no_effect", "unconfounded", "adjustment", "front_door", "general", "not_identifiable"
]

MOST_TERMS = 2000
"""The ID algorithm's formulas can grow exponentially with the graph."""


@dataclass(frozen=True, slots=True)
class Projection:
    """The latent projection of a query's graph. Every set of nodes is a bit mask."""

    x: int
    y: int
    observed: int
    parents: Sequence[int]
    """The observed nodes with a directed path to each node whose inner nodes are all latent."""
    confounded: Sequence[int]
    """The observed nodes that share a hidden cause with each node."""

    @classmethod
    def of(cls, query: Query) -> "Projection":
        dag, latent = query.dag, query.latent
        size = len(dag.names)
        onward = [dag.children[node] if latent >> node & 1 else 0 for node in range(size)]
        parents, confounded = list(dag.parents), [0] * size
        for hidden in members(latent):
            affected = reach(onward, 1 << hidden) & ~latent
            for node in members(affected):
                parents[node] |= dag.parents[hidden]
                confounded[node] |= affected
        observed = (1 << size) - 1 & ~latent
        return cls(query.x, query.y, observed, [mask & observed for mask in parents], confounded)

    def ancestors(self, nodes: int, within: int) -> int:
        """`nodes`, and those with a directed path to them that stays `within`."""
        return reach([mask & within for mask in self.parents], nodes)

    def district(self, nodes: int, within: int) -> int:
        """`nodes`, and those joined to them by a chain of hidden causes that stays `within`."""
        return reach([mask & within for mask in self.confounded], nodes)

    def districts(self, within: int) -> Iterator[int]:
        while within:
            district = self.district(within & -within, within)
            yield district
            within &= ~district

    def outcome_ancestors(self) -> int:
        """Y and its observed ancestors. No other node bears on the effect."""
        return self.ancestors(1 << self.y, self.observed)

    def ancestors_avoiding_treatment(self) -> int:
        """Y and the observed nodes with a directed path to it that avoids X."""
        return self.ancestors(1 << self.y, self.observed & ~(1 << self.x))

    def narrowing(self, target: int) -> Iterator[tuple[int, int]]:
        """Ever smaller districts around `target`, each with the ancestors of `target` within it.

        The last ancestors are `target` itself if, and only if, its factor is identifiable.
        """
        kept = self.outcome_ancestors()
        while True:
            district = self.district(target, kept)
            kept = self.ancestors(target, district)
            yield district, kept
            if kept in (target, district):
                return

    def hedge(self) -> tuple[int, int] | None:
        """A district whose factor is not identifiable, and the one where narrowing stops."""
        for target in self.districts(self.ancestors_avoiding_treatment()):
            *_, (_, kept) = self.narrowing(target)
            if kept != target:
                return target, kept
        return None


def stratum_of(query: Query) -> Stratum:
    """The simplest way in which the effect is identified."""
    if not query.causal():
        return "no_effect"
    if query.separates(0):
        return "unconfounded"
    if query.canonical() is not None:
        return "adjustment"
    if Projection.of(query).hedge():
        return "not_identifiable"
    return "front_door" if front_door_set(query) else "general"


def front_door_set(query: Query) -> int:
    """The largest set that meets Pearl's front-door criterion, or 0 if none does."""
    dag, x = query.dag, 1 << query.x
    found = (1 << len(dag.names)) - 1 & ~(query.ends | query.latent | _connected(dag, x, 0, x))
    # Dropping a node restores its edges, which closes no path. So a dropped node is in no such set.
    while opened := found & _connected(dag, 1 << query.y, x, found):
        found &= ~opened
    bypassing = reach([mask & ~found for mask in dag.children], x)
    return 0 if bypassing >> query.y & 1 else found


def _connected(dag: Dag, start: int, given: int, cut: int) -> int:
    """The nodes d-connected to `start` given `given`, once the edges out of `cut` are deleted."""
    rising, falling, risen, fallen = start, 0, 0, 0
    while rising | falling:
        risen, fallen = risen | rising, fallen | falling
        to_parents, to_children = rising & ~given | falling & given, (rising | falling) & ~given
        rising = joined(dag.parents, to_parents) & ~cut & ~risen
        falling = joined(dag.children, to_children & ~cut) & ~fallen
    return risen | fallen


def estimand(query: Query) -> str | None:
    """A formula for the effect, by adjustment where that is valid. None if there is none."""
    if not query.causal():
        return _text(query, p(terms(query.dag, 1 << query.y)))
    if (z := query.minimal()) is not None:
        return adjustment_formula(query, z)
    return district_formula(query)


def district_formula(query: Query) -> str | None:
    """The ID algorithm's formula, simplified. None if there is none."""
    graph, dag = Projection.of(query), query.dag
    if graph.hedge():
        return None
    kept = graph.ancestors_avoiding_treatment()
    factors = (_district_factor(query, district) for district in graph.districts(kept))
    effect = _summed(terms(dag, kept & ~query.ends), times(*factors))
    # Such a node has no bearing on the value. Averaging over it leaves only X and Y free.
    if idle := effect.free - terms(dag, query.ends):
        effect = _summed(idle, times(p(idle), effect))
    return _text(query, effect)


def adjustment_formula(query: Query, z: int) -> str:
    """The formula that adjusts for `z`, whether or not that is valid."""
    return _text(query, adjusted(*(terms(query.dag, m) for m in (1 << query.x, 1 << query.y, z))))


def front_door_formula(query: Query, mediators: int) -> str:
    """The front-door formula through `mediators`, whether or not that is valid."""
    x, y, m = (terms(query.dag, mask) for mask in (1 << query.x, 1 << query.y, mediators))
    return _text(query, front_door(x, y, m, x))


def factor_formula(query: Query, district: int) -> str:
    """The formula for one identifiable district of the ancestors of Y that avoid X."""
    return _text(query, _district_factor(query, district))


def terms(dag: Dag, nodes: int) -> Terms:
    return Terms(map(Term, dag.named(nodes)))


def adjusted(x: Terms, y: Terms, z: Terms) -> Formula:
    return times(p(y, x | z), p(z), over=z) if z else p(y, x)


def front_door(x: Terms, y: Terms, mediators: Terms, any_x: Terms) -> Formula:
    return times(p(mediators, x), adjusted(mediators, y, any_x), over=mediators)


def _text(query: Query, formula: Formula) -> str:
    return tree.written(formula, query.dag.names, taken=terms(query.dag, query.ends))


def _district_factor(query: Query, target: int) -> Product:
    """Q[target], the distribution of `target` when every other observed node is set."""
    graph, dag = Projection.of(query), query.dag
    order = sorted(
        members(graph.outcome_ancestors()), key=lambda v: dag.ancestors(1 << v).bit_count()
    )
    factor, scope = times(), 0
    for district, kept in graph.narrowing(target):
        parts: list[Formula] = []
        so_far = 0
        for node in order:
            so_far |= 1 << node
            if district >> node & 1 and not scope:
                # These earlier nodes make it independent of all other earlier ones.
                near = graph.district(1 << node, so_far)
                blanket = (near | joined(graph.parents, near)) & ~(1 << node)
                parts.append(p(terms(dag, 1 << node), terms(dag, blanket)))
            elif district >> node & 1:
                later, own = terms(dag, scope & ~so_far), terms(dag, 1 << node)
                parts.append(_summed(later, factor) / _summed(later | own, factor))
        factor, scope = _summed(terms(dag, district & ~kept), times(*parts)), kept
    return factor


def _summed(over: Terms, product: Product) -> Product:
    """The sum of a product, less the factors that sum to 1 or can stand outside it."""
    for index in sorted(over):
        others = Product(tuple(part for part in product.parts if index not in part[0].free))
        match [part for part in product.parts if index in part[0].free]:
            case [(tree.Probability(event=event), 1)] if event == {index}:
                return _summed(over - {index}, others)
            case [(Product(over=inner, parts=body), 1)]:
                rest = _summed(inner | {index}, Product(body))
                return _summed(over - {index}, times(others, rest))
    if not over:
        return product
    inside = Product(tuple(part for part in product.parts if part[0].free & over), over)
    if len(inside.probabilities) > MOST_TERMS:
        raise InputError(
            f"the effect is identifiable, but its formula has over {MOST_TERMS:,} terms. "
            "Use a smaller part of the graph."
        )
    return Product((*(part for part in product.parts if not part[0].free & over), (inside, 1)))
