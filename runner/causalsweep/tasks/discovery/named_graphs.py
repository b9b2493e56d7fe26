"""Reads the entries of `graphs`: networks or bare variables, with the user's records and tests."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from causalsweep.core.errors import InputError, Problems, did_you_mean, located
from causalsweep.core.spelling import check_one_spelling, listed, name_finder, quoted
from causalsweep.core.tables import CsvTable, numeral, read_table
from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.graphs.formats.metadata import network_of, read_variables
from causalsweep.graphs.network import Network
from causalsweep.graphs.sources import RANDOM, Source, find_network, load_sources
from causalsweep.manifest.schema import resolve_path
from causalsweep.task_api.records import stop_if_many
from causalsweep.task_api.task import Context
from causalsweep.tasks.discovery.evidence import OwnData
from causalsweep.tasks.discovery.records import ABSENT, MAX_NUMERIC_STATES, Column, Records
from causalsweep.tasks.discovery.scoring import without_latents
from causalsweep.tasks.discovery.settings import DiscoveryGraph, DiscoverySettings

MAX_NODES = 500

MAX_STATES = 30
_NO_VALUE = frozenset({"", "na", "<na>", "n/a", "#n/a", "nan", "null", "?", "-", "–", "—", "."})
_TEST_HEADINGS = ("node_i", "node_j", "p_value")


@dataclass(frozen=True, slots=True)
class NamedGraph:
    entry: DiscoveryGraph
    source: Source
    own: OwnData

    @property
    def has_truth(self) -> bool:
        """A file with no edge only lists variables: against it, no answer could score above 0."""
        return bool(self.source.network.edges)

    @property
    def is_described(self) -> bool:
        variables = self.source.network.metadata.variables.values()
        return any(one.label or one.role or one.description for one in variables)

    @property
    def observed(self) -> Source:
        return replace(self.source, network=without_latents(self.source.network)[0])

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.source.digest, self.own)).encode()).hexdigest()[:16]


def named_graphs(
    settings: DiscoverySettings, context: Context, problems: Problems
) -> Iterator[NamedGraph]:
    for entry, source in _sources(settings, context, problems):
        with problems.at():
            name, nodes = source.network.name, without_latents(source.network)[0].nodes
            remedy = " or its `cut_to`" if entry.source else ""
            if not 2 <= len(nodes) <= MAX_NODES:
                raise InputError(
                    f"graph {name!r}: discovery needs from 2 to {MAX_NODES} observed variables, "
                    f"and it has {len(nodes):,}. Change it{remedy}."
                )
            graph = NamedGraph(entry, source, _own_data(entry, nodes, context.folder))
            if graph.own.records and settings.baselines:
                with located(str(entry.data)):
                    check_independent_columns(graph.own.records)
            if graph.has_truth and (entry.treatment or entry.outcome):
                raise InputError(
                    f"graph {name!r}: `treatment` and `outcome` are for a graph whose edges are "
                    "unknown. Remove them. `causalsweep graph` gives its adjustment sets."
                )
            if entry.treatment and entry.outcome:
                network = _with_effect(source.network, nodes, entry.treatment, entry.outcome)
                graph = replace(graph, source=replace(source, network=network))
            yield graph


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


def _with_effect(network: Network, nodes: tuple[str, ...], *ends: str) -> Network:
    treatment, outcome = found = list(map(name_finder(nodes), ends))
    if None in found:
        given = ends[found.index(None)]
        hint = did_you_mean(given, nodes)
        raise InputError(f"graph {network.name!r} has no variable {quoted(given)}. {hint}")
    if treatment == outcome:
        raise InputError(f"graph {network.name!r}: `treatment` and `outcome` must differ.")
    return replace(network, treatment=treatment, outcome=outcome)


def _own_data(graph: DiscoveryGraph, nodes: Sequence[str], folder: Path) -> OwnData:
    records = read_records(resolve_path(folder, graph.data), nodes) if graph.data else None
    if not graph.ci_tests:
        return OwnData(records)
    # The file may cover variables that a cut has removed.
    whole = find_network(graph.source, folder).nodes if graph.source else nodes
    return OwnData(records, read_p_values(resolve_path(folder, graph.ci_tests), whole))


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
    filled = (
        row
        for row in table.rows
        if any(row.cells[position].casefold() not in _NO_VALUE for position in positions.values())
    )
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

    problems = Problems()
    p_values: dict[Edge, float] = {}
    for line, cells in table.rows:
        first, second, stated = (cells[position] for position in positions)
        with problems.at(f"{path}, line {line}"):
            a, b = sorted((variable(first), variable(second)))
            if a != b and stated.casefold() not in _NO_VALUE:
                if (value := table.number(stated)) is None or not 0 <= value <= 1:
                    raise InputError(f"p_value is {quoted(stated)}. Give a number from 0 to 1.")
                p_values[a, b] = max(value, p_values.get((a, b), 0.0))
        stop_if_many(problems, path)
    problems.raise_if_any()
    if not p_values:
        raise InputError(f"{path}: there is no p-value below the header. Check the file.")
    return dict(sorted(p_values.items()))


def _column(table: CsvTable, position: int) -> Column:
    cells = [row.cells[position] for row in table.rows]
    numbers = {
        cell: table.number(cell)
        for cell in dict.fromkeys(cells)
        if cell.casefold() not in _NO_VALUE
    }
    if not numbers:
        raise InputError("it holds no value. Fill it in, or remove the variable from the graph.")
    words = [cell for cell, number in numbers.items() if number is None]
    if not words:
        values = {cell: number for cell, number in numbers.items() if number is not None}
        states = tuple(sorted(set(values.values())))
        code = {state: index for index, state in enumerate(states)}
        return Column(states, [code[values[cell]] if cell in values else ABSENT for cell in cells])
    # Spellings that differ only in case are taken as the first of them.
    spellings = {cell.casefold(): cell for cell in reversed(numbers)}
    names = tuple(spellings[key] for key in sorted(spellings))
    has_fractions = any(number and not number.is_integer() for number in numbers.values())
    is_quantity = has_fractions or len(numbers) - len(words) > MAX_NUMERIC_STATES
    if len(names) > MAX_STATES or is_quantity:
        raise InputError(
            f"line {table.rows[cells.index(words[0])].line} has {quoted(words[0])}, which is not a "
            f"number. A column holds only numbers, or up to {MAX_STATES} named states; leave a "
            "cell empty if its value is unknown. "
            "Remove a column that is no variable, such as one of identifiers."
        )
    check_one_spelling(names)
    index = {name.casefold(): index for index, name in enumerate(names)}
    return Column(names, [index.get(cell.casefold(), ABSENT) for cell in cells])
