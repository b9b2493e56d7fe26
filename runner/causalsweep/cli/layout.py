"""Fits a table to the terminal without ever breaking a number."""

from collections.abc import Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Group, JustifyMethod, RenderableType
from rich.table import Table
from rich.text import Text

Cells = Sequence[str]

_GAP, _NARROWEST_LABEL = 2, 12


def laid_out(header: Cells, rows: Sequence[Cells], room: int) -> RenderableType:
    """A grid whose widest labels fold or, where not even that fits, a paragraph for each row."""
    columns = [[row[position] for row in rows] for position in range(len(header))]
    least, widths = [], []
    for heading, cells in zip(header, columns, strict=True):
        whole = max(map(cell_len, [*cells, *heading.split()]))
        widths.append(max(whole, cell_len(heading)))
        least.append(whole if _numeric(cells) else min(whole, _NARROWEST_LABEL))
    while sum(widths) + _GAP * (len(header) - 1) > room:
        if widths == least:
            return Group(*(_paragraph(header, row) for row in rows))
        spare = [i for i, width in enumerate(widths) if width > least[i]]
        widths[max(spare, key=lambda i: (_numeric(columns[i]), widths[i]))] -= 1  # headings first
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading, cells, width in zip(header, columns, widths, strict=True):
        justify: JustifyMethod = "right" if _numeric(cells) else "left"
        table.add_column(Text(heading), justify=justify, overflow="fold", max_width=width)
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _numeric(cells: Cells) -> bool:
    return all(cell[:1] in "0123456789+-–<>$" for cell in cells)


def _paragraph(header: Cells, row: Cells) -> Text:
    named = zip(header, row, strict=True)
    fields = (Text.assemble((f"{heading}: ", "dim"), cell) for heading, cell in named if cell)
    return Text.assemble(Text("; ").join(fields), "\n")
