"""Limits, outages and long calls, on a virtual clock."""

import math
import random

import pytest

from causalsweep.engine.http.transport import TimedOut, Unreachable
from causalsweep.engine.waiting import Pool, now
from causalsweep.providers.faults import classify
from causalsweep.providers.types import Fault
from tests.support.virtual_time import Bucket, Simulation

QUICKLY = 0.003
HOUR = 3600


def limited(bucket, tells, cost=1, refusal_s=QUICKLY):
    def provider(visit):
        if tells in ("requests", "tokens"):
            visit.headers[f"x-ratelimit-limit-{tells}"] = str(bucket.per_second * 60)
        if not (wait := bucket.wait_s(cost)):
            return 0.2
        if tells != "nothing":
            visit.headers["retry-after"] = str(math.ceil(wait) if tells == "seconds" else wait)
        return refusal_s, 429

    return provider


def fails_if(condition, status, latency=0.2, retry_after=None):
    def provider(visit):
        if not condition(visit):
            return latency
        if retry_after is not None:
            visit.headers["retry-after"] = str(retry_after)
        return QUICKLY, status

    return provider


@pytest.fixture(autouse=True)
def same_jitter(monkeypatch):
    monkeypatch.setattr(random, "uniform", random.Random(0).uniform)


@pytest.mark.parametrize("models", [1, 4])
@pytest.mark.parametrize(
    ("tells", "used", "throttled"),
    [("requests", 0.95, 0.02), ("seconds", 0.85, 0.05), ("nothing", 0.85, 0.05)],
)
def test_a_limit_is_found_and_used(tells, used, throttled, models):
    run = Simulation(limited(Bucket(50), tells), 1800, models).run()
    assert run.answered == 1800
    assert 36 / run.seconds >= used
    assert run.throttled <= throttled * 1800


@pytest.mark.parametrize("models", [1, 4])
def test_429s_that_take_as_long_as_a_reply_keep_to_the_same_bounds(models):
    run = Simulation(limited(Bucket(50), "seconds", refusal_s=0.2), 1800, models).run()
    assert 36 / run.seconds >= 0.85
    assert run.throttled <= 0.04 * 1800


def test_a_told_limit_is_kept_within_every_single_second():
    arrivals = []

    def provider(visit):
        arrivals.append(now())
        visit.headers["x-ratelimit-limit-requests"] = "3000"
        return 0.2

    Simulation(provider, 300).run()
    assert min(later - first for first, later in zip(arrivals, arrivals[50:], strict=False)) >= 1


@pytest.mark.parametrize(("per_second", "holds_s"), [(1, 1), (0.25, 60)])
def test_a_free_tiers_low_limit_is_found_too(per_second, holds_s):
    run = Simulation(limited(Bucket(per_second, holds_s), "seconds"), 200).run()
    assert run.answered == 200
    assert 200 / per_second / run.seconds >= 0.75
    assert run.throttled <= 40


@pytest.mark.parametrize("tells", ["tokens", "seconds"])
def test_a_token_limit_is_found_and_unused_reservations_come_back(tells):
    run = Simulation(limited(Bucket(5000), tells, cost=100), 1000, max_tokens=300).run()
    assert run.answered == 1000
    assert 20 / run.seconds >= 0.85
    assert run.throttled <= 50


@pytest.mark.parametrize("tells", ["requests", "seconds"])
def test_a_limit_that_drops_is_followed(tells):
    bucket = Bucket(50)

    def provider(visit):
        bucket.per_second = 50 if now() < 12 else 25
        return limited(bucket, tells)(visit)

    run = Simulation(provider, 1200).run()
    assert run.answered == 1200
    assert 36 / run.seconds >= 0.85
    assert run.throttled <= 60


@pytest.mark.parametrize("bound", [{"requests_per_minute": 600}, {"tokens_per_minute": 60_000}])
def test_a_given_limit_bounds_all_models_together_whatever_the_headers_allow(bound):
    run = Simulation(limited(Bucket(1000), "requests"), 300, 2, bound, max_tokens=100).run()
    assert run.answered == 300
    assert 29 <= run.seconds <= 33


def test_a_model_that_gets_only_429s_does_not_hold_up_another():
    others, working = [], limited(Bucket(50), "seconds")

    def provider(visit):
        if visit.model == "m1":
            others.append(now())
            return working(visit)
        return (QUICKLY, 429) if now() < 600 else 0.2

    run = Simulation(provider, 2000, models=2).run()
    assert run.answered == 2000
    assert max(others) < 60
    assert run.seconds < 700


@pytest.mark.parametrize("retry_after", [None, 1])
@pytest.mark.parametrize("pattern", ["random", "first attempts", "concurrency"])
def test_429s_that_have_nothing_to_do_with_the_rate_do_not_slow_a_run_to_a_crawl(
    pattern, retry_after
):
    draw = random.Random(1).random
    condition = {
        "random": lambda visit: draw() < 0.2,
        "first attempts": lambda visit: visit.attempt == 1,
        "concurrency": lambda visit: visit.in_flight >= 4,
    }[pattern]
    provider = fails_if(condition, 429, retry_after=retry_after)
    run = Simulation(provider, 400, settings={"max_attempts": 1}).run()
    assert run.answered == 400
    assert run.seconds < 80


def test_a_429_that_names_concurrency_lowers_that_and_not_the_rate():
    fault = classify(429, {"Retry-After": "1"}, b'{"error": "Too many concurrent requests"}')

    def provider(visit):
        return (0, fault) if visit.in_flight >= 20 else 5

    run = Simulation(provider, 600).run()
    assert run.answered == 600
    assert 150 / run.seconds > 0.85
    assert sum(run.attempts.values()) < 660


def test_a_crowd_of_other_users_does_not_leave_concurrency_low():
    fault = classify(429, {}, b'{"error": "Too many concurrent requests"}')
    run = Simulation(fails_if(lambda _: now() < 5, fault, latency=60), 200).run()
    assert run.answered == 200
    assert run.seconds < 200


@pytest.mark.parametrize("retry_after", [None, 0, 1])
def test_a_long_spell_of_429s_is_met_with_few_requests_and_then_full_speed(retry_after):
    provider = fails_if(lambda _: 1 < now() < 600, 429, retry_after=retry_after)
    run = Simulation(provider, 600).run()
    assert run.answered == 600
    assert run.throttled < 600
    assert run.seconds < 700


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_honoured(status):
    provider = fails_if(lambda visit: visit.attempt == 1, status, retry_after=90)
    assert 90 <= Simulation(provider, 1).run().seconds < 92


def test_concurrency_grows_while_calls_take_minutes():
    run = Simulation(lambda _: 300, 500).run()
    assert run.peak == 500
    assert run.seconds < 330


def test_faults_do_not_stop_a_model_whose_first_answer_takes_minutes():
    draw = random.Random(1).random
    run = Simulation(fails_if(lambda _: draw() < 0.3, 500, latency=300), 200).run()
    assert (run.answered, run.stopped) == (200, [])


def queueing(slots, seconds):
    free_at = [0.0] * slots

    def provider(visit):
        free_at.append(max(free_at.pop(0), now()) + seconds)
        return free_at[-1] - now()

    return provider


def test_concurrency_stops_growing_when_calls_only_queue():
    assert Simulation(queueing(4, 0.2), 600).run().peak < 64


@pytest.mark.parametrize(("given", "peak"), [({}, 4), ({"concurrency": 16}, 16)])
def test_a_slow_server_of_ones_own_is_not_flooded(given, peak):
    assert (
        Simulation(queueing(1, 30), 100, settings={"preset": "ollama", **given}).run().peak == peak
    )


@pytest.mark.parametrize(
    "fault",
    [500, 503, 504, Unreachable("retry", "refused"), Fault("retry", "reset")],
    ids=str,
)
@pytest.mark.parametrize("concurrency", [1, None])
def test_an_outage_of_hours_loses_no_trial(fault, concurrency):
    provider = fails_if(lambda _: 1 < now() < 3 * HOUR, fault)
    run = Simulation(provider, 300, settings={"concurrency": concurrency}).run()
    assert (run.answered, run.failed) == (300, 0)
    assert sum(run.attempts.values()) < 300 + 500
    assert run.seconds < 3 * HOUR + 120
    assert "paused" in run.told[0]
    assert "answers again" in run.told[-1]


def test_a_host_that_never_accepts_a_connection_is_reported_in_seconds():
    run = Simulation(lambda _: (10, Unreachable("retry", "no route")), 1000).run()
    assert "base_url" in run.stopped[0]
    assert run.seconds < 30


def test_an_outage_past_max_outage_s_stops_the_model_with_the_remedy():
    provider = fails_if(lambda _: now() > 1, 503)
    run = Simulation(provider, 1000, settings={"max_outage_s": 600}).run()
    assert "max_outage_s" in run.stopped[0]
    assert run.failed == 0
    assert 600 < run.seconds < 700


@pytest.mark.parametrize("fault", [500, 503, TimedOut("retry", "timed out")], ids=str)
def test_a_server_that_always_errs_is_given_up_within_a_minute(fault):
    run = Simulation(fails_if(lambda _: True, fault), 1000).run()
    assert run.stopped
    assert run.seconds < 60
    assert sum(run.attempts.values()) < 60


@pytest.mark.parametrize(
    "fault", [500, 503, Fault("retry", "reset"), TimedOut("retry", "timed out")], ids=str
)
def test_a_few_prompts_that_always_fail_fail_alone_within_their_attempts(fault):
    run = Simulation(fails_if(lambda visit: visit.call % 20 == 0, fault), 200).run()
    assert (run.answered, run.failed, run.stopped) == (190, 10, [])
    assert max(run.attempts.values()) <= 7
    assert run.seconds < 60


@pytest.mark.parametrize("fault", [500, 504, Fault("retry", "reset")], ids=str)
def test_the_last_prompts_of_a_run_may_always_fail(fault):
    provider = fails_if(lambda visit: visit.call >= 46, fault)
    run = Simulation(provider, 50, settings={"concurrency": 1}).run()
    assert (run.answered, run.failed) == (46, 4)
    assert run.seconds < 120


@pytest.mark.parametrize("paid", [False, True])
@pytest.mark.parametrize("status", [500, 502, 504])
@pytest.mark.parametrize(
    ("bad", "calls"),
    [(range(30), 300), (range(150), 600), (range(0, 300, 30), 300), (range(290, 300), 300)],
    ids=["first", "many first", "scattered", "last"],
)
def test_prompts_that_always_fail_do_so_promptly_wherever_they_are(bad, calls, status, paid):
    run = Simulation(fails_if(lambda visit: visit.call in bad, status), calls, paid=paid).run()
    assert (run.answered, run.failed, run.stopped) == (calls - len(bad), len(bad), [])
    assert run.seconds < 90


def test_a_prompt_that_a_gateway_cuts_off_after_a_minute_is_sent_twice():
    run = Simulation(lambda visit: (60, 504) if visit.call == 5 else 30, 200, paid=True).run()
    assert (run.answered, run.failed, run.attempts[5]) == (199, 1, 2)


def test_an_hour_of_faults_that_may_be_billed_costs_few_calls():
    run = Simulation(fails_if(lambda _: 2 < now() < HOUR, 504), 1000, paid=True).run()
    assert (run.answered, run.failed) == (1000, 0)
    assert sum(run.attempts.values()) < 1000 + run.peak + 30


def test_models_under_one_bound_keep_it_full_with_few_calls_waiting(monkeypatch):
    begun, waiting, start = [], [], Pool.start
    monkeypatch.setattr(Pool, "start", lambda *given: begun.append(1) or start(*given))

    def provider(visit):
        waiting.append(len(begun) - len(waiting))
        return 1.0 if visit.model == "m0" else 0.5

    run = Simulation(provider, calls=8000, models=20, settings={"concurrency": 256}).run()
    assert (run.answered, run.peak) == (8000, 256)
    assert run.seconds < 1.2 * 8000 * 0.525 / 256
    assert max(waiting[2000:]) < 1500  # and not the whole bound for each of the 20
