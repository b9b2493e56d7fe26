"""Keeps stored replies from being reused when new weights are served under the same id."""

import asyncio
import hashlib
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import orjson

from causalsweep.core.errors import InputError
from causalsweep.core.files import replacing
from causalsweep.engine.calls.target import Target
from causalsweep.engine.http.session import AwakeClock, open_session
from causalsweep.engine.http.transport import KeySource, Transport
from causalsweep.local.models import HubModel, locate
from causalsweep.providers.endpoint import Endpoint
from causalsweep.providers.payloads import WRONG_SHAPE, parse, picked, section
from causalsweep.providers.types import Fault, Json
from causalsweep.sweep.prepare import Sweep

_FILE_NAME = "weights.json"
"""In the cache's folder: for each model, the weights that it was first and last seen with."""
_TIMEOUT_S = 5

_OF_THE_WEIGHTS = ("root", "digest", "size", "n_params", "n_vocab", "n_embd")
"""vLLM and SGLang give `root`, Ollama `digest`, and llama.cpp the rest."""


async def with_weights(sweep: Sweep, cache: Path, keys: KeySource | None = None) -> Sweep:
    """Weights other than a model's first count as a `cache_tag`. Without keys, the last seen do."""
    path, targets = cache / _FILE_NAME, sweep.grid.all_targets
    seen: dict[str, list[str]] = {}
    with suppress(FileNotFoundError):
        try:
            seen = orjson.loads(path.read_bytes())
        except (orjson.JSONDecodeError, NotADirectoryError, PermissionError):
            raise InputError(f"{path} can't be read. Restore it, or check --cache.") from None
    if keys and (told := await _ask(targets, sweep.file.folder, keys)):
        seen |= {name: [seen.get(name, [weights])[0], weights] for name, weights in told.items()}
        with replacing(path) as scratch:
            scratch.write_bytes(orjson.dumps(seen, option=orjson.OPT_INDENT_2))

    def tagged(target: Target) -> Target:
        first, last = seen.get(_name(target), ("", ""))
        tag = "" if first == last else f"\n#{last}"
        return replace(target, secret_identity=target.secret_identity + tag)

    return replace(sweep, grid=sweep.grid.with_targets(map(tagged, targets)))


def _name(target: Target) -> str:
    return f"{target.model.id} at {target.identity}"


async def _ask(targets: Sequence[Target], folder: Path, keys: KeySource) -> dict[str, str]:
    async def weights_of(target: Target) -> str | None:
        endpoint, model = target.endpoint, target.model
        if endpoint.preset == "local":  # a file's own fingerprint is in the key already
            if isinstance(place := locate(model.id, folder), HubModel):
                from causalsweep.local.store import hub_weights  # needs the `local` extra

                return await asyncio.to_thread(hub_weights, model.id, place)
        elif url := _models_url(endpoint):
            with suppress(Fault, TimeoutError, *WRONG_SHAPE):  # a server need not tell
                async with asyncio.timeout(_TIMEOUT_S):
                    listed = await Transport(session, clock, endpoint, model, keys).fetch(url)
                return _served_weights(parse(listed), model.id)
        return None

    models = {_name(target): target for target in targets}
    async with open_session() as session:
        with closing(AwakeClock()) as clock:
            told = await asyncio.gather(*map(weights_of, models.values()))
    return {
        name: f"weights-{hashlib.sha256(weights.encode()).hexdigest()[:12]}"
        for name, weights in zip(models, told, strict=True)
        if weights
    }


def _models_url(endpoint: Endpoint) -> str | None:
    """None for a hosted provider, whose list says nothing of weights."""
    if endpoint.quirks.api_key_env or endpoint.quirks.price_provider:
        return None
    if endpoint.preset == "ollama":
        return f"{endpoint.base_url.removesuffix('/v1')}/api/tags{endpoint.query}"
    return f"{endpoint.base_url}/models{endpoint.query}"


def _served_weights(payload: Json, model_id: str) -> str | None:
    listed = payload.get("data") or payload["models"]
    named = [m for m in listed if m.get("id", m.get("name")) in (model_id, f"{model_id}:latest")]
    if named:
        facts = picked(section(named[0], "meta") | named[0], _OF_THE_WEIGHTS)
    else:  # llama.cpp serves its one model under any id, and lists it by its file
        (only,) = listed
        facts = picked(section(only, "meta") | only, ("id", *_OF_THE_WEIGHTS))
    return orjson.dumps(facts).decode() if facts else None
