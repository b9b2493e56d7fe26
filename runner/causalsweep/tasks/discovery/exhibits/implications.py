"""What follows from a consensus graph: independences to test, and an adjustment set."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import polars as pl

from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.dag import Dag, Edge
from causalsweep.stats.intervals import ALPHA, holm
from causalsweep.tasks.discovery.dependence import independence_p_values
from causalsweep.tasks.discovery.exhibits.consensus import (
    IS_UNCERTAIN,
    PAIR,
    acyclic,
    edges_of,
    nodes_of,
)
from causalsweep.tasks.discovery.records import Records

MOST_VARIABLES_TESTED = 80
MOST_EDGES_TRIED = 500
NO_SET = "none exists"


def independences(pairs: pl.DataFrame, records: Records) -> pl.DataFrame:
    """A test for each pair that the graph does not join, with the smallest p-values first."""
    dag = Dag.of(nodes_of(pairs), edges_of(pairs))
    tests = list(_implied(dag)) if len(dag.names) <= MOST_VARIABLES_TESTED else []
    frame = pl.DataFrame(
        [(*test[-2:], as_set(test[:-2])) for test in tests],
        {"variable": pl.String, "independent_of": pl.String, "given": pl.String},
        orient="row",
    )
    p = pl.Series("p", independence_p_values(records, tests), pl.Float64)
    frame = frame.with_columns(p).filter(p.is_not_nan()).sort("p", maintain_order=True)
    adjusted = pl.Series("p_holm", holm(np.array(frame["p"])), pl.Float64)
    return frame.with_columns(adjusted, contradicted=adjusted < ALPHA)


def adjustment(pairs: pl.DataFrame, treatment: str, outcome: str) -> pl.DataFrame:
    """The canonical set, and then that of each graph with one uncertain edge, if it differs."""
    nodes, edges = nodes_of(pairs), edges_of(pairs)
    query = Query.of(Dag.of(nodes, edges), treatment, outcome)
    found = query.canonical()

    def row(edge: Edge | tuple[None, None], chance: float | None, on: Query) -> tuple[object, ...]:
        chosen = on.canonical()
        holds = None if found is None or on is query else on.is_valid(found)
        named = NO_SET if chosen is None else as_set(on.dag.named(chosen))
        return treatment, outcome, *edge, chance, named, holds, bool(on.causal())

    rows = [row((None, None), None, query)]
    doubts = pairs.filter(IS_UNCERTAIN).head(MOST_EDGES_TRIED)
    for source, target, chance in doubts.select(*PAIR, "probability").rows():
        dag = Dag.of(nodes, acyclic(nodes, [(source, target), *edges]))
        if (changed := Query.of(dag, treatment, outcome)).canonical() != found:
            rows.append(row((source, target), chance, changed))
    texts = dict.fromkeys(("treatment", "outcome", "if_source", "causes_target"), str)
    schema = {**texts, "probability": float, "adjustment_set": str}
    schema |= {"first_set_still_valid": bool, "has_causal_path": bool}
    frame = pl.DataFrame(rows, pl.Schema(schema), orient="row")
    return frame.sort("first_set_still_valid", maintain_order=True)


def roles(pairs: pl.DataFrame, treatment: str | None, outcome: str | None) -> pl.Expr:
    """What each row's `source` is to the effect that was asked about."""
    named = {}
    if treatment and outcome:
        query = Query.of(Dag.of(nodes_of(pairs), edges_of(pairs)), treatment, outcome)
        named = dict.fromkeys(query.dag.named(query.canonical() or 0), "adjust for")
        named |= {treatment: "treatment", outcome: "outcome"}
    return pl.col("source").replace_strict(named, default="", return_dtype=pl.String)


def as_set(names: Sequence[str]) -> str:
    return f"{{{', '.join(names)}}}"


def _implied(dag: Dag) -> Iterator[tuple[str, ...]]:
    """A variable is independent of its non-descendants given its parents: `(*given, a, b)`."""
    below = [dag.descendants(1 << node) for node in range(len(dag.names))]
    for one, other in combinations(range(len(dag.names)), 2):
        if not (dag.parents[one] | dag.children[one]) >> other & 1:
            ends = (a for a, b in ((one, other), (other, one)) if not below[a] >> b & 1)
            given = min((dag.parents[end] for end in ends), key=int.bit_count)
            yield *dag.named(given), dag.names[one], dag.names[other]
