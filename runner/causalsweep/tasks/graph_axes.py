"""The axes that tasks on graphs share."""

from causalsweep.task_api.layout import Axis

GRAPH = Axis("graph", report="none", usual="random")
SIZE = Axis("size", "graph size", across="{} nodes")
LEVEL = Axis("metadata", "metadata level", paired=True, ordered=True)
ENCODING = Axis("encoding", main=False, paired=True, usual="json")
EDGE_PROBABILITY = Axis("edge_probability", role="case", report="table", main=False)

GRAPH_AXES = (GRAPH, SIZE, LEVEL)
GRAPH_COLUMNS = {"graph": str, "size": int, "metadata": str, "cluster_id": str}
