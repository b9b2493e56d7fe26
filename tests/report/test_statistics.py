"""The intervals and tests, against scipy and against simulations whose truth is known."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

from causalsweep.stats.intervals import Bets, cases_needed, guarded_test, holm, needs_guard, t_test
from causalsweep.stats.paired import between, line_up, with_tests
from causalsweep.stats.scores import estimate, scores_by
from causalsweep.tasks.discovery.task import TASK as DISCOVERY

RUNS = 2000

# Each draws scores of the shape (runs, cases, repeats), and comes with its true mean.
SCORES = {
    "yes or no at 0.5": (0.5, 1, lambda rng, shape: rng.random(shape) < 0.5),
    "yes or no at 0.95": (0.95, 1, lambda rng, shape: rng.random(shape) < 0.95),
    "5 identical repeats": (0.7, 5, lambda rng, s: np.broadcast_to(rng.random(once(s)) < 0.7, s)),
    "5 correlated repeats": (0.7, 5, lambda rng, s: rng.random(s) < rng.beta(1.4, 0.6, once(s))),
    "skewed F1": (0.85, 1, lambda rng, s: rng.choice([0, 0.5, 1], s, p=[0.1, 0.1, 0.8])),
    "0.9 with rare zeros": (0.855, 1, lambda rng, shape: 0.9 * (rng.random(shape) < 0.95)),
    "smooth": (0.6, 1, lambda rng, shape: rng.beta(3, 2, shape)),
}
# Each draws the two arms' scores, and comes with their true difference.
PAIRS = {
    "equal arms": (0, lambda rng, s: (rng.random(s) < 0.6, rng.random(s) < 0.6)),
    "0.8 against 0.6": (0.2, lambda rng, s: (rng.random(s) < 0.8, rng.random(s) < 0.6)),
    "rare gains": (0.05, lambda rng, s: (np.ones(s), rng.random(s) < 0.95)),
    "smooth": (0.1, lambda rng, s: (rng.beta(3, 2, s), rng.beta(2, 2, s))),
}


def once(shape):
    return (*shape[:2], 1)


def trials_of(scores):
    run, case, _ = np.indices(scores.shape).reshape(3, -1)
    return pl.DataFrame({"run": run, "case_id": case, "x": scores.ravel().astype(float)})


def one_estimate(scores):
    found = estimate(trials_of(np.array(scores, float).reshape(1, len(scores), -1)), ["run"], ["x"])
    return found.row(0, named=True)


def paired(first, second):
    gaps = np.atleast_2d(np.asarray(first, float) - np.asarray(second, float))
    cases = np.full(len(gaps), float(gaps.shape[1]))
    mean, deviation = gaps.mean(1), gaps.std(1, ddof=1)
    guarded = guarded_test(mean, deviation, abs(gaps).max(1), cases)
    return np.where(needs_guard(gaps), guarded, t_test(mean, deviation, cases))


@pytest.mark.parametrize("cases", [10, 30, 100])
@pytest.mark.parametrize("kind", SCORES)
def test_score_intervals_cover(kind, cases):
    truth, repeats, draw = SCORES[kind]
    scores = draw(np.random.default_rng(cases), (RUNS, cases, repeats))
    found = estimate(trials_of(scores), ["run"], ["x"])
    covered = ((found["x_low"] <= truth) & (truth <= found["x_high"])).mean()
    print(f"\n{kind}, {cases} cases: {covered:.1%}")
    assert covered >= 0.91
    assert cases < 100 or 0.935 <= covered <= 0.975
    assert found["x_low"].min() >= 0 and found["x_high"].max() <= 1
    assert (found["x_high"] > found["x_low"]).all()


@pytest.mark.parametrize("cases", [10, 30, 100])
@pytest.mark.parametrize("kind", PAIRS)
def test_difference_intervals_cover(kind, cases):
    truth, draw = PAIRS[kind]
    low, high, p = paired(*draw(np.random.default_rng(cases), (RUNS, cases)))
    covered = ((low <= truth) & (truth <= high)).mean()
    print(f"\n{kind}, {cases} cases: {covered:.1%}")
    assert covered >= 0.93
    assert cases < 100 or kind == "rare gains" or covered <= 0.97
    assert ((p < 0.05) == ((low > 0) | (high < 0))).all()


@pytest.mark.parametrize("cases", [10, 30, 100])
@pytest.mark.parametrize("alike", [True, False])
def test_intervals_of_the_f1_of_means_cover(alike, cases):
    first, second = np.random.default_rng(cases).random((2, RUNS, cases, 1))
    trials = trials_of(first < 0.6).with_columns(
        **dict.fromkeys(DISCOVERY.scores, pl.col("x")),
        status=pl.lit("ok"),
        model=pl.lit("m"),
        case=0,
        repeat=0,
    )
    trials = trials.with_columns(recall=((first if alike else second) < 0.7).ravel())
    found = scores_by(replace(DISCOVERY, axes=()), trials, arm=["model", "run"])
    truth = 2 * 0.6 * 0.7 / (0.6 + 0.7)
    covered = ((found["f1_of_means_low"] <= truth) & (truth <= found["f1_of_means_high"])).mean()
    print(f"\nF1 of means, {'alike' if alike else 'unrelated'}, {cases} cases: {covered:.1%}")
    assert 0.94 <= covered <= (0.99 if alike else 1)


@pytest.mark.parametrize("cases", [10, 30, 100])
def test_intervals_of_a_calibration_bin_cover(cases):
    rng = np.random.default_rng(cases)
    pairs = rng.geometric(0.1, (RUNS, cases, 1))
    trials = trials_of(rng.binomial(pairs, rng.beta(1.5, 3.5, pairs.shape)) / pairs)
    found = estimate(trials.with_columns(pairs=pairs.ravel()), ["run"], ["x"], weight="pairs")
    covered = ((found["x_low"] <= 0.3) & (found["x_high"] >= 0.3)).mean()
    print(f"\ncalibration bin, {cases} cases: {covered:.1%}")
    assert 0.91 <= covered <= 0.975


def test_a_yes_or_no_score_gets_wilsons_interval():
    found = one_estimate([1] * 28 + [0] * 12)
    wilson = stats.binomtest(28, 40).proportion_ci(method="wilson")
    assert (found["x_low"], found["x_high"]) == pytest.approx(wilson)


@pytest.mark.parametrize("score", [0, 0.4, 1])
def test_equal_scores_still_leave_doubt(score):
    found = one_estimate([score] * 20)
    assert 0 <= found["x_low"] <= score <= found["x_high"] <= 1
    assert found["x_high"] - found["x_low"] > 0.13


def test_identical_repeats_do_not_narrow_an_interval():
    scores = [0, 0.5, 1, 1, 1, 0.8, 1, 0] * 3
    single, repeated = one_estimate(scores), one_estimate([[score] * 10 for score in scores])
    assert (repeated["n"], repeated["cases"]) == (240, 24)
    assert repeated["x_low"] == pytest.approx(single["x_low"])
    assert repeated["x_high"] == pytest.approx(single["x_high"])


def test_too_few_cases_give_a_reason_however_many_repeats():
    found = one_estimate([[1, 0] * 50] * 4)
    assert (found["x"], found["x_low"], found["x_high"]) == (0.5, None, None)
    assert found["no_interval"] == "fewer than 5 cases"


def test_a_difference_in_a_fair_sample_gets_the_paired_t_test():
    first, second = np.random.default_rng(1).random((2, 80))
    low, high, p = paired(first, second)
    expected = stats.ttest_rel(first, second)
    assert (low[0], high[0], p[0]) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


def test_a_clean_sweep_gets_the_sign_test_and_a_tie_gets_no_certainty():
    assert paired([1] * 6, [0] * 6)[2][0] == pytest.approx(stats.binomtest(6, 6).pvalue)
    low, high, p = paired([1] * 30, [1] * 30)
    assert p[0] == 1 and low[0] < -0.1 and high[0] > 0.1


@pytest.mark.parametrize("cases", [12, 40])
def test_yes_or_no_scores_never_beat_the_exact_sign_test(cases):
    assert differences([1] * 12, [1] * 7 + [0] * 5)["p"] == pytest.approx(0.0625)
    counts = [(won, lost) for won in range(1, cases + 1) for lost in range(cases + 1 - won)]
    low, high, p = paired([[1] * w + [-1] * x + [0] * (cases - w - x) for w, x in counts], 0)
    assert (p >= [stats.binomtest(w, w + x).pvalue - 1e-9 for w, x in counts]).all()
    assert ((p < 0.05) == ((low > 0) | (high < 0))).all()


def test_cases_needed_find_the_difference_four_times_in_five():
    deviation = np.sqrt(0.7 * 0.3 + 0.6 * 0.4)
    cases = int(cases_needed(np.array([0.1]), np.array([deviation]), np.array([1.0]))[0])
    rng = np.random.default_rng(2)
    p = paired(rng.random((RUNS, cases)) < 0.7, rng.random((RUNS, cases)) < 0.6)[2]
    assert (p < 0.05).mean() == pytest.approx(0.8, abs=0.03)


def test_holm_steps_down_and_skips_what_was_not_tested():
    adjusted = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6]))
    assert adjusted == pytest.approx([0.09, np.nan, 0.04, 0.09, 0.6], nan_ok=True)


def test_equal_arms_seldom_yield_any_adjusted_finding():
    rng = np.random.default_rng(3)
    arm, case = np.indices((5, 40)).reshape(2, -1)
    alarms = 0
    for _ in range(200):
        right = rng.random(len(arm)) < rng.random(40)[case]
        trials = pl.DataFrame({"model": arm, "case_id": case, "x": right})
        found = with_tests(between(line_up(trials, ["model"], [], ["x"]), "model"), "cases")
        alarms += found["p_holm"].min() < 0.05
    assert alarms / 200 <= 0.07


def differences(ours, theirs, copies=1):
    """`copies` arms that all score `ours`, each against `theirs`, as one family."""
    case = np.arange(len(ours))
    trials = pl.DataFrame({"arm": np.repeat([0, 1], len(case)), "case_id": np.tile(case, 2)})
    arms = line_up(trials.with_columns(x=np.r_[ours, theirs].astype(float)), ["arm"], [], ["x"])
    return with_tests([arms.contrast("x", 0, {1: 1})] * copies, "cases").row(0, named=True)


def test_a_steady_lead_on_six_graphs_is_more_than_chance():
    gains = np.array([0.54, 0.56, 0.6, 0.6, 0.61, 0.64])
    found = differences(gains + 0.2, [0.2] * 6, copies=8)
    assert (found["test"], found["family_size"]) == ("paired t-test", 8)
    assert found["p"] == found["p_t"] == pytest.approx(stats.ttest_1samp(gains, 0).pvalue)
    assert found["p_holm"] < 0.001 < 0.03 < found["p_guarded"]


def test_yes_or_no_scores_keep_the_guard_with_the_t_test_beside_it():
    found = differences([1] * 8, [0] * 4 + [1] * 4)
    assert found["test"] == "guarded t-test"
    assert found["p_t"] < 0.05 < found["p"] == found["p_guarded"]


def rare_losses(rng, shape):
    return np.where(rng.random(shape) < 0.1, -0.54, 0.06) + rng.normal(0, 0.02, shape)


# Each draws paired differences, and says whether their true mean is 0. None means that it is, but
# that a few cases can't show it.
GAPS = {
    "equal, yes or no": (True, lambda rng, s: 1.0 * (rng.random(s) < 0.6) - (rng.random(s) < 0.6)),
    "equal, graded": (True, lambda rng, s: rng.beta(3, 2, s) - rng.beta(3, 2, s)),
    "equal, but for rare losses": (None, rare_losses),
    "0.8 against 0.6": (False, lambda rng, s: 1.0 * (rng.random(s) < 0.8) - (rng.random(s) < 0.6)),
    "graded, 0.1 ahead": (False, lambda rng, s: rng.normal(0.1, 0.1, s)),
    "graded, 0.6 ahead": (False, lambda rng, s: rng.normal(0.6, 0.15, s)),
}


@pytest.mark.parametrize("cases", [6, 30, 100])
@pytest.mark.parametrize("kind", GAPS)
def test_error_rates_and_power(kind, cases):
    is_null, draw = GAPS[kind]
    gaps = draw(np.random.default_rng(cases), (RUNS, cases))
    moments = gaps.mean(1), gaps.std(1, ddof=1)
    chosen, plain, guarded = (
        (test[2] < 0.05).mean()
        for test in (
            paired(gaps, 0),
            t_test(*moments, np.full(RUNS, cases)),
            guarded_test(*moments, abs(gaps).max(1), np.full(RUNS, cases)),
        )
    )
    print(f"\n{kind}, {cases} cases: {chosen:.1%} (t-test {plain:.1%}, guarded {guarded:.1%})")
    assert guarded <= chosen <= plain
    if is_null:
        assert chosen <= 0.065
    if kind == "graded, 0.6 ahead":
        assert chosen > 0.99


def test_cases_of_one_cluster_count_once_but_weigh_as_in_the_scores():
    cluster = np.repeat(np.arange(6), [20, 1, 1, 1, 1, 1])
    trials = pl.DataFrame({"arm": np.repeat([0, 1], 25), "case_id": np.tile(np.arange(25), 2)})
    trials = trials.with_columns(cluster=np.tile(cluster, 2), x=np.r_[cluster == 0, [0] * 25])
    found = line_up(trials, ["arm"], [], ["x"]).contrast("x", 0, {1: 1})
    assert (found["cases"], found["difference"]) == (6, pytest.approx(0.8))


def test_betting_intervals_hold_at_every_look_together():
    scores = np.random.default_rng(5).random((300, 480)) < 0.3
    missed = np.zeros(len(scores), bool)
    for cases in range(12, 481, 12):
        run = np.arange(len(scores)).repeat(cases)
        low, high = Bets(scores[:, :cases].ravel().astype(float), run).interval(0.05)
        missed |= (low > 0.3) | (high < 0.3)
    assert missed.mean() <= 0.05
    assert (high - low).mean() < 0.16
