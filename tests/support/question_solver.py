"""Answers a story's question from the prompt's text alone, with none of the task's code.

It identifies effects by districts (Tian and Pearl, 2002), which is complete, so it also checks
which questions the task calls determined.
"""

import re
from itertools import product
from math import prod

import networkx as nx

OPENING = "This story is about a large population"
_OF = r"(?:Among them, w|W)hat is the probability of (?P<y>\S+) = 1 "
_EFFECT = _OF + r"if (?P<x>\S+) were set to 1, minus"
_THAT = r"What is the probability that (?:it|a unit) "
_HAD = r"would have had (?P<y>\S+) = \d if (?P<x>\S+) had been set to (?P<level>\d)"
_WORDINGS = {
    "marginal": _THAT + r"has (?P<y>\S+) = 1",
    "conditional": rf"A unit is seen to have (?P<given>[^.]+)\. {_THAT}has (?P<y>\S+) = 1",
    "correlation": rf"Consider all units\. {_OF}among those with (?P<x>\S+)",
    "explaining_away": rf"A unit is seen to have (?P<m>\S+) .* have (?P<x>\S+) = 1\. {_OF}",
    "ate": rf"Consider all units\. {_EFFECT}",
    "late": rf"Consider the units that would have \S+ = 1 with (?P<m>\S+) .*{_EFFECT}",
    "cde": rf"Suppose that (?P<m>\S+) is set to (?P<level>\d) in all units\. {_EFFECT}",
    "collider_bias": r"A study .*? with (?P<m>\S+) .*? of (?P<y>\S+) .*? with (?P<x>\S+)",
    "ett": rf"Consider the units that in fact .*{_EFFECT}",
    "nde": rf"Suppose that in each unit (?P<m>\S+) is held .*{_EFFECT}",
    "nie": rf"Suppose that (?P<x>\S+) is set to 0 .*{_OF}if in each unit (?P<m>\S+)",
    "counterfactual": rf"A unit in fact has (?P<given>[^.]+)\. {_THAT}{_HAD}",
    "pns": _THAT + r"would have both (?P<y>\S+) = 1 with (?P<x>\S+)",
}


class NotDetermined(Exception):
    pass


def solve(prompt):
    story = Story(prompt)
    if "Write down the causal graph of this story" in prompt:
        return "Answer: " + ", ".join(f"{a} -> {b}" for a, b in story.graph.edges)
    line = re.search("Question: (.*)", prompt)[1]
    query, found = next((q, f) for q, words in _WORDINGS.items() if (f := re.match(words, line)))
    if query == "counterfactual" and not story.has_rules:
        query = "ps" if found["level"] == "1" else "pn"
    if "Say which of these kinds" in prompt:
        return f"Answer: {query}"
    try:
        return f"Answer: {story.value(query, **found.groupdict()):.9f}"
    except NotDetermined:
        return "Answer: cannot be determined"


def _values(text):
    return {name: int(level) for name, level in re.findall(r"(\S+) = (\d)", text or "")}


def _fits(state, values):
    return all(state[name] == level for name, level in values.items())


class Story:
    def __init__(self, text):
        self.graph = nx.DiGraph()
        for cause, effects in re.findall(r"- (\S+) directly affects (.*)\.", text):
            self.graph.add_edges_from((cause, effect) for effect in effects.split(" and "))
        self.monotone = re.findall(r"(\S+) never prevents (\S+):", text)
        self.rows = {}
        for given, percent, name in re.findall(r"- Of (.*), (\d+)% have (\S+) = 1", text):
            self.rows.setdefault(name, []).append((_values(given), int(percent) / 100))
        rules = re.findall(r"- If (.*), then (\S+) = (\d)", text)
        for given, name, level in rules:
            self.rows.setdefault(name, []).append((_values(given), int(level)))
        self.has_rules = bool(rules)
        self.graph.add_nodes_from(self.rows)
        self.order = [node for node in nx.topological_sort(self.graph) if node in self.rows]
        levels = product((0, 1), repeat=len(self.order))
        self.states = [dict(zip(self.order, state, strict=True)) for state in levels]
        self.joint = [prod(self.factor(n, state) for n in self.order) for state in self.states]

    def factor(self, node, state):
        p = next(p for given, p in self.rows[node] if _fits(state, given))
        return p if state[node] else 1 - p

    def p(self, event, given=None):
        pairs = list(zip(self.states, self.joint, strict=True))
        among = [(state, weight) for state, weight in pairs if _fits(state, given or {})]
        return sum(w for state, w in among if _fits(state, event)) / sum(w for _, w in among)

    def value(self, query, y, x=None, m=None, given=None, level=0):
        p, level = self.p, int(level)

        def do(level, effect=y, cause=x, **held):
            return self.intervene(effect, {cause: level} | held)

        def contrast(**among):
            return p({y: 1}, {x: 1} | among) - p({y: 1}, {x: 0} | among)

        needed = {"late": (m, x), "pn": (x, y), "ps": (x, y), "pns": (x, y)}.get(query)
        if needed and needed not in self.monotone:
            raise NotDetermined
        if query == "late" and m in self.upstream(y, {x}):
            raise NotDetermined
        return {
            "marginal": lambda: p({y: 1}),
            "conditional": lambda: p({y: 1}, _values(given)),
            "correlation": contrast,
            "explaining_away": lambda: p({y: 1}, {x: 1, m: 1}) - p({y: 1}, {m: 1}),
            "ate": lambda: do(1) - do(0),
            "pns": lambda: do(1) - do(0),
            "late": lambda: (do(1, y, m) - do(0, y, m)) / (do(1, x, m) - do(0, x, m)),
            "cde": lambda: do(1, **{m: level}) - do(0, **{m: level}),
            "collider_bias": lambda: contrast(**{m: 1}) - do(1) + do(0),
            "ett": lambda: (p({y: 1}) - do(0)) / p({x: 1}),
            "pn": lambda: (p({y: 1}) - do(0)) / p({x: 1, y: 1}),
            "ps": lambda: (do(1) - p({y: 1})) / p({x: 0, y: 0}),
            "nde": lambda: self.natural(y, x, m, 1, 0) - do(0),
            "nie": lambda: self.natural(y, x, m, 0, 1) - do(0),
            "counterfactual": lambda: self.counterfactual(y, x, level, _values(given)),
        }[query]()

    def counterfactual(self, y, x, level, given):
        total = 0
        for state, weight in zip(self.states, self.joint, strict=True):
            if weight and _fits(state, given):
                changed = state | {x: level}
                for node in self.order:
                    if node != x and self.graph.in_degree(node):
                        changed[node] = self.factor(node, changed | {node: 1})
                total += weight * changed[y]
        return total / self.p(given)

    def upstream(self, node, cut):
        graph = self.graph.subgraph(set(self.graph) - set(cut))
        return (nx.ancestors(graph, node) | {node}) & set(self.order)

    def districts(self, nodes):
        """The observed nodes that hidden causes join. A hidden node is taken to have no parent."""
        joined = nx.Graph(edge for edge in self.graph.edges if edge[0] not in self.order)
        joined.add_nodes_from(nodes)
        joined.remove_nodes_from(set(self.order) - nodes)
        return [part & nodes for part in nx.connected_components(joined) if part & nodes]

    def intervene(self, y, setting):
        nodes = self.upstream(y, setting)
        return self.total(y, nodes, [(part, setting) for part in self.districts(nodes)])

    def natural(self, y, x, m, direct, mediated):
        of_y, of_m = self.upstream(y, {x, m}), self.upstream(m, {x})
        parts = []
        for part in self.districts(of_y | of_m):
            caused = part & set(self.graph[x])
            if (caused & of_y and caused & of_m) or of_y & of_m & nx.descendants(self.graph, x):
                raise NotDetermined
            parts.append((part, {x: mediated if caused & of_m else direct}))
        return self.total(y, of_y | of_m, parts)

    def total(self, y, nodes, parts):
        everything = set(self.order)
        factors = [(self.identify(part, everything, self.joint), to) for part, to in parts]
        rest = dict.fromkeys(everything - nodes, 0)
        return sum(
            prod(q[self.states.index(state | setting)] for q, setting in factors)
            for state in self.states
            if _fits(state, rest | {y: 1})
        )

    def summed(self, q, over):
        for node in over:
            bit = 1 << (len(self.order) - 1 - self.order.index(node))
            q = [q[row] + q[row ^ bit] for row in range(len(q))]
        return q

    def identify(self, part, nodes, q):
        """Q[part] from q, which is Q[nodes]."""
        kept = set().union(*(self.upstream(node, set(self.order) - nodes) for node in part))
        q = self.summed(q, nodes - kept)
        if kept == part:
            return q
        district = next(one for one in self.districts(kept) if part <= one)
        if district == nodes:
            raise NotDetermined
        order, own = [node for node in self.order if node in kept], [1] * len(q)
        for place, node in enumerate(order):
            if node in district:
                top, bottom = self.summed(q, order[place + 1 :]), self.summed(q, order[place:])
                own = [a * b / c for a, b, c in zip(own, top, bottom, strict=True)]
        return self.identify(part, district, own)
