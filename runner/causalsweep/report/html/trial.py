"""One trial as the page shows it, cut to a given size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import orjson

from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.graphs.algorithms.layering import NODE_HEIGHT, NODE_WIDTH, layered
from causalsweep.report.html.clipping import Json, clipped
from causalsweep.report.tables.table import heading, words_of
from causalsweep.report.trials import NOT_STORED, TrialReader, TrialView
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.view import Drawing

Share = Callable[[str], str | int]
"""Gives a long text, or its position in a list of them."""


@dataclass(frozen=True)
class TextLimits:
    calls: int
    per_text: int
    per_trial: int


MAILED = TextLimits(calls=40, per_text=40_000, per_trial=120_000)
SERVED = TextLimits(calls=500, per_text=1_000_000, per_trial=8_000_000)

_MOST_PER_SENTENCE = 4000
_MOST_SENTENCES = 40
_CLAIMED = ("false", "uncertain")


def trial_json(trials: TrialReader, number: int, limits: TextLimits, share: Share = str) -> Json:
    view = trials.get(number, max_exchanges=limits.calls)
    sentences = view.explanation[:_MOST_SENTENCES]
    calls = list(_calls(view, limits, share))
    return {
        "facts": list(_facts(view, trials.layouts[view.task])),
        "why": [clipped(str(sentence), _MOST_PER_SENTENCE) for sentence in sentences],
        "error": clipped(view.outcome.error or "", _MOST_PER_SENTENCE),
        "drawing": _drawing(view.drawing, share) if view.drawing else None,
        "calls": calls,
        "missing": any(call.reply == NOT_STORED for call in view.exchanges),
        "call_count": view.calls,
        "cut": len(calls) < view.calls or any(call["cut"] for call in calls),
    }


def _facts(view: TrialView, layout: Layout) -> Iterator[tuple[str, str]]:
    """Each column's name and value, unless it has none or the usual one."""
    usual = {axis.column: axis.usual for axis in layout.axes} | {"repeat": 0, "reasks": 0}
    others = [axis.column for axis in layout.axes if not axis.main]
    for column in (*layout.scores, "agreement", "reasks", "repeat", *others):
        if (value := view.row.get(column)) not in (None, usual.get(column)):
            if isinstance(value, bool):
                value = "yes" if value else "no"
            elif column in layout.scores:
                value = layout.metric(column).shown(value)
            elif isinstance(value, float):
                value = f"{value:.3g}"
            yield heading(column, words_of([layout])), clipped(str(value))


def _calls(view: TrialView, limits: TextLimits, share: Share) -> Iterator[Json]:
    every = [
        [
            *(("sent", part.title, part.text) for part in call.before),
            ("sent", call.title, call.prompt),
            *([("reasoning", "Reasoning", call.reasoning)] if call.reasoning else []),
            ("reply", "Reply" if call.reply else "Reply (none)", call.reply or ""),
        ]
        for call in view.exchanges
    ]
    lengths = [len(text) for parts in every for *_, text in parts]
    caps = (limits.per_text >> halvings for halvings in count())
    most = next(cap for cap in caps if sum(min(cap, n) for n in lengths) <= limits.per_trial)
    for call, parts in zip(view.exchanges, every, strict=True):
        yield {
            "step": clipped(call.step),
            "sample": call.sample,
            "finish": call.finish,
            "cut": any(len(text) > most for *_, text in parts),
            "parts": [(kind, title, share(clipped(text, most))) for kind, title, text in parts],
        }


def _drawing(drawing: Drawing, share: Share) -> Json:
    """Only true edges shape the layers, so that every trial of a case is drawn alike."""
    nodes = tuple(dict.fromkeys(drawing.nodes))
    place = {node: i for i, node in enumerate(nodes)}
    true = tuple(sorted((a, b) for a, b, mark in drawing.edges if mark not in _CLAIMED))
    return {
        "layers": share(_layers(nodes, true)),
        "marks": [drawing.marks.get(node, ()) for node in nodes],
        "edges": [(place[source], place[target], mark) for source, target, mark in drawing.edges],
    }


@lru_cache(maxsize=512)
def _layers(nodes: tuple[str, ...], edges: tuple[Edge, ...]) -> str:
    """As JSON, with nodes named by their position."""
    found, place = layered(nodes, edges), {node: i for i, node in enumerate(nodes)}
    content = {
        "nodes": [(clipped(str(node)), *found.places[node]) for node in nodes],
        "routes": {f"{place[a]} {place[b]}": route for (a, b), route in found.routes.items()},
        "size": (found.width, found.layers),
        "box": (NODE_WIDTH, NODE_HEIGHT),
    }
    return orjson.dumps(content).decode()
