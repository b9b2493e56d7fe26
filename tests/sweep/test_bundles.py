"""`bundle` and `reproduce`."""

import json
import shutil
import tomllib
import zipfile
from contextlib import asynccontextmanager

import pytest
from polars.testing import assert_frame_equal

import causalsweep as cs
from causalsweep.core.files import shipped
from tests.support.commands import command
from tests.support.every_task import responder
from tests.support.server import ModelServer
from tests.support.server_script import Error
from tests.support.sweeps import Workspace, faultless, manifest

SUMS = {"dataset": "sums.jsonl", "prompt": "Add {{ sum }}.", "target": "total"}
SCORER = """
from pathlib import Path
from helper import equal

Path("ran").touch()
MANIFEST, KEYS = "test.toml", ".env"


def right(answer, target):
    return equal(float(answer), float(target) * int(Path("factor.txt").read_text()))
"""


def write_sums(folder):
    rows = ({"sum": f"{n} + 1", "total": n + 1} for n in range(6))
    (folder / "sums.jsonl").write_text("\n".join(map(json.dumps, rows)))


def sums(url, **table):
    return manifest(url, tasks={"sums": SUMS | table}) | {"adjustment": None}


def bundle(workspace, *flags):
    return command(workspace.folder, "bundle", "test", "--out", "study.zip", *flags)


def reproduce(folder, *flags):
    return command(folder, "reproduce", "study.zip", "--out", "again", "--no-report", *flags)


def members(folder):
    with zipfile.ZipFile(folder / "study.zip") as file:
        return {name: file.read(name) for name in file.namelist()}


def repack(folder, contents):
    with zipfile.ZipFile(folder / "study.zip", "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in contents.items():
            file.writestr(name, content)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("made"))
    write_sums(workspace.folder)
    with ModelServer(responder()) as server:
        workspace.run(sums(server.url))
    assert bundle(workspace).status == 0
    return members(workspace.folder)


def test_ladder_and_a_judged_dataset_reproduce_every_table_elsewhere(workspace, tmp_path_factory):
    content = tomllib.loads((shipped("manifests") / "ladder.toml").read_text())
    for table in content.values():
        if isinstance(table, dict):
            table |= {"cases": 6} if "cases" in table else {"graphs": ["cancer"]}
            table |= {"sizes": table["sizes"][:1]} if "sizes" in table else {}
    write_sums(workspace.folder)
    model = {"provider": "lab", "max_tokens": 512, "price": {"input": 1, "output": 2}}
    content |= {"name": "test", "tasks": {"why": SUMS | {"scorer": "judge", "judge": "referee"}}}
    content["models"] = [model | {"id": "m"}, model | {"id": "referee", "sweep": False}]
    solve = responder()

    def respond(request):
        if request.body["model"] == "referee":
            return f"Answer: {'yes' if request.number % 2 else 'no'}"
        return solve(request)

    with ModelServer(respond) as server:
        first = workspace.run(content | {"providers": {"lab": {"base_url": server.url}}})
    assert first.complete and bundle(workspace).status == 0
    elsewhere = tmp_path_factory.mktemp("reviewer")  # .ci/install-check looks for it there
    shutil.move(workspace.folder / "study.zip", elsewhere)
    shutil.rmtree(workspace.folder / "cache")

    assert reproduce(elsewhere).status == 0
    again = cs.load(elsewhere / "again" / "results" / "test")
    assert again.tables == first.tables and {"why_main", "timeline", "run"} < set(first.tables)
    for name in first.tables:
        assert_frame_equal(again.table(name), first.table(name))


def test_a_changed_reply_is_noticed_with_the_score_that_it_changes(made, tmp_path):
    replies = made["replies.jsonl"].replace(b'"text":"Answer: 3"', b'"text":"Answer: 30"')
    repack(tmp_path, made | {"replies.jsonl": replies})
    ended = reproduce(tmp_path)
    assert ended.status == 1
    assert "trials/sums.jsonl: 1 of" in ended.out and "tables/sums_main.jsonl" in ended.out


def test_a_changed_reply_is_noticed_though_no_score_changes(made, tmp_path):
    replies = made["replies.jsonl"].replace(b'"text":"Answer: 3"', b'"text":"Hm.\\nAnswer: 3"')
    repack(tmp_path, made | {"replies.jsonl": replies})
    ended = reproduce(tmp_path)
    assert ended.status == 1 and "replies.jsonl" in ended.out and "tables/" not in ended.out


@pytest.mark.parametrize(
    "fault",
    ["../out", "/out", "a\\..\\..\\out", "large", "cut", "flipped", "lacks", "path", "index"],
)
def test_a_bad_bundle_is_refused_with_nothing_written(made, tmp_path, fault):
    folder, contents = tmp_path / "here", dict(made)
    folder.mkdir()
    write_sums(tmp_path)
    if fault.endswith("out"):
        contents[fault.replace("/out", f"{tmp_path}/out") if fault[0] == "/" else fault] = b"x"
    elif fault == "large":
        contents["files/zeros"] = bytes(70 * 2**20)
    elif fault == "lacks":
        del contents["files/sums.jsonl"]
    elif fault == "path":
        named = b'"dataset": "../../../sums.jsonl"'
        contents["bundle.json"] = made["bundle.json"].replace(b'"dataset": "sums.jsonl"', named)
    elif fault == "index":
        contents["bundle.json"] = b"[]"
    repack(folder, contents)
    whole = (file := folder / "study.zip").read_bytes()
    at = whole.index(b"replies.jsonl") + 40
    spoilt = {"cut": whole[:-100], "flipped": whole[:at] + b"\xff\0" + whole[at + 2 :]}
    file.write_bytes(spoilt.get(fault, whole))

    assert reproduce(folder).status == 2
    assert {path.name for path in tmp_path.rglob("*")} == {"here", "study.zip", "sums.jsonl"}


def test_what_exists_is_never_replaced(workspace, server, made):
    workspace.run(manifest(server.url))
    repack(workspace.folder, {"thesis.tex": b"mine"})
    assert bundle(workspace).status == 2 and members(workspace.folder) == {"thesis.tex": b"mine"}
    repack(workspace.folder, made)
    (workspace.folder / "again").mkdir()
    assert reproduce(workspace.folder).status == 2 and (workspace.folder / "again").is_dir()


def test_secrets_tags_and_outside_files_reproduce_and_stay_private(workspace, server, monkeypatch):
    home, study = workspace.folder / "ada", Workspace(workspace.folder / "ada" / "study")
    (home / "data" / "prompts" / "text").mkdir(parents=True)
    (home / "data" / "prompts" / "text" / "direct.j2").write_text("{{ description }} Briefly.")
    study.folder.mkdir()
    monkeypatch.setenv("HOME", str(home))
    write_sums(home / "data")
    (study.folder / ".env").write_text("OTHER_KEY=hush-from-the-env-file")
    content = sums(server.url, dataset=str(home / "data" / "sums.jsonl"))
    content["prompts"] = "../data/prompts"
    content["providers"] = {
        name: {"base_url": f"{server.url}?code=hush-query", "headers": {"x-route": f"hush-{name}"}}
        for name in "ab"
    }
    model = {"id": f"{home}/models/m.gguf", "name": "m", "vary": {"provider": ["a", "b"]}}
    content["models"] = [model]
    server.respond = lambda request: (
        "Answer: 2" if "hush-a" in str(request.headers) else "Answer: 9"
    )
    for weights in "one", "two":  # the second are told apart by a tag
        server.models = {"data": [{"id": model["id"], "root": weights, "owned_by": "vllm"}]}
        first = study.run(content)
    assert len(server.requests) == 24 and first.sums["correct"].sum() >= 1

    assert bundle(study).status == 0
    text = b"".join(name.encode() + part for name, part in members(study.folder).items()).decode()
    for private in ("hush", str(home), "127.0.0.1", *first.calls["key"]):
        assert private not in text
    shutil.rmtree(home / "data")
    assert reproduce(study.folder).status == 0


def test_a_local_models_file_is_not_needed(workspace, server, monkeypatch):
    @asynccontextmanager
    async def serve(*_, **__):
        yield server.url

    monkeypatch.setattr("causalsweep.sweep.execution.recorder.serve", serve)
    (workspace.folder / "m.gguf").write_bytes(b"GGUF" + bytes(100))
    content = manifest(server.url) | {"providers": None}
    content["models"] = [{"provider": "local", "id": str(workspace.folder / "m.gguf")}]
    assert workspace.run(content).complete
    (workspace.folder / "m.gguf").unlink()
    assert bundle(workspace).status == 0 and reproduce(workspace.folder).status == 0
    assert str(workspace.folder).encode() not in b"".join(members(workspace.folder).values())


def test_python_runs_only_when_allowed_and_brings_what_it_names(workspace, server, monkeypatch):
    folder = workspace.folder
    monkeypatch.chdir(folder)
    write_sums(folder)
    files = {"own.py": SCORER, "helper.py": "from operator import eq as equal", "factor.txt": "1"}
    for name, text in (files | {".env": "A_KEY=hush-hush-hush", "notes.txt": "mine"}).items():
        (folder / name).write_text(text)
    server.respond = responder()
    assert workspace.run(sums(server.url, scorer="own.py:right")).sums["correct"].sum() >= 6
    (folder / "ran").unlink()

    assert bundle(workspace).status == 0
    held = {name.removeprefix("files/") for name in members(folder) if name.startswith("files/")}
    assert held == {*files, "sums.jsonl"}
    refused = reproduce(folder)
    assert refused.status == 2 and "own.py" in refused.err
    assert not list(folder.rglob("ran")) and not (folder / "again").exists()
    assert reproduce(folder, "--run-code").status == 0

    (folder / "factor.txt").write_text("2")
    assert "factor.txt" in bundle(workspace).err
    assert "trials/sums.jsonl" in bundle(workspace, "--run-code").err
    (folder / "helper.py").write_text("# hush-hush-hush")
    assert "A_KEY" in (ended := bundle(workspace)).err and "hush" not in ended.err


def test_a_run_whose_dataset_has_changed_is_refused(workspace, server):
    write_sums(workspace.folder)
    server.respond = responder()
    workspace.run(sums(server.url))
    (workspace.folder / "sums.jsonl").write_text('{"sum": "1 + 1", "total": 2}')
    assert bundle(workspace).status == 2 and not (workspace.folder / "study.zip").exists()


def test_a_pilot_with_a_failed_trial_and_replies_under_an_earlier_cap(workspace, server):
    workspace.run(manifest(server.url, model={"max_tokens": 500}), limit=2)
    server.respond = lambda request: Error(400) if request.number == 3 else faultless(request)
    results = workspace.run(manifest(server.url, model={"max_tokens": 900}), limit=5)
    assert len(server.requests) == 5
    assert results.provenance["trials"] == {"planned": 6, "done": 4, "failed": 1}
    assert bundle(workspace).status == 0 and reproduce(workspace.folder).status == 0


def test_a_run_that_stopped_early_reproduces(workspace, server):
    server.respond = lambda request: faultless(request) if request.body["model"] == "m" else "?"
    content = manifest(server.url, adjustment={"cases": 200, "stop": "best_model", "reask": False})
    content["models"].append({"provider": "lab", "id": "mute"})
    assert workspace.run(content).complete and len(server.requests) < 400
    assert (ended := bundle(workspace)).status == 0, ended.err
