"""No failure, refusal, duplicate, hint or lucky choice makes an arm look better than it is."""

import json
import re

import numpy as np
import polars as pl
import pytest

import causalsweep as cs
from causalsweep.report.findings import findings
from causalsweep.report.tables.build import build_tables
from causalsweep.report.tables.differences import ranked_arms
from causalsweep.report.tables.table import best_cells
from causalsweep.stats.paired import lead, line_up
from causalsweep.task_api import user_code
from tests.support.adjustment_solver import solve
from tests.support.result_folders import trial, write_run
from tests.support.server_script import Reply
from tests.support.sweeps import manifest


def ranking(tables):
    (task,) = tables.tasks
    return [(row["model"], row[task.layout.headline.column]) for row in ranked_arms(task)]


def two_models(server, **changes):
    return manifest(server.url, **changes) | {
        "models": [{"provider": "lab", "id": m} for m in "ab"]
    }


def answer(case):
    """Right on the small graphs, and on one large graph in five."""
    return {"case": case, "score": float(case < 10 or case % 5 == 0), "size": 4 + 8 * (case >= 10)}


def test_an_arm_gains_nothing_by_failing_on_the_hard_cases(tmp_path):
    rows = [trial(**answer(case), model="whole") for case in range(20)]
    rows += [trial(**answer(case) | {"score": None}, model="copy") for case in range(10, 20)]
    rows += [trial(**answer(case) | {"score": float(case > 0)}, model="copy") for case in range(10)]
    tables = build_tables(write_run(tmp_path, adjustment=rows))
    assert ranking(tables) == [("whole", 1.0), ("copy", 0.9)]
    name = tables.tasks[0].layout.headline.column
    overall = tables["adjustment_overall"].frame.select("n", "trials", f"{name}_all")
    assert overall.rows() == [(10, 20, 0.6), (10, 20, 0.9)]
    main = tables["adjustment_main"].frame.select(name, f"12 nodes: {name}", "failed_share")
    assert main.rows() == [(1, 0.2, 0), (0.9, None, 0.5)]


def test_an_arm_that_shares_no_case_is_not_ranked_and_hides_no_other(tmp_path):
    rows = [trial(case, 0.0, model=model) for model in "ab" for case in range(6)]
    tables = build_tables(write_run(tmp_path, adjustment=[*rows, trial(9, 1.0, model="late")]))
    assert ranking(tables) == [("a", 0), ("b", 0)]


def test_a_baseline_is_scored_on_the_cases_that_the_models_have(tmp_path):
    rows = [trial(case, 1.0 if case < 5 else None) for case in range(10)]
    rows += [trial(case, float(case >= 5), model="baseline", strategy="z") for case in range(10)]
    tables = build_tables(write_run(tmp_path, adjustment=rows))
    assert tables["adjustment_overall"].frame["exact"].to_list() == [1, 0]


def test_declining_never_improves_a_rank(workspace, server, monkeypatch):
    """`a` is the closer on the easy cases, and gives no answer to the hard ones."""

    def respond(request):
        is_hard = "hard" in request.prompt
        if request.body["model"] == "a":
            return Reply("No.", finish="refused") if is_hard else "Answer: 0.01"
        return f"Answer: {0.34 if is_hard else 0.02}"

    def series(settings, context):
        for kind in ("easy", "hard"):
            make = lambda rng, kind=kind: cs.TextCase(f"{kind} {rng.random()}", 0.0)  # noqa: E731
            yield context.cases(6, make, kind=kind)

    monkeypatch.setattr(user_code, "registered", {})
    error = cs.Metric("miss", bounds=(0, None), better="lower")
    score = lambda case, outcome, settings: {"miss": float(outcome.answer)}  # noqa: E731
    cs.register_task(cs.Task(name="guess", series=series, score=score, metrics=[error]))
    server.respond = respond
    content = two_models(server) | {"adjustment": None, "tasks": {"guess": {"task": "guess"}}}
    tables = build_tables(workspace.run(content))
    assert ranking(tables) == [("b", 0.02), ("a", 0.01)]
    assert tables["guess_overall"].frame["miss_all"].to_list() == [0.01, 0.18]
    assert best_cells(tables["guess_main"]) == best_cells(tables["guess_overall"]) == set()


def test_the_main_table_says_what_was_lost_and_reasked(workspace, server):
    first = {}

    def respond(request):
        opening = request.body["messages"][0]["content"]
        kind = first.setdefault(opening, len(first)) % 4
        if kind == 0:
            return Reply("Let me think", finish="truncated")
        if kind == 1 and len(request.body["messages"]) == 1:
            return "It is hard to say which of these nodes one ought to adjust for.\nVery hard."
        return solve(opening)

    server.respond = respond
    results = workspace.run(
        manifest(server.url, adjustment={"sizes": [10], "cases": 8, "reask": True})
    )
    (row,) = results.table("adjustment_main").filter(model="m").to_dicts()
    assert {k: v for k, v in row.items() if k.endswith("_share")} == {
        "truncated_share": 0.25,
        "reasked_share": 0.25,
    }
    tex = (results.folder / "tables/adjustment_main.tex").read_text()
    assert "truncated & reasked" in tex and r"25\% & 25\%" in tex


def test_duplicates_weigh_the_same_in_every_table_and_finding(tmp_path):
    """One case was drawn 30 times, and only `a` gets it right."""
    rows = [
        trial(case, float(model == "a" and case >= 10), model=model, case_id=f"{min(case, 10)}")
        for model in "ab"
        for case in range(40)
    ]
    results = write_run(tmp_path, adjustment=rows)
    tables = build_tables(results)
    assert ranking(tables) == [("a", 0.75), ("b", 0)]
    for name in ("adjustment_model_differences", "adjustment_lead"):
        found = tables[name].frame.select("score", "difference", "cases").unique()
        assert found.rows() == [(0.75, 0.75, 11)]
    assert "0.75 ahead" in findings(tables)[0].text


def test_the_lead_is_best_against_best(tmp_path):
    right = {("a", "x"): 30, ("a", "y"): 10, ("b", "x"): 12, ("b", "y"): 27}
    rows = [
        trial(case, float(case < most), model=model, strategy=strategy)
        for (model, strategy), most in right.items()
        for case in range(40)
    ]
    tables = build_tables(write_run(tmp_path, adjustment=rows))
    (row,) = tables["adjustment_lead"].frame.filter(against="model", metric="exact").to_dicts()
    assert (row["model"], row["strategy"], row["versus"], row["versus_strategy"]) == tuple("axby")
    assert row["difference"] == pytest.approx(3 / 40)
    assert row["p_adjusted"] == pytest.approx(2 * row["p"]) and row["p"] > 0.05


@pytest.mark.parametrize(
    ("strategies", "edge"),
    [((1, 1), 0), ((8, 1), 0), ((4, 4), 0), ((3, 3, 3, 3), 0), ((4, 4), 0.25)],
)
def test_how_often_a_lead_is_called_real(strategies, edge, request):
    """Each model has so many strategies. All are right on 60% of 100 cases, but for the edge."""
    runs = 2000 if request.config.getoption("capture") == "no" else 150
    model, rng = np.repeat(range(len(strategies)), strategies), np.random.default_rng(7)
    arm, case = np.indices((len(model), 100)).reshape(2, -1)
    arms = line_up(pl.DataFrame({"arm": arm, "case_id": case, "x": 0.0}), ["arm"], [], ["x"])
    called = []
    for _ in range(runs):
        arms.scores["x"][:] = rng.random((len(model), 100)) < 0.6 + edge * (arm[::100, None] == 0)
        best, *rest = np.argsort(-arms.means("x")).tolist()
        rivals = [other for other in rest if model[other] != model[best]]
        found = lead(arms, best, rivals, strategies[model[best]], "cases")
        called.append((found["p_adjusted"][0] < 0.05, found["p"][0] < 0.05))
    adjusted, plain = np.mean(called, axis=0)
    print(f"\n{strategies}, edge {edge}: {adjusted:.1%}, and {plain:.1%} unadjusted")
    assert adjusted > 0.5 if edge else adjusted <= 0.08


def test_copying_the_hints_is_no_effect_of_metadata(workspace, server):
    """The model knows one edge by its names, and beyond that only repeats what the hints state."""
    edges = list(cs.read_graph("asia").edges)

    def respond(request):
        text, _, question = request.prompt.partition("For each ordered pair below")
        hints = text.partition("Causal hints")[2].splitlines()
        hinted = {(a, b) for a, b in edges for h in hints if {a, b} <= set(re.findall(r"\w+", h))}
        known = {f"{a} -> {b}" for a, b in {edges[0], *hinted}}
        asks_edge = "does NOT" not in question.partition("\n")[0]
        pairs = re.findall(r"(?m)^\w+ -> \w+$", question)
        return json.dumps({pair: float((pair in known) == asks_edge) for pair in pairs})

    server.respond = respond
    table = {"strategies": ["all_pairs"], "graphs": ["asia"], "metadata": ["L1", "L3"], "draws": 3}
    results = workspace.run(manifest(server.url, discovery=table) | {"adjustment": None})
    whole, fair = (
        results.table(f"discovery_by_metadata{end}").filter(model="m")["f1"].to_list()
        for end in ("_all_pairs", "")
    )
    assert whole[1] - whole[0] > 0.4 and fair[0] == fair[1] > 0
    for name in ("discovery_effects", "discovery_metadata_differences"):
        assert results.table(name)["difference"].to_list() == [0, 0]


def test_an_arm_that_called_no_tool_gets_no_finding_on_tools(workspace, server):
    server.respond = lambda request: solve(request.body["messages"][0]["content"])
    results = workspace.run(manifest(server.url, adjustment={"strategies": ["cot", "with_tools"]}))
    tables = build_tables(results)
    for name in ("adjustment_overall", "adjustment_main"):
        assert tables[name].frame.filter(model="m")["tool_calls"].to_list() == [None, 0]
    assert not {"adjustment_effects", "adjustment_strategy_differences"} & tables.keys()
    assert tables["adjustment_lead"].frame["against"].unique().to_list() == ["baseline"]


def test_tool_calls_are_given_per_trial_and_keep_the_finding(tmp_path):
    rows = [trial(case, 0.0) for case in range(8)]
    rows += [trial(case, strategy="with_tools", tool_calls=case % 2 * 3) for case in range(8)]
    tables = build_tables(write_run(tmp_path, adjustment=rows))
    assert tables["adjustment_main"].frame["tool_calls"].to_list() == [None, 1.5]
    assert tables["adjustment_effects"].frame["difference"].to_list() == [1, 1, 1]
