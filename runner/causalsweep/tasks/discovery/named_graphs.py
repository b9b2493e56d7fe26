"""Reads the entries of `graphs`: networks whose edges are known, and the user's bare variables."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from causalsweep.core.errors import InputError, Problems, did_you_mean, located
from causalsweep.core.spelling import listed, name_finder, quoted
from causalsweep.core.tables import numeral, read_table
from causalsweep.graphs.metadata.files import network_of, read_variables
from causalsweep.graphs.network import Network
from causalsweep.graphs.sources import RANDOM, Source, find_network, load_sources
from causalsweep.manifest.schema import resolve_path
from causalsweep.task_api.task import Context
from causalsweep.tasks.discovery.data_files import check_independent_columns, read_own_data
from causalsweep.tasks.discovery.evidence import OwnData
from causalsweep.tasks.discovery.settings import DiscoveryGraph, DiscoverySettings
from causalsweep.tasks.discovery.truth import without_latents

MAX_NODES = 500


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
        return _observed(self.source)

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.source.digest, self.own)).encode()).hexdigest()[:16]


def named_graphs(
    settings: DiscoverySettings, context: Context, problems: Problems
) -> Iterator[NamedGraph]:
    for entry, source in _sources(settings, context, problems):
        with problems.at():
            name, nodes = source.network.name, _observed(source).network.nodes
            remedy = " or its `cut_to`" if entry.source else ""
            if not 2 <= len(nodes) <= MAX_NODES:
                raise InputError(
                    f"graph {name!r}: discovery needs from 2 to {MAX_NODES} observed variables, "
                    f"and it has {len(nodes):,}. Change it{remedy}."
                )
            graph = NamedGraph(entry, source, read_own_data(entry, nodes, context.folder))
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
    with_source = [entry for entry in settings.graphs if entry.source]
    loaded: list[Source] = []
    try:
        # All at once, so that two graphs with one label are refused.
        loaded = load_sources(with_source, context.folder, context.seed)
    except InputError as error:
        for problem in (*error.problems, *_misplaced_variables(with_source, context.folder)):
            problems.add(problem)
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


def _misplaced_variables(entries: list[DiscoveryGraph], folder: Path) -> Iterator[str]:
    """The remedy for each `source` that is no graph, but can be read as a list of variables."""
    for entry in entries:
        try:
            find_network(entry.source, folder)
        except InputError:
            with suppress(InputError):
                read_variables(resolve_path(folder, entry.source))
                yield (
                    f"if {entry.source} only lists variables, whose graph is unknown, give it as "
                    f'`{{ variables = "{entry.source}" }}` and not as `source`.'
                )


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


def _observed(source: Source) -> Source:
    return replace(source, network=without_latents(source.network)[0])
