"""Limit headers that mislead, and 429s that never clear, on a virtual clock."""

import pytest

from causalsweep.engine.waiting import now
from tests.support.virtual_time import Bucket, Simulation

MINUTE = 60


def serving(headers, bucket, cost=100):
    def provider(visit):
        visit.headers |= headers
        return (0.003, 429) if bucket.wait_s(cost) else 0.2

    return provider


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [({"preset": "together"}, 24), ({"tokens_per_minute": 175_000}, 24), ({}, 60)],
    ids=["known", "overruled", "checked"],
)
def test_a_header_for_one_second_does_not_hold_a_run_to_a_sixtieth(settings, seconds):
    headers = {"x-ratelimit-limit-tokens": "3000", "x-ratelimit-remaining-tokens": "2900"}
    run = Simulation(serving(headers, Bucket(3000)), 600, 1, settings, max_tokens=100).run()
    assert run.answered == 600
    assert run.seconds < seconds


def test_a_true_header_is_confirmed_by_what_remains_before_any_429():
    arrivals = []

    def provider(visit):
        arrivals.append(now())
        left = 300 - sum(now() - MINUTE < at for at in arrivals)
        visit.headers["x-ratelimit-limit-requests"] = "300"
        visit.headers["x-ratelimit-remaining-requests"] = str(left)
        return 0.2

    Simulation(provider, 200).run()
    assert 38 < arrivals[-1] < 42


def test_anthropics_output_limit_is_kept():
    headers = {"anthropic-ratelimit-output-tokens-limit": "60000"}
    run = Simulation(serving(headers, Bucket(1000, 2), 99), 90, max_tokens=4000).run()
    assert run.throttled == 0
    assert run.seconds < 10


@pytest.mark.parametrize("oversized", [{3}, {39}, set(range(0, 40, 3)), set(range(40))])
def test_a_prompt_that_always_gets_a_429_is_given_up(oversized):
    run = Simulation(lambda visit: (0.003, 429) if visit.call in oversized else 0.2, 40).run()
    assert run.answered == 40 - len(oversized)
    if run.answered:
        assert (run.failed, run.stopped) == (len(oversized), [])
    else:
        assert "credit" in run.stopped[0]
    assert run.seconds < 25 * MINUTE


def test_an_hourly_limit_is_waited_out_but_a_spent_quota_is_not():
    def closed_for(seconds):
        return Simulation(lambda _: (0.003, 429) if 1 < now() < seconds else 0.2, 200).run()

    assert closed_for(60 * MINUTE).answered == 200
    spent = closed_for(float("inf"))
    assert "credit" in spent.stopped[0]
    assert spent.seconds < 80 * MINUTE
