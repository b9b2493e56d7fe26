"""The discovery tables, against the task's own scoring of one trial at a time."""

import random
from statistics import fmean

import pytest
from scipy.stats import binomtest

from causalsweep.report.tables.build import build_tables
from causalsweep.report.tables.table import display
from causalsweep.tasks.discovery.scoring import POLICIES, decide, tally
from tests.support.result_folders import call, discovery_trial, trial, write_run

MODELS = [{"name": "m", "provider": "lab", "id": "m", "tags": {"billions": 8, "reasons": True}}]


@pytest.fixture(scope="module")
def trials():
    rng = random.Random(0)
    return [discovery_trial(number, rng) for number in range(12)]


@pytest.fixture(scope="module")
def tables(trials, tmp_path_factory):
    results = write_run(
        tmp_path_factory.mktemp("run"),
        discovery=[row for row, _ in trials],
        pairs=[pair for _, pairs in trials for pair in pairs],
        provenance={"models": MODELS, "manifest": {"discovery": {"threshold": 0.65, "alpha": 1}}},
    )
    return build_tables(results)


def check(row, trials, threshold, alpha, beta):
    counts = [
        tally((decide(p["p_edge"], p["p_no_edge"], threshold), p["is_edge"]) for p in pairs)
        for _, pairs in trials
    ]
    scores = [found.scores(alpha, beta) for found in counts]
    assert row["coverage"] == pytest.approx(fmean(found.coverage for found in counts))
    for name in ("precision", "recall", "f1", "accuracy"):
        assert row[name] == pytest.approx(fmean(getattr(found, name) for found in scores))
    assert row["f1_low"] < row["f1"] < row["f1_high"]


def test_the_grid_and_the_policies_agree_with_the_tasks_scores(tables, trials):
    grid, policies = tables["discovery_grid"].frame, tables["discovery_policies"].frame
    assert grid.select("alpha", "beta").n_unique() == 121
    assert {name: (a, b) for name, a, b in policies["policy", "alpha", "beta"].rows()} == POLICIES
    for row in (*grid.to_dicts(), *policies.to_dicts()):
        check(row, trials, 0.7, row["alpha"], row["beta"])


def test_the_threshold_sweep_agrees_and_includes_the_runs_own(tables, trials):
    frame = tables["discovery_thresholds"].frame
    assert 0.65 in frame["threshold"]
    for row in frame.to_dicts():
        check(row, trials, row["threshold"], 1, 0.5)


def test_missing_pairs_are_shown_apart_from_abstentions(tables, trials):
    (row,) = tables["discovery"].frame.to_dicts()
    assert row["missing_share"] == pytest.approx(fmean(t["missing"] / 12 for t, _ in trials))
    assert row["coverage"] + row["abstained_share"] + row["missing_share"] == pytest.approx(1)
    assert "coverage" in tables["discovery_main"].frame.columns


def test_calibration_bins_every_pair_that_is_not_missing(tables, trials):
    given = [p for _, pairs in trials for p in pairs if p["p_no_edge"] is not None]
    top = [p["is_edge"] for p in given if p["p_edge"] >= 0.9]
    frame = tables["discovery_calibration"].frame
    assert frame["pairs"].sum() == len(given)
    assert frame["to", "pairs", "observed"].row(-1) == pytest.approx((1, len(top), fmean(top)))


def test_a_calibration_bin_counts_graphs_and_not_their_pairs(tmp_path):
    rng = random.Random(0)
    trials = [discovery_trial(number, rng, case=number // 2) for number in range(20)]
    pairs = [
        pair
        | {
            "p_edge": 0.95 if row["case"] < 8 else 0.05,
            "p_no_edge": 0.0,
            "is_edge": row["case"] < 2,
        }
        for row, rows in trials
        for pair in rows
    ]
    results = write_run(tmp_path, discovery=[row for row, _ in trials], pairs=pairs)
    frame = build_tables(results)["discovery_calibration"].frame
    few, enough = frame.select("pairs", "cases", "stated", "observed_low", "observed_high").rows()
    assert few == (48, 2, 0.05, None, None)
    assert enough == pytest.approx((192, 8, 0.95, *binomtest(2, 8).proportion_ci(method="wilson")))
    assert frame["no_interval"].to_list() == ["fewer than 5 graphs", None]


def test_models_are_grouped_by_each_tag(tables):
    frame = tables["discovery_by_tag"].frame
    assert frame["tag", "value", "n"].rows() == [("billions", "8", 12), ("reasons", "true", 12)]


def test_draws_of_one_graph_give_no_interval_and_evidence_stays_apart(tmp_path):
    rng = random.Random(1)
    shown = [{}, {"evidence": "rows", "sample_size": 50, "noise": 0.1}] * 10
    hints = {"hinted_edges": 2, "hinted_recall": 1.0, "unhinted_recall": 0.25, "shd": 3}
    rows = [
        discovery_trial(number, rng, graph="asia", case_id="asia", **hints, **evidence)[0]
        for number, evidence in enumerate(shown)
    ]
    tables = build_tables(write_run(tmp_path, discovery=rows))
    frame = tables["discovery_by_evidence"].frame
    assert frame["evidence", "sample_size", "n"].rows() == [("none", None, 10), ("rows", 50, 10)]
    assert frame["no_interval"].to_list() == ["fewer than 5 graphs"] * 2
    assert tables["discovery_hints"].frame["hinted_recall", "unhinted_recall"].row(0) == (1, 0.25)
    assert tables["discovery_measures"].frame["shd"].to_list() == [3]


def test_a_run_in_which_every_trial_failed_has_no_score(tmp_path):
    labels = {"model": "m", "strategy": "pairwise", "graph": "asia", "size": 8, "metadata": "L1"}
    rows = [labels | {"status": "failed", "case_id": "asia", "evidence": "none"}]
    tables = build_tables(write_run(tmp_path, discovery=rows))
    assert tables["discovery"].frame["n", "failed_trials", "f1"].rows() == [(0, 1, None)]


def test_both_tasks_share_the_cost_tables(tmp_path, trials):
    rows = [row | {"trial": 1 + row["trial"]} for row, _ in trials]
    calls = [call(0), *(call(row["trial"], task="discovery") for row in rows)]
    tables = build_tables(write_run(tmp_path, adjustment=[trial(0)], discovery=rows, calls=calls))
    correct = sum(row["tp"] + row["tn"] for row in rows)
    per_correct = dict(tables["cost"].frame["task", "usd_per_correct"].rows())
    assert per_correct == pytest.approx({"adjustment": 0.01, "discovery": 0.12 / correct})
    assert not any("correct" in title for title in display(tables["cost"])[0])  # pairs, and answers


def test_the_main_table_has_a_row_for_each_model_however_many_the_graphs(tmp_path):
    rng = random.Random(0)
    cells = [(model, size) for model in "ab" for size in (3, 4, 5)]
    rows = [
        discovery_trial(i, rng, model=model, size=size, graph=f"g{size}", case=size)[0]
        for i, (model, size) in enumerate(cells)
    ]
    _, shown = display(build_tables(write_run(tmp_path, discovery=rows))["discovery_main"])
    assert [row[0] for row in shown] == ["a", "b"] and not any("–" in row for row in shown)
