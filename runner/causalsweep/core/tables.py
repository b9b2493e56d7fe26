"""Tables as people save them: a workbook, or CSV with any usual delimiter and decimal mark."""

import csv
import io
import math
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from causalsweep.core.errors import InputError, located
from causalsweep.core.files import MAX_BYTES, MEGABYTE, check_limit, decode, read_bytes
from causalsweep.core.spelling import keyword, listed, quoted, tidy, unfenced

Clean = Callable[[str], str]

MAX_ROWS = 2_000_000
_SAMPLE_ROWS = 60
_PART_ROWS = 500
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.I)
_NUMERAL = re.compile(r"([-+]?)([.,]?\d[\d.,]*+)([eE][-+]?\d++)?(%?)")
_NUMERAL_SIGNS = str.maketrans("−．，", "-.,", " '’")
_WITH_MARK = {
    ".": re.compile(r"(?:\d*+|[1-9]\d{0,2}(?:,\d{3})++)(?:\.\d*+)?"),
    ",": re.compile(r"(?:\d*+|[1-9]\d{0,2}(?:\.\d{3})++)(?:,\d*+)?"),
}
_UNIT = re.compile(r"\([^(),]*\)|\[[^][,]*\]")
_NOTE = re.compile(r": |^\* | \d")

csv.field_size_limit(MAX_BYTES)  # a prompt may be longer than the module's default

_MAX_MEGABYTES = 256
_MAX_CELLS = 10_000_000
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_ADDRESS = re.compile(rb"""\sr=["']([A-Z]++)(\d{1,10})""")


class CsvRow(NamedTuple):
    line: int
    cells: tuple[str, ...]


@dataclass(frozen=True)
class CsvTable:
    """Every row is as wide as the header, and every cell is trimmed."""

    header: tuple[str, ...]
    rows: tuple[CsvRow, ...]
    header_line: int
    delimiter: str
    """Empty for a workbook."""
    titles: tuple[CsvRow, ...] = ()
    """The rows above the header, apart from comments."""

    def column(self, *names: str) -> int | None:
        """The position of the first of `names` in the header, whatever its case and punctuation."""
        headings = [keyword(heading) for heading in self.header]
        return next((headings.index(key) for key in map(keyword, names) if key in headings), None)

    def number(self, cell: str) -> float | None:
        """The cell's finite value, or None. `InputError` if the file leaves its value in doubt."""
        if not (found := numeral(cell)) or not (marks := _marks_of(found[2])):
            return None
        sign, digits, exponent, percent = found.groups(default="")
        if len(marks) == 1 or digits.isdigit():
            mark = marks[0]
        else:
            mark = "," if exponent and "," in digits else self._settle(digits)
        plain = digits.replace("," if mark == "." else ".", "").replace(",", ".")
        value = float(sign + plain + exponent) / (100 if percent else 1)
        return value if math.isfinite(value) else None

    def _settle(self, digits: str) -> str:
        """The decimal mark to read a numeral such as 1,234 with."""
        # A workbook's own numbers have a point, whatever was typed in other cells.
        if len(self._marks_in_use) == 1 and (self.delimiter or "," in digits):
            return min(self._marks_in_use)
        if "." in digits or self.delimiter == ";":
            return "." if "." in digits else ","
        raise InputError(
            f"the comma in {quoted(digits)} may mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands separator."
        )

    @cached_property
    def _marks_in_use(self) -> set[str]:
        numerals = filter(None, map(numeral, {cell for row in self.rows for cell in row.cells}))
        return {marks[0] for found in numerals if len(marks := _marks_of(found[2])) == 1}


def numeral(cell: str) -> re.Match[str] | None:
    return _NUMERAL.fullmatch(cell.translate(_NUMERAL_SIGNS))


def as_written(cell: str) -> str:
    """For prose, whose line breaks and inner spaces mean something. Joined files keep marks."""
    return cell.replace("\r\n", "\n").lstrip("\ufeff").strip()


def _marks_of(digits: str) -> list[str]:
    return [mark for mark, form in _WITH_MARK.items() if form.fullmatch(digits)]


def read_table(path: Path, headings: Collection[str] = ()) -> CsvTable:
    """The table in a CSV file or a workbook. Expected `headings` help to find its header."""
    data = read_bytes(path, max_bytes=MAX_BYTES)
    text = None if is_workbook(data) else unfenced(decode(data, path))
    with located(str(path)):
        return parse_workbook(data, headings) if text is None else parse_csv(text, headings)


def parse_workbook(
    data: bytes,
    headings: Collection[str] = (),
    columns: Sequence[str] = (),
    *,
    only_sheet: bool = False,
    clean: Clean = tidy,
) -> CsvTable:
    """The table on the one sheet that is filled, or else on the one that has the `headings`."""
    sheets = {name: list(_filled(enumerate(rows, 1), clean)) for name, rows in _sheets(data)}
    chosen = [rows for rows in sheets.values() if rows] or [[]]
    if len(chosen) > 1 and not only_sheet:
        chosen = [rows for rows in chosen if _named_row(rows, headings)]
    if len(chosen) != 1:
        raise InputError(
            f"the workbook has the sheets {listed(sheets)}, and only one can be read. "
            "Hide or delete the others, or save that sheet as CSV."
        )
    return _table(chosen[0], "", headings, columns)


def parse_csv(text: str, headings: Collection[str] = (), max_rows: int = MAX_ROWS) -> CsvTable:
    text, delimiter = _delimited(text, headings)
    rows = list(islice(_filled(_split(io.StringIO(text), delimiter), tidy), max_rows + 1))
    check_limit(len(rows), max_rows, "rows")
    return _table(rows, delimiter, headings, ())


def stream_csv(
    file: TextIO, headings: Collection[str], columns: Sequence[str] = ()
) -> Iterator[CsvTable]:
    """A table of any length, in parts. Cells are `as_written`.

    `columns` stands for the header of a file that has none.
    """
    start, delimiter = _delimited(file.read(MEGABYTE) + file.readline(), headings)
    rows = _filled(_split(chain(io.StringIO(start), file), delimiter), as_written)
    if first := list(islice(rows, _PART_ROWS)):
        header, _, body = _header(first, headings, columns)
        while more := list(islice(rows, _PART_ROWS)):
            yield _squared(header, _without_comments(body, header), delimiter)
            body = more
        yield _squared(header, _without_total(_without_comments(body, header), header), delimiter)


def _delimited(text: str, headings: Collection[str]) -> tuple[str, str]:
    """The text without Excel's line that names the delimiter, and the delimiter."""
    if hint := _EXCEL_HINT.match(text):
        return text[hint.end() - 1 :], hint[1]

    def fit(delimiter: str) -> tuple[bool, int]:
        """Whether it brings out the headings, and how many rows it cuts alike."""
        rows, sample = _split(io.StringIO(text[:MEGABYTE]), delimiter), list[CsvRow]()
        with suppress(InputError):
            sample.extend(islice(_filled(rows, tidy), _SAMPLE_ROWS))
        widths = Counter(len(row.cells) for row in sample if len(row.cells) > 1)
        return bool(_named_row(sample, headings)), max(widths.values(), default=0)

    best = max("\t;,|", key=fit)  # of two that fit equally well, the earlier is rarer in data
    if fit(best)[1]:
        return text, best
    return text, " " if fit(" ")[1] > 1 else ","  # R's write.table, networkx's write_edgelist


def _split(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    # A last row of our own shows whether a quote was left open and swallowed the rest.
    reader = csv.reader(chain(lines, "\0"), delimiter=delimiter, skipinitialspace=True)
    line = 1
    with suppress(csv.Error):  # a cell past the limit, which is the same slip in a long file
        for cells in reader:
            if cells == ["\0"]:
                return
            if cells and cells[-1].endswith("\0"):
                break
            yield line, cells
            line = reader.line_num + 1
    raise InputError(f'line {line}: a cell never ends. Close its quote (").')


def _filled(rows: Iterable[tuple[int, list[str]]], clean: Clean) -> Iterator[CsvRow]:
    """The rows that are not blank, without their trailing empty cells."""
    for line, raw in rows:
        cells = list(map(clean, raw))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield CsvRow(line, tuple(cells))


def _table(
    rows: list[CsvRow], delimiter: str, headings: Collection[str], columns: Sequence[str]
) -> CsvTable:
    if not rows:
        raise InputError("the file holds no table. Check that it is the right file.")
    header, titles, body = _header(rows, headings, columns)
    body = _without_total(_without_comments(body, header), header)
    return _squared(header, body, delimiter, tuple(row for row in titles if not _is_comment(row)))


def _named_row(rows: list[CsvRow], headings: Collection[str]) -> CsvRow | None:
    expected = set(map(keyword, headings)) - {""}
    named = (row for row in rows[:_SAMPLE_ROWS] if len(expected & {*map(keyword, row.cells)}) > 1)
    return next(named, None)


def _header(
    rows: list[CsvRow], headings: Collection[str], columns: Sequence[str]
) -> tuple[CsvRow, list[CsvRow], list[CsvRow]]:
    """The header, the rows above it and those below it, without a row of `(units)`.

    It is the first row with two of the `headings`, or else the first that is about as full as any.
    """
    if columns:
        return CsvRow(0, tuple(columns)), [], rows
    filled = {row: sum(map(bool, row.cells)) for row in rows[:_SAMPLE_ROWS] if not _is_comment(row)}
    usual = Counter(size for size in reversed(filled.values()) if size > 1).most_common(1)
    enough = max(2, usual[0][0] - 1) if usual else 1  # the row names may have no heading
    full = (row for row, size in filled.items() if size >= enough)
    at = rows.index(_named_row(rows, headings) or next(full, rows[0]))
    body = rows[at + 1 :]
    has_units = bool(body) and all(map(_UNIT.fullmatch, filter(None, body[0].cells)))
    return rows[at], rows[:at], body[has_units:]


def _is_comment(row: CsvRow) -> bool:
    return row.cells[0].startswith("# ") and not row.cells[0].startswith("# of ")


def _without_comments(body: list[CsvRow], header: CsvRow) -> list[CsvRow]:
    """Also without repeats of the header, which files that were joined have."""
    repeat = None if all(map(numeral, header.cells)) else header.cells
    return [
        row
        for row in body
        if row.cells != repeat and (len(row.cells) == len(header.cells) or not _is_comment(row))
    ]


def _without_total(body: list[CsvRow], header: CsvRow) -> list[CsvRow]:
    """Drops a closing row of sums, and refuses a last row that may be a note."""
    if not body:
        return body
    *above, (line, cells) = header, *body
    if len(cells) == 1 < len(header.cells):
        is_apart = line > above[-1].line + 1 + "".join(above[-1].cells).count("\n")
        if _NOTE.search(cells[0]) or (is_apart and " " in cells[0]):
            raise InputError(
                f"line {line}: {quoted(cells[0])} may be a note or a row. "
                "Start a note with `# `. Move a row further up."
            )
    label, *sums = filter(None, cells)
    is_total = keyword(label) in ("total", "grandtotal", "sum") and sums and all(map(numeral, sums))
    return body[:-1] if is_total and not any(label in row.cells for row in above) else body


def _squared(
    header: CsvRow, body: list[CsvRow], delimiter: str, titles: tuple[CsvRow, ...] = ()
) -> CsvTable:
    """Rows of one width, without the empty columns to the left of the table."""
    headings = ("", *header.cells) if _has_bare_row_names(header, body) else header.cells
    width = len(headings)
    for line, cells in body:
        if len(cells) > width:
            raise InputError(
                f"line {line} has {len(cells)} cells, but only {width} columns have names. "
                f"Name every column, and quote any cell that holds {delimiter!r}."
            )
    everything = (headings, *(row.cells for row in body))
    margin = next(at for at in range(width) if any(any(row[at : at + 1]) for row in everything))
    rows = (CsvRow(line, (cells + ("",) * (width - len(cells)))[margin:]) for line, cells in body)
    return CsvTable(headings[margin:], tuple(rows), header.line, delimiter, titles)


def _has_bare_row_names(header: CsvRow, body: list[CsvRow]) -> bool:
    """R's write.table puts no cell at all above the row names: 1, 2, ... or those of a matrix."""
    if not body or any(len(row.cells) != len(header.cells) + 1 for row in body):
        return False
    names = [keyword(row.cells[0]) for row in body]
    numbered = all(name == str(number) for number, name in enumerate(names, 1))
    return numbered or sorted(names) == sorted(map(keyword, header.cells))


def is_workbook(data: bytes) -> bool:
    return data.startswith((_ZIP, _OLD_EXCEL))


def _sheets(data: bytes) -> Iterator[tuple[str, list[list[str]]]]:
    """The rows of each visible sheet that holds anything, counted from the sheet's first row."""
    import fastexcel

    try:
        if data.startswith(_ZIP):
            _check_size(data)
        book = fastexcel.read_excel(data)
        for name in book.sheet_names:
            texts = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if texts.visible == "visible" and texts.width and texts.height:
                numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float")
                rows = (sheet.to_polars().iter_rows() for sheet in (texts, numbers))
                yield name, [list(map(_cell, *pair)) for pair in zip(*rows, strict=True)]
    except InputError:
        raise
    except Exception:  # zipfile, zlib and fastexcel each have errors of their own
        raise InputError(
            "not a workbook that can be read: it may be damaged, locked with a password, or "
            "another kind of archive. Save the sheet again, as .xlsx or as CSV."
        ) from None


def _check_size(data: bytes) -> None:
    """fastexcel allots memory for the whole rectangle around a sheet's cells, however empty."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        size = sum(part.file_size for part in archive.infolist())
        check_limit(size // MEGABYTE, _MAX_MEGABYTES, "MB in an unpacked workbook")
        for name in archive.namelist():
            width = height = 0
            if "worksheets/" in name:
                for address in _ADDRESS.finditer(archive.read(name)):
                    letters = enumerate(reversed(address[1][:4]))
                    width = max(width, sum((letter - 64) * 26**at for at, letter in letters))
                    height = max(height, int(address[2]))
            check_limit(width * height, _MAX_CELLS, "cells between a sheet's corners")


def _cell(text: str | None, number: float | None) -> str:
    """fastexcel's text rounds a number to nine decimals, which would turn a small one into 0."""
    if text and number is not None:
        with suppress(ValueError):
            return text if float(text) == number else repr(number)
    return text or ""
