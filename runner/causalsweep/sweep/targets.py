"""A manifest's models, resolved to endpoints and prices."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from causalsweep.core.errors import InputError, Problems, did_you_mean, nearest
from causalsweep.engine.calls.target import Target
from causalsweep.local import models as local_models
from causalsweep.local.models import DEFAULT_SLOTS, MOST_SLOTS
from causalsweep.manifest.load import ManifestFile
from causalsweep.manifest.models import ModelSettings
from causalsweep.providers.endpoint import Endpoint, check_model, presets, resolve_endpoint
from causalsweep.providers.prices import price_of
from causalsweep.providers.wire import prompt_cache_for
from causalsweep.store.cache import Cache
from causalsweep.sweep.grid import Grid
from causalsweep.task_api.layout import BASELINE

_MOST_EARLIER_CAPS = 8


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
    likenesses = [
        (
            target.identity,
            target.model.model_dump_json(exclude={"name", "tags", "sweep", "max_tokens"}),
        )
        for target in grid.all_targets
    ]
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
            if file.manifest.budget_usd != math.inf:
                _check_bounded(target, has_budget=file.manifest.budget_usd is not None)


def _check_bounded(target: Target, *, has_budget: bool) -> None:
    if target.pricing is None:
        raise InputError(
            "its price is unknown. Give it in dollars per million tokens, as in "
            "price = { input = 0.15, output = 0.60 }, or run with no cap: budget_usd = inf."
        )
    if has_budget and target.is_paid and not target.model.max_tokens:
        raise InputError(
            "without max_tokens a call could cost anything. Set it, to keep budget_usd."
        )
