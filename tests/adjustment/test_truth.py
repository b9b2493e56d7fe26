import gzip
import json
from itertools import combinations, pairwise

import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.dag import Dag, Query
from causalsweep.graphs.queries import canonical_set, is_valid_adjustment
from tests.support.adjustment_cases import DATA


def test_agrees_with_dagitty():
    lines = gzip.decompress((DATA / "adjustment.jsonl.gz").read_bytes()).splitlines()
    assert len(lines) == 900
    for row in map(json.loads, lines):
        dag = Dag.of(row["nodes"], row["edges"])
        query = Query.of(dag, row["treatment"], row["outcome"], row["latent"])
        canonical = None if row["canonical"] is None else dag.mask(row["canonical"])
        assert query.canonical() == canonical, row["id"]
        for field, listed in ("all", query.all_sets), ("minimal", query.minimal_sets):
            if row.get(field) is not None:
                assert sorted(listed()) == sorted(map(dag.mask, row[field])), row["id"]
        for probe in row["probes"]:
            assert query.is_valid(dag.mask(probe["set"])) == probe["valid"], row["id"]


@st.composite
def questions(draw):
    nodes = range(draw(st.integers(3, 6)))
    graph = nx.DiGraph(edge for edge in combinations(nodes, 2) if draw(st.booleans()))
    graph.add_nodes_from(nodes)
    x, y, *others = draw(st.permutations(nodes))
    return graph, x, y, others, {node for node in others if draw(st.integers(0, 4)) == 4}


def is_open(graph, path, z):
    return all(
        z & {node, *nx.descendants(graph, node)}
        if graph.has_edge(before, node) and graph.has_edge(after, node)
        else node not in z
        for before, node, after in zip(path, path[1:], path[2:], strict=False)
    )


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(questions())
def test_agrees_with_trying_every_path(question):
    graph, x, y, others, latent = question
    paths = list(nx.all_simple_paths(graph.to_undirected(), x, y))
    causal = [path for path in paths if all(graph.has_edge(*edge) for edge in pairwise(path))]
    on_paths = {node for path in causal for node in path[1:]}
    barred = on_paths.union(latent, *(nx.descendants(graph, node) for node in on_paths))
    dag = Dag.of(map(str, sorted(graph)), (tuple(map(str, edge)) for edge in graph.edges))
    valid_sets = []
    for z in (set(some) for size in range(5) for some in combinations(others, size)):
        left_open = [path for path in paths if path not in causal and is_open(graph, path, z)]
        valid = not z & barred and not left_open
        assert is_valid_adjustment(graph, x, y, z, latent) == valid
        valid_sets += [z] * valid
        if not z & barred:
            path = Query(dag, x, y).open_path(dag.mask(map(str, z)))
            assert path in (left_open or [None])
    assert canonical_set(graph, x, y, latent) in (valid_sets or [None])


def test_a_deep_layered_graph_with_tuples_for_nodes():
    graph = nx.DiGraph(((i, a), (i + 1, b)) for i in range(250) for a in range(4) for b in range(4))
    found = canonical_set(graph, (100, 0), (200, 0))
    assert found == {(i, a) for i in range(101) for a in range(4)} - {(100, 0)}
    assert not is_valid_adjustment(graph, (100, 0), (200, 0), [(99, 0)])


def test_a_lone_name_is_one_node():
    graph = nx.DiGraph([("age", "X"), ("age", "Y"), ("X", "Y")])
    assert is_valid_adjustment(graph, "X", "Y", "age")
    assert canonical_set(graph, "X", "Y", latent="age") is None


@pytest.mark.parametrize(
    ("graph", "arguments", "message"),
    [
        (nx.DiGraph(["XY", "YX"]), ("X", "Y"), "cycle: X -> Y -> X"),
        (nx.DiGraph([("X", "cancer")]), ("X", "cancr"), "Did you mean 'cancer'"),
        (nx.DiGraph(["XY"]), ("X", "X"), "two different nodes"),
        (nx.DiGraph(["XY"]), ("X", "Y", ["Y"]), "'Y' is latent"),
        (nx.Graph(["XY"]), ("X", "Y"), "Give a networkx.DiGraph"),
    ],
)
def test_bad_questions_are_refused(graph, arguments, message):
    with pytest.raises(InputError, match=message):
        canonical_set(graph, *arguments)
