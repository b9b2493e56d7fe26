"""Many kinds of limiter that do not describe themselves."""

import random

import pytest

from tests.support.limited_provider import Provider
from tests.support.virtual_time import Simulation


@pytest.fixture(autouse=True)
def same_jitter(monkeypatch):
    monkeypatch.setattr(random, "uniform", random.Random(0).uniform)


MINUTES = {"period_s": 60, "span": (180, 420)}
FAR = {"latency_s": 1, "sigma": 0.5, "travel_s": 0.02}
PROVIDERS = {
    "long tail": Provider("bucket", 30, latency_s=2, sigma=1, stragglers=0.02, headers=True),
    "told 60 s": Provider("bucket", 10, retry_after=60, span=(0, 90)),
    "told 10 s": Provider("bucket", 10, retry_after=10),
    "sliding": Provider("sliding", 10),
    "fixed": Provider("fixed", 10),
    "slow 429s": Provider("sliding", 20, refusal_s=0.2),
    "slow model": Provider("sliding", 10, latency_s=20, sigma=0.5),
    "3 at once": Provider("cap", 3, latency_s=0.3),
    "10 at once": Provider("cap", 10, latency_s=1, sigma=0.5, refusal_s=0.2),
    "50 at once": Provider("cap", 50, latency_s=4, sigma=0.5, retry_after=None),
    "7 at once, far away": Provider("cap", 7, retry_after=None, **FAR),
    "3 at once, far away, then 4": Provider("cap", 3, changes_by=4 / 3, span=(60, 120), **FAR),
    "fixed minute": Provider("fixed", 2, retry_after=None, **MINUTES),
    "sliding minute": Provider("sliding", 2, retry_after=1, **MINUTES),
    "halves": Provider("sliding", 20, changes_by=0.5, span=(35, 75)),
    "low, and halves": Provider("bucket", 4, changes_by=0.5, latency_s=2, span=(20, 200)),
    "doubles": Provider("bucket", 8, changes_by=2, span=(45, 75)),
    "shared cap": Provider("cap", 3, sigma=0.5, models=4),
    "shared window": Provider("sliding", 10, models=4),
    "a limit each": Provider("bucket", 4, models=2, per_model=True, span=(40, 80)),
}


@pytest.mark.parametrize("name", PROVIDERS)
def test_nine_tenths_of_a_limit_are_used_with_few_429s(name):
    provider = PROVIDERS[name].run()
    assert provider.simulation.failed == 0
    assert provider.used >= 0.9
    assert provider.throttled <= 0.05


def test_a_refused_call_waits_as_long_as_it_was_told_while_others_go_on():
    refused_at, waits = {}, []
    for at, call, used in Provider("bucket", 10, retry_after=10, span=(0, 20)).run().visits:
        if call in refused_at:
            waits.append(at - refused_at.pop(call))
        if not used:
            refused_at[call] = at
    assert min(waits) >= 10


@pytest.mark.slow
def test_a_server_that_penalises_early_calls_gets_few_of_them():
    provider = Provider("bucket", 10, retry_after=60, penalises=True, span=(0, 600)).run()
    assert provider.ignored_waits <= 6
    assert provider.used >= 0.7


@pytest.mark.parametrize("seed", range(3))
def test_429s_on_a_tenth_of_calls_at_random_are_not_taken_for_a_limit(seed):
    draw = random.Random(seed).random
    run = Simulation(lambda _: (0.02, 429) if draw() < 0.1 else 1, 300).run()
    assert run.seconds < 45
