"""Costs, the ladder of caps, and the budget."""

import pytest

from causalsweep.core.errors import InputError
from tests.support.batch_sweeps import batched, sizes
from tests.support.commands import command
from tests.support.engine_runs import RUN, stalls_after, statuses, trials, why_stopped
from tests.support.server_script import HALF_BODY, HTML_PAGE, Reply
from tests.support.sweeps import faultless, manifest, wait_until

# A call's worst case is ten cents.
MODEL = {"max_tokens": 100, "price": {"input": 0, "output": 1000}}


def billed(tokens, **more):
    return lambda request: Reply(faultless(request), output_tokens=tokens, **more)


def budgeted(server, budget, cases=40, **more):
    return manifest(server.url, model=MODEL, adjustment={"cases": cases}, budget_usd=budget, **more)


def test_reasoning_tokens_are_part_of_the_cost(workspace, server, wire):
    server.respond = billed(90, input_tokens=1000, reasoning_tokens=80, reasoning="Hm.")
    model = {**MODEL, "price": {"input": 1, "output": 1000}}
    results = workspace.run(manifest(server.url, provider=wire, model=model))
    assert results.calls["cost_usd"].to_list() == pytest.approx([0.091] * 6)
    assert results.provenance["spent_usd"] == pytest.approx(6 * 0.091)


def test_the_ladder_is_climbed_and_every_rung_is_costed_and_stored(workspace, server, wire):
    def respond(request):
        if request.max_tokens < 200:
            return Reply("Let me", "truncated", output_tokens=request.max_tokens)
        return Reply(faultless(request), output_tokens=150)

    server.respond = respond
    content = manifest(server.url, provider=wire, model={**MODEL, "max_tokens": [20, 50, 200, 400]})
    results = workspace.run(content)
    assert statuses(results) == {"ok": 6}
    assert sorted(results.calls["max_tokens"]) == [20] * 6 + [50] * 6 + [200] * 6
    assert results.provenance["spent_usd"] == pytest.approx(6 * 0.22)
    assert server.served == 18


def test_the_spending_cap_is_nearly_used_never_passed_and_can_be_raised(workspace, server):
    server.respond = billed(50)
    results = workspace.run(budgeted(server, 1.0))
    assert 0.9 <= server.served * 0.05 <= 1.0
    assert "Raise budget_usd" in why_stopped(results)
    served = server.served
    assert not workspace.run(budgeted(server, 1.0)).complete
    assert server.served == served
    assert workspace.run(budgeted(server, 3.0)).complete
    assert server.served == len(set(server.prompts)) == 40


def test_a_run_stopped_by_the_cap_has_filled_its_cells_evenly(workspace, server):
    server.respond = billed(100)
    content = budgeted(server, 2.45)
    content["adjustment"] |= {"strategies": ["simple", "cot"], "sizes": [6, 7]}
    cells = trials(workspace.run(content)).group_by("strategy", "size").len()
    assert cells["len"].to_list() == [6] * 4


def test_totals_cover_all_restarts(workspace, server):
    server.respond = billed(50)
    content = manifest(server.url, model=MODEL)
    workspace.run(content, limit=2)
    results = workspace.run(content)
    assert results.provenance["spent_usd"] == pytest.approx(0.3)
    assert results.calls["paid"].all()
    again = workspace.run({**content, "name": "again"}).provenance
    assert (again["spent_usd"], again["cost_to_reproduce_usd"]) == (0, pytest.approx(0.3))


def test_calls_in_flight_at_a_kill_count_against_the_cap(workspace, server):
    server.respond = stalls_after(0)
    content = budgeted(server, 2.55, provider={"concurrency": 4})
    workspace.write(content)
    with workspace.start(*RUN) as process:
        try:
            wait_until(lambda: server.served == 1)
        finally:
            process.kill()
    server.respond = billed(100)
    assert workspace.cli(*RUN).returncode == 1
    assert server.served == 25
    assert workspace.load().provenance["maybe_billed_usd"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    "respond", [billed(1, send_usage=False), lambda _: HALF_BODY, lambda _: HTML_PAGE]
)
def test_what_may_have_been_billed_counts_at_its_worst(workspace, server, respond, impatient):
    server.respond = respond
    results = workspace.run(budgeted(server, 1.05))
    assert server.served == 10
    assert results.provenance["maybe_billed_usd"] == pytest.approx(1.0)
    assert results.calls["cost_usd"].is_null().all()


def test_usage_above_the_reservation_raises_later_reservations(workspace, server):
    server.respond = billed(300)
    # One at a time: calls already in flight keep their old reservation, and can pass the cap.
    results = workspace.run(budgeted(server, 2.0, provider={"concurrency": 1}))
    assert results.provenance["spent_usd"] == pytest.approx(server.served * 0.3)
    assert server.served == 6  # the first reservation of $0.10 would have let a seventh in


HOSTED = {"preset": "groq", "api_key_env": ""}


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"provider": HOSTED, "budget_usd": 1}, "price"),
        ({"provider": HOSTED, "budget_usd": None}, "price"),
        ({"model": {"price": MODEL["price"]}, "budget_usd": 1}, "max_tokens"),
        ({"model": MODEL, "budget_usd": None, "adjustment": {"cases": 60}}, r"budget_usd = \d+"),
    ],
)
def test_a_run_whose_cost_is_not_bounded_is_refused(workspace, server, changes, remedy):
    with pytest.raises(InputError, match=remedy):
        workspace.run(manifest(server.url, **changes))
    assert server.served == 0


def test_without_a_budget_a_cheap_run_or_a_pilot_goes_ahead(workspace, server):
    server.respond = billed(10)
    content = budgeted(server, None, cases=60)
    assert statuses(workspace.run(content, limit=10)) == {"ok": 10}
    assert workspace.run(content).complete  # the pilot shows that the rest costs about $0.50


def test_without_a_budget_a_run_that_outgrows_its_estimate_stops_at_five_dollars(workspace, server):
    server.respond = billed(1000)
    results = workspace.run(budgeted(server, None, cases=10))
    assert (results.complete, results.provenance["spent_usd"]) == (False, pytest.approx(4))


def test_an_unknown_price_is_null_and_a_server_of_ones_own_is_free(workspace, server):
    hosted = workspace.run(manifest(server.url, provider=HOSTED, name="hosted"))
    assert hosted.calls["cost_usd"].null_count() == 6
    assert hosted.provenance["cost_to_reproduce_usd"] is None
    own = workspace.run(manifest(server.url, model={"id": "own"}, budget_usd=0))
    assert own.calls["cost_usd"].to_list() == [0] * 6


def test_one_manifest_started_from_two_folders_has_one_cap(workspace, server):
    server.respond = billed(100)
    file = workspace.write(budgeted(server, 1.05))
    for name in ("here", "there"):
        (workspace.folder / name).mkdir()
        assert command(workspace.folder / name, "run", file, "--no-report").status == 1
    assert server.served == 10


def test_tools_in_batches_take_few_more_batches_under_a_budget(workspace, server):
    def respond(request):
        if (done := len(request.tool_results)) < 3:
            return Reply(None, calls=[("parents", {"node": f"X{done}"})], output_tokens=400)
        return Reply(faultless(request), output_tokens=400)

    server.respond = respond
    content = batched(server, adjustment={"strategies": ["with_tools"], "cases": 40})
    cost = workspace.run(content).provenance["spent_usd"]
    assert len(sizes(server)) == 4
    content |= {"name": "capped", "budget_usd": 1.6 * cost, "cache_tag": "again"}
    assert workspace.run(content).complete
    assert len(sizes(server)) - 4 <= 6


def test_a_budget_too_small_for_one_call_names_max_tokens(workspace, server):
    model = {"max_tokens": 16_000, "price": {"input": 1, "output": 10}}
    results = workspace.run(manifest(server.url, model=model, budget_usd=0.05))
    assert "lower max_tokens" in " ".join(results.provenance["stopped"])
    assert not server.requests
