"""The rows of a JSON Lines, JSON, CSV, Excel or Parquet file, one at a time."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from causalsweep.core.errors import InputError, located
from causalsweep.core.files import MAX_BYTES, open_text, read_bytes
from causalsweep.core.spelling import tidy
from causalsweep.core.tables import CsvTable, as_written, parse_workbook, stream_csv

Records = Iterator[tuple[str, Any]]


class Cell(str):
    """Text from a table, which does not say whether it stands for a number."""

    table: CsvTable

    def number(self) -> float | None:
        return self.table.number(self)


def read_records(
    path: Path, headings: Collection[str], key: str = "", columns: Sequence[str] = ()
) -> Records:
    """Each row, after its place in the file, such as "line 3".

    `headings` help to find a table's header. `key` names the list of rows in a JSON object.
    `columns` stands for the header of a table that has none.
    """
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind in (".parquet", ".pq"):
        yield from _parquet(path)
    elif kind in (".xlsx", ".xls", ".ods"):
        data = read_bytes(path, max_bytes=MAX_BYTES)
        with located(str(path)):
            yield from _cells([parse_workbook(data, headings, columns, clean=as_written)], headings)
    else:
        with open_text(path) as file, located(str(path)):
            if kind in (".jsonl", ".ndjson", ".json"):
                for place, row in _json(file, key) if kind == ".json" else _json_lines(file):
                    if not isinstance(row, dict):
                        raise InputError(f"{place}: each row should be an object, in {{...}}.")
                    yield place, row
            elif kind in (".csv", ".tsv", ".txt"):
                yield from _cells(stream_csv(file, headings, columns), headings)
            else:
                raise InputError("end its name with .jsonl, .json, .csv, .tsv, .parquet or .xlsx.")


def _json_lines(file: TextIO) -> Records:
    for number, line in enumerate(file, 1):
        if text := line.strip().lstrip("\ufeff"):  # joined files keep their marks
            try:
                yield f"line {number}", json.loads(text, parse_constant=lambda _: None)
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"line {number}: not valid JSON ({getattr(error, 'msg', 'too large')}). Put "
                    "one whole object on each line, or name the file .json if it is one list."
                ) from None


def _json(file: TextIO, key: str) -> Records:
    import ijson

    start = file.read(4096).lstrip()
    prefix = f"{key}.item" if key else "item" if start.startswith("[") else ""
    parts = chain([start], iter(lambda: file.read(2**16), ""))
    source = ijson.from_iter(part.encode() for part in parts)
    number = 0
    try:
        rows = ijson.items(source, prefix, use_float=True, multiple_values=True) if start else ()
        for number, row in enumerate(rows, 1):
            yield f"row {number}", row
        if key and not number:
            raise InputError(f"it has no list of rows under {key!r}. Check `rows`.")
    except ijson.JSONError as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise InputError(
            f"row {number + 1}: not valid JSON ({reason}). JSON needs straight double quotes, and "
            "allows no NaN, no comments and no comma before a closing bracket."
        ) from None


def _cells(parts: Iterable[CsvTable], headings: Collection[str]) -> Records:
    """A column takes the name of a wanted heading that it has in other letter case."""
    for table in parts:
        names = list(map(tidy, table.header))
        lacking = {heading.casefold(): heading for heading in headings if heading not in names}
        header = [
            name if name in headings else lacking.get(name.casefold(), name) for name in names
        ]
        for heading, times in Counter(filter(None, header)).items():
            if times > 1:
                raise InputError(f"two columns are named {heading!r}. Rename one.")
        for line, texts in table.rows:
            cells = list(map(Cell, texts))
            for cell in cells:
                cell.table = table
            yield f"line {line}", dict(zip(header, cells, strict=True))


def _parquet(path: Path) -> Records:
    import polars as pl

    if not path.is_file():  # polars would also take a folder or an address
        raise InputError(f"{path}: no such file. Check the path.")
    try:
        scan = pl.scan_parquet(path.absolute(), glob=False)
        size, part = scan.select(pl.len()).collect().item(), 20_000
        for start in range(0, size, part):
            rows = scan.slice(start, part).fill_nan(None).collect().iter_rows(named=True)
            yield from ((f"row {number}", row) for number, row in enumerate(rows, start + 1))
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path}: can't be read as Parquet ({error}). Save it again.") from None
