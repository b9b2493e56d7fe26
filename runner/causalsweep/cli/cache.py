"""`causalsweep cache ...`"""

import math
import sys
import time
from pathlib import Path
from typing import Annotated, Literal

import typer

from causalsweep.cli.terminal import (
    CacheOption,
    JsonOption,
    ResultsOption,
    print_json,
    print_table,
    say,
)
from causalsweep.core.errors import InputError
from causalsweep.core.text import dollars
from causalsweep.store import cache_files
from causalsweep.store.cache import Cache, existing, open_batches
from causalsweep.store.run_store import RunStore, find_run

app = typer.Typer(help="Inspect, export, import, prune and repair stored replies.")

ModelOption = Annotated[
    str | None, typer.Option(metavar="ID", help="Only replies of the model with this id.")
]


@app.callback(invoke_without_command=True)
def _info_by_default(
    context: typer.Context, cache: CacheOption = Path("cache"), as_json: JsonOption = False
) -> None:
    if context.invoked_subcommand is None:
        info(cache, as_json)
    else:  # the options may come before the command as well as after it
        context.default_map = {context.invoked_subcommand: {"cache": cache, "as_json": as_json}}


@app.command()
def info(cache: CacheOption = Path("cache"), as_json: JsonOption = False) -> None:
    """The cache's size, and its replies by model."""
    with Cache(cache) as opened:
        found = cache_files.contents(opened)
    if as_json:
        print_json(found)
        return
    if not found["replies"] and not found["open_batches"]:
        say(f"There are no replies in {cache}.")
        return
    print_table(
        f"{found['path']}: {_replies(found['replies'])}, {found['bytes'] / 1e6:,.1f} MB",
        ["model", "endpoint", "replies", "cost", "newest"],
        (
            [
                row["model"],
                row["endpoint"].partition("\n")[0],  # extra headers follow
                f"{row['replies']:,}",
                dollars(row["cost_usd"]),
                time.strftime("%Y-%m-%d", time.localtime(row["newest"])),
            ]
            for row in found["models"]
        ),
        f"Open batches: {found['open_batches']}" if found["open_batches"] else "",
    )


@app.command()
def export(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="JSON lines; gzipped if the name ends in .gz.")
    ],
    run: Annotated[
        list[str] | None, typer.Option(metavar="RUN", help="Only the replies that this run uses.")
    ] = None,
    model: ModelOption = None,
    results: ResultsOption = Path("results"),
    cache: CacheOption = Path("cache"),
) -> None:
    """Write replies to a file that a colleague can import."""
    with Cache(existing(cache)) as opened:
        chosen = cache_files.Selection(model, only=_keys_of(run, results) if run else None)
        say(f"Wrote {_replies(cache_files.export_replies(opened, chosen, file))} to {file}.")
        if chosen.only and (lacking := sum(opened.row(key) is None for key in chosen.only)):
            say(f"Warning: {cache} lacks {_replies(lacking)} that the run used.")


@app.command("import")
def import_(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SOURCE", help="A file written by `cache export`, or another cache's folder."
        ),
    ],
    cache: CacheOption = Path("cache"),
) -> None:
    """Add replies. Those that are stored already stay as they are."""
    read, added = cache_files.import_replies(cache, source)
    say(f"Added {_replies(added)}; {read - added:,} were stored already.")


@app.command()
def prune(
    model: ModelOption = None,
    older_than: Annotated[
        float | None, typer.Option(min=0, metavar="DAYS", help="Only replies older than this.")
    ] = None,
    outcome: Annotated[
        Literal["ok", "truncated", "refused", "too_long"] | None,
        typer.Option(case_sensitive=False, help="Only replies that ended in this way."),
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="RUN", help="Spare the replies that this run uses.")
    ] = None,
    batches: Annotated[
        bool, typer.Option("--batches", help="Give up on open batches, and delete no reply.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
    results: ResultsOption = Path("results"),
    cache: CacheOption = Path("cache"),
) -> None:
    """Delete replies. To have them again, you would pay again."""
    if model is None and older_than is None and not (outcome or keep or batches):
        raise InputError(
            "say which replies to delete, with --model, --older-than, --outcome or --keep."
        )
    if older_than is not None and not math.isfinite(older_than):
        raise InputError("--older-than takes a number of days.")
    if batches and (keep or outcome):
        raise InputError("--keep and --outcome select replies, and --batches deletes none.")
    before = None if older_than is None else time.time() - older_than * 24 * 3600
    spared = _keys_of(keep or [], results, finished=True)
    chosen = cache_files.Selection(model, before, spared=spared, outcome=outcome)
    with Cache(existing(cache), write=True) as opened:
        costs, batch_ids = {}, []
        if batches:
            for batch in open_batches(opened):
                if chosen.covers(batch.model, batch.created_at):
                    say(f"{batch.model}: {batch}")
                    batch_ids.append(batch.id)
            say(f"Open batches selected: {len(batch_ids):,}. The provider may still bill them.")
        else:
            costs = {row.key: row.cost_usd for row in chosen.rows(opened)}
            cost = None if None in costs.values() else sum(filter(None, costs.values()))
            say(f"Selected {_replies(len(costs))}. Cost when bought: {dollars(cost)}.")
        if not costs and not batch_ids:
            return
        if yes or (sys.stdin.isatty() and typer.confirm("Delete them?")):
            cache_files.delete(opened, costs, batch_ids)
            say("Deleted.")
        else:
            say("Nothing was deleted. Add --yes to delete them.")


@app.command()
def repair(cache: CacheOption = Path("cache")) -> None:
    """Keep all that can be read of a damaged cache."""
    kept, lost, aside = cache_files.repair_cache(cache)
    if aside is None:
        say(f"{cache} is not damaged. It holds {_replies(kept)}.")
        return
    say(f"Kept {_replies(kept)}. The damaged file is at {aside}.")
    if lost:
        say("Some rows could not be read. A run that needs one pays again.")


def _keys_of(runs: list[str], results: Path, *, finished: bool = False) -> frozenset[bytes]:
    from causalsweep.report.run_status import run_status

    keys: set[bytes] = set()
    for run in runs:
        with RunStore(find_run(run, results)) as store:
            if finished and not run_status(store, running=False)["complete"]:
                raise InputError(
                    f"{run} is not complete, so not all of its replies are known. Finish it first."
                )
            keys.update(store.reply_keys())
    return frozenset(keys)


def _replies(number: int) -> str:
    return f"{number:,} {'reply' if number == 1 else 'replies'}"
