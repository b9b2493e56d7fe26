import json
from pathlib import Path

import networkx as nx
import pytest

from causalsweep.core.errors import InputError
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.task import own_columns
from causalsweep.tasks.discovery.measures import pair_rows
from causalsweep.tasks.discovery.scoring import score_discovery
from causalsweep.tasks.discovery.task import TASK

ORACLE = Path(__file__).parents[1] / "data" / "discovery.jsonl"
FORK = {"nodes": list("abcde"), "edges": [["a", "b"], ["b", "c"], ["b", "d"]]}


def claiming(case, edges):
    p_edge = {pair: float("".join(pair) in edges) for pair in case.pairs}
    return Outcome("ok", case.answer((p_edge, {pair: 1 - p for pair, p in p_edge.items()})))


@pytest.mark.parametrize("known", [*map(json.loads, ORACLE.read_text().splitlines())])
def test_scores_agree_with_the_published_code(known, settings):
    dag = nx.DiGraph(map(tuple, known["edges"]))
    dag.add_nodes_from(known["nodes"])
    given = tuple({(row[0], row[1]): row[column] for row in known["pairs"]} for column in (2, 3))
    case = TASK.restore(known)
    for scores in known["scores"]:
        policy = {key: scores[key] for key in ("alpha", "beta")}
        expected = known["counts"] | {key: scores[key] for key in scores.keys() - policy}
        policy["threshold"] = known["threshold"]
        public = score_discovery(dag, *given, **policy)
        row = own_columns(
            TASK, case, Outcome("ok", case.answer(given)), settings.model_copy(update=policy)
        )
        assert {key: getattr(public, key) for key in expected} == pytest.approx(expected)
        assert {key: row[key] for key in expected} == pytest.approx(expected)


def test_missing_pairs_are_uncertain_but_no_abstention():
    dag = nx.DiGraph([("a", "b")])
    score = score_discovery(dag, {("a", "b"): 1.5, ("b", "a"): 0.5}, {("b", "a"): 0.5})
    assert (score.ue, score.un, score.missing, score.abstained) == (1, 1, 1, 1)
    with pytest.raises(InputError, match=r"(?s)threshold is 70.*'z'"):
        score_discovery(dag, {("a", "z"): 1}, {}, threshold=70)


def test_every_measure_on_a_worked_example(settings):
    case = TASK.restore({**FORK, "hinted": [["b", "d"]]})
    outcome = claiming(case, {"ba", "bd", "ac", "cd", "ed"})
    row = own_columns(TASK, case, outcome, settings)
    expected = {
        "fp_reversed": 1,
        "fp_indirect": 1,
        "fp_confounded": 1,
        "fp_unrelated": 1,
        "shd": 5,
        "optimism": 5 / 3,
        "classical_f1": 0.25,
        "skeleton_f1": 0.5,
        "hinted_recall": 1,
        "unhinted_recall": 0,
        "brier": 0.3,
        "calibration_error": 0.3,
    }
    assert {key: row[key] for key in expected} == pytest.approx(expected)
    assert row["sid"] > 0 and row["aid"] > 0
    assert row.keys() == TASK.columns.keys() - set(TASK.conditions) | {"case_id"}
    assert "False edges, confounded (1): c -> d." in TASK.explain(case, outcome, settings)
    assert sum(pair["hinted"] for pair in pair_rows(case, outcome)) == 1


def test_a_cyclic_prediction_has_no_intervention_distance(settings):
    case = TASK.restore(FORK)
    row = own_columns(TASK, case, claiming(case, {"ab", "ba"}), settings)
    assert row["acyclic"] is False and "sid" not in row


def test_no_answer_scores_zero_and_a_failure_nothing(asia, settings):
    row = own_columns(TASK, asia, Outcome("refused"), settings)
    assert (row["f1"], row["accuracy"], row["missing"], row.get("shd")) == (0, 0, 56, None)
    assert "f1" not in own_columns(TASK, asia, Outcome("failed"), settings)


def test_baselines(build, settings):
    series = build()[0]
    case = series.case(0)
    rows = {
        name: own_columns(TASK, case, Outcome("ok", answer), settings)
        for name, answer in series.baselines(case).items()
    }
    claimed = {name: row["tp"] + row["fp"] for name, row in rows.items()}
    assert claimed == {"no_edges": 0, "all_edges": 56, "random": 8}


def test_a_vote_is_the_majority():
    case = TASK.restore(FORK)
    right, wrong = (claiming(case, edges).answer for edges in ({"ab"}, {"ba"}))
    assert case.vote([right, wrong, right]) == (right, pytest.approx(58 / 60))
