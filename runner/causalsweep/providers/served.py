"""What a server of one's own says of the weights behind a model's id."""

import orjson

from causalsweep.providers.endpoint import Endpoint
from causalsweep.providers.payloads import picked, section
from causalsweep.providers.types import Json

_OF_THE_WEIGHTS = ("root", "digest", "size", "n_params", "n_vocab", "n_embd")
"""vLLM and SGLang give `root`, Ollama `digest`, and llama.cpp the rest."""


def models_url(endpoint: Endpoint) -> str | None:
    """None for a hosted provider, whose list says nothing of weights."""
    if endpoint.quirks.api_key_env or endpoint.price_provider:
        return None
    if endpoint.preset == "ollama":
        return f"{endpoint.base_url.removesuffix('/v1')}/api/tags{endpoint.query}"
    return f"{endpoint.base_url}/models{endpoint.query}"


def served_weights(payload: Json, model_id: str) -> str | None:
    listed = payload.get("data") or payload["models"]
    named = [m for m in listed if m.get("id", m.get("name")) in (model_id, f"{model_id}:latest")]
    if named:
        facts = picked(section(named[0], "meta") | named[0], _OF_THE_WEIGHTS)
    else:  # llama.cpp serves its one model under any id, and lists it by its file
        (only,) = listed
        facts = picked(section(only, "meta") | only, ("id", *_OF_THE_WEIGHTS))
    return orjson.dumps(facts).decode() if facts else None
