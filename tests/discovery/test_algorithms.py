"""Background knowledge for PC, and GES on the smallest graph."""

from itertools import permutations
from random import Random

import pytest

from causalsweep.graphs.algorithms.dag import random_dag
from causalsweep.tasks.discovery.algorithms import informed, learn
from causalsweep.tasks.discovery.evidence import from_csv


def noisy_copies(names, error):
    """Records of a chain in which each variable copies the one before it."""
    rng, lines = Random(0), [",".join(names)]
    for _ in range(1000):
        row = [rng.random() < 0.5]
        while len(row) < len(names):
            row.append(row[-1] ^ (rng.random() < error))
        lines.append(",".join("yes" if value else "no" for value in row))
    return from_csv("\n".join(lines), list(names))


@pytest.mark.slow
def test_a_pair_that_is_forbidden_both_ways_makes_no_collider():
    alone = learn("pc", noisy_copies("abc", 0.2))
    assert alone == {("a", "b"), ("b", "a"), ("b", "c"), ("c", "b")}
    assert informed(alone, (), {("a", "c"), ("c", "a")}) == alone


def test_knowledge_removes_directs_and_turns_edges_and_adds_none():
    arrows = frozenset(map(tuple, ["ab", "bc", "cb", "cd", "de", "ef"]))
    believed, rejected = ({*map(tuple, p)} for p in (["bc", "dc", "af"], ["ab", "ba", "de"]))
    assert informed(arrows, believed, rejected) == set(map(tuple, ["bc", "dc", "ed", "ef"]))


@pytest.mark.parametrize("seed", range(30))
def test_true_knowledge_spoils_no_pair(seed):
    rng = Random(seed)
    dag = random_dag(rng, 7, 0.4)
    pairs, truth = list(permutations(dag.names, 2)), set(dag.edges())
    arrows, known = (frozenset(pair for pair in pairs if rng.random() < 0.5) for _ in range(2))
    after = informed(arrows, known & truth, known - truth)
    assert arrows & truth <= after
    assert all(len(pair & (after ^ truth)) <= len(pair & (arrows ^ truth)) for pair in both(pairs))


def both(pairs):
    return [{pair, pair[::-1]} for pair in pairs]


@pytest.mark.slow
@pytest.mark.parametrize(("error", "arrows"), [(0.2, {("a", "b"), ("b", "a")}), (0.5, set())])
def test_ges_on_two_discrete_variables(error, arrows):
    assert learn("ges", noisy_copies("ab", error)) == arrows
