"""The answers to what the page asks of one run. No store stays open between them."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, TypeVar

import orjson

from causalsweep.core.errors import InputError
from causalsweep.core.text import duration
from causalsweep.report.exported import PROVENANCE, Export
from causalsweep.report.html import page
from causalsweep.report.html.listing import (
    SERVED,
    Json,
    clipped,
    entries,
    filters,
    lines,
    listing_of,
    matching,
    trial_json,
)
from causalsweep.report.parts import Parts
from causalsweep.report.publish import REPORT_NAME
from causalsweep.report.run import Run, Scores, progress_table
from causalsweep.report.tables.build import build_tables
from causalsweep.report.trials import NOT_STORED, TrialReader
from causalsweep.store.run_store import is_running
from causalsweep.task_api.exhibits import Table

T = TypeVar("T")

_REST_PER_SECOND_OF_WORK = 10
_MOMENT_S = 0.5
_LONGEST_SEARCH_S = 0.5
_FILTER = "is."

_SO_FAR = "Means of the trials so far, with no interval."


def _in_background(make: Callable[[], T]) -> Future[T]:
    """Waits only a moment, since a large run takes longer to read than a page should wait."""
    made = Future[T]()

    def work() -> None:
        try:
            made.set_result(make())
        except Exception as error:
            made.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    wait([made], _MOMENT_S)
    return made


class Paced(Generic[T]):
    """An answer that holds for longer, the longer it took to make. The run needs the CPU."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._answer: T | None = None
        self._next: Future[T] | None = None
        self._holds_until = 0.0

    def get(self, make: Callable[[], T], *, may_change: bool = True) -> T:
        """The old answer serves while the next is made."""
        with self._lock:
            is_due = self._answer is None or (may_change and time.monotonic() >= self._holds_until)
            if is_due and self._next is None:
                self._next = _in_background(partial(self._timed, make))
            if self._next and (self._answer is None or self._next.done()):
                made, self._next = self._next, None
                self._answer = made.result()
            assert self._answer is not None
            return self._answer

    def _timed(self, make: Callable[[], T]) -> T:
        work, answer = time.process_time(), make()
        rest = _REST_PER_SECOND_OF_WORK * (time.process_time() - work)
        self._holds_until = time.monotonic() + rest
        return answer


def _search(
    trials: TrialReader, numbers: Iterable[int], most: int, text: str, replies_only: bool
) -> tuple[list[int], int, int]:
    """Those that hold the text, how many there was time for, and how many lack a reply."""
    found, passed, missing = list[int](), 0, 0
    sought, deadline = text.lower(), time.monotonic() + _LONGEST_SEARCH_S
    for number in numbers:
        texts = list(trials.texts(number, replies_only=replies_only))
        passed, missing = passed + 1, missing + (NOT_STORED in texts)
        if any(sought in text.lower() for text in texts if text != NOT_STORED):
            found.append(number)
        if len(found) == most or time.monotonic() > deadline:
            break
    return found, passed, missing


class RunView:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.RLock()
        self._version = ""
        self._scores = Paced[Scores]()
        self._tables: Future[Json] | None = None

    @contextmanager
    def _opened(self) -> Iterator[Run]:
        """Forgets what it has read when the run starts, ends or is reported on."""
        with Run(self.folder) as run:
            written = [_changed_at(self.folder / name) for name in (PROVENANCE, REPORT_NAME)]
            version = f"{run.start.id}-{run.running:d}-{max(written)}"
            with self._lock:
                if version != self._version:
                    self._version, self._scores, self._tables = version, Paced(), None
            yield run

    def _scores_of(self, run: Run) -> Scores:
        return self._scores.get(partial(self._read, Run.scores), may_change=run.running)

    def _read(self, reading: Callable[[Run], T]) -> T:
        with Run(self.folder) as run:  # a store belongs to the thread that opened it
            return reading(run)

    def overview(self) -> Json:
        """The run's tables if it has ended and they are ready, and otherwise its progress."""
        with self._opened() as run, self._lock:
            if self._tables is None and not run.running and not is_running(self.folder):
                self._tables = _in_background(partial(self._read, _with_tables))
            if self._tables and self._tables.done():
                content = self._tables.result()
            else:
                note = "" if run.running else "The tables and findings are being made."
                content = progress(run, self._scores_of(run)) | {"note": note}
            return content | {"command": run.command}

    def trials(self, query: Mapping[str, str], start: int, most: int, at: int | None) -> Json:
        """A page from `start`, or the one with trial `at`. The next can start at its `end`."""
        filters = {k.removeprefix(_FILTER): v for k, v in query.items() if k.startswith(_FILTER)}
        with self._opened() as run:
            listing = self._scores_of(run).listing
            numbers = matching(listing, filters, query.get("order", ""))
            if at is not None and (place := numbers.index_of(at)) is not None:
                start = place - place % most
            if text := query.get("text"):
                only = query.get("only") == "replies"
                found, passed, missing = _search(run.trials, numbers[start:], most, text, only)
            else:
                found = numbers[start : start + most].to_list()
                passed, missing = len(found), 0
        span = {"start": start, "end": start + passed, "count": len(numbers)}
        return span | {"rows": entries(listing, found), "missing": missing}

    def trial(self, number: int) -> Json:
        with self._opened() as run:
            if not (found := entries(self._scores_of(run).listing, [number])):
                raise InputError(f"The run has no finished trial {number}.")
            return found[0] | trial_json(run.trials, number, SERVED)


def _with_tables(run: Run) -> Json:
    """What the run's report holds or, if it has none that is current, the same without figures."""
    report = run.folder / REPORT_NAME
    if run.is_exported and report.is_file() and (held := page.data_in(report.read_bytes(), "run")):
        return dict(orjson.loads(held))
    with TemporaryDirectory() as scratch:
        files = Export(run.folder, None if run.is_exported else Path(scratch))
        if not run.is_exported:
            run.export(Parts(Path(scratch)))
        content = page.overview(files, build_tables(files), [], listing_of(files))
    note = f"This run has no current report. `causalsweep report {run.folder}` draws its figures."
    return content | {"note": note}


def _changed_at(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime_ns
    return 0


def progress(run: Run, scores: Scores) -> Json:
    status: Any = run.status(scores)
    facts, doing, models = run.store.facts(), status["activity"], status["trials_by_model"]
    top, left = page.heading(status), status["seconds_left"]
    if doing:
        top["totals"] |= {
            "Calls a minute": f"{sum(own['calls_per_minute'] for own in doing.values()):,.0f}",
            "Time left": f"about {duration(left)}" if left else "unknown",
        }
    sections = {layout: page.section(layout.name, layout.title) for layout in scores.listing}
    for layout, ranking in scores.rankings.items():
        if ranking.height:
            table = Table(f"{layout.name}_ranking", "Ranking", ranking, _SO_FAR, layout)
            page.link_counts(shown := page.ranked(table, models), scores.listing)
            sections[layout]["ranking"] = shown
    return top | {
        "progress": page.grid(progress_table(status), models),
        "errors": [(clipped(error, 1000), times) for error, times in scores.errors.items()],
        "stopped": lines(status["troubles"] if run.running else status["stopped"]),
        "warnings": lines(facts["warnings"]),
        "sections": list(sections.values()),
        "filters": filters(scores.listing),
        "provenance": {},
        "manifest": page.manifest_text(facts["manifest"]),
    }
