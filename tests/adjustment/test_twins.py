import hashlib
import json
import pickle
from collections import Counter
from dataclasses import replace
from itertools import combinations

import networkx as nx
import pytest

from causalsweep.core.errors import InputError
from causalsweep.task_api.case import Outcome
from causalsweep.tasks.adjustment.task import TASK
from tests.support.adjustment_cases import SETTINGS, case_of, cases, series
from tests.support.adjustment_solver import d_separated, solve


def is_valid(case, z):
    """By networkx, for a set of allowed nodes."""
    graph, x, y = nx.DiGraph(case.edges), case.treatment, case.outcome
    graph.remove_edges_from([(x, node) for node in {y, *nx.ancestors(graph, y)}])
    graph.add_nodes_from(case.nodes)
    return d_separated(graph, x, y, set(z))


@pytest.mark.parametrize(("size", "latents"), [(6, 2), (7, 3), (8, 3), (9, 2), (12, 4), (50, 45)])
def test_twins_differ_by_one_edge_that_no_local_rule_sees(size, latents):
    drawn = cases(sampling="hard", sizes=size, latents=latents, cases=24, metadata="L0", shuffles=1)
    assert len({case.case_id for case in drawn}) == 24
    assert len({case.twins for case in drawn}) == 12
    for first, second in zip(drawn[::2], drawn[1::2], strict=True):
        x, y, latent = first.treatment, first.outcome, set(first.latent)
        assert (second.treatment, second.outcome, set(second.latent)) == (x, y, latent)
        assert (first.twins, len(latent)) == (second.twins, latents)
        moved = set(first.edges) ^ set(second.edges)
        assert (len(moved), len(first.edges)) == (2, len(second.edges))
        assert set().union(*moved).isdisjoint({x, y, *latent})
        for graph in nx.DiGraph(first.edges), nx.DiGraph(second.edges):
            assert nx.is_directed_acyclic_graph(graph)
            assert nx.has_path(graph, x, y)
            assert not latent & set(graph.pred[x]) & set(graph.pred[y])
        assert is_valid(first, first.true_answer)
        assert not is_valid(first, [])
        assert not is_valid(first, {a for a, b in first.edges if b == x} - latent)
        allowed = second.named(second.query.allowed())
        assert second.true_answer is None
        subsets = (z for n in range(len(allowed) + 1) for z in combinations(allowed, n))
        assert not any(is_valid(second, z) for z in subsets)


def valid_shares(size, count, sampling=None):
    """How often each baseline is valid: on all cases, and on those that have a set."""
    (one,) = series(sizes=size, cases=count, sampling=sampling)
    shares, solvable = Counter(), Counter()
    for case in map(one.case, range(count)):
        for name, answer in one.baselines(case).items():
            valid = TASK.score(case, Outcome("ok", answer), SETTINGS)["valid"]
            shares[name] += valid / count
            solvable[name] += (valid and case.true_answer is not None) / (count / 2)
    return shares, solvable


def test_the_shortcuts_solve_stratified_cases():
    easy, _ = valid_shares(10, 60, "stratified")
    assert min(easy["parents_shortcut"], easy["ancestors_shortcut"]) > 0.85


@pytest.mark.parametrize(("size", "count"), [(10, 100), (12, 100), (40, 40), (400, 6)])
def test_by_default_every_textbook_error_and_every_rule_fails(size, count):
    shares, solvable = valid_shares(size, count)
    errors = "with_mediators", "with_mediator_descendants", "all_non_descendants"
    assert all(name in solvable and solvable[name] <= 0.75 for name in errors)
    assert shares["parents_of_treatment"] == 0
    assert max(shares.values()) < (0.65 if size < 16 else 0.501)


def test_the_textbook_errors():
    (one,) = series(sampling=None, sizes=6, cases=1)
    case = case_of("ZX ZY XM MY MD YE UX UC VC VY", latent=["U", "V"])
    found = one.baselines(replace(case, twins="a-b"))
    assert found["with_mediators"] == ["M", "Z"]
    assert found["with_mediator_descendants"] == ["D", "Z"]
    assert found["all_non_descendants"] == ["C", "Z"]


def test_large_cases_are_harder_and_agree_with_a_solver_that_reads_the_prompt():
    def features(case):
        graph, x, y = nx.DiGraph(case.edges), case.treatment, case.outcome
        latent = set(case.latent)
        colliders = [node for node in graph if len(latent & set(graph.pred[node])) > 1]
        found = len(latent), len(colliders), nx.shortest_path_length(graph, x, y)
        return *found, case.query.minimal().bit_count()

    drawn = [cases(sampling=None, sizes=size, cases=2) for size in (12, 80, 400)]
    for small, middle, large in zip(*(features(pair[0]) for pair in drawn), strict=True):
        assert small < middle < large
    for case in drawn[-1]:
        assert case.answer(solve(case.render("adjustment/instructions"))) == case.true_answer


def test_a_structure_always_has_the_same_twin():
    drawn = cases(sampling=None, sizes=6, cases=200)
    pairs = {(a.structure, b.structure) for a, b in zip(drawn[::2], drawn[1::2], strict=True)}
    assert 2 * len(pairs) == len({case.structure for case in drawn}) > 10


@pytest.mark.parametrize(
    ("settings", "same_as"),
    [
        ({"sizes": 8}, "hard"),
        ({"sizes": 8, "truth": "minimal"}, "hard"),
        ({"sizes": [4, 8], "truth": "optimal"}, "stratified"),
        ({"graphs": "asia"}, "stratified"),
    ],
)
def test_the_default_sampling(settings, same_as):
    unset, named = (cases(cases=6, shots=1, sampling=one, **settings) for one in (None, same_as))
    assert [(c.case_id, c.examples) for c in unset] == [(c.case_id, c.examples) for c in named]


def test_sizes_beside_a_named_graph_are_hard():
    drawn = cases(sampling=None, sizes=8, graphs="asia", cases=1)
    assert [bool(case.twins) for case in drawn] == [True, False]


@pytest.mark.parametrize("settings", [{"sizes": 8, "sampling": None}, {"graphs": "asia"}])
def test_more_cases_change_no_baseline(settings):
    (few,), (many,) = (series(cases=count, **settings) for count in (4, 50))
    assert all(few.baselines(few.case(i)) == many.baselines(many.case(i)) for i in range(4))


@pytest.mark.parametrize(
    ("case", "answers"),
    [
        (case_of("IX ZX ZY XM MY WM"), [["I", "Z"], ["I", "W", "Z"]]),
        (case_of("YX ZX"), [None, None]),
        (case_of("UX UY ZX XY", latent=["U"]), [["Z"], None]),
    ],
)
def test_the_two_shortcuts(case, answers):
    found = series(sizes=4, cases=1)[0].baselines(case)
    assert [found[name] for name in ("parents_shortcut", "ancestors_shortcut")] == answers


def test_more_cases_keep_the_earlier_ones_also_on_a_worker():
    (few,), (many,) = (series(sampling="hard", sizes=8, cases=n, shots=1) for n in (3, 10))
    many = pickle.loads(pickle.dumps(many))
    for index in range(3):
        case = few.case(index)
        assert case.record() == many.case(index).record()
        assert case.examples == many.case(index).examples
        assert TASK.restore(case.record()).columns == case.columns


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sizes": 5}, 'size 5: .* sampling = "stratified"'),
        ({"sizes": 1001}, "6 to 1,000 nodes"),
        ({"sizes": 8, "latents": 1}, "at least 2 latent nodes"),
        ({"sizes": 8, "latents": 5}, "has room for 4"),
        ({"sizes": 6, "cases": 5_001}, "Lower `cases` to 5,000"),
        ({"graphs": "asia", "sampling": "hard"}, "Remove `graphs`"),
        ({"sizes": 8, "truth": "optimal", "sampling": "hard"}, "without latent nodes"),
        ({"sizes": 8, "edge_probabilities": 0.5}, "does not use `edge_probabilities`"),
    ],
)
def test_settings_that_give_no_twins_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        series(**{"sampling": None} | settings)


@pytest.mark.parametrize(
    ("settings", "digest"),
    [
        ({"sampling": "hard", "sizes": [6, 7, 8, 12, 30, 100]}, "16fff2371886"),
        ({"truth": "optimal", "sizes": [4, 8], "graphs": "asia"}, "0576c31debec"),
        ({"truth": "optimal", "sizes": [4, 8], "sampling": "uniform"}, "0eca00321b41"),
    ],
)
def test_cases_never_change(settings, digest):
    """A changed case is a new prompt, which every user pays for."""
    shown = [case.description for case in cases(cases=12, shuffles=1, **settings)]
    assert hashlib.sha256(json.dumps(shown).encode()).hexdigest()[:12] == digest


def test_records_with_no_pair_are_drawn_again():
    fresh, resumed = (series(sizes=8, cases=2, sampling="hard")[0] for _ in range(2))
    records = [fresh.case(index).record() for index in range(2)]
    resumed.recall((index, {"twins": record["twins"]}) for index, record in enumerate(records))
    assert [resumed.case(index).record() for index in range(2)] == records
