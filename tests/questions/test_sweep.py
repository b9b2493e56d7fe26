"""The task through a real server."""

import json

import polars as pl
import pytest

from tests.support.commands import by_models, command
from tests.support.question_solver import solve
from tests.support.server import ModelServer
from tests.support.sweeps import Workspace, manifest


def content(url, model=None, **table):
    return manifest(url, model=model) | {"adjustment": None, "questions": {"sizes": [4], **table}}


@pytest.mark.slow
def test_a_faultless_model_and_its_report(tmp_path, monkeypatch):
    def respond(request):
        reply = solve(request.prompt)
        if "Reason step by step" in request.prompt and "determined" not in reply:
            return f"Answer: {float(reply.removeprefix('Answer:')) + 0.02:.4%}"
        return reply

    workspace = Workspace(tmp_path)
    with ModelServer(respond) as server:
        table = {"strategies": ["simple", "cot", "multi_step"], "cases": 18}
        trials = workspace.run(content(server.url, **table)).questions
    assert trials.schema["correct"] == pl.Boolean
    right = by_models(trials).group_by("strategy").agg(pl.col("correct").sum())
    assert dict(right.rows()) == {"simple": 18, "cot": 3, "multi_step": 18}
    errors = trials.filter(strategy="cot")["absolute_error"].drop_nulls().to_list()
    assert errors == pytest.approx([0.02] * 15, abs=1e-5)

    blank = dict.fromkeys(("svg", "pdf", "png"), b"")
    monkeypatch.setattr("causalsweep.report.figures.images.images", lambda chart: blank)
    report = command(tmp_path, "report", "test", "--set", "tolerance=0.025", "--json").json
    assert any("and the associational answer on" in line for line in report["findings"])
    results = workspace.load()
    assert by_models(results.questions)["correct"].all()
    chain = results.table("questions_chain")
    assert chain.select("part", "vs_truth").rows() == [
        (part, 1) for part in ("graph", "query", "estimand", "number")
    ]
    for name in ("chain", "correct_by_rung", "correct_by_query"):
        assert f"questions_{name}" in results.figures


def test_structured_output(tmp_path):
    def respond(request):
        assert "response_format" in request.body and "Answer:" not in request.prompt
        answer = solve(request.prompt).removeprefix("Answer: ")
        return json.dumps({"reasoning": "Answer: 7", "answer": answer})

    with ModelServer(respond) as server:
        table = {"strategies": ["simple", "multi_step"], "cases": 4}
        results = Workspace(tmp_path).run(content(server.url, {"structured": True}, **table))
    assert by_models(results.questions)["correct"].to_list() == [True] * 8
