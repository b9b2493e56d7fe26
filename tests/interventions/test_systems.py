"""The simulated systems, the reference search and the baselines."""

from itertools import permutations
from random import Random

import networkx as nx
import numpy as np
import pytest
from scipy import stats

import causalsweep as cs
from causalsweep.graphs.algorithms.linear_system import LEAST_EFFECT, Experiment, search, undirected
from causalsweep.tasks.interventions.problem import draw_problem
from causalsweep.tasks.interventions.series import InterventionSettings


def by_path_rules(system, randomised):
    """The covariance by Wright's rules, from the public graph alone."""
    graph = system.graph
    noise, cov = {}, {}
    for cut in ((), randomised):
        done = []
        for node in nx.topological_sort(graph):
            edges = () if node in cut else graph.in_edges(node, "weight")
            causes = {cause: weight for cause, _, weight in edges}
            for other in done:
                shared = sum(weight * cov[cause, other] for cause, weight in causes.items())
                cov[node, other] = cov[other, node] = shared
            explained = sum(weight * cov[cause, node] for cause, weight in causes.items())
            cov[node, node] = (
                1 if node in cut else explained + noise.setdefault(node, 1 - explained)
            )
            done.append(node)
    return np.array([[cov[a, b] for b in system.names] for a in system.names])


@pytest.mark.parametrize("randomised", [[], ["X3"], ["X0", "X5", "X9"]])
@pytest.mark.parametrize("latents", [0, 3])
def test_samples_agree_with_the_closed_form(randomised, latents):
    system = cs.random_system(12, seed=latents, latents=latents)
    frame = system.sample(100_000, randomise=randomised)
    assert frame.columns == [f"X{n}" for n in range(12)]
    expected = by_path_rules(system, randomised)
    assert np.cov(frame.to_numpy().T) == pytest.approx(expected, abs=0.025)
    assert system.covariance([int(name[1:]) for name in randomised]) == pytest.approx(expected)


def test_systems_keep_the_promises_of_the_prompt():
    for seed in range(40):
        system = cs.random_system(3 + seed % 38, seed=seed, latents=1)
        graph = system.graph
        assert nx.is_directed_acyclic_graph(graph) and graph.out_degree("H0") == 2
        assert max(degree for _, degree in graph.subgraph(system.names).in_degree) <= 3
        assert all(LEAST_EFFECT <= abs(weight) <= 0.8 for *_, weight in graph.edges(data="weight"))
        assert system.covariance().diagonal() == pytest.approx(1)


def test_a_sample_is_fixed_by_its_arguments():
    system = cs.random_system(5)
    first = system.sample(10, ["X1", "X0"])
    assert first.equals(cs.random_system(5, seed=0).sample(10, ["X0", "X1"]))
    assert not first.equals(system.sample(10, ["X0", "X1"], seed=1))
    for wrong in (
        lambda: system.sample(10, ["X7"]),
        lambda: system.sample(10**9),
        lambda: cs.random_system(41),
        lambda: cs.random_system(5, latents=3),
    ):
        with pytest.raises(cs.InputError):
            wrong()


def test_undirected_edges_are_those_that_differ_among_equivalent_graphs():
    def seen(arrows, design):
        """Colliders, and the edges that each experiment leaves."""
        skeleton = set(map(frozenset, arrows))
        colliders = {
            (a, b, c) for a, c in arrows for b, d in arrows if c == d and {a, b} not in skeleton
        }
        left = [{frozenset(edge) for edge in arrows if edge[1] not in cut} for cut in design]
        crossing = [
            {e for e in own if len(e & set(cut)) == 1}
            for own, cut in zip(left, design, strict=True)
        ]
        return {triple for triple in colliders if triple[0] != triple[1]}, crossing

    for seed in range(60):
        arrows, design = cs.random_system(5, seed=seed).arrows, [(), (0,), (1, 2)][: 1 + seed % 3]
        turned = (
            {tuple(sorted(arrow, key=order.index)) for arrow in arrows}
            for order in permutations(range(5))
        )
        alike = [other for other in turned if seen(other, design) == seen(arrows, design)]
        assert undirected(arrows, design) == arrows - set.intersection(*alike)


def test_the_search_finds_the_graph_from_enough_experiments():
    for seed in range(5):
        system = cs.random_system(8, seed=seed)
        data = [Experiment.of([node], system.rows(2000, [node], 0)) for node in range(8)]
        assert search(data) == system.arrows


def scores(question, size, cases):
    settings, found = InterventionSettings(question=question), {}
    for seed in range(cases):
        problem = draw_problem(Random(seed), size, settings)
        true = problem.system.arrows
        for name, said in problem.baselines().items():
            if problem.ends:
                score = abs(said - problem.system.total_effect(*problem.ends)) <= problem.tolerance
            else:
                score = 2 * len(said & true) / (len(said) + len(true))
            found.setdefault(name, []).append(score)
    return {name: np.array(values, float) for name, values in found.items()}


def interval(values):
    return stats.t.interval(0.95, len(values) - 1, values.mean(), stats.sem(values))


@pytest.mark.slow
@pytest.mark.parametrize(("size", "cases"), [(8, 100), (16, 50)])
def test_planning_pays_at_the_defaults_and_shortcuts_do_not(size, cases):
    f1 = scores("graph", size, cases)
    low, high = interval(f1["planned_design"])
    assert interval(f1["random_design"])[1] < low and high < 1
    assert interval(f1["observe_only"])[1] < interval(f1["random_design"])[0]
    assert interval(f1["variance_order"] - f1["random_order"])[0] < 0
    assert interval(f1["r2_order"])[1] < interval(f1["random_design"])[0]


@pytest.mark.slow
def test_the_planned_design_meets_the_tolerance_in_nine_cases_of_ten():
    right = {name: values.mean() for name, values in scores("effect", 8, 100).items()}
    assert 0.84 <= right.pop("planned_design") <= 0.96
    assert right.pop("random_design") < 0.8
    assert max(right.values()) < 0.45 and right["correlation"] < 0.02
