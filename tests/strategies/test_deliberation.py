import hashlib
import json
from collections import Counter
from math import comb, sqrt
from random import Random

import polars as pl
import pytest

import causalsweep as cs
from tests.support.commands import CANCER, by_models, command, knowing
from tests.support.server_script import Error, Reply
from tests.support.sweeps import faultless, manifest

STEPS = {
    "self_consistency": ["answer"] * 5,
    "self_critique": ["draft", "critique", "revise"],
    "plan_and_solve": ["plan", "solve"],
    "debate": ["round_1"] * 3 + ["round_2"] * 3 + ["verdict"],
}
GOLDEN = {
    "self_consistency": "ad6e214303c97722",
    "self_critique": "66b6ed90c67391f8",
    "plan_and_solve": "6f77c1921dcd19cb",
    "debate": "42b66846f29da120",
}


def using(server, *strategies, cases=1, **changes):
    return manifest(server.url, adjustment={"strategies": strategies, "cases": cases}, **changes)


def test_the_vote_gains_what_theory_predicts(workspace, server):
    right, cases, asked = 0.7, 250, Counter()

    def erring(request):
        asked[request.prompt] += 1  # seeded by this, so that the order of calls doesn't matter
        if Random(f"{asked[request.prompt]} {request.prompt}").random() < right:
            return faultless(request)
        return "Answer: ['nobody']"

    server.respond = erring
    content = using(server, "cot", "self_consistency", cases=cases)

    trials = by_models(workspace.run(content).adjustment)

    majority = sum(comb(5, k) * right**k * (1 - right) ** (5 - k) for k in (3, 4, 5))
    exact = dict(trials.group_by("strategy").agg(pl.mean("exact")).rows())
    for name, chance in (("cot", right), ("self_consistency", majority)):
        assert exact[name] == pytest.approx(chance, abs=3 * sqrt(chance * (1 - chance) / cases))
    assert set(trials["agreement"]) == {None, 0.6, 0.8, 1.0}
    assert len(server.requests) == 5 * cases  # the first sample is cot's own call


@pytest.mark.parametrize("name", STEPS)
def test_each_is_costed_by_step_and_resumes_at_the_call_that_failed(workspace, server, name):
    last = len(STEPS[name]) - 1
    server.respond = lambda r: Error(400, "Not now.") if r.number == last else faultless(r)
    content = using(server, name, model={"price": {"input": 1, "output": 2}})
    assert not workspace.run(content).complete

    results = workspace.run(content)

    assert results.complete
    assert results.calls["step"].to_list() == STEPS[name]
    assert (results.calls["cost_usd"] > 0).all()
    assert len(server.requests) == len(STEPS[name]) + 1


def test_samples_with_no_answer_are_left_out_of_the_vote(workspace, server):
    lost = {0: Reply("So", finish="truncated"), 1: Reply("No.", finish="refused")}
    server.respond = lambda request: lost.get(request.number) or faultless(request)
    trials = by_models(workspace.run(using(server, "self_consistency")).adjustment)
    assert trials.select("status", "exact", "agreement").rows() == [("ok", True, 1.0)]


def test_a_model_that_never_answers_is_unparsed_in_both_tasks(workspace, server):
    server.respond = lambda _: "Hard to say."
    content = using(server, *STEPS, discovery={**CANCER, "strategies": list(STEPS)})
    results = workspace.run(content)
    for frame in (results.adjustment, results.discovery):
        assert by_models(frame)["status"].to_list() == ["unparsed"] * 4


def test_later_steps_quote_replies_without_their_thinking(workspace, server):
    server.respond = lambda r: f"<think>private</think>Reply {r.number}. {faultless(r)}"
    workspace.run(using(server, "self_critique"))
    assert "Reply 0." in server.prompts[2]
    assert "Reply 1." in server.prompts[2]
    assert "private" not in "".join(server.prompts)


def test_options_and_labels(workspace, server):
    server.respond = knowing()
    cot = {"name": "all_pairs", "prompting": "CoT"}
    content = using(
        server,
        {"name": "self_consistency", "samples": 2, "base": "multi_step"},
        {"name": "self_consistency", "samples": 3},
        {"name": "debate", "agents": 2, "rounds": 1, "label": "duel"},
        discovery={**CANCER, "strategies": [{"name": "plan_and_solve", "base": cot}]},
    )
    assert dict(workspace.run(content).calls["strategy"].value_counts().rows()) == {
        "self_consistency(base=multi_step, samples=2)": 6,
        "self_consistency(samples=3)": 3,
        "duel": 3,
        "plan_and_solve": 4,
    }


def test_bad_options_are_all_reported(workspace, server):
    nested = "cot"
    for _ in range(5):
        nested = {"name": "self_critique", "base": nested}
    content = using(
        server,
        {"name": "self_consistency", "sample": 3, "base": "cott"},
        {"name": "debate", "agents": 1, "rounds": True},
        {"name": "plan_and_solve", "base": "cott"},
        nested,
    )
    with pytest.raises(cs.InputError) as refused:
        workspace.run(content)
    for said in ("mean 'samples'?", "agents: should be", "rounds: should", "mean 'cot'?", "4 deep"):
        assert said in str(refused.value)


def test_the_prompts_are_unchanged(workspace, server):
    """A changed prompt or sample number makes every user pay again."""
    server.respond = lambda _: 'Answer: []\n{"Smoker -> Cancer": 0.9}'
    results = workspace.run(using(server, *STEPS, discovery={**CANCER, "strategies": list(STEPS)}))
    asked = {name: [] for name in STEPS}
    for row in command(workspace.folder, "show", "test", "--json").json:
        shown = command(workspace.folder, "show", "test", row["trial"], "--json").json
        asked[row["strategy"]] += [(e["sample"], e["prompt"]) for e in shown["exchanges"]]
    assert results.complete
    assert {
        name: hashlib.sha256(json.dumps(sorted(prompts)).encode()).hexdigest()[:16]
        for name, prompts in asked.items()
    } == GOLDEN
