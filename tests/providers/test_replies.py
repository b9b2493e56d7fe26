"""Reading replies, streams and batch files: each provider's quirks, and damage of any kind."""

from copy import deepcopy
from dataclasses import astuple
from math import log

import orjson
import pytest

from causalsweep.providers.batches import batch_wire_for
from causalsweep.providers.payloads import parse
from causalsweep.providers.types import BatchState, Fault, Usage
from causalsweep.providers.wire import wire_for
from tests.support.provider_calls import APIS, endpoint_of, makers_endpoint
from tests.support.server_protocols import error_event, reply_events, reply_payload
from tests.support.server_script import Error, Reply, Request

REPLY = Reply("Ja, Zürich 🌧 causes it.", reasoning="Hm.", logprobs={"Ja": -0.1, "No": -2.4})
WRONG_VALUES = (None, True, -1, 1.5, 1e300, "", "text", [], [None], [{}], {}, {"type": []})


def request_in(api):
    body = {"model": "m", "top_logprobs": 20, "stream_options": {"include_usage": True}}
    return Request("Q", body, {}, api, 0, "/")


def decode(endpoint, payload):
    return wire_for(endpoint).decode(endpoint, payload)


def chat(name="vllm", finish="stop", usage=None, **message):
    choice = {"message": {"content": "Yes"} | message, "finish_reason": finish}
    return decode(endpoint_of(name), {"choices": [choice], "usage": usage})


def read(api, chunks):
    endpoint = makers_endpoint(api)
    reader = wire_for(endpoint).stream_reader(endpoint)
    for chunk in chunks:
        reader.feed(chunk)
    return reader.finish()


@pytest.mark.parametrize(
    ("message", "text", "reasoning"),
    [
        ({"reasoning": "Hm."}, "Yes", "Hm."),
        ({"reasoning_content": "Hm."}, "Yes", "Hm."),
        ({"content": "\n<think>\nNo?\n</think>\n\nYes"}, "Yes", "No?"),
        ({"content": "No?</think>Yes"}, "Yes", "No?"),
        ({"content": "<think>No? Or"}, "", "No? Or"),
        ({"content": "Yes, <think>x</think>"}, "Yes, <think>x</think>", None),
        ({"content": [{"type": "thinking"}, {"type": "text", "text": "Yes"}]}, "Yes", None),
        ({"content": None}, "", None),
    ],
)
def test_reasoning_is_kept_apart_from_the_answer(message, text, reasoning):
    completion = chat(**message)
    assert (completion.text, completion.reasoning, completion.finish) == (text, reasoning, "ok")


def test_finish_reasons():
    for reason in ("repetition", "MAX_TOKENS", "Length", "max_output_tokens", "incomplete"):
        assert chat(finish=reason).finish == "truncated"
    assert (
        chat(finish=None, usage={"prompt_tokens": 0, "completion_tokens": 0}).finish == "truncated"
    )
    assert chat(finish=None).finish == "ok"
    assert chat(finish="SAFETY").finish == chat(finish="sensitive").finish == "refused"
    assert chat(finish="content_filter: SAFETY").finish == "refused"
    assert chat(content=None, refusal="I won't.").finish == "refused"
    filtered = {"choices": [{"finish_reason": "content_filter"}], "usage": {"prompt_tokens": 4}}
    assert decode(endpoint_of("gemini"), filtered).usage == Usage(4)
    refusal = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    assert decode(makers_endpoint("responses"), {"output": [refusal]}).finish == "refused"


@pytest.mark.parametrize(
    ("api", "payload"),
    [
        *[
            ("openai", {"choices": [{"message": {"content": "Y"}, "finish_reason": reason}]})
            for reason in ("insufficient_system_resource", "abort", "network_error", "cancelled")
        ],
        ("openai", {"error": {"code": 502, "message": "Upstream failed"}}),
        ("openai", {"choices": [{"message": {"content": "Y"}, "error": {"message": "Lost"}}]}),
        ("openai", {"choices": [{"message": {"content": 0}}]}),
        ("openai", {"choices": []}),
        ("responses", {"status": "failed", "output": [], "error": {"code": "server_error"}}),
        ("responses", {"status": "in_progress", "output": []}),
        ("anthropic", {"content": [], "stop_reason": "schema_enforcement_failed"}),
        *[(api, {}) for api in APIS],
    ],
)
def test_a_broken_reply_is_tried_again(api, payload):
    with pytest.raises(Fault) as raised:
        decode(makers_endpoint(api), payload)
    assert (raised.value.kind, raised.value.maybe_billed) == ("retry", True)


def test_usage_arithmetic():
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    assert chat("gemini", usage=usage).usage == Usage(10, 105, 100)
    assert chat("ollama", usage=usage).usage == Usage(10, 5)
    assert chat("deepseek", usage=usage | {"prompt_cache_hit_tokens": 8}).usage == Usage(
        10, 5, None, 8
    )
    assert chat("gemini", usage=usage).raw == {"usage": usage, "finish_reason": "stop"}
    assert chat().usage == Usage()


@pytest.mark.parametrize(("completion", "total"), [(5, 115), (105, 115), (105, None)])
def test_reasoning_is_counted_once_whether_or_not_the_server_includes_it(completion, total):
    usage = {"prompt_tokens": 10, "completion_tokens": completion, "total_tokens": total}
    usage["completion_tokens_details"] = {"reasoning_tokens": 100}
    assert chat(usage=usage).usage == Usage(10, 105, 100)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(("read_tokens", "expected"), [(0, (None, None)), (7, (7, 0))])
def test_usage_of_all_zeros_is_unknown_and_not_free(api, read_tokens, expected):
    payload = reply_payload(request_in(api), Reply("", input_tokens=read_tokens, output_tokens=0))
    assert astuple(decode(makers_endpoint(api), payload).usage)[:2] == expected


def test_only_openrouters_cost_is_trusted_to_be_dollars():
    own_key = {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}
    assert chat("openrouter", usage={"cost": 0.25}).cost_usd == 0.25
    assert chat("openrouter", usage=own_key).cost_usd == 5.25
    assert chat("openrouter", usage={"cost": None}).cost_usd is None
    assert chat("vllm", usage={"cost": 0.25}).cost_usd is None
    responses = endpoint_of("openrouter", api="responses")
    assert decode(responses, {"output": [], "usage": {"cost": 0.25}}).cost_usd == 0.25


@pytest.mark.parametrize("api", ["openai", "responses"])
def test_logprobs_are_read(api):
    assert read(api, reply_events(request_in(api), REPLY)).logprobs == REPLY.logprobs


def test_what_strict_json_forbids_does_not_cost_a_reply():
    top = b'{"token":"Y","logprob":%a},' % log(0.25) * 2 + b'{"token":"N","logprob":-Infinity}'
    body = b'{"choices":[{"message":{"content":"Y\\ud83d\xff"},"logprobs":{"content":[{"top_logprobs":[%b]}]}}]}'  # noqa: E501
    completion = decode(endpoint_of("vllm"), parse(body % top))
    assert completion.text == "Y?\ufffd"
    assert completion.logprobs == {"Y": pytest.approx(log(0.5))}


@pytest.mark.parametrize("body", [b"", b"\n \n", b"null", b"[]", b'{"a":', b"[" * 100_000])
def test_a_body_that_is_no_object_is_a_fault(body):
    with pytest.raises(Fault, match=r"blank|not a JSON object"):
        parse(body)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("api", APIS)
def test_a_stream_reads_as_the_whole_reply_however_it_is_cut(api, line_end):
    events = reply_events(request_in(api), REPLY)
    stream = b": keep-alive\n\n".join([b"", *events]).replace(b"\n", line_end)
    whole = decode(makers_endpoint(api), reply_payload(request_in(api), REPLY))
    for size in (1, 7, len(stream)):
        assert read(api, [stream[i : i + size] for i in range(0, len(stream), size)]) == whole


@pytest.mark.parametrize("api", APIS)
def test_a_stream_that_stops_early_is_never_a_reply(api):
    events = reply_events(request_in(api), REPLY)
    stream = b"".join(events[:-2] if api == "openai" else events).rstrip()
    for end in [*range(0, len(stream), 23), len(stream) - 1]:
        with pytest.raises(Fault):
            read(api, [stream[:end]])


def test_a_chat_stream_is_whole_with_a_finish_reason_or_done():
    *text, finish, usage, done = reply_events(request_in("openai"), REPLY)
    for ending in ([finish, usage], [usage, done], [done], [finish, usage[:40]]):
        assert read("openai", [*text, *ending]).text == REPLY.text
    with pytest.raises(Fault, match="ended before"):
        read("openai", [done])


def chunks(*events):
    return [b"data: %b\n\n" % orjson.dumps(event) for event in events]


def test_content_may_be_a_list_with_thinking_parts():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]
    parts.append({"type": "text", "text": "No"})
    streamed = read(
        "openai", chunks({"choices": [{"delta": {"content": parts}, "finish_reason": "stop"}]})
    )
    for completion in (streamed, chat(content=parts)):
        assert (completion.text, completion.reasoning) == ("No", "Hm.")


def test_an_error_that_stands_for_a_reply_keeps_its_usage():
    usage = {"prompt_tokens": 4, "completion_tokens": 9, "cost": 0.5}
    cut = {"error": {"code": 400, "message": "Token limit reached"}, "usage": usage}
    completion = read("openai", chunks(cut))
    assert (completion.finish, completion.usage) == ("truncated", Usage(4, 9))
    choice = {"error": {"code": 502, "message": "DataInspectionFailed"}}
    completion = decode(endpoint_of("openrouter"), {"choices": [choice], "usage": usage})
    assert (completion.finish, completion.cost_usd) == ("refused", 0.5)
    assert not completion.is_provisional


def test_a_reply_that_claims_a_tool_call_and_holds_none_is_retried():
    item = {"type": "function_call", "name": "search"}
    for reading in (
        lambda: chat(content=None, tool_calls=[{"function": {"name": None}}]),
        lambda: chat(content="", finish="tool_calls"),
        lambda: decode(makers_endpoint("responses"), {"output": [item]}),
        lambda: decode(makers_endpoint("anthropic"), {"content": [], "stop_reason": "tool_use"}),
    ):
        with pytest.raises(Fault) as raised:
            reading()
        assert (raised.value.kind, raised.value.maybe_billed) == ("retry", True)
    assert chat(tool_calls=[]).text == "Yes"


@pytest.mark.parametrize("odd", [b"[" * 300 + b"]" * 300, b"9" * 5000, b"1e999"], ids=len)
@pytest.mark.parametrize("api", APIS)
def test_a_reply_can_be_stored_whatever_its_usage_holds(api, odd):
    payload = reply_payload(request_in(api), Reply('[ "{', input_tokens=3))
    payload["usage"]["extra"] = "ODD"
    completion = decode(makers_endpoint(api), parse(orjson.dumps(payload).replace(b'"ODD"', odd)))
    assert orjson.loads(orjson.dumps(completion))["text"] == '[ "{'
    assert completion.usage.input_tokens == 3


@pytest.mark.parametrize("api", APIS)
def test_the_first_token_is_the_first_text(api):
    endpoint = makers_endpoint(api)
    reader = wire_for(endpoint).stream_reader(endpoint)
    events = reply_events(request_in(api), Reply("Yes"))
    seen = [reader.feed(event) for event in events]
    assert seen == sorted(seen)
    assert seen.index(True) == next(i for i, event in enumerate(events) if b"Yes" in event)


@pytest.mark.parametrize("api", APIS)
def test_errors_in_a_stream_are_classified(api):
    begun = reply_events(request_in(api), REPLY)[:-1]
    with pytest.raises(Fault) as raised:
        read(api, [*begun, error_event(api, Error(429, "Out.", "insufficient_quota"))])
    assert (raised.value.kind, raised.value.maybe_billed) == ("stop_provider", True)
    assert read(api, [error_event(api, Error(400, "No.", "content_filter"))]).finish == "refused"


@pytest.mark.parametrize("api", APIS)
def test_a_server_may_ignore_the_request_for_a_stream(api):
    body = orjson.dumps(reply_payload(request_in(api), REPLY), option=orjson.OPT_INDENT_2)
    assert read(api, [body]).text == REPLY.text


def damaged(value):
    """Every copy of `value` with one field, at any depth, missing or wrong."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        without = deepcopy(value)
        del without[key]
        yield without
        for wrong in (*WRONG_VALUES, *damaged(value[key])):
            changed = value.copy()
            changed[key] = wrong
            yield changed


def is_sound(reading, *arguments):
    try:
        completion = reading(*arguments)
    except Fault:
        return True
    counts = astuple(completion.usage)
    texts = completion.text, completion.reasoning or "", completion.served_model or ""
    return all(type(text) is str for text in texts) and all(
        count is None or (type(count) is int and 0 <= count < 2**40) for count in counts
    )


@pytest.mark.parametrize("api", APIS)
def test_any_damage_gives_a_fault_or_a_well_typed_reply(api):
    endpoint, request = makers_endpoint(api), request_in(api)
    for payload in damaged(reply_payload(request, REPLY)):
        assert is_sound(decode, endpoint, payload), payload
    events = [sent.partition(b"data: ")[2] for sent in reply_events(request, Reply("Yes"))]
    for position, data in enumerate(events):
        for event in () if b"[DONE]" in data else damaged(orjson.loads(data)):
            stream = [*events[:position], orjson.dumps(event), *events[position + 1 :]]
            assert is_sound(read, api, [b"data: %b\n\n" % data for data in stream]), event


def test_a_batch_turned_down_says_why():
    endpoint = endpoint_of("openai")
    payload = {"id": "b", "status": "failed", "errors": {"data": [{"message": "Queue full."}]}}
    state = batch_wire_for(endpoint).state(payload)
    assert state == BatchState("b", True, (), "Queue full.")


def test_batch_results_are_fetched_only_from_the_endpoint():
    endpoint = endpoint_of("anthropic", base_url="http://127.0.0.1:9")
    payload = {"id": "b", "processing_status": "ended", "results_url": "http://127.0.0.1:7/r"}
    wire = batch_wire_for(endpoint)
    assert wire.state(payload).result_urls == ("http://127.0.0.1:9/v1/messages/batches/b/results",)
    with pytest.raises(Fault):
        wire.state(payload | {"id": "../../other"})


@pytest.mark.parametrize("api", APIS)
def test_a_damaged_batch_result_spoils_only_its_own_request(api):
    endpoint = makers_endpoint(api)
    wire = batch_wire_for(endpoint)
    item = {
        "response": {"status_code": 200, "body": {}},
        "result": {"type": "errored", "error": {}},
    }
    for line in damaged(item):
        custom_id, outcome = wire.result(orjson.dumps(line | {"custom_id": "a"}))
        assert (custom_id, type(outcome)) == ("a", Fault)
    with pytest.raises(Fault):
        wire.result(b'{"custom_id": "a", "res')
