"""All that discovery hands to the report, and the tables and charts of its scores."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import polars as pl

from causalsweep.stats.scores import estimate, scores_by, scoring_note
from causalsweep.task_api.case import MOST_NODES_DRAWN
from causalsweep.task_api.exhibits import (
    ARM,
    BARS,
    BRACKETS,
    FEW_MODELS,
    IS_MODEL,
    MODELS,
    Chart,
    Exhibit,
    PlotAxis,
    Rescored,
    Table,
    with_interval,
)
from causalsweep.task_api.layout import BASELINE, Row
from causalsweep.task_api.task_results import MOST_ROWS, TaskResults, by_arms, of_trials
from causalsweep.tasks.discovery.algorithms import Searches
from causalsweep.tasks.discovery.exhibits.comparisons import F1, RECORDS, hybrids, memorisation
from causalsweep.tasks.discovery.exhibits.consensus import (
    PAIR,
    decision,
    graph_chart,
    leaning,
    opinions,
)
from causalsweep.tasks.discovery.measures import CALIBRATION_BINS, EVIDENCE, FALSE_EDGES, OVERLAP
from causalsweep.tasks.discovery.scoring import POLICIES, Counts
from causalsweep.tasks.graph_task import LEVEL

# Each table's title, its columns from 0 to 1, its other columns, and its note.
_MEASURES: dict[str, tuple[str, list[str], list[str], str]] = {
    "classical": (
        "classical scores, of the directed edges and of the skeleton",
        [f"{kind}_{part}" for kind in ("classical", "skeleton") for part in OVERLAP],
        [],
        "An uncertain pair counts as no edge.",
    ),
    "measures": (
        "graph distances and the quality of the probabilities",
        ["acyclic", "incoherence", "brier", "calibration_error"],
        ["shd", "sid", "aid", "optimism"],
        "Over trials with an answer; SID and AID over those that are acyclic.",
    ),
    "counts": (
        "pairs per trial by outcome, and false edges by kind",
        [],
        ["tp", "fp", "fn", "tn", "ue", "un", "missing", *FALSE_EDGES],
        "UE and UN are uncertain pairs with and without a true edge. They include the missing.",
    ),
    "hints": (
        "hinted and unhinted edges",
        ["hinted_recall", "unhinted_recall", "unhinted_precision", "unhinted_f1"],
        [],
        "Only trials whose prompt hinted at some edge.",
    ),
}

_COUNTS = ("tp", "fp", "fn", "tn", "ue", "un")
_TENTHS = [step / 10 for step in range(11)]
_THRESHOLDS = (*_TENTHS[1:-1], 0.95)
_BY = (*ARM, "metadata")
_UNHINTED = "Metadata levels are compared on the pairs that no hint names, in either direction."

_SCORES = ("n", *with_interval("f1"))
_METRICS = ("f1", "precision", "accuracy", "recall")
_QUARTILES = {"median_low": 0, "q1": 0.25, "median": 0.5, "q3": 0.75, "median_high": 1}
_QUALITIES = {  # each with the sign of better data
    RECORDS: 1,
    PlotAxis("dropped", "Share of records dropped", "number"): -1,
    PlotAxis("noise", "Share of cells redrawn", "number"): -1,
    PlotAxis("digits", "Digits shown", "number"): 1,
}
_EASIEST_SIZE = 8


def exhibits(task: TaskResults) -> Iterator[Exhibit]:
    searches = Searches(task.run_folder / task.folder, task.settings.get("baselines", []))
    yield from opinions(task, searches)
    yield from hybrids(task, searches)
    if not task.frame.is_empty():
        yield from memorisation(task)
        yield from _score_tables(task)
    if task.has_scores:
        yield from _levels(task)
        yield from (*_score_charts(task), *_against_truth(task), *_paper_charts(task))


def _levels(task: TaskResults) -> Iterator[Exhibit]:
    """Rescores the levels on pairs that none hints at, or copying a hint would pass for a gain."""
    frame, pairs = task.plus("trial", *task.layout.shares), task.scan("pairs")
    if frame["metadata"].n_unique() < 2:
        return
    case = ["case_id", "case"]
    cases = frame.lazy().select("trial", *case)
    ends = {
        "one": pl.min_horizontal("source", "target"),
        "other": pl.max_horizontal("source", "target"),
    }
    pairs = pairs.drop("case").join(cases, "trial").with_columns(**ends)
    hinted = pairs.filter("hinted").select(*case, *ends).unique().collect()
    if hinted.is_empty():
        return
    rest = pairs.join(hinted.lazy(), hinted.columns, "anti")
    (counts,) = _tallies(rest, [task.settings["threshold"]])
    metrics = _scores(task.settings["alpha"], task.settings["beta"])
    # A trial with no answer has no pairs, and keeps its 0. Baselines have none either.
    models = frame.filter(IS_MODEL).join(counts, "trial", "left", maintain_order="left")
    is_answered = pl.col("status") == "ok"
    fair = models.with_columns(
        pl.when(is_answered).then(score).otherwise(score.meta.output_name()) for score in metrics
    ).select(frame.columns)
    layout, whole = task.layout, task["by_metadata"]
    chart, title = task.score_chart(layout.headline, LEVEL), "metadata level, on all pairs"
    yield replace(chart, name=f"{chart.name}_all_pairs", title=f"{layout.headline.name} by {title}")
    note = scoring_note(layout, whole)
    yield task.table("by_metadata_all_pairs", f"scores by {title}", whole, note)
    scores = scores_by(layout, fair, ["metadata"])
    note = f"{_UNHINTED} {scoring_note(layout, scores)}"
    yield task.table("by_metadata", "scores by metadata level, on pairs with no hint", scores, note)
    yield Rescored("metadata", fair, _UNHINTED)


def _score_tables(task: TaskResults) -> Iterator[Table]:
    layout = task.layout
    if task.frame.select(EVIDENCE).n_unique() > 1:
        scores = scores_by(layout, task.plus(*layout.shares), EVIDENCE)
        note = scoring_note(layout, scores)
        yield task.table("by_evidence", "scores by data evidence", scores, note)
    for name, (title, shares, amounts, note) in _MEASURES.items():
        frame = task.plus("hinted_edges", *shares, *amounts).drop_nulls("f1")
        frame = frame.filter(pl.col("hinted_edges") > 0) if name == "hints" else frame
        means = estimate(
            frame, (*ARM, "graph", "size", "metadata"), shares, amounts=amounts, unit=layout.unit
        )
        yield task.table(name, title, means, f"{note} {BRACKETS}")
    yield _calibration(task)
    yield from _rescored_tables(task)


def _rescored_tables(task: TaskResults) -> Iterator[Table]:
    frame, used = task.plus("trial", *_COUNTS).drop_nulls("f1"), task.settings
    if frame.is_empty():
        return

    def scores(parts: Iterable[pl.DataFrame], *labels: str) -> pl.DataFrame:
        """A part has some trials' counts under some settings. One at a time bounds the memory."""
        metrics = _scores(*(pl.col(w) if w in labels else used[w] for w in ("alpha", "beta")))
        found = (estimate(rows, [*_BY, *labels], metrics, unit=task.layout.unit) for rows in parts)
        first = (*_BY, "n", "cases")
        return pl.concat(found).sort(_BY, maintain_order=True).select(*first, pl.exclude(first))

    def at_thresholds(*levels: float) -> Iterator[pl.DataFrame]:
        for trials in by_arms(frame, weight=3):
            counts = _tallies(of_trials(task.scan("pairs"), trials), levels)
            # Baselines and trials with no answer have no pairs, and keep their counts.
            for level, own in zip(levels, counts, strict=True):
                yield trials.update(own, "trial").with_columns(threshold=level)

    parts = (
        trials.with_columns(policy=pl.lit(name), alpha=alpha, beta=beta)
        for trials in by_arms(frame)
        for name, (alpha, beta) in POLICIES.items()
    )
    policies = scores(parts, "policy", "alpha", "beta")
    yield task.table("policies", "the six policies", policies, BRACKETS)
    sweep = scores(at_thresholds(*sorted({*_THRESHOLDS, used["threshold"]})), "threshold")
    yield task.table("thresholds", "the threshold sweep", sweep, BRACKETS)
    weights = pl.DataFrame(list(product(_TENTHS, _TENTHS)), ["alpha", "beta"], orient="row")
    crossed = (
        trials.join(few, how="cross")
        for trials in by_arms(frame)
        for few in weights.iter_slices(MOST_ROWS // trials.height or 1)
    )
    grid = scores(crossed, "alpha", "beta")
    grid = grid.select(pl.exclude("^(precision|recall|coverage|accuracy)_(low|high)$"))
    yield task.table("grid", "scores over the α × β grid", grid, BRACKETS)


def _calibration(task: TaskResults) -> Table:
    number = (pl.col("p_edge") * CALIBRATION_BINS).floor().clip(0, CALIBRATION_BINS - 1)
    ends = {"from": pl.col("bin") / CALIBRATION_BINS, "to": (pl.col("bin") + 1) / CALIBRATION_BINS}

    def binned(trials: pl.DataFrame) -> pl.DataFrame:
        bins = (
            of_trials(task.scan("pairs"), trials)
            .drop_nulls(["p_edge", "p_no_edge"])
            .group_by("trial", number.alias("bin"))
            .agg(pairs=pl.len(), stated=pl.mean("p_edge"), observed=pl.mean("is_edge"))
        )
        rows, unit = trials.join(bins.with_columns(**ends).collect(), "trial"), task.layout.unit
        return estimate(rows, [*ARM, *ends], ["stated", "observed"], unit=unit, weight="pairs")

    frame = pl.concat(map(binned, by_arms(task.plus("trial"), weight=CALIBRATION_BINS)))
    note = (
        "Pairs binned by their stated probability of an edge, and the share that are true edges. "
        "Brackets hold 95% intervals, clustered by graph."
    )
    frame = frame.rename({"n": "pairs"}).drop("stated_low", "stated_high")
    return task.table("calibration", "calibration", frame, note)


def _scores(alpha: Any, beta: Any) -> list[pl.Expr]:
    """The task's metrics, from the columns that count a trial's pairs."""
    columns: Row = {name: pl.col(name).cast(pl.Float64) for name in _COUNTS}
    counts = Counts(**columns, missing=0)
    scores: Row = vars(counts.scores(alpha, beta)) | {"coverage": counts.coverage}
    return [scores[n].alias(n) for n in (*OVERLAP, "coverage", "accuracy")]


def _tallies(pairs: pl.LazyFrame, thresholds: Sequence[float]) -> Iterator[pl.DataFrame]:
    """For each threshold, each trial's pairs, counted by their decision and by the truth."""
    sums, edge = [], pl.col("is_edge")
    for at, threshold in enumerate(thresholds):
        said = leaning(threshold).fill_null(0)
        kinds = [(said == side) & truth for side in (1, -1, 0) for truth in (edge, ~edge)]
        sums += [k.sum().alias(f"{name} {at}") for name, k in zip(_COUNTS, kinds, strict=True)]
    counts = pairs.group_by("trial").agg(sums).collect()
    for at in range(len(thresholds)):
        yield counts.select("trial", **{name: pl.col(f"{name} {at}").cast(int) for name in _COUNTS})


def _against_truth(task: TaskResults) -> Iterator[Chart]:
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
        chart = graph_chart(task.name("graph"), title, caption, pairs.collect(), footer)
        yield replace(chart, best_only=True, leading=len(results) <= FEW_MODELS)


def _score_charts(task: TaskResults) -> Iterator[Chart]:
    def f1_by(name: str, rows: pl.DataFrame, x: PlotAxis, series: str) -> Chart:
        title, rows = f"F1 by {x.label.lower()}", task.of_best_strategies(rows).sort(x.column)
        return Chart(task.name(name), title, BARS, "lines", rows, x, F1, series, best_only=True)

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


def _paper_charts(task: TaskResults) -> Iterator[Chart]:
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
