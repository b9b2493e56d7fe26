"""From a manifest to a grid, with every problem found before any call is made."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from causalsweep.core.asking import DryAsk, NoAnswer, Options
from causalsweep.core.errors import InputError, Problems, did_you_mean, located
from causalsweep.core.templates import Templates
from causalsweep.engine.calls.target import Target
from causalsweep.manifest.base import OPENING, SIZES_IN_A_STAGE, StopSettings, TaskSettings
from causalsweep.manifest.load import Manifest, ManifestFile, load_table, resolve_path
from causalsweep.providers.types import Question
from causalsweep.strategies import registry
from causalsweep.sweep.grid import Block, Grid
from causalsweep.sweep.targets import resolve_targets
from causalsweep.task_api import catalog, user_code
from causalsweep.task_api.case import Series
from causalsweep.task_api.layout import Axis, Metric
from causalsweep.task_api.task import AnyTask, Context, Task
from causalsweep.task_api.user_code import blaming_code, file_of, read_file

NEEDS_CODE = "it is Python of your own, which runs only with --run-code."


@dataclass(frozen=True, slots=True)
class Sweep:
    file: ManifestFile
    grid: Grid
    templates: Templates
    warnings: tuple[str, ...]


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
        tables = ", ".join(f"[{name}]" for name in catalog.BUILT_IN)
        problems.add(f"{file.name}: there is no task. Add a table: {tables} or [tasks.NAME].")
    blocks: list[Block] = []
    own_tables = {f"tasks.{name}": table for name, table in manifest.tasks.items()}
    for place, table in {**manifest.built_in, **own_tables}.items():
        with problems.at(file.name):
            blocks += _blocks(place, table, file, context, problems, run_code)
    if not any(model.sweep for model in manifest.models):
        problems.add(f"{file.name}: every model has sweep = false. Add a model to measure.")
    unswept = tuple(target for target in targets if not target.model.sweep)
    targets = tuple(target for target in targets if target.model.sweep)
    grid = Grid(tuple(blocks), targets, manifest.repeats, unswept)
    with problems.at(file.name):
        await check_prompts(blocks, targets)
    warnings = (
        *same_requests(grid),
        *context.templates.unknown_overrides(code_may_name_them=bool(grid.code)),
    )
    files = dict.fromkeys(filter(None, map(file_of, grid.code if run_code else ())))
    grid = replace(grid, code_files=tuple(read_file(file.folder, name) for name in files))
    return Sweep(file, grid, context.templates, warnings)


def _blocks(
    place: str, table: Any, file: ManifestFile, context: Context, problems: Problems, run_code: bool
) -> list[Block]:
    task, settings = load_task(place, table, file.manifest, context, run_code)
    task, own = task.for_table(dict(settings)), Problems()
    with located(f"{place}.headline"):
        task = catalog.with_headline(task, settings.headline)
    arms = registry.resolve_all(task, settings.strategies, context, own, run_code=run_code)
    with problems.at(f"{file.name}: {place}.strategies"):
        own.raise_if_any()
    with located(place), blaming_code(task):
        found = catalog.series_of(task, for_each_size(settings), context)
        task = catalog.completed(task, found)
        check_breakdown(settings, task, found)
        if settings.stop:
            swept = sum(model.sweep for model in file.manifest.all_models)
            check_stop(settings.stop, task, swept, len(arms))
        return [Block(task, settings, series, arms) for series in found]


def stop_metric(stop: StopSettings, task: AnyTask) -> Metric:
    with located("stop.metric"):
        return catalog.find_metric(task, stop.metric or task.headline.column)


def check_stop(stop: StopSettings, task: AnyTask, models: int, strategies: int) -> None:
    metric = stop_metric(stop, task)
    if None in metric.bounds:
        raise InputError(
            f"stop.metric: {metric.column} is unbounded. Choose a metric with two bounds."
        )
    if stop.half_width and stop.half_width >= metric.span / 2:
        raise InputError(
            f"stop.half_width: every interval of {metric.column} is that narrow. Give it in the "
            f"metric's own units, as in {metric.span / 20:g} for 5% of its range."
        )
    if {"best_model": models, "best_strategy": strategies}.get(stop.when) == 1:
        what = stop.when.removeprefix("best_")
        raise InputError(f'stop: there is only one {what}. Add another, or use when = "precise".')


def for_each_size(settings: TaskSettings) -> TaskSettings:
    """The settings that make the series. In a search, the manifest's `cases` is over all sizes."""
    if not (ladder := settings.size_ladder):
        return settings
    if other := next((key for key in ("stop", "graphs") if getattr(settings, key, None)), None):
        raise InputError(f"a search of `sizes` can't have `{other}`. Remove it, or list the sizes.")
    least = OPENING * (len(ladder.sizes) + SIZES_IN_A_STAGE)
    if (cases := vars(settings)["cases"] or 0) < least:
        raise InputError(
            f"a search over {len(ladder.sizes)} sizes needs `cases` of {least} or more."
        )
    return settings.model_copy(update={"cases": ladder.length(cases)})


def check_breakdown(settings: TaskSettings, task: AnyTask, series: Sequence[Series[Any]]) -> None:
    metric, ladder = task.headline, settings.size_ladder
    if ladder and {one.labels.get("size") for one in series} != {*ladder.sizes}:
        raise InputError("a search needs a series for each of `sizes`, with the label `size`.")
    # A user's task may have a key of this name with another use.
    is_own = repr(type(settings).model_fields["level"]) != repr(TaskSettings.model_fields["level"])
    if not ladder and (is_own or settings.level is None):
        return
    if "size" not in task.conditions:
        raise InputError("`level` is for a task with sizes. Remove it.")
    if (low := metric.bounds[0]) is None or (high := metric.bounds[1]) is None:
        raise InputError(
            f"{metric.column} is unbounded, and has no breakdown size. Set `headline` to a metric "
            "with two bounds."
        )
    if not (is_own or settings.level is None or low < settings.level < high):
        raise InputError(f"level: give a value of {metric.name} between {low:g} and {high:g}.")


def may_stop_sooner(grid: Grid) -> Iterator[str]:
    for name in dict.fromkeys(one.task.name for one in grid.blocks if one.settings.size_ladder):
        yield (
            f"{name} searches its sizes. These figures are the most that it can take, which is if "
            "every arm goes on to the largest sizes. An arm meets only some cases of each size."
        )
    for name in dict.fromkeys(block.task.name for block in grid.blocks if block.settings.stop):
        yield (
            f"{name} has `stop`, so it may take far less. These figures count all its cases, "
            "even for arms that have stopped."
        )


def same_requests(grid: Grid) -> Iterator[str]:
    first: dict[object, str] = {}
    for target in grid.targets:
        model = target.model
        probe = target.call(Question("", next(iter(model.max_tokens), None)), 0, 0)
        if (other := first.setdefault((probe.key, model.structured), model.label)) != model.label:
            yield (
                f"{other} and {model.label} send the same requests, so they rest on the same "
                "stored replies. For replies of its own, give one of them a `cache_tag`."
            )


def check_judges(grid: Grid, problems: Problems) -> None:
    """Also refuses to batch a model that live trials wait for: they would fill no batch."""
    known = {target.model.label: target for target in grid.all_targets}
    for task in grid.tasks:
        if task.judge and task.judge not in known and not problems.found:
            hint = did_you_mean(task.judge, known)
            problems.add(f"tasks.{task.name}.judge: no model has the name {task.judge!r}. {hint}")
    judges = {task.judge for task in grid.tasks}
    live = [target.model.label for target in grid.targets if not target.batch]
    for name, target in known.items():
        if live and target.batch and (name in judges or not target.model.sweep):
            problems.add(
                f"model {name!r} is batched, but {live[0]!r}, whose trials call it, is not. Few "
                "trials run at once, so each few would wait for a batch. Set `batch` alike on both."
            )


def check_sampling(grid: Grid, problems: Problems) -> None:
    """Refuses repeats and votes where every sample would be the same reply, bought again."""
    arms = (arm for block in grid.blocks for arm in block.arms if arm.needs_temperature)
    samplers = [f"`repeats = {grid.repeats}`"] * (grid.repeats > 1)
    samplers += dict.fromkeys(f"the strategy {arm.label!r}" for arm in arms)
    for model in (target.model for target in grid.targets) if samplers else ():
        if model.temperature == 0:
            cause, remedy = "at temperature 0", "Set temperature = 0.7"
        elif model.seed is not None:
            cause, remedy = "with a fixed `seed`", "Remove the model's `seed`"
        else:
            continue
        problems.add(
            f"model {model.label!r}: {cause} its samples are all alike, so more of them show "
            f"nothing. {remedy}, or remove {' and '.join(samplers)}."
        )


async def check_prompts(blocks: Sequence[Block], targets: Sequence[Target]) -> None:
    """Render the first case's prompts, so that a broken template costs nothing."""

    def answer(prompt: object, options: Options) -> str:
        for target in targets if options.get("logprobs") else ():
            target.call(Question("", logprobs=True), 0, 0)  # refused by a protocol that has none
        return block.task.placeholder

    problems = Problems()
    structured = {target.model.structured for target in targets} or {False}
    # Enough blocks to meet each value of each axis, since a case's evidence is slow to make.
    firsts: dict[object, int] = {}
    for position, one in enumerate(blocks):
        for label in one.series.labels.items():
            firsts.setdefault((one.task.name, label), position)
    covering = [blocks[position] for position in dict.fromkeys(firsts.values())]
    for block, with_schema in product(covering, sorted(structured)):
        ask = DryAsk(answer, 2, with_schema)  # two turns of a loop reach each template
        if block.settings.reask:
            with problems.at(), blaming_code(block.task):
                block.series.case(0).render("reask")
        for arm in block.arms:
            if arm.strategy and not arm.code:
                with problems.at(), blaming_code(block.task), suppress(NoAnswer):
                    await arm.strategy(block.series.case(0), ask)
    problems.raise_if_any()


def register(task: AnyTask, name: str | None) -> None:
    _check(task, "what was given to register_task")
    if (name := name or task.name) in catalog.BUILT_IN:
        raise InputError(f"{name!r} is a built-in task. Choose another name.")
    user_code.registered["tasks", name] = task


def _files_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _files_in(item)
    elif isinstance(value, str) and (file := user_code.file_of(value)):
        yield file


def files_named(manifest: Manifest) -> list[str]:
    """The Python files that preparing the sweep would run, found without running any."""
    return list(dict.fromkeys(_files_in(manifest.model_dump(include={"tasks", *catalog.BUILT_IN}))))


def load_task(
    place: str, table: Any, manifest: Manifest, context: Context, run_code: bool
) -> tuple[AnyTask, TaskSettings]:
    """`place` is the table's dotted name."""
    if isinstance(table, TaskSettings):  # a top-level table was checked with the manifest
        return catalog.built_in(place), table
    name, keys = place.removeprefix("tasks."), {str(key).lower(): key for key in table}
    with located(place):
        catalog.check_name(name, (other for other in manifest.tasks if other != name))
    if "task" not in keys and keys.keys() & {"dataset", "target", "scorer"}:
        settings = load_table(catalog.dataset_module().DatasetSettings, table, place)
        with located(place):
            task = catalog.dataset_module().build(settings, context, run_code=run_code)
        return catalog.renamed(task, name), settings
    with located(place):
        task = catalog.renamed(
            _find(str(table.get(keys.get("task", ""), name)), context, run_code), name
        )
    given = {key: value for key, value in table.items() if key != keys.get("task")}
    with blaming_code(task):
        return task, load_table(task.settings, given, place)


def _find(reference: str, context: Context, run_code: bool) -> AnyTask:
    if reference in catalog.BUILT_IN:
        return catalog.built_in(reference)
    if not run_code:
        raise InputError(NEEDS_CODE)
    if user_code.file_of(reference):
        task = user_code.from_file(reference, context.folder, lambda found: isinstance(found, Task))
    elif (task := user_code.by_name("tasks", reference)) is None:
        hint = did_you_mean(reference, [*catalog.BUILT_IN, *user_code.names("tasks")])
        raise InputError(
            f'unknown task {reference!r}. Give a `dataset` file, task = "file.py:NAME" or the name '
            f"of a registered task. {hint}"
        )
    return replace(_check(task, reference), code=(reference,))


def _check(task: Any, origin: str) -> AnyTask:
    if not isinstance(task, Task):
        raise InputError(f"{origin} is no task. Make one with `causalsweep.Task(...)`.")
    if not task.metrics or not _is_list_of(Metric, task.metrics):
        raise InputError(f"{origin}: give `metrics` as a list of `causalsweep.Metric`.")
    if not _is_list_of(Axis, task.axes):
        raise InputError(f"{origin}: give `axes` as a list of `causalsweep.Axis`.")
    if any(metric.better not in ("higher", "lower") or metric.span <= 0 for metric in task.metrics):
        raise InputError(
            f'{origin}: give each metric better = "higher" or "lower", and bounds = (low, high).'
        )
    if not (isinstance(task.settings, type) and issubclass(task.settings, TaskSettings)):
        raise InputError(f"{origin}: give `settings` as a subclass of `causalsweep.TaskSettings`.")
    if not (task.strategies and isinstance(task.strategies, Mapping)):
        raise InputError(
            f"{origin}: give `strategies` as a dict of functions by name, or leave it out. The "
            "manifest chooses which of them run."
        )
    return task


def _is_list_of(kind: type, given: Any) -> bool:
    return isinstance(given, Sequence) and all(isinstance(item, kind) for item in given)
