"""Which of a user's files go into a bundle, and what must stay out of it."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from causalsweep.core.errors import InputError
from causalsweep.core.templates import templates_in
from causalsweep.manifest.schema import resolve_path
from causalsweep.manifest.secrets import SECRET_NAME
from causalsweep.sweep.execution.keys import environment
from causalsweep.task_api.layout import Row
from causalsweep.task_api.user_code import file_of, files_used

_PATH_KEYS = re.compile(r"dataset|template|source|graphs|data|ci_tests|variables|prompts|l\d")
_SHORTEST_SECRET = 8


def with_paths(value: Any, folder: Path, move: Callable[[Path], str | None], key: str = "") -> Any:
    """A manifest, with each path that it names replaced by what `move` gives, if anything."""
    if isinstance(value, dict):
        return {
            name: item
            if not key and name in ("name", "models", "providers")
            else with_paths(item, folder, move, name.strip().lower())
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [with_paths(item, folder, move, key) for item in value]
    if isinstance(value, str):
        path = resolve_path(folder, given := file_of(value) or value)
        fits = os.path.exists if _PATH_KEYS.fullmatch(key) else path.suffix and os.path.isfile
        is_path = (key == "dataset" and path.suffix) or (fits and fits(path))
        if is_path and (moved := move(Path(os.path.normpath(path)))):
            return moved + value.removeprefix(given)
    return value


def gathered(manifest: Row, folder: Path, more: list[Path]) -> tuple[Row, dict[str, Path]]:
    """The manifest with its paths as they are in the bundle, and the files by those paths."""
    files: dict[str, Path] = {}
    outside: dict[Path, str] = {}

    def place(path: Path) -> str:
        root = next((root for root in (folder, *outside) if path.is_relative_to(root)), path.parent)
        name = "" if root == folder else outside.setdefault(root, f"outside-{len(outside) + 1}")
        return Path(name, path.relative_to(root)).as_posix()

    def take(path: Path) -> str:
        name, found = place(path), [path]
        if path.is_dir():
            found = [template for _, template in templates_in(path)]
        elif path.suffix == ".py":
            found += files_used(path)
        files.update((place(file), file) for file in found)
        return name

    moved = with_paths(manifest, folder, take)
    for path in more:
        take(Path(os.path.normpath(path.absolute())))
    return moved, files


class Privacy:
    """Knows the folders and secrets of the person who made a run."""

    def __init__(self, manifest: Row, folder: Path) -> None:
        self._folders = {f"{path}/": short for path, short in ((folder, "./"), (Path.home(), "~/"))}
        either = "|".join(map(re.escape, filter("//".__ne__, self._folders))) or "$^"
        self._path = re.compile(rf"(?<![\w.])(?:{either})")
        providers = manifest["providers"].values()
        named = {table["api_key_env"] for table in providers}
        self._secrets = {
            f"the value of {name}": value
            for name, value in environment(Path.cwd(), folder).items()
            if (name in named or SECRET_NAME.search(name)) and len(value) >= _SHORTEST_SECRET
        }
        self._settings = dict(mark for table in providers for mark in _marks(table))

    def shortened(self, text: str) -> str:
        """With the manifest's folder as `.`, and the home folder as `~`."""
        return self._path.sub(lambda found: self._folders[found[0]], text)

    def check(self, name: str, content: bytes, *, is_own_file: bool = False) -> None:
        marks = self._secrets | (self._settings if name.endswith((".py", ".toml")) else {})
        if is_own_file and (found := self._path.search(content.decode(errors="replace"))):
            marks[f"the path {found[0]}"] = found[0]
        for what, mark in marks.items():
            if os.fsencode(mark) in content:
                raise InputError(f"{name} holds {what}, which is private. Take it out, and rerun.")


def _marks(provider: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """A run stores no header's value and no query, so what stands beside them is looked for."""
    yield from ((f"the header {name}", name) for name in provider["headers"])
    address, has_query, _ = (provider["base_url"] or "").partition("?")
    if has_query:
        yield "a base_url with its query", f"{address}?"
