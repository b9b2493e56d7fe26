"""The formats of a run's store. All that is known of earlier ones is here."""

import sqlite3
from contextlib import suppress
from itertools import starmap, takewhile
from typing import Any

import orjson

from causalsweep.manifest.secrets import withheld_manifest
from causalsweep.store.database import Format
from causalsweep.store.run_rows import CaseRow, Records, TrialRow, labels_text, stored_case_number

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
