"""Sweeps on real Dask worker processes."""

import asyncio
import signal
import socket
import sqlite3
import time
from collections import Counter
from contextlib import closing

import pytest
from polars.testing import assert_frame_equal

import causalsweep as cs
from causalsweep.sweep.execution.keys import allow
from causalsweep.task_api.catalog import BUILT_IN
from tests.support.cluster import KEY, started_cluster
from tests.support.commands import by_models, command
from tests.support.every_task import TABLES, own_tasks, responder
from tests.support.server_script import STALL, Error, Reply
from tests.support.stopping import contest, stops
from tests.support.sweeps import Workspace, faultless, manifest, wait_until
from tests.tasks.test_judge import asked, judged, right_rows

CHAINS = {"strategies": ["simple", "multi_step"], "cases": 40}
FEW_CHAINS = CHAINS | {"cases": 12}  # 24 trials, and 48 calls
SHORT_OF_CASES = """
import causalsweep as cs

def make(rng):
    if (drawn := rng.random()) < 0.01:
        raise cs.InputError("there is no new case.")
    return cs.TextCase(f"Say {drawn}", "yes")

TASK = cs.Task(
    name="short",
    series=lambda settings, context: [context.cases(500, make)],
    score=lambda case, outcome, settings: {"right": True},
    metrics=[cs.Metric("right")],
)
"""

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    with started_cluster(tmp_path_factory.mktemp("workers")) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    running_cluster.settle(2)
    return running_cluster


@pytest.fixture
def alone(workspace):
    """For the same sweep on one machine, with a cache of its own."""
    (workspace.folder / "alone").mkdir()
    return Workspace(workspace.folder / "alone")


def assert_same_tables(ours, theirs, tasks=("adjustment",)):
    for task in tasks:
        assert_frame_equal(getattr(ours, task), getattr(theirs, task))
        assert_frame_equal(ours.table(task), theirs.table(task))


def test_an_adaptive_cluster_grows_from_none_and_shrinks(workspace, alone, server, running_cluster):
    cluster = running_cluster
    cluster.settle(0)

    async def respond(request):
        while len({workers[-1] for workers in list(cluster.tasks.placed.values())}) < 2:
            await asyncio.sleep(0.02)  # the first worker alone is too slow
        return faultless(request)

    server.respond, server.latency = respond, 0.05
    content = manifest(server.url, provider={"concurrency": 8}, adjustment=CHAINS)
    adaptive = cluster.local.adapt(minimum=0, maximum=2, interval="100ms", target_duration="200ms")
    try:
        results = workspace.run(content, scheduler=cluster.address)
        wait_until(lambda: not cluster.workers and not cluster.local.workers)
    finally:
        adaptive.stop()
    assert "has no workers" in (results.folder / "run.log").read_text()
    assert len(set(cluster.tasks.finished.values())) == 2
    assert server.served == 160
    server.latency = 0
    assert_same_tables(results, alone.run(content))


def test_every_kind_of_task_gives_the_tables_of_one_machine(workspace, alone, server, cluster):
    def run(place, **options):
        tables = {task: TABLES[task] for task in BUILT_IN}
        return place.run(manifest(server.url, tasks=own_tasks(place.folder)) | tables, **options)

    server.respond, tasks = responder(), (*BUILT_IN, "chains", "sums")
    ours = run(workspace, scheduler=cluster.address)
    assert ours.complete
    assert all(by_models(getattr(ours, task)).height for task in tasks)
    assert_same_tables(ours, run(alone), tasks)


def test_a_sweep_stops_early_at_the_same_case(workspace, alone, server, cluster):
    ours = workspace.run(contest(server, workspace.folder), scheduler=cluster.address)
    calls = server.served
    theirs = alone.run(contest(server, alone.folder))
    assert stops(ours) == stops(theirs) != []
    assert calls == server.served - calls < 3 * 120
    assert_same_tables(ours, theirs)


def test_a_lost_worker_costs_its_share_of_the_concurrency(workspace, alone, server, cluster):
    killed = []

    async def respond(request):
        if request.number == 47:  # every slot of both workers is taken
            killed.append(cluster.kill_worker())
        while request.number >= 40 and not killed:
            await asyncio.sleep(0.01)
        return Reply(faultless(request), input_tokens=0, output_tokens=80)

    server.respond = respond
    model = {"max_tokens": 100, "price": {"input": 0, "output": 1000}}
    content = manifest(server.url, provider={"concurrency": 8}, model=model, adjustment=CHAINS)
    results = workspace.run({**content, "budget_usd": 1000}, scheduler=cluster.address)
    assert "is lost" in (results.folder / "run.log").read_text()
    assert len(server.requests) == 160 + 4
    usual_share = (1.1 * 160 * 0.08 + 0.10) / (161 * 0.10)
    assert results.provenance["maybe_billed_usd"] == pytest.approx(4 * 0.10 * usual_share)
    assert any(killed[0] in cluster.tasks.placed[task] for task in cluster.tasks.finished)
    assert_same_tables(results, alone.run(content))


def test_a_model_that_hangs_holds_up_no_other(workspace, server, cluster):
    asked = Counter()

    async def respond(request):
        asked[request.body["model"]] += 1
        while request.body["model"] == "slow" and asked["m"] < 40:
            await asyncio.sleep(0.01)
        return faultless(request)

    server.respond, content = respond, manifest(server.url, adjustment={"cases": 40})
    content["models"].append({"provider": "lab", "id": "slow", "concurrency": 4})
    assert workspace.run(content, scheduler=cluster.address).complete


def test_no_more_workers_are_used_than_calls_are_allowed(workspace, server, cluster):
    content = manifest(server.url, provider={"concurrency": 1})
    assert workspace.run(content, scheduler=cluster.address).complete
    assert (server.peak_concurrency, len(set(cluster.tasks.finished.values()))) == (1, 1)


def test_a_run_moves_between_one_machine_and_a_cluster(workspace, server, cluster):
    content = manifest(server.url, adjustment=FEW_CHAINS)
    workspace.run(content, limit=7)
    workspace.run(content, limit=18, scheduler=cluster.address)
    results = workspace.run(content)
    assert results.complete
    assert server.served == len(set(server.prompts)) == 48
    renamed = workspace.run({**content, "name": "again"}, scheduler=cluster.address)
    assert server.served == 48
    assert_same_tables(results, renamed)


def test_a_killed_driver_loses_only_calls_in_flight(workspace, server, cluster):
    content = manifest(server.url, provider={"concurrency": 6}, adjustment=FEW_CHAINS)
    server.latency = 0.2
    with workspace.start("run", workspace.write(content), "--scheduler", cluster.address) as driver:
        wait_until(lambda: server.served >= 12)
        driver.kill()
    server.latency = 0
    assert workspace.run(content, scheduler=cluster.address).complete
    assert server.served <= 48 + 6


def test_an_interrupted_driver_drains_its_workers(workspace, server, cluster):
    content = manifest(server.url, provider={"concurrency": 6}, adjustment=CHAINS)
    server.latency = 0.2
    with workspace.start("run", workspace.write(content), "--scheduler", cluster.address) as driver:
        wait_until(lambda: server.served >= 12)
        driver.send_signal(signal.SIGTERM)
        driver.communicate()
    assert driver.returncode == 143
    server.latency = 0
    assert workspace.run(content).complete
    assert server.served == 160


def test_limits_hold_for_the_whole_cluster(workspace, server, cluster):
    arrivals = []

    def respond(request):
        arrivals.append(time.monotonic())
        return faultless(request)

    server.respond, server.latency = respond, 0.3
    provider = {"concurrency": 5, "requests_per_minute": 600}
    content = manifest(server.url, provider=provider, adjustment={"cases": 30})
    assert workspace.run(content, scheduler=cluster.address).complete
    assert server.peak_concurrency <= 5
    assert len(arrivals) <= 10 * (arrivals[-1] - arrivals[0]) + 6


def test_the_budget_holds_for_the_whole_cluster(workspace, server, cluster):
    server.respond = lambda request: Reply(faultless(request), input_tokens=0, output_tokens=80)
    model = {"max_tokens": 100, "price": {"input": 0, "output": 1000}}
    content = manifest(server.url, model=model, adjustment={"cases": 60}, budget_usd=2.0)
    results = workspace.run(content, scheduler=cluster.address)
    assert "budget" in " ".join(results.provenance["stopped"])
    assert server.served == 24  # a 25th could have cost $0.10, with $0.08 left
    assert results.provenance["spent_usd"] == pytest.approx(24 * 0.08)
    assert results.provenance["maybe_billed_usd"] == 0


def test_a_small_budget_finishes_the_chains_that_workers_begin(workspace, server, cluster):
    server.respond = lambda request: Reply(faultless(request), input_tokens=0, output_tokens=80)
    model = {"max_tokens": 100, "price": {"input": 0, "output": 1000}}
    chains = {"strategies": ["multi_step"], "cases": 60}
    content = manifest(server.url, model=model, adjustment=chains, budget_usd=1.5)
    results = workspace.run(content, scheduler=cluster.address)
    assert results.provenance["trials"]["done"] == 6  # at $0.24 each


def test_two_workers_never_buy_the_same_reply(workspace, server, cluster):
    server.latency = 0.1
    content = manifest(server.url, adjustment={"cases": 30})
    content["models"] = [{"provider": "lab", "id": "m", "name": name} for name in "abc"]
    assert workspace.run(content, scheduler=cluster.address).complete
    assert set(Counter(server.prompts).values()) == {1}


def test_a_worker_can_join_mid_run(workspace, server, cluster):
    cluster.settle(1)
    log = workspace.folder / "results/test/run.log"

    async def respond(request):
        if not request.number:
            cluster.local.scale(2)
        while log.read_text().count("joins") < 2:
            await asyncio.sleep(0.05)
        return faultless(request)

    server.respond = respond
    content = manifest(server.url, provider={"concurrency": 4}, adjustment=FEW_CHAINS)
    assert workspace.run(content, scheduler=cluster.address).complete
    assert server.served == 48


def test_workers_use_their_own_keys_and_the_users_own_code(workspace, server, cluster):
    (workspace.folder / "mine.py").write_text(
        "async def mine(case, ask):\n    return await ask(case.render('adjustment/simple'))\n"
    )
    adjustment = {"strategies": ["mine.py:mine"]}
    allow("WORKER_KEY", server.url, is_command=False)
    content = manifest(server.url, provider={"api_key_env": "WORKER_KEY"}, adjustment=adjustment)
    assert workspace.run(content, scheduler=cluster.address).complete
    assert {request.headers["Authorization"] for request in server.requests} == {f"Bearer {KEY}"}


def test_a_key_that_the_workers_lack_is_reported_before_any_call(workspace, server, cluster):
    allow("NOBODY_HAS_THIS", server.url, is_command=False)
    content = manifest(server.url, provider={"api_key_env": "NOBODY_HAS_THIS"})
    with pytest.raises(cs.InputError, match=r"on worker tcp://127.0.0.1.*NOBODY_HAS_THIS"):
        workspace.run(content, scheduler=cluster.address)
    assert not server.requests


def test_a_bad_key_stops_the_run_and_says_so(workspace, server, cluster):
    server.respond = lambda _: Error(401, "Incorrect API key provided.")
    results = workspace.run(manifest(server.url, adjustment=CHAINS), scheduler=cluster.address)
    assert "Incorrect API key" in " ".join(results.provenance["stopped"])


def test_a_worker_of_another_version_is_named(workspace, server, cluster):
    def set_version(version):
        cs.__version__ = version

    cluster.client.run(set_version, "0.0.1", workers=cluster.workers[:1])
    try:
        with pytest.raises(cs.InputError, match=r"has causalsweep 0\.0\.1"):
            workspace.run(manifest(server.url), scheduler=cluster.address)
    finally:
        cluster.client.run(set_version, cs.__version__)


def test_a_scheduler_that_is_not_there_is_named(workspace, server, monkeypatch):
    monkeypatch.setattr("causalsweep.sweep.cluster.connection._CONNECT_S", 0.2)
    workspace.write(manifest(server.url))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        ended = command(workspace.folder, "run", "test.toml", "--scheduler", address)
    assert ended.status == 2
    assert address in ended.err


def test_a_web_servers_port_is_not_taken_for_a_scheduler(workspace, server):
    address = server.url.replace("http", "tcp").removesuffix("/v1")
    with pytest.raises(cs.InputError, match="no Dask scheduler answers"):
        workspace.run(manifest(server.url), scheduler=address)


def test_a_reply_that_another_sweep_stored_first_counts(workspace, server, cluster, monkeypatch):
    monkeypatch.setattr("causalsweep.store.cache.Claims.take", lambda *_: True)  # so both buy
    content = manifest(server.url, adjustment={"cases": 1})

    async def respond(request):
        if request.number:
            return faultless(request)
        await asyncio.to_thread(workspace.run, other)
        return "Unreadable."

    server.respond, other = respond, {**content, "name": "other"}
    ours = workspace.run(content, scheduler=cluster.address)
    assert server.served == 2
    assert_frame_equal(ours.adjustment, workspace.load("other").adjustment)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_running_out_of_cases_stops_the_run_and_loses_no_reply(
    workspace, server, cluster, on_cluster
):
    async def respond(request):
        await asyncio.sleep(1 if request.body["model"] == "slow" else 0)
        return "Answer: yes"

    cluster.settle(1)  # a second worker could meet a missing case before any call is sent
    (workspace.folder / "short.py").write_text(SHORT_OF_CASES)
    server.respond = respond
    content = manifest(server.url, tasks={"short": {"task": "short.py:TASK"}}) | {
        "adjustment": None
    }
    content["seed"] = 1  # so that 58 cases come before the first that fails
    content["models"][0]["concurrency"] = 4
    content["models"].append({"provider": "lab", "id": "slow", "concurrency": 2})
    with pytest.raises(cs.InputError, match="no new case"):
        workspace.run(content, scheduler=cluster.address if on_cluster else None)
    with closing(sqlite3.connect(workspace.folder / "cache/replies.sqlite")) as cache:
        assert cache.execute("SELECT count(*) FROM replies").fetchone() == (len(server.requests),)
    assert any(request.body["model"] == "slow" for request in server.requests)


def test_workers_that_keep_dying_are_not_paid_for_for_ever(workspace, server, cluster):
    cluster.settle(1)
    server.respond = lambda _: cluster.kill_worker() and STALL
    results = workspace.run(
        manifest(server.url, adjustment={"cases": 1}), scheduler=cluster.address
    )
    assert "Workers keep dying" in " ".join(results.provenance["stopped"])
    assert len(server.requests) == 4


def test_a_refusal_that_came_as_an_error_is_asked_again_on_a_cluster(workspace, server, cluster):
    server.respond = lambda _: Error(400, "Filtered.", "content_filter")
    workspace.run(manifest(server.url))
    server.respond = faultless
    results = workspace.run(manifest(server.url), scheduler=cluster.address)
    assert results.calls["finish"].to_list() == ["ok"] * 6
    assert workspace.run(manifest(server.url, name="again")).complete
    assert server.served == 12


def test_workers_call_the_judge(workspace, server, cluster):
    content = judged(workspace, server, ids=("m", "n")) | {"repeats": 2, "budget_usd": 1}
    assert right_rows(workspace.run(content, scheduler=cluster.address)) == [1, 4, 7, 10]
    assert len(asked(server, "j")) == 24
