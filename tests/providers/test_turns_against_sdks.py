"""Conversations and tool rounds, held against what the makers' SDKs send and read."""

import orjson
import pytest
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming
from pydantic import TypeAdapter

from causalsweep.core.asking import Message, ToolResult, ToolRound
from causalsweep.providers.types import Question, ToolSpec
from causalsweep.providers.wire import wire_for
from tests.providers.test_against_sdks import PLAIN_CALLS, sdk_call
from tests.support.provider_calls import APIS, call, endpoint_of, makers_endpoint, model_of
from tests.support.server_script import Reply

pytestmark = pytest.mark.slow

SYSTEM = "Be brief."
TURNS = [
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "Hi"},
    {"role": "user", "content": "Parents of Ω?"},
]
PARAMETERS = {"type": "object", "properties": {"node": {"type": "string"}}, "required": ["node"]}
ASKED = {
    "prompt": "Parents of Ω?",
    "max_tokens": 2000,
    "system": SYSTEM,
    "earlier": (Message("user", "Hello"), Message("assistant", "Hi")),
    "tools": (ToolSpec("parents", "Looks up.", PARAMETERS),),
}
CALLS = [("parents", {"node": "Ω and a long name"}), ("parents", {"node": "Z"})]
NAMED = {"name": "parents", "description": "Looks up."}
FIRST_CALLS = {
    "openai": {
        "messages": [{"role": "system", "content": SYSTEM}, *TURNS],
        "tools": [{"type": "function", "function": NAMED | {"parameters": PARAMETERS}}],
    },
    "responses": {
        "instructions": SYSTEM,
        "input": [turn | {"type": "message"} for turn in TURNS],
        "tools": [{"type": "function", "parameters": PARAMETERS, "strict": False} | NAMED],
    },
    "anthropic": {
        "system": SYSTEM,
        "messages": TURNS,
        "tools": [NAMED | {"input_schema": PARAMETERS}],
    },
}
REQUEST_TYPES = {
    "openai": CompletionCreateParamsNonStreaming,
    "responses": ResponseCreateParamsNonStreaming,
    "anthropic": MessageCreateParamsNonStreaming,
}


def carried_on(api, first, reply):
    """The next call's arguments, built from the SDK's own objects as its guides do."""
    texts = ["[]", "Error: no Z"]
    if api == "anthropic":
        uses = [block for block in reply.content if block.type == "tool_use"]
        results = [
            {"type": "tool_result", "tool_use_id": use.id, "content": text}
            for use, text in zip(uses, texts, strict=True)
        ]
        results[1]["is_error"] = True
        turns = [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": results},
        ]
        return {"messages": first["messages"] + turns, "tool_choice": {"type": "none"}}
    if api == "responses":
        uses = [item for item in reply.output if item.type == "function_call"]
        results = [
            {"type": "function_call_output", "call_id": use.call_id, "output": text}
            for use, text in zip(uses, texts, strict=True)
        ]
        return {"input": first["input"] + reply.output + results, "tool_choice": "none"}
    said = reply.choices[0].message
    results = [
        {"role": "tool", "tool_call_id": use.id, "content": text}
        for use, text in zip(said.tool_calls, texts, strict=True)
    ]
    # The SDK's snapshot of a stream has each call's position too, which is no part of a request.
    turn = said.model_dump(exclude_none=True, exclude={"tool_calls": {"__all__": {"index"}}})
    return {"messages": [*first["messages"], turn, *results], "tool_choice": "none"}


def consumed(checked):
    """Pydantic checks an iterable only as it is read."""
    if isinstance(checked, dict):
        return {key: consumed(value) for key, value in checked.items()}
    is_many = hasattr(checked, "__iter__") and not isinstance(checked, str)
    return list(map(consumed, checked)) if is_many else checked


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
async def test_a_round_of_tools_is_sent_read_and_sent_back_as_the_sdk_does(server, api, stream):
    server.respond = lambda _: Reply("Let me look.", reasoning="Two lookups.", calls=CALLS)
    endpoint, first = makers_endpoint(api, server.url), PLAIN_CALLS[api] | FIRST_CALLS[api]

    ours = await call(endpoint, model_of(), Question(**ASKED, rounds_left=1), stream=stream)
    theirs = sdk_call(api, server, stream, **first)
    assert [(c.name, orjson.loads(c.arguments)) for c in ours.tool_calls] == CALLS

    found, missing = ours.tool_calls
    results = ToolResult(found, "[]"), ToolResult(missing, "Error: no Z", failed=True)
    done = ToolRound(ours.text, ours.raw["turn"], results)
    await call(endpoint, model_of(), Question(**ASKED, rounds=(done,)), stream=stream)
    sdk_call(api, server, stream, **first | carried_on(api, first, theirs))

    bodies = [request.body for request in server.requests]
    assert bodies[0] == bodies[1]
    assert bodies[2] == bodies[3]
    kept = {"openai": "Two lookups.", "responses": "sealed", "anthropic": "signed"}[api]
    assert kept in str(bodies[2])
    if not stream:
        checker = TypeAdapter(REQUEST_TYPES[api])
        assert consumed(checker.validate_python(bodies[2]))["tools"]


def streamed(*deltas):
    endpoint = endpoint_of("openrouter")
    reader = wire_for(endpoint).stream_reader(endpoint)
    for choice in (*({"delta": delta} for delta in deltas), {"finish_reason": "stop"}):
        reader.feed(b"data: %b\n\n" % orjson.dumps({"choices": [choice]}))
    return reader.finish()


def test_signatures_in_other_hosts_streams_are_kept():
    signature = {"extra_content": {"google": {"thought_signature": "s"}}}
    detail = {"type": "reasoning.text", "index": 0}
    completion = streamed(
        {"reasoning_details": [detail | {"text": "Two "}]},
        {"reasoning_details": [detail | {"text": "calls."}]},
        {"reasoning_details": [detail | {"signature": "t"}]},
        {"tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}} | signature]},
        {"tool_calls": [{"id": "b", "function": {"name": "g", "arguments": '{"x": '}}]},
    )
    assert completion.tool_calls == [("a", "f", "{}"), ("b", "g", '{"x": ')]
    (turn,) = completion.raw["turn"]
    assert turn["reasoning_details"] == [detail | {"text": "Two calls.", "signature": "t"}]
    assert turn["tool_calls"][0]["extra_content"] == signature["extra_content"]
    assert turn["tool_calls"][1]["function"]["arguments"] == "{}"


def test_a_system_prompt_joins_the_request_for_json():
    endpoint = endpoint_of("deepseek")
    question = Question("Q", schema={"type": "object"}, system=SYSTEM)
    system, user = wire_for(endpoint).encode(endpoint, model_of(), question)["messages"]
    assert system["content"].startswith(f"{SYSTEM}\n\nReply with JSON")
    assert user == {"role": "user", "content": "Q"}
