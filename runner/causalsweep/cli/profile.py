"""`causalsweep profile`"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from causalsweep.cli.run import signals_to
from causalsweep.cli.terminal import (
    JsonOption,
    ManifestArgument,
    ResultsOption,
    print_json,
    print_table,
    say,
)
from causalsweep.core.errors import InputError
from causalsweep.core.text import dollars

if TYPE_CHECKING:
    from causalsweep.sweep.profiling.profiling import Profile
    from causalsweep.task_api.exhibits import Table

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
    from causalsweep.cli.gc_tuning import with_short_pauses
    from causalsweep.display import PlainDisplay
    from causalsweep.sweep.commands import on_new_loop
    from causalsweep.sweep.execution.progress import Interrupts
    from causalsweep.sweep.profiling.profiling import run_profile
    from causalsweep.sweep.running import Options, check

    ladder, observer, interrupts = _ladder(concurrency), PlainDisplay(), Interrupts()

    async def work() -> "Profile":
        ready = await check(manifest, Options(results), observer)
        return await run_profile(ready, model or (), ladder, calls, observer, interrupts)

    with signals_to(interrupts) as received:
        found = on_new_loop(with_short_pauses(work()))
    _publish(found, as_json)
    raise typer.Exit(
        128 + received[0] if received else int(bool(found.stopped or not found.levels))
    )


def _ladder(given: str) -> list[int]:
    words = given.replace(",", " ").split()
    if not all(
        word.isdecimal() and len(word) < 9 and 0 < int(word) <= _MOST_AT_ONCE for word in words
    ):
        raise InputError(
            f"--concurrency takes numbers from 1 to {_MOST_AT_ONCE:,}, as in --concurrency 1,8,64."
        )
    return sorted(set(map(int, words)))


def _publish(found: "Profile", as_json: bool) -> None:
    from causalsweep.report.latency_profile import advice, cautions, profile_table, write_profile
    from causalsweep.store.database import store_errors

    rows, settings, notices = [], [], list(dict.fromkeys(found.notices))
    if found.levels:
        table = profile_table(found.levels)
        with store_errors(found.folder):
            write_profile(found.levels, table, found.folder)
        rows, settings = table.frame.to_dicts(), list(advice(table))
        notices += cautions(table)
        if not as_json:
            _print(table)
    stopped = list(dict.fromkeys(found.stopped))
    if as_json:
        recommended = [setting._asdict() for setting in settings]
        facts = {"spent_usd": found.spent_usd, "notices": notices, "stopped": stopped}
        print_json(
            {"folder": str(found.folder), "levels": rows, "recommended": recommended} | facts
        )
        return
    where = f"The table and the figure are in {found.folder}." if rows else "Nothing was measured."
    say(*map(str, settings), *notices, *stopped, f"Spent: {dollars(found.spent_usd)}. {where}")


def _print(table: "Table") -> None:
    from causalsweep.report.tables.table import display

    for rows in table.frame.partition_by("model"):
        for title, names in _PARTS.items():
            part = rows.select("concurrency", *names)
            _, cells = display(replace(table, frame=part))
            header, _ = display(replace(table, frame=part.rename(names)))
            print_table(f"{rows['model'][0]}: {title.lower()}", header, cells)
