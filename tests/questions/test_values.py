"""The truth: against the oracle, against a solver that reads the prompt, and its proofs."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import pytest

from causalsweep.graphs.algorithms.causal_model import Model, row_of, values_in
from causalsweep.graphs.algorithms.dag import Dag
from causalsweep.graphs.algorithms.formulas.grading import formula_value
from causalsweep.graphs.network import Network
from causalsweep.tasks.questions.models import Graph, conditions
from causalsweep.tasks.questions.queries import RUNGS, Question, value
from tests.support.question_solver import solve

ORACLE = Path(__file__).parents[1] / "data" / "questions.jsonl.gz"


def value_of(line):
    """The value of a query that is written as the oracle writes it."""
    edges = [(parent, node) for node, parents in line["parents"].items() for parent in parents]
    dag: Dag = Graph.of(Network("", line["parents"], edges)).dag
    number, tables = dag.names.index, []
    for node, name in enumerate(dag.names):
        ours = [number(parent) for parent in dag.named(dag.parents[node])]
        theirs = [number(parent) for parent in line["parents"][name]]
        rows = (values_in(ours, row) for row in range(1 << len(ours)))
        states = (sum(level << parent for parent, level in row.items()) for row in rows)
        tables.append([line["p"][name][row_of(theirs, state)] for state in states])
    fixed = line.get("fixed") or {}
    others = line.get("mediators") or [*fixed] or [line.get("collider") or line.get("instrument")]
    question = Question(
        line["query"],
        number(line["x"]),
        number(line["y"]),
        [number(name) for name in others if name],
        {number(name): level for name, level in (line.get("given") or {}).items()},
        line.get("set") or sum(fixed.values()),
    )
    return value(Model(dag, tables), question)


def test_values_agree_with_the_oracle():
    lines = [json.loads(line) for line in gzip.decompress(ORACLE.read_bytes()).splitlines()]
    assert len(lines) == 400 and {line["query"] for line in lines} == set(RUNGS)
    assert list(map(value_of, lines)) == pytest.approx([line["value"] for line in lines], abs=1e-9)


def test_an_exported_case_is_a_line_of_the_oracle(cases):
    for case in cases:
        exported = case.export()
        line = json.loads(json.dumps(exported.metadata))
        assert line["value"] == (None if case.problem.rival else pytest.approx(value_of(line)))
        assert case.answer(exported.target("answer", "")) == pytest.approx(case.target, abs=1e-6)


def test_the_prompt_alone_gives_the_truth(cases):
    for case in cases:
        assert case.answer(solve(case.description)) == pytest.approx(case.target, abs=1e-8)


def test_the_estimand_gives_the_truth(cases):
    for case in cases:
        if not case.problem.rival:
            found = formula_value(
                case.estimand, replace(case.problem.model, dag=case.dag), case.problem.latent
            )
            assert found == pytest.approx(case.target, abs=1e-8)


def test_the_model_and_any_rival_fit_the_whole_story(cases):
    for problem in (case.problem for case in cases if case.columns["query"] != "counterfactual"):
        for model in filter(None, (problem.model, problem.rival)):
            assert all(0 < p < 1 for table in model.p for p in table)
            assert not problem.monotone or model.is_monotone(*problem.monotone)
            for node, percents in problem.percents.items():
                given = conditions(model.dag, problem.latent, node)
                rows = (values_in(given, row) for row in range(len(percents)))
                shares = [100 * model.probability({node: 1}, row) for row in rows]
                assert shares == pytest.approx(percents, abs=1e-7)


def test_two_models_disagree_on_every_question_that_is_not_determined(cases):
    problems = [case.problem for case in cases if case.problem.rival]
    assert len({problem.question.query for problem in problems}) == 10
    for problem in problems:
        first, second = (value(model, problem.question) for model in (problem.model, problem.rival))
        assert abs(first - second) > 0.05


def test_necessity_depends_on_more_than_the_tables():
    """The bounds of Tian and Pearl for P(y | x) = 0.6 and P(y | x') = 0.3 are 0.5 and 1."""
    dag, tables = Dag.of("XY", ["XY"]), [[0.5], [0.3, 0.6]]
    monotone, opposed = Model(dag, tables), Model(dag, tables, frozenset({(1, 0)}))
    assert monotone.is_monotone(0, 1) and not opposed.is_monotone(0, 1)
    found = [value(model, Question("pn", 0, 1)) for model in (monotone, opposed)]
    assert found == pytest.approx([0.5, 1])
