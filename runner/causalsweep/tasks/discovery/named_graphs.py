"""Reads the entries of `graphs`: networks or bare variables, with the user's records and tests."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from causalsweep.core.errors import InputError, Problems, did_you_mean, located
from causalsweep.core.spelling import check_one_spelling, listed, name_finder, quoted
from causalsweep.core.tables import CsvTable, numeral, read_table
from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.graphs.formats.read import network_of, read_variables
from causalsweep.graphs.network import Network
from causalsweep.graphs.sources import RANDOM, Source, find_network, load_sources
from causalsweep.manifest.load import resolve_path
from causalsweep.task_api.task import Context
from causalsweep.tasks.discovery.evidence import MAX_NUMERIC_STATES, Column, OwnData, Records
from causalsweep.tasks.discovery.settings import DiscoveryGraph, DiscoverySettings

MAX_NODES = 500
MAX_STATES = 30
_NO_VALUE = frozenset({"", "na", "<na>", "n/a", "#n/a", "nan", "null", "?", "-", "–", "—", "."})
_TEST_HEADINGS = ("node_i", "node_j", "p_value")


def named_graphs(
    settings: DiscoverySettings, context: Context, problems: Problems
) -> Iterator[tuple[Source, DiscoveryGraph, OwnData]]:
    for entry, source in _sources(settings, context, problems):
        with problems.at():
            network, folder = source.network, context.folder
            nodes = [node for node in network.nodes if node not in network.latent]
            if not 2 <= len(nodes) <= MAX_NODES:
                raise InputError(
                    f"graph {network.name!r}: discovery needs from 2 to {MAX_NODES} observed "
                    f"variables, and it has {len(nodes):,}. Change its file, or its `cut_to`."
                )
            records = p_values = None
            if entry.data:
                records = read_records(resolve_path(folder, entry.data), nodes)
            if entry.ci_tests:  # The file may cover variables that a cut has removed.
                whole = find_network(entry.source, folder).nodes if entry.source else nodes
                p_values = read_p_values(resolve_path(folder, entry.ci_tests), whole)
            if records and settings.baselines:
                with located(str(entry.data)):
                    check_independent_columns(records)
            if entry.treatment and entry.outcome:
                network = _with_effect(network, nodes, entry.treatment, entry.outcome)
            yield replace(source, network=network), entry, OwnData(records, p_values)


def _sources(
    settings: DiscoverySettings, context: Context, problems: Problems
) -> Iterator[tuple[DiscoveryGraph, Source]]:
    loaded: list[Source] = []
    with problems.at():  # all at once, so that two graphs with one label are refused
        with_source = [entry for entry in settings.graphs if entry.source]
        loaded = load_sources(with_source, context.folder, context.seed)
    taken, rest = {RANDOM, *(source.network.name for source in loaded)}, iter(loaded)
    for entry in settings.graphs:
        if entry.source:
            yield from zip([entry] * max(1, len(entry.cut_to)), rest, strict=False)
            continue
        with problems.at():
            network = _variables(entry, context.folder)
            network = replace(network, name=entry.name or network.name)
            if network.name in taken:
                raise InputError(f"the label {network.name!r} is taken. Give the graph a `name`.")
            taken.add(network.name)
            yield entry, Source(network, digest=hashlib.sha256(repr(network).encode()).hexdigest())


def _variables(entry: DiscoveryGraph, folder: Path) -> Network:
    if entry.variables:
        return read_variables(resolve_path(folder, entry.variables))
    path = resolve_path(folder, entry.data or "")
    table = read_table(path)
    if numbers := [heading for heading in table.header if numeral(heading)]:
        raise InputError(
            f"{path}: line {table.header_line} has {listed(numbers)}, so the table seems to have "
            "no header. Head each column with a name, or list the names in a `variables` file."
        )
    # A column with no heading holds row numbers, as R and pandas write them.
    return network_of(path, ((f"line {table.header_line}", name) for name in table.header if name))


def _with_effect(network: Network, nodes: list[str], *ends: str) -> Network:
    if network.edges:
        raise InputError(
            f"graph {network.name!r}: `treatment` and `outcome` are for a graph whose edges are "
            "unknown. Remove them. `causalsweep graph` gives its adjustment sets."
        )
    treatment, outcome = found = list(map(name_finder(nodes), ends))
    if None in found:
        given = ends[found.index(None)]
        hint = did_you_mean(given, nodes)
        raise InputError(f"graph {network.name!r} has no variable {quoted(given)}. {hint}")
    if treatment == outcome:
        raise InputError(f"graph {network.name!r}: `treatment` and `outcome` must differ.")
    return replace(network, treatment=treatment, outcome=outcome)


def read_records(path: Path, nodes: Sequence[str]) -> Records:
    """A column for each of `nodes`. Other columns are ignored."""
    table, find = read_table(path, nodes), name_finder(nodes)
    positions: dict[str, int] = {}
    problems = Problems()
    for position, node in enumerate(map(find, table.header)):
        if node and positions.setdefault(node, position) != position:
            problems.add(f"{path}: two columns stand for {quoted(node)}. Remove one.")
    if absent := [node for node in nodes if node not in positions]:
        problems.add(
            f"{path}: the header on line {table.header_line} has no column for {listed(absent)}. "
            f"Head a column with each variable's name. {did_you_mean(absent[0], table.header)}"
        )
    if not table.rows:
        problems.add(f"{path}: there is no record below the header. Check the file.")
    problems.raise_if_any()
    # A row with no value for any variable, such as a note in another column, is no record.
    used = positions.values()
    filled = (row for row in table.rows if {row.cells[at].casefold() for at in used} - _NO_VALUE)
    table = replace(table, rows=tuple(filled))
    records = {}
    for node in sorted(nodes):
        with problems.at(f"{path}, column {quoted(node)}"):
            records[node] = _column(table, positions[node])
    problems.raise_if_any()
    return records


def check_independent_columns(records: Records) -> None:
    """PC and GES invert the correlations, so no column may be a linear function of others."""
    import numpy as np

    from causalsweep.tasks.discovery.dependence import as_matrix

    nodes, data, is_continuous = as_matrix(records)
    if not is_continuous or len(data) <= len(nodes):
        return
    scaled = (data - data.mean(axis=0)) / data.std(axis=0)
    factor = np.linalg.qr(scaled).R
    for at in np.flatnonzero(np.diag(factor) ** 2 < 1e-10 * len(data)):
        weights = np.linalg.solve(factor[:at, :at], factor[:at, at])
        others = [nodes[other] for other in np.flatnonzero(abs(weights) > 1e-4)]
        raise InputError(
            f"the column {quoted(nodes[at])} can be computed from {listed(others)}, so PC and GES "
            "can't run. Remove one of these variables, or remove `baselines`."
        )


def read_p_values(path: Path, nodes: Sequence[str]) -> dict[Edge, float]:
    """Each pair's largest p-value, with its names in sorted order."""
    table, find = read_table(path, _TEST_HEADINGS), name_finder(nodes)
    positions = [place for name in _TEST_HEADINGS if (place := table.column(name)) is not None]
    if len(positions) < len(_TEST_HEADINGS):
        raise InputError(
            f"{path}: line {table.header_line} has the headings {listed(table.header)}. "
            "Name three of the columns node_i, node_j and p_value."
        )

    def variable(cell: str) -> str:
        if node := find(cell):
            return node
        raise InputError(f"the graph has no variable {quoted(cell)}. {did_you_mean(cell, nodes)}")

    problems = Problems(path)
    p_values: dict[Edge, float] = {}
    for line, cells in table.rows:
        first, second, stated = (cells[position] for position in positions)
        with problems.at(f"{path}, line {line}"):
            a, b = sorted((variable(first), variable(second)))
            if a != b and stated.casefold() not in _NO_VALUE:
                if (value := table.number(stated)) is None or not 0 <= value <= 1:
                    raise InputError(f"p_value is {quoted(stated)}. Give a number from 0 to 1.")
                p_values[a, b] = max(value, p_values.get((a, b), 0.0))
    problems.raise_if_any()
    if not p_values:
        raise InputError(f"{path}: there is no p-value below the header. Check the file.")
    return dict(sorted(p_values.items()))


def _column(table: CsvTable, position: int) -> Column:
    cells = [row.cells[position] for row in table.rows]
    given = [cell for cell in dict.fromkeys(cells) if cell.casefold() not in _NO_VALUE]
    if not given:
        raise InputError("it holds no value. Fill it in, or remove the variable from the graph.")
    numbers = {cell: number for cell in given if (number := table.number(cell)) is not None}
    if not (words := [cell for cell in given if cell not in numbers]):
        return Column.of(map(numbers.get, cells))
    # Spellings that differ only in case are taken as the first of them.
    names = {cell.casefold(): cell for cell in reversed(given)}
    has_fractions = not all(number.is_integer() for number in numbers.values())
    if len(names) > MAX_STATES or has_fractions or len(numbers) > MAX_NUMERIC_STATES:
        raise InputError(
            f"line {table.rows[cells.index(words[0])].line} has {quoted(words[0])}, which is not a "
            f"number. A column holds only numbers, or up to {MAX_STATES} named states; leave a "
            "cell empty if its value is unknown. "
            "Remove a column that is no variable, such as one of identifiers."
        )
    column = Column.of((names.get(cell.casefold()) for cell in cells), str.casefold)
    check_one_spelling(list(map(str, column.states)))
    return column
