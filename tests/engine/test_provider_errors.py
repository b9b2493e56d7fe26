"""How far a provider's error reaches, and which replies are asked for again."""

import os
import signal
import time

import pytest

from causalsweep.engine.http import session
from tests.support.commands import command
from tests.support.engine_runs import RUN, Held, first, statuses, why_stopped
from tests.support.server_script import Error, Raw, Reply
from tests.support.sweeps import faultless, manifest, wait_until

pytestmark = pytest.mark.usefixtures("impatient")
FLAGGED = Error(400, "Invalid prompt: your prompt was flagged.", "invalid_prompt")
CUT_OFF = Error(400, "Could not finish the message because max_tokens was reached.")


def test_a_flagged_prompt_is_sent_again(workspace, server):
    server.respond = first(FLAGGED, FLAGGED)
    assert statuses(workspace.run(manifest(server.url))) == {"ok": 6}


@pytest.mark.slow
@pytest.mark.parametrize("provider", [{}, {"batch": True, "batch_poll_s": 0.01}])
def test_a_refusal_that_came_as_an_error_holds_only_until_the_next_run(workspace, server, provider):
    content = manifest(server.url, provider=provider)
    server.respond = lambda _: FLAGGED
    assert statuses(workspace.run(content)) == {"refused": 6}
    assert len(server.prompts) == (6 if provider else 18)
    assert command(workspace.folder, "plan", "test.toml", "--json").json["cached"] == 0
    server.respond = faultless
    elsewhere = workspace.folder / "elsewhere"
    assert statuses(workspace.run(content, offline=True, results=elsewhere)) == {"refused": 6}
    assert statuses(workspace.run(content, offline=True)) == {"refused": 6}
    assert statuses(workspace.run(content)) == {"ok": 6}
    assert statuses(workspace.run(content, offline=True, results=elsewhere / "2")) == {"ok": 6}


def test_a_models_own_refusal_is_kept_until_it_is_pruned(workspace, server):
    server.respond = first(Reply("No.", "refused"), Reply("So", "truncated"))
    for _ in range(2):
        assert statuses(workspace.run(manifest(server.url)))["refused"] == 1
    assert command(workspace.folder, "cache", "prune", "--outcome", "refused", "--yes").status == 0
    assert statuses(workspace.run(manifest(server.url))) == {"ok": 5, "truncated": 1}
    assert server.served == 7


def test_a_cut_off_sent_as_an_error_climbs_the_ladder(workspace, server):
    server.respond = lambda request: CUT_OFF if request.max_tokens < 200 else faultless(request)
    results = workspace.run(manifest(server.url, model={"max_tokens": [100, 200]}))
    assert statuses(results) == {"ok": 6}


def test_the_cap_and_alternatives_of_logprobs_can_be_set(workspace, server):
    server.respond = lambda request: CUT_OFF if request.max_tokens < 4 else "Yes"
    content = manifest(server.url) | {"adjustment": None}
    strategies = [{"name": "pairwise", "logprobs": True}]
    content["discovery"] = {"strategies": strategies, "sizes": [3], "cases": 1, "metadata": "L3"}
    assert "logprobs_max_tokens" in why_stopped(workspace.run(content))
    server.respond = lambda request: "Yes" if request.body["top_logprobs"] == 5 else Error(400)
    content["models"][0] |= {"logprobs_max_tokens": 4, "top_logprobs": 5}
    assert workspace.run(content).complete
    content["models"][0]["top_logprobs"] = 6
    assert not workspace.run(content).complete


def test_a_403_about_one_prompt_fails_only_its_trial(workspace, server):
    server.respond = first(Error(403, "Not permitted."))
    assert statuses(workspace.run(manifest(server.url))) == {"ok": 5, "failed": 1}


def test_a_403_for_every_prompt_stops_only_its_model(workspace, server):
    server.respond = lambda r: faultless(r) if r.body["model"] == "m" else Error(403, "No.")
    content = manifest(server.url, provider={"concurrency": 1}, adjustment={"cases": 12})
    content["models"].append({"provider": "lab", "id": "barred"})
    results = workspace.run(content)
    assert statuses(results) == {"ok": 12, "failed": 7}
    assert "Model barred is stopped" in why_stopped(results)


def test_a_stream_that_lacks_its_hosts_usual_ending_is_sent_again(workspace, server):
    half = 'data: {"choices":[{"delta":{"content":"So"}}]}\n\ndata: [DONE]\n\n'
    broken = Raw(200, half, {"Content-Type": "text/event-stream"})
    server.respond = lambda request: broken if request.number == 2 else faultless(request)
    content = manifest(server.url, provider={"stream": True, "concurrency": 1})
    assert statuses(workspace.run(content)) == {"ok": 6}


@pytest.mark.parametrize("exported", [False, True])
def test_a_key_that_changes_in_dot_env_is_used_after_a_401(
    workspace, allowed, server, monkeypatch, exported
):
    old, new, path = "old-key-0123456789", "new-key-0123456789", workspace.folder / ".env"
    path.write_text(f"LAB_KEY={old}")
    if exported:
        monkeypatch.setenv("LAB_KEY", old)

    def respond(request):
        if request.number == 2:
            path.write_text(f"LAB_KEY={new}")
        if request.number >= 2 and new not in request.headers["Authorization"]:
            return Error(401, "Expired.")
        return f"{request.headers['Authorization']} {old}\n{faultless(request)}"

    server.respond = respond
    results = workspace.run(manifest(server.url, provider={"api_key_env": "LAB_KEY"}))
    assert statuses(results) == {"ok": 6}
    assert "-key-" not in command(workspace.folder, "show", "test", 5, "--json").out


async def test_the_clock_leaves_out_a_pause(monkeypatch):
    clock, real = session.AwakeClock(), time.perf_counter
    before = clock.now()
    monkeypatch.setattr(time, "perf_counter", lambda: real() + 60)
    assert clock.now() == pytest.approx(before)
    clock.close()


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs SIGSTOP")
def test_a_stopped_process_counts_neither_latency_nor_a_timeout(workspace, server):
    server.respond = held = Held()
    workspace.write(manifest(server.url, provider={"timeout_s": 2, "idle_timeout_s": 2}))
    with workspace.start(*RUN) as process:
        wait_until(lambda: len(server.prompts) == 6)
        process.send_signal(signal.SIGSTOP)
        try:
            held.released = True
            time.sleep(2.5)
        finally:
            process.send_signal(signal.SIGCONT)
        process.communicate(timeout=60)
    assert len(server.prompts) == 6
    assert workspace.load().calls["latency_s"].max() < 2
