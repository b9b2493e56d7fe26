"""The test server does what the other tests rely on."""

import asyncio
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from causalsweep.providers.endpoint import read_allowances
from causalsweep.providers.types import Fault, Question
from tests.support import server_script as script
from tests.support.provider_calls import APIS, call, makers_endpoint, model_of
from tests.support.server import ModelServer
from tests.support.server_script import Broken

BODY = {"model": "m", "messages": [{"role": "user", "content": "four" * 10}]}


def ask(url, api="openai", stream=False):
    return call(makers_endpoint(api, url), model_of(), Question("Q", 99), stream=stream)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
async def test_no_scripted_fault_is_read_as_a_reply(api, stream):
    with ModelServer() as server:
        unreadable = (script.HTML_PAGE, script.BLANK_BODY, Broken("oversized", megabytes=1))
        for fault in (*unreadable, script.ERROR_IN_200, script.ERROR_MID_STREAM):
            server.respond = lambda _, fault=fault: fault
            with pytest.raises(Fault) as raised:
                await ask(server.url, api, stream)
            assert raised.value.kind == "retry"
        for fault in (script.RESET, script.HALF_BODY):
            server.respond = lambda _, fault=fault: fault
            with pytest.raises(aiohttp.ClientError):
                await ask(server.url, api, stream)
    assert len(server.requests) == 7


@pytest.mark.parametrize("fault", [script.STALL, script.STALL_MID_BODY, script.TRICKLE])
async def test_stopping_drops_stalled_calls_and_a_restart_keeps_the_port(fault):
    with ModelServer(lambda request: fault if request.number < 3 else "Back") as server:
        url = server.url
        stalled = asyncio.gather(*(ask(url) for _ in range(3)), return_exceptions=True)
        while server.in_flight < 3:
            await asyncio.sleep(0.01)
        server.stop()
        assert all(isinstance(error, aiohttp.ClientError) for error in await stalled)
        with pytest.raises(aiohttp.ClientConnectorError):
            await ask(url)
        server.start()
        assert (await ask(url)).text == "Back"
    assert server.peak_concurrency == 3


@pytest.mark.parametrize("limit_headers", [True, False])
@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize("limits", [(1, None), (None, 2)])
async def test_a_limit_throttles_until_it_is_lifted(api, limits, limit_headers):
    with ModelServer(limit_headers=limit_headers) as server:
        server.set_limits(*limits)
        url = makers_endpoint(api, server.url).url
        async with aiohttp.ClientSession() as session:
            first, second = [await session.post(url, json=BODY) for _ in range(2)]
            server.set_limits()
            third = await session.post(url, json=BODY)
    assert [first.status, second.status, third.status] == [200, 429, 200]
    assert int(second.headers["Retry-After"]) >= 1
    assert (server.served, server.throttled) == (2, 1)
    found = read_allowances(first.headers)
    reported = tuple(limit and limit.per_minute for limit in map(found.get, ("requests", "tokens")))
    assert reported == (limits if limit_headers else (None, None))


async def test_a_mistake_in_a_script_fails_the_test():
    async def respond(request):
        return request.body["absent"]

    with pytest.raises(KeyError), ModelServer(respond) as server, pytest.raises(Fault):
        await ask(server.url)


async def test_it_runs_as_a_program():
    command = [sys.executable, "-m", "tests.support.server", "--reply", "Hi", "--seconds", "60"]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert (await ask(process.stdout.readline().strip())).text == "Hi"
        finally:
            process.terminate()
