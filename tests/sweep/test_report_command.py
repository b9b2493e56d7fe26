import asyncio
import shutil
import threading

import pytest

import causalsweep as cs
from tests.support.commands import CANCER, by_models, command, knowing
from tests.support.sweeps import Workspace, manifest, wait_until

OWN = """
from pathlib import Path

Path(__file__).with_name("ran").touch()


async def first_word(case, ask):
    await ask(f"{case.description}\\n{case.definition}\\n{case.answer_format}")
    return []
"""


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """Drawing takes most of a report's time, and has tests of its own."""
    monkeypatch.setattr("causalsweep.report.publish.build_charts", lambda *_: [])


def discovered(workspace):
    return by_models(workspace.load().discovery).select("tp", "ue").rows()


def test_report_and_show_follow_another_threshold_with_no_server_or_key(
    workspace, allowed, server, monkeypatch
):
    server.respond = knowing()
    content = manifest(server.url, provider={"api_key_env": "LAB_KEY"}, discovery=CANCER)
    with monkeypatch.context() as patch:
        patch.setenv("LAB_KEY", "secret")
        (trial,) = by_models(workspace.run(content).discovery)["trial"]
    server.stop()

    for flags, threshold, found in ((["--threshold", 0.99], 0.99, 0), ([], 0.7, 4)):
        ended = command(workspace.folder, "report", "test", "--json", *flags)
        assert (ended.json["manifest"]["discovery"]["threshold"], ended.err) == (threshold, "")
        assert discovered(workspace) == [(found, 4 - found)]
        assert f"threshold = {threshold}" in (workspace.load().folder / "methods.md").read_text()
        shown = command(workspace.folder, "show", "test", trial, "--json").json
        assert f"At threshold {threshold}: {found} true" in "".join(shown["explanation"])
        stored = by_models(workspace.load().discovery).row(0, named=True)
        assert dict.fromkeys(stored) | shown["row"] == stored  # no follow-ups, so those are null
        wrong = command(workspace.folder, "show", "test", "--wrong", "--json").json
        assert [row["trial"] for row in wrong] == ([] if found else [trial])

    refused = command(workspace.folder, "report", "test", "--alpha", 2)
    assert refused.status == 2
    assert "alpha: should be less than or equal to 1" in refused.err


@pytest.mark.parametrize("gone", ["mine.csv", "cache"])
def test_stored_answers_are_scored_once_inputs_or_cache_are_gone(workspace, server, gone):
    graph = workspace.folder / "mine.csv"
    graph.write_text("source,target\nRain,Mud\nMud,Falls\n")
    server.respond = knowing(graph)
    before = workspace.run(manifest(server.url, discovery={**CANCER, "graphs": [graph.name]}))
    adjustment = before.adjustment
    (workspace.folder / gone).rename(workspace.folder / "elsewhere")

    ended = command(workspace.folder, "report", "test", "--threshold", 0.99)

    assert (ended.status, ended.err) == (0, "")
    assert discovered(workspace) == [(0, 2)]
    assert workspace.load().adjustment.equals(adjustment)
    assert command(workspace.folder, "show", "test", 0).status == 0


def test_a_project_that_has_moved_is_read_again_in_full(tmp_path, server):
    old, new = Workspace(tmp_path / "old"), tmp_path / "new"
    old.folder.mkdir()
    (old.folder / "mine.j2").write_text("{{ description }}\n{{ definition }}\n{{ answer_format }}")
    old.run(manifest(server.url, adjustment={"strategies": [{"template": "mine.j2"}]}))
    shutil.move(old.folder, new)

    ended = command(tmp_path, "report", "new/results/test", "--run-code")

    assert (ended.status, ended.err) == (0, "")
    shown = command(tmp_path, "show", "new/results/test", 0, "--json").json
    assert shown["exchanges"][0]["prompt"] in server.prompts


def test_report_runs_a_users_code_only_when_asked(workspace, server):
    own, ran = workspace.folder / "own.py", workspace.folder / "ran"
    own.write_text(OWN)
    voting = {"name": "self_consistency", "base": "own.py:first_word", "samples": 1}
    workspace.run(manifest(server.url, adjustment={"strategies": ["own.py:first_word", voting]}))
    planned = command(workspace.folder, "plan", "test.toml")
    assert (planned.out + planned.err).count("Python") == 1
    ran.unlink()
    own.write_text(OWN.replace("return []", 'return ["X0"]'))

    assert command(workspace.folder, "report", "test").status == 0
    assert command(workspace.folder, "show", "test", 0).status == 0
    assert not ran.exists()
    assert by_models(workspace.load().adjustment)["predicted"].to_list() == [[]] * 12

    assert command(workspace.folder, "report", "test", "--run-code").err == ""
    assert command(workspace.folder, "show", "test", 0, "--json").json["row"]["predicted"] == ["X0"]
    assert by_models(workspace.load().adjustment)["predicted"].to_list() == [["X0"]] * 12
    assert command(workspace.folder, "run", "test.toml", "--offline", "--no-report").status == 0
    assert command(workspace.folder, "show", "test", 0, "--json").json["row"]["predicted"] == ["X0"]
    assert len(server.requests) == 6


def test_a_running_sweep_can_be_reported_and_goes_on_unharmed(workspace, server):
    answer, released = server.respond, threading.Event()

    async def held_after_three(request):
        while request.number >= 3 and not released.is_set():
            await asyncio.sleep(0.01)
        return answer(request)

    def status():
        return command(workspace.folder, "status", "test", "--json").json

    server.respond = held_after_three
    workspace.write(manifest(server.url))
    with workspace.start("run", "test.toml", "--no-report") as process:
        try:
            wait_until(lambda: server.served > 3 and status()["trials"]["done"] == 3)
            assert status()["running"]
            report = command(workspace.folder, "report", "test", "--json").json
        finally:
            released.set()
        process.communicate(timeout=120)

    assert (report["trials"]["done"], report["stopped"]) == (3, ["The run is still going."])
    assert process.returncode == 0
    assert workspace.load().complete


def test_a_pilot_is_reported_as_partial(workspace, server):
    workspace.run(manifest(server.url), limit=2)
    report = command(workspace.folder, "report", "test", "--json").json
    assert (report["complete"], report["trials"]["done"]) == (False, 2)
    assert "no task of this run" in command(workspace.folder, "report", "test", "--beta", 1).err


def test_compare_pairs_the_cases_that_two_runs_share(workspace, server):
    workspace.run(manifest(server.url, name="good", adjustment={"cases": 14}))
    server.respond = lambda _: "Answer: ['nobody']"
    workspace.run(manifest(server.url, name="bad", model={"id": "n"}, adjustment={"cases": 12}))

    printed = command(workspace.folder, "compare", "good", "bad", "--out", "both")
    tables = command(workspace.folder, "compare", "good", "results/bad", "--json").json

    assert "12 shared cases" in printed.out
    assert {path.stem for path in (workspace.folder / "both").glob("*.csv")} == set(tables)
    assert command(workspace.folder, "compare", "good").status == 2
    assert cs.load(workspace.folder / "results/bad").complete
