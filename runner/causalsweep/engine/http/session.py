"""The HTTP session, and what the environment allows: proxies, certificates and sockets."""

import os
import socket
import ssl
import sys
import urllib.request
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from causalsweep.core.errors import InputError
from causalsweep.providers.types import Fault

_KEPT_FOR_FILES = 64
_PLENTY = 1 << 20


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
