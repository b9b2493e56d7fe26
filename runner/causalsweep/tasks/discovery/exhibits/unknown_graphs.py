"""The tables and files of graphs whose edges are unknown."""

from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from causalsweep.graphs.formats.dot import as_dagitty, as_dot
from causalsweep.graphs.network import Network
from causalsweep.task_api.exhibits import ARM, File, Table, stacked
from causalsweep.task_api.task_results import TaskResults
from causalsweep.tasks.discovery.algorithms import decision_on
from causalsweep.tasks.discovery.exhibits.comparisons import Searches
from causalsweep.tasks.discovery.exhibits.consensus import (
    COLUMNS,
    IS_EDGE,
    IS_UNCERTAIN,
    OPINIONS,
    PAIR,
    adjustment,
    consensus,
    edges_of,
    independences,
    model_graphs,
    nodes_of,
    without_cycles,
)
from causalsweep.tasks.discovery.records import file_stem

MOST_TO_REVIEW = 10

_VOTES = (
    "A decision is that of more than half of the models, and the probability is their mean. "
    "Agreement is the share that give the commonest decision."
)
_TESTS = (
    "The consensus implies that each pair is independent given the set. A small adjusted p means "
    "that the records show a dependence, so an edge is reversed or missing, or a cause is hidden."
)
_LEADING = {
    "review": ("the pairs most worth an expert's look", f"{_VOTES} {OPINIONS}"),
    "contradictions": ("independences that the graph implies and the data contradict", _TESTS),
    "adjustment_sets": (
        "the adjustment set, and the uncertain edges that would change it",
        "The first row is the canonical set of the consensus. Each other row adds one uncertain "
        f"edge. Every set assumes that no common cause is missing from the variables. {OPINIONS}",
    ),
    "dropped": (
        "edges dropped to keep the consensus acyclic",
        "Edges are added from the likeliest down. One that would close a cycle becomes uncertain.",
    ),
    "consensus_edges": ("the edges of the consensus", f"{_VOTES} {OPINIONS}"),
}
_FURTHER = {
    "consensus": ("the consensus on every pair", f"{_VOTES} {OPINIONS}"),
    "model_graphs": ("each model's decision on every pair", OPINIONS),
    "independences": ("every implied independence that could be tested", _TESTS),
}


def opinion_tables(task: TaskResults, searches: Searches) -> Iterator[Table]:
    unscored = task.scan().filter(has_truth=False)
    answered, is_ok = unscored.filter(status="ok"), pl.col("status") == "ok"
    columns = ("trial", "graph", "metadata", "treatment", "outcome", "records_file")
    asked = answered.select(*columns, "sample_size", "dropped", "noise").sort("trial").collect()
    frames: dict[str, dict[str, pl.DataFrame]] = defaultdict(dict)
    for (graph,), own in asked.group_by("graph", maintain_order=True):
        for suffix, frame in _about(task, own, searches).items():
            frames[suffix][str(graph)] = frame
    for suffix, (title, note) in (_LEADING | _FURTHER).items():
        frame = stacked(frames[suffix], "graph", [])
        yield task.table(suffix, title, frame, note, leading=suffix in _LEADING)
    missing = pl.col("missing_share")
    answers = unscored.group_by("graph", *ARM).agg(
        pl.col("trial").min(), trials=pl.len(), ok_share=is_ok.mean(), missing_share=missing.mean()
    )
    title, note = "answers about unknown graphs", "A missing pair has no vote in the consensus."
    yield task.table("answers", title, answers.sort("trial").drop("trial").collect(), note)


def graph_files(task: TaskResults) -> Iterator[File]:
    if "consensus" not in task:
        return
    for (graph,), pairs in task["consensus"].group_by("graph", maintain_order=True):
        stem, effect = f"graphs/{file_stem(str(graph))}", (None, None)
        if "adjustment_sets" in task:
            sets = task["adjustment_sets"].filter(graph=graph).select("treatment", "outcome")
            effect = next(sets.iter_rows(), effect)
        yield from _files(stem, pairs.drop("graph"), *effect, f"{graph} as dagitty text")
        for (model,), own in task["model_graphs"].filter(graph=graph).group_by("model"):
            yield from _files(
                f"{stem}/{file_stem(str(model))}", own.drop("graph", "model"), *effect
            )


def _files(
    stem: str, pairs: pl.DataFrame, treatment: str | None, outcome: str | None, title: str = ""
) -> Iterator[File]:
    nodes, edges = tuple(nodes_of(pairs)), tuple(sorted(edges_of(pairs)))
    network = Network("", nodes, edges, treatment=treatment, outcome=outcome)
    yield File(f"{stem}.dot", as_dot(network).encode())
    yield File(f"{stem}.dagitty", as_dagitty(network).encode(), title)
    # Only `edge` may decide, since an expert corrects it. `read_graph` would also heed a cell that
    # says "no_edge" or "dropped", and a 0 under `probability`.
    edge = pl.when(IS_EDGE).then(pl.lit("yes")).otherwise(pl.lit("no"))
    doubt = pl.when("dropped").then(pl.lit("closes a cycle")).when(IS_UNCERTAIN).then("decision")
    pooled = pl.col("probability").alias("pooled_probability")
    rows = pairs.select(*PAIR, edge.alias("edge"), doubt.alias("doubt"), pooled, "^.*_agreement$")
    yield File(f"{stem}.csv", rows)


def _about(task: TaskResults, asked: pl.DataFrame, searches: Searches) -> dict[str, pl.DataFrame]:
    """The frames about one graph, from its answered trials."""
    named = asked.filter(pl.col("metadata") != "L0")  # at L0 a model can't know what it judges
    numbers = (named if named.height else asked)["trial"].implode()
    stated = task.scan("pairs").filter(pl.col("trial").is_in(numbers)).collect()
    models = model_graphs(stated, task.settings["threshold"])
    pairs = without_cycles(consensus(models))
    own = map(without_cycles, models.partition_by("model"))
    frames = {"model_graphs": pl.concat(own)}
    best = asked.sort(-pl.col("sample_size"), "dropped", "noise", "trial", nulls_last=True)
    if file := best["records_file"][0]:
        nodes = nodes_of(pairs)
        tests = independences(pairs, searches.records(file, nodes))
        frames["independences"] = tests
        frames["contradictions"] = tests.filter("contradicted").drop("contradicted")
        for name in searches.algorithms:
            if (arrows := searches.learn(name, file, nodes)) is not None:
                found = [decision_on(pair, arrows) for pair in pairs.select(PAIR).iter_rows()]
                pairs = pairs.with_columns(pl.Series(name, found))
    if asked["treatment"][0]:
        effect = asked["treatment"][0], asked["outcome"][0]
        frames["adjustment_sets"] = adjustment(pairs, *effect)
    brief = pairs.drop("models", "dropped")
    return frames | {
        "consensus": pairs,
        "consensus_edges": brief.filter(IS_EDGE).drop("decision"),
        "dropped": pairs.filter("dropped").select(*PAIR, "probability", "models_for_edge"),
        "review": _to_review(pairs, frames),
    }


def _to_review(pairs: pl.DataFrame, frames: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Pairs by the weight of their reasons, and then by the nearness of their probability to ½."""

    def among(rows: list[tuple[str, str]]) -> pl.Expr:
        wanted = set(rows)
        return pl.lit(pl.Series([pair in wanted for pair in pairs.select(PAIR).iter_rows()]))

    upsetting, contradicted = [], []
    if (sets := frames.get("adjustment_sets")) is not None:
        invalid = sets.slice(1).filter(pl.col("first_set_still_valid").ne_missing(True))
        upsetting = invalid.select("if_source", "causes_target").rows()
    if (tests := frames.get("contradictions")) is not None:
        contradicted = tests.select("variable", "independent_of").rows()
    reasons = {
        "decides the adjustment set": among(upsetting),
        "dependent in the data": among(contradicted + [pair[::-1] for pair in contradicted]),
        "closes a cycle": pl.col("dropped"),
        "models disagree": pl.col("model_agreement") < 1,
        "repeats disagree": pl.col("repeat_agreement") < 1,
        "uncertain": IS_UNCERTAIN & (pl.col("models") > 0),
    }
    why = (pl.when(holds).then(pl.lit(words)) for words, holds in reasons.items())
    weight = pl.sum_horizontal(list(reasons.values())[:3])
    return (
        pairs.with_columns(why=pl.concat_str(why, separator="; ", ignore_nulls=True), weight=weight)
        .filter(pl.col("why") != "")
        .sort(-pl.col("weight").cast(int), (pl.col("probability") - 0.5).abs().fill_null(1), *PAIR)
        .filter(pl.struct(a=pl.min_horizontal(PAIR), b=pl.max_horizontal(PAIR)).is_first_distinct())
        .head(MOST_TO_REVIEW)
        .select(*COLUMNS, "model_agreement", "why")
    )
