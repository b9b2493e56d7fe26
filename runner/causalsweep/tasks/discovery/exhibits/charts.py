"""The charts that only the discovery task has."""

from collections.abc import Iterator

import polars as pl

from causalsweep.task_api.exhibits import (
    ARM,
    BARS,
    FEW_MODELS,
    IS_MODEL,
    MODELS,
    Chart,
    PlotAxis,
    with_interval,
)
from causalsweep.task_api.task_results import TaskResults
from causalsweep.tasks.discovery.columns import EVIDENCE
from causalsweep.tasks.discovery.exhibits.comparisons import SETTING
from causalsweep.tasks.discovery.exhibits.findings import best_settings
from causalsweep.tasks.graph_task import LEVEL

F1 = PlotAxis("f1", "F1")

_METRICS = ("f1", "precision", "accuracy", "recall")
_QUARTILES = {"least": 0, "q1": 0.25, "median": 0.5, "q3": 0.75, "most": 1}
_AT_BEST_QUALITY = {
    "sample_size": pl.col("sample_size").max(),
    "dropped": pl.col("dropped").min(),
    "noise": pl.col("noise").min(),
    "digits": pl.col("digits").max(),
}
_QUALITIES = (
    PlotAxis("sample_size", "Records", "category"),
    PlotAxis("dropped", "Share of records dropped", "number"),
    PlotAxis("noise", "Share of cells redrawn", "number"),
    PlotAxis("digits", "Digits shown", "number"),
)


def score_charts(task: TaskResults) -> Iterator[Chart]:
    if "hybrids" in task:
        yield _hybrids(task)
    if task["by_metadata"]["metadata"].n_unique() == 1:  # with more, every task gets this one
        yield task.score_chart(task.layout.headline, LEVEL)
    yield _boxes(task)
    yield _radar(task)
    yield _heat_map(task)
    if "by_evidence" in task:
        yield from _data_quality(task)
    yield Chart(
        task.name("thresholds"),
        "The threshold sweep",
        "The same replies, scored at each threshold. Any bands are 95% intervals.",
        "lines",
        task.of_best_strategies(
            task.rows("thresholds", "metadata", "threshold", "n", *with_interval("f1"))
        ),
        PlotAxis("threshold", "Threshold", "number"),
        F1,
        series="metadata",
        continuous=True,
        best_only=True,
    )
    if "calibration" in task:
        yield Chart(
            task.name("calibration"),
            "Calibration",
            "Pairs binned by their stated probability of an edge. A calibrated model lies on the "
            f"diagonal. Larger markers hold more pairs. {BARS}",
            "calibration",
            task.rows("calibration", "pairs", "stated", *with_interval("observed")).filter(
                IS_MODEL
            ),
            PlotAxis("stated", "Stated probability of an edge"),
            PlotAxis("observed", "Share that are true edges"),
        )


def _hybrids(task: TaskResults) -> Chart:
    scores = best_settings(task, task["hybrids"]).sort("sample_size", maintain_order=True)
    return Chart(
        task.name("hybrids"),
        "Data alone, model alone and both",
        f"For each model, the strategy, level and evidence whose hybrids score best. {BARS}",
        "lines",
        scores.select(*SETTING, "sample_size", "method", "n", *with_interval("f1")),
        _QUALITIES[0],
        F1,
        series="method",
    )


def _boxes(task: TaskResults) -> Chart:
    spread = (
        task.scan()
        .filter(IS_MODEL, pl.col("f1").is_not_null())
        .group_by(ARM)
        .agg(pl.col("f1").quantile(q, "linear").alias(name) for name, q in _QUARTILES.items())
        .collect()
    )
    return Chart(
        task.name("f1_boxes"),
        "The spread of F1",
        "Over single trials at all levels. A box spans the quartiles, its marker is the median, "
        "and its whiskers reach the lowest and the highest score. Under three trials get no box.",
        "boxes",
        task.rows("overall", "n").join(task.labelled(spread), ARM, maintain_order="left"),
        PlotAxis("median", "F1 of a trial"),
        MODELS,
    )


def _radar(task: TaskResults) -> Chart:
    scores = task.of_best_strategies(task.rows("overall", "n", *_METRICS))
    return Chart(
        task.name("radar"),
        "The four adjusted metrics",
        "From 0 at the centre to 1 at the rim, over all levels, with each model's best strategy.",
        "radar",
        scores.unpivot(_METRICS, index=[*ARM, "n"], variable_name="metric", value_name="score"),
        PlotAxis("metric", "Rings at 0.25, 0.5, 0.75 and 1", "category"),
        PlotAxis("score"),
        series="model" if scores.height <= FEW_MODELS else "strategy",
        best_only=True,
    )


def _heat_map(task: TaskResults) -> Chart:
    grid = task.of_best_strategies(task.rows("grid", "alpha", "beta", "n", "f1"))
    pooled = grid.group_by(*ARM, "alpha", "beta", maintain_order=True).agg(
        pl.col("n").sum(), f1=((pl.col("f1") * pl.col("n")).sum() / pl.col("n").sum()).round(10)
    )
    return Chart(
        task.name("heat_map"),
        "F1 over α and β",
        "Over all levels. An even colour means that few pairs were left uncertain, or that no "
        "edge was found.",
        "heat_map",
        pooled,
        PlotAxis("alpha", "α, the cost of doubting a non-edge"),
        PlotAxis("beta", "β, the cost of doubting an edge"),
        series="f1",
        best_only=True,
    )


def _data_quality(task: TaskResults) -> Iterator[Chart]:
    scores = task.rows("by_evidence", *EVIDENCE, "n", *with_interval("f1")).filter(IS_MODEL)

    def at_best(but: str = "") -> pl.DataFrame:
        return scores.filter(
            pl.col(name).eq_missing(best.over("evidence"))
            for name, best in _AT_BEST_QUALITY.items()
            if name != but
        )

    if scores["evidence"].n_unique() > 1:
        yield Chart(
            task.name("f1_by_evidence"),
            "F1 by the kind of data shown",
            f"With the most and cleanest records of the run. {BARS}",
            "points",
            at_best(),
            PlotAxis("evidence", "Evidence", "category"),
            F1,
        )
    for axis in _QUALITIES:
        varied = at_best(axis.column).filter(pl.col(axis.column).n_unique().over("evidence") > 1)
        yield Chart(
            task.name(f"f1_by_{axis.column}"),
            f"F1 by data quality: {axis.label.lower()}",
            f"For each kind of evidence, with the data otherwise at its best. {BARS}",
            "lines",
            task.of_best_strategies(varied).sort(axis.column, maintain_order=True),
            axis,
            F1,
            series="evidence",
            best_only=True,
        )
