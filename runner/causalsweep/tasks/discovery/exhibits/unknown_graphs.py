"""The tables, files, drawings and findings of graphs whose edges are unknown."""

from collections.abc import Iterator, Sequence

import polars as pl

from causalsweep.core.text import count
from causalsweep.graphs.formats.dot import written
from causalsweep.graphs.network import Network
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
from causalsweep.tasks.discovery.algorithms import decision_on
from causalsweep.tasks.discovery.exhibits.comparisons import Searches
from causalsweep.tasks.discovery.exhibits.consensus import (
    COLUMNS,
    IS_EDGE,
    IS_UNCERTAIN,
    MOST_VARIABLES_TESTED,
    NO_SET,
    OPINIONS,
    PAIR,
    adjustment,
    consensus,
    edges_of,
    independences,
    marked,
    model_graphs,
    nodes_of,
    without_cycles,
)
from causalsweep.tasks.discovery.records import file_stem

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
        yield from graph_files(graph, pairs, models, effect)
        yield from map(Finding, _findings(task, graph, frames))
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


def graph_files(
    graph: str, pairs: pl.DataFrame, models: Sequence[pl.DataFrame], effect: Effect
) -> Iterator[File]:
    stem = f"graphs/{file_stem(graph)}"
    yield from _files(stem, pairs, effect, f"{graph} as dagitty text")
    for own in models:
        yield from _files(f"{stem}/{file_stem(own['model'][0])}", own, effect)


def _files(stem: str, pairs: pl.DataFrame, effect: Effect, title: str = "") -> Iterator[File]:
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
        nodes = nodes_of(pairs)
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


def _findings(task: TaskResults, graph: str, frames: dict[str, pl.DataFrame]) -> Iterator[str]:
    pairs, models = frames["consensus"], frames["model_graphs"]["model"].n_unique()
    path = task.folder / "graphs" / f"{file_stem(graph)}.dot"
    yield (
        f"The consensus of {count(models, 'model')} on {graph} has "
        f"{count(pairs.filter(IS_EDGE).height, 'edge')}, and leaves "
        f"{pairs.filter(IS_UNCERTAIN).height:,} of its {pairs.height:,} ordered pairs uncertain. "
        f"{OPINIONS} No true graph was given, so nothing is scored. The graph is in "
        f"`{path.as_posix()}`."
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
