"""Whether problems share a structure, by real isomorphism."""

from collections import defaultdict

import networkx as nx

TASKS = {
    "adjustment": {"strategies": ["simple"], "sizes": [8]},
    "identification": {"strategies": ["simple"], "sizes": [5]},
    "questions": {"strategies": ["direct"], "sizes": [5]},
    "discovery": {"strategies": ["all_pairs"], "sizes": [5], "metadata": ["L3"]},
    "interventions": {"strategies": ["given"], "sizes": [6]},
}
"""Sizes at which two seeds often draw the same structure."""


def as_graph(problem):
    """The structure, from what `cases` tells other tools, and not from our hash."""
    facts = problem.metadata
    if "names" in facts:  # an experiment's graph is hidden, and is its target
        edges = [edge.split(" -> ") for edge in problem.target.split(", ")]
        facts = facts | {"edges": edges} | dict.fromkeys(("treatment", "outcome", "latent"))
    if "parents" in facts:
        graph = nx.DiGraph(facts["parents"]).reverse()
        roles = ["y", "unobserved", "given", "collider", "instrument", "fixed", "mediators"]
        roles += ["monotone", *["x"] * (facts["query"] != "marginal")]
    else:
        graph, roles = nx.DiGraph(map(tuple, facts["edges"])), ["treatment", "outcome", "latent"]
        graph.add_nodes_from(facts["nodes"])
    for node in graph:
        has = [
            r for r in roles if node in ([facts[r]] if type(facts[r]) is str else facts[r] or ())
        ]
        graph.nodes[node]["roles"] = repr((has, facts.get("query")))
    return graph


def degrees(graph):
    return str(
        sorted((r, graph.in_degree(n), graph.out_degree(n)) for n, r in graph.nodes("roles"))
    )


def shared_structures(first, second):
    alike = defaultdict(list)
    for graph in map(as_graph, first):
        alike[degrees(graph)].append(graph)
    return sum(
        any(
            nx.is_isomorphic(graph, other, node_match=dict.__eq__)
            for other in alike[degrees(graph)]
        )
        for graph in map(as_graph, second)
    )
