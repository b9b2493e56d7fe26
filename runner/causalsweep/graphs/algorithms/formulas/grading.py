"""Grades a formula by its value: against P(y | do(x)) in every model, or in one model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.causal_model import Model
from causalsweep.graphs.algorithms.formula_tree import Formula, Symbols, UnknownName, Unreadable
from causalsweep.graphs.algorithms.formulas.parsing import DO, parse
from causalsweep.graphs.algorithms.identification import Projection

Fault = Literal[
    "do_operator",
    "unknown_name",
    "latent_node",
    "two_values",
    "division_by_zero",
    "free_symbol",
    "wrong_value",
]


class FormulaLimits(NamedTuple):
    length: int
    """In characters."""
    cost: int
    """In operations on table cells."""


REPLY_LIMITS = FormulaLimits(8000, 10_000_000)
"""Replies are graded between calls, so each may take only about a tenth of a second."""


@dataclass(frozen=True, slots=True)
class Grade:
    fault: Fault | None
    """None if the formula is right."""
    value: str
    """Equal for formulas of equal value. Those without a value are equal only if written alike."""
    name: str = ""
    """The name that is at fault, if one is."""


@lru_cache(maxsize=1024)
def grade(query: Query, text: str, limits: FormulaLimits = REPLY_LIMITS) -> Grade:
    """Raises `Unreadable`, before any arithmetic, if the text is no formula or past the limits."""
    from causalsweep.graphs.algorithms.formulas.evaluating import evaluate  # loads numpy

    names = query.dag.names
    formula, spelling = _parsed(text, names, limits), "".join(text.split())
    if DO in formula.terms:
        return Grade("do_operator", spelling)
    try:
        symbols = Symbols(names, formula.terms, x=query.x, y=query.y)
        for fault, node in _misused(formula, symbols, query.latent):
            return Grade(fault, spelling, names[node])
        value = evaluate(query, formula, symbols, limits.cost)
    except UnknownName as unknown:
        return Grade("unknown_name", spelling, str(unknown))
    except ZeroDivisionError:
        return Grade("division_by_zero", spelling)
    # A model whose latent nodes have few states could fit a formula that others don't.
    if value.is_effect and not Projection.of(query).hedge():
        return Grade(None, "effect")
    if value.depends_on:
        return Grade("free_symbol", value.digest, names[value.depends_on[0].node])
    return Grade("wrong_value", value.digest)


def formula_value(text: str, model: Model, latent: int) -> float:
    """The value of a formula such as `sum_{Z} P(Y=1 | X=1, Z) P(Z)`, in a binary model.

    Raises `ValueError` if it is no formula in the observed variables, or is past the limits.
    """
    from causalsweep.graphs.algorithms.formulas.evaluating import evaluate_on  # loads numpy

    formula = _parsed(text, model.dag.names, REPLY_LIMITS)
    symbols = Symbols(model.dag.names, formula.terms)
    if DO in formula.terms or any(_misused(formula, symbols, latent)):
        raise ValueError("not a formula in the observed distribution")
    return evaluate_on(model, formula, symbols, REPLY_LIMITS.cost)


def _parsed(text: str, names: Sequence[str], limits: FormulaLimits) -> Formula:
    if len(text) > limits.length:
        raise Unreadable(f"it is longer than {limits.length:,} characters")
    return parse(text, names)


def _misused(formula: Formula, symbols: Symbols, latent: int) -> Iterator[tuple[Fault, int]]:
    """The latent nodes, and then those that have two values within one probability."""
    yield from (("latent_node", node) for node, _ in symbols.of.values() if latent >> node & 1)
    for one in formula.probabilities:
        nodes = sorted(symbol.node for symbol in {symbols.of[term] for term in one.terms})
        yield from (("two_values", a) for a, b in pairwise(nodes) if a == b)
