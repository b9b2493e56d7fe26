"""The cache and the run store: their formats, their disks, and sharing them."""

import gzip
import json
import resource
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import causalsweep as cs
from causalsweep.core.errors import InputError
from causalsweep.engine.calls.target import Target
from causalsweep.manifest.models import ModelSettings, ProviderSettings
from causalsweep.providers.endpoint import resolve_endpoint
from causalsweep.providers.types import Question, Usage
from causalsweep.store.cache import Cache
from causalsweep.store.database import on_network_disk
from causalsweep.store.run_store import RunStore
from tests.support.engine_runs import RUN, Held, statuses, stored_records, trials, why_stopped
from tests.support.sweeps import manifest, wait_until

FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"
STORES = ["cache/replies.sqlite", "results/test/run.sqlite"]
SCHEMA = {"type": "object", "properties": {"set": {"type": "string"}}, "required": ["set"]}


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize(
    ("provider", "api", "keys"),
    [
        ("openai", "openai", "1ca4ef87b7539614 79be9821fbae59cb 547fd3c188c8ab35"),
        ("openai", "responses", "66edf89f82e3a48a 7f7e51eb9176f6c4 5c117163ed5d0378"),
        ("anthropic", "anthropic", "60449d587bca19e1 a77f559b484f7083"),
    ],
)
def test_cache_keys_never_change(provider, api, keys):
    """If this fails, every user would pay again for what they have stored."""
    endpoint = resolve_endpoint(provider, ProviderSettings(api=api))
    model = ModelSettings(provider=provider, id="m", temperature=0.5, reasoning_effort="low")
    target = Target(model, endpoint, endpoint.identity, False, None, None)
    calls = [
        target.call(Question("Does X → Y?", 2048), 0, 0),
        target.call(Question("Does X → Y?", 2048, SCHEMA), 1, 2),
    ]
    if api != "anthropic":  # it has no log-probabilities
        calls.append(target.call(Question("Does X → Y?", 2048, logprobs=True), 0, 0))
    assert " ".join(call.key.hex()[:16] for call in calls) == keys


@pytest.fixture
def old_stores(workspace):
    for store in map(Path, STORES):
        (workspace.folder / store.parent).mkdir(parents=True)
        packed = (FORMAT_1 / f"{store.name}.gz").read_bytes()
        (workspace.folder / store).write_bytes(gzip.decompress(packed))
    return json.loads((FORMAT_1 / "manifest.json").read_text())


@pytest.mark.parametrize("write", [False, True])
def test_format_1_stores_open_whole(workspace, old_stores, write):
    with (
        closing(RunStore(workspace.folder / "results" / "test", write=write)) as run,
        closing(Cache(workspace.folder / "cache", write=write)) as cache,
    ):
        assert run.counts() == {("m", "ok"): 4}
        assert run.used_usd() == pytest.approx(8 * 0.0002)
        replies = [cache.find(key) for key in run.reply_keys()]
    assert len(replies) == 8
    for reply in replies:
        assert reply.completion.usage == Usage(100, 50, 20, 0, 0)
        assert (reply.completion.reasoning, reply.cost_usd) == ("Hm.", pytest.approx(0.0002))


def test_a_format_1_run_keeps_its_scores_and_spending_though_its_prompts_changed(
    workspace, old_stores
):
    carried_on = workspace.run(old_stores, offline=True)
    assert carried_on.provenance["spent_usd"] == pytest.approx(8 * 0.0002)
    assert trials(carried_on)["exact"].to_list() == [True] * 4


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("harm", ["newer", "cut short", "overwritten"])
def test_a_damaged_or_newer_store_is_reported_and_left_untouched(
    workspace, old_stores, server, store, harm
):
    path = workspace.folder / store
    if harm == "newer":
        execute(path, "PRAGMA user_version = 99")
    else:
        path.write_bytes(path.read_bytes()[:20_000] if harm == "cut short" else b"Notes. " * 999)
    before = path.read_bytes()
    with pytest.raises(InputError, match="newer" if harm == "newer" else "damaged") as error:
        workspace.run(manifest(server.url))
    assert str(path) in str(error.value)
    assert (path.read_bytes(), server.served) == (before, 0)


def test_a_damaged_reply_stops_the_run_and_is_not_bought_again(workspace, server):
    workspace.run(manifest(server.url))
    execute(workspace.folder / STORES[0], "UPDATE replies SET record = substr(record, 1, 99)")
    assert "damaged" in why_stopped(workspace.run(manifest(server.url, name="again")))
    assert server.served == 6


def test_a_full_disk_stops_the_run_before_anything_is_paid_for(workspace, server, monkeypatch):
    usage = shutil.disk_usage(workspace.folder)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "is full" in why_stopped(workspace.run(manifest(server.url)))
    assert server.served == 0


def test_a_failed_write_stops_the_run_before_more_is_paid_for(workspace, server):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))

    content = manifest(server.url, provider={"concurrency": 2}, repeats=30)
    workspace.write(content)
    done = workspace.cli(*RUN, preexec_fn=small_files)
    assert done.returncode in (1, 2)
    assert "disk has room" in done.stderr
    assert "Traceback" not in done.stderr
    assert 0 < server.served <= len(stored_records(workspace)) + 2 < 180
    assert workspace.run(content).complete


def test_no_write_ahead_log_is_used_on_a_mounted_disk(workspace, server, monkeypatch):
    mounts = workspace.folder / "mounts"
    mounts.write_text("disk / ext4 rw 0 0\nhost:/x /my\\040share nfs4 rw 0 0\n")
    assert on_network_disk(Path("/my share/cache/replies.sqlite"), mounts)
    assert not on_network_disk(Path("/my shared/cache/replies.sqlite"), mounts)
    workspace.run(manifest(server.url), limit=2)
    monkeypatch.setenv("CAUSALSWEEP_NETWORK_DISK", "1")
    assert workspace.run(manifest(server.url)).complete
    for store in STORES:
        assert execute(workspace.folder / store, "PRAGMA journal_mode") == [("delete",)]


@pytest.mark.parametrize("network_disk", ["", "1"])
def test_two_sweeps_share_a_cache_and_score_the_replies_that_it_kept(
    workspace, server, monkeypatch, network_disk
):
    monkeypatch.setenv("CAUSALSWEEP_NETWORK_DISK", network_disk)
    monkeypatch.setattr("causalsweep.store.cache.Claims.take", lambda *_: True)  # so both buy
    server.respond = held = Held(lambda request: f"Answer: {{X{request.number // 6}}}")
    folders = {"results": workspace.folder / "results", "cache": workspace.folder / "cache"}
    with ThreadPoolExecutor(2) as threads:
        runs = []
        for name, served in (("one", 6), ("two", 12)):
            content = manifest(server.url, name=name)
            runs.append(threads.submit(cs.run, content, report=False, **folders))
            wait_until(lambda served=served: server.served == served or runs[-1].done())
        held.released = True
    one, two = (trials(run.result())["predicted"].to_list() for run in runs)
    rebuilt = workspace.run(manifest(server.url), offline=True)
    assert one == two == trials(rebuilt)["predicted"].to_list()


def test_a_second_copy_of_a_run_is_refused_and_status_works_meanwhile(workspace, server):
    server.respond = held = Held()
    content = manifest(server.url)
    with ThreadPoolExecutor(1) as thread:
        going = thread.submit(workspace.run, content)
        try:
            wait_until(lambda: server.served == 6)
            with pytest.raises(InputError, match="already being run"):
                workspace.run(content)
            status = json.loads(workspace.cli("status", "test", "--json").stdout)
        finally:
            held.released = True
    assert (status["running"], status["trials"]["planned"]) == (True, 6)
    assert statuses(going.result()) == {"ok": 6}
