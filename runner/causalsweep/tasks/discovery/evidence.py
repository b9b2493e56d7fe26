"""A case's records, sampled or the user's own: their decay, their file and what a prompt shows."""

import base64
import csv
import hashlib
import io
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from math import comb
from random import Random
from typing import Any

from causalsweep.core.errors import InputError
from causalsweep.core.text import as_cell, csv_text
from causalsweep.graphs.algorithms.dag import Edge, shuffled
from causalsweep.graphs.network import Network, sample_rows, state_names, with_random_tables
from causalsweep.task_api.layout import Row
from causalsweep.tasks.discovery.settings import DiscoverySettings, EvidenceKind

ABSENT = -1
MAX_NUMERIC_STATES = 8
"""A number with more values than this is a quantity, and with fewer a set of categories."""

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?", re.ASCII)

DEFAULT_SAMPLE_SIZE = 200
MAX_CELLS_SHOWN = 250_000
MAX_CELLS = 5_000_000
MAX_TESTED = 50_000_000
"""Pairs times records, which sets how long the tests take."""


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

    @classmethod
    def of(cls, text: str, learnt: Mapping[str, frozenset[Edge]]) -> "CaseRecords":
        return cls(base64.b64encode(zlib.compress(text.encode())).decode(), learnt)

    def file(self) -> bytes:
        return zlib.decompress(base64.b64decode(self.packed))


def as_csv(records: Records) -> str:
    """The columns are sorted by name, and an unknown value is blank."""
    nodes = sorted(records)
    return csv_text([map(as_cell, nodes), *zip(*(_cells(records[n]) for n in nodes), strict=True)])


def from_csv(text: str, nodes: Iterable[str]) -> Records:
    """What `as_csv` wrote about `nodes`, with only the states that occur."""
    _, *rows = csv.reader(io.StringIO(text))
    records = {}
    for node, cells in zip(sorted(nodes), zip(*rows, strict=True), strict=True):
        kind = float if all(map(_NUMBER.fullmatch, set(cells) - {""})) else str
        records[node] = Column.of(kind(cell) if cell else None for cell in cells)
    return records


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


@dataclass(frozen=True, slots=True)
class OwnData:
    """What the user's files hold for one graph."""

    records: Records | None = None
    p_values: Mapping[Edge, float] | None = None
    """By pair, with the two names in sorted order."""


@dataclass(frozen=True, slots=True)
class Recipe:
    """One point on the evidence axes. An axis that would change nothing is None."""

    evidence: EvidenceKind = "none"
    sample_size: int | None = None
    dropped: float | None = None
    noise: float | None = None
    digits: int | None = None


@dataclass(frozen=True, slots=True)
class Observed:
    """In real names, and so the same at every level."""

    size: int | None
    """The number of records, where it is known."""
    records: Records = field(default_factory=dict)
    values: Mapping[Edge, float] = field(default_factory=dict)
    """By pair, with the two names in sorted order."""


def recipes(settings: DiscoverySettings, own: OwnData, *, keep_records: bool) -> Iterator[Recipe]:
    """With `keep_records`, a case has records even if its prompt shows none."""
    sizes = settings.sample_size or [size_of(own.records) if own.records else DEFAULT_SAMPLE_SIZE]
    has_fractions = any(column.has_fractions for column in (own.records or {}).values())
    for kind in settings.evidence:
        is_given = kind == "ci_tests" and own.p_values is not None
        has_records = not is_given and (kind != "none" or keep_records)
        has_digits = kind != "none" and (kind != "rows" or has_fractions)
        axes: Any = sizes, settings.dropped, settings.noise, settings.digits
        matter = has_records, has_records or is_given, has_records, has_digits
        points = product(*(axis if on else [None] for axis, on in zip(axes, matter, strict=True)))
        yield from (Recipe(kind, *point) for point in points)


def check_size(recipe: Recipe, variables: int, own: OwnData) -> None:
    if recipe.sample_size is None:
        return
    if own.records and recipe.sample_size > size_of(own.records):
        raise InputError(
            f"sample_size is {recipe.sample_size:,}, but the data file has only "
            f"{size_of(own.records):,} records. Lower it, or leave it out to use them all."
        )
    most = (MAX_CELLS_SHOWN if recipe.evidence == "rows" else MAX_CELLS) // variables
    if recipe.evidence == "ci_tests":
        most = min(most, MAX_TESTED // comb(variables, 2))
    if recipe.sample_size > most:
        raise InputError(
            f"{recipe.sample_size:,} records of {variables} variables are too many for evidence "
            f'"{recipe.evidence}". Set sample_size to {most:,} or less.'
        )


def as_shown(observed: Observed, recipe: Recipe, names: Mapping[str, str], *, coded: bool) -> Row:
    """The variables of the template `evidence`, with a line in `figures` for each unordered pair.

    `names` maps real names to shown ones, in display order. `coded` hides the states' names.
    """
    rows, digits = "", recipe.digits
    if recipe.evidence == "rows":
        columns = (_shown_cells(observed.records[node], digits, coded) for node in names)
        rows = csv_text([names.values(), *zip(*columns, strict=True)]).rstrip("\n")
    # In display order, within each pair too: a user's file may well list causes first.
    figures = {
        (names[a], names[b]): f"{names[a]} & {names[b]}: {round(value, 12):.{digits}f}"
        for a, b in combinations(names, 2)
        if (value := observed.values.get((min(a, b), max(a, b)))) is not None
    }
    return {"kind": recipe.evidence, "records": observed.size, "rows": rows, "figures": figures}


def _shown_cells(column: Column, digits: int | None, coded: bool) -> list[str]:
    if column.is_numeric:
        significant = digits if column.has_fractions else 15
        spelt = [f"{float(f'{number:.{significant}g}'):.15g}" for number in column.states]
    else:
        spelt = [str(code if coded else state) for code, state in enumerate(column.states)]
    return ["?" if value == ABSENT else spelt[value] for value in column.values]
