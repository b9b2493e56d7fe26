"""The charts that draw graphs: a consensus, each model's graph, and one against the truth."""

from collections.abc import Iterator

import polars as pl

from causalsweep.task_api.exhibits import ARM, IS_MODEL, Chart, PlotAxis
from causalsweep.task_api.task_results import TaskResults
from causalsweep.task_api.view import MOST_NODES_DRAWN
from causalsweep.tasks.discovery.exhibits.consensus import COLUMNS, PAIR
from causalsweep.tasks.discovery.exhibits.unknown_graphs import OPINIONS
from causalsweep.tasks.discovery.explaining import mark_of
from causalsweep.tasks.discovery.scoring import decide

_EASIEST_SIZE = 8
_UNCERTAIN = "Uncertain: the model neither affirmed nor denied the edge. This lowers F1."


def opinion_charts(task: TaskResults) -> Iterator[Chart]:
    graphs = task["consensus"].partition_by("graph") if "consensus" in task else []
    for number, pairs in enumerate(graphs, 1):
        if pairs["source"].n_unique() > MOST_NODES_DRAWN:
            continue
        graph, ending = pairs["graph"][0], f"_{number}" * (number > 1)
        models = task["model_graphs"].filter(graph=graph).select("model", *COLUMNS)
        caption = f"Causes are above their effects, and a dashed edge is uncertain. {OPINIONS}"
        yield Chart(
            task.name(f"consensus_graph{ending}"),
            f"The consensus graph of {graph}",
            caption,
            "graphs",
            _with_opinions(pairs.select(pl.lit(f"{graph}: consensus").alias("model"), *COLUMNS)),
            PlotAxis("source", OPINIONS, "category"),
            PlotAxis("target", scale="category"),
            leading=True,
        )
        if models["model"].n_unique() > 1:
            yield Chart(
                task.name(f"model_graphs{ending}"),
                f"Each model's graph of {graph}",
                caption,
                "graphs",
                _with_opinions(models),
                PlotAxis("source", OPINIONS, "category"),
                PlotAxis("target", scale="category"),
            )


def against_truth(task: TaskResults) -> Iterator[Chart]:
    trials = _one_case(task)
    if trials.is_empty():
        return
    pairs = (
        task.scan("pairs")
        .filter(pl.col("trial").is_in(trials["trial"].to_list()))
        .select("trial", *ARM, *PAIR, "is_edge", "p_edge", "p_no_edge")
        .sort("trial", *PAIR)
        .collect()
    )
    threshold = task.settings["threshold"]
    stated = pairs.select("p_edge", "p_no_edge").rows()
    decisions = [decide(p_edge, p_no_edge, threshold) for p_edge, p_no_edge in stated]
    marks = [
        "doubted"
        if is_edge and decision in ("uncertain", "missing")
        else mark_of(decision, is_edge)
        for decision, is_edge in zip(decisions, pairs["is_edge"], strict=True)
    ]
    results = pl.Series([f"F1 {f1:.2f}" for f1 in trials["f1"]])
    pairs = pairs.join(trials.select("trial", "f1", result=results), "trial", maintain_order="left")
    case = trials.row(0, named=True)
    yield Chart(
        task.name("graph"),
        "The predicted graph against the true one",
        f"One case for all models, chosen without regard to its scores: {case['graph']}, "
        f"{case['size']} nodes, level {case['metadata']}, case {case['case']}. A pair is "
        f"uncertain unless just one of its two probabilities passes {threshold:g}. An uncertain "
        "pair with no true edge lowers precision, and an uncertain true edge lowers recall.",
        "graphs",
        pairs.with_columns(
            pl.Series("decision", decisions, pl.String), pl.Series("mark", marks, pl.String)
        ),
        PlotAxis("source", _UNCERTAIN, "category"),
        PlotAxis("target", scale="category"),
        best_only=True,
    )


def _with_opinions(pairs: pl.DataFrame) -> pl.DataFrame:
    return pairs.with_columns(mark=pl.when(pl.col("decision") != "no_edge").then("decision"))


def _one_case(task: TaskResults) -> pl.DataFrame:
    """A trial of each model on one case: answered by the most, named, and easy to read."""
    case = [*task.layout.cell, "case"]
    answered = (
        task.scan()
        .filter(IS_MODEL, pl.col("size") <= MOST_NODES_DRAWN, status="ok")
        .drop_nulls("f1")
        .sort("case", "trial")
        .head(100_000)
        .select("trial", *ARM, *case, "f1")
        .collect()
    )
    trials = task.of_best_strategies(task.labelled(answered))
    trials = trials.unique(["model", *case], keep="first", maintain_order=True)
    ranked = trials.sort(
        -pl.len().over(case).cast(pl.Int64),
        pl.col("graph") == "random",
        (pl.col("size") - _EASIEST_SIZE).abs(),
        -pl.col("trial").min().over(task.layout.cell),
        "trial",
    )
    return trials.join(ranked.head(1), case, "semi", nulls_equal=True)
