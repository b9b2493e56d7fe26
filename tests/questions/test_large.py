"""Stretched questions, and the reasons why a question is not determined."""

from collections import Counter
from dataclasses import replace
from statistics import fmean

import pytest

from causalsweep.graphs.algorithms.causal_model import values_in
from causalsweep.graphs.algorithms.formulas.grading import formula_value
from causalsweep.tasks.questions.case import is_within
from causalsweep.tasks.questions.models import conditions
from causalsweep.tasks.questions.queries import RUNGS, value
from tests.support.question_solver import solve


def test_stretched_cases_agree_with_a_solver_that_reads_the_prompt(series_of):
    (series,) = series_of(sizes=[9])
    for case in map(series.case, range(18)):
        assert case.answer(solve(case.description)) == pytest.approx(case.target, abs=1e-8)


def test_the_largest_cases_are_exact_and_need_most_of_their_nodes(series_of):
    (series,) = series_of(sizes=[24])
    cases = [series.case(index) for index in range(36)]
    assert {case.columns["query"] for case in cases} == set(RUNGS)
    for case in cases:
        problem, model = case.problem, replace(case.problem.model, dag=case.dag)
        assert len(set(case.names)) == 24
        if not problem.rival:
            found = formula_value(case.estimand, model, problem.latent)
            assert found == pytest.approx(case.target, abs=1e-8)
            continue
        assert abs(value(model, problem.question) - value(problem.rival, problem.question)) > 0.05
        for node, percents in problem.percents.items():
            given = conditions(model.dag, problem.latent, node)
            rows = [values_in(given, row) for row in range(len(percents))]
            for one in model, problem.rival:
                shares = [100 * one.probability({node: 1}, row) for row in rows]
                assert shares == pytest.approx(percents, abs=1e-7)
    assert fmean(c.dag.ancestors(1 << c.problem.question.y).bit_count() for c in cases) > 16
    right = Counter(
        name
        for case in cases
        for name, answer in series.baselines(case).items()
        if is_within(answer, case.target, 0.01)
    )
    assert max(right.values()) < 0.5 * len(cases)


@pytest.mark.parametrize("size", [4, 6])
def test_undetermined_questions_differ_in_why(series_of, size):
    def pattern(problem):
        dag, question = problem.model.dag, problem.question
        if question.needs_monotone not in (None, problem.monotone):
            return "not monotone"
        shared = dag.parents[question.x] & dag.parents[question.y] & problem.latent
        return (
            "confounded edge" if shared and dag.children[question.x] >> question.y & 1 else "other"
        )

    (series,) = series_of(sizes=[size])
    patterns = [pattern(series.case(index).problem) for index in range(3, 90, 6)]
    assert len(set(patterns[:3])) == 3
    assert patterns.count("confounded edge") < len(patterns) / 2
