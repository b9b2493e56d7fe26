"""The facts and rows of a run's store, and the compressed records that hold the rows."""

import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import orjson
import zstandard

from causalsweep.store.replies import Codec

SERIES_BITS = 24
"""A stored case's number is its index in its series, followed by the series' id in these bits."""
_SAMPLE_BYTES = 1500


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
        columns += b"\n"
        return TrialRow(
            number, task, model, status, case_number, columns, outcome, calls, not current
        )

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
