"""One `profile` command. It keeps no reply, and its spending counts against the budget."""

import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.text import count, dollars
from causalsweep.engine.calls.call_store import LocalCallStore
from causalsweep.engine.calls.target import Target
from causalsweep.engine.limits.gate import DEFAULT_CEILING
from causalsweep.local.server import MOST_SLOTS
from causalsweep.report.latency_profile import Level
from causalsweep.report.run_status import open_batches_usd
from causalsweep.report.trials import cache_of
from causalsweep.store.cache import Cache
from causalsweep.store.folder import running
from causalsweep.store.run_store import RunStore
from causalsweep.sweep.execution.local_executor import LocalExecutor
from causalsweep.sweep.execution.progress import Interrupts, Observer
from causalsweep.sweep.folder import PROFILE, RunLog
from causalsweep.sweep.planning.plan import spending_cap
from causalsweep.sweep.profiling.level import ProfileSample, measure
from causalsweep.sweep.running import Ready

_LADDER = (1, 4, 16, 64)
_LOCAL_LADDER = (1, 2, 4)

_INTERRUPTED = "Interrupted. The concurrencies that were finished are kept."


@dataclass(slots=True)
class Profile:
    folder: Path
    levels: list[Level] = field(default_factory=list)
    """Those that ran to their end."""
    notices: list[str] = field(default_factory=list)
    stopped: list[str] = field(default_factory=list)
    spent_usd: float | None = None


async def run_profile(
    ready: Ready,
    models: Sequence[str],
    ladder: Sequence[int],
    calls: int,
    observer: Observer,
    interrupts: Interrupts,
) -> Profile:
    """One model and one concurrency at a time, so that none slows another."""
    targets = _chosen(ready, models, ladder)
    found = Profile(ready.folder / PROFILE)

    async def time_model(target: Target, steps: Sequence[int]) -> None:
        label, grid = target.model.label, ready.sweep.grid
        sample = await ProfileSample.draw(grid, _at(target, 1), calls)
        planned, worst = map(sum, zip(*map(sample.size, steps), strict=True))
        risk = f" Their worst cases add up to {dollars(worst)}." if worst else ""
        listed = ", ".join(map(str, steps))
        log.tell(f"{label}: about {planned:,} calls, with {listed} at once.{risk}")
        for at_once in steps:
            own = replace(grid, targets=(_at(target, at_once),))
            paths = ready.sweep.file.folder, found.folder / "local-server.log"
            async with LocalExecutor(own, store, log, ready.keys, *paths).engine as engine:
                interrupts.notify(partial(engine.halt, _INTERRUPTED))
                level = await measure(own, sample.jobs(at_once), engine.clients[0], at_once)
            found.stopped += engine.stopped
            if engine.stopped:
                break
            log.tell(f"{label}: {count(len(level.calls), 'call')} with {at_once} at once.")
            if level.errors:
                failed = f"{count(len(level.errors), 'trial')} failed with {at_once} at once"
                found.stopped.append(f"{label}: {failed}. The first: {level.errors[0]}")
            if len(level.calls) <= at_once:
                break
            found.levels.append(level)
        found.notices += sample.notices()

    async with AsyncExitStack() as stack:
        stack.enter_context(running(ready.folder))
        store = await stack.enter_async_context(_own_store(ready, found.folder))
        log = stack.enter_context(closing(RunLog(found.folder, observer.tell)))
        for target in targets:
            if not interrupts.count:
                await time_model(target, ladder or _ladder(target))
    found.spent_usd = None if store.budget.unpriced else store.budget.spent
    if store.budget.has_slowed:
        found.notices.append("The budget held calls back. Raise budget_usd, or lower max_tokens.")
    return found


@asynccontextmanager
async def _own_store(ready: Ready, folder: Path) -> AsyncIterator[LocalCallStore]:
    """An empty cache, and a ledger beside the run's that lasts."""
    with RunStore(ready.folder) as run:
        used_by_run = run.used_usd()
        if run.fact("cache"):
            used_by_run += open_batches_usd(run, cache_of(run))
    with (
        RunStore(folder, write=True) as ledger,
        tempfile.TemporaryDirectory(prefix="causalsweep-") as scratch,
        Cache(Path(scratch), write=True) as cache,
    ):
        start = ledger.begin()  # without facts, nothing takes it for a run
        used = used_by_run + ledger.used_usd()
        store = LocalCallStore(cache, ledger, start, spending_cap(ready.sweep, used), used)
        try:
            yield store
        finally:
            await store.writer.close()
            ledger.end(start, [])


def _chosen(ready: Ready, models: Sequence[str], ladder: Sequence[int]) -> list[Target]:
    known = {target.model.label: target for target in ready.sweep.grid.targets}
    for label in models:
        if label not in known:
            hint = did_you_mean(label, known)
            raise InputError(f"{ready.sweep.file.name} has no model {label!r}. {hint}")
    targets = [known[label] for label in dict.fromkeys(models or known)]
    if max(ladder, default=0) > MOST_SLOTS and any(t.endpoint.preset == "local" for t in targets):
        raise InputError(f"--concurrency: a local model takes at most {MOST_SLOTS} calls at once.")
    return targets


def _ladder(target: Target) -> list[int]:
    """The usual steps, within the manifest's bound or else the preset's."""
    given = target.concurrency
    if target.endpoint.preset == "local":
        return sorted({*_LOCAL_LADDER, given or 1})
    most = given or target.endpoint.quirks.ceiling or DEFAULT_CEILING
    return sorted({min(step, most) for step in _LADDER})


def _at(target: Target, concurrency: int) -> Target:
    """With live calls, streamed for their first token unless the manifest says not to."""
    model, endpoint = target.model, target.endpoint
    stream = endpoint.settings.stream is not False if model.stream is None else model.stream
    settings = endpoint.settings.model_copy(update={"concurrency": None})
    return replace(
        target,
        model=model.model_copy(update={"concurrency": concurrency, "stream": stream}),
        endpoint=replace(endpoint, settings=settings),
        batch=False,
    )
