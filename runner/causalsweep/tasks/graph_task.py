"""What the tasks on graphs declare alike."""

from dataclasses import dataclass

from causalsweep.task_api.case import CaseT
from causalsweep.task_api.layout import Axis
from causalsweep.task_api.task import SettingsT, Task

GRAPH = Axis("graph", report="none", usual="random")
SIZE = Axis("size", "graph size", across="{} nodes")
LEVEL = Axis("metadata", "metadata level", paired=True, ordered=True)
ENCODING = Axis("encoding", main=False, paired=True, usual="json")
EDGE_PROBABILITY = Axis("edge_probability", role="case", report="table", main=False)

GRAPH_AXES = (GRAPH, SIZE, LEVEL)
GRAPH_COLUMNS = {"graph": str, "size": int, "metadata": str, "cluster_id": str}


@dataclass(frozen=True, kw_only=True, eq=False)
class GraphTask(Task[CaseT, SettingsT]):
    """A task whose cases are `GraphCase`s."""

    cluster: str = "cluster_id"
    more_cases: str = "Raise `cases`, or use larger graphs"
    scores_unanswered: bool = True
