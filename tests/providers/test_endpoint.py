import pickle
from dataclasses import replace

import pytest

from causalsweep.core.errors import InputError
from causalsweep.providers.endpoint import check_model, presets, resolve_endpoint
from tests.support.provider_calls import endpoint_of, model_of

HOST = "http://127.0.0.1:9"
SECRET = "Zq81Lm29Xw47Rt56Yp03Kd"


@pytest.mark.parametrize(
    ("name", "root", "key_variable"),
    [
        ("openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
        ("deepseek", "https://api.deepseek.com", "DEEPSEEK_API_KEY"),
        ("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
        ("gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
        ("vllm", "http://127.0.0.1:8000/v1", None),
        ("llamacpp", "http://127.0.0.1:9931/v1", None),
        ("ollama", "http://127.0.0.1:11434/v1", None),
    ],
)
def test_a_preset_needs_no_table(name, root, key_variable):
    endpoint = resolve_endpoint(name, None)
    assert (endpoint.url, endpoint.api_key_env) == (f"{root}/chat/completions", key_variable)


@pytest.mark.parametrize(
    ("name", "settings", "path"),
    [
        ("lab", {"base_url": f" {HOST}/v1/ "}, "/v1/chat/completions"),
        ("lab", {"base_url": f"{HOST}/v1/chat/completions"}, "/v1/chat/completions"),
        ("lab", {"base_url": HOST, "api": "anthropic"}, "/v1/messages"),
        ("lab", {"base_url": HOST, "preset": "ollama"}, "/v1/chat/completions"),
        ("anthropic", {"base_url": f"{HOST}/v1/messages"}, "/v1/messages"),
        ("azure", {"base_url": f"{HOST}/", "api": "responses"}, "/openai/v1/responses"),
        ("azure", {"base_url": f"{HOST}/d/?api-version=1"}, "/d/chat/completions?api-version=1"),
    ],
)
def test_a_base_url_may_be_written_as_people_copy_it(name, settings, path):
    assert endpoint_of(name, **settings).url == HOST + path


@pytest.mark.parametrize("name", presets())
def test_an_endpoint_can_be_pickled_and_moved(name):
    endpoint = endpoint_of(name, base_url=HOST)
    assert pickle.loads(pickle.dumps(endpoint)) == endpoint
    assert replace(endpoint, base_url="http://127.0.0.1:7/v1").url.startswith("http://127.0.0.1:7/")


def test_a_server_of_ones_own_inherits_no_key_and_no_price():
    endpoint = endpoint_of("lab", base_url=HOST)
    assert (endpoint.preset, endpoint.api_key_env, endpoint.quirks.price_provider) == (
        None,
        None,
        None,
    )
    assert endpoint.headers(None, model_of()) == {"Content-Type": "application/json"}
    assert endpoint_of("openai", api_key_env="").api_key_env is None


def test_unknown_names_get_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'openai'"):
        resolve_endpoint("opnai", None)
    with pytest.raises(InputError, match="Did you mean 'vllm'"):
        endpoint_of("lab", preset="vlm")
    with pytest.raises(InputError, match="base_url is missing"):
        resolve_endpoint("azure", None)


@pytest.mark.parametrize(
    "url",
    [
        "localhost:8000",
        "ftp://a",
        "http://",
        "http://a:port",
        "http://[::1",
        "http://a b",
        "http://a..b",
    ],
)
def test_a_bad_address_is_refused(url):
    with pytest.raises(InputError, match="http:// or https://"):
        endpoint_of("lab", base_url=url)


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": f"http://me:{SECRET}@127.0.0.1/v1"},
        {"base_url": f"{HOST}/sk-{SECRET}/v1"},
        {"api_key_env": f"sk-{SECRET}"},
        {"api_key_env": f"gsk_{SECRET}"},
        {"api_key_env": SECRET},
        {"headers": {f"Authorization: {SECRET}": ""}},
    ],
)
def test_a_key_in_the_manifest_is_refused_and_not_echoed(settings):
    with pytest.raises(InputError) as raised:
        endpoint_of("openai", **settings)
    assert SECRET not in str(raised.value)


def test_all_problems_are_told_at_once():
    with pytest.raises(InputError) as raised:
        endpoint_of("lab", api_key_env="$KEY", headers={"X-A": "1\r\nX-B: 2", "Host": "other"})
    assert len(raised.value.problems) == 4


def test_anthropic_is_asked_for_the_version_that_takes_the_settings():
    def version(provider=None, **settings):
        endpoint = endpoint_of("anthropic", **provider or {})
        return endpoint.headers("k", model_of(**settings))["anthropic-version"]

    assert version() == "2026-10-21"
    assert version(temperature=0) == version(extra_body={"top_k": 5}) == "2023-06-01"
    assert version({"headers": {"Anthropic-Version": "mine"}}) == "mine"


def test_streaming_is_off_unless_set_or_needed():
    long = {"max_tokens": [4000, 64000]}
    assert not endpoint_of("openai").streams(model_of(**long))
    assert endpoint_of("openai", stream=True).streams(model_of())
    assert not endpoint_of("anthropic").streams(model_of(max_tokens=4000))
    assert endpoint_of("anthropic").streams(model_of(**long))
    assert not endpoint_of("anthropic", stream=True).streams(model_of(**long, stream=False))


@pytest.mark.parametrize(
    ("name", "provider", "model", "message"),
    [
        ("deepseek", {}, {"batch": True}, "batches can't be sent"),
        ("ollama", {"batch": True}, {}, "batches can't be sent"),
        ("gemini", {}, {"seed": 1}, "takes no seed"),
        ("openai", {"api": "responses"}, {"seed": 1}, "takes no seed"),
        ("openai", {"api": "responses"}, {"max_tokens": 8}, "at least 16"),
        ("openai", {}, {"thinking_budget": 2000}, "takes no thinking_budget"),
        ("openrouter", {}, {"thinking_budget": 9, "reasoning_effort": "low"}, "not both"),
        ("anthropic", {}, {}, "needs an output cap"),
        ("anthropic", {}, {"max_tokens": 9, "temperature": 1.5}, "from 0 to 1"),
        (
            "anthropic",
            {},
            {"max_tokens": [2000, 9000], "thinking_budget": 2000},
            "below max_tokens",
        ),
        ("openai", {"extra_body": {"stream": True}}, {}, "can't set stream"),
        ("openai", {}, {"extra_body": {"max_completion_tokens": 9}}, "the budget"),
    ],
)
def test_what_a_provider_is_known_to_refuse_is_caught(name, provider, model, message):
    with pytest.raises(InputError, match=message):
        check_model(endpoint_of(name, **provider), model_of(**model))


def test_a_model_may_opt_out_of_its_providers_batches():
    assert check_model(endpoint_of("ollama", batch=True), model_of(batch=False)) is None
