"""The queries, and their values in a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import fsum

from causalsweep.graphs.algorithms.causal_model import AS_IN_FIRST, Model, Values

RUNGS = {
    **dict.fromkeys(("marginal", "conditional", "correlation", "explaining_away"), 1),
    **dict.fromkeys(("ate", "late", "cde", "collider_bias"), 2),
    **dict.fromkeys(("ett", "nde", "nie", "pn", "ps", "pns", "counterfactual"), 3),
}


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
    def needs_monotone(self) -> tuple[int, int] | None:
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
