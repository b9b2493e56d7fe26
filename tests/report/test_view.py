"""The server of `causalsweep view`: what it serves, what it refuses, and what it leaves alone."""

import json
import shutil
import signal
import threading
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from causalsweep.report.run import Run
from causalsweep.store.run_store import RunStore, running
from tests.support.pages import viewing
from tests.support.sweeps import faultless, manifest, wait_until


@pytest.fixture
def folder(workspace, server):
    server.respond = faultless
    return workspace.run(manifest(server.url)).folder


@pytest.fixture
def root(folder):
    with viewing(folder.parent) as root:
        yield root


def ask(root, path, method="GET", **headers):
    with closing(HTTPConnection(urlsplit(root).netloc)) as connection:
        connection.request(method, urlsplit(root).path.rstrip("/") + path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read()


def api(root, path):
    status, body = ask(root, f"/runs/test/api/{path}")
    assert status == 200, body
    return json.loads(body)


def test_it_only_reads_and_only_for_this_machine(root, folder):
    def files():
        found = (path for path in folder.parent.parent.rglob("*") if path.suffix != ".lock")
        return {path: path.read_bytes() for path in found if path.is_file()}

    before = files()
    wait_until(lambda: api(root, "run")["sections"][0]["findings"])  # made, as there is no report
    assert len(api(root, "trials?text=latent")["rows"]) > 0 and api(root, "trials/5")["calls"]
    assert files() == before
    assert root.startswith("http://127.0.0.1:")
    assert ask(root, "/api/runs", Host="localhost:9000")[0] == 200
    for host in ("example.org", "localhost.example.org", ""):
        assert ask(root, "/api/runs", Host=host)[0] == 403
    assert ask(root, "/runs/test/api/run", "POST")[0] == 405
    assert ask(root, "/runs/test/api/trials?start=-1")[0] == 400
    assert ask(root, "/runs/test/api/trials/6") == (404, b"The run has no finished trial 6.")


def test_nothing_is_served_without_the_token(root, folder):
    bare, token = root.rstrip("/").rsplit("/", 1)
    assert len(token) >= 32
    for start in (bare, f"{bare}/{token[:-1]}", f"{bare}/{token}x", f"{bare}/%C3%A9"):
        for path in ("/", "/api/runs", "/runs/test/api/trials/0"):
            assert ask(start, path)[0] == 403
    with viewing(folder.parent) as second:
        assert token not in second


def test_it_serves_nothing_outside_the_results(root, folder):
    outside = shutil.copytree(folder, folder.parent.parent / "outside")
    (folder.parent / "linked").symlink_to(outside)
    (folder.parent / "half").mkdir()
    (folder.parent / "half" / "run.sqlite").symlink_to(outside / "run.sqlite")
    assert ask(root, "/runs/test/api/run")[0] == 200
    for path in (
        "test/tables/..%2F..%2F..%2Ftest.toml",
        "test/run.sqlite",
        "..%2Foutside/api/run",
        "linked/api/run",
        "half/api/trials",
    ):
        assert ask(root, f"/runs/{path}")[0] == 404, path

    def states():
        return {run["name"]: run["state"] for run in json.loads(ask(root, "/api/runs")[1])["runs"]}

    assert states() == {"test": "complete", "linked": "unreadable", "half": "unreadable"}


def test_a_search_comes_in_parts(root, folder, monkeypatch):
    (folder / "provenance.json").unlink()
    monkeypatch.setattr("causalsweep.view.run._LONGEST_SEARCH_S", 0)
    wait_until(lambda: api(root, "run")["totals"]["Trials"] == "6 of 6")
    part = api(root, "trials?text=latent&start=4")
    assert ([row["trial"] for row in part["rows"]], part["end"], part["count"]) == ([4], 5, 6)


def test_looking_at_a_killed_run_never_keeps_it_from_starting(folder):
    with closing(RunStore(folder, write=True)) as store:
        store.connection.execute("UPDATE starts SET ended_at = NULL")
    seen, enough = set(), threading.Event()

    def look():
        while not enough.wait(0.0005):
            with Run(folder) as run:
                seen.add(run.running)

    looker = threading.Thread(target=look)
    looker.start()
    try:
        for _ in range(20):
            seen.clear()
            wait_until(lambda: False in seen)
            with running(folder):
                wait_until(lambda: True in seen)
    finally:
        enough.set()
        looker.join()


@pytest.mark.slow
def test_the_command(workspace, folder):
    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)  # as a script's `&` leaves it
    with workspace.start("view", "test", "--port", 0) as process:
        signal.signal(signal.SIGINT, previous)
        try:
            address = urlsplit(process.stdout.readline().split()[-1])
            assert address.path.endswith("/runs/test/") and ask(address.geturl(), "/")[0] == 200
            second = workspace.cli("view", "--port", address.port)
            assert second.returncode == 2 and "--port" in second.stderr
            process.send_signal(signal.SIGINT)
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()
    (folder / "run.sqlite").unlink()
    no_store = workspace.cli("view", "test", "--port", 0)
    assert no_store.returncode == 2 and "run.sqlite is missing" in no_store.stderr
