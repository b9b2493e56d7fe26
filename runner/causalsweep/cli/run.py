"""`causalsweep plan`, `run` and `profile`"""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from rich.console import Console

from causalsweep.cli.reporting import print_results
from causalsweep.cli.terminal import (
    CacheOption,
    JsonOption,
    LimitOption,
    ManifestArgument,
    NoReportOption,
    ResultsOption,
    print_json,
    print_table,
    say,
)
from causalsweep.core.errors import InputError
from causalsweep.core.text import count, dollars, short
from causalsweep.display import Display
from causalsweep.store.database import store_errors
from causalsweep.sweep.execution.progress import Interrupts, on_new_loop

_MOST_AT_ONCE = 10_000
_PARTS = {
    "Latency per call": {
        **{name: name for name in ("calls", "in_flight", "first_token_s")},
        **{f"latency_p{p}_s": f"p{p}_s" for p in (50, 90, 99)},
        "slowdown": "slowdown",
    },
    "Throughput": {
        "tokens_per_second": "tokens/s_each",
        "total_tokens_per_second": "tokens/s_in_all",
        "calls_per_minute": "calls/min",
        "right_per_minute": "right/min",
        "right_per_usd": "right/$",
        "throttled": "throttled",
    },
}

T = TypeVar("T")

_COLLECT_EVERY_S = 0.3
_FULL_EVERY = 2000
_MANY_TASKS = 2000


def run(
    manifest: ManifestArgument,
    limit: LimitOption = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Use only the cache: no call and no key.")
    ] = False,
    no_report: NoReportOption = False,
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
    from causalsweep.sweep import commands
    from causalsweep.sweep.running import Options

    options = Options(results, cache, limit, offline, scheduler, billed, replace)
    interrupts = Interrupts()
    work = commands.run(manifest, options, Display(), interrupts, report=not no_report)
    published, status = _until_done(work, interrupts)
    print_results(published, as_json)
    raise typer.Exit(status or int(not published.finished))


def _until_done(work: Awaitable[T], interrupts: Interrupts) -> tuple[T, int]:
    """Passes signals on as interrupts. Also gives the exit status that the first asks for, or 0."""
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
        return on_new_loop(_with_short_pauses(work)), 128 + received[0] if received else 0
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def plan(
    manifest: ManifestArgument,
    limit: LimitOption = None,
    results: ResultsOption = Path("results"),
    cache: CacheOption = Path("cache"),
    as_json: JsonOption = False,
) -> None:
    """Calls, tokens, dollars and hours, with no network."""
    from causalsweep.sweep import commands
    from causalsweep.sweep.running import Options

    work = commands.plan(manifest, Options(results, cache, limit), Display())
    spinner = Console(stderr=True).status("Dry-running every trial")
    with spinner if sys.stderr.isatty() else nullcontext():
        found = on_new_loop(work)
    if as_json:
        print_json(found)
        return
    for task, main in found["main_labels"].items():
        rows = [row for row in found["grid"] if row["task"] == task]
        varying = {key for key in rows[0] for row in rows if row[key] != rows[0][key]}
        columns = [key for key in rows[0] if key in {*main, "cases", *varying}]
        print_table(
            f"{task}: {', '.join(rows[0]['strategies'])}; {count(found['repeats'], 'repeat')}",
            columns,
            (["–" if row[key] is None else str(row[key]) for key in columns] for row in rows),
        )
    models = found["models"]
    guessed = [model["model"] for model in models if not model["measured"]]
    print_table(
        "Calls, and what those that are not cached would take",
        ["model", "trials", "calls", "cached", "tokens in", "tokens out", "cost", "hours"],
        (
            [
                model["model"],
                f"{model['trials']:,}",
                _calls(model),
                f"{model['cached']:,}",
                _span(model["input_tokens"], short),
                _span(model["output_tokens"], short),
                _span(model["usd"], dollars),
                _span(model["hours"], _hours) + (" a wave" if model["batch"] else ""),
            ]
            for model in models
        ),
        f"Reply lengths are a guess for {', '.join(guessed)}. A pilot (run --limit N) narrows it."
        if guessed
        else "Hours leave out rate limits that the manifest does not give.",
    )
    cost = _span(found["usd"], dollars)
    calls = f"{_calls(found)} {'call' if found['most_calls'] == 1 else 'calls'}"
    say(f"In all: {calls}, {found['cached']:,} cached. Cost: {cost}.")
    if (budget := found["budget_usd"]) is not None:
        used = f"The budget is {dollars(budget)}, of which {dollars(found['used_usd'])} is used."
        left = budget - found["used_usd"]
        least = min(filter(None, (model["least_reserved_usd"] for model in models)), default=0)
        if least and least > left:
            used += f" No paid call fits: the smallest could cost {dollars(least)}."
            used += " Raise budget_usd, or lower max_tokens."
        elif least and found["usd"] and found["usd"][1] > left:
            used += " The run may stop there before it is done."
        say(used)
    if held := found["open_batches_usd"]:
        say(f"Some of those calls are already in open batches, which cost {dollars(held)} at most.")
    say(*found["notices"], "")


def _calls(plan: dict[str, Any]) -> str:
    return _span((plan["calls"], plan["most_calls"]), "{:,}".format)


def _hours(hours: float) -> str:
    return "<0.01" if 0 < hours < 0.01 else f"{hours:,.2f}"


def _span(ends: Sequence[float] | None, write: Callable[[float], str]) -> str:
    return "unknown" if ends is None else "–".join(dict.fromkeys(map(write, ends)))


def profile(
    manifest: ManifestArgument,
    concurrency: Annotated[
        str, typer.Option(metavar="N,N...", help="The calls at once to try; by default 1,4,16,64.")
    ] = "",
    calls: Annotated[
        int, typer.Option(min=8, max=100_000, metavar="N", help="The least calls at each.")
    ] = 40,
    model: Annotated[
        list[str] | None, typer.Option(metavar="LABEL", help="Only this model. May be repeated.")
    ] = None,
    results: ResultsOption = Path("results"),
    as_json: JsonOption = False,
) -> None:
    """Time real calls at several concurrencies, and recommend one."""
    from causalsweep.sweep.profiling import Profile, run_profile
    from causalsweep.sweep.running import Options, check

    words = concurrency.replace(",", " ").split()
    ladder = sorted({int(word) if word.isdecimal() and len(word) < 9 else 0 for word in words})
    if not all(0 < step <= _MOST_AT_ONCE for step in ladder):
        raise InputError(f"--concurrency takes numbers from 1 to {_MOST_AT_ONCE:,}, as in 1,8,64.")
    observer, interrupts = Display(), Interrupts()

    async def work() -> Profile:
        ready = await check(manifest, Options(results), observer)
        return await run_profile(ready, model or (), ladder, calls, observer, interrupts)

    found, status = _until_done(work(), interrupts)
    from causalsweep.report.latency_profile import advice, cautions, profile_table, write_profile
    from causalsweep.report.tables.table import display

    rows, settings, notices = [], [], list(dict.fromkeys(found.notices))
    if found.levels:
        table = profile_table(found.levels)
        with store_errors(found.folder):
            write_profile(found.levels, table, found.folder)
        rows, settings = table.frame.to_dicts(), list(advice(table))
        notices += cautions(table)
        for own in () if as_json else table.frame.partition_by("model"):
            for title, names in _PARTS.items():
                part = own.select("concurrency", *names)
                _, cells = display(replace(table, frame=part))
                header, _ = display(replace(table, frame=part.rename(names)))
                print_table(f"{own['model'][0]}: {title.lower()}", header, cells)
    stopped = list(dict.fromkeys(found.stopped))
    if as_json:
        measured = {"folder": str(found.folder), "levels": rows, "spent_usd": found.spent_usd}
        recommended = [setting._asdict() for setting in settings]
        print_json(measured | {"recommended": recommended, "notices": notices, "stopped": stopped})
    else:
        where = f"The table and the figure are in {found.folder}."
        spent = f"Spent: {dollars(found.spent_usd)}. {where if rows else 'Nothing was measured.'}"
        say(*map(str, settings), *notices, *stopped, spent)
    raise typer.Exit(status or int(bool(found.stopped or not found.levels)))


async def _with_short_pauses(work: Awaitable[T]) -> T:
    """Keeps the garbage collector's pauses out of the latencies.

    Left alone, it runs when objects have grown in number. With thousands of calls in flight that is
    seldom, and it then walks them all, for a third of a second. So then it runs by the clock.
    """
    thresholds, task = gc.get_threshold(), asyncio.ensure_future(work)
    gc.set_threshold(50_000, 2, _FULL_EVERY)
    turn = 0
    try:
        while not (await asyncio.wait([task], timeout=_COLLECT_EVERY_S))[0]:
            if len(asyncio.all_tasks()) > _MANY_TASKS:
                gc.collect(1 if (turn := turn + 1) % _FULL_EVERY else 2)
        return task.result()
    finally:
        gc.set_threshold(*thresholds)
