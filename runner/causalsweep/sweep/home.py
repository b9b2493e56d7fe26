"""Remembers which folder a paid manifest was started from, so that it is one run with one cap."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from causalsweep.sweep.prepare import Sweep

RESULTS = Path("results")
CACHE = Path("cache")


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
    manifest = sweep.file.folder / Path(sweep.file.name).name
    is_free = all(target.pricing and not target.is_paid for target in sweep.grid.all_targets)
    if is_free or not (_is_default(results, RESULTS) and manifest.is_file()):
        return None
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    name = hashlib.sha256(os.fsencode(manifest.resolve() / sweep.file.manifest.name))
    return Path(state, "causalsweep", "homes", name.hexdigest()[:32])


def _is_default(folder: Path, default: Path) -> bool:
    return folder.absolute() == default.absolute()
