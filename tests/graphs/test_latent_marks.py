import networkx as nx
import pytest

import causalsweep as cs
from causalsweep.core.errors import InputError
from causalsweep.graphs.formats.read import read_metadata
from causalsweep.graphs.network import Metadata
from tests.support.graph_files import read, refusal


@pytest.fixture
def dag(tmp_path):
    (tmp_path / "g.dagitty").write_text("dag { H [latent] H -> A H -> B A -> B C -> A }")
    return cs.read_graph(tmp_path / "g.dagitty")


def test_queries_respect_the_marks_of_a_graph_that_was_read(dag):
    assert cs.canonical_set(dag, "A", "B") is None
    assert cs.canonical_set(dag, "A", "B", latent=["C"]) is None
    assert not cs.is_valid_adjustment(dag, "A", "B", ["H"])
    with pytest.raises(InputError, match="'H' is latent"):
        cs.canonical_set(dag, "H", "B")


def test_a_mark_that_has_lost_its_node_gives_a_warning(dag):
    with pytest.warns(UserWarning, match="marks 'H' as latent, but has no such node"):
        assert cs.canonical_set(dag.subgraph("ABC"), "A", "B") == {"C"}


def test_a_graph_made_by_hand_may_carry_marks():
    dag = nx.DiGraph(["HA", "HB", "AB"])
    assert cs.canonical_set(dag, "A", "B") == {"H"}
    assert cs.canonical_set(nx.DiGraph(dag, latent="H"), "A", "B") is None
    dag.nodes["H"]["observed"] = "no"
    assert cs.canonical_set(dag, "A", "B") is None


EDGES = '"edges": [["H", "A"], ["H", "B"]]'
SCRIPT = 'g <- dagitty("H -> A H -> B")'


@pytest.mark.parametrize(
    "text",
    [
        'digraph { H [label="Unobserved Confounders"]; H -> A; H -> B }',
        'digraph { H [label="Ability (latent)"]; A [label="Latent TB"]; H -> A; H -> B }',
        'digraph { H [hidden=true]; A [label="Unmeasured", observed=yes]; H -> A; H -> B }',
        'digraph { latent_nodes="H"; H -> A; H -> B }',
        f'{SCRIPT}; exposures(g) <- "A"; dagitty::latents( g ) = c(\n"H" # hidden\n)',
        f'{SCRIPT}\nlatents(g) <- "H"\n# latents(g) <- "A"\nprint(latents(g))',
        *(f'{{{EDGES}, "{key}": ["H"]}}' for key in ("latents", "Hidden variables", "unmeasured")),
        f'{{{EDGES}, "observed": ["A", "B"]}}',
        f'{{"graph": {{"nodes": ["A", "B", "H"], {EDGES}}}, "latents": "H"}}',
        *(
            f'{{"nodes": ["A", "B", {{"id": "H", {mark}}}], {EDGES}}}'
            for mark in ('"nodeType": "LATENT"', '"is_latent": 1', '"data": {"observed": false}')
        ),
        '{"variables": [{"name": "H", "latent": true}, {"name": "A", "parents": ["H"]}]}',
        "graph TD\n H --> A & B\n class H hidden",
    ],
)
def test_every_way_to_mark_a_latent_node(tmp_path, text):
    assert read(tmp_path, "g", text).latent == ("H",)


def test_hidden_causes_by_name_and_by_pair(tmp_path):
    text = '{"edges": [["Unobserved Confounders", "A"], ["A", "B"]], "bidirected": [["A", "B"]]}'
    assert read(tmp_path, "g", text).latent == ("Unobserved Confounders", "U1")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (f"{SCRIPT}\nlatents(g) <- hidden", "line 2: the value of latents(...) is computed"),
        (f'{SCRIPT}\nlatents(g) <- c(latents(g), "H")', "is computed"),
        (f'{SCRIPT}\n"H" -> latents(g)', "changes the graph"),
        (f'{SCRIPT}\ng <- setVariableStatus(g, "latent", "H")', "changes the graph"),
        ('{"H": ["A", "B"], "latents": ["H"]}', "'latents' may be a node"),
        (f'{{{EDGES}, "latents": ["h1"]}}', "`latents`: 'h1' is not among the nodes"),
        ("from,to,source_latent\nH,A,yes\nH,B,yes\n", "the column 'source_latent'"),
        ("name,to,status\nH,A,latent\n", "the column 'status'"),
    ],
)
def test_a_mark_that_cannot_be_followed_is_refused(tmp_path, text, said):
    assert said in refusal(tmp_path, "g", text)


@pytest.mark.parametrize(
    "text", ['[{"name": "H", "observed": false}]', '{"variables": ["H"], "latents": ["h"]}']
)
def test_a_metadata_file_cannot_add_a_mark(tmp_path, text):
    (tmp_path / "words.json").write_text(text)
    assert read_metadata(tmp_path / "words.json", "ABH", latent=["H"]) == Metadata()
    with pytest.raises(InputError, match="'H' is latent here, but not in the graph"):
        read_metadata(tmp_path / "words.json", "ABH")


@pytest.mark.parametrize(
    ("text", "latent"),
    [
        ("from,to\nU (latent),a\n", ("U (latent)",)),
        ("from,to\nU [latent],a\n# U is latent\n", ("U [latent]",)),
        ("Unmeasured need -> a\n", ("Unmeasured need",)),
        ('digraph { "TB (latent)" [observed=yes]; "TB (latent)" -> a }', ()),
        ("# U is latent\nU [latent] -> a\n", ("U",)),
        ("# a graph with no latent nodes\nU -> a\n", ()),
        ("digraph { subgraph cluster { label=Latent; U [latent=true] } U -> a }", ("U",)),
    ],
)
def test_a_name_may_be_a_mark(tmp_path, text, latent):
    assert read(tmp_path, "g.txt", text).latent == latent


def test_a_subgraphs_label_is_no_mark(tmp_path):
    assert "'U'" in refusal(
        tmp_path, "g", "digraph { subgraph cluster { label=Latent; U } U -> a }"
    )
