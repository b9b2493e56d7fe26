"""A faultless model for the adjustment task: it carries out a prompt from its text alone.

It shares no code with the product, and takes a step's given sets as they are, right or wrong.
"""

import ast
import csv
import json
import re

import networkx as nx

_NAME = re.compile(r'"(?:[^"\\]|\\.)*"|\w+')
_ASKS = re.compile("Reply in JSON|End your reply with")
_EXAMPLES = re.compile(r"Worked example 1, .*?That ends the examples", re.DOTALL)
_TARGET = re.compile("(?:canonical|minimal|optimal) adjustment set")


def solve(prompt: str) -> str:
    """The reply to the first task prompt in `prompt`."""
    prompt = _EXAMPLES.sub("", prompt)
    asks = _ASKS.search(prompt, prompt.index("Latent (unobserved) nodes: "))
    text, as_json = prompt[: asks.start()], asks[0] == "Reply in JSON"
    problem = _Problem(text)
    if _TARGET.search(text.partition("Latent (unobserved) nodes: ")[2]):
        answer = problem.answer()
        sets = {"answer": "no valid set" if answer is None else sorted(answer)}
    else:
        sets = {key: sorted(names) for key, names in problem.sets().items()}
        sets = sets if len(sets) > 1 else {"answer": sets.popitem()[1]}
    if as_json:
        return json.dumps({"explanation": "I followed the edges.", **sets})
    return "\n".join(["I followed the edges.", *(f"{k.title()}: {v}" for k, v in sets.items())])


class _Problem:
    def __init__(self, text: str) -> None:
        self.text = text
        self.graph = read_graph(text) if "A causal DAG, " in text else None
        self.x, self.y = self.line("Treatment"), self.line("Outcome")
        latent = self.line("Latent (unobserved) nodes")
        self.barred = {self.x, self.y, *(() if latent == "none" else ast.literal_eval(latent))}
        self.outcome_only = "ancestors of the outcome only" in text

    def line(self, label: str) -> str | None:
        found = re.search(rf"\b{re.escape(label)}: (.*)$", self.text, re.MULTILINE)
        return found and found[1]

    def given(self, what: str) -> set[str] | None:
        line = self.line(f"Given {what}")
        return None if line is None else set(ast.literal_eval(line))

    def with_descendants(self, names: set[str]) -> set[str]:
        return names.union(*(nx.descendants(self.graph, n) for n in names if n in self.graph))

    def ancestors(self) -> set[str]:
        ends = [self.y] if self.outcome_only else [self.x, self.y]
        return set().union(*(nx.ancestors(self.graph, end) for end in ends))

    def causal(self) -> set[str]:
        return nx.descendants(self.graph, self.x) & (nx.ancestors(self.graph, self.y) | {self.y})

    def sets(self) -> dict[str, set[str]]:
        found = {}
        if "Find the descendants of the treatment" in self.text:
            found["descendants"] = nx.descendants(self.graph, self.x)
        if "Find the ancestors of" in self.text:
            found["ancestors"] = self.ancestors()
        if "Find the intersection" in self.text:
            descendants = found.get("descendants", self.given("descendants"))
            ancestors = found.get("ancestors", self.given("ancestors"))
            found["intersection"] = (descendants & (ancestors | {self.y})) - {self.x}
        if "Find the forbidden set" in self.text:
            found["forbidden_set"] = self.with_descendants(self.given("nodes on causal paths"))
        if "Form the candidate set" in self.text:
            found["candidate_set"] = self.candidate()
        return found

    def candidate(self) -> set[str]:
        if (candidate := self.given("candidate set")) is not None:
            return candidate
        if re.search("the parents of the (given nodes|outcome and of the mediators)", self.text):
            causal = self.given("nodes on causal paths")
            forbidden = self.given("forbidden nodes")
            if causal is None:
                causal, forbidden = self.causal(), nx.descendants(self.graph, self.x)
            parents = {a for a, b in self.graph.edges if b in causal}
            return parents - forbidden - self.barred
        if (ancestors := self.given("ancestors")) is not None:
            return ancestors - self.given("forbidden nodes") - self.barred
        return self.ancestors() - self.with_descendants(self.causal()) - self.barred

    def answer(self) -> set[str] | None:
        candidate = self.candidate()
        tested = (candidate & set(self.graph)) - {self.x, self.y}
        if "treatment's observed ancestors" in self.text or self.outcome_only:
            tested |= nx.ancestors(self.graph, self.x) - self.barred
        back_door = self.graph.copy()
        back_door.remove_edges_from([(self.x, node) for node in self.causal()])
        if not d_separated(back_door, self.x, self.y, tested):
            return None
        if "minimal adjustment set" in self.text:
            for node in sorted(candidate):
                if d_separated(back_door, self.x, self.y, tested - {node}):
                    tested, candidate = tested - {node}, candidate - {node}
        return candidate


def d_separated(graph: nx.DiGraph, x: str, y: str, z: set[str]) -> bool:
    """By the moral ancestral graph, since networkx's own test can take exponential time."""
    kept = {x, y, *z}.union(*(nx.ancestors(graph, node) for node in {x, y, *z}))
    moral = nx.moral_graph(graph.subgraph(kept))
    moral.remove_nodes_from(z)
    return not nx.has_path(moral, x, y)


def read_graph(prompt: str) -> nx.DiGraph:
    """The first graph in the prompt, in any encoding."""
    heading, *lines = prompt[prompt.index("A causal DAG, ") :].partition("\n\n")[0].split("\n")
    if "JSON" in heading:
        return nx.DiGraph(json.loads(lines[0]))
    if "matrix" in heading:
        (_, *columns), *rows = csv.reader(lines)
        return nx.DiGraph(
            {
                source: [name for name, cell in zip(columns, cells, strict=True) if cell == "1"]
                for source, *cells in rows
            }
        )
    if "DOT" in heading:
        statements = [_names(line) for line in lines[1:-1]]
        nodes = [names[0] for names in statements if len(names) == 1]
        edges = [names for names in statements if len(names) == 2]
    elif "in words" in heading:
        nodes = _names(lines[0].removeprefix("The nodes are "))
        edges = [(names[0], names[-1]) for names in map(_names, lines[1:-1])]
    else:
        nodes = _names(lines[0].removeprefix("Nodes: "))
        edges = [_names(line) for line in lines[2:]]
    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    return graph


def _names(line: str) -> list[str]:
    return [json.loads(name) if name[0] == '"' else name for name in _NAME.findall(line)]
