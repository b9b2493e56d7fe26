"""What a run is said to show. The findings are checked by the names and numbers in them."""

from random import Random

import pytest

from causalsweep.report.findings import CLEAR, CLOSE, TIE, findings, ranking, warnings
from causalsweep.report.tables.build import build_tables
from tests.support.result_folders import discovery_trial, skilled_run, trial, write_run

BASELINE = {("baseline", "always_empty"): (0.3, 0)}
REAL, CHANCE = "more than chance", "may be chance"


def said(results):
    tables = build_tables(results)
    return list(map(str, findings(tables))), warnings(results, tables)


def has(text, *parts):
    return all(part in text for part in parts)


def test_a_clear_winner_is_named_tested_and_costed(tmp_path):
    skills = {("m", "simple"): (0.6, 100), ("m", "cot"): (1, 300)} | BASELINE
    (verdict, strategy, baseline), warned = said(skilled_run(tmp_path, skills, 100))
    assert has(verdict, CLEAR, "m with cot", "1.00", "$10.00")
    assert has(strategy, "0.4", "simple", REAL) and has(baseline, "always_empty", REAL)
    assert warned == []


def test_a_narrow_lead_is_not_called_real(tmp_path):
    rows = [trial(case, float(case % 2), model="a") for case in range(20)]
    rows += [trial(case, float(case < 11), model="b") for case in range(20)]
    verdict, lead = said(write_run(tmp_path, adjustment=rows))[0]
    assert has(verdict, CLOSE, "0.05 ahead") and CHANCE in lead


def test_an_interval_reads_in_the_terms_of_its_gap_and_has_its_own_p(tmp_path):
    wins = {("m", "a"): 2, ("m", "b"): 0, ("m", "c"): 0, ("baseline", "z"): 5}
    rows = [
        trial(case, float(case < won), model=model, strategy=strategy)
        for (model, strategy), won in wins.items()
        for case in range(5)
    ]
    found, _ = said(write_run(tmp_path, adjustment=rows))
    # The sign test: 2 * 2 ** -2 = 0.5; 2 * 2 ** -3 = 0.25, for the best of three arms.
    assert has(found[1], "0.40 ahead", "-0.33 to +1.00", "0.500")
    assert has(found[2], "0.60 behind", "-1.00 to +0.25", "0.250", "0.750")
    assert "baseline" in found[0].partition(".")[0]


def test_a_tie_on_one_case_claims_nothing(tmp_path):
    found, warned = said(write_run(tmp_path, adjustment=[trial(0), trial(0, strategy="cot")]))
    assert TIE in found[0] and not any(REAL in text for text in found)
    assert len(warned) == 1


@pytest.mark.parametrize("rows", [[], [trial(0, None), trial(0, model="baseline")]])
def test_a_run_without_answers_has_one_finding_of_no_task(tmp_path, rows):
    results = write_run(tmp_path, adjustment=rows)
    assert [finding.task for finding in findings(build_tables(results))] == [""]


def test_every_kind_of_trouble_is_warned_of_once(tmp_path):
    statuses = ["truncated", "unparsed", "unparsed", "ok"] * 3
    rows = [trial(case, 0.0, status=status) for case, status in enumerate(statuses)]
    provenance = {
        "complete": False,
        "trials": {"planned": 40, "done": 12, "failed": 2},
        "stopped": ["The budget is spent.", "2 trials failed. The same command tries them again."],
        "warnings": ["A vote at temperature 0.\x1b"],
        "served_models": {"m": ["m-1", "m-2"], "n": ["n-1"]},
    }
    text = "\n".join(said(write_run(tmp_path, adjustment=rows, provenance=provenance))[1])
    for part in ("12 of 40", "budget", "2 trials failed", "0.\\x1b", "m-1, m-2", "25%", "50%"):
        assert text.count(part) == 1
    assert "n-1" not in text


def test_the_follow_ups_that_change_a_score_most_are_named(tmp_path):
    first = {"reasks": 1, "status_without_reask": "unparsed", "f1_without_reask": 0.0}
    rows = [trial(0, score, model=model, **first) for model, score in (("saved", 1.0), ("z", 0.0))]
    assert has(said(write_run(tmp_path, adjustment=rows))[0][-1], "saved", "1.00", "0.00")


@pytest.mark.parametrize("models", ["a", "ab"])
def test_a_lone_arm_or_a_tie_far_behind_pc_has_no_lead(tmp_path, models):
    rows = [discovery_trial(case, Random(case))[0] | {"f1": 0.1} for case in range(20)]
    pc = [row | {"model": "baseline", "strategy": "pc", "f1": 0.9} for row in rows]
    rows = [row | {"model": model} for model in models for row in rows] + pc
    assert "baseline" in findings(build_tables(write_run(tmp_path, discovery=rows)))[0].verdict


def test_a_running_sweep_is_not_told_to_run_again(tmp_path):
    running = {"complete": False, "stopped": ["The run is still going."]}
    assert "again" not in " ".join(said(write_run(tmp_path, provenance=running))[1])


def test_enough_named_graphs_bring_no_warning_of_too_few(tmp_path):
    rows = [discovery_trial(i, Random(i), graph=f"graph {i}")[0] for i in range(5)]
    assert not any("no interval" in text for text in said(write_run(tmp_path, discovery=rows))[1])


def test_a_tie_is_named_with_who_holds_it_and_the_cheapest_of_it(tmp_path):
    skills = {("costly", "a"): (1, 900), ("costly", "b"): (0.2, 900)}
    skills |= {("cheap", "a"): (1, 100), ("cheap", "b"): (1, 50)}
    first = said(skilled_run(tmp_path, skills, 20))[0][0]
    assert first.startswith(f"{TIE}. cheap with b") and "1 more" in first


def test_the_summary_and_the_figure_show_pc_and_ges_where_they_lose(tmp_path):
    scores = {"all_edges": 0.5, "random": 0.4, "ges": 0.2, "pc": 0.1}
    row = discovery_trial(0, Random(0))[0]
    rows = [row, *(row | {"model": "baseline", "strategy": s, "f1": f} for s, f in scores.items())]
    tables = build_tables(write_run(tmp_path, discovery=rows))
    for shown in (ranking(tables.tasks[0]).frame[1:], tables.tasks[0].best_baselines(1)):
        assert shown["strategy"].to_list() == ["all_edges", "ges", "pc"]


def prompted(folder, **orders):
    """Two long system prompts, of which the careful one helps only with `cot`."""
    texts = {"terse": "Answer in as few words as you can.", "careful": "Check each step twice."}
    models = [
        {"name": f"{base} (system=#{n})", "base": base, "varied": {"system": texts[kind]}}
        | {"provider": "lab", "id": base, "tags": {}}
        for base, order in orders.items()
        for n, kind in enumerate(order, 1)
    ]
    skills = {
        (m["name"], strategy): (strategy == "cot" and "twice" in m["varied"]["system"], 100)
        for m in models
        for strategy in ("simple", "cot")
    }
    return skilled_run(folder, skills, 30, provenance={"models": models})


def test_an_effect_names_its_levels_as_the_labels_do_and_says_what_it_depends_on(tmp_path):
    results = prompted(tmp_path, a=("terse", "careful"), b=("terse", "careful"))
    assert has(said(results)[0][1], "#2 is 0.50 ahead of #1", "strategy")


def test_levels_are_quoted_where_their_numbers_would_mislead(tmp_path):
    results = prompted(tmp_path, a=("terse", "careful"), b=("careful", "terse"))
    assert has(said(results)[0][1], "Check each step twice.", "Answer in")
