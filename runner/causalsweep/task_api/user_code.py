"""Users' own strategies, tasks and scorers, and the files that their Python depends on."""

import ast
import glob
import os
import re
import sys
import time
import traceback
import types
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from importlib.metadata import entry_points
from importlib.util import cache_from_source
from itertools import product
from pathlib import Path
from typing import Any, Literal

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.files import MEGABYTE, read_text
from causalsweep.manifest.load import resolve_path
from causalsweep.task_api.layout import Layout

Kind = Literal["strategies", "tasks"]
"""The entry points of a kind are in the group `causalsweep.KIND`."""

_PACKAGE = str(Path(__file__).parent.parent)

registered: dict[tuple[Kind, str], Any] = {}
_versions: dict[str, str | None] = {}
"""By a file's module name, what it depended on when it had been run. None while it runs."""

_INSTALLED = {"site-packages", "dist-packages"}
_MAY_NAME_A_FILE = re.compile(r"(?=.*\w).{1,250}")
_LOADED_AT = time.time()

_imported: dict[str, str] = {}
"""The digest that each of the user's modules had when a sweep last asked for it."""
_folders: set[str] = set()


@dataclass(frozen=True)
class CodeFile:
    """Carries its text, so that a cluster's workers need no copy of the file."""

    path: str
    source: str

    def run(self) -> types.ModuleType:
        """The file as a module. It is run again only if it or what it depends on changes."""
        # The same name on every machine, so that pickles can refer to what the file defines.
        name = "user_code_" + sha256(f"{self.path}\0{self.source}".encode()).hexdigest()[:12]
        if _versions.get(name, "") is None:
            raise InputError(
                'it starts the sweep that loads it. Put that under `if __name__ == "__main__":`'
            )
        if _versions.get(name) == version_of(path := Path(self.path)):
            return sys.modules[name]
        refresh_imports(path)
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__, _versions[name] = self.path, None
        try:
            exec(compile(self.source, self.path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            own = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == self.path]
            line = own[-1].lineno if own else getattr(error, "lineno", 1)
            raise InputError(
                f"{path}, line {line}: {type(error).__name__}: {error}. Mend the file."
            ) from None
        finally:
            del _versions[name]
        _versions[name] = version_of(path)
        return module

    def __setstate__(self, state: dict[str, str]) -> None:
        """Unpickling runs the file, so that what follows in the pickle can refer to its names."""
        vars(self).update(state)
        self.run()


def file_of(reference: str) -> str | None:
    """The file in `file.py:name`."""
    file = reference.rpartition(":")[0]
    return file if file.endswith(".py") else None


def read_file(folder: Path, file: str) -> CodeFile:
    path = resolve_path(folder, file)
    return CodeFile(str(path), read_text(path, max_bytes=MEGABYTE))


def from_file(reference: str, folder: Path, fits: Callable[[Any], bool]) -> Any:
    """What `file.py:name` stands for. If there is no such name, those that `fit` are suggested."""
    file, _, name = reference.rpartition(":")
    code = read_file(folder, file)
    contents = vars(code.run())
    if name not in contents:
        hint = did_you_mean(name, (name for name, value in contents.items() if fits(value)))
        raise InputError(f"{code.path} does not define {name!r}. {hint}")
    return contents[name]


def names(kind: Kind) -> Iterable[str]:
    """Those that are registered or installed."""
    installed = entry_points(group=f"causalsweep.{kind}").names
    return [*(name for of, name in registered if of == kind), *sorted(installed)]


def by_name(kind: Kind, name: str) -> Any:
    """What is registered or installed under the name, or None."""
    if (kind, name) in registered:
        return registered[kind, name]
    for entry in entry_points(group=f"causalsweep.{kind}", name=name):
        try:
            return entry.load()
        except Exception as error:
            raise InputError(
                f"the entry point {entry.value} can't be loaded ({error!r}). Reinstall its package."
            ) from None
    return None


def own_traceback(error: BaseException) -> str:
    """The traceback from the user's first frame on, without ours above it."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


@contextmanager
def blaming_code(task: Layout) -> Iterator[None]:
    """Turns an exception in a user's task into bad input that shows their own lines."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError) or not getattr(task, "code", ()):
            raise
        raise InputError(f"the task failed. Mend it.\n{own_traceback(error)}") from None


def code_digest(folder: Path, references: Iterable[str], settings: bytes) -> str:
    """Changes with the code, and with any file that a string in it or in its JSON settings names.

    Code that was registered or installed may depend on anything, so its digest is always new.
    """
    digests = []
    for reference in references:
        if not (file := file_of(reference)):
            return uuid.uuid4().hex
        path = resolve_path(folder, file)
        digests += [reference, version_of(path), _stamps(_parsed(settings)[1], folder, path.parent)]
    return "/".join(digests)


def strings_in(folder: Path, references: Iterable[str], settings: bytes) -> set[str]:
    """The strings of the code and of its JSON settings, such as the names of models it calls."""
    files = (resolve_path(folder, reference.rpartition(":")[0]) for reference in references)
    return {text for source in (settings, *map(_content, files)) for text in _parsed(source)[1]}


def version_of(path: Path) -> str:
    """A digest of a Python file, the modules of the user that it imports, and the files named."""
    return _digest([path, *(file for files in _own_imports(path).values() for file in files)], path)


def files_used(path: Path) -> list[Path]:
    """The user's modules that a Python file imports, and the data beside it that they name in full.

    Hidden files and manifests are left out, since they may hold secrets.
    """
    sources = [path, *(file for files in _own_imports(path).values() for file in files)]
    names = {Path(name) for source in sources for name in _parsed(_content(source))[1]}
    visible = (n for n in names if not (n.anchor or any(part[0] == "." for part in n.parts)))
    named = (path.parent / name for name in sorted(visible) if name.suffix != ".toml")
    return [*sources, *filter(os.path.isfile, named)]


def refresh_imports(path: Path) -> None:
    """Let the file import those beside it, and import its modules afresh if any has been edited."""
    folder = str(path.parent)
    if folder in _folders or folder not in sys.path:
        # After the installed packages, but ahead of the folders of earlier sweeps.
        _folders.add(folder)
        earlier = [entry for entry in sys.path if entry in _folders and entry != folder]
        sys.path[:] = [*(entry for entry in sys.path if entry not in _folders), folder, *earlier]
    invalidate_caches()
    modules, edited = _own_imports(path), False
    for name, files in modules.items():
        version = f"{files} {_digest(files, path)}"
        is_recent = any(file.stat().st_mtime > _LOADED_AT for file in files)
        edited |= _imported[name] != version if name in _imported else is_recent
        _imported[name] = version
    if edited:
        for name in [name for name in sys.modules if name.partition(".")[0] in modules]:
            del sys.modules[name]
        for file in (file for files in modules.values() for file in files):
            with suppress(OSError):  # Python trusts it if the edit kept the size and the second
                Path(cache_from_source(str(file))).unlink()


def _own_imports(path: Path) -> dict[str, list[Path]]:
    """The files of each module that this one imports, at any depth, if it is not installed."""
    search, sources = [str(path.parent), *sys.path], [path]
    found: dict[str, list[Path]] = {}
    seen = {"causalsweep", path.stem, *sys.stdlib_module_names}
    for source in sources:  # which grows
        for name in sorted(_parsed(_content(source))[0] - seen):
            seen.add(name)
            if not (spec := PathFinder.find_spec(name, search)):
                continue
            for place in map(Path, spec.submodule_search_locations or [spec.origin or ""]):
                if _INSTALLED.isdisjoint(place.parts):
                    files = sorted(place.rglob("*.py")) if place.is_dir() else [place]
                    found.setdefault(name, []).extend(files)
                    sources += files
    return found


def _digest(sources: list[Path], main: Path) -> str:
    digest = sha256()
    for source in sources:
        digest.update(content := _content(source))
        if source.is_relative_to(main.parent):
            digest.update(_stamps(_parsed(content)[1], main.parent, source.parent).encode())
    return digest.hexdigest()


def _content(path: Path) -> bytes:
    with suppress(OSError):  # running it will say what is wrong
        return path.read_bytes()
    return b""


@lru_cache(maxsize=1024)
def _parsed(source: bytes) -> tuple[set[str], set[str]]:
    """The top-level modules that the code imports, and its strings. `*` is an f-string's field."""
    modules, strings = set[str](), set[str]()
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(names):
                    modules.update(alias.name.partition(".")[0] for alias in names)
                case ast.ImportFrom(str(module), level=0):
                    modules.add(module.partition(".")[0])
                case ast.Constant(str(text)):
                    strings.add(text)
                case ast.JoinedStr(parts):
                    texts = (str(p.value) if type(p) is ast.Constant else "*" for p in parts)
                    strings.add("".join(texts))
    return modules, set(filter(_MAY_NAME_A_FILE.fullmatch, strings))


def _stamps(names: Iterable[str], *folders: Path) -> str:
    """The size and time of each named file. None is opened: that would drop SQLite's locks."""
    stamps = set()
    for name, base in product(names, {Path.cwd(), *folders}):
        with suppress(OSError, ValueError, RuntimeError):
            for match in glob.glob(str(Path(name).expanduser()), root_dir=base):  # noqa: PTH207
                found = base / match
                for file in filter(Path.is_file, found.iterdir() if found.is_dir() else [found]):
                    stamps.add((file.name, file.stat().st_size, file.stat().st_mtime_ns))
    return ascii(sorted(stamps))
