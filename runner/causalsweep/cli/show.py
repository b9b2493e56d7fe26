"""`causalsweep show`"""

import shlex
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from causalsweep.cli.terminal import (
    JsonOption,
    ResultsOption,
    RunsCacheOption,
    print_json,
    print_table,
    say,
)
from causalsweep.core.asking import Status
from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.core.text import count
from causalsweep.display import Display
from causalsweep.report.trials import heading, labels_of, trial_lines
from causalsweep.sweep.execution.progress import on_new_loop

if TYPE_CHECKING:
    from causalsweep.report.trials import TrialReader
    from causalsweep.task_api.layout import Layout

_FEW = 40


def show(
    run: Annotated[
        str,
        typer.Argument(metavar="RUN", help="A run's name or folder, or a manifest."),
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
    from causalsweep.report.run import Run

    most = None if everything else _FEW
    wanted = {"model": model, "strategy": strategy, "status": status}
    if prompts or run.lower().endswith(".toml"):
        if status or wrong:
            raise InputError("--status and --wrong choose among a run's trials. Give a run's name.")
        _show_prompts(run, trial, wanted, cache or Path("cache"), most, as_json)
        return
    folder = _run_folder(run, results)
    with Run(folder, cache) as opened:
        if trial is None:
            _list_trials(folder, opened.trials, wanted, wrong, most, as_json)
        elif as_json:
            print_json(asdict(opened.trials.get(trial, most)))
        else:
            say(*trial_lines(opened.trials.get(trial, most), most, "--all shows them"))


def _run_folder(run: str, results: Path) -> Path:
    from causalsweep.manifest.load import find_manifest
    from causalsweep.store.folder import find_run

    try:
        return find_run(run, results)
    except InputError as error:
        if find_manifest(Path(run)) is None:
            raise
        command = f"causalsweep show {shlex.quote(run)} --prompts"
        raise InputError(f"{error} For that manifest's prompts, use `{command}`.") from None


def _list_trials(
    folder: Path,
    trials: "TrialReader",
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
    layouts = list(dict.fromkeys(layout for layout, _ in listed))
    more, names = next(matching, None) is not None, [*_telling_labels(listed), "status"]
    headlines = {layout.headline.name for layout in layouts}
    print_table(
        f"The first {most} trials (--all lists the rest)" if more else count(len(listed), "trial"),
        [
            *["task"] * (len(layouts) > 1),
            *names,
            headlines.pop() if len(headlines) == 1 else "score",
        ],
        (
            [
                *[layout.name] * (len(layouts) > 1),
                *("–" if row.get(name) is None else str(row[name]) for name in names),
                _score(layout, row),
            ]
            for layout, row in listed
        ),
        f"`causalsweep show {shlex.quote(str(folder))} TRIAL` shows one in full.",
    )


def _is_wrong(layout: "Layout", row: dict[str, Any]) -> bool:
    metric = layout.headline
    is_scored = row["status"] != "failed" and row.get(layout.scored_if) is not False
    return is_scored and (metric.best is None or row[metric.column] != metric.best)


def _score(layout: "Layout", row: dict[str, Any]) -> str:
    score = row[layout.headline.column]
    if isinstance(score, bool):
        return "yes" if score else "no"
    return "–" if score is None else layout.headline.shown(score)


def _telling_labels(listed: list[tuple["Layout", dict[str, Any]]]) -> list[str]:
    """The main labels, and any other that tells these rows apart."""
    main = (axis.column for layout, _ in listed for axis in layout.axes if axis.main)
    always = ["trial", "model", "strategy", *main, "case"]
    labels = dict.fromkeys([*always, *(name for _, row in listed for name in labels_of(row))])
    return [
        name
        for name in labels
        if name in always or len({row[name] for _, row in listed if name in row}) > 1
    ]


def _show_prompts(
    manifest: str,
    number: int | None,
    wanted: dict[str, str | None],
    cache: Path,
    most: int | None,
    as_json: bool,
) -> None:
    from causalsweep.sweep import commands

    work = commands.preview(manifest, cache, number, wanted, Display())
    previews = on_new_loop(work)
    if as_json:
        print_json([asdict(preview) for preview in previews])
        return
    for preview in previews:
        say(heading(preview.task, preview.labels))
        for position, prompt in enumerate(preview.prompts[:most], start=1):
            note = (
                " (earlier replies that it quotes are placeholders)" if prompt.after_guess else ""
            )
            say("", f"--- Prompt {position} of {len(preview.prompts):,}{note} ---")
            for part in prompt.before:
                say(f"[{part.title}]", part.text, "")
            say(*([f"[{prompt.title}]"] if prompt.before else []), prompt.text)
        if more := len(preview.prompts) - len(preview.prompts[:most]):
            say("", f"... and {count(more, 'more prompt')}; --all shows them.")
        say("", *([preview.error, ""] if preview.error else []))
