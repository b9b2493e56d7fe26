"""The files that a user's Python depends on: those that it imports, and those that it names."""

import ast
import glob
import hashlib
import re
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from causalsweep.manifest.schema import resolve_path

_INSTALLED = {"site-packages", "dist-packages"}
_LONGEST_NAME = 250


def code_digest(folder: Path, references: Iterable[str], settings: bytes) -> str:
    """Changes with the code, and with any file that a string in it or in its JSON settings names.

    Code that was registered or installed may depend on anything, so its digest is always new.
    """
    digest = hashlib.sha256()
    for reference in references:
        file = reference.rpartition(":")[0]
        if not file.endswith(".py"):
            return uuid.uuid4().hex
        path = resolve_path(folder, file)
        sources = [path, *imported_files(path)]
        names = {name for source in sources for name in _strings(_nodes(source))}
        names |= set(_strings(ast.walk(ast.parse(settings))))
        folders = {Path.cwd(), folder, *(source.parent for source in sources)}
        named = {found for name in names for base in folders for found in _files_at(base, name)}
        digest.update(reference.encode())
        digest.update(b"".join(sorted(map(content_hash, {*sources, *named}))))
    return digest.hexdigest()


def content_hash(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(bytes(Path(path.name)))).digest()
    return b""


def imported_files(path: Path) -> list[Path]:
    """The Python files that this one imports, at any depth, apart from installed packages."""
    search, found = [str(path.parent), *sys.path], [path]
    seen = {"causalsweep", *sys.stdlib_module_names}
    for source in found:  # which grows
        for name in sorted(set(_imports(source)) - seen):
            seen.add(name)
            if spec := PathFinder.find_spec(name, search):
                for place in map(Path, spec.submodule_search_locations or [spec.origin or ""]):
                    if _INSTALLED.isdisjoint(place.parts):
                        found += sorted(place.rglob("*.py")) if place.is_dir() else [place]
    return found[1:]


def _nodes(path: Path) -> Iterator[ast.AST]:
    with suppress(OSError, SyntaxError, ValueError):  # running it will say what is wrong
        yield from ast.walk(ast.parse(path.read_bytes()))


def _imports(path: Path) -> Iterator[str]:
    for node in _nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _strings(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """An f-string is given as a pattern, with `*` for each of its fields."""
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.JoinedStr):
            yield "".join(str(p.value) if isinstance(p, ast.Constant) else "*" for p in node.values)


def _files_at(base: Path, name: str) -> Iterator[Path]:
    """The files that match the name or, if it is a folder's, are in it."""
    if len(name) > _LONGEST_NAME or not re.search(r"\w", name):
        return
    with suppress(OSError, ValueError, RuntimeError):
        for match in glob.glob(str(Path(name).expanduser()), root_dir=base):  # noqa: PTH207 (may be absolute)
            found = base / match
            inside = found.iterdir() if found.is_dir() else [found]
            yield from (file.resolve() for file in inside if file.is_file())
