"""Runs that share a cache and overlap in time."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import causalsweep as cs
from tests.support.engine_runs import Held, trials
from tests.support.server_script import HALF_BODY, RESET, Error, Reply
from tests.support.sweeps import Workspace, faultless, manifest, wait_until

# A call costs half a cent, and its worst case is eight cents.
MODEL = {"max_tokens": 8192, "price": {"input": 0, "output": 10}}


def start(stack, workspace, content):
    file = workspace.write(content, f"{content['name']}.toml")
    process = stack.enter_context(workspace.start("run", file, "--no-report"))
    stack.callback(process.kill)
    return process


def has_begun(workspace, name):
    log = workspace.folder / "results" / name / "run.log"
    return log.exists() and "starts" in log.read_text()


@pytest.mark.parametrize("provider", [{}, {"batch": True, "batch_poll_s": 0.05}], ids=str)
def test_runs_that_overlap_pay_for_each_call_once(workspace, server, provider):
    server.respond = held = Held()
    content = manifest(server.url, provider=provider, model=MODEL, adjustment={"cases": 80})
    with ExitStack() as stack:
        runs = [start(stack, workspace, content | {"name": name}) for name in "ab"]
        wait_until(lambda: has_begun(workspace, "a") and has_begun(workspace, "b"))
        time.sleep(0.5)
        held.released = True
        assert [run.wait(120) for run in runs] == [0, 0]
    assert server.served == len(set(server.prompts))
    spent = [workspace.load(name).provenance for name in "ab"]
    assert sum(one["spent_usd"] for one in spent) == pytest.approx(
        spent[0]["cost_to_reproduce_usd"]
    )


def test_a_soak_of_kills_faults_bad_prompts_and_overlap_keeps_the_cap_and_the_scores(
    workspace, server, impatient
):
    draw, billed = random.Random(0), Counter()

    def answer(request):
        own = random.Random(request.prompt)
        if own.random() < 0.04:
            return Error(400 if request.body["model"] == "clean" else 500)
        text = faultless(request) if own.random() < 0.7 else "Answer: []"
        return Reply(text, output_tokens=500)

    def unkind(request):
        outcome = answer(request)
        if draw.random() < 0.2:
            outcome = draw.choice([Error(500), Error(429), Error(504), RESET, HALF_BODY])
        if getattr(outcome, "status", 504) == 504:
            billed[request.path] += 0.005
        return outcome

    def content(name, cases, model="m"):
        made = manifest(server.url, model=MODEL | {"id": model}, adjustment={"cases": cases})
        made["providers"]["lab"]["max_attempts"] = 3
        return made | {"name": name, "budget_usd": 1.0}

    server.respond, server.latency, finished = unkind, 0.02, [0]
    for cases, requests in (50, 25), (100, 50):
        with ExitStack() as stack:
            enough = server.served + requests
            for name in "ab":
                start(stack, workspace, content(name, cases))
            wait_until(lambda enough=enough: server.served >= enough)
        if has_begun(workspace, "a"):
            finished.append(workspace.load("a").provenance["trials"]["done"])
    with ThreadPoolExecutor(2) as threads:  # in this process, whose waits are short
        files = [workspace.write(content(name, 100), f"{name}.toml") for name in "ab"]
        folders = {name: workspace.folder / name for name in ("results", "cache")}
        list(threads.map(lambda file: cs.run(file, report=False, **folders), files))
    server.respond = answer
    soaked = cs.run(files[0], report=False, **folders)
    finished.append(soaked.provenance["trials"]["done"])
    (folder := workspace.folder / "clean").mkdir()
    clean = Workspace(folder).run(content("a", 100, "clean"))

    assert finished == sorted(finished)
    counted = [workspace.load(name).provenance for name in "ab"]
    used = [one["spent_usd"] + one["maybe_billed_usd"] for one in counted]
    assert max(used) <= 1.0 and sum(billed.values()) <= sum(used)
    columns = ("case", "status", "valid", "f1")
    assert trials(soaked).select(columns).equals(trials(clean).select(columns))
    assert 0 < soaked.provenance["trials"]["failed"] < 10
