"""The `[adjustment]` table as pools of questions."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.dag import Dag
from causalsweep.graphs.algorithms.structure import structure_hash
from causalsweep.graphs.showing import show_query
from causalsweep.graphs.sources import Source
from causalsweep.task_api.layout import Row
from causalsweep.tasks.adjustment import twins
from causalsweep.tasks.adjustment.baselines import TrueSizes, baselines
from causalsweep.tasks.adjustment.case import AdjustmentCase
from causalsweep.tasks.adjustment.examples import worked_examples
from causalsweep.tasks.adjustment.sampling import (
    CENSUS_UP_TO,
    GivenGraph,
    Questions,
    RandomGraphs,
    Stream,
)
from causalsweep.tasks.adjustment.settings import DEFAULT_EDGE_PROBABILITIES, AdjustmentSettings
from causalsweep.tasks.adjustment.strata import ROTATION, WITH_EFFECT, Stratum
from causalsweep.tasks.adjustment.targets import true_set
from causalsweep.tasks.graph_cases import short_hash
from causalsweep.tasks.graph_series import DEFAULT_CASES, Pool, check_pairs

MAX_RANDOM_SIZE = 2000
_ENOUGH_TWINS = 10  # above this size, they never run out
_OPTIMAL_IS_UNDEFINED = "the optimal set is defined only for graphs without latent nodes."


class AdjustmentPool(Pool[AdjustmentCase, AdjustmentSettings]):
    slow_from = 100

    def axes(self) -> dict[str, Iterable[Any]]:
        shuffles = range(self.settings.shuffles + 1)
        return super().axes() | {"encoding": self.settings.encodings, "shuffle": shuffles}

    def check(self) -> None:
        """Settings that give too few cases show here. A small size can run out at any point."""
        questions = self._questions
        if not self.source and not (self.settings.draws_twins and self.size > _ENOUGH_TWINS):
            most = len(self) if self.size <= CENSUS_UP_TO else self.handful(1000)
            questions.draw(min(len(self), most))

    def __len__(self) -> int:
        cases = self.settings.cases or DEFAULT_CASES
        return min(cases, self._pairs) if self.source else cases

    def case(self, index: int, view: Row) -> AdjustmentCase:
        settings, drawn = self.settings, self._questions[index]
        real, dag = drawn.query, drawn.query.dag
        shown = show_query(
            real,
            self.source,
            view["metadata"],
            # Twins share a seed, so that they are shown under the same names.
            seed=f"{self.context.seed}/adjustment/{self.name}/{self.size}/{drawn.twins or index}",
            hint_share=settings.hint_share,
            shuffle=view["shuffle"],
        )
        content = dag.names, list(map(hex, dag.children)), real.x, real.y, hex(real.latent)
        return AdjustmentCase(
            shown.nodes,
            shown.edges,
            shown.query,
            short_hash((content, settings.truth)),
            view["encoding"],
            variables=shown.variables,
            templates=self.context.templates,
            truth=settings.truth,
            real_names=dag.names,
            edge_probability=drawn.edge_probability,
            twins=drawn.twins,
            pair=drawn.pair,
            solved_examples=self._examples[view["encoding"]],
        )

    def recall(self, records: Iterable[tuple[int, Row]]) -> None:
        if isinstance(stream := self._questions.stream, twins.TwinGraphs) and not stream.known:
            names = {index // 2: record["pair"] for index, record in records}
            known = takewhile(bool, (names.get(place, "") for place in range(len(names))))
            self._questions.start(replace(stream, known=" ".join(known)))

    def structures(self, index: int) -> list[str]:
        """Twins stay together, so that half of each split has no valid set."""
        if index >= self._most_cases:
            raise IndexError(index)
        if self.settings.draws_twins and not self.source:
            return [_structure(self, index), _structure(self, index ^ 1)]
        return [_structure(self, index)]

    def query(self, index: int) -> Query:
        return self._questions[index].query

    def check_split(self) -> None:
        super().check_split()
        if self.side and not self.source and self.size <= max(twins.MOST_CASES):
            self.side[len(self) - 1]  # a small size must not run out once calls are paid for

    def baselines(self, case: AdjustmentCase) -> dict[str, Any]:
        return baselines(case, self._true_sizes, self.context.seed)

    @cached_property
    def _questions(self) -> Questions[Any]:
        settings, seed = self.settings, self.context.seed
        if self.source:
            return Questions(_given_graph(self.source, settings, seed))
        stream = _twins if settings.draws_twins else _random_graphs
        return Questions(stream(self.size, settings, seed))

    @cached_property
    def _pairs(self) -> int:
        assert self.source
        return _given_graph(self.source, self.settings, self.context.seed).pairs()

    @cached_property
    def _most_cases(self) -> float:
        """Where that is quick to count. To find it out by drawing takes long."""
        if isinstance(stream := self._questions.stream, RandomGraphs) and self.size < CENSUS_UP_TO:
            return stream.at_most(10**9)
        return self._pairs if self.source else math.inf

    @cached_property
    def _examples(self) -> dict[str, tuple[Row, ...]]:
        settings = self.settings
        return {one: worked_examples(settings, one, self.context) for one in settings.encodings}

    @cached_property
    def _true_sizes(self) -> TrueSizes:
        """From the same cases whatever `cases` is, so that raising it changes no baseline."""
        count, stream = self.handful(DEFAULT_CASES), self._questions.stream
        if self.source:
            count = min(count, self._pairs)
        elif isinstance(stream, RandomGraphs):
            count = stream.at_most(count)
        first = (self._questions[index].query for index in range(count))
        return TrueSizes.of([true_set(query, self.settings.truth) for query in first])


@lru_cache(maxsize=2)  # each twin asks for both
def _structure(pool: AdjustmentPool, index: int) -> str:
    query = pool.query(index)
    return structure_hash(query.dag, (1 << query.x, 1 << query.y, query.latent))


def _twins(size: int, settings: AdjustmentSettings, seed: int) -> Stream[Any]:
    latents, most = settings.latents_at(size), size - 2 - twins.MIN_OTHERS
    otherwise = 'or set sampling = "stratified" for easier cases.'
    if settings.truth == "optimal":
        raise InputError(f"{_OPTIMAL_IS_UNDEFINED} Hard cases have some, so remove `sampling`.")
    if tuple(settings.edge_probabilities) != DEFAULT_EDGE_PROBABILITIES:
        raise InputError(f"a hard case does not use `edge_probabilities`. Remove it, {otherwise}")
    if not twins.MIN_SIZE <= size <= twins.MAX_SIZE:
        raise InputError(
            f"a hard case has {twins.MIN_SIZE} to {twins.MAX_SIZE:,} nodes. Change `sizes`, "
            + otherwise
        )
    if not twins.MIN_LATENTS <= latents <= most:
        raise InputError(
            f"a hard case needs at least {twins.MIN_LATENTS} latent nodes, and at this size has "
            f"room for {most}. Change `latents`, which is {latents}, {otherwise}"
        )
    cases = settings.cases or DEFAULT_CASES
    if cases > (limit := twins.MOST_CASES.get(size, cases)):
        raise InputError(
            f"graphs this small give few distinct twins. Lower `cases` to {limit:,}, or use a "
            "larger size."
        )
    return twins.TwinGraphs(f"{seed}/adjustment/twins/{size}", size, latents)


def _rotation(settings: AdjustmentSettings) -> tuple[Stratum, ...]:
    if settings.sampling == "uniform":
        return ()
    return tuple(one for one in ROTATION if settings.truth != "optimal" or one in WITH_EFFECT)


def _random_graphs(size: int, settings: AdjustmentSettings, seed: int) -> Stream[Any]:
    latents, cases = settings.latents_at(size), settings.cases or DEFAULT_CASES
    if not 2 <= size <= MAX_RANDOM_SIZE:
        raise InputError(f"a random DAG has 2 to {MAX_RANDOM_SIZE:,} nodes. Change `sizes`.")
    if latents > size - 2:
        raise InputError(
            "the treatment and the outcome must be observed, so at most "
            f"{size - 2} nodes can be latent, not {latents}. Lower `latents`."
        )
    if latents and settings.truth == "optimal":
        raise InputError(f"{_OPTIMAL_IS_UNDEFINED} Remove `latents`, or choose another `truth`.")
    stream = RandomGraphs(
        f"{seed}/adjustment/{size}",
        size,
        latents,
        tuple(sorted(settings.edge_probabilities)),
        _rotation(settings),
        settings.truth == "optimal",
    )
    stream.check(cases)
    return stream


def _given_graph(source: Source, settings: AdjustmentSettings, seed: int) -> GivenGraph:
    if settings.sampling == "hard":
        raise InputError('sampling = "hard" draws its own graphs. Remove `graphs` or `sampling`.')
    network = source.network
    dag = Dag.of(sorted(network.nodes), network.edges)
    latent = dag.mask(network.latent)
    observed = (1 << len(dag.names)) - 1 & ~latent
    treatments, outcomes = (
        observed if marked is None else observed & dag.mask([marked])
        for marked in (network.treatment, network.outcome)
    )
    stream = GivenGraph(
        f"{seed}/adjustment/pairs",
        dag,
        latent,
        treatments,
        outcomes,
        _rotation(settings),
        settings.truth == "optimal",
    )
    pairs = stream.pairs()
    if stream.with_effect and latent:
        raise InputError(
            f"{_OPTIMAL_IS_UNDEFINED} Remove the latent marks, or choose another `truth`."
        )
    if stream.with_effect and not pairs:
        raise InputError(
            "the optimal set needs a treatment that affects the outcome, and this graph has no "
            "such pair. Check its edges and its marks, or choose another `truth`."
        )
    check_pairs(network, pairs, settings.cases)
    return stream
