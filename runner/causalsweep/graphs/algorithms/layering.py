"""Places a directed graph in layers, causes above effects (Sugiyama, Tagawa and Toda, 1981).

A node's `y` is its layer, counted from 0 at the top, and the nodes of a layer are at least 1 apart
in `x`. A node may fill a box of `NODE_WIDTH` by `NODE_HEIGHT` around its place: no edge enters one.
"""

from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import ceil, sqrt
from statistics import fmean

import scipy  # which loads `optimize` only when a graph is drawn

from causalsweep.graphs.algorithms.dag import Edge, members, reach

Point = tuple[float, float]
Links = list[list[int]]

NODE_WIDTH, NODE_HEIGHT = 0.84, 0.36

_BEND_WIDTH = 0.14
_DIPS = (0.2, 0.3, 0.14, 0.25, 0.35)
_SWEEPS = 12
_MOST_STEPS = 150_000
"""Bends times sweeps. A very dense graph gets fewer sweeps, so that it stays quick."""


@dataclass(frozen=True, slots=True)
class Layering:
    places: Mapping[str, Point]
    routes: Mapping[Edge, Sequence[Point]]
    """The corners of each edge, from the rim of its source's box to that of its target's."""
    width: float
    """Every box and route has its `x` between 0 and this."""
    layers: int


def layered(nodes: Sequence[str], edges: Iterable[Edge], extra: Iterable[Edge] = ()) -> Layering:
    """`edges` point down, but for each that closes a cycle with those before it.

    `extra` edges get a route too, and have no say in the layers. A self-loop gets no route.
    """
    index = {name: node for node, name in enumerate(nodes)}
    shaping = dict.fromkeys((index[a], index[b]) for a, b in edges if a != b)
    every = shaping | dict.fromkeys((index[a], index[b]) for a, b in extra if a != b)
    layer = _layers(len(nodes), shaping)
    # An edge gets a bend in each layer that it passes, which is then placed as a thin node.
    chains = []
    for source, target in every:
        step = 1 if layer[target] > layer[source] else -1
        passed = range(layer[source] + step, layer[target], step)
        chains.append([source, *range(len(layer), len(layer) + len(passed)), target])
        layer += passed
    above: Links = [[] for _ in layer]
    below: Links = [[] for _ in layer]
    for link in (link for chain in chains for link in pairwise(chain)):
        upper, lower = sorted(link, key=layer.__getitem__)
        if layer[upper] != layer[lower]:
            above[lower].append(upper)
            below[upper].append(lower)
    sweeps = min(_SWEEPS, max(2, _MOST_STEPS // max(1, len(layer))))
    rows = _ordered(layer, above, below, sweeps)
    widths = [1.0] * len(nodes) + [_BEND_WIDTH] * (len(layer) - len(nodes))
    x = _spread(rows, widths, [up + down for up, down in zip(above, below, strict=True)], sweeps)
    return Layering(
        {name: (x[node], layer[node]) for name, node in index.items()},
        {
            (nodes[chain[0]], nodes[chain[-1]]): route
            for chain, route in zip(chains, _routes(chains, x, layer), strict=True)
        },
        max((at + width / 2 for at, width in zip(x, widths, strict=True)), default=0),
        len(rows),
    )


def _layers(size: int, edges: Iterable[tuple[int, int]]) -> list[int]:
    """Each node goes in the first layer below its parents that has room."""
    parents, children = [0] * size, [0] * size
    for source, target in edges:
        if reach(children, 1 << target) >> source & 1:
            source, target = target, source
        parents[target] |= 1 << source
        children[source] |= 1 << target
    room, layer, filled = max(4, ceil(1.5 * sqrt(size))), [0] * size, Counter[int]()
    depth = [reach(parents, 1 << node).bit_count() for node in range(size)]
    order = sorted(range(size), key=lambda node: (not parents[node] | children[node], depth[node]))
    for node in order:
        layer[node] = max((layer[parent] + 1 for parent in members(parents[node])), default=0)
        while filled[layer[node]] >= room:
            layer[node] += 1
        filled[layer[node]] += 1
    for node in reversed(order):  # moving down shortens more edges than it lengthens
        if children[node].bit_count() > parents[node].bit_count():
            lowest = min(layer[child] for child in members(children[node])) - 1
            filled[layer[node]] -= 1
            layer[node] = next(at for at in range(lowest, -1, -1) if filled[at] < room)
            filled[layer[node]] += 1
    used = sorted(set(layer))
    return [used.index(at) for at in layer]


def _ordered(layer: Sequence[int], above: Links, below: Links, sweeps: int) -> Links:
    """Sorts each row by where its neighbours are, down and up, and keeps the fewest crossings."""
    rows: Links = [[] for _ in set(layer)]
    for node, at in enumerate(layer):
        rows[at].append(node)
    place = {node: (i + 0.5) / len(row) for row in rows for i, node in enumerate(row)}
    tried = []
    for sweep in range(sweeps):
        links = below if sweep % 2 else above
        for row in reversed(rows) if sweep % 2 else rows:
            wish = {node: fmean([place[n] for n in links[node] or [node]]) for node in row}
            if sweep % 4 > 1:  # lets ties fall the other way
                row.reverse()
            row.sort(key=wish.__getitem__)
            place.update((node, (i + 0.5) / len(row)) for i, node in enumerate(row))
        tried.append((sum(_crossings(row, below, place) for row in rows), list(map(list, rows))))
    return min(tried)[1]


def _crossings(row: Sequence[int], below: Links, place: Mapping[int, float]) -> int:
    ends: list[float] = []
    crossings = 0
    for end in (end for node in row for end in sorted(place[lower] for lower in below[node])):
        crossings += len(ends) - bisect_right(ends, end)
        insort(ends, end)
    return crossings


def _spread(rows: Links, widths: Sequence[float], links: Links, sweeps: int) -> list[float]:
    """Moves each node towards its neighbours, as far as the order and widths of its row allow."""
    x = [0.0] * len(widths)
    for row in [*rows, *reversed(rows)] * sweeps:
        ends = accumulate(widths[node] for node in row)
        packed = [end - widths[node] / 2 for node, end in zip(row, ends, strict=True)]
        wishes = (fmean([x[other] for other in links[node]] or [0]) for node in row)
        shifts = scipy.optimize.isotonic_regression(
            [wish - at for wish, at in zip(wishes, packed, strict=True)]
        )
        for node, at, shift in zip(row, packed, shifts.x.tolist(), strict=True):
            x[node] = at + shift
    left = min((at - width / 2 for at, width in zip(x, widths, strict=True)), default=0)
    return [round(at - left, 3) for at in x]


def _routes(chains: Links, x: Sequence[float], layer: Sequence[int]) -> list[list[Point]]:
    """An edge slants only between layers. The edges at one side of a box get a port each."""
    sides: dict[tuple[int, int], list[tuple[float, int, int]]] = {}
    for number, chain in enumerate(chains):
        for end, node, other in ((0, chain[0], chain[1]), (1, chain[-1], chain[-2])):
            side = 1 if layer[other] >= layer[node] else -1
            sides.setdefault((node, side), []).append((x[other], number, end))
    ports = {}
    for (node, side), waiting in sides.items():
        gap = min(_BEND_WIDTH, NODE_WIDTH / (len(waiting) + 1))
        for turn, (_, number, end) in enumerate(sorted(waiting)):
            shift = gap * (turn - (len(waiting) - 1) / 2)
            ports[number, end] = (x[node] + shift, layer[node] + side * NODE_HEIGHT / 2)
    routes, dipped = [], Counter[int]()
    for number, chain in enumerate(chains):
        start, stop = ports[number, 0], ports[number, 1]
        rim = NODE_HEIGHT / 2 if stop[1] > start[1] else -NODE_HEIGHT / 2
        bends = [(x[bend], layer[bend] + off) for bend in chain[1:-1] for off in (-rim, rim)]
        if layer[chain[0]] == layer[chain[-1]]:  # the edges within a layer take turns at depths
            dip = start[1] + _DIPS[dipped[layer[chain[0]]] % len(_DIPS)]
            dipped[layer[chain[0]]] += 1
            bends = [(start[0] + (stop[0] - start[0]) * part, dip) for part in (0.15, 0.85)]
        routes.append([(round(a, 3), round(b, 3)) for a, b in (start, *bends, stop)])
    return routes
