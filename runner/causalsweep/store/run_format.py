"""The facts, rows and records of a run's store. All that is known of earlier formats is here."""

import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import starmap, takewhile
from typing import Any, NamedTuple, NotRequired, TypedDict

import orjson
import zstandard

from causalsweep.manifest.secrets import withheld_manifest
from causalsweep.store.database import Format
from causalsweep.store.replies import Codec

SERIES_BITS = 24
"""A stored case's number is its index in its series, followed by the series' id in these bits."""
_SAMPLE_BYTES = 1500

_FORMAT_1 = (
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
    """CREATE TABLE starts (
        id TEXT NOT NULL UNIQUE, started_at REAL NOT NULL, ended_at REAL,
        stopped BLOB NOT NULL DEFAULT '[]', spent REAL NOT NULL DEFAULT 0,
        maybe_billed REAL NOT NULL DEFAULT 0, in_flight REAL NOT NULL DEFAULT 0,
        unpriced INTEGER NOT NULL DEFAULT 0)""",
    """CREATE TABLE trials (
        number INTEGER PRIMARY KEY, task TEXT NOT NULL, model TEXT NOT NULL,
        status TEXT NOT NULL, case_number INTEGER NOT NULL,
        columns BLOB NOT NULL, outcome BLOB NOT NULL, calls BLOB NOT NULL)""",
    """CREATE TABLE cases (
        number INTEGER PRIMARY KEY, task TEXT NOT NULL, record BLOB NOT NULL,
        answers BLOB NOT NULL, baselines BLOB NOT NULL)""",
)

# A series or cell is `current` if its key is that of the latest start's grid.
_TABLES_2 = (
    "ALTER TABLE trials RENAME TO trials_1",
    "ALTER TABLE cases RENAME TO cases_1",
    """CREATE TABLE series (
        id INTEGER PRIMARY KEY, task TEXT NOT NULL, labels TEXT NOT NULL, key TEXT NOT NULL,
        current INTEGER NOT NULL DEFAULT 1, UNIQUE (task, labels, key))""",
    """CREATE TABLE cells (
        id INTEGER PRIMARY KEY, series INTEGER NOT NULL, model TEXT NOT NULL,
        strategy TEXT NOT NULL, key TEXT NOT NULL, current INTEGER NOT NULL DEFAULT 1,
        UNIQUE (series, model, strategy, key))""",
    """CREATE TABLE trials (
        number INTEGER PRIMARY KEY, cell INTEGER NOT NULL, case_number INTEGER NOT NULL,
        repeat INTEGER NOT NULL, status TEXT NOT NULL, lost_a_call INTEGER NOT NULL,
        record BLOB NOT NULL)""",
    "CREATE TABLE cases (number INTEGER PRIMARY KEY, record BLOB NOT NULL)",
    """CREATE TABLE samples (
        task TEXT NOT NULL, kind TEXT NOT NULL, sample BLOB NOT NULL, PRIMARY KEY (task, kind))""",
)


class ModelFacts(TypedDict):
    name: str
    provider: str
    id: str
    tags: dict[str, str | bool | int | float]
    varied: dict[str, Any]
    """Its values of the keys in `vary`."""
    base: str
    """The label of the `[[models]]` table that it comes from."""


class StoppedArm(TypedDict):
    model: str
    strategy: str
    cases: int
    """It had this many cases of each series."""
    reason: str
    beaten_by: str | None
    trials_saved: int


class ModelActivity(TypedDict):
    """What a model is doing while the run goes on. Counts are since this start."""

    calls_per_minute: float
    seconds_left: float | None
    in_flight: int
    retries: int
    throttled: int
    state: str
    trouble: str
    """Why it has had no answer for some seconds, or is stopped."""


class Activity(TypedDict):
    start: str
    models: dict[str, ModelActivity]


class RunFacts(TypedDict):
    """What the latest `run` command was asked to do."""

    manifest: dict[str, Any]
    manifest_file: str | None
    """None if the manifest was a dict."""
    manifest_folder: str
    cache: str
    planned: int
    models: list[ModelFacts]
    warnings: Sequence[str]
    prompt_hashes: dict[str, str]
    grid: str
    """Equal for two starts with the same trials."""
    migrated: bool
    """Whether an earlier format's release made the trials, with prompts and rules of its own."""
    layouts: list[dict[str, Any]]
    """Each task's axes and metrics, so that results can be read without a user's code."""
    stopped_early: dict[str, list[StoppedArm]]
    """By task, with an entry for each task that has `stop`."""
    activity: NotRequired[Activity]


class TrialRow(NamedTuple):
    number: int
    task: str
    model: str
    status: str
    case_number: int
    columns: bytes
    """The trial's row of its task's Parquet file, as a line of JSON."""
    outcome: bytes
    calls: bytes
    """A line of JSON for each call."""
    stale: bool = False
    """Whether something that it depends on has changed. It stays until it is replaced."""

    @property
    def lost_a_call(self) -> bool:
        return self.status in ("truncated", "too_long") or b'"finish":"refused"' in self.calls


class CaseRow(NamedTuple):
    number: int
    task: str
    record: bytes
    answers: bytes
    """The baselines' answers by name."""
    baselines: bytes
    """A line of JSON for each baseline, like a trial's `columns`."""


class Cell(NamedTuple):
    """The trials of one model and strategy on one series, and the hashes of what they depend on."""

    task: str
    labels: str
    model: str
    strategy: str
    series_key: str
    key: str


def labels_text(labels: Mapping[str, Any]) -> str:
    given = {name: value for name, value in labels.items() if value is not None}
    return orjson.dumps(given, default=repr, option=orjson.OPT_SORT_KEYS).decode()


def stored_case_number(series_id: int, index: int) -> int:
    return index << SERIES_BITS | series_id


class Records:
    """Compresses a task's trials against its first, and its cases likewise, as they are alike."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._codecs: dict[tuple[str, str], Codec] = {}
        self.unsaved: list[tuple[str, str, bytes]] = []
        """Rows for the table `samples`, which must be committed with the records that need them."""
        self._load()

    def _load(self) -> None:
        query = "SELECT task, kind, CAST(sample AS BLOB) FROM samples"
        for task, kind, sample in self._connection.execute(query).fetchall():
            self._codecs.setdefault((task, kind), Codec(sample))

    def pack(self, row: TrialRow | CaseRow) -> bytes:
        if isinstance(row, TrialRow):
            kind, parts = "trials", (row.columns.rstrip(), row.outcome, row.calls)
        else:
            kind, parts = "cases", (row.record, row.answers, row.baselines)
        if (row.task, kind) not in self._codecs:
            sample = b"\n".join(part[:_SAMPLE_BYTES] for part in parts)
            self._codecs[row.task, kind] = Codec(sample)
            self.unsaved.append((row.task, kind, sample))
        return self._codecs[row.task, kind].compress(b"\n".join(parts))

    def trial(self, stored: tuple[Any, ...]) -> TrialRow | None:
        """None if the row is damaged."""
        number, task, model, status, case_number, current, record = stored
        if not (parts := self._parts(task, "trials", record)):
            return None
        columns, outcome, calls = parts
        if not outcome.startswith(f'{{"status":"{status}"'.encode()):
            return None
        # A record keeps the number that its trial had then, which changes with the grid.
        then, now = columns[: columns.index(b",") + 1], b'{"trial":%d,' % number
        if then != now:
            columns, calls = columns.replace(then, now, 1), calls.replace(then, now)
        parts = [columns + b"\n", outcome, calls]
        return TrialRow._make((number, task, model, status, case_number, *parts, not current))

    def case(self, stored: tuple[Any, ...]) -> CaseRow | None:
        number, task, record = stored
        parts = self._parts(task, "cases", record)
        return CaseRow(number, task, *parts) if parts else None

    def _parts(self, task: str, kind: str, record: bytes) -> list[bytes] | None:
        if (task, kind) not in self._codecs:  # a run that is going may have added it
            self._load()
        try:
            return self._codecs[task, kind].decompress(record).split(b"\n", 2)
        except (KeyError, TypeError, MemoryError, zstandard.ZstdError):
            return None


def _move_trials(connection: sqlite3.Connection) -> None:
    """Every row stays as it was, under an empty key, which no later grid has."""
    records = Records(connection)
    series: dict[tuple[str, str], int] = {}
    cells: dict[tuple[int, str, str], int] = {}
    last_case = None
    with_case = "SELECT * FROM trials_1 WHERE case_number IN (SELECT number FROM cases_1)"
    for trial in starmap(TrialRow, connection.execute(f"{with_case} ORDER BY 1")):
        if not (trial.columns and _is_json(trial.columns, trial.outcome, trial.calls)):
            continue  # the next start makes a damaged one again from the cache
        row = orjson.loads(trial.columns)
        names = list(takewhile("case".__ne__, row))[3:]  # after the trial, model and strategy
        labels = labels_text({name: row[name] for name in names})
        series_id = series.setdefault((trial.task, labels), len(series) + 1)
        cell = cells.setdefault((series_id, trial.model, row["strategy"]), len(cells) + 1)
        number = stored_case_number(series_id, row["case"])
        if number != last_case:
            query = "SELECT * FROM cases_1 WHERE number = ?"
            case = CaseRow(*connection.execute(query, (trial.case_number,)).fetchone())
            if not _is_json(case.record, case.answers, case.baselines):
                continue
            connection.execute("REPLACE INTO cases VALUES (?, ?)", (number, records.pack(case)))
            last_case = number
        place = trial.number, cell, number, row["repeat"]
        connection.execute(
            "INSERT INTO trials VALUES (?, ?, ?, ?, ?, ?, ?)",
            (*place, trial.status, trial.lost_a_call, records.pack(trial)),
        )
    for table, marks, rows in (
        ("series", "?, ?, ?, '', 1", [(number, *place) for place, number in series.items()]),
        ("cells", "?, ?, ?, ?, '', 1", [(number, *place) for place, number in cells.items()]),
        ("samples", "?, ?, ?", records.unsaved),
    ):
        connection.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)


def _is_json(*blobs: bytes) -> bool:
    with suppress(orjson.JSONDecodeError, AttributeError):
        return all(type(orjson.loads(line)) is dict for blob in blobs for line in blob.splitlines())
    return False


def _fill_facts(connection: sqlite3.Connection) -> None:
    facts: dict[str, Any] = {}
    for name, value in connection.execute("SELECT * FROM facts").fetchall():
        with suppress(orjson.JSONDecodeError):
            facts[name] = orjson.loads(value)
    if "manifest" not in facts:  # a new store, or a profile's ledger
        return
    facts = {"layouts": [], "stopped_early": {}, **facts}
    facts |= {"migrated": True, "manifest_file": None, "grid": ""}
    manifest = facts["manifest"] = withheld_manifest(facts["manifest"])
    tables = [one for one in manifest.values() if isinstance(one, dict)]
    built_in = [table for table in tables if isinstance(table.get("strategies"), list)]
    for table in (*built_in, *manifest.get("tasks", {}).values()):
        table.setdefault("reask", False)
        table.pop("answer_line", None)
    if manifest.get("adjustment"):
        manifest["adjustment"]["headline"] = "f1"
    facts["models"] = [{"varied": {}, "base": m["name"], **m} for m in facts.get("models", ())]
    rows = [(name, orjson.dumps(value)) for name, value in facts.items()]
    connection.executemany("REPLACE INTO facts VALUES (?, ?)", rows)
    connection.execute("DELETE FROM facts WHERE name IN ('code', 'inputs')")


FORMAT = Format(
    application_id=0x43535752,
    migrations=(
        _FORMAT_1,
        (*_TABLES_2, _move_trials, _fill_facts, "DROP TABLE trials_1", "DROP TABLE cases_1"),
    ),
)
