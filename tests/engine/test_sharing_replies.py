"""Which calls get the same stored reply."""

import tomllib
from collections import Counter

import pytest

import causalsweep as cs
from tests.support.commands import command
from tests.support.engine_runs import statuses, trials
from tests.support.server_script import Reply
from tests.support.sweeps import faultless, manifest

TASK = """
import causalsweep as cs

class World:
    def __init__(self, secret):
        self.secret = secret

def series(settings, context):
    def draw(rng):
        return cs.TextCase("Guess.", "yes", fields={"world": World(rng.randrange(5))})

    yield context.cases(settings.cases, draw)

class Settings(cs.TaskSettings):
    cases: int = 2

async def guess(case, ask):
    return await ask(case.prompt)

async def guess_twice(case, ask):
    await ask(case.prompt)
    return await ask("Again.")

TASK = cs.Task(
    name="hidden",
    settings=Settings,
    series=series,
    score=lambda case, outcome, settings: {"right": outcome.answer == case.target},
    metrics=[cs.Metric("right", "right")],
    strategies={"guess": guess, "guess_twice": guess_twice},
)
"""


def thinks(tokens):
    """Needs that many tokens for every other prompt, and few for the rest."""
    order = {}

    def respond(request):
        if order.setdefault(request.prompt, len(order)) % 2 and request.max_tokens < tokens:
            return Reply("", "truncated", reasoning="Hm.", output_tokens=request.max_tokens)
        return faultless(request)

    return respond


@pytest.mark.parametrize("raised", [900, [200, 900], [50, 100, 900]], ids=str)
def test_raising_max_tokens_buys_only_the_replies_that_were_cut_off(workspace, server, raised):
    server.respond = thinks(500)
    before = workspace.run(manifest(server.url, model={"max_tokens": 100}))
    assert statuses(before) == {"ok": 3, "truncated": 3}
    content = manifest(server.url, model={"max_tokens": raised})
    assert statuses(workspace.run(content)) == {"ok": 6}
    assert len(set(server.prompts[6:])) == 3
    plan = cs.plan(workspace.write(content), cache=workspace.folder / "cache")
    assert plan["calls"] == plan["cached"]
    assert statuses(workspace.run({**content, "name": "b"}, offline=True)) == {"ok": 6}


def test_arms_that_vary_the_cap_are_sampled_apart(workspace, server):
    content = manifest(server.url, model={"vary": {"max_tokens": [100, 900]}})
    workspace.run(content, limit=1)
    workspace.run(content)
    assert Counter(request.max_tokens for request in server.requests) == {100: 6, 900: 6}


def test_the_starter_manifest_gives_a_reasoning_model_room(workspace, server):
    command(workspace.folder, "init")
    caps = tomllib.loads((workspace.folder / "pilot.toml").read_text())["models"][0]["max_tokens"]
    server.respond = thinks(20_000)
    assert trials(workspace.run(manifest(server.url, model={"max_tokens": caps})))["exact"].all()


def test_rows_with_one_prompt_share_a_reply_only_if_they_are_copies(workspace, server):
    (workspace.folder / "rows.csv").write_text("id,q,a\n1,Heads?,yes\n2,Heads?,no\n3,Heads?,yes\n")
    task = {"dataset": "rows.csv", "prompt": "{{ q }}", "target": "a", "strategies": ["direct"]}
    server.respond = lambda _: "Answer: yes"
    workspace.run({**manifest(server.url), "adjustment": None, "tasks": {"coin": task}})
    assert server.served == 2


def test_cases_with_hidden_state_are_sampled_apart_also_as_a_run_grows(workspace, server):
    (workspace.folder / "hidden.py").write_text(TASK)
    server.respond = lambda _: "Answer: yes"
    for cases in (2, 40, 60):
        task = {"task": "hidden.py:TASK", "strategies": ["guess", "guess_twice"], "cases": cases}
        workspace.run({**manifest(server.url), "adjustment": None, "tasks": {"hidden": task}})
    assert Counter(server.prompts) == {"Guess.": 5, "Again.": 5}  # one of each for each world
