"""Doubts about a user's own variables and records, which only that user can settle."""

from collections.abc import Iterator, Sequence
from typing import Any

from causalsweep.core.spelling import quoted
from causalsweep.tasks.discovery.named_graphs import NamedGraph
from causalsweep.tasks.discovery.records import MAX_NUMERIC_STATES, size_of, whole_records
from causalsweep.tasks.discovery.series import DiscoveryPool

_MOST_LEFT_OUT = 0.1


def notices(series: Sequence[Any]) -> Iterator[str]:
    for graphs in dict.fromkeys(one.pool for one in series):
        if graphs.named:
            if not graphs.has_truth:
                yield from _unknown_graph(graphs, graphs.named)
            yield from _own_records(graphs, graphs.named)


def _unknown_graph(graphs: DiscoveryPool, named: NamedGraph) -> Iterator[str]:
    name = repr(graphs.name)
    if named.entry.source:
        yield (
            f"The file of graph {name} has no edge, so it is taken as a list of "
            "variables: it is asked about and not scored."
        )
    if named.entry.variables and not named.is_described:
        yield (
            f"The models see only the names of the variables of {name}. To describe them, give "
            f"{named.entry.variables} a column or field `description`."
        )
    elif not named.entry.source and named.is_described and "L2" not in graphs.levels:
        yield (
            f"The descriptions of the variables of {name} are in no prompt. "
            'Add "L2" to `metadata` to show them.'
        )


def _own_records(graphs: DiscoveryPool, named: NamedGraph) -> Iterator[str]:
    if not (records := named.own.records):
        return
    file, size = named.entry.data, size_of(records)
    columns_are_variables = not (named.entry.source or named.entry.variables)
    for node, column in records.items():
        counts_up = not column.has_fractions and list(column.values) == list(range(size))
        if columns_are_variables and size > MAX_NUMERIC_STATES and counts_up:
            yield (
                f"Column {quoted(node)} of {file} rises with every record, as an identifier does. "
                "If it is no variable, remove it, or list the variables in a `variables` file."
            )
    if graphs.settings.baselines and (whole := whole_records(records)) < size * (
        1 - _MOST_LEFT_OUT
    ):
        yield (
            f"`baselines` use only records with no unknown value: {whole:,} of the {size:,} in "
            f"{file}. To keep more, leave out the variables that are most often unknown."
        )
