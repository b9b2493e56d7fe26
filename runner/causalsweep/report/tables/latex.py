"""A table as LaTeX that compiles under any engine and stays on the page."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import groupby, product
from unicodedata import normalize

from causalsweep.report.tables.table import caption, marked_up, numeric_columns
from causalsweep.task_api.exhibits import Table

ROWS_PER_PAGE = 36

_MOST_FLOATS = 10  # LaTeX stops when too many wait for a page
_COUNTS = ("n", "cases", "calls")

_COMMANDS = (
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after \\ these would be read as its options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "–": "--",
        "−": "$-$",
        "×": r"$\times$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "α": r"$\alpha$",
        "β": r"$\beta$",
    }
)
# Only in a number is a hyphen a minus sign.
_IN_NUMBERS = {"-": "$-$"} | {sign: _COMMANDS[sign] for sign in "[]%<>–"}
_SPECIAL = re.compile(rf"[{re.escape(''.join(_COMMANDS))}]|[^\x00-\x7f]")
# What pdfLaTeX can set with no package: a letter with one of its accents, and a few signs.
_SETTABLE = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]|[ßæÆøØœŒłŁµ°±·—…]")
_LAST_LATIN = "ž"
_MOST_ACROSS = 130
"""In characters. Shrunk to a page's width, a line this long is still about 7 points."""
_SHRINK = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi"
    r"\ifdim\dimexpr\ht0+\dp0>.72\textheight\sbox0{\resizebox*{!}{.72\textheight}{\usebox0}}\fi"
    r"\fi\usebox0"
)


def latex(
    table: Table, header: list[str], rows: list[list[str]], best: set[tuple[int, int]]
) -> str:
    """A long or wide table goes on over several floats, since one would run off its page."""
    numeric = numeric_columns(table)
    cells = marked_up(rows, numeric, _escaped, _IN_NUMBERS)
    for row, column in best:
        cells[row][column] = rf"\textbf{{{cells[row][column]}}}"
    parts = list(product(_column_groups(header, rows, numeric), _pages(len(rows))))
    ruled = _starts_of_models(header, rows)
    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for number, (columns, page) in enumerate(parts):
        lines += [
            r"\begin{table}",
            r"\centering",
            *_caption(table, best, number > 0),
            r"\smallskip",
        ]
        lines += _head([header[c] for c in columns], [numeric[c] for c in columns])
        for row in page:
            lines += [r"\midrule"] * (row in ruled and row != page[0])
            lines.append(" & ".join([cells[row][c] for c in columns]) + r" \\")
        lines += [r"\bottomrule", r"\end{tabular}}", _SHRINK, r"\end{table}"]
        if number % _MOST_FLOATS == _MOST_FLOATS - 1:
            lines.append(r"\clearpage")
    return "\n".join(lines) + "\n"


def _pages(rows: int) -> list[range]:
    return [range(at, min(at + ROWS_PER_PAGE, rows)) for at in range(0, rows or 1, ROWS_PER_PAGE)]


def _column_groups(
    header: list[str], rows: list[list[str]], numeric: list[bool]
) -> list[list[int]]:
    """Each group begins with the labels that name a row, and keeps a block of scores whole."""
    widths = [
        max(len(name.rpartition(": ")[2]), max(map(len, cells), default=0)) + 2
        for name, *cells in zip(header, *rows, strict=True)
    ]
    counted = (i for i, name in enumerate(header) if name in _COUNTS or ": " in name)
    labels = list(range(next(counted, numeric.index(True) if any(numeric) else 0)))
    room = max(_MOST_ACROSS - sum(widths[c] for c in labels), _MOST_ACROSS // 2)
    groups: list[list[int]] = [[]]
    for _, block in groupby(
        range(len(labels), len(header)), lambda c: header[c].rpartition(": ")[0] or c
    ):
        columns = list(block)
        if groups[-1] and sum(widths[c] for c in groups[-1] + columns) > room:
            groups.append([])
        groups[-1] += columns
    return [labels + group for group in groups]


def _starts_of_models(header: list[str], rows: list[list[str]]) -> set[int]:
    """The rows that get a rule above them: none, if most models have just one row."""
    if "model" not in header:
        return set()
    column = header.index("model")
    starts = {i for i in range(1, len(rows)) if rows[i][column] != rows[i - 1][column]}
    return starts if 2 * (len(starts) + 1) <= len(rows) else set()


def _head(header: list[str], numeric: list[bool]) -> list[str]:
    sides = "".join("r" if number else "l" for number in numeric)
    return [
        rf"\sbox0{{\small\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        *_spanning_header(header),
        " & ".join(_escaped(name.rpartition(": ")[2]) for name in header) + r" \\",
        r"\midrule",
    ]


def _caption(table: Table, best: set[tuple[int, int]], continued: bool) -> Iterator[str]:
    title = _escaped(table.title)
    if continued:
        yield rf"\addtocounter{{table}}{{-1}}\caption[]{{{title}, continued.}}"
    else:
        yield rf"\caption[{title}]{{{f'{title}. {_escaped(caption(table, best))}'.strip()}}}"
        yield rf"\label{{tab:{table.name.replace('_', '-')}}}"


def _escaped(text: str) -> str:
    return _SPECIAL.sub(lambda found: _character(found[0]), text)


@cache
def _character(character: str) -> str:
    if character in _COMMANDS:
        return _COMMANDS[character]
    decomposed = normalize("NFD", character) if character <= _LAST_LATIN else character
    if _SETTABLE.fullmatch(decomposed):
        return character
    # XeLaTeX and LuaLaTeX take any character, but one unknown to pdfLaTeX would stop it.
    return rf"\ifdefined\Umathchar {character}\else(U+{ord(character):04X})\fi{{}}"


def _spanning_header(header: list[str]) -> list[str]:
    """Neighbouring columns named "group: name" get a line above them that names the group."""
    spans, rules, start = [], [], 1
    for group, members in groupby(name.rpartition(": ")[0] for name in header):
        width = len(list(members))
        spans.append(rf"\multicolumn{{{width}}}{{c}}{{{_escaped(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
        start += width
    return [" & ".join(spans) + r" \\", " ".join(rules)] if rules else []
