"""The columns that this task adds to a trial's row. docs/discovery.md defines each."""

from causalsweep.task_api.layout import Axis
from causalsweep.tasks.graph_task import GRAPH_COLUMNS

_USUAL_EVIDENCE = {
    "evidence": "none",
    "sample_size": None,
    "dropped": 0,
    "noise": 0,
    "digits": None,
}
EVIDENCE = tuple(_USUAL_EVIDENCE)
EVIDENCE_AXES = [
    Axis(column, report="none", main=False, usual=usual)
    for column, usual in _USUAL_EVIDENCE.items()
]

PAIR_COLUMNS = {
    "source": str,
    "target": str,
    "p_edge": float,
    "p_no_edge": float,
    "is_edge": bool,
    "hinted": bool,
}

COLUMNS = {
    **GRAPH_COLUMNS,
    **dict(zip(EVIDENCE, (str, int, float, float, int), strict=True)),
    "edges": int,
    "density": float,  # true edges per unordered pair
    "edge_probability": float,  # the `density` setting that a random DAG was drawn with
    "hinted_edges": int,
    "colliders": int,  # nodes with two parents or more
    "most_neighbours": int,
    "has_truth": bool,
    "treatment": str,
    "outcome": str,
    "records_file": str,
    "tp": int,
    "fp": int,
    "fn": int,
    "tn": int,
    "ue": int,  # with `un`, includes the missing pairs, as the formulas need
    "un": int,
    "missing": int,
    "abstained": int,  # ue + un - missing
    "abstained_share": float,
    "missing_share": float,
    "coverage": float,
    "precision": float,
    "recall": float,
    "f1": float,
    "accuracy": float,
    "classical_precision": float,
    "classical_recall": float,
    "classical_f1": float,
    "skeleton_precision": float,
    "skeleton_recall": float,
    "skeleton_f1": float,
    "hinted_recall": float,
    "unhinted_precision": float,
    "unhinted_recall": float,
    "unhinted_f1": float,
    # These are null, not 0, for a trial with no answer: 0 would be their best value.
    "shd": int,
    "acyclic": bool,
    "sid": int,
    "aid": int,
    "optimism": float,
    "incoherence": float,
    "brier": float,
    "calibration_error": float,
    "fp_reversed": int,
    "fp_indirect": int,
    "fp_confounded": int,
    "fp_unrelated": int,
    # Calls that left all their pairs missing.
    "unparsed_calls": int,
    "truncated_calls": int,
    "refused_calls": int,
    "too_long_calls": int,
}
