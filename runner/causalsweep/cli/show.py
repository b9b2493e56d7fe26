"""`causalsweep show`"""

import shlex
from pathlib import Path
from typing import Annotated, get_args

import typer

from causalsweep.cli.show_prompts import show_prompts
from causalsweep.cli.show_trials import list_trials, show_trial
from causalsweep.cli.terminal import JsonOption, ResultsOption, RunsCacheOption
from causalsweep.core.asking import Status
from causalsweep.core.errors import InputError

_FEW = 40


def show(
    run: Annotated[
        str,
        typer.Argument(
            metavar="RUN", help="A run's name or folder, or a manifest.", show_default=False
        ),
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
        show_prompts(run, trial, wanted, cache or Path("cache"), most, as_json)
        return
    folder = _run_folder(run, results)
    with Run(folder, cache) as opened:
        if trial is None:
            list_trials(folder, opened.trials, wanted, wrong, most, as_json)
        else:
            show_trial(opened.trials.get(trial, max_exchanges=most), as_json)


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
