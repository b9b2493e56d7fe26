"""The charts that only the discovery task has: its graphs, and the paper's views of F1."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from causalsweep.task_api.case import MOST_NODES_DRAWN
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
from causalsweep.task_api.layout import BASELINE
from causalsweep.task_api.task_results import TaskResults
from causalsweep.tasks.discovery.exhibits.comparisons import best_settings
from causalsweep.tasks.discovery.exhibits.consensus import COLUMNS, OPINIONS, PAIR, decision, roles
from causalsweep.tasks.discovery.measures import EVIDENCE

_F1, _SCORES = PlotAxis("f1", "F1"), ("n", *with_interval("f1"))
_METRICS = ("f1", "precision", "accuracy", "recall")
_QUARTILES = {"median_low": 0, "q1": 0.25, "median": 0.5, "q3": 0.75, "median_high": 1}
_QUALITIES = {  # each with the sign of better data
    PlotAxis("sample_size", "Records", "category"): 1,
    PlotAxis("dropped", "Share of records dropped", "number"): -1,
    PlotAxis("noise", "Share of cells redrawn", "number"): -1,
    PlotAxis("digits", "Digits shown", "number"): 1,
}
_EASIEST_SIZE = 8


def _graphs(name: str, title: str, caption: str, pairs: pl.DataFrame, footer: str) -> Chart:
    ends = PlotAxis("source", footer, "category"), PlotAxis("target", scale="category")
    return Chart(name, title, caption, "graphs", pairs, *ends, leading=True)


def opinion_charts(task: TaskResults) -> Iterator[Chart]:
    graphs = task["consensus"].partition_by("graph") if "consensus" in task else []
    mark = pl.when(pl.col("decision") != "no_edge").then("decision")
    for number, pairs in enumerate(graphs, 1):
        if pairs["source"].n_unique() > MOST_NODES_DRAWN:
            continue
        graph, ending = pairs["graph"][0], f"_{number}" * (number > 1)
        asked = task.scan().filter(graph=graph).select("treatment", "outcome").head(1).collect()
        models = task["model_graphs"].filter(graph=graph).partition_by("model")
        for name, title, panels in (
            ("consensus_graph", "The consensus graph", [pairs.with_columns(model=pl.lit(graph))]),
            ("model_graphs", "Each model's graph", models if models[1:] else []),
        ):
            marked = (
                own.select("model", *COLUMNS, mark=mark, role=roles(own, *asked.row(0)))
                for own in panels
            )
            if panels:
                name, title = task.name(name + ending), f"{title} of {graph}"
                yield _graphs(name, title, "Causes are above effects.", pl.concat(marked), OPINIONS)


def against_truth(task: TaskResults) -> Iterator[Chart]:
    """One case for all models: the one answered by the most, named, and easy to read."""
    case = [*task.layout.cell, "case"]
    answered = task.scan().filter(IS_MODEL, pl.col("size") <= MOST_NODES_DRAWN, status="ok")
    answered = answered.drop_nulls("f1").sort("case", "trial").head(100_000)
    trials = task.labelled(answered.select("trial", *ARM, *case, "f1").collect())
    trials = task.of_best_strategies(trials).unique(["model", *case], keep="first")
    chosen = trials.sort(
        -pl.len().over(case).cast(pl.Int64),
        pl.col("graph") == "random",
        (pl.col("size") - _EASIEST_SIZE).abs(),
        -pl.col("trial").min().over(task.layout.cell),
        "trial",
    ).head(1)
    trials = trials.join(chosen, case, "semi", nulls_equal=True)
    results = {trial: f"F1 {f1:.2f}" for trial, f1 in trials.select("trial", "f1").rows()}
    said = decision(task.settings["threshold"]).fill_null("uncertain")
    on_edge = said.replace({"edge": "found", "no_edge": "missed", "uncertain": "doubted"})
    elsewhere = said.replace({"edge": "false", "no_edge": None})
    pairs = task.scan("pairs").filter(pl.col("trial").is_in(list(results))).sort("trial", *PAIR)
    pairs = pairs.select("trial", *ARM, *PAIR, "is_edge", "p_edge", "p_no_edge").with_columns(
        decision=said,
        mark=pl.when("is_edge").then(on_edge).otherwise(elsewhere),
        result=pl.col("trial").replace_strict(results, return_dtype=pl.String),
    )
    for row in chosen.to_dicts():
        where = "{graph}, {size} nodes, level {metadata}, case {case}".format_map(row)
        caption = f"One case, chosen without regard to its scores: {where}."
        title, footer = "The predicted graph against the true one", "An uncertain pair lowers F1."
        chart = _graphs(task.name("graph"), title, caption, pairs.collect(), footer)
        yield replace(chart, best_only=True, leading=len(results) <= FEW_MODELS)


def score_charts(task: TaskResults) -> Iterator[Chart]:
    def f1_by(name: str, rows: pl.DataFrame, x: PlotAxis, series: str) -> Chart:
        title, rows = f"F1 by {x.label.lower()}", task.of_best_strategies(rows).sort(x.column)
        return Chart(task.name(name), title, BARS, "lines", rows, x, _F1, series, best_only=True)

    if "hybrids" in task:
        rows = best_settings(task, task["hybrids"]).sort("sample_size", maintain_order=True)
        title, x = "Data alone, model alone and both", next(iter(_QUALITIES))
        caption = f"Each model has the setting whose hybrids score best. {BARS}"
        yield Chart(
            task.name("hybrids"), title, caption, "lines", rows, x, _F1, "method", leading=True
        )
    if "by_evidence" in task:
        scores = task.rows("by_evidence", *EVIDENCE, *_SCORES).filter(IS_MODEL)
        is_best = {
            axis: (value := pl.col(axis.column) * sign).eq_missing(value.max().over("evidence"))
            for axis, sign in _QUALITIES.items()
        }
        if scores["evidence"].n_unique() > 1:
            x = PlotAxis("evidence", "Evidence", "category")
            chart = f1_by("f1_by_evidence", scores.filter(is_best.values()), x, "model")
            yield replace(chart, kind="points", leading=True)
        for axis in _QUALITIES:  # with the data otherwise at its best
            rows = scores.filter(best for other, best in is_best.items() if other != axis)
            rows = rows.filter(pl.col(axis.column).n_unique().over("evidence") > 1)
            yield replace(f1_by(f"f1_by_{axis.column}", rows, axis, "evidence"), leading=True)
    rows = task.rows("thresholds", "metadata", "threshold", *_SCORES)
    x = PlotAxis("threshold", "Threshold", "number")
    yield replace(f1_by("thresholds", rows, x, "metadata"), continuous=True)
    if "calibration" in task:
        bins = task["calibration"].filter(IS_MODEL)
        ideal = {"model": BASELINE, "strategy": "calibrated", "stated": [0, 1], "observed": [0, 1]}
        rows = pl.concat([bins, pl.DataFrame(ideal)], how="diagonal_relaxed")
        x, y = PlotAxis("stated", "Stated P(edge)"), PlotAxis("observed", "Share of true edges")
        yield Chart(task.name("calibration"), "Calibration", BARS, "lines", rows, x, y)


def paper_charts(task: TaskResults) -> Iterator[Chart]:
    quartiles = (pl.col("f1").quantile(q, "linear").alias(name) for name, q in _QUARTILES.items())
    spread = task.frame.filter(IS_MODEL).group_by(ARM).agg(*quartiles, n=pl.count("f1")).sort(ARM)
    rows, x = spread.cast(dict.fromkeys(ARM, pl.String)), PlotAxis("median", "F1 of a trial")
    yield Chart(task.name("f1_boxes"), "The spread of F1", "", "ranking", rows, x, MODELS)

    scores = task.of_best_strategies(task.rows("overall", *_METRICS))
    rows = scores.unpivot(_METRICS, index=ARM, variable_name="metric", value_name="score")
    x, y = PlotAxis("metric", "Rings at 0.25, 0.5, 0.75 and 1", "category"), PlotAxis("score")
    title, series = "The four metrics", "model" if scores.height <= FEW_MODELS else "strategy"
    yield Chart(task.name("radar"), title, "", "radar", rows, x, y, series, best_only=True)

    grid = task.of_best_strategies(task.rows("grid", "alpha", "beta", "n", "f1"))
    mean = ((pl.col("f1") * pl.col("n")).sum() / pl.col("n").sum()).round(10)
    rows = grid.group_by(*ARM, "alpha", "beta", maintain_order=True).agg(F1=mean)
    x = PlotAxis("alpha", "α, the cost of doubting a non-edge")
    y, title = PlotAxis("beta", "β, the cost of doubting an edge"), "F1 over α and β"
    yield Chart(task.name("heat_map"), title, "", "heat_map", rows, x, y, "F1", best_only=True)
