"""The adjustment criterion on bit masks (Perković, Textor, Kalisch and Maathuis, JMLR 2018)."""

from collections import deque
from dataclasses import dataclass, field
from itertools import product

from causalsweep.graphs.algorithms.dag import Dag, joined, members


@dataclass(frozen=True, slots=True)
class Query:
    """The effect of node `x` on node `y`. `latent`, and every set in or out, is a bit mask."""

    dag: Dag
    x: int
    y: int
    latent: int = 0
    _causal: int = field(default=-1, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, dag: Dag, treatment: str, outcome: str, latent: tuple[str, ...] = ()) -> "Query":
        return cls(dag, dag.names.index(treatment), dag.names.index(outcome), dag.mask(latent))

    @property
    def ends(self) -> int:
        return 1 << self.x | 1 << self.y

    @property
    def roles(self) -> tuple[int, int, int]:
        """What a relabelling must keep."""
        return 1 << self.x, 1 << self.y, self.latent

    def causal(self) -> int:
        """The nodes other than X on directed paths from X to Y."""
        if self._causal < 0:
            affected = self.dag.descendants(self.dag.children[self.x])
            causal = affected & self.dag.ancestors(1 << self.y) if affected >> self.y & 1 else 0
            object.__setattr__(self, "_causal", causal)
        return self._causal

    def forbidden(self) -> int:
        return self.dag.descendants(self.causal())

    def allowed(self) -> int:
        """The nodes that a valid set may hold."""
        return (1 << len(self.dag.names)) - 1 & ~(self.forbidden() | self.ends | self.latent)

    def canonical(self) -> int | None:
        """The allowed ancestors of X or Y. If they are not valid, no set is, and this is None."""
        # A forbidden ancestor of X or Y lies on a causal path, so the rest need not be found.
        z = self.dag.ancestors(self.ends) & ~(self.causal() | self.ends | self.latent)
        return z if self.separates(z) else None

    def minimal(self) -> int | None:
        """A valid set from which no node can be dropped, or None if no set is valid."""
        if (z := self.canonical()) is None:
            return None
        if self.separates(0):
            return 0
        for node in members(z):
            if self.separates(z & ~(1 << node)):
                z &= ~(1 << node)
        return z

    def is_valid(self, z: int) -> bool:
        return not z & ~self.allowed() and self.separates(z)

    def separates(self, z: int, without: int | None = None) -> bool:
        """Whether `z` d-separates X from Y once the edges from X into `without` are gone.

        By default those are the first edge of every causal path. This is Shachter's Bayes ball, in
        linear time: it enters a node at most once from each side.
        """
        parents, children = self.dag.parents, self.dag.children
        cut = self.causal() if without is None else without
        rising, falling = parents[self.x], children[self.x] & ~cut
        risen = fallen = 1 << self.x
        while waiting := rising | falling:
            if waiting >> self.y & 1:
                return False
            risen, fallen = risen | rising, fallen | falling
            rising = joined(parents, rising & ~z | falling & z) & ~risen
            falling = joined(children, waiting & ~z) & ~fallen
        return True

    def open_path(self, z: int) -> list[int] | None:
        """A shortest non-causal path from X to Y that is open given `z`, a set of allowed nodes."""
        parents, children = self.dag.parents, self.dag.children
        opens, causal = self.dag.ancestors(z), self.causal()
        seen = {True: 1 << self.x, False: 1 << self.x}  # by whether the last edge was followed
        queue = deque([([self.x], False)])
        while queue:
            path, followed = queue.popleft()
            node = path[-1]
            if node == self.y:
                return path
            passes = not z >> node & 1
            up = parents[node] if (opens >> node & 1 if followed else passes) else 0
            down = children[node] & ~(causal if node == self.x else 0) if passes else 0
            for onward, follows in (up, False), (down, True):
                if new := onward & ~seen[follows]:
                    queue.extend([([*path, step], follows) for step in members(new)])
                    seen[follows] |= new
        return None

    def all_sets(self) -> list[int]:
        """Every valid set, smallest first. It tries each subset of the allowed nodes."""
        subsets = map(sum, product(*((0, 1 << node) for node in members(self.allowed()))))
        return sorted(filter(self.separates, subsets), key=lambda z: (z.bit_count(), z))

    def minimal_sets(self) -> list[int]:
        """The valid sets with no valid proper subset, smallest first."""
        minimal: list[int] = []
        for z in self.all_sets():
            if all(smaller & ~z for smaller in minimal):
                minimal.append(z)
        return minimal
