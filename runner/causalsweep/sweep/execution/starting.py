"""What a start does to a stored run before any call, and what it settles after the last."""

import asyncio
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from causalsweep.core.errors import InputError
from causalsweep.core.text import count, dollars
from causalsweep.engine.calls.call_store import ACCOUNTS, stored_accounts
from causalsweep.store.cache import Cache
from causalsweep.store.run_grid import cases_reached, delete_stale, regrid
from causalsweep.store.run_rows import RunFacts
from causalsweep.store.run_store import RunStore
from causalsweep.sweep.execution.progress import Interrupts, ModelProgress
from causalsweep.sweep.execution.recorder import Recorder
from causalsweep.sweep.grid import Grid
from causalsweep.sweep.planning.dry_run import StandIn
from causalsweep.sweep.prepare import Sweep
from causalsweep.sweep.trial import case_row, run_trial
from causalsweep.sweep.trial_keys import TrialKeys
from causalsweep.task_api.layout import as_json

CASES_TO_REPLAY = "cases_to_replay"
"""The fact that says how far into each series there may be paid trials that are not shown."""
_OWNER = "owner"
"""The manifest that may change the run, relative to its folder. Empty for a dict."""

_CENT = 0.01  # a bill is rounded


def adopt_grid(
    store: RunStore, sweep: Sweep, keys: TrialKeys, cache: Path, *, replace: bool
) -> bool:
    """Make the store that of this sweep, keeping every trial in its grid. Gives if it changed."""
    store.delete_damaged_rows()
    folder, file = store.path.parent.resolve(), _manifest_path(sweep)
    own = os.path.relpath(file.resolve(), folder) if file else ""
    with store.rewriting():
        owner = store.fact(_OWNER, own)
        if replace or not (folder / owner).exists():  # a manifest that was renamed is still its own
            owner = own
        changed = store.fact("grid") != keys.grid
        reached = cases_reached(store) if changed else 0
        if changed and (outdated := regrid(store, keys.cells, sweep.grid.numbering())):
            if owner != own:
                maker = os.path.normpath(folder / owner) if owner else "a manifest given as a dict"
                raise InputError(
                    f"{store.path.parent} holds the run of {maker}, and {sweep.file.name} would "
                    f"replace {count(outdated, 'finished trial')} of it. Give this manifest a "
                    "`name` of its own or, to replace them, add --replace (replace=True in Python)."
                )
            store.set_facts({CASES_TO_REPLAY: max(reached, store.fact(CASES_TO_REPLAY, 0))})
        if replace:  # so that two studies are never shown as one
            changed |= delete_stale(store)
        store.set_facts({**_facts(store, sweep, keys, cache), _OWNER: owner})
    return bool(changed)


async def replay_paid_trials(
    grid: Grid, recorder: Recorder, cache: Cache, cases: int, interrupts: Interrupts
) -> None:
    """Store each trial on the first cases whose replies are all in the cache.

    A model's trials go in order, so a run that stops early may not have come to them. Only a
    second interrupt ends this, since the stale trials that they replace may be gone.
    """
    before, handed_out = -1, 0
    while handed_out > before:  # a stage of early stopping may wait for another model
        before = handed_out
        for model, target in enumerate(grid.targets):
            while (trial := recorder.take(model)) and trial.case < cases and interrupts.count < 2:
                handed_out += 1
                row = await run_trial(grid, trial, StandIn(target, cache))
                if row.status != "failed":
                    if not recorder.has_case(trial.case_number):
                        recorder.add_case(case_row(grid, trial))
                    recorder.add_trial(row)
                await asyncio.sleep(0)  # so that rows are committed


def _manifest_path(sweep: Sweep) -> Path | None:
    path = sweep.file.folder / Path(sweep.file.name).name
    return path if path.is_file() else None


def _facts(store: RunStore, sweep: Sweep, keys: TrialKeys, cache: Path) -> RunFacts:
    file = _manifest_path(sweep)
    return {
        "manifest": sweep.file.manifest.model_dump(mode="json"),
        "layouts": list(map(as_json, sweep.grid.tasks)),
        "manifest_file": str(file) if file else None,
        "manifest_folder": str(sweep.file.folder),
        "cache": str(cache.absolute()),
        "planned": sweep.grid.planned,
        "models": [
            {
                "name": model.label,
                "provider": model.provider,
                "id": model.id,
                "tags": model.tags,
                "varied": varied,
                "base": table.label,
            }
            for table in sweep.file.manifest.models
            if table.sweep
            for model, varied in table.expanded()
        ],
        "warnings": sweep.warnings,
        "prompt_hashes": sweep.templates.hashes(),
        "grid": keys.grid,
        "migrated": False,
        "stopped_early": store.fact("stopped_early", {}),
    }


def enter_bill(store: RunStore, billed: float) -> str:
    """Make `billed` all that the earlier starts have used. Gives a line for the user."""
    starts = store.starts()
    if not (math.isfinite(billed) and billed >= 0):
        raise InputError("--billed is an amount in US dollars, such as --billed 1.25.")
    if not starts:
        raise InputError(f"{store.path.parent} holds no run to be billed for. Remove --billed.")
    # A command that is repeated from the shell's history must not wipe out later spending.
    if store.fact(f"billed {billed}"):
        return f"A bill of {dollars(billed)} was entered before, and is not entered again."
    spent = sum(start.spent for start in starts)
    if billed < spent - _CENT:
        raise InputError(
            f"--billed {billed:g} is less than the {dollars(spent)} that this run's stored replies "
            "cost. Give the total over all its starts and providers, once the bill is up to date. "
            f"If the bill really is lower, give --billed {spent:.2f}."
        )
    before = store.used_usd()
    store.replace_spending(billed)
    accounts = stored_accounts(store).items()
    store.set_facts({ACCOUNTS: {model: replace(a, lost=0, in_flight=0) for model, a in accounts}})
    return f"The bill is entered: {dollars(store.used_usd())} is used, not {dollars(before)}."


def spending_warnings(
    store: RunStore, models: Sequence[ModelProgress], *, capped: bool
) -> Iterator[str]:
    """Sentences for the end of a run, on where its count and the bill may differ."""
    for model in models:
        if (tally := model.tally).overruns:
            cause = (
                "the server does not keep to max_tokens"
                if tally.overlong
                else "the server counts more input, or charges more, than the price allows for"
            )
            yield (
                f"{model.label}: {count(tally.overruns, 'call')} cost more than the worst case, "
                f"because {cause}. A budget can be passed, so set a limit at the provider too."
            )
    if not capped:
        return
    if unsure := round(sum(start.maybe_billed + start.in_flight for start in store.starts()), 9):
        yield (
            f"The budget counts {dollars(unsure)} for calls that may have been billed. To count "
            "the real bill instead, run the same command with --billed and the run's total."
        )
