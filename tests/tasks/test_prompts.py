"""What holds for every shipped prompt, as it reaches a server."""

import json

import pytest

from causalsweep.task_api.catalog import built_in
from tests.support.commands import CANCER, by_models
from tests.support.every_task import TABLES, own_tasks, responder
from tests.support.sweeps import manifest

ONE_ANSWER = ("adjustment", "identification", "questions")


def every_strategy(server, workspace, structured, **tables):
    for task in ONE_ANSWER:
        tables[task] = TABLES[task] | {"strategies": list(built_in(task).strategies), "cases": 2}
    tables["adjustment"] |= {"sizes": [8], "shots": 2}
    sums = {"sums": own_tasks(workspace.folder)["sums"]}
    return manifest(server.url, model={"structured": structured}, tasks=sums) | tables


@pytest.mark.parametrize("structured", [False, True])
def test_an_echo_of_the_prompt_earns_nothing(workspace, server, structured):
    server.respond = lambda request: request.messages[0]["content"]
    asked = ["all_pairs", {"name": "pairwise", "prompting": "few_shot"}]
    content = every_strategy(
        server, workspace, structured, discovery=CANCER | {"strategies": asked}
    )
    results = workspace.run(content)
    for task in (*ONE_ANSWER, "sums", "discovery"):
        assert set(by_models(getattr(results, task))["status"]) == {"unparsed"}, task


def test_every_prompt_ends_by_asking_for_the_answer_line(workspace, server):
    server.respond = responder()
    results = workspace.run(every_strategy(server, workspace, structured=False))
    for prompt in server.prompts:
        last = prompt.splitlines()[-1]
        assert '"Answer:"' in last or '"Intersection:"' in last
    for task in (*ONE_ANSWER, "sums"):
        trials = by_models(getattr(results, task))
        assert trials["exact" if task == "adjustment" else "correct"].all()
        assert "direct" in trials["strategy"] and trials["reasks"].sum() == 0


def test_direct_has_no_room_to_explain_and_no_schema_asks_for_reasoning(workspace, server):
    server.respond = responder()
    asked = [{"name": name, "prompting": "cot"} for name in ("all_pairs", "pairwise")]
    workspace.run(every_strategy(server, workspace, True, discovery=CANCER | {"strategies": asked}))
    for request in server.requests:
        schema = request.body["response_format"]["json_schema"]["schema"]
        assert not any(word in json.dumps(schema) for word in ("reasoning", "think", "scratch"))
        assert ("explanation" in schema["properties"]) != ("Do not explain" in request.prompt)
    assert sum("Do not explain" in prompt for prompt in server.prompts) > 6
