import pytest

from tests.support.batch_sweeps import PRICE, assert_paid_once, batched, provenance, sizes
from tests.support.discovery_solver import solver
from tests.support.server_script import Error, Reply
from tests.support.sweeps import faultless

APIS = ["openai", "responses", "anthropic"]


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr("causalsweep.engine.batches.batcher.QUIET_S", 0.1)


@pytest.mark.parametrize("api", APIS)
def test_a_chain_takes_one_batch_a_step_at_half_price(workspace, server, api):
    results = workspace.run(batched(server, api, adjustment={"strategies": ["multi_step"]}))

    assert sizes(server) == [6, 6, 6]
    assert all(request.batched for request in server.requests)
    assert results.adjustment.filter(model="m")["exact"].all()
    calls = results.calls
    listed = calls["input_tokens"] * PRICE["input"] + calls["output_tokens"] * PRICE["output"]
    assert calls["cost_usd"].to_list() == pytest.approx((listed / 2e6).to_list())
    assert calls["latency_s"].is_null().all()
    assert_paid_once(workspace)


def test_votes_and_discovery_share_a_batch(workspace, server):
    solve = solver([])
    server.respond = lambda r: solve(r.prompt) if "Claim:" in r.prompt else faultless(r)
    votes = {"strategies": [{"name": "self_consistency", "samples": 3}]}
    pairs = {"strategies": ["pairwise"], "sizes": [3], "cases": 1, "metadata": "L3"}

    results = workspace.run(batched(server, adjustment=votes, discovery=pairs))

    assert sizes(server) == [6 * 3 + 6 * 2]
    assert results.discovery.filter(model="m")["status"].to_list() == ["ok"]
    assert_paid_once(workspace)


def test_every_rung_of_the_ladder_is_a_wave_and_is_costed(workspace, server):
    server.respond = lambda r: faultless(r) if r.max_tokens > 100 else Reply("So", "truncated")

    results = workspace.run(batched(server, model={"max_tokens": [100, 500]}))

    assert sizes(server) == [6, 6]
    assert results.calls.height == 12
    assert results.adjustment.filter(model="m")["exact"].all()
    assert_paid_once(workspace)


@pytest.mark.parametrize("api", APIS)
def test_only_expired_and_failed_calls_are_sent_again(workspace, server, api):
    server.batches.expire_share = server.batches.fail_share = 0.34

    results = workspace.run(batched(server, api))

    assert sizes(server) == [6, 4, 2]
    assert server.served == 6
    assert sorted(results.calls["attempts"]) == [1, 1, 2, 2, 3, 3]
    assert results.adjustment.filter(model="m")["exact"].all()
    assert_paid_once(workspace)


def test_attempts_are_bounded(workspace, server):
    server.batches.expire_share = 1

    workspace.run(batched(server, provider={"max_attempts": 2}))

    assert sizes(server) == [6, 6]
    assert provenance(workspace)["trials"]["failed"] == 6


def test_a_rejected_call_fails_alone(workspace, server):
    server.respond = lambda r: faultless(r) if r.number else Error(400, "prompt is odd")

    workspace.run(batched(server))

    assert sizes(server) == [6]
    assert provenance(workspace)["trials"]["failed"] == 1


def test_batch_and_live_calls_share_the_cache(workspace, server):
    workspace.run(batched(server, provider={"batch": False}), limit=2)
    workspace.run(batched(server))
    results = workspace.run(batched(server, provider={"batch": False}, name="live"))

    assert (sizes(server), server.served) == ([4], 6)
    assert results.calls["latency_s"].null_count() == 4


def test_two_labels_of_one_model_buy_each_reply_once(workspace, server):
    content = batched(server)
    content["models"].append({**content["models"][0], "name": "again"})

    results = workspace.run(content)

    assert server.served == sum(sizes(server)) == 6
    assert results.adjustment.filter(model="again")["exact"].sum() == 6


def test_a_batch_that_is_turned_down_stops_the_model_and_costs_nothing(workspace, server):
    server.batches.rejection = "This model has no batch API."
    workspace.run(batched(server))
    assert "This model has no batch API" in provenance(workspace)["stopped"][0]
    assert sizes(server) == [6]

    server.batches.rejection = None
    workspace.run(batched(server))
    assert_paid_once(workspace)


def test_batches_shrink_to_fit_the_providers_queue(workspace, server, monkeypatch):
    create = server.batches._create

    def create_if_small(http, protocol, items, file_id):
        server.batches.rejection = "Enqueued token limit reached" if len(items) > 3 else None
        return create(http, protocol, items, file_id)

    monkeypatch.setattr(server.batches, "_create", create_if_small)

    workspace.run(batched(server, provider={"max_attempts": 1}))

    assert sizes(server) == [6, 3, 3]
    assert_paid_once(workspace)


def test_a_wave_is_split_at_the_providers_size_limit(workspace, server, monkeypatch):
    monkeypatch.setattr("causalsweep.providers.batches.BatchWire.max_bytes", 4000)

    workspace.run(batched(server))

    uploads = [server.batches.files[batch.file_id] for batch in server.batches.created]
    assert len(uploads) > 1
    assert max(map(len, uploads)) <= 4000
    assert_paid_once(workspace)


def test_a_budget_is_kept_mostly_used_and_spent_on_later_steps_first(workspace, server):
    server.respond = lambda r: Reply(faultless(r), output_tokens=400)
    chains = {"strategies": ["multi_step"], "cases": 30}

    workspace.run(batched(server, adjustment=chains, budget_usd=0.3))

    found = provenance(workspace)
    assert 0.27 < found["spent_usd"] <= 0.3
    assert "budget" in found["stopped"][0]
    assert found["trials"]["done"] > 0  # the first steps alone would use it all

    workspace.run(batched(server, adjustment=chains, budget_usd=10))
    assert server.served == 90
    assert_paid_once(workspace)


def test_every_reply_bought_up_to_the_cap_is_scored(workspace, server):
    server.respond = lambda r: Reply(faultless(r), output_tokens=500)

    workspace.run(batched(server, budget_usd=0.04))

    assert 0 < provenance(workspace)["trials"]["done"] == server.served < 6
