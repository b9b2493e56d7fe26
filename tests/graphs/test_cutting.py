from dataclasses import replace
from itertools import combinations
from pathlib import Path
from random import Random

import networkx as nx
import pytest

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.dag import random_dag
from causalsweep.graphs.network import Network
from causalsweep.graphs.sources import cut, find_network


def is_a_part(network, nodes):
    graph = nx.Graph(edge for edge in network.edges if set(edge) <= set(nodes))
    graph.add_nodes_from(nodes)
    closed = all(cause in nodes for cause, effect in network.edges if effect in nodes)
    return closed and nx.is_connected(graph)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("alarm", range(1, 37)), ("hailfinder", [25, 28, 30]), ("andes", [10, 100, 220])],
)
def test_a_cut_is_a_part_of_the_size_with_its_edges_tables_and_words(name, sizes):
    whole = find_network(name, Path())
    for size in sizes:
        part = cut(whole, size, "0")
        assert len(part.nodes) == size and is_a_part(whole, part.nodes)
        assert part.edges == tuple(edge for edge in whole.edges if edge[1] in part.nodes)
        assert part.tables == {node: whole.tables[node] for node in part.nodes}
        assert part.metadata.variables.keys() == set(part.nodes)


@pytest.mark.parametrize("seed", [str(seed) for seed in range(20)])
def test_a_size_is_refused_only_if_no_part_has_it(seed):
    dag = random_dag(Random(seed), 8, 0.3)
    network = Network("small", dag.names, tuple(dag.edges()))
    for size in range(1, 8):
        if any(is_a_part(network, nodes) for nodes in combinations(network.nodes, size)):
            assert len(cut(network, size, seed).nodes) == size
        else:
            with pytest.raises(InputError):
                cut(network, size, seed)


@pytest.mark.parametrize(
    ("name", "size", "offered"),
    [
        ("asia", 4, [1, 2, 3, 5, 6, 7, 8]),
        ("sachs", 9, [*range(1, 9), 11]),
        ("cancer", 10**12, [1, 3, 4, 5]),
    ],
)
def test_an_impossible_size_is_refused_with_the_possible_ones(name, size, offered):
    with pytest.raises(InputError, match=rf"'{name}'.* {size} .*: {str(offered)[1:-1]}\.$"):
        cut(find_network(name, Path()), size, "0")


def test_a_disconnected_network_is_whole_at_its_own_size():
    sachs = find_network("sachs", Path())
    assert cut(sachs, 11, "0") == sachs


def test_a_cut_depends_on_the_seed_and_not_on_the_files_order():
    alarm = find_network("alarm", Path())
    turned = replace(alarm, nodes=alarm.nodes[::-1], edges=alarm.edges[::-1])
    pinned = ["CVP", "HISTORY", "HYPOVOLEMIA", "LVEDVOLUME", "LVFAILURE", "STROKEVOLUME"]
    assert sorted(cut(alarm, 6, "0").nodes) == sorted(cut(turned, 6, "0").nodes) == pinned
    assert len({cut(alarm, 6, str(seed)).nodes for seed in range(10)}) > 3


def test_marks_outlive_a_cut_only_with_their_nodes():
    edges = (("u", "x"), ("x", "y"), ("y", "z"))
    chain = Network("chain", tuple("uxyz"), edges, treatment="x", outcome="y", latent=("u", "z"))
    parts = [cut(chain, size, "0") for size in (3, 2)]
    marks = [(part.treatment, part.outcome, part.latent) for part in parts]
    assert marks == [("x", "y", ("u",)), (None, None, ("u",))]
