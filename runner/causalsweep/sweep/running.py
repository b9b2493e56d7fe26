"""One `run` command, from a manifest to the last stored trial."""

import asyncio
import os
import shutil
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from causalsweep import __version__
from causalsweep.core.errors import InputError, Problems
from causalsweep.core.files import MEGABYTE
from causalsweep.core.text import count
from causalsweep.engine.calls.call_store import LocalCallStore
from causalsweep.engine.waiting import now
from causalsweep.manifest.load import ManifestSource, load_manifest
from causalsweep.store.cache import Cache
from causalsweep.store.cache_files import rescue
from causalsweep.store.database import StoreError
from causalsweep.store.run_store import RunStore
from causalsweep.sweep.execution import starting
from causalsweep.sweep.execution.keys import Keys, check_allowed, environment
from causalsweep.sweep.execution.progress import HangWatch, Interrupts, Observer, Progress
from causalsweep.sweep.execution.recorder import LocalExecutor, Recorder
from causalsweep.sweep.planning.dry_run import missed_by_limit
from causalsweep.sweep.planning.plan import spending_cap
from causalsweep.sweep.prepare import Sweep, check_judges, check_sampling, files_named, prepare
from causalsweep.sweep.targets import check_can_buy, with_earlier_caps, with_weights
from causalsweep.task_api.catalog import built_in_settings

if TYPE_CHECKING:
    from causalsweep.sweep.cluster.driver import Driver

Executor: TypeAlias = "LocalExecutor | Driver"

_TICK_S = 0.25

_NOTE_EVERY_S = 2
_INTERRUPTED = "Interrupted. The same command carries on."
_LEAST_FREE_BYTES = 16 * MEGABYTE  # room to store the replies still in flight


@dataclass(frozen=True, slots=True)
class Options:
    results: Path = starting.RESULTS
    cache: Path = starting.CACHE
    limit: int | None = None
    offline: bool = False
    scheduler: str | None = None
    billed: float | None = None
    replace: bool = False


@dataclass(frozen=True, slots=True)
class Ready:
    """A checked sweep. `keys` is None offline, and empty on a cluster, whose workers have them."""

    sweep: Sweep
    options: Options
    keys: Keys | None

    @property
    def folder(self) -> Path:
        return self.options.results / self.sweep.file.manifest.name


async def load_sweep(
    source: ManifestSource, problems: Problems, observer: Observer, *, to_buy: bool
) -> Sweep:
    file = load_manifest(source, built_in_settings(), problems)
    if files := files_named(file.manifest):
        observer.tell(f"Running the Python that {file.name} names: {', '.join(files)}.")
    sweep = await prepare(file, problems)
    check_judges(sweep.grid, problems)
    if to_buy:
        check_sampling(sweep.grid, problems)
        check_can_buy(file, sweep.grid.all_targets, problems)
    return sweep


async def check(source: ManifestSource, options: Options, observer: Observer) -> Ready:
    problems = Problems()
    if options.limit is not None and options.limit < 1:
        problems.add("the limit is a number of trials, so it should be at least 1.")
    sweep = await load_sweep(source, problems, observer, to_buy=not options.offline)
    file = sweep.file
    keys = None if options.offline else Keys(())
    if not options.offline:
        with problems.at(file.name):
            check_allowed(sweep.grid.all_targets)
            if not options.scheduler:
                keys = Keys(sweep.grid.all_targets, Path.cwd(), file.folder)
                if token := environment(Path.cwd(), file.folder).get("HF_TOKEN"):
                    os.environ.setdefault("HF_TOKEN", token)  # to download a local model
    problems.raise_if_any()
    options = at_home(sweep, options, observer)
    grid = await with_weights(sweep.grid, file.folder, options.cache, keys)
    return Ready(replace(sweep, grid=grid), options, keys)


def at_home(sweep: Sweep, options: Options, observer: Observer) -> Options:
    results, cache = starting.find_home(sweep, options.results, options.cache)
    if results != options.results:
        observer.tell(f"Using the run in {results}, where {sweep.file.name} was first started.")
    return replace(options, results=results, cache=cache)


def notices(sweep: Sweep) -> list[str]:
    named = [name for name in sweep.grid.code if ".py:" not in name]  # `load_sweep` announces files
    code = [f"This manifest runs Python code: {', '.join(named)}."] if named else []
    warnings = list(sweep.warnings)
    for task in sweep.grid.tasks:
        if task.notices:
            warnings += task.notices([one.series for one in sweep.grid.blocks if one.task is task])
    return [*code, *(f"Warning: {warning}" for warning in warnings)]


async def execute(ready: Ready, observer: Observer, interrupts: Interrupts) -> tuple[bool, bool]:
    """Gives whether every trial that was asked for has an answer, and whether any has changed.

    The caller holds the run's lock.
    """
    sweep, options = ready.sweep, ready.options
    async with AsyncExitStack() as stack:
        cache = stack.enter_context(Cache(options.cache, write=not options.offline))
        sweep = replace(sweep, grid=with_earlier_caps(sweep.grid, cache))
        targets = sweep.grid.all_targets
        store = stack.enter_context(RunStore(ready.folder, write=True))
        log = stack.enter_context(closing(starting.RunLog(ready.folder, observer.tell)))
        for line in starting.keep_old_study(store):
            log.tell(line)
        if options.billed is not None:
            log.tell(starting.enter_bill(store, options.billed))
        cluster = None
        if options.scheduler and not options.offline:
            from causalsweep.sweep.cluster.connection import connect

            cluster = await stack.enter_async_context(connect(options.scheduler, targets))
        was_killed = any(start.ended_at is None for start in store.starts()[-1:])
        cells, changed = starting.adopt_grid(store, sweep, options.cache, replace=options.replace)
        start = store.begin()
        used = store.used_usd() + starting.profiled_usd(ready.folder)
        call_store = LocalCallStore(cache, store, start, spending_cap(sweep, used), used)
        if not options.offline:
            stack.enter_context(call_store.buying(targets))
        recorder = Recorder(
            sweep.grid, cells, call_store, log, options.limit, ask_again=not options.offline
        )
        if was_killed or changed or not recorder.all_answered:
            # Before any trial, since the run may be killed.
            await asyncio.to_thread(starting.remove_old_report, ready.folder)
        log.log(f"causalsweep {__version__} starts {count(sweep.grid.planned, 'trial')}.")
        for line in notices(sweep):
            log.tell(line)
        executor: Executor
        if cluster:
            from causalsweep.sweep.cluster.driver import Driver

            executor = Driver(cluster, sweep, call_store, log)
        else:
            paths = sweep.file.folder, ready.folder / "local-server.log"
            executor = LocalExecutor(sweep.grid, call_store, log, ready.keys, *paths)
        watch = stack.enter_context(HangWatch(log.tell, interrupts))
        try:
            if call_store.capped and not (options.offline or recorder.all_answered):
                await recorder.funds.estimate_costs(store, options.limit)
            await _supervise(executor, recorder, call_store, observer, interrupts, watch)
            await call_store.writer.flushed()
            if (cases := store.fact(starting.CASES_TO_REPLAY)) and not _disk_trouble(call_store):
                changed = True
                if options.limit or not recorder.all_answered:
                    rest = Recorder(sweep.grid, cells, call_store, log, None, ask_again=False)
                    await starting.replay_paid_trials(sweep.grid, rest, cache, cases, interrupts)
                if interrupts.count < 2:
                    call_store.note(starting.CASES_TO_REPLAY, 0)
        finally:
            await call_store.writer.close()
            displaced = _displacement(call_store)
            stopped = _reasons(ready, executor, call_store)
            log.log(f"The run ends. {' '.join(stopped)}")
            with suppress(StoreError):  # the disk is full; `stopped` has said so
                warnings = list(starting.spending_warnings(call_store, recorder.all_models))
                store.end(start, stopped + warnings)
                for warning in warnings:
                    log.tell(warning)
            if cache.is_displaced():
                rescue(cache, {one.id for one in store.starts()})
            if store.is_displaced():
                store.leave_path()
    if displaced:
        raise StoreError(displaced)
    changed |= any(model.done or model.failed for model in recorder.models)
    return recorder.all_answered and not call_store.writer.failure, changed


async def _supervise(
    executor: Executor,
    recorder: Recorder,
    call_store: LocalCallStore,
    observer: Observer,
    interrupts: Interrupts,
    watch: HangWatch,
) -> None:
    def progress() -> Progress:
        for model, tally in zip(recorder.all_models, executor.tallies, strict=True):
            model.tally = tally
        budget = call_store.budget
        return Progress(recorder.all_models, budget.used, budget.cap, budget.has_slowed)

    wake, draining, noted = asyncio.Event(), False, now()
    interrupts.notify(wake.set)
    work = asyncio.create_task(executor.run(recorder))
    work.add_done_callback(lambda _: wake.set())
    try:
        while not work.done():
            if trouble := _disk_trouble(call_store):
                executor.halt(trouble)
            if interrupts.count and not draining:
                draining = True
                executor.halt(_INTERRUPTED)
                observer.tell("Waiting for the calls in flight. Interrupt again to give them up.")
            if interrupts.count > 1:
                return
            watch.check_waits(sum(model.finished for model in recorder.models))
            observer.update(progress())
            activity = {model.label: model.activity() for model in recorder.all_models}
            if now() - noted >= _NOTE_EVERY_S:  # for `status` and `view`
                noted, note = now(), {"start": call_store.invocation, "models": activity}
                call_store.note("activity", note)
            wake.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(wake.wait(), _TICK_S)
        if isinstance(error := work.exception(), ExceptionGroup):
            raise error.exceptions[0]
        work.result()
    except InputError as error:  # a series that has run out of cases, say
        executor.halt(str(error))
        raise
    finally:
        work.cancel()
        await asyncio.wait([work])
        observer.update(progress(), final=True)


def _displacement(call_store: LocalCallStore) -> str | None:
    kept: dict[Cache | RunStore, str] = {
        call_store.run: "Its replies are in the cache, but its budget starts again from zero",
        call_store.cache: "The replies that this run paid for are saved in a cache at that path",
    }
    for store, what in kept.items():
        if store.is_displaced():
            gone = f"{store.path} was moved, deleted or replaced during the run"
            return f"{gone}. {what}. The same command carries on."
    return None


def _disk_trouble(call_store: LocalCallStore) -> str | None:
    if trouble := _displacement(call_store) or call_store.writer.failure:
        return str(trouble)
    for folder in (call_store.cache.path.parent, call_store.run.path.parent):
        with suppress(OSError):
            if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
                return f"The disk of {folder} is full. Free some space and run the same command."
    return None


def _reasons(ready: Ready, executor: Executor, call_store: LocalCallStore) -> list[str]:
    reasons = [*executor.stopped, str(call_store.writer.failure or "")]
    if (limit := ready.options.limit) and limit < ready.sweep.grid.size:
        reasons.append(f"This was a pilot of {count(limit, 'trial')}. Run it without --limit.")
        reasons.append(missed_by_limit(ready.sweep.grid, limit) or "")
    return list(dict.fromkeys(filter(None, reasons)))
