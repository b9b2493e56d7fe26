"""A run's folder: finding it, and its locks."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from os import PathLike
from pathlib import Path

from filelock import FileLock, Timeout

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.files import expanded
from causalsweep.store.database import store_errors
from causalsweep.store.run_store import FILE_NAME

LOG_NAME = "run.log"
RESCORED = ".scored-again"
"""The folder, in a run's own, of the copy of its store that `report` has scored in another way."""
_SCRATCH = (
    ".rescore*",
    ".export*",
    *(f".*.{suffix}.[0-9]*" for suffix in ("parquet", "json", "html")),
    *(f"{folder}/.*.*.[0-9]*" for folder in ("tables", "figures")),
)


def find_run(run: str | PathLike[str], results: Path) -> Path:
    """`run` is a run's folder, or its name under `results`."""
    with suppress(OSError):
        for folder in (expanded(run), results / run):
            if (folder / FILE_NAME).is_file() or (folder / "provenance.json").is_file():
                return folder
    names = [folder.name for folder in run_folders(results)]
    hint = did_you_mean(Path(run).stem, names) if names else "Give its folder, or --results."
    raise InputError(f"no run named {str(run)!r} here or in {results}. {hint}")


def run_folders(results: Path) -> list[Path]:
    return sorted(store.parent for store in results.glob(f"*/{FILE_NAME}"))


@contextmanager
def running(folder: Path) -> Iterator[None]:
    """Held by the one command that runs this sweep. The system frees it if that is killed."""
    lock = FileLock(folder / ".run.lock", thread_local=False)
    with store_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with _looking(folder):
                lock.acquire(timeout=1)
        except Timeout:
            raise InputError(
                f"{folder} is already being run by another process. Let that finish or stop it; "
                f"`causalsweep status {folder}` shows how far it is."
            ) from None
    try:
        yield
    finally:
        lock.release()


def is_running(folder: Path) -> bool:
    try:
        with _looking(folder), FileLock(folder / ".run.lock", blocking=False):
            return False
    except Timeout:
        return True
    except OSError:  # someone else's folder
        return False


@contextmanager
def _looking(folder: Path) -> Iterator[None]:
    """Held by whoever tries the run's lock, so that no other takes that try for a run."""
    with ExitStack() as stack:
        with suppress(Timeout):  # its holder is suspended
            stack.enter_context(FileLock(folder / ".look.lock").acquire(5, poll_interval=0.002))
        yield


@contextmanager
def publishing(folder: Path) -> Iterator[None]:
    """Held while tables are written, so that an older snapshot never overwrites a newer one."""
    with FileLock(folder / ".tables.lock"):
        for pattern in _SCRATCH:  # left by a command that was killed
            for path in folder.glob(pattern):
                if path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink(missing_ok=True)
        yield
