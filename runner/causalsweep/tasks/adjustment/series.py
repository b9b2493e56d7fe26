"""The `[adjustment]` table, and its pools of questions with their baselines and examples."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import islice, takewhile
from random import Random
from statistics import multimode
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from causalsweep.core.errors import InputError
from causalsweep.graphs.algorithms.dag import Query, members, pick, structure_hash
from causalsweep.graphs.sources import Source
from causalsweep.manifest.base import Axis, Share
from causalsweep.task_api.layout import Row
from causalsweep.tasks.adjustment import twins
from causalsweep.tasks.adjustment.case import (
    AdjustmentCase,
    Truth,
    parents_of,
    spelt_path,
    true_set,
)
from causalsweep.tasks.adjustment.sampling import (
    ROTATION,
    WITH_EFFECT,
    GivenGraph,
    Questions,
    RandomGraphs,
    Stratum,
    Stream,
    at_random,
)
from causalsweep.tasks.adjustment.strategies import LABELS, true_part
from causalsweep.tasks.adjustment.twins import draw_twins
from causalsweep.tasks.graph_series import DEFAULT_CASES, QueryPool, QuerySettings, marked_ends
from causalsweep.tasks.graph_task import Encoding, short_hash

DEFAULT_EDGE_PROBABILITIES = (0.2, 0.4, 0.6, 0.8)

_HEADLINES = {"outcome_ancestors": "f1", "minimal": "exact", "optimal": "exact"}
"""Where `valid` would mislead: the first formula can be invalid, and the others ask for more."""

Whole = Annotated[int, Field(ge=0, strict=True)]

MAX_RANDOM_SIZE = 2000
_MAY_RUN_OUT = 5  # larger sizes have more cases in each stratum than a manifest may ask for
_ENOUGH_TWINS = 10  # above this size, they never run out
_OPTIMAL_IS_UNDEFINED = "the optimal set is defined only for graphs without latent nodes."

# No generated case has these names, so an answer that is copied from an example is wrong.
_NAMES = tuple("ABCDEFG")
_STRATA: tuple[Stratum, ...] = (
    "confounded",
    "no_valid_set",
    "unconfounded",
    "no_valid_set",
    "no_effect",
    "no_valid_set",
)


class AdjustmentSettings(QuerySettings):
    sampling: Literal["hard", "stratified", "uniform"] | None = None
    """Unset means `hard` for `sizes`, and `stratified` for `graphs` and the optimal set."""
    truth: Truth = "canonical"
    """The set to ask for."""
    edge_probabilities: Axis[Share] = Field(DEFAULT_EDGE_PROBABILITIES, min_length=1)
    """One is drawn for each random DAG of `stratified` or `uniform` sampling."""
    latents: dict[int, Whole] = Field(default_factory=dict)
    """The latent nodes of a random DAG: one number, one for each size, or a table by size."""
    shuffles: Annotated[Whole, Field(le=1000)] = 0
    """How many shuffled copies of each case are asked beside the one as drawn."""
    shots: Annotated[Whole, Field(le=20)] = 0
    """How many worked examples stand before each prompt."""

    @property
    def draws_twins(self) -> bool:
        """Whether the cases of `sizes` are hard."""
        return self.sampling == "hard" if self.sampling else self.truth != "optimal"

    def latents_at(self, size: int) -> int:
        if size in self.latents:
            return self.latents[size]
        if self.draws_twins:
            return 1 + size // 4
        return 1 if size >= 8 and self.truth != "optimal" else 0

    @model_validator(mode="before")
    @classmethod
    def _rank_by_what_is_asked(cls, table: Any) -> Any:
        if isinstance(table, dict) and table.get("headline") is None:
            return {**table, "headline": _HEADLINES.get(str(table.get("truth")).lower())}
        return table

    @field_validator("latents", mode="before")
    @classmethod
    def _by_size(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, dict):
            return given
        if "sizes" not in info.data:  # already reported
            return {}
        sizes = info.data["sizes"]
        if given and not sizes:
            raise ValueError("applies to `sizes` only. Mark a graph's latent nodes in its file")
        if not isinstance(given, list | tuple):
            return dict.fromkeys(sizes, given)
        if len(given) != len(sizes):
            raise ValueError("give one number, one for each size, or a table such as { 8 = 2 }")
        return dict(zip(sizes, given, strict=True))

    @field_validator("latents")
    @classmethod
    def _of_known_sizes(cls, latents: dict[int, int], info: ValidationInfo) -> dict[int, int]:
        if unused := [size for size in latents if size not in info.data.get("sizes", latents)]:
            raise ValueError(f"size {unused[0]} is not in `sizes`. Add it there, or remove it here")
        return latents


class AdjustmentPool(QueryPool[AdjustmentCase, AdjustmentSettings]):
    slow_from = 100

    def axes(self) -> dict[str, Iterable[Any]]:
        return super().axes() | {"shuffle": range(self.settings.shuffles + 1)}

    def check(self) -> None:
        """Settings that give too few cases show here. A small size can run out at any point."""
        questions = self.questions
        if self.source:
            self.check_pairs(self.source.network)
        elif not (self.settings.draws_twins and self.size > _ENOUGH_TWINS):
            most = len(self) if self.size <= _MAY_RUN_OUT else self.handful(1000)
            questions.draw(min(len(self), most))

    def case(self, index: int, view: Row) -> AdjustmentCase:
        settings, drawn = self.settings, self.questions[index]
        real, dag = drawn.query, drawn.query.dag
        # Twins share a seed, so that they are shown under the same names.
        seed = f"{self.context.seed}/adjustment/{self.name}/{self.size}/{drawn.twins or index}"
        content = dag.names, list(map(hex, dag.children)), real.x, real.y, hex(real.latent)
        return AdjustmentCase(
            **self.shown(real, view, seed),
            case_id=short_hash((content, settings.truth)),
            truth=settings.truth,
            real_names=dag.names,
            edge_probability=drawn.edge_probability,
            twins=drawn.twins,
            pair=drawn.pair,
            solved_examples=self._examples[view["encoding"]],
        )

    def recall(self, records: Iterable[tuple[int, Row]]) -> None:
        if isinstance(stream := self.questions.stream, twins.TwinGraphs) and not stream.known:
            names = {index // 2: record.get("pair", "") for index, record in records}
            known = takewhile(bool, (names.get(place, "") for place in range(len(names))))
            self.questions.start(replace(stream, known=" ".join(known)))

    def structures(self, index: int) -> list[str]:
        """Twins stay together, so that half of each split has no valid set."""
        if self.source and index >= self.pairs:
            raise IndexError(index)
        is_twin = self.settings.draws_twins and not self.source
        return [_structure(self, one) for one in ([index, index ^ 1] if is_twin else [index])]

    def check_split(self) -> None:
        super().check_split()
        if self.side and not self.source and self.size <= max(twins.MOST_CASES):
            self.side[len(self) - 1]  # a small size must not run out once calls are paid for

    def baselines(self, case: AdjustmentCase) -> dict[str, Any]:
        """Drawn by the case's real content, so they are the same however the case is shown."""
        query, sizes = case.query, self._true_sizes
        rng = Random(f"{self.context.seed}/baselines/{case.case_id}")
        others = (1 << len(case.nodes)) - 1 & ~(query.ends | query.latent)
        pool = sorted(members(others), key=case.real_names.__getitem__)

        def random_set(size: int) -> list[str]:
            return case.named(sum(1 << node for node in islice(at_random(pool, rng), size)))

        return {
            "fixed_length": random_set(min(multimode(sizes))),
            "length_distribution": random_set(pick(rng, sizes)),
            "always_empty": [],
            "always_none": None,
            "parents_of_treatment": case.named(query.dag.parents[query.x] & others),
        } | {name: None if z is None else case.named(z) for name, z in _shortcuts(case).items()}

    @cached_property
    def questions(self) -> Questions[Any]:
        settings, seed = self.settings, self.context.seed
        if self.source:
            return Questions(_given_graph(self.source, settings, seed))
        stream = _twins if settings.draws_twins else _random_graphs
        return Questions(stream(self.size, settings, seed))

    @cached_property
    def pairs(self) -> int:
        assert self.source
        return _given_graph(self.source, self.settings, self.context.seed).pairs()

    @cached_property
    def _examples(self) -> dict[str, tuple[Row, ...]]:
        queries = _queries(self.settings, f"{self.context.seed}/adjustment/examples")
        encodings = self.settings.encodings
        return {one: tuple(self._solved(query, one) for query in queries) for one in encodings}

    def _solved(self, query: Query, encoding: Encoding) -> Row:
        """The variables of one example in `adjustment/examples`."""
        query = replace(query, dag=replace(query.dag, names=_NAMES))
        graph = _NAMES, tuple(query.dag.edges()), query, "", encoding
        templates, truth = self.context.templates, self.settings.truth
        case = AdjustmentCase(*graph, templates=templates, truth=truth, real_names=_NAMES)
        path = query.open_path(query.dag.ancestors(query.ends) & case.allowed)
        return {
            "description": case.description,
            "sets": {part: sorted(true_part(case, part)) for part in LABELS},
            "open_path": path and spelt_path(query, path),
            "answer": case.true_answer,
        }

    @cached_property
    def _true_sizes(self) -> list[int]:
        """Of the same cases whatever `cases` is, so that raising it changes no baseline."""
        stream, found = self.questions.stream, []
        with suppress(InputError):  # a very small size has fewer
            for packed in islice(stream, self.handful(DEFAULT_CASES)):
                found.append(true_set(stream.unpack(packed).query, self.settings.truth))
        return [mask.bit_count() for mask in found if mask is not None] or [0]


@lru_cache(maxsize=2)  # each twin asks for both
def _structure(pool: AdjustmentPool, index: int) -> str:
    query = pool.questions[index].query
    return structure_hash(query.dag, query.roles)


def _twins(size: int, settings: AdjustmentSettings, seed: int) -> Stream[Any]:
    latents, most = settings.latents_at(size), size - 2 - twins.MIN_OTHERS
    otherwise = 'or set sampling = "stratified" for easier cases.'
    if settings.truth == "optimal":
        raise InputError(f"{_OPTIMAL_IS_UNDEFINED} Hard cases have some, so remove `sampling`.")
    if tuple(settings.edge_probabilities) != DEFAULT_EDGE_PROBABILITIES:
        raise InputError(f"a hard case does not use `edge_probabilities`. Remove it, {otherwise}")
    if not (twins.MIN_SIZE <= size <= twins.MAX_SIZE and twins.MIN_LATENTS <= latents <= most):
        raise InputError(
            f"a hard case has {twins.MIN_SIZE} to {twins.MAX_SIZE:,} nodes. It needs at least "
            f"{twins.MIN_LATENTS} latent nodes, and at this size has room for {max(most, 0)}. "
            f"Change `sizes` or `latents`, which is {latents}, {otherwise}"
        )
    cases = settings.cases or DEFAULT_CASES
    if cases > (limit := twins.MOST_CASES.get(size, cases)):
        raise InputError(
            f"graphs this small give few distinct twins. Lower `cases` to {limit:,}, or use a "
            "larger size."
        )
    return twins.TwinGraphs(f"{seed}/adjustment/twins/{size}", size, latents)


def _strata(settings: AdjustmentSettings) -> tuple[tuple[Stratum, ...], bool]:
    """A stream's `rotation` and `with_effect`."""
    with_effect = settings.truth == "optimal"
    rotation = tuple(one for one in ROTATION if not with_effect or one in WITH_EFFECT)
    return () if settings.sampling == "uniform" else rotation, with_effect


def _random_graphs(size: int, settings: AdjustmentSettings, seed: int) -> Stream[Any]:
    latents = settings.latents_at(size)
    if not 2 <= size <= MAX_RANDOM_SIZE:
        raise InputError(f"a random DAG has 2 to {MAX_RANDOM_SIZE:,} nodes. Change `sizes`.")
    if latents > size - 2:
        raise InputError(
            "the treatment and the outcome must be observed, so at most "
            f"{size - 2} nodes can be latent, not {latents}. Lower `latents`."
        )
    if latents and settings.truth == "optimal":
        raise InputError(f"{_OPTIMAL_IS_UNDEFINED} Remove `latents`, or choose another `truth`.")
    chances = tuple(sorted(settings.edge_probabilities))
    return RandomGraphs(f"{seed}/adjustment/{size}", size, latents, chances, *_strata(settings))


def _given_graph(source: Source, settings: AdjustmentSettings, seed: int) -> GivenGraph:
    if settings.sampling == "hard":
        raise InputError('sampling = "hard" draws its own graphs. Remove `graphs` or `sampling`.')
    dag, latent, treatments, outcomes = marked_ends(source.network)
    seeded = f"{seed}/adjustment/pairs"
    stream = GivenGraph(seeded, dag, latent, treatments, outcomes, *_strata(settings))
    if stream.with_effect and latent:
        raise InputError(f"{_OPTIMAL_IS_UNDEFINED} Remove the latent marks, or change `truth`.")
    if stream.with_effect and not stream.pairs():
        raise InputError(
            "the optimal set needs a treatment that affects the outcome, and this graph has no "
            "such pair. Check its edges and its marks, or choose another `truth`."
        )
    return stream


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
        # The textbook errors, with `parents_of_treatment`. None checks its set or answers "none".
        causal, ancestors = query.causal(), dag.ancestors(query.ends) & usable
        beside_outcome = query.forbidden() & ~(causal | dag.descendants(1 << query.y))
        found["with_mediators"] = ancestors
        found["with_mediator_descendants"] = ancestors & ~causal | beside_outcome & usable
        found["all_non_descendants"] = (1 << len(dag.names)) - 1 & unaffected
    if case.truth in ("minimal", "optimal"):
        found["parents_of_outcome"] = None if is_reversed else dag.parents[query.y] & unaffected
    return found


def _queries(settings: AdjustmentSettings, seed: str) -> list[Query]:
    """Every second one has no valid set, unless the target always exists."""
    size, shots = len(_NAMES), settings.shots
    if settings.draws_twins and settings.sizes:
        return [draw_twins(f"{seed}/{shot}", size, 2)[shot % 2] for shot in range(shots)]
    if settings.truth == "optimal":
        stream = RandomGraphs(seed, size, 0, (0.35,), ("confounded", "confounded", "unconfounded"))
    else:
        stream = RandomGraphs(seed, size, 1, (0.35,), _STRATA)
    return [stream.unpack(packed).query for packed in islice(stream, shots)]
