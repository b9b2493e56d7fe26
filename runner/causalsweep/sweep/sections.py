"""Each task of a manifest, loaded, with its settings checked and its cases built."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from causalsweep.core.errors import InputError, Problems, did_you_mean, located
from causalsweep.manifest.base import TaskSettings
from causalsweep.manifest.load import ManifestFile, load_table
from causalsweep.manifest.schema import Manifest
from causalsweep.task_api import user_code
from causalsweep.task_api.catalog import (
    BUILT_IN,
    built_in,
    check_name,
    dataset_module,
    renamed,
    with_headline,
)
from causalsweep.task_api.layout import Axis, Metric
from causalsweep.task_api.task import AnyTask, Context, Task
from causalsweep.task_api.user_code import blaming_code

NEEDS_CODE = "it is Python of your own, which runs only with --run-code."


@dataclass(frozen=True, slots=True)
class Section:
    """A task's table in a manifest."""

    task: AnyTask
    settings: TaskSettings
    place: str
    """The table's dotted name."""


def register(task: AnyTask, name: str | None) -> None:
    _check(task, "what was given to register_task")
    if (name := name or task.name) in BUILT_IN:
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
    return list(dict.fromkeys(_files_in(manifest.model_dump(include={"tasks", *BUILT_IN}))))


def load_sections(
    file: ManifestFile, context: Context, problems: Problems, *, run_code: bool
) -> list[Section]:
    manifest = file.manifest
    tables: dict[str, Any] = {**manifest.built_in}
    tables |= {f"tasks.{name}": table for name, table in manifest.tasks.items()}
    sections = []
    for place, table in tables.items():
        with problems.at(file.name):
            task, settings = _load(place, table, manifest, context, run_code)
            task = task.for_table(dict(settings))
            with located(f"{place}.headline"):
                sections.append(Section(with_headline(task, settings.headline), settings, place))
    return sections


def _load(
    place: str, table: Any, manifest: Manifest, context: Context, run_code: bool
) -> tuple[AnyTask, TaskSettings]:
    if isinstance(table, TaskSettings):  # a top-level table was checked with the manifest
        return built_in(place), table
    name, keys = place.removeprefix("tasks."), {str(key).lower(): key for key in table}
    with located(place):
        check_name(name, (other for other in manifest.tasks if other != name))
    if "task" not in keys and keys.keys() & {"dataset", "target", "scorer"}:
        settings = load_table(dataset_module().DatasetSettings, table, place)
        with located(place):
            task = dataset_module().build(settings, context, run_code=run_code)
        return renamed(task, name), settings
    with located(place):
        task = renamed(_find(str(table.get(keys.get("task", ""), name)), context, run_code), name)
    given = {key: value for key, value in table.items() if key != keys.get("task")}
    with blaming_code(task):
        return task, load_table(task.settings, given, place)


def _find(reference: str, context: Context, run_code: bool) -> AnyTask:
    if reference in BUILT_IN:
        return built_in(reference)
    if not run_code:
        raise InputError(NEEDS_CODE)
    if user_code.file_of(reference):
        task = user_code.from_file(reference, context.folder, lambda found: isinstance(found, Task))
    elif (task := user_code.by_name("tasks", reference)) is None:
        hint = did_you_mean(reference, [*BUILT_IN, *user_code.names("tasks")])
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
