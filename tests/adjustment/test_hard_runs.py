"""Twins and shortcuts in a whole run's tables and findings."""

import polars as pl

from causalsweep.report.findings import findings, warnings
from causalsweep.report.tables.build import build_tables
from tests.support.sweeps import faultless, manifest


def reported(workspace, server, respond, **adjustment):
    server.respond = respond
    results = workspace.run(manifest(server.url, adjustment=adjustment))
    tables = build_tables(results)
    return tables, " ".join([*map(str, findings(tables)), *warnings(results, tables)])


def test_a_faultless_model_gets_both_twins_and_no_rule_does(workspace, server):
    tables, said = reported(workspace, server, faultless, sampling="hard", sizes=[14], cases=21)
    twins = tables["adjustment_twins"].frame
    assert twins.filter(model="m").select("pairs", "both_right").row(0) == (10, 1)
    assert twins.filter(strategy="ancestors_shortcut")["both_valid"].item() == 0
    overall = tables["adjustment_overall"].frame.filter(pl.col("model") == "m")
    assert overall.select("n", "cases").row(0) == (21, 11)
    assert "100% " in said and "10 pairs" in said


def test_a_constant_answer_gets_no_pair_of_twins_and_beats_no_baseline(workspace, server):
    tables, _ = reported(workspace, server, lambda _: "Answer: no valid set", sampling="hard")
    assert tables["adjustment_twins"].frame.filter(model="m")["both_valid"].item() == 0
    assert tables["adjustment_lead"].frame.filter(against="baseline")["difference"].max() <= 0
