"""The cells of an Excel or OpenDocument workbook, as text."""

import io
import re
import zipfile
import zlib
from contextlib import suppress
from typing import TYPE_CHECKING

from causalsweep.core.errors import InputError
from causalsweep.core.files import MEGABYTE, check_limit

if TYPE_CHECKING:
    import fastexcel

_MAX_MEGABYTES = 256
_MAX_CELLS = 10_000_000
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_ADDRESS = re.compile(rb"""\sr=["']([A-Z]++)(\d{1,10})""")


def is_workbook(data: bytes) -> bool:
    return data.startswith((_ZIP, _OLD_EXCEL))


def sheets_of(data: bytes) -> list[tuple[str, list[list[str]]]]:
    """The rows of each visible sheet that holds anything, counted from the sheet's first row."""
    import fastexcel

    try:
        if data.startswith(_ZIP):
            _check_size(data)
        book = fastexcel.read_excel(data)
        return [(name, rows) for name in book.sheet_names if (rows := _rows(book, name))]
    except InputError:
        raise
    except (
        fastexcel.FastExcelError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        ValueError,
        RuntimeError,  # a password, or an unknown kind of compression
    ):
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
                    width = max(width, _column_number(address[1][:4]))
                    height = max(height, int(address[2]))
            check_limit(width * height, _MAX_CELLS, "cells between a sheet's corners")


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _rows(book: "fastexcel.ExcelReader", name: str) -> list[list[str]]:
    texts = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    if texts.visible != "visible" or not texts.width:
        return []
    numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float")
    pairs = zip(texts.to_polars().iter_rows(), numbers.to_polars().iter_rows(), strict=True)
    return [list(map(_cell, *pair)) for pair in pairs]


def _cell(text: str | None, number: float | None) -> str:
    """fastexcel's text rounds a number to nine decimals, which would turn a small one into 0."""
    if text and number is not None:
        with suppress(ValueError):
            return text if float(text) == number else repr(number)
    return text or ""
