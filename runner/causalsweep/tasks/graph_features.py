"""The numbers that describe a question about the effect of one node on another."""

from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.dag import joined

GRAPH_FEATURES = (
    *("causal_path_length", "mediators", "mediator_descendants"),
    *("colliders", "latents", "edges"),
)


def features_of(query: Query) -> dict[str, int]:
    """A collider is a node with two parents or more. With no causal path, its length is 0."""
    dag, causal, outcome = query.dag, query.causal(), 1 << query.y
    length, reached = 0, 1 << query.x
    while causal and not reached & outcome:
        length, reached = length + 1, joined(dag.children, reached) & causal
    counts = (
        length,
        (causal & ~outcome).bit_count(),
        (query.forbidden() & ~causal & ~dag.descendants(outcome)).bit_count(),
        sum(parents.bit_count() > 1 for parents in dag.parents),
        query.latent.bit_count(),
        sum(parents.bit_count() for parents in dag.parents),
    )
    return dict(zip(GRAPH_FEATURES, counts, strict=True))
