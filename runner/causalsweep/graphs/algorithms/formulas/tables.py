"""Arithmetic on tables. It is planned first, so that its cost is known."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from causalsweep.graphs.algorithms.formulas.symbols import Symbol
from causalsweep.graphs.algorithms.formulas.tree import Unreadable

PRIME = 2**31 - 1
"""The product of two residues fits in 64 bits."""

_STEP_COST = 2000  # the time that Python takes over a step, in table cells
_INVERSE_COST = 4  # products for each cell

Values = NDArray[Any]


class Factor(NamedTuple):
    """The result of a step of a plan. It has one axis for each symbol, in sorted order."""

    step: int
    axes: tuple[Symbol, ...]


class Run:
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
        self._steps: list[Callable[[Run], Any]] = []
        self._cost = {3: 0, 2: 0}

    def run(self, seed: int) -> Run:
        """Carry out the steps. A random model gets three states a node if the cost allows."""
        run = Run(2 if self._chances or self._cost[3] > self._max_cost // 3 else 3, seed)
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

        def draw(run: Run) -> Values:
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

        def invert(run: Run) -> Values:
            values = run.values[table.step]
            return 1 / values if self._chances else _inverses(values.ravel()).reshape(values.shape)

        return self._add(table.axes, invert, _INVERSE_COST, steps=2 + len(table.axes))

    def varying(self, table: Factor) -> Factor:
        """One value for each axis: whether the table changes along it."""

        def compare(run: Run) -> list[bool]:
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

        def add_up(run: Run) -> Values:
            blocks = run.values[table.step].reshape(run.states**place, run.states, -1)
            total: Values = sum(blocks[:, state] for state in range(1, run.states)) + blocks[:, 0]
            return total.reshape((run.states,) * len(axes))

        return self._add(axes, add_up, 2)

    def _add(
        self, axes: tuple[Symbol, ...], step: Callable[[Run], Any], passes: int = 1, steps: int = 1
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
