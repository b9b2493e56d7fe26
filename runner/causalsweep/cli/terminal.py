"""Output on stdout. Whatever came from a user or a model stays plain text."""

import errno
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, JustifyMethod, RenderableType
from rich.table import Table
from rich.text import Text

from causalsweep.core.errors import InputError
from causalsweep.core.files import expanded
from causalsweep.core.text import printable

Cells = Sequence[str]

_GAP, _NARROWEST_LABEL = 2, 12


def folder_option(meaning: str) -> Any:
    return typer.Option(metavar="DIR", help=meaning, callback=lambda path: path and expanded(path))


Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's name or folder.")]
ManifestArgument = Annotated[
    str, typer.Argument(metavar="MANIFEST", help="A manifest file, or a shipped one's name.")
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


def print_json(content: Any) -> None:
    finite = json.loads(json.dumps(content), parse_constant=lambda _: None)  # JSON has no NaN
    with _writing():
        print(json.dumps(finite, indent=2))


def print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], note: str = ""
) -> None:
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


def laid_out(header: Cells, rows: Sequence[Cells], room: int) -> RenderableType:
    """A grid whose widest labels fold or, where not even that fits, a paragraph for each row."""
    columns = [[row[position] for row in rows] for position in range(len(header))]
    numeric = [all(cell[:1] in "0123456789+-–<>$" for cell in cells) for cells in columns]
    least, widths = [], []
    for heading, cells, is_number in zip(header, columns, numeric, strict=True):
        whole = max(map(cell_len, [*cells, *heading.split()]))
        widths.append(max(whole, cell_len(heading)))
        least.append(whole if is_number else min(whole, _NARROWEST_LABEL))
    while sum(widths) + _GAP * (len(header) - 1) > room:
        if widths == least:
            return Group(*(_paragraph(header, row) for row in rows))
        spare = [i for i, width in enumerate(widths) if width > least[i]]
        widths[max(spare, key=lambda i: (numeric[i], widths[i]))] -= 1  # headings first
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading, is_number, width in zip(header, numeric, widths, strict=True):
        justify: JustifyMethod = "right" if is_number else "left"
        table.add_column(Text(heading), justify=justify, overflow="fold", max_width=width)
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _paragraph(header: Cells, row: Cells) -> Text:
    named = zip(header, row, strict=True)
    fields = (Text.assemble((f"{heading}: ", "dim"), cell) for heading, cell in named if cell)
    return Text.assemble(Text("; ").join(fields), "\n")
