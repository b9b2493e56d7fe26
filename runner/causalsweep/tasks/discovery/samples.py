"""A case's records as the CSV file that is among the run's outputs."""

import base64
import csv
import hashlib
import io
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from causalsweep.core.text import as_cell, csv_text
from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.tasks.discovery.records import ABSENT, Column, Records

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class CaseRecords:
    packed: str
    """The CSV file, compressed, since the case of every level stores its own copy."""
    learnt: Mapping[str, frozenset[Edge]] = field(default_factory=dict)
    """The graph that each algorithm found in the records."""


def as_csv(records: Records) -> str:
    """The columns are sorted by name, and an unknown value is blank."""
    nodes = sorted(records)
    return csv_text([map(as_cell, nodes), *zip(*(_cells(records[n]) for n in nodes), strict=True)])


def from_csv(text: str, nodes: list[str]) -> Records:
    """What `as_csv` wrote about `nodes`, with only the states that occur."""
    _, *rows = csv.reader(io.StringIO(text))
    return dict(zip(sorted(nodes), map(_column, zip(*rows, strict=True)), strict=True))


def packed(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode())).decode()


def unpacked(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def file_stem(name: str) -> str:
    """The name if it is safe as a file's, and otherwise a safe form of it with a hash."""
    safe = re.sub(r"[^\w .-]+", "_", name)[:60].strip(". ")
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _cells(column: Column) -> list[str]:
    spelt = [
        as_cell(state) if isinstance(state, str) else repr(state).removesuffix(".0")
        for state in column.states
    ]
    return ["" if value == ABSENT else spelt[value] for value in column.values]


def _column(cells: tuple[str, ...]) -> Column:
    seen = sorted(set(cells) - {""})
    is_numeric = all(map(_NUMBER.fullmatch, seen))
    if is_numeric:
        seen.sort(key=float)
    code = {cell: index for index, cell in enumerate(seen)}
    states = tuple(map(float, seen)) if is_numeric else tuple(seen)
    return Column(states or ("",), [code.get(cell, ABSENT) for cell in cells])
