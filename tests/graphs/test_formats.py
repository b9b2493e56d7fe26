"""What holds for every graph format."""

import gzip
import json
import unicodedata
from contextlib import suppress
from random import Random

import networkx as nx
import pytest

from causalsweep import read_graph
from causalsweep.core.errors import InputError
from causalsweep.core.files import MAX_BYTES
from causalsweep.graphs.formats.draft import MAX_NODES
from tests.support.graph_files import read, refusal

NODES = ["Größe", "lung cancer", "p.53", "O'Neil, Jr", "alone"]
EDGES = [("Größe", "lung cancer"), ("p.53", "lung cancer"), ("lung cancer", "O'Neil, Jr")]


def graph_of(nodes, edges):
    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edges_from(edges)
    return graph


def statements(graph):
    lines = [f'"{node}"' for node in graph] + [f'"{a}" -> "{b}"' for a, b in graph.edges]
    return "{\n" + "\n".join(lines) + "\n}\n"


def bif(graph):
    text = "network unknown {\n}\n"
    text += "".join(f'variable "{n}" {{\n type discrete [ 2 ] {{ y, n }};\n}}\n' for n in graph)
    for node in graph:
        family = " ".join(f'"{name}"' for name in (node, *graph.predecessors(node)))
        text += f"probability ( {family} ) {{\n default 0.5, 0.5;\n}}\n"
    return text


def edge_list(graph):
    rows = [(node, "") for node in graph] + list(graph.edges)
    return "source,target\n" + "".join(f'"{a}","{b}"\n' for a, b in rows)


def matrix(graph):
    rows = [["", *graph]] + [[a, *(int(graph.has_edge(a, b)) for b in graph)] for a in graph]
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def as_json(convert):
    return lambda graph: json.dumps(convert(graph), ensure_ascii=False, indent=1)


def publication(graph):
    return {"nodes": list(graph), "edges": [{"source": a, "target": b} for a, b in graph.edges]}


def native(graph):
    variables = [{"name": node, "parents": list(graph.predecessors(node))} for node in graph]
    return {"format": "causalsweep-graph/1", "variables": variables}


WRITERS = {
    "g.bif": bif,
    "g.dagitty": lambda graph: f"dag {statements(graph)}",
    "g.dot": lambda graph: f"digraph {statements(graph)}",
    "g.gml": lambda graph: "\n".join(nx.generate_gml(graph)),
    "g.graphml": lambda graph: "\n".join(nx.generate_graphml(graph)),
    "edges.csv": edge_list,
    "matrix.tsv": matrix,
    "links.json": as_json(lambda graph: nx.node_link_data(graph, edges="links")),
    "edges.json": as_json(lambda graph: nx.node_link_data(graph, edges="edges")),
    "adjacency.json": as_json(nx.adjacency_data),
    "lists.json": as_json(nx.to_dict_of_lists),
    "dicts.json": as_json(nx.to_dict_of_dicts),
    "publication.json": as_json(publication),
    "native.json": as_json(native),
}
SAVED = {
    "clean": str.encode,
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "excel": lambda text: text.encode("cp1252"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "padded": lambda text: f"\n\n{text}\n\n".encode(),
    "fenced": lambda text: f"```text\n{text}\n```\n".encode(),
    "gzipped": lambda text: gzip.compress(text.encode()),
}
every_format = pytest.mark.parametrize("name", WRITERS)


@every_format
@pytest.mark.parametrize("saved", SAVED)
def test_every_format_gives_the_same_graph_however_it_is_saved(tmp_path, name, saved):
    network = read(tmp_path, name, SAVED[saved](WRITERS[name](graph_of(NODES, EDGES))))
    assert list(network.nodes) == NODES
    assert sorted(network.edges) == sorted(EDGES)


@every_format
@pytest.mark.parametrize("misnamed", ["graph", "graph.txt", "graph.CSV"])
def test_the_text_shows_the_format_when_the_extension_does_not(tmp_path, name, misnamed):
    network = read(tmp_path, misnamed, WRITERS[name](graph_of(NODES, EDGES)))
    assert (network.name, sorted(network.edges)) == ("graph", sorted(EDGES))


@every_format
def test_a_cycle_is_spelt_out(tmp_path, name):
    text = WRITERS[name](graph_of("abcd", ["ab", "bc", "ca", "cd"]))
    assert "cycle: a -> b -> c -> a." in refusal(tmp_path, name, text)


@every_format
def test_a_self_loop_is_refused(tmp_path, name):
    text = WRITERS[name](graph_of("abcd", ["ab", "bb"]))
    assert "'b' has an edge to itself" in refusal(tmp_path, name, text)


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "matrix.tsv"])
def test_too_many_nodes_are_refused(tmp_path, name):
    text = WRITERS[name](graph_of((f"v{n}" for n in range(MAX_NODES + 1)), []))
    assert "over the limit of 10,000 nodes" in refusal(tmp_path, name, text)


@every_format
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path, name):
    text, rng, refused = WRITERS[name](graph_of(NODES, EDGES)), Random(name), 0
    pieces = [*"{}[]()<>\"',;:|=#\\\n-", "null", "1e999", "[]", "{}", "->", "/*", "&x;", ""]
    for _ in range(120):
        start = rng.randrange(len(text))
        damaged = text[:start] + rng.choice(pieces) + text[start + rng.choice([0, 1, 9, 999]) :]
        refused += 1
        with suppress(InputError):
            network = read(tmp_path, name, damaged)
            assert nx.is_directed_acyclic_graph(graph_of(network.nodes, network.edges))
            refused -= 1
    assert refused > 0


GROUP = " ".join(f"v{number}" for number in range(1000))
LIMITS = {
    "deeper.json": ("[" * 200_000, "50 levels of nesting"),
    "deep.dot": ("digraph " + "{" * 200_000, "50 levels of nesting"),
    "deep.dagitty": ("dag " + "{" * 200_000, "50 levels of nesting"),
    "deep.gml": ("graph [ " + "a [ " * 200_000, "50 levels of nesting"),
    "dense.dagitty": (f"dag {{ {{{GROUP}}} -> {{{GROUP}}} }}", "250,000 edges"),
    "name.dot": (f"digraph {{ {'a' * 201} }}", "200 characters"),
    "table.bif": (bif(graph_of([], [(f"v{n}", "x") for n in range(60)])), "5,000,000 prob"),
    "wide.csv": (",".join(f"v{number}" for number in range(10_002)), "10,000 nodes"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_file_past_a_limit_is_refused_with_the_limit(tmp_path, name):
    text, limit = LIMITS[name]
    assert f"over the limit of {limit}" in refusal(tmp_path, name, text)


def test_the_size_limit_counts_unpacked_bytes(tmp_path):
    packed = gzip.compress(b" " * (MAX_BYTES + 1), compresslevel=1)
    assert "32 MB once unpacked" in refusal(tmp_path, "g.bif.gz", packed)


def test_a_long_chain_needs_no_recursion(tmp_path):
    chain = " -> ".join(f"v{number}" for number in range(5000))
    assert len(read(tmp_path, "g.dot", f"digraph {{ {chain} }}").edges) == 4999
    message = refusal(tmp_path, "g.dot", f"digraph {{ {chain} -> v0 }}")
    assert "v49 -> (4,901 more) -> " in message


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (" \n", "is empty"),
        ("Dear all,\nhere is the graph that I promised.\n", "format is not clear"),
    ],
)
def test_a_file_that_is_no_graph_is_refused(tmp_path, text, said):
    assert said in refusal(tmp_path, "notes.txt", text)


def test_read_graph_keeps_words_marks_and_isolated_nodes(tmp_path):
    path = tmp_path / "study.dagitty"
    path.write_text('dag { X [exposure, label="Dose", states="low, high"] Y [outcome] X <-> Y Z }')
    graph = read_graph(str(path))
    assert isinstance(graph, nx.DiGraph)
    assert dict(graph.nodes(data=True)) == {
        "X": {"label": "Dose", "states": ("low", "high")},
        "Y": {},
        "Z": {},
        "U1": {},
    }
    assert set(graph.edges) == {("U1", "X"), ("U1", "Y")}
    marks = {key: graph.graph[key] for key in ("name", "treatment", "outcome", "latent")}
    assert marks == {"name": "study", "treatment": "X", "outcome": "Y", "latent": ("U1",)}
