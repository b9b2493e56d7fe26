"""Where no graph is known: each model's graph, and the graph that the models agree on."""

from collections.abc import Iterable, Sequence

import polars as pl

from causalsweep.graphs.algorithms.dag import Edge, reach

PAIR = ("source", "target")
IS_EDGE, IS_UNCERTAIN = pl.col("decision") == "edge", pl.col("decision") == "uncertain"
COLUMNS = (*PAIR, "decision", "probability")
OPINIONS = "These are models' opinions, and not evidence of cause."

DECISIONS = ("edge", "no_edge", "uncertain")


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
