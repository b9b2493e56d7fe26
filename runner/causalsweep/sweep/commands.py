"""Running, planning and reporting, as both the command line and the Python API do them."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from causalsweep.core.errors import InputError, Problems, did_you_mean
from causalsweep.manifest.load import ManifestSource
from causalsweep.report.run_status import open_batches_usd
from causalsweep.store.cache import Cache
from causalsweep.store.run_store import RunStore, running
from causalsweep.sweep.execution.progress import Interrupts, Observer
from causalsweep.sweep.execution.starting import (
    keep_old_study,
    profiled_usd,
    remember_home,
    trial_keys,
)
from causalsweep.sweep.planning import dry_run
from causalsweep.sweep.planning.plan import check_affordable, plan_models
from causalsweep.sweep.prepare import Sweep, may_stop_sooner
from causalsweep.sweep.running import Options, Ready, at_home, check, execute, load_sweep, notices
from causalsweep.sweep.targets import with_earlier_caps, with_weights

if TYPE_CHECKING:
    from causalsweep.sweep.publishing import Published


async def run(
    source: ManifestSource,
    options: Options,
    observer: Observer,
    interrupts: Interrupts,
    *,
    report: bool,
) -> "Published":
    ready = await check(source, options, observer)
    if not options.offline:
        await check_affordable(ready.sweep, ready.options.cache, options.limit)
        # Another folder may have started the manifest in the meantime.
        ready = replace(ready, options=at_home(ready.sweep, ready.options, observer))
    return await run_ready(ready, observer, interrupts, report=report)


async def run_ready(
    ready: Ready, observer: Observer, interrupts: Interrupts, *, report: bool
) -> "Published":
    with running(ready.folder):
        if not ready.options.offline:
            remember_home(ready.sweep, ready.options.results)
        finished, changed = await execute(ready, observer, interrupts)
        report = report and not interrupts.count  # whoever interrupts wants it over soon
        from causalsweep.sweep.publishing import publish_run  # slow, so not before the calls

        return await asyncio.to_thread(publish_run, ready, finished, changed, report)


async def _checked_sweep(source: ManifestSource, observer: Observer, *, to_buy: bool) -> Sweep:
    problems = Problems()
    sweep = await load_sweep(source, problems, observer, to_buy=to_buy)
    problems.raise_if_any()
    return sweep


async def preview(
    source: ManifestSource,
    cache: Path,
    number: int | None,
    wanted: Mapping[str, str | None],
    observer: Observer,
) -> list[dry_run.Preview]:
    """One trial or, without its number, every strategy's first case with the first model."""
    sweep = await _checked_sweep(source, observer, to_buy=False)
    grid = await with_weights(sweep.grid, sweep.file.folder, cache)
    for notice in notices(sweep):
        observer.tell(notice)
    labels = [target.model.label for target in grid.targets]
    strategies = {arm.label for block in grid.blocks for arm in block.arms}
    for kind, known in ("model", labels), ("strategy", strategies):
        if (label := wanted[kind]) and label not in known:
            hint = did_you_mean(label, known)
            raise InputError(f"{sweep.file.name} has no {kind} {label!r}. {hint}")
    if number is not None:
        trials = [grid.trial(number)] if number < grid.size else []
    else:
        firsts = dry_run.first_trials(grid, labels.index(wanted["model"] or labels[0]))
        label = wanted["strategy"]
        trials = [t for t in firsts if label in (None, grid.blocks[t.block].arms[t.arm].label)]
    if not trials:
        raise InputError(f"none of the {grid.size:,} trials (numbered from 0) fits. Check `plan`.")
    with Cache(cache) as replies:
        grid = with_earlier_caps(grid, replies)
        return [await dry_run.preview(grid, trial, replies) for trial in trials]


async def plan(source: ManifestSource, options: Options, observer: Observer) -> dict[str, Any]:
    sweep = await _checked_sweep(source, observer, to_buy=True)
    options, budget = at_home(sweep, options, observer), sweep.file.manifest.budget_usd
    grid, search = await with_weights(sweep.grid, sweep.file.folder, options.cache), None
    with RunStore(options.results / sweep.file.manifest.name) as store:
        used, held = store.used_usd(), open_batches_usd(store, options.cache)
        old = keep_old_study(store, dry=True)
        if any(block.settings.size_ladder for block in grid.blocks):
            from causalsweep.sweep.execution.search import Search  # loads numpy

            cells = trial_keys(sweep.file, grid, sweep.templates)[0]
            search = Search(grid, cells, store, lambda _: False, lambda *_: None)
    with Cache(options.cache) as replies:
        models, missed = await plan_models(grid, replies, options.limit, search)
    used += profiled_usd(options.results / sweep.file.manifest.name)
    priced = [model.usd for model in models if model.usd]
    troubles = [*dict.fromkeys(error for model in models for error in model.errors), missed]
    return {
        "name": sweep.file.manifest.name,
        "trials": sum(model.trials for model in models),
        "calls": sum(model.calls for model in models),
        "most_calls": sum(model.most_calls for model in models),
        "cached": sum(model.cached for model in models),
        "usd": [*map(sum, zip(*priced, strict=True))] if len(priced) == len(models) else None,
        "budget_usd": None if budget == math.inf else budget,
        "used_usd": used,
        "open_batches_usd": held,
        "repeats": grid.repeats,
        "grid": [
            {
                "task": block.task.name,
                **block.series.labels,
                "cases": len(block.series),
                "strategies": [arm.label for arm in block.arms],
            }
            for block in grid.blocks
        ],
        "main_labels": {task.name: task.main_labels for task in grid.tasks},
        "models": [asdict(model) for model in models],
        "notices": [*old, *may_stop_sooner(grid), *notices(sweep), *filter(None, troubles)],
    }
