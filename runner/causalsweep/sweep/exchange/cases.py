"""Lists the prompts of a manifest's cases, and writes them with their targets as JSON Lines."""

import hashlib
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from causalsweep.core.errors import InputError, Problems, did_you_mean
from causalsweep.core.files import replacing
from causalsweep.manifest.load import ManifestFile, ManifestSource, load_manifest
from causalsweep.store.database import store_errors
from causalsweep.strategies.registry import Arm
from causalsweep.sweep.execution.progress import Observer
from causalsweep.sweep.grid import Block, Grid
from causalsweep.sweep.prepare import Sweep, prepare
from causalsweep.sweep.problems import Asked, NeedsReplies, described, listed
from causalsweep.sweep.sections import files_named
from causalsweep.sweep.trial import OUTSIDE_URL, case_of
from causalsweep.task_api.catalog import built_in_settings, task_tables
from causalsweep.task_api.layout import Row
from causalsweep.task_api.user_code import blaming_code

OUTSIDE = "outside"
"""The provider of replies that were made elsewhere. Its address is never called."""
_KEYS = ("task", "id", "input", "target", "metadata")


async def load_without_models(
    source: ManifestSource, observer: Observer, split: str | None = None
) -> Sweep:
    """The manifest's tasks, with this `split`. Its models play no part, and it need have none."""
    file = load_manifest(source, built_in_settings(), Problems(), outside_models(["one", "two"]))
    content = file.manifest.model_dump(mode="json")
    for table in task_tables(content).values() if split else ():
        table["split"] = split
    if files := files_named(file.manifest):
        observer.tell(f"Running the Python that {file.name} names: {', '.join(files)}.")
    return await prepared(file, content if split else None)


async def prepared(file: ManifestFile, content: Row | None) -> Sweep:
    """The file's sweep, or that of other content in its place."""
    problems = Problems()
    if content:
        file = replace(
            file, manifest=load_manifest(content, built_in_settings(), problems).manifest
        )
    sweep = await prepare(file, problems)
    problems.raise_if_any()
    return sweep


def outside_models(names: Iterable[str]) -> Mapping[str, Any]:
    return {
        "providers": {OUTSIDE: {"base_url": OUTSIDE_URL}},
        "models": [{"provider": OUTSIDE, "id": name} for name in names],
        "budget_usd": None,
        "repeats": 1,
    }


async def prompts_of(block: Block, arm: Arm, index: int) -> dict[str, Asked]:
    """By id, which holds a hash of the text, so that no reply is scored against another prompt."""
    prompts = {}
    for asked in await listed(block.task, arm, case_of(block, index)):
        digest = hashlib.sha256(ascii((block.series.labels, tuple(asked))).encode()).hexdigest()
        prompts[f"{block.task.name}-{index}-{digest[:12]}"] = asked
    return prompts


async def write_cases(grid: Grid, out: Path, task: str | None, strategy: str | None) -> int:
    """Gives the number of lines written."""
    lines, chosen = 0, _chosen(grid, task, strategy)
    _check_may_write(out)
    with store_errors(out), replacing(out) as scratch, scratch.open("wb") as file:
        async for line in _lines(chosen):
            file.write(orjson.dumps(line, str, orjson.OPT_APPEND_NEWLINE))
            lines += 1
    return lines


def _check_may_write(out: Path) -> None:
    """A slip of the hand must not cost the dataset, the manifest or a file of replies."""
    if out.suffix.lower() in (".csv", ".tsv", ".parquet", ".xlsx", ".gz"):
        raise InputError(f"{out}: cases are written as JSON Lines. End the name with .jsonl.")
    if not out.is_file():
        return
    with store_errors(out), out.open("rb") as file:
        first = file.readline()
    with suppress(orjson.JSONDecodeError, TypeError):
        if not first or tuple(orjson.loads(first)) == _KEYS:
            return
    raise InputError(f"{out} exists, and is not a file of cases. Give --out another name.")


def _chosen(grid: Grid, task: str | None, strategy: str | None) -> list[tuple[Block, Arm]]:
    blocks = [block for block in grid.blocks if task in (None, block.task.name)]
    if task and not blocks:
        names = (task.name for task in grid.tasks)
        raise InputError(f"the manifest has no task {task!r}. {did_you_mean(task, names)}")
    chosen = [
        (block, arm)
        for block in blocks
        for arm in (block.arms if strategy else block.arms[:1])
        if strategy in (None, arm.label)
    ]
    if strategy and not chosen:
        labels = (arm.label for block in blocks for arm in block.arms)
        raise InputError(f"no task has the strategy {strategy!r}. {did_you_mean(strategy, labels)}")
    return chosen


async def _lines(chosen: list[tuple[Block, Arm]]) -> AsyncIterator[dict[str, Any]]:
    """Every series' first case comes first, so that a loader meets all keys early."""
    for index in range(max(len(block.series) for block, _ in chosen)):
        for block, arm in (pair for pair in chosen if index < len(pair[0].series)):
            try:
                prompts = await prompts_of(block, arm, index)
            except NeedsReplies as reason:
                raise InputError(
                    f"{block.task.name}: {arm.label} can't be written out, since {reason}. Choose "
                    "another of the manifest's strategies with --strategy."
                ) from None
            case, labels = case_of(block, index), block.series.labels
            for name, asked in prompts.items():
                with blaming_code(block.task):
                    target, facts = described(case, labels, index, arm, asked)
                line = block.task.name, name, asked.text, target, facts
                yield dict(zip(_KEYS, line, strict=True))
