"""A table in each of its file formats."""

import io
import re
from collections.abc import Callable, Mapping
from functools import cache
from itertools import groupby
from unicodedata import normalize

import polars as pl
import polars.selectors as cs

from causalsweep.core.text import FORMULA, wrapped
from causalsweep.report.tables.table import best_cells, caption, display, numeric_columns
from causalsweep.task_api.exhibits import Table

# An underscore inside a word, and a bracket that can't close a link, are already inert.
_MARKDOWN = re.compile(r"[\\`*|~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]")
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})

ROWS_PER_PAGE = 36

_MOST_FLOATS = 10  # LaTeX stops when too many wait for a page
_NAME_LETTERS, _HEADING_LETTERS = 32, 12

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
_SPECIAL = re.compile(rf"[{re.escape(''.join(_COMMANDS))}]|[^\x00-\x7f]")
# What pdfLaTeX can set with no package: a letter with one of its accents, and a few signs.
_SETTABLE = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]|[ßæÆøØœŒłŁµ°±·—…]")
_LAST_LATIN = "ž"
_SHRINK = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi"
    r"\ifdim\dimexpr\ht0+\dp0>.72\textheight\sbox0{\resizebox*{!}{.72\textheight}{\usebox0}}\fi"
    r"\fi\usebox0"
)


def csv(frame: pl.DataFrame) -> bytes:
    """Text that a spreadsheet would run gets an apostrophe before it. Numbers stay as they are."""
    return frame.with_columns(cs.string().str.replace(FORMULA, "'${1}")).write_csv().encode()


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text).translate(_HTML)


def _markdown(table: Table) -> bytes:
    (header, rows), best = display(table), best_cells(table)
    cells = [list(map(markdown_text, row)) for row in (header, *rows)]
    for row, column in best:
        cells[row + 1][column] = f"**{cells[row + 1][column]}**"
    lines = [f"| {' | '.join(row)} |" for row in cells]
    lines.insert(1, "|" + "".join("---:|" if n else "---|" for n in numeric_columns(table)))
    title, note = map(markdown_text, (table.title, caption(table, best)))
    return "\n".join([f"# {title}", "", *lines, "", note, ""]).encode()


def _parquet(table: Table) -> bytes:
    table.frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


FORMATS: Mapping[str, Callable[[Table], bytes]] = {
    "csv": lambda table: csv(table.frame),
    "md": _markdown,
    "tex": lambda table: latex(table).encode(),
    "parquet": _parquet,
}


def latex(table: Table) -> str:
    """A long table goes on over several floats, and each shrinks if it would run off its page."""
    (header, rows), best, numeric = display(table), best_cells(table), numeric_columns(table)
    # A model with several rows is named on a line above them, which leaves the numbers its width.
    first = int(header[0] == "model" and len({row[0] for row in rows}) * 1.5 <= len(rows))
    sides = "".join("r" if is_number else "l" for is_number in numeric[first:])
    names = [_stacked(name.rpartition(": ")[2], _HEADING_LETTERS, "b") for name in header[first:]]
    title, lines = escaped(table.title), [r"% Needs \usepackage{booktabs,graphicx}."]
    for number, start in enumerate(range(0, len(rows), ROWS_PER_PAGE), 1):
        lines += [r"\begin{table}", r"\centering"]
        if start:
            lines.append(rf"\addtocounter{{table}}{{-1}}\caption[]{{{title}, continued.}}")
        else:
            lines.append(rf"\caption[{title}]{{{title}. {escaped(caption(table, best))}}}")
            lines.append(rf"\label{{tab:{re.sub('[^A-Za-z0-9]', '-', table.name)}}}")
        lines += [
            rf"\smallskip\sbox0{{\small\tabcolsep=3pt\begin{{tabular}}{{{sides}}}",
            r"\toprule",
        ]
        lines += [*_spanning_header(header[first:]), " & ".join(names) + r" \\"]
        for i, row in enumerate(rows[start : start + ROWS_PER_PAGE], start):
            is_new = i == start or (first and row[0] != rows[i - 1][0])
            lines += [r"\midrule"] * is_new
            if is_new and first:
                model = _stacked(row[0], 2 * _NAME_LETTERS, "t")
                lines.append(rf"\multicolumn{{{len(sides)}}}{{l}}{{\itshape {model}}} \\")
            cells = [
                escaped(cell.replace("-", "−")) if is_number else _stacked(cell, _NAME_LETTERS, "t")
                for cell, is_number in zip(row, numeric, strict=True)
            ]
            cells = [rf"\textbf{{{c}}}" if (i, j) in best else c for j, c in enumerate(cells)]
            lines.append(" & ".join(cells[first:]) + r" \\")
        lines += [r"\bottomrule", r"\end{tabular}}", _SHRINK, r"\end{table}"]
        lines += [r"\clearpage"] * (number % _MOST_FLOATS == 0)
    return "\n".join(lines) + "\n"


def _stacked(text: str, letters: int, base: str) -> str:
    """A long text goes on several lines of its cell."""
    first, *rest = map(escaped, wrapped(text, letters, 20).split("\n"))
    lines = r"\\".join([first, *rest])
    return rf"\begin{{tabular}}[{base}]{{@{{}}l@{{}}}}{lines}\end{{tabular}}" if rest else first


def escaped(text: str) -> str:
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
        spans.append(rf"\multicolumn{{{width}}}{{c}}{{{escaped(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
        start += width
    return [" & ".join(spans) + r" \\", " ".join(rules)] if rules else []
