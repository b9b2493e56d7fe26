"""`causalsweep profile`: what it sends, what it may spend, and what it concludes."""

import asyncio
import json
from contextlib import closing
from dataclasses import replace

import pytest

from causalsweep.core.errors import InputError
from causalsweep.display import Display
from causalsweep.report.latency_profile import Level, TimedCall, advice, cautions, profile_table
from causalsweep.store.cache import Cache
from causalsweep.sweep.execution.progress import Interrupts
from causalsweep.sweep.profiling import run_profile
from causalsweep.sweep.running import Options, check
from tests.support.server import ModelServer
from tests.support.server_script import Error, Reply
from tests.support.sweeps import faultless, manifest

PAID = {"price": {"input": 0.0, "output": 1000.0}, "max_tokens": 10}


def profile(workspace, content, ladder=(1, 4), models=(), interrupts=None):
    async def work():
        options, observer = Options(workspace.folder / "results"), Display()
        ready = await check(workspace.write(content), options, observer)
        return await run_profile(ready, models, ladder, 8, observer, interrupts or Interrupts())

    return asyncio.run(work())


def cent(request):
    return Reply(faultless(request), output_tokens=10)


def queued(concurrency, slots, work_s=0.2):
    """A level against a server with so many slots, with no noise."""
    level, ends = Level("m", concurrency, right=1, scored_calls=2), []
    for n in range(max(40, 5 * concurrency)):
        began = ends[n - concurrency] if n >= concurrency else 0.0
        ends.append(max(began, ends[n - slots] if n >= slots else 0.0) + work_s)
        held, took = min(n + 1, concurrency), ends[n] - began
        times = (held, began, ends[n], held, 0.0, took, took - 0.1)
        level.calls[bytes(n)] = TimedCall("t", "s", *times, 100, 50, 0.01)
    return level


def test_the_table_gives_a_known_servers_figures():
    table = profile_table([queued(at_once, slots=16) for at_once in (1, 4, 16, 64)])
    frame = table.frame
    assert frame["latency_p50_s"].to_list() == pytest.approx([0.2, 0.2, 0.2, 0.8])
    assert frame["calls_per_minute"].to_list() == pytest.approx([300, 1200, 4800, 4800], rel=0.03)
    assert frame["slowed"].to_list() == [False, False, False, True]
    first = frame.row(0, named=True)
    assert first["tokens_per_second"] == pytest.approx(250)
    assert (first["right_per_minute"], first["right_per_usd"]) == pytest.approx((150, 50))
    assert list(map(str, advice(table))) == ["m: set concurrency = 16."]
    assert not list(cautions(table))


def test_the_advice_tells_latency_from_speed():
    (found,) = advice(profile_table([queued(at_once, slots=32) for at_once in (1, 16, 64)]))
    assert found[1:] == (16, 64, True)


def test_a_concurrency_that_was_never_reached_is_not_advised_for_latency():
    held_back = replace(queued(3, slots=32), concurrency=16)
    (found,) = advice(profile_table([queued(1, slots=32), held_back]))
    assert found[1:] == (3, 16, False)


@pytest.mark.slow
def test_the_command_streams_real_prompts_past_the_cache(workspace):
    with ModelServer(cent, latency=0.02) as server:
        content = manifest(server.url, model=PAID, adjustment={"cases": 28})
        workspace.run(content)
        known, server.requests, server.peak_concurrency = set(server.prompts), [], 0
        done = workspace.cli("profile", "test.toml", "--concurrency", "4,1", "--calls", 8, "--json")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert (len(server.requests), set(server.prompts)) == (28, known)
    assert server.peak_concurrency <= 4
    assert found["spent_usd"] == pytest.approx(0.28)
    assert [row["concurrency"] for row in found["levels"]] == [1, 4]
    for row in found["levels"]:
        assert 0.02 <= row["first_token_s"] <= row["latency_p50_s"] <= row["latency_p99_s"]
        assert row["right_per_usd"] == pytest.approx(100)
    folder = workspace.folder / found["folder"]
    assert (folder / "figures" / "latency_profile.pdf").stat().st_size
    assert "right_per_minute" in (folder / "tables" / "latency_profile.csv").read_text()
    with closing(Cache(workspace.folder / "cache")) as cache:
        assert cache.connection.execute("SELECT count(*) FROM replies").fetchone() == (len(known),)


@pytest.mark.slow
def test_profiles_and_the_run_share_one_budget(workspace):
    with ModelServer(cent) as server:
        content = manifest(server.url, model=PAID, budget_usd=0.155)
        workspace.run(content, limit=2)
        found = profile(workspace, content)
        assert [level.concurrency for level in found.levels] == [1]
        assert "The budget of" in found.stopped[0]
        assert not profile(workspace, content).levels
        assert not workspace.run(content).complete
    assert server.served == 15


def test_a_long_trial_is_timed_in_part_and_not_scored(workspace):
    with ModelServer(lambda _: '{"probability": 0.5}') as server:
        content = manifest(server.url) | {"adjustment": None}
        found = profile(
            workspace, content | {"discovery": {"strategies": ["pairwise"], "graphs": ["asia"]}}
        )
    assert len(set(server.prompts)) == server.served == 28
    assert "(pairwise) were timed in part" in found.notices[0]
    assert profile_table(found.levels).frame["right_per_minute"].null_count() == 2


def test_chains_fill_every_slot(workspace):
    with ModelServer(faultless, latency=0.01) as server:
        content = manifest(server.url, adjustment={"strategies": ["multi_step"], "cases": 3})
        found = profile(workspace, content, [8])
    (level,) = found.levels
    assert max(call.slots_held for call in level.calls.values()) == 8
    assert level.right == 16
    assert "sent more than once" in found.notices[0]


def test_calls_that_all_fail_end_the_profile_with_the_reason(workspace):
    with ModelServer(lambda _: Error(400, "Not this prompt.")) as server:
        found = profile(workspace, manifest(server.url))
    assert not found.levels
    assert "Not this prompt." in found.stopped[0]
    assert server.served <= 8


def test_an_interrupt_keeps_what_is_finished(workspace):
    def respond(request):
        if request.number == 9:
            interrupts.interrupt()
        return faultless(request)

    interrupts = Interrupts()
    with ModelServer(respond, latency=0.01) as server:
        found = profile(workspace, manifest(server.url), interrupts=interrupts)
    assert [level.concurrency for level in found.levels] == [1]
    assert server.served < 28


def test_an_unknown_model_is_refused(workspace):
    with pytest.raises(InputError, match="has no model 'n'"):
        profile(workspace, manifest("http://127.0.0.1:9/v1"), models=["n"])
