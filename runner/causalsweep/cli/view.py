"""`causalsweep view`"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from causalsweep.cli.terminal import ResultsOption, say


def view(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run's name or folder to start at.")
    ] = None,
    results: ResultsOption = Path("results"),
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")
    ] = 8642,
) -> None:
    """Serve every run's page to a browser, live, at a secret address."""
    import asyncio

    if sys.platform != "win32":
        os.nice(5)  # a sweep on this machine comes first

    from causalsweep.store.folder import find_run
    from causalsweep.store.run_store import RunStore
    from causalsweep.view.server import serving

    start = ""
    if run:
        folder = Path(os.path.normpath(find_run(run, results).absolute()))  # follows no link
        with RunStore(folder) as store:
            store.facts()  # refuses a folder that has only tables
        results, start = folder.parent, f"runs/{quote(folder.name)}/"

    async def serve() -> None:
        async with serving(results, port) as address:
            say(f"The runs in {results} are at {address}{start}", "Press Ctrl-C to stop.")
            await asyncio.Event().wait()

    # A script's background jobs start with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        asyncio.run(serve())
