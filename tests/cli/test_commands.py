import json
import subprocess
import sys

import pytest

import causalsweep as cs
from causalsweep.core.errors import Problems
from causalsweep.manifest.load import load_manifest
from causalsweep.task_api.catalog import built_in_settings
from tests.support.batch_sweeps import PRICE, batched
from tests.support.commands import CANCER, command, knowing
from tests.support.server_script import Error, Reply
from tests.support.sweeps import manifest, wait_until

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\r[bold red]loud[/]\u202e"


def test_version(tmp_path):
    assert command(tmp_path, "--version").out == f"causalsweep {cs.__version__}\n"


def test_init_writes_a_valid_manifest_and_overwrites_nothing(tmp_path):
    assert "causalsweep run 'my study.toml'" in command(tmp_path, "init", "my study").out
    path, problems = tmp_path / "my study.toml", Problems()
    assert (load_manifest(path, built_in_settings(), problems).manifest.name, problems.found) == (
        "my study",
        [],
    )
    path.write_text("mine")
    assert command(tmp_path, "init", path.name).status == 2
    assert path.read_text() == "mine"


def test_run_prints_json_alone_and_writes_the_whole_folder(workspace, server):
    workspace.write(manifest(server.url))
    ended = workspace.cli("run", "test.toml", "--json")
    printed = json.loads(ended.stdout)
    assert (ended.returncode, printed["complete"]) == (0, True)
    written = {path.name for path in (workspace.folder / printed["folder"]).iterdir()}
    assert written >= {"manifest.json", "provenance.json", "tables", "figures", "report.html"}


def test_status_says_how_far_a_run_is_and_what_failed(workspace, server):
    answer = server.respond
    server.respond = lambda r: Error(400, "Prompt too long.") if r.number == 3 else answer(r)
    workspace.run(manifest(server.url, model={"price": {"input": 1, "output": 1}}))

    found = command(workspace.folder, "status", "test", "--json").json
    printed = command(workspace.folder, "status", "results/test").out

    assert found["trials_by_model"] == {"m": {"planned": 6, "ok": 5, "failed": 1}}
    assert found["spent_usd"] == pytest.approx(workspace.load().calls["cost_usd"].sum())
    assert "test is incomplete: 5 of 6 trials" in printed
    assert "Prompt too long" in printed
    (failed,) = command(workspace.folder, "show", "test", "--status", "failed", "--json").json
    assert "Prompt too long" in command(workspace.folder, "show", "test", failed["trial"]).out


def test_status_and_plan_count_what_open_batches_may_cost(workspace, server):
    server.batches.hold = True
    with workspace.start("run", workspace.write(batched(server)), "--no-report") as process:
        try:
            wait_until(lambda: server.batches.created)
        finally:
            process.kill()

    for arguments in ["status", "test"], ["plan", "test.toml"]:
        held = command(workspace.folder, *arguments, "--json").json["open_batches_usd"]
        assert held > 6 * 500 * PRICE["output"] / 2e6
        assert "open batches" in command(workspace.folder, *arguments).out
    for path in (workspace.folder / "cache").glob("replies.sqlite*"):
        path.write_text("damaged" * 1000)
    assert command(workspace.folder, "status", "test", "--json").json["open_batches_usd"] is None


def test_help_and_status_load_no_heavy_library(workspace, server):
    workspace.run(manifest(server.url))
    for arguments, needed in (["--help"], ()), (["status", "test"], ("polars", "numpy")):
        ended = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "causalsweep", *arguments],
            cwd=workspace.folder,
            capture_output=True,
            text=True,
            check=True,
        )
        loaded = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
        assert "typer" in loaded
        assert loaded & {"polars", "matplotlib", "numpy", "networkx", "aiohttp"} <= {*needed}


def test_text_from_a_model_stays_text(workspace, server):
    server.respond = lambda _: Reply(f"{HOSTILE}\nAdjustment Set: ['a\x1b[0m']", reasoning=HOSTILE)
    workspace.run(manifest(server.url, model={"name": "[red]m[/red]"}))
    for arguments in (["show", "test"], ["show", "test", 0], ["status", "test"]):
        printed = command(workspace.folder, *arguments).out
        assert "[red]m[/red]" in printed
        assert not set(printed) & set("\x1b\x07\x9b\r\u202e")
    shown = command(workspace.folder, "show", "test", 0, "--json")
    assert shown.out.isascii()
    assert shown.json["exchanges"][0]["reasoning"] == HOSTILE


def test_mistakes_in_naming_a_run_or_trial_exit_with_2(workspace, server):
    workspace.run(manifest(server.url))
    for arguments, said in [
        (["status", "tset"], "Did you mean 'test'?"),
        (["show", "test", 6], "no finished trial 6"),
        (["show", "test", "--strategy", "simpel"], "Did you mean 'simple'?"),
        (["show", "test", "--status", "good"], "unparsed"),
        (["show", "test.toml", "--strategy", "simpel"], "Did you mean 'simple'?"),
        (["show", "test.toml", 0, "--model", "other"], "has no model 'other'"),
        (["show", "quickstart"], "show quickstart --prompts"),
        (["show", "test.toml", 6], "none of the 6 trials"),
        (["show", "test.toml", "--wrong"], "Give a run's name"),
    ]:
        ended = command(workspace.folder, *arguments)
        assert (ended.status, ended.out) == (2, "")
        assert said in ended.err
    for path in (workspace.folder / "results/test").glob("run.sqlite*"):
        path.unlink()
    for name in ("status", "show", "report"):
        assert "holds no run" in command(workspace.folder, name, "test").err


def test_show_prints_the_prompts_that_the_server_then_receives(workspace, server):
    server.respond = knowing()
    adjustment = {"strategies": ["simple", "cot", "multi_step", "debate"], "cases": 1}
    content = manifest(server.url, adjustment=adjustment, discovery=CANCER)
    workspace.write(content)

    def previewed():
        trials = command(workspace.folder, "show", "test.toml", "--json").json
        return [prompt for trial in trials for prompt in trial["prompts"]]

    certain = [prompt for prompt in previewed() if not prompt["after_guess"]]
    printed = command(workspace.folder, "show", "test.toml").out
    assert not server.requests
    assert [path.name for path in workspace.folder.iterdir()] == ["test.toml"]
    workspace.run(content)

    assert len(certain) == 8
    for prompt in certain:
        assert prompt["text"] in printed
        assert prompt["request"] in [request.body for request in server.requests]
    assert sorted(prompt["text"] for prompt in previewed()) == sorted(server.prompts)


def test_show_tells_encodings_and_shuffles_apart(workspace, server):
    axes = {"cases": 1, "encodings": ["json", "dot"], "shuffles": 1}
    workspace.run(manifest(server.url, adjustment=axes))
    listed = command(workspace.folder, "show", "test").out.splitlines()
    assert len({line.split(maxsplit=1)[1] for line in listed[3:7]}) == 4
    assert "encoding dot, shuffle 1" in command(workspace.folder, "show", "test", 3).out


@pytest.mark.parametrize("name", ["plan", "show"])
def test_a_python_file_is_announced_before_it_runs(workspace, server, name):
    (workspace.folder / "own.py").write_text("import sys; print('ran', file=sys.stderr); 1 / 0")
    strategies = [{"name": "debate", "base": "own.py:direct"}]
    workspace.write(manifest(server.url, adjustment={"strategies": strategies}))
    lines = command(workspace.folder, name, "test.toml").err.splitlines()
    assert lines[:2] == ["Running the Python that test.toml names: own.py.", "ran"]


def test_graph_gives_the_adjustment_sets(tmp_path):
    (tmp_path / "g.dot").write_text("digraph { I -> X; Z -> X; Z -> Y; X -> M; M -> Y }")
    arguments = ["graph", "g.dot", "-x", "X", "-y", "Y"]
    found = command(tmp_path, *arguments, "--json").json
    assert (sorted(found["canonical"]), found["minimal"]) == (["I", "Z"], [["Z"]])
    assert "No valid adjustment set exists" in command(tmp_path, *arguments, "--latent", "Z").out
    assert "asia: 8 nodes, 8 edges" in command(tmp_path, "graph", "Asia").out
    assert "Did you mean 'smoke'?" in command(tmp_path, "graph", "asia", "-x", "smok").err
