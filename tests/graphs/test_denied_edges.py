"""An edge that a file denies or reverses is never read forwards."""

import json

import networkx as nx
import pytest

from tests.support.graph_files import arrows, read, refusal

SAID = [
    ("edge", "No", ""),
    ("Is Edge", "FALSE", ""),
    ("present", "0", ""),
    ("weight", "0.0e+00", ""),
    ("forbidden", "yes", ""),
    ("relation", "no edge", ""),
    ("status", "absent", ""),
    ("note", "not an edge", ""),
    ("probability", "0", ""),
    ("interaction", "<--", "c>b"),
    ("anything", "←", "c>b"),
    ("direction", "reverse", "c>b"),
    ("dir", "back", "c>b"),
    ("relation", "is caused by", "c>b"),
    ("sourceEndpoint", "ARROW", "c>b"),
    ("edge", "<->", "U1>b U1>c"),
    ("relation", "inhibits", "b>c"),
    ("p_value", "0", "b>c"),
    ("note", "--", "b>c"),
]


@pytest.mark.parametrize(("key", "value", "edges"), SAID)
def test_a_column_and_an_attribute_say_the_same(tmp_path, key, value, edges):
    graph = nx.DiGraph([("b", "c", {key: value})])
    for text in (
        f"from,{key},to\nb,{value},c\n",
        json.dumps(nx.node_link_data(graph, edges="edges")),
        json.dumps(nx.to_dict_of_dicts(graph)),
        "\n".join(nx.generate_graphml(graph)),
    ):
        network = read(tmp_path, "g", text)
        assert arrows(network) == set(edges.split())
        assert {"b", "c"} <= set(network.nodes)


YED = (
    '<graphml xmlns="http://graphml.graphdrawing.org/xmlns" xmlns:y="urn:y">'
    '<key for="edge" id="d" yfiles.type="edgegraphics"/><graph edgedefault="directed">'
    '<node id="a"/><node id="b"/><edge source="a" target="b"><data key="d"><y:PolyLineEdge>'
    '<y:Arrows source="standard" target="none"/></y:PolyLineEdge></data></edge></graph></graphml>'
)
GML = 'graph [ directed 1 node [ id "a" ] node [ id "b" ] edge [ source "a" target "b" {} ] ]'


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("a\tb\t0\nb\tc\t1\nb\ta\t0\n", "b>c"),
        ("a,b,yes\nb,c,no\n", "a>b"),
        ("id,from,to,lag\n0,a,b,0\n1,b,c,1\n", "a>b b>c"),
        ('[["a", "b", 1], ["b", "c", 0]]', "a>b"),
        ('[["a", "b", 0], ["b", "c", 0]]', "a>b b>c"),
        ('digraph { a -> b; b -> c [label="no edge"] }', "a>b"),
        ("digraph { a -> b [weight=0]; b -> c [forbidden=true] }", "a>b"),
        (YED, "b>a"),
        (GML.format('graphics [ sourceArrow "standard" ]'), "b>a"),
        (GML.format('graphics [ targetArrow "standard" ]'), "a>b"),
    ],
)
def test_other_ways_to_deny_or_reverse(tmp_path, text, edges):
    assert arrows(read(tmp_path, "g", text)) == set(edges.split())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("from,to,significant\na,b,TRUE\nb,c,FALSE\n", "the column 'significant'"),
        ("from,to,edge\na,b,x\nb,c,\n", "the column 'edge' has gaps"),
        ("from,to,edge\na,b,yes\na,b,no\n", "'a', 'b'"),
        ("from,to,relation\na,b,does not affect\n", "`relation` = 'does not affect'"),
        ("from,to,type\na,b,none\n", "`type` = 'none'"),
        ("from,to,endpoint1,endpoint2\na,b,circle,arrow\n", "undirected"),
        ("a -> b 1\nb -> c 0\n", "'b 1'"),
        *(
            (f"a -> b\n{line}\n", "line 2")
            for line in (
                *("b -/-> c", "b !-> c", "b -x-> c", "b ↛ c", "not b -> c", "b not -> c"),
                *("b -> c (forbidden)", "b -> c: no", "b -> c 0.0", "b -> c, no"),
                *("Forbidden:\nb -> c", "Forbidden edges\nb -> c"),
            )
        ),
    ],
)
def test_a_possible_denial_is_refused(tmp_path, text, said):
    assert said in refusal(tmp_path, "g.txt", text)


def test_a_last_row_may_be_a_node_or_a_comment(tmp_path):
    text = "from,to\na,b\nLung cancer,\n\n# Source: us\n"
    assert read(tmp_path, "g.csv", text).nodes == ("a", "b", "Lung cancer")


@pytest.mark.parametrize("last", ["Gene: TP53", "Page 1 of 2,", "* rough", ",\nMade by us,"])
def test_a_last_row_that_may_be_a_note_is_refused(tmp_path, last):
    assert last.strip(",\n") in refusal(tmp_path, "g.csv", f"from,to\na,b\n{last}\n")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("from,to,status\na,b,confirmed\nb,c,rejected\n", "`status` = 'rejected'"),
        ("from,to,type\na,b,directed\nb,c,confounded\n", "`type` = 'confounded'"),
        ('{"edges": [{"source": "a", "target": "b", "active": false}]}', "`active` = 'false'"),
        ("to\\from,a,b\na,0,1\nb,0,0\n", "the rows are effects"),
    ],
)
def test_what_may_deny_or_reverse_an_edge_is_refused(tmp_path, text, said):
    assert said in refusal(tmp_path, "g.txt", text)


def test_a_denial_may_stand_among_an_edges_data(tmp_path):
    text = '{"edges": [{"source": "a", "target": "b", "data": {"exists": false}}]}'
    assert not read(tmp_path, "g.json", text).edges
