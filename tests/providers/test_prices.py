import pickle
import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from causalsweep.providers.prices import price_of
from causalsweep.providers.types import Usage
from tests.support.provider_calls import endpoint_of, model_of

MILLION_EACH = Usage(10**6, 10**6)


HOSTED = ["openai", "azure", "anthropic", "deepseek", "gemini", "openrouter"]
HOSTED += ["groq", "together", "mistral", "xai", "fireworks", "cerebras", "bedrock"]


def pricing(name, model_id="m", batch=False, **settings):
    base_url = None if name == "local" else "http://127.0.0.1:9"
    endpoint = endpoint_of(name, preset=name if name in HOSTED else None, base_url=base_url)
    return price_of(endpoint, model_of(model_id, **settings), batch=batch)


@pytest.mark.parametrize("name", HOSTED)
@pytest.mark.slow
def test_every_listed_model_costs_what_the_library_says(name):
    provider_id = endpoint_of(
        name, preset=name, base_url="http://127.0.0.1:9"
    ).quirks.price_provider
    compared = 0
    for model in get_snapshot().find_provider(None, provider_id, None).models:
        model_id = f"accounts/fireworks/models/{model.id}" if name == "fireworks" else model.id
        if (ours := pricing(name, model_id)) is None:
            continue
        for hour, prompt in ((0, 900), (1, 200_000), (4, 200_001), (7, 900_000), (17, 900)):
            at = datetime.now(UTC).replace(hour=hour, minute=0, second=0)
            usage = genai_prices.Usage(
                input_tokens=prompt,
                output_tokens=700,
                output_reasoning_tokens=200,
                cache_read_tokens=500,
                cache_write_tokens=100,
            )
            theirs = genai_prices.calc_price(
                usage, model_id, provider_id=provider_id, genai_request_timestamp=at
            )
            cost = ours.cost(Usage(prompt, 700, 200, 500, 100), at.timestamp())
            assert cost == pytest.approx(float(theirs.total_price), rel=1e-9), model.id
            assert cost <= ours.worst_case(prompt, 700) * (1 + 1e-9)
        compared += 1
    assert compared >= 3


@pytest.mark.parametrize(
    ("name", "model_id"),
    [("openai", "gpt-4o-mini"), ("openai", "gpt-4"), ("anthropic", "claude-haiku-4-5")],
)
def test_batches_cost_half(name, model_id):
    full = pricing(name, model_id).cost(MILLION_EACH)
    assert pricing(name, model_id, batch=True).cost(MILLION_EACH) == pytest.approx(full / 2)


def test_a_service_tier_changes_the_price():
    def cost(**extra_body):
        return pricing("openai", "gpt-5.2", extra_body=extra_body).cost(MILLION_EACH)

    assert cost(service_tier="flex") < cost() < cost(service_tier="priority")


def test_the_manifests_price_comes_first():
    price = {"input": 2, "output": 8, "cached_input": 1}
    own = pickle.loads(pickle.dumps(pricing("openai", "gpt-4o", price=price)))
    assert own.cost(Usage(10**6, 10**6, cached_input_tokens=500_000)) == pytest.approx(9.5)
    assert own.worst_case(10**6, 10**6) == pytest.approx(10)
    assert pricing("lab", batch=True, price=price).cost(MILLION_EACH) == pytest.approx(5)


def test_ones_own_server_is_free_and_an_unknown_hosted_model_is_not():
    for name in ("lab", "vllm", "llamacpp", "ollama"):
        assert pricing(name, "gpt-4o").worst_case(1, 1) == 0
    assert pricing("openai", "no-such-model") is None
    assert pricing("openrouter", "openrouter/auto") is None
    assert pricing("openai", "gpt-4o").cost(Usage(input_tokens=5)) is None
    assert pricing("local").cost(Usage()) == pricing("local").worst_case(9, 9) == 0


def test_the_library_is_not_loaded_until_it_is_needed():
    code = "import sys, causalsweep.providers.prices; sys.exit('genai_prices' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
