"""The value of a formula, by variable elimination: on a random model, or on a given one."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.causal_model import Model
from causalsweep.graphs.algorithms.dag import Dag, joined, members, reach
from causalsweep.graphs.algorithms.formulas import tree
from causalsweep.graphs.algorithms.formulas.symbols import Symbol, Symbols
from causalsweep.graphs.algorithms.formulas.tables import Factor, Plan


class Value(NamedTuple):
    is_effect: bool
    depends_on: list[Symbol]
    """The free symbols that change the value, other than the values of X and Y."""
    digest: str
    """Equal for formulas of equal value."""


def evaluate(query: Query, formula: tree.Formula, symbols: Symbols, max_cost: int) -> Value:
    """Raises `ZeroDivisionError` if the formula divides by zero."""
    plan = Plan(max_cost)
    planner = _Planner(query.dag, symbols, plan, {})
    value = _with_ends_named(plan.product(planner.factors(formula)), query)
    error = plan.combined(np.subtract, value, planner.effect(query))
    varying = plan.varying(value)
    try:
        run = plan.run(seed=0)
    except ZeroDivisionError:  # a random residue is 0 once in 2**31 times
        run = plan.run(seed=1)
    varies = run.values[varying.step]
    axes = list(compress(value.axes, varies))
    cells = run.values[value.step][tuple(slice(None) if flag else 0 for flag in varies)]
    digest = hashlib.sha256(repr([axis.node for axis in axes]).encode() + cells.tobytes())
    others = [axis for axis in axes if axis not in (Symbol(query.x), Symbol(query.y))]
    return Value(not run.values[error.step].any(), others, digest.hexdigest()[:16])


def evaluate_on(model: Model, formula: tree.Formula, symbols: Symbols, max_cost: int) -> float:
    """Raises `ValueError` unless every term is 0, 1 or an index, and nothing is divided by 0."""
    plan = Plan(max_cost, model.p)
    states = {one: int(one.label) for one in symbols.of.values() if one.label in ("0", "1")}
    value = plan.product(_Planner(model.dag, symbols, plan, states).factors(formula))
    if value.axes or not np.isfinite(number := float(plan.run(0).values[value.step])):
        raise ValueError("the formula has no one value")
    return number


@dataclass(frozen=True)
class _Planner:
    """Plans the tables of one formula. A node's own table has the symbol without a label."""

    _dag: Dag
    _symbols: Symbols
    _plan: Plan
    _states: Mapping[Symbol, int]
    """The symbols that stand for one known state."""
    _mechanisms: dict[int, Factor] = field(default_factory=dict)
    _conditionals: dict[tuple[int, int], list[Factor]] = field(default_factory=dict)

    def effect(self, query: Query) -> Factor:
        """P(y | do(x)), by the truncated factorisation."""
        parents = [0 if node == query.x else mask for node, mask in enumerate(query.dag.parents)]
        nodes = reach(parents, 1 << query.y) & ~(1 << query.x)
        return self._plan.product(self._marginal(nodes, query.ends))

    def factors(self, formula: tree.Formula) -> list[Factor]:
        """Tables whose product is the formula's value."""
        plan, symbols = self._plan, self._symbols
        parts = [(self.factors(part), sign) for part, sign in formula.parts]
        match formula:
            case tree.Number():
                above, below = map(plan.constant, formula.value.as_integer_ratio())
                return [above, plan.inverse(below)]
            case tree.Probability(event=event, given=given):
                known = {symbols.of[term] for term in given}
                return self._probability({symbols.of[term] for term in event} - known, known)
            case tree.Product():
                tables = (t if sign > 0 else plan.inverse(t) for part, sign in parts for t in part)
                over = {symbols.bound_by(index, formula.terms) for index in formula.over}
                return plan.summed(tables, over)
        total = plan.constant(0)
        for part, sign in parts:
            total = plan.combined(np.add if sign > 0 else np.subtract, total, plan.product(part))
        return [total]

    def _probability(self, event: set[Symbol], given: set[Symbol]) -> list[Factor]:
        """It stays in factors, so that a probability of many nodes needs no large table."""
        plan, written = self._plan, {symbol.node: symbol for symbol in event | given}
        above, below = (sum(1 << symbol.node for symbol in side) for side in (event, given))
        if (above, below) not in self._conditionals:
            nodes = _requisite(self._dag, above, below)
            tables = self._marginal(nodes, above | below)
            # With no mechanism of a given node among them, they already sum to 1.
            totals = plan.summed(tables, map(Symbol, members(above))) if nodes & below else []
            self._conditionals[above, below] = [*tables, *map(plan.inverse, totals)]
        return [
            plan.at(Factor(step, tuple(written[axis.node] for axis in axes)), self._states)
            for step, axes in self._conditionals[above, below]
        ] or [plan.constant(1)]

    def _marginal(self, nodes: int, kept: int) -> list[Factor]:
        """The product of the mechanisms of `nodes`, summed over all that are not `kept`."""
        plan, parents = self._plan, self._dag.parents
        for node in members(nodes):
            if node not in self._mechanisms:
                self._mechanisms[node] = plan.mechanism(node, members(parents[node]))
        tables = (self._mechanisms[node] for node in members(nodes))
        return plan.summed(tables, map(Symbol, members(nodes & ~kept)))


def _requisite(dag: Dag, event: int, given: int) -> int:
    """The nodes whose mechanisms don't cancel in P(event | given)."""
    ancestors, unknown = dag.ancestors(event | given), ~given
    onward = [children & ancestors for children in dag.children]
    found, frontier, seen = 0, event, 0
    while frontier:
        seen |= frontier
        heads = frontier | joined(onward, frontier)
        found |= heads
        frontier = (heads | joined(dag.parents, heads)) & unknown & ~seen
    return found


def _with_ends_named(table: Factor, query: Query) -> Factor:
    """Takes a lone free word, as in `P(rain = r | ...)`, for the asked value of X or Y."""
    nodes = [axis.node for axis in table.axes]
    axes = (
        Symbol(node)
        if query.ends >> node & 1 and nodes.count(node) == 1 and label.isidentifier()
        else Symbol(node, label)
        for node, label in table.axes
    )
    return Factor(table.step, tuple(axes))
