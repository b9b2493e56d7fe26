import hashlib
import json
import pickle

import pytest

from causalsweep.task_api.task import own_columns
from causalsweep.tasks.adjustment.task import TASK
from tests.support.adjustment_cases import SETTINGS, FakeAsk, case_of, cases, trial
from tests.support.adjustment_solver import solve

ENCODINGS = ["json", "edge_list", "dot", "matrix", "sentences"]
MEDIATED = "ZX ZY XM MY MK"


async def assert_faultless(strategy, some_cases, **how):
    for case in some_cases:
        row = own_columns(TASK, case, await trial(strategy, case, FakeAsk(**how)), SETTINGS)
        assert row["exact"], case
        assert all(value for column, value in row.items() if "_vs_" in column), case
        assert row.keys() - {"case_id"} <= TASK.columns.keys()


@pytest.mark.parametrize("structured", [False, True])
@pytest.mark.parametrize("truth", ["canonical", "outcome_ancestors"])
@pytest.mark.parametrize("strategy", TASK.strategies)
async def test_a_faultless_model_is_always_exact(strategy, truth, structured):
    drawn = cases(sizes=[4, 9], latents={9: 2}, cases=24, truth=truth)
    await assert_faultless(strategy, drawn, structured=structured)


@pytest.mark.parametrize("strategy", ["cot", "multi_step"])
@pytest.mark.slow
async def test_however_the_case_is_shown(strategy):
    levels = ["L0", "L1", "L2", "L3"]
    drawn = cases(sizes=8, graphs="asia", cases=3, metadata=levels, encodings=ENCODINGS, shuffles=1)
    await assert_faultless(strategy, drawn)


@pytest.mark.parametrize("structured", [False, True])
async def test_with_awkward_names(tmp_path, structured):
    names = ["age, years", "Crohn's", 'the "x"', "PM2.5 [µg]", "a -> b", "x*y", "None", "1"]
    edges = [{"source": a, "target": b} for a in names[:4] for b in names[names.index(a) + 1 :: 2]]
    (tmp_path / "g.json").write_text(json.dumps({"nodes": names, "edges": edges}))
    drawn = cases(graphs="g.json", folder=tmp_path, cases=18, encodings=ENCODINGS)
    await assert_faultless("multi_step", drawn, structured=structured)


async def test_an_error_in_one_step_is_carried_into_the_next():
    case = case_of(MEDIATED)
    ask = FakeAsk(sets="Descendants: [M, K, Y]\nAncestors: [Z, M]\nIntersection: [Y]")
    outcome = await trial("multi_step", case, ask)
    assert "Given nodes on causal paths: ['Y']" in ask.prompts["forbidden"]
    assert "Given forbidden nodes: ['Y']" in ask.prompts["final"]
    row = own_columns(TASK, case, outcome, SETTINGS)
    assert row["predicted"] == ["M", "Z"]
    assert row["first_wrong_step"] == "intersection"
    assert not row["intersection_vs_input"]
    assert (row["forbidden_vs_truth"], row["forbidden_vs_input"]) == (False, True)
    assert (row["final_vs_truth"], row["final_vs_input"]) == (False, True)
    assert TASK.explain(case, outcome, SETTINGS)[-1].endswith("`intersection`: it lacks M.")


@pytest.mark.parametrize(
    ("strategy", "step", "part"),
    [
        ("multi_step", "sets", "descendants"),
        ("multi_step", "forbidden", "forbidden"),
        ("multi_step", "final", "final"),
        ("multi_step_fine", "candidate", "candidate"),
    ],
)
async def test_an_unreadable_step_ends_the_trial(strategy, step, part):
    case, ask = case_of(MEDIATED), FakeAsk(**{step: "I can't tell."})
    outcome = await trial(strategy, case, ask)
    assert (outcome.status, outcome.step, list(ask.prompts)[-1]) == ("unparsed", step, step)
    row = own_columns(TASK, case, outcome, SETTINGS)
    assert (row["first_wrong_step"], row["f1"], row.get("final_vs_input")) == (part, 0, None)


@pytest.mark.parametrize("structured", [False, True])
@pytest.mark.parametrize("strategy", TASK.strategies)
async def test_every_step_reads_the_placeholder_and_none_reads_an_echo(strategy, structured):
    case = case_of(MEDIATED)
    placeholder = FakeAsk(lambda _: TASK.placeholder, structured)
    assert (await trial(strategy, case, placeholder)).status == "ok"
    echo = FakeAsk(lambda prompt: prompt, structured)
    assert (await trial(strategy, case, echo)).status == "unparsed"


async def test_schemas_are_strict_and_put_the_explanation_first():
    ask = FakeAsk(structured=True)
    await trial("multi_step", case_of(MEDIATED), ask)
    for step, schema in ask.schemas.items():
        assert schema["required"] == list(schema["properties"])
        assert schema["required"][0] == "explanation"
        assert schema["additionalProperties"] is False
        assert all(f'"{key}"' in ask.prompts[step] for key in schema["required"][1:])


async def test_a_quoted_prompt_is_solved_whatever_follows_it():
    case, other = case_of(MEDIATED), case_of("YX")
    quoted = (
        f"You were asked:\n\n{case.render('adjustment/instructions')}\n\n"
        f"Others said:\n{other.render('adjustment/simple')}"
    )
    assert case.answer(solve(quoted)) == ["Z"]


async def test_the_worked_example_holds_the_instrument():
    ask = FakeAsk()
    await trial("cot", case_of(MEDIATED), ask)
    assert "So ['C', 'I'] is valid" in ask.prompts["answer"]


async def test_a_template_makes_a_strategy_that_pickles():
    strategy = pickle.loads(pickle.dumps(TASK.from_template("adjustment/simple")))
    assert await strategy(case_of(MEDIATED), FakeAsk(structured=True)) == ["Z"]


@pytest.mark.parametrize(
    ("strategy", "digest"),
    [
        ("simple", "e6de99cbf3a1"),
        ("direct", "39d0fc873c55"),
        ("instructions", "fa27faf3c7d9"),
        ("cot", "b22a2cd24c1d"),
        ("multi_step", "965fac9a99b4"),
        ("multi_step_fine", "af46807461c6"),
    ],
)
async def test_shipped_prompts_never_change(strategy, digest):
    """A changed prompt or schema is a new cache key, which every user pays for."""
    assert await prompts_digest(strategy) == digest


async def prompts_digest(strategy):
    one = {"cases": 1, "sampling": "stratified"}
    drawn = cases(sizes=8, **one, truth="outcome_ancestors")
    drawn += cases(sizes=8, **one, encodings=ENCODINGS, shuffles=1)
    drawn += cases(sizes=5, graphs="asia", **one, metadata=["L0", "L1", "L2", "L3"])
    asks = [
        (case, FakeAsk(structured=structured)) for case in drawn for structured in (False, True)
    ]
    for case, ask in asks:
        await trial(strategy, case, ask)
    sent = json.dumps([(ask.prompts, ask.schemas) for _, ask in asks])
    return hashlib.sha256(sent.encode()).hexdigest()[:12]
