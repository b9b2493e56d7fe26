"""Who is best and by how much: arms in order, and paired differences between them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product

import numpy as np
import polars as pl

from causalsweep.stats.intervals import Floats
from causalsweep.stats.paired import MOST_IN_PAIRS, Arms, Labels, between, lead, line_up, with_tests
from causalsweep.stats.scores import on_shared_cases
from causalsweep.task_api.exhibits import (
    ARM,
    IS_MODEL,
    Rescored,
    Table,
    arm_name,
    percent,
    stacked,
    with_interval,
)
from causalsweep.task_api.layout import BASELINE, Layout, Metric, Row
from causalsweep.task_api.task_results import TaskResults, best_first, of_models, rank_keys

_SPENDS = ("usd_per_trial", "tokens_per_trial")

_LEAD = (
    "The best arm against the best of any other model, against its own model's next strategy, and "
    "against the best baseline, on the cases that all arms have. Brackets hold 95% intervals. "
    "p adjusted allows for the choice: it is the largest p against any such rival, times the "
    "number of choices that the best arm was picked from."
)
_STOPPING = (
    "An arm got the first cases of each series, up to the number given. What was saved is the "
    "trials that it did not need, at the mean of those that it had."
)
_PROFILE = (
    "Each task's headline metric, with its 95% interval, for the model's best strategy and for the "
    "best baseline. Tasks differ in their metrics and in how hard they are, so set a score against "
    "its own baseline rather than against another task."
)

TESTS = (
    "Brackets hold 95% intervals, which go with p. The adjusted p allows for the other tests of "
    "its family, so judge by that one."
)
PAIRED = f"A difference is the row's score less the other's, on the cases that both met. {TESTS}"
_MANY = f" Among over {MOST_IN_PAIRS}, each is compared only with the first."

Mix = dict[int, float]

_EQUAL_SPEND = (
    "Tokens are input plus output. A score per 1000 tokens is what the same spend buys of each "
    "strategy. Versus is the best that the model does without the strategy on as many tokens per "
    "trial or fewer: another strategy, or a random split of the cases between two. The cheapest "
    f"has no such rival. Differences are paired by case, and a family is one model's rows. {TESTS}"
)


def ranked_arms(task: TaskResults) -> list[Row]:
    """The arms from the best down. Of tied ones the cheapest is first, and beaten ones are last.

    Each also has `usd_per_trial` and `tokens_per_trial`, if those are known for every arm.
    """
    rows = task.ranking()
    if rows.is_empty():
        return []
    costs = task.tables["cost"].frame.select(*ARM, *_SPENDS)
    stops = [arm_name(dict(stop)) for stop in task.stops or () if stop["reason"] == "beaten"]
    is_beaten = pl.format("{} with {}", *ARM).is_in(stops)
    return (
        rows.join(costs, ARM, "left", maintain_order="left")
        .with_columns(pl.when(~pl.col(spend).has_nulls()).then(spend) for spend in _SPENDS)
        .sort(is_beaten, *rank_keys(task.layout), *_SPENDS, maintain_order=True)
        .to_dicts()
    )


def lead_table(task: TaskResults) -> Table:
    layout, frames = task.layout, {}
    if ranked := ranked_arms(task):
        shared = on_shared_cases(layout, task.frame)
        arms = line_up(shared, ARM, layout.conditions, layout.compared, layout.spans)
        best, *rest = ranked
        own = [row for row in rest if row["model"] == best["model"]]
        strategies = [r for r in own if 0 not in (r.get("tool_calls"), best.get("tool_calls"))]
        baseline = best_first(task["overall"].filter(~IS_MODEL), layout).head(1).to_dicts()
        place = {(labels["model"], labels["strategy"]): i for i, labels in enumerate(arms.labels)}
        for against, rivals, choices in (
            ("model", [row for row in rest if row["model"] != best["model"]], 1 + len(own)),
            ("strategy", strategies, 1),
            ("baseline", baseline, len(ranked)),
        ):
            first, *others = (place[row["model"], row["strategy"]] for row in (best, *rivals))
            if others and (found := lead(arms, first, others, choices, layout.unit)).height:
                pair = {name: best[name] for name in ARM}
                pair |= {"versus": rivals[0]["model"], "versus_strategy": rivals[0]["strategy"]}
                frames[against] = pl.DataFrame([pair] * found.height).hstack(found)
    return task.table("lead", "the lead of the best arm", stacked(frames, "against", []), _LEAD)


def stopping_table(task: TaskResults, costs: pl.DataFrame) -> Table:
    frame, saved = pl.DataFrame(), pl.col("trials_saved")
    if task.stops:
        frame = (
            pl.DataFrame(task.stops, schema_overrides={"beaten_by": pl.String})
            .join(costs, ARM, "left", maintain_order="left")
            .select(
                *task.stops[0],
                calls_saved=(saved * pl.col("calls_per_trial")).round().cast(pl.Int64),
                usd_saved=saved * pl.col("usd_per_trial"),
            )
        )
    return task.table("stopping", "arms that stopped early", frame, _STOPPING, leading=True)


def profile(tasks: Sequence[TaskResults]) -> Iterator[Table]:
    """The table `profile`, if models have scores in more than one task."""
    if len(parts := [_best_of_each_model(task) for task in tasks if task.has_scores]) > 1:
        frame = pl.concat(parts, how="vertical_relaxed")
        yield Table("profile", "Profile across the tasks", frame, _PROFILE, leading=True)


def _best_of_each_model(task: TaskResults) -> pl.DataFrame:
    layout, metric = task.layout, task.layout.headline
    baseline = best_first(task["overall"].filter(~IS_MODEL), layout).head(1)
    ends = zip(with_interval(metric.column), with_interval("score"), strict=True)
    best = task.ranking().unique("model", keep="first", maintain_order=True)
    return best.select(
        pl.lit(layout.name).alias("task"),
        pl.col("model", "strategy").cast(pl.String),
        pl.lit(metric.name).alias("metric"),
        "n",
        *(pl.col(column).alias(name) for column, name in ends),
        baseline=pl.lit(baseline["strategy"].first(), pl.String),
        baseline_score=pl.lit(baseline[metric.column].first(), pl.Float64),
    )


def trials_for(task: TaskResults, factor: str) -> tuple[pl.DataFrame, str]:
    """The trials with the scores that a factor's levels are compared on, and a note on those."""
    for rescored in task.own(Rescored):
        if rescored.axis == factor:
            return rescored.frame, f" {rescored.note}"
    if factor != "strategy" or "tool_calls" not in task.frame.columns:
        return task.frame, ""
    calls = pl.col("tool_calls")
    is_idle = ((calls.count() > 0) & (calls.sum() == 0)).over(ARM)
    scores = (pl.when(~is_idle).then(name) for name in task.layout.scores)
    return task.frame.with_columns(scores), " An arm that called none of its tools is left out."


def lined_up(layout: Layout, trials: pl.DataFrame, axes: Sequence[str] = ()) -> Arms:
    """An arm for each model, strategy and value of these paired axes."""
    matched = [name for name in layout.conditions if name not in axes]
    return line_up(trials, [*ARM, *axes], matched, layout.compared, layout.spans)


def difference_tables(task: TaskResults) -> Iterator[Table]:
    layout, arms = task.layout, lined_up(task.layout, task.frame)

    def table(
        name: str, title: str, contrasts: Iterable[Labels], family: Sequence[str], more: str = ""
    ) -> Table:
        note = f"{PAIRED} A family is the rows of one {' and '.join(family)}.{more}"
        return task.table(name, title, with_tests(contrasts, layout.unit, family), note)

    plurals = {"strategy": "strategies", "model": "models"}
    plurals |= {axis.column: f"{axis.name}s" for axis in layout.axes if axis.paired}
    for factor, plural in plurals.items():
        trials, more = trials_for(task, factor)
        if trials[factor].n_unique() > 1:
            axes = [] if factor in ARM else [factor]
            paired = lined_up(layout, trials, axes) if axes or trials is not task.frame else arms
            title, held = f"differences between {plural}", [name for name in ARM if name != factor]
            more += _MANY * (trials[factor].n_unique() > MOST_IN_PAIRS)
            yield table(f"{factor}_differences", title, between(paired, factor), held, more)
    title = "against the best baseline"
    yield table("vs_baseline", title, _against_baselines(layout, arms, {}), ["model"])
    cells = (
        contrast
        for cell, part in (arms.split(layout.cell) if layout.cell else ())
        for contrast in _against_baselines(layout, part, cell)
    )
    yield table("vs_baseline_by_cell", f"{title}, in each cell of the grid", cells, ARM)


def _against_baselines(layout: Layout, arms: Arms, cell: Labels) -> Iterator[Labels]:
    models = [arm for arm, labels in enumerate(arms.labels) if labels["model"] != BASELINE]
    by_metric = []
    for metric in arms.scores:
        means = arms.means(metric) * layout.metric(metric).sign
        means[models] = np.nan
        if not np.isnan(means).all():
            best = int(np.nanargmax(means))
            against = arms.contrasts(metric, [(arm, best) for arm in models])
            by_metric.append([{"versus": arms.labels[best]["strategy"]} | one for one in against])
    for arm, *found in zip(models, *by_metric, strict=True):
        yield from (arms.labels[arm] | cell | contrast for contrast in found)


def equal_spend(task: TaskResults, costs: pl.DataFrame) -> Table:
    """Spend is matched by sharing out the cases, so nothing is extrapolated.

    To give a random 30% to one strategy and the rest to another costs, and scores, just that mix.
    """
    layout, metric = task.layout, task.layout.headline
    trials = of_models(trials_for(task, "strategy")[0]).drop_nulls(metric.column)
    arms = lined_up(layout, trials)
    known = costs.join(
        pl.DataFrame(arms.labels, dict.fromkeys(ARM, str)), ARM, "semi", maintain_order="left"
    )
    known = known.filter(pl.col("tokens_per_trial") > 0).filter(pl.len().over("model") > 1)
    spends = known.select(*ARM, "tokens_per_trial")
    frame = with_tests(_contrasts(arms, metric, spends), layout.unit, ["model"])
    if not frame.is_empty():
        score = pl.Series(metric.column, arms.means(metric.column))
        rate = 1000 * pl.col(metric.column) / pl.col("tokens_per_trial")
        is_a_gain = metric.worst == 0 and metric.sign > 0
        frame = (
            spends.join(pl.DataFrame(arms.labels).with_columns(score), ARM, maintain_order="left")
            .with_columns([rate.alias(f"{metric.column}_per_1000_tokens")] * is_a_gain)
            .join(frame, ARM, "left", maintain_order="left")
            .select(pl.exclude("metric", "score", "^cases_(needed|for_.*)$"))
        )
    return task.table("equal_spend", "strategies at equal token spend", frame, _EQUAL_SPEND)


def _contrasts(arms: Arms, metric: Metric, spends: pl.DataFrame) -> Iterator[Labels]:
    means = arms.means(metric.column) * metric.sign
    position = {(labels["model"], labels["strategy"]): i for i, labels in enumerate(arms.labels)}
    for model in spends.partition_by("model"):
        tokens = {position[name, strategy]: spend for name, strategy, spend in model.rows()}
        for arm, budget in tokens.items():
            rivals = {other: spend for other, spend in tokens.items() if other != arm}
            if mix := _best_mix(rivals, means, budget):
                names = [arms.labels[other]["strategy"] for other in mix]
                parts = map("{} {}".format, map(percent, mix.values()), names)
                yield {
                    **arms.labels[arm],
                    "versus": " + ".join(parts) if names[1:] else names[0],
                    "versus_tokens": sum(rivals[other] * share for other, share in mix.items()),
                    **arms.contrast(metric.column, arm, mix),
                }


def _best_mix(spends: Mapping[int, float], means: Floats, budget: float) -> Mix:
    """With one limit to keep, the best mix never needs more than two strategies."""
    within = [arm for arm in spends if spends[arm] <= budget]
    beyond = [arm for arm in spends if spends[arm] > budget]
    mixes = [{arm: 1.0} for arm in within]
    for cheap, costly in product(within, beyond):
        share = (budget - spends[cheap]) / (spends[costly] - spends[cheap])
        mixes.append({costly: share, cheap: 1 - share})
    return max(
        mixes,
        key=lambda mix: round(sum(means[arm] * share for arm, share in mix.items()), 10),
        default={},
    )
