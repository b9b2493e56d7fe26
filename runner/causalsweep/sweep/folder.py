"""A run's folder: where a paid manifest was first started, its log, and what a start outdates."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from causalsweep.core.text import printable
from causalsweep.store.database import store_errors
from causalsweep.store.folder import LOG_NAME, publishing
from causalsweep.store.run_store import FILE_NAME, RunStore
from causalsweep.sweep.prepare import Sweep

RESULTS = Path("results")
CACHE = Path("cache")

PROFILE = "profile"
"""The folder, in a run's own, of what `causalsweep profile` measured and spent."""


def find_home(sweep: Sweep, results: Path, cache: Path) -> tuple[Path, Path]:
    """The folders of results and cache. Default ones give way to those of the manifest's run."""
    record, name = _record(sweep, results), sweep.file.manifest.name
    if record and not (results / name).exists():
        with suppress(OSError):
            home = Path(os.fsdecode(record.read_bytes()))
            if (home / RESULTS / name).is_dir():
                return home / RESULTS, home / CACHE if _is_default(cache, CACHE) else cache
    return results, cache


def remember_home(sweep: Sweep, results: Path) -> None:
    """Call it once the run's folder exists."""
    if record := _record(sweep, results):
        with suppress(OSError):  # a home folder may be read-only
            record.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            record.write_bytes(os.fsencode(Path.cwd()))


def _record(sweep: Sweep, results: Path) -> Path | None:
    is_free = all(target.pricing and not target.is_paid for target in sweep.grid.all_targets)
    if is_free or not (_is_default(results, RESULTS) and (manifest := sweep.file.path)):
        return None
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    name = hashlib.sha256(os.fsencode(manifest.resolve() / sweep.file.manifest.name))
    return Path(state, "causalsweep", "homes", name.hexdigest()[:32])


def _is_default(folder: Path, default: Path) -> bool:
    return folder.absolute() == default.absolute()


def profiled_usd(folder: Path) -> float:
    """The part of the run's budget that profiles have used."""
    with RunStore(folder / PROFILE) as ledger:
        return ledger.used_usd()


def keep_old_study(store: RunStore, *, dry: bool = False) -> list[str]:
    """Copy an earlier release's run to a free name beside it. Gives the line that says so."""
    if not store.fact("migrated"):
        return []
    folder = store.path.parent
    names = (folder.with_name(f"{folder.name}-old{n if n > 1 else ''}") for n in count(1))
    kept = next(name for name in names if not name.exists())
    if not dry:
        with store_errors(kept):
            ignored = shutil.ignore_patterns(f"{FILE_NAME}*", ".*.lock")
            shutil.copytree(folder, kept, symlinks=True, ignore=ignored)
            store.copy_to(kept).close()
    return [
        f"{folder} is from an earlier release, so changed prompts are bought again (see "
        f"CHANGELOG.md). `run` keeps that study whole as {kept}."
    ]


def remove_old_report(folder: Path) -> None:
    """Remove the report and figures, with no slow import if there are none."""
    if (folder / "report.html").exists() or (folder / "figures").exists():
        from causalsweep.report.publish import remove_report

        with store_errors(folder), publishing(folder):
            remove_report(folder)


class RunLog:
    def __init__(self, folder: Path, tell: Callable[[str], None]) -> None:
        with store_errors(folder / LOG_NAME):
            self._file = (folder / LOG_NAME).open("ab", buffering=0)
        self._tell = tell

    def log(self, line: str) -> None:
        stamp = time.strftime("%Y-%m-%d %H:%M:%S%z")
        text = printable(line).replace("\n", "\n    ")
        with suppress(OSError):  # a full disk is reported by the store
            self._file.write(f"{stamp} {text}\n".encode(errors="replace"))

    def tell(self, line: str) -> None:
        self.log(line)
        self._tell(line)

    def close(self) -> None:
        self._file.close()
