"""What a start keeps up in a run's folder: its log, and the results that it outdates."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from causalsweep.core.text import printable
from causalsweep.store.database import store_errors
from causalsweep.store.folder import publishing
from causalsweep.store.run_store import FILE_NAME, RunStore

LOG_NAME = "run.log"
PROFILE = "profile"
"""The folder, in a run's own, of what `causalsweep profile` measured and spent."""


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
