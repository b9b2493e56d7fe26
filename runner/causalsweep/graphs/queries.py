"""The Python API on networkx graphs: the adjustment criterion and the ID algorithm."""

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from causalsweep.core.errors import InputError, Problems, did_you_mean
from causalsweep.graphs.algorithms.dag import Dag, Query, members
from causalsweep.graphs.algorithms.formula_tree import Unreadable
from causalsweep.graphs.algorithms.formulas.grading import FormulaLimits, grade
from causalsweep.graphs.algorithms.identification import estimand
from causalsweep.graphs.fields import is_latent
from causalsweep.graphs.network import Network

if TYPE_CHECKING:
    import networkx as nx

_FORMULA_LIMITS = FormulaLimits(length=200_000, cost=100_000_000)


def to_digraph(network: Network) -> "nx.DiGraph":
    import networkx as nx

    graph = nx.DiGraph(
        name=network.name,
        field=network.metadata.domain,
        context=network.metadata.context,
        treatment=network.treatment,
        outcome=network.outcome,
        latent=network.latent,
    )
    graph.add_nodes_from(network.nodes)
    graph.add_edges_from(network.edges)
    for name, variable in network.metadata.variables.items():
        graph.nodes[name].update((key, value) for key, value in asdict(variable).items() if value)
    return graph


def canonical_set(
    dag: "nx.DiGraph", x: Hashable, y: Hashable, latent: Iterable[Hashable] = ()
) -> frozenset[Any] | None:
    """The canonical adjustment set for the effect of `x` on `y`, or None if no set is valid.

    It holds the ancestors of `x` or `y` that are neither latent nor forbidden. Nodes that the
    graph marks as latent count as well as those in `latent`.
    """
    found, nodes = _query(dag, x, y, latent).canonical(), list(dag)
    return None if found is None else frozenset(nodes[node] for node in members(found))


def is_valid_adjustment(
    dag: "nx.DiGraph",
    x: Hashable,
    y: Hashable,
    z: Iterable[Hashable],
    latent: Iterable[Hashable] = (),
) -> bool:
    """Whether adjusting for `z` identifies the total effect of `x` on `y`. Takes linear time.

    Nodes that the graph marks as latent count as well as those in `latent`.
    """
    return _query(dag, x, y, latent).is_valid(_mask(dag, z, "z"))


def identify(
    dag: "nx.DiGraph", x: Hashable, y: Hashable, latent: Iterable[Hashable] = ()
) -> str | None:
    """A formula for P(y | do(x)) in terms of the observed distribution, or None if there is none.

    Nodes that the graph marks as latent count as well as those in `latent`.
    """
    return estimand(_query(dag, x, y, latent))


def is_valid_formula(
    dag: "nx.DiGraph", x: Hashable, y: Hashable, formula: str, latent: Iterable[Hashable] = ()
) -> bool:
    """Whether `formula` equals P(y | do(x)) in every model of the graph, judged by its value.

    It may be plain text, LaTeX or Unicode. Text that is no formula raises `InputError`. Nodes
    that the graph marks as latent count as well as those in `latent`.
    """
    query = _query(dag, x, y, latent)
    if not isinstance(formula, str):
        raise InputError(f"the formula is {formula!r:.60}. Give it as text, such as 'P(y | x)'.")
    try:
        return grade(query, formula, _FORMULA_LIMITS).fault is None
    except Unreadable as error:
        raise InputError(
            f"the formula can't be graded: {error}. Write it like 'sum_z P(y | x, z) P(z)', with "
            "double quotes around a name that is not one plain word."
        ) from None


def _query(graph: "nx.DiGraph", x: Hashable, y: Hashable, latent: Iterable[Hashable]) -> Query:
    import networkx as nx

    if not isinstance(graph, nx.DiGraph):
        raise InputError(f"the graph is a {type(graph).__name__}. Give a networkx.DiGraph.")
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [str(edge[0]) for edge in nx.find_cycle(graph)]
        raise InputError(
            f"the graph has a cycle: {' -> '.join([*cycle, cycle[0]])}. Remove one of its edges."
        )
    treatment, outcome = _mask(graph, [x], "x"), _mask(graph, [y], "y")
    listed = _several(graph.graph.get("latent") or ())
    if absent := [node for node in listed if node not in graph]:
        # Harmless in a subgraph, but after renaming the node would count as observed.
        warnings.warn(
            f"the graph marks {absent[0]!r} as latent, but has no such node. "
            "If you renamed or removed it, update graph.graph['latent'].",
            stacklevel=3,
        )
    marked = (node for node, own in graph.nodes(data=True) if node in listed or is_latent(own))
    hidden = _mask(graph, [*_several(latent), *marked], "latent")
    if treatment == outcome:
        raise InputError(f"x and y are both {x!r}. Give two different nodes.")
    if hidden & (treatment | outcome):
        raise InputError(
            f"{x if hidden & treatment else y!r} is latent, but x and y must be observed. "
            "Take it out of `latent`, or remove its mark from the graph."
        )
    names = list(map(str, graph))
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"two nodes are both written {twice!r}. Rename one of them.")
    dag = Dag.of(names, ((str(a), str(b)) for a, b in graph.edges()))
    return Query(dag, treatment.bit_length() - 1, outcome.bit_length() - 1, hidden)


def _mask(graph: "nx.DiGraph", nodes: Iterable[Hashable], argument: str) -> int:
    problems, given = Problems(), _several(nodes)
    for node in (node for node in given if node not in graph):
        hint = did_you_mean(str(node), map(str, graph))
        problems.add(f"{argument}: {node!r} is not in the graph. {hint}")
    problems.raise_if_any()
    chosen = set(given)
    return sum(1 << position for position, node in enumerate(graph) if node in chosen)


def _several(nodes: Iterable[Hashable]) -> list[Hashable]:
    """A lone node stands for a list of one, and not for its letters."""
    return [nodes] if isinstance(nodes, str) or not isinstance(nodes, Iterable) else list(nodes)
