"""Other formats are refused by name, and unknown text is not taken for an edge list."""

import pytest

from tests.support.graph_files import arrows, read, refusal

NAMED = {
    "Hugin": '% made by hand\nnet\n{\n}\nnode a { states = ("y" "n"); }',
    "XMLBIF": '<?xml version="1.0"?>\n<!DOCTYPE BIF [<!ELEMENT BIF (NETWORK)*>]>\n<BIF/>',
    "GeNIe": '<smile version="1.0"><nodes/></smile>',
    "GEXF": '<?xml version="1.0"?><gexf/>',
    "MSBN": 'belief network "farm"\nnode a {}',
    "UAI": "BAYES\n2\n2 2\n",
    "Pajek": "*Vertices 2\n1 a\n2 b\n*Arcs\n1 2\n",
    "Tetrad knowledge": "/knowledge\naddtemporal\n\nforbiddirect\na b\nb c\n",
    "Tetrad's JSON": '{"nodes": [{"name": "a"}], "edgesSet": []}',
    "dagitty's old format": "a E @0.1,2\nb O @1,2\nc 1 @3,1\n\na b\nc a b\n",
    "lavaan": "y ~ x + z\nx ~ z",
    "YAML": "edges:\n  - [a, b]\n",
}


@pytest.mark.parametrize("name", NAMED)
def test_a_format_that_is_not_read_is_named(tmp_path, name):
    assert name in refusal(tmp_path, "g.txt", NAMED[name])


@pytest.mark.parametrize("name", ["g.txt", "g.csv"])
@pytest.mark.parametrize(
    "text",
    [
        "('a', 'b')\n('b', 'c')\n",
        "(a, b)\n(b, c)\n",
        "[a, b]\n[b, c]\n",
        "[a b]\n[b c]\n",
        "edge(a,b).\nedge(a,c).\n",
        "a: b\na: c\n",
        "a=1 b\nc b\n",
        "forbidden\na b\nb c\n",
        "a b\nb c\nremoved\na c\n",
        "1 a\n2 b\n#\n1 2\n",
        "a b 1\nb c maybe\n",
        "@startuml\na --> b\n@enduml",
        "sequenceDiagram\n a->b: hello",
        "import networkx as nx\ng = nx.DiGraph()",
    ],
)
def test_unknown_text_is_no_edge_list(tmp_path, text, name):
    assert "line " in refusal(tmp_path, name, text)


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("a b\nb c\n", "a>b|b>c"),
        ("# My graph\n\nBMI (kg),IL-6\nIL-6,Crohn's\n", "BMI (kg)>IL-6|IL-6>Crohn's"),
        ("[Ca2+],X'\nX',Y\n", "[Ca2+]>X'|X'>Y"),
        ("a\tb\t0.5\nb\tc\t-1e-3\n", "a>b|b>c"),
    ],
)
def test_an_edge_list_needs_no_header(tmp_path, text, edges):
    assert arrows(read(tmp_path, "g.txt", text)) == set(edges.split("|"))
