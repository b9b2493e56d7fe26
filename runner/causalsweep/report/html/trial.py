"""Trials as the page shows them, cut to size, and the sample of them that a report holds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import orjson
import polars as pl

from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.graphs.algorithms.layering import NODE_HEIGHT, NODE_WIDTH, layered
from causalsweep.report.html.clipping import Json, clipped, encoded
from causalsweep.report.html.listing import COMMON_FILTERS, Listing, entries
from causalsweep.report.tables.table import heading, words_of
from causalsweep.report.trials import NOT_STORED, TrialReader, TrialView
from causalsweep.task_api.case import Drawing
from causalsweep.task_api.layout import Layout

Share = Callable[[str], str | int]
"""Gives a long text, or its position in a list of them."""

MOST_TRIALS = 2000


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


def sample_json(listing: Listing, trials: TrialReader, seed: int, room: int) -> bytes:
    """Texts and graphs are listed once and named by their position, since trials share them."""
    kinds = groups(listing, seed)
    drawn = in_turn(kinds)
    counts = kinds.drop("drawn", "first").to_dicts()
    content: Json = {"seed": str(seed), "groups": counts, "trials": [], "shared": []}
    places: dict[str, int] = {}
    room -= len(encoded(content))

    def place(text: str) -> int:
        return places.setdefault(text, len(places))

    for entry in entries(listing, drawn):
        trial = entry | trial_json(trials, entry["trial"], MAILED, place)
        added = list(places)[len(content["shared"]) :]
        room -= len(encoded([trial, *added]))
        if room < 0:
            break
        content["trials"].append(trial)
        content["shared"] += added
    content["trials"].sort(key=lambda trial: trial["trial"])
    return encoded(content)


def groups(listing: Listing, seed: int) -> pl.DataFrame:
    """Each combination of the common filters, its `count` of trials, and those `drawn` from it.

    They are drawn by case, so that groups tend to share their cases and can be set side by side.
    """
    order = pl.col("case_id").hash(seed % 2**64)
    return pl.concat(
        trials.group_by(COMMON_FILTERS)
        .agg(
            count=pl.len(),
            first=pl.col("trial").min(),
            drawn=pl.col("trial").sort_by(order, "trial").head(MOST_TRIALS),
        )
        .with_columns(task=pl.lit(layout.name))
        for layout, trials in listing.items()
    ).sort("first")


def in_turn(groups: pl.DataFrame) -> list[int]:
    """One trial from each group in turn, so that a rare kind of trial is never lost."""
    drawn = groups.select("first", "drawn").explode("drawn")
    turns = drawn.sort(pl.int_range(pl.len()).over("first"), pl.col("drawn").hash())
    return turns["drawn"].head(MOST_TRIALS).to_list()
