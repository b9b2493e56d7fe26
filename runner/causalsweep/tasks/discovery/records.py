"""Observational records, sampled or the user's own: their controlled decay, and their CSV file."""

import base64
import csv
import hashlib
import io
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from causalsweep.core.text import as_cell, csv_text
from causalsweep.graphs.algorithms.dag import Edge, shuffled
from causalsweep.graphs.network import Network, sample_rows, state_names, with_random_tables

ABSENT = -1
MAX_NUMERIC_STATES = 8
"""A number with more values than this is a quantity, and with fewer a set of categories."""

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Column:
    states: tuple[str, ...] | tuple[float, ...]
    """Names, or numbers in rising order."""
    values: Sequence[int]
    """Each record's position in `states`, or `ABSENT`."""

    @classmethod
    def of(cls, cells: Iterable[Any], order: Any = None) -> "Column":
        """With the states that occur, sorted by the key `order`. None is an unknown value."""
        values = list(cells)
        states = sorted(set(values) - {None}, key=order)
        code = {state: index for index, state in enumerate(states)}
        return cls(tuple(states) or ("",), [code.get(value, ABSENT) for value in values])

    @property
    def is_numeric(self) -> bool:
        return isinstance(self.states[0], float)

    @property
    def has_fractions(self) -> bool:
        return any(isinstance(state, float) and not state.is_integer() for state in self.states)


Records = Mapping[str, Column]


def size_of(records: Records) -> int:
    return len(next(iter(records.values())).values)


def whole_records(records: Records) -> int:
    """How many have no unknown value."""
    rows = zip(*(column.values for column in records.values()), strict=True)
    return sum(ABSENT not in row for row in rows)


def kept(total: int, dropped: float, seed: str) -> list[int]:
    """The positions left after a share is dropped. A larger share drops these and more."""
    return shuffled(Random(f"{seed}/dropped"), total)[: max(1, total - round(total * dropped))]


def drawn(
    own: Records | None, network: Network, size: int, noise: float, dropped: float, seed: str
) -> Records:
    """`size` of the user's records or else sampled ones, less the share that is `dropped`.

    With probability `noise`, a cell is redrawn uniformly from its variable's states.
    """
    if own:
        chosen = shuffled(Random(f"{seed}/sample"), size_of(own))[:size]
    else:
        network, chosen = with_random_tables(network, seed), list(range(size))
        columns = zip(*sample_rows(network, size, seed), strict=True)
        own = {node: Column(state_names(network, node), next(columns)) for node in network.nodes}
    records, left = {}, sorted(kept(size, dropped, seed))
    for node in sorted(set(network.nodes) - set(network.latent)):
        states, values = own[node].states, [own[node].values[at] for at in chosen]
        if noise:  # Both draws are made for every cell, so more noise keeps the changes of less.
            draw = Random(f"{seed}/noise/{node}").random
            cells = ((value, draw(), int(draw() * len(states))) for value in values)
            values = [new if luck < noise and old != ABSENT else old for old, luck, new in cells]
        records[node] = Column(states, [values[at] for at in left])
    return records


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
    kind = float if all(map(_NUMBER.fullmatch, set(cells) - {""})) else str
    return Column.of(kind(cell) if cell else None for cell in cells)
