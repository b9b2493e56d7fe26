"""Every way to read a run gives the same state, trials and scores."""

import asyncio
import threading

import polars as pl
import pytest

import causalsweep as cs
from causalsweep.view.run import RunView
from tests.support.commands import CANCER, by_models, command, knowing
from tests.support.server_script import Error, Reply
from tests.support.sweeps import faultless, manifest, wait_until


@pytest.fixture(autouse=True)
def no_report_page(monkeypatch):
    monkeypatch.setattr("causalsweep.report.publish.build_charts", lambda *_: [])


def files_of(folder):
    found = (path for path in folder.rglob("*") if "sqlite" not in path.name and path.is_file())
    return {path: path.read_bytes() for path in found if path.suffix not in (".lock", ".log")}


def readings(workspace, task, *report_flags):
    """By reader: the state, the trials that are done, and the mean score of the one arm."""

    def asked(*arguments):
        return command(workspace.folder, *arguments, "--json").json

    folder = workspace.folder / "results" / "test"
    before = files_of(folder)
    status, (listed,) = asked("status", "test"), asked("runs")
    loaded, view = cs.load(folder), RunView(folder)
    (arm,) = status["scores"]
    rows = by_models(getattr(loaded, task)).filter(pl.col("status") != "failed")
    overall = by_models(loaded.table(f"{task}_overall"))
    metric = {"adjustment": "valid", "discovery": "f1"}[task]
    shown = [row[metric] for row in asked("show", "test") if row["status"] != "failed"]
    ranks = [row["rank"] for row in view.trials({"is.scored": "true"}, 0, 100, None)["rows"]]
    state = loaded.provenance["state"]
    found = {
        "status": (status["state"], status["trials"]["done"], arm["score"]),
        "runs": (listed["state"], listed["trials"]["done"], listed["best"][0]["score"]),
        "show": (state, len(shown), sum(shown) / len(shown)),
        "view": (view.overview()["state"], len(ranks), sum(ranks) / len(ranks)),
        "frame": (state, rows.height, rows[metric].mean()),
        "table": (state, overall["n"].item(), overall[metric].item()),
    }
    compared = next(iter(cs.compare(folder, workspace.folder / "other" / "twin").values()))
    own = compared.filter(run="test", model="m")
    found["compare"] = (state, own["n"].item(), own[metric].item())
    assert files_of(folder) == before
    report = asked("report", "test", *report_flags)
    (row,) = (row for row in report["tables"][task] if row["model"] == "m")
    found["report"] = (report["state"], report["trials"]["done"], row[metric])
    return found


def assert_all_read(found, *expected):
    assert found == dict.fromkeys(found, expected)


def run_twin(workspace, content):
    """Another model's run of the same cases, for `compare`."""
    twin = content | {"name": "twin", "models": [{"provider": "lab", "id": "other"}]}
    workspace.run(twin, results=workspace.folder / "other")


def test_a_live_a_killed_and_a_finished_run(workspace, server):
    content, may_end, turns = manifest(server.url), threading.Event(), {}
    run_twin(workspace, content)

    async def respond(request):
        turn = turns.setdefault(request.prompt, len(turns))
        while turn > 4 and not may_end.is_set():
            await asyncio.sleep(0.02)
        if turn == 1 and not may_end.is_set():
            return Error(400, "Not welcome.")
        return Reply(None, "refused") if turn == 0 else faultless(request)

    def trials():
        return command(workspace.folder, "status", "test", "--json").json["trials"]

    server.respond = respond
    with workspace.start("run", workspace.write(content), "--no-report") as process:
        try:
            wait_until(lambda: len(turns) == 6 and [*trials().values()] == [6, 4, 1])
            assert_all_read(readings(workspace, "adjustment"), "running", 4, 0.75)
        finally:
            process.kill()
            may_end.set()
    assert_all_read(readings(workspace, "adjustment"), "incomplete", 4, 0.75)
    workspace.run(content, tables=True)
    assert_all_read(readings(workspace, "adjustment"), "complete", 6, pytest.approx(5 / 6))


def test_a_rescored_run_until_it_is_run_again(workspace, server):
    server.respond, strict = knowing(), ("--threshold", 0.99)
    content = manifest(server.url, discovery=CANCER) | {"adjustment": None}
    run_twin(workspace, content)
    workspace.run(content, tables=True)
    assert command(workspace.folder, "report", "test", *strict).status == 0
    assert_all_read(readings(workspace, "discovery", *strict), "complete", 1, 0)
    workspace.run(content, tables=True)
    assert_all_read(readings(workspace, "discovery"), "complete", 1, 1)
