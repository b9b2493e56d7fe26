"""What hosted providers demand and charge, against servers that follow their documentation."""

import anthropic.types
import orjson
import pytest
from openai.types.responses import ResponseOutputMessage
from pydantic import TypeAdapter

import causalsweep as cs
from causalsweep.core.asking import Message
from causalsweep.providers.prices import price_of
from causalsweep.providers.types import Question, ToolSpec, Usage
from tests.support.batch_sweeps import PRICE, assert_paid_once, batched, sizes
from tests.support.commands import CANCER
from tests.support.engine_runs import first, statuses, trials, why_stopped
from tests.support.provider_calls import call, endpoint_of, model_of
from tests.support.server_protocols import reply_payload
from tests.support.server_script import Error, Raw, Reply
from tests.support.sweeps import faultless, manifest

MILLION = {"input_tokens": 100_000, "output_tokens": 1_000_000}


def hosted(server, preset, model_id, *, api=None, cases=1, strategies=("simple",), **model):
    return manifest(
        server.url,
        provider={"preset": preset, "api_key_env": "", **({"api": api} if api else {})},
        model={"id": model_id, "max_tokens": 2000, **model},
        adjustment={"strategies": list(strategies), "cases": cases},
    )


def looks_up_once(request):
    if "tools" in request.body and not request.tool_results:
        return Reply(calls=[("parents", {"node": "X0"})])
    return faultless(request)


def test_commentary_is_no_part_of_the_answer(workspace, server):
    def respond(request):
        payload = reply_payload(request, Reply(faultless(request)))
        (final,) = payload["output"]
        aside = [{"type": "output_text", "text": "Answer: unsure", "annotations": []}]
        payload["output"] = [
            final | {"phase": "final_answer"},
            final | {"phase": "commentary", "content": aside},
        ]
        TypeAdapter(list[ResponseOutputMessage]).validate_python(payload["output"])
        return Raw(200, payload)

    server.respond = respond
    results = workspace.run(hosted(server, "openai", "gpt-6-luna", api="responses"))
    assert trials(results)["valid"].to_list() == [True]
    assert "unsure" not in results.trial(0).replies[0]


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(
    ("model", "effort", "with_tools"),
    [("gpt-6-luna", "low", "responses"), ("gpt-6-luna", "none", "openai")],
)
def test_tools_go_through_responses_where_chat_refuses_them(
    workspace, server, model, effort, with_tools, batch
):
    server.respond = looks_up_once
    content = hosted(server, "openai", model, strategies=["simple", "with_tools"], batch=batch)
    content["models"][0]["reasoning_effort"] = effort
    assert trials(workspace.run(content))["valid"].to_list() == [True, True]
    assert sorted((("tools" in r.body), r.protocol) for r in server.requests) == [
        (False, "openai"),
        (True, with_tools),
        (True, with_tools),
    ]


async def test_deepseek_gets_the_reasoning_of_every_earlier_turn_with_tools(server):
    earlier = [Message("user", "A"), Message("assistant", "a", "why")]
    earlier += [Message("user", "B"), Message("assistant", "b")]
    question = Question("C", earlier=tuple(earlier), tools=(ToolSpec("f", "", {}),))
    server.respond = lambda _: "c"
    await call(endpoint_of("deepseek", base_url=server.url), model_of(), question)
    replies = [m for m in server.requests[0].messages if m["role"] == "assistant"]
    assert [m["reasoning_content"] for m in replies] == ["why", ""]


def test_log_probabilities_are_not_bought_from_anthropic(workspace, server):
    content = hosted(server, "anthropic", "claude-haiku-5-5") | {"adjustment": None}
    strategy = {"name": "pairwise", "logprobs": True}
    with pytest.raises(cs.InputError, match="log-probabilities"):
        workspace.run(content | {"discovery": CANCER | {"strategies": [strategy]}})
    assert server.served == 0


@pytest.mark.parametrize("preset", ["openai", "azure"])
def test_no_prompt_is_written_to_the_cache_unasked_and_a_write_costs_its_premium(
    workspace, server, preset
):
    usage = {"input_tokens": 1000, "cache_write_tokens": 1000, "output_tokens": 0}
    server.respond = lambda request: Reply(faultless(request), **usage)
    results = workspace.run(hosted(server, preset, "gpt-6-luna", price=PRICE))
    assert server.requests[0].body["prompt_cache_options"] == {"mode": "explicit"}
    assert results.calls["cost_usd"].to_list() == pytest.approx([0.0125])


@pytest.mark.parametrize(
    ("model", "effort", "thinking"),
    [
        ("claude-haiku-5-5", "none", {"type": "disabled"}),
        ("claude-sonnet-5-5", "none", {"type": "between_tools"}),
        ("claude-opus-5-5", "low", {"type": "adaptive", "display": "summarized"}),
        ("claude-opus-5-5", None, {"type": "adaptive", "display": "summarized"}),
    ],
)
def test_anthropic_is_told_to_think_as_each_model_allows(
    workspace, server, model, effort, thinking
):
    settings = {"reasoning_effort": effort} if effort else {}
    workspace.run(hosted(server, "anthropic", model, **settings))
    sent = server.requests[0].body["thinking"]
    assert (
        sent == thinking == TypeAdapter(anthropic.types.ThinkingConfigParam).validate_python(sent)
    )


@pytest.mark.parametrize("model", ["claude-opus-5-5", "claude-sonnet-5-6", "claude-fable-5-1"])
def test_a_model_that_always_thinks_is_refused_no_effort(workspace, server, model):
    with pytest.raises(cs.InputError, match="reasoning_effort"):
        workspace.run(hosted(server, "anthropic", model, reasoning_effort="none", price=PRICE))
    assert server.served == 0


@pytest.mark.parametrize("verified", [True, False])
def test_summaries_are_asked_for_until_openai_refuses_them(workspace, server, verified):
    def respond(request):
        if "summary" not in request.body["reasoning"]:
            return faultless(request)
        refusal = Error(400, "Your organization must be verified to generate reasoning summaries.")
        return Reply(faultless(request), reasoning="In short") if verified else refusal

    server.respond = respond
    settings = {"api": "responses", "cases": 3, "reasoning_effort": "low", "concurrency": 1}
    results = workspace.run(hosted(server, "openai", "gpt-6-luna", **settings))
    assert (statuses(results), server.served) == ({"ok": 3}, 3 if verified else 4)
    assert results.trial(0).calls[0].reasoning == ("In short" if verified else None)


def test_anthropic_caches_a_conversation_from_one_tool_round_to_the_next(workspace, server):
    server.respond = looks_up_once
    both = ["simple", "with_tools"]
    workspace.run(hosted(server, "anthropic", "claude-haiku-5-5", strategies=both))
    marks = sorted(("tools" in r.body, "cache_control" in r.body) for r in server.requests)
    assert marks == [(False, False), (True, True), (True, True)]


def test_anthropic_caches_a_shared_prefix_in_a_batch(workspace, server):
    server.respond = lambda _: '{"probability": 0.5}'
    content = batched(server, "anthropic", model={"system": "Think. " * 300})
    discovery = CANCER | {"strategies": ["pairwise"]}
    workspace.run(content | {"adjustment": None, "discovery": discovery})
    marks = [request.messages[0]["content"][0]["cache_control"] for request in server.requests]
    assert marks == [{"type": "ephemeral"}] * 40


@pytest.mark.parametrize(
    "error",
    [
        {"message": "The compiled grammar is too large, which would cause performance issues."},
        {"message": "Disabled.", "details": {"error_code": "organization_on_hold"}},
    ],
)
def test_errors_that_every_call_would_meet_stop_the_model(workspace, server, error):
    body = {"type": "error", "error": {"type": "invalid_request_error", **error}}
    server.respond = lambda _: Raw(400, body)
    results = workspace.run(hosted(server, "anthropic", "claude-haiku-5-5", cases=6, concurrency=1))
    assert server.served == 1
    assert error["message"] in why_stopped(results)


def test_a_refusals_category_is_shown(workspace, server):
    def respond(request):
        details = {"type": "refusal", "category": "reasoning_extraction"}
        payload = reply_payload(request, Reply("", "refused")) | {"stop_details": details}
        anthropic.types.Message.model_validate(payload)
        return Raw(200, payload)

    server.respond = respond
    results = workspace.run(hosted(server, "anthropic", "claude-haiku-5-5"))
    assert statuses(results) == {"refused": 1}
    assert "reasoning_extraction" in results.trial(0).replies[0]


@pytest.mark.parametrize(
    "reasons",
    [
        {"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"},
        {"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"},
    ],
)
def test_a_malformed_function_call_is_asked_again(workspace, server, reasons):
    server.respond = first(Raw(200, {"choices": [{"message": {"content": ""}, **reasons}]}))
    results = workspace.run(hosted(server, "gemini", "gemini-2.5-flash"))
    assert trials(results)["valid"].to_list() == [True]
    assert results.calls["attempts"].to_list() == [2]


async def test_two_streamed_calls_at_one_index_stay_apart(server):
    arguments = ['{"node": "X1"}', '{"node": "X2"}']
    pieces = [{"index": 0, "id": "", "function": {"name": "f", "arguments": a}} for a in arguments]
    choices = [{"delta": {"tool_calls": [piece]}} for piece in pieces]
    events = (orjson.dumps({"choices": [c]}) for c in [*choices, {"finish_reason": "stop"}])
    server.respond = lambda _: Raw(200, b"".join(b"data: %b\n\n" % event for event in events))
    endpoint = endpoint_of("gemini", base_url=server.url)
    completion = await call(endpoint, model_of(), Question("Q"), stream=True)
    assert [made.arguments for made in completion.tool_calls] == arguments
    assert len({made.id for made in completion.tool_calls}) == 2


@pytest.mark.parametrize(
    ("served", "usd"), [("flex", 0.255), ("default", 0.51), ("priority", 1.02)]
)
def test_a_call_is_priced_by_the_tier_that_served_it(workspace, server, served, usd):
    server.respond = lambda request: Raw(
        200, reply_payload(request, Reply(faultless(request), **MILLION)) | {"service_tier": served}
    )
    results = workspace.run(hosted(server, "openai", "gpt-6-luna", service_tier="flex"))
    assert results.calls["cost_usd"].to_list() == pytest.approx([usd])
    workspace.run(hosted(server, "openai", "gpt-6-luna") | {"name": "any tier"})
    assert [request.body["service_tier"] for request in server.requests] == ["flex"]


def test_the_worst_case_allows_for_the_usual_tier_and_for_writes_that_last_an_hour():
    flex = price_of(endpoint_of("openai"), model_of("gpt-6-luna", service_tier="flex"), batch=False)
    assert flex.worst_case(0, 10**6) == pytest.approx(0.5)
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    model = model_of("claude-opus-5-5", extra_body=hour)
    opus = price_of(endpoint_of("anthropic"), model, batch=False)
    raw = {"usage": {"cache_creation": {"ephemeral_1h_input_tokens": 10**6}}}
    assert opus.cost(Usage(10**6, 0, cache_write_tokens=10**6), raw=raw) == pytest.approx(8)
    assert opus.worst_case(10**6, 0) == pytest.approx(8)


def test_bedrocks_gpt_oss_has_a_price(workspace, server):
    server.respond = lambda request: Reply(faultless(request), **MILLION)
    results = workspace.run(hosted(server, "bedrock", "openai.gpt-oss-120b"))
    assert results.calls["cost_usd"].to_list() == pytest.approx([0.615])


@pytest.mark.parametrize("preset", ["azure", "gemini", "groq", "mistral"])
def test_batches_are_bought_once_though_an_answer_is_lost(
    workspace, server, allowed, monkeypatch, preset
):
    monkeypatch.setenv("LAB_KEY", "sk-lab-0123456789")
    server.batches.lost_answers = 1
    results = workspace.run(batched(server, provider={"preset": preset, "api_key_env": "LAB_KEY"}))
    assert (trials(results)["valid"].to_list(), sizes(server)) == ([True] * 6, [6])
    assert_paid_once(workspace)
