"""What goes wrong between a request and its reply, through real sockets."""

import socket
from collections import Counter

import pytest

from tests.support.engine_runs import first, statuses, stored_records, trials, why_stopped
from tests.support.server import ModelServer
from tests.support.server_script import (
    BLANK_BODY,
    ERROR_IN_200,
    ERROR_MID_STREAM,
    HALF_BODY,
    HTML_PAGE,
    OVERSIZED,
    RESET,
    STALL,
    STALL_MID_BODY,
    TRICKLE,
    Error,
    Raw,
    Reply,
)
from tests.support.sweeps import faultless, manifest

pytestmark = pytest.mark.usefixtures("impatient")
CAP = {"max_tokens": 100}
PRICED = {**CAP, "price": {"input": 1, "output": 1}}


def with_second_provider(content, url):
    content["providers"]["other"] = {"base_url": url}
    content["models"].append({"provider": "other", "id": "other"})
    return content


def test_every_passing_fault_is_retried_and_none_is_stored(workspace, server, wire):
    faults = [Error(500), Error(529), RESET, HALF_BODY, HTML_PAGE, BLANK_BODY, ERROR_IN_200]
    faults += [ERROR_MID_STREAM, Raw(200, "<html>Sign in</html>"), Raw(200, {}), Error(408)]
    server.respond = first(*faults)
    results = workspace.run(manifest(server.url, provider=wire, model=CAP))
    assert trials(results)["exact"].to_list() == [True] * 6
    assert results.calls["attempts"].sum() == server.served == 6 + len(faults)
    assert len(stored_records(workspace)) == 6
    assert results.calls["first_token_s"].null_count() == (0 if wire["stream"] else 6)
    assert "HTTP 529" in (results.folder / "run.log").read_text()


@pytest.mark.parametrize("stream", [False, True])
def test_stalls_and_oversized_replies_are_retried(workspace, server, stream, monkeypatch):
    monkeypatch.setattr("causalsweep.engine.http.transport._MAX_STREAM_BYTES", 2**24)
    server.respond = first(STALL, STALL_MID_BODY, TRICKLE, OVERSIZED)
    provider = {"stream": stream, "idle_timeout_s": 0.3, "timeout_s": 0.8}
    results = workspace.run(manifest(server.url, provider=provider))
    assert statuses(results) == {"ok": 6}
    log = (results.folder / "run.log").read_text()
    assert "(idle_timeout_s = 0.3)" in log
    assert "(timeout_s = 0.8)" in log


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic"])
def test_a_whole_stream_is_kept_however_its_connection_ends(workspace, server, api):
    server.respond = lambda request: Reply(faultless(request), then_stall=True)
    provider = {"api": api, "stream": True, "idle_timeout_s": 0.3}
    results = workspace.run(manifest(server.url, provider=provider, model=CAP))
    assert trials(results)["exact"].to_list() == [True] * 6


def test_no_hidden_timeout_resends_a_long_generation_for_ever(workspace, server):
    server.respond = lambda request: (
        STALL if request.prompt == server.prompts[0] else faultless(request)
    )
    provider = {"timeout_s": 0.4, "max_attempts": 2}
    results = workspace.run(manifest(server.url, provider=provider, model=PRICED))
    assert statuses(results) == {"ok": 5, "failed": 1}
    assert server.prompts.count(server.prompts[0]) == 2
    assert results.provenance["maybe_billed_usd"] > 2 * 100 / 1e6


def test_timeouts_and_latency_leave_out_queueing(workspace, server):
    server.latency = 0.05
    provider = {"concurrency": 1, "timeout_s": 1, "max_attempts": 1}
    results = workspace.run(manifest(server.url, provider=provider, adjustment={"cases": 24}))
    assert statuses(results) == {"ok": 24}
    assert results.calls["wait_s"].max() > 1 > results.calls["latency_s"].max()


def test_an_error_inside_http_200_is_not_cached_and_a_rerun_tries_again(workspace, server):
    content = manifest(server.url, provider={"max_attempts": 1})
    server.respond = first(ERROR_IN_200)
    assert statuses(workspace.run(content)) == {"ok": 5, "failed": 1}
    assert len(stored_records(workspace)) == 5
    assert statuses(workspace.run(content)) == {"ok": 6}
    assert server.served == 7


def test_a_rejected_prompt_fails_alone_and_is_not_retried(workspace, server):
    server.respond = first(Error(400, "The prompt is odd."))
    results = workspace.run(manifest(server.url))
    assert statuses(results) == {"ok": 5, "failed": 1}
    assert "is odd" in trials(results)["error"].drop_nulls().item()
    assert server.served == 6


def test_429s_use_up_no_retries(workspace, server):
    server.respond = first(*[Error(429, "Slow down.", headers={"Retry-After": "0"})] * 9)
    results = workspace.run(manifest(server.url, provider={"max_attempts": 1}))
    assert statuses(results) == {"ok": 6}
    assert results.calls["throttled"].sum() == 9


def test_429s_slow_one_provider_while_another_goes_on(workspace, server):
    with ModelServer(faultless) as other:
        server.respond = lambda request: faultless(request) if other.served == 80 else Error(429)
        content = manifest(server.url, adjustment={"cases": 80})
        assert workspace.run(with_second_provider(content, other.url)).complete


def test_a_spent_quota_stops_that_provider_and_says_what_to_do(workspace, server):
    server.respond = lambda _: Error(429, "You exceeded your quota.", "insufficient_quota")
    content = manifest(server.url, provider={"concurrency": 2}, adjustment={"cases": 20})
    content["models"].append({"provider": "lab", "id": "sibling"})
    with ModelServer(faultless) as other:
        results = workspace.run(with_second_provider(content, other.url))
    assert Counter(trials(results)["model"]) == {"other": 20}
    assert "Add credit" in why_stopped(results)
    assert server.served <= 2


def test_a_bad_key_stops_the_provider_without_failing_trials(workspace, server):
    server.respond = lambda _: Error(401, "Incorrect API key.")
    results = workspace.run(manifest(server.url, provider={"concurrency": 1}))
    assert "api_key_env" in why_stopped(results)
    assert (server.served, statuses(results)) == (1, {})


def test_an_unknown_model_stops_alone(workspace, server):
    missing = Error(404, "The model does not exist.", "model_not_found")
    server.respond = lambda request: faultless(request) if request.body["model"] == "m" else missing
    content = manifest(server.url)
    content["models"].append({"provider": "lab", "id": "typo"})
    results = workspace.run(content)
    assert Counter(trials(results)["model"]) == {"m": 6}
    assert "Model typo is stopped" in why_stopped(results)


@pytest.mark.parametrize("status", [403, 404])
def test_a_gateways_page_stops_only_a_model_that_never_answered(workspace, server, status):
    page = Raw(status, "<html><title>Tunnel offline</title></html>", {"Content-Type": "text/html"})
    server.respond = lambda request: page if request.number in (0, 3, 4) else faultless(request)
    content = manifest(server.url, provider={"concurrency": 1})
    assert "Tunnel offline" in why_stopped(workspace.run(content))
    assert statuses(workspace.run(content)) == {"ok": 6}
    assert server.served == 9


def test_a_server_that_is_not_there_is_reported_by_address(workspace, monkeypatch):
    monkeypatch.setattr("causalsweep.engine.calls.retrying._PATIENCE_IF_NEVER_REACHED_S", 0.05)
    with socket.socket() as bound_but_deaf:
        bound_but_deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound_but_deaf.getsockname()[1]}"
        results = workspace.run(manifest(f"http://{address}/v1"))
    assert address in why_stopped(results)
    assert "base_url" in why_stopped(results)
    assert statuses(results) == {}


def test_null_content_keeps_its_status_and_usage(workspace, server, wire):
    finishes = ["truncated", "refused"] * 3
    server.respond = first(*(Reply(None, finish, output_tokens=100) for finish in finishes))
    results = workspace.run(manifest(server.url, provider=wire, model=CAP))
    assert statuses(results) == {"truncated": 3, "refused": 3}
    assert results.calls["output_tokens"].to_list() == [100] * 6


def test_cut_off_reasoning_is_never_read_as_the_answer(workspace, server):
    server.respond = lambda request: Reply(faultless(request), "truncated")
    results = workspace.run(manifest(server.url, model=CAP))
    assert statuses(results) == {"truncated": 6}
    assert not trials(results)["exact"].any()


def test_latex_around_the_answer_is_read_through_and_nonsense_counts_apart(workspace, server):
    server.respond = lambda _: r"**Answer:** $\boxed{\{X_{1}, X_{2}\}}$"
    read = trials(workspace.run(manifest(server.url)))
    assert read["predicted"].to_list() == [["X1", "X2"]] * 6
    server.respond = lambda _: "I don't know."
    assert statuses(workspace.run(manifest(server.url, model={"id": "b"}))) == {"unparsed": 6}


def test_whole_names_are_matched_so_x10_is_not_x1(workspace, server):
    server.respond = lambda _: "Answer: {X10}"
    results = workspace.run(manifest(server.url, adjustment={"sizes": [12]}))
    assert trials(results)["predicted"].to_list() == [["X10"]] * 6
