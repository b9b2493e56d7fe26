"""The `[identification]` table as pools of questions, and their baselines."""

from contextlib import suppress
from functools import cached_property
from typing import Any

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.formula_tree import Unreadable
from causalsweep.graphs.algorithms.formulas.grading import grade
from causalsweep.graphs.algorithms.identification import (
    Projection,
    adjustment_formula,
    estimand,
    front_door_formula,
)
from causalsweep.graphs.network import Network
from causalsweep.task_api.layout import Row
from causalsweep.tasks.graph_series import QueryPool, QuerySettings
from causalsweep.tasks.graph_task import short_hash
from causalsweep.tasks.identification.case import SLOW_FROM, Answer, IdentificationCase
from causalsweep.tasks.identification.sampling import pairs_in_rotation, random_query

RANDOM_SIZES = range(4, 41)
MAX_OBSERVED, MAX_NODES = 20, 40


class IdentificationPool(QueryPool[IdentificationCase, QuerySettings]):
    slow_from = SLOW_FROM

    @staticmethod
    def size_of(network: Network) -> int:
        return len(network.nodes) - len(network.latent)

    def check(self) -> None:
        if self.source is None:
            if self.size not in RANDOM_SIZES:
                raise InputError(
                    f"a random graph has {RANDOM_SIZES[0]} to {RANDOM_SIZES[-1]} observed nodes. "
                    "Change `sizes`."
                )
            return
        network = self.source.network
        if self.size > MAX_OBSERVED or len(network.nodes) > MAX_NODES:
            raise InputError(
                f"it has {len(network.nodes):,} nodes, of which {self.size:,} are observed. "
                f"Formulas are graded on up to {MAX_NODES} nodes, of which {MAX_OBSERVED} may be "
                "observed. Use `cut_to`, or a smaller graph."
            )
        self.check_pairs(network)
        for query in self._queries[: len(self)]:
            try:  # so that no call is paid for where the right answer would be `unparsed`
                if formula := estimand(query):
                    grade(query, formula)
            except Unreadable as error:
                raise InputError(
                    f"the formula for the effect of {query.dag.names[query.x]!r} on "
                    f"{query.dag.names[query.y]!r} can't be graded: {error}. Use `cut_to`."
                ) from None

    @cached_property
    def pairs(self) -> int:
        return len(self._queries)

    def case(self, index: int, view: Row) -> IdentificationCase:
        seed = f"{self.context.seed}/identification/{self.name}/{self.size}"
        real = self._queries[index] if self.source else random_query(seed, self.size, index)
        case_id = short_hash((real.dag.names, real.dag.children, real.x, real.y, real.latent))
        return IdentificationCase(**self.shown(real, view, f"{seed}/{index}"), case_id=case_id)

    def baselines(self, case: IdentificationCase) -> dict[str, Any]:
        return baselines(case)

    def grade_ahead(self, case: IdentificationCase, answers: Row) -> None:
        for formula in filter(None, answers.values()):
            with suppress(Unreadable):
                grade(case.query, formula)

    @cached_property
    def _queries(self) -> list[Query]:
        assert self.source
        return pairs_in_rotation(self.source.network, f"{self.context.seed}/identification/pairs")


def baselines(case: IdentificationCase) -> dict[str, Answer]:
    query, graph = case.query, Projection.of(case.query)
    is_easy = case.stratum in ("no_effect", "unconfounded", "adjustment")
    by_parents = adjustment_formula(query, query.dag.parents[query.x] & ~query.latent & ~query.ends)
    # This rule looks at the hidden causes of X and of its children, and follows no path.
    by_neighbours: Answer = by_parents
    children = query.dag.children[query.x] & graph.observed
    if children >> query.y & 1 or any(graph.confounded[v] & children for v in (query.x, query.y)):
        by_neighbours = None
    elif children and graph.confounded[query.x] >> query.y & 1:
        by_neighbours = front_door_formula(query, children)
    return {
        "conditional": adjustment_formula(query, 0),
        "parents_of_treatment": by_parents,
        "never_identifiable": None,
        "adjustment_or_none": case.true_answer if is_easy else None,
        "neighbours_rule": by_neighbours,
    }
