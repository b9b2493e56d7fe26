import hashlib
from itertools import combinations, permutations
from random import Random
from typing import Literal

import networkx as nx
import orjson
import pytest

import causalsweep as cs
from causalsweep.engine.calls.toolbox import Toolbox
from causalsweep.graphs.algorithms.dag import random_dag
from causalsweep.strategies.wrappers import GraphTools
from tests.support.batch_sweeps import PRICE, assert_paid_once
from tests.support.commands import CANCER, command
from tests.support.engine_runs import RUN, statuses, trials
from tests.support.provider_calls import APIS
from tests.support.server_script import STALL, Reply
from tests.support.sweeps import faultless, manifest, wait_until

WITH_TOOLS = {"strategies": ["with_tools"], "cases": 1}


def divide(top: float, bottom: float = 1):
    """Divides."""
    if not bottom:
        raise cs.ToolError("bottom is zero")
    return top / bottom


async def letters(case: Literal["upper", "lower"]):
    return set("cab".upper() if case == "upper" else "cab")


async def calculating(case, ask):
    ask.note(said=await ask("Go", tools=[divide, letters], max_rounds=2))


def looks_up(rounds):
    """Asks for the parents of X0, then X1, and so on, and then answers rightly."""

    def respond(request):
        if (done := len(request.tool_results)) < rounds:
            return Reply(None, reasoning="Hm.", calls=[("parents", {"node": f"X{done}"})])
        return faultless(request)

    return respond


@pytest.mark.parametrize("api", APIS)
def test_results_and_errors_go_back_to_the_model(workspace, server, own, api):
    calls = [
        ("divide", {"top": 1, "bottom": 4}),
        ("letters", {"case": "upper"}),
        ("divide", {"top": 1, "bottom": 0}),
        ("divide", {"top": "__import__('os')", "extra": 1}),
        ("exec", {"code": "1"}),
        ("divide", "[1]"),
    ]
    server.respond = lambda request: "Done" if request.tool_results else Reply("", calls=calls)
    results = workspace.run(own(calculating, provider={"api": api}))
    quarter, sorted_set, *errors = server.requests[1].tool_results
    assert (quarter, sorted_set) == ("0.25", '["A","B","C"]')
    said = ["bottom is zero", "top: Input should be a valid number", "no tool 'exec'", "object"]
    assert all(e.startswith("Error: ") and s in e for e, s in zip(errors, said, strict=True))
    assert results.calls["step"].to_list() == ["answer", "tools_1"]
    assert_paid_once(workspace)


def test_a_mistake_in_a_tool_fails_the_trial_with_its_traceback(workspace, server, own):
    def lookup(node: str):
        return no_such_name  # noqa: F821

    async def looking(case, ask):
        return await ask("Go", tools=[lookup])

    server.respond = lambda _: Reply("", calls=[("lookup", {"node": "X"})])
    row = trials(workspace.run(own(looking))).row(0, named=True)
    assert (row["status"], row["valid"], server.served) == ("failed", None, 1)
    assert "in lookup" in row["error"] and "NameError" in row["error"]


def test_tools_go_without_a_schema_and_each_trial_counts_its_calls(workspace, server):
    server.respond = lambda r: looks_up(2)(r) if "tools" in r.body else faultless(r)
    adjustment = {"strategies": ["with_tools", "cot"], "cases": 1}
    results = workspace.run(manifest(server.url, adjustment=adjustment, model={"structured": True}))
    assert all(("tools" in r.body) != ("response_format" in r.body) for r in server.requests)
    assert trials(results).select("tool_calls", "exact").rows() == [(2, True), (None, True)]


@pytest.mark.parametrize(
    "call",
    [
        '<tool_call>\n{"name": "parents", "arguments": {"node": "X0"}}\n</tool_call>',
        '[TOOL_CALLS]parents[ARGS]{"node": "X0"}',
        '{"name": "parents", "parameters": {"node": "X0"}}',
    ],
)
def test_a_tool_call_that_comes_as_text_fails_until_the_server_is_mended(workspace, server, call):
    content = manifest(server.url, adjustment=WITH_TOOLS)
    server.respond = lambda request: f"{call}\n{faultless(request)}"
    assert statuses(workspace.run(content)) == {"failed": 1}
    server.respond = looks_up(1)
    assert trials(workspace.run(content)).select("status", "tool_calls").row(0) == ("ok", 1)


def test_broken_json_is_quoted_in_the_error_and_not_sent_as_arguments(workspace, server, own):
    broken = Reply(None, calls=[("divide", '{"top": ')])
    server.respond = lambda request: "Done" if request.tool_results else broken
    workspace.run(own(calculating, provider={"stream": True}))
    _, called, result = server.requests[1].messages
    assert called["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "Invalid JSON" in result["content"] and '{"top":' in result["content"]


def test_a_model_that_never_stops_calling_is_told_to_answer_and_then_has_none(
    workspace, server, own
):
    server.respond = lambda _: Reply("Answer: []", calls=[("divide", {"top": 1})])
    assert statuses(workspace.run(own(calculating))) == {"unparsed": 1}
    assert [r.body.get("tool_choice") for r in server.requests] == [None, None, "none"]
    assert server.requests[-1].tool_results[-1].endswith("Give your answer.")


def test_a_call_to_a_tool_that_was_not_offered_is_stored_and_is_no_answer(workspace, server):
    server.respond = lambda r: Reply(faultless(r), calls=[("search", {})])
    for _ in range(2):
        assert statuses(workspace.run(manifest(server.url))) == {"unparsed": 6}
    assert server.served == 6


def test_a_round_that_is_cut_off_climbs_the_caps(workspace, server, own):
    def respond(request):
        finish = "ok" if request.max_tokens == 200 else "truncated"
        return "Done" if request.tool_results else Reply(None, finish, calls=[("divide", "{}")])

    server.respond = respond
    assert statuses(workspace.run(own(calculating, model={"max_tokens": [100, 200]}))) == {"ok": 1}
    assert [request.max_tokens for request in server.requests] == [100, 200, 100]


def test_a_conversation_remembers_its_tool_rounds(workspace, server, own):
    async def talk(case, ask):
        chat = ask.conversation(tools=[divide])
        await chat("first")
        await chat("second")

    calling = Reply(None, reasoning="Call.", calls=[("divide", {"top": 2})])
    server.respond = lambda r: Reply("Two", reasoning="Read.") if r.tool_results else calling
    workspace.run(own(talk))
    last = server.requests[-1].messages
    assert [m["role"] for m in last] == ["user", "assistant", "tool", "assistant", "user"]
    assert [m.get("reasoning_content") for m in last[1::2]] == ["Call.", "Read."]


@pytest.mark.parametrize(
    ("tools", "said"),
    [
        ([lambda: 1], "needs a name"),
        ([looks_up], "rounds is not a named parameter with a type"),
        ([divide, divide], "same name"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused(tools, said):
    with pytest.raises(cs.InputError, match=said):
        Toolbox(tools)


@pytest.mark.parametrize("api", APIS)
def test_batched_rounds_export_import_and_show(workspace, server, api):
    server.respond = looks_up(2)
    provider = {"api": api, "batch": True, "batch_poll_s": 0.01}
    model = {"max_tokens": 500, "price": PRICE}
    content = manifest(server.url, provider=provider, model=model, adjustment=WITH_TOOLS)
    assert trials(workspace.run(content))["exact"].all()
    assert len(server.batches.created) == 3
    assert command(workspace.folder, "cache", "export", "out.jsonl").status == 0
    assert command(workspace.folder, "cache", "import", "out.jsonl", "--cache", "new").status == 0
    elsewhere = {"cache": workspace.folder / "new", "results": workspace.folder / "again"}
    assert trials(workspace.run(content, offline=True, **elsewhere))["exact"].all()
    shown = command(workspace.folder, "show", "test", 0).out
    assert shown.count('Calls parents({"node":"X1"})') == shown.count("is_d_separated: ") == 1
    assert "--- Tool results (tools_2) ---" in shown


def test_plan_allows_for_every_round_and_the_follow_up(workspace, server):
    strategies = {"strategies": [{"name": "with_tools", "max_rounds": 3}], "cases": 2}
    model = {"max_tokens": 500, "price": PRICE}
    content = manifest(server.url, model=model, adjustment=strategies)
    workspace.write(content)
    (plan,) = command(workspace.folder, "plan", "test.toml", "--json").json["models"]
    assert (plan["calls"], plan["most_calls"], plan["output_tokens"][1]) == (2, 10, 10 * 500)
    server.respond = looks_up(3)
    assert workspace.run(content).calls["prompt_characters"].sum() / 4 < plan["input_tokens"][1]


@pytest.mark.slow
def test_a_kill_between_two_rounds_repeats_only_what_was_in_flight(workspace, server):
    server.respond = lambda request: STALL if request.number == 2 else looks_up(3)(request)
    workspace.write(manifest(server.url, adjustment=WITH_TOOLS))
    with workspace.start(*RUN) as process:
        try:
            wait_until(lambda: server.served == 3)
        finally:
            process.kill()
    assert trials(workspace.run(manifest(server.url, adjustment=WITH_TOOLS)))["exact"].all()
    assert [len(request.tool_results) for request in server.requests] == [0, 1, 2, 2, 3]
    assert server.requests[2].body == server.requests[3].body


def test_with_tools_is_refused_where_the_graph_is_the_answer(workspace, server):
    nested = {"name": "self_consistency", "base": "with_tools"}
    for entry in ("with_tools", nested):
        content = manifest(server.url, discovery=CANCER | {"strategies": [entry]})
        with pytest.raises(cs.InputError, match="would give the answer away"):
            workspace.run(content)
    assert server.served == 0


def test_the_graph_tools_agree_with_networkx():
    for seed in range(6):
        dag = random_dag(Random(seed), 6, 0.4)
        tools, graph = GraphTools(dag.names, dag.edges()), nx.DiGraph(dag.edges())
        graph.add_nodes_from(dag.names)
        for x, y in permutations(dag.names, 2):
            assert set(tools.parents(x)) == set(graph.pred[x])
            assert set(tools.children(x)) == set(graph.succ[x])
            assert set(tools.ancestors(x)) == nx.ancestors(graph, x)
            assert set(tools.descendants(x)) == nx.descendants(graph, x)
            cut = nx.restricted_view(graph, [], graph.out_edges(x))
            rest = [node for node in dag.names if node not in (x, y)]
            for z in (set(z) for size in range(3) for z in combinations(rest, size)):
                assert tools.is_d_separated(x, y, z) == nx.is_d_separator(graph, x, y, z)
                assert tools.is_d_separated(x, y, z, True) == nx.is_d_separator(cut, x, y, z)


def test_the_requests_of_with_tools_are_pinned(workspace, server):
    server.respond = looks_up(1)
    workspace.run(manifest(server.url, adjustment=WITH_TOOLS))
    sent = orjson.dumps([request.body for request in server.requests], option=orjson.OPT_SORT_KEYS)
    assert hashlib.sha256(sent).hexdigest()[:16] == "64691877371f978c"
