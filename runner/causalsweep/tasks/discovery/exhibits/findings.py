"""What a discovery run shows beyond its scores, and what its reader must be warned of."""

from collections.abc import Iterator, Sequence

import polars as pl

from causalsweep.core.text import count
from causalsweep.stats.intervals import ALPHA
from causalsweep.task_api.exhibits import ARM, IS_MODEL, distinct, listed, percent
from causalsweep.task_api.layout import Row
from causalsweep.task_api.task_results import TaskResults
from causalsweep.tasks.discovery.exhibits.comparisons import (
    DATA,
    INFORMS,
    MODEL,
    ORIENTS,
    SETTING,
    baselines_of,
    best_settings,
)
from causalsweep.tasks.discovery.exhibits.consensus import (
    IS_EDGE,
    IS_UNCERTAIN,
    MOST_VARIABLES_TESTED,
    NO_SET,
    OPINIONS,
    PAIR,
)
from causalsweep.tasks.discovery.records import file_stem

_MANY = 0.1
_USES = {ORIENTS: "Orienting PC's undirected edges", INFORMS: "As PC's background knowledge"}


def own_findings(task: TaskResults) -> Iterator[str]:
    for graph in distinct(task["consensus"]["graph"]) if "consensus" in task else ():
        yield from _consensus(task, graph)
    if "hybrid_differences" in task:
        rows = best_settings(task, task["hybrid_differences"]).filter(versus=DATA)
        for part in rows.filter(pl.col("method") != MODEL).partition_by("model", "method"):
            tried = task["hybrids"].filter(model=part["model"][0]).select(SETTING).n_unique()
            chosen = f" That is the best of the model's {tried} settings." * (tried > 1)
            yield _hybrid(part.sort("sample_size").to_dicts()) + chosen
    if "memorisation" in task:
        yield from _memorisation(task["memorisation"].sort("difference").row(-1, named=True))


def own_warnings(task: TaskResults) -> Iterator[str]:
    lost = task["answers"].filter(pl.col("missing_share") >= _MANY) if "answers" in task else None
    if lost is not None and lost.height:
        rows = lost.select(*ARM, "missing_share").rows()
        named = [f"{model} with {strategy} ({percent(share)})" for model, strategy, share in rows]
        yield (
            f"Many pairs got no probability, and so no vote in the consensus: {listed(named)}. "
            "See why with `causalsweep show`, or set `structured = true` on the model."
        )
    with_records = task.scan().filter(~IS_MODEL).drop_nulls("records_file")
    files = with_records.group_by("strategy").agg(pl.col("records_file").n_unique()).collect()
    done = dict(files.rows())
    for name in baselines_of(task):
        if failed := max(done.values(), default=0) - done.get(name, 0):
            yield (
                f"{name.upper()} found no graph in {count(failed, 'file')} of records, and has no "
                "row for those cases. Too few records are whole, or some columns determine another."
            )
    if done.get("pc") and "hybrids" not in task and task.has_scores:
        yield "The hybrids are left out, since they need the `baselines` extra."


def _consensus(task: TaskResults, graph: str) -> Iterator[str]:
    def about(suffix: str) -> pl.DataFrame:
        return task[suffix].filter(graph=graph) if suffix in task else pl.DataFrame()

    pairs, models = about("consensus"), about("model_graphs")["model"].n_unique()
    path = task.folder / "graphs" / f"{file_stem(graph)}.dot"
    yield (
        f"The consensus of {count(models, 'model')} on {graph} has "
        f"{count(pairs.filter(IS_EDGE).height, 'edge')}, and leaves "
        f"{pairs.filter(IS_UNCERTAIN).height:,} of its {pairs.height:,} ordered pairs uncertain. "
        f"{OPINIONS} No true graph was given, so nothing is scored. The graph is in "
        f"`{path.as_posix()}`."
    )
    if (review := about("review")).height:
        yield f"The pairs most worth an expert's look are {_arrows(review, PAIR)}."
    if (dropped := about("dropped")).height:
        yield f"To keep the graph acyclic, these edges became uncertain: {_arrows(dropped, PAIR)}."
    if (tests := about("independences")).height:
        failed = [f"{a} and {b} given {z}" for _, a, b, z, *_, fails in tests.rows() if fails]
        tested = f"of the {count(tests.height, 'testable independence')} that the graph implies"
        if failed:
            yield f"The data contradict {len(failed):,} {tested}: {listed(failed, separator='; ')}."
        else:
            yield f"The data contradict none {tested}. That does not show the graph to be right."
    elif pairs["source"].n_unique() > MOST_VARIABLES_TESTED:
        yield f"A graph of over {MOST_VARIABLES_TESTED} variables is not tested against data."
    if (sets := about("adjustment_sets")).height:
        yield _adjustment(sets.row(0, named=True), sets.slice(1))


def _adjustment(first: Row, changes: pl.DataFrame) -> str:
    effect, ends = f"{first['treatment']} on {first['outcome']}", ("if_source", "causes_target")
    if first["adjustment_set"] == NO_SET:
        said = f"no set of these variables is a valid adjustment set for the effect of {effect}."
    else:
        said = f"the adjustment set for the effect of {effect} is {first['adjustment_set']}."
    if not first["has_causal_path"]:
        said += " The graph has no path from the first to the second, so it denies any effect."
    if changes.is_empty():
        return f"If the graph is right, {said} No one uncertain edge would change that."
    said += (
        f" {count(changes.height, 'uncertain edge')} would change that: {_arrows(changes, ends)}."
    )
    return f"If the graph is right, {said}"


def _hybrid(rows: Sequence[Row]) -> str:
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


def _memorisation(row: Row) -> Iterator[str]:
    if round(row["difference"], 2) > 0:
        is_real = not row["no_interval"] and row["p_holm"] < ALPHA
        doubt = "beyond chance" if is_real else "perhaps by chance"
        yield (
            f"The largest L1 minus L0 gap is on {row['graph']}, where real names raise the F1 of "
            f"{row['model']} with {row['strategy']} by {row['difference']:.2f} ({doubt}). Such a "
            "gap is a sign of memorisation, though knowing the subject gives one too."
        )


def _arrows(rows: pl.DataFrame, ends: Sequence[str]) -> str:
    return listed([f"{source} -> {target}" for source, target in rows.select(ends).rows()])
