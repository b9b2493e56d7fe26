"""Running again: what is kept, what is redone, and what may not be replaced."""

import signal
import subprocess
import sys
import time
from random import Random

import pytest

import causalsweep as cs
from causalsweep.core.errors import InputError
from causalsweep.report import export
from causalsweep.store.run_store import RunStore
from causalsweep.sweep import trial
from causalsweep.sweep.execution import progress
from causalsweep.tasks.adjustment import twins
from tests.support.commands import by_models, command
from tests.support.engine_runs import RUN, trials
from tests.support.server_script import Error
from tests.support.stopping import contest, stops
from tests.support.sweeps import Workspace, faultless, manifest, wait_until

PRICE = {"price": {"input": 1, "output": 1}, "max_tokens": 100}
TASK = """
import asyncio, pathlib, time
import causalsweep as cs
import {helper} as helper

def series(settings, context):
    yield context.cases(4, lambda rng: cs.TextCase(f"Is {{rng.random()}} small?", "yes"))

def score(case, outcome, settings):
    return {{"mark": helper.mark()}}

async def waits(case, ask):
    await asyncio.sleep(1)
    return "Answer: yes"

TASK = cs.Task(name="own", series=series, score=score, metrics=[cs.Metric("mark", "mark")])
"""


def down(request):
    return Error(401, "Incorrect API key.")


def with_models(content, *names, **settings):
    return {**content, "models": [{"provider": "lab", "id": name, **settings} for name in names]}


def own_task(workspace, server, helper_code, helper="marks", **table):
    server.respond = lambda request: "Answer: yes"
    (workspace.folder / "own.py").write_text(TASK.format(helper=helper))
    (workspace.folder / f"{helper}.py").write_text(helper_code)
    content = manifest(server.url, tasks={"own": {"task": "own.py:TASK", **table}})
    del content["adjustment"]
    return content


def marks(results):
    return results.own["mark"].to_list()


def clean(workspace, content):
    """The run of the manifest alone, from the same replies."""
    (folder := workspace.folder / f"clean-{time.monotonic_ns()}").mkdir()
    return Workspace(folder).run(content, cache=workspace.folder / "cache", offline=True)


@pytest.fixture
def scored(monkeypatch):
    """The labels of each trial that is scored."""
    seen, real = [], trial.scored
    monkeypatch.setattr(trial, "scored", lambda *given: seen.append(given[-1]) or real(*given))
    return seen


def test_only_what_is_added_to_the_grid_is_scored(workspace, server, scored):
    table = {"strategies": ["simple"], "sizes": [7], "cases": 3, "sampling": "stratified"}
    content = manifest(server.url, adjustment=table)
    steps = [
        (lambda: None, 3),
        (lambda: None, 0),
        (lambda: content["adjustment"].update(cases=4), 1),
        (lambda: content.update(with_models(content, "new", "m")), 4),
        (lambda: content["adjustment"].update(sizes=[6, 7]), 8),
        (lambda: content["adjustment"].update(strategies=["cot", "simple"]), 16),
        (lambda: content.update(repeats=2), 32),
        (lambda: content["models"][0].update(concurrency=3, tags={"size": 8}), 0),
        (lambda: content["models"][0].update(temperature=0.5), 32),
        (lambda: content["adjustment"].update(cases=2, sizes=[7]), 0),
    ]
    for change, new in steps:
        change()
        scored.clear()
        results = workspace.run(content)
        assert (len(scored), results.complete) == (new, True)
    again = clean(workspace, content)
    assert results.adjustment.equals(again.adjustment)
    assert results.calls.select("trial", "key").equals(again.calls.select("trial", "key"))


def test_more_hard_cases_draw_and_read_only_what_is_new(workspace, server, monkeypatch):
    content = manifest(server.url, adjustment={"strategies": ["simple"], "sizes": [11]})
    content["adjustment"].update(cases=160, sampling="hard")
    monkeypatch.setattr(export, "_BLOCK_TRIALS", 50)
    workspace.run(content)
    drawn, read, draw, unpack = set(), [], twins.draw_twins, RunStore.unpack
    monkeypatch.setattr(twins, "draw_twins", lambda *of: drawn.add(of[0]) or draw(*of))
    monkeypatch.setattr(RunStore, "unpack", lambda *of: read.append(of[1][0]) or unpack(*of))
    content["adjustment"]["cases"] = 164
    results = workspace.run(content)
    assert len(drawn) == 50 + 2  # the baselines take their sizes from the first 100 cases
    assert set(read) == set(range(150, 164))
    again = clean(workspace, content)
    assert results.adjustment.equals(again.adjustment)
    assert results.calls["cached"].to_list() == [True] * 160 + [False] * 4
    first, second, *_ = (results.folder / ".parts").iterdir()
    first.write_bytes(first.read_bytes()[:100])
    second.unlink()
    assert workspace.run(content).adjustment.equals(again.adjustment)


@pytest.mark.parametrize(("change", "new"), [({"cases": 6}, 2), ({"shuffle": False}, 4)])
def test_a_larger_sample_of_a_dataset_keeps_its_trials(workspace, server, scored, change, new):
    (path := workspace.folder / "rows.csv").write_text(
        "q,a\n" + "".join(f"{n}?,{n}\n" for n in range(9))
    )
    server.respond = lambda request: "Answer: 1"
    table = {"dataset": str(path), "prompt": "{{ q }}", "target": "a", "cases": 4}
    content = manifest(server.url, tasks={"own": table | {"strategies": ["direct"]}})
    del content["adjustment"]
    workspace.run(content)
    scored.clear()
    content["tasks"]["own"] |= change
    assert workspace.run(content).own.equals(clean(workspace, content).own)
    assert len(scored) - content["tasks"]["own"]["cases"] == new


def test_a_finished_model_stays_whole_when_the_budget_ends_on_another(workspace, server):
    content = manifest(server.url, adjustment={"cases": 30})
    first = workspace.run(with_models(content, "m", **PRICE) | {"budget_usd": 1})
    budget = {"budget_usd": first.provenance["spent_usd"] * 1.4}
    was = trials(first).drop("trial")
    second = workspace.run(with_models(content, "new", "m", **PRICE) | budget)
    assert not second.complete
    assert trials(second).filter(model="m").drop("trial").equals(was)


def test_stale_trials_stay_until_their_task_has_a_new_answer(workspace, server):
    was = workspace.run(manifest(server.url)).adjustment
    server.respond = lambda request: Error(400, "Bad request.")
    stale = workspace.run(manifest(server.url, seed=1, adjustment={"cases": 8}))
    assert (stale.complete, stale.provenance["stale_trials"]) == (False, 6)
    assert stale.provenance["trials"] == {"planned": 8, "done": 0, "failed": 0}
    assert stale.adjustment.equals(was)  # with the baselines of the same cases
    assert stale.trial(0).prompts[0] in server.prompts[:6]

    server.respond = faultless
    half = workspace.run(manifest(server.url, seed=1), limit=2)
    assert (half.provenance["stale_trials"], half.provenance["trials"]["done"]) == (0, 2)
    assert (trials(half).height, half.adjustment["case_id"].n_unique()) == (2, 2)
    whole = workspace.run(manifest(server.url, seed=1))
    assert whole.complete
    assert whole.adjustment.equals(clean(workspace, manifest(server.url, seed=1)).adjustment)


def test_a_changed_model_is_not_paired_with_new_trials_of_another(workspace, server):
    content = with_models(manifest(server.url), "a", "b")
    workspace.run(content)
    content["models"][0]["temperature"] = content["models"][1]["temperature"] = 0.5
    server.respond = lambda r: faultless(r) if r.body["model"] == "a" else Error(400, "Bad.")
    assert set(trials(workspace.run(content)).filter(status="ok")["model"]) == {"a"}


def test_paid_trials_are_shown_under_a_new_label_though_the_server_is_down(workspace, server):
    content = manifest(server.url, provider={"concurrency": 1}, adjustment={"cases": 60})
    workspace.run(content)
    server.respond = down
    content["models"][0]["name"] = "renamed"
    results = workspace.run({**content, "repeats": 2})
    assert trials(results).filter(model="renamed", status="ok", repeat=0).height == 60


def test_an_edited_scorer_scores_all_that_was_bought_though_the_server_is_down(workspace, server):
    content = own_task(workspace, server, "def mark(): return 0")
    workspace.run(content)
    server.respond = down
    (workspace.folder / "marks.py").write_text("def mark(): return 1")
    results = workspace.run({**content, "repeats": 40})
    assert results.own.filter(status="ok")["mark"].to_list() == [1] * 4
    assert results.provenance["stale_trials"] == 0


@pytest.mark.parametrize(
    ("helper", "file", "text"),
    [
        ("def mark():\n import deep\n return deep.MARK", "deep.py", "MARK = {}"),
        ("from deep import MARK\ndef mark(): return MARK", "deep.py", "MARK = {}"),
        (
            "import pathlib\nMARK = int(pathlib.Path(__file__).with_name('m.txt').read_text())\n"
            "def mark(): return MARK",
            "m.txt",
            "{}",
        ),
    ],
)
def test_editing_a_file_that_a_task_depends_on_gives_new_scores(
    workspace, server, scored, helper, file, text
):
    content = own_task(workspace, server, helper)
    for mark, times_scored in (0, 4), (None, 0), (1, 4):
        if mark is not None:
            (workspace.folder / file).write_text(text.format(mark))
        scored.clear()
        assert marks(workspace.run(content)) == [mark or 0] * 4
        assert len(scored) == times_scored
    assert server.served == 4


def test_an_interrupt_still_shows_all_that_needs_only_a_replay(workspace, server):
    content = own_task(workspace, server, "def mark(): return 0")
    workspace.run(content)
    content["providers"]["lab"]["concurrency"] = 1
    workspace.write({**content, "repeats": 400})
    server.latency = 0.05
    (workspace.folder / "marks.py").write_text("def mark(): return 1.0")
    with workspace.start(*RUN) as process:
        wait_until(lambda: server.served > 5)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert workspace.load().own.filter(status="ok", repeat=0)["mark"].to_list() == [1] * 4


def test_repeats_at_temperature_0_are_refused_only_where_they_would_be_bought(workspace, server):
    content = manifest(server.url, model={"temperature": 0})
    workspace.run(content)
    with pytest.raises(InputError, match="temperature 0"):
        workspace.run(content | {"repeats": 2})
    assert workspace.run(content | {"repeats": 2}, offline=True).provenance["trials"]["done"] == 6
    assert command(workspace.folder, "show", "test.toml").status == 0


def test_an_early_stop_stands_when_models_are_added(workspace, server):
    content = contest(server, workspace.folder)
    first = stops(workspace.run(content))
    for change in {}, {"price": {"input": 1, "output": 1}}:  # a price makes every trial stale
        server.respond, served = down, len(server.requests)
        results = workspace.run(with_models(content, "m", *"abcdefgh", **change))
        assert stops(results) == first
        assert not [one for one in server.requests[served:] if one.body["model"] == "m"]


def test_the_best_model_meets_a_new_rival_and_the_beaten_stay_stopped(workspace, server):
    content = contest(server, workspace.folder)
    content["adjustment"] |= {"strategies": ["simple"], "stop": {"when": "best_model"}}
    content["adjustment"]["stop"]["metric"] = "exact"
    _, beaten = stops(workspace.run(with_models(content, "best", "never")))
    results = workspace.run(with_models(content, "best", "never", "first"))
    best, first, never = stops(results)
    assert results.complete
    assert (never, best[2:], first[3]) == (beaten, (first[2], "best"), "beaten")
    had = dict(by_models(results.adjustment).group_by("model").len().rows())
    assert had == {"best": best[2], "never": never[2], "first": first[2]}


@pytest.mark.parametrize("pilot", [False, True])
def test_a_stop_is_decided_again_if_its_scores_change(workspace, server, pilot):
    content = contest(server, workspace.folder, ("first", "best"))
    workspace.run(content)
    template = workspace.folder / "first.j2"
    template.write_text(template.read_text().replace("first", "never"))
    if pilot:
        workspace.run(content, limit=2)
    results = workspace.run(content)
    again = cs.run(
        workspace.folder / "test.toml",
        results=workspace.folder / "again",
        cache=workspace.folder / "cache",
        report=False,
    )
    assert results.complete
    assert dict.fromkeys(by_models(results.adjustment).filter(strategy="first")["exact"]) == {
        False: None
    }
    assert [stop[3] for stop in stops(results)] == [stop[3] for stop in stops(again)]


def test_a_copied_manifest_replaces_a_run_only_if_asked_to(workspace, server):
    was = trials(workspace.run(manifest(server.url)))
    folders = {name: workspace.folder / name for name in ("results", "cache")}
    cs.run(workspace.write(manifest(server.url), "copy.toml"), report=False, **folders)
    copy = workspace.write(manifest(server.url, seed=1), "copy.toml")
    with pytest.raises(InputError, match="--replace"):
        cs.run(copy, report=False, **folders)
    assert trials(workspace.load()).equals(was)
    assert (workspace.load().complete, server.served) == (True, 6)

    assert workspace.run(manifest(server.url, seed=2)).complete  # its own, edited
    assert (
        command(
            workspace.folder, "run", "copy.toml", "--no-report", "--replace", "--limit", 2
        ).status
        == 0
    )
    assert workspace.load().provenance["stale_trials"] == 0
    assert workspace.load().provenance["manifest"]["seed"] == 1
    copy.unlink()
    assert workspace.run(manifest(server.url)).complete


@pytest.mark.parametrize(
    ("hang", "arguments"),
    [
        ("time.sleep(600)", ("-m", "causalsweep", *RUN)),
        ("re.match('(a+)+$', 'a' * 60 + 'b')", ("-m", "causalsweep", *RUN)),
        ("while True: pass", ("-c", "import causalsweep as cs; cs.run('test.toml')")),
    ],
)
def test_one_interrupt_ends_a_run_whose_score_hangs(workspace, server, hang, arguments):
    code = "import os, re, time\n\ndef mark():\n if not os.path.exists('1'):\n  os.mkdir('1')"
    workspace.write(own_task(workspace, server, f"{code}\n  {hang}\n return 1"))
    with subprocess.Popen([sys.executable, *arguments], cwd=workspace.folder) as process:
        try:
            wait_until((workspace.folder / "1").exists)
            time.sleep(1.2)
            process.send_signal(signal.SIGINT)
            process.wait(timeout=60)
        finally:
            process.kill()
    assert process.returncode in (130, -signal.SIGINT)
    (error,) = workspace.load().own.filter(status="failed")["error"]
    assert 'marks.py", line 6' in error


@pytest.mark.parametrize(
    ("helper", "strategy", "place"),
    [
        ("import time\ndef mark(): return time.sleep(0.5) or 1", "direct", "marks.py, line 2"),
        ("def mark(): return 1", "own.py:waits", "own.py, line 13"),
    ],
)
def test_slow_code_is_named_with_its_trial(workspace, server, monkeypatch, helper, strategy, place):
    monkeypatch.setattr(progress, "NAMED_AFTER_S", 0.2)
    results = workspace.run(own_task(workspace, server, helper, strategies=[strategy]), limit=1)
    log = (results.folder / "run.log").read_text().splitlines()
    assert [line for line in log if "Trial 0" in line and place in line]


def test_the_stores_are_private_and_a_call_takes_under_two_kilobytes(workspace, server):
    words = Random(0).choices(["path", "blocks", "node", "collider", "so", "X3", "opens"], k=100)
    server.respond = lambda request: f"{' '.join(words)}\n{faultless(request)}"
    workspace.run(manifest(server.url, adjustment={"cases": 150, "sizes": [10]}, repeats=2))
    stores = list(workspace.folder.rglob("*.sqlite*"))
    assert {path.stat().st_mode & 0o777 for path in stores if path.suffix == ".sqlite"} == {0o600}
    assert sum(path.stat().st_size for path in stores) / server.served < 2000
