"""A graph's structure, whatever its nodes are called."""

import hashlib
from collections.abc import Sequence
from typing import Any

from causalsweep.graphs.algorithms.dag import Dag, members


def structure_hash(dag: Dag, roles: Sequence[int] = (), about: str = "") -> str:
    """Equal for two graphs if relabelling one gives the other, and keeps each mask in `roles`.

    `about` is whatever else must be equal. This is Weisfeiler-Lehman colour refinement, so a few
    very regular graphs share a hash although they differ. networkx's hash changes between its
    releases, and ours is stored.
    """
    sides = [[list(members(mask)) for mask in masks] for masks in (dag.parents, dag.children)]
    nodes = range(len(dag.names))
    signatures: list[Any] = [tuple(role >> node & 1 for role in roles) for node in nodes]
    digest, known = hashlib.sha256(about.encode()), 0
    while True:
        ordered = sorted(signatures)
        digest.update(ascii(ordered).encode())
        ranks = {signature: rank for rank, signature in enumerate(dict.fromkeys(ordered))}
        if len(ranks) == known:
            return digest.hexdigest()[:16]
        known, colours = len(ranks), [ranks[signature] for signature in signatures]
        signatures = [
            (colours[node], *(tuple(sorted(colours[n] for n in side[node])) for side in sides))
            for node in nodes
        ]
