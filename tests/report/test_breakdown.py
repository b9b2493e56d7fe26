"""Breakdown sizes and drivers of simulated arms. `python -m benchmarks breakdown` has more runs."""

import numpy as np
import polars as pl
import pytest

from benchmarks.parts import breakdown as simulated
from benchmarks.parts.breakdown import Arm
from causalsweep.graphs.algorithms.dag import Dag, Query
from causalsweep.report.tables.breakdown import breakdowns, ratio_rows, size_rows
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.layout import Layout, Metric
from causalsweep.tasks.adjustment.case import AdjustmentCase
from causalsweep.tasks.adjustment.task import TASK
from causalsweep.tasks.graph_task import features_of

SIZES = (5, 10, 20, 40, 80)


@pytest.mark.parametrize("arm", [Arm(14), Arm(70)])
def test_a_search_finds_the_size_and_its_interval_covers_it(arm):
    found = simulated.estimates(arm, 60)
    assert simulated.within(arm, found) >= 0.9
    assert simulated.covered(arm, found) >= 0.92
    assert simulated.width(found) < simulated.width(simulated.estimates(arm, 20, grid_cases=16))


def test_a_fixed_grid_covers_the_size_when_twins_share_their_luck():
    arm = Arm(30, alike=1)
    assert simulated.covered(arm, simulated.estimates(arm, 200, grid_cases=40)) >= 0.92


def test_an_arm_that_slips_at_every_size_alike_is_beyond_the_largest():
    assert (simulated.estimates(Arm(1e15, 0.05), 10)[:, 0] > 400).all()


def trials(**scores):
    return pl.DataFrame(
        {"model": model, "strategy": "s", "size": size, "case_id": 100 * size + case}
        | {"score": float(score(size, case))}
        for model, score in scores.items()
        for size in SIZES
        for case in range(40)
    )


def test_nothing_is_extrapolated_and_a_step_keeps_its_doubt():
    rows = trials(never=lambda *_: 1, step=lambda n, _: n < 30, always=lambda *_: 0)
    found = breakdowns(Layout(name="t", metrics=[Metric("score")]), rows, None)
    never, step, always = size_rows(found).to_dicts()

    assert (never["size"], never["size_high"], never["outside"]) == (None, None, "beyond 80")
    assert (always["size"], always["size_low"], always["outside"]) == (None, None, "under 5")
    assert 20 <= step["size_low"] < 25 and 30 < step["size_high"] <= 40
    ratio = ratio_rows(found).row(0, named=True)
    assert (ratio["ratio"], ratio["ratio_high"]) == (None, None)
    assert ratio["ratio_low"] == pytest.approx(80 / step["size_high"], rel=0.01)


def test_the_level_is_in_the_units_of_the_metric_and_ratios_follow():
    layout = Layout(name="t", metrics=[Metric("score", bounds=(0, 10), better="lower")])
    rows = trials(a=lambda n, _: 10 / (1 + (30 / n) ** 2), b=lambda n, _: 10 / (1 + (15 / n) ** 2))
    at_half, usual = (breakdowns(layout, rows, level) for level in (5.0, None))

    assert size_rows(at_half)["size"].to_list() == pytest.approx([30, 15], rel=0.07)
    assert size_rows(usual)["size"][0] == pytest.approx(30 / np.sqrt(3), rel=0.07)
    low, ratio, high = ratio_rows(at_half).select("ratio_low", "ratio", "ratio_high").row(0)
    assert low < 2 < high and ratio == pytest.approx(2, rel=0.07)
    assert not breakdowns(layout, rows.filter(pl.col("size") < 20), None)


@pytest.mark.parametrize("feature", sorted(set(TASK.features) - {"latents"}))
def test_the_one_feature_that_an_arm_errs_on_is_named_first(feature):
    assert simulated.named_first(feature, 0.5, runs=5) == 1


@pytest.mark.parametrize(("errs", "alike"), [(0.03, 0), (0.3, 1)])
def test_an_arm_that_errs_at_random_seldom_gets_a_driver(errs, alike):
    assert simulated.false_drivers(errs, alike, runs=100) <= 0.05


EDGES = ["XM", "MN", "NY", "MY", "MD", "YE", "ZX", "ZY", "UX", "UC", "VC", "VY"]
QUERY = Query.of(Dag.of("XMNYDEZUCV", EDGES), "X", "Y", ("U", "V"))


def test_the_features_of_a_graph():
    assert features_of(QUERY) == {
        "causal_path_length": 2,
        "mediators": 2,
        "mediator_descendants": 1,
        "colliders": 3,
        "latents": 2,
        "edges": 12,
    }


@pytest.mark.parametrize(
    ("answer", "faults"),
    [
        ("Z", None),
        ("", ["open_path"]),
        ("ZC", ["opened_collider"]),
        ("ZMD", ["mediator", "mediator_descendant"]),
        ("ZUQ", ["unknown_name", "latent"]),
        (None, ["wrong_verdict"]),
    ],
)
def test_what_is_wrong_with_a_set(answer, faults):
    names = QUERY.dag.names
    case = AdjustmentCase(names, tuple(EDGES), QUERY, truth="canonical", real_names=names)
    outcome = Outcome("ok", None if answer is None else list(answer))
    assert TASK.score(case, outcome, None)["faults"] == faults
