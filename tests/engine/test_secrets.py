"""A key goes only where its owner lets it, and no secret is in anything that a run writes."""

import base64
import gzip
import re
import shlex
import sqlite3
import sys
import zlib
from contextlib import closing, suppress

import polars as pl
import pytest
import zstandard

import causalsweep as cs
from tests.support.commands import command
from tests.support.engine_runs import first, statuses, stored_records
from tests.support.server_script import Error, Reply
from tests.support.sweeps import faultless, manifest

SECRET = "planted0123456789secret"
PRICED = {"max_tokens": 500, "price": {"input": 1, "output": 1}}


def allow_as_told(workspace, content):
    with pytest.raises(cs.InputError) as refusal:
        workspace.run(content)
    arguments = shlex.split(str(refusal.value).rpartition("causalsweep allow ")[2])
    assert command(workspace.folder, "allow", *arguments).status == 0


@pytest.mark.parametrize("provider", [{"preset": "openai"}, {"api_key_env": "MY_DB_PASSWORD"}])
def test_a_key_goes_to_another_address_only_once_that_is_allowed(
    workspace, server, monkeypatch, provider
):
    for name in ("OPENAI_API_KEY", "MY_DB_PASSWORD", "OTHER"):
        monkeypatch.setenv(name, SECRET)
    content = manifest(server.url, provider=provider, model=PRICED)
    allow_as_told(workspace, content)
    assert server.served == 0
    assert workspace.run(content).complete
    assert server.requests[0].headers["Authorization"] == f"Bearer {SECRET}"
    for other in ({"api_key_env": "OTHER"}, provider | {"base_url": "http://127.0.0.1:9/v1"}):
        with pytest.raises(cs.InputError, match="causalsweep allow"):
            workspace.run(manifest(server.url, provider=other, model=PRICED))


def test_a_key_from_a_command_is_renewed_when_it_expires(workspace, server):
    count = workspace.folder / "count"
    script = f"f = open({str(count)!r}, 'a'); f.write('x'); print('token', f.tell(), sep='-')"
    provider = {"preset": "azure", "api_key_command": shlex.join([sys.executable, "-c", script])}
    content = manifest(server.url, provider=provider, model=PRICED)
    allow_as_told(workspace, content)
    assert not count.exists()

    def respond(request):
        current = f"Bearer token-{1 if request.number < 2 else 2}"
        return faultless(request) if request.headers["Authorization"] == current else Error(401)

    server.respond = respond
    assert statuses(workspace.run(content)) == {"ok": 6}
    assert count.read_text() == "xx"

    server.respond = lambda _: Error(401)
    content["models"][0] |= {"concurrency": 1, "id": "never accepted"}
    assert not workspace.run(content).complete
    assert len(count.read_text()) <= 5


def unpacked(content):
    """The bytes, and all that is compressed in them."""
    yield content
    for text in re.findall(rb"[A-Za-z0-9+/]{40,}={0,2}", content):
        with suppress(ValueError):
            yield from unpacked(base64.b64decode(text))
    for unpack in (gzip.decompress, zlib.decompress, zstandard.decompress):
        with suppress(OSError, EOFError, zlib.error, zstandard.ZstdError):
            yield from unpacked(unpack(content)) if content else ()


def everything_in(path):
    yield from unpacked(path.read_bytes())
    if path.suffix == ".parquet":
        yield repr(pl.read_parquet(path).rows()).encode()
    elif path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as store:
            for (table,) in store.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
                for row in store.execute(f"SELECT * FROM {table}"):
                    yield from (part for v in row if type(v) is bytes for part in unpacked(v))


def test_no_header_value_or_query_is_in_any_byte_that_is_written(workspace, server):
    provider = {"headers": {"X-Team": f"Token h-{SECRET}"}, "concurrency": 1}
    workspace.write(manifest(f"{server.url}?sig=q-{SECRET}", provider=provider))
    server.respond = first(
        Reply(f"Sent h-{SECRET}\nAnswer: []"), Error(400, f"No route for q-{SECRET}")
    )
    steps = ["plan test.toml --json", "show test.toml --json", "run test.toml", "run test.toml"]
    steps += ["status test --json", "show test 0 --json", "cache", "cache export replies.jsonl.gz"]
    ended = [command(workspace.folder, *step.split()) for step in steps]
    assert [end.status for end in ended] == [0, 0, 1, 0, 0, 0, 0, 0]
    assert server.requests[0].path.endswith(f"?sig=q-{SECRET}")
    assert server.requests[0].headers["X-Team"] == f"Token h-{SECRET}"

    (workspace.folder / "test.toml").unlink()
    files = [path for path in workspace.folder.rglob("*") if path.is_file()]
    assert {"report.html", "run.sqlite", "replies.jsonl.gz"} <= {path.name for path in files}
    assert [f.name for f in files if any(SECRET.encode() in b for b in everything_in(f))] == []
    assert SECRET not in repr((ended, stored_records(workspace)))


@pytest.mark.parametrize(
    "settings",
    [
        {"provider": {"extra_body": {"api_key": SECRET}}},
        {"model": {"extra_body": {"sources": [{"login": {"password": SECRET}}]}}},
        {"model": {"vary": {"extra_body": [{"accessToken": SECRET}]}}},
    ],
)
def test_a_secret_in_extra_body_is_refused_and_not_echoed(workspace, server, settings):
    with pytest.raises(cs.InputError, match="extra_body") as refusal:
        workspace.run(manifest(server.url, **settings))
    assert SECRET not in str(refusal.value)


def test_fields_that_only_sound_secret_are_sent(workspace, server):
    fields = {"prompt_cache_key": "a", "min_tokens": 2, "stop_token_ids": [1]}
    assert workspace.run(manifest(server.url, model={"extra_body": fields})).complete
    assert fields.items() <= server.requests[0].body.items()


@pytest.mark.parametrize(
    ("query", "header", "bought"),
    [("", "X-Secret", 6), ("?v=1&sig={}", "Cookie", 6), ("?v={}", "Cookie", 12), ("", "X-Way", 12)],
)
def test_a_new_credential_buys_nothing_again(workspace, server, query, header, bought):
    for value in "old", "new":
        provider = {"headers": {header: f"{value}-{SECRET}"}}
        assert workspace.run(manifest(server.url + query.format(value), provider=provider)).complete
    assert server.served == bought
