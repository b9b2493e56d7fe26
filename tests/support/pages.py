"""A browser, the server of `view`, and a run with every kind of trial, to test the page with."""

import asyncio
import os
import re
import shutil
import threading
from collections import Counter
from contextlib import AsyncExitStack, contextmanager
from random import Random
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from causalsweep.view.server import serving
from tests.support.commands import knowing
from tests.support.every_task import own_tasks, responder
from tests.support.server import ModelServer
from tests.support.server_script import Error, Reply
from tests.support.simulated import Simulated, _blurred, _spoilt
from tests.support.sweeps import Workspace, manifest

MARKED_NAME = '<img src=x onerror="document.title=1"> $a$'
MARKUP = "</script><!--<script>document.title=1</script><b id=bold>&amp;</b><data/>"
LARGE_GRAPH = "alarm"
LONG_REPLY = "Let me think. " * 5000
WIDE, NARROW = {"width": 1366, "height": 768}, {"width": 360, "height": 740}

_QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=30_000)


# The page then asks for news five times a second.
HURRIED = "{ const wait = setTimeout; setTimeout = (then, ms) => wait(then, Math.min(ms, 200)); }"


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if program is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("needs `chromium` on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET_BROWSER)


@contextmanager
def opened(browser, url, own=None):
    """The page, which must log no error and ask for nothing but what starts with `own`."""
    trouble, allowed = [], (own or url, "blob:")
    with browser.new_context(offline=own is None, viewport=WIDE) as context:
        page = context.new_page()
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", lambda sent: sent.url.startswith(allowed) or trouble.append(sent.url))
        page.goto(url)
        page.wait_for_selector("nav")
        yield page
    assert trouble == []


@contextmanager
def viewing(results):
    """The address of a server in a thread of its own."""
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def done(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result()

    try:
        yield done(stack.enter_async_context(serving(results, 0)))
    finally:
        done(stack.aclose())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def visit(page, part, filters=None, **state):
    query = urlencode({f"is.{name}": value for name, value in (filters or {}).items()} | state)
    page.evaluate("to => { location.hash = to }", f"#{part}{'?' * bool(query)}{query}")
    expect(page.locator("nav [aria-current]")).to_have_attribute("href", f"#{part}")


def expect_listed(page, numbers):
    patterns = [re.compile(rf"#{number} ") for number in numbers]
    expect(page.locator("#trials small")).to_have_text(patterns)


def expect_open(page, *numbers):
    patterns = [re.compile(f"^Trial {number} ") for number in numbers]
    expect(page.locator(".trial h3 + .note")).to_have_text(patterns)


def column(table, title):
    place = table.locator("th").all_text_contents().index(title)
    return table.locator(f"td:nth-child({place + 1})")


def varied_run(folder):
    """`faultless` is always right. The other model writes markup, and goes wrong every way."""
    right, on_graph, asked = responder(), knowing(LARGE_GRAPH), Counter()
    mishaps = [
        Error(400, f"Not welcome: {MARKUP}"),
        Reply(None, "refused"),
        Reply("A", "truncated"),
    ]

    def respond(request):
        is_graph = "HYPOVOLEMIA" in request.prompt.upper()
        text = (on_graph if is_graph else right)(request)
        if request.body["model"] == "faultless":
            return text
        if is_graph:
            return _blurred(text, Simulated("", errs=0.03), Random(request.prompt))
        if "djustment" not in request.prompt:
            return f"{MARKUP}\n{text}"
        turn = asked.setdefault(request.prompt, len(asked))
        if turn < len(mishaps):
            return mishaps[turn]
        return f"{MARKUP}\n{LONG_REPLY}\n{_spoilt(text) if turn % 2 else text}"

    with ModelServer(respond, record=False) as server:
        content = manifest(
            server.url,
            adjustment={
                "strategies": ["simple", "cot"],
                "sizes": [6, 8],
                "cases": 4,
                "headline": "f1",
            },
            discovery={"strategies": ["all_pairs"], "graphs": [LARGE_GRAPH]},
            tasks={"chains": own_tasks(folder)["chains"] | {"strategies": ["direct"], "cases": 2}},
        )
        model = {"provider": "lab", "price": {"input": 1, "output": 2}, "max_tokens": 100_000}
        content["models"] = [model | {"id": "faultless"}, model | {"id": "b", "name": MARKED_NAME}]
        results = Workspace(folder).run(content, report=True)
    (folder / "chains.py").write_text("raise SystemExit('this must not run')")
    return results
