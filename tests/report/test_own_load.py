"""The warning that latency is of our own making comes when it is, and not otherwise."""

import heapq
import random

import polars as pl
import pytest

from causalsweep.report.own_load import load_warnings
from tests.support.server import ModelServer
from tests.support.sweeps import manifest

BLOCKING = """
import time

async def blocking(case, ask):
    for sample in range(4):
        await ask(case.description, sample=sample)
        time.sleep(0.04)
"""


def simulated(seed, *, slots=10**6, at_once=128, spread=0.3, tokens=lambda n: 100, every_s=0.0):
    """Calls to a server that queues. The client starts with 8 at once, and adds one each reply."""
    draw, free, ends, rows, now = random.Random(seed), [0.0] * min(slots, 999), [], [], 0.0
    for number in range(1500):
        now += every_s
        while ends and (ends[0] <= now or len(ends) >= min(at_once, 8 + number // 2)):
            now = max(now, heapq.heappop(ends))
        work = tokens(number) / 600 * draw.lognormvariate(0, spread)
        end = max(now, heapq.heappop(free)) + work
        heapq.heappush(free, end)
        heapq.heappush(ends, end)
        rows.append((str(number), end, end - now, len(ends), tokens(number)))
    names = ["key", "finished_at", "latency_s", "in_flight", "output_tokens"]
    calls = pl.DataFrame(rows, schema=names, orient="row")
    return calls.with_columns(step=pl.lit(""), input_tokens=100).with_columns(
        model=pl.lit("m"), task=pl.lit("t"), strategy=pl.lit("s"), client_lag_s=0.001
    )


def warned(calls):
    return list(load_warnings(calls.lazy()))


@pytest.mark.parametrize("spread", [0.0, 0.3, 0.8])
def test_a_server_that_queues_is_noticed(spread):
    for seed in range(3):
        (warning,) = warned(simulated(seed, slots=32, spread=spread))
        assert "rose with this run's own load" in warning


def test_the_warning_gives_the_rise():
    assert "a call took 4.0 times as long" in warned(simulated(0, slots=32, spread=0))[0]


def test_long_tails_alone_bring_no_warning():
    assert not any(warned(simulated(seed, spread=1.5)) for seed in range(20))


def test_nor_does_a_server_with_room():
    assert not warned(simulated(0, slots=32, at_once=32))


def test_nor_replies_that_grow_longer():
    assert not warned(simulated(0, tokens=lambda number: 50 if number < 120 else 900))


def test_nor_a_provider_that_slows_down_under_a_steady_rate():
    calls = simulated(0, every_s=0.05, tokens=lambda number: 100 if number < 500 else 900)
    assert not warned(calls.with_columns(output_tokens=100))


def test_calls_stored_without_their_load_bring_none():
    unknown = {"in_flight": pl.lit(None, pl.Int64), "client_lag_s": pl.lit(None, pl.Float64)}
    assert not warned(simulated(0, slots=32).with_columns(**unknown))
    assert not warned(simulated(0).head(1))


@pytest.mark.slow
def test_a_run_records_its_load_and_a_client_that_blocks(workspace):
    (workspace.folder / "own.py").write_text(BLOCKING)
    with ModelServer(lambda _: "No answer.", latency=0.02) as server:
        tasks = {"strategies": ["own.py:blocking"], "cases": 6}
        calls = workspace.run(
            manifest(server.url, model={"concurrency": 4}, adjustment=tasks)
        ).calls
    assert calls["in_flight"].min() == 1
    assert server.peak_concurrency <= calls["in_flight"].max() <= 4
    assert calls["client_lag_s"].max() > 0.005


def test_a_busy_client_is_named_only_if_it_matters():
    calls = simulated(0)
    (warning,) = warned(calls.with_columns(client_lag_s=0.05))
    assert "includes time spent on this machine" in warning
    three = pl.concat(
        calls.with_columns(model=pl.lit(name), client_lag_s=lag)
        for name, lag in {"a": 0.05, "b": 0.07, "c": 0.06}.items()
    )
    (warning,) = warned(three)
    assert "of b (and of 2 other models)" in warning and "0.07 s" in warning
    assert not warned(calls.with_columns(client_lag_s=0.05, latency_s=pl.col("latency_s") + 10))
