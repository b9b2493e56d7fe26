"""The `causalsweep` command. Each command imports what it needs, so that all start fast."""

import io
import os
import sys
from typing import Annotated

import typer

from causalsweep import __version__
from causalsweep.cli import cache, reporting, run, setup, status
from causalsweep.core.errors import InputError
from causalsweep.core.files import open_standard_streams
from causalsweep.core.text import printable

_MOST_PROBLEMS = 50

app = typer.Typer(
    no_args_is_help=True,
    epilog="Exit status: 0 done, 1 incomplete, 2 bad input, 129, 130 or 143 after a signal.",
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can print local variables, such as keys
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    setup.init,
    run.plan,
    run.profile,
    run.run,
    status.status,
    status.runs,
    status.view,
    reporting.report,
    status.show,
    reporting.compare,
    reporting.bundle,
    reporting.reproduce,
    reporting.cases,
    reporting.score,
    setup.graph,
    setup.allow,
):
    app.command()(command)
app.add_typer(cache.app, name="cache")


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Measure how well language models reason about cause and effect.

    Start with `init`, choose your models in the file that it writes, then `plan` and `run` it.
    """
    if version:
        print(f"causalsweep {__version__}")
        raise typer.Exit


def main() -> None:
    open_standard_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads spin, and we need none
    # Polars' allocator would keep each table's freed memory while the next is made.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:50,muzzy_decay_ms:0")
    try:
        app(prog_name="causalsweep")
    except InputError as error:
        for problem in error.problems[:_MOST_PROBLEMS]:
            print(f"Error: {printable(problem)}", file=sys.stderr)
        if (more := len(error.problems) - _MOST_PROBLEMS) > 0:
            print(f"... and {more:,} more.", file=sys.stderr)
        sys.exit(2)
