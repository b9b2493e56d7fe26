"""From a manifest to a grid, with every problem found before any call is made."""

from dataclasses import dataclass, replace

from causalsweep.core.errors import Problems
from causalsweep.core.templates import Templates
from causalsweep.manifest.load import ManifestFile
from causalsweep.manifest.schema import resolve_path
from causalsweep.strategies import registry
from causalsweep.sweep.design_checks import (
    check_breakdown,
    check_prompts,
    check_stop,
    for_each_size,
    same_requests,
)
from causalsweep.sweep.grid import Block, Grid
from causalsweep.sweep.sections import Section, load_sections
from causalsweep.sweep.targets import resolve_targets
from causalsweep.sweep.trial_keys import TrialKeys, trial_keys
from causalsweep.task_api.catalog import BUILT_IN, completed, series_of
from causalsweep.task_api.task import AnyTask, Context
from causalsweep.task_api.user_code import blaming_code, file_of, read_file


@dataclass(frozen=True, slots=True)
class Sweep:
    file: ManifestFile
    grid: Grid
    templates: Templates
    warnings: tuple[str, ...]

    @property
    def code(self) -> list[str]:
        """The user's Python that the sweep runs."""
        return _code_of(self.grid)

    def keys(self) -> TrialKeys:
        return trial_keys(self.file, self.grid, self.templates)


async def prepare(file: ManifestFile, problems: Problems, *, run_code: bool = True) -> Sweep:
    """The sweep may be used only if `problems` stays empty."""
    manifest = file.manifest
    targets = tuple(resolve_targets(file, problems))
    templates = None
    if manifest.prompts:
        with problems.at(f"{file.name}: prompts"):
            templates = Templates(resolve_path(file.folder, manifest.prompts))
    context = Context(manifest.seed, file.folder, templates or Templates())
    if not (manifest.built_in or manifest.tasks or problems.found):
        tables = ", ".join(f"[{name}]" for name in BUILT_IN)
        problems.add(f"{file.name}: there is no task. Add a table: {tables} or [tasks.NAME].")
    sections = load_sections(file, context, problems, run_code=run_code)
    blocks = [
        block
        for section in sections
        for block in _blocks(section, file, context, problems, run_code=run_code)
    ]
    if not any(model.sweep for model in manifest.models):
        problems.add(f"{file.name}: every model has sweep = false. Add a model to measure.")
    unswept = tuple(target for target in targets if not target.model.sweep)
    targets = tuple(target for target in targets if target.model.sweep)
    grid = Grid(tuple(blocks), targets, manifest.repeats, unswept)
    with problems.at(file.name):
        await check_prompts(blocks, targets)
    code = _code_of(grid)
    warnings = (
        *same_requests(grid),
        *context.templates.unknown_overrides(code_may_name_them=bool(code)),
    )
    files = dict.fromkeys(filter(None, map(file_of, code if run_code else ())))
    grid = replace(grid, code_files=tuple(read_file(file.folder, name) for name in files))
    return Sweep(file, grid, context.templates, warnings)


def _blocks(
    section: Section, file: ManifestFile, context: Context, problems: Problems, *, run_code: bool
) -> list[Block]:
    task, settings, own = section.task, section.settings, Problems()
    arms = registry.resolve_all(task, settings.strategies, context, own, run_code=run_code)
    with problems.at(f"{file.name}: {section.place}.strategies"):
        own.raise_if_any()
    with problems.at(f"{file.name}: {section.place}"), blaming_code(task):
        found = series_of(task, for_each_size(settings), context)
        task = completed(task, found)
        check_breakdown(settings, task, found)
        if settings.stop:
            swept = sum(model.sweep for model in file.manifest.all_models)
            check_stop(settings.stop, task, swept, len(arms))
        return [Block(task, settings, series, arms) for series in found]
    return []


def _code_of(grid: Grid) -> list[str]:
    users: list[AnyTask | registry.Arm] = [*grid.tasks]
    users += (arm for block in grid.blocks for arm in block.arms)
    return list(dict.fromkeys(origin for user in users for origin in user.code))
