"""Fits a run's stored trials to the grid of a new start, and stores that start's trials."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import orjson

from causalsweep.store.cache import Cache
from causalsweep.store.database import Writer, insert
from causalsweep.store.run_format import SERIES_BITS, CaseRow, Cell, TrialRow, stored_case_number
from causalsweep.store.run_store import DELETE_UNUSED_CASES, OUTDATED, RunStore

Place = tuple[int, int, int]
"""A cell's block, arm and model in the grid."""
Cells = Mapping[Place, Cell]
NumberOf = Callable[[Place, int, int], int | None]
"""A trial's number, given its cell, its case and its repeat. None if there is none."""

MISSING, STALE, DONE = range(3)

_REMOVED = -(2**62)
_CELLS = (
    "SELECT cells.id, series.id, task, labels, model, strategy, series.key, cells.key "
    "FROM cells JOIN series ON series.id = series"
)
_FINISHED = "FROM trials JOIN cells ON id = cell WHERE status != 'failed'"
_INSERT_SAMPLES = "INSERT INTO samples VALUES {rows}"
_INSERT_CASES = "REPLACE INTO cases VALUES {rows}"
# A failure never takes the place of a finished trial.
_INSERT_TRIALS = """INSERT INTO trials VALUES {rows} ON CONFLICT (number) DO UPDATE
    SET (cell, case_number, status, lost_a_call, record) = (excluded.cell, excluded.case_number,
        excluded.status, excluded.lost_a_call, excluded.record)
    WHERE excluded.status != 'failed' OR status = 'failed'"""
_DELETE_STALE = f"DELETE FROM trials WHERE cell IN ({OUTDATED} AND task IN (VALUES {{rows}}))"
_DELETE_TRIALS = "DELETE FROM trials WHERE number IN (VALUES {rows})"


def regrid(store: RunStore, cells: Cells, number_of: NumberOf) -> int:
    """Give each stored trial its number in the new grid, in the caller's transaction.

    Trials whose key has changed become stale, and those with no place in the grid are deleted.
    Gives how many finished trials that makes. No record is read.
    """
    connection = store.connection
    (before,) = connection.execute(f"SELECT count(*) {_FINISHED} AND current").fetchone()
    _mark_current(store, [*cells.values()])
    places = {cell[:4]: place for place, cell in cells.items()}
    positions = {row[0]: places.get(row[2:6]) for row in connection.execute(_CELLS)}

    def renumbered(number: int, cell: int, case_number: int, repeat: int) -> int:
        position = positions.get(cell)
        new = None if position is None else number_of(position, case_number >> SERIES_BITS, repeat)
        return _REMOVED - number if new is None else number if new == number else -1 - new

    connection.create_function("renumbered", 4, renumbered)
    new = "renumbered(number, cell, case_number, repeat)"
    for statement in (
        f"DELETE FROM trials WHERE status = 'failed' AND cell IN ({OUTDATED})",
        # By way of negative numbers, since no two rows may have the same at any moment.
        f"UPDATE trials SET number = {new} WHERE number != {new}",
        f"DELETE FROM trials WHERE number <= {_REMOVED}",
        "UPDATE trials SET number = -1 - number WHERE number < 0",
        DELETE_UNUSED_CASES,
    ):
        connection.execute(statement)
    (after,) = connection.execute(f"SELECT count(*) {_FINISHED} AND current").fetchone()
    return max(int(before - after), 0)


def _mark_current(store: RunStore, cells: Sequence[Cell]) -> None:
    connection, upsert = store.connection, "VALUES {rows} ON CONFLICT DO UPDATE SET current = 1"
    connection.execute("UPDATE series SET current = 0")
    connection.execute("UPDATE cells SET current = 0")
    series = [(cell.task, cell.labels, cell.series_key) for cell in cells]
    insert(connection, f"INSERT INTO series (task, labels, key) {upsert}", [*dict.fromkeys(series)])
    ids = {row[1:]: row[0] for row in store.query("SELECT id, task, labels, key FROM series")}
    rows = [(ids[of], c.model, c.strategy, c.key) for of, c in zip(series, cells, strict=True)]
    insert(connection, f"INSERT INTO cells (series, model, strategy, key) {upsert}", rows)


def delete_stale(store: RunStore) -> bool:
    """Gives whether there was a stale trial."""
    return store.connection.execute(f"DELETE FROM trials WHERE cell IN ({OUTDATED})").rowcount > 0


def cases_reached(store: RunStore) -> int:
    """How many cases of a series the stored trials span, at most."""
    ((last,),) = store.query("SELECT coalesce(max(case_number), -1) FROM trials")
    return int(last >> SERIES_BITS) + 1


def trial_states(store: RunStore, cache: Cache | None) -> bytearray:
    """Whether each trial, up to the last stored, is `MISSING`, `STALE` or `DONE`.

    Given the cache, a trial is not done if it was hurt by a provisional refusal, or by a reply that
    has been pruned since. Its other replies are stored, so only those calls are made again.
    """
    states, hurt = bytearray(store.last_trial() + 1), []
    for number, current, lost in store.query(f"SELECT number, current, lost_a_call {_FINISHED}"):
        states[number] = DONE if current else STALE
        if current and lost:
            hurt.append(number)
    for number in hurt:
        if cache and (trial := store.trial(number)):
            for call in map(orjson.loads, trial.calls.splitlines()):
                if call["finish"] != "ok" and call["finish"] in ("refused", trial.status):
                    stored = cache.find(bytes.fromhex(call["key"]))
                    if stored is None or stored.completion.is_provisional:
                        states[number] = MISSING
    return states


class GridWriter:
    """Queues rows for the writer's next commit. A case is given by its number in the grid."""

    def __init__(self, store: RunStore, writer: Writer, cells: Cells) -> None:
        self._store = store
        self._writer = writer
        ids = {row[2:]: row[:2] for row in store.query(_CELLS)}
        self._ids = {place: ids[cell][0] for place, cell in cells.items()}
        self._series = {place[0]: ids[cell][1] for place, cell in cells.items()}
        self._cases = {number for (number,) in store.query("SELECT number FROM cases")}
        self._stale = store.stale()

    def case_records(self, block: int) -> Iterator[tuple[int, dict[str, Any]]]:
        """The block's stored cases, each with its index."""
        for number in self._cases:
            if stored_case_number(self._series[block], index := number >> SERIES_BITS) == number:
                yield index, orjson.loads(self._store.case(number).record)

    def has_case(self, number: int) -> bool:
        return self._stored(number) in self._cases

    def add_case(self, row: CaseRow) -> None:
        if (number := self._stored(row.number)) not in self._cases:
            self._cases.add(number)
            self._writer.add(self._store, _INSERT_CASES, (number, self._packed(row)))

    def _stored(self, case_number: int) -> int:
        index, block = divmod(case_number, len(self._series))
        return stored_case_number(self._series[block], index)

    def add_trial(self, cell: Place, repeat: int, row: TrialRow) -> None:
        """A task never holds two experiments: its first new answer ends all its stale trials."""
        if row.task in self._stale:
            if row.status == "failed":
                return
            del self._stale[row.task]
            self._writer.add(self._store, _DELETE_STALE, (row.task,))
        place = row.number, self._ids[cell], self._stored(row.case_number), repeat
        stored = (*place, row.status, row.lost_a_call, self._packed(row))
        self._writer.add(self._store, _INSERT_TRIALS, stored)

    def delete_trial(self, number: int) -> None:
        self._writer.add(self._store, _DELETE_TRIALS, (number,))

    def _packed(self, row: TrialRow | CaseRow) -> bytes:
        records = self._store.records
        record = records.pack(row)
        while records.unsaved:
            self._writer.add(self._store, _INSERT_SAMPLES, records.unsaved.pop())
        return record
