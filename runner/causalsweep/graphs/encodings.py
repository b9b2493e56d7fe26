"""The ways in which a graph is written into a prompt."""

import json
from collections.abc import Sequence
from typing import Literal

from causalsweep.core.text import csv_text
from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.manifest.base import Axis

Encoding = Literal["json", "edge_list", "dot", "matrix", "sentences"]

_quoted = json.JSONEncoder(ensure_ascii=False).encode


Encodings = Axis[Encoding]
"""The `encodings` setting of a task."""


def encode(encoding: Encoding, nodes: Sequence[str], edges: Sequence[Edge]) -> str:
    """The graph in the given order of nodes and edges, under a line that says how to read it."""
    children: dict[str, dict[str, None]] = {node: {} for node in nodes}
    for source, target in edges:
        children[source][target] = None
    is_bare = encoding != "dot"
    name = {node: node if is_bare and node.isidentifier() else _quoted(node) for node in nodes}
    names, pairs = ", ".join(name.values()), [(name[a], name[b]) for a, b in edges]
    match encoding:
        case "json":
            form = "as a JSON adjacency list from each node to its children"
            lines = [_quoted({node: list(own) for node, own in children.items()})]
        case "edge_list":
            form = "as its nodes and a list of edges from parent to child"
            lines = [f"Nodes: {names}", "Edges:" if edges else "Edges: none"]
            lines += map(" -> ".join, pairs)
        case "dot":
            form = "in the DOT language"
            statements = (*name.values(), *map(" -> ".join, pairs))
            lines = ["digraph {", *(f"  {statement};" for statement in statements), "}"]
        case "matrix":
            form = (
                "as an adjacency matrix in which 1 is an edge from the row's node to the "
                "column's node"
            )
            rows = ([node, *(int(one in own) for one in nodes)] for node, own in children.items())
            lines = [csv_text([["", *nodes], *rows]).rstrip()]
        case "sentences":
            form = "in words"
            lines = [f"The nodes are {names}.", *(f"{a} directly causes {b}." for a, b in pairs)]
            lines.append(f"There are no {'other ' if edges else ''}direct effects.")
    return "\n".join([f"A causal DAG, {form}:", *lines])
