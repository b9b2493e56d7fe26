"""The value of a formula on a random model or a given one, by variable elimination.

The arithmetic is planned first, so that its cost is known.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from causalsweep.graphs.algorithms import formula_tree as tree
from causalsweep.graphs.algorithms.causal_model import Model
from causalsweep.graphs.algorithms.dag import Dag, Query, joined, members, reach
from causalsweep.graphs.algorithms.formula_tree import Symbol, Symbols, Unreadable

PRIME = 2**31 - 1
"""The product of two residues fits in 64 bits."""

_STEP_COST = 2000  # the time that Python takes over a step, in table cells
_INVERSE_COST = 4  # products for each cell

Values = NDArray[Any]


class Factor(NamedTuple):
    """The result of a step of a plan. It has one axis for each symbol, in sorted order."""

    step: int
    axes: tuple[Symbol, ...]


class Evaluation:
    """The values of a plan's steps on one model."""

    def __init__(self, states: int, seed: int) -> None:
        self.states, self.seed = states, seed
        self.values: list[Values] = []

    def spread(self, table: Factor, axes: Sequence[Symbol]) -> Values:
        """The table's values, ready to broadcast over `axes`."""
        shape = [self.states if axis in table.axes else 1 for axis in axes]
        return self.values[table.step].reshape(shape)


class Plan:
    """Steps on tables. Adding one raises `Unreadable` if even two states a node cost too much.

    They work on a random model modulo `PRIME`, or in floats on the binary model that has `chances`.
    """

    def __init__(self, max_cost: int, chances: Sequence[Sequence[float]] = ()) -> None:
        self._max_cost, self._chances = max_cost, chances
        self._steps: list[Callable[[Evaluation], Any]] = []
        self._cost = {3: 0, 2: 0}

    def run(self, seed: int) -> Evaluation:
        """Carry out the steps. A random model gets three states a node if the cost allows."""
        run = Evaluation(2 if self._chances or self._cost[3] > self._max_cost // 3 else 3, seed)
        with np.errstate(all="ignore"):  # a float that is divided by 0 may be in no cell we need
            for step in self._steps:
                values = np.asarray(step(run), float if self._chances else np.int64)
                run.values.append(values if self._chances else np.asarray(values % PRIME))
        return run

    def constant(self, value: int) -> Factor:
        return self._add((), lambda run: value)

    def mechanism(self, node: int, parents: Iterable[int]) -> Factor:
        """Values that sum to 1 over the node's states, for each state of its parents."""
        axes = tuple(map(Symbol, sorted([node, *parents])))

        def draw(run: Evaluation) -> Values:
            shape = (run.states,) * len(axes)
            if self._chances:
                rows: Values = np.resize(self._chances[node], shape)
            else:
                rows = np.random.default_rng([run.seed, node]).integers(1, PRIME, shape)
            rows[0] = 1 - rows[1:].sum(axis=0)
            return np.moveaxis(rows, 0, axes.index(Symbol(node)))

        return self._add(axes, draw, steps=3)

    def at(self, table: Factor, states: Mapping[Symbol, int]) -> Factor:
        """The cells in which these axes have these states."""
        cells = tuple(states.get(axis, slice(None)) for axis in table.axes)
        axes = tuple(axis for axis in table.axes if axis not in states)
        if axes == table.axes:
            return table
        return self._add(axes, lambda run: run.values[table.step][cells])

    def product(self, tables: Iterable[Factor]) -> Factor:
        result, *rest = sorted(tables, key=lambda table: len(table.axes))
        for table in rest:
            result = self.combined(np.multiply, result, table)
        return result

    def combined(self, operation: np.ufunc, left: Factor, right: Factor) -> Factor:
        axes = tuple(sorted({*left.axes, *right.axes}))
        return self._add(
            axes, lambda run: operation(run.spread(left, axes), run.spread(right, axes))
        )

    def inverse(self, table: Factor) -> Factor:
        """Running it raises `ZeroDivisionError` if a residue is 0."""

        def invert(run: Evaluation) -> Values:
            values = run.values[table.step]
            return 1 / values if self._chances else _inverses(values.ravel()).reshape(values.shape)

        return self._add(table.axes, invert, _INVERSE_COST, steps=2 + len(table.axes))

    def varying(self, table: Factor) -> Factor:
        """One value for each axis: whether the table changes along it."""

        def compare(run: Evaluation) -> list[bool]:
            values, states = run.values[table.step], run.states
            blocks = (values.reshape(states**at, states, -1) for at in range(len(table.axes)))
            return [bool((block != block[:, :1]).any()) for block in blocks]

        return self._add(table.axes, compare, len(table.axes))._replace(axes=())

    def summed(self, tables: Iterable[Factor], over: Iterable[Symbol]) -> list[Factor]:
        """The factors of the sum of a product, by variable elimination."""
        factors = list(tables)
        near = {axis: set[Symbol]() for axis in sorted(over)}
        for table in factors:
            for axis in near.keys() & table.axes:
                near[axis].update(table.axes)
        while near:
            axis = min(near, key=lambda axis: len(near[axis]))
            joined = near.pop(axis)
            for other in joined & near.keys():
                near[other] = (near[other] | joined) - {axis}
            touched = [table for table in factors if axis in table.axes]
            factors = [table for table in factors if axis not in table.axes]
            if touched:
                factors.append(self._without(self.product(touched), axis))
            else:
                factors.append(self._add((), lambda run: run.states))
        return factors

    def _without(self, table: Factor, axis: Symbol) -> Factor:
        place = table.axes.index(axis)
        axes = table.axes[:place] + table.axes[place + 1 :]

        def add_up(run: Evaluation) -> Values:
            blocks = run.values[table.step].reshape(run.states**place, run.states, -1)
            total: Values = sum(blocks[:, state] for state in range(1, run.states)) + blocks[:, 0]
            return total.reshape((run.states,) * len(axes))

        return self._add(axes, add_up, 2)

    def _add(
        self,
        axes: tuple[Symbol, ...],
        step: Callable[[Evaluation], Any],
        passes: int = 1,
        steps: int = 1,
    ) -> Factor:
        for states in self._cost:
            self._cost[states] += steps * _STEP_COST + passes * states ** len(axes)
        if self._cost[2] > self._max_cost:
            raise Unreadable(f"computing its value would take over {self._max_cost:,} operations")
        self._steps.append(step)
        return Factor(len(self._steps) - 1, axes)


def _inverses(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Inverts the products of pairs, and so needs three products a cell and few real inversions."""
    if len(values) <= 4:
        if not values.all():
            raise ZeroDivisionError
        return np.array([pow(value, -1, PRIME) for value in values.tolist()], np.int64)
    left, right = np.append(values, values[: len(values) % 2]).reshape(2, -1)
    both = _inverses(left * right % PRIME)
    return np.concatenate([both * right, both * left])[: len(values)] % PRIME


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
    value = plan.product(planner.factors(formula))
    # A lone free word, as in `P(rain = r | ...)`, stands for the asked value of X or Y.
    nodes = [axis.node for axis in value.axes]
    lone = [node for node in members(query.ends) if nodes.count(node) == 1]
    named = (Symbol(a.node) if a.node in lone and a.label.isidentifier() else a for a in value.axes)
    value = Factor(value.step, tuple(named))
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
