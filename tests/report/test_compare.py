import pytest

from causalsweep.core.errors import InputError
from causalsweep.report.compare import compare
from tests.support.result_folders import trial, write_run


def run(folder, cases, *arms):
    return write_run(folder, adjustment=[trial(case, **arm) for case in cases for arm in arms])


def differences(*runs):
    frame = compare(runs)[1].frame.filter(metric="f1")
    return frame["run", "model", "strategy", "versus", "cases", "difference"].rows()


def test_like_meets_like_on_the_shared_cases(tmp_path):
    old = run(tmp_path / "old", range(10), {"score": 0.5}, {"score": 0.25, "strategy": "cot"})
    new = run(tmp_path / "new", range(4, 20), {}, {"strategy": "cot"})
    assert differences(old, new) == [
        ("old", "m", "simple", "new", 6, -0.5),
        ("old", "m", "cot", "new", 6, -0.75),
    ]
    scores = compare([old, new])[0]
    assert scores.frame["n"].to_list() == [6] * 4
    assert "6 shared cases" in scores.title


def test_other_models_meet_on_the_same_strategy_and_strangers_meet_anyway(tmp_path):
    first = run(tmp_path / "a", range(6), {}, {"strategy": "cot"})
    second = run(tmp_path / "b", range(6), {"model": "n"}, {"model": "n", "strategy": "cot"})
    third = run(tmp_path / "c", range(6), {"model": "o", "strategy": "debate"})
    assert [row[2:4] for row in differences(first, second)] == [
        ("simple", "b / n"),
        ("cot", "b / n"),
    ]
    assert [row[3] for row in differences(first, third)] == ["c / o / debate"] * 2


def test_levels_are_matched_where_they_can_be_and_named_where_not(tmp_path):
    both = run(tmp_path / "both", range(6), {}, {"score": 0.0, "metadata": "L3"})
    low = run(tmp_path / "low", range(6), {})
    high = run(tmp_path / "high", range(6), {"score": 0.5, "metadata": "L2"})
    assert differences(both, low)[0][-1] == 0
    assert differences(low, high)[0][-1] == 0.5
    assert "differ in metadata" in compare([low, high])[1].note


def test_runs_of_one_name_stay_apart(tmp_path):
    runs = [run(tmp_path / place / "pilot", range(6), {}) for place in "ab"]
    assert compare(runs)[0].frame["run"].n_unique() == 2
    assert compare([runs[0], runs[0]])[0].frame["run"].n_unique() == 2


@pytest.mark.parametrize(
    ("cases", "arm"), [(range(6, 9), {}), ([], {}), (range(6), {"score": None})]
)
def test_runs_without_a_shared_score_are_refused(tmp_path, cases, arm):
    with pytest.raises(InputError, match="share no scored case"):
        compare([run(tmp_path / "a", range(6), {}), run(tmp_path / "b", cases, arm)])


def test_one_run_is_refused(tmp_path):
    with pytest.raises(InputError, match="two runs or more"):
        compare([run(tmp_path, range(6), {})])


def test_all_arms_are_ranked_on_the_shared_cases(tmp_path):
    rows = [trial(case, score=float(case >= 15)) for case in range(40)]  # best on its own cases
    rows += [trial(case, score=0.5, strategy="cot") for case in range(40)]
    first = write_run(tmp_path / "a", adjustment=rows)
    second = run(tmp_path / "b", range(20), {"model": "n"}, {"model": "o", "score": 0.5})
    ranking = compare([first, second])[-2].frame
    assert ranking["rank", "run", "model", "n", "difference"].rows() == [
        (1, "b", "n", 20, None),
        (2, "a", "m", 20, -0.5),
        (2, "b", "o", 20, -0.5),
        (4, "a", "m", 20, -0.75),
    ]
    assert ranking["p_adjusted"][3] == pytest.approx(6 * ranking["p"][3])


def test_a_task_with_no_shared_case_is_named_and_no_table_is_empty(tmp_path):
    tables = compare([run(tmp_path / name, range(6), {}) for name in "ab"])
    assert tables[-1].frame.to_dicts() == [{"task": "discovery"}]
    assert all(table.frame.height for table in tables)


def test_a_run_with_no_clusters_is_paired_by_those_of_the_other(tmp_path):
    old = run(tmp_path / "old", range(12), {"score": 0.5})
    rows = [trial(case, cluster_id=f"shape {case // 2}") for case in range(12)]
    new = write_run(tmp_path / "new", adjustment=rows)
    assert differences(old, new)[0][-2:] == (6, -0.5)
    assert differences(new, old)[0][-2:] == (6, 0.5)
