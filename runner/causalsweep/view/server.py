"""The HTTP side of `view`: it only reads, on 127.0.0.1, for whoever has its secret address."""

import asyncio
import hashlib
import re
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from causalsweep.core.errors import InputError
from causalsweep.core.text import dollars, duration
from causalsweep.report.html.listing import Json, encoded, lines
from causalsweep.report.html.page import page
from causalsweep.report.run import newest_first, summary
from causalsweep.store.run_store import run_folders
from causalsweep.view.run import Paced, RunView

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
_MOST_LISTED = 2000
_RUNS_IN_MEMORY = 4


@asynccontextmanager
async def serving(results: Path, port: int) -> AsyncIterator[str]:
    """Gives the address of the list of runs. Port 0 is any free one.

    Its token is in the path, since a cookie would also go to other users' ports on this machine.
    """
    token = secrets.token_urlsafe(24)
    runner = web.AppRunner(_application(results, token), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, _ADDRESS, port).start()
        except OSError:
            raise InputError(f"port {port} can't be used. Choose another with --port.") from None
        yield f"http://{_ADDRESS}:{runner.addresses[0][1]}/{token}/"
    finally:
        await runner.cleanup()


def _application(results: Path, token: str) -> web.Application:
    shell, view = page("Runs", {}), lru_cache(_RUNS_IN_MEMORY)(RunView)
    summaries = defaultdict[Path, Paced[Json]](Paced)

    async def front_end(_: web.Request) -> web.Response:
        return web.Response(body=shell, content_type="text/html", charset="utf-8")

    def run(request: web.Request) -> RunView:
        name = request.match_info["run"]
        for folder in run_folders(results):
            if folder.name == name:
                return view(_unlinked(folder, results))
        raise InputError(f"There is no run named {name!r} in {results}.")

    def runs(_: web.Request) -> Json:
        known = [summaries[f].get(partial(_summary, f, results)) for f in run_folders(results)]
        return {"folder": str(results), "runs": list(map(_row, newest_first(known)))}

    def trials(request: web.Request) -> Json:
        given = request.query
        start, most = _number(given.get("start", "0")), _number(given.get("most", "100"))
        at = int(given["at"]) if _WHOLE.fullmatch(given.get("at", "")) else None
        return run(request).trials(given, start, min(max(most, 1), _MOST_LISTED), at)

    def trial(request: web.Request) -> Json:
        return run(request).trial(_number(request.match_info["number"]))

    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
            raise web.HTTPForbidden(text=f"Open this page at {_ADDRESS} or localhost.")
        given = request.raw_path.removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(text="Open the whole address that `causalsweep view` printed.")
        try:
            response = await handler(request)
        except InputError as error:
            response = web.Response(status=404, text=str(error))
        response.headers.update(_HEADERS)
        return response

    application = web.Application(middlewares=[guarded, web.normalize_path_middleware()])
    get = application.router.add_get
    get("/{token}/", front_end)
    get("/{token}/api/runs", _as_json(runs))
    get("/{token}/runs/{run}/", front_end)
    get("/{token}/runs/{run}/api/run", _as_json(lambda request: run(request).overview()))
    get("/{token}/runs/{run}/api/trials", _as_json(trials))
    get("/{token}/runs/{run}/api/trials/{number}", _as_json(trial))
    return application


def _as_json(answer: Callable[[web.Request], Json]) -> Handler:
    """The ETag lets a page that asks every few seconds see that nothing has changed."""

    async def handler(request: web.Request) -> web.Response:
        body = await asyncio.to_thread(lambda: encoded(answer(request)))
        tag = {"ETag": f'"{hashlib.sha256(body).hexdigest()}"'}
        if request.headers.get("If-None-Match") == tag["ETag"]:
            return web.Response(status=304, headers=tag)
        return web.Response(body=body, content_type="application/json", headers=tag)

    return handler


def _number(text: str) -> int:
    if not _WHOLE.fullmatch(text):
        raise web.HTTPBadRequest(text=f"{text!r} is not a whole number.")
    return int(text)


def _summary(folder: Path, results: Path) -> Json:
    try:
        return summary(_unlinked(folder, results))
    except InputError as error:
        return {"name": folder.name, "state": "unreadable", "error": str(error)}


def _unlinked(folder: Path, results: Path) -> Path:
    """The folder, unless it links outside `results`."""
    for path in (folder, *folder.glob("*")):
        if not path.resolve().is_relative_to(results.resolve()):
            raise InputError(f"{path} links outside {results}, so it is not served.")
    return folder


def _row(run: Json) -> Json:
    named = {"name": run["name"], "state": run["state"]}
    if "trials" not in run:
        return named | {"done": 0, "totals": {}, "lines": [run.get("error", "")]}
    trials, left = run["trials"], run["seconds_left"]
    totals = {
        "Trials": f"{trials['done']:,} of {trials['planned']:,}",
        "Spent": run["spent"],
        "Last start (UTC)": run["started"][:16].replace("T", " "),
    }
    if left:
        totals["Time left"] = f"about {duration(left)}"
    if unsure := run["maybe_billed_usd"]:
        totals["Perhaps also billed"] = f"up to {dollars(unsure)}"
    return named | {
        "stopped": lines(run["troubles"] if run["state"] == "running" else run["stopped"]),
        "command": run["command"],
        "done": trials["done"] / max(1, trials["planned"]),
        "totals": totals,
        "lines": ["{task}: best {metric} {shown}".format_map(arm) for arm in run["best"]],
    }
