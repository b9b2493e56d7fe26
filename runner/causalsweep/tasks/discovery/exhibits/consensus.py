"""Where no graph is known: each model's graph, the one they agree on, and what that implies."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import polars as pl

from causalsweep.core.text import count
from causalsweep.graphs.algorithms.dag import Dag, Edge, Query
from causalsweep.graphs.formats.dot import written
from causalsweep.graphs.network import Network
from causalsweep.stats.intervals import ALPHA, holm
from causalsweep.task_api.case import MOST_NODES_DRAWN
from causalsweep.task_api.exhibits import (
    ARM,
    Chart,
    Exhibit,
    File,
    Finding,
    Notice,
    PlotAxis,
    arm_name,
    listed,
    percent,
    stacked,
    tidy,
)
from causalsweep.task_api.layout import Row
from causalsweep.task_api.task_results import TaskResults
from causalsweep.tasks.discovery.algorithms import Searches, acyclic, decision_on
from causalsweep.tasks.discovery.dependence import independence_p_values
from causalsweep.tasks.discovery.evidence import Records, file_stem
from causalsweep.tasks.discovery.scoring import DECISIONS

PAIR = ("source", "target")
IS_EDGE, IS_UNCERTAIN = pl.col("decision") == "edge", pl.col("decision") == "uncertain"
COLUMNS = (*PAIR, "decision", "probability")
OPINIONS = "These are models' opinions, and not evidence of cause."


MOST_VARIABLES_TESTED = 80
MOST_EDGES_TRIED = 500
NO_SET = "none exists"

Effect = tuple[str | None, str | None]
"""The treatment and the outcome."""

MOST_TO_REVIEW = 10
_MANY_MISSING = 0.1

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


def leaning(threshold: float) -> pl.Expr:
    """1 for an edge, -1 for none and 0 for doubt. Null if a probability is missing."""
    yes, no = pl.col("p_edge") > threshold, pl.col("p_no_edge") > threshold
    return yes.cast(pl.Int8) - no.cast(pl.Int8)


def decision(threshold: float) -> pl.Expr:
    """What a row of `pairs.parquet` says of its pair."""
    kinds = {1: "edge", -1: "no_edge", 0: "uncertain"}
    return leaning(threshold).replace_strict(kinds, default=None)


def model_graphs(pairs: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """A row for each model and pair, from the rows of `pairs.parquet` about one graph.

    A model's decision is that of most of its trials, and its probability is their mean.
    """
    probability = (pl.col("p_edge") + 1 - pl.col("p_no_edge")) / 2
    votes = pairs.with_columns(decision=decision(threshold), probability=probability)
    pooled = votes.group_by("model", *PAIR).agg(
        *_pooled("repeat_agreement"), trials=pl.col("decision").count(), first=pl.col("trial").min()
    )
    return pooled.sort(pl.col("first").min().over("model"), *PAIR).drop("first")


def consensus(models: pl.DataFrame) -> pl.DataFrame:
    """A row for each pair. Every model that answered it has one vote, however many its trials."""
    votes = models.with_columns(decision=pl.when(pl.col("trials") > 0).then("decision"))
    return votes.group_by(PAIR).agg(
        *_pooled("model_agreement"),
        pl.col("repeat_agreement").mean(),
        models=pl.col("decision").count(),
        models_for_edge=IS_EDGE.sum(),
    )


def without_cycles(pairs: pl.DataFrame) -> pl.DataFrame:
    """The pairs, likeliest first. An edge that closes a cycle is `dropped`, and made uncertain."""
    pairs = pairs.sort("probability", *PAIR, descending=[True, False, False], nulls_last=True)
    claimed = edges_of(pairs)
    lost = set(claimed) - set(acyclic(nodes_of(pairs), claimed))
    dropped = pl.Series("dropped", [pair in lost for pair in pairs.select(PAIR).iter_rows()])
    return pairs.with_columns(
        dropped, decision=pl.when(dropped).then(pl.lit("uncertain")).otherwise("decision")
    )


def nodes_of(pairs: pl.DataFrame) -> list[str]:
    return pairs["source"].unique().sort().to_list()


def edges_of(pairs: pl.DataFrame) -> list[Edge]:
    return pairs.filter(IS_EDGE).select(PAIR).rows()


def _pooled(agreement: str) -> list[pl.Expr]:
    """The decision of more than half, the mean probability, and the commonest decision's share."""
    votes = {name: (pl.col("decision") == name).sum() for name in DECISIONS}
    voters = pl.col("decision").count()
    majority = (pl.when(2 * votes[name] > voters).then(pl.lit(name)) for name in DECISIONS)
    return [
        pl.coalesce(*majority, pl.lit("uncertain")).alias("decision"),
        pl.col("probability").mean().round(9),
        pl.when(voters > 1).then(pl.max_horizontal(*votes.values()) / voters).alias(agreement),
    ]


def independences(pairs: pl.DataFrame, records: Records) -> pl.DataFrame:
    """A test for each pair that the graph does not join, with the smallest p-values first."""
    dag = Dag.of(nodes_of(pairs), edges_of(pairs))
    nodes = range(len(dag.names) if len(dag.names) <= MOST_VARIABLES_TESTED else 0)
    below, tests = [dag.descendants(1 << node) for node in nodes], []
    for one, other in combinations(nodes, 2):
        if not (dag.parents[one] | dag.children[one]) >> other & 1:
            # A variable is independent of its non-descendants given its parents.
            ends = (a for a, b in ((one, other), (other, one)) if not below[a] >> b & 1)
            given = min((dag.parents[end] for end in ends), key=int.bit_count)
            tests.append((*dag.named(given), dag.names[one], dag.names[other]))
    frame = pl.DataFrame(
        [(*test[-2:], as_set(test[:-2])) for test in tests],
        {"variable": pl.String, "independent_of": pl.String, "given": pl.String},
        orient="row",
    )
    p = pl.Series("p", independence_p_values(records, tests), pl.Float64)
    frame = frame.with_columns(p).filter(p.is_not_nan()).sort("p", maintain_order=True)
    adjusted = pl.Series("p_holm", holm(np.array(frame["p"])), pl.Float64)
    return frame.with_columns(adjusted, contradicted=adjusted < ALPHA)


def adjustment(pairs: pl.DataFrame, treatment: str, outcome: str) -> pl.DataFrame:
    """The canonical set, and then that of each graph with one uncertain edge, if it differs."""
    nodes, edges = nodes_of(pairs), edges_of(pairs)
    query = Query.of(Dag.of(nodes, edges), treatment, outcome)
    found = query.canonical()

    def row(edge: Edge | tuple[None, None], chance: float | None, on: Query) -> tuple[object, ...]:
        chosen = on.canonical()
        holds = None if found is None or on is query else on.is_valid(found)
        named = NO_SET if chosen is None else as_set(on.dag.named(chosen))
        return treatment, outcome, *edge, chance, named, holds, bool(on.causal())

    rows = [row((None, None), None, query)]
    doubts = pairs.filter(IS_UNCERTAIN).head(MOST_EDGES_TRIED)
    for source, target, chance in doubts.select(*PAIR, "probability").rows():
        dag = Dag.of(nodes, acyclic(nodes, [(source, target), *edges]))
        if (changed := Query.of(dag, treatment, outcome)).canonical() != found:
            rows.append(row((source, target), chance, changed))
    texts = dict.fromkeys(("treatment", "outcome", "if_source", "causes_target"), str)
    schema = {**texts, "probability": float, "adjustment_set": str}
    schema |= {"first_set_still_valid": bool, "has_causal_path": bool}
    frame = pl.DataFrame(rows, pl.Schema(schema), orient="row")
    return frame.sort("first_set_still_valid", maintain_order=True)


def marked(pairs: pl.DataFrame, treatment: str | None, outcome: str | None) -> pl.DataFrame:
    """For a drawing: each pair's mark, and what its `source` is to the effect that was asked."""
    named = {}
    if treatment and outcome:
        query = Query.of(Dag.of(nodes_of(pairs), edges_of(pairs)), treatment, outcome)
        named = dict.fromkeys(query.dag.named(query.canonical() or 0), "adjust for")
        named |= {treatment: "treatment", outcome: "outcome"}
    role = pl.col("source").replace_strict(named, default="", return_dtype=pl.String)
    mark = pl.when(pl.col("decision") != "no_edge").then("decision")
    return pairs.select("model", *COLUMNS, mark=mark, role=role)


def as_set(names: Sequence[str]) -> str:
    return f"{{{', '.join(names)}}}"


def opinions(task: TaskResults, searches: Searches) -> Iterator[Exhibit]:
    unscored = task.scan().filter(has_truth=False)
    answered, is_ok = unscored.filter(status="ok"), pl.col("status") == "ok"
    columns = ("trial", "graph", "metadata", "treatment", "outcome", "records_file")
    asked = answered.select(*columns, "sample_size", "dropped", "noise").sort("trial").collect()
    by_graph = {}
    for number, own in enumerate(asked.partition_by("graph"), 1):
        graph, effect = own["graph"][0], own["treatment", "outcome"].row(0)
        by_graph[graph] = frames = _about(task, own, effect, searches)
        pairs, models = frames["consensus"], frames["model_graphs"].partition_by("model")
        stem = f"graphs/{file_stem(graph)}"
        yield from graph_files(stem, pairs, effect, f"{graph} as dagitty text")
        for one in models:
            yield from graph_files(f"{stem}/{file_stem(one['model'][0])}", one, effect)
        yield from map(Finding, _findings(graph, (task.folder / stem).as_posix(), frames))
        for name, title, panels in (
            ("consensus_graph", "The consensus graph", [pairs.with_columns(model=pl.lit(graph))]),
            ("model_graphs", "Each model's graph", models if models[1:] else []),
        ):
            if panels and len(nodes_of(pairs)) <= MOST_NODES_DRAWN:
                name, title = task.name(name + f"_{number}" * (number > 1)), f"{title} of {graph}"
                rows = pl.concat(marked(panel, *effect) for panel in panels)
                yield graph_chart(name, title, "Causes are above effects.", rows, OPINIONS)
    for suffix, (title, note) in (_LEADING | _FURTHER).items():
        frame = stacked(
            {g: own[suffix] for g, own in by_graph.items() if suffix in own}, "graph", []
        )
        yield task.table(suffix, title, frame, note, leading=suffix in _LEADING)
    missing = pl.col("missing_share")
    groups = unscored.sort("trial").collect().group_by("graph", *ARM, maintain_order=True)
    answers = groups.agg(trials=pl.len(), ok_share=is_ok.mean(), missing_share=missing.mean())
    note = "A missing pair has no vote in the consensus."
    yield task.table("answers", "answers about unknown graphs", answers, note)
    if lost := answers.filter(missing >= _MANY_MISSING).to_dicts():
        named = [f"{arm_name(row)} ({percent(row['missing_share'])})" for row in lost]
        yield Notice(
            f"Many pairs got no probability, and so no vote in the consensus: {listed(named)}. "
            "See why with `causalsweep show`, or set `structured = true` on the model."
        )


def graph_chart(name: str, title: str, caption: str, pairs: pl.DataFrame, footer: str) -> Chart:
    ends = PlotAxis("source", footer, "category"), PlotAxis("target", scale="category")
    return Chart(name, title, caption, "graphs", pairs, *ends, leading=True)


def graph_files(stem: str, pairs: pl.DataFrame, effect: Effect, title: str = "") -> Iterator[File]:
    nodes, edges = tuple(nodes_of(pairs)), tuple(sorted(edges_of(pairs)))
    network = Network("", nodes, edges, treatment=effect[0], outcome=effect[1])
    yield File(f"{stem}.dot", written(network, "digraph").encode())
    yield File(f"{stem}.dagitty", written(network, "dag").encode(), title)
    # Only `edge` may decide, since an expert corrects it. `read_graph` would also heed a cell that
    # says "no_edge" or "dropped", and a 0 under `probability`.
    edge = pl.when(IS_EDGE).then(pl.lit("yes")).otherwise(pl.lit("no"))
    doubt = pl.when("dropped").then(pl.lit("closes a cycle")).when(IS_UNCERTAIN).then("decision")
    pooled = pl.col("probability").alias("pooled_probability")
    rows = pairs.select(*PAIR, edge.alias("edge"), doubt.alias("doubt"), pooled, "^.*_agreement$")
    yield File(f"{stem}.csv", tidy(rows))


def _about(
    task: TaskResults, asked: pl.DataFrame, effect: Effect, searches: Searches
) -> dict[str, pl.DataFrame]:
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
        nodes = frozenset(pairs["source"])
        tests = independences(pairs, searches.records(file, nodes))
        frames["independences"] = tests
        frames["contradictions"] = tests.filter("contradicted").drop("contradicted")
        for name in searches.algorithms:
            if (arrows := searches.learn(name, file, nodes)) is not None:
                found = [decision_on(pair, arrows) for pair in pairs.select(PAIR).iter_rows()]
                pairs = pairs.with_columns(pl.Series(name, found))
    if effect[0] and effect[1]:
        frames["adjustment_sets"] = adjustment(pairs, effect[0], effect[1])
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


def _findings(graph: str, stem: str, frames: dict[str, pl.DataFrame]) -> Iterator[str]:
    pairs, models = frames["consensus"], frames["model_graphs"]["model"].n_unique()
    yield (
        f"The consensus of {count(models, 'model')} on {graph} has "
        f"{count(pairs.filter(IS_EDGE).height, 'edge')}, and leaves "
        f"{pairs.filter(IS_UNCERTAIN).height:,} of its {pairs.height:,} ordered pairs uncertain. "
        f"{OPINIONS} No true graph was given, so nothing is scored. The graph is in `{stem}.dot`."
    )
    if (review := frames["review"]).height:
        yield f"The pairs most worth an expert's look are {_arrows(review, PAIR)}."
    if (dropped := frames["dropped"]).height:
        yield f"To keep the graph acyclic, these edges became uncertain: {_arrows(dropped, PAIR)}."
    if (tests := frames.get("independences", pl.DataFrame())).height:
        failed = [f"{a} and {b} given {z}" for a, b, z, *_, fails in tests.rows() if fails]
        tested = f"of the {count(tests.height, 'testable independence')} that the graph implies"
        if failed:
            yield f"The data contradict {len(failed):,} {tested}: {listed(failed, separator='; ')}."
        else:
            yield f"The data contradict none {tested}. That does not show the graph to be right."
    elif pairs["source"].n_unique() > MOST_VARIABLES_TESTED:
        yield f"A graph of over {MOST_VARIABLES_TESTED} variables is not tested against data."
    if (sets := frames.get("adjustment_sets")) is not None:
        yield f"If the graph is right, {_adjustment(sets.row(0, named=True), sets.slice(1))}"


def _adjustment(first: Row, changes: pl.DataFrame) -> str:
    effect, ends = f"{first['treatment']} on {first['outcome']}", ("if_source", "causes_target")
    if first["adjustment_set"] == NO_SET:
        said = f"no set of these variables is a valid adjustment set for the effect of {effect}."
    else:
        said = f"the adjustment set for the effect of {effect} is {first['adjustment_set']}."
    if not first["has_causal_path"]:
        said += " The graph has no path from the first to the second, so it denies any effect."
    if changes.is_empty():
        return f"{said} No one uncertain edge would change that."
    edges = count(changes.height, "uncertain edge")
    return f"{said} {edges} would change that: {_arrows(changes, ends)}."


def _arrows(rows: pl.DataFrame, ends: Sequence[str]) -> str:
    return listed([f"{source} -> {target}" for source, target in rows.select(ends).rows()])
