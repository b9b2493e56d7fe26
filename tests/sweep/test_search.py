"""`sizes = { from, to }`, through the real pipeline."""

import asyncio
import re
import threading
from random import Random

import polars as pl
import pytest

import causalsweep as cs
from causalsweep.core import offload
from causalsweep.core.errors import InputError
from causalsweep.manifest.base import Ladder
from causalsweep.report.findings import CLEAR, findings
from causalsweep.report.run import Run
from causalsweep.report.tables.build import build_tables
from causalsweep.tasks.identification.case import IdentificationCase
from tests.support.commands import by_models, command
from tests.support.server_script import Error, Reply
from tests.support.sweeps import Workspace, manifest, wait_until

BREAKS = {"weak": 14, "strong": 70, "sure": 1e9}
OWN = """
import causalsweep as cs

class Settings(cs.TaskSettings):
    sizes: list[int]
    cases: int = 10

def make(rng, size):
    fields = {"depth": rng.randrange(4), "width": rng.randrange(9)}
    return cs.TextCase(f"size {size} depth {fields['depth']} #{rng.random()}", "1", fields=fields)

def series(settings, context):
    for size in settings.sizes:
        yield context.cases(settings.cases, lambda rng, n=size: make(rng, n), size=size)

TASK = cs.Task(
    name="own", settings=Settings, series=series, features=["width", "depth"],
    score=lambda case, outcome, _: {"right": outcome.answer == "1"}, metrics=[cs.Metric("right")],
)
"""


def respond(request):
    model = request.body["model"]
    size, depth = map(int, re.search(r"size (\d+) depth (\d)", request.prompt).groups())
    if model == "shallow":
        return f"Answer: {int(depth < 3)}"
    chance = 0.5 + 0.5 / (1 + (size / BREAKS[model]) ** 4)
    is_right = Random(model + request.prompt).random() < chance
    return Reply(f"{'word ' * 20 * size}\nAnswer: {int(is_right)}")


def search(workspace, server, models=tuple(BREAKS), **settings):
    (workspace.folder / "own.py").write_text(OWN)
    server.respond = respond
    table = {"task": "own.py:TASK", "sizes": {"from": 6, "to": 400}, **settings}
    price = {"input": 1, "output": 1}
    return manifest(server.url, provider={"max_attempts": 1}) | {
        "models": [{"provider": "lab", "id": model, "price": price} for model in models],
        "adjustment": None,
        "tasks": {"own": table},
    }


def met(results):
    return by_models(results.scan("own").collect()).select("model", "size", "case", "right")


def test_a_search_ranks_by_breakdown_size_everywhere_and_a_rerun_is_free(workspace, server):
    content = search(workspace, server)
    plan = command(workspace.folder, "plan", workspace.write(content), "--json").json
    results = workspace.run(content, report=True)
    assert results.complete and len(server.requests) == plan["calls"] == 600
    plan = command(workspace.folder, "plan", "test.toml", "--json").json
    assert (plan["most_calls"], plan["cached"], plan["usd"]) == (600, 600, [0, 0])
    methods = (results.folder / "methods.md").read_text()
    assert all(fact in methods for fact in ("6 to 400", "0.75")) and "Wilson" not in methods
    assert results.figure("own_breakdown").legends[0].texts[-1].get_text() == "level 0.75"

    sure, strong, weak = results.table("own_breakdown").to_dicts()
    assert (sure["size"], sure["outside"]) == (None, "beyond 400")
    assert [strong["size"], weak["size"]] == pytest.approx([70, 14], rel=0.25)
    assert strong["token_growth"] == pytest.approx(1, abs=0.05)
    assert met(results).filter(model="sure", size=400).height == 89
    assert met(results).filter(pl.col("size").is_between(8, 24), model="weak").height > 150

    assert "right" not in results.table("own_overall").columns
    verdict, low = findings(build_tables(results))[0], results.table("own_breakdown_ratios")
    assert verdict.verdict == CLEAR and f"{low['ratio_low'][0]:.2f}" in verdict.text
    with Run(results.folder) as run:
        assert [(arm["model"], arm["shown"]) for arm in run.status()["scores"]] == [
            ("sure", "beyond 400"),
            *((arm["model"], f"{arm['size']:.0f}") for arm in (strong, weak)),
        ]
    for name in ("own_breakdown", "own_breakdown_vs_cost"):
        assert results.figure(name).axes[0].get_xscale() == "log"

    assert met(workspace.run(content)).equals(met(results)) and len(server.requests) == 600
    other = workspace.run(search(workspace, server, ["weak"], sizes=[8, 12, 17]) | {"name": "b"})
    ranking = cs.compare(results, other)["own_run_ranking"]
    assert ranking["model"].to_list() == ["sure", "strong", "weak", "weak"]
    assert "right" not in ranking.columns


def test_kills_and_pilots_change_no_case(workspace, server):
    (folder := workspace.folder / "elsewhere").mkdir()
    whole = Workspace(folder).run(search(Workspace(folder), server, ["weak", "strong"], cases=90))
    content, server.latency = search(workspace, server, ["weak", "strong"], cases=90), 0.02
    assert not workspace.run(content, limit=8).complete
    before = server.served
    with workspace.start("run", workspace.write(content), "--no-report") as process:
        wait_until(lambda: server.served > before + 70)
        process.kill()
    resumed = workspace.run(content)
    assert resumed.complete and met(resumed).equals(met(whole))
    assert resumed.table("own_breakdown").equals(whole.table("own_breakdown"))


def test_failures_choose_nothing_and_their_repair_undoes_nothing(workspace, server):
    content = search(workspace, server, ["weak"], cases=70)
    assert met(workspace.run(content, offline=True)).height == 26  # the first stage, all failed
    server.respond = lambda r: Error(400, "Not this one.") if r.number == 5 else respond(r)
    first = met(workspace.run(content))
    assert (first.height, first["right"].null_count()) == (70, 1)
    repaired = workspace.run(content)
    assert repaired.complete and met(repaired).drop("right").equals(first.drop("right"))


def test_a_search_is_reproduced_with_the_sizes_that_it_chose(workspace, server):
    content = search(workspace, server, ["weak"], cases=70)
    # Without the four smallest sizes, the first choice is not the one that all replies would give.
    small = re.compile(r"size (6|8|12|17) ")
    server.respond = lambda r: Error(400, "No.") if small.search(r.prompt) else "Answer: 1"
    assert not workspace.run(content).complete
    server.respond = lambda r: f"Answer: {int(not small.search(r.prompt))}"
    first = workspace.run(content)
    assert first.complete
    assert command(workspace.folder, "bundle", "test", "--out", "study.zip").status == 0

    flags = ("--out", "again", "--no-report", "--run-code")
    ended = command(workspace.folder, "reproduce", "study.zip", *flags)
    assert ended.status == 0, ended
    again = cs.load(workspace.folder / "again" / "results" / "test")
    assert met(again).equals(met(first)) and len(met(first)) == 70


def test_more_cases_carry_on_and_a_new_level_leaves_no_stray_trial(workspace, server):
    workspace.run(search(workspace, server, ["weak"], cases=50))
    more = workspace.run(search(workspace, server, ["weak"], cases=80))
    assert more.complete and len(server.requests) == 80
    size = more.table("own_breakdown")["size"].item()
    strict = workspace.run(search(workspace, server, ["weak"], cases=80, level=0.95))
    assert strict.complete and met(strict).height == 80
    assert (strict.table("own_breakdown")["size"].item() or 0) < size


def test_the_finding_names_the_driver_and_its_smallest_case(workspace, server):
    content = search(workspace, server, ["shallow", "sure"], sizes=[5, 10, 20], cases=30)
    results = workspace.run(content)
    first = results.table("own_drivers").row(0, named=True)
    assert (first["model"], first["feature"]) == ("shallow", "depth")
    assert first["difference"] < -0.3 and first["p_holm"] < 0.001
    [trial] = [one.trial for one in findings(build_tables(results)) if one.trial is not None]
    shown = results.scan("own").filter(trial=trial).collect()
    assert shown.select("model", "size", "depth", "right").row(0) == ("shallow", 5, 3, 0)


@pytest.mark.parametrize(
    ("task", "size"), [("adjustment", 100), ("identification", 21), ("questions", 16)]
)
def test_large_cases_from_the_second_process_are_those_of_the_plan(workspace, server, task, size):
    server.respond = lambda _: "Answer: 0"
    table = {"strategies": ["simple"], "sizes": [size], "cases": 2, "reask": False}
    content = manifest(server.url) | {"adjustment": None} | {task: table}
    results = workspace.run(content)
    plan = command(workspace.folder, "plan", "test.toml", "--json").json
    assert results.complete and plan["cached"] == plan["calls"] == 2
    assert results.scan(task).filter(model="baseline").collect()["edges"].min() >= size / 2


@pytest.mark.parametrize(
    ("task", "size", "owner", "heavy"),
    [
        ("adjustment", 400, offload, "_exchange"),
        ("questions", 24, offload, "_exchange"),
        ("identification", 40, offload, "_exchange"),
        ("identification", 40, IdentificationCase, "answer"),
    ],
)
def test_a_call_goes_on_while_the_largest_case_is_drawn_or_graded(
    workspace, server, monkeypatch, task, size, owner, heavy
):
    """The heavy work lasts until a small case's second call, which a blocked run can't send."""
    events, small, begun, followed = [], [], threading.Event(), threading.Event()
    work = getattr(owner, heavy)

    def held(*arguments):
        if not begun.is_set() and (owner is offload or arguments[1] == "So.\nAnswer: 0"):
            events.append("work begins")
            begun.set()
            followed.wait(30)
            events.append("work ends")
        return work(*arguments)

    async def respond(request):
        if "size 5 depth" in request.prompt and not followed.is_set():
            small.append(request)
            if len(small) == 1:
                await asyncio.to_thread(begun.wait, 30)
            else:
                events.append("other call")
                followed.set()
        return "So.\nAnswer: 0"

    content = search(workspace, server, ["weak"], sizes=[5], cases=1, strategies=["self_critique"])
    content[task] = {"strategies": ["simple"], "sizes": [size], "cases": 2, "reask": False}
    server.respond = respond
    monkeypatch.setattr(owner, heavy, held)
    assert workspace.run(content).complete
    assert events == ["work begins", "other call", "work ends"]


def test_the_ladder_keeps_its_sizes_when_it_grows():
    assert Ladder(6, 50).sizes == [6, 8, 12, 17, 24, 34, 50]
    assert Ladder(6, 400).sizes[:6] == Ladder(6, 50).sizes[:6]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"sizes": {"from": 6}}, "sizes"),
        ({"sizes": {"from": 40, "to": 6}}, "`to`"),
        ({"sizes": {"from": 6, "to": 1200}}, "size 1200"),
        ({"cases": 10}, "`cases`"),
        ({"graphs": ["asia"]}, "`graphs`"),
        ({"stop": {"when": "precise", "half_width": 0.1}}, "`stop`"),
        ({"level": 75}, "level"),
    ],
)
def test_a_search_that_cannot_work_is_refused(workspace, server, settings, named):
    table = {"sizes": {"from": 6, "to": 24}, "cases": 40, "sampling": "hard", **settings}
    with pytest.raises(InputError, match=named):
        workspace.run(manifest(server.url, adjustment=table))
    assert not server.requests
