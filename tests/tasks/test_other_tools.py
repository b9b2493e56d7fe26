"""`cases` and `score`."""

import json

import polars as pl
import pytest

from causalsweep.task_api.catalog import BUILT_IN
from tests.support.commands import by_models, command
from tests.support.every_task import TABLES, own_tasks
from tests.support.sweeps import manifest


def written(workspace, *flags):
    ended = command(workspace.folder, "cases", "test.toml", "--out", "cases.jsonl", *flags)
    assert ended.status == 0, ended.err
    return [
        json.loads(line) for line in (workspace.folder / "cases.jsonl").read_text().splitlines()
    ]


def scored(workspace, replies, *flags):
    (workspace.folder / "replies.jsonl").write_text("\n".join(map(json.dumps, replies)))
    return command(workspace.folder, "score", "test.toml", "replies.jsonl", "--no-report", *flags)


def right(cases, model="oracle"):
    return [{"id": case["id"], "model": model, "reply": case["target"]} for case in cases]


def test_every_tasks_targets_score_as_right(workspace):
    own = own_tasks(workspace.folder)
    workspace.write({"name": "test", **TABLES, "tasks": own})
    cases = written(workspace)
    assert {tuple(case) for case in cases} == {("task", "id", "input", "target", "metadata")}
    assert {case["task"] for case in cases} == {*BUILT_IN, *own}
    assert len({case["id"] for case in cases}) == len(cases)
    mute = [{**reply, "reply": "", "model": "mute"} for reply in right(cases)]

    report = scored(workspace, right(cases) + mute, "--json").json

    for layout in report["layouts"]:
        metric, trials = layout["metrics"][0], getattr(workspace.load(), layout["name"])
        best = metric["bounds"][metric["better"] == "higher"]
        assert set(trials.filter(model="oracle")[metric["column"]]) == {best}
        assert set(trials.filter(model="mute")["status"]) == {"unparsed"}
    assert not (workspace.folder / "cache").exists()
    shown = command(workspace.folder, "show", "test", 0, "--json").json["exchanges"][0]
    assert (shown["prompt"], shown["reply"]) == (cases[0]["input"], cases[0]["target"])


def test_replies_in_a_csv_file_keep_their_lines(workspace):
    workspace.write({"name": "test", "tasks": {"sums": own_tasks(workspace.folder)["sums"]}})
    replies = pl.DataFrame(right(written(workspace)))
    replies = replies.with_columns(reply="I add them\r\nAnswer: " + pl.col("reply"))
    replies.write_csv(workspace.folder / "replies.csv")
    command(workspace.folder, "score", "test.toml", "replies.csv", "--no-report")
    assert by_models(workspace.load().sums)["correct"].to_list() == [True] * 6


def test_cases_replaces_only_a_file_of_cases(workspace):
    workspace.write({"name": "test", "tasks": own_tasks(workspace.folder)})
    assert written(workspace) == written(workspace)
    for name in ("sums.jsonl", "test.toml"):
        before = (workspace.folder / name).read_bytes()
        ended = command(workspace.folder, "cases", "test.toml", "--out", name)
        assert ended.status == 2 and "is not a file of cases" in ended.err
        assert (workspace.folder / name).read_bytes() == before


def test_yes_or_no_stands_in_for_log_probabilities(workspace):
    table = {"strategies": [{"name": "pairwise", "logprobs": True}], "graphs": ["cancer"]}
    workspace.write({"name": "test", "discovery": table})
    assert scored(workspace, right(written(workspace))).status == 0
    assert by_models(workspace.load().discovery)["f1"].item() == 1


@pytest.fixture
def three_strategies(workspace, server):
    strategies = ["multi_step", "self_consistency", "cot"]
    content = manifest(server.url, adjustment={"strategies": strategies, "cases": 3})
    workspace.write(content)
    return content


def test_a_strategy_is_chosen_and_found_again_by_its_ids(workspace, server, three_strategies):
    chain = command(workspace.folder, "cases", "test.toml", "--out", "cases.jsonl")
    assert chain.status == 2 and "depend on earlier replies" in chain.err
    cases = written(workspace, "--strategy", "cot", "--task", "adjustment")
    assert {"nodes", "edges", "treatment", "outcome", "latent"} <= cases[0]["metadata"].keys()
    assert scored(workspace, right(cases)).status == 0
    assert by_models(workspace.load().adjustment)["strategy", "exact"].rows() == [("cot", True)] * 3
    wrong = [{**reply, "reply": "Answer: [nobody]"} for reply in right(cases)]
    ended = scored(workspace, wrong[1:])
    assert ended.status == 1 and "lacks a reply" in ended.err
    assert by_models(workspace.load().adjustment)["exact"].to_list() == [None, False, False]
    assert not server.requests


def test_replies_that_cannot_be_scored_are_refused(workspace, three_strategies):
    replies = right(written(workspace, "--strategy", "cot"))
    for bad, said in (
        ([{**replies[0], "id": "other"}], "no prompt for 1 id, such as 'other'"),
        (replies + replies[:1], "line 4: a second reply"),
        ([{**replies[0], "reply": None}], "line 1: there is no field `reply` with text"),
        ([{"id": replies[0]["id"], "reply": "?"}], "line 1: there is no field `model`"),
        ([{**replies[0], "model": "Baseline"}], "can't name a model"),
        ([], "it has no replies"),
    ):
        ended = scored(workspace, bad)
        assert ended.status == 2 and said in ended.err
    workspace.run(three_strategies, limit=1)
    assert "made its own calls" in scored(workspace, replies).err
    assert scored(workspace, replies, "--name", "theirs").status == 0
