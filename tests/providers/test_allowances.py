import pytest

from causalsweep.providers.endpoint import read_allowances
from causalsweep.providers.types import Allowance


def per_minute(headers, preset=None):
    return {name: found.per_minute for name, found in read_allowances(headers, preset).items()}


def test_openais_headers():
    headers = {"x-ratelimit-limit-tokens": "30000", "x-ratelimit-remaining-tokens": "0"}
    assert read_allowances(headers) == {"tokens": Allowance(30000, 30000, 0)}


def test_anthropic_limits_input_and_output_apart():
    limits = {"requests": 50, "input-tokens": 40000, "output-tokens": 8000}
    headers = {f"anthropic-ratelimit-{name}-limit": str(limit) for name, limit in limits.items()}
    assert per_minute(headers) == {"requests": 50, "input_tokens": 40000, "output_tokens": 8000}


def test_the_period_depends_on_the_provider():
    headers = {"x-ratelimit-limit-tokens": "2000", "x-ratelimit-limit-requests": "900"}
    assert per_minute(headers, "openai") == {"requests": 900, "tokens": 2000}
    assert per_minute(headers, "groq") == {"tokens": 2000}
    assert per_minute(headers, "together")["tokens"] == 120_000
    assert per_minute(headers | {"x-ratelimit": "false"}, "huggingface")["tokens"] == 120_000


@pytest.mark.parametrize("requests", ["req", "requests"])
def test_a_header_may_name_its_period(requests):
    names = (f"{requests}-minute", "tokens-minute", "requests-day")
    headers = {f"x-ratelimit-limit-{name}": str(n) for n, name in enumerate(names, 1)}
    assert per_minute(headers) == {"requests": 1, "tokens": 2}


@pytest.mark.parametrize("value", ["-1", "0", "", "nan", "inf", "many"])
def test_a_limit_that_cannot_be_one_is_ignored(value):
    assert read_allowances({"x-ratelimit-limit-requests": value}) == {}
