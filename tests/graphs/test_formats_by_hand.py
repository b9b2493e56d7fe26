import pytest

from causalsweep.core.errors import InputError
from causalsweep.graphs.formats.read import read_network


@pytest.mark.parametrize(
    "text",
    [
        '{"variables": ["a", "b", "c"], "edges": ["a -> b"]}',
        '{"variables": [{"name": "a"}, {"name": "b"}, {"name": "c"}], "edges": [["a", "b"]]}',
        '{"vertices": ["a", "b", "c"], "arcs": ["a→b"]}',
        '{"id": 7, "nodes": ["a", "b", "c"], "edges": [{"source": "a", "target": "b", "note": 1}]}',
        "from/to;a;b;c\na;-;1;\nb;;-;\nc;;;-\n",
        "source,a,b,c\nc,,,\na,,X,\nb,,,\n",
        '"a" "b" "c"\n"a" 0 1 0\n"b" 0 0 0\n"c" 0 0 0\n',
    ],
)
def test_one_edge_and_an_isolated_node(tmp_path, text):
    (tmp_path / "graph").write_text(text, encoding="utf-8")
    network = read_network(tmp_path / "graph")
    assert (sorted(network.nodes), network.edges) == (["a", "b", "c"], (("a", "b"),))


@pytest.mark.parametrize("edge", ["a <-> b", "a <--> b", "a -- b", "a -> b -> c"])
def test_text_that_is_not_one_arrow_is_refused(tmp_path, edge):
    (tmp_path / "graph").write_text(f'{{"edges": ["a -> c", "{edge}"]}}')
    with pytest.raises(InputError, match="edge 2"):
        read_network(tmp_path / "graph")


def test_a_bare_list_of_arrows(tmp_path):
    (tmp_path / "graph").write_text('["a -> b"]')
    assert read_network(tmp_path / "graph").edges == (("a", "b"),)
