import hashlib
import json
import pickle
from collections import Counter

import pytest
from pydantic import ValidationError

from causalsweep.core.errors import InputError
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.task import own_columns
from causalsweep.tasks.adjustment.sampling import ROTATION, RandomGraphs
from causalsweep.tasks.adjustment.task import TASK
from tests.support.adjustment_cases import SETTINGS, cases, series


def ids(some_cases):
    return [case.case_id for case in some_cases]


def cases_digest(sampling):
    drawn = cases(sizes=[4, 8, 20], graphs="asia", cases=30, sampling=sampling)
    return hashlib.sha256(json.dumps([case.record() for case in drawn]).encode()).hexdigest()[:12]


@pytest.mark.parametrize(
    ("sampling", "digest"), [("stratified", "d34343abfe8f"), ("uniform", "cbb887090c6c")]
)
def test_cases_never_change(sampling, digest):
    """A changed case is a new prompt, which every user pays for."""
    assert cases_digest(sampling) == digest


@pytest.mark.parametrize(
    "settings",
    [
        {"sizes": 4},
        {"sizes": 8},
        {"sizes": 12, "latents": 6},
        {"sizes": 150, "latents": 20, "edge_probabilities": 0.9},
        {"sizes": 150, "edge_probabilities": 0.01},
        {"graphs": "alarm"},
    ],
)
def test_strata_take_turns(settings):
    assert tuple(case.stratum for case in cases(cases=18, **settings)) == ROTATION * 3


def test_uniform_sampling_has_the_known_shares():
    strata = Counter(c.stratum for c in cases(sizes=8, cases=3000, sampling="uniform"))
    known = {"confounded": 0.13, "unconfounded": 0.15, "no_effect": 0.39, "no_valid_set": 0.34}
    assert {name: seen / 3000 for name, seen in strata.items()} == pytest.approx(known, abs=0.03)


def test_a_larger_sweep_keeps_every_earlier_case():
    few, (_, many) = cases(sizes=6, cases=20), series(sizes=[8, 6], cases=1_000_000)
    many.case(1200)
    assert ids(few) == ids(map(many.case, range(20)))
    assert ids(few) != ids(cases(sizes=6, cases=20, seed=8))


@pytest.mark.parametrize(
    ("settings", "exist"),
    [
        ({"sizes": 2, "sampling": "uniform"}, 6),
        ({"sizes": 3, "sampling": "uniform"}, 150),
        ({"sizes": 3}, 12),
        ({"sizes": 6, "sampling": "uniform", "edge_probabilities": 0}, 30),
        ({"sizes": 6, "edge_probabilities": [0, 1]}, 183),
        ({"graphs": "asia"}, 56),
        ({"graphs": "asia", "sampling": "uniform"}, 56),
    ],
)
def test_every_case_that_exists_can_be_drawn_and_no_more(settings, exist):
    assert len(set(ids(cases(cases=exist, **settings)))) == exist
    with pytest.raises(InputError, match=f"only {exist} "):
        series(cases=exist + 1, **settings)


def test_a_small_size_that_would_run_out_late_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(RandomGraphs, "_patience", lambda *_: 12)  # to give up sooner
    settings = {"sizes": 4, "sampling": "uniform"}
    series(cases=1001, **settings)
    with pytest.raises(InputError, match="lower `cases`"):
        series(cases=6500, **settings)


def test_all_problems_come_at_once():
    with pytest.raises(InputError) as refusal:
        series(sizes=[1, 4, 40, 9999], latents={4: 3}, edge_probabilities=1, graphs="asai")
    expected = ["2 to 2,000", "Lower `latents`", "`no_effect`", "2 to 2,000", "mean 'asia'"]
    for problem, words in zip(refusal.value.problems, expected, strict=True):
        assert words in problem


@pytest.mark.parametrize(
    ("latents", "expected"), [(2, [2, 2]), ([0, 3], [0, 3]), ({"6": 2}, [2, 1]), ({}, [0, 1])]
)
def test_ways_to_give_latents(latents, expected):
    assert [len(case.latent) for case in cases(sizes=[6, 9], cases=1, latents=latents)] == expected


@pytest.mark.parametrize("latents", [-1, True, [1], {"7": 1}])
def test_latents_that_fit_no_size(latents):
    with pytest.raises(ValidationError, match="latents"):
        series(sizes=[6, 9], latents=latents)


def test_a_marked_pair_is_the_one_case(tmp_path):
    text = "dag { a [exposure] b [outcome] u [latent] u -> a u -> c c -> b a -> b }"
    (tmp_path / "study.txt").write_text(text)
    (case,) = cases(graphs="study.txt", folder=tmp_path, cases=50)
    assert (case.treatment, case.outcome, case.latent) == ("a", "b", ("u",))
    assert case.record()["truth"] == ["c"]


@pytest.mark.parametrize("graph", [{"sizes": 8}, {"graphs": "asia"}])
def test_how_a_case_is_shown_changes_only_its_prompt(graph):
    levels, encodings = ["L0", "L1", "L2", "L3"], ["json", "Edge list"]
    views = series(cases=3, metadata=levels, encodings=encodings, shuffles=2, **graph)
    shown, seen = set(), set()
    for view in views:
        case = view.case(0)
        answers = [case.record()["truth"], *view.baselines(case).values()]
        rows = [own_columns(TASK, case, Outcome("ok", answer), SETTINGS) for answer in answers]
        seen.add(tuple((row["case_id"], row["answer_id"], row["valid"]) for row in rows))
        shown.add(case.description)
        if view.labels["metadata"] == "L0":
            assert not any(name in case.description for name in case.real_names)
    assert (len(shown), len(seen)) == (len(views), 1)


def test_a_series_pickles_and_a_record_scores_like_its_case():
    for view in series(sizes=8, graphs="asia", cases=12, metadata="L0", shuffles=1):
        case = view.case(10)
        assert pickle.loads(pickle.dumps(view)).case(10).description == case.description
        restored = TASK.restore(json.loads(json.dumps(case.record())))
        assert view.baselines(restored) == view.baselines(case)
        for outcome in (Outcome("ok", answer) for answer in view.baselines(case).values()):
            assert own_columns(TASK, restored, outcome, SETTINGS) == own_columns(
                TASK, case, outcome, SETTINGS
            )


def test_baselines_hold_only_observed_nodes():
    (view,) = series(sizes=8, latents=2, cases=60)
    sizes = set()
    for case in map(view.case, range(60)):
        answers = view.baselines(case)
        sizes.add(len(answers["fixed_length"]))
        assert answers.pop("always_none") is None
        named = set().union(*filter(None, answers.values()))
        assert named.isdisjoint({case.treatment, case.outcome, *case.latent})
    assert len(sizes) == 1
