"""`causalsweep report` and `causalsweep compare`, and the tables that `run` ends with."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from causalsweep.cli.terminal import (
    JsonOption,
    ResultsOption,
    Run,
    RunsCacheOption,
    folder_option,
    print_json,
    print_table,
    say,
)
from causalsweep.core.errors import InputError
from causalsweep.display import Display
from causalsweep.sweep.execution.progress import on_new_loop

if TYPE_CHECKING:
    from causalsweep.sweep.publishing import Published
    from causalsweep.task_api.exhibits import Table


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
    from causalsweep.store.folder import find_run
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
    runs: Annotated[
        list[str],
        typer.Argument(metavar="RUN", help="Runs' names or folders."),
    ],
    out: Annotated[Path | None, folder_option("Also write the tables to this folder.")] = None,
    results: ResultsOption = Path("results"),
    as_json: JsonOption = False,
) -> None:
    """Paired differences between runs, on the cases they share."""
    from causalsweep.report.compare import compare as compare_runs
    from causalsweep.report.compare import warnings_in
    from causalsweep.report.publish import every_format
    from causalsweep.report.results import Results
    from causalsweep.report.stale import write_files
    from causalsweep.report.tables.write import FORMATS
    from causalsweep.store.database import store_errors
    from causalsweep.store.folder import find_run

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
