"""A faultless model for the identification task: it carries out a prompt from its text alone.

It shares no code with the product, and follows the prompt's procedure with no simplification.
"""

import ast
import json
import re
from itertools import combinations

import networkx as nx

from tests.support.adjustment_solver import read_graph

_ASKS = re.compile(
    r"Write a formula for P\(|Which observed nodes are ancestors|Split this set|Use steps 3 and 4"
)


def is_identification(prompt):
    return bool(_ASKS.search(prompt))


def solve(prompt):
    problem, asks = _Problem(prompt), _ASKS.search(prompt)[0]
    if asks.startswith("Which"):
        answer = problem.order
    elif asks.startswith("Split"):
        answer = [sorted(district) for district in problem.districts(problem.order)]
    elif asks.startswith("Use"):
        answer = "yes" if problem.formula() else "no"
    else:
        answer = problem.formula() or "not identifiable"
    if "Reply in JSON" in prompt:
        return json.dumps({"explanation": "I followed the procedure.", "answer": answer})
    text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
    return f"I followed the procedure.\nAnswer: {text}"


class _Problem:
    def __init__(self, prompt):
        def line(label):
            return re.search(rf"^{re.escape(label)}: (.*)$", prompt, re.M)[1]

        full, self.x, self.y = read_graph(prompt), line("Treatment"), line("Outcome")
        latent = line("Latent (unobserved) nodes")
        latent = set() if latent == "none" else set(ast.literal_eval(latent))
        hidden_edges = [edge for edge in full.edges if edge[0] in latent]

        def reached(node):
            onward = nx.DiGraph([*hidden_edges, *full.edges(node)])
            return nx.descendants(onward, node) - latent if node in onward else set()

        self.graph = nx.DiGraph({node: reached(node) for node in full if node not in latent})
        self.shared = nx.Graph(pair for node in latent for pair in combinations(reached(node), 2))
        self.shared.add_nodes_from(self.graph)
        kept = self.graph.subgraph(self.ancestors({self.y}, self.graph))
        self.order = list(nx.lexicographical_topological_sort(kept))

    def ancestors(self, nodes, within):
        return set(nodes).union(*(nx.ancestors(self.graph.subgraph(within), v) for v in nodes))

    def districts(self, nodes):
        return sorted(nx.connected_components(self.shared.subgraph(nodes)), key=sorted)

    def formula(self):
        avoiding = self.ancestors({self.y}, set(self.order) - {self.x})
        factors = [self.factor(target) for target in self.districts(avoiding)]
        return None if None in factors else _sum(avoiding - {self.y}, " ".join(factors))

    def factor(self, target):
        district = next(d for d in self.districts(self.order) if target <= d)
        near = district.union(*map(self.graph.predecessors, district))
        q = " ".join(
            _probability(node, near & set(self.order[:at]))
            for at, node in enumerate(self.order)
            if node in district
        )
        while True:
            kept = self.ancestors(target, district)
            q = _sum(district - kept, q)
            if kept == target:
                return q
            if kept == district:
                return None
            district = next(d for d in self.districts(kept) if target <= d)
            q = " ".join(
                f"{_sum(kept & {*self.order[at + 1 :]}, q)} / {_sum(kept & {*self.order[at:]}, q)}"
                for at, node in enumerate(self.order)
                if node in district
            )


def _names(nodes):
    return ", ".join(v if v.isidentifier() else json.dumps(v) for v in sorted(nodes))


def _probability(node, given):
    return f"P({_names([node])} | {_names(given)})" if given else f"P({_names([node])})"


def _sum(nodes, body):
    return f"[sum_{{{_names(nodes)}}} {body}]" if nodes else f"[{body}]"
