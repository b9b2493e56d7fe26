"""A causal graph with all that is known about its variables, and records drawn from it."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from itertools import accumulate, product
from math import exp, prod
from random import Random

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.dag import Edge

DEFAULT_STATES = ("low", "high")
MAX_TABLE_ROWS = 2**16


@dataclass(frozen=True, slots=True)
class Variable:
    label: str = ""
    role: str = ""
    states: tuple[str, ...] = ()
    description: str = ""


@dataclass(frozen=True, slots=True)
class Metadata:
    """Words about a graph. A variable that has none is left out of `variables`."""

    variables: Mapping[str, Variable] = field(default_factory=dict)
    domain: str = ""
    context: str = ""


@dataclass(frozen=True, slots=True)
class ProbabilityTable:
    """One distribution over a node's states per row. The last parent's state varies fastest."""

    parents: tuple[str, ...]
    rows: tuple[tuple[float, ...], ...]


@dataclass(frozen=True, slots=True)
class Network:
    name: str
    nodes: tuple[str, ...]
    edges: tuple[Edge, ...]
    metadata: Metadata = field(default_factory=Metadata)
    tables: Mapping[str, ProbabilityTable] = field(default_factory=dict)
    treatment: str | None = None
    outcome: str | None = None
    latent: tuple[str, ...] = ()


def state_names(network: Network, node: str) -> tuple[str, ...]:
    variable = network.metadata.variables.get(node)
    return variable.states if variable and variable.states else DEFAULT_STATES


def sample_rows(network: Network, n: int, seed: str) -> list[tuple[int, ...]]:
    """`n` records of state indices, in node order. A larger `n` keeps the earlier records."""
    tables = network.tables
    if missing := [node for node in network.nodes if node not in tables]:
        raise InputError(
            f"graph {network.name!r} has no probability table for {missing[0]!r}, so no data can "
            "be drawn from it. Give a file with tables, such as BIF."
        )
    column = {node: position for position, node in enumerate(network.nodes)}
    causes = {node: sorted(tables[node].parents) for node in sorted(column)}
    steps = []
    for name in TopologicalSorter(causes).static_order():
        parents = [(column[one], len(tables[one].rows[0])) for one in tables[name].parents]
        # Where each state ends in [0, 1]. Scaled, because published rows are rounded.
        sums = (list(accumulate(row)) for row in tables[name].rows)
        steps.append((column[name], parents, [[end / ends[-1] for end in ends] for ends in sums]))
    draw = Random(f"{seed}/rows").random
    record, records = [0] * len(column), []
    for _ in range(n):
        for node, parents, thresholds in steps:
            row = 0
            for parent, states in parents:
                row = row * states + record[parent]
            record[node] = bisect_right(thresholds[row], draw())
        records.append(tuple(record))
    return records


def with_random_tables(network: Network, seed: str) -> Network:
    """The network with states and tables for all its nodes. One that has them is unchanged."""
    if all(node in network.tables for node in network.nodes):
        return network
    parents: dict[str, list[str]] = {node: [] for node in network.nodes}
    for source, target in sorted(network.edges):
        parents[target].append(source)
    known = network.metadata.variables
    variables = {
        node: replace(known.get(node, Variable()), states=state_names(network, node))
        for node in network.nodes
    }
    tables = {
        node: network.tables.get(node) or _random_table(network, node, parents[node], seed)
        for node in network.nodes
    }
    return replace(network, metadata=replace(network.metadata, variables=variables), tables=tables)


def _random_table(network: Network, node: str, parents: list[str], seed: str) -> ProbabilityTable:
    """A logistic model with no weight near 0: unlike in random rows, every edge has an effect."""
    scales = [_scale(network, parent) for parent in parents]
    if prod(map(len, scales)) > MAX_TABLE_ROWS:
        raise InputError(
            f"graph {network.name!r}: {node!r} has {len(parents)} parents, so its probability "
            f"table would pass the limit of {MAX_TABLE_ROWS:,} rows. Draw data from a smaller or "
            "sparser graph."
        )
    draw = Random(f"{seed}/table/{node}").random
    bias = draw() - 0.5
    weights = [(0.75 + 0.75 * draw()) * (1 if draw() < 0.5 else -1) for _ in parents]
    pushes = [
        [weight * value for value in scale] for weight, scale in zip(weights, scales, strict=True)
    ]
    own_scale, rows = _scale(network, node), []
    for combination in product(*pushes):
        log_odds = bias + sum(combination)
        odds = [exp(log_odds * value / 2) for value in own_scale]
        # Rounded, since the last bits of `exp` and `sum` differ between systems.
        rows.append(tuple(round(part / sum(odds), 6) for part in odds))
    return ProbabilityTable(tuple(parents), tuple(rows))


def _scale(network: Network, node: str) -> list[float]:
    """The node's states, spread evenly from -1 to 1."""
    states = len(state_names(network, node))
    return [2 * state / max(states - 1, 1) - 1 for state in range(states)]
