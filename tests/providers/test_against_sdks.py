"""Each protocol, held against its makers' SDK on the loopback server."""

from dataclasses import astuple

import aiohttp
import anthropic
import openai
import orjson
import pytest
from anthropic.types.messages import MessageBatch, MessageBatchIndividualResponse
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from causalsweep.providers.batches import batch_wire_for
from causalsweep.providers.types import Completion, Fault, Question
from causalsweep.providers.wire import wire_for
from tests.support.provider_calls import (
    APIS,
    KEY,
    SCHEMA,
    call,
    endpoint_of,
    makers_endpoint,
    model_of,
)
from tests.support.server import ModelServer
from tests.support.server_protocols import reply_events, reply_payload
from tests.support.server_script import ERROR_MID_STREAM, Error, Reply

pytestmark = pytest.mark.slow

PROMPT = "Does Ω cause “rain”?\n"
MESSAGES = [{"role": "user", "content": PROMPT}]
PLAIN_CALLS = {
    "openai": {"model": "m", "messages": MESSAGES, "max_completion_tokens": 2000},
    "responses": {"model": "m", "input": PROMPT, "max_output_tokens": 2000, "store": False},
    "anthropic": {"model": "m", "messages": MESSAGES, "max_tokens": 2000},
}
FORMAT = {"name": "answer", "strict": True, "schema": SCHEMA}
SAMPLING = {"temperature": 0.0, "top_p": 0.9}
REPLIES = [
    Reply(
        "Adjust for Zürich,\n\ndata: 東京 and 🌧 alone.",
        reasoning="First the back doors.",
        input_tokens=900,
        output_tokens=70,
        reasoning_tokens=50,
        cached_tokens=600,
        cache_write_tokens=100,
        model="m-2026",
    ),
    Reply("Adjust f", "truncated"),
    Reply(None, "truncated", reasoning_tokens=2000),
    Reply(None, "refused"),
]
FINISHES = {
    **dict.fromkeys(["stop", "completed", "end_turn"], "ok"),
    **dict.fromkeys(["length", "max_output_tokens", "max_tokens"], "truncated"),
    **dict.fromkeys(["content_filter", "refusal"], "refused"),
}


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


def sdk_for(api, server):
    if api == "anthropic":
        return anthropic.Anthropic(base_url=server.url[: -len("/v1")], api_key=KEY, max_retries=0)
    return openai.OpenAI(base_url=server.url, api_key=KEY, max_retries=0)


def sdk_call(api, server, stream, **arguments):
    """The SDK's own object for the whole reply."""
    with sdk_for(api, server) as sdk:
        if api == "anthropic" and stream:
            with sdk.messages.stream(**arguments) as events:
                return events.get_final_message()
        if api == "anthropic":
            return sdk.messages.create(**arguments)
        if api == "responses" and stream:
            return list(sdk.responses.create(stream=True, **arguments))[-1].response
        if api == "responses":
            return sdk.responses.create(**arguments)
        if stream:
            usage = {"include_usage": True}
            with sdk.chat.completions.stream(stream_options=usage, **arguments) as events:
                return events.until_done().current_completion_snapshot
        return sdk.chat.completions.create(**arguments)


def as_read_by_sdk(reply):
    usage = reply.usage
    if isinstance(reply, anthropic.types.Message):
        text = "".join(block.text for block in reply.content if block.type == "text")
        reason, thinking = reply.stop_reason, usage.output_tokens_details.thinking_tokens
        cache = usage.cache_read_input_tokens, usage.cache_creation_input_tokens
        counts = usage.input_tokens + sum(cache), usage.output_tokens, thinking, *cache
        return text, FINISHES[reason], counts, reply.model
    if isinstance(reply, Response):
        text = reply.output_text
        reason = reply.incomplete_details.reason if reply.incomplete_details else reply.status
        totals = usage.input_tokens, usage.output_tokens
        inward, outward = usage.input_tokens_details, usage.output_tokens_details
    else:
        text, reason = reply.choices[0].message.content or "", reply.choices[0].finish_reason
        totals = usage.prompt_tokens, usage.completion_tokens
        inward, outward = usage.prompt_tokens_details, usage.completion_tokens_details
    counts = *totals, outward.reasoning_tokens, inward.cached_tokens, inward.cache_write_tokens
    return text, FINISHES[reason], counts, reply.model


def as_read_by_us(completion):
    return completion.text, completion.finish, astuple(completion.usage), completion.served_model


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("api", "settings", "question", "arguments"),
    [
        *[(api, {}, {}, {}) for api in APIS],
        (
            "openai",
            SAMPLING | {"seed": 7, "reasoning_effort": "low"},
            {"schema": SCHEMA},
            SAMPLING
            | {"seed": 7, "reasoning_effort": "low"}
            | {"response_format": {"type": "json_schema", "json_schema": FORMAT}},
        ),
        (
            "openai",
            {},
            {"logprobs": True},
            {"max_completion_tokens": 1, "logprobs": True, "top_logprobs": 20},
        ),
        (
            "responses",
            SAMPLING | {"reasoning_effort": "low"},
            {"schema": SCHEMA},
            SAMPLING
            | {
                "reasoning": {"effort": "low"},
                "text": {"format": {"type": "json_schema"} | FORMAT},
            },
        ),
        (
            "responses",
            {},
            {"logprobs": True},
            {"max_output_tokens": 16, "top_logprobs": 20}
            | {"include": ["message.output_text.logprobs"]},
        ),
        (
            "anthropic",
            {"reasoning_effort": "low"},
            {"schema": SCHEMA},
            {
                "thinking": {"type": "adaptive"},
                "output_config": {
                    "effort": "low",
                    "format": {"type": "json_schema", "schema": SCHEMA},
                },
            },
        ),
        (
            "anthropic",
            {"thinking_budget": 1024},
            {},
            {"thinking": {"type": "enabled", "budget_tokens": 1024}},
        ),
    ],
)
async def test_our_request_is_the_sdks(server, api, settings, question, arguments, stream):
    endpoint = makers_endpoint(api, server.url)
    await call(endpoint, model_of(**settings), Question(PROMPT, 2000, **question), stream=stream)
    sdk_call(api, server, stream, **PLAIN_CALLS[api] | arguments)
    ours, theirs = server.requests
    assert (ours.path, ours.body) == (theirs.path, theirs.body)
    for name in ("authorization", "x-api-key", "anthropic-version", "content-type"):
        assert ours.headers.get(name) == theirs.headers.get(name)


async def test_an_azure_deployment_is_called_as_the_sdk_calls_it(server):
    host = server.url.removesuffix("/v1")
    endpoint = endpoint_of("azure", base_url=f"{host}/openai/deployments/m?api-version=2026-01-01")
    await call(endpoint, model_of(), Question(PROMPT, 2000))
    with openai.AzureOpenAI(azure_endpoint=host, api_key=KEY, api_version="2026-01-01") as sdk:
        sdk.chat.completions.create(**PLAIN_CALLS["openai"])
    ours, theirs = server.requests
    assert (ours.path, ours.body) == (theirs.path, theirs.body)
    assert ours.headers["api-key"] == theirs.headers["api-key"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
async def test_we_read_what_the_sdk_reads(server, api, stream):
    for reply in REPLIES:
        server.respond = lambda _, reply=reply: reply
        endpoint = makers_endpoint(api, server.url)
        ours = await call(endpoint, model_of(), Question(PROMPT, 2000), stream=stream)
        theirs = sdk_call(api, server, stream, **PLAIN_CALLS[api])
        assert as_read_by_us(ours) == as_read_by_sdk(theirs)
        assert (ours.text, ours.finish) == (reply.text or "", reply.finish)
        assert ours.reasoning == reply.reasoning


@pytest.mark.parametrize(
    ("api", "whole", "event"),
    [
        ("openai", ChatCompletion, ChatCompletionChunk),
        ("responses", Response, ResponseStreamEvent),
        ("anthropic", anthropic.types.Message, anthropic.types.RawMessageStreamEvent),
    ],
)
async def test_the_sdks_types_accept_the_servers_replies(server, api, whole, event):
    question = Question(PROMPT, 16, logprobs=api != "anthropic")
    await call(makers_endpoint(api, server.url), model_of(), question, stream=True)
    (request,), events = server.requests, TypeAdapter(event)
    for reply in REPLIES:
        assert whole.model_validate(reply_payload(request, reply)).model
        for sent in reply_events(request, reply):
            data = sent.partition(b"data: ")[2].strip()
            assert data in (b"[DONE]", b'{"type":"ping"}') or events.validate_json(data)


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_an_error_mid_stream_fails_for_both(server, api):
    server.respond = lambda _: ERROR_MID_STREAM
    with pytest.raises((openai.APIError, anthropic.APIError), match="had an error"):
        sdk_call(api, server, True, **PLAIN_CALLS[api])
    with pytest.raises(Fault, match="had an error"):
        await call(makers_endpoint(api, server.url), model_of(), Question("Q", 99), stream=True)


async def our_batch(endpoint, body, ids):
    """Submits a batch and returns its listing and results."""
    wire = batch_wire_for(endpoint)
    lines = [wire.line(custom_id, body) for custom_id in ids]
    url, file_id, results = wire.url, None, {}
    async with aiohttp.ClientSession(raise_for_status=True) as http:
        if upload_url := wire.upload_url:
            form = aiohttp.FormData({"purpose": "batch"})
            form.add_field("file", b"\n".join(lines), filename="batch.jsonl")
            file_id = (await (await http.post(upload_url, data=form)).json())["id"]
        created = await http.post(url, data=wire.create_body(lines, file_id))
        begun = wire.state(await created.json())
        ended = wire.state(await (await http.get(f"{url}/{begun.id}")).json())
        assert (begun.ended, ended.ended, ended.error) == (False, True, None)
        for result_url in ended.result_urls:
            content = await (await http.get(result_url)).read()
            results |= dict(wire.result(line) for line in content.splitlines())
        return wire.listed(await (await http.get(f"{url}?limit=100")).json()), results


def sdk_batch(api, server, ids):
    """The same through the SDK: when the first batch was made, and the replies that came."""
    with sdk_for(api, server) as sdk:
        if api == "anthropic":
            batches = sdk.messages.batches
            made = batches.create(
                requests=[{"custom_id": i, "params": PLAIN_CALLS[api]} for i in ids]
            )
            MessageBatch.model_validate(batches.retrieve(made.id).to_dict())
            items = [
                MessageBatchIndividualResponse.model_validate(item.to_dict())
                for item in batches.results(made.id)
            ]
            replies = {i.custom_id: i.result.message for i in items if i.result.type == "succeeded"}
            return batches.list().data[-1].created_at.timestamp(), replies
        route = "/v1/responses" if api == "responses" else "/v1/chat/completions"
        item = {"method": "POST", "url": route, "body": PLAIN_CALLS[api]}
        content = b"\n".join(orjson.dumps({"custom_id": i} | item) for i in ids)
        file = sdk.files.create(file=("batch.jsonl", content), purpose="batch")
        made = sdk.batches.create(input_file_id=file.id, endpoint=route, completion_window="24h")
        ended = openai.types.Batch.model_validate(sdk.batches.retrieve(made.id).to_dict())
        lines = map(orjson.loads, sdk.files.content(ended.output_file_id).content.splitlines())
        whole = Response if api == "responses" else ChatCompletion
        replies = {i["custom_id"]: whole.model_validate(i["response"]["body"]) for i in lines}
        return sdk.batches.list().data[-1].created_at, replies


@pytest.mark.parametrize("api", APIS)
async def test_a_batch_is_sent_and_read_as_the_sdk_does_it(server, api):
    script = [*REPLIES, Error(400, "Bad prompt."), Reply("Yes")]
    server.respond = lambda request: script[request.number % len(script)]
    server.batches.expire_share = server.batches.fail_share = 1 / 8
    endpoint, ids = makers_endpoint(api, server.url), [f"call-{n}" for n in range(8)]
    body = wire_for(endpoint).encode(endpoint, model_of(), Question(PROMPT, 2000))

    (listed,), ours = await our_batch(endpoint, body, ids)
    created_at, theirs = sdk_batch(api, server, ids)

    first, second = server.batches.created
    assert (first.protocol, first.bodies) == (second.protocol, second.bodies)
    assert astuple(listed) == (first.id, created_at, first.file_id, 8)
    assert {i: as_read_by_us(o) for i, o in ours.items() if isinstance(o, Completion)} == {
        i: as_read_by_sdk(reply) for i, reply in theirs.items()
    }
    assert {i: (o.kind, o.maybe_billed) for i, o in ours.items() if isinstance(o, Fault)} == {
        "call-7": ("retry", False),
        "call-6": ("retry", False),
        "call-1": ("rejected", False),
    }
