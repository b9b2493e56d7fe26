"""The `[identification]` table, its pools of questions, and their baselines."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.formulas.grading import grade
from causalsweep.graphs.algorithms.formulas.tree import Unreadable
from causalsweep.graphs.algorithms.identification import (
    Projection,
    adjustment_formula,
    estimand,
    front_door_formula,
)
from causalsweep.graphs.encodings import Encodings
from causalsweep.graphs.network import Network
from causalsweep.graphs.showing import show_query
from causalsweep.manifest.base import Count, GraphTaskSettings
from causalsweep.task_api.layout import Row
from causalsweep.tasks.graph_cases import short_hash
from causalsweep.tasks.graph_series import DEFAULT_CASES, Pool, check_pairs
from causalsweep.tasks.identification.case import SLOW_FROM, Answer, IdentificationCase
from causalsweep.tasks.identification.sampling import pairs_in_rotation, random_query

RANDOM_SIZES = range(4, 41)
MAX_OBSERVED, MAX_NODES = 20, 40


class IdentificationSettings(GraphTaskSettings):
    cases: Annotated[Count, Field(le=1_000_000)] | None = None
    """Per size or graph. Unset means 100, or every pair of a graph that has fewer."""
    encodings: Encodings = Field(("json",), min_length=1)
    """The ways of writing the graph in the prompt."""


class IdentificationPool(Pool[IdentificationCase, IdentificationSettings]):
    slow_from = SLOW_FROM

    @staticmethod
    def size_of(network: Network) -> int:
        return len(network.nodes) - len(network.latent)

    def axes(self) -> dict[str, Iterable[Any]]:
        return super().axes() | {"encoding": self.settings.encodings}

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
        check_pairs(network, len(self._pairs), self.settings.cases)
        for query in self._pairs[: len(self)]:
            _check_gradable(query)

    def __len__(self) -> int:
        cases = self.settings.cases or DEFAULT_CASES
        return min(cases, len(self._pairs)) if self.source else cases

    def case(self, index: int, view: Row) -> IdentificationCase:
        seed = f"{self.context.seed}/identification/{self.name}/{self.size}"
        real = self._pairs[index] if self.source else random_query(seed, self.size, index)
        shown = show_query(
            real,
            self.source,
            view["metadata"],
            seed=f"{seed}/{index}",
            hint_share=self.settings.hint_share,
        )
        return IdentificationCase(
            shown.nodes,
            shown.edges,
            shown.query,
            short_hash((real.dag.names, real.dag.children, real.x, real.y, real.latent)),
            view["encoding"],
            variables=shown.variables,
            templates=self.context.templates,
        )

    def baselines(self, case: IdentificationCase) -> dict[str, Any]:
        return baselines(case)

    def grade_ahead(self, case: IdentificationCase, answers: Row) -> None:
        for formula in filter(None, answers.values()):
            with suppress(Unreadable):
                grade(case.query, formula)

    @cached_property
    def _pairs(self) -> list[Query]:
        assert self.source
        return pairs_in_rotation(self.source.network, f"{self.context.seed}/identification/pairs")


def _check_gradable(query: Query) -> None:
    """No call is paid for on a question whose right answer would be `unparsed`."""
    try:
        if formula := estimand(query):
            grade(query, formula)
    except Unreadable as error:
        raise InputError(
            f"the formula for the effect of {query.dag.names[query.x]!r} on "
            f"{query.dag.names[query.y]!r} can't be graded: {error}. Use `cut_to`."
        ) from None


def baselines(case: IdentificationCase) -> dict[str, Answer]:
    query = case.query
    is_easy = case.stratum in ("no_effect", "unconfounded", "adjustment")
    return {
        "conditional": adjustment_formula(query, 0),
        "parents_of_treatment": _adjusting_for_parents(query),
        "never_identifiable": None,
        "adjustment_or_none": case.true_answer if is_easy else None,
        "neighbours_rule": _by_neighbours(query),
    }


def _adjusting_for_parents(query: Query) -> str:
    return adjustment_formula(query, query.dag.parents[query.x] & ~(query.latent | query.ends))


def _by_neighbours(query: Query) -> Answer:
    """Looks at the hidden causes of X and of its children, and follows no path."""
    graph = Projection.of(query)
    children = query.dag.children[query.x] & graph.observed
    if children >> query.y & 1 or any(graph.confounded[v] & children for v in (query.x, query.y)):
        return None
    if children and graph.confounded[query.x] >> query.y & 1:
        return front_door_formula(query, children)
    return _adjusting_for_parents(query)
