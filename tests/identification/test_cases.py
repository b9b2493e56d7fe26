"""The cases of the identification task, their prompts, and whole runs."""

import hashlib
import json
import pickle
from collections import Counter

import polars as pl
import pytest

import causalsweep as cs
from causalsweep.core.asking import NoAnswer
from causalsweep.task_api.case import Outcome
from causalsweep.tasks.identification.task import TASK
from tests.support.adjustment_cases import FakeAsk
from tests.support.commands import by_models, command
from tests.support.identification_cases import FRONT_DOOR, case_of, cases, series
from tests.support.identification_solver import solve
from tests.support.manual import DOCS, write_files
from tests.support.server import ModelServer
from tests.support.sweeps import manifest

ENCODINGS = ["json", "edge_list", "dot", "matrix", "sentences"]
CLINIC = """dag { "blood pressure" -> "2nd dose" -> stroke; "Stroke" -> stroke;
frailty [latent]; frailty -> "blood pressure"; frailty -> stroke }"""


async def trial(strategy, case, ask):
    try:
        outcome = Outcome("ok", await TASK.strategies[strategy](case, ask), ask.notes)
    except NoAnswer as ending:
        outcome = Outcome(ending.status, None, ask.notes, ending.step)
    return TASK.score(case, outcome, None), outcome


def digest(content):
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def test_strata_are_balanced_and_the_docs_give_the_baselines_scores():
    right = Counter()
    (one,) = series(sizes=8, seed=0)
    drawn = [one.case(index) for index in range(len(one))]
    for case in drawn:
        for name, answer in one.baselines(case).items():
            right[name] += TASK.score(case, Outcome("ok", answer), None)["correct"]
    assert Counter(case.stratum for case in drawn) == {
        "no_effect": 5,
        "unconfounded": 5,
        "adjustment": 15,
        "front_door": 20,
        "general": 30,
        "not_identifiable": 25,
    }
    assert len(right) == 5 and max(right.values()) <= 60
    lines = (DOCS / "identification.md").read_text("utf-8").splitlines()
    for name, score in right.items():
        (row,) = (line for line in lines if line.startswith(f"| `{name}` |"))
        assert row.split("|")[-4].strip() == f"{score}%"


def test_cases_are_pinned_and_more_cases_keep_the_earlier_ones():
    few, many = (
        [case.record() for case in cases(sizes=size, cases=count)]
        for size, count in ((5, 3), (5, 20))
    )
    assert few == many[:3]
    others = [case.record() for case in cases(sizes=[4, 8, 12], graphs="asia", cases=8)]
    assert digest(many + others) == "d7718476e0404e58"
    (one,) = series(sizes=5, cases=3)
    assert pickle.loads(pickle.dumps(one)).case(2).record() == few[2]


async def test_prompts_are_pinned():
    sent = []
    for case in cases(sizes=5, cases=1, metadata=["L0", "L1", "L2", "L3"]):
        for strategy in TASK.strategies:
            for structured in (False, True):
                ask = FakeAsk(solve, structured)
                assert (await trial(strategy, case, ask))[0]["correct"]
                sent.append([ask.prompts, ask.schemas])
    assert digest(sent) == "7962c51c03aefcc1"


async def test_the_prompt_holds_all_that_is_needed(tmp_path):
    (tmp_path / "clinic.dagitty").write_text(CLINIC)
    drawn = cases(sizes=[5, 10], cases=20) + cases(sizes=6, cases=2, encodings=ENCODINGS)
    for case in drawn + cases(graphs="clinic.dagitty", folder=tmp_path):
        row, outcome = await trial("multi_step", case, FakeAsk(solve))
        assert row["correct"] and "first_wrong_step" not in row
        restored = TASK.restore(json.loads(json.dumps(case.record())))
        assert restored.columns == case.columns
        assert TASK.score(restored, outcome, None) == row


async def test_exported_targets_are_right():
    for case in cases(sizes=5, cases=2):
        target = case.export().target
        steps = ("ancestors", "districts", "verdict", "formula")
        ask = FakeAsk(None, **{step: f"Answer: {target(step, '')}" for step in steps})
        row, _ = await trial("multi_step", case, ask)
        assert row["correct"] and "first_wrong_step" not in row


@pytest.mark.parametrize(
    ("planted", "judged"),
    [
        ({"ancestors": "Answer: X, Y"}, [False, True, True, True]),
        ({"ancestors": "I can't\ntell"}, [False, False, False, False]),
        ({"districts": "Answer: [X], [M], [Y]"}, [True, False, True, True]),
        ({"verdict": "Answer: no"}, [True, True, False, None]),
        ({"verdict": "Answer: perhaps"}, [True, True, False, False]),
        ({"formula": "Answer: P(y|x)"}, [True, True, True, False]),
    ],
)
async def test_the_chain_is_scored_step_by_step(planted, judged):
    case, steps = case_of(FRONT_DOOR), ("ancestors", "districts", "verdict", "formula")
    row, outcome = await trial("multi_step", case, FakeAsk(solve, **planted))
    assert [row.get(f"{step}_vs_truth") for step in steps] == judged
    assert [row["first_wrong_step"]] == list(planted)
    assert f"first erred at `{row['first_wrong_step']}`" in TASK.explain(case, outcome, None)[-1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sizes": 3}, "4 to 40 observed nodes"),
        ({"sizes": 41}, "4 to 40 observed nodes"),
        ({"graphs": "alarm"}, "Use `cut_to`"),
        ({"graphs": "cancer", "cases": 21}, "only 20 pairs"),
        ({}, "no graph to ask about"),
    ],
)
def test_settings_past_a_limit_are_refused(settings, message):
    with pytest.raises(cs.InputError, match=message):
        series(**settings)


@pytest.mark.slow
def test_the_manifest_of_the_docs_runs(tmp_path):
    def respond(request):
        is_simple = "procedure" not in request.prompt and "Write a formula" in request.prompt
        return "Answer: P(y | x)" if is_simple else solve(request.prompt)

    with ModelServer(respond) as server:
        write_files("identification.md", tmp_path, server.url)
        ran = command(tmp_path, "run", "formulas.toml", "--no-report")
    assert ran.status == 0, ran.err
    results = cs.load(tmp_path / "results" / "formulas")
    trials = by_models(results.identification)
    assert (
        trials["correct"].dtype == pl.Boolean
        and trials.filter(strategy="multi_step")["correct"].all()
    )
    chain = results.table("identification_chain")
    assert chain.select("part", "n", "vs_truth").rows() == [
        ("ancestors", 40, 1), ("districts", 40, 1), ("verdict", 40, 1), ("formula", 30, 1)
    ]  # fmt: skip
    faults = results.table("identification_faults")
    assert faults.filter(fault="unsound_claim")["answers"].to_list() == [10]


def test_a_step_that_cannot_be_read_is_asked_again(workspace):
    def respond(request):
        messages = request.body["messages"]
        return solve(messages[0]["content"]) if len(messages) > 1 else "Let me\nthink."

    table = {"strategies": ["multi_step"], "sizes": [4], "cases": 2, "reask": True}
    with ModelServer(respond) as server:
        results = workspace.run(manifest(server.url, identification=table) | {"adjustment": None})
    assert by_models(results.identification)["correct"].to_list() == [True, True]
