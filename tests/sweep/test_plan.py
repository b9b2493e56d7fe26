import json
import zlib

import pytest
from typer.testing import CliRunner

from causalsweep.cli.app import app
from tests.support.batch_sweeps import PRICE, provenance
from tests.support.discovery_solver import solver
from tests.support.server_script import Reply
from tests.support.sweeps import faultless, manifest

DELIBERATION = ["self_consistency", "self_critique", "plan_and_solve", "debate"]
ADJUSTMENT = ["simple", "instructions", "cot", "multi_step", "multi_step_fine", *DELIBERATION]
NO_REASK = {"reask": False}
DISCOVERY = ["all_pairs", "by_source", "pairwise", *DELIBERATION]


@pytest.fixture
def plan(workspace, monkeypatch):
    monkeypatch.chdir(workspace.folder)

    def planned(content, *options, text=False):
        arguments = ["plan", str(workspace.write(content)), *options, *["--json"] * (not text)]
        output = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
        return output if text else json.loads(output)

    return planned


def test_plan_needs_no_key_sends_nothing_and_creates_no_file(plan, workspace, server):
    text = plan(manifest(server.url, provider={"api_key_env": "UNSET_KEY"}), text=True)

    assert "6–12 calls, 0 cached. Cost: $0" in text
    assert server.served == 0
    assert [path.name for path in workspace.folder.iterdir()] == ["test.toml"]


@pytest.mark.parametrize("structured", [False, True])
def test_adjustment_calls_are_those_of_the_run(plan, workspace, server, structured):
    adjustment = {"strategies": ADJUSTMENT, "cases": 3}
    content = manifest(server.url, adjustment=adjustment, model={"structured": structured})
    before = plan(content)

    workspace.run(content)

    assert (before["calls"], before["cached"]) == (server.served, 0)
    after = plan(content)
    assert (after["calls"], after["cached"], after["usd"]) == (server.served, server.served, [0, 0])


@pytest.mark.parametrize("task", ["identification", "questions"])
def test_every_step_of_a_chain_is_counted(plan, server, task):
    table = {"strategies": ["multi_step"], "sizes": [4], "cases": 1}
    found = plan(manifest(server.url) | {"adjustment": None, task: table})
    assert (found["calls"], found["most_calls"]) == (4, 8)


def test_calls_that_strategies_and_labels_share_are_counted_once(plan, workspace, server):
    solve = solver([])
    server.respond = lambda request: solve(request.prompt)
    discovery = {"strategies": DISCOVERY, "sizes": [3], "cases": 2, "metadata": "L3"}
    content = {**manifest(server.url, discovery=discovery, repeats=2), "adjustment": None}
    content["models"].append({"provider": "lab", "id": "m", "name": "again"})
    before = plan(content)

    workspace.run(content)

    assert before["calls"] == server.served
    assert before["trials"] == 2 * 2 * 2 * len(DISCOVERY)


def test_a_pilot_is_planned_and_then_counted_as_cached(plan, workspace, server):
    content = manifest(server.url, adjustment={"strategies": ["simple", "multi_step"]})
    pilot = plan(content, "--limit", "5")

    workspace.run(content, limit=5)

    assert (pilot["trials"], pilot["calls"]) == (5, server.served)
    assert (plan(content)["calls"], plan(content)["cached"]) == (24, server.served)


def terse(request):
    return Reply("Adjustment set: []", output_tokens=6)


def thinks_longer_about_larger_graphs(request):
    luck = 0.5 + zlib.crc32(request.prompt.encode()) % 100 / 100
    tokens = round(len(request.prompt) / 2 * luck)
    if tokens > request.max_tokens:
        return Reply("", "truncated", output_tokens=request.max_tokens)
    return Reply(faultless(request), output_tokens=tokens, input_tokens=len(request.prompt) // 2)


@pytest.mark.parametrize(
    ("respond", "pilot"),
    [(terse, 8), (thinks_longer_about_larger_graphs, 2), (thinks_longer_about_larger_graphs, 24)],
)
def test_the_range_holds_the_cost_and_a_pilot_narrows_it(plan, workspace, server, respond, pilot):
    server.respond = respond
    content = manifest(
        server.url,
        model={"price": PRICE, "max_tokens": [600, 4000]},
        adjustment={"strategies": ["simple", "self_critique"], "sizes": [5, 14], "cases": 16},
    )
    guessed = plan(content)
    workspace.run(content, limit=pilot)
    sharpened, piloted = plan(content), provenance(workspace)["spent_usd"]

    workspace.run(content)

    cost = provenance(workspace)["spent_usd"]
    (least, most), (low, high) = guessed["usd"], sharpened["usd"]
    assert least <= cost <= most
    assert low <= cost - piloted <= high
    assert high / low < most / least / 4
    assert [found["models"][0]["measured"] for found in (guessed, sharpened)] == [False, True]


def test_batches_halve_the_range(plan, server):
    live, batch = (
        plan(manifest(server.url, model={"price": PRICE, "batch": batch}))["usd"]
        for batch in (False, True)
    )
    assert batch == pytest.approx([end / 2 for end in live])


@pytest.mark.parametrize(
    ("budget", "said"),
    [
        (0.09, " No paid call fits: the smallest could cost $0.1000."),
        (0.11, " The run may stop there"),
        (1, "\n"),
    ],
)
def test_the_plan_says_how_far_the_budget_goes(plan, server, budget, said):
    model = {"max_tokens": 100, "price": {"input": 0, "output": 1000}}
    assert f"is used.{said}" in plan(
        manifest(server.url, model=model, adjustment=NO_REASK, budget_usd=budget), text=True
    )


def test_hours_follow_the_manifests_limits(plan, server):
    found = plan(manifest(server.url, provider={"requests_per_minute": 0.1}))
    assert found["models"][0]["hours"] == pytest.approx([1, 2])  # if every reply needs a follow-up


def test_a_strategy_that_fails_in_the_dry_run_is_named(plan, workspace, server):
    (workspace.folder / "own.py").write_text(
        "async def picky(case, ask):\n    return int(await ask('How many?'))\n"
    )
    found = plan(manifest(server.url, adjustment={"strategies": ["own.py:picky"]}))
    assert any("failed in the dry run" in notice for notice in found["notices"])


def test_the_range_of_calls_holds_a_ladder_of_caps(plan, workspace, server):
    server.respond = lambda r: faultless(r) if r.max_tokens == 900 else Reply("", "truncated")
    content = manifest(server.url, model={"max_tokens": [100, 300, 900]}, adjustment=NO_REASK)
    found = plan(content)
    assert "In all: 6–18 calls" in plan(content, text=True)

    workspace.run(content)

    assert (found["calls"], found["most_calls"]) == (6, server.served)
    assert plan(content)["most_calls"] == server.served


def test_what_a_pilot_leaves_out_is_named_before_and_after_it(plan, workspace, server):
    content = manifest(server.url, adjustment={"sizes": [5, 6, 7], "cases": 2}, repeats=2)

    def told(lines):
        return [line for line in lines if "leaves out" in line]

    assert not told(plan(content)["notices"])
    (before,) = told(plan(content, "--limit", "4")["notices"])
    assert "size = 7" in before
    assert "--limit 5 " in before
    assert told(workspace.run(content, limit=4).provenance["stopped"]) == [before]
    assert told(plan(content)["notices"]) == [before]
    workspace.run(content, limit=5)
    assert not told(plan(content)["notices"])
