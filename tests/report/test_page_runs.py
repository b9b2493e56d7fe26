"""The page of runs that each test makes for itself: going on, long, or without an answer."""

import asyncio
import json
import re
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

import causalsweep as cs
from causalsweep.core.text import dollars
from causalsweep.report.findings import CLEAR, TIE
from causalsweep.report.html.page import grid
from causalsweep.report.tables.build import build_tables
from tests.discovery.test_unknown_graphs import believing
from tests.support import commands
from tests.support.commands import CANCER, knowing
from tests.support.every_task import TABLES, responder
from tests.support.identification_solver import is_identification
from tests.support.pages import HURRIED, NARROW, WIDE, column, expect_open, opened, viewing, visit
from tests.support.server_script import Error, Reply
from tests.support.sweeps import faultless, manifest, wait_until

pytestmark = pytest.mark.slow


def command(*given):
    """In another thread, since the browser has an event loop in this one."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(commands.command, *given).result()


def test_a_running_sweep_updates_by_itself(browser, workspace, server, no_figures):
    may_end = threading.Event()

    async def respond(request):
        if request.number == 0:
            return Error(429, "Slow down.", headers={"retry-after": "0"})
        if request.number == 1:
            return Error(400, "Not welcome.")
        while request.number > 3 and not may_end.is_set():
            await asyncio.sleep(0.02)
        return faultless(request)

    server.respond = respond
    content = manifest(server.url, model={"price": {"input": 10, "output": 20}})
    sweep = threading.Thread(target=lambda: workspace.run(content, report=True))
    with viewing(workspace.folder / "results") as root, opened(browser, root, root) as page:
        expect(page.locator("h1")).to_contain_text("0 runs")
        page.add_init_script(HURRIED)
        page.reload()
        sweep.start()
        try:
            page.locator(".card", has_text="running").get_by_role("link").click()
            expect(page.locator(".totals")).to_contain_text(
                re.compile(r"2 of 6.*\$0\.0.*Time left")
            )
            expect(column(page.locator("#table-progress"), "throttled")).to_have_text("1")
            expect(page.locator("#errors")).to_contain_text("1 × HTTP 400: Not welcome.")
            expect(column(page.locator(".ranking"), "valid")).to_have_text("1.00")
        finally:
            may_end.set()
            sweep.join()
        expect(page.locator("#verdicts")).to_contain_text(re.compile("m with simple.* 1.00"))
        expect(page.locator(".totals")).to_contain_text("5 of 6")


def test_a_follow_up_is_shown_as_a_conversation(browser, workspace, server, no_figures):
    server.respond = lambda request: Reply("Hmm.", reasoning="Musing.")
    content = manifest(server.url, adjustment={"cases": 1, "reask": True})
    results = workspace.run(content, report=True)
    with opened(browser, (results.folder / "report.html").as_uri()) as page:
        assert "no interval" in page.inner_text("#warnings")
        visit(page, "trials")
        expect(page.locator(".trial summary")).to_have_text(["Call 1: answer", "Call 2: reask"])
        turn = ["Prompt", "Reasoning", "Reply"]
        expect(page.locator(".trial h4")).to_have_text([*turn, "Sent again", *turn])


@pytest.mark.parametrize(
    ("budget", "trials"), [(1, "1 matching trial."), (0, "0 matching trials.")]
)
def test_a_run_with_no_answer(browser, workspace, server, no_figures, budget, trials):
    server.respond = lambda _: Error(400, "Not welcome.")
    model = {"price": {"input": 1, "output": 2}, "max_tokens": 100}
    content = manifest(server.url, model=model, adjustment={"cases": 1}, budget_usd=budget)
    results = workspace.run(content, report=True)
    with opened(browser, (results.folder / "report.html").as_uri()) as page:
        assert "No trial has an answer" in page.inner_text("main")
        assert "partial" in page.inner_text("#warnings")
        visit(page, "trials")
        expect(page.locator("#matches")).to_have_text(trials)


def test_the_keyboard_goes_past_the_end_of_a_list_and_on_to_the_trial(browser, workspace, server):
    server.respond = faultless
    folder = workspace.run(manifest(server.url, adjustment={"cases": 102})).folder
    with (
        viewing(folder.parent) as root,
        opened(browser, f"{root}runs/test/#trials?trial=99", root) as page,
    ):
        expect(page.locator("#trials a")).to_have_count(100)
        page.keyboard.press("j")
        expect_open(page, 100)
        page.keyboard.press("Tab")
        expect(page.locator("#beside")).to_be_focused()
        page.reload()
        expect(page.locator("#trials [aria-current]")).to_contain_text("#100 ")
        page.keyboard.press("k")
        expect_open(page, 99)
        expect(page.locator("#trials [aria-current]")).to_be_in_viewport()
        page.set_viewport_size(NARROW)
        visit(page, "trials", text="node", trial=101)
        expect_open(page, 101)
        expect(page.locator("#trials a")).to_have_count(102)
        page.get_by_text("← The list").click()
        expect(page.locator("#trials a")).to_have_count(102)
        visit(page, "overview")
        assert_uncut(column(page.locator(".ranking"), "n").first, "102")


def assert_uncut(cell, text):
    expect(cell).to_have_text(text)
    cell.evaluate("(cell) => scrollTo(0, scrollY + cell.getBoundingClientRect().top - 200)")
    expect(cell).to_be_in_viewport(ratio=1)


def test_shuffled_copies_differ_and_a_lost_cache_is_named(browser, workspace, server, no_figures):
    content = manifest(server.url, adjustment={"cases": 1, "shuffles": 3})
    folder = workspace.run(content).folder
    shutil.rmtree(workspace.folder / "cache")
    assert command(workspace.folder, "report", "test").status == 0
    with viewing(folder.parent) as root:
        for url, own in (f"{root}runs/test/", root), ((folder / "report.html").as_uri(), None):
            with opened(browser, url, own) as page:
                for size in WIDE, NARROW:
                    page.set_viewport_size(size)
                    visit(page, "trials", trial=0)
                    others = page.locator("#beside option[value]:not([value=''])")
                    expect(others).to_contain_text(["shuffle 1", "shuffle 2"])
                    visit(page, "trials", text="node")
                    expect(page.locator("#matches")).to_contain_text("Nothing could be searched")


def test_a_run_that_fails_is_killed_and_is_resumed(browser, workspace, server, monkeypatch):
    """Two trials are answered. The third stays in flight, and the rest meet the provider's mood."""
    mood, turns = {"is": Error(503, "Overloaded.")}, {}

    async def respond(request):
        turn = turns.setdefault(request.prompt, len(turns))
        while turn == 2 and mood["is"]:
            await asyncio.sleep(0.02)
        return mood["is"] if turn > 2 and mood["is"] else faultless(request)

    def status():
        return command(workspace.folder, "status", "test", "--json").json

    def expect_said(*texts):
        for size in WIDE, NARROW:
            page.set_viewport_size(size)
            for text in (*texts, "causalsweep run test.toml"):
                expect(page.locator("#stopped")).to_contain_text(text)
            expect(page.locator("#stopped")).to_be_in_viewport(ratio=1)

    def picture(chart):  # as wide as the run has trials
        svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="{done}" height="1"/>'
        return {"svg": svg.encode(), "pdf": b"", "png": b""}

    def expect_picture():
        page.wait_for_function(f"() => document.images[0]?.naturalWidth === {done}")

    monkeypatch.setattr("causalsweep.report.figures.images.images", picture)
    monkeypatch.chdir(workspace.folder)
    server.respond = respond
    model = {"price": {"input": 10, "output": 20}, "max_tokens": 1000}
    content = manifest(server.url, model=model, adjustment={"cases": 12})
    with (
        workspace.start("run", workspace.write(content), "--no-report") as process,
        ExitStack() as stack,
    ):
        stack.callback(mood.update, {"is": None})
        stack.callback(process.kill)
        root = stack.enter_context(viewing(workspace.folder / "results"))
        wait_until(lambda: len(turns) > 3 and status()["troubles"])
        page = stack.enter_context(opened(browser, f"{root}runs/test/", root))
        page.add_init_script(HURRIED)
        page.reload()
        expect_said("503", "Overloaded")
        expect(page.locator(".totals")).to_contain_text("Time leftunknown")
        assert (status()["seconds_left"], status()["command"]) == (
            None,
            "causalsweep run test.toml",
        )
        assert "Overloaded" in command(workspace.folder, "status", "test").out

        mood["is"] = Error(401, "Wrong key.")
        expect_said("401", "Wrong key")
        process.kill()
        expect_said("killed")
        assert status()["maybe_billed_usd"] > 0
        expect(page.locator(".totals")).to_contain_text(dollars(status()["maybe_billed_usd"]))
        done = 2
        assert command(workspace.folder, "report", "test").status == 0
        expect_picture()

        mood["is"], done = None, 12
        workspace.run(content, report=True)
        expect(page.locator(".totals")).to_contain_text("12 of 12")
        expect_picture()
        expect(page.locator("#stopped")).to_be_empty()


def test_the_list_of_runs_says_that_a_budget_is_spent(browser, workspace, server):
    model = {"price": {"input": 1, "output": 2}, "max_tokens": 100}
    folder = workspace.run(manifest(server.url, model=model, budget_usd=0)).folder
    with viewing(folder.parent) as root, opened(browser, root, root) as page:
        expect(page.locator(".stopped")).to_contain_text(re.compile("budget.*run .*test.toml"))


def test_every_header_of_a_built_in_task_has_a_meaning(workspace, server):
    right = responder()
    server.respond = lambda sent: "Answer: 1" if is_identification(sent.prompt) else right(sent)
    tables = build_tables(workspace.run(manifest(server.url, **TABLES)))
    assert {"identification_faults", "questions_mistakes", "discovery_calibration"} <= {*tables}
    for table in tables.values():
        shown = grid(table, ())
        assert [one["title"] for one in shown["columns"] if not one["meaning"]] == [], table.name


def test_a_ranking_has_its_rivals_and_its_warnings(browser, workspace, server, no_figures):
    right = knowing()
    server.respond = lambda sent: right(sent) if sent.number else Error(400, "Not welcome.")
    content = manifest(server.url, discovery={**CANCER, "baselines": ["pc", "ges"]})
    results = workspace.run(content, report=True)
    with opened(browser, (results.folder / "report.html").as_uri()) as page:
        table = page.locator("#table-discovery_ranking")
        assert {"pc", "ges"} <= {*column(table, "strategy").all_text_contents()}
        expect(page.locator("#warnings")).to_contain_text("fewer than 5 graphs")


def test_a_lead_a_tie_and_a_partial_sum_look_so(browser, workspace, server, no_figures):
    """Only `a` is right on adjustment, and both are on questions. `b`'s cost is unknown."""
    right = responder()

    def respond(sent):
        is_b = sent.body["model"] == "b"
        wrong = is_b and "djustment" in sent.prompt
        return Reply("Answer: []" if wrong else right(sent), send_usage=not is_b)

    server.respond = respond
    hard = {"sampling": "hard", "sizes": [12], "cases": 20}
    content = manifest(server.url, adjustment=hard, questions=TABLES["questions"])
    priced = {"price": {"input": 1, "output": 2}, "max_tokens": 1000}
    content["models"] = [{"provider": "lab", "id": name, **priced} for name in "ab"]
    with ThreadPoolExecutor(1) as thread:
        folder = thread.submit(workspace.run, content, report=True).result().folder
    with opened(browser, (folder / "report.html").as_uri()) as page:
        for size in WIDE, NARROW:
            page.set_viewport_size(size)
            expect(page.locator("#verdicts .verdict")).to_have_text([CLEAR, TIE])
            expect(page.locator(".totals")).to_contain_text("at least $")
            expect(page.locator("tr.clear")).to_have_count(1)
            expect(page.locator("#table-questions_ranking tr.first")).to_have_count(2)
            assert_uncut(column(page.locator(".ranking").first, "$ per 1,000 trials").nth(1), "–")


def test_a_consensus_is_readable_and_can_be_copied(browser, workspace, server, tmp_path):
    names = [
        f"Concentration of the marker at visit {i}, fasting, in mmol per litre" for i in range(12)
    ]
    edges = [(names[0], names[1]), *((name, end) for name in names[2:8] for end in names[:2])]
    (workspace.folder / "v.json").write_text(json.dumps(names))
    graph = {"name": "g", "variables": "v.json", "treatment": names[0], "outcome": names[1]}
    results = workspace.run(believing(server, {"m": edges}, graphs=[graph]), report=True)
    (axes,) = results.figure("discovery_consensus_graph").axes
    assert len({text.get_text() for text in axes.texts}) == 12
    assert sorted(Counter(box.get_facecolor() for box in axes.patches).values()) == [1, 1, 4, 6]
    with opened(browser, (results.folder / "report.html").as_uri()) as page:
        page.get_by_text("as dagitty text").click()
        for size in WIDE, NARROW:
            page.set_viewport_size(size)
            (tmp_path / "copied.dagitty").write_text(page.inner_text(".copied"))
            assert set(cs.read_graph(tmp_path / "copied.dagitty").edges) == set(edges)
            assert page.evaluate("document.documentElement.scrollWidth") == size["width"]
        visit(page, "task/discovery")
        assert all(
            name in page.inner_text("#table-discovery_adjustment_sets") for name in names[:8]
        )


def test_the_trials_come_back_when_the_server_does(browser, workspace, server, no_figures):
    server.respond = faultless
    folder = workspace.run(manifest(server.url), report=True).folder
    with viewing(folder.parent) as root, browser.new_page() as page:
        page.add_init_script(HURRIED)
        page.goto(f"{root}runs/test/#trials")
        expect_open(page, 0)
        page.route("**/api/**", lambda route: route.abort())
        visit(page, "trials", {"status": "ok"}, trial=3)
        expect(page.locator("#trial")).to_contain_text("does not answer")
        page.unroute("**/api/**")
        expect(page.locator("#matches")).to_have_text("6 matching trials.")
        expect_open(page, 3)
