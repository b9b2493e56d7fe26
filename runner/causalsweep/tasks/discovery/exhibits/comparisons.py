"""Paired comparisons of F1: PC and a model alone and together, and real names against codes."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from causalsweep.core.text import count
from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.graphs.sources import RANDOM
from causalsweep.stats.intervals import ALPHA, MIN_CASES
from causalsweep.stats.paired import line_up, with_tests
from causalsweep.stats.scores import SEQUENTIAL, cluster_column, estimate
from causalsweep.task_api.exhibits import (
    ARM,
    BARS,
    IS_MODEL,
    Chart,
    Exhibit,
    Finding,
    Notice,
    PlotAxis,
    arm_name,
)
from causalsweep.task_api.layout import Row
from causalsweep.task_api.task_results import TaskResults
from causalsweep.tasks.discovery.algorithms import Arrows, Searches, decision_on, informed, oriented
from causalsweep.tasks.discovery.measures import EVIDENCE
from causalsweep.tasks.discovery.scoring import decide, tally

DATA, MODEL = "PC alone", "model alone"
HYBRIDS = ORIENTS, INFORMS = "model orients PC", "model informs PC"
SETTING = (*ARM, "metadata", "evidence", "dropped", "noise", "digits")
"""What a row of the hybrids' tables is about, beside its method and its sample size."""

RECORDS, F1 = PlotAxis("sample_size", "Records", "category"), PlotAxis("f1", "F1")

_PAIRS_READ_AT_ONCE = 500_000
_DRAW = pl.struct("case_id", "case").rank("dense")
"""If draws are the observations, a test holds only for the graphs of the run."""
_USES = {ORIENTS: "Orienting PC's undirected edges", INFORMS: "As PC's background knowledge"}
_METHODS = (
    f"{ORIENTS}: it gives a direction to edges that PC leaves undirected. {INFORMS}: the pairs "
    "that it decides are PC's background knowledge."
)
_PAIRED = (
    "Each difference is in F1, on the same cases, with its 95% interval. The adjusted p is over "
    "the rows that make the same comparison for one model."
)


def hybrids(task: TaskResults, searches: Searches) -> Iterator[Exhibit]:
    with_records = task.scan().filter(~IS_MODEL).drop_nulls("records_file")
    files = with_records.group_by("strategy").agg(pl.col("records_file").n_unique()).collect()
    done = dict(files.rows())
    for name in searches.algorithms:
        if failed := max(done.values(), default=0) - done.get(name, 0):
            yield Notice(
                f"{name.upper()} found no graph in {count(failed, 'file')} of records, and has no "
                "row for those cases. Too few records are whole, or some columns determine another."
            )
    if not (done.get("pc") and task.has_scores):
        return
    if (scores := _hybrids(task, searches)).is_empty():
        yield Notice("The hybrids are left out, since they need the `baselines` extra.")
        return
    unit = "graphs"
    if scores[cluster_column(scores)].n_unique() < MIN_CASES:
        scores, unit = scores.with_columns(cluster=_DRAW), "draws"
    by = (*SETTING, "sample_size")
    note = f"{_METHODS} Brackets hold 95% intervals over {unit}."
    means = estimate(scores, [*by, "method"], ["f1"], unit=unit)
    title = "data alone, model alone and both, by sample size"
    yield task.table("hybrids", title, means, note, leading=True)
    against = {DATA: (*HYBRIDS, MODEL), MODEL: HYBRIDS}
    frame = _differences(scores, by, "method", against, unit)
    title = "differences between data alone, model alone and both"
    yield task.table("hybrid_differences", title, frame, f"{_PAIRED} {note}")
    rows = best_settings(task, task["hybrids"]).sort("sample_size", maintain_order=True)
    title = "Data alone, model alone and both"
    caption = f"Each model has the setting whose hybrids score best. {BARS}"
    yield Chart(
        task.name("hybrids"), title, caption, "lines", rows, RECORDS, F1, "method", leading=True
    )
    if "hybrid_differences" in task:
        rows = best_settings(task, task["hybrid_differences"]).filter(versus=DATA)
        for part in rows.filter(pl.col("method") != MODEL).partition_by("model", "method"):
            tried = task["hybrids"].filter(model=part["model"][0]).select(SETTING).n_unique()
            chosen = f" That is the best of the model's {tried} settings." * (tried > 1)
            yield Finding(_against_pc(part.sort("sample_size").to_dicts()) + chosen)


def _against_pc(rows: Sequence[Row]) -> str:
    """One model and method against PC alone, from the fewest records to the most."""
    first = rows[0]
    verdicts: dict[str, list[str]] = {}
    for row in rows:
        verb = "helped" if row["difference"] > 0 else "hurt"
        if not round(row["difference"], 2):
            verb = "made no difference"
        elif row["no_interval"] or row["p_holm"] >= ALPHA:
            verb += ", though perhaps by chance,"
        gap = f"{row['sample_size']:,} records (F1 {row['difference']:+z.2f})"
        verdicts.setdefault(verb, []).append(gap)
    parts = "; ".join(f"{verb} with {', '.join(gaps)}" for verb, gaps in verdicts.items())
    evidence = "no data" if first["evidence"] == "none" else first["evidence"]
    who = f"{first['model']} ({first['strategy']}, {first['metadata']}, shown {evidence})"
    return f"{_USES[first['method']]}, {who} {parts}, against PC alone."


def best_settings(task: TaskResults, rows: pl.DataFrame) -> pl.DataFrame:
    """Of each model, the rows of the strategy, level and evidence whose hybrids score best."""
    hybrids = task["hybrids"].filter(pl.col("method").is_in(HYBRIDS))
    means = hybrids.group_by(SETTING, maintain_order=True).agg(pl.col("f1").mean())
    # With neither names nor evidence a model can only guess, and its guess would hide any harm.
    is_blind = (pl.col("metadata").cast(str) == "L0") & (pl.col("evidence").cast(str) == "none")
    best = means.sort(is_blind, -pl.col("f1"), maintain_order=True).unique("model", keep="first")
    keys = best.select(SETTING).cast({name: rows.schema[name] for name in SETTING})
    return rows.join(keys, SETTING, "semi", nulls_equal=True, maintain_order="left")


def memorisation(task: TaskResults) -> Iterator[Exhibit]:
    named = task.frame.filter(
        IS_MODEL, pl.col("graph") != RANDOM, pl.col("metadata").cast(str).is_in(["L0", "L1"])
    )
    if named["metadata"].n_unique() == 2:
        draws, by = named.with_columns(cluster=_DRAW), (*ARM, "graph", "size", *EVIDENCE)
        yield task.table(
            "memorisation",
            "the L1 minus L0 gap of each network, a sign of memorisation",
            _differences(draws, by, "metadata", {"L0": ["L1"]}, "draws"),
            "L1 shows the variables' names and L0 only codes. A large gap means that the model "
            "goes by the names: it may recall the published network, or know the subject. "
            f"{_PAIRED} The observations are the network's draws.",
        )
    rows = task["memorisation"].sort("difference").to_dicts() if "memorisation" in task else []
    if rows and round((row := rows[-1])["difference"], 2) > 0:
        is_real = not row["no_interval"] and row["p_holm"] < ALPHA
        doubt = "beyond chance" if is_real else "perhaps by chance"
        yield Finding(
            f"The largest L1 minus L0 gap is on {row['graph']}, where real names raise the F1 of "
            f"{arm_name(row)} by {row['difference']:.2f} ({doubt}). Such a gap is a sign of "
            "memorisation, though knowing the subject gives one too."
        )


def _differences(
    scores: pl.DataFrame,
    by: Sequence[str],
    factor: str,
    against: Mapping[str, Sequence[str]],
    unit: str,
) -> pl.DataFrame:
    found: list[Row] = []
    for part in scores.sort(by).partition_by(by):
        arms = line_up(part, [*by, factor], [], ["f1"])
        place = {labels[factor]: arm for arm, labels in enumerate(arms.labels)}
        for versus, values in against.items():
            found += (
                arms.labels[place[value]]
                | {"versus": versus}
                | arms.contrast("f1", place[value], {place[versus]: 1})
                for value in values
                if value in place and versus in place
            )
    tested = with_tests(found, unit, ["model", factor, "versus"])
    return tested.select(pl.exclude("metric", "^cases_.*$"))


def _hybrids(task: TaskResults, searches: Searches) -> pl.DataFrame:
    """A row for each trial and method. With no answer from the model, a hybrid is PC alone."""
    frame = task.plus("trial", "records_file").drop_nulls(["f1", "records_file"])
    frame = frame.cast({"records_file": pl.String})
    alone = frame.filter(~IS_MODEL, pl.col("strategy").cast(str) == "pc").unique("records_file")
    asked = frame.filter(IS_MODEL).join(
        alone.select("records_file", pl.col("f1").alias(DATA)), "records_file"
    )
    scored, number = {}, (pl.col("size") ** 2).cum_sum() // _PAIRS_READ_AT_ONCE
    for _, batch in asked.sort("records_file", "trial").group_by(number, maintain_order=True):
        rows = task.scan("pairs").filter(pl.col("trial").is_in(batch["trial"].implode())).collect()
        by_trial = rows.partition_by("trial", as_dict=True)
        for trial, file in batch.select("trial", "records_file").rows():
            if (trial,) in by_trial:
                scored[trial] = _scores(by_trial[trial,], file, task.settings, searches)
    both = [scored.get(trial, (f1, f1)) for trial, f1 in asked.select("trial", DATA).rows()]
    labels = [*SETTING, "sample_size", "case_id", "case"]
    labels += (name for name in ("cluster", SEQUENTIAL) if name in asked)
    methods = [DATA, MODEL, *HYBRIDS]
    return (
        asked.rename({"f1": MODEL})
        .hstack(pl.DataFrame(both, dict.fromkeys(HYBRIDS, pl.Float64), orient="row"))
        .drop_nulls(HYBRIDS)
        .unpivot(methods, index=labels, value_name="f1")
        .with_columns(method=pl.col("variable").cast(pl.Enum(methods)))
    )


def _scores(
    pairs: pl.DataFrame, file: str, scoring: Row, searches: Searches
) -> tuple[float | None, ...]:
    truth: dict[Edge, bool] = {}
    said: dict[str, set[Edge]] = {"edge": set(), "no_edge": set()}
    columns = pairs.select("source", "target", "is_edge", "p_edge", "p_no_edge")
    for source, target, is_edge, p_edge, p_no_edge in columns.iter_rows():
        truth[source, target] = is_edge
        said.get(decide(p_edge, p_no_edge, scoring["threshold"]), set()).add((source, target))

    def f1(arrows: Arrows) -> float:
        counts = tally((decision_on(pair, arrows), is_edge) for pair, is_edge in truth.items())
        return counts.scores(scoring["alpha"], scoring["beta"]).f1

    alone, believed = searches.learn("pc", file, frozenset(a for a, _ in truth)), said["edge"]
    if alone is None:
        return None, None
    return f1(oriented(alone, believed)), f1(informed(alone, believed, said["no_edge"]))
