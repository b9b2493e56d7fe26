"""`status` and `runs`: scores so far, time left, and the list of runs."""

import asyncio
import threading

import pytest

from tests.support.commands import command
from tests.support.server_script import Reply
from tests.support.sweeps import faultless, manifest, wait_until


def half_right(request):
    return faultless(request) if request.number % 2 else Reply("I can't tell.")


def test_the_stores_scores_are_those_of_the_tables(workspace, server):
    server.respond = half_right
    content = manifest(
        server.url, adjustment={"strategies": ["simple", "cot"], "cases": 3, "reask": False}
    )
    results = workspace.run(content | {"models": [{"provider": "lab", "id": "m", "name": "=m"}]})
    rows = results.adjustment.filter(model="=m").partition_by("strategy", as_dict=True)
    means = {strategy: pytest.approx(part["f1"].mean()) for (strategy,), part in rows.items()}

    for _ in ("from the tables", "from the store"):
        scores = command(workspace.folder, "status", "test", "--json").json["scores"]
        assert {arm["strategy"]: arm["score"] for arm in scores} == means
        assert {(arm["model"], arm["n"]) for arm in scores} == {("=m", 3)}
        assert scores[0]["score"] > scores[1]["score"]
        (results.folder / "provenance.json").unlink(missing_ok=True)
    assert scores[0]["shown"] in command(workspace.folder, "status", "test").out


@pytest.mark.slow
def test_a_running_sweep_gives_its_time_left(workspace, server):
    go_on = threading.Event()

    async def three_then_wait(request):
        while request.number > 3 and not go_on.is_set():
            await asyncio.sleep(0.02)
        return faultless(request)

    def status():
        return command(workspace.folder, "status", "test", "--json").json

    server.respond = three_then_wait
    with workspace.start("run", workspace.write(manifest(server.url)), "--no-report") as process:
        try:
            wait_until(lambda: server.served > 3 and status()["seconds_left"])
            assert status()["activity"]["m"]["calls_per_minute"] > 0
            printed = command(workspace.folder, "status", "test").out
            assert "test is running" in printed and " left" in printed and "so far" in printed
            assert "running, about" in command(workspace.folder, "runs").out
        finally:
            process.kill()
            go_on.set()
    assert (status()["state"], status()["seconds_left"]) == ("incomplete", None)


def test_runs_lists_each_run_even_beside_a_damaged_one(workspace, server):
    assert "There is no run" in command(workspace.folder, "runs").out
    priced = manifest(server.url, model={"price": {"input": 1, "output": 1}})
    spent = workspace.run(priced).provenance["spent_usd"]
    workspace.run(priced | {"name": "pilot"}, limit=2)
    (workspace.folder / "results/broken").mkdir()
    (workspace.folder / "results/broken/run.sqlite").write_text("damaged" * 1000)

    found = {run["name"]: run for run in command(workspace.folder, "runs", "--json").json}

    states = {name: run["state"] for name, run in found.items()}
    assert states == {"test": "complete", "pilot": "incomplete", "broken": "unreadable"}
    assert (found["test"]["spent_usd"], found["test"]["best"][0]["score"]) == (spent, 1)
    printed = command(workspace.folder, "runs").out
    assert "2/6" in printed and "valid 1.00 (m)" in printed and "is damaged" in printed
