"""Keeps text from users and models inert on a terminal and in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable

# C0 and C1 controls other than tab and newline, and the marks that reorder text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
"""A spreadsheet runs a cell that starts like this, also after blanks."""


def as_cell(text: str) -> str:
    """`text` for a CSV file: with an apostrophe before it if a spreadsheet would run it."""
    return f"'{text}" if re.match(FORMULA, text) else text


def from_cell(cell: str) -> str:
    """`cell` without the apostrophe that `as_cell` put before it."""
    return cell[1:] if cell[:1] == "'" and re.match(FORMULA, cell[1:]) else cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def printable(text: str) -> str:
    """`text` with its control characters spelt out, as in `\\x1b`."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def short(number: float) -> str:
    if number < 10_000:
        return f"{number:,.0f}"
    return f"{number / 1e3:.0f}k" if number < 1e6 else f"{number / 1e6:,.1f}M"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.2f}" if amount >= 0.995 or amount == 0 else f"${amount:.4f}"


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60:,} h {minutes % 60} min"


def capitalised(text: str) -> str:
    """With a capital first letter, and the rest as it is."""
    return text[:1].upper() + text[1:]


def fixed(number: float, digits: int) -> str:
    """With so many decimals. A half rounds away from zero, whichever way its float errs."""
    return f"{number * (1 + 1e-12):z,.{digits}f}"


def wrapped(name: str, width: int, lines: int = 6) -> str:
    """Only a name too long for all the lines loses its middle: names tend to differ at the ends."""
    text = " ".join(printable(name).split())
    half = width * lines // 2 - 1
    if len(text) > width * lines:
        text = f"{text[:half]}…{text[-half:]}"
    if len(text) <= width:
        return text
    rows = [""]
    for piece in re.findall(rf"[(\[]?[^ /_:,=(\[-]{{1,{width - 1}}}[ /_:,=-]?|.", text):
        if rows[-1] and len(rows[-1] + piece.rstrip()) > width:
            rows.append("")
        rows[-1] += piece
    return "\n".join(row.strip() for row in rows)
