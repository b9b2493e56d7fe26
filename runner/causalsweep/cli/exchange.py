"""`causalsweep cases` and `causalsweep score`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from causalsweep.cli.reporting import print_results
from causalsweep.cli.terminal import JsonOption, ManifestArgument, ResultsOption, say
from causalsweep.core.files import expanded
from causalsweep.core.text import count

if TYPE_CHECKING:
    from causalsweep.sweep.commands import Published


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
    from causalsweep.display import PlainDisplay
    from causalsweep.sweep.commands import on_new_loop
    from causalsweep.sweep.exchange.cases import load_without_models, write_cases

    async def work() -> int:
        sweep = await load_without_models(manifest, PlainDisplay(), split)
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
    no_report: Annotated[
        bool, typer.Option("--no-report", help="Write the tables, but no figures or HTML.")
    ] = False,
    results: ResultsOption = Path("results"),
    as_json: JsonOption = False,
) -> None:
    """Score replies that were made elsewhere, as an ordinary run."""
    from causalsweep.display import PlainDisplay, Silent
    from causalsweep.sweep.commands import on_new_loop, run_ready
    from causalsweep.sweep.exchange.score import ready_to_score
    from causalsweep.sweep.execution.progress import Interrupts

    async def work() -> "Published":
        ready = await ready_to_score(manifest, expanded(replies), results, name, PlainDisplay())
        return await run_ready(ready, Silent(), Interrupts(), report=not no_report)

    print_results(published := on_new_loop(work()), as_json)
    raise typer.Exit(int(not published.finished))
