"""Cases that are equal up to relabelling are one observation."""

from collections import defaultdict
from itertools import combinations
from pathlib import Path
from random import Random

import networkx as nx
import pytest

from causalsweep.core.templates import shipped_templates
from causalsweep.graphs.algorithms.dag import random_dag, structure_hash
from causalsweep.task_api.catalog import built_in
from causalsweep.task_api.task import Context
from tests.support.sweeps import manifest


def marked(nodes, edges, role):
    graph = nx.DiGraph(list(map(tuple, edges)))
    graph.add_nodes_from((node, {"role": role(node)}) for node in nodes)
    return graph


def is_relabelling(first, second):
    return nx.is_isomorphic(first, second, node_match=dict.__eq__)


def with_query(case):
    ends = {case.treatment: "x", case.outcome: "y"}
    return marked(case.nodes, case.edges, lambda node: (ends.get(node), node in case.latent))


def with_question(case):
    told = case.export().metadata
    keys = ["y", "collider", "instrument", "unobserved", "given", "fixed", "mediators", "monotone"]
    keys += ["x"] * (told["query"] != "marginal")
    sets = [[told[key]] if isinstance(told[key], str) else told[key] or () for key in keys]
    return marked(case.names, case.dag.edges(), lambda n: (told["query"], [n in s for s in sets]))


def bare(case):
    return marked(case.truth.nodes, case.truth.edges, lambda node: None)


def cases(name, **table):
    task = built_in(name)
    settings = task.settings(strategies=next(iter(task.strategies)), **table)
    series = task.series(settings, Context(0, Path(), shipped_templates()))
    return [one.case(index) for one in series for index in range(len(one))]


def test_the_hash_agrees_with_isomorphism():
    rng, by_hash = Random(0), defaultdict(list)
    for _ in range(300):
        dag = random_dag(rng, 4, 0.5)
        graph = marked(dag.names, dag.edges(), lambda node, dag=dag: node == dag.names[0])
        by_hash[structure_hash(dag, [1])].append(graph)
    assert all(is_relabelling(same[0], one) for same in by_hash.values() for one in same)
    assert not any(is_relabelling(a[0], b[0]) for a, b in combinations(by_hash.values(), 2))


@pytest.mark.parametrize(
    ("name", "table", "as_graph"),
    [
        ("adjustment", {"sizes": 4, "sampling": "stratified", "shuffles": 1}, with_query),
        ("identification", {"sizes": 4, "metadata": ["L0", "L1"]}, with_query),
        ("questions", {"sizes": 3}, with_question),
        ("discovery", {"sizes": 4, "metadata": "L3"}, bare),
    ],
)
def test_a_cluster_is_a_class_of_relabellings(name, table, as_graph):
    drawn = cases(name, cases=45, **table)
    column, task = built_in(name).cluster, built_in(name)
    clusters = [(case.columns[column], as_graph(case)) for case in drawn]
    for (first, one), (second, other) in combinations(clusters, 2):
        assert (first == second) == is_relabelling(one, other)
    assert len(dict(clusters)) < len({case.columns["case_id"] for case in drawn})
    assert [task.restore(case.record()).columns[column] for case in drawn] == [
        cluster for cluster, _ in clusters
    ]


def test_twins_and_their_relabellings_are_one_cluster():
    drawn = cases("adjustment", sizes=6, cases=200, sampling="hard")
    clusters = defaultdict(set)
    for case in drawn:
        clusters[case.structure].add(case.columns["cluster_id"])
        clusters[case.twins].add(case.columns["cluster_id"])
    assert {len(found) for found in clusters.values()} == {1}
    assert 5 < len({case.columns["cluster_id"] for case in drawn}) < 100


def test_intervals_count_structures(workspace, server):
    server.respond = lambda request: "Answer: not identifiable"
    table = {"strategies": ["simple"], "sizes": [4], "cases": 60}
    content = manifest(server.url) | {"identification": table}
    content.pop("adjustment", None)
    results = workspace.run(content)
    classes = []
    for case in cases("identification", sizes=4, cases=60):
        if not any(is_relabelling(with_query(case), other) for other in classes):
            classes.append(with_query(case))
    assert set(results.table("identification_overall")["cases"]) == {len(classes)}
    assert len(classes) < results.identification["case_id"].n_unique()
