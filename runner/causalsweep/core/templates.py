"""Prompt templates: strict, sandboxed Jinja, with a user's folder laid over the shipped one."""

import hashlib
import os
import traceback
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2.meta import find_referenced_templates, find_undeclared_variables
from jinja2.sandbox import ImmutableSandboxedEnvironment

from causalsweep.core.errors import InputError, Problems, did_you_mean, nearest
from causalsweep.core.files import MEGABYTE, read_text, shipped

SUFFIXES = (".j2", ".jinja", ".jinja2")
_SAME_FOR_EVERY_CASE = frozenset({"answer_format", "definition", "structured"})


class Templates:
    """Templates by name, such as `text/cot`. All are read when added, so this pickles."""

    def __init__(self, overrides: Path | None = None) -> None:
        self._sources: dict[str, tuple[str, str]] = {}
        self._compiled: dict[str, jinja2.Template] = {}
        self._environment: jinja2.Environment | None = None
        for name, path in templates_in(shipped("prompts")):
            self._sources[name] = (path.read_text(encoding="utf-8"), str(path))
        self._shipped = frozenset(self._sources)
        if overrides is None:
            return
        if not (found := templates_in(overrides)):
            raise InputError(
                f"{overrides} is not a folder with {SUFFIXES[0]} files. Copy the templates to "
                f"change from {shipped('prompts')}, keeping their subfolders."
            )
        problems = Problems()
        for name, path in found:
            with problems.at():
                self._add(name.lower() if name.lower() in self._shipped else name, path)
        problems.raise_if_any()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_compiled": {}, "_environment": None}

    def add_prompt(self, path: Path, written_as: str) -> str:
        """Read a user's file that is a whole prompt, and return its name as a template."""
        name = f"file:{written_as}"
        self._add(name, path)
        tree = jinja2.Environment().parse(self._sources[name][0])
        varies = find_undeclared_variables(tree) - _SAME_FOR_EVERY_CASE
        if not varies and not list(find_referenced_templates(tree)):
            raise InputError(
                f"{path} sends the same prompt for every case. Put {{{{ description }}}} in it."
            )
        return name

    def render(self, name: str, /, **variables: Any) -> str:
        template = self._compiled.get(name) or self._template(name)
        try:
            return template.render(variables).strip()
        except Exception as error:  # a template is a small program, and can raise anything
            raise self._broken(name, error, sorted(variables)) from None

    def hashes(self) -> dict[str, str]:
        return {
            name: hashlib.sha256(source.encode()).hexdigest()[:16]
            for name, (source, _) in sorted(self._sources.items())
        }

    def unknown_overrides(self, *, code_may_name_them: bool) -> Iterator[str]:
        """Warnings for files that look like overrides but replace nothing and are never named."""
        sources = "".join(source for source, _ in self._sources.values())
        files = [path for _, path in self._sources.values()]
        for name, (_, path) in self._sources.items():
            included = any(f"{q}{name}{end}" in sources for q in "'\"" for end in (q, "."))
            if name in self._shipped or name.startswith("file:") or included:
                continue
            moved = (own for own in sorted(self._shipped) if Path(own).name == Path(name).name)
            meant = next(moved, None) or nearest(name, self._shipped)
            if files.count(path) == 1 and (meant or not code_may_name_them):
                hint = f" Did you mean {meant + SUFFIXES[0]!r}?" if meant else ""
                yield f"{path} replaces no shipped template.{hint}"

    def _add(self, name: str, path: Path) -> None:
        self._sources[name] = (read_text(path, max_bytes=MEGABYTE), str(path))
        self._template(name)

    def _template(self, name: str) -> jinja2.Template:
        if name not in self._sources:
            raise InputError(f"no template {name!r}. {did_you_mean(name, self._sources)}")
        if self._environment is None:
            self._environment = ImmutableSandboxedEnvironment(
                loader=jinja2.FunctionLoader(self._load),
                undefined=jinja2.StrictUndefined,
                trim_blocks=True,
                lstrip_blocks=True,
                keep_trailing_newline=True,
                auto_reload=False,
            )
        try:
            self._compiled[name] = self._environment.get_template(name)
        except (jinja2.TemplateSyntaxError, RecursionError) as error:
            raise self._broken(name, error, []) from None
        # Each rendering copies the globals, and Jinja's own chain of them is slow to copy.
        self._compiled[name].globals = dict(self._environment.globals)
        return self._compiled[name]

    def _load(self, name: str) -> tuple[str, str, None] | None:
        found = self._sources.get(name) or self._sources.get(name.rpartition(".")[0])
        return (*found, None) if found else None

    def _broken(self, name: str, error: Exception, variables: list[str]) -> InputError:
        files = {path for _, path in self._sources.values()}
        place = self._sources[name][1]
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename in files:
                place = f"{frame.filename}, line {frame.lineno}"
        remedy = "Mend the template."
        if isinstance(error, jinja2.TemplateNotFound):
            remedy = f"No such template. {did_you_mean(str(error), self._sources)}"
        elif isinstance(error, jinja2.UndefinedError):
            remedy = did_you_mean(str(error).split("'")[-2] if "'" in str(error) else "", variables)
        return InputError(f"{place}: {str(error).rstrip('.')}. {remedy}")


@cache
def shipped_templates() -> Templates:
    return Templates()


def templates_in(folder: Path) -> list[tuple[str, Path]]:
    paths = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]  # such as .venv
        paths += [Path(parent, name) for name in files if not name.startswith(".")]
    found = sorted(path for path in paths if path.suffix.lower() in SUFFIXES)
    return [(path.relative_to(folder).with_suffix("").as_posix(), path) for path in found]
