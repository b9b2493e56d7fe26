"""Where a run stands: its trials, its spending, and why it stopped."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any, TypedDict

from causalsweep.core.text import count, dollars
from causalsweep.store.cache import Cache, open_batches
from causalsweep.store.run_format import ModelFacts, StoppedArm
from causalsweep.store.run_store import RunStore, Start


class RunStatus(TypedDict):
    name: str
    complete: bool
    running: bool
    state: str
    """`complete`, `running` or `incomplete`."""
    stopped: list[str]
    """Why it is not complete, a sentence each."""
    trials: dict[str, int]
    """How many are `planned`, `done` and `failed`."""
    stale_trials: int
    """Those made with earlier settings or code. They are shown, but are not done."""
    trials_by_model: dict[str, dict[str, int]]
    starts: list[dict[str, str | None]]
    budget_usd: float | None
    spent_usd: float
    maybe_billed_usd: float
    unpriced_calls: int
    stopped_early: dict[str, list[StoppedArm]]
    """By task. The trials that this saved are not counted as planned."""


class Provenance(RunStatus):
    """What `provenance.json` holds."""

    version: str
    cost_to_reproduce_usd: float | None
    served_models: dict[str, list[str]]
    models: list[ModelFacts]
    warnings: list[str]
    cache: str
    prompt_hashes: dict[str, str]
    manifest: dict[str, Any]
    """As scored, which may differ from the one that was run in its scoring settings."""
    layouts: list[dict[str, Any]]


def run_status(
    store: RunStore, *, running: bool, counts: Mapping[tuple[str, str], int] | None = None
) -> RunStatus:
    """`counts`, by model and status, saves reading every trial."""
    facts, starts = store.facts(), store.starts()
    stale = sum(store.stale().values())
    counts = store.counts() if counts is None or stale else counts
    labels = [model["name"] for model in facts["models"]]
    stopped_early, saved = facts["stopped_early"], Counter[str]()
    for stop in chain.from_iterable(stopped_early.values()):
        saved[stop["model"]] += stop["trials_saved"]
    planned = facts["planned"] - saved.total()
    by_model = {
        label: {
            "planned": facts["planned"] // len(labels) - saved[label],
            **{status: n for (model, status), n in counts.items() if model == label},
        }
        for label in labels
    }
    failed = sum(n for (_, status), n in counts.items() if status == "failed")
    done = sum(counts.values()) - failed
    complete = done == planned and not stale
    stopped = list(starts[-1].stopped)
    if running:
        stopped = ["The run is still going."]
    elif starts[-1].ended_at is None:
        stopped = ["The run was killed. The same command carries on."]
    if failed:
        stopped.append(f"{count(failed, 'trial')} failed. The same command tries them again.")
    if stale:
        stopped.append(
            f"{count(stale, 'trial')} of those shown were made with earlier settings or code. "
            "The same command replaces them."
        )
    lost = sum(start.in_flight for start in (starts[:-1] if running else starts))
    return {
        "name": facts["manifest"]["name"],
        "complete": complete,
        "running": running,
        "state": "complete" if complete else "running" if running else "incomplete",
        "stopped": [] if complete else stopped,
        "trials": {"planned": planned, "done": done, "failed": failed},
        "stale_trials": stale,
        "trials_by_model": by_model,
        "starts": list(map(times, starts)),
        "budget_usd": facts["manifest"]["budget_usd"],
        "spent_usd": sum(start.spent for start in starts),
        "maybe_billed_usd": sum(start.maybe_billed for start in starts) + lost,
        "stopped_early": stopped_early,
        "unpriced_calls": sum(start.unpriced for start in starts),
    }


def known_spend(status: RunStatus) -> float | None:
    """None, and not 0, if every call was of unknown cost."""
    return None if status["unpriced_calls"] and not status["spent_usd"] else status["spent_usd"]


def spent(status: RunStatus) -> str:
    """A sum that lacks some calls never passes for the whole."""
    is_partial = status["unpriced_calls"] and status["spent_usd"]
    return "at least " * bool(is_partial) + dollars(known_spend(status))


def open_batches_usd(store: RunStore, cache: Path) -> float:
    """The most that the run's open batches can cost. Its spending does not count them yet."""
    starts = {start.id for start in store.starts()}
    with Cache(cache) as replies:
        return sum(
            batch.worst_case for batch in open_batches(replies) if batch.invocation in starts
        )


def times(start: Start) -> dict[str, str | None]:
    return {
        name: datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds") if moment else None
        for name, moment in (("started", start.started_at), ("ended", start.ended_at))
    }
