"""A Chat Completions server in a process of its own, light enough not to slow any client down.

It reads no more of a request than it must, and picks among replies that it made at the start.
"""

import asyncio
import http.client
import math
import random
import re
import resource
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Literal, cast

import orjson
import uvloop

from benchmarks.processes import ROOT, BenchmarkError
from benchmarks.replies import WRITERS
from tests.support.limiters import LIMITERS
from tests.support.server_limits import RateLimits

_REPLIES = 1024
_CONNECTIONS = 16384
_BYTES_PER_TOKEN = 4
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_MODEL = re.compile(rb'"model": ?("[^"]*")')
_RESPONSE = b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n%b\r\n%b"
_COMPLETION = (
    b'{"id":"chatcmpl-%d","object":"chat.completion","created":1700000000,"model":%b,'
    b'"choices":[{"index":0,"message":{"role":"assistant","content":%b},"finish_reason":"stop"}],'
    b'"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}}'
)
_THROTTLED = b'{"error":{"message":"Rate limit reached.","code":"rate_limit_exceeded"}}'
_NO_PROMPT = b'{"error":{"message":"There is no message.","code":"invalid_request_error"}}'


@dataclass(frozen=True)
class Behaviour:
    latency_s: float = 0.02
    replies: Literal["reasoned", "probability", "pairs", "number", "edges"] = "reasoned"
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    tells: Literal["headers", "whole_seconds", "fractional_seconds", "nothing"] = "headers"
    """Limit headers on every response, or at most a Retry-After on a 429."""
    retry_after: int | None = None
    """Sent in place of the true wait."""
    window: tuple[Literal["fixed", "sliding"], float] | None = None
    """Requests are counted in windows of this many seconds, not in a one-second bucket."""
    at_once: int | None = None
    long_tail: bool = False
    """Latency is lognormal around `latency_s` with sigma 1, and 2% of calls take 50 times that."""
    halves_after: int | None = None
    """The request limit drops by half once this many calls are answered."""


@dataclass(slots=True)
class Counts:
    answered: int = 0
    throttled: int = 0
    tokens: int = 0
    request_bytes: int = 0
    peak_in_flight: int = 0
    first_request_at: float = 0
    last_reply_at: float = 0
    halved_at: float = 0
    cpu_s: float = 0
    """The server's own, since it began to listen."""
    used: list[float] = field(default_factory=list)
    """If there is a limit, how much of it was used in each second from the first request."""
    accepted: list[int] = field(default_factory=list)
    refused: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Server:
    port: int
    behaviour: Behaviour

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def counts(self) -> Counts:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", "/counts")
            return Counts(**orjson.loads(connection.getresponse().read()))

    def limit_used(self) -> float:
        """From the first request to the last reply. The bucket starts full, so it can pass 1."""
        counts, limits = self.counts(), self.behaviour
        if not counts.answered:
            return 0
        seconds = counts.last_reply_at - counts.first_request_at
        if counts.halved_at:
            seconds -= (counts.last_reply_at - counts.halved_at) / 2
        return max(
            counts.answered / (limits.requests_per_minute or math.inf),
            counts.tokens / (limits.tokens_per_minute or math.inf),
        ) / (seconds / 60)


@contextmanager
def serving(behaviour: Behaviour) -> Iterator[Server]:
    command = [sys.executable, "-m", "benchmarks.server", orjson.dumps(behaviour).decode()]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdin=pipe, stdout=pipe) as process:
        port = process.stdout.readline() if process.stdout else b""
        if not port:
            raise BenchmarkError("the server did not start")
        yield Server(int(port), behaviour)


class _Model:
    def __init__(self, behaviour: Behaviour) -> None:
        write = WRITERS[behaviour.replies]
        self._texts = [orjson.dumps(write(seed)) for seed in range(_REPLIES)]
        self._behaviour = behaviour
        self._limit(behaviour.requests_per_minute)
        self._window = None
        if behaviour.window and behaviour.requests_per_minute:
            kind, seconds = behaviour.window
            self._window = LIMITERS[kind](behaviour.requests_per_minute / 60, seconds)
        self._random = random.Random(0)
        self._counts = Counts()
        self._in_flight = 0
        self._call_later = asyncio.get_running_loop().call_later
        self._cpu_at_start_s = time.process_time()

    def report(self, transport: asyncio.Transport) -> None:
        self._counts.cpu_s = time.process_time() - self._cpu_at_start_s
        _send(transport, b"200 OK", orjson.dumps(self._counts))

    def ask(self, transport: asyncio.Transport, body: bytes) -> None:
        counts = self._counts
        if b'"content"' not in body:  # Curator asks an empty question to see the limit headers.
            _send(transport, b"400 Bad Request", _NO_PROMPT, self._limit_headers())
            return
        counts.first_request_at = counts.first_request_at or time.time()
        latency_s = self._behaviour.latency_s
        if self._behaviour.long_tail:
            latency_s *= self._random.lognormvariate(0, 1)
            latency_s *= 50 if self._random.random() < 0.02 else 1
        if (self._limits or self._behaviour.at_once) and (wait_s := self._admit(body, latency_s)):
            counts.throttled += 1
            headers = self._limit_headers() + self._retry_headers(wait_s)
            _send(transport, b"429 Too Many Requests", _THROTTLED, headers)
            return
        self._in_flight += 1
        counts.peak_in_flight = max(counts.peak_in_flight, self._in_flight)
        headers = self._limit_headers()
        self._call_later(latency_s, self._answer, transport, body, headers)

    def _admit(self, body: bytes, latency_s: float) -> float:
        """0 if the request is let in, or else the seconds until it could be."""
        counts, behaviour, moment = self._counts, self._behaviour, time.time()
        tokens, wait_s = len(body) // _BYTES_PER_TOKEN, 0.0
        if behaviour.at_once:
            wait_s = latency_s if self._in_flight >= behaviour.at_once else 0
        elif self._window:
            wait_s = self._window.wait_s(moment)
        elif self._limits:
            wait_s = self._limits.admit(tokens)
        second = int(moment - counts.first_request_at)
        for series in (counts.used, counts.accepted, counts.refused):
            series.extend([0] * (second + 1 - len(series)))
        (counts.refused if wait_s else counts.accepted)[second] += 1
        if not wait_s and behaviour.at_once:
            counts.used[second] += latency_s / behaviour.at_once
        elif not wait_s and behaviour.tokens_per_minute:
            tokens += len(self._texts[zlib.crc32(body) % _REPLIES]) // _BYTES_PER_TOKEN
            counts.used[second] += tokens * 60 / behaviour.tokens_per_minute
        elif not wait_s and behaviour.requests_per_minute:
            counts.used[second] += (120 if counts.halved_at else 60) / behaviour.requests_per_minute
        return wait_s

    def _answer(self, transport: asyncio.Transport, body: bytes, headers: bytes) -> None:
        self._in_flight -= 1
        if transport.is_closing():
            return
        counts, model = self._counts, _MODEL.search(body)
        text = self._texts[zlib.crc32(body) % _REPLIES]
        read, written = len(body) // _BYTES_PER_TOKEN, len(text) // _BYTES_PER_TOKEN
        fields = counts.answered, model[1] if model else b'""', text, read, written, read + written
        _send(transport, b"200 OK", _COMPLETION % fields, headers)
        counts.answered += 1
        counts.tokens += read + written
        counts.request_bytes += len(body)
        counts.last_reply_at = time.time()
        if self._limits:
            self._limits.count_output(written)
        if counts.answered == self._behaviour.halves_after:
            counts.halved_at = counts.last_reply_at
            self._limit((self._behaviour.requests_per_minute or 0) / 2)

    def _limit(self, requests: float | None) -> None:
        tokens, headers = self._behaviour.tokens_per_minute, self._behaviour.tells == "headers"
        self._limits = RateLimits(requests, tokens, headers) if requests or tokens else None

    def _limit_headers(self) -> bytes:
        if not self._limits:
            return b""
        headers = self._limits.headers("openai")
        return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()

    def _retry_headers(self, wait_s: float) -> bytes:
        if self._behaviour.tells == "nothing":
            return b""
        wait_s = self._behaviour.retry_after or wait_s
        milliseconds = math.ceil(wait_s * 1000)
        if self._behaviour.tells == "fractional_seconds":
            return b"Retry-After: %.3f\r\n" % (milliseconds / 1000)
        exact = b"retry-after-ms: %d\r\n" % milliseconds
        whole = b"Retry-After: %d\r\n" % math.ceil(wait_s)
        return whole + exact if self._behaviour.tells == "headers" else whole


class _Connection(asyncio.Protocol):
    def __init__(self, model: _Model) -> None:
        self._model = model
        self._received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, complete, body = self._received.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if not complete or (length and len(body) < int(length[1])):
            return
        self._received = b""  # No client sends a second request before the first is answered.
        if head.startswith(b"GET"):
            self._model.report(self._transport)
        else:
            self._model.ask(self._transport, body)


def _send(transport: asyncio.Transport, status: bytes, body: bytes, headers: bytes = b"") -> None:
    transport.write(_RESPONSE % (status, len(body), headers, body))


async def _serve(behaviour: Behaviour) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_CONNECTIONS, hard)), hard))
    model = _Model(behaviour)
    listener = await asyncio.get_running_loop().create_server(
        lambda: _Connection(model), "127.0.0.1", 0, backlog=_CONNECTIONS
    )
    print(listener.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # until the benchmark is done with us, or dies


if __name__ == "__main__":
    uvloop.run(_serve(Behaviour(**orjson.loads(sys.argv[1]))))
