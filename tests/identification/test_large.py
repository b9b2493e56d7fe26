"""Cases of up to 40 nodes, and formulas that need no large table."""

from statistics import fmean

import networkx as nx

import causalsweep as cs
from causalsweep.task_api.case import Outcome
from causalsweep.tasks.identification.series import ROTATION
from causalsweep.tasks.identification.task import TASK
from tests.support.identification_cases import case_of, cases
from tests.support.identification_solver import solve


def test_the_largest_cases_agree_with_a_solver_that_reads_the_prompt():
    drawn = cases(sizes=40, cases=20)
    assert [case.stratum for case in drawn] == [stratum for stratum, _ in ROTATION]
    for case in drawn:
        answer = case.answer(solve(case.render("identification/instructions")))
        assert TASK.score(case, Outcome("ok", answer), None)["correct"]


def test_latents_paths_and_formulas_grow_with_the_size():
    def means(size):
        found = [
            (len(case.latent), case.query.causal().bit_count(), len(case.true_answer or ""))
            for case in cases(sizes=size, cases=10)
        ]
        return map(fmean, zip(*found, strict=True))

    assert all(2 * small < large for small, large in zip(means(8), means(32), strict=True))


def test_a_probability_of_forty_nodes_is_graded_exactly():
    causes = [f"Z{number}" for number in range(40)]
    graph = nx.path_graph([*causes, "X", "Y"], nx.DiGraph)
    graph.add_edge("Z0", "Y")
    case, z = case_of(graph), ", ".join(causes)
    for formula, is_right in [
        (f"sum_{{{z}}} P(Y | X, {z}) P({z})", True),
        (f"sum_{{{z}}} P(Y, X, {z}) / P(X | {z})", True),
        (f"sum_{{{z}}} P(Y | X, {z}) P({z} | X)", False),
    ]:
        assert TASK.score(case, Outcome("ok", case.answer(formula)), None)["correct"] == is_right
        assert cs.is_valid_formula(graph, "X", "Y", formula) == is_right
