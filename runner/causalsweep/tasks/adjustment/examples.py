"""Worked examples, drawn on graphs of their own and solved as any case is."""

from dataclasses import replace
from itertools import islice

from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.encodings import Encoding
from causalsweep.task_api.layout import Row
from causalsweep.task_api.task import Context
from causalsweep.tasks.adjustment.case import AdjustmentCase
from causalsweep.tasks.adjustment.sampling import RandomGraphs, Stratum
from causalsweep.tasks.adjustment.scoring import spelt_path
from causalsweep.tasks.adjustment.settings import AdjustmentSettings
from causalsweep.tasks.adjustment.strategies import LABELS, true_part
from causalsweep.tasks.adjustment.twins import draw_twins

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


def worked_examples(
    settings: AdjustmentSettings, encoding: Encoding, context: Context
) -> tuple[Row, ...]:
    """The variables of each example in `adjustment/examples`."""
    solved = []
    for query in _queries(settings, f"{context.seed}/adjustment/examples"):
        query = replace(query, dag=replace(query.dag, names=_NAMES))
        graph = _NAMES, tuple(query.dag.edges()), query, "", encoding
        case = AdjustmentCase(
            *graph, templates=context.templates, truth=settings.truth, real_names=_NAMES
        )
        path = query.open_path(query.dag.ancestors(query.ends) & query.allowed())
        solved.append(
            {
                "description": case.description,
                "sets": {part: sorted(true_part(case, part)) for part in LABELS},
                "open_path": path and spelt_path(query, path),
                "answer": case.true_answer,
            }
        )
    return tuple(solved)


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
