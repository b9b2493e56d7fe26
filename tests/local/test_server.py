"""The real server on the real 135M model, and a loopback hub for downloads that go wrong."""

import asyncio
import hashlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import aiohttp
import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer

from causalsweep.core.errors import InputError
from causalsweep.local.models import serve
from causalsweep.local.store import prepare

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def gguf_path():
    return prepare(MODEL, Path(), print)


@pytest.fixture
def start(tmp_path):
    def start(model_id, notify=print):
        return serve(model_id, tmp_path, log_path=tmp_path / "server.log", notify=notify, slots=1)

    return start


@pytest.fixture
async def hub(tmp_path, monkeypatch):
    """Serves the files put into `hub.files` as the repository `lab/model`."""
    files = {}
    commit = "1" * 40

    async def describe(_):
        siblings = [{"rfilename": name} for name in files]
        return web.json_response({"id": "lab/model", "sha": commit, "siblings": siblings})

    async def send(request):
        name = request.match_info["name"]
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(name.encode()).hexdigest()}
        return web.Response(body=files[name], headers=headers)

    app = web.Application()
    app.router.add_get("/api/models/lab/model", describe)
    app.router.add_get("/lab/model/resolve/{commit}/{name}", send)
    async with LoopbackServer(app, host="127.0.0.1") as server:
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        server.files = files
        yield server


def servers_of(pid):
    children = psutil.Process(pid).children()
    return [child for child in children if "causalsweep.local.child" in child.cmdline()]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE  # a container may never reap orphans
    except psutil.NoSuchProcess:
        return False


async def failure(start, model_id):
    with pytest.raises(InputError) as caught:
        async with start(model_id):
            pass
    assert not servers_of(os.getpid())
    return str(caught.value)


async def post(url, **body):
    async with aiohttp.request("POST", url, json=body, raise_for_status=True) as response:
        return await response.json()


async def chat(url, prompt, **settings):
    messages = [{"role": "user", "content": prompt}]
    reply = await post(f"{url}/chat/completions", messages=messages, temperature=0, **settings)
    return reply["choices"][0]


@pytest.mark.usefixtures("gguf_path")
async def test_it_answers_and_stops_without_the_network_or_our_keys(start, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    progress = []
    async with start(MODEL, progress.append) as url:
        (child,) = servers_of(os.getpid())
        assert "sk-secret" not in child.environ().values()
        assert os.getpgid(child.pid) != os.getpgrp(), "Ctrl-C would reach it"
        assert {each.laddr.ip for each in child.net_connections()} == {"127.0.0.1"}

        text = await chat(url, "What is the capital of France?", max_tokens=8)
        assert "Paris" in text["message"]["content"]

        vote = await chat(url, "Is ice cold?", max_tokens=1, logprobs=True, top_logprobs=5)
        assert "Yes" in [each["token"] for each in vote["logprobs"]["content"][0]["top_logprobs"]]

        schema = {
            "type": "array",
            "items": {"type": "string", "maxLength": 3},
            "minItems": 1,
            "maxItems": 2,
        }
        shape = {"type": "json_schema", "json_schema": {"name": "fruits", "schema": schema}}
        listed = await chat(url, "List ten fruits.", max_tokens=40, response_format=shape)
        fruits = json.loads(listed["message"]["content"])
        assert len(fruits) <= 2 and max(map(len, fruits)) <= 3

        assert (await post(f"{url}/responses", input="Hi", max_output_tokens=2))["output"]
        messages = [{"role": "user", "content": "Hi"}]
        assert (await post(f"{url}/messages", messages=messages, max_tokens=2))["content"]
    assert progress == [f"Loading {MODEL}"]
    assert not child.is_running()


async def test_the_server_ends_when_its_parent_is_killed(gguf_path, tmp_path):
    script = (
        "import asyncio, pathlib, sys\n"
        "from causalsweep.local.models import serve\n"
        "async def main(here=pathlib.Path()):\n"
        "    async with serve(sys.argv[1], here, log_path=here / 'log', notify=len, slots=1):\n"
        "        print('ready', flush=True)\n"
        "        await asyncio.sleep(200)\n"
        "asyncio.run(main())"
    )
    command = [sys.executable, "-c", script, gguf_path]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"ready\n"
        (child,) = servers_of(parent.pid)
        parent.kill()
    async with asyncio.timeout(60):
        while is_alive(child):
            await asyncio.sleep(0.02)


async def test_cancelling_a_stalled_download_stops_the_child(start, hub, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.setblocking(False)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        starting = asyncio.create_task(failure(start, "lab/model"))
        connection, _ = await asyncio.get_running_loop().sock_accept(silent)
        with connection, pytest.raises(asyncio.CancelledError):
            starting.cancel()
            await starting
    assert not servers_of(os.getpid())


async def test_a_downloaded_gguf_is_found_again_when_the_hub_is_gone(start, hub, gguf_path):
    hub.files.update({"m-Q4_K_M.gguf": b"other", "m-Q8_0.gguf": gguf_path.read_bytes()})
    async with start("lab/model:Q8_0"):
        await hub.close()
    async with start("lab/model:m-Q8_0.gguf") as url:
        assert (await chat(url, "Hi", max_tokens=1))["message"]["content"]
    assert "Check the network" in await failure(start, "lab/model:Q4_K_M")


async def test_an_unknown_repository_is_named(start, hub):
    assert "lab/absent: no such folder" in await failure(start, "lab/absent")


async def test_another_architecture_is_refused_before_its_weights_are_fetched(start, hub, tmp_path):
    hub.files["config.json"] = b'{"model_type": "gpt2"}'
    for name in ("tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        hub.files[name] = b"{}"
    assert "'gpt2' architecture can't be converted. Use a GGUF" in await failure(start, "lab/model")
    assert not list(tmp_path.rglob("*.safetensors"))


async def test_a_truncated_gguf_is_reported(start, gguf_path, tmp_path):
    with gguf_path.open("rb") as whole:
        (tmp_path / "cut.gguf").write_bytes(whole.read(4_000_000))
    message = await failure(start, "cut.gguf")
    assert "cut.gguf: llama.cpp can't load it" in message
    assert "corrupted or incomplete" in message
