"""A manifest's models, resolved to endpoints, prices and the weights that are served."""

import asyncio
import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import orjson

from causalsweep.core.errors import InputError, Problems, did_you_mean, nearest
from causalsweep.core.files import replacing
from causalsweep.engine.calls.target import Target
from causalsweep.engine.http.session import AwakeClock, open_session
from causalsweep.engine.http.transport import KeySource, Transport
from causalsweep.local import models as local_models
from causalsweep.local.models import DEFAULT_SLOTS, MOST_SLOTS, HubModel, locate
from causalsweep.manifest.load import ManifestFile
from causalsweep.manifest.models import ModelSettings
from causalsweep.providers.endpoint import Endpoint, check_model, presets, resolve_endpoint
from causalsweep.providers.payloads import WRONG_SHAPE, parse, picked, section
from causalsweep.providers.prices import price_of
from causalsweep.providers.types import Fault, Json
from causalsweep.providers.wire import prompt_cache_for
from causalsweep.store.cache import Cache
from causalsweep.sweep.grid import Grid
from causalsweep.task_api.layout import BASELINE

_MOST_EARLIER_CAPS = 8

_WEIGHTS_FILE = "weights.json"
"""In the cache's folder: for each model, the weights that it was first and last seen with."""
_TIMEOUT_S = 5

_OF_THE_WEIGHTS = ("root", "digest", "size", "n_params", "n_vocab", "n_embd")
"""vLLM and SGLang give `root`, Ollama `digest`, and llama.cpp the rest."""


def resolve_targets(file: ManifestFile, problems: Problems) -> list[Target]:
    endpoints = _endpoints(file, problems)
    targets, labels = [], {BASELINE}
    for model in file.manifest.all_models:
        place = f"{file.name}: model {model.label!r}"
        if model.label in labels:
            problems.add(f"{place}: that label is taken. Give the model a `name` of its own.")
        labels.add(model.label)
        if endpoint := endpoints.get(model.provider):
            with problems.at(place):
                check_model(endpoint, model)
            with problems.at(place):
                targets.append(_target(file, model, endpoint))
    return targets


def _endpoints(file: ManifestFile, problems: Problems) -> dict[str, Endpoint]:
    """Tables that no model uses are checked too, since such a name is often a misspelt preset."""
    tables, endpoints = file.manifest.providers, {}
    for name, table in tables.items():
        if not (table.base_url or table.preset or name in presets()) and nearest(name, presets()):
            hint = did_you_mean(name, presets())
            problems.add(f"{file.name}: providers.{name}: no preset, and no base_url. {hint}")
            continue
        with problems.at(f"{file.name}: providers.{name}"):
            endpoints[name] = resolve_endpoint(name, table)
    for model in file.manifest.all_models:
        if (name := model.provider) in tables:
            continue
        with problems.at(f"{file.name}: model {model.label!r}"):
            if name not in presets() and nearest(name, tables):
                raise InputError(f"unknown provider {name!r}. {did_you_mean(name, tables)}")
            endpoints[name] = resolve_endpoint(name, None)
    return endpoints


def _target(file: ManifestFile, model: ModelSettings, endpoint: Endpoint) -> Target:
    identity = endpoint.identity
    if endpoint.preset == "local":
        files = model.id if file.is_bundled else local_models.model_identity(model.id, file.folder)
        identity = f"local:{endpoint.api}:{files}"
        # The server gets a slot for each call, since a wait there would count as latency.
        given = filter(None, (model.concurrency, endpoint.settings.concurrency))
        slots = min(min(given, default=DEFAULT_SLOTS), MOST_SLOTS)
        model = model.model_copy(update={"concurrency": slots})
        # Nobody restarts our own server if it dies, so there is no outage to wait out.
        settings = endpoint.settings.model_copy(update={"max_outage_s": 3})
        endpoint = replace(endpoint, settings=settings)
    if tag := model.cache_tag or file.manifest.cache_tag:
        identity += f"\n#{tag}"
    batch = endpoint.settings.batch if model.batch is None else model.batch
    list_price = price_of(endpoint, model, batch=False)
    batch_price = price_of(endpoint, model, batch=True) if endpoint.supports_batch else None
    prompt_cache = prompt_cache_for(endpoint, model)
    return Target(model, endpoint, identity, batch, list_price, batch_price, prompt_cache)


def with_earlier_caps(grid: Grid, cache: Cache) -> Grid:
    """Lets each model reuse the replies that it finished under another cap, up to its highest.

    Models that differ in nothing but `max_tokens` are there to be compared, and share none.
    """
    apart = {"name", "tags", "sweep", "max_tokens"}
    likenesses = [(t.identity, t.model.model_dump_json(exclude=apart)) for t in grid.all_targets]
    in_use = defaultdict[tuple[str, str], set[int]](set)
    for likeness, target in zip(likenesses, grid.all_targets, strict=True):
        in_use[likeness].update(target.model.max_tokens)
    targets = []
    for likeness, target in zip(likenesses, grid.all_targets, strict=True):
        own, stored = target.model.max_tokens, cache.caps(target.identity, target.model.id)
        # A cap of the model's own list counts only if it was used before the list was.
        before = stored[: stored.index(own[0])] if own and own[0] in stored else stored
        others = in_use[likeness].difference(set(own) & set(before))
        caps = [cap for cap in stored if cap not in others and (not own or cap <= own[-1])]
        targets.append(replace(target, earlier_caps=tuple(caps[-_MOST_EARLIER_CAPS:])))
    return grid.with_targets(targets)


def check_can_buy(file: ManifestFile, targets: Sequence[Target], problems: Problems) -> None:
    """What matters only if calls are to be made."""
    for target in targets:
        with problems.at(f"{file.name}: model {target.model.label!r}"):
            if target.endpoint.preset == "local":
                local_models.check_model(target.model.id, file.folder)
            if (budget := file.manifest.budget_usd) != math.inf and target.pricing is None:
                raise InputError(
                    "its price is unknown. Give it in dollars per million tokens, as in "
                    "price = { input = 0.15, output = 0.60 }, or run with no cap: budget_usd = inf."
                )
            if budget not in (None, math.inf) and target.is_paid and not target.model.max_tokens:
                raise InputError(
                    "without max_tokens a call could cost anything. Set it, to keep budget_usd."
                )


async def with_weights(grid: Grid, home: Path, cache: Path, keys: KeySource | None = None) -> Grid:
    """Weights other than a model's first count as a `cache_tag`. Without keys, the last seen do."""
    path, targets = cache / _WEIGHTS_FILE, grid.all_targets
    seen: dict[str, list[str]] = {}
    with suppress(FileNotFoundError):
        try:
            seen = orjson.loads(path.read_bytes())
        except (orjson.JSONDecodeError, NotADirectoryError, PermissionError):
            raise InputError(f"{path} can't be read. Restore it, or check --cache.") from None
    if keys and (told := await _ask_weights(targets, home, keys)):
        seen |= {name: [seen.get(name, [weights])[0], weights] for name, weights in told.items()}
        with replacing(path) as scratch:
            scratch.write_bytes(orjson.dumps(seen, option=orjson.OPT_INDENT_2))

    def tagged(target: Target) -> Target:
        first, last = seen.get(_name(target), ("", ""))
        tag = "" if first == last else f"\n#{last}"
        return replace(target, secret_identity=target.secret_identity + tag)

    return grid.with_targets(map(tagged, targets))


def _name(target: Target) -> str:
    return f"{target.model.id} at {target.identity}"


async def _ask_weights(targets: Sequence[Target], folder: Path, keys: KeySource) -> dict[str, str]:
    async def weights_of(target: Target) -> str | None:
        endpoint, model = target.endpoint, target.model
        if endpoint.preset == "local":  # a file's own fingerprint is in the key already
            if isinstance(place := locate(model.id, folder), HubModel):
                from causalsweep.local.store import hub_weights  # needs the `local` extra

                return await asyncio.to_thread(hub_weights, model.id, place)
        # A hosted provider's list says nothing of weights.
        elif not (endpoint.quirks.api_key_env or endpoint.quirks.price_provider):
            url = f"{endpoint.base_url}/models{endpoint.query}"
            if endpoint.preset == "ollama":
                url = f"{endpoint.base_url.removesuffix('/v1')}/api/tags{endpoint.query}"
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


def _served_weights(payload: Json, model_id: str) -> str | None:
    listed = payload.get("data") or payload["models"]
    named = [m for m in listed if m.get("id", m.get("name")) in (model_id, f"{model_id}:latest")]
    if named:
        facts = picked(section(named[0], "meta") | named[0], _OF_THE_WEIGHTS)
    else:  # llama.cpp serves its one model under any id, and lists it by its file
        (only,) = listed
        facts = picked(section(only, "meta") | only, ("id", *_OF_THE_WEIGHTS))
    return orjson.dumps(facts).decode() if facts else None
