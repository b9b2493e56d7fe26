"""Where no graph is known: each model's graph, the one they agree on, and what that implies."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np
import polars as pl

from causalsweep.graphs.algorithms.dag import Dag, Edge, Query, reach
from causalsweep.stats.intervals import ALPHA, holm
from causalsweep.tasks.discovery.dependence import independence_p_values
from causalsweep.tasks.discovery.records import Records

PAIR = ("source", "target")
IS_EDGE, IS_UNCERTAIN = pl.col("decision") == "edge", pl.col("decision") == "uncertain"
COLUMNS = (*PAIR, "decision", "probability")
OPINIONS = "These are models' opinions, and not evidence of cause."

DECISIONS = ("edge", "no_edge", "uncertain")

MOST_VARIABLES_TESTED = 80
MOST_EDGES_TRIED = 500
NO_SET = "none exists"


def decision(threshold: float) -> pl.Expr:
    """What a row of `pairs.parquet` says of its pair. Null if a probability is missing."""
    yes, no = pl.col("p_edge") > threshold, pl.col("p_no_edge") > threshold
    kinds = {1: "edge", -1: "no_edge", 0: "uncertain"}
    return (yes.cast(int) - no.cast(int)).replace_strict(kinds, default=None)


def model_graphs(pairs: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """A row for each model and pair, from the rows of `pairs.parquet` about one graph.

    A model's decision is that of most of its trials, and its probability is their mean.
    """
    probability = (pl.col("p_edge") + 1 - pl.col("p_no_edge")) / 2
    votes = pairs.with_columns(decision=decision(threshold), probability=probability)
    pooled = votes.group_by("model", *PAIR).agg(
        *_pooled("repeat_agreement"), trials=pl.col("decision").count(), first=pl.col("trial").min()
    )
    return pooled.sort(pl.col("first").min().over("model"), *PAIR).drop("first")


def consensus(models: pl.DataFrame) -> pl.DataFrame:
    """A row for each pair. Every model that answered it has one vote, however many its trials."""
    votes = models.with_columns(decision=pl.when(pl.col("trials") > 0).then("decision"))
    return votes.group_by(PAIR).agg(
        *_pooled("model_agreement"),
        pl.col("repeat_agreement").mean(),
        models=pl.col("decision").count(),
        models_for_edge=IS_EDGE.sum(),
    )


def without_cycles(pairs: pl.DataFrame) -> pl.DataFrame:
    """The pairs, likeliest first. An edge that closes a cycle is `dropped`, and made uncertain."""
    pairs = pairs.sort("probability", *PAIR, descending=[True, False, False], nulls_last=True)
    claimed = pairs.filter(IS_EDGE).select(PAIR).rows()
    lost = set(claimed) - set(acyclic(nodes_of(pairs), claimed))
    dropped = pl.Series("dropped", [pair in lost for pair in pairs.select(PAIR).iter_rows()])
    return pairs.with_columns(
        dropped, decision=pl.when(dropped).then(pl.lit("uncertain")).otherwise("decision")
    )


def acyclic(nodes: Sequence[str], edges: Iterable[Edge]) -> list[Edge]:
    """The edges in their order, less each that would close a cycle with those kept before it."""
    index = {name: node for node, name in enumerate(nodes)}
    children, kept = [0] * len(nodes), []
    for source, target in edges:
        if not reach(children, 1 << index[target]) >> index[source] & 1:
            children[index[source]] |= 1 << index[target]
            kept.append((source, target))
    return kept


def nodes_of(pairs: pl.DataFrame) -> list[str]:
    return pairs["source"].unique().sort().to_list()


def edges_of(pairs: pl.DataFrame) -> list[Edge]:
    return pairs.filter(IS_EDGE).select(PAIR).rows()


def _pooled(agreement: str) -> list[pl.Expr]:
    """The decision of more than half, the mean probability, and the commonest decision's share."""
    votes = {name: (pl.col("decision") == name).sum() for name in DECISIONS}
    voters = pl.col("decision").count()
    majority = (pl.when(2 * votes[name] > voters).then(pl.lit(name)) for name in DECISIONS)
    return [
        pl.coalesce(*majority, pl.lit("uncertain")).alias("decision"),
        pl.col("probability").mean().round(9),
        pl.when(voters > 1).then(pl.max_horizontal(*votes.values()) / voters).alias(agreement),
    ]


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


def marked(pairs: pl.DataFrame, treatment: str | None, outcome: str | None) -> pl.DataFrame:
    """For a drawing: each pair's mark, and what its `source` is to the effect that was asked."""
    named = {}
    if treatment and outcome:
        query = Query.of(Dag.of(nodes_of(pairs), edges_of(pairs)), treatment, outcome)
        named = dict.fromkeys(query.dag.named(query.canonical() or 0), "adjust for")
        named |= {treatment: "treatment", outcome: "outcome"}
    role = pl.col("source").replace_strict(named, default="", return_dtype=pl.String)
    mark = pl.when(pl.col("decision") != "no_edge").then("decision")
    return pairs.select("model", *COLUMNS, mark=mark, role=role)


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
