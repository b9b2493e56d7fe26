"""`causalsweep run`"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from causalsweep.cli.reporting import print_results
from causalsweep.cli.terminal import (
    CacheOption,
    JsonOption,
    LimitOption,
    ManifestArgument,
    ResultsOption,
)

if TYPE_CHECKING:
    from causalsweep.sweep.execution.progress import Interrupts


def run(
    manifest: ManifestArgument,
    limit: LimitOption = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Use only the cache: no call and no key.")
    ] = False,
    no_report: Annotated[
        bool, typer.Option("--no-report", help="Write the tables, but no figures or HTML.")
    ] = False,
    results: ResultsOption = Path("results"),
    cache: CacheOption = Path("cache"),
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster's workers.")
    ] = None,
    billed: Annotated[
        float | None,
        typer.Option(metavar="USD", help="The run's real bill so far, for the budget to count."),
    ] = None,
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Drop stale trials, even if another manifest made them."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run a sweep, or carry on with it."""
    from causalsweep import display
    from causalsweep.cli.gc_tuning import with_short_pauses
    from causalsweep.sweep import commands
    from causalsweep.sweep.execution.progress import Interrupts
    from causalsweep.sweep.running import Options

    options = Options(results, cache, limit, offline, scheduler, billed, replace)
    interrupts = Interrupts()
    with signals_to(interrupts) as received:
        work = commands.run(manifest, options, display.observer(), interrupts, report=not no_report)
        published = commands.on_new_loop(with_short_pauses(work))
    print_results(published, as_json)
    raise typer.Exit(128 + received[0] if received else int(not published.finished))


@contextmanager
def signals_to(interrupts: "Interrupts") -> Iterator[list[int]]:
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        received.append(number)
        if len(received) > 2 or not interrupts.heard:
            os._exit(128 + received[0])  # the stores are made to survive this
        interrupts.interrupt()

    wanted = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        wanted.append(signal.SIGHUP)  # unless started with nohup
    previous = {number: signal.signal(number, handle) for number in wanted}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
