"""`causalsweep cases`, `score`, `bundle` and `reproduce`: work that leaves or arrives as files."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from causalsweep.cli.reporting import print_results
from causalsweep.cli.terminal import (
    JsonOption,
    ManifestArgument,
    NoReportOption,
    ResultsOption,
    Run,
    RunsCacheOption,
    folder_option,
    say,
)
from causalsweep.core.files import expanded
from causalsweep.core.text import count
from causalsweep.display import Display
from causalsweep.store.folder import find_run
from causalsweep.sweep.execution.progress import Interrupts, Observer, on_new_loop

if TYPE_CHECKING:
    from causalsweep.sweep.publishing import Published

RunCode = Annotated[bool, typer.Option("--run-code", help="Run the Python that the study has.")]


def cases(
    manifest: ManifestArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The JSON Lines file to write.")],
    task: Annotated[str | None, typer.Option(metavar="NAME", help="Only this task.")] = None,
    strategy: Annotated[
        str | None, typer.Option(metavar="LABEL", help="Whose prompts, if not the first's.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="train|test", help="Sets every task's `split`.")
    ] = None,
) -> None:
    """Write every case's prompt and target, with no call."""
    from causalsweep.sweep.exchange import load_without_models, write_cases

    async def work() -> int:
        sweep = await load_without_models(manifest, Display(), split)
        return await write_cases(sweep.grid, expanded(out), task, strategy)

    say(f"Wrote {count(on_new_loop(work()), 'prompt')} to {out}.")


def score(
    manifest: ManifestArgument,
    replies: Annotated[
        Path,
        typer.Argument(
            metavar="REPLIES",
            help="Rows with `id`, `model` and `reply`, an Inspect log, or a batch's output.",
        ),
    ],
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="RUN", help="The run's name, if not the manifest's."),
    ] = None,
    no_report: NoReportOption = False,
    results: ResultsOption = Path("results"),
    as_json: JsonOption = False,
) -> None:
    """Score replies that were made elsewhere, as an ordinary run."""
    from causalsweep.sweep.commands import run_ready
    from causalsweep.sweep.exchange import ready_to_score

    async def work() -> "Published":
        ready = await ready_to_score(manifest, expanded(replies), results, name, Display())
        return await run_ready(ready, Observer(), Interrupts(), report=not no_report)

    print_results(published := on_new_loop(work()), as_json)
    raise typer.Exit(int(not published.finished))


def bundle(
    run: Run,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The zip file to write.")],
    include: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Another file that your Python reads.")
    ] = None,
    run_code: RunCode = False,
    results: ResultsOption = Path("results"),
    cache: RunsCacheOption = None,
) -> None:
    """Write one zip with all that is needed to reproduce a run."""
    from causalsweep.report.run import Run
    from causalsweep.sweep.bundles.packing import write_bundle

    with Run(find_run(run, results), cache) as opened:
        work = write_bundle(opened, expanded(out), include or [], Observer(), run_code=run_code)
        files, is_tried = on_new_loop(work)
    say(f"Wrote {out}, with the prompts, replies and scores, and {count(len(files), 'file')}.")
    tried = "It reproduces the run." if is_tried else "To try it, with its Python, add --run-code."
    say(*(f"  {name}" for name in files), tried)


def reproduce(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A zip that `bundle` wrote.")],
    out: Annotated[Path | None, folder_option("The new folder, if not NAME-reproduced.")] = None,
    run_code: RunCode = False,
    no_report: NoReportOption = False,
) -> None:
    """Make a bundle's run again, offline, and say what differs."""
    from causalsweep.sweep.bundles import reproducing

    given = expanded(file), out or Path(f"{file.stem}-reproduced"), Observer()
    work = reproducing.reproduce(*given, run_code=run_code, report=not no_report)
    results, differences = on_new_loop(work)
    same = f"Every trial's scores and all {len(results.tables)} tables are the same."
    say(*(differences or [same]), f"Results: {results.folder}")
    raise typer.Exit(int(bool(differences)))
