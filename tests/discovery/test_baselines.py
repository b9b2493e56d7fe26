"""PC and GES, their hybrids with a model, and the checks on whether cases are fair."""

import asyncio
import os
import pickle
import time
from itertools import permutations
from random import Random

import numpy as np
import polars as pl
import pytest

import causalsweep as cs
from causalsweep.core.errors import InputError
from causalsweep.core.offload import Closed, Memo, SecondProcess
from causalsweep.graphs.algorithms.dag import random_dag
from causalsweep.report.figures.build import build_charts
from causalsweep.report.findings import findings
from causalsweep.report.tables.build import build_tables
from causalsweep.tasks.discovery import algorithms, dependence
from causalsweep.tasks.discovery.algorithms import decision_on, oriented
from causalsweep.tasks.discovery.evidence import from_csv
from causalsweep.tasks.discovery.exhibits.comparisons import ORIENTS, SETTING, best_settings
from causalsweep.tasks.discovery.scoring import tally
from tests.support.commands import CANCER, knowing
from tests.support.discovery_solver import solver
from tests.support.sweeps import manifest


def discovery(url, **table):
    return manifest(url, discovery=CANCER | table) | {"adjustment": None}


@pytest.fixture
def run_on_records(workspace, server, monkeypatch):
    """Runs a right and a contrary model on the records of a -> c <- b and d -> e."""
    sent = []

    async def call(self, function, *arguments):  # a real process would import causal-learn again
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))
        sent.append(pickle.loads(pickle.dumps(function(*arguments))))
        return sent[-1]

    monkeypatch.setattr(SecondProcess, "call", call)
    (workspace.folder / "g.dot").write_text("digraph { a -> c; b -> c; d -> e }")
    truth, rng, lines = cs.read_graph(workspace.folder / "g.dot"), Random(0), ["a,b,c,d,e"]
    for _ in range(1000):
        a, b, d = (rng.random() < 0.5 for _ in range(3))
        row = (a, b, (a or b) ^ (rng.random() < 0.1), d, d ^ (rng.random() < 0.1))
        lines.append(",".join("yes" if value else "no" for value in row))
    (workspace.folder / "g.csv").write_text("\n".join(lines))
    beliefs = {"right": truth.edges, "contrary": set(permutations(truth, 2)) - set(truth.edges)}
    server.respond = lambda request: solver(beliefs[request.body["model"]])(request.prompt)

    def run(**table):
        graphs = [{"source": "g.dot", "data": "g.csv"}]
        content = discovery(
            server.url, graphs=graphs, evidence="rows", sample_size=[100, 200], **table
        )
        ran = workspace.run(content | {"models": [{"provider": "lab", "id": m} for m in beliefs]})
        searched_elsewhere = [set(sample.learnt) for sample in sent]
        assert searched_elsewhere == [set(table["baselines"])] * 2 * table["draws"]
        return ran

    return run


def causal_learns_own(algorithm, data, names, test, score):
    """The chance of each ordered pair: 1 for an edge, and a half if it has no direction."""
    from causallearn.search.ConstraintBased.PC import pc
    from causallearn.search.ScoreBased.GES import ges

    graph = pc(data, 0.05, test, show_progress=False).G if algorithm == "pc" else None
    ends, chance = (graph or ges(data, score)["G"]).graph, {(-1, 1): 1.0, (-1, -1): 0.5}
    return {
        (a, b): chance.get((ends[i, j], ends[j, i]), 0.0)
        for (i, a), (j, b) in permutations(enumerate(names), 2)
    }


@pytest.mark.slow
def test_rows_equal_causal_learns_own_on_the_records_shown(run_on_records, workspace, server):
    run = run_on_records(baselines=["pc", "ges"], draws=1)

    truth = cs.read_graph(workspace.folder / "g.dot")
    rows = run.discovery.filter(pl.col("strategy").is_in(["pc", "ges"]))
    assert rows.height == 4
    for row in rows.iter_rows(named=True):
        records = pl.read_csv(run.folder / row["records_file"])
        data = (records == "yes").cast(pl.Float64).to_numpy()
        p = causal_learns_own(row["strategy"], data, records.columns, "chisq", "local_score_BDeu")
        own = cs.score_discovery(truth, p, {pair: 1 - value for pair, value in p.items()})
        assert all(row[name] == getattr(own, name) for name in ("tp", "fp", "ue", "un", "f1"))
        orders = (records.select(order).write_csv().strip() for order in permutations("abcde"))
        assert any(text in request.prompt for text in orders for request in server.requests)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["pc", "ges"])
def test_continuous_records_give_causal_learns_graph_and_a_constant_no_edge(algorithm):
    a, b, c, d, e = np.random.default_rng(0).normal(size=(5, 200))
    frame = pl.DataFrame({"a": a, "b": b, "c": a + b + c, "d": d, "e": d + e})
    records = from_csv(frame.with_columns(k=1).write_csv(), [*frame.columns, "k"])

    arrows = algorithms.learn(algorithm, records)

    own = causal_learns_own(algorithm, frame.to_numpy(), "abcde", "fisherz", "local_score_BIC")
    assert arrows == {pair for pair, chance in own.items() if chance}
    assert {("a", "c"), ("d", "e"), ("e", "d")} <= arrows
    assert algorithms.learn(algorithm, {name: records[name] for name in "ak"}) == set()


@pytest.mark.slow
def test_the_report_says_who_helped_pc_and_who_hurt(run_on_records):
    run = run_on_records(baselines=["pc"], draws=10)

    assert run.discovery.filter(strategy="pc").height == 20
    tables = build_tables(run)
    said = " ".join(map(str, findings(tables)))
    for use in ("undirected edges", "background knowledge"):
        assert f"{use}, right (all_pairs, L1, shown rows) helped" in said
        assert f"{use}, contrary (all_pairs, L1, shown rows) hurt with" in said
    (chart,) = [chart for chart in build_charts(run, tables) if chart.name == "discovery_hybrids"]
    assert chart.data.height == 2 * 2 * 4


def test_a_model_is_not_judged_by_its_blind_guess_if_it_also_saw_the_names():
    rows = [("m", "L0", 0.4), ("m", "L1", 0.1), ("m", "L2", 0.2), ("n", "L0", 0.3)]
    fixed = dict.fromkeys(set(SETTING) - {"model", "metadata"}, pl.lit("none"))
    hybrids = pl.DataFrame(rows, ["model", "metadata", "f1"], orient="row")
    hybrids = hybrids.with_columns(method=pl.lit(ORIENTS), **fixed)
    best = best_settings({"hybrids": hybrids}, hybrids)
    assert best.select("model", "metadata").rows() == [("m", "L2"), ("n", "L0")]


@pytest.mark.parametrize("seed", range(30))
def test_orienting_by_a_faultless_model_never_lowers_f1(seed):
    rng = Random(seed)
    dag = random_dag(rng, 6, 0.4)
    pairs, truth = list(permutations(dag.names, 2)), set(dag.edges())
    arrows = frozenset(pair for pair in pairs if rng.random() < 0.5)
    alpha, beta = rng.random(), rng.random()

    def f1(graph):
        return tally((decision_on(p, graph), p in truth) for p in pairs).scores(alpha, beta).f1

    assert f1(oriented(arrows, truth)) >= f1(arrows)


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ({"graphs": ["hepar2"], "baselines": "pc"}, "PC is limited to 40 variables"),
        ({"graphs": ["alarm"], "baselines": "ges"}, "GES is limited to 20 variables"),
        ({"baselines": "pc", "sample_size": 50_000}, "and 20,000 records"),
    ],
)
def test_a_case_past_the_limits_is_refused_beforehand(build, table, problem):
    with pytest.raises(InputError, match=problem):
        build(**table)


def test_a_missing_extra_is_named(build, monkeypatch):
    monkeypatch.setattr(algorithms, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "\.\[baselines\]'):
        build(baselines="pc")


def test_baselines_change_no_prompt(build):
    (plain,), with_pc = build(), build(baselines="pc", sample_size=[20, 50])
    assert {series.case(0).description for series in with_pc} == {plain.case(0).description}


def test_a_model_that_goes_by_names_has_a_memorisation_gap(workspace, server):
    server.respond = knowing("cancer")
    run = workspace.run(discovery(server.url, metadata=["L0", "L1"], draws=5))
    (row,) = run.table("discovery_memorisation").to_dicts()
    assert (row["graph"], row["cases"], row["difference"]) == ("cancer", 5, 1)


@pytest.mark.slow
def test_later_cases_are_tested_in_another_process(workspace, server, monkeypatch):
    here, real = [], dependence.largest_p_values
    monkeypatch.setattr(dependence, "largest_p_values", lambda r: here.append(1) or real(r))
    server.respond = knowing("cancer")
    run = workspace.run(discovery(server.url, evidence="ci_tests", draws=4))
    assert run.complete and len(here) == 1
    assert len({request.prompt for request in server.requests}) == 8


@pytest.mark.slow
async def test_a_second_process_gives_results_and_errors_and_can_be_stopped():
    process, pid = SecondProcess(), Memo(os.getpid, 1)
    async with process:
        await pid.prepare(process)
        assert pid() != os.getpid()
        with pytest.raises(ValueError, match="invalid literal"):
            await process.call(int, "x")
        with pytest.raises(Closed):
            asyncio.get_running_loop().call_later(0.05, process.close)
            await process.call(time.sleep, 600)
    with pytest.raises(ProcessLookupError):
        os.kill(pid(), 0)
