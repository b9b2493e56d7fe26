"""The `[discovery]` table as pools of graphs."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from random import Random
from typing import Any, Self

from causalsweep.core.errors import InputError, Problems
from causalsweep.core.offload import Memo, SecondProcess
from causalsweep.core.spelling import quoted
from causalsweep.graphs.algorithms.dag import random_dag, shuffled
from causalsweep.graphs.levels import show
from causalsweep.graphs.network import MAX_TABLE_ROWS, Network, with_random_tables
from causalsweep.graphs.sources import RANDOM, Source
from causalsweep.manifest.base import Level
from causalsweep.task_api.layout import Row
from causalsweep.task_api.task import Context, Stage
from causalsweep.tasks.discovery import algorithms, evidence
from causalsweep.tasks.discovery.case import DiscoveryCase
from causalsweep.tasks.discovery.evidence import CaseRecords, Observed, OwnData, Recipe, size_of
from causalsweep.tasks.discovery.named_graphs import named_graphs
from causalsweep.tasks.discovery.scoring import Truth, without_latents
from causalsweep.tasks.discovery.settings import DiscoveryGraph, DiscoverySettings
from causalsweep.tasks.graph_series import Pool

_SHOW_DATA = 'Add evidence = "rows", or metadata = "L3" for hints, or name a network in `graphs`.'
_SHOW_NAMES = "Remove `metadata`, since L0 hides the variables' names, or add `evidence`."

_ENOUGH_KEPT = 0.9


@dataclass(frozen=True, eq=False)
class DiscoveryPool(Pool[DiscoveryCase, DiscoverySettings]):
    """A named graph's draws, or the random DAGs of one size. All levels and evidence share it."""

    entry: DiscoveryGraph | None = None
    """None for random DAGs."""
    own: OwnData = field(default_factory=OwnData)

    most_kept = 4  # a case holds its evidence

    @classmethod
    def on_graphs(cls, settings: Any, context: Context, problems: Problems) -> Iterator[Self]:
        for source, entry, own in named_graphs(settings, context, problems):
            size = len(source.network.nodes) - len(source.network.latent)
            yield cls(settings, context, size, source, entry, own)

    @cached_property
    def digest(self) -> str:
        files = self.source and repr((self.source.digest, self.own))
        return hashlib.sha256(files.encode()).hexdigest()[:16] if files else ""

    @property
    def has_truth(self) -> bool:
        """A file with no edge only lists variables: against it, no answer could score above 0."""
        return not self.source or bool(self.source.network.edges)

    @property
    def is_described(self) -> bool:
        variables = self.source.network.metadata.variables.values() if self.source else ()
        return any(one.label or one.role or one.description for one in variables)

    @property
    def keeps_records(self) -> bool:
        """Whether records are needed beyond the prompt: for baselines, or to test a consensus."""
        return bool(self.settings.baselines if self.has_truth else self.own.records)

    @property
    def levels(self) -> tuple[Level, ...]:
        """Bare variables allow no hints, and no L2 unless they are described."""
        if not self.entry or self.entry.source:
            return self.settings.metadata
        highest: Level = "L2" if self.is_described else "L1"
        return tuple(dict.fromkeys(min(level, highest) for level in self.settings.metadata))

    @cached_property
    def recipes(self) -> list[Recipe]:
        points = evidence.recipes(self.settings, self.own, keep_records=self.keeps_records)
        can_sample = self.has_truth or self.own.records
        return [point for point in points if can_sample or not point.sample_size]

    def views(self) -> Iterator[Row]:
        for level, recipe in product(self.levels, self.recipes):
            yield {"metadata": level, **asdict(recipe)}

    def levels_shown(self) -> Iterator[tuple[Source, Any]]:
        if self.source:
            observed = replace(self.source, network=without_latents(self.source.network)[0])
            yield from ((observed, level) for level in self.levels)

    def check(self) -> None:
        problems, sizes = Problems(), {point.sample_size for point in self.recipes}
        if not self.recipes:
            problems.add('it has no records to show. Give it `data`, or add "none" to `evidence`.')
        # A view that says nothing may still be the control for one that does.
        if self.source:
            tells = self.has_truth or set(self.levels) != {"L0"}
        else:
            tells = "L3" in self.levels and self.settings.hint_share > 0
        if self.recipes and not tells and {point.evidence for point in self.recipes} == {"none"}:
            problems.add(
                "no prompt would say anything about the edges, so every answer would be a guess. "
                + (_SHOW_NAMES if self.source else _SHOW_DATA)
            )
        if any(sizes) and not self.own.records:
            with problems.at():
                self._check_can_sample()
        for point in self.recipes:
            with problems.at():
                evidence.check_size(point, self.size, self.own)
        for size, algorithm in product(filter(None, sizes), self.settings.baselines):
            with problems.at():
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
        number, turn = divmod(index, len(self.settings.density))
        density = self.settings.density[turn]
        # More cases or densities keep the earlier DAGs.
        rng = Random(seed := f"{self.context.seed}/discovery/{self.size}/{density}/{number}")
        # On a graph with no edge, even the right answer would have an F1 of 0.
        while not any((dag := random_dag(rng, self.size, density)).parents):
            pass
        return Network(RANDOM, dag.names, tuple(dag.edges())), density, seed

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

        def shown_data() -> Row:
            found = _OBSERVED(*self._observed_key(recipe, index))
            return evidence.as_shown(found, recipe, shown.names, coded=view["metadata"] == "L0")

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
            make_evidence=None if recipe.evidence == "none" else shown_data,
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

    def _observed_key(self, recipe: Recipe, index: int) -> tuple[Self, Recipe, int]:
        """Digits change only how figures are written, so like levels they share the costly part."""
        return self, replace(recipe, digits=None), index

    def _sample_key(self, recipe: Recipe, index: int) -> tuple[Self, Recipe, int]:
        """Every kind of evidence rests on the same records."""
        return self, replace(recipe, evidence="none", digits=None), index

    def _records_file(self, recipe: Recipe, index: int) -> str:
        parts = [evidence.file_stem(self.name), self.size, f"case{index}", recipe.sample_size]
        decay = {"dropped": recipe.dropped, "noise": recipe.noise}
        parts += [f"{key}{share}" for key, share in decay.items() if share]
        return f"records/{'-'.join(map(str, parts))}.csv"

    def observe(self, recipe: Recipe, index: int) -> Observed:
        """The records of the observed variables, or the figures that stand for them."""
        network, _, seed = self.draw(index)
        nodes, dropped = set(network.nodes) - set(network.latent), recipe.dropped or 0
        if recipe.evidence == "ci_tests" and self.own.p_values is not None:
            tests = sorted(test for test in self.own.p_values.items() if nodes.issuperset(test[0]))
            left = dict(tests[at] for at in evidence.kept(len(tests), dropped, seed) if tests)
            return Observed(None, values=left)
        size = recipe.sample_size or evidence.DEFAULT_SAMPLE_SIZE
        records = evidence.drawn(self.own.records, network, size, recipe.noise or 0, dropped, seed)
        if recipe.evidence in ("none", "rows"):
            return Observed(size_of(records), records)

        from causalsweep.tasks.discovery.dependence import associations, largest_p_values

        measure = associations if recipe.evidence == "summary" else largest_p_values
        return Observed(size_of(records), values=measure(records))

    def _check_can_sample(self) -> None:
        limit = MAX_TABLE_ROWS.bit_length() - 1  # the variables of a random DAG are binary
        if self.source:
            with_random_tables(self.source.network, "check")
        for index in range(len(self)) if self.size > limit + 1 and not self.source else ():
            network, density, _ = self.draw(index)
            if (most := max(Counter(effect for _, effect in network.edges).values())) > limit:
                raise InputError(
                    f"a random DAG of density {density} has a variable with {most} parents, and "
                    f"records can be sampled with at most {limit}. Lower `density`."
                )


def _recipe(view: Row) -> Recipe:
    return Recipe(**{label: value for label, value in view.items() if label != "metadata"})


def _sample(graphs: DiscoveryPool, recipe: Recipe, index: int) -> CaseRecords:
    records = graphs.observe(recipe, index).records
    text = evidence.as_csv(records)
    # From the file, so that anyone can repeat it, and the report's hybrids start from the same.
    records = evidence.from_csv(text, records)
    wanted = graphs.settings.baselines if graphs.has_truth else ()
    found = {name: algorithms.learn(name, records) for name in wanted}
    return CaseRecords.of(text, {k: v for k, v in found.items() if v is not None})


_OBSERVED = Memo(DiscoveryPool.observe, 128)
_SAMPLES = Memo(_sample, 1024)


def notices(series: Sequence[Any]) -> Iterator[str]:
    for pool in dict.fromkeys(one.pool for one in series if one.pool.entry):
        entry, name, records = pool.entry, repr(pool.name), pool.own.records or {}
        if entry.source and not pool.has_truth:
            yield f"The file of graph {name} has no edge, so it is asked about and not scored."
        if entry.variables and not pool.is_described:
            yield (
                f"The models see only the names of the variables of {name}. To describe them, give "
                f"{entry.variables} a column or field `description`."
            )
        elif entry.variables and "L2" not in pool.levels:
            yield f'The descriptions in {entry.variables} are in no prompt. Add "L2" to `metadata`.'
        size = size_of(records) if records else 0
        for node, column in records.items() if not (entry.source or entry.variables) else ():
            counts_up = not column.has_fractions and list(column.values) == list(range(size))
            if size > evidence.MAX_NUMERIC_STATES and counts_up:
                yield (
                    f"Column {quoted(node)} of {entry.data} rises with every record, as an "
                    "identifier does. If it is no variable, remove it, or give a `variables` file."
                )
        whole = evidence.whole_records(records) if pool.settings.baselines else size
        if whole < size * _ENOUGH_KEPT:
            yield (
                f"`baselines` use only records with no unknown value: {whole:,} of the {size:,} in "
                f"{entry.data}. To keep more, leave out the variables that are most often unknown."
            )
