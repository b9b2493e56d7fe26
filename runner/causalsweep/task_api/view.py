"""A task's view of one trial, which `show` and the report present."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from causalsweep.task_api.case import Outcome

NodeMark = Literal["treatment", "outcome", "latent", "found", "false", "missed"]
EdgeMark = Literal["", "found", "false", "missed", "uncertain"]

MOST_NODES_DRAWN = 80

_ENDINGS = {
    "unparsed": "No answer could be read from the reply",
    "truncated": "The reply was cut off at the token cap",
    "refused": "The model refused to answer",
    "too_long": "The prompt was too long for the model's context",
    "failed": "The trial failed",
}


@dataclass(frozen=True)
class Drawing:
    """A graph with marks. An edge marked `false` was claimed, and is not in the true graph.

    One marked `uncertain` was neither claimed nor ruled out, and is not known to be true.
    """

    nodes: Sequence[str]
    edges: Sequence[tuple[str, str, EdgeMark]]
    marks: Mapping[str, Sequence[NodeMark]] = field(default_factory=dict)


def compared(said: bool, is_true: bool) -> Literal["", "found", "false", "missed"]:
    """The mark of a node or an edge, by whether the model gave it and whether it is right."""
    if said:
        return "found" if is_true else "false"
    return "missed" if is_true else ""


def why_unanswered(outcome: Outcome) -> str:
    """Why a trial has no answer, as a sentence without its full stop."""
    return _ENDINGS[outcome.status] + (f" at step `{outcome.step}`" if outcome.step else "")
