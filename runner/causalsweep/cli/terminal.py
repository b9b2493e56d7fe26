"""Output on stdout. Whatever came from a user or a model stays plain text."""

import errno
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from causalsweep.core.errors import InputError
from causalsweep.core.files import expanded
from causalsweep.core.text import printable


def folder_option(meaning: str) -> Any:
    def at_home(folder: Path | None) -> Path | None:
        return folder and expanded(folder)

    return typer.Option(metavar="DIR", help=meaning, callback=at_home)


Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's name or folder.")]
ManifestArgument = Annotated[
    str,
    typer.Argument(metavar="MANIFEST", help="A manifest file, or a shipped one's name."),
]
ResultsOption = Annotated[Path, folder_option("The folder that holds runs.")]
CacheOption = Annotated[Path, folder_option("The folder of the reply cache.")]
RunsCacheOption = Annotated[
    Path | None, folder_option("The reply cache, if not the one that the run used.")
]
LimitOption = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="A pilot: only the first N trials, spread over the grid."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]

NoReportOption = Annotated[
    bool, typer.Option("--no-report", help="Write the tables, but no figures or HTML.")
]


def say(*lines: str) -> None:
    with _writing():
        print("\n".join(map(printable, lines)))


def busy(doing: str) -> AbstractContextManager[object]:
    """A spinner on stderr, if that is a terminal."""
    from rich.console import Console

    return Console(stderr=True).status(doing) if sys.stderr.isatty() else nullcontext()


def print_json(content: Any) -> None:
    finite = json.loads(json.dumps(content), parse_constant=lambda _: None)  # JSON has no NaN
    with _writing():
        print(json.dumps(finite, indent=2))


def print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], note: str = ""
) -> None:
    from rich.console import Console
    from rich.text import Text

    from causalsweep.cli.layout import laid_out

    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # a file or a pipe should get whole lines
    cells = [[printable(cell) for cell in row] for row in rows]
    table = laid_out([printable(heading) for heading in header], cells, console.width)
    with _writing():
        with console.capture() as captured:  # left to write, rich would exit on a closed pipe
            console.print(Text(printable(title), style="bold"), table, sep="\n")
            if note:
                console.print(Text(printable(note), style="dim"))
        print(captured.get())


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
        print(end="", flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        # A reader that has seen enough, such as `head`, must not change the exit status.
        if error.errno not in (errno.EPIPE, errno.EIO):
            raise InputError(f"the output can't be written: {error.strerror}.") from None
