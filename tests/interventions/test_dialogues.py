"""Whole runs of the interventions task against a test server."""

import json
import re
import signal

import polars as pl
import pytest

import causalsweep as cs
from causalsweep.tasks.interventions import problem
from tests.support.commands import by_models, command
from tests.support.intervention_solver import experiments, play, text_of, variables
from tests.support.server_script import STALL, Reply
from tests.support.sweeps import manifest, wait_until

STRATEGIES = ["explore", "with_tools", "given"]


def table(server, model=None, provider=None, **keys):
    own = {"sizes": [6], "cases": 1} | keys
    base = manifest(server.url, model=model, provider=provider)
    return base | {"adjustment": None, "interventions": own}


def scripted(*replies):
    def respond(request):
        turn = sum(message["role"] == "assistant" for message in request.messages)
        return replies[min(turn, len(replies) - 1)]

    return respond


def trial(workspace, server, *replies, **keys):
    server.respond = scripted(*replies)
    return by_models(workspace.run(table(server, **keys)).interventions).row(0, named=True)


@pytest.mark.parametrize(("question", "score"), [("graph", "f1"), ("effect", "correct")])
@pytest.mark.parametrize("structured", [False, True])
def test_the_text_holds_all_that_the_reference_needs(
    workspace, server, question, score, structured
):
    server.respond = play
    strategies = ["explore", "given"] if structured else STRATEGIES
    keys = {"sizes": [8], "graphs": ["sachs"], "metadata": ["L2"], "cases": 3, "latents": 1}
    content = table(server, {"structured": structured}, question=question, **keys)
    content["interventions"]["strategies"] = strategies
    rows = workspace.run(content).interventions.sort("graph", "case")
    planned = rows.filter(strategy="planned_design")
    for strategy in strategies:
        own = rows.filter(strategy=strategy)
        assert own["predicted"].to_list() == planned["predicted"].to_list()
        assert own[score].to_list() == own[f"same_data_{score}"].to_list() == list(planned[score])
        assert set(own["experiments"]) == {2} and set(own["bad_moves"]) == {0}


@pytest.mark.parametrize(
    ("reply", "randomised"),
    [
        ("Experiment: X3, X0", (0, 3)),
        ("I will look first.\n\n**Experiment:** none", ()),
        ("**Experiment 1: x2**", (2,)),
        ("Answer: X0 -> X1 would be a guess.\nExperiment: randomise X1 and X4.", (1, 4)),
        ("<think>Answer: none</think>Experiment: [X5]", (5,)),
    ],
)
def test_ways_to_ask_for_an_experiment(workspace, server, reply, randomised):
    row = trial(workspace, server, reply, "Experiment 1: it was clear.\nAnswer: X0 -> X1")
    assert (row["experiments"], row["bad_moves"], row["predicted"]) == (1, 0, "X0 -> X1")
    assert [one.randomised for one in experiments(text_of(server.requests[-1]))] == [randomised]


@pytest.mark.parametrize(
    "bad",
    [
        "Experiment: X0, X1, X2, X3",
        "Experiment: X0, X9",
        "Experiment: X9",
        "Hm, let me see.",
        "Experiment: X0,X1\n\nAnswer: X0 -> X2",
    ],
)
def test_a_bad_move_is_corrected_and_costs_no_experiment(workspace, server, bad):
    row = trial(workspace, server, bad, "Experiment: X0", "Answer: none")
    assert (row["status"], row["bad_moves"], row["budget_used"]) == ("ok", 1, 0.5)
    assert not experiments(text_of(server.requests[1]))


@pytest.mark.parametrize(
    ("bad", "reasks"),
    [("Answer: hard to say", 2), ("Hm, let me see.", 0), ("Experiment: X0\nAnswer: none", 0)],
)
def test_only_the_correction_of_an_unreadable_answer_is_a_follow_up(workspace, server, bad, reasks):
    row = trial(workspace, server, bad, bad, "Answer: none")
    assert (row["status"], row["bad_moves"], row["reasks"]) == ("ok", 2, reasks)
    assert row["status_without_reask"] == ("unparsed" if reasks else "ok")


@pytest.mark.parametrize(("reask", "made", "most"), [(True, 7, 12), (False, 6, 6)])
def test_bad_moves_are_planned_for_and_reported(workspace, server, reask, made, most):
    server.respond = scripted("Experiment: X0")
    content = table(server, task="interventions", reask=reask, units=300)
    content["tasks"] = {"lab": content.pop("interventions")}  # which is stored without defaults
    plan = command(workspace.folder, "plan", workspace.write(content), "--json").json
    results = workspace.run(content, tables=True)
    assert (plan["calls"], len(server.requests), plan["most_calls"]) == (3, made, most)
    assert results.table("lab_main")["bad_moves"][0] == 3
    methods = (results.folder / "methods.md").read_text()
    assert all(fact in methods for fact in ("the graph", "2 experiments", "300", "3 variables"))


def test_the_treatment_can_not_be_randomised(workspace, server):
    def respond(request):
        treatment = re.search(r"total effect of (\S+)", text_of(request))[1]
        return "Answer: 1e300" if request.number else f"Experiment: {treatment}"

    server.respond = respond
    row = by_models(workspace.run(table(server, question="effect")).interventions).to_dicts()[0]
    assert (row["experiments"], row["bad_moves"], row["absolute_error"]) == (0, 1, 1)


@pytest.mark.parametrize(
    ("reply", "used", "strategy"),
    [
        ("Experiment: X0", 2, "explore"),
        ("Experiment: X9", 0, "explore"),
        ("I like it here.", 0, "explore"),
        ("", 0, "explore"),
        (Reply(calls=[("experiment", {"randomise": ["X0"]})] * 3), 2, "with_tools"),
    ],
)
def test_a_dialogue_always_ends(workspace, server, reply, used, strategy):
    row = trial(workspace, server, reply, strategies=[strategy])
    assert (row["status"], row["f1"], row["experiments"]) == ("unparsed", 0, used)
    assert len(server.requests) <= 2 + 3 + 2


def test_an_echo_of_the_prompt_earns_nothing(workspace, server):
    server.respond = lambda request: request.prompt
    rows = by_models(workspace.run(table(server, strategies=STRATEGIES)).interventions)
    assert set(rows["status"]) == {"unparsed"}


def test_a_cycle_is_scored_and_counted(workspace, server):
    first = trial(workspace, server, "Answer: none")
    edges = first["truth"].split(", ")
    assert (first["f1"], first["shd"], first["same_data_f1"]) == (0, len(edges), 0)
    back = " -> ".join(reversed(edges[0].split(" -> ")))
    row = trial(workspace, server, f"Answer: {first['truth']}, {back}, X0 -> Q", model={"id": "n"})
    assert (row["cyclic"], first["cyclic"], row["shd"]) == (True, False, 2)
    assert row["f1"] == pytest.approx(len(edges) / (len(edges) + 1))
    shown = command(workspace.folder, "show", "test", row["trial"], "--json").json
    marks = [mark for *_, mark in shown["drawing"]["edges"]]
    assert sorted(marks) == ["false"] + ["found"] * len(edges)


def test_the_loss_is_split_between_experiments_and_inference(workspace, server):
    def respond(request):
        if request.body["model"] == "careless":
            return re.sub("Answer: .*", "Answer: none", play(request))
        if not experiments(text := text_of(request)):
            return "Experiment: none"
        return play(type(request)(**vars(request) | {"body": one_experiment(text)}))

    def one_experiment(text):
        return {"messages": [{"role": "user", "content": text.replace("up to 2", "up to 1")}]}

    server.respond = respond
    content = table(server, cases=12)
    content["models"] = [{"provider": "lab", "id": name} for name in ("lazy", "careless")]
    results = workspace.run(content)
    lazy, careless = results.table("interventions_losses").to_dicts()
    assert (lazy["inference_cost"], lazy["budget_used"]) == (0, 0.5)
    assert lazy["experiment_cost"] == pytest.approx(lazy["planned"] - lazy["f1"])
    assert lazy["experiment_cost"] > 0.1
    assert (careless["experiment_cost"], careless["budget_used"]) == (0, 1)
    assert careless["inference_cost"] == careless["planned"]
    shown = command(workspace.folder, "show", "test", 0, "--json").json
    (found,) = experiments(shown["exchanges"][0]["prompt"] + "\n" + shown["exchanges"][1]["prompt"])
    strongest = max(found.correlations[found.correlations < 1], key=abs)
    assert f"{strongest:.2f}" in shown["explanation"][1]


@pytest.mark.parametrize("question", ["graph", "effect"])
def test_given_serves_as_a_problem_to_train_on(question):
    drawn = next(cs.problems("interventions", strategies=["given"], sizes=[8], question=question))
    assert len(experiments(drawn.prompt)) == 2
    assert cs.grade(drawn.key, f"Answer: {drawn.target}").reward == 1
    assert cs.grade(drawn.key, "Answer: 0").reward == 0


def test_misleading_names_show_who_believes_the_data(workspace, server):
    textbook = "Answer: " + ", ".join(f"{a} -> {b}" for a, b in cs.read_graph("asia").edges)
    server.respond = lambda request: textbook if request.body["model"] == "m" else play(request)
    keys = {"graphs": ["asia"], "metadata": ["L0", "L2", "L3"], "names": ["true", "misleading"]}
    content = table(server, sizes=[], cases=4, **keys)
    content["models"].append({"provider": "lab", "id": "data"})
    rows = by_models(workspace.run(content).interventions)
    assert set(rows.filter(names="misleading")["metadata"]) == {"L2"}
    believer = rows.filter(model="m", metadata="L2")
    assert set(believer.filter(names="true")["f1"]) == {1}
    misled = believer.filter(names="misleading")
    assert set(misled["names_f1"]) == {1} and misled["f1"].mean() < 0.3
    by_case = rows.filter(model="data").group_by("case_id").agg(pl.n_unique("f1"), pl.len())
    assert by_case.select("f1", "len").rows() == [(1, 4)] * 4


def test_shared_strategies_templates_and_own_strategies(workspace, server):
    (workspace.folder / "short.j2").write_text("{{ description }}\n{{ answer_format }}")
    (workspace.folder / "own.py").write_text(
        "async def look(case, ask):\n"
        "    results = case.lab(ask).run([case.nodes[0]])\n"
        "    return await ask(f'{case.description}\\n{results}')\n"
    )
    server.respond = play
    shared = ["self_consistency", "self_critique", "plan_and_solve", "debate"]
    strategies = [*shared, {"template": "short.j2"}, "own.py:look"]
    rows = by_models(workspace.run(table(server, strategies=strategies)).interventions)
    assert rows["experiments"].to_list() == [2, 2, 2, 2, 2, 1]
    assert rows["f1"].to_list() == rows["same_data_f1"].to_list()


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"sizes": [41]}, "sizes"),
        ({"sizes": [2]}, "sizes"),
        ({"units": 10_001}, "units"),
        ({"experiments": 11}, "experiments"),
        ({"latents": 4}, "latents"),
        ({"latents": 3, "question": "effect"}, "latents"),
        ({"graphs": ["andes"]}, "cut_to"),
        ({"names": ["misleading"]}, "graphs"),
        ({"sizes": [], "graphs": ["asia"], "names": ["misleading"], "metadata": ["L3"]}, "L2"),
        ({"strategies": [{"name": "self_consistency", "base": "explore"}]}, "given"),
        ({"strategies": [{"name": "debate", "base": "with_tools"}]}, "given"),
    ],
)
def test_what_can_not_be_done_is_refused_before_any_call(workspace, server, keys, named):
    with pytest.raises(cs.InputError, match=named):
        workspace.run(table(server, **keys))
    assert not server.requests


def test_a_plan_counts_every_turn_and_a_rerun_searches_nothing(workspace, server):
    server.respond = play
    content = table(server, cases=3, strategies=["explore", "given"])
    workspace.write(content)
    assert command(workspace.folder, "plan", "test.toml", "--json").json["calls"] == 3 * (3 + 1)
    workspace.run(content)
    assert len(server.requests) == 3 * (3 + 1)
    for memo in (problem._PLANNED, problem._SOLVED, problem._BASELINES):
        memo._results.clear()
    assert workspace.run(content, tables=True).complete
    assert not problem._SOLVED._results and not problem._BASELINES._results
    assert len(problem._PLANNED._results) <= 1  # a start checks the first case's prompts


def test_dialogues_run_in_batches_with_vary_and_stop(workspace, server):
    server.respond = play
    model = {"vary": {"temperature": [0.2, 0.8]}}
    stop = {"when": "precise", "half_width": 0.4}
    content = table(
        server, model, {"batch": True, "batch_poll_s": 0.02}, sizes=[4], cases=6, stop=stop
    )
    rows = by_models(workspace.run(content).interventions)
    assert rows["model"].n_unique() == 2 and set(rows["experiments"]) == {2}
    assert rows["f1"].to_list() == rows["same_data_f1"].to_list()
    assert all(request.batched for request in server.requests)


@pytest.mark.slow
def test_a_killed_dialogue_resumes_with_the_same_experiments_and_noise(workspace, server):
    def moves(request):
        """Each request's own number decides, so a turn that was bought again would differ."""
        names = variables(text_of(request))
        return f"Experiment: {names[request.number % 6]}"

    def is_last(request):
        return len(experiments(text_of(request))) == 2

    server.respond = lambda request: STALL if is_last(request) else moves(request)
    workspace.write(table(server, cases=3, provider={"concurrency": 3}))
    with workspace.start("run", "test.toml", "--no-report") as process:
        wait_until(lambda: sum(map(is_last, server.requests)) == 3)
        process.send_signal(signal.SIGKILL)
    cut_off = sorted(json.dumps(r.messages) for r in server.requests if is_last(r))
    server.requests.clear()
    server.respond = play
    assert workspace.cli("run", "test.toml", "--no-report").returncode == 0
    assert sorted(json.dumps(request.messages) for request in server.requests) == cut_off
    rows = by_models(workspace.load().interventions)
    assert rows["f1"].to_list() == rows["same_data_f1"].to_list()
