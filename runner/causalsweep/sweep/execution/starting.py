"""What a start does to a run's folder and store before any call, and settles after the last."""

import asyncio
import hashlib
import itertools
import math
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import orjson

from causalsweep.core.errors import InputError
from causalsweep.core.files import source_digest
from causalsweep.core.templates import Templates
from causalsweep.core.text import count, dollars, printable
from causalsweep.engine.calls.call_store import ACCOUNTS, LocalCallStore, stored_accounts
from causalsweep.manifest.load import ManifestFile
from causalsweep.providers.types import Question
from causalsweep.store.cache import Cache
from causalsweep.store.database import store_errors
from causalsweep.store.run_format import Cell, RunFacts, labels_text
from causalsweep.store.run_grid import Cells, Place, cases_reached, delete_stale, regrid
from causalsweep.store.run_store import FILE_NAME, LOG_NAME, RunStore, publishing
from causalsweep.sweep.execution.progress import Interrupts, ModelProgress
from causalsweep.sweep.execution.recorder import Recorder
from causalsweep.sweep.grid import Grid
from causalsweep.sweep.planning.dry_run import StandIn
from causalsweep.sweep.prepare import Sweep
from causalsweep.sweep.trial import case_row, run_trial
from causalsweep.task_api.layout import as_json
from causalsweep.task_api.user_code import code_digest, strings_in

RESULTS = Path("results")
CACHE = Path("cache")

PROFILE = "profile"
"""The folder, in a run's own, of what `causalsweep profile` measured and spent."""

CASES_TO_REPLAY = "cases_to_replay"
"""The fact that says how far into each series there may be paid trials that are not shown."""
_OWNER = "owner"
"""The manifest that may change the run, relative to its folder. Empty for a dict."""

_CENT = 0.01  # a bill is rounded

_NOT_IN_A_TRIAL = {"strategies", "stop", "headline"}
# In a built-in task, these only say which series there are, and how long. A user's code may differ.
_EXTENT = {"cases", "sizes", "graphs", "metadata", "encodings", "shuffles", "level"}
_NOT_IN_A_REPLY = {
    *("provider", "tags", "vary", "stream", "batch", "sweep"),
    *("concurrency", "requests_per_minute", "tokens_per_minute"),
}


def find_home(sweep: Sweep, results: Path, cache: Path) -> tuple[Path, Path]:
    """The folders of results and cache. Default ones give way to those of the manifest's run."""
    record, name = _record(sweep, results), sweep.file.manifest.name
    if record and not (results / name).exists():
        with suppress(OSError):
            home = Path(os.fsdecode(record.read_bytes()))
            if (home / RESULTS / name).is_dir():
                is_default = cache.absolute() == CACHE.absolute()
                return home / RESULTS, home / CACHE if is_default else cache
    return results, cache


def remember_home(sweep: Sweep, results: Path) -> None:
    """Call it once the run's folder exists."""
    if record := _record(sweep, results):
        with suppress(OSError):  # a home folder may be read-only
            record.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            record.write_bytes(os.fsencode(Path.cwd()))


def _record(sweep: Sweep, results: Path) -> Path | None:
    is_free = all(target.pricing and not target.is_paid for target in sweep.grid.all_targets)
    if is_free or results.absolute() != RESULTS.absolute() or not (manifest := sweep.file.path):
        return None
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    name = hashlib.sha256(os.fsencode(manifest.resolve() / sweep.file.manifest.name))
    return Path(state, "causalsweep", "homes", name.hexdigest()[:32])


def profiled_usd(folder: Path) -> float:
    """The part of the run's budget that profiles have used."""
    with RunStore(folder / PROFILE) as ledger:
        return ledger.used_usd()


def keep_old_study(store: RunStore, *, dry: bool = False) -> list[str]:
    """Copy an earlier release's run to a free name beside it. Gives the line that says so."""
    if not store.fact("migrated"):
        return []
    folder = store.path.parent
    names = (f"{folder.name}-old{n if n > 1 else ''}" for n in itertools.count(1))
    kept = next(name for name in map(folder.with_name, names) if not name.exists())
    if not dry:
        with store_errors(kept):
            ignored = shutil.ignore_patterns(f"{FILE_NAME}*", ".*.lock")
            shutil.copytree(folder, kept, symlinks=True, ignore=ignored)
            store.copy_to(kept).close()
    return [
        f"{folder} is from an earlier release, so changed prompts are bought again (see "
        f"CHANGELOG.md). `run` keeps that study whole as {kept}."
    ]


def remove_old_report(folder: Path) -> None:
    """Remove the report and figures, with no slow import if there are none."""
    if (folder / "report.html").exists() or (folder / "figures").exists():
        from causalsweep.report.publish import remove_report

        with store_errors(folder), publishing(folder):
            remove_report(folder)


class RunLog:
    def __init__(self, folder: Path, tell: Callable[[str], None]) -> None:
        with store_errors(folder / LOG_NAME):
            self._file = (folder / LOG_NAME).open("ab", buffering=0)
        self._tell = tell

    def log(self, line: str) -> None:
        stamp = time.strftime("%Y-%m-%d %H:%M:%S%z")
        text = printable(line).replace("\n", "\n    ")
        with suppress(OSError):  # a full disk is reported by the store
            self._file.write(f"{stamp} {text}\n".encode(errors="replace"))

    def tell(self, line: str) -> None:
        self.log(line)
        self._tell(line)

    def close(self) -> None:
        self._file.close()


def adopt_grid(store: RunStore, sweep: Sweep, cache: Path, *, replace: bool) -> tuple[Cells, bool]:
    """Make the store this sweep's, keeping every trial in its grid. Also gives if it changed."""
    cells, digest = trial_keys(sweep.file, sweep.grid, sweep.templates)
    store.delete_damaged_rows()
    folder, file = store.path.parent.resolve(), sweep.file.path
    own = os.path.relpath(file.resolve(), folder) if file else ""
    with store.rewriting():
        owner = store.fact(_OWNER, own)
        if replace or not (folder / owner).exists():  # a manifest that was renamed is still its own
            owner = own
        changed = store.fact("grid") != digest
        reached = cases_reached(store) if changed else 0
        if changed and (outdated := regrid(store, cells, sweep.grid.numbering())):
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
        store.set_facts({**_facts(store, sweep, digest, cache), _OWNER: owner})
    return cells, bool(changed)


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


def _facts(store: RunStore, sweep: Sweep, digest: str, cache: Path) -> RunFacts:
    file, may_stop = sweep.file.path, any(one.settings.stop for one in sweep.grid.blocks)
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
        "grid": digest,
        "migrated": False,
        "stopped_early": store.fact("stopped_early", {}) if may_stop else {},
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


def spending_warnings(store: LocalCallStore, models: Sequence[ModelProgress]) -> Iterator[str]:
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
    starts = store.run.starts() if store.capped else []
    if unsure := round(sum(start.maybe_billed + start.in_flight for start in starts), 9):
        yield (
            f"The budget counts {dollars(unsure)} for calls that may have been billed. To count "
            "the real bill instead, run the same command with --billed and the run's total."
        )


def trial_keys(file: ManifestFile, grid: Grid, templates: Templates) -> tuple[Cells, str]:
    """Each cell's keys, made without drawing a case, and a hash of all trials and tables."""
    hashes = templates.hashes()
    shared = {name: text for name, text in hashes.items() if not name.startswith("file:")}
    common = _digest(file.manifest.seed, shared, source_digest())
    asked = {}
    for target in grid.all_targets:
        sent = target.model.model_dump(mode="json", exclude=_NOT_IN_A_REPLY)
        asked[target.model.label] = _digest((sent, target.call(Question("", 1000), 0, 0).key.hex()))
    models = [(target.model.label, asked[target.model.label]) for target in grid.targets]

    @cache
    def own_code(references: tuple[str, ...], settings: bytes) -> object:
        """With the models that it may call by name."""
        names = strings_in(file.folder, references, settings) if references else set()
        names |= {target.model.label for target in grid.unswept if references}
        called = {name: model for name, model in asked.items() if name in names}
        return code_digest(file.folder, references, settings), called

    cells: dict[Place, Cell] = {}
    tables = []
    for position, block in enumerate(grid.blocks):
        task, table = block.task, block.settings.model_dump(mode="json")
        left_out = _NOT_IN_A_TRIAL if task.code else _NOT_IN_A_TRIAL | _EXTENT
        settings = {key: value for key, value in table.items() if key not in left_out}
        # A user's series has drawn its first case already. It shows data changed anywhere.
        first = block.series.case(0).columns.get("case_id") if task.code else None
        questions = block.series.digest, first, _prompt_files(settings, hashes)
        code = own_code(task.code, orjson.dumps(settings))
        series_key = _digest(common, questions, settings, code, asked.get(task.judge))
        if block.settings.size_ladder:  # any other setting may change which cases an arm meets
            series_key = _digest(series_key, table | {"strategies": 0, "cases": 0}, grid.repeats)
        place = task.name, labels_text(block.series.labels)
        entries = table["strategies"] or [None]
        for at, (arm, entry) in enumerate(zip(block.arms, entries, strict=True)):
            strategy = _digest(entry, _prompt_files(entry, hashes))
            key = _digest(series_key, strategy, own_code(arm.code, orjson.dumps(entry)))
            for number, (label, model) in enumerate(models):
                cell = Cell(*place, label, arm.label, series_key, _digest(key, model))
                cells[position, at, number] = cell
        tables.append((table, len(block.series)))
    return cells, _digest(grid.repeats, tables, [*map(tuple, cells.values())])


def _prompt_files(table: object, hashes: Mapping[str, str]) -> list[str]:
    """The hashes of the user's prompt files that a table of the manifest names."""
    text = orjson.dumps(table)
    files = (name for name in hashes if name.startswith("file:"))
    return [hashes[name] for name in files if orjson.dumps(name.removeprefix("file:")) in text]


def _digest(*content: object) -> str:
    text = orjson.dumps(content, default=repr, option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(text).hexdigest()[:32]
