"""Tetrad, ggdag, bnlearn, Mermaid, arrow lines and causal-learn's matrix."""

import pytest

from tests.support.graph_files import arrows, read, refusal
from tests.support.graph_texts import GGDAG, MERMAID, TEXTS


@pytest.mark.parametrize("name", ["g.txt", "g.csv"])
@pytest.mark.parametrize("tool", TEXTS)
def test_every_tool_gives_the_same_graph(tmp_path, tool, name):
    network = read(tmp_path, name, TEXTS[tool].replace("\n", "\r\n").encode("utf-8-sig"))
    assert sorted(network.nodes) == ["crop", "pest", "rain", "soil"]
    assert arrows(network) == {"rain>soil", "soil>crop", "pest>soil", "pest>crop"}
    has_no_marks = tool in ("model string", "bnlearn", "causal-learn", "flagged")
    assert network.latent == (() if has_no_marks else ("pest",))


@pytest.mark.parametrize("text", [GGDAG, MERMAID], ids=["ggdag", "mermaid"])
def test_labels_are_kept(tmp_path, text):
    words = read(tmp_path, "g", text).metadata.variables
    assert (words["crop"].label, words["rain"].label) == ("Crop yield", "Rain (mm)")


def test_ggdag_marks_the_pair(tmp_path):
    network = read(tmp_path, "g.R", GGDAG)
    assert (network.treatment, network.outcome) == ("soil", "crop")


READ = [
    ("Graph Nodes: a, b, c\nGraph Edges:\na <-> b\nb ... c", "U1>a|U1>b"),
    ("Graph Nodes:\na b:1\n\nGraph Edges:\n1. b:1 --> a", "b:1>a"),
    ("Graph Edges:\n1. lung cancer --> death", "lung cancer>death"),
    ("dagify(a ~~ b, c + d ~ a, b ~ ~c, labels = words)", "U1>a|U1>b|U2>b|U2>c|a>c|a>d"),
    ("It's here:\n```{r}\ndagify(y.1 ~ `my x`)\n```\nThat's all.", "my x>y.1"),
    ('[1] "[a][b|a]"', "a>b"),
    ('"[b|a][a]"', "a>b"),
    ("[a]\n[b|a]", "a>b"),
    ("  Bayesian network\n\n  model:\n   [a][b|a]\n   [c|b] \n  nodes:   3\n", "a>b|b>c"),
    ("graph TD;a-->b;b-->c;", "a>b|b>c"),
    ("graph TD\n n1[a] --> n2[b]\n n2 -->|no edge| n1", "a>b"),
    (
        "flowchart\n a <-.-> b\n x-ray -. may .-> endpoint --->\n b",
        "U1>a|U1>b|x-ray>endpoint|endpoint>b",
    ),
    ('graph LR\n a@{ shape: circle, label: "A" } e1@--> o\n o == so ==> x', "a>o|o>x"),
    ("# Notes\n\nSee:\n\n```mermaid\ngraph TD\n a --> b\n```\n\nMore -> text.", "a>b"),
    ("x-ray->lung cancer -> death", "x-ray>lung cancer|lung cancer>death"),
    ("a -> b, b -> c,\nc => d; e <- d", "a>b|b>c|c>d|d>e"),
    ("- a → b\n- b <-> c\nalone", "a>b|U1>b|U1>c"),
    ("a\t->\tb\n", "a>b"),
    ("a,<-,b\nc,->,d\n", "b>a|c>d"),
    ("from direction to\na <- b\n", "b>a"),
    ("from->to,a,b\na,0,1\nb,0,0\n", "a>b"),
    ("Edges (cause -> effect)\nfrom,to\na,b\n", "a>b"),
    (",a,b,c\na,0,1,-1\nb,1,0,0\nc,1,0,0\n", "U1>a|U1>b|a>c"),
    (",a,b,c\na,0,-1,0\nb,0,0,1\nc,0,0,0\n", "a>b|b>c"),
    ("# a b\n0.000e+00 1.000e+00\n0.000e+00 0.000e+00\n", "a>b"),
    ('"# a","b",\n"0","1",\n,,\n"0","0",\n', "a>b"),
    ("--- \ntitle: t \n--- \ngraph TD \n a --> b \n", "a>b"),
    ("# saved today\n#a,b\n0 0\n1 0\n", "b>a"),
]


@pytest.mark.parametrize(("text", "edges"), READ)
def test_dialects(tmp_path, text, edges):
    assert arrows(read(tmp_path, "g.txt", text)) == set(edges.split("|"))


NODES = "Graph Nodes:\na;b\nGraph Edges:\n"
REFUSED = [
    (NODES + "1. a o-> b", "line 4: the edge between 'a' and 'b' is undirected"),
    (NODES + "1. a --- b", "undirected"),
    (NODES + "1. a --> b pd pl", "Give a DAG"),
    (NODES + "1. a --> bb", "Did you mean 'b'?"),
    (NODES + "Forbidden:\n1. a --> b", "line 4: can't read"),
    (NODES * 2, "a second graph"),
    ("Graph Nodes:\na;b", "is missing"),
    ("dagify(y ~ x,\n y ~ a - b)", "line 2: can't read 'y ~ a - b'"),
    ("dagify(y ~ x + u, latents = 'u')", "can't read"),
    ("dagify(y ~ x + u, latent = hidden)", "`latent` is computed"),
    ("dagify(y ~ x, latent = 'u')", "'u' is not among the nodes"),
    ("dagify(y ~ x", "the file ends"),
    ("dagify(y ~ x)\ndagify(x ~ y)", "2 calls"),
    ("dagify(y ~ x)\ndagitty('x -> y')", "2 calls"),
    ("[a][b|c]", "'c' is not among the nodes"),
    ("[a][b|a][b]", "two nodes are named 'b'"),
    ("g <- model2network(paste0('[a]', rest))", "is computed"),
    ("g <- model2network('[a][b|a]')\ng <- reverse.arc(g, 'a', 'b')", "line 2: 'reverse.arc("),
    ("graph TD\n a --- b", "line 2: the edge between 'a' and 'b' is undirected"),
    ("graph TD\n a --x b", "undirected"),
    ("graph TD\n a o--> b", "undirected"),
    ("graph TD\n a --> lung cancer", "line 2: expected an arrow"),
    ("graph TD\n a -> b", "line 2: expected an arrow"),
    ("graph TD\n subgraph s\n a\n end\n s --> b", "the subgraph 's'"),
    ("a -> b\nb -- c", "line 2: the edge between 'b' and 'c' is undirected"),
    ("a -> b\nb o-> c", "undirected"),
    ("a -> b, c -> d, e", "each edge on its own line"),
    ("My small graph\na -> b", "may be a title"),
    ("rain -> soil\nSoil -> crop", "spelt in two ways"),
    (",a,b\na,0,-1\nb,-1,0\n", "the edge between 'a' and 'b' is undirected"),
    (",a,b\na,0,2\nb,3,0\n", "both cells"),
    ("0.0 -1.0 0.0\n1.0 0.0 0.0\n0.0 0.0 0.0\n", "the matrix has no names"),
]


@pytest.mark.parametrize(("text", "said"), REFUSED)
def test_refusals(tmp_path, text, said):
    assert said in refusal(tmp_path, "g.txt", text)
