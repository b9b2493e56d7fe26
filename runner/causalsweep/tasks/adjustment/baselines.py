"""Answers that take no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random
from statistics import multimode

from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.dag import members, pick
from causalsweep.tasks.adjustment.case import AdjustmentCase, Answer
from causalsweep.tasks.adjustment.strata import at_random
from causalsweep.tasks.adjustment.targets import parents_of


@dataclass(frozen=True, slots=True)
class TrueSizes:
    """The sizes of a series' true sets. A case where none exists has no size."""

    seen: Sequence[int]
    commonest: int

    @classmethod
    def of(cls, true_sets: Sequence[int | None]) -> "TrueSizes":
        seen = [mask.bit_count() for mask in true_sets if mask is not None] or [0]
        return cls(seen, min(multimode(seen)))


def baselines(case: AdjustmentCase, sizes: TrueSizes, seed: int) -> dict[str, Answer]:
    """Drawn by the case's real content, so they are the same however the case is shown."""
    query = case.query
    rng = Random(f"{seed}/baselines/{case.case_id}")
    others = (1 << len(case.nodes)) - 1 & ~(query.ends | query.latent)
    pool = sorted(members(others), key=case.real_names.__getitem__)

    def random_set(size: int) -> list[str]:
        return case.named(sum(1 << node for node in islice(at_random(pool, rng), size)))

    return {
        "fixed_length": random_set(sizes.commonest),
        "length_distribution": random_set(pick(rng, sizes.seen)),
        "always_empty": [],
        "always_none": None,
        "parents_of_treatment": case.named(query.dag.parents[query.x] & others),
    } | {name: None if z is None else case.named(z) for name, z in _shortcuts(case).items()}


def _shortcuts(case: AdjustmentCase) -> dict[str, int | None]:
    """The rules that read the graph and check no path."""
    query = case.query
    dag, causes = query.dag, query.dag.parents[query.x]
    usable = ~(query.ends | query.latent)
    unaffected = usable & ~dag.descendants(1 << query.x)
    is_reversed = bool(causes >> query.y & 1)

    def ancestors_unless_confounded_with(nodes: int) -> int | None:
        is_hopeless = is_reversed or causes & query.latent & parents_of(query, nodes)
        return None if is_hopeless else case.ancestors & unaffected

    found = {
        "parents_shortcut": None if is_reversed else causes & usable,
        "ancestors_shortcut": ancestors_unless_confounded_with(1 << query.y),
    }
    if case.twins:
        found["mediator_shortcut"] = ancestors_unless_confounded_with(query.causal())
        found |= _textbook_errors(query)
    if case.truth in ("minimal", "optimal"):
        found["parents_of_outcome"] = None if is_reversed else dag.parents[query.y] & unaffected
    return found


def _textbook_errors(query: Query) -> dict[str, int]:
    """The fourth is `parents_of_treatment`. None of them checks its set, so none answers "none"."""
    dag, causal, observed = query.dag, query.causal(), ~(query.ends | query.latent)
    ancestors = dag.ancestors(query.ends) & observed
    beside_outcome = query.forbidden() & ~(causal | dag.descendants(1 << query.y))
    unaffected = (1 << len(dag.names)) - 1 & ~dag.descendants(1 << query.x)
    return {
        "with_mediators": ancestors,
        "with_mediator_descendants": ancestors & ~causal | beside_outcome & observed,
        "all_non_descendants": unaffected & observed,
    }
