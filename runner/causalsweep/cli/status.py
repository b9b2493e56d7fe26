"""`causalsweep status`, `runs`, `view` and `show`: a look at runs and their trials."""

import asyncio
import os
import shlex
import signal
import sys
from contextlib import suppress
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args
from urllib.parse import quote

import typer

from causalsweep.cli.terminal import (
    JsonOption,
    ResultsOption,
    Run,
    RunsCacheOption,
    print_json,
    print_table,
    say,
)
from causalsweep.core.asking import Status
from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.text import count, dollars, duration
from causalsweep.display import Display
from causalsweep.report.trials import TrialReader, heading, labels_of, trial_lines
from causalsweep.store.run_store import RunStore, find_run, run_folders
from causalsweep.sweep.execution.progress import on_new_loop
from causalsweep.task_api.layout import Layout

if TYPE_CHECKING:
    from causalsweep.sweep.planning.dry_run import Preview

_MOST_ARMS = 10

_FEW = 40


def status(run: Run, results: ResultsOption = Path("results"), as_json: JsonOption = False) -> None:
    """How far a run is, its scores and spending, and why it stopped."""
    from causalsweep.report.run import Run as Reader
    from causalsweep.report.run import progress_table
    from causalsweep.report.run_status import spent
    from causalsweep.report.tables.table import display
    from causalsweep.store.run_store import LOG_NAME

    with Reader(folder := find_run(run, results)) as opened:
        found: Any = opened.status()
    if as_json:
        print_json(found)
        return
    done = f"{found['trials']['done']:,} of {count(found['trials']['planned'], 'trial')}"
    title = f"{found['name']} is {found['state']}: {done}{_time_left(found)}"
    print_table(title, *display(progress_table(found)))
    for task in dict.fromkeys(arm["task"] for arm in found["scores"]):
        arms = [arm for arm in found["scores"] if arm["task"] == task]
        shown = arms[:_MOST_ARMS]
        print_table(
            f"{task}: scores{'' if found['complete'] else ' so far'}",
            ["model", "strategy", "n", arms[0]["metric"]],
            ([arm["model"], arm["strategy"], f"{arm['n']:,}", arm["shown"]] for arm in shown),
            f"The best {len(shown)} of {len(arms):,}; --json gives all." if arms != shown else "",
        )
    money = [f"Spent over {count(len(found['starts']), 'start')}: {spent(found)}"]
    if found["maybe_billed_usd"]:
        money.append(f"up to {dollars(found['maybe_billed_usd'])} more may have been billed")
    if found["open_batches_usd"]:
        money.append(f"open batches may cost up to {dollars(found['open_batches_usd'])} more")
    if unpriced := found["unpriced_calls"]:
        money.append(f"{count(unpriced, 'call')} of unknown cost")
    if (cap := found["budget_usd"]) is not None:
        money.append(f"the budget is {dollars(cap)}")
    errors = (f"  {times:,} × {error}" for error, times in found["errors"].items())
    say("; ".join(money) + ".", *found["stopped"], *found["troubles"], *errors, *_going_on(found))
    say(f"Log: {folder / LOG_NAME}")


def runs(results: ResultsOption = Path("results"), as_json: JsonOption = False) -> None:
    """List the runs, with state, progress, spend and best score."""
    from causalsweep.report.run import newest_first, summary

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
    if sys.platform != "win32":
        os.nice(5)  # a sweep on this machine comes first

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


def show(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's name or folder, or a manifest.")
    ],
    trial: Annotated[
        int | None,
        typer.Argument(min=0, metavar="TRIAL", help="A trial's number. Without it, list them."),
    ] = None,
    prompts: Annotated[
        bool,
        typer.Option("--prompts", help="Take RUN as a manifest, and print what it would send."),
    ] = False,
    model: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Only this model's trials.")
    ] = None,
    strategy: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Only this strategy's trials.")
    ] = None,
    status: Annotated[
        Status | None,
        typer.Option(
            "--status",
            metavar="STATUS",
            help=f"Only trials that ended so: {', '.join(get_args(Status))}.",
        ),
    ] = None,
    wrong: Annotated[
        bool, typer.Option("--wrong", help="Only trials that lack the best possible score.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help=f"Every trial or call, not just the first {_FEW}.")
    ] = False,
    results: ResultsOption = Path("results"),
    cache: RunsCacheOption = None,
    as_json: JsonOption = False,
) -> None:
    """A trial's prompts, replies and truth; or a manifest's prompts."""
    from causalsweep.manifest.load import find_manifest
    from causalsweep.report.run import Run as Reader

    most = None if everything else _FEW
    wanted = {"model": model, "strategy": strategy, "status": status}
    if prompts or run.lower().endswith(".toml"):
        if status or wrong:
            raise InputError("--status and --wrong choose among a run's trials. Give a run's name.")
        from causalsweep.sweep.commands import preview

        work = preview(run, cache or Path("cache"), trial, wanted, Display())
        _show_prompts(on_new_loop(work), most, as_json)
        return
    try:
        folder = find_run(run, results)
    except InputError as error:
        if find_manifest(Path(run)) is None:
            raise
        command = f"causalsweep show {shlex.quote(run)} --prompts"
        raise InputError(f"{error} For that manifest's prompts, use `{command}`.") from None
    with Reader(folder, cache) as opened:
        if trial is None:
            _list_trials(folder, opened.trials, wanted, wrong, most, as_json)
        elif as_json:
            print_json(asdict(opened.trials.get(trial, most)))
        else:
            say(*trial_lines(opened.trials.get(trial, most), most, "--all shows them"))


def _list_trials(
    folder: Path,
    trials: TrialReader,
    wanted: dict[str, str | None],
    wrong: bool,
    most: int | None,
    as_json: bool,
) -> None:
    matching = (
        (layout, row)
        for layout, row in trials.rows()
        if all(value in (None, row[name]) for name, value in wanted.items())
        and (not wrong or _is_wrong(layout, row))
    )
    listed = list(islice(matching, most))
    for name in ("model", "strategy"):
        if not listed and (value := wanted[name]):
            known = {row[name] for _, row in trials.rows()}
            if value not in known:
                raise InputError(f"no trial has the {name} {value!r}. {did_you_mean(value, known)}")
    if as_json:
        print_json([row for _, row in listed])
        return
    several = len({layout for layout, _ in listed}) > 1
    more, names = next(matching, None) is not None, [*_telling_labels(listed), "status"]
    headlines = {layout.headline.name for layout, _ in listed}
    print_table(
        f"The first {most} trials (--all lists the rest)" if more else count(len(listed), "trial"),
        [*["task"] * several, *names, headlines.pop() if len(headlines) == 1 else "score"],
        (
            [
                *[layout.name] * several,
                *("–" if row.get(name) is None else str(row[name]) for name in names),
                _score(layout, row),
            ]
            for layout, row in listed
        ),
        f"`causalsweep show {shlex.quote(str(folder))} TRIAL` shows one in full.",
    )


def _is_wrong(layout: Layout, row: dict[str, Any]) -> bool:
    metric = layout.headline
    is_scored = row["status"] != "failed" and row.get(layout.scored_if) is not False
    return is_scored and (metric.best is None or row[metric.column] != metric.best)


def _score(layout: Layout, row: dict[str, Any]) -> str:
    score = row[layout.headline.column]
    if isinstance(score, bool):
        return "yes" if score else "no"
    return "–" if score is None else layout.headline.shown(score)


def _telling_labels(listed: list[tuple[Layout, dict[str, Any]]]) -> list[str]:
    """The main labels, and any other that tells these rows apart."""
    main = (axis.column for layout, _ in listed for axis in layout.axes if axis.main)
    always = ["trial", "model", "strategy", *main, "case"]
    labels = dict.fromkeys(name for _, row in listed for name in labels_of(row))
    varying = (name for name in labels if len({row[name] for _, row in listed if name in row}) > 1)
    return list(dict.fromkeys([*always, *varying]))


def _show_prompts(previews: list["Preview"], most: int | None, as_json: bool) -> None:
    if as_json:
        print_json([asdict(preview) for preview in previews])
        return
    for preview in previews:
        say(heading(preview.task, preview.labels))
        for position, prompt in enumerate(preview.prompts[:most], start=1):
            note = " (earlier replies that it quotes are placeholders)" * prompt.after_guess
            say("", f"--- Prompt {position} of {len(preview.prompts):,}{note} ---")
            for part in prompt.before:
                say(f"[{part.title}]", part.text, "")
            say(*([f"[{prompt.title}]"] if prompt.before else []), prompt.text)
        if more := len(preview.prompts) - len(preview.prompts[:most]):
            say("", f"... and {count(more, 'more prompt')}; --all shows them.")
        say("", *([preview.error, ""] if preview.error else []))
