"""A task's score tables: those that every task has, and those of chains, classes and a judge."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import polars as pl

from causalsweep.core.text import capitalised
from causalsweep.manifest.models import as_written
from causalsweep.stats.scores import (
    LOSSES,
    SEQUENTIAL,
    estimate,
    is_uneven,
    on_shared_cases,
    scores_by,
    scoring_note,
    without_answer,
)
from causalsweep.task_api.exhibits import (
    ARM,
    BARS,
    BRACKETS,
    IS_MODEL,
    Chart,
    Finding,
    PlotAxis,
    Table,
    by_axis,
    share_of,
    side_by_side,
    stacked,
    with_interval,
)
from causalsweep.task_api.layout import Layout
from causalsweep.task_api.task import WITHOUT_REASK
from causalsweep.task_api.task_results import UNSCORED, TaskResults, shown_baselines

_MOST_BLOCKS, _LETTERS_OF_A_BLOCK, _MOST_BASELINES = 3, 12, 2
_AFTER_STOPPING = (
    " An arm's cases depended on its scores, and the intervals allow for that. Rows may rest on "
    "different cases, so compare arms by their paired differences or ratios."
)

_CHAIN = (
    "How often each part is right, among the trials that reached it. First error is the share of "
    "those trials in which it is the first that is wrong."
)
_GIVEN_INPUT = (
    " A part is also judged against what follows from the model's own earlier steps, so a gap "
    "between the two is error carried forward."
)

_TRUTH, _SAID, _RIGHT = pl.col("truth"), pl.col("predicted"), pl.col("correct")
_NO_ANSWER = "A trial with no answer lowers its class's recall, and no class's precision."


def score_tables(task: TaskResults) -> Iterator[Table]:
    """The scores over all cases, for a paper, by every cell of the grid, and by each axis alone."""
    layout = task.layout
    frame = task.plus(*(axis.column for axis in layout.axes), *layout.shares)
    constant = {axis.column for axis in layout.axes if frame[axis.column].n_unique() == 1}

    @cache  # tables that differ only in constant labels have the same numbers
    def scores_for(*varied: str) -> pl.DataFrame:
        return scores_by(layout, frame, varied)

    def table(suffix: str, title: str, by: Sequence[str]) -> Table:
        found = scores_for(*(name for name in by if name not in constant))
        fixed = frame.head(1).select(name for name in by if name in constant)
        scores = found.with_columns(pl.lit(column).first() for column in fixed)
        scores = scores.select(*ARM, *by, pl.exclude(*ARM, *by))
        note = scoring_note(layout, scores) + _AFTER_STOPPING * (SEQUENTIAL in frame.columns)
        return task.table(suffix, title, scores, note)

    yield table("overall", "scores over all cases", [])
    *first, last = [*ARM, *(a.name for a in layout.axes if a.column in layout.main_labels)]
    yield table("", f"scores by {', '.join(first)} and {last}", layout.cell)
    for axis in layout.axes:
        is_fixed_label = axis.column in constant and axis.role != "case"
        if axis.report != "none" and (axis.main or not is_fixed_label):
            found = table(by_axis(axis), f"scores by {axis.name}", [axis.column])
            yield found if axis.main else replace(found, frame=found.frame.drop_nulls(axis.column))
    yield _for_a_paper(task)


def _for_a_paper(task: TaskResults) -> Table:
    """A row for each arm: its leading scores, its cost, and how its trials ended.

    A few sizes get a block of columns each, unless they belong to different named graphs.
    """
    layout, overall, axis = task.layout, task["overall"], task.layout.across
    headline, *others = (metric.column for metric in layout.leading)
    baselines = shown_baselines(overall, layout, _MOST_BASELINES)
    rows = pl.concat([overall.filter(IS_MODEL), baselines])
    frame = rows.select(*ARM, *with_interval(headline))
    blocks = task[by_axis(axis)] if axis and by_axis(axis) in task else overall
    is_named = "graph" in task.frame and task.frame["graph"].n_unique() > 1
    if axis and overall.height < blocks.height <= _MOST_BLOCKS * overall.height and not is_named:
        fit = sum(len(metric.name) for metric in layout.leading) <= _LETTERS_OF_A_BLOCK
        across = side_by_side(blocks, ARM, axis, [headline, *others * fit])
        frame, others = frame.join(across, ARM, "left", maintain_order="left"), others * (not fit)
    frame = frame.hstack([rows[name] for name in others])
    if "cost" in task.tables and (costs := task.tables["cost"].frame)["usd_per_trial"].sum():
        frame = frame.join(costs.select(*ARM, "usd_per_trial"), ARM, "left", maintain_order="left")
    endings = notable(layout, overall)
    frame = frame.hstack(rows.select(*(pl.when(IS_MODEL).then(name) for name in endings), "n"))
    note = BRACKETS + " Scores are on the cases that all arms have." * is_uneven(layout, overall)
    if any(name in endings for name in LOSSES):
        note += f" Percentages are of a row's trials. {without_answer(layout)}"
        note += " A failed one is left out." * ("failed_share" in endings)
    note += " A reasked trial got a follow-up for its answer." * ("reasked_share" in endings)
    return task.table("main", "main results", frame, note, leading=True)


def notable(layout: Layout, scores: pl.DataFrame) -> list[str]:
    """A score table's columns on lost trials and follow-ups that aren't all 0, and tool calls."""
    shares = [
        name for name in (*LOSSES, UNSCORED, *layout.losses, "reasked_share") if name in scores
    ]
    models = scores.filter(IS_MODEL)
    return [name for name in shares if models[name].sum()] + ["tool_calls"] * (
        "tool_calls" in scores
    )


def agreement(task: TaskResults) -> Table:
    layout, share, score = task.layout, pl.col("agreement"), task.layout.headline
    split = {f"{score.column}_if_unanimous": share == 1, f"{score.column}_if_split": share < 1}
    frame = estimate(
        task.plus("agreement").drop_nulls(["agreement", score.column]),
        ARM,
        [
            "agreement",
            (share == 1).alias("unanimous"),
            *(pl.when(kind).then(score.column).alias(name) for name, kind in split.items()),
        ],
        unit=layout.unit,
        bounds=dict.fromkeys(split, score.bounds),
    )
    note = f"Agreement is the share of a vote's answers that are with the majority. {BRACKETS}"
    return task.table("agreement", "agreement in votes", frame, note)


def by_tag(task: TaskResults) -> Table:
    layout, models = task.layout, task.models
    frames = {}
    for tag in sorted({tag for model in models for tag in model["tags"]}):
        given = {model["name"]: model["tags"][tag] for model in models if tag in model["tags"]}
        order = sorted(given.values(), key=lambda value: (isinstance(value, str), value))
        value = (
            pl.col("model")
            .cast(pl.String)
            .replace_strict(
                {name: as_written(value) for name, value in given.items()},
                default=None,
                return_dtype=pl.Enum(list(dict.fromkeys(map(as_written, order)))),
            )
        )
        tagged = task.frame.with_columns(value=value).drop_nulls("value")
        scores = estimate(
            tagged, ["value", "strategy"], layout.scores, unit=layout.unit, bounds=layout.bounds
        )
        frames[tag] = scores.cast({"value": pl.String})
    note = f"Models with the same value are pooled, and are not a sample of models. {BRACKETS}"
    return task.table("by_tag", "scores by the models' tags", stacked(frames, "tag", []), note)


def reask_table(task: TaskResults) -> Table:
    layout = task.layout
    without = {name: name + WITHOUT_REASK for name in (*layout.compared, "status")}
    frame = pl.DataFrame()
    if "reasks" in task.frame.columns and task.frame["reasks"].sum():
        rows = task.plus(*without.values()).filter(IS_MODEL).drop_nulls("reasks")
        scores = [column for name in layout.compared for column in (name, without[name])]
        shares = [
            (pl.col("reasks") > 0).alias("reasked_share"),
            (pl.col("status") == "unparsed").alias("unparsed_share"),
            (pl.col(without["status"]).cast(pl.String) == "unparsed").alias("unparsed_first_share"),
        ]
        bounds = layout.bounds | {without[name]: layout.bounds[name] for name in layout.compared}
        frame = estimate(rows, ARM, scores, unit=layout.unit, shares=shares, bounds=bounds)
    note = (
        "A score without reask is what the same trials got before any follow-up, and unparsed "
        "first is the share that had no answer then. All other tables include the follow-ups. "
        f"{BRACKETS}"
    )
    return task.table("reask", "scores with and without follow-ups", frame, note)


def chain_exhibits(task: TaskResults) -> Iterator[Table | Chart]:
    layout = task.layout
    if not layout.steps:
        return
    is_chain = pl.any_horizontal(pl.col(list(layout.steps.values())).is_not_null())
    if not task.scored().select(is_chain.any()).collect().item():
        return
    scores = {step: _step_columns(layout, step) for step in layout.steps}
    chains = task.plus(*(column for own in scores.values() for column in own.values()))
    chains, title = chains.filter(is_chain), "the chain, step by step"
    has_input = any("vs_input" in own for own in scores.values())
    note = _CHAIN + _GIVEN_INPUT * has_input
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


def _step_columns(layout: Layout, step: str) -> dict[str, str]:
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


def class_tables(task: TaskResults) -> Iterator[Table]:
    if not task.layout.has_classes:
        return
    trials = on_shared_cases(task.layout, task.plus("truth", "predicted")).drop_nulls("correct")
    trials = trials.with_columns(_TRUTH.cast(str), _SAID.cast(str))
    if trials.is_empty():
        return
    by_class = _by_class(trials)
    note = (
        f"{_NO_ANSWER} Brackets hold 95% intervals; n counts the trials with the class as target."
    )
    yield task.table("classes", "precision, recall and F1 by class", by_class, note)
    note = f"The mean of the classes' recalls. {BRACKETS}"
    yield task.table("balanced", "balanced accuracy", _balanced(trials, by_class), note)
    classes = sorted({*trials["truth"], *trials["predicted"].drop_nulls()})
    counts = {f"answered {name}": (name == _SAID).sum() for name in classes}
    confusion = trials.group_by(*ARM, "truth").agg(**counts, unanswered=_SAID.null_count())
    note = "The number of trials with each target and each answer."
    yield task.table("confusion", "confusion table", confusion.sort(*ARM, "truth"), note)


def _by_class(trials: pl.DataFrame) -> pl.DataFrame:
    """A trial counts once for its target and once for its answer. F1 is the mean over both."""
    as_target = trials.with_columns(_TRUTH.alias("class"), recall=_RIGHT)
    as_answer = trials.drop_nulls("predicted").with_columns(_SAID.alias("class"), precision=_RIGHT)
    both, by = pl.concat([as_target, as_answer], how="diagonal"), [*ARM, "class"]
    scores = estimate(both, by, ["recall"], shares=[pl.col("precision"), _RIGHT.alias("f1")])
    names = (end for name in ("precision", "recall", "f1") for end in with_interval(name))
    return scores.select(*by, "n", *names)


def _balanced(trials: pl.DataFrame, by_class: pl.DataFrame) -> pl.DataFrame:
    """The interval of the weighted mean allows for clusters, but is too narrow if a class is rare.

    So it is widened to that from squaring and adding the recalls' own margins (Newcombe, 1998).
    """
    name, low, high = with_interval("balanced_accuracy")
    weight = pl.len().over(ARM) / _TRUTH.n_unique().over(ARM) / pl.len().over(*ARM, "truth")
    means = estimate(trials.with_columns(w=weight), ARM, [_RIGHT.alias(name)], weight="w")
    recall, recalls = pl.col("recall"), by_class.drop_nulls("recall").group_by(ARM)
    below, above = (
        ((pl.col(end).fill_null(bound) - recall) ** 2).sum().sqrt() / pl.len()
        for end, bound in (("recall_low", 0), ("recall_high", 1))
    )
    margins = recalls.agg(pl.sum("n"), below=below, above=above)
    return (
        means.drop("n")
        .join(margins, ARM, maintain_order="left")
        .select(
            *ARM,
            "n",
            name,
            pl.col(low).clip(upper_bound=pl.col(name) - pl.col("below")),
            pl.col(high).clip(lower_bound=pl.col(name) + pl.col("above")),
            "no_interval",
        )
    )


def judge_agreement(task: TaskResults) -> Iterator[Table | Finding]:
    """Each labelled answer counts once, however many trials its case has."""
    if not task.layout.judge or "human_label" not in task.layout.columns:
        return
    human, judge = pl.col("human_label"), pl.col("judge_label")
    rows = task.plus("human_label", "judge_label").filter(IS_MODEL, judge.is_not_null())
    rows = rows.unique("case").with_columns(judge=pl.lit(task.layout.judge))
    if rows.is_empty():
        return
    agrees = human == judge
    by_chance = human.mean() * judge.mean() + (1 - human.mean()) * (1 - judge.mean())
    more = rows.select(
        kappa=(agrees.mean() - by_chance) / (1 - by_chance),
        wrongly_accepted=(judge & ~human).sum(),
        wrongly_rejected=(human & ~judge).sum(),
    )
    frame = estimate(rows, ["judge"], [agrees.alias("agrees")]).hstack(more)
    note = "Brackets hold a 95% interval; n counts the answers that a person has labelled."
    yield task.table("judge", "the judge against human labels", frame, note, leading=True)
    agreed = share_of(frame.row(0, named=True), "agrees")
    yield Finding(f"The judge agrees with the human labels on {agreed} of {rows.height:,} answers.")
