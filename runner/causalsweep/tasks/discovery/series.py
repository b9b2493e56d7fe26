"""The `[discovery]` table as pools of graphs."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import product
from random import Random
from typing import Any, Self

from causalsweep.core.errors import InputError, Problems
from causalsweep.core.offload import Memo, SecondProcess
from causalsweep.graphs.algorithms.dag import Dag, random_dag, shuffled
from causalsweep.graphs.algorithms.sampling import MAX_TABLE_ROWS, with_random_tables
from causalsweep.graphs.metadata.levels import show
from causalsweep.graphs.network import Network
from causalsweep.graphs.sources import RANDOM, Source
from causalsweep.manifest.base import Level
from causalsweep.task_api.layout import Row
from causalsweep.task_api.task import Context, Stage
from causalsweep.tasks.discovery import algorithms, samples
from causalsweep.tasks.discovery.case import DiscoveryCase
from causalsweep.tasks.discovery.evidence import (
    Evidence,
    Observed,
    OwnData,
    Recipe,
    as_shown,
    check_size,
    observe,
    recipes,
)
from causalsweep.tasks.discovery.named_graphs import NamedGraph, named_graphs
from causalsweep.tasks.discovery.settings import DiscoverySettings
from causalsweep.tasks.discovery.truth import Truth, without_latents
from causalsweep.tasks.graph_series import Pool

_SHOW_DATA = 'Add evidence = "rows", or metadata = "L3" for hints, or name a network in `graphs`.'
_SHOW_NAMES = "Remove `metadata`, since L0 hides the variables' names, or add `evidence`."


@dataclass(frozen=True, eq=False)
class DiscoveryPool(Pool[DiscoveryCase, DiscoverySettings]):
    """A named graph's draws, or the random DAGs of one size. All levels and evidence share it."""

    named: NamedGraph | None = None
    """None for random DAGs."""

    most_kept = 4  # a case holds its evidence

    @classmethod
    def on_graphs(cls, settings: Any, context: Context, problems: Problems) -> Iterator[Self]:
        for named in named_graphs(settings, context, problems):
            yield cls(settings, context, len(named.observed.network.nodes), named.source, named)

    @cached_property
    def digest(self) -> str:
        return self.named.digest if self.named else ""

    @property
    def own(self) -> OwnData:
        return self.named.own if self.named else OwnData()

    @property
    def has_truth(self) -> bool:
        return self.named is None or self.named.has_truth

    @property
    def keeps_records(self) -> bool:
        """Whether records are needed beyond the prompt: for baselines, or to test a consensus."""
        return bool(self.settings.baselines if self.has_truth else self.own.records)

    @property
    def levels(self) -> tuple[Level, ...]:
        """Bare variables allow no hints, and no L2 unless they are described."""
        if self.named is None or self.named.entry.source:
            return self.settings.metadata
        highest: Level = "L2" if self.named.is_described else "L1"
        return tuple(dict.fromkeys(min(level, highest) for level in self.settings.metadata))

    @cached_property
    def recipes(self) -> list[Recipe]:
        points = recipes(self.settings, self.own, keep_records=self.keeps_records)
        can_sample = self.has_truth or self.own.records
        return [point for point in points if can_sample or not point.sample_size]

    def views(self) -> Iterator[Row]:
        for level, recipe in product(self.levels, self.recipes):
            yield {"metadata": level, **asdict(recipe)}

    def levels_shown(self) -> Iterator[tuple[Source, Any]]:
        if self.named:
            yield from ((self.named.observed, level) for level in self.levels)

    def check(self) -> None:
        problems, sizes = Problems(), {point.sample_size for point in self.recipes}
        if not self.recipes:
            problems.add('it has no records to show. Give it `data`, or add "none" to `evidence`.')
        elif not any(map(self._is_informative, self.views())):
            problems.add(
                "no prompt would say anything about the edges, so every answer would be a guess. "
                + (_SHOW_NAMES if self.named else _SHOW_DATA)
            )
        if any(sizes) and not self.own.records:
            with problems.at():
                _check_can_sample(self)
        for point in self.recipes:
            with problems.at():
                check_size(point, self.size, self.own)
        for size, algorithm in product(filter(None, sizes), self.settings.baselines):
            with problems.at():
                algorithms.check_installed()
                algorithms.check_can_run(algorithm, self.size, size, self.own.records)
        problems.raise_if_any()
        # The prompts of first cases are checked before any call, which needs their evidence.
        for point in self.recipes:
            if point.evidence != "none":
                _OBSERVED(*self._observed_key(point, 0))

    def __len__(self) -> int:
        if self.source:
            return self.settings.draws
        return self.settings.cases * len(self.settings.density)

    def draw(self, index: int) -> tuple[Network, float | None, str]:
        """A case's network, its density if it is random, and its seed."""
        if self.source:
            return self.source.network, None, f"{self.context.seed}/discovery/{index}"
        dag, density, seed = self.draw_dag(index)
        return Network(RANDOM, dag.names, tuple(dag.edges())), density, seed

    def draw_dag(self, index: int) -> tuple[Dag, float, str]:
        """A random DAG, its density and its seed. More cases or densities keep the earlier DAGs."""
        number, turn = divmod(index, len(self.settings.density))
        density = self.settings.density[turn]
        seed = f"{self.context.seed}/discovery/{self.size}/{density}/{number}"
        rng = Random(seed)
        # On a graph with no edge, even the right answer would have an F1 of 0.
        while not any((dag := random_dag(rng, self.size, density)).parents):
            pass
        return dag, density, seed

    def case(self, index: int, view: Row) -> DiscoveryCase:
        network, density, seed = self.draw(index)
        recipe = _recipe(view)
        keeps = self.keeps_records and recipe.sample_size is not None
        observed, hidden_causes = without_latents(network)
        shown = show(
            replace(self.source, network=observed) if self.source else observed,
            view["metadata"],
            seed=seed,
            hint_share=self.settings.hint_share,
            confounded=hidden_causes,
        )
        evidence = partial(self._evidence, recipe, index, shown.names, view["metadata"] == "L0")
        truth = Truth(
            tuple(shown.names), frozenset(observed.edges), shown.hinted, hidden_causes, density
        )
        if not self.has_truth:
            x, y = network.treatment, network.outcome
            truth = replace(truth, is_known=False, effect=(x, y) if x and y else None)
        return DiscoveryCase(
            nodes=tuple(shown.names.values()),
            truth=truth,
            variables=shown.text,
            make_evidence=None if recipe.evidence == "none" else evidence,
            templates=self.context.templates,
            records_file=self._records_file(recipe, index) if keeps else None,
            make_sample=partial(_SAMPLES, *self._sample_key(recipe, index)) if keeps else None,
        )

    def baselines(self, case: DiscoveryCase) -> dict[str, Any]:
        truth = case.truth
        if not truth.is_known:
            return {}
        pairs = sorted(truth.pairs)
        order = shuffled(Random(f"{self.context.seed}/baseline/{truth.id}"), len(pairs))
        guesses = {
            "no_edges": set(),
            "all_edges": set(pairs),
            "random": {pairs[position] for position in order[: len(truth.edges)]},
        }
        learnt = case.make_sample().learnt if case.make_sample else {}
        return {
            name: algorithms.as_answer("edge" if p in edges else "no_edge" for p in truth.pairs)
            for name, edges in guesses.items()
        } | {
            name: algorithms.as_answer(algorithms.decision_on(p, arrows) for p in truth.pairs)
            for name, arrows in learnt.items()
        }

    async def prepare(self, index: int, view: Row, stage: Stage, process: SecondProcess) -> None:
        if not (recipe := _recipe(view)).sample_size:
            return
        if stage == "prompts" and recipe.evidence in ("summary", "ci_tests"):
            await _OBSERVED.prepare(process, *self._observed_key(recipe, index))
        if stage == "baselines" and self.keeps_records:
            await _SAMPLES.prepare(process, *self._sample_key(recipe, index))

    def _is_informative(self, view: Row) -> bool:
        """A view that is not may still be the control for one that is."""
        if view["evidence"] != "none":
            return True
        if self.named:
            return self.has_truth or view["metadata"] != "L0"
        return bool(view["metadata"] == "L3" and self.settings.hint_share > 0)

    def _observed_key(self, recipe: Recipe, index: int) -> tuple[Self, Recipe, int]:
        """Digits change only how figures are written, so like levels they share the costly part."""
        return self, replace(recipe, digits=None), index

    def _sample_key(self, recipe: Recipe, index: int) -> tuple[Self, Recipe, int]:
        """Every kind of evidence rests on the same records."""
        return self, replace(recipe, evidence="none", digits=None), index

    def _evidence(
        self, recipe: Recipe, index: int, names: Mapping[str, str], coded: bool
    ) -> Evidence:
        return as_shown(_OBSERVED(*self._observed_key(recipe, index)), recipe, names, coded=coded)

    def _records_file(self, recipe: Recipe, index: int) -> str:
        parts = [samples.file_stem(self.name), self.size, f"case{index}", recipe.sample_size]
        decay = {"dropped": recipe.dropped, "noise": recipe.noise}
        parts += [f"{key}{share}" for key, share in decay.items() if share]
        return f"records/{'-'.join(map(str, parts))}.csv"


def _check_can_sample(graph: DiscoveryPool) -> None:
    if graph.source:
        with_random_tables(graph.source.network, "check")
        return
    limit = MAX_TABLE_ROWS.bit_length() - 1  # the variables are binary
    for index in range(len(graph)) if graph.size > limit + 1 else ():
        dag, density, _ = graph.draw_dag(index)
        if (most := max(parents.bit_count() for parents in dag.parents)) > limit:
            raise InputError(
                f"a random DAG of size {graph.size} and density {density} has a variable with "
                f"{most} parents, and records can be sampled with at most {limit}. Lower `density`."
            )


def _recipe(view: Row) -> Recipe:
    return Recipe(**{label: value for label, value in view.items() if label != "metadata"})


def _observe(graphs: DiscoveryPool, recipe: Recipe, index: int) -> Observed:
    network, _, seed = graphs.draw(index)
    return observe(recipe, network, graphs.own, seed)


def _sample(graphs: DiscoveryPool, recipe: Recipe, index: int) -> samples.CaseRecords:
    records = _observe(graphs, recipe, index).records
    text = samples.as_csv(records)
    # From the file, so that anyone can repeat it, and the report's hybrids start from the same.
    records = samples.from_csv(text, list(records))
    wanted = graphs.settings.baselines if graphs.has_truth else ()
    found = {name: algorithms.learn(name, records) for name in wanted}
    return samples.CaseRecords(
        samples.packed(text), {k: v for k, v in found.items() if v is not None}
    )


_OBSERVED = Memo(_observe, 128)
_SAMPLES = Memo(_sample, 1024)
