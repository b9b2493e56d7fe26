"""The HTTP session, what the environment allows it, and the clock that times its attempts."""

import asyncio
import math
import os
import socket
import ssl
import sys
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from causalsweep.core.errors import InputError
from causalsweep.manifest.models import ProviderSettings
from causalsweep.providers.types import Fault

_KEPT_FOR_FILES = 96
_PLENTY = 1 << 20

_TICK_S = 0.1
_SHORTEST_PAUSE_S = 1.0


def open_session() -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, ssl=_trust(), socket_factory=_keep_alive_socket)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def proxy_for(url: URL) -> URL | None:
    # Looked up once: aiohttp's `trust_env` would do it on every request, in a thread.
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    for exempt in proxies.get("no", "").split(","):
        with suppress(ValueError):  # urllib has dealt with names, but knows no address ranges
            if ip_address(url.host or "") in ip_network(exempt.strip(), strict=False):
                return None
    with suppress(ValueError):
        address = URL(proxy if "://" in proxy else f"http://{proxy}")
        if address.host and address.scheme in ("http", "https"):
            return address
    raise Fault(
        "stop_provider",
        "the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http:// or https:// "
        f"address. Mend it, or add {url.host} to NO_PROXY.",
    )


def _trust() -> ssl.SSLContext | bool:
    """The default context reads SSL_CERT_FILE and SSL_CERT_DIR."""
    name = "REQUESTS_CA_BUNDLE" if os.environ.get("REQUESTS_CA_BUNDLE") else "CURL_CA_BUNDLE"
    bundle = os.environ.get(name)
    if not bundle or bundle == os.environ.get("SSL_CERT_FILE") or not os.access(bundle, os.R_OK):
        return True
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(**{"capath" if Path(bundle).is_dir() else "cafile": bundle})
    except ssl.SSLError:
        raise InputError(f"{name}: {bundle} holds no PEM certificate. Mend or unset it.") from None
    return context


def _keep_alive_socket(address: tuple[Any, ...]) -> socket.socket:
    """Routers drop connections that are silent for minutes, as a reasoning model's are."""
    created = socket.socket(*address[:3])
    created.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):
        if hasattr(socket, option):
            created.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), 60)
    return created


def available_sockets() -> int:
    """Every call in flight takes a file descriptor. Raise our limit, and say what that leaves."""
    if sys.platform == "win32":
        return _PLENTY
    import resource

    soft, hard = (
        _PLENTY if limit == resource.RLIM_INFINITY else limit
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    for wanted in (hard, 10_240):  # macOS refuses more than the second, whatever it reports
        if soft < wanted <= hard:
            with suppress(ValueError, OSError):
                ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, ceiling))
                soft = wanted
    return max(soft - _KEPT_FOR_FILES, soft // 4)


class AwakeClock:
    """Leaves out the time in which the machine slept or the process was stopped.

    It is read ten times a second, so a longer gap between two readings is such a pause.
    """

    def __init__(self) -> None:
        self._read_at = time.perf_counter()
        self._paused_s = self._due_at = 0.0
        self.lag_s = 0.0
        """How late the latest readings were. A reply waits about as long before it is timed."""
        self._tick()

    def now(self) -> float:
        moment = time.perf_counter()
        if moment - self._read_at > _SHORTEST_PAUSE_S:
            self._paused_s += moment - self._read_at
        self._read_at = moment
        return moment - self._paused_s

    def close(self) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        moment = self.now()
        if self._due_at:
            late_s = max(moment - self._due_at, 0.0)
            self.lag_s = round(self.lag_s + (late_s - self.lag_s) / 3, 4)
        self._due_at = moment + _TICK_S
        self._timer = asyncio.get_running_loop().call_later(_TICK_S, self._tick)


class Deadline:
    """Enforces `timeout_s` and `idle_timeout_s` on one attempt.

    An unstreamed reply `is_silent` until it is whole, so by default that is not idleness.
    """

    def __init__(self, clock: AwakeClock, settings: ProviderSettings, *, is_silent: bool) -> None:
        self.interrupt: Callable[[], None] | None = None
        """Called when the time is up, in place of cancelling the attempt."""
        self._clock = clock
        self._settings = settings
        self._started = self._heard_at = clock.now()
        if is_silent and "idle_timeout_s" not in settings.model_fields_set:
            self._heard_at = math.inf
        self._timeout = asyncio.Timeout(None)

    @property
    def elapsed_s(self) -> float:
        return round(self._clock.now() - self._started, 6)  # further digits would only take disk

    def heard(self) -> None:
        """The server has sent something."""
        self._heard_at = self._clock.now()

    def nearest(self) -> tuple[float, str]:
        """When the attempt runs out of time, and under which setting."""
        return min(
            (self._started + self._settings.timeout_s, "timeout_s"),
            (self._heard_at + self._settings.idle_timeout_s, "idle_timeout_s"),
        )

    async def __aenter__(self) -> None:
        await self._timeout.__aenter__()
        self._check(min(self._settings.timeout_s, self._settings.idle_timeout_s))

    async def __aexit__(self, *ending: Any) -> None:
        """Raises `TimeoutError` if the time is up."""
        self._timer.cancel()
        await self._timeout.__aexit__(*ending)

    def _check(self, left: float | None = None) -> None:
        loop = asyncio.get_running_loop()
        if (left := left or self.nearest()[0] - self._clock.now()) > 0:
            self._timer = loop.call_later(min(left, self._settings.idle_timeout_s), self._check)
        elif self.interrupt:
            self.interrupt()
        else:
            self._timeout.reschedule(loop.time())
