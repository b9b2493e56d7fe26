"""Formulas for P(y | do(x)) in terms of the observed distribution."""

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.dag import Dag, members
from causalsweep.graphs.algorithms.formulas.tree import (
    Formula,
    Probability,
    Product,
    Term,
    Terms,
    p,
    times,
    written,
)
from causalsweep.graphs.algorithms.identification import Projection

MOST_TERMS = 2000
"""The ID algorithm's formulas can grow exponentially with the graph."""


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
    return written(formula, query.dag.names, taken=terms(query.dag, query.ends))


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
                parts.append(p(terms(dag, 1 << node), terms(dag, _blanket(graph, node, so_far))))
            elif district >> node & 1:
                later, own = terms(dag, scope & ~so_far), terms(dag, 1 << node)
                parts.append(_summed(later, factor) / _summed(later | own, factor))
        factor, scope = _summed(terms(dag, district & ~kept), times(*parts)), kept
    return factor


def _blanket(graph: Projection, node: int, so_far: int) -> int:
    """The earlier nodes that make `node` independent of all other earlier ones."""
    district = blanket = graph.district(1 << node, so_far)
    for member in members(district):
        blanket |= graph.parents[member]
    return blanket & ~(1 << node)


def _summed(over: Terms, product: Product) -> Product:
    """The sum of a product, less the factors that sum to 1 or can stand outside it."""
    for index in sorted(over):
        others = Product(tuple(part for part in product.parts if index not in part[0].free))
        match [part for part in product.parts if index in part[0].free]:
            case [(Probability(event=event), 1)] if event == {index}:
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
