"""`causalsweep status`, `runs` and `view`"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from causalsweep.cli.terminal import JsonOption, ResultsOption, Run, print_json, print_table, say
from causalsweep.core.text import count, dollars, duration

_MOST_ARMS = 10


def status(run: Run, results: ResultsOption = Path("results"), as_json: JsonOption = False) -> None:
    """How far a run is, its scores and spending, and why it stopped."""
    from causalsweep.report.run import Run as Reader
    from causalsweep.report.run import progress_table
    from causalsweep.report.run_status import spent
    from causalsweep.report.tables.table import display
    from causalsweep.store.folder import find_run
    from causalsweep.sweep.folder import LOG_NAME

    with Reader(folder := find_run(run, results)) as opened:
        found: Any = opened.status()
    if as_json:
        print_json(found)
        return
    done = f"{found['trials']['done']:,} of {count(found['trials']['planned'], 'trial')}"
    title = f"{found['name']} is {found['state']}: {done}{_time_left(found)}"
    print_table(title, *display(progress_table(found)))
    for task in dict.fromkeys(arm["task"] for arm in found["scores"]):
        _print_scores([arm for arm in found["scores"] if arm["task"] == task], found["complete"])
    unpriced, cap = found["unpriced_calls"], found["budget_usd"]
    money = [f"Spent over {count(len(found['starts']), 'start')}: {spent(found)}"]
    if found["maybe_billed_usd"]:
        money.append(f"up to {dollars(found['maybe_billed_usd'])} more may have been billed")
    if found["open_batches_usd"]:
        money.append(f"open batches may cost up to {dollars(found['open_batches_usd'])} more")
    if unpriced:
        money.append(f"{count(unpriced, 'call')} of unknown cost")
    if cap is not None:
        money.append(f"the budget is {dollars(cap)}")
    say("; ".join(money) + ".", *found["stopped"])
    say(
        *found["troubles"],
        *(f"  {times:,} × {error}" for error, times in found["errors"].items()),
        *_going_on(found),
        f"Log: {folder / LOG_NAME}",
    )


def runs(results: ResultsOption = Path("results"), as_json: JsonOption = False) -> None:
    """List the runs, with state, progress, spend and best score."""
    from causalsweep.report.run import newest_first, summary
    from causalsweep.store.folder import run_folders

    found = newest_first([summary(folder) for folder in run_folders(results)])
    if as_json:
        print_json(found)
    elif not found:
        say(f"There is no run in {results}. Start one with `causalsweep run`, or give --results.")
    else:
        header = ["run", "state", "trials", "spent", "last start (UTC)", "best score"]
        print_table(f"{count(len(found), 'run')} in {results}", header, map(_run_row, found))
        for run in found:
            if "error" in run:
                say(run["error"])
            elif reasons := run["troubles"] if run["state"] == "running" else run["stopped"]:
                say(f"{run['name']}: {' '.join([*reasons, *_going_on(run)])}")


def _going_on(run: dict[str, Any]) -> list[str]:
    if not run["command"] or (run["state"] == "running" and not run["troubles"]):
        return []
    when = "If the run stops, go" if run["state"] == "running" else "Go"
    return [f"{when} on with: {run['command']}"]


def _run_row(run: dict[str, Any]) -> list[str]:
    if "error" in run:
        return [run["name"], run["state"], *"––––"]
    best = (
        f"{arm['task']}: {arm['metric']} {arm['shown']}"
        if run["best"][1:]
        else f"{arm['metric']} {arm['shown']} ({arm['model']})"
        for arm in run["best"]
    )
    return [
        run["name"],
        run["state"] + _time_left(run),
        "{done:,}/{planned:,}".format_map(run["trials"]),
        run["spent"],
        run["started"][:16].replace("T", " "),
        "; ".join(best) or "–",
    ]


def _time_left(run: dict[str, Any]) -> str:
    return f", about {duration(run['seconds_left'])} left" if run["seconds_left"] else ""


def _print_scores(arms: list[dict[str, Any]], complete: bool) -> None:
    shown = arms[:_MOST_ARMS]
    print_table(
        f"{arms[0]['task']}: scores{'' if complete else ' so far'}",
        ["model", "strategy", "n", arms[0]["metric"]],
        ([arm["model"], arm["strategy"], f"{arm['n']:,}", arm["shown"]] for arm in shown),
        f"The best {len(shown)} of {len(arms):,}; --json gives all." if arms != shown else "",
    )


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
