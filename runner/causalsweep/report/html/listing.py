"""Trials as the page lists, filters and shows them, cut to size, and a report's sample of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

import orjson
import polars as pl

from causalsweep.core.text import printable
from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.graphs.algorithms.layering import NODE_HEIGHT, NODE_WIDTH, layered
from causalsweep.report.exported import Export, layouts_of
from causalsweep.report.tables.build import main_columns, scan_task, with_stopping
from causalsweep.report.tables.table import heading, words_of
from causalsweep.report.trials import NOT_STORED, TrialReader, TrialView
from causalsweep.stats.scores import on_shared_cases
from causalsweep.task_api.case import Drawing
from causalsweep.task_api.exhibits import IS_MODEL
from causalsweep.task_api.layout import Axis, Layout
from causalsweep.task_api.task_results import is_scored

Json = dict[str, Any]

MOST_PER_NAME = 200

_MOST_LINES = 100
_MOST_PER_LINE = 1500

Listing = Mapping[Layout, pl.DataFrame]

COMMON_FILTERS = ("model", "strategy", "correctness", "status")
COUNTED = ("scored", "shared")
"""Which trials a table's `n` may count."""

_NO_VALUE = "(none)"
_MOST_CHOICES = 300

Share = Callable[[str], str | int]
"""Gives a long text, or its position in a list of them."""

MOST_TRIALS = 2000


def encoded(content: Any) -> bytes:
    """Without a `<`, no text can end the script element that holds it."""
    return orjson.dumps(content).replace(b"<", rb"\u003c")


def clipped(text: str, most: int = MOST_PER_NAME) -> str:
    """A long text loses its middle: a reply's answer is at its end."""
    if len(text) > most:
        half = most // 2
        text = f"{text[:half]} [… {len(text) - 2 * half:,} characters left out …] {text[-half:]}"
    return printable(text.replace("\r\n", "\n"))


def lines(given: Iterable[str]) -> list[str]:
    every = list(given)
    shown = [clipped(line, _MOST_PER_LINE) for line in every[:_MOST_LINES]]
    return shown + [f"… and {len(every) - len(shown):,} more."] * (len(every) > len(shown))


def _axes(layout: Layout) -> list[Axis]:
    """A user's axis may have the name of a common filter, which then comes first."""
    return [axis for axis in layout.axes if axis.column not in (*COMMON_FILTERS, *COUNTED)]


def listing_of(export: Export) -> Listing:
    return {layout: _listed(export, layout) for layout in layouts_of(export)}


def _listed(export: Export, layout: Layout) -> pl.DataFrame:
    """`shared` marks the trials that a partial run's arms are ranked on."""
    rows, is_shared = scan_task(export, layout).filter(IS_MODEL), pl.lit(True)
    if not export.complete:
        every = with_stopping(main_columns(export, layout).collect(), layout, [export])
        kept = on_shared_cases(layout, every).drop_nulls(layout.headline.column)
        is_shared = pl.col("trial").is_in(kept["trial"].implode())
    named = layout.verdicts or {"correct": layout.headline.column}
    verdicts = [
        pl.when(pl.col(column).cast(pl.Float64) == best).then(pl.lit(word))
        for word, column in named.items()
        if (best := layout.metric(column).best) is not None
    ]
    correctness = pl.coalesce(
        pl.when((pl.col("status") == "failed") | ~is_scored(layout)).then(pl.lit("unscored")),
        *verdicts,
        pl.lit("wrong" if verdicts else "scored"),
    )
    score = pl.when(is_scored(layout)).then(pl.col(layout.headline.column).cast(pl.Float64))
    return rows.select(
        pl.col("trial", "model", "strategy", "status", "case", "case_id", "repeat", "error"),
        *(axis.column for axis in _axes(layout)),
        correctness=correctness,
        score=score,
        scored=score.is_not_null(),
        shared=score.is_not_null() & is_shared,
    ).collect()


def as_labels(values: pl.Series) -> pl.Series:
    """Values as an address has them, the same from a table's row as from a trial's."""
    rounded = values.round_sig_figs(10) if values.dtype.is_float() else values
    return rounded.cast(pl.String).fill_null(_NO_VALUE)


def filter_columns(layout: Layout) -> list[str]:
    return [*COMMON_FILTERS, *(axis.column for axis in _axes(layout)), "case", "case_id", *COUNTED]


def filters(listing: Listing) -> Json:
    """By task, each filter with its choices. An axis that has one value is no filter."""
    found = {}
    for layout, trials in listing.items():
        titles = dict(zip(COMMON_FILTERS, COMMON_FILTERS, strict=True))
        titles |= {axis.column: axis.name for axis in _axes(layout)}
        choices = {name: trials[name].unique().sort().head(_MOST_CHOICES) for name in titles}
        found[layout.name] = [
            {"column": name, "title": titles[name], "values": as_labels(values).to_list()}
            for name, values in choices.items()
            if len(values) > 1 or name in COMMON_FILTERS
        ]
    return found


def matching(listing: Listing, wanted: Mapping[str, str], order: str) -> pl.Series:
    """The trials' numbers: rising or, if `order` says so, the `worst` or the `best` first."""
    parts = [pl.DataFrame(schema={"trial": pl.Int64, "rank": pl.Float64})]
    labels = {name: value for name, value in wanted.items() if name != "task"}
    for layout, trials in listing.items():
        is_wanted = wanted.get("task", layout.name) == layout.name
        if is_wanted and {*labels} <= {*filter_columns(layout)}:
            masks = [as_labels(trials[name]) == value for name, value in labels.items()]
            scores = trials.select("trial", rank=pl.col("score") * layout.headline.sign)
            parts.append(scores.filter(*masks) if masks else scores)
    found = pl.concat(parts).sort("trial")
    if order in ("worst", "best"):
        found = found.sort("rank", descending=order == "best", nulls_last=True, maintain_order=True)
    return found["trial"]


def entries(listing: Listing, numbers: Sequence[int]) -> list[Json]:
    """Trials as the list shows them. `rank` runs from the worst score to the best."""
    found = {}
    for layout, every in listing.items():
        metric, trials = layout.headline, every.filter(pl.col("trial").is_in(numbers))
        varied = [column for column in layout.conditions if every[column].n_unique() > 1]
        shown = [axis for axis in _axes(layout) if axis.main or axis.column in varied]
        labels = pl.DataFrame([as_labels(trials[name]) for name in filter_columns(layout)])
        rows = trials.select("trial", "score", "repeat").rows()
        for (number, score, repeat), own in zip(rows, labels.to_dicts(), strict=True):
            about = [f"{a.name} {own[a.column]}" for a in shown if own[a.column] != _NO_VALUE]
            about += [f"case {own['case']}", *[f"repeat {repeat}"] * bool(repeat)]
            found[number] = {
                "trial": number,
                "labels": {"task": layout.name, **own},
                "about": clipped(" · ".join(about)),
                "score": "" if score is None else f"{metric.name} {metric.shown(score)}",
                "rank": None if score is None else score * metric.sign,
            }
    return [found[number] for number in numbers if number in found]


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
    counts = kinds.drop("drawn", "first").to_dicts()
    content: Json = {"seed": str(seed), "groups": counts, "trials": [], "shared": []}
    places: dict[str, int] = {}
    room -= len(encoded(content))

    def place(text: str) -> int:
        return places.setdefault(text, len(places))

    for entry in entries(listing, in_turn(kinds)):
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
