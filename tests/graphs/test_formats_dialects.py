"""Each format as its tools write it, and the slips that it is refused for."""

import json

import pytest

from tests.support.graph_files import arrows, read, refusal

GRAPHML = '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{}</graphml>'
DIRECTED = GRAPHML.format('<graph edgedefault="directed"><node id="a"/><node id="b"/>{}</graph>')
IGRAPH = GRAPHML.format(
    '<key id="v_name" for="node" attr.name="name" attr.type="string"/>'
    '<graph id="G" edgedefault="directed">'
    '<node id="n0"><data key="v_name">a</data></node>'
    '<node id="n1"><data key="v_name">b</data></node>'
    '<edge source="n0" target="n1"/></graph>'
)
YED = (
    '<graphml xmlns="http://graphml.graphdrawing.org/xmlns" '
    'xmlns:y="http://www.yworks.com/xml/graphml">'
    '<key for="node" id="d6" yfiles.type="nodegraphics"/><graph edgedefault="directed">'
    + "".join(
        f'<node id="n{number}"><data key="d6"><y:ShapeNode><y:NodeLabel>{label}</y:NodeLabel>'
        "</y:ShapeNode></data></node>"
        for number, label in enumerate("ab")
    )
    + '<edge id="e0" source="n0" target="n1"/></graph></graphml>'
)

READ = [
    ("dagitty", "dag { a -> b <- c }", "a>b c>b"),
    ("dagitty", "dag{a->{b c}->d;{e->a}->f}", "a>b a>c b>d c>d e>a e>f a>f"),
    ("dagitty", "a -> b\nb -> c # no header", "a>b b>c"),
    ("dagitty", 'dag "my-study" {\nbb="0,0,1,1"\na -> b [pos="1,2" beta=-.5]\n}', "a>b"),
    ("dagitty", "dag { a <-> b b <-> a U1 -> a }", "U1>a U2>a U2>b"),
    ("dagitty", "dag { “a” -> 'b' }", "a>b"),
    ("R", "library(dagitty)\n# dagitty('x')\ng <- dagitty('dag {\na -> b\n}')\nplot(g)", "a>b"),
    ("txt", r'dagitty::dagitty("dag { \"a\" -> b }")', "a>b"),
    ("dot", '/* c */ strict DiGraph "G" { rankdir=LR; node [shape=box] a:e -> b:w:n } // c', "a>b"),
    ("dot", "digraph { subgraph cluster_0 { label=x; a, b -> c } -> d }", "a>c b>c a>d b>d c>d"),
    ("dot", "digraph { a -> b [dir=back]; b -> c [style=invis] }", "b>a"),
    ("dot", "digraph { { edge [dir=both] a -> b } b -> c }", "U1>a U1>b b>c"),
    ("dot", "digraph { 0 [label=a]; 1 [label=b]; 0 -> 1 [dir=both, arrowtail=none] }", "a>b"),
    ("dot", "digraph { n1 [label=<<b>a</b>>]; n2 [label=b]; n1 -> n2 }", "a>b"),
    ("dot", r'digraph { node [label="\N"]; 1 -> "a\"" + "b"; nodes -> 1 }', '1>a"b nodes>1'),
    ("gml", 'graph[directed 1 node[id "a"] node[id "b"] edge[source "a" target "b"]]', "a>b"),
    (
        "gml",
        'Creator "igraph"\nVersion 1\ngraph\n[ directed 1 # a " in a comment\n'
        'node [ id 0 name "é#" ] node [ id 1 name "b" ]\n'
        "edge [ source 0 target 1 ] edge [ source 0 target 1 ] ]",
        "é#>b",
    ),
    ("graphml", IGRAPH, "a>b"),
    ("xml", YED, "a>b"),
    ("graphml", '<!DOCTYPE graphml SYSTEM "graphml.dtd">' + IGRAPH, "a>b"),
    ("json", '[["a", "b"], {"From": "b", "To": "c"}]', "a>b b>c"),
    ("json", '{"Nodes": [{"name": "a"}, {"name": "b"}], "links": [[0, 1]]}', "a>b"),
    ("json", '{"graph": {"nodes": {"a": {}, "b": {}}, "edges": [["a", "b"]]}}', "a>b"),
    ("json", '{"nodes": [1, 2], "edges": [{"source": "1", "target": 2}]}', "1>2"),
    ("json", '{"edges": [{"source": "a", "target": "b", "type": "<->"}]}', "U1>a U1>b"),
    ("json", '{"a": {"b": 1}, "b": {"a": 0}}', "a>b"),
    ("json", '{"source": ["a", "b"], "target": ["b", "c"], "weight": [1, 2]}', "a>b b>c"),
    ("json", '{"cause": ["effect"], "effect": []}', "cause>effect"),
    ("csv", "My graph, version 2\nby me\n\nFrom;To;Weight\na;b;0,5\n;;\nb;c;0,0\n", "a>b"),
    ("csv", "sep=;\nEffect;Cause\nb;a\n", "a>b"),
    ("csv", '"","from","to"\n"1","a","b"\n"2","NA","None"\n', "a>b NA>None"),
    ("txt", '"from" "to"\n"1" "a" "b"\n"2" "b" "c"\n', "a>b b>c"),
    ("csv", ",,\n,Source,Target\n,a,b\n", "a>b"),
    ("csv", "name,direction,to\na,->,b\na,<->,c\nb,NA,NA\n", "a>b U1>a U1>c"),
    ("csv", "a,b\nb,c\nb,d\n", "a>b b>c b>d"),
    ("csv", "1,2\n1,3\n2,3\n", "1>2 1>3 2>3"),
    ("txt", "a b {}\nb c {}\n", "a>b b>c"),
    ("csv", "source,target\nx,X\n", "x>X"),
    ("csv", ",0,1\n0,0.0,1.0\n1,0.0,0.0\n", "0>1"),
    ("csv", "0,1\n0,1\n0,0\n", "0>1"),
    ("csv", "a,b,c\n0,1,0\n0,0,1\n0,0,0\n", "a>b b>c"),
    ("csv", '"","a","b"\n"1",FALSE,TRUE\n"2",FALSE,FALSE\n', "a>b"),
    ("csv", '"a","b"\n"a",0,1\n"b",0,0\n', "a>b"),
    ("csv", '"","a.b","X2c"\n"a-b",0,1\n"2c",0,0\n', "a-b>2c"),
    ("csv", "Title;;;\n;;;\nfrom/to;A;B;C\nc;;;\na;;x;\nb;;;-0,5\n", "a>b b>c"),
    ("csv", ",cause,effect\ncause,0,1\neffect,0,0\n", "cause>effect"),
]


@pytest.mark.parametrize(("extension", "text", "edges"), READ)
def test_dialects(tmp_path, extension, text, edges):
    network = read(tmp_path, f"g.{extension}", text)
    assert arrows(network) == set(edges.split())


REFUSED = [
    ("dagitty", "pdag {\na -> b\nb -- c }", "line 3: the edge between 'b' and 'c' is undirected"),
    ("dagitty", "pag { a @-> b }", "Give a `dag`"),
    ("dagitty", "dag { a [e] b [e] }", "'a', 'b' are each marked as the treatment"),
    ("dagitty", "dag { a [exposure, outcome] }", "both treatment and outcome"),
    ("dagitty", "dag { a [outcome, latent] }", "both outcome and latent"),
    ("dagitty", "dag { a <-> a }", "edge to itself"),
    ("dagitty", "dag { a → b }", "found '→ b }'"),
    ("dagitty", "dag { x-ray -> b }", "-ray"),
    ("dagitty", "dag { a -> b", "the file ends"),
    ("dagitty", "dag { }", "no nodes"),
    ("R", "g <- dagitty('a -> b')\nh <- dagitty('b -> a')", "2 calls"),
    ("dot", "graph { a -- b }", "Write `digraph`"),
    ("dot", "digraph { a -> b [dir=none] }", "undirected"),
    ("dot", "digraph { a -> b } digraph { c }", "expected the end of the file"),
    ("dot", 'digraph { "a\x1b[0m" }', r"'a\x1b[0m' holds a control character"),
    ("gml", "graph [ node [ id 0 ] ]", "put `directed 1`"),
    ("gml", "graph [ directed 1\nnode [ id ? ] ]", "line 2"),
    ("graphml", GRAPHML.format('<graph edgedefault="undirected"/>'), 'edgedefault="directed"'),
    ("graphml", DIRECTED.format('<edge source="a" target="b" directed="false"/>'), "undirected"),
    ("graphml", DIRECTED.format('<edge source="a" target="bb"/>'), "Did you mean 'b'?"),
    ("graphml", DIRECTED.format('<node id="c"><graph/></node>'), "nested graph"),
    ("graphml", '<!DOCTYPE g [<!ENTITY x "y">]>' + DIRECTED.format("&x;"), "not expanded"),
    ("xml", "<?xml version='1.0'?><BIF/>", "XMLBIF"),
    ("json", '{"directed": false, "nodes": ["a"], "links": []}', '"directed": true'),
    ("json", '{"nodes": ["age"], "edges": [["age", "agee"]]}', "Did you mean 'age'?"),
    ("json", '{"nodes": ["a", "a"], "edges": []}', "two nodes are named 'a'"),
    ("json", '{"nodes": ["a"], "egdes": [["a", "b"]]}', "has no `edges`"),
    ("json", '{"edges": [{"source": "a"}]}', "edge 1"),
    ("json", '{"a": ["b"], "a": ["c"]}', "'a' is in one object twice"),
    ("json", '{"a": {"parents": ["b"]}}', "'a'"),
    ("json", '{"a": {"a": 0, "b": 0}, "b": {"a": 1, "b": 0}}', "which way its edges run"),
    ("json", '{"a": ["b"],\n}', "not valid JSON"),
    ("json", '{"variables": [{"name": "a"}]}', "looks like a metadata file"),
    ("json", '{"format": "causalsweep-graph/2"}', "Upgrade"),
    ("json", '{"nodes": ["death"], "age": ["nodes"]}', "'nodes'"),
    ("csv", "V1,V2\na,b\n", "'V1', 'V2'"),
    ("csv", "Ursache,Wirkung\na,b\n", "Head an edge list with `source,target`"),
    ("csv", "source,target\nSmoking,a\nsmoking,b\n", "'Smoking' and 'smoking'"),
    ("csv", "Source,Target,Type\na,b,Undirected\n", "line 2: the edge between 'a' and 'b'"),
    ("csv", "source,target\na,b,0.5\nb,c,0.5\n", "line 2 has 3 cells"),
    ("csv", ",a,b,c\na,0,1,0\nb,1,0,1\nc,0,1,0\n", "undirected"),
    ("csv", ",a,b,c\na,0,1,0\nb,0,0,?\nc,0,0,0\n", "line 3, column 'c': can't read '?'"),
    ("csv", ",a,b,c\na,0,1,0\nb,0,0,0\n", "'c'"),
    ("csv", "0,1,0\n0,0,1\n0,0,0\n", "the matrix has no names"),
]


@pytest.mark.parametrize(("extension", "text", "said"), REFUSED)
def test_refusals(tmp_path, extension, text, said):
    assert said in refusal(tmp_path, f"g.{extension}", text)


def test_a_label_that_only_names_a_drawn_node_describes_nothing(tmp_path):
    network = read(tmp_path, "g.dot", "digraph { 0 [label=a, role=cause]; 0 -> 1 }")
    assert (network.nodes, network.metadata.variables["a"].label) == (("a", "1"), "")


NODES = [{"id": "X", "exposure": True}, {"id": "Y", "latent": False}, {"id": "H", "latent": 1}]
MARKED = {
    "g.dagitty": 'dag { X [exposure,pos="0,1"] Y [o] H [latent] Z [adjusted] }',
    "g.R": "g <- dagitty('X Y H')\nexposures(g) <- 'X'\noutcomes(g) = \"Y\"\nlatents(g) <- c('H')",
    "g.dot": 'digraph { treatment=X; X; Y [outcome=true]; H [observed="no"] }',
    "g.json": json.dumps({"nodes": NODES, "links": [], "graph": {"outcome": "Y"}}),
    "g.gml": 'graph [ directed 1 treatment "X" outcome "Y" node [ id 0 label "X" ]'
    ' node [ id 1 label "Y" ] node [ id 2 label "H" latent 1 ] ]',
}


@pytest.mark.parametrize("name", MARKED)
def test_marks(tmp_path, name):
    network = read(tmp_path, name, MARKED[name])
    assert (network.treatment, network.outcome, network.latent) == ("X", "Y", ("H",))
