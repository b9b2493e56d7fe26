"""Stores that are taken away or damaged, and processes that start or end badly."""

import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from causalsweep.core.errors import InputError
from causalsweep.store.cache import Cache
from causalsweep.store.run_store import RunStore, is_running, publishing, running
from tests.support.commands import command
from tests.support.engine_runs import RUN, stored_records, trials, why_stopped
from tests.support.server_script import Raw
from tests.support.sweeps import faultless, manifest

CACHE, RUN_STORE = "cache/replies.sqlite", "results/test/run.sqlite"


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def replace_cache(folder):
    Cache(folder / "other", write=True).close()
    (folder / "other" / "replies.sqlite").replace(folder / CACHE)


@pytest.mark.parametrize(
    "harm",
    [
        lambda folder: shutil.rmtree(folder / "cache"),
        lambda folder: (folder / CACHE).unlink(),
        replace_cache,
        lambda folder: (folder / "results" / "test").rename(folder / "moved"),
        lambda folder: shutil.rmtree(folder / "results"),
    ],
)
def test_a_store_that_goes_during_a_run_stops_it_and_loses_no_reply(workspace, server, harm):
    def respond(request):
        if request.number == 2:
            harm(workspace.folder)
        return faultless(request)

    server.respond = respond
    content = manifest(server.url, provider={"concurrency": 1})
    workspace.write(content)
    assert "moved, deleted or replaced" in str(command(workspace.folder, *RUN))
    finished = workspace.run(content)
    assert finished.complete
    assert server.served == len(stored_records(workspace)) == 6


@pytest.mark.parametrize(
    "harm",
    [
        "trials SET record = substr(record, 9) WHERE number = 2",
        "trials SET record = CAST(x'7bff' AS TEXT) WHERE number = 2",
        "trials SET status = 'oj' WHERE number = 2",
        "cases SET record = x'00' WHERE number >> 24 = 2",
        "facts SET value = x'7b' WHERE name = 'manifest'",
    ],
)
def test_a_damaged_row_of_a_run_is_reported_and_then_rebuilt_for_free(workspace, server, harm):
    before = trials(workspace.run(manifest(server.url)))
    execute(workspace.folder / RUN_STORE, f"UPDATE {harm}")
    refused = command(workspace.folder, "report", "test")
    assert refused.status == 2
    assert "is damaged" in refused.err
    assert "Run the manifest again" in refused.err
    assert trials(workspace.run(manifest(server.url))).equals(before)
    assert server.served == 6


@pytest.mark.parametrize(
    "harm", ["record = x'0102'", "model = CAST(x'ff' AS TEXT)", "record = 'a'"]
)
def test_repair_keeps_all_but_a_damaged_reply(workspace, server, harm):
    workspace.run(manifest(server.url))
    assert "is not damaged" in command(workspace.folder, "cache", "repair").out
    execute(workspace.folder / CACHE, f"UPDATE replies SET {harm} WHERE rowid = 3")
    again = manifest(server.url, name="again")
    assert "cache repair" in why_stopped(workspace.run(again))
    assert "Kept 5 replies" in command(workspace.folder, "cache", "repair").out
    assert workspace.run(again).complete
    assert server.served == 7


@pytest.mark.parametrize("cut", [False, True])
def test_repair_gets_past_a_damaged_page(workspace, server, cut):
    content = manifest(server.url, repeats=10)
    workspace.run(content)
    path = workspace.folder / CACHE
    whole = path.read_bytes()
    path.write_bytes(whole[:-8192] if cut else whole[:-16384] + b"\xff" * 8192 + whole[-8192:])
    with pytest.raises(InputError, match="cache repair"):
        workspace.run(content)
    assert "could not be read" in command(workspace.folder, "cache", "repair").out
    assert 30 <= len(stored_records(workspace)) < 60
    assert workspace.run(content).complete


def test_a_reply_with_a_deeply_nested_usage_is_stored(workspace, server):
    choice = '{"message": {"content": "Answer: []"}, "finish_reason": "stop"}'
    usage = f'{{"prompt_tokens": 7, "completion_tokens": 3, "more": {"[" * 300}{"]" * 300}}}'
    body = f'{{"choices": [{choice}], "usage": {usage}}}'
    server.respond = lambda _: Raw(body=body.encode(), headers={"Content-Type": "application/json"})
    assert workspace.run(manifest(server.url)).complete
    assert server.served == len(stored_records(workspace)) == 6


def test_a_cache_in_use_is_not_repaired(workspace):
    with closing(Cache(workspace.folder / "cache", write=True)):
        assert "Another program" in command(workspace.folder, "cache", "repair").err


@pytest.mark.skipif(sqlite3.sqlite_version_info >= (3, 51, 3), reason="SQLite needs no help")
def test_writers_to_one_cache_take_turns(tmp_path):
    with (
        closing(Cache(tmp_path, write=True)) as cache,
        ThreadPoolExecutor(1) as thread,
    ):
        with cache.turn():
            other = thread.submit(lambda: Cache(tmp_path, write=True).close())
            with pytest.raises(TimeoutError):
                other.result(0.1)
        other.result()


def test_an_old_report_is_gone_before_a_widened_run_adds_a_trial(workspace, server):
    workspace.run(manifest(server.url))
    old = [workspace.folder / "results/test" / name for name in ("report.html", "figures/f1.png")]
    for path in old:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    old[1].with_name(".drawn").write_text(f"f1 {'0' * 64}\n")
    workspace.run(manifest(server.url))
    assert all(path.exists() for path in old)
    seen = []
    server.respond = lambda request: seen.extend(filter(os.path.exists, old)) or faultless(request)
    workspace.run(manifest(server.url, repeats=2))
    assert (server.served, seen) == (12, [])


def test_why_a_run_ended_is_known_even_if_its_store_cannot_be_written(workspace, server):
    workspace.run(manifest(server.url), limit=1)
    with closing(RunStore((workspace.folder / RUN_STORE).parent, write=True)) as store:
        start = store.begin()
        store.connection.execute("PRAGMA query_only = ON")
        with pytest.raises(InputError):
            store.end(start, ["The disk is full."])
    status = command(workspace.folder, "status", "test", "--json").json
    assert status["stopped"] == ["The disk is full."]


def test_what_a_killed_report_left_is_removed(tmp_path):
    kept = ["notes.txt", ".notes.txt"]
    for name in (".rescorea1/run.sqlite", ".export_b/calls-0", ".calls.parquet.12", *kept):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with publishing(tmp_path):
        assert {path.name for path in tmp_path.iterdir()} == {*kept, ".tables.lock"}


def test_pollers_do_not_take_each_other_for_a_run(tmp_path):
    with ThreadPoolExecutor(4) as threads:
        assert not any(threads.map(is_running, [tmp_path] * 200))
        with running(tmp_path):
            assert all(threads.map(is_running, [tmp_path] * 8))


@pytest.mark.slow
def test_a_run_works_with_its_standard_streams_closed(workspace, server):
    workspace.write(manifest(server.url))
    assert workspace.cli(*RUN, preexec_fn=lambda: os.closerange(0, 3)).returncode == 0
    assert workspace.load().complete
