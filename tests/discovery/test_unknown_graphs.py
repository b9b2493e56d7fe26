"""Graphs with no truth: asked about, not scored, and pooled into a consensus."""

import json
from itertools import pairwise, permutations
from random import Random

import networkx as nx
import polars as pl
import pytest

import causalsweep as cs
from causalsweep.core.errors import InputError
from causalsweep.graphs.formats.read import read_variables
from causalsweep.tasks.discovery.evidence import Column
from causalsweep.tasks.discovery.exhibits.consensus import (
    adjustment,
    consensus,
    independences,
    model_graphs,
    without_cycles,
)
from tests.support.commands import command
from tests.support.discovery_solver import solver
from tests.support.manual import write_files
from tests.support.sweeps import manifest
from tests.support.workbooks import workbook

FARM = [
    ("rain", "irrigation"),
    ("rain", "soil moisture"),
    ("irrigation", "soil moisture"),
    ("soil moisture", "yield"),
    ("fertiliser", "yield"),
]


def believing(server, beliefs, **discovery):
    """A manifest with a model for each list of edges."""
    server.respond = lambda request: solver(beliefs[request.body["model"]])(request.prompt)
    content = manifest(server.url, discovery={"strategies": ["all_pairs"], **discovery})
    return content | {"adjustment": None, "models": [{"provider": "lab", "id": m} for m in beliefs]}


def decided(chances, nodes):
    """A consensus in which the listed pairs have these probabilities, and the rest 0."""
    rows = [
        ("m", 0, a, b, chances.get((a, b), 0.0), 1 - chances.get((a, b), 0.0))
        for a, b in permutations(nodes, 2)
    ]
    schema = ["model", "trial", "source", "target", "p_edge", "p_no_edge"]
    return without_cycles(consensus(model_graphs(pl.DataFrame(rows, schema, orient="row"), 0.7)))


@pytest.mark.slow
def test_the_manuals_page_leads_from_a_spreadsheet_to_a_drawn_graph(tmp_path, server):
    beliefs = {
        "qwen3-8b": FARM,
        "gemma-3-12b": FARM[1:],
        "llama-3.1-8b": [*FARM, ("rain", "yield")],
    }
    believing(server, beliefs)
    write_files("discovery.md", tmp_path, server.url)

    ended = command(tmp_path, "run", "farm.toml")

    folder, said = tmp_path / "results" / "farm", " ".join(ended.out.split())
    assert ended.status == 0, ended.err
    assert all("Grain harvested" in request.prompt for request in server.requests)
    assert "not evidence of cause" in said and "irrigation on yield is {fertiliser, rain}" in said
    assert "Warning" not in said + ended.err and "No trial" not in said
    for kind in ("dot", "dagitty", "csv"):
        assert set(cs.read_graph(folder / f"graphs/farm.{kind}").edges) == set(FARM)
        assert set(cs.read_graph(folder / f"graphs/farm/gemma-3-12b.{kind}").edges) == set(FARM[1:])
    assert cs.read_graph(folder / "graphs/farm.dagitty").graph["treatment"] == "irrigation"
    review = pl.read_csv(folder / "tables/discovery_review.csv")
    assert set(review.select("source", "target").rows()) == {FARM[0], ("rain", "yield")}
    assert "discovery_overall" not in cs.load(folder).tables
    assert pl.read_csv(next(folder.glob("records/*.csv"))).shape == (12, 5)
    assert (folder / "figures/discovery_consensus_graph.pdf").exists()
    assert "not scored" in command(tmp_path, "show", "farm", "0").out


def test_the_consensus_of_five_erring_models_beats_each_of_them(workspace, server):
    truth = cs.read_graph("sachs")
    pairs, rng = list(permutations(truth, 2)), Random(0)
    beliefs = {
        f"m{i}": set(truth.edges) ^ set(rng.sample(pairs, len(pairs) // 5)) for i in range(5)
    }
    (workspace.folder / "cell.csv").write_text("\n".join(["name", *truth]))

    run = workspace.run(believing(server, beliefs, graphs=[{"variables": "cell.csv"}]))

    def errors(name):
        return len(set(cs.read_graph(run.folder / "graphs" / name).edges) ^ set(truth.edges))

    assert errors("cell.dot") < min(errors(f"cell/{model}.dot") for model in beliefs) / 2
    assert run.discovery["f1"].null_count() == run.discovery.height == 5


def test_odd_names_are_read_back_and_a_known_graph_is_scored_alone(workspace, server):
    names = [
        'say "hi"',
        "back\\",
        "=1+1",
        "-x",
        "a, b; c",
        "graph",
        "雨",
        "NA",
        "<b>&amp;",
        "a [b] #",
    ]
    edges = list(pairwise(names[:-1]))
    (workspace.folder / "odd.json").write_text(json.dumps(names))
    (workspace.folder / "bare.dot").write_text("digraph { p; q; r }")
    graphs = ["cancer", "bare.dot", {"name": "../odd", "variables": "odd.json"}]
    content = believing(server, {"a/b": [*edges, *cs.read_graph("cancer").edges]}, graphs=graphs)

    run = workspace.run(content)

    files = [path for path in (run.folder / "graphs").rglob("*.*") if path.is_file()]
    odd = [path for path in files if "odd" in str(path.relative_to(run.folder))]
    assert len(odd) == 6
    for path in odd:
        graph = cs.read_graph(path)
        assert (set(graph), set(graph.edges)) == (set(names), set(edges)), path
        assert "\n=1" not in path.read_text() and ",=1" not in path.read_text()
    scores = run.table("discovery")
    assert set(scores["graph"]) == {"cancer"} and scores["f1"][0] == 1
    assert run.table("cost")["n"].item() == 3
    assert "has no edge" in " ".join(command(workspace.folder, "plan", "test.toml").out.split())

    workspace.run(
        content | {"discovery": content["discovery"] | {"graphs": ["cancer"]}}, tables=True
    )
    assert not any(path.exists() for path in files)


def test_replies_that_cannot_be_read_give_a_warning_and_no_graph(workspace, server):
    (workspace.folder / "v.csv").write_text("name\na\nb")
    workspace.write(believing(server, {"m": []}, graphs=[{"variables": "v.csv"}]))
    server.respond = lambda _: "Hard to say."
    ended = command(workspace.folder, "run", "test.toml", "--no-report")
    assert "no vote in the consensus: m with all_pairs (100%)" in " ".join(ended.out.split())
    assert not (workspace.folder / "results/test/graphs").exists()


def test_each_model_has_one_vote_and_a_missing_pair_has_none():
    said = {"many": [0.9, 0.9, 0.9, 0.1], "one": [0.1], "other": [0.2], "mute": [None]}
    rows = [(m, 0, "a", "b", p, p and 1 - p) for m, chances in said.items() for p in chances]
    schema = ["model", "trial", "source", "target", "p_edge", "p_no_edge"]
    pooled = consensus(model_graphs(pl.DataFrame(rows, schema, orient="row"), 0.7))
    assert pooled.drop("source", "target").row(0) == pytest.approx(
        ("no_edge", 1 / 3, 2 / 3, 0.75, 3, 1)
    )


def test_the_least_likely_edge_of_a_cycle_becomes_uncertain():
    pairs = decided({("a", "b"): 0.9, ("b", "c"): 0.8, ("c", "a"): 0.95}, "abc")
    assert pairs.filter("dropped").select("source", "target", "decision").rows() == [
        ("b", "c", "uncertain")
    ]
    assert nx.is_directed_acyclic_graph(
        nx.DiGraph(pairs.filter(decision="edge").select("source", "target").rows())
    )


def test_uncertain_edges_that_change_the_adjustment_set_are_listed():
    chances = {("x", "y"): 0.9, ("z", "x"): 0.9, ("w", "x"): 0.5, ("x", "v"): 0.5, ("y", "z"): 0.4}
    sets = adjustment(decided(chances, "vwxyz"), "x", "y")
    assert sets.select("if_source", "adjustment_set", "first_set_still_valid").rows() == [
        (None, "{z}", None),
        ("y", "{}", False),
        ("w", "{w, z}", True),
    ]


@pytest.mark.parametrize("continuous", [False, True])
def test_the_data_contradict_a_missing_edge_and_not_the_true_graph(continuous):
    rng, edges = Random(1), (("a", "b"), ("b", "c"), ("a", "d"))
    rows = []
    for _ in range(600):
        a = rng.gauss(0, 1) if continuous else rng.random() < 0.5
        effect = (
            (lambda x: x + rng.gauss(0, 1)) if continuous else lambda x: x ^ (rng.random() < 0.2)
        )
        rows.append((a, b := effect(a), effect(b), effect(a)))
    records = {}
    for name, values in zip("abcd", zip(*rows, strict=True), strict=True):
        states = sorted(set(map(float, values)))
        records[name] = Column(tuple(states), [states.index(value) for value in values])

    def contradicted(claimed):
        tests = independences(decided(dict.fromkeys(claimed, 0.9), "abcd"), records)
        return tests.filter("contradicted").select("variable", "independent_of", "given").rows()

    assert contradicted(edges) == []
    assert contradicted(edges[:2])[0] == ("a", "d", "{}")


def test_every_kind_of_variables_file_gives_the_same(tmp_path):
    rows = [["Variable", "Unit", "Description"], ["rain", "mm", "Rain, in all"], ["mud", "", ""]]
    (tmp_path / "v.xlsx").write_bytes(workbook(Sheet=rows))
    (tmp_path / "v.csv").write_text("\n".join(map(";".join, rows)), "utf-16")
    (tmp_path / "v.json").write_text('{"rain": "Rain, in all", "mud": ""}')
    (found,) = {repr(read_variables(path)) for path in tmp_path.iterdir()}
    assert "nodes=('rain', 'mud')" in found and "description='Rain, in all'" in found


def test_records_alone_name_the_variables(build, tmp_path):
    (tmp_path / "d.csv").write_text(",a,b\n1,x,2\n2,y,3\n")
    (series,) = build(graphs=[{"data": "d.csv"}])
    assert (series.labels["graph"], series.labels["metadata"]) == ("d", "L1")
    assert sorted(series.case(0).nodes) == ["a", "b"]
    assert series.baselines(series.case(0)) == {}


@pytest.mark.parametrize(
    ("text", "keys", "problem"),
    [
        ("name\na\nb\na", {}, "line 4: two nodes are named 'a'"),
        ("rain,wet\nmud,soft", {}, "Head the columns `name`"),
        ("name\na", {}, "from 2 to 500"),
        ("name\na\nb", {"treatment": "a", "outcome": "bb"}, "no variable 'bb'"),
        ("name\na\nb", {"treatment": "a"}, "both `treatment` and `outcome`"),
        ("name\na\nb", {"source": "asia"}, "Remove `source`"),
        ("name\na\nb", {"name": "random"}, "is taken"),
    ],
)
def test_bad_entries_are_refused(build, tmp_path, text, keys, problem):
    (tmp_path / "v.csv").write_text(text)
    with pytest.raises((InputError, ValueError), match=problem):
        build(graphs=[{"variables": "v.csv", **keys}])


def test_records_are_never_made_up_for_an_unknown_graph(build, tmp_path):
    (tmp_path / "v.csv").write_text("name\na\nb")
    with pytest.raises(InputError, match="no records to show"):
        build(graphs=[{"variables": "v.csv"}], evidence=["rows"])
