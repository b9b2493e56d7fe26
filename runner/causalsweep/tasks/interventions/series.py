"""The `[interventions]` table, and its pools of systems."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import count
from random import Random
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from causalsweep.core.errors import InputError
from causalsweep.core.offload import SecondProcess
from causalsweep.graphs.levels import show
from causalsweep.graphs.network import Network
from causalsweep.graphs.sources import RANDOM
from causalsweep.manifest.base import Axis, Count, GraphTaskSettings, StrategySettings
from causalsweep.task_api.layout import Row
from causalsweep.task_api.task import Stage
from causalsweep.tasks.graph_series import DEFAULT_CASES, Pool
from causalsweep.tasks.interventions.case import InterventionCase

if TYPE_CHECKING:
    from causalsweep.tasks.interventions.problem import Problem


class InterventionSettings(GraphTaskSettings):
    strategies: Axis[StrategySettings] = Field((), min_length=1)
    """Unset means `explore`."""
    question: Literal["graph", "effect"] = "graph"
    """The direct edges, or the total effect of a confounded variable that can't be randomised."""
    cases: Annotated[Count, Field(le=1_000_000)] = DEFAULT_CASES
    """The systems for each size or graph."""
    experiments: Annotated[Count, Field(le=10)] = 2
    """The most experiments in a trial, up to 10."""
    width: Annotated[Count, Field(le=40)] = 3
    """The most variables that one experiment randomises."""
    units: Annotated[Count, Field(ge=100, le=10_000)] = 400
    """The fresh units in each experiment, from 100 to 10,000."""
    latents: Annotated[int, Field(ge=0, strict=True)] = 0
    """Hidden causes, each of two variables. `effect` adds that of the treatment and the outcome."""
    names: Axis[Literal["true", "misleading"]] = Field(("true",), min_length=1)
    """`misleading` moves every name of a graph, with its description, to another variable."""


class InterventionPool(Pool[InterventionCase, InterventionSettings]):
    def axes(self) -> dict[str, Iterable[Any]]:
        return super().axes() | {"names": self.settings.names}

    def views(self) -> Iterator[Row]:
        """Codes can't mislead, and the hints of L3 are promised to be true."""
        views = super().views()
        return (v for v in views if v["names"] == "true" or v["metadata"] in ("L1", "L2"))

    def check(self) -> None:
        from causalsweep.graphs.algorithms.linear_system import MOST_PARENTS, SIZES

        settings, network = self.settings, self.source and self.source.network
        if self.size not in SIZES:
            remedy = "Use `cut_to`, or another graph" if network else "Change `sizes`"
            raise InputError(f"a system has {SIZES[0]} to {SIZES[-1]} variables. {remedy}.")
        if not network and "misleading" in settings.names:
            raise InputError("its names mean nothing, and can't mislead. Give only `graphs`.")
        if network:
            parents = Counter(effect for _, effect in network.edges)
            if not 0 < max(parents.values(), default=0) <= MOST_PARENTS:
                raise InputError(
                    f"it needs an edge, and at most {MOST_PARENTS} parents for each node. Use "
                    "another graph."
                )
            if network.latent:
                raise InputError("it marks latent nodes. Remove the marks, and set `latents`.")
            if {view["names"] for view in self.views()} != set(settings.names):
                raise InputError("misleading names need the level L1 or L2. Add one to `metadata`.")
        self._problem(0)

    def __len__(self) -> int:
        return self.settings.cases

    def case(self, index: int, view: Row) -> InterventionCase:
        problem, level = self._problem(index), view["metadata"]
        real, misleads = problem.system.names, view["names"] == "misleading"
        edges = tuple((real[a], real[b]) for a, b in sorted(problem.system.arrows))
        graph = self.source or Network(RANDOM, real, edges)
        # The variables keep their places and data. Another order of display moves the names.
        for seed in (self._seed(index) + "/" * attempt for attempt in count()):
            shown = show(graph, level, seed=seed, hint_share=self.settings.hint_share)
            if not misleads or all(a != b for a, b in zip(shown.names, real, strict=True)):
                break
        words = re.sub(r"\n  States: .*", "", shown.text)  # every variable is continuous here
        return InterventionCase(
            problem,
            tuple(shown.names if misleads else map(shown.names.__getitem__, real)),
            level > ("L0" if self.source else "L1"),
            self.source.network.edges if self.source and misleads else None,
            variables=words if words.count("\n") > len(real) else "",
            templates=self.context.templates,
        )

    def baselines(self, case: InterventionCase) -> dict[str, Any]:
        return {name: case.named(found) for name, found in case.problem.baselines().items()}

    async def prepare(self, index: int, view: Row, stage: Stage, process: SecondProcess) -> None:
        await self._problem(index).prepare(process, baselines=stage == "baselines")

    def _seed(self, index: int) -> str:
        return f"{self.context.seed}/interventions/{self.name}/{self.size}/{index}"

    @lru_cache(maxsize=256)  # noqa: B019 (a pool is small, and every view asks for the same)
    def _problem(self, index: int) -> "Problem":
        from causalsweep.tasks.interventions.problem import draw_problem

        seed, rng = self._seed(index), Random(self._seed(index))
        if self.source is None:
            return draw_problem(rng, self.size, self.settings)
        order = show(self.source.network, "L1", seed=seed, hint_share=0).names
        return draw_problem(rng, replace(self.source.network, nodes=tuple(order)), self.settings)
