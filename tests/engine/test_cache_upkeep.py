import gzip
import json
import sqlite3
from contextlib import closing

import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from causalsweep.cli.app import app
from causalsweep.core.errors import InputError
from tests.support.sweeps import Workspace, manifest


@pytest.fixture
def filled(workspace, allowed, server, monkeypatch):
    """A run of models m and n, with six replies each, in the working folder."""
    monkeypatch.chdir(workspace.folder)
    monkeypatch.setenv("LAB_KEY", "sk-test-0123456789abcdef")
    content = manifest(server.url, provider={"api_key_env": "LAB_KEY"})
    content["models"].append({"provider": "lab", "id": "n", "price": {"input": 1, "output": 2}})
    workspace.run(content)
    monkeypatch.delenv("LAB_KEY")
    return content


def cache(*arguments):
    result = CliRunner().invoke(app, ["cache", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def replies(folder="cache"):
    found = json.loads(cache("info", "--json", "--cache", folder))
    return {row["model"]: row["replies"] for row in found["models"]}


def test_info_is_the_default_and_shows_an_unknown_cost_as_unknown(filled):
    with closing(sqlite3.connect("cache/replies.sqlite")) as stored, stored:
        stored.execute("UPDATE replies SET cost_usd = NULL WHERE model = 'm'")
    assert cache() == cache("info")
    assert "12 replies" in cache()
    assert "unknown" in cache()
    assert json.loads(cache("--json"))["replies"] == 12
    assert "no replies in elsewhere" in cache("--cache", "elsewhere", "info")


def test_looking_creates_no_file(tmp_path):
    assert replies(tmp_path / "cache") == {}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("source", ["paper.jsonl", "paper.jsonl.gz", "cache"])
def test_a_colleague_rebuilds_the_tables_with_no_key(workspace, server, filled, source):
    if source != "cache":
        cache("export", source, "--run", "test")
    colleague = Workspace(workspace.folder / "colleague")
    server.stop()

    assert "Added 12 replies" in cache("import", source, "--cache", "colleague/cache")
    assert "Added 0 replies" in cache("import", source, "--cache", "colleague/cache")
    theirs, ours = colleague.run(filled, offline=True), workspace.load()

    assert_frame_equal(theirs.adjustment, ours.adjustment)
    assert_frame_equal(theirs.calls.drop("paid", "cached"), ours.calls.drop("paid", "cached"))
    assert not theirs.calls["paid"].any()


def test_an_export_holds_only_what_was_chosen_and_no_key(workspace, server, filled):
    workspace.run(manifest(server.url, name="other", seed=7))

    assert "12 replies" in cache("export", "out.jsonl", "--run", "test")
    assert "6 replies" in cache("export", "out.jsonl", "--run", "test", "--model", "m")
    assert "sk-test" not in (workspace.folder / "out.jsonl").read_text()


def test_an_export_replaces_no_other_file(workspace, filled):
    for name in ("test.toml", "cache", "cache/replies.sqlite"):
        with pytest.raises(InputError, match="Choose another name"):
            cache("export", name)


def test_exports_are_read_however_they_were_saved(workspace, filled):
    cache("export", "out.jsonl")
    text = (workspace.folder / "out.jsonl").read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        (workspace.folder / "saved").write_text(f"\n{text}\n", encoding, newline="\r\n")
        assert "Added 12" in cache("import", "saved", "--cache", encoding)


def test_a_damaged_or_foreign_file_adds_nothing(workspace, filled):
    cache("export", "out.jsonl")
    whole = (workspace.folder / "out.jsonl").read_bytes()
    damages = [
        (whole[:-40], "line 13"),
        (b"".join(whole.splitlines(keepends=True)[:5]), "4 of its 12"),
        (gzip.compress(whole)[:-30], "can't be read"),
        (whole.replace(b'"version":1', b'"version":2'), "newer causalsweep"),
        (whole.replace(b'"finish":"ok"', b'"finish":"fine"'), "line 2: completion.finish"),
        (whole.replace(b'"output_tokens":', b'"output_tokens":-'), "line 2"),
        (whole.replace(b'"attempts":1', b'"attempts":' + b"9" * 30), "line 2"),
        (b'{"prompt": "x"}\n', "does not begin as an export"),
        (b"\x89PNG\xff\x00", "not text"),
        (b"", "does not begin as an export"),
    ]
    for content, message in damages:
        (workspace.folder / "bad").write_bytes(content)
        with pytest.raises(InputError, match=message):
            cache("import", "bad", "--cache", "fresh")
        assert replies("fresh") == {}


def test_a_wrong_source_makes_no_cache(tmp_path):
    for source, message in [(tmp_path / "none", "no such file"), (tmp_path, "no cache in")]:
        with pytest.raises(InputError, match=message):
            cache("import", source, "--cache", tmp_path / "fresh")
    assert not list(tmp_path.iterdir())


def test_the_first_export_format_stays_readable(tmp_path):
    (tmp_path / "old.jsonl").write_text(
        '{"format":"causalsweep-replies","version":1,"replies":1}\n'
        f'{{"key":"{"ab" * 32}","endpoint":"e","model":"m","buyer":"b","finished_at":1,'
        '"cost_usd":null,"request":{},"completion":{"text":"Yes","finish":"ok","usage":{}},'
        '"effort":{"attempts":1}}\n'
    )
    cache("import", tmp_path / "old.jsonl", "--cache", tmp_path)
    assert replies(tmp_path) == {"m": 1}


def test_prune_deletes_only_what_was_chosen_and_confirmed(workspace, server, filled):
    with pytest.raises(InputError, match="say which"):
        cache("prune", "--yes")
    with pytest.raises(InputError, match="no reply of 'x'"):
        cache("prune", "--model", "x", "--yes")
    assert "Nothing was deleted" in cache("prune", "--model", "m")
    workspace.run(manifest(server.url, name="other", seed=7))
    assert replies() == {"m": 12, "n": 6}

    cache("prune", "--keep", "test", "--yes")
    assert replies() == {"m": 6, "n": 6}

    with closing(sqlite3.connect("cache/replies.sqlite")) as store, store:
        store.execute("UPDATE replies SET finished_at = finished_at - 864000 WHERE model = 'n'")
    cache("prune", "--older-than", 9, "--yes")
    assert replies() == {"m": 6}


def test_an_unfinished_run_cannot_say_what_to_keep(workspace, server, filled):
    workspace.run(manifest(server.url, name="pilot"), limit=2)
    with pytest.raises(InputError, match="not complete"):
        cache("prune", "--keep", "pilot", "--yes")
