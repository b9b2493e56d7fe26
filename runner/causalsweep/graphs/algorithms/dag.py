"""A DAG on integer bit masks, where node `i` is bit `1 << i`, and a query on one effect in it."""

import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from random import Random
from typing import Any, TypeVar

T = TypeVar("T")
Edge = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Dag:
    names: tuple[str, ...]
    parents: tuple[int, ...]
    children: tuple[int, ...]

    @classmethod
    def of(cls, nodes: Iterable[str], edges: Iterable[Sequence[str]]) -> "Dag":
        names = tuple(nodes)
        index = {name: position for position, name in enumerate(names)}
        parents, children = [0] * len(names), [0] * len(names)
        for source, target in edges:
            parents[index[target]] |= 1 << index[source]
            children[index[source]] |= 1 << index[target]
        return cls(names, tuple(parents), tuple(children))

    def edges(self) -> list[Edge]:
        return [
            (name, self.names[child])
            for name, children in zip(self.names, self.children, strict=True)
            for child in members(children)
        ]

    def mask(self, names: Iterable[str]) -> int:
        return sum(1 << self.names.index(name) for name in set(names))

    def named(self, mask: int) -> list[str]:
        """The names in `mask`, in the graph's node order."""
        return [self.names[node] for node in members(mask)]

    def ancestors(self, mask: int) -> int:
        """The nodes of `mask` and all their ancestors."""
        return reach(self.parents, mask)

    def descendants(self, mask: int) -> int:
        """The nodes of `mask` and all their descendants."""
        return reach(self.children, mask)

    def has_cycle(self) -> bool:
        """The edges of a model's answer may form one."""
        return any(self.descendants(below) >> node & 1 for node, below in enumerate(self.children))


def members(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def joined(neighbours: Sequence[int], nodes: int) -> int:
    """The neighbours of any of the nodes."""
    found = 0
    while nodes:  # not `members`, which would be half as fast
        node = nodes.bit_length() - 1
        found |= neighbours[node]
        nodes ^= 1 << node
    return found


def reach(neighbours: Sequence[int], start: int) -> int:
    seen = frontier = start
    while frontier:
        node = frontier.bit_length() - 1
        frontier = frontier ^ 1 << node | neighbours[node] & ~seen
        seen |= frontier
    return seen


def shuffled(rng: Random, size: int) -> list[int]:
    """A random order of `range(size)`.

    Of `Random`'s methods only `random()` is promised to give the same stream in every Python, and
    a changed case would be paid for again. So all seeded draws are built on it.
    """
    draw = rng.random
    return sorted(range(size), key=lambda _: draw())


def pick(rng: Random, options: Sequence[T]) -> T:
    """`rng.choice`, on the one method that gives the same stream in every Python."""
    return options[int(rng.random() * len(options))]


def some(rng: Random, options: Sequence[T], count: int | None = None) -> list[T]:
    """`rng.sample`, likewise. With no `count`, all the options in a random order."""
    return [options[place] for place in shuffled(rng, len(options))[:count]]


@cache
def codes(size: int) -> tuple[str, ...]:
    return tuple(f"X{node}" for node in range(size))


def random_dag(rng: Random, size: int, edge_probability: float) -> Dag:
    """Nodes `X0`, `X1`, ... in a random order, each forward pair joined with that probability."""
    order, draw = shuffled(rng, size), rng.random
    parents, children = [0] * size, [0] * size
    for position, source in enumerate(order):
        for target in order[position + 1 :]:
            if draw() < edge_probability:
                parents[target] |= 1 << source
                children[source] |= 1 << target
    return Dag(codes(size), tuple(parents), tuple(children))


def structure_hash(dag: Dag, roles: Sequence[int] = (), about: str = "") -> str:
    """Equal for two graphs if relabelling one gives the other, and keeps each mask in `roles`.

    `about` is whatever else must be equal. This is Weisfeiler-Lehman colour refinement, so a few
    very regular graphs share a hash although they differ. networkx's hash changes between its
    releases, and ours is stored.
    """
    sides = [([*members(a)], [*members(b)]) for a, b in zip(dag.parents, dag.children, strict=True)]
    nodes = range(len(dag.names))
    signatures: list[Any] = [tuple(role >> node & 1 for role in roles) for node in nodes]
    digest, known = hashlib.sha256(about.encode()), 0
    while True:
        ordered = sorted(signatures)
        digest.update(ascii(ordered).encode())
        ranks = {signature: rank for rank, signature in enumerate(dict.fromkeys(ordered))}
        if len(ranks) == known:
            return digest.hexdigest()[:16]
        known, colour = len(ranks), [ranks[signature] for signature in signatures].__getitem__
        signatures = [
            (colour(node), tuple(sorted(map(colour, up))), tuple(sorted(map(colour, down))))
            for node, (up, down) in enumerate(sides)
        ]


@dataclass(frozen=True, slots=True)
class Query:
    """The effect of node `x` on node `y`. `latent`, and every set in or out, is a bit mask.

    Validity is the adjustment criterion (Perković, Textor, Kalisch and Maathuis, JMLR 2018).
    """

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
