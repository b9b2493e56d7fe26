"""The sets that a model can be asked for, on bit masks."""

from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.dag import joined, members
from causalsweep.tasks.adjustment.settings import Truth


def ancestors_for(query: Query, truth: Truth) -> int:
    """The ancestors that the set is taken from, without X and Y."""
    of_both = truth in ("canonical", "minimal")
    return query.dag.ancestors(query.ends if of_both else 1 << query.y) & ~query.ends


def candidate_set(query: Query, truth: Truth) -> int:
    """The set that the prompt has the model form, before it is checked or made smaller."""
    causal = query.causal()
    # A forbidden ancestor of X or Y lies on a causal path, so the rest need not be found.
    found = parents_of(query, causal) if truth == "optimal" else ancestors_for(query, truth)
    return found & ~(causal | query.ends | query.latent)


def true_set(query: Query, truth: Truth) -> int | None:
    """None if no valid set exists. Of several minimal sets, the one that lies nearest to X."""
    canonical = query.canonical()
    if canonical is None or truth == "canonical":
        return canonical
    return minimal_within(query, canonical) if truth == "minimal" else candidate_set(query, truth)


def minimal_within(query: Query, z: int, *, near_outcome: bool = False) -> int:
    """A subset of the separating set `z` that separates too, and from which no node can be dropped.

    It takes linear time (van der Zander, Liśkiewicz and Textor, 2019).
    """
    first, second = (query.y, query.x) if near_outcome else (query.x, query.y)
    return _reached(query, second, _reached(query, first, z))


def parents_of(query: Query, nodes: int) -> int:
    return joined(query.dag.parents, nodes)


def _reached(query: Query, start: int, z: int) -> int:
    """The nodes of `z` that `start` meets first in the moral ancestral back-door graph."""
    dag, causal = query.dag, query.causal()
    ancestors = dag.ancestors(query.ends)
    seen = frontier = 1 << start
    families = 0
    while frontier:
        heads = frontier
        for node in members(frontier):
            heads |= dag.children[node] & ~(causal if node == query.x else 0)
        heads &= ancestors & ~families
        families |= heads
        met = heads | parents_of(query, heads & ~causal)
        met |= parents_of(query, heads & causal) & ~(1 << query.x)
        frontier = met & ~(seen | z)
        seen |= met
    return seen & z
