"""Kills, signals and reruns: no stored reply is bought twice."""

import resource
import signal
from collections import Counter

import pytest

from tests.support.engine_runs import RUN, Held, stalls_after, statuses, trials, why_stopped
from tests.support.sweeps import faultless, manifest, wait_until

CHAINS = {"strategies": ["multi_step"], "cases": 12}


def log_of(workspace):
    return (workspace.folder / "results" / "test" / "run.log").read_text()


def test_a_killed_run_resumes_mid_chain_and_repeats_only_calls_in_flight(workspace, server):
    workspace.write(manifest(server.url, provider={"concurrency": 3}, adjustment=CHAINS))
    for seed, served in enumerate((7, 22)):
        server.respond = stalls_after(served)
        with workspace.start(*RUN, env={"PYTHONHASHSEED": str(seed)}) as process:
            try:
                wait_until(lambda served=served: server.served > served)
            finally:
                process.kill()
    server.respond = faultless
    assert workspace.cli(*RUN, env={"PYTHONHASHSEED": "2"}).returncode == 0
    results = workspace.load()
    assert trials(results)["exact"].to_list() == [True] * 12
    assert server.served <= len(set(server.prompts)) + 2 * 3

    served = server.served
    rerun = workspace.cli(*RUN, "--results", "afresh", env={"PYTHONHASHSEED": "3"})
    assert (rerun.returncode, server.served) == (0, served)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_waits_for_calls_in_flight_and_does_not_report_success(workspace, server, number):
    server.respond = held = Held()
    workspace.write(manifest(server.url, provider={"concurrency": 2}))
    with workspace.start(*RUN) as process:
        try:
            wait_until(lambda: server.served == 2)
            process.send_signal(number)
            wait_until(lambda: "Interrupted" in log_of(workspace))
            held.released = True
            process.communicate(timeout=60)
        finally:
            process.kill()
    results = workspace.load()
    assert process.returncode == 128 + number
    assert (server.served, statuses(results)) == (2, {"ok": 2})
    assert "Interrupted" in why_stopped(results)


def test_a_second_ctrl_c_aborts(workspace, server):
    server.respond = stalls_after(2)
    workspace.write(manifest(server.url, provider={"concurrency": 2}))
    with workspace.start(*RUN) as process:
        try:
            wait_until(lambda: server.served == 4)
            process.send_signal(signal.SIGINT)
            wait_until(lambda: "Interrupted" in log_of(workspace))
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert statuses(workspace.load()) == {"ok": 2}


def test_a_new_temperature_buys_new_answers_and_the_old_ones_stay(workspace, server):
    for temperature, served in ((0, 6), (0.7, 12), (0, 12)):
        assert workspace.run(manifest(server.url, model={"temperature": temperature})).complete
        assert server.served == served


def test_going_from_five_repeats_to_eight_buys_exactly_three(workspace, server):
    for repeats in (5, 8):
        workspace.run(manifest(server.url, repeats=repeats))
        assert set(Counter(server.prompts).values()) == {repeats}


def test_more_cases_and_models_buy_only_what_is_new(workspace, server):
    workspace.run(manifest(server.url))
    content = manifest(server.url, adjustment={"cases": 10})
    content["models"].insert(0, {"provider": "lab", "id": "new"})
    assert statuses(workspace.run(content)) == {"ok": 20}
    assert server.served == 20


def test_delivery_limits_and_labels_buy_nothing(workspace, server):
    before = workspace.run(manifest(server.url)).calls.sort("trial")
    provider = {"stream": True, "concurrency": 2, "timeout_s": 9, "requests_per_minute": 1}
    after = workspace.run(manifest(server.url, provider=provider, model={"name": "renamed"}))
    assert server.served == 6
    assert after.calls["cached"].all()
    assert after.calls.sort("trial")["latency_s"].equals(before["latency_s"])


def test_identical_calls_in_flight_are_joined(workspace, server):
    server.latency = 0.05
    content = manifest(server.url)
    content["models"].append({"provider": "lab", "id": "m", "name": "twin"})
    results = workspace.run(content)
    assert statuses(results) == {"ok": 12}
    assert server.served == results.calls["paid"].sum() == 6


def test_offline_makes_no_call(workspace, server):
    workspace.run(manifest(server.url), limit=4)
    assert statuses(workspace.run(manifest(server.url), offline=True)) == {"ok": 4, "failed": 2}
    assert server.served == 4


def test_concurrency_does_not_stop_at_100(workspace, server):
    held = Held()

    def respond(request):
        held.released |= server.in_flight == 150
        return held(request)

    server.respond = respond
    provider = {"concurrency": 150, "timeout_s": 30, "max_attempts": 1}
    assert workspace.run(manifest(server.url, provider=provider, repeats=30)).complete
    assert server.peak_concurrency == 150


@pytest.mark.parametrize("hard", [128, 1024])
def test_file_descriptors_do_not_run_out(workspace, server, hard):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard))

    server.latency = 0.3
    workspace.write(manifest(server.url, provider={"concurrency": 200}, repeats=35))
    done = workspace.cli(*RUN, preexec_fn=few_files)
    assert done.returncode == 0
    assert ("concurrency is lowered from 200 to 32" in done.stderr) == (hard == 128)
    assert workspace.load().calls["attempts"].max() == 1


def test_a_large_run_holds_only_the_trials_in_hand(workspace, server):
    server.respond = stalls_after(50)
    huge = {"sizes": [12], "cases": 1_000_000}
    workspace.write(manifest(server.url, provider={"concurrency": 4}, adjustment=huge, repeats=100))

    def small_heap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    with workspace.start(*RUN, preexec_fn=small_heap) as process:
        try:
            wait_until(lambda: server.served == 54 or process.poll() is not None)
            assert process.poll() is None
        finally:
            process.kill()
