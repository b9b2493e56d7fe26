"""All three protocols against the real llama.cpp server, on a 135M model."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from causalsweep.core.asking import Message, ToolResult, ToolRound
from causalsweep.local.models import _environment, serve
from causalsweep.providers.types import Question, ToolSpec
from tests.support.provider_calls import APIS, call, endpoint_of, model_of

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ESSAY = Question("Write a long essay on rain.", 16)
VERDICT = {
    "type": "object",
    "properties": {"wet": {"type": "boolean"}},
    "required": ["wet"],
    "additionalProperties": False,
}


async def test_every_protocol_reads_the_real_server(tmp_path):
    model = model_of(temperature=0)
    async with serve(MODEL, tmp_path, log_path=tmp_path / "log", notify=print) as url:
        endpoints = {api: endpoint_of("llamacpp", api=api, base_url=url) for api in APIS}
        for endpoint in endpoints.values():
            for stream in (False, True):
                reply = await call(endpoint, model, ESSAY, stream=stream)
                assert reply.text.strip() and reply.served_model
                assert (reply.finish, reply.usage.output_tokens) == ("truncated", 16)
                assert 10 < reply.usage.input_tokens < 60
            assert (await call(endpoint, model, Question("rain " * 9000, 16))).finish == "too_long"

        chat = endpoints["openai"]
        verdict = await call(chat, model, Question("Is rain wet? Reply in JSON.", 32, VERDICT))
        assert (verdict.finish, type(json.loads(verdict.text)["wet"])) == ("ok", bool)
        first = await call(chat, model, Question("Is rain wet? Yes or No?", logprobs=True))
        assert max(first.logprobs, key=first.logprobs.get) == first.text


@pytest.fixture
def url_with_tools(tmp_path):
    command = [sys.executable, "-m", "tests.support.llama_with_tools", MODEL, tmp_path, "1"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    root, environment = Path(__file__).parents[2], _environment(downloads=True)
    with subprocess.Popen(command, cwd=root, env=environment, **pipes) as child:
        ready = next(line for line in child.stdout if line.startswith(b'["ready"'))
        yield f"{json.loads(ready)[1]}/v1"


@pytest.mark.slow
async def test_a_conversation_with_a_round_of_tools_in_every_protocol(url_with_tools):
    """So small a model calls a tool only if it is shown how, and made to."""
    shown = '<tool_call>\n{"name": "parents", "arguments": {"node": "X"}}\n</tool_call>'
    node = {"type": "object", "properties": {"node": {"enum": ["X"]}}, "required": ["node"]}
    question = Question(
        f"Repeat this exactly:\n{shown}",
        48,
        system="Be exact.",
        earlier=(Message("user", "Go"), Message("assistant", shown)) * 2,
        tools=(ToolSpec("parents", "The parents of a node.", node),),
        rounds_left=1,
    )
    for api in APIS:
        endpoint = endpoint_of("llamacpp", api=api, base_url=url_with_tools)
        must = {"tool_choice": {"type": "any"} if api == "anthropic" else "required"}
        made_to = model_of(temperature=0, extra_body=must | {"parallel_tool_calls": False})
        first = await call(endpoint, made_to, question, stream=True)
        (called,) = first.tool_calls
        assert (called.name, json.loads(called.arguments)) == ("parents", {"node": "X"})
        done = ToolRound(first.text, first.raw["turn"], (ToolResult(called, "rain " * 20),))
        last = replace(question, max_tokens=16, rounds=(done,), rounds_left=0)
        second = await call(endpoint, model_of(temperature=0), last)
        assert second.usage.input_tokens > first.usage.input_tokens + 40
