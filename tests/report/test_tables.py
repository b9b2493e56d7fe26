"""The adjustment and cost tables, on runs small enough to work out by hand."""

import random

import polars as pl
import pytest
from scipy.stats import binomtest

from causalsweep.report.exported import layouts_of
from causalsweep.report.findings import first_screen
from causalsweep.report.parts import Parts
from causalsweep.report.publish import publish
from causalsweep.report.tables.build import build_tables
from causalsweep.report.tables.table import display
from tests.support.result_folders import call, skilled_run, trial, write_run

SKILLS = {
    ("m", "simple"): (0.5, 100),
    ("m", "cot"): (0.6, 300),
    ("m", "debate"): (0.95, 500),
    ("baseline", "always_empty"): (0.3, 0),
    ("baseline", "always_none"): (0.1, 0),
}


def build(folder, **frames):
    return build_tables(write_run(folder, **frames))


def row(table, **labels):
    (found,) = table.frame.filter(**labels).to_dicts() if labels else table.frame.to_dicts()
    return found


def has(found, **expected):
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.fixture(scope="module")
def skilled(tmp_path_factory):
    return build_tables(skilled_run(tmp_path_factory.mktemp("run"), SKILLS, 200))


def test_a_failed_trial_is_left_out_and_an_unparsed_one_scores_zero(tmp_path):
    rows = [
        trial(0),
        trial(1, 0.5, precision=1.0, recall=1 / 3),
        trial(2, 0.0, status="unparsed"),
        trial(3, None),
    ]
    found = row(build(tmp_path, adjustment=rows)["adjustment"])
    has(
        found, n=3, cases=3, trials=4, ok_trials=2, failed_trials=1, f1=0.5, f1_ok=0.75, exact=1 / 3
    )
    has(found, precision=2 / 3, recall=4 / 9, f1_of_means=8 / 15, valid=2 / 3, valid_ok=1)
    has(found, ok_share=0.5, unparsed_share=0.25, failed_share=0.25, truncated_share=0)
    has(found, f1_low=None, no_interval="fewer than 5 cases")


def test_a_status_share_has_an_interval_that_repeats_do_not_narrow(tmp_path):
    rows = [
        trial(case, None if case < 10 else 1.0, repeat=repeat)
        for case in range(40)
        for repeat in range(3)
    ]
    found = row(build(tmp_path, adjustment=rows)["adjustment"])
    low, high = binomtest(10, 40).proportion_ci(method="wilson")
    has(found, n=90, failed_share_low=low, failed_share_high=high, ok_share_low=1 - high)


def test_means_equal_a_plain_group_by_on_an_uneven_grid(tmp_path):
    rng = random.Random(0)
    cases = [
        trial(
            case,
            size=rng.choice([4, 10]),
            metadata=rng.choice(["L0", "L2"]),
            encoding=rng.choice(["json", "dot"]),
            stratum=rng.choice(["confounded", "no_effect"]),
            edge_probability=rng.choice([0.2, 0.8, None]),
            case_id=f"{case % 40}",
        )
        for case in range(200)
    ]
    rows = [row | {"model": model, "f1": rng.random()} for row in cases for model in "ab"]
    results = write_run(tmp_path, adjustment=rows)
    tables = build_tables(results)
    views = {"": ["size", "metadata", "encoding"], "_overall": []}
    for label in ("size", "metadata", "encoding", "stratum", "edge_probability"):
        views[f"_by_{label}"] = [label]
    for suffix, labels in views.items():
        by = ["model", *labels]
        plain = results.adjustment.group_by(by).agg(pl.col("f1").mean(), n=pl.col("f1").count())
        plain, found = plain.drop_nulls(by).sort(by), tables[f"adjustment{suffix}"].frame.sort(by)
        assert found.select(*by, "n").rows() == plain.select(*by, "n").rows()
        assert found["f1"].to_list() == pytest.approx(plain["f1"].to_list())


def test_rows_follow_the_manifest_with_baselines_last(skilled):
    assert skilled["adjustment_overall"].frame.select("model", "strategy").rows() == list(SKILLS)


def test_the_order_of_the_files_rows_changes_nothing(tmp_path):
    results = skilled_run(tmp_path / "a", SKILLS, 30, repeats=2)
    noise = pl.col("case").sin().abs()
    frames = {
        "adjustment": results.adjustment.with_columns(pl.col("f1") * noise),
        "calls": results.calls.with_columns(cost_usd=pl.col("trial").sin().abs()),
    }
    first = build(tmp_path / "b", **frames)
    second = build(tmp_path / "c", **{name: frame.reverse() for name, frame in frames.items()})
    assert list(first) == list(second)
    assert all(first[name].frame.equals(second[name].frame) for name in first)


def test_differences_use_only_the_questions_that_both_met(tmp_path):
    rows = [trial(case, 1.0, metadata="L1") for case in range(8)]
    rows += [trial(case, 0.0, metadata="L3") for case in range(8)]
    rows += [trial(case, 0.5 if case < 6 else None, strategy="cot") for case in range(8)]
    tables = build(tmp_path, adjustment=rows)
    found = row(tables["adjustment_strategy_differences"], metric="f1")
    has(found, strategy="simple", versus="cot", cases=6, score=1, difference=0.5, p=1 / 32)
    found = row(tables["adjustment_metadata_differences"], metric="f1")
    has(found, metadata="L1", versus="L3", cases=8, difference=1)


def test_each_result_meets_the_best_baseline_of_its_own_cell(tmp_path):
    rows = []
    for case in range(12):
        size = 4 if case < 8 else 6
        baseline = {"model": "baseline", "size": size}
        rows.append(trial(case, 0.9, size=size))
        rows.append(trial(case, float(size == 4), strategy="always_empty", **baseline))
        rows.append(trial(case, float(size == 6), strategy="always_none", **baseline))
    tables = build(tmp_path, adjustment=rows)
    overall = row(tables["adjustment_vs_baseline"], metric="f1")
    has(overall, versus="always_empty", difference=0.9 - 2 / 3)
    cell = row(tables["adjustment_vs_baseline_by_cell"], metric="f1", size=6)
    has(cell, versus="always_none", difference=-0.1, p=None, no_interval="fewer than 5 cases")


def test_a_strategy_meets_the_best_mix_of_others_at_its_own_spend(skilled):
    f1 = dict(skilled["adjustment_overall"].frame.select("strategy", "f1").rows())
    table = skilled["adjustment_equal_spend"]
    cot = row(table, strategy="cot")
    has(cot, versus="50% debate + 50% simple", versus_tokens=300, tokens_per_trial=300)
    has(cot, difference=f1["cot"] - (f1["debate"] + f1["simple"]) / 2)
    has(cot, f1_per_1000_tokens=f1["cot"] / 0.3)
    has(row(table, strategy="simple"), f1=f1["simple"], versus=None, difference=None)
    has(row(table, strategy="debate"), versus="cot", versus_tokens=300)


def test_the_chain_names_where_it_first_goes_wrong(tmp_path):
    def chain(case, **parts):
        checks = {f"{part}_vs_truth": right for part, right in parts.items()}
        return trial(case, strategy="multi_step", final_vs_input=True, **checks)

    rows = [
        chain(0, descendants=True, final=True),
        chain(1, descendants=False, final=False),
        chain(2, descendants=True, final=False),
        chain(3, descendants=True, final=False),
        trial(0),
    ]
    table = build(tmp_path, adjustment=rows)["adjustment_chain"]
    assert table.frame["part"].to_list() == ["descendants", "final"]
    has(row(table, part="descendants"), vs_truth=0.75, first_error_share=0.25)
    has(row(table, part="final"), vs_truth=0.25, vs_input=1, first_error_share=0.5)


def test_robustness_tells_encodings_from_shuffles_and_repeats(tmp_path):
    rows = [
        trial(case, encoding=encoding, shuffle=shuffle, repeat=repeat, answer_id=answer)
        for case in range(6)
        for encoding, answer in {"json": "a", "dot": "a", "matrix": "b", "edges": None}.items()
        for shuffle in range(2)
        for repeat in range(2)
    ]
    frame = build(tmp_path, adjustment=rows)["adjustment_robustness"].frame
    rates = dict(frame.select("across", "changed").rows())
    assert rates == pytest.approx({"encoding": 2 / 3, "shuffle": 0, "repeat": 0})


def test_agreement_splits_the_score_by_unanimity(tmp_path):
    rows = [trial(0, agreement=1.0), trial(1, 0.0, agreement=0.6), trial(0, strategy="cot")]
    found = row(build(tmp_path, adjustment=rows)["adjustment_agreement"])
    has(found, agreement=0.8, unanimous=0.5, f1_if_unanimous=1, f1_if_split=0)


def test_costs_add_up_per_trial_and_leave_batches_out_of_latency(tmp_path):
    calls = [
        call(0, step="final", latency_s=3.0, paid=False, finished_at=1e9 + 0.5),
        call(0, step="sets", latency_s=1.0),
        call(1, step="sets", latency_s=9000.0, batch=True),
        call(2, step="sets", latency_s=2.0),
    ]
    tables = build(tmp_path, adjustment=[trial(0), trial(1, 0.0), trial(2, None)], calls=calls)
    found = row(tables["cost"])
    has(found, n=2, calls_per_trial=1.5, latency_p99_s=4, tokens_per_trial=150)
    has(found, usd_per_trial=0.015, usd_per_correct=0.03, reasoning_tokens=None)
    has(row(tables["latency"]), calls=4, batch_calls=1, latency_p50_s=2, cost_usd=0.04)
    assert tables["latency_by_step"].frame["calls"].to_list() == [3, 1]


def test_an_unknown_price_is_never_taken_for_zero(tmp_path):
    calls = [call(0), call(0, cost_usd=None, output_tokens=None)]
    tables = build(tmp_path, adjustment=[trial(0)], calls=calls)
    has(row(tables["cost"]), usd_per_trial=None, usd_per_correct=None, cost_usd=None)
    has(row(tables["latency"]), cost_usd=None)
    has(row(tables["frontier"]), on_cost_frontier=None, on_latency_frontier=True)
    has(row(tables["timeline"]), calls=2, tokens_per_minute=None)


def test_the_frontier_drops_what_is_dearer_and_no_better(tmp_path):
    points = {"cheap": (0.5, 1.0), "wasteful": (0.5, 2.0), "best": (0.9, 3.0)}
    rows = [trial(0, f1, strategy=name) for name, (f1, _) in points.items()]
    calls = [call(i, strategy=name, cost_usd=points[name][1]) for i, name in enumerate(points)]
    frame = build(tmp_path, adjustment=rows, calls=calls)["frontier"].frame
    assert frame["on_cost_frontier"].to_list() == [True, False, True]


def test_an_arm_that_never_answered_is_on_no_frontier(tmp_path):
    rows = [trial(0), trial(0, 0.0, strategy="cot", status="truncated")]
    calls = [call(0), call(1, strategy="cot", latency_s=0.1)]
    frame = build(tmp_path, adjustment=rows, calls=calls)["frontier"].frame
    assert frame["on_latency_frontier"].to_list() == [True, None]


def test_the_timeline_counts_bought_calls_and_shows_an_outage(tmp_path):
    calls = [call(0, attempts=3, throttled=1), call(0, paid=False), call(1, finished_at=1e9 + 9e4)]
    frame = build(tmp_path, adjustment=[trial(0), trial(1)], calls=calls)["timeline"].frame
    expected = [(0, 1, 2, 1), (1, 0, 0, 0), (89_999, 0, 0, 0), (90_000, 1, 0, 0)]
    assert frame.select("elapsed_s", "calls", "retries", "throttled").rows() == expected


@pytest.mark.parametrize(
    "rows",
    [
        [],
        [trial(0)],
        [trial(case, None, repeat=repeat) for case in range(6) for repeat in range(2)],
        [trial(0, None), trial(0, None, strategy="cot"), trial(0, model="baseline")],
        [trial(case, 0.0, status="truncated", shuffle=case % 2) for case in range(6)],
    ],
    ids=["no trial", "one trial", "all failed", "only a baseline scored", "all truncated"],
)
def test_a_thin_run_still_gives_tables(tmp_path, rows):
    results = write_run(tmp_path, adjustment=rows, provenance={"complete": False})
    tables = publish(results, layouts_of(results), None, Parts(results.folder))
    assert ("adjustment" in tables) == bool(rows)
    assert list(first_screen(results, tables, []))
    for table in tables.values():
        assert "partial" in table.title
        assert not {"nan", "inf", "None"} & {cell for line in display(table)[1] for cell in line}
