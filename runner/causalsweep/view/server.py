"""The HTTP side of `view`: it only reads, on 127.0.0.1, for whoever has its secret address."""

import asyncio
import hashlib
import re
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from causalsweep.core.errors import InputError
from causalsweep.report.html.clipping import encoded
from causalsweep.report.html.page import page
from causalsweep.view.run import Page, Search
from causalsweep.view.runs import Runs

_ADDRESS = "127.0.0.1"
# With any port, since a tunnel may change it. Another name could be a site's that points here.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-cache",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_WHOLE = re.compile(r"[0-9]{1,15}")
_FILTER = "is."
_MOST_LISTED = 2000


@asynccontextmanager
async def serving(results: Path, port: int) -> AsyncIterator[str]:
    """Gives the address of the list of runs. Port 0 is any free one.

    Its token is in the path, since a cookie would also go to other users' ports on this machine.
    """
    token = secrets.token_urlsafe(24)
    runner = web.AppRunner(_application(Runs(results), token), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, _ADDRESS, port).start()
        except OSError:
            raise InputError(f"port {port} can't be used. Choose another with --port.") from None
        yield f"http://{_ADDRESS}:{runner.addresses[0][1]}/{token}/"
    finally:
        await runner.cleanup()


def _application(runs: Runs, token: str) -> web.Application:
    shell = page("Runs", {})

    async def front_end(_: web.Request) -> web.Response:
        return web.Response(body=shell, content_type="text/html", charset="utf-8")

    def overview(request: web.Request) -> bytes:
        return encoded(runs.run(request.match_info["run"]).overview())

    def trials(request: web.Request) -> bytes:
        given = request.query
        wanted = {k.removeprefix(_FILTER): v for k, v in given.items() if k.startswith(_FILTER)}
        start, most = _number(given.get("start", "0")), _number(given.get("most", "100"))
        at = _number(given["at"]) if _WHOLE.fullmatch(given.get("at", "")) else None
        page = Page(start, min(max(most, 1), _MOST_LISTED), at)
        search = Search(given.get("text", ""), given.get("only") == "replies")
        run = runs.run(request.match_info["run"])
        return encoded(run.trials(wanted, given.get("order", ""), page, search))

    def trial(request: web.Request) -> bytes:
        run = runs.run(request.match_info["run"])
        return encoded(run.trial(_number(request.match_info["number"])))

    @web.middleware
    async def with_token(request: web.Request, handler: Handler) -> web.StreamResponse:
        given = request.raw_path.removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(text="Open the whole address that `causalsweep view` printed.")
        return await handler(request)

    application = web.Application(
        middlewares=[_guarded, with_token, web.normalize_path_middleware()]
    )
    application.add_routes(
        [
            web.get("/{token}/", front_end),
            web.get("/{token}/api/runs", _as_json(lambda _: encoded(runs.listed()))),
            web.get("/{token}/runs/{run}/", front_end),
            web.get("/{token}/runs/{run}/api/run", _as_json(overview)),
            web.get("/{token}/runs/{run}/api/trials", _as_json(trials)),
            web.get("/{token}/runs/{run}/api/trials/{number}", _as_json(trial)),
        ]
    )
    return application


@web.middleware
async def _guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
        raise web.HTTPForbidden(text=f"Open this page at {_ADDRESS} or localhost.")
    try:
        response = await handler(request)
    except InputError as error:
        response = web.Response(status=404, text=str(error))
    response.headers.update(_HEADERS)
    return response


def _as_json(answer: Callable[[web.Request], bytes]) -> Handler:
    """The ETag lets a page that asks every few seconds see that nothing has changed."""

    async def handler(request: web.Request) -> web.Response:
        body = await asyncio.to_thread(answer, request)
        tag = {"ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
        if request.headers.get("If-None-Match") == tag["ETag"]:
            return web.Response(status=304, headers=tag)
        return web.Response(body=body, content_type="application/json", headers=tag)

    return handler


def _number(text: str) -> int:
    if not _WHOLE.fullmatch(text):
        raise web.HTTPBadRequest(text=f"{text!r} is not a whole number.")
    return int(text)
