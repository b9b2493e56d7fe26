"""Observational records, sampled or the user's own, and their controlled decay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from causalsweep.graphs.algorithms.dag import shuffled
from causalsweep.graphs.network import Network, sample_rows, state_names, with_random_tables

ABSENT = -1
MAX_NUMERIC_STATES = 8
"""A number with more values than this is a quantity, and with fewer a set of categories."""


@dataclass(frozen=True, slots=True)
class Column:
    states: tuple[str, ...] | tuple[float, ...]
    """Names, or numbers in rising order."""
    values: Sequence[int]
    """Each record's position in `states`, or `ABSENT`."""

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
