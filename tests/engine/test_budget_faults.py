"""Faults take little of a budget, and the cap holds through them."""

import asyncio
import random
import time

import pytest

from causalsweep.manifest.models import ProviderSettings
from tests.support.commands import command
from tests.support.engine_runs import RUN, first, statuses, why_stopped
from tests.support.server_script import HALF_BODY, HTML_PAGE, RESET, STALL, Error, Reply
from tests.support.sweeps import faultless, manifest, wait_until

# A call costs half a cent, and its worst case is eight cents.
MODEL = {"max_tokens": 8192, "price": {"input": 0, "output": 10}}


def budgeted(server, budget, cases, **model):
    adjustment = {"cases": cases}
    return manifest(server.url, model=MODEL | model, adjustment=adjustment, budget_usd=budget)


def half_a_cent(request):
    return Reply(faultless(request), output_tokens=500)


@pytest.mark.parametrize("seed", range(2))
def test_a_sweep_of_half_its_budget_finishes_through_faults_and_outages(
    workspace, server, impatient, seed
):
    draw, outages, until = random.Random(seed), {20: RESET, 50: Error(504)}, 0

    def respond(request):
        nonlocal until
        if request.number in outages:
            until = time.monotonic() + 0.05
        if time.monotonic() < until or draw.random() < 0.15:
            return draw.choice([RESET, Error(504), HALF_BODY, Error(500)])
        return half_a_cent(request)

    server.respond = respond
    found = workspace.run(budgeted(server, 0.62, cases=60)).provenance
    assert found["complete"]
    assert found["spent_usd"] == pytest.approx(0.3)
    assert 0.005 * (server.served - 60) / 2 < found["maybe_billed_usd"] < 0.32


def test_a_sweep_of_half_its_budget_finishes_through_kills(workspace, server):
    workspace.write(budgeted(server, 0.62, cases=60))
    for stalls_at in (0, 12, 30, 50):
        server.respond = lambda r, at=stalls_at: half_a_cent(r) if r.number < at else STALL
        with workspace.start(*RUN) as process:
            try:
                wait_until(lambda at=stalls_at: server.served > at)
                time.sleep(0.1)
            finally:
                process.kill()
    server.respond = half_a_cent
    found = workspace.run(budgeted(server, 0.62, cases=60)).provenance
    assert found["complete"]
    assert server.served * 0.005 <= found["spent_usd"] + found["maybe_billed_usd"] <= 0.62


def test_a_budget_that_suffices_lets_many_calls_out_at_once(workspace, server):
    server.respond, server.latency = half_a_cent, 0.1
    content = budgeted(server, 3, cases=200, concurrency=32)
    assert workspace.run(content).complete
    assert server.peak_concurrency >= 20  # a tenth of the budget covers only three worst cases


def test_prompts_that_always_time_out_at_a_gateway_fail_and_the_rest_finish(
    workspace, server, impatient
):
    order = {}

    def respond(request):
        is_bad = order.setdefault(request.prompt, len(order)) % 10 == 3
        return Error(504) if is_bad else half_a_cent(request)

    server.respond = respond
    assert statuses(workspace.run(budgeted(server, 2, cases=100))) == {"ok": 90, "failed": 10}


def test_a_restart_gets_past_prompts_that_always_fail(workspace, server, impatient):
    content = manifest(server.url, adjustment={"cases": 100})
    workspace.run(content, limit=30, cache=workspace.folder / "other", results=workspace.folder)
    bad = set(server.prompts)
    server.respond = lambda request: Error(500) if request.prompt in bad else faultless(request)
    workspace.run(content, limit=45)
    assert statuses(workspace.run(content)) == {"ok": 70, "failed": 30}


def test_a_slow_unstreamed_reply_is_waited_for(workspace, server, monkeypatch):
    monkeypatch.setattr(ProviderSettings, "idle_timeout_s", property(lambda _: 0.05), False)
    server.latency = 0.3
    assert statuses(workspace.run(manifest(server.url))) == {"ok": 6}
    assert server.served == 6


def test_a_lost_call_with_no_cap_is_not_shown_as_free(workspace, server, impatient):
    server.respond = first(RESET)
    content = manifest(server.url, model={"price": MODEL["price"]})
    assert workspace.run(content).provenance["maybe_billed_usd"] > 0


def test_the_cap_holds_when_a_gateway_hides_billed_replies(workspace, server, impatient):
    server.respond = lambda request: HTML_PAGE if request.number % 5 == 0 else half_a_cent(request)
    assert not workspace.run(budgeted(server, 0.2, cases=60, max_tokens=500)).complete
    assert 35 < server.served <= 40


def test_the_arms_of_a_model_that_ignores_max_tokens_learn_so_from_one_call(workspace, server):
    early = []

    async def respond(request):
        if request.number == 0:
            await asyncio.sleep(0.2)
            early.append(server.served)
        return Reply(faultless(request), output_tokens=100_000)

    server.respond = respond
    vary = {"temperature": [n / 20 for n in range(20)]}
    results = workspace.run(budgeted(server, 5, cases=6, max_tokens=100, vary=vary))
    assert (early, server.served, results.provenance["spent_usd"]) == ([1], 4, pytest.approx(4))
    assert "max_tokens" in why_stopped(results)


def test_the_real_bill_replaces_what_may_have_been_billed(workspace, server, impatient):
    def run(billed):
        return command(workspace.folder, *RUN, "--billed", billed)

    server.respond = lambda request: half_a_cent(request) if request.number < 4 else RESET
    content = budgeted(server, 0.3, cases=10)
    workspace.write(content)
    assert "holds no run" in run(0).err
    assert "--billed" in why_stopped(workspace.run(content))

    server.respond = half_a_cent
    assert "less than the $0.0200" in run(0.001).err
    assert "an amount in US dollars" in run("nan").err
    assert run(0.03).status == 0
    assert "not entered again" in run(0.03).err
    found = workspace.load().provenance
    assert (found["spent_usd"], found["maybe_billed_usd"]) == (pytest.approx(0.06), 0)
