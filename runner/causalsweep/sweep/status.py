"""How far a run is, from what is stored. Quick, and safe while the run goes on."""

from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from causalsweep.core.errors import InputError
from causalsweep.report.run_status import (
    activity,
    current_export,
    run_status,
    seconds_left,
    state_of,
)
from causalsweep.report.scores_so_far import ArmScore, scores_so_far
from causalsweep.report.trials import cache_of
from causalsweep.store.batches import open_batches
from causalsweep.store.cache import Cache
from causalsweep.store.database import StoreError
from causalsweep.store.folder import is_running
from causalsweep.store.run_store import FILE_NAME, RunStore

_COMMONEST_ERRORS = 5
_ERRORS_READ = 10_000


def status(folder: Path) -> dict[str, Any]:
    running = is_running(folder)
    with closing(RunStore(folder)) as store:
        report = run_status(store, running=running)
        failures = store.errors(_ERRORS_READ) if report["trials"]["failed"] else ()
        errors = Counter(error.splitlines()[-1] for error in failures if error)
        held, doing, scores = None, activity(store) if running else {}, scores_so_far(store)
        with suppress(StoreError):  # the rest is worth knowing without the cache
            held = open_batches_usd(store, cache_of(store))
    return {
        **report,
        "open_batches_usd": held,
        "running": running,
        "state": state_of(report, running),
        "seconds_left": seconds_left(doing),
        "activity": doing,
        "scores": scores,
        "errors": dict(errors.most_common(_COMMONEST_ERRORS)),
    }


def run_folders(results: Path) -> list[Path]:
    return sorted(store.parent for store in results.glob(f"*/{FILE_NAME}"))


def is_going(store: RunStore) -> bool:
    """Whether trials are being made. It leaves the locks of a run that has ended alone."""
    starts = store.starts()
    return bool(starts) and starts[-1].ended_at is None and is_running(store.path.parent)


def run_summary(folder: Path) -> dict[str, Any]:
    """A run's row in a list of runs. One that can't be read says why, and spoils no other."""
    named = {"name": folder.name, "folder": str(folder)}
    try:
        with closing(RunStore(folder)) as store:
            running = is_going(store)
            found = current_export(store) or run_status(store, running=running)
            left, scores = seconds_left(activity(store) if running else {}), scores_so_far(store)
    except InputError as error:
        return named | {"state": "unreadable", "error": str(error)}
    best: dict[str, ArmScore] = {}
    for arm in scores:
        best.setdefault(arm["task"], arm)
    unknown = found["unpriced_calls"] and not found["spent_usd"]
    return named | {
        "state": state_of(found, running),
        "started": found["starts"][-1]["started"],
        "trials": found["trials"],
        "seconds_left": left,
        "spent_usd": None if unknown else found["spent_usd"],
        "best": list(best.values()),
    }


def newest_first(summaries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(summaries, key=lambda run: run.get("started", ""), reverse=True)


def open_batches_usd(store: RunStore, cache: Path) -> float:
    """The most that the run's open batches can cost. Its spending does not count them yet."""
    starts = {start.id for start in store.starts()}
    with closing(Cache(cache)) as replies:
        return sum(batch.worst_case for batch in open_batches(replies) if batch.buyer in starts)
