"""Writes the lists of reference.md from the code. `make reference` runs it through cog."""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import typer
from pydantic import BaseModel

import causalsweep as cs
from causalsweep.cli.app import app
from causalsweep.manifest.base import (
    GraphSettings,
    GraphTaskSettings,
    StopSettings,
    StrategySettings,
    TaskSettings,
)
from causalsweep.manifest.load import Manifest
from causalsweep.manifest.models import Limits, ModelSettings, ProviderSettings
from causalsweep.task_api.catalog import built_in_settings
from causalsweep.tasks.dataset.settings import DatasetSettings
from causalsweep.tasks.discovery.settings import DiscoveryGraph

SHARED_FLAGS = ("--results", "--cache", "--json")


def _summary(docstring: str | None) -> str:
    return " ".join(inspect.cleandoc(docstring or "").partition("\n\n")[0].split())


def _field_docstrings(table: type[BaseModel]) -> dict[str, str]:
    found = {}
    for base in reversed(table.__mro__[: table.__mro__.index(BaseModel)]):
        for field, below in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                found[field.target.id] = _summary(below.value.value)
    return found


def _entries(table: type[BaseModel]) -> Iterator[str]:
    """A key with no docstring raises `KeyError`, so that none goes unexplained."""
    meanings = _field_docstrings(table)
    for name, field in table.model_fields.items():
        default = field.get_default(call_default_factory=True)
        if field.is_required():
            yield f"- `{name}` (required): {meanings[name]}"
        elif default in (None, (), {}, ""):
            yield f"- `{name}`: {meanings[name]}"
        else:
            yield f"- `{name} = {json.dumps(default)}`: {meanings[name]}"


def keys(table: type[BaseModel], *shared: type[BaseModel]) -> str:
    listed = {row for other in shared for row in _entries(other)}
    return "\n".join(entry for entry in _entries(table) if entry not in listed)


def manifest() -> str:
    tasks = {
        name: keys(table, GraphTaskSettings, TaskSettings)
        for name, table in built_in_settings().items()
    }
    sections = {
        "Top level": keys(Manifest),
        "`[[models]]` and `[providers.NAME]`: limits": keys(Limits),
        "`[[models]]`": keys(ModelSettings, Limits),
        "`[providers.NAME]`": keys(ProviderSettings, Limits),
        "Every task": keys(TaskSettings),
        "Every task on graphs": keys(GraphTaskSettings, TaskSettings),
        **{f"`[{name}]`": table for name, table in tasks.items()},
        "`[tasks.NAME]` with a dataset": keys(DatasetSettings, TaskSettings),
        "An entry of `strategies`, as a table": keys(StrategySettings),
        "An entry of `graphs`, as a table": keys(GraphSettings),
        "The same, in discovery": keys(DiscoveryGraph, GraphSettings),
        "`stop`": keys(StopSettings),
    }
    return "\n\n".join(f"### {heading}\n\n{table}" for heading, table in sections.items())


def _commands(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{name} ")
        else:
            yield prefix + name, command


def _usage(option: Any) -> str:
    return f"{'/'.join(option.opts)} {option.metavar or ''}".rstrip()


def commands() -> str:
    rows = []
    for name, command in _commands(typer.main.get_command(app)):
        options = [param for param in command.params if param.opts[0].startswith("-")]
        arguments = [
            param.metavar or param.name.upper() for param in command.params if param not in options
        ]
        flags = (
            f"  - `{_usage(option)}`: {option.help}"
            for option in options
            if option.opts[0] not in SHARED_FLAGS
        )
        usage = " ".join([name, *arguments])
        rows += [f"- `{usage}`: {_summary(command.help)}", *flags]
    return "\n".join(rows)


def _call(name: str, value: Any) -> str:
    if not inspect.isfunction(value):
        return f"`{name}`"
    parameters = inspect.signature(value).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`"


def names() -> str:
    values = {name: getattr(cs, name) for name in cs.__all__}
    return "\n".join(
        f"- {_call(name, value)}: {_first_sentence(value)}" for name, value in values.items()
    )


def _first_sentence(value: Any) -> str:
    return re.split(r"(?<=[.?]) (?=[A-Z`])", _summary(value.__doc__))[0]
