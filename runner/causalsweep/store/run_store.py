"""A run's own store of trials, cases and spending, and the locks of its folder."""

import shutil
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import astuple, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, cast

import orjson
from filelock import FileLock, Timeout

from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.files import MEGABYTE, expanded
from causalsweep.store.database import Store, StoreError, copy_store, damaged, insert, store_errors
from causalsweep.store.run_format import FORMAT, SERIES_BITS, Records, RunFacts
from causalsweep.store.run_format import CaseRow as CaseRow
from causalsweep.store.run_format import TrialRow as TrialRow

FILE_NAME = "run.sqlite"
_ENDING_NAME = ".ending"
"""Room set aside to say why a run ended, for when the disk is too full to store that."""
_ENDING_BYTES = 4096
_DAMAGE_NAME = ".damaged"
"""Left by a reader that met a damaged row, since a start checks no large store unasked."""
_CHECK_ROWS_BELOW = 2 * MEGABYTE
_PAGE_ROWS = 64  # one trial may hold a hundred thousand calls
_SCAN_ROWS = 20_000  # a longer read could hold up the run's writes

_IN_CELLS = "trials CROSS JOIN cells ON cells.id = cell CROSS JOIN series ON series.id = series"
_TRIALS = f"SELECT number, task, model, status, case_number, cells.current, record FROM {_IN_CELLS}"
_IN_SERIES = f"cases CROSS JOIN series ON id = number % {1 << SERIES_BITS}"
_CASES = f"SELECT number, task, record FROM {_IN_SERIES}"
OUTDATED = "SELECT cells.id FROM cells JOIN series ON series.id = series WHERE NOT cells.current"

Packed = tuple[Any, ...]
"""A trial or a case as it is stored. Its number comes first, and its compressed record last."""

DELETE_UNUSED_CASES = "DELETE FROM cases WHERE number NOT IN (SELECT case_number FROM trials)"
INSERT_FACTS = "INSERT OR REPLACE INTO facts VALUES {rows}"
UPDATE_LEDGER = (
    "UPDATE starts SET (spent, maybe_billed, in_flight, unpriced) = (VALUES {rows}) "
    "WHERE rowid = (SELECT max(rowid) FROM starts)"
)

LOG_NAME = "run.log"
RESCORED = ".scored-again"
"""The folder, in a run's own, of the copy of its store that `report` has scored in another way."""
_SCRATCH = (
    ".rescore*",
    ".export*",
    *(f".*.{suffix}.[0-9]*" for suffix in ("parquet", "json", "html")),
    *(f"{folder}/.*.*.[0-9]*" for folder in ("tables", "figures")),
)


@dataclass(frozen=True, slots=True)
class Start:
    """One `run` command. If it was killed, `in_flight` is what it may have been billed for."""

    id: str
    started_at: float
    ended_at: float | None
    stopped: list[str]
    spent: float
    maybe_billed: float
    in_flight: float
    unpriced: int


class RunStore(Store):
    def __init__(self, folder: Path, *, write: bool = False) -> None:
        super().__init__(folder / FILE_NAME, FORMAT, write=write)
        with store_errors(self.path):
            self.records = Records(self.connection)

    def _damaged(self, what: str) -> StoreError:
        with suppress(OSError):
            self.path.with_name(_DAMAGE_NAME).touch()
        return damaged(self.path, f"{what} can't be read")

    def facts(self) -> RunFacts:
        try:
            found = {name: orjson.loads(value) for name, value in self.query("SELECT * FROM facts")}
        except orjson.JSONDecodeError:
            raise self._damaged("one of its facts") from None
        if not found:
            raise StoreError(f"{self.path} is missing or holds no run. Run the manifest first.")
        return cast(RunFacts, found)

    def fact(self, name: str, default: Any = None) -> Any:
        """For a store that may hold no run yet."""
        rows = list(self.query("SELECT value FROM facts WHERE name = ?", name))
        return orjson.loads(rows[0][0]) if rows else default

    def starts(self) -> list[Start]:
        starts = []
        for row in self.query("SELECT * FROM starts ORDER BY rowid"):
            starts.append(start := Start(row[0], row[1], row[2], [], *row[4:]))
            with suppress(orjson.JSONDecodeError):  # damage here costs only a message
                start.stopped.extend(orjson.loads(row[3]))
        with suppress(OSError, ValueError, IndexError):
            name, ended_at, stopped = orjson.loads(self.path.with_name(_ENDING_NAME).read_bytes())
            if starts[-1].id == name:
                starts[-1] = replace(starts[-1], ended_at=ended_at, stopped=stopped)
        return starts

    def used_usd(self) -> float:
        return sum(start.spent + start.maybe_billed + start.in_flight for start in self.starts())

    def replace_spending(self, billed: float) -> None:
        """Drop what may have been billed, and raise what all starts have spent to `billed`."""
        with self.rewriting():
            self.connection.execute("UPDATE starts SET maybe_billed = 0, in_flight = 0")
            self.connection.execute(
                "UPDATE starts SET spent = spent + max(? - (SELECT sum(spent) FROM starts), 0) "
                "WHERE rowid = (SELECT max(rowid) FROM starts)",
                (billed,),
            )
            self.set_facts({f"billed {billed}": True})

    def counts(self) -> dict[tuple[str, str], int]:
        """Trials that are not stale, by model and status."""
        counts = Counter[tuple[str, str]]()
        query = (
            "SELECT model, status, count(*) FROM trials JOIN cells ON id = cell "
            f"WHERE current AND number >= ?1 AND number < ?1 + {_SCAN_ROWS} GROUP BY 1, 2"
        )
        for first in range(0, self.last_trial() + 1, _SCAN_ROWS):
            for model, status, number in list(self.query(query, first)):
                counts[model, status] += number
        return dict(sorted(counts.items()))

    def stale(self) -> dict[str, int]:
        """How many trials are stale, for each task that has any."""
        query = f"SELECT task, count(*) FROM {_IN_CELLS} WHERE cell IN ({OUTDATED}) GROUP BY 1"
        return dict(self.query(query)) if list(self.query(f"{OUTDATED} LIMIT 1")) else {}

    def changed_arms(self, task: str) -> set[tuple[str, str]]:
        """The models and strategies that have ever had their trials outdated."""
        query = f"SELECT model, strategy FROM cells WHERE id IN ({OUTDATED} AND task = ?)"
        return set(self.query(query, task))

    def last_trial(self) -> int:
        """The highest number of a finished trial, or -1."""
        ((last,),) = self.query("SELECT coalesce(max(number), -1) FROM trials")
        return int(last)

    def trial(self, number: int) -> TrialRow | None:
        return next(map(self.unpack, list(self.query(f"{_TRIALS} WHERE number = ?", number))), None)

    def trials(self, task: str | None = None) -> Iterator[TrialRow]:
        return map(self.unpack, self.packed_trials(task))

    def packed_trials(self, task: str | None) -> Iterator[Packed]:
        return self._pages(_TRIALS, task)

    def _pages(self, select: str, task: str | None) -> Iterator[Packed]:
        """In order. No cursor stays open, so they can be rewritten as they are read."""
        query = f"{select} WHERE number > ? AND coalesce(task = ?, true) ORDER BY 1 LIMIT ?"
        last = -1
        while page := list(self.query(query, last, task, _PAGE_ROWS)):
            yield from page
            last = page[-1][0]

    def unpack(self, packed: Packed) -> TrialRow:
        if not (trial := self.records.trial(packed)):
            raise self._damaged(f"trial {packed[0]}")
        return trial

    def case(self, number: int) -> CaseRow:
        found = list(self.query(f"{_CASES} WHERE number = ?", number))
        return self.unpack_case(found[0] if found else (number, "", None))

    def cases(self, task: str | None = None) -> Iterator[CaseRow]:
        return map(self.unpack_case, self.packed_cases(task))

    def packed_cases(self, task: str | None) -> Iterator[Packed]:
        """Those that have a trial."""
        used = {number for (number,) in self.query("SELECT DISTINCT case_number FROM trials")}
        return (case for case in self._pages(_CASES, task) if case[0] in used)

    def unpack_case(self, packed: Packed) -> CaseRow:
        if not (case := self.records.case(packed)):
            raise self._damaged(f"case {packed[0] >> SERIES_BITS} of a series")
        return case

    def reply_keys(self) -> Iterator[bytes]:
        for calls in (trial.calls for trial in self.trials()):
            yield from (bytes.fromhex(orjson.loads(line)["key"]) for line in calls.splitlines())

    def set_facts(self, facts: Mapping[str, Any]) -> None:
        rows = [(name, orjson.dumps(value)) for name, value in facts.items()]
        insert(self.connection, INSERT_FACTS, rows)

    def delete_damaged_rows(self) -> None:
        """A damaged case takes its trials with it. They are all made again from the cache."""
        note = self.path.with_name(_DAMAGE_NAME)
        with self.rewriting():
            execute = self.connection.execute
            execute("DELETE FROM facts WHERE NOT json_valid(CAST(value AS TEXT))")
            if not note.exists() and self.path.stat().st_size > _CHECK_ROWS_BELOW:
                return
            self.connection.text_factory = lambda text: text.decode(errors="replace")
            cases = [row[:1] for row in execute(_CASES) if not self.records.case(row)]
            trials = [row[:1] for row in execute(_TRIALS) if not self.records.trial(row)]
            self.connection.text_factory = str
            self.connection.executemany("DELETE FROM cases WHERE number = ?", cases)
            self.connection.executemany("DELETE FROM trials WHERE number = ?", trials)
            execute("DELETE FROM trials WHERE case_number NOT IN (SELECT number FROM cases)")
            note.unlink(missing_ok=True)

    def begin(self) -> str:
        """Record a start, and give its id."""
        start = uuid.uuid4().hex[:12]
        with store_errors(self.path):
            self.connection.execute(
                "INSERT INTO starts (id, started_at) VALUES (?, ?)", (start, time.time())
            )
        with suppress(OSError):
            self.path.with_name(_ENDING_NAME).write_bytes(b" " * _ENDING_BYTES)
        return start

    def add_starts(self, starts: list[Start]) -> None:
        """Take over the starts of the run that this one reproduces."""
        rows = [(*row[:3], b"[]", *row[4:]) for row in map(astuple, starts)]
        with self.rewriting():
            insert(self.connection, "INSERT INTO starts VALUES {rows}", rows)

    def end(self, start: str, stopped: list[str]) -> None:
        note = self.path.with_name(_ENDING_NAME)
        with suppress(OSError), note.open("r+b") as file:
            file.write(orjson.dumps([start, time.time(), stopped]))
        with store_errors(self.path):
            self.connection.execute(
                "UPDATE starts SET ended_at = ?, stopped = ? WHERE id = ?",
                (time.time(), orjson.dumps(stopped), start),
            )
            note.unlink(missing_ok=True)
            self.connection.execute(DELETE_UNUSED_CASES)

    def survive_power_cuts(self, wanted: bool) -> None:
        """Every commit survives a kill. To survive a power cut too, it must wait for the disk."""
        self.connection.execute(f"PRAGMA synchronous = {'FULL' if wanted else 'NORMAL'}")

    def put(self, row: TrialRow | CaseRow) -> None:
        """Rewrite a stored row, which keeps its place in the grid."""
        record, execute = self.records.pack(row), self.connection.execute
        if isinstance(row, CaseRow):
            execute("UPDATE cases SET record = ? WHERE number = ?", (record, row.number))
        else:
            execute(
                "UPDATE trials SET (status, lost_a_call, record) = (?, ?, ?) WHERE number = ?",
                (row.status, row.lost_a_call, record, row.number),
            )

    def copy_to(self, folder: Path) -> "RunStore":
        """A consistent copy that may be changed, also while the run goes on."""
        with store_errors(self.path):
            copy_store(self.connection, folder / FILE_NAME)
        with suppress(OSError):
            shutil.copy(self.path.with_name(_ENDING_NAME), folder)
        return RunStore(folder, write=True)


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
