"""`score` on Inspect's logs and on providers' batch output."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.commands import by_models, command

LOGS = Path(__file__).parent.parent / "data" / "inspect"


@pytest.fixture
def folder(workspace):
    shutil.copytree(LOGS, workspace.folder, dirs_exist_ok=True)
    return workspace.folder


def score(folder, file):
    return command(folder, "score", "sums.toml", file, "--no-report")


@pytest.mark.parametrize("log", ["sums.eval", "sums.json"])
def test_a_log_that_inspect_wrote_is_scored_with_its_epochs(workspace, folder, log):
    assert score(folder, log).status == 1
    results = workspace.load("sums")
    trials = by_models(results.sums).sort("row_number", "repeat")
    assert set(trials["model"]) == {"mockllm/model"}
    assert trials["status", "correct"].rows() == [
        *[("ok", True)] * 2,
        *[("ok", False), ("truncated", False)],
        *[("ok", True), ("failed", None)],
    ]
    assert set(results.calls["served_model", "input_tokens", "output_tokens"].rows()) == {
        ("mock-1", 20, 4)
    }


@pytest.mark.parametrize("log", ["sums.eval", "sums.json"])
def test_a_log_that_is_cut_short_is_refused(folder, log):
    (folder / log).write_bytes((LOGS / log).read_bytes()[:5000])
    ended = score(folder, log)
    assert ended.status == 2 and log in ended.err and not (folder / "results").exists()


def chat(text, cut):
    choice = {"message": {"content": text}, "finish_reason": "length" if cut else "stop"}
    body = {"model": "m-1", "choices": [choice]}
    return {"response": {"status_code": 200, "body": body}, "error": None}


def responses(text, cut):
    item = {"type": "message", "content": [{"type": "output_text", "text": text}]}
    body = {"object": "response", "model": "m-1", "status": "completed", "output": [item]}
    if cut:
        body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return {"response": {"status_code": 200, "body": body}, "error": None}


def messages(text, cut):
    message = {"model": "m-1", "content": [{"type": "text", "text": text}]}
    message["stop_reason"] = "max_tokens" if cut else "end_turn"
    return {"result": {"type": "succeeded", "message": message}}


EXPIRED = {"response": None, "error": {"code": "batch_expired", "message": "Expired."}}


@pytest.mark.parametrize(
    ("line", "lost"),
    [(chat, EXPIRED), (responses, EXPIRED), (messages, {"result": {"type": "expired"}})],
)
def test_batch_output_is_scored_in_any_order(workspace, folder, line, lost):
    command(folder, "cases", "sums.toml", "--out", "cases.jsonl")
    cases = list(map(json.loads, (folder / "cases.jsonl").read_text().splitlines()))
    ends = line(cases[0]["target"], False), line(cases[1]["target"], True), lost
    lines = [{"custom_id": case["id"], **end} for case, end in zip(cases, ends, strict=True)]
    (folder / "output.jsonl").write_text("\n".join(map(json.dumps, reversed(lines))))

    assert score(folder, "output.jsonl").status == 1
    assert by_models(workspace.load("sums").sums)["model", "status", "correct"].rows() == [
        ("m-1", "ok", True),
        ("m-1", "truncated", False),
        ("m-1", "failed", None),
    ]
