"""Which cases are drawn, and how they are worded."""

import hashlib
import pickle
from collections import Counter

import orjson
import pytest

from causalsweep.core.errors import InputError
from causalsweep.tasks.questions.case import QuestionCase, is_within
from causalsweep.tasks.questions.queries import RUNGS
from tests.support.question_solver import solve

TEMPLATES = ("simple", "cot", "steps/graph", "steps/query", "steps/estimand", "steps/number")


def digest(texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


def test_cases_and_prompts_are_pinned(cases, series_of):
    """A change here makes users pay for their replies again."""
    prompts = [
        cases[0].render(f"questions/{name}", structured=structured, **cases[0].right_replies)
        for name in TEMPLATES
        for structured in (False, True)
    ]
    levels = series_of(sizes=[5], metadata=["L0", "L2", "L3"])
    found = [
        digest(case.description for case in cases),
        digest(case.columns["case_id"] for case in cases),
        digest(prompts),
        digest(series.case(0).description for series in levels),
    ]
    assert found == ["a19b49f4e6261c55", "13ebee37d5342cb2", "ec702cf942b45c97", "dd7af864ea36420f"]


def test_more_cases_keep_the_earlier_ones_in_any_order(cases, series_of):
    series = pickle.loads(pickle.dumps(series_of(sizes=[4], cases=5)[0]))
    assert [series.case(i).description for i in (4, 0)] == [cases[i].description for i in (4, 0)]


def test_every_prefix_is_balanced(cases):
    for count in (6, 18, 36, 60):
        rows = [case.columns for case in cases[:count]]
        assert sum(not row["determined"] for row in rows) == count // 6
        assert {row["rung"] for row in rows} == {1, 2, 3}
        asked = Counter(row["query"] for row in rows if row["determined"])
        assert max(asked.values()) - min(asked[query] for query in RUNGS) <= 1


def test_no_cheap_rule_does_well(cases, series_of):
    series = series_of()[0]
    right = Counter(
        name
        for case in cases
        for name, answer in series.baselines(case).items()
        if is_within(answer, case.target, 0.01)
    )
    assert max(right.values()) < 0.5 * len(cases)
    upper = [case for case in cases if case.columns["rung"] > 1 and case.columns["determined"]]
    assert sum(abs(case.associational - case.target) > 0.03 for case in upper) > 0.8 * len(upper)
    for words in ("is unobserved", "never prevents"):
        marked = [case.columns["determined"] for case in cases if words in case.description]
        assert 0.6 < sum(marked) / len(marked) < 1


def test_an_unobserved_variable_has_no_number(cases):
    for case in cases:
        numbers = case.facts["story"].partition("These shares")[2]
        assert not any(name in numbers for name in case.dag.named(case.problem.latent))


def test_levels_show_one_case_in_more_words(series_of):
    levels = series_of(sizes=[4], metadata=["L0", "L1", "L2", "L3"])
    shown = [series.case(0) for series in levels]
    assert len({(case.columns["case_id"], case.target) for case in shown}) == 1
    assert sorted(shown[0].names) == ["V1", "V2", "V3", "V4"]
    assert ["Description:" in case.facts["story"] for case in shown] == [False, False, True, True]
    assert [" confounds " in case.facts["story"] for case in shown] == [False, False, False, True]
    for case in shown:
        assert case.answer(solve(case.description)) == pytest.approx(case.target)


def test_a_stored_case_comes_back_whole(cases):
    for case in cases[:18]:
        back = QuestionCase.restore(orjson.loads(orjson.dumps(case.record())))
        assert (back.description, back.columns) == (case.description, case.columns)


def test_a_graph_of_the_user_keeps_its_marks(series_of, tmp_path):
    marks = "smoke [exposure]\ncancer [outcome]\ngene [latent]"
    edges = "gene -> smoke\ngene -> cancer\nsmoke -> tar\ntar -> cancer"
    (tmp_path / "door.dagitty").write_text(f"dag {{\n{marks}\n{edges}\n}}")
    (series,) = series_of(tmp_path, graphs=["door.dagitty"], cases=8)
    for case in map(series.case, range(8)):
        question = case.problem.question
        assert (case.names[question.x], case.names[question.y]) == ("smoke", "cancer")
        assert "gene is unobserved" in case.facts["story"]
        assert case.answer(solve(case.description)) == pytest.approx(case.target)


def test_the_defaults_and_bad_settings(series_of, tmp_path):
    (tmp_path / "digits.dot").write_text("digraph { 0 -> 1 -> 2 }")
    with pytest.raises(InputError, match="name is a number"):
        series_of(tmp_path, graphs=["digits.dot"])
    assert [(series.labels["size"], len(series)) for series in series_of()] == [(4, 90), (6, 90)]
    with pytest.raises(InputError, match=r"(?s)size 2: .*size 25: .*'sachs'.*cut_to = 8"):
        series_of(sizes=[2, 25], graphs=["sachs"])
