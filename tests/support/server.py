"""A model server on 127.0.0.1 whose replies and faults a test scripts.

    with ModelServer(lambda request: RESET if request.number == 0 else "Yes") as server:
        run_something(base_url=server.url)
    assert len(server.requests) == 2

It speaks Chat Completions, Responses and Anthropic Messages, streamed or not, and both batch APIs
(`server.batches`). For a process of its own, see `python -m tests.support.server --help`.
"""

import argparse
import asyncio
import inspect
import math
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Self

import orjson
from aiohttp import web

from tests.support import server_protocols as protocols
from tests.support.server_batches import Batches
from tests.support.server_limits import RateLimits
from tests.support.server_script import Error, Json, Outcome, Protocol, Reply, Request, Respond
from tests.support.server_sending import send

_PATHS: Mapping[Protocol, str] = {
    "openai": "chat/completions",
    "responses": "responses",
    "anthropic": "messages",
}


class ModelServer:
    """Serves from a thread of its own. `respond` and `latency` may be changed while it runs.

    `respond` runs on the server's event loop, so one that waits should be async. What it raises
    is raised again on leaving the `with` block. A throttled request never reaches it.
    """

    def __init__(
        self,
        respond: Respond = lambda _: "Yes",
        *,
        latency: float = 0,
        requests_per_minute: float | None = None,
        tokens_per_minute: float | None = None,
        limit_headers: bool = True,
        record: bool = True,
        port: int = 0,
    ) -> None:
        self.respond = respond
        self.latency = latency
        self.port = port
        self.requests: list[Request] = []
        """What reached `respond`, unless `record` is off."""
        self.models: Json | None = None
        """What it lists as its models, if anything."""
        self.chat_template = "{{ tools }}{{ messages }}"
        self.served = 0
        self.throttled = 0
        self.in_flight = 0
        self.peak_concurrency = 0
        self.batches = Batches(partial(self._answer, batched=True))
        self._record = record
        self._limit_headers = limit_headers
        self._script_errors: list[Exception] = []
        self._running: tuple[threading.Thread, Future[None]] | None = None
        self.set_limits(requests_per_minute, tokens_per_minute)

    @property
    def url(self) -> str:
        """The `base_url` for all three protocols."""
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def prompts(self) -> list[str]:
        return [request.prompt for request in self.requests]

    def set_limits(
        self, requests_per_minute: float | None = None, tokens_per_minute: float | None = None
    ) -> None:
        self._limits = RateLimits(requests_per_minute, tokens_per_minute, self._limit_headers)

    def start(self) -> None:
        """Listen, on the same port as before if there was one."""
        listening: Future[None] = Future()
        stopping: Future[None] = Future()
        thread = threading.Thread(
            target=asyncio.run, args=(self._serve(listening, stopping),), daemon=True
        )
        thread.start()
        listening.result(timeout=30)
        self._running = thread, stopping

    def stop(self) -> None:
        """Drop every connection and refuse new ones, as in an outage. Batches are kept."""
        if self._running is not None:
            thread, stopping = self._running
            self._running = None
            stopping.set_result(None)
            thread.join()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._script_errors:
            raise self._script_errors[0]

    async def _serve(self, listening: Future[None], stopping: Future[None]) -> None:
        app = web.Application(client_max_size=2**28)
        for protocol, path in _PATHS.items():
            app.router.add_post(f"/{{root:(?:.*/)?}}{path}", partial(self._call, protocol))
        app.add_routes([*self.batches.routes(), web.get("/stats", self._stats)])
        app.router.add_get("/props", self._props)
        app.add_routes([web.get(path, self._models) for path in ("/v1/models", "/api/tags")])
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", self.port, backlog=4096).start()
        except OSError as error:
            listening.set_exception(error)
        else:
            self.port = runner.addresses[0][1]
            listening.set_result(None)
            await asyncio.wrap_future(stopping)
        await runner.cleanup()

    async def _models(self, _: web.Request) -> web.Response:
        return web.json_response(self.models or {}, status=200 if self.models else 404)

    async def _props(self, _: web.Request) -> web.Response:
        return web.json_response({"chat_template": self.chat_template})

    async def _stats(self, _: web.Request) -> web.Response:
        names = ("served", "throttled", "peak_concurrency")
        return web.json_response({name: getattr(self, name) for name in names})

    async def _call(self, protocol: Protocol, http: web.Request) -> web.StreamResponse:
        body = orjson.loads(await http.read())
        if wait := self._limits.admit(protocols.estimate_tokens(protocols.prompt_of(body))):
            return self._throttle(protocol, wait)
        self.in_flight += 1
        self.peak_concurrency = max(self.peak_concurrency, self.in_flight)
        try:
            headers = self._limits.headers(protocol)
            request, outcome = await self._answer(protocol, body, http.headers, http.path_qs)
            if self.latency:
                await asyncio.sleep(self.latency)
            if isinstance(outcome, Reply):
                self._limits.count_output(protocols.token_counts(request, outcome)[1])
            return await send(http, request, outcome, headers)
        finally:
            self.in_flight -= 1

    def _throttle(self, protocol: Protocol, wait: float) -> web.Response:
        self.throttled += 1
        headers = self._limits.headers(protocol) | {"Retry-After": str(math.ceil(wait))}
        if self._limit_headers:
            headers["retry-after-ms"] = str(math.ceil(wait * 1000))
        error = Error(429, "Rate limit reached.", "rate_limit_exceeded")
        payload = protocols.error_payload(protocol, error)
        return web.json_response(payload, status=429, headers=headers)

    async def _answer(
        self,
        protocol: Protocol,
        body: Json,
        headers: Mapping[str, str],
        path: str,
        *,
        batched: bool = False,
    ) -> tuple[Request, Outcome]:
        prompt = protocols.prompt_of(body)
        request = Request(prompt, body, headers, protocol, self.served, path, batched)
        self.served += 1
        if self._record:
            self.requests.append(request)
        try:
            outcome = self.respond(request)
            if inspect.isawaitable(outcome):
                outcome = await outcome
        except Exception as error:
            self._script_errors.append(error)
            return request, Error(400, f"The test's respond function raised {error!r}")
        return request, Reply(outcome) if isinstance(outcome, str) else outcome


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Give one reply to every call. Prints the base URL; GET /stats gives counts."
    )
    parser.add_argument("--reply", default="Yes")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--latency", type=float, default=0, help="in seconds")
    parser.add_argument("--requests-per-minute", type=float)
    parser.add_argument("--tokens-per-minute", type=float)
    parser.add_argument("--no-limit-headers", dest="limit_headers", action="store_false")
    parser.add_argument("--seconds", type=float, default=3600, help="how long to serve")
    options = vars(parser.parse_args())
    reply, seconds = options.pop("reply"), options.pop("seconds")
    with ModelServer(lambda _: reply, record=False, **options) as server:
        print(server.url, flush=True)
        with suppress(KeyboardInterrupt):
            time.sleep(seconds)


if __name__ == "__main__":
    main()
