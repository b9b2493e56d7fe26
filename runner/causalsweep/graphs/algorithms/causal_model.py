"""A structural causal model of binary variables, solved by variable elimination."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import fsum

from causalsweep.graphs.algorithms.dag import Dag, members

Values = Mapping[int, int]
"""Values by node."""

AS_IN_FIRST = -1
"""As the value of an intervention: the value that the node has in the first world."""


def row_of(nodes: Iterable[int], state: int) -> int:
    """A table's row, counting in binary with the first node most significant."""
    row = 0
    for node in nodes:
        row = row << 1 | state >> node & 1
    return row


def values_in(nodes: Sequence[int], row: int) -> dict[int, int]:
    """The inverse of `row_of`."""
    return {node: row >> (len(nodes) - 1 - place) & 1 for place, node in enumerate(nodes)}


@dataclass(frozen=True)
class Model:
    """Causes come before their effects. A node is 1 if its own uniform noise is below `p`."""

    dag: Dag
    p: Sequence[Sequence[float]]
    """For each node, P(node = 1) in each row of its parents' values."""
    flipped: frozenset[tuple[int, int]] = frozenset()
    """The (node, row)s that are 1 on the highest noise instead. Only counterfactuals change."""

    @cached_property
    def parents(self) -> list[list[int]]:
        return [list(members(mask)) for mask in self.dag.parents]

    def probability(self, event: Values, given: Values | None = None) -> float:
        """Raises `ZeroDivisionError` if `given` never happens."""
        given = given or {}
        joint = self.joint([*event, *given]).items()
        known = [(s, w) for s, w in joint if all(s >> n & 1 == v for n, v in given.items())]
        both = (w for s, w in known if all(s >> n & 1 == v for n, v in event.items()))
        return fsum(both) / fsum(weight for _, weight in known)

    def joint(self, nodes: Iterable[int]) -> dict[int, float]:
        """The distribution of `nodes`. A state is the bit mask of those that are 1."""
        joint = {0: 1.0}
        for node, kept in self._eliminating(nodes):
            larger: dict[int, float] = defaultdict(float)
            for state, weight in joint.items():
                p = self.p[node][row_of(self.parents[node], state)]
                larger[state & kept] += weight * (1 - p)
                larger[(state | 1 << node) & kept] += weight * p
            joint = larger
        return joint

    def _eliminating(self, nodes: Iterable[int]) -> Iterator[tuple[int, int]]:
        """`nodes` and their ancestors, each with the nodes that are still needed after it."""
        needed, steps, order = sum(1 << node for node in set(nodes)), [], dict[int, None]()

        def visit(node: int) -> None:  # depth first, so that few nodes are needed at a time
            for parent in reversed(self.parents[node]):
                if parent not in order:
                    visit(parent)
            order[node] = None

        for node in reversed(list(members(needed))):
            visit(node)
        for node in reversed(order):
            steps.append((node, needed))
            needed |= self.dag.parents[node]
        return reversed(steps)

    def worlds(self, nodes: Iterable[int], *settings: Values) -> dict[tuple[int, ...], float]:
        """The joint distribution of one unit's states of `nodes` under several interventions."""
        joint = {(0,) * len(settings): 1.0}
        for node, kept in self._eliminating(nodes):
            larger: dict[tuple[int, ...], float] = defaultdict(float)
            forced = [setting.get(node) for setting in settings]
            for states, weight in joint.items():
                spans = [self._span(node, state) for state in states]
                for low, high in pairwise(sorted({0.0, 1.0}.union(*spans))):
                    ones = [int(start <= low < end) for start, end in spans]
                    for world, value in enumerate(forced):
                        if value is not None:
                            ones[world] = ones[0] if value == AS_IN_FIRST else value
                    after = tuple(
                        (s | one << node) & kept for s, one in zip(states, ones, strict=True)
                    )
                    larger[after] += weight * (high - low)
            joint = larger
        return joint

    def _span(self, node: int, state: int) -> tuple[float, float]:
        """The noise at which the node is 1."""
        row = row_of(self.parents[node], state)
        p = self.p[node][row]
        return (1 - p, 1.0) if (node, row) in self.flipped else (0.0, p)

    def under(self, node: int, *settings: Values) -> float:
        """P(node = 1) under the last of these interventions."""
        joint = self.worlds([node], *settings)
        return fsum(weight for states, weight in joint.items() if states[-1] >> node & 1)

    def is_monotone(self, cause: int, effect: int) -> bool:
        """Whether no unit has the effect without the cause, but not with it."""
        joint = self.worlds([effect], {cause: 0}, {cause: 1})
        return not any((off & ~on) >> effect & 1 for off, on in joint)
