"""From a manifest's entry in `strategies` to a coroutine function with its options bound."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from causalsweep.core.asking import Strategy
from causalsweep.core.errors import InputError, Problems, did_you_mean
from causalsweep.core.templates import SUFFIXES
from causalsweep.manifest.base import StrategySettings, respelt
from causalsweep.manifest.load import describe, resolve_path
from causalsweep.strategies.wrappers import SAMPLING, STRATEGIES, with_tools
from causalsweep.task_api import user_code
from causalsweep.task_api.catalog import BUILT_IN, built_in
from causalsweep.task_api.task import AnyTask, Context

_DEEPEST_BASE = 4


@dataclass(frozen=True, slots=True)
class Arm:
    """A strategy under its label in the tables."""

    label: str
    strategy: Strategy | None
    """None if it is the user's code, and that was not to be run."""
    code: tuple[str, ...] = ()
    """Where the user's Python that it runs comes from."""
    needs_temperature: bool = False
    root: str = ""
    """The name of the innermost `base`, or else its own."""


def register(function: Strategy, name: str) -> None:
    if any(name.lower() in _offered(task) for task in map(built_in, BUILT_IN)):
        raise InputError(f"{name!r} is a built-in strategy. Choose another name.")
    _parameters(function, name)
    user_code.registered["strategies", name] = function


def resolve_all(
    task: AnyTask,
    entries: Sequence[StrategySettings],
    context: Context,
    problems: Problems,
    *,
    run_code: bool,
) -> tuple[Arm, ...]:
    """Entries that would share a label are told apart by their options."""
    arms: dict[str, Arm] = {}
    entries = entries or [StrategySettings(name=next(iter(task.strategies)))]
    labels = [_label(task, entry) for entry in entries]
    for entry, label in zip(entries, labels, strict=True):
        if labels.count(label) > 1 and entry.model_extra and not entry.label:
            label += _spelt_out(entry.model_extra)
        with problems.at():
            arm = replace(_resolve(task, entry, context, run_code), label=label)
            if arms.setdefault(label, arm) is not arm:
                raise InputError(f"{label!r} appears twice. Give each its own `label`.")
    return tuple(arms.values())


def _offered(task: AnyTask) -> dict[str, Strategy]:
    return STRATEGIES | {name.lower(): strategy for name, strategy in task.strategies.items()}


def _label(task: AnyTask, entry: StrategySettings) -> str:
    if entry.label or entry.name is None:
        return entry.label or resolve_path(Path(), entry.template or "").stem
    is_built_in = entry.name.lower() in _offered(task)
    return entry.name.lower() if is_built_in else entry.name.rpartition(".py:")[2]


def _spelt_out(options: Mapping[str, Any]) -> str:
    pairs = (
        f"{key}={_spelt_out(value) if isinstance(value, dict) else value}"
        for key, value in sorted(options.items())
    )
    return f"({', '.join(pairs)})"


def _resolve(
    task: AnyTask, entry: StrategySettings, context: Context, run_code: bool, depth: int = 0
) -> Arm:
    options, name = dict(entry.model_extra or {}), entry.name or entry.template or ""
    code: tuple[str, ...] = ()
    if entry.template:
        path = resolve_path(context.folder, entry.template)
        strategy = task.from_template(context.templates.add_prompt(path, entry.template))
    elif name.lower() in _offered(task):
        strategy = _offered(task)[name.lower()]
        if strategy is with_tools and not task.shows_graph:
            raise InputError(
                f"with_tools needs a task whose prompts show the graph, and those of {task.name} "
                "do not. Tools on a hidden graph would give the answer away. Remove it."
            )
        if strategy in STRATEGIES.values():
            options.setdefault("base", task.bases.get(name.lower()) or next(iter(task.strategies)))
    elif run_code:
        strategy, code = _users(name, task, context.folder), (name,)
    else:
        return Arm(name, None, (name,))
    options, samples = _checked(options, strategy, name), strategy in SAMPLING
    root = name.lower()
    if "base" in options:
        if depth == _DEEPEST_BASE:
            raise InputError(f"base: strategies can be nested {_DEEPEST_BASE} deep at most.")
        base = _converted(options["base"], StrategySettings, "base")
        inner = _resolve(task, base, context, run_code, depth + 1)
        if inner.strategy is None:
            return inner
        if reason := task.refusals.get((name.lower(), root := inner.root)):
            raise InputError(f"{name} can't rest on {root}: {reason}")
        options["base"], code = inner.strategy, (*code, *inner.code)
        samples |= inner.needs_temperature
    return Arm(name, partial(strategy, **options) if options else strategy, code, samples, root)


def _users(name: str, task: AnyTask, folder: Path) -> Strategy:
    if user_code.file_of(name):
        found = user_code.from_file(name, folder, inspect.iscoroutinefunction)
    else:
        found = user_code.by_name("strategies", name)
    if found is not None:
        return cast(Strategy, found)
    hint = did_you_mean(name, [*_offered(task), *user_code.names("strategies")])
    if name.endswith(".py"):
        hint = f'Name the function too, as in "{name}:my_strategy".'
    elif owners := [f"[{t}]" for t in BUILT_IN if name.lower() in built_in(t).strategies]:
        hint = f"It belongs in the {' or '.join(owners)} table. {hint}"
    elif name.endswith(SUFFIXES):
        hint = f'Write a template as {{ template = "{name}" }}.'
    raise InputError(f"unknown strategy {name!r}. {hint}")


def _parameters(function: Strategy, name: str) -> list[inspect.Parameter]:
    """Checks that the function is a strategy, and gives the parameters that are its options."""
    with suppress(TypeError, ValueError):
        (signature := inspect.signature(function)).bind_partial(None, None)
        if any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
            return list(signature.parameters.values())[2:]
    raise InputError(f"{name} is no strategy. Define it as `async def name(case, ask)`.")


def _checked(options: Mapping[str, Any], function: Strategy, name: str) -> dict[str, Any]:
    """The options, held against the function's own keyword parameters and their annotations."""
    parameters = _parameters(function, name)
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    annotations, checked, problems = {}, dict(options), Problems()
    with suppress(NameError, TypeError):
        annotations = get_type_hints(function, include_extras=True)
    for key, parameter in named.items():
        if parameter.default is parameter.empty and key not in options:
            problems.add(f"{name} needs the option {key!r}. Add it to the strategy's table.")
        elif key == "base" and isinstance(parameter.default, str):
            checked.setdefault(key, parameter.default)
    for key, value in options.items():
        if key not in named and not takes_any:
            problems.add(f"{name} has no option {key!r}. {did_you_mean(key, [*named, 'label'])}")
        elif key != "base" and key in annotations:
            with problems.at(name):
                checked[key] = _converted(value, annotations[key], key)
    problems.raise_if_any()
    return checked


def _converted(value: Any, annotation: Any, key: str) -> Any:
    try:
        return TypeAdapter(annotation).validate_python(respelt(value, annotation))
    except ValidationError as invalid:
        raise InputError(f"{key}: {describe(invalid.errors()[0])}") from None
    except PydanticUserError:
        return value  # a type of the user's own, which only their code can check
