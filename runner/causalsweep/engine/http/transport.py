"""HTTP to one endpoint. Whatever goes wrong comes out as a `Fault` with no API key in it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar
from urllib.parse import parse_qsl

import aiohttp
import orjson
from aiohttp import BytesPayload
from yarl import URL

from causalsweep.core.files import MEGABYTE
from causalsweep.engine.http.session import AwakeClock, Deadline, proxy_for
from causalsweep.manifest.models import ModelSettings
from causalsweep.manifest.secrets import WITHHELD
from causalsweep.providers.endpoint import Endpoint
from causalsweep.providers.faults import classify
from causalsweep.providers.payloads import malformed, parse
from causalsweep.providers.types import BadKey, Completion, Fault, Json, NoSummaries
from causalsweep.providers.wire import mark_cut_off, wire_for, without_summary

_SHORTEST_REAL_KEY = 12  # shorter ones are stand-ins such as "EMPTY", which a reply may well hold
_SHORTEST_IN_AN_ERROR = 4

T = TypeVar("T")

MAX_REPLY_BYTES = 16 * MEGABYTE
_MOST_RENEWALS = 2  # a command may give new tokens for ever, and none that is accepted
_MAX_STREAM_BYTES = 256 * MEGABYTE  # every token comes in its own envelope
_MAX_FILE_BYTES = 4096 * MEGABYTE
_BAD_GATEWAY = (502, 520)  # the server behind the gateway may have done the work
_GATEWAY_TIMEOUT = (504, 524)
_LONG_S = 20.0


class KeySource(Protocol):
    def key(self, endpoint: Endpoint) -> str: ...

    def renew(self, endpoint: Endpoint, rejected: str) -> None:
        """Look for another key than this one. It may block."""


class ApiKey:
    """Keys that have been replaced are still removed."""

    def __init__(self, endpoint: Endpoint, model: ModelSettings, keys: KeySource) -> None:
        self._endpoint = endpoint
        self._model = model
        self._keys = keys
        self._used: set[str] = set()
        self._spellings: set[bytes] = set()
        query = endpoint.query.removeprefix("?")
        headers = endpoint.settings.headers
        for secret in (*headers.values(), query, *dict(parse_qsl(query)).values()):
            self._withhold(secret)
            self._withhold(secret.rpartition(" ")[2])  # without a scheme such as "Bearer"
        self._use(keys.key(endpoint))

    async def has_replaced(self, rejected: str) -> bool:
        """Look the key up again, and say whether there is now another than this one."""
        if self.value == rejected:
            await asyncio.to_thread(self._keys.renew, self._endpoint, rejected)
            self._use(self._keys.key(self._endpoint))
        return self.value != rejected

    def scrubbed(self, content: bytes) -> bytes:
        for spelling in self._spellings:
            content = content.replace(spelling, WITHHELD.encode())
        return content

    def redacted(self, text: str) -> str:
        for key in sorted(self._used, key=len, reverse=True):
            text = text.replace(key, WITHHELD)
        return text

    def _use(self, key: str) -> None:
        self.value = key
        self.json_headers = self._endpoint.headers(key, self._model)
        self.headers = {k: v for k, v in self.json_headers.items() if k != "Content-Type"}
        self._withhold(key)

    def _withhold(self, secret: str) -> None:
        if len(secret) >= _SHORTEST_IN_AN_ERROR:
            self._used.add(secret)
        if len(secret) >= _SHORTEST_REAL_KEY:
            quoted = orjson.dumps(secret)[1:-1]
            self._spellings |= {quoted, quoted.replace(b"/", b"\\/")}


class Unreachable(Fault):
    """No connection could be made, so nothing was sent."""


class TimedOut(Fault):
    pass


@dataclass(slots=True)
class Attempt:
    """What is known of one attempt, whether or not it gave a reply."""

    status: int | None = None
    headers: Mapping[str, str] | None = None
    latency_s: float | None = None
    first_token_s: float | None = None
    is_long_loss: bool = False
    """It ran out of time after so long that the model may have written all that it was allowed."""

    def failed(self, fault: Fault, after_s: float) -> None:
        fault.maybe_billed |= self.status in _BAD_GATEWAY
        timed_out = isinstance(fault, TimedOut) or self.status in _GATEWAY_TIMEOUT
        self.is_long_loss = timed_out and after_s > _LONG_S

    @property
    def met_a_gateway(self) -> bool:
        """Whether a web page turned the call away, as a firewall or a tunnel that is down does."""
        return self.status in (403, 404) and "html" in (self.headers or {}).get("Content-Type", "")


class Transport:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        clock: AwakeClock,
        endpoint: Endpoint,
        model: ModelSettings,
        keys: KeySource,
    ) -> None:
        self._session = session
        self.clock = clock
        self._endpoint = endpoint
        self._url = URL(endpoint.url)
        self._gives_summaries = True
        self._key = ApiKey(endpoint, model, keys)
        self._gives_finish_reasons = False
        self._template: object = None

    @cached_property
    def _options(self) -> dict[str, Any]:
        endpoint = self._endpoint
        return {
            "allow_redirects": False,  # a redirect would carry the key to another host
            "proxy": None if endpoint.preset == "local" else proxy_for(self._url),
            "timeout": aiohttp.ClientTimeout(sock_connect=endpoint.settings.connect_timeout_s),
        }

    async def complete(self, request: Json, attempt: Attempt, *, stream: bool) -> Completion:
        endpoint = self._endpoint.carrying(request)
        if "tools" in request and endpoint.preset in ("local", "llamacpp"):
            await self._check_template()
        request = request if self._gives_summaries else without_summary(request)
        options = endpoint.quirks.takes_stream_options
        sent = wire_for(endpoint).streamed(request, options=options) if stream else request
        try:
            completion = await self._exchange(
                partial(self._complete, endpoint, orjson.dumps(sent), attempt, stream=stream),
                is_silent=not stream,
            )
        except NoSummaries:
            if without_summary(request) is request:
                raise
            self._gives_summaries = False
            return await self.complete(request, attempt, stream=stream)
        is_capped = completion.finish == "truncated" and completion.came_as_error
        if is_capped and request.get("logprobs"):
            raise Fault(
                "stop_model",
                "the output cap of a call for log-probabilities is too low for this model. "
                "Raise its logprobs_max_tokens, to 16 for instance.",
            )
        return mark_cut_off(request, completion)

    async def fetch(self, url: str, data: bytes | aiohttp.FormData | None = None) -> bytes:
        """A GET, or with `data` a POST, to one of the endpoint's other addresses."""
        body = data() if isinstance(data, aiohttp.FormData) else data

        async def request(deadline: Deadline) -> bytes:
            headers = self._key.json_headers if isinstance(data, bytes) else self._key.headers
            name = self._endpoint.quirks.files_key_header
            if name and not url.startswith(self._endpoint.base_url):
                headers = {**self._endpoint.settings.headers, name: self._key.value}
            send = self._session.get if data is None else self._session.post
            async with send(url, data=body, headers=headers, **self._options) as response:
                content = await self._read(response, _MAX_FILE_BYTES, deadline)
            if 200 <= response.status < 300:
                return content
            verdict = classify(response.status, response.headers, content)
            raise verdict if isinstance(verdict, Fault) else Fault("rejected", verdict.finish)

        return await self._exchange(request)

    async def _exchange(
        self, request: Callable[[Deadline], Awaitable[T]], *, is_silent: bool = False
    ) -> T:
        """Make a request within its timeouts, and again if its key is bad and has been replaced."""
        renewals = 0
        while True:
            key = self._key.value
            deadline = Deadline(self.clock, self._endpoint.settings, is_silent=is_silent)
            try:
                async with deadline:
                    return await request(deadline)
            except (aiohttp.ClientError, OSError, Fault) as error:
                fault = error if isinstance(error, Fault) else self._network_fault(error, deadline)
                renewals += 1
                may_renew = isinstance(fault, BadKey) and renewals <= _MOST_RENEWALS
                if not (may_renew and await self._key.has_replaced(key)):
                    fault.args = (self._key.redacted(str(fault)),)
                    raise fault from None

    async def _complete(
        self, endpoint: Endpoint, body: bytes, attempt: Attempt, deadline: Deadline, *, stream: bool
    ) -> Completion:
        url = self._url if endpoint is self._endpoint else endpoint.url
        async with self._session.post(
            url, data=BytesPayload(body), headers=self._key.json_headers, **self._options
        ) as response:
            attempt.status, attempt.headers = response.status, response.headers
            if stream and response.status == 200 and "json" not in response.content_type:
                return await self._read_stream(endpoint, response, attempt, deadline)
            content = await self._read(response, MAX_REPLY_BYTES, deadline)
        attempt.latency_s = deadline.elapsed_s
        if response.status == 200:
            return wire_for(endpoint).decode(endpoint, parse(content))
        if isinstance(verdict := classify(response.status, response.headers, content), Fault):
            raise verdict
        return verdict

    async def _check_template(self) -> None:
        """llama.cpp leaves the tools out in silence if the model's chat template has none."""
        if self._template is None:
            with suppress(Fault):  # the call itself will show a server that is down
                url = self._endpoint.base_url.removesuffix("/v1") + "/props"
                self._template = parse(await self.fetch(url)).get("chat_template", "")
        if self._template and "tool" not in str(self._template):
            raise Fault(
                "rejected",
                "this model's chat template has no tools, so it would never see them. Choose a "
                "model that has, such as SmolLM3, or a strategy that needs none.",
            )

    async def _read(
        self, response: aiohttp.ClientResponse, limit: int, deadline: Deadline
    ) -> bytes:
        chunks, size = [], 0
        while not response.content.at_eof():
            deadline.heard()
            chunks.append(await response.content.readany())
            size += len(chunks[-1])
            if size > limit:
                raise _oversized(limit)
        return self._key.scrubbed(b"".join(chunks))

    async def _read_stream(
        self,
        endpoint: Endpoint,
        response: aiohttp.ClientResponse,
        attempt: Attempt,
        deadline: Deadline,
    ) -> Completion:
        reader, size = wire_for(endpoint).stream_reader(endpoint), 0
        deadline.heard()
        deadline.interrupt = lambda: response.content.set_exception(TimeoutError())
        try:
            async for chunk in response.content.iter_any():
                deadline.heard()
                size += len(chunk)
                if size > _MAX_STREAM_BYTES:
                    raise _oversized(_MAX_STREAM_BYTES)
                if reader.feed(chunk) and attempt.first_token_s is None:
                    attempt.first_token_s = deadline.elapsed_s
        except (aiohttp.ClientError, OSError):
            if not reader.ended:  # a whole reply is paid for, however its connection ends
                raise
        attempt.latency_s = deadline.elapsed_s
        completion = reader.finish()
        if len(completion.text) > MAX_REPLY_BYTES:
            raise _oversized(MAX_REPLY_BYTES)
        # A gateway that loses its upstream may still send [DONE], but no reason and no usage.
        if completion.finish == "ok" and "finish_reason" in completion.raw:
            self._gives_finish_reasons = True
        elif self._gives_finish_reasons and not completion.raw.keys() & {"finish_reason", "usage"}:
            raise malformed("the stream ended before the reply did")
        fields = orjson.loads(self._key.scrubbed(orjson.dumps(completion)))
        return Completion(**{**fields, "usage": completion.usage})

    def _network_fault(self, error: Exception, deadline: Deadline) -> Fault:
        address = f"{self._url.scheme}://{self._url.host_subcomponent}:{self._url.port}"
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return Fault(
                "stop_provider",
                f"the certificate of {address} is not trusted ({error.certificate_error}). "
                "If it is your own, point SSL_CERT_FILE at its authority's certificate.",
            )
        if isinstance(error, aiohttp.ClientHttpProxyError):  # its own text holds the proxy's login
            return Unreachable("retry", f"the proxy answered {error.status} for {address}")
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return Unreachable("retry", f"can't connect to {address} ({error})")
        if isinstance(error, TimeoutError):
            setting = deadline.nearest()[1]
            message = f"timed out ({setting} = {getattr(self._endpoint.settings, setting):g})"
            return TimedOut("retry", message, maybe_billed=True)
        detail = error.message if isinstance(error, aiohttp.ClientResponseError) else error
        return Fault("retry", f"the connection broke: {detail}", maybe_billed=True)


def _oversized(limit: int) -> Fault:
    return Fault("retry", f"the reply is over {limit // MEGABYTE} MB", maybe_billed=True)
