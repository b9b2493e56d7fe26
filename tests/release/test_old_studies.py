"""Whole studies as releases left them, in format 1: manifest, user's files, cache and results.

`study` is the first release's. `all-tasks` is the second's, with the four built-in tasks, a dataset
and a user's task, and with replies that today's code would read differently.
"""

import gzip
import json
import os
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import causalsweep as cs
from causalsweep.store.cache import Cache
from tests.support.commands import command

DATA = Path(__file__).parents[1] / "data" / "format-1"
TRIALS = {"study": 136, "all-tasks": 68}
RUN = Path("results", "study")


@pytest.fixture(scope="module", params=TRIALS)
def released(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released") / request.param
    with tarfile.open(DATA / f"{request.param}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def study(released, tmp_path):
    folder = Path(shutil.copytree(released, tmp_path / released.name))
    for export in (folder / RUN).glob("*.parquet"):  # so that all must come from the store
        export.unlink()
    (folder / RUN / "provenance.json").unlink()
    return folder


def assert_same_rows(results, released, *, but=()):
    """Later releases may add columns, but what was there stays as it was."""
    for path in (released / RUN).glob("*.parquet"):
        was = pl.read_parquet(path).drop(but, strict=False)
        now = results.scan(path.stem).collect().select(was.columns)
        assert_frame_equal(now, was, check_dtypes=False)


def exported_replies(folder):
    lines = gzip.decompress((folder / "export.jsonl.gz").read_bytes()).splitlines()
    return {line["key"]: line for line in map(json.loads, lines[1:])}


def assert_same_exchanges(results, study):
    replies = exported_replies(study)
    for (number,), calls in results.calls.group_by("trial"):
        trial, stored = results.trial(number), [replies[key] for key in calls["key"]]
        assert list(trial.prompts) == [one["request"]["messages"][-1]["content"] for one in stored]
        assert list(trial.replies) == [one["completion"]["text"] for one in stored]
        assert trial.explanation


def test_every_row_prompt_and_reply_is_kept(study, released):
    results = cs.load(study / RUN)
    assert results.complete
    assert_same_rows(results, released)
    assert_same_exchanges(results, study)
    scores = command(study, "status", "study", "--json").json["scores"]
    assert {arm["metric"] for arm in scores if arm["task"] == "adjustment"} == {"F1"}
    assert command(study, "status", "study", "--json").json["trials"]["done"] == TRIALS[study.name]
    assert len(command(study, "show", "study", "--all", "--json").json) == TRIALS[study.name]


def test_it_opens_in_a_read_only_folder(study, released, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in study.rglob("*") if path.is_file()}

    def access(path, mode, real=os.access):  # modes don't bind root
        return real(path, mode) and not (mode & os.W_OK and Path(path).is_relative_to(study))

    before = contents()
    monkeypatch.setattr(os, "access", access)
    results = cs.load(study / RUN)
    assert_same_rows(results, released)
    assert "not in the cache" not in results.trial(2).replies[0]
    assert contents() == before


def test_its_export_holds_every_reply_of_its_cache(study):
    assert command(study, "cache", "import", "export.jsonl.gz", "--cache", "new").status == 0
    with closing(Cache(study / "cache")) as old, closing(Cache(study / "new")) as new:
        rows = list(old.rows())
        assert len(rows) == len(exported_replies(study))
        assert [new.find(row.key) for row in rows] == list(map(old.unpack, rows))
        for row in rows:
            assert sorted(new.caps(*row[1:3])) == sorted(old.caps(*row[1:3]))


def test_a_start_that_can_buy_nothing_loses_no_trial(study, released):
    command(study, "run", "study.toml", "--offline", "--no-report")
    results = cs.load(study / RUN)
    done, stale = results.provenance["trials"]["done"], results.provenance["stale_trials"]
    assert stale and done + stale == TRIALS[study.name]
    assert not results.complete
    was = pl.read_parquet(released / RUN / "adjustment.parquet")
    kept = results.adjustment.drop_nulls("trial")
    assert kept["predicted"].to_list() == was.drop_nulls("trial")["predicted"].to_list()


def test_a_run_keeps_the_old_study_whole_and_says_where(study, released):
    kept = Path("results", "study-old")
    assert str(kept) in str(command(study, "plan", "study.toml", "--json").json["notices"])
    assert not (study / kept).exists()
    ends = [command(study, "run", "study.toml", "--offline", "--no-report", "--replace")]
    ends.append(command(study, "run", "study.toml", "--offline", "--no-report"))
    assert [str(kept) in end.out + end.err for end in ends] == [True, False]
    results = cs.load(study / kept)
    assert results.complete
    assert_same_rows(results, released)
    assert_same_exchanges(results, study)


def test_secrets_are_withheld_from_the_migrated_stores(study):
    with closing(sqlite3.connect(study / "cache" / "replies.sqlite")) as cache, cache:
        cache.execute("UPDATE replies SET endpoint = endpoint || '?key=hunter2'")
    with closing(sqlite3.connect(study / RUN / "run.sqlite")) as run, run:
        run.execute(
            "UPDATE facts SET value = json_set(CAST(value AS TEXT), "
            "'$.providers.lab.headers.token', 'hunter2') WHERE name = 'manifest'"
        )
    assert cs.load(study / RUN).trial(2).replies
    for store in study.rglob("*.sqlite"):
        assert b"hunter2" not in store.read_bytes()
        assert store.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_report_keeps_the_stored_scores(study, released, monkeypatch):
    blank = dict.fromkeys(("svg", "pdf", "png"), b"")  # drawing is slow, and tested elsewhere
    monkeypatch.setattr("causalsweep.report.figures.images.images", lambda chart: blank)
    ended = command(study, "report", "study")
    assert ended.status == 0, ended.err
    assert (study / RUN / "report.html").exists()
    assert_same_rows(cs.load(study / RUN), released)


def test_it_is_not_bundled_since_its_prompts_have_changed(study):
    ended = command(study, "bundle", "study", "--out", "study.zip")
    assert ended.status == 2 and "older" in ended.err and not (study / "study.zip").exists()


@pytest.mark.slow
def test_it_can_be_compared_with_a_copy(study):
    shutil.copytree(study / RUN, study / "results" / "again")
    tables = command(study, "compare", "results/study", "results/again", "--json").json
    for task in ("adjustment", "discovery"):
        assert {row["difference"] for row in tables[f"{task}_run_differences"]} == {0}
