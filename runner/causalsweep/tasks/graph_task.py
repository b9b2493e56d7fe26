"""What the tasks on graphs have in common: their cases, axes and ways of writing a graph."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from causalsweep.core.spelling import Names
from causalsweep.core.templates import Templates, shipped_templates
from causalsweep.core.text import csv_text
from causalsweep.graphs.algorithms.dag import Dag, Edge, Query, joined, structure_hash
from causalsweep.task_api.case import Case, CaseT, Drawing, NodeMark
from causalsweep.task_api.layout import Axis, Row
from causalsweep.task_api.task import SettingsT, Task

GRAPH = Axis("graph", report="none", usual="random")
SIZE = Axis("size", "graph size", across="{} nodes")
LEVEL = Axis("metadata", "metadata level", paired=True, ordered=True)
ENCODING = Axis("encoding", main=False, paired=True, usual="json")
EDGE_PROBABILITY = Axis("edge_probability", role="case", report="table", main=False)

GRAPH_AXES = (GRAPH, SIZE, LEVEL)
GRAPH_COLUMNS = {"graph": str, "size": int, "metadata": str, "cluster_id": str}

QUERY_BASES = {
    "self_consistency": "cot",
    **dict.fromkeys(("self_critique", "plan_and_solve", "debate", "with_tools"), "instructions"),
}

GRAPH_FEATURES = (
    *("causal_path_length", "mediators", "mediator_descendants"),
    *("colliders", "latents", "edges"),
)

Encoding = Literal["json", "edge_list", "dot", "matrix", "sentences"]

_quoted = json.JSONEncoder(ensure_ascii=False).encode


def short_hash(content: Any) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:16]


@dataclass(frozen=True, eq=False, kw_only=True)
class GraphCase(Case):
    """A case whose right answer rests on a graph."""

    variables: str = field(default="", repr=False)
    """What the metadata level says about the nodes."""
    templates: Templates = field(default_factory=shipped_templates, repr=False)

    @abstractmethod
    def skeleton(self) -> tuple[Any, ...]:
        """The arguments of `structure_hash`: the DAG, and what a relabelling must keep."""

    @cached_property
    def structure(self) -> str:
        """A hash that is equal for cases that are equal up to relabelling."""
        return structure_hash(*self.skeleton())

    @property
    def columns(self) -> Row:
        """Cases that share a `cluster_id` are one observation."""
        return {"cluster_id": self.structure}


@dataclass(frozen=True, eq=False)
class QueryCase(GraphCase):
    """A DAG, a treatment, an outcome and the latent nodes, under the names the model is shown."""

    nodes: tuple[str, ...]
    edges: tuple[Edge, ...]
    query: Query = field(repr=False)
    """The question on bit masks."""
    case_id: str = ""
    encoding: Encoding = "json"

    @property
    def treatment(self) -> str:
        return self.query.dag.names[self.query.x]

    @property
    def outcome(self) -> str:
        return self.query.dag.names[self.query.y]

    @cached_property
    def latent(self) -> tuple[str, ...]:
        return tuple(self.named(self.query.latent))

    @cached_property
    def names(self) -> Names:
        return Names(self.nodes)

    @property
    def columns(self) -> Row:
        ends = {"treatment": self.treatment, "outcome": self.outcome}
        return super().columns | {"case_id": self.case_id, **ends}

    @property
    def facts(self) -> Row:
        return {
            "nodes": list(self.nodes),
            "edges": self.edges,
            "treatment": self.treatment,
            "outcome": self.outcome,
            "latent": list(self.latent),
        }

    @cached_property
    def description(self) -> str:
        """The graph, the words on its variables, the treatment, outcome and latent nodes."""
        graph = encode(self.encoding, self.nodes, self.edges)
        return self.templates.render(
            f"{self.folder}/description", graph=graph, variables=self.variables, **self.facts
        )

    def named(self, mask: int) -> list[str]:
        """The nodes of a bit mask, in the order shown."""
        return sorted(self.query.dag.named(mask), key=self.names.position.__getitem__)

    def mask(self, names: Iterable[str]) -> int:
        """The bit mask of those names that are nodes."""
        return sum(map(self._bits.__getitem__, self._bits.keys() & names))

    def skeleton(self) -> tuple[Any, ...]:
        return self.query.dag, self.query.roles

    def drawing(self) -> Drawing:
        marks: dict[str, list[NodeMark]] = {node: ["latent"] for node in self.latent}
        marks |= {self.treatment: ["treatment"], self.outcome: ["outcome"]}
        return Drawing(self.nodes, [(source, target, "") for source, target in self.edges], marks)

    def graph(self) -> Row:
        """The question as JSON."""
        keys = ("nodes", "edges", "treatment", "outcome", "latent")
        return {key: self.facts[key] for key in keys} | {"edges": list(map(list, self.edges))}

    @cached_property
    def _bits(self) -> dict[str, int]:
        return {name: 1 << node for node, name in enumerate(self.query.dag.names)}


def restored_query(record: Row, numbered: list[str]) -> tuple[Any, ...]:
    """The arguments of `QueryCase`, from its record. `numbered` has the nodes by their numbers."""
    dag = Dag.of(numbered, record["edges"])
    query = Query.of(dag, record["treatment"], record["outcome"], record["latent"])
    edges = tuple(map(tuple, record["edges"]))
    return tuple(record["nodes"]), edges, query, record["case_id"], record["encoding"]


@dataclass(frozen=True, kw_only=True, eq=False)
class GraphTask(Task[CaseT, SettingsT]):
    """A task whose cases are `GraphCase`s."""

    cluster: str = "cluster_id"
    more_cases: str = "Raise `cases`, or use larger graphs"
    scores_unanswered: bool = True


def features_of(query: Query) -> dict[str, int]:
    """A collider is a node with two parents or more. With no causal path, its length is 0."""
    dag, causal, outcome = query.dag, query.causal(), 1 << query.y
    length, reached = 0, 1 << query.x
    while causal and not reached & outcome:
        length, reached = length + 1, joined(dag.children, reached) & causal
    counts = (
        length,
        (causal & ~outcome).bit_count(),
        (query.forbidden() & ~causal & ~dag.descendants(outcome)).bit_count(),
        sum(parents.bit_count() > 1 for parents in dag.parents),
        query.latent.bit_count(),
        sum(parents.bit_count() for parents in dag.parents),
    )
    return dict(zip(GRAPH_FEATURES, counts, strict=True))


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
