import asyncio

import pytest

from causalsweep.task_api.catalog import built_in
from tests.support.commands import command
from tests.support.engine_runs import statuses, trials
from tests.support.every_task import responder
from tests.support.manual import write_files
from tests.support.provider_calls import APIS
from tests.support.server_script import Error, Reply
from tests.support.sweeps import manifest

DELIVERIES = [{}, {"stream": True}, {"batch": True, "batch_poll_s": 0.01}]


def system_of(request):
    given = [m["content"] for m in request.messages if m["role"] == "system"]
    return request.body.get("system") or request.body.get("instructions") or "".join(given)


def texts(request):
    return [m["content"] for m in request.messages if m["role"] != "system"]


async def dialogue(case, ask):
    chat = ask.conversation()
    await chat("first")
    await chat("second", step="next")
    await chat("third", step="last")


@pytest.mark.parametrize("api", APIS)
def test_a_conversation_is_cached_turn_by_turn_however_it_is_delivered(workspace, server, own, api):
    for turns, delivery in enumerate(DELIVERIES, 1):
        server.respond = lambda r, n=turns: (
            f"re {r.prompt}" if len(texts(r)) < 2 * n else Error(400)
        )
        content = own(dialogue, model={"system": "S"}, provider={"api": api, **delivery})
        results = workspace.run(content)
    assert statuses(results) == {"ok": 1}
    assert [r.prompt for r in server.requests] == ["first", "second", "second", "third", "third"]
    last = server.requests[-1]
    assert (last.batched, system_of(last)) == (True, "S")
    assert texts(last) == ["first", "re first", "second", "re second", "third"]
    assert results.calls["prompt_characters"].to_list() == [6, 20, 34]


def test_a_calls_system_prompt_replaces_the_models(workspace, server, own):
    async def four(case, ask):
        await ask("a")
        await ask("b", system="Own")
        await ask("c", system="")
        await ask([{"role": "system", "content": "Listed"}, {"role": "user", "content": "d"}])

    server.respond = lambda _: "Yes"
    workspace.run(own(four, model={"system": "S"}))
    assert list(map(system_of, server.requests)) == ["S", "Own", "", "Listed"]


def test_an_empty_system_prompt_in_vary_shares_the_replies_of_none(workspace, server):
    workspace.run(manifest(server.url))
    results = workspace.run(manifest(server.url, model={"vary": {"system": ["", "Be careful."]}}))
    assert list(map(system_of, server.requests)) == [""] * 6 + ["Be careful."] * 6
    assert set(trials(results)["system"]) == {"", "Be careful."}
    workspace.run(manifest(server.url, model={"system": "A"}))
    workspace.run(manifest(server.url, model={"system": "B"}))
    assert server.served == 24


async def at_once(ask):
    chat = ask.conversation()
    first = asyncio.ensure_future(chat("a"))
    await asyncio.sleep(0)
    try:
        await chat("b")
    finally:
        await first


@pytest.mark.parametrize(
    ("misuse", "said"),
    [
        (lambda ask: ask([]), "must end with one whose role is user"),
        (lambda ask: ask([{"role": "robot", "content": "x"}]), "a message looks like"),
        (lambda ask: ask([{"role": "system", "content": "x"}], system="y"), "one system prompt"),
        (lambda ask: ask(7), "prompt as a string"),
        (at_once, "one turn at a time"),
    ],
)
def test_a_misuse_fails_its_trial_and_says_why(workspace, server, own, misuse, said):
    async def strategy(case, ask):
        await misuse(ask)

    server.respond = lambda _: "Yes"
    assert said in trials(workspace.run(own(strategy)))["error"][0]


@pytest.mark.parametrize("name", ["self_consistency", "self_critique", "plan_and_solve", "debate"])
def test_the_shared_strategies_pass_turns_and_tools_through(workspace, server, own, name):
    def double(n: int):
        return 2 * n

    async def primed(case, ask):
        shots = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
        await ask([*shots, {"role": "user", "content": "Next"}], system="S", tools=[double])

    server.respond = lambda _: "Yes"
    content = own(primed, model={"temperature": 1})
    content["adjustment"]["strategies"] = [{"name": name, "base": "own"}]
    assert statuses(workspace.run(content)) == {"ok": 1}
    assert len(server.requests) > 1
    for request in server.requests:
        assert (system_of(request), texts(request)[:2]) == ("S", ["Q", "A"])
        assert request.prompt.startswith("Next") and request.body["tools"]


def test_the_budget_reserves_for_the_system_prompt_and_earlier_turns(workspace, server, own):
    server.respond = lambda _: Reply("x" * 30_000, output_tokens=10)
    workspace.run(own(dialogue, model={"system": "s" * 30_000}, budget_usd=0.25))
    assert server.served == 0
    workspace.run(own(dialogue, budget_usd=0.25))
    assert server.served == 1


def test_show_gives_each_turn_once(workspace, server, own):
    server.respond = lambda request: f"re {request.prompt}"
    workspace.run(own(dialogue, model={"system": "Be careful."}))
    shown = command(workspace.folder, "show", "test", 0).out
    assert shown.count("Be careful.") == shown.count("re first") == 1
    assert "As above: system prompt, prompt, earlier reply." in shown
    planned = command(workspace.folder, "show", "test.toml").out
    assert "[System prompt]\nBe careful." in planned
    assert "[Earlier reply]\nre second\n\n[Prompt]\nthird" in planned


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("adjustment", "multi_step"),
        ("adjustment", "multi_step_fine"),
        ("identification", "multi_step"),
        ("questions", "multi_step"),
    ],
)
def test_a_chain_sends_the_same_prompts_as_one_dialogue(workspace, server, task, name):
    server.respond = responder()
    sent = []
    for conversation in (False, True):
        strategies = [{"name": name, "conversation": conversation}]
        table = {"strategies": strategies, "sizes": [6], "cases": 1}
        workspace.run(manifest(server.url) | {"adjustment": None, task: table})
        sent = sent or server.prompts
    assert server.served == 2 * len(sent) - 1 > 1
    assert texts(server.requests[-1])[::2] == sent


def test_the_manuals_example_runs(workspace, server):
    def respond(request):
        if request.body.get("tools") and not request.tool_results:
            name = request.body["tools"][0]["function"]["name"]
            return Reply(None, calls=[(name, {"node": "X0"})])
        assert not any(result.startswith("Error") for result in request.tool_results)
        return built_in("adjustment").placeholder

    server.respond = respond
    write_files("strategies.md", workspace.folder, server.url)
    assert command(workspace.folder, "run", "talk.toml", "--no-report").status == 0
    assert statuses(workspace.load("talk")) == {"ok": 24}
