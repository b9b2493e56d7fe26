"""Shared prefixes are cached at the provider, and nothing else changes."""

import asyncio

import pytest

from causalsweep.display import Display
from causalsweep.engine import client
from causalsweep.manifest.models import ModelSettings, ProviderSettings
from causalsweep.providers.endpoint import resolve_endpoint
from causalsweep.providers.prices import price_of
from causalsweep.providers.types import Question
from causalsweep.providers.wire import PromptCache, has_prefix, prompt_cache_for
from causalsweep.sweep import commands
from causalsweep.sweep.running import Options
from tests.support.discovery_solver import solver
from tests.support.prompt_billing import PromptBilling
from tests.support.server import ModelServer
from tests.support.server_script import Error
from tests.support.sweeps import manifest

PRICE = {"input": 1.0, "output": 0.0, "cached_input": 0.1}
ANTHROPIC = {"api": "anthropic"}
OPENAI = {"preset": "openai", "api_key_env": ""}
SYSTEM = "Think about causes. " * 220  # makes a small graph's prefix long enough


def sweep(url, provider, graph="cancer", strategy="pairwise", **model):
    model = {"price": PRICE, "max_tokens": 50, "concurrency": 32, "system": SYSTEM} | model
    found = manifest(url, provider=provider, model=model)
    del found["adjustment"]
    return found | {"discovery": {"strategies": [strategy], "graphs": [graph], "metadata": ["L2"]}}


def billing(**rules):
    return PromptBilling(solver([]), **{"least": 50} | rules)


def plan(workspace, content):
    options = Options(workspace.folder / "results", workspace.folder / "cache")
    return asyncio.run(commands.plan(workspace.write(content), options, Display()))["usd"]


@pytest.mark.slow
def test_pairwise_on_alarm_costs_under_a_third_and_the_plan_and_tables_say_so(workspace):
    bill = billing(least=1024)
    with ModelServer(bill, record=False) as server:
        content = sweep(server.url, ANTHROPIC, "alarm", system="", concurrency=128)
        low, high = plan(workspace, content)
        results = workspace.run(content)
    paid, plain = bill.billed_tokens / 1e6, bill.total / 1e6
    assert paid < plain / 3
    assert low < paid < high
    assert (results.calls["cache_write_tokens"] > 0).sum() == 1
    assert results.provenance["spent_usd"] == pytest.approx(paid)
    table = results.table("cost_saved")
    assert table.select("usd_without", "cost_usd", "saved_usd").row(0) == pytest.approx(
        (plain, paid, plain - paid)
    )


@pytest.mark.parametrize(
    ("provider", "model", "needs_mark"),
    [
        (OPENAI, "gpt-5.6", True),
        (OPENAI | {"api": "responses"}, "gpt-5.6", True),
        (OPENAI, "gpt-5.5", False),
        ({"preset": "openrouter", "api_key_env": ""}, "anthropic/claude-opus-5", True),
    ],
)
def test_all_calls_but_one_find_the_prefix(workspace, provider, model, needs_mark):
    with ModelServer(billing(needs_mark=needs_mark)) as server:
        calls = workspace.run(sweep(server.url, provider, id=model)).calls
    assert (calls["cached_input_tokens"] == 0).sum() == 1
    keys = {request.body.get("prompt_cache_key") for request in server.requests}
    assert len(keys) == 1
    assert (None in keys) == (provider["preset"] != "openai")


def test_the_samples_of_a_vote_share_the_prefix(workspace):
    vote = {"name": "self_consistency", "base": "pairwise", "samples": 2}
    with ModelServer(billing()) as server:
        calls = workspace.run(sweep(server.url, ANTHROPIC, strategy=vote)).calls
    assert (calls.height, (calls["cached_input_tokens"] == 0).sum()) == (80, 1)


def test_marks_change_neither_the_text_nor_the_cache_key(workspace):
    with ModelServer(billing()) as server:
        marked = workspace.run(sweep(server.url, ANTHROPIC)).calls
        prompts, server.requests = sorted(server.prompts), []
        off = sweep(server.url, ANTHROPIC | {"prompt_cache": False}) | {"name": "off"}
        plain = workspace.run(off, cache=workspace.folder / "other").calls
    assert sorted(server.prompts) == prompts
    assert all(isinstance(request.messages[0]["content"], str) for request in server.requests)
    assert set(marked["key"]) == set(plain["key"])


@pytest.mark.parametrize(("strategy", "structured"), [("by_source", True), ("all_pairs", False)])
def test_no_write_is_paid_for_that_could_not_be_read(workspace, strategy, structured):
    with ModelServer(bill := billing()) as server:
        run = workspace.run(sweep(server.url, ANTHROPIC, strategy=strategy, structured=structured))
    assert bill.total
    assert not bill.written
    assert "cost_saved" not in run.tables


@pytest.mark.parametrize("trouble", ["slow", "rejected"])
def test_the_call_that_goes_ahead_does_not_hold_up_the_rest(workspace, monkeypatch, trouble):
    monkeypatch.setattr(client, "_LONGEST_WAIT_S", 0.05 if trouble == "slow" else 600)

    async def respond(request):
        if request.number == 0 and trouble == "rejected":
            return Error(400, "This prompt is not accepted.")
        while request.number == 0 and server.served < 40:
            await asyncio.sleep(0.01)
        return '{"probability": 0.5}'

    with ModelServer(respond) as server:
        workspace.run(sweep(server.url, ANTHROPIC | {"timeout_s": 20}))
    assert server.served == 40


def test_a_pilot_lets_the_plan_count_on_the_cache(workspace):
    with ModelServer(billing()) as server:
        content = sweep(server.url, ANTHROPIC, system=" " * 1500) | {"repeats": 2}
        off = content | {
            "providers": {"lab": {**content["providers"]["lab"], "prompt_cache": False}}
        }
        (low, high), (plain_low, plain_high) = plan(workspace, content), plan(workspace, off)
        assert low < plain_low / 2
        assert high > plain_high
        workspace.run(content, limit=1)
    assert plan(workspace, content)[1] < plan(workspace, off)[1] / 2


def test_the_worst_case_covers_a_write_under_a_price_of_ones_own():
    model = ModelSettings(provider="any", id="m", price=PRICE)
    worst = {
        name: price_of(resolve_endpoint(name, None), model, batch=False).worst_case(10**6, 0)
        for name in ("anthropic", "deepseek")
    }
    assert worst == pytest.approx({"anthropic": 1.25, "deepseek": 1.0})


def test_an_unknown_server_is_asked_only_on_request():
    def asked(**settings):
        endpoint = resolve_endpoint("lab", ProviderSettings(base_url="http://lab/v1", **settings))
        return prompt_cache_for(endpoint, ModelSettings(provider="lab", id="gpt-5.6"))

    assert asked() is None
    assert asked(prompt_cache=True) == PromptCache(None, takes_key=True)


def test_a_prefix_must_be_long_and_followed_by_text():
    long = "word " * 400
    assert has_prefix(Question(long + "Why?", prefix=long))
    assert not has_prefix(Question("word Why?", prefix="word "))
    assert not has_prefix(Question(long + "\n", prefix=long))
