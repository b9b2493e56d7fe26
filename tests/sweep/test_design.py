"""The metric that ranks, and designs whose calls could show nothing."""

import pytest

import causalsweep as cs
from causalsweep.report.exported import Export, layouts_of
from causalsweep.task_api.catalog import stored_layouts
from tests.support.adjustment_solver import solve
from tests.support.commands import command
from tests.support.every_task import TABLES, own_tasks, responder
from tests.support.sweeps import manifest


def headline_of(results, task):
    layouts = {layout.name: layout for layout in layouts_of(Export(results.folder))}
    return layouts[task].headline.column


@pytest.mark.parametrize(
    ("table", "headline"),
    [
        ({}, "valid"),
        ({"headline": "F1"}, "f1"),
        ({"truth": "outcome_ancestors"}, "f1"),
        ({"truth": "minimal"}, "exact"),
        ({"truth": "minimal", "headline": "valid"}, "valid"),
    ],
)
def test_adjustment_ranks_by_what_its_prompt_asks_for(workspace, server, table, headline):
    server.respond = lambda request: solve(request.prompt)
    results = workspace.run(manifest(server.url, adjustment=table))
    assert headline_of(results, "adjustment") == headline


def test_any_task_takes_a_headline_and_changing_it_buys_nothing(workspace, server):
    server.respond = responder()
    chosen = {"discovery": "accuracy", "identification": "right_verdict", "questions": "verdict"}
    content = manifest(server.url, tasks=own_tasks(workspace.folder))
    del content["tasks"]["sums"]["scorer"]  # numbers are scored by their error too
    workspace.run(content | {name: TABLES[name] for name in chosen})
    bought = len(server.requests)
    content["tasks"]["sums"]["headline"] = chosen["sums"] = "absolute_error"
    content |= {n: TABLES[n] | {"headline": chosen[n]} for n in chosen if n != "sums"}
    results = workspace.run(content)
    assert {name: headline_of(results, name) for name in chosen} == chosen
    assert len(server.requests) == bought


def test_a_stored_run_keeps_its_headline_and_clusters():
    stored = {"name": "adjustment", "cluster": "twins", "metrics": [{"column": "f1"}]}
    (task,) = stored_layouts({"adjustment": {"strategies": ["simple"]}}, [stored])
    assert (task.headline.column, task.cluster) == ("f1", "twins")


def test_an_unknown_headline_is_refused(workspace, server):
    with pytest.raises(cs.InputError, match=r"adjustment\.headline: .*'valid'"):
        workspace.run(manifest(server.url, adjustment={"headline": "vallid"}))
    assert not server.requests


@pytest.mark.parametrize(
    ("strategy", "repeats", "model", "remedy"),
    [
        ("Self_Consistency", 1, {"temperature": 0}, "temperature = 0.7"),
        ({"name": "self_critique", "base": "debate"}, 1, {"temperature": 0}, "temperature = 0.7"),
        ("simple", 3, {"temperature": 0}, "repeats = 3"),
        ("simple", 3, {"temperature": 0.7, "seed": 1}, "`seed`"),
        ("self_consistency", 2, {"temperature": 0.7}, None),
        ("self_critique", 1, {"temperature": 0}, None),
    ],
)
def test_samples_that_would_be_alike_are_refused(
    workspace, server, strategy, repeats, model, remedy
):
    table = {"strategies": [strategy]}
    workspace.write(content := manifest(server.url, model=model, adjustment=table, repeats=repeats))
    assert (command(workspace.folder, "plan", "test.toml").status == 0) == (remedy is None)
    if remedy:
        with pytest.raises(cs.InputError, match=remedy):
            workspace.run(content)
        assert not server.requests
