"""A query as a prompt shows it: its names, their order and the words on its variables."""

import re
from dataclasses import dataclass, replace
from random import Random

from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.dag import Edge, some
from causalsweep.graphs.metadata.levels import show
from causalsweep.graphs.network import Network
from causalsweep.graphs.sources import RANDOM, Source
from causalsweep.manifest.base import Level

_CODE = re.compile(r"\b(?:X|V+)\d+\b")


@dataclass(frozen=True, slots=True)
class ShownQuery:
    query: Query
    """Under the shown names, with the node numbers of the real query."""
    nodes: tuple[str, ...]
    edges: tuple[Edge, ...]
    variables: str
    """What the metadata level says about the nodes."""


def show_query(
    real: Query,
    source: Source | None,
    level: Level,
    *,
    seed: str,
    hint_share: float,
    shuffle: int = 0,
) -> ShownQuery:
    """The query at one level. `source` is None for a random DAG. Shuffle 0 is the order drawn."""
    dag = real.dag
    names, words = {name: name for name in dag.names}, ""
    if source or level != "L1":
        latent = tuple(dag.named(real.latent))
        graph = source or Network(RANDOM, dag.names, tuple(dag.edges()), latent=latent)
        shown = show(graph, level, seed=seed, hint_share=hint_share)
        names = dict(shown.names) if source or level == "L0" else names
        # The graph already names every node, so a bare list of them is left out.
        words = "" if shown.text.count("\n") == len(names) else shown.text
    rng = Random(f"{seed}/shuffle/{shuffle}") if shuffle else None
    nodes = list(names.values())
    # Only codes trade places. A real name says something, so moving it would matter.
    if rng and (source is None or level == "L0"):
        traded = dict(zip(nodes, some(rng, nodes), strict=True))
        names = {name: traded[code] for name, code in names.items()}
        words = _CODE.sub(lambda code: traded.get(code[0], code[0]), words)

    dag = replace(real.dag, names=tuple(names[name] for name in real.dag.names))
    # By the order in which their ends are shown, which is not the order of any file.
    place = {name: position for position, name in enumerate(nodes)}
    edges = sorted(dag.edges(), key=lambda edge: (place[edge[0]], place[edge[1]]))
    if rng:
        nodes, edges = some(rng, nodes), some(rng, edges)
    return ShownQuery(replace(real, dag=dag), tuple(nodes), tuple(edges), words)
