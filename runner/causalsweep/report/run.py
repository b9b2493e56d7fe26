"""The one reader of runs. Every command that shows a run, and `cs.load`, opens it here.

The run's store is the truth. Its exported files are used while they hold all that is stored, and
otherwise a snapshot is exported to a temporary folder. Reading changes nothing in the run's folder.
"""

import atexit
import json
import shlex
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import polars as pl

from causalsweep.core.errors import InputError
from causalsweep.core.events import STOPPED
from causalsweep.core.text import duration
from causalsweep.report.export import export
from causalsweep.report.exported import PROVENANCE, Export
from causalsweep.report.html.listing import Listing, listing_of
from causalsweep.report.parts import Parts
from causalsweep.report.run_status import known_spend, open_batches_usd, run_status, spent, times
from causalsweep.report.tables.breakdown import breakdowns, by_breakdown, is_search
from causalsweep.report.tables.build import read_task
from causalsweep.report.trials import TrialReader, cache_of, layouts_in
from causalsweep.stats.scores import STATUSES, scores_by
from causalsweep.store.cache import Cache
from causalsweep.store.database import StoreError
from causalsweep.store.run_store import FILE_NAME, RESCORED, RunStore, is_running
from causalsweep.task_api.exhibits import ARM, IS_MODEL, Table, tidy
from causalsweep.task_api.layout import Layout, Row
from causalsweep.task_api.task_results import best_first

_COMMONEST_ERRORS = 5
_ACTIVITY = ("calls_per_minute", "in_flight", "retries", "throttled")


@dataclass(frozen=True)
class Scores:
    """A run's trials and scores at one moment."""

    listing: Listing
    rankings: Mapping[Layout, pl.DataFrame]
    """The models' rows of each task's overall table, from the best down."""
    counts: dict[tuple[str, str], int]
    """Trials by model and status."""
    errors: dict[str, int]
    """The commonest last lines of the failed trials' errors."""

    @classmethod
    def read(cls, files: Export) -> "Scores":
        listing, rankings = listing_of(files), {}
        for layout in listing:
            if (task := read_task(files, layout)).frame.height:
                overall = tidy(scores_by(layout, task.frame)).filter(IS_MODEL)
                level = task.settings.get("level")
                if is_search(task.settings) and (found := breakdowns(layout, task.frame, level)):
                    layout, overall = by_breakdown(layout, overall, found)
                ranking = best_first(overall, layout)
                rankings[layout] = ranking.select(*ARM, layout.headline.column, "n")
        endings = pl.concat(rows.select("model", "status", "error") for rows in listing.values())
        groups = endings.group_by("model", "status").len().sort("model", "status")
        counts = {(model, status): n for model, status, n in groups.rows()}
        errors = endings.filter(status="failed")["error"].drop_nulls()
        last_lines = Counter(errors.str.strip_chars().str.split("\n").list.last())
        return cls(listing, rankings, counts, dict(last_lines.most_common(_COMMONEST_ERRORS)))

    def arms(self) -> list[Row]:
        return [
            {"task": layout.name, "model": model, "strategy": strategy, "n": n}
            | {"metric": layout.headline.name, "score": mean, "shown": layout.headline.shown(mean)}
            for layout, ranking in self.rankings.items()
            for model, strategy, mean, n in ranking.rows()
        ]


class Run(ExitStack):
    """Safe to open while the run goes on. `cache` is needed only if that has moved.

    It has the scores that `report` last gave, unless the run has started since or `as_run` is set.
    """

    def __init__(self, folder: Path, cache: Path | None = None, *, as_run: bool = False) -> None:
        super().__init__()
        self.folder = folder
        with ExitStack() as stack:
            self.store = stack.enter_context(RunStore(folder))
            self.cache = cache_of(self.store, cache)  # refuses a store that holds no run
            # The lock of a run that has ended is left alone, so that a start never has to wait.
            self.running = self.store.starts()[-1].ended_at is None and is_running(folder)
            self.start = self.store.starts()[-1]
            if not as_run and (folder / RESCORED / FILE_NAME).is_file():
                rescored = stack.enter_context(RunStore(folder / RESCORED))
                if rescored.starts()[-1].id == self.start.id:
                    self.store = rescored
            self.push(stack.pop_all())

    @cached_property
    def is_exported(self) -> bool:
        """Whether the files in the run's folder hold all that is stored."""
        with suppress(OSError, ValueError, LookupError):
            found = json.loads((self.folder / PROVENANCE).read_bytes())
            starts = list(map(times, self.store.starts()))
            return not (self.running or found["running"]) and found["starts"] == starts
        return False

    def export(self, parts: Parts, layouts: Sequence[Layout] | None = None) -> None:
        """`layouts` are needed only for the further frames of a user's own tasks."""
        with ExitStack() as stack:
            store = self.store
            if self.running:  # so that all files are of one moment
                scratch = Path(stack.enter_context(TemporaryDirectory()))
                store = stack.enter_context(closing(store.copy_to(scratch)))
            export(store, layouts or layouts_in(store), parts, running=self.running)

    def snapshot(self) -> Path | None:
        """A folder of current files that lasts as long as this process, if the run needs one."""
        if self.is_exported:
            return None
        folder = Path(mkdtemp(prefix="causalsweep-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        self.export(Parts(folder))
        return folder

    @cached_property
    def trials(self) -> TrialReader:
        return TrialReader(self.store, self.enter_context(Cache(self.cache)))

    def scores(self) -> Scores:
        with suppress(InputError):  # a file is damaged or gone
            if self.is_exported:
                return Scores.read(Export(self.folder))
        with TemporaryDirectory() as name:
            parts = Parts(Path(name))
            export(self.store, layouts_in(self.store), parts, running=False, whole=False)
            return Scores.read(Export(self.folder, parts.run_folder))

    def status(self, scores: Scores | None = None) -> dict[str, Any]:
        """What `status --json` prints. `scores` that were read a moment ago save time."""
        scores = scores or self.scores()
        found = run_status(self.store, running=self.running, counts=scores.counts)
        note, held = self.store.facts().get("activity"), None  # there is none in the first seconds
        doing = note["models"] if self.running and note and note["start"] == self.start.id else {}
        # Models work side by side, so the slowest decides. While one is stuck, nobody knows.
        left = (own["seconds_left"] for own in doing.values())
        troubles = [  # the reason for a stop names whom it stops
            f"{label} gets no answer: " * (own["state"] != STOPPED) + own["trouble"]
            for label, own in doing.items()
            if own["trouble"]
        ]
        with suppress(StoreError):  # the rest is worth knowing without the cache
            held = open_batches_usd(self.store, self.cache)
        return {
            **found,
            "open_batches_usd": held,
            "seconds_left": None if troubles else max(filter(None, left), default=None),
            "troubles": list(dict.fromkeys(troubles)),
            "command": None if found["complete"] else self.command,
            "activity": doing,
            "scores": scores.arms(),
            "errors": scores.errors,
        }

    @property
    def command(self) -> str | None:
        """What goes on with the run, from the working folder. A dict has no such command."""
        if not (manifest := self.store.facts()["manifest_file"]):
            return None
        words = ["causalsweep", "run", _from_here(Path(manifest))]
        for name, folder in ("results", self.folder.absolute().parent), ("cache", self.cache):
            if _from_here(folder) != name:
                words += [f"--{name}", _from_here(folder)]
        return shlex.join(words)


def progress_table(status: Row) -> Table:
    """Each model's trials by how they ended and, while the run goes on, what it is doing."""
    rows, models = [], status["trials_by_model"]
    ends = [end for end in STATUSES if end == "ok" or any(end in own for own in models.values())]
    for model, counts in models.items():
        row: Row = {"model": model, "planned": counts["planned"]}
        row |= {f"{end}_trials": counts.get(end, 0) for end in ends}
        if own := status["activity"].get(model):
            row |= {name: round(own[name]) for name in _ACTIVITY}
            row["time_left"] = duration(own["seconds_left"]) if own["seconds_left"] else "–"
            row["state"] = own["state"]
        rows.append(row)
    return Table("progress", "Progress by model", pl.DataFrame(rows))


def _from_here(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def summary(folder: Path) -> dict[str, Any]:
    """A run's row in a list of runs. One that can't be read says why, and spoils no other."""
    named = {"name": folder.name, "folder": str(folder)}
    try:
        with Run(folder) as run:
            found: Any = run.status()
    except InputError as error:
        return named | {"state": "unreadable", "error": str(error)}
    best: dict[str, Row] = {}
    for arm in found["scores"]:
        best.setdefault(arm["task"], arm)
    kept = ("state", "stopped", "troubles", "command", "trials", "seconds_left", "maybe_billed_usd")
    return named | {
        **{key: found[key] for key in kept},
        "started": found["starts"][-1]["started"],
        "spent_usd": known_spend(found),
        "spent": spent(found),
        "best": list(best.values()),
    }


def newest_first(summaries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(summaries, key=lambda run: run.get("started", ""), reverse=True)
