import pytest

from tests.support.commands import CANCER, by_models, knowing
from tests.support.server_script import Reply
from tests.support.sweeps import manifest

DELIBERATING = ["self_consistency", "self_critique", "plan_and_solve", "debate"]
ADJUSTING = ["simple", "instructions", "cot", "multi_step", "multi_step_fine", *DELIBERATING]
DISCOVERING = ["all_pairs", "by_source", "pairwise", *DELIBERATING]


@pytest.mark.parametrize(
    ("truth", "structured"), [("canonical", True), ("outcome_ancestors", False)]
)
def test_a_faultless_model_is_always_right_in_both_tasks(workspace, server, truth, structured):
    server.respond = knowing()
    chained = {"name": "self_critique", "base": "multi_step", "label": "checked chain"}
    adjustment = {"strategies": [*ADJUSTING, chained], "truth": truth, "sizes": [8]}
    discovery = {**CANCER, "strategies": DISCOVERING}
    model = {"structured": structured}
    results = workspace.run(
        manifest(server.url, model=model, adjustment=adjustment, discovery=discovery)
    )

    adjusted, discovered = by_models(results.adjustment), by_models(results.discovery)
    assert results.complete
    assert adjusted["exact"].to_list() == [True] * 60
    assert set(adjusted["strategy"]) == {*ADJUSTING, "checked chain"}
    assert dict(discovered.select("strategy", "f1").rows()) == dict.fromkeys(DISCOVERING, 1)
    assert results.calls["paid"].sum() == len(server.requests)


def test_a_faultless_model_is_right_in_every_encoding_and_shuffle(workspace, server):
    encodings = ["json", "edge_list", "dot", "matrix", "sentences"]
    task = {"strategies": ["multi_step"], "encodings": encodings, "shuffles": 1}
    trials = by_models(workspace.run(manifest(server.url, adjustment=task)).adjustment)
    assert trials["exact"].to_list() == [True] * 60
    assert trials.select("case", "answer_id").n_unique() == 6


def test_a_changed_manifest_gives_exactly_the_new_grid_and_loses_no_reply(workspace, server):
    server.respond = knowing()
    first = manifest(server.url, adjustment={"strategies": ["simple", "cot"]}, discovery=CANCER)
    workspace.run(first)
    before = len(server.requests)

    results = workspace.run(manifest(server.url, adjustment={"strategies": ["cot"], "cases": 8}))

    assert by_models(results.adjustment).select("strategy", "case").rows() == [
        ("cot", case) for case in range(8)
    ]
    assert (results.discovery.height, results.calls.height) == (0, 8)
    assert not list(results.folder.rglob("discovery*"))
    assert len(server.requests) == before + 2
    assert workspace.run(first, offline=True).complete


def test_other_scoring_settings_make_no_call(workspace, server):
    server.respond = knowing()
    scores = []
    for scoring in ({}, {"threshold": 0.99}, {"threshold": 0.99, "alpha": 0, "beta": 0}):
        results = workspace.run(manifest(server.url, discovery={**CANCER, **scoring}))
        scores += by_models(results.discovery).select("tp", "ue").rows()
    assert scores == [(4, 0), (0, 4), (0, 4)]
    assert len(server.requests) == 8


def test_a_graph_of_ones_own_serves_both_tasks_and_an_edit_is_noticed(workspace, server):
    graph = workspace.folder / "my study.dagitty"
    tasks = {
        "adjustment": {"sizes": [], "graphs": [graph.name], "cases": 1},
        "discovery": {**CANCER, "graphs": [graph.name]},
    }
    for confounder in ("Age", "Wealth"):
        edges = f"{confounder} -> Drug {confounder} -> Cure Drug -> Cure"
        graph.write_text(f"dag {{ Drug [exposure] Cure [outcome] {edges} }}")
        server.respond = knowing(graph)
        results = workspace.run(manifest(server.url, **tasks))
        assert by_models(results.adjustment).select("graph", "predicted", "exact").rows() == [
            ("my study", [confounder], True)
        ]
        assert by_models(results.discovery).select("tp", "f1").rows() == [(3, 1)]


def test_a_reply_that_is_cut_off_ends_only_its_own_trial(workspace, server):
    answer = server.respond
    server.respond = lambda r: Reply("So", finish="truncated") if r.number == 0 else answer(r)
    statuses = by_models(workspace.run(manifest(server.url)).adjustment)["status"]
    assert sorted(statuses) == ["ok"] * 5 + ["truncated"]


def test_a_provider_named_local_with_an_address_is_the_users_own_server(workspace, server):
    content = manifest(server.url, model={"provider": "local"})
    content["providers"] = {"local": {"base_url": server.url}}
    assert workspace.run(content).complete
    assert server.served == 6
