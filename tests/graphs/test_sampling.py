import hashlib
from collections import Counter, defaultdict
from itertools import product
from math import sqrt
from pathlib import Path

import pytest

from causalsweep.core.errors import InputError
from causalsweep.graphs.network import (
    Metadata,
    Network,
    Variable,
    sample_rows,
    state_names,
    with_random_tables,
)
from causalsweep.graphs.sources import find_network, shipped_networks

COLLIDER = Network(
    "collider",
    ("effect", "a", "b"),
    (("a", "effect"), ("b", "effect")),
    Metadata({"b": Variable(label="Bee", states=("few", "some", "many"))}),
)


@pytest.mark.parametrize("name", [*shipped_networks(), "random tables"])
def test_sampled_frequencies_agree_with_the_tables(name):
    is_shipped = name in shipped_networks()
    network = find_network(name, Path()) if is_shipped else with_random_tables(COLLIDER, "0")
    records = sample_rows(network, 100_000 // len(network.nodes), "0")
    columns = dict(zip(network.nodes, zip(*records, strict=True), strict=True))
    for node, table in network.tables.items():
        seen = defaultdict(Counter)
        for state, *given in zip(*(columns[n] for n in (node, *table.parents)), strict=True):
            seen[tuple(given)][state] += 1
        combinations = product(*(range(len(state_names(network, p))) for p in table.parents))
        for given, row in zip(combinations, table.rows, strict=True):
            n = seen[given].total()
            for state, p in enumerate(row):
                allowed = 5 * sqrt(n * p * (1 - p)) + 2 if p else 0
                assert abs(seen[given][state] - n * p) <= allowed


def test_more_records_keep_the_earlier_ones():
    asia = find_network("asia", Path())
    assert (
        sample_rows(asia, 200, "0")[:50] == sample_rows(asia, 50, "0") != sample_rows(asia, 50, "1")
    )


def test_random_tables_keep_words_and_tables_that_exist():
    asia, filled = find_network("asia", Path()), with_random_tables(COLLIDER, "0")
    assert with_random_tables(asia, "0") == asia
    assert filled.metadata.variables["b"] == COLLIDER.metadata.variables["b"]
    assert filled.metadata.variables["a"].states == ("low", "high")


@pytest.mark.parametrize("seed", [str(seed) for seed in range(20)])
def test_in_random_tables_every_edge_has_an_effect(seed):
    high = [row[1] for row in with_random_tables(COLLIDER, seed).tables["effect"].rows]
    assert abs(sum(high[3:]) - sum(high[:3])) / 3 > 0.15
    assert abs(sum(high[2::3]) - sum(high[::3])) / 2 > 0.15


def test_a_table_too_large_to_hold_is_refused():
    causes = [f"cause{number}" for number in range(40)]
    star = Network("star", (*causes, "hub"), tuple((cause, "hub") for cause in causes))
    with pytest.raises(InputError, match="'hub' has 40 parents"):
        with_random_tables(star, "0")


def test_sampling_without_tables_is_refused():
    with pytest.raises(InputError, match="'collider' has no probability table"):
        sample_rows(COLLIDER, 1, "0")


def test_records_are_pinned():
    """They go into prompts, so any change makes users pay again."""
    networks = find_network("alarm", Path()), with_random_tables(COLLIDER, "0")
    records = repr([sample_rows(network, 100, "0") for network in networks])
    assert hashlib.sha256(records.encode()).hexdigest()[:16] == "6b2ca0b255b2619a"
