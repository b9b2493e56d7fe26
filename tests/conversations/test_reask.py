from dataclasses import replace

import pytest

from causalsweep.core.templates import shipped_templates
from causalsweep.report.findings import findings
from causalsweep.report.tables.build import build_tables
from causalsweep.strategies.wrappers import self_consistency
from tests.support.batch_sweeps import PRICE, assert_paid_once
from tests.support.commands import CANCER, by_models, command, knowing
from tests.support.engine_runs import statuses, trials
from tests.support.every_task import own_tasks, responder
from tests.support.provider_calls import APIS
from tests.support.server_script import Reply
from tests.support.sweeps import faultless, manifest

FOLLOW_UP = shipped_templates().render("reask")
MUMBLE = "Well, it depends.\nOn many things."


def mumbling(respond=faultless, when=lambda request: True):
    """Mumbles at first, and answers a follow-up as `respond` answers the question."""

    def reply(request):
        if request.prompt == FOLLOW_UP:
            return respond(replace(request, prompt=request.messages[-3]["content"]))
        return MUMBLE if when(request) else respond(request)

    return reply


def reasking(server, *strategies, cases=1, **model):
    table = {"strategies": strategies, "cases": cases}
    return manifest(server.url, adjustment=table, model={"price": PRICE, **model})


def test_scores_are_given_with_and_without_the_follow_up(workspace, server):
    server.respond = mumbling(when=lambda request: request.number % 2)
    without = manifest(server.url, adjustment={"reask": False})
    assert statuses(workspace.run(without)) == {"ok": 3, "unparsed": 3}
    results = workspace.run(reasking(server, "simple", cases=6))
    rows = trials(results)
    assert server.served == results.calls.height == 9
    assert results.calls["step"].to_list().count("reask") == rows["reasks"].sum() == 3
    assert rows["exact"].all()
    assert rows["exact_without_reask"].to_list() == (rows["reasks"] == 0).to_list()
    assert [m["content"] for m in server.requests[-1].messages[1:]] == [MUMBLE, FOLLOW_UP]

    tables = build_tables(results)
    (row,) = tables["adjustment_reask"].frame.to_dicts()
    assert (row["f1"], row["f1_without_reask"], row["unparsed_first_share"]) == (1, 0.5, 0.5)
    said = " ".join(map(str, findings(tables)))
    assert "in 50% of its trials: its valid is 1.00 with them and 0.50 without" in said
    shown = command(workspace.folder, "show", "test", rows.filter(reasks=1)["trial"][0]).out
    assert f"--- Prompt (reask) ---\n{FOLLOW_UP}" in shown


@pytest.mark.parametrize("second", [MUMBLE, Reply("A", "truncated"), Reply(None, "refused")])
def test_there_is_only_one_follow_up(workspace, server, second):
    server.respond = lambda request: second if request.number else MUMBLE
    assert statuses(workspace.run(reasking(server, "simple"))) == {"unparsed": 1}
    assert server.served == 2
    assert_paid_once(workspace)


def test_a_reply_that_is_cut_off_refused_or_wrong_gets_none(workspace, server):
    replies = [Reply("A", "truncated"), Reply("No.", "refused"), "Answer: ['nobody']"]
    server.respond = lambda request: replies[request.number]
    assert trials(workspace.run(reasking(server, "simple", cases=3)))["reasks"].sum() == 0
    assert server.served == 3


@pytest.mark.parametrize("first", ["One can see that\nthe usual set will do.", ""])
def test_a_model_that_is_always_right_in_prose_scores_1(workspace, server, first):
    server.respond = lambda request: mumbling()(request).replace(MUMBLE, first)
    rows = trials(workspace.run(manifest(server.url)))
    assert rows["valid", "reasks"].unique().rows() == [(True, 1)]
    assert all(message["content"] for message in server.requests[-1].messages)


async def experimenting(case, ask):
    done = []

    def experiment(dose: int):
        done.append(dose)
        return f"effect {dose}"

    reply = await ask(case.render("adjustment/simple"), tools=[experiment])
    ask.note(experiments=len(done))
    return reply


def notes_of(workspace, results):
    shown = command(workspace.folder, "show", "test", trials(results)["trial"][0], "--json")
    return shown.json["outcome"]["notes"]


@pytest.mark.parametrize("api", APIS)
def test_a_follow_up_keeps_the_tool_results_and_the_notes(workspace, server, own, api):
    def respond(request):
        if request.number < 3:
            return Reply(None, calls=[("experiment", {"dose": request.number})])
        return MUMBLE if request.number == 3 else "Answer: []"

    server.respond = respond
    results = workspace.run(own(experimenting, provider={"api": api}))
    assert results.calls["step"].to_list() == ["answer", "tools_1", "tools_2", "tools_3", "reask"]
    assert trials(results)["status", "reasks"].rows() == [("ok", 1)]
    follow_up, effects = server.requests[-1], ["effect 0", "effect 1", "effect 2"]
    assert list(follow_up.tool_results) == effects
    assert follow_up.body["tool_choice"] in ("none", {"type": "none"})
    notes = notes_of(workspace, results)
    assert (notes["experiments"], [row["result"] for row in notes["transcript"]]) == (3, effects)
    assert_paid_once(workspace)


def test_a_vote_keeps_the_notes_of_a_winning_sample(workspace, server, own):
    async def noting(case, ask):
        ask.note(said=(reply := await ask("Go")))
        return reply

    async def voting(case, ask):
        async def in_turn(work, items):
            return [await work(item) for item in items]

        ask.each = in_turn
        return await self_consistency(case, ask, base=noting, samples=3)

    server.respond = lambda request: "Answer: []" if request.number else "Answer: [X1]"
    notes = notes_of(workspace, workspace.run(own(voting, model={"temperature": 1})))
    assert (notes["said"], notes["agreement"]) == ("Answer: []", 2 / 3)


def test_each_step_of_a_chain_gets_its_own(workspace, server):
    server.respond = mumbling()
    results = workspace.run(reasking(server, "multi_step"))
    steps = ["sets", "sets/reask", "forbidden", "forbidden/reask", "final", "final/reask"]
    assert results.calls["step"].to_list() == steps
    (row,) = trials(results).to_dicts()
    assert (row["exact"], row["reasks"], row["status_without_reask"]) == (True, 3, "unparsed")


def test_each_sample_of_a_vote_gets_its_own(workspace, server):
    wrong = "Answer: ['nobody']"
    server.respond = lambda request: mumbling()(request) if request.number else wrong
    vote = {"name": "self_consistency", "samples": 3, "base": "simple"}
    (row,) = trials(workspace.run(reasking(server, vote, temperature=1))).to_dicts()
    assert (row["reasks"], row["exact"], server.served) == (2, True, 5)
    assert (row["status_without_reask"], row["exact_without_reask"]) == ("ok", False)


def test_only_the_last_reply_of_a_critique_gets_one(workspace, server):
    server.respond = mumbling()
    results = workspace.run(reasking(server, "self_critique"))
    assert results.calls["step"].to_list() == ["draft", "critique", "revise", "revise/reask"]
    assert trials(results)["exact"].all()


def test_each_lost_call_of_discovery_gets_its_own(workspace, server):
    server.respond = mumbling(knowing(), when=lambda request: request.number < 5)
    table = CANCER | {"strategies": ["by_source"]}
    results = workspace.run(manifest(server.url, discovery=table) | {"adjustment": None})
    (row,) = by_models(results.discovery).to_dicts()
    assert (row["reasks"], server.served, row["f1"]) == (5, 15, 1)
    assert row["f1_without_reask"] != 1


def test_a_users_task_takes_it_too(workspace, server):
    server.respond = mumbling(responder())
    table = own_tasks(workspace.folder)["chains"] | {"strategies": ["cot"]}
    content = manifest(server.url, tasks={"chains": table | {"cases": 1}}) | {"adjustment": None}
    rows = by_models(workspace.run(content).chains)
    assert rows.select("status", "reasks", "miss_without_reask").rows() == [("ok", 1, None)] * 2


def test_plan_allows_for_it(workspace, server):
    workspace.write(reasking(server, "multi_step"))
    (plan,) = command(workspace.folder, "plan", "test.toml", "--json").json["models"]
    assert (plan["calls"], plan["most_calls"]) == (3, 6)


def test_a_pilot_measures_the_follow_ups_too(workspace, server):
    server.respond = lambda request: Reply(mumbling()(request), output_tokens=100)
    workspace.run(reasking(server, "simple", cases=20), limit=10)
    (plan,) = command(workspace.folder, "plan", "test.toml", "--json").json["models"]
    low, high = plan["output_tokens"]
    assert low < 10 * 2 * 100 < high
