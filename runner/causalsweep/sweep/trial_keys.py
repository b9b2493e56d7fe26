"""Hashes of what each trial depends on, made without drawing its case."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import orjson

from causalsweep.core.files import source_digest
from causalsweep.core.templates import Templates
from causalsweep.engine.calls.target import Target
from causalsweep.manifest.load import ManifestFile
from causalsweep.providers.types import Question
from causalsweep.store.run_rows import Cell, labels_text
from causalsweep.sweep.grid import Grid
from causalsweep.task_api.user_code import code_digest, strings_in

_NOT_IN_A_TRIAL = {"strategies", "stop", "headline"}
# In a built-in task, these only say which series there are, and how long. A user's code may differ.
_EXTENT = {"cases", "sizes", "graphs", "metadata", "encodings", "shuffles", "level"}
_NOT_IN_A_REPLY = {
    *("provider", "tags", "vary", "stream", "batch", "sweep"),
    *("concurrency", "requests_per_minute", "tokens_per_minute"),
}


@dataclass(frozen=True, slots=True)
class TrialKeys:
    cells: list[Cell]
    """In the order of `Grid.cells`."""
    grid: str
    """Equal for two sweeps with the same trials, numbers and tables."""


def trial_keys(file: ManifestFile, grid: Grid, templates: Templates) -> TrialKeys:
    hashes = templates.hashes()
    shared = {name: text for name, text in hashes.items() if not name.startswith("file:")}
    common = _digest(file.manifest.seed, shared, source_digest())
    asked = {target.model.label: _digest(_asked_of(target)) for target in grid.all_targets}
    models = [(target.model.label, asked[target.model.label]) for target in grid.targets]

    @cache
    def own_code(references: tuple[str, ...], settings: bytes) -> object:
        """With the models that it may call by name."""
        names = strings_in(file.folder, references, settings) if references else set()
        names |= {target.model.label for target in grid.unswept if references}
        called = {name: model for name, model in asked.items() if name in names}
        return code_digest(file.folder, references, settings), called

    cells: list[Cell] = []
    tables = []
    for block in grid.blocks:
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
        for arm, entry in zip(block.arms, table["strategies"] or [None], strict=True):
            strategy = _digest(entry, _prompt_files(entry, hashes))
            key = _digest(series_key, strategy, own_code(arm.code, orjson.dumps(entry)))
            cells += (
                Cell(*place, label, arm.label, series_key, _digest(key, model))
                for label, model in models
            )
        tables.append((table, len(block.series)))
    return TrialKeys(cells, _digest(grid.repeats, tables, [tuple(cell) for cell in cells]))


def _prompt_files(table: object, hashes: Mapping[str, str]) -> list[str]:
    """The hashes of the user's prompt files that a table of the manifest names."""
    text = orjson.dumps(table)
    files = (name for name in hashes if name.startswith("file:"))
    return [hashes[name] for name in files if orjson.dumps(name.removeprefix("file:")) in text]


def _asked_of(target: Target) -> object:
    settings = target.model.model_dump(mode="json", exclude=_NOT_IN_A_REPLY)
    return settings, target.call(Question("", 1000), 0, 0).key.hex()


def _digest(*content: object) -> str:
    text = orjson.dumps(content, default=repr, option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(text).hexdigest()[:32]
