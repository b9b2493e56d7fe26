"""Prompts and tools that never reach the model, whether or not the server says so."""

import pytest

from tests.support.commands import command
from tests.support.engine_runs import RUN, statuses, trials
from tests.support.server_script import Error, Reply
from tests.support.sweeps import faultless, manifest

SIZES = {"sizes": [6, 30], "cases": 4}
OVERFULL = (
    "This model's maximum context length is 4096 tokens. However, you requested 9000 tokens "
    "({} in the messages, 4000 in the completion)."
)


def is_large(request):
    return "X20" in request.prompt


@pytest.mark.parametrize(
    ("error", "provider"),
    [
        (Error(400, OVERFULL.format(5000)), {}),
        (Error(400, "Too much.", "context_length_exceeded"), {"api": "responses", "stream": True}),
        (Error(400, "prompt is too long: 9 tokens > 8 maximum"), {"api": "anthropic"}),
        (Error(400, OVERFULL.format(5000)), {"batch": True, "batch_poll_s": 0.01}),
    ],
)
def test_a_prompt_that_is_too_long_is_final_and_scores_worst(workspace, server, error, provider):
    server.respond = lambda request: error if is_large(request) else faultless(request)
    content = manifest(server.url, adjustment=SIZES, provider=provider, model={"max_tokens": 4000})
    results = workspace.run(content)
    assert results.complete
    assert statuses(results) == {"ok": 4, "too_long": 4}
    assert trials(results)["valid"].mean() == 0.5
    if not provider:
        assert command(workspace.folder, *RUN).status == 0
    assert server.served == 8


def test_a_cap_that_overfills_the_context_is_not_charged_to_the_model(workspace, server):
    def respond(request):
        if request.max_tokens == 4000:
            return Error(400, OVERFULL.format(900))
        return Reply("Let me", "truncated")

    server.respond = respond
    results = workspace.run(manifest(server.url, model={"max_tokens": 4000}))
    assert statuses(results) == {"failed": 6}
    assert "max_tokens" in trials(results)["error"][0]
    ladder = manifest(server.url, model={"max_tokens": [100, 4000]})
    assert statuses(workspace.run(ladder)) == {"truncated": 6}


def long_prompts(workspace, server, lengths):
    rows = [f"{'word ' * length}Is {n} odd?,yes" for n, length in enumerate(lengths)]
    (workspace.folder / "rows.csv").write_text("\n".join(["question,answer", *rows]))
    task = {"dataset": "rows.csv", "prompt": "{{ question }}", "target": "answer"}
    tasks = {"long": {**task, "strategies": ["direct"]}}
    return {**manifest(server.url), "adjustment": None, "tasks": tasks}


def counting(ceiling):
    def respond(request):
        tokens = request.prompt.count("word") + request.prompt.count("Read") * 6
        return Reply("Answer: yes", input_tokens=min(tokens, ceiling))

    return respond


@pytest.mark.parametrize(
    ("ceiling", "cut"), [(2048, [2100, 4000, 9000]), (2050, [2060] * 3), (3000, [9000] * 3)]
)
def test_prompts_that_a_server_cuts_fail_until_it_is_mended(workspace, server, ceiling, cut):
    content = long_prompts(workspace, server, [*cut, 400, 1200, 1900])
    server.respond = counting(ceiling)
    assert workspace.run(content).provenance["trials"]["failed"] == 3
    assert server.served == 7  # one more shows that the count can't rise
    server.respond = counting(100_000)
    assert workspace.run(content).complete
    assert server.served == 10


def test_whole_prompts_of_a_round_length_are_not_taken_for_cut_ones(workspace, server):
    server.respond = counting(100_000)
    assert workspace.run(long_prompts(workspace, server, [2048] * 6)).complete
    assert server.served == 7


def test_tools_are_not_sent_to_a_chat_template_that_has_none(workspace, server):
    adjustment = {"strategies": ["simple", "with_tools"], "cases": 2}
    content = manifest(server.url, provider={"preset": "llamacpp"}, adjustment=adjustment)
    server.chat_template = "{{ messages }}"
    assert trials(workspace.run(content))["status"].to_list() == ["ok", "failed"] * 2
    assert server.served == 2
    server.chat_template = "{{ tools }}{{ messages }}"
    assert statuses(workspace.run(content)) == {"ok": 4}
