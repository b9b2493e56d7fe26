"""The series of every task on graphs: a pool of problems, and one way of showing them."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, product
from math import inf
from random import Random
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar
from weakref import WeakKeyDictionary

from pydantic import Field

from causalsweep.core.errors import InputError, Problems
from causalsweep.core.offload import SecondProcess
from causalsweep.graphs.algorithms.dag import Dag, Query, some
from causalsweep.graphs.levels import check_level, show
from causalsweep.graphs.network import Network
from causalsweep.graphs.sources import RANDOM, Source, load_sources
from causalsweep.manifest.base import Axis, Count, GraphTaskSettings
from causalsweep.task_api.case import CaseT
from causalsweep.task_api.layout import Row
from causalsweep.task_api.task import Context, SettingsT, Stage
from causalsweep.tasks.graph_task import Encoding
from causalsweep.tasks.splits import Side

DEFAULT_CASES = 100
_CODE = re.compile(r"\b(?:X|V+)\d+\b")
_MAY_LACK_VARIETY = 7  # larger random graphs have thousands of structures


@dataclass(frozen=True, eq=False)
class Pool(ABC, Generic[CaseT, SettingsT]):
    """The problems on one graph, or on the random graphs of one size. A task subclasses it.

    A *view* is one way of showing them, such as a metadata level and an encoding. Each view makes
    a series, and all have the same problems.
    """

    settings: SettingsT
    context: Context
    size: int
    source: Source | None = None
    """None for random graphs."""

    most_kept: ClassVar[int] = 256
    """How many of its latest cases a series keeps."""
    counts_latent: ClassVar[bool] = True
    """Whether the size of a graph includes its latent nodes."""
    slow_from: ClassVar[float] = inf
    """From this size on, a run draws its random cases in the second process."""

    @classmethod
    def series(cls, settings: Any, context: Context) -> "list[GraphSeries[CaseT]]":
        """A task's `series`. Its settings have `sizes`, `graphs` and `metadata`."""
        problems = Problems()
        if not (settings.sizes or settings.graphs):
            problems.add("there is no graph to ask about. Give `sizes`, `graphs` or both.")
        pools = []
        random = (cls(settings, context, size) for size in settings.sizes)
        for pool in chain(random, cls.on_graphs(settings, context, problems)):
            pools.append(pool)
            with problems.at(f"graph {pool.name!r}" if pool.source else f"size {pool.size}"):
                pool.check()
                pool.check_split()
            for source, level in pool.levels_shown():
                with problems.at():
                    check_level(source, level)
        problems.raise_if_any()
        return [GraphSeries(pool, view) for pool in pools for view in pool.views()]

    @classmethod
    def on_graphs(cls, settings: Any, context: Context, problems: Problems) -> Iterator[Self]:
        """A pool for each of the `graphs`."""
        with problems.at():
            for source in load_sources(settings.graphs, context.folder, context.seed):
                left_out = 0 if cls.counts_latent else len(source.network.latent)
                yield cls(settings, context, len(source.network.nodes) - left_out, source)

    @property
    def name(self) -> str:
        return self.source.network.name if self.source else RANDOM

    @property
    def digest(self) -> str:
        return self.source.digest if self.source else ""

    def axes(self) -> dict[str, Iterable[Any]]:
        """The labels that tell its views apart, each with its values."""
        return {"metadata": vars(self.settings)["metadata"]}

    def views(self) -> Iterator[Row]:
        axes = self.axes()
        return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))

    def levels_shown(self) -> Iterator[tuple[Source, Any]]:
        if self.source:
            yield from ((self.source, level) for level in self.axes()["metadata"])

    def handful(self, most: int) -> int:
        """At most `most` cases, and fewer of large graphs, whose cost grows with their square."""
        return min(most, max(6, 1_000_000 // self.size**2))

    @cached_property
    def side(self) -> Side | None:
        """The positions of the cases that `split` keeps. None if it keeps all."""
        split = getattr(self.settings, "split", None)
        return Side(split, self.structures) if split else None

    def structures(self, index: int) -> list[str]:
        """Of this case, and of any that must share its split. `index` may be past `cases`."""
        case: Any = self.case(index, next(self.views()))
        return [case.structure]

    def check_split(self) -> None:
        if self.side:
            if not self.source and self.size <= _MAY_LACK_VARIETY:
                self.side.check_variety()
            self.side[0]

    @abstractmethod
    def check(self) -> None:
        """Raises `InputError` if the settings can't be met on this graph or size."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def case(self, index: int, view: Row) -> CaseT:
        """It depends on the seed, the graph or size, the index and the view, and not on `cases`."""

    @abstractmethod
    def baselines(self, case: CaseT) -> dict[str, Any]: ...

    def grade_ahead(self, case: CaseT, answers: Row) -> None:
        """Runs in a thread for a slow case, so that its baselines are then quick to score."""

    def recall(self, records: Iterable[tuple[int, Row]]) -> None:
        """Given the stored cases by index, a pool that draws in order need not draw them again."""

    async def prepare(self, index: int, view: Row, stage: Stage, process: SecondProcess) -> None:
        """See `prepare_case`. Most tasks have no heavy work."""


@dataclass(frozen=True, eq=False)
class GraphSeries(Generic[CaseT]):
    pool: Pool[CaseT, Any]
    view: Row
    _latest: dict[int, CaseT] = field(default_factory=dict, init=False, repr=False)
    _baselines: WeakKeyDictionary[CaseT, Row] = field(
        default_factory=WeakKeyDictionary, init=False, repr=False
    )

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphSeries, (self.pool, self.view)

    def __len__(self) -> int:
        """A given graph may have fewer cases on one side of the split than are asked for."""
        pool = self.pool
        return pool.side.reach(len(pool)) if pool.side and pool.source else len(pool)

    @property
    def labels(self) -> Row:
        return {"graph": self.pool.name, "size": self.pool.size, **self.view}

    @property
    def digest(self) -> str:
        return self.pool.digest

    def case(self, index: int) -> CaseT:
        if index not in self._latest:
            if not 0 <= index < len(self):
                raise IndexError(f"no case {index} in a series of {len(self)}")
            self._keep(index, self.pool.case(self._position(index), self.view))
        return self._latest[index]

    def baselines(self, case: CaseT) -> dict[str, Any]:
        return self._baselines.get(case) or self.pool.baselines(case)

    def recall(self, records: Iterable[tuple[int, Row]]) -> None:
        self.pool.recall(() if self.pool.side else records)

    async def prepare(self, index: int, stage: Stage, process: SecondProcess) -> None:
        pool = self.pool
        if pool.source or pool.size < pool.slow_from:
            await pool.prepare(self._position(index), self.view, stage, process)
        elif index not in self._latest:
            async with process.turn:
                if index not in self._latest:  # another model may have come first
                    case, answers = await process.call(_drawn, id(self), self, index)
                    await asyncio.to_thread(pool.grade_ahead, case, answers)
                    self._keep(index, replace(case, templates=pool.context.templates))
                    self._baselines[self._latest[index]] = answers

    def _keep(self, index: int, case: CaseT) -> None:
        if len(self._latest) >= self.pool.handful(self.pool.most_kept):
            del self._latest[next(iter(self._latest))]
        self._latest[index] = case

    def _position(self, index: int) -> int:
        return self.pool.side[index] if self.pool.side else index


_sent: dict[int, GraphSeries[Any]] = {}


def _drawn(key: int, series: GraphSeries[Any], index: int) -> tuple[Any, Row]:
    """In the second process. It keeps a series' first copy, which has drawn the earlier cases."""
    series = _sent.setdefault(key, series)
    case = series.case(index)
    return replace(case, templates=None), series.baselines(case)


def marked_ends(network: Network) -> tuple[Dag, int, int, int]:
    """The DAG, and as bit masks its latent nodes and the treatments and outcomes that it allows."""
    dag = Dag.of(sorted(network.nodes), network.edges)
    latent = dag.mask(network.latent)
    observed = (1 << len(dag.names)) - 1 & ~latent
    x, y = (dag.mask([one]) if one else observed for one in (network.treatment, network.outcome))
    return dag, latent, x & observed, y & observed


class QuerySettings(GraphTaskSettings):
    cases: Annotated[Count, Field(le=1_000_000)] | None = None
    """Per size or graph. Unset means 100, or every pair of a graph that has fewer."""
    encodings: Axis[Encoding] = Field(("json",), min_length=1)
    """How the graph is written."""


QuerySettingsT = TypeVar("QuerySettingsT", bound=QuerySettings)


class QueryPool(Pool[CaseT, QuerySettingsT]):
    """A pool of `QueryCase`s. On a given graph, each is one pair of treatment and outcome."""

    @cached_property
    @abstractmethod
    def pairs(self) -> int: ...

    def axes(self) -> dict[str, Iterable[Any]]:
        return super().axes() | {"encoding": self.settings.encodings}

    def __len__(self) -> int:
        cases = self.settings.cases or DEFAULT_CASES
        return min(cases, self.pairs) if self.source else cases

    def check_pairs(self, network: Network) -> None:
        """Refuses a graph with too few pairs. A mark leaves no choice."""
        if not self.pairs:
            raise InputError(
                "the treatment and the outcome must be two different observed nodes, and this "
                "graph has no such pair. Check its nodes and its marks."
            )
        cases = self.settings.cases or 0
        if cases > self.pairs and not (network.treatment or network.outcome):
            raise InputError(
                f"{cases:,} cases are asked for, but its nodes give only {self.pairs:,} pairs of "
                "treatment and outcome. Lower `cases`, or leave it out."
            )

    def shown(self, real: Query, view: Row, seed: str) -> Row:
        """The arguments of the `QueryCase` in this view. Shuffle 0 is the order as drawn."""
        dag, source, level = real.dag, self.source, view["metadata"]
        names, words = {name: name for name in dag.names}, ""
        if source or level != "L1":
            latent = tuple(dag.named(real.latent))
            graph = source or Network(RANDOM, dag.names, tuple(dag.edges()), latent=latent)
            shown = show(graph, level, seed=seed, hint_share=self.settings.hint_share)
            names = dict(shown.names) if source or level == "L0" else names
            # The graph already names every node, so a bare list of them is left out.
            words = "" if shown.text.count("\n") == len(names) else shown.text
        rng = Random(f"{seed}/shuffle/{view['shuffle']}") if view.get("shuffle") else None
        nodes = list(names.values())
        # Only codes trade places. A real name says something, so moving it would matter.
        if rng and (source is None or level == "L0"):
            traded = dict(zip(nodes, some(rng, nodes), strict=True))
            names = {name: traded[code] for name, code in names.items()}
            words = _CODE.sub(lambda code: traded.get(code[0], code[0]), words)
        dag = replace(dag, names=tuple(names[name] for name in dag.names))
        # By the order in which their ends are shown, which is not the order of any file.
        place = {name: position for position, name in enumerate(nodes)}
        edges = sorted(dag.edges(), key=lambda edge: (place[edge[0]], place[edge[1]]))
        return {
            "nodes": tuple(some(rng, nodes) if rng else nodes),
            "edges": tuple(some(rng, edges) if rng else edges),
            "query": replace(real, dag=dag),
            "encoding": view["encoding"],
            "variables": words,
            "templates": self.context.templates,
        }
