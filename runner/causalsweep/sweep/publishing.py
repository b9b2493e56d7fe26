"""Writes a run's tables and report. A rescoring goes into a copy of its store."""

import os
import shutil
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import orjson

from causalsweep.core.errors import InputError, Problems, did_you_mean
from causalsweep.core.files import replacing
from causalsweep.core.text import count
from causalsweep.engine.calls.target import Call, Target
from causalsweep.engine.waiting import CallFailed
from causalsweep.manifest.load import ManifestFile, load_table, manifest_model
from causalsweep.providers.transcript import Part, sent_parts
from causalsweep.report.export import write_json
from causalsweep.report.parts import Parts
from causalsweep.report.publish import methods_files, publish, remove_report, write_case_files
from causalsweep.report.results import Results
from causalsweep.report.run import Run
from causalsweep.report.tables.build import Tables
from causalsweep.report.trials import outcome_of
from causalsweep.store.cache import Cache
from causalsweep.store.database import store_errors
from causalsweep.store.replies import StoredReply
from causalsweep.store.run_format import RunFacts
from causalsweep.store.run_store import FILE_NAME, RESCORED, RunStore, TrialRow, publishing
from causalsweep.sweep.execution.progress import Observer
from causalsweep.sweep.grid import Grid, Trial
from causalsweep.sweep.planning.dry_run import StandIn
from causalsweep.sweep.prepare import prepare
from causalsweep.sweep.running import Ready
from causalsweep.sweep.trial import case_row, run_trial
from causalsweep.task_api.catalog import built_in_settings, task_tables
from causalsweep.task_api.layout import Layout, Row, as_json
from causalsweep.task_api.task import AnyTask, Task, scored, scored_baselines

_MOST_REASONS = 5
_TRIAL_LABELS = ("trial", "model", "strategy", "case", "repeat")


@dataclass(frozen=True, slots=True)
class Published:
    results: Results
    tables: Tables
    finished: bool = True


def publish_run(ready: Ready, finished: bool, changed: bool, report: bool) -> Published:
    folder = ready.folder
    with store_errors(folder), publishing(folder):
        was_rescored = _forget_rescoring(folder)
        if (changed or was_rescored) and not report:
            remove_report(folder)
        with Run(folder, ready.options.cache) as opened:
            write_json(folder / "manifest.json", opened.store.facts()["manifest"])
            published = _publish(opened, ready.sweep.grid.tasks, report=report, reuse=True)
    return replace(published, finished=finished)


async def report(
    folder: Path,
    cache: Path | None,
    scoring: Mapping[str, Any],
    observer: Observer,
    *,
    run_code: bool,
) -> Published:
    """With no `scoring` and no `run_code`, it has the answers and scores that the run stored."""
    tasks = None
    with store_errors(folder), publishing(folder):
        if scoring or run_code:
            with Run(folder, cache, as_run=True) as opened:
                tasks, notes = await _rescore(opened, scoring, run_code=run_code)
            for note in notes:
                observer.tell(note)
        else:
            _forget_rescoring(folder)
        with Run(folder, cache) as opened:
            return _publish(opened, tasks or list(opened.trials.layouts.values()), report=True)


def _forget_rescoring(folder: Path) -> bool:
    if found := (folder / RESCORED).exists():
        shutil.rmtree(folder / RESCORED)
    return found


def _publish(
    opened: Run, tasks: Sequence[Layout], *, report: bool, reuse: bool = False
) -> Published:
    opened.export(parts := Parts(opened.folder, reuse), tasks)
    write_case_files(opened.store, tasks, opened.folder)
    results = Results(opened.folder)
    tables = publish(results, tasks, opened.trials if report else None, parts)
    parts.save()
    for name, text in methods_files(results, [table.frame for table in tables.values()]).items():
        with replacing(opened.folder / name) as scratch:
            scratch.write_text(text, "utf-8")
    return Published(results, tables)


async def _rescore(
    run: Run, scoring: Mapping[str, Any], *, run_code: bool
) -> tuple[list[Layout], list[str]]:
    """Gives the run's tasks, and sentences on the trials that could not be read again.

    Built-in tasks score their stored answers. Other tasks are replayed from their stored replies,
    as are all tasks with `run_code`.
    """
    if run.running:
        raise InputError(f"{run.folder} is still running. Score it again when it has ended.")
    facts, tasks = run.store.facts(), list(run.trials.layouts.values())
    manifest = _with_scoring(facts["manifest"], tasks, scoring)
    changed = [task for task in tasks if not scoring.keys().isdisjoint(task.scoring)]
    built_in = [task for task in changed if isinstance(task, Task)]
    replayed = {task.name for task in tasks if run_code or task in set(changed) - set(built_in)}
    notes = []
    with TemporaryDirectory(prefix=".rescore", dir=run.folder) as scratch:
        with run.store.copy_to(Path(scratch)) as copy, copy.rewriting():
            for task in built_in:
                _score_answers(run, copy, task, task_tables(manifest)[task.name])
            if replayed:
                grid = await _grid(facts, manifest, run.cache, run_code)
                with Cache(run.cache) as replies:
                    notes = await _replay(copy, grid, replayed, replies)
                tasks = list(grid.tasks)
            copy.set_facts({"manifest": manifest, "layouts": list(map(as_json, tasks))})
        (run.folder / RESCORED).mkdir(exist_ok=True)
        Path(scratch, FILE_NAME).replace(run.folder / RESCORED / FILE_NAME)
    return tasks, notes


def _with_scoring(stored: Row, tasks: list[Layout], scoring: Mapping[str, Any]) -> Row:
    """The manifest with these settings, in every task that has them as scoring settings."""
    tables = task_tables(manifest := deepcopy(stored))
    for key, value in scoring.items():
        owners = [task.name for task in tasks if key in task.scoring]
        if not owners:
            hint = did_you_mean(key, (known for task in tasks for known in task.scoring))
            raise InputError(f"{key}: no task of this run has that scoring setting. {hint}")
        for name in owners:
            tables[name][key] = value
    return manifest


def _labels(task: Layout, line: bytes) -> Row:
    wanted = {*_TRIAL_LABELS, *task.conditions}
    return {name: value for name, value in orjson.loads(line).items() if name in wanted}


def _score_answers(run: Run, copy: RunStore, task: AnyTask, table: Row) -> None:
    known = {key: value for key, value in table.items() if key in task.settings.model_fields}
    settings = load_table(task.settings, known, task.name)
    for trial in copy.trials(task.name):
        case, labels = run.trials.restored(task, trial.case_number), _labels(task, trial.columns)
        copy.put(trial._replace(columns=scored(task, case, outcome_of(trial), settings, labels)))
    for row in copy.cases(task.name):
        if row.baselines:
            case, answers = run.trials.restored(task, row.number), orjson.loads(row.answers)
            labels = _labels(task, row.baselines.partition(b"\n")[0])
            baselines = scored_baselines(task, case, answers, settings, labels)
            copy.put(row._replace(baselines=baselines))


async def _grid(facts: RunFacts, manifest: Row, cache: Path, run_code: bool) -> Grid:
    folder = Path(facts["manifest_folder"])
    if not folder.is_dir():  # it may have moved with the cache
        folder = Path(os.path.normpath(cache.absolute() / os.path.relpath(folder, facts["cache"])))
    problems = Problems()
    checked = load_table(manifest_model(built_in_settings()), manifest, "the run's manifest")
    sweep = await prepare(ManifestFile(checked, folder, checked.name), problems, run_code=run_code)
    if not problems.found and sweep.grid.planned != facts["planned"]:
        problems.add("a file that the manifest names has changed since. Run the manifest again.")
    if problems.found:
        raise InputError(f"{checked.name} can't be scored again: {problems.found[0]}")
    return sweep.grid


async def _replay(copy: RunStore, grid: Grid, tasks: set[str], replies: Cache) -> list[str]:
    kept, last_case = Counter[str](), None
    for old in copy.trials():
        if old.task not in tasks or old.status == "failed":
            continue
        trial = grid.trial(old.number)
        if isinstance(new := await _read_again(grid, trial, old, replies), str):
            kept[new] += 1
            continue
        copy.put(old._replace(status=new.status, columns=new.columns, outcome=new.outcome))
        if old.case_number != last_case:
            last_case = old.case_number
            copy.put(case_row(grid, trial)._replace(number=old.case_number))
    return [
        f"{count(number, 'trial')} kept the answers read during the run: {reason}."
        for reason, number in kept.most_common(_MOST_REASONS)
    ]


async def _read_again(grid: Grid, trial: Trial, old: TrialRow, replies: Cache) -> TrialRow | str:
    """The trial from its stored replies, or why that can't be had."""
    block = grid.blocks[trial.block]
    if block.arms[trial.arm].strategy is None:
        return "their strategy is Python of your own, which runs only with --run-code"
    new = await run_trial(grid, trial, _OwnReplies(grid.targets[trial.model], old, replies))
    if error := outcome_of(new).error:
        return error.splitlines()[-1].rstrip(".")
    was, now = orjson.loads(old.columns), orjson.loads(new.columns)
    if any(was.get(name) != now.get(name) for name in (*_TRIAL_LABELS, "case_id")):
        return "their case has changed since"
    return new


class _OwnReplies(StandIn):
    """A trial's replies by what they were sent. A stored manifest lacks the secrets in a key."""

    def __init__(self, target: Target, trial: TrialRow, cache: Cache) -> None:
        super().__init__(target, None)
        self._replies = defaultdict[tuple[Part, ...], deque[StoredReply]](deque)
        calls = map(orjson.loads, trial.calls.splitlines())
        for call in sorted(calls, key=lambda call: call["sample"]):
            if stored := cache.find(bytes.fromhex(call["key"])):
                self._replies[tuple(sent_parts(stored.request))].append(stored)

    async def reply(self, call: Call) -> StoredReply:
        if not (waiting := self._replies[tuple(sent_parts(call.request))]):
            raise CallFailed("the reply is not in the cache, or the prompt has changed since")
        return waiting.popleft()
