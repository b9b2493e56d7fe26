"""A DAG on integer bit masks: node `i` is bit `1 << i`, so a set of nodes is one int."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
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
