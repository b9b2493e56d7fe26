"""A new task on graphs needs only its own pool, case and strategy."""

import os

from tests.support.sweeps import manifest

CODE = """
import os
from dataclasses import dataclass
from random import Random

import causalsweep as cs
from causalsweep.core.offload import Memo
from causalsweep.graphs.algorithms.dag import Dag, random_dag
from causalsweep.manifest.base import GraphTaskSettings
from causalsweep.tasks.graph_task import GraphCase, short_hash
from causalsweep.tasks.graph_series import Pool
from causalsweep.tasks.graph_task import GRAPH_AXES, GRAPH_COLUMNS, GraphTask

SEARCH = Memo(os.getpid, 1)


@dataclass(frozen=True, eq=False)
class Hidden(GraphCase):
    folder, description, definition = "text", "", ""

    dag: Dag

    @property
    def columns(self):
        return super().columns | {"case_id": short_hash(self.dag)}

    def skeleton(self):
        return (self.dag,)

    def answer(self, returned):
        return int(returned)


class Systems(Pool):
    def check(self):
        pass

    def __len__(self):
        return 12

    def case(self, index, view):
        source = self.source and self.source.network
        drawn = random_dag(Random(index), self.size, 0.5)
        return Hidden(Dag.of(source.nodes, source.edges) if source else drawn)

    def baselines(self, case):
        return {"search": SEARCH()}

    async def prepare(self, index, view, stage, process):
        if stage == "baselines":
            await SEARCH.prepare(process)


async def explore(case, ask):
    chat = ask.conversation()
    await chat("Ask me something.", step="first")
    return (await chat(f"It has {len(case.dag.edges())} edges."))[-1]


TASK = GraphTask(
    name="hidden",
    settings=GraphTaskSettings,
    series=Systems.series,
    strategies={"explore": explore},
    score=lambda case, outcome, _: {"right": outcome.answer == 2, "said": outcome.answer},
    metrics=[cs.Metric("right")],
    axes=GRAPH_AXES,
    columns=GRAPH_COLUMNS | {"said": int},
)
"""


def test_a_dialogue_with_a_search_in_the_second_process(workspace, server):
    (workspace.folder / "hidden.py").write_text(CODE)
    server.respond = lambda request: "Answer: 2"
    table = {"task": "hidden.py:TASK", "strategies": "explore", "sizes": 2, "graphs": "cancer"}
    results = workspace.run(manifest(server.url, tasks={"hidden": table}) | {"adjustment": None})
    asked, (searcher,) = (
        results.hidden.filter(model="m"),
        set(results.hidden.filter(model="baseline")["said"]),
    )
    assert (asked.height, asked["right"].mean(), asked["cluster_id"].n_unique()) == (24, 1, 3)
    assert searcher != os.getpid()
