"""Golden request bodies. They key the cache, so a change here makes users pay again."""

import pytest

from causalsweep.providers.types import Question
from causalsweep.providers.wire import wire_for
from tests.support.provider_calls import APIS, SCHEMA, endpoint_of, makers_endpoint, model_of

USER = {"role": "user", "content": "Q"}
CHAT = {"model": "m", "messages": [USER]}


def encode(endpoint, question, **settings):
    return wire_for(endpoint).encode(endpoint, model_of(**settings), question)


@pytest.mark.parametrize(
    ("name", "settings", "fields"),
    [
        ("openai", {}, {"max_completion_tokens": 9}),
        ("azure", {"seed": 0}, {"max_completion_tokens": 9, "seed": 0}),
        ("lab", {"temperature": 0}, {"max_tokens": 9, "temperature": 0}),
        ("vllm", {"top_p": 1}, {"max_tokens": 9, "top_p": 1}),
        ("ollama", {"reasoning_effort": "none"}, {"max_tokens": 9, "reasoning_effort": "none"}),
        ("llamacpp", {"thinking_budget": 5}, {"max_tokens": 9, "thinking_budget_tokens": 5}),
        ("local", {"thinking_budget": 5}, {"max_tokens": 9, "thinking_budget_tokens": 5}),
        ("deepseek", {"reasoning_effort": "max"}, {"max_tokens": 9, "reasoning_effort": "max"}),
        (
            "deepseek",
            {"reasoning_effort": "none"},
            {"max_tokens": 9, "thinking": {"type": "disabled"}},
        ),
        (
            "anthropic",
            {"reasoning_effort": "none"},
            {"max_tokens": 9, "thinking": {"type": "disabled"}},
        ),
        (
            "openrouter",
            {"reasoning_effort": "low"},
            {"max_tokens": 9, "reasoning": {"effort": "low"}},
        ),
        ("openrouter", {"thinking_budget": 5}, {"max_tokens": 9, "reasoning": {"max_tokens": 5}}),
        (
            "gemini",
            {"thinking_budget": 5},
            {
                "max_tokens": 9,
                "extra_body": {"google": {"thinking_config": {"thinking_budget": 5}}},
            },
        ),
    ],
)
def test_each_preset_has_its_own_fields(name, settings, fields):
    endpoint = endpoint_of(name, base_url=None if name == "local" else "http://127.0.0.1:9")
    assert encode(endpoint, Question("Q", 9), **settings) == CHAT | fields


def test_only_what_was_set_is_sent():
    assert encode(makers_endpoint("openai"), Question("Q")) == CHAT
    body = encode(makers_endpoint("responses"), Question("Q"))
    assert body == {"model": "m", "input": "Q", "store": False}


@pytest.mark.parametrize("api", APIS)
def test_delivery_leaves_the_body_alone(api):
    endpoint = makers_endpoint(api)
    body = encode(endpoint, Question("Q", 99), stream=True, batch=True)
    assert wire_for(endpoint).streamed(body)["stream"] is True
    assert body == encode(endpoint, Question("Q", 99))


def test_extra_fields_merge_with_the_models_last():
    routing = {"provider": {"only": ["a"], "allow_fallbacks": False}}
    endpoint = endpoint_of("openrouter", extra_body=routing)
    own = {"provider": {"only": ["b"]}, "reasoning": {"exclude": True}}
    assert encode(endpoint, Question("Q"), reasoning_effort="low", extra_body=own) == CHAT | {
        "provider": {"only": ["b"], "allow_fallbacks": False},
        "reasoning": {"effort": "low", "exclude": True},
    }
    assert encode(endpoint, Question("Q")) == CHAT | routing


def test_deepseek_is_shown_the_schema_that_it_cannot_enforce():
    shown = 'Reply with JSON that fits this schema: {"type":"object"}'
    assert encode(endpoint_of("deepseek"), Question("Q", schema={"type": "object"})) == CHAT | {
        "messages": [{"role": "system", "content": shown}, USER],
        "response_format": {"type": "json_object"},
    }


def test_anthropic_gets_a_schema_without_bounds():
    bounded = {
        "type": "array",
        "maxItems": 3,
        "items": {"anyOf": [{"type": "number", "maximum": 1}]},
    }
    question = Question("Q", 9, SCHEMA | {"properties": {"minimum": bounded}})
    sent = encode(endpoint_of("anthropic"), question)["output_config"]["format"]["schema"]
    assert sent["properties"] == {
        "minimum": {"type": "array", "items": {"anyOf": [{"type": "number"}]}}
    }
