"""`causalsweep bundle` and `causalsweep reproduce`"""

from pathlib import Path
from typing import Annotated

import typer

from causalsweep.cli.terminal import ResultsOption, Run, RunsCacheOption, folder_option, say
from causalsweep.core.files import expanded
from causalsweep.core.text import count

RunCode = Annotated[bool, typer.Option("--run-code", help="Run the Python that the study has.")]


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
    from causalsweep.display import Silent
    from causalsweep.report.run import Run
    from causalsweep.store.folder import find_run
    from causalsweep.sweep.bundles.packing import write_bundle
    from causalsweep.sweep.commands import on_new_loop

    with Run(find_run(run, results), cache) as opened:
        work = write_bundle(opened, expanded(out), include or [], Silent(), run_code=run_code)
        files, is_tried = on_new_loop(work)
    say(f"Wrote {out}, with the prompts, replies and scores, and {count(len(files), 'file')}.")
    tried = "It reproduces the run." if is_tried else "To try it, with its Python, add --run-code."
    say(*(f"  {name}" for name in files), tried)


def reproduce(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A zip that `bundle` wrote.")],
    out: Annotated[Path | None, folder_option("The new folder, if not NAME-reproduced.")] = None,
    run_code: RunCode = False,
    no_report: Annotated[
        bool, typer.Option("--no-report", help="Write the tables, but no figures or HTML.")
    ] = False,
) -> None:
    """Make a bundle's run again, offline, and say what differs."""
    from causalsweep.display import Silent
    from causalsweep.sweep.bundles import reproducing
    from causalsweep.sweep.commands import on_new_loop

    given = expanded(file), out or Path(f"{file.stem}-reproduced"), Silent()
    work = reproducing.reproduce(*given, run_code=run_code, report=not no_report)
    results, differences = on_new_loop(work)
    same = f"Every trial's scores and all {len(results.tables)} tables are the same."
    say(*(differences or [same]), f"Results: {results.folder}")
    raise typer.Exit(int(bool(differences)))
