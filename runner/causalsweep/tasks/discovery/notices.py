"""What a user should know of the cases before money is spent on them."""

from collections.abc import Iterator, Sequence
from typing import Any

from causalsweep.graphs.spelling import listed, quoted
from causalsweep.graphs.table_rows import numeral
from causalsweep.tasks.discovery.named_graphs import NamedGraph
from causalsweep.tasks.discovery.records import MAX_NUMERIC_STATES, size_of, whole_records
from causalsweep.tasks.discovery.series import DiscoveryPool

_MOST_LEFT_OUT = 0.1


def notices(series: Sequence[Any]) -> Iterator[str]:
    if levels := dict.fromkeys(one.view["metadata"] for one in series if _is_guesswork(one)):
        yield (
            f"Random DAGs at {' and '.join(levels)} with no evidence can only measure chance: "
            'nothing in the prompt tells of their edges. Use metadata "L3", which has hints, or '
            "add `evidence`, or name a network in `graphs`."
        )
    for graphs in dict.fromkeys(one.pool for one in series):
        if graphs.named:
            if not graphs.has_truth:
                yield from _unknown_graph(graphs, graphs.named)
            yield from _own_records(graphs, graphs.named)


def _is_guesswork(series: Any) -> bool:
    has_hints = series.view["metadata"] == "L3" and series.pool.settings.hint_share > 0
    return not (series.pool.named or has_hints or series.view["evidence"] != "none")


def _unknown_graph(graphs: DiscoveryPool, named: NamedGraph) -> Iterator[str]:
    name = repr(graphs.name)
    if named.entry.source:
        yield (
            f"The file of graph {name} has no edge, so it is taken as a list of "
            "variables: it is asked about and not scored."
        )
    if graphs.levels == ("L0",) and graphs.settings.evidence == ("none",):
        yield (
            f"L0 hides the names of the variables of {name}, so with no evidence the consensus "
            "can only be chance. Remove `metadata`, or add `evidence`."
        )
    elif named.entry.variables and not named.is_described:
        yield (
            f"The models see only the names of the variables of {name}. To describe them, give "
            f"{named.entry.variables} a column or field `description`."
        )
    elif not named.entry.source and named.is_described and "L2" not in graphs.levels:
        yield (
            f"The descriptions of the variables of {name} are in no prompt. "
            'Add "L2" to `metadata` to show them.'
        )
    if graphs.settings.baselines and not named.own.records:
        yield f"`baselines` are not run on {name}, which has no records. Give it `data`."


def _own_records(graphs: DiscoveryPool, named: NamedGraph) -> Iterator[str]:
    if not (records := named.own.records):
        return
    file, size = named.entry.data, size_of(records)
    columns_are_variables = not (named.entry.source or named.entry.variables)
    for node, column in records.items():
        words = [state for state in column.states if isinstance(state, str) and not numeral(state)]
        if words and len(column.states) - len(words) > MAX_NUMERIC_STATES:
            yield (
                f"Column {quoted(node)} of {file} has {listed(words)} among its numbers, so each "
                "number is read as a category. Leave a cell empty if its value is unknown."
            )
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
