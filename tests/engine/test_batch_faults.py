import signal
import sqlite3
from contextlib import closing

import pytest
from aiohttp import web

from tests.support.batch_sweeps import assert_paid_once, batched, provenance, sizes
from tests.support.server import ModelServer
from tests.support.sweeps import faultless, wait_until

APIS = ["openai", "anthropic"]


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr("causalsweep.engine.batches.batcher.QUIET_S", 0.1)
    monkeypatch.setattr("causalsweep.engine.batches.requests.backoff_s", lambda failures: 0.01)


@pytest.fixture
def server():
    """`server.tamper(request, response)` may replace any answer of the batch API."""
    running = ModelServer(faultless)
    running.tamper = lambda request, response: response
    running.bar = lambda request: None

    def wrapped(handler):
        async def handle(request):
            refusal = running.bar(request)
            return running.tamper(request, await handler(request)) if refusal is None else refusal

        return handle

    routes = [web.route(r.method, r.path, wrapped(r.handler)) for r in running.batches.routes()]
    running.batches.routes = lambda: routes
    with running:
        yield running


def error(status, message):
    return web.json_response({"error": {"message": message}}, status=status)


def creates(request):
    return request.method == "POST" and request.path.endswith("/batches")


def sql(workspace, statement, *values):
    with closing(sqlite3.connect(workspace.folder / "cache" / "replies.sqlite")) as cache, cache:
        return cache.execute(statement, values).fetchall()


def leave_open(workspace, server, content):
    """Run until the first batch is submitted, and fail to poll it."""
    server.bar = lambda r: error(404, "No such batch.") if "batch_" in r.path else None
    workspace.run(content)
    server.bar = lambda request: None


@pytest.mark.parametrize(("api", "how"), [("openai", signal.SIGKILL), ("anthropic", signal.SIGINT)])
def test_a_restart_picks_up_a_pending_batch(workspace, server, api, how):
    polled = []
    server.batches.hold = True
    server.bar = lambda request: polled.append(request) if "batch_0" in request.path else None
    content = batched(server, api, budget_usd=1)
    with workspace.start("run", workspace.write(content), "--no-report") as process:
        try:
            wait_until(lambda: polled)
            process.send_signal(how)
            process.communicate(timeout=60)
        finally:
            process.kill()
    server.batches.release()

    results = workspace.run(content)

    assert process.returncode == (130 if how == signal.SIGINT else -how)
    assert sizes(server) == [6]
    assert results.calls["paid"].all()
    assert sql(workspace, "SELECT * FROM batches") == []
    assert_paid_once(workspace)


@pytest.mark.parametrize("api", APIS)
def test_a_kill_before_the_id_is_stored_submits_nothing_twice(workspace, server, api):
    content = batched(server, api)

    def kill_on_creation(request, response):
        if creates(request):
            process.kill()
            process.wait()
        return response

    server.tamper = kill_on_creation
    with workspace.start("run", workspace.write(content), "--no-report") as process:
        process.communicate(timeout=60)
    assert sql(workspace, "SELECT remote_id FROM batches") == [(None,)]

    workspace.run(content)

    assert sizes(server) == [6]
    assert_paid_once(workspace)


@pytest.mark.parametrize("api", APIS)
def test_a_lost_answer_submits_nothing_twice(workspace, server, api):
    server.batches.lost_answers = 3

    workspace.run(batched(server, api, adjustment={"strategies": ["multi_step"]}))

    assert sizes(server) == [6, 6, 6]
    assert_paid_once(workspace)


@pytest.mark.parametrize("api", APIS)
def test_a_batch_that_was_never_created_is_not_mistaken_for_an_earlier_one(workspace, server, api):
    outcomes = iter([None, error(500, "Try again."), None, None])
    server.bar = lambda request: next(outcomes) if creates(request) else None

    workspace.run(batched(server, api, adjustment={"strategies": ["multi_step"]}))

    assert sizes(server) == [6, 6, 6]
    assert_paid_once(workspace)


CUTS = {
    "within a line": lambda body: body[: len(body) // 2 + 7],
    "between lines": lambda body: b"".join(body.splitlines(keepends=True)[:2]),
    "empty": lambda body: b"",
    "a web page": lambda body: b"<html>\n<body>Please log in</body>\n</html>\n",
}


@pytest.mark.parametrize("cut", CUTS)
def test_half_downloaded_results_are_downloaded_again_not_bought_again(workspace, server, cut):
    cuts = [CUTS[cut]] * 2

    def cut_results(request, response):
        if request.path.endswith("/content") and cuts:
            return web.Response(body=cuts.pop()(response.body))
        return response

    server.tamper = cut_results

    workspace.run(batched(server))

    assert not cuts
    assert sizes(server) == [6]
    assert_paid_once(workspace)


def test_a_call_that_the_results_never_hold_is_bought_again_and_may_be_billed(workspace, server):
    def drop_a_line(request, response):
        if "batch_0-output" in request.path:
            return web.Response(body=response.body.partition(b"\n")[2])
        return response

    server.tamper = drop_a_line

    workspace.run(batched(server))

    assert sizes(server) == [6, 1]
    assert provenance(workspace)["complete"]
    assert provenance(workspace)["maybe_billed_usd"] > 0


@pytest.mark.parametrize("api", APIS)
@pytest.mark.usefixtures("allowed")
def test_a_bad_key_stops_the_provider_and_leaves_no_batch(workspace, server, api, monkeypatch):
    key = "sk-test-0123456789abcdef"
    monkeypatch.setenv("LAB_KEY", key)
    server.bar = lambda request: error(401, f"Incorrect API key: {key}")

    workspace.run(batched(server, api, provider={"api_key_env": "LAB_KEY"}))

    (reason,) = provenance(workspace)["stopped"]
    assert "Check the key" in reason
    assert key not in reason
    assert sql(workspace, "SELECT * FROM batches") == []


def test_an_open_batch_counts_against_the_budget_of_a_restart(workspace, server):
    content = batched(server, budget_usd=0.1)
    leave_open(workspace, server, content)
    ((held,),) = sql(workspace, "SELECT worst_case_usd FROM batches")
    content["models"].append({**content["models"][0], "id": "live", "batch": False})

    leave_open(workspace, server, content)

    found = provenance(workspace)
    assert len(sizes(server)) == 1
    assert found["spent_usd"] + held <= 0.1
    assert "budget" in found["stopped"][-1]


def test_a_kill_between_the_ledger_and_the_cache_charges_once(workspace, server):
    content = batched(server)
    leave_open(workspace, server, content)
    (record,) = sql(workspace, "SELECT * FROM batches")
    workspace.run(content)
    sql(workspace, "DELETE FROM replies")
    sql(workspace, f"INSERT INTO batches VALUES ({','.join('?' * len(record))})", *record)
    content["models"][0]["name"] = "renamed"  # so that the trials are run again

    workspace.run(content)

    assert sizes(server) == [6]
    assert_paid_once(workspace)


def test_turning_batches_off_still_collects_the_open_one(workspace, server):
    leave_open(workspace, server, batched(server))

    workspace.run(batched(server, provider={"batch": False}))

    assert server.served == 6
    assert_paid_once(workspace)


def test_another_run_may_read_an_open_batch_but_its_owner_pays(workspace, server):
    leave_open(workspace, server, batched(server))

    workspace.run(batched(server, name="other"))
    workspace.run(batched(server))

    assert sizes(server) == [6]
    assert provenance(workspace, "other")["complete"]
    assert provenance(workspace, "other")["spent_usd"] == 0
    assert_paid_once(workspace)


def test_a_batch_that_is_gone_stops_both_labels_until_it_is_given_up(workspace, server):
    content = batched(server)
    content["models"].append({**content["models"][0], "name": "live", "batch": False})
    leave_open(workspace, server, batched(server))
    leave_open(workspace, server, content)
    assert server.served == 0
    assert "cache prune --batches" in provenance(workspace)["stopped"][0]

    assert workspace.cli("cache", "prune", "--batches", "--yes").returncode == 0
    workspace.run(content)

    assert provenance(workspace)["complete"]


def test_results_that_the_provider_has_deleted_are_bought_again(workspace, server):
    leave_open(workspace, server, batched(server))
    sql(workspace, "UPDATE batches SET created_at = created_at - 30 * 86400")

    workspace.run(batched(server))

    assert sizes(server) == [6, 6]
    assert provenance(workspace)["maybe_billed_usd"] > 0
