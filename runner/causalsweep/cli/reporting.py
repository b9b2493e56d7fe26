"""Commands on results and files: `report`, `compare`, `cases`, `score`, `bundle`, `reproduce`."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from causalsweep.cli.terminal import (
    JsonOption,
    ManifestArgument,
    NoReportOption,
    ResultsOption,
    Run,
    RunsCacheOption,
    folder_option,
    print_json,
    print_table,
    say,
)
from causalsweep.core.errors import InputError
from causalsweep.core.files import expanded
from causalsweep.core.text import count
from causalsweep.display import Display
from causalsweep.store.database import store_errors
from causalsweep.store.run_store import find_run
from causalsweep.sweep.execution.progress import Interrupts, Observer, on_new_loop

if TYPE_CHECKING:
    from causalsweep.sweep.publishing import Published
    from causalsweep.task_api.exhibits import Table

RunCode = Annotated[bool, typer.Option("--run-code", help="Run the Python that the study has.")]


def report(
    run: Run,
    threshold: Annotated[
        float | None, typer.Option(metavar="P", help="Discovery: what a probability must pass.")
    ] = None,
    alpha: Annotated[
        float | None,
        typer.Option(metavar="W", help="Discovery: the weight of uncertainty on a non-edge."),
    ] = None,
    beta: Annotated[
        float | None,
        typer.Option(metavar="W", help="Discovery: the weight of uncertainty on a true edge."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Any task's scoring setting."),
    ] = None,
    run_code: Annotated[
        bool,
        typer.Option("--run-code", help="Run your own Python to read and score its replies again."),
    ] = False,
    export: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Write this table or figure in every format; * for all."),
    ] = None,
    results: ResultsOption = Path("results"),
    cache: RunsCacheOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a run's tables and report again, perhaps scored another way."""
    from causalsweep.report.results import Results
    from causalsweep.sweep import publishing

    given = {"threshold": threshold, "alpha": alpha, "beta": beta}
    scoring = {name: value for name, value in given.items() if value is not None}
    scoring |= dict(map(_setting, settings or ()))
    folder = find_run(run, results)
    if scoring or run_code or not export:
        work = publishing.report(folder, cache, scoring, Display(), run_code=run_code)
        print_results(on_new_loop(work), as_json)
    if export and (written := Results.open(folder).export(*export)) and not as_json:
        say(*map(str, written))


def _setting(given: str) -> tuple[str, Any]:
    key, _, value = given.partition("=")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        raise InputError(f"--set {given}: write KEY=VALUE, with the value as in TOML.") from None


def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN", help="Runs' names or folders.")],
    out: Annotated[Path | None, folder_option("Also write the tables to this folder.")] = None,
    results: ResultsOption = Path("results"),
    as_json: JsonOption = False,
) -> None:
    """Paired differences between runs, on the cases they share."""
    from causalsweep.report.compare import compare as compare_runs
    from causalsweep.report.compare import warnings_in
    from causalsweep.report.export import write_files
    from causalsweep.report.publish import every_format
    from causalsweep.report.results import Results
    from causalsweep.report.tables.table import FORMATS

    tables = compare_runs([Results.open(find_run(run, results)) for run in runs])
    if out:
        with store_errors(out):
            write_files(out, ".written", every_format(tables), FORMATS)
    if as_json:
        cautions = {"warnings": found} if (found := warnings_in(tables)) else {}
        print_json({table.name: table.frame.to_dicts() for table in tables} | cautions)
    else:
        _print(tables)


def print_results(published: "Published", as_json: bool) -> None:
    from causalsweep.report.findings import findings, first_screen, warnings
    from causalsweep.report.publish import REPORT_NAME

    results, tables = published.results, published.tables
    cautions = warnings(results, tables)
    if as_json:
        names = [*(task.layout.name for task in tables.tasks), "cost"]
        main = {name: tables[name] for name in names if name in tables}
        print_json(
            {
                "folder": str(results.folder),
                **results.provenance,
                "findings": list(map(str, findings(tables))),
                "warnings": cautions,
                "tables": {name: table.frame.to_dicts() for name, table in main.items()},
            }
        )
        return
    page = results.folder / REPORT_NAME
    where = f"Report: {page}" if page.exists() else f"Tables: {results.folder / 'tables'}"
    _print(["", *first_screen(results, tables, cautions), where])


def _print(blocks: Iterable["str | Table"]) -> None:
    from causalsweep.report.tables.table import display

    for block in blocks:
        if isinstance(block, str):
            say(block)
        else:
            print_table(block.title, *display(block), block.note)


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
    from causalsweep.report.run import Run as Reader
    from causalsweep.sweep.bundles.packing import write_bundle

    with Reader(find_run(run, results), cache) as opened:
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
