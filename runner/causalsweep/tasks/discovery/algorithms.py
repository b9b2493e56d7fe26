"""PC and GES from causal-learn, and the graphs that they give."""

import hashlib
import warnings
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson

from causalsweep.core.errors import InputError
from causalsweep.core.files import replacing
from causalsweep.graphs.algorithms.dag import Edge, reach
from causalsweep.tasks.discovery.evidence import Records, from_csv, whole_records
from causalsweep.tasks.discovery.scoring import Decision
from causalsweep.tasks.discovery.settings import Algorithm

Arrows = frozenset[Edge]
"""A partly directed graph. An edge with no direction is in it both ways round."""

SIGNIFICANCE = 0.05
MAX_VARIABLES: dict[Algorithm, int] = {"pc": 40, "ges": 20}
MAX_RECORDS = 20_000
MIN_RECORDS = 10


def check_can_run(algorithm: Algorithm, variables: int, records: int, own: Records | None) -> None:
    check_installed()
    name = algorithm.upper()
    if variables > MAX_VARIABLES[algorithm]:
        raise InputError(
            f"{name} is limited to {MAX_VARIABLES[algorithm]} variables, since it is too slow "
            f"on more, and this graph has {variables}. Use fewer (a network has `cut_to`), or "
            f'remove "{algorithm}" from `baselines`.'
        )
    if not MIN_RECORDS <= records <= MAX_RECORDS:
        raise InputError(
            f"{name} is limited to between {MIN_RECORDS} and {MAX_RECORDS:,} records, and would "
            f"get {records:,}. Set `sample_size` within those limits."
        )
    if own and (whole := whole_records(own)) < MIN_RECORDS:
        raise InputError(
            f"{name} uses only records with no unknown value, and the data file has {whole}. "
            "Leave out the variables that are most often unknown."
        )


def is_installed() -> bool:
    return find_spec("causallearn") is not None


def check_installed() -> None:
    if not is_installed():
        raise InputError(
            "PC and GES need causal-learn. Remove `baselines`, or in the project's folder: "
            'pip install ".[baselines]"'
        )


def learn(algorithm: Algorithm, records: Records) -> Arrows | None:
    """The algorithm's graph, or None if the records allow none."""
    from causalsweep.tasks.discovery.dependence import as_matrix

    check_installed()  # a cluster's worker may lack it
    nodes, data, is_continuous = as_matrix(records)
    if len(data) < MIN_RECORDS:
        return None
    if len(nodes) < 2:  # the others are constant, and GES fails on one column
        return frozenset()
    with warnings.catch_warnings(action="ignore"):
        try:
            ends = _search(algorithm, data, is_continuous)
        except ValueError:  # as when one column is the sum of others
            return None
    return frozenset(
        (source, target)
        for i, source in enumerate(nodes)
        for j, target in enumerate(nodes)
        if ends[i, j] == -1 or ends[i, j] == ends[j, i] == 1
    )


class Searches:
    """What PC and GES find in a run's records. A search can take minutes, so it is kept."""

    def __init__(self, folder: Path, baselines: Any) -> None:
        names: list[Any] = [baselines] if isinstance(baselines, str) else baselines
        self.algorithms: list[Algorithm] = [name.lower() for name in names]
        self._folder = folder
        self._found: dict[str, list[Edge] | None] = {}
        with suppress(OSError, ValueError):
            self._found = orjson.loads((folder / ".searches.json").read_bytes())

    def records(self, file: str, nodes: Collection[str]) -> Records:
        return from_csv((self._folder / file).read_bytes().decode(), nodes)

    @lru_cache(maxsize=4)  # noqa: B019 (the trials of one file come in a row)
    def learn(self, algorithm: Algorithm, file: str, nodes: frozenset[str]) -> Arrows | None:
        """None if the algorithm finds no graph, or is not installed on this machine."""
        key = f"{algorithm} {hashlib.sha256((self._folder / file).read_bytes()).hexdigest()}"
        if key not in self._found and is_installed():
            arrows = learn(algorithm, self.records(file, nodes))
            self._found[key] = None if arrows is None else sorted(arrows)
            with replacing(self._folder / ".searches.json") as scratch:
                scratch.write_bytes(orjson.dumps(self._found))
        found = self._found.get(key)
        return None if found is None else frozenset((source, target) for source, target in found)


def decision_on(pair: Edge, arrows: Arrows) -> Decision:
    if pair not in arrows:
        return "no_edge"
    return "uncertain" if pair[::-1] in arrows else "edge"


def as_answer(decisions: Iterable[Decision]) -> dict[str, Any]:
    """Probabilities that give these decisions at any threshold below 1."""
    chances = [{"edge": 1.0, "no_edge": 0.0}.get(decision, 0.5) for decision in decisions]
    return {"p_edge": chances, "p_no_edge": [1 - chance for chance in chances], "lost_calls": {}}


def oriented(arrows: Arrows, believed: Collection[Edge]) -> Arrows:
    """Each undirected edge gets a direction if that, and not its reverse, is a `believed` edge."""
    return arrows - {(b, a) for a, b in believed if (a, b) in arrows and (b, a) not in believed}


def informed(arrows: Arrows, believed: Collection[Edge], rejected: Collection[Edge]) -> Arrows:
    """The graph's adjacencies under background knowledge. True knowledge never makes it worse.

    The search itself gets none: causal-learn would give a forbidden pair an empty separating set,
    and so find false colliders. Nor is a direction propagated, since the tests can be wrong.
    """
    allowed = {pair for a, b in arrows for pair in ((a, b), (b, a)) if pair not in rejected}
    kept = {(a, b) for a, b in allowed if (a, b) in arrows or (b, a) not in allowed}
    return oriented(frozenset(kept | allowed.intersection(believed)), believed)


def acyclic(nodes: Sequence[str], edges: Iterable[Edge]) -> list[Edge]:
    """The edges in their order, less each that would close a cycle with those kept before it."""
    index = {name: node for node, name in enumerate(nodes)}
    children, kept = [0] * len(nodes), []
    for source, target in edges:
        if not reach(children, 1 << index[target]) >> index[source] & 1:
            children[index[source]] |= 1 << index[target]
            kept.append((source, target))
    return kept


def _search(algorithm: Algorithm, data: Any, is_continuous: bool) -> Any:
    """`ends[i, j]` is the mark at i on its edge with j: -1 a tail, 1 a head."""
    import numpy as np
    from causallearn.search.ConstraintBased.PC import pc
    from causallearn.search.ScoreBased.GES import ges

    if algorithm == "pc":
        test = "fisherz" if is_continuous else "chisq"
        return pc(data, SIGNIFICANCE, test, show_progress=False).G.graph
    if is_continuous or data.shape[1] > 2:
        return ges(data, "local_score_BIC" if is_continuous else "local_score_BDeu")["G"].graph
    # On two variables BDeu's prior on structures is log(0). A constant third makes it uniform.
    return -abs(_search(algorithm, np.column_stack([data, np.zeros(len(data))]), False))
