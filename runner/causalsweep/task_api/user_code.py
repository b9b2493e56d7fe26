"""Users' own strategies, tasks and scorers: registered, in a file, or behind an entry point."""

import hashlib
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.files import MEGABYTE, read_text
from causalsweep.manifest.schema import resolve_path
from causalsweep.task_api.code_files import refresh_imports, version_of
from causalsweep.task_api.layout import Layout

Kind = Literal["strategies", "tasks"]
"""The entry points of a kind are in the group `causalsweep.KIND`."""

_PACKAGE = str(Path(__file__).parent.parent)

registered: dict[tuple[Kind, str], Any] = {}
_versions: dict[str, str | None] = {}
"""By a file's module name, what it depended on when it had been run. None while it runs."""


@dataclass(frozen=True)
class CodeFile:
    """Carries its text, so that a cluster's workers need no copy of the file."""

    path: str
    source: str

    def run(self) -> types.ModuleType:
        """The file as a module. It is run again only if it or what it depends on changes."""
        return _run_file(self.path, self.source)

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


def _run_file(path: str, source: str) -> types.ModuleType:
    # The same name on every machine, so that pickles can refer to what the file defines.
    name = "user_code_" + hashlib.sha256(f"{path}\0{source}".encode()).hexdigest()[:12]
    if name in _versions and _versions[name] is None:
        raise InputError(
            'it starts the sweep that loads it. Put that under `if __name__ == "__main__":`'
        )
    if _versions.get(name) == version_of(Path(path)):
        return sys.modules[name]
    refresh_imports(Path(path))
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__, _versions[name] = path, None
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        raise InputError(
            f"{path}, line {line}: {type(error).__name__}: {error}. Mend the file."
        ) from None
    finally:
        del _versions[name]
    _versions[name] = version_of(Path(path))
    return module


def names(kind: Kind) -> Iterable[str]:
    """Those that are registered or installed."""
    from importlib.metadata import entry_points

    installed = entry_points(group=f"causalsweep.{kind}").names
    return [*(name for of, name in registered if of == kind), *sorted(installed)]


def by_name(kind: Kind, name: str) -> Any:
    """What is registered or installed under the name, or None."""
    from importlib.metadata import entry_points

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
