"""The queries: their values in a model, and formulas for them in the observed distribution."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import fsum

from causalsweep.graphs.algorithms import formula_tree as tree
from causalsweep.graphs.algorithms.causal_model import AS_IN_FIRST, Model, Values, values_in
from causalsweep.graphs.algorithms.dag import Dag, Query, members, reach
from causalsweep.graphs.algorithms.formula_tree import Formula, Term, Terms, times, written
from causalsweep.graphs.algorithms.identification import adjusted, front_door, terms

RUNGS = {
    **dict.fromkeys(("marginal", "conditional", "correlation", "explaining_away"), 1),
    **dict.fromkeys(("ate", "late", "cde", "collider_bias"), 2),
    **dict.fromkeys(("ett", "nde", "nie", "pn", "ps", "pns", "counterfactual"), 3),
}

MISTAKES = {
    "unsound": "It gives a number, but the story does not determine one",
    "gave_up": "It gives no number, but the story determines one",
    "conditioning": "It is the associational answer, which conditions where it should intervene",
    "total_effect": "It is the average total effect on all units",
    "other_query": "It is the value of a related query",
    "wrong_sign": "It has the right size but the wrong sign",
    "complement": "It is the probability of the opposite event",
    "percent": "It is the right number in percent, with no percent sign",
    "other": "The number matches no common mistake",
}

Monotone = tuple[int, int] | None
"""A cause, and an effect that it never prevents."""


@dataclass(frozen=True)
class Question:
    query: str
    x: int
    y: int
    others: Sequence[int] = ()
    """The collider, the instrument or the mediators."""
    given: Values = field(default_factory=dict)
    """What is known of the units."""
    level: int = 0
    """What `cde` holds the mediator at, or what `counterfactual` sets X to."""

    @property
    def needs_monotone(self) -> Monotone:
        """The cause and the effect that the query needs to be monotone."""
        if self.query == "late":
            return self.others[0], self.x
        return (self.x, self.y) if self.query in ("pn", "ps", "pns") else None


def value(model: Model, question: Question) -> float:
    """The query's value in the full model, whatever a story hides of it."""
    x, y, others = question.x, question.y, question.others
    chance = model.probability
    copied = dict.fromkeys(others, AS_IN_FIRST)
    match question.query:
        case "marginal" | "conditional":
            return chance({y: 1}, question.given)
        case "correlation":
            return _contrast(model, x, y, {})
        case "explaining_away":
            return chance({y: 1}, {x: 1, others[0]: 1}) - chance({y: 1}, {others[0]: 1})
        case "ate":
            return _effect(model, x, y, {})
        case "cde":
            return _effect(model, x, y, dict.fromkeys(others, question.level))
        case "collider_bias":
            return _contrast(model, x, y, {others[0]: 1}) - _effect(model, x, y, {})
        case "late":
            z = others[0]
            joint = model.worlds([x, y], {z: 0}, {z: 1}, {x: 0}, {x: 1})
            return _mean(
                joint,
                lambda states: (states[3] >> y & 1) - (states[2] >> y & 1),
                lambda states: (states[1] & ~states[0]) >> x & 1,
            )
        case "ett":
            return chance({y: 1}, {x: 1}) - _had(model, y, {x: 0}, {x: 1})
        case "nde":
            return model.under(y, {x: 0}, {x: 1, **copied}) - model.under(y, {x: 0})
        case "nie":
            return model.under(y, {x: 1}, {x: 0, **copied}) - model.under(y, {x: 0})
        case "pn":
            return 1 - _had(model, y, {x: 0}, {x: 1, y: 1})
        case "ps":
            return _had(model, y, {x: 1}, {x: 0, y: 0})
        case "pns":
            joint = model.worlds([y], {x: 0}, {x: 1})
            return fsum(weight for (off, on), weight in joint.items() if (on & ~off) >> y & 1)
    return _had(model, y, {x: question.level}, question.given)


def associational(model: Model, question: Question) -> float:
    """The answer of someone who conditions where they should intervene."""
    x, y, others = question.x, question.y, question.others
    if RUNGS[question.query] == 1:
        return value(model, question)
    correlation = _contrast(model, x, y, {})
    match question.query:
        case "cde":
            return _contrast(model, x, y, dict.fromkeys(others, question.level))
        case "collider_bias":
            return _contrast(model, x, y, {others[0]: 1}) - correlation
        case "pn":
            return correlation / model.probability({y: 1}, {x: 1})
        case "ps":
            return correlation / model.probability({y: 0}, {x: 0})
        case "counterfactual":
            return model.probability({y: 1}, {x: question.level})
    return correlation


def _contrast(model: Model, x: int, y: int, given: Values) -> float:
    with_x, without = (model.probability({y: 1}, {**given, x: level}) for level in (1, 0))
    return with_x - without


def _effect(model: Model, x: int, y: int, held: Values) -> float:
    return model.under(y, {**held, x: 1}) - model.under(y, {**held, x: 0})


def _had(model: Model, y: int, setting: Values, given: Values) -> float:
    """P(Y = 1 had `setting` been made), among the units that in fact have `given`."""
    return _mean(
        model.worlds([y, *given], {}, setting),
        lambda states: states[1] >> y & 1,
        lambda states: all(states[0] >> node & 1 == seen for node, seen in given.items()),
    )


def _mean(
    joint: dict[tuple[int, ...], float],
    of: Callable[[tuple[int, ...]], int],
    among: Callable[[tuple[int, ...]], int],
) -> float:
    kept = {states: weight for states, weight in joint.items() if among(states)}
    return fsum(of(states) * weight for states, weight in kept.items()) / fsum(kept.values())


class _NoRule(Exception):
    pass


def estimand(dag: Dag, latent: int, question: Question, monotone: Monotone) -> str | None:
    """A formula, if a rule gives one.

    That of `counterfactual` depends on the tables, and comes from `counterfactual_estimand`.
    """
    if question.needs_monotone not in (None, monotone):
        return None
    try:
        return written(_Rules(dag, latent, question.x, question.y).formula(question), dag.names)
    except _NoRule:
        return None


def counterfactual_estimand(model: Model, question: Question) -> str:
    """In a deterministic model: the chance of the roots' values that lead to the outcome."""
    dag, x, y = model.dag, question.x, question.y
    roots = [n for n in members(ancestors_avoiding(dag, y, 1 << x)) if not dag.parents[n]]
    settings = (values_in(roots, row) for row in range(1 << len(roots)))
    possible = (s for s in settings if {**s, **question.given} == {**question.given, **s})
    leading = (s for s in possible if model.under(y, {**s, x: question.level}) > 0.5)
    rules = _Rules(dag, 0, x, y)
    chances = ((rules.p(s, question.given) if s else times(), 1) for s in leading)
    return written(tree.Addition(tuple(chances)), dag.names)


def ancestors_avoiding(dag: Dag, node: int, cut: int) -> int:
    """The node, and those with a directed path to it that avoids `cut`."""
    return reach([parents & ~cut for parents in dag.parents], 1 << node)


@dataclass(frozen=True)
class _Rules:
    """Each is a theorem on the graph, so a formula shows that a story determines its answer.

    The rules are not complete: that there is no formula shows nothing.
    """

    dag: Dag
    latent: int
    x: int
    y: int

    def formula(self, question: Question) -> Formula:
        x, y, p, do = self.x, self.y, self.p, self.do
        other = question.others[0] if question.others else -1
        match question.query:
            case "correlation":
                return self.contrast(y, x, {})
            case "explaining_away":
                return p({y: 1}, {x: 1, other: 1}) - p({y: 1}, {other: 1})
            case "ate" | "pns":
                return do(1) - do(0)
            case "collider_bias":
                return self.contrast(y, x, {other: 1}) - (do(1) - do(0))
            case "late":  # Imbens and Angrist, 1994
                is_random = self.is_adjusted(other, x) and self.is_adjusted(other, y)
                if not (is_random and self.intercepts(x, other)):
                    raise _NoRule
                return self.contrast(y, other, {}) / self.contrast(x, other, {})
            case "cde":  # the truncated factorization
                nodes = list(members(ancestors_avoiding(self.dag, y, 1 << x | 1 << other)))
                on, off = ({n: {x: at, other: question.level} for n in nodes} for at in (1, 0))
                return self.product(on) - self.product(off)
            case "nde":
                return self.natural(other, 1, 0) - self.natural(other, 0, 0)
            case "nie":
                return self.natural(other, 0, 1) - self.natural(other, 0, 0)
            case "ett":  # X is binary, so all of the change under do(X = 0) is in the treated
                return (p({y: 1}) - do(0)) / p({x: 1})
            case "pn":  # this and the next are from Tian and Pearl, 2000
                return (p({y: 1}) - do(0)) / p({x: 1, y: 1})
            case "ps":
                return (do(1) - p({y: 1})) / p({x: 0, y: 0})
        return p({y: 1}, question.given)

    def stated(self, values: Values) -> Terms:
        return Terms(Term(str(level), "", self.dag.names[node]) for node, level in values.items())

    def p(self, event: Values, given: Values | None = None) -> Formula:
        return tree.p(self.stated(event), self.stated(given or {}))

    def contrast(self, effect: int, cause: int, given: Values) -> Formula:
        return self.p({effect: 1}, {cause: 1, **given}) - self.p({effect: 1}, {cause: 0, **given})

    def is_adjusted(self, cause: int, effect: int, by: int = 0) -> bool:
        return Query(self.dag, cause, effect, self.latent).is_valid(by)

    def intercepts(self, node: int, cause: int) -> bool:
        """Whether every directed path from `cause` to Y goes through `node`."""
        return not ancestors_avoiding(self.dag, self.y, 1 << node) >> cause & 1

    def do(self, level: int) -> Formula:
        """P(Y = 1 | do(X = level)), by adjustment or the front door."""
        dag, x, y = self.dag, self.x, self.y
        query, ends = Query(dag, x, y, self.latent), (self.stated({x: level}), self.stated({y: 1}))
        if (z := query.minimal()) is not None:
            return adjusted(*ends, terms(dag, z))
        for m in members(query.causal() & ~(self.latent | 1 << y)):
            if self.intercepts(m, x) and self.is_adjusted(x, m) and self.is_adjusted(m, y, 1 << x):
                return front_door(*ends, terms(dag, 1 << m), terms(dag, 1 << x))
        raise _NoRule

    def natural(self, m: int, direct: int, mediated: int) -> Formula:
        """P(Y(direct, M(mediated)) = 1), by the edge g-formula (Shpitser, 2013)."""
        x = self.x
        of_y = ancestors_avoiding(self.dag, self.y, 1 << x | 1 << m)
        of_m = ancestors_avoiding(self.dag, m, 1 << x)
        if of_y & of_m & self.dag.descendants(1 << x):  # X causes a confounder of M and Y
            raise _NoRule
        nodes = members(of_y | of_m)
        return self.product({n: {x: mediated if of_m >> n & 1 else direct} for n in nodes})

    def product(self, settings: Mapping[int, Values]) -> Formula:
        """P(Y = 1), if each of these nodes sees its own setting of the others."""
        dag, factors, summed = self.dag, [], 0
        for node, setting in settings.items():
            if self.latent >> node & 1:
                continue
            for hidden in members(dag.parents[node] & self.latent):
                # Otherwise the node's mechanism can't be read from its observed parents.
                if dag.parents[hidden] or dag.children[hidden] & ~dag.descendants(1 << node):
                    raise _NoRule
            parents = dag.parents[node] & ~self.latent
            held = {parent: level for parent, level in setting.items() if parents >> parent & 1}
            free = terms(dag, parents & ~sum(1 << parent for parent in held))
            event = self.stated({node: 1}) if node == self.y else terms(dag, 1 << node)
            factors.append(tree.p(event, self.stated(held) | free))
            summed |= (node != self.y) << node
        return times(*factors, over=terms(dag, summed))
