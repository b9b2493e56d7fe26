"""The data that a prompt shows beside the variables: rows, associations or test results."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations, product
from math import comb
from typing import Any

from causalsweep.core.errors import InputError
from causalsweep.core.text import csv_text
from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.graphs.network import Network
from causalsweep.task_api.layout import Row
from causalsweep.tasks.discovery.records import ABSENT, Column, Records, drawn, kept, size_of
from causalsweep.tasks.discovery.settings import DiscoverySettings, EvidenceKind

DEFAULT_SAMPLE_SIZE = 200
MAX_CELLS_SHOWN = 250_000
MAX_CELLS = 5_000_000
MAX_TESTED = 50_000_000
"""Pairs times records, which sets how long the tests take."""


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


def observe(recipe: Recipe, network: Network, own: OwnData, seed: str) -> Observed:
    """The records of the observed variables, or the figures that stand for them."""
    nodes, dropped = set(network.nodes) - set(network.latent), recipe.dropped or 0
    if recipe.evidence == "ci_tests" and own.p_values is not None:
        tests = sorted(test for test in own.p_values.items() if nodes.issuperset(test[0]))
        left = dict(tests[position] for position in kept(len(tests), dropped, seed) if tests)
        return Observed(None, values=left)

    size = recipe.sample_size or DEFAULT_SAMPLE_SIZE
    records = drawn(own.records, network, size, recipe.noise or 0, dropped, seed)
    if recipe.evidence in ("none", "rows"):
        return Observed(size_of(records), records)

    from causalsweep.tasks.discovery.dependence import associations, largest_p_values

    measure = associations if recipe.evidence == "summary" else largest_p_values
    return Observed(size_of(records), values=measure(records))


def as_shown(observed: Observed, recipe: Recipe, names: Mapping[str, str], *, coded: bool) -> Row:
    """The variables of the template `evidence`, with a line in `figures` for each unordered pair.

    `names` maps real names to shown ones, in display order. `coded` hides the states' names.
    """
    rows, digits = "", recipe.digits
    if recipe.evidence == "rows":
        columns = (_cells(observed.records[node], digits, coded) for node in names)
        rows = csv_text([names.values(), *zip(*columns, strict=True)]).rstrip("\n")
    # In display order, within each pair too: a user's file may well list causes first.
    figures = {
        (names[a], names[b]): f"{names[a]} & {names[b]}: {round(value, 12):.{digits}f}"
        for a, b in combinations(names, 2)
        if (value := observed.values.get((min(a, b), max(a, b)))) is not None
    }
    return {"kind": recipe.evidence, "records": observed.size, "rows": rows, "figures": figures}


def _cells(column: Column, digits: int | None, coded: bool) -> list[str]:
    if column.is_numeric:
        significant = digits if column.has_fractions else 15
        spelt = [f"{float(f'{number:.{significant}g}'):.15g}" for number in column.states]
    else:
        spelt = [str(code if coded else state) for code, state in enumerate(column.states)]
    return ["?" if value == ABSENT else spelt[value] for value in column.values]
