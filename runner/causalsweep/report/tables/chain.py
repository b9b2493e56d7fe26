"""How often each step of a chain is right, for any task that declares `steps`."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from causalsweep.core.text import capitalised
from causalsweep.stats.scores import estimate
from causalsweep.task_api.exhibits import (
    ARM,
    BARS,
    BRACKETS,
    Chart,
    PlotAxis,
    Table,
    by_axis,
    stacked,
    with_interval,
)
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.task_results import TaskResults

_NOTE = (
    "How often each part is right, among the trials that reached it. First error is the share of "
    "those trials in which it is the first that is wrong."
)
_GIVEN_INPUT = (
    " A part is also judged against what follows from the model's own earlier steps, so a gap "
    "between the two is error carried forward."
)


def chain_exhibits(task: TaskResults) -> Iterator[Table | Chart]:
    layout = task.layout
    if not layout.steps:
        return
    is_chain = pl.any_horizontal(pl.col(list(layout.steps.values())).is_not_null())
    if not task.scored().select(is_chain.any()).collect().item():
        return
    scores = {step: _scores(layout, step) for step in layout.steps}
    chains = task.plus(*(column for own in scores.values() for column in own.values()))
    chains, title = chains.filter(is_chain), "the chain, step by step"
    has_input = any("vs_input" in own for own in scores.values())
    note = _NOTE + _GIVEN_INPUT * has_input
    yield task.table("chain", title, _parts(chains, scores, ARM), f"{note} {BRACKETS}")
    if axis := layout.across:
        frame, suffix = _parts(chains, scores, [*ARM, axis.column]), f"chain_{by_axis(axis)}"
        yield task.table(suffix, f"{title} and by {axis.name}", frame, f"{note} {BRACKETS}")
    sides = {"vs_truth": ", against the truth", "vs_input": ", given its input"}
    lines = [
        task.rows("chain", "part", "n", *with_interval(column))
        .rename(dict(zip(with_interval(column), with_interval("right"), strict=True)))
        .with_columns(judged=pl.col("strategy").cast(str) + words)
        for column, words in sides.items()
        if column in task["chain"]
    ]
    yield Chart(
        task.name("chain"),
        capitalised(title),
        f"How often each part is right.{_GIVEN_INPUT * has_input} {BARS}",
        "lines",
        pl.concat(lines).cast({"part": pl.Enum(list(scores))}).sort("part", maintain_order=True),
        PlotAxis("part", "Part of the chain", "category"),
        PlotAxis("right", "Share right"),
        series="judged" if has_input else "strategy",
    )


def _scores(layout: Layout, step: str) -> dict[str, str]:
    """The columns that judge a step. If steps have a metric, the last one's is the answer's."""
    first, last = next(iter(layout.steps)), list(layout.steps)[-1]
    metrics = [name for name in layout.scores if f"{first}_{name}" in layout.columns]
    named = {"vs_truth": layout.steps[step], "vs_input": f"{step}_vs_input"}
    named |= {name: name if step == last else f"{step}_{name}" for name in metrics}
    return {name: column for name, column in named.items() if column in layout.columns}


def _parts(
    chains: pl.DataFrame, scores: Mapping[str, Mapping[str, str]], by: Sequence[str]
) -> pl.DataFrame:
    frames, right_so_far = {}, pl.lit(True)
    for step, columns in scores.items():
        right = pl.col(columns["vs_truth"])
        if (asked := chains.filter(right.is_not_null())).height:
            named = [pl.col(column).alias(name) for name, column in columns.items()]
            first = (~right & right_so_far).alias("first_error_share")
            frames[step] = estimate(asked, by, named, shares=[first])
        right_so_far &= right.fill_null(True)
    return stacked(frames, "part", by)
