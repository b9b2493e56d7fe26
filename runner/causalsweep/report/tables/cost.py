"""Latency, tokens and dollars: per call, per trial, over time and for the whole run."""

from collections.abc import Iterator, Sequence

import polars as pl

from causalsweep.report.exported import Export
from causalsweep.task_api.exhibits import ARM, IS_MODEL, Table, tidy, with_interval
from causalsweep.task_api.layout import JUDGING, Layout
from causalsweep.task_api.task_results import TaskResults, by_arms, compact, of_trials

_TOKENS = ("input_tokens", "output_tokens", "reasoning_tokens")
_COST = pl.col("cost_usd")
LATENCY = pl.when(~pl.col("batch").fill_null(False)).then("latency_s").alias("latency_s")

_PER_TRIAL = (
    "Over scored trials, from the original calls, also where a reply came from the cache or "
    "served two strategies. A trial's latency is the sum over its calls, without waiting or batch "
    "calls. Output tokens include reasoning. A dash means unknown."
)
_PER_CALL = (
    "Latency is one attempt's time at the provider; batch calls are left out of it. Wait "
    "(queueing) and backoff are apart from it. They and the tokens are means per call."
)
_SAVED = (
    "The shares of input tokens that the provider read from its prompt cache and wrote to it. The "
    "saving is against the same tokens at the plain price, and is less than zero where writes cost "
    "more than reads saved. A dash means unknown."
)
_FRONTIER = (
    "On a frontier, no other row of the task scores as well for less, or better for as much."
)

_MOST_PERIODS = 60
_WIDTHS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 24 * 3600)


def total(column: pl.Expr) -> pl.Expr:
    """A sum that is unknown if any of its terms is."""
    return pl.when(column.null_count() == 0).then(column.sum())


def _percentiles(time: str, *percents: int) -> list[pl.Expr]:
    seconds = pl.col(f"{time}_s")
    return [seconds.quantile(p / 100, "linear").alias(f"{time}_p{p}_s") for p in percents]


def usage_tables(task: TaskResults) -> Iterator[Table]:
    """For each arm, and along the one axis, if any, that costs are broken down by."""
    across = [one.column for one in [task.layout.across] if one and one.main]
    title = "Latency, tokens and cost per trial"
    yield Table("cost", title, per_trial(task, task.scan(), ARM), _PER_TRIAL, leading=True)
    for axis in across:
        frame = per_trial(task, task.scan(), [*ARM, axis])
        yield Table(f"cost_by_{axis}", f"{title}, by {axis}", frame, _PER_TRIAL)
    times = ("first_token_s", "tokens_per_s", "wait_s", "backoff_s", "finished_at")
    labels = compact(task.scan("calls").select("trial", *ARM, *across, "step"), task.layout)
    amounts = task.scan("calls").select("batch", *times, *_TOKENS, "cost_usd", LATENCY)
    axes, title = [*across, "step"], "Latency, tokens and cost per call"
    parts = [[_per_call(c), *(_per_call(c, a) for a in axes)] for c in by_arms(labels, amounts)]
    whole, *by_axis = map(pl.concat, zip(*parts, strict=True))
    yield Table("latency", title, whole, _PER_CALL)
    for axis, frame in zip(axes, by_axis, strict=True):
        yield Table(f"latency_by_{axis}", f"{title}, by {axis}", frame, _PER_CALL)
    yield from _prompt_cache(task)


def per_trial(task: TaskResults, trials: pl.LazyFrame, by: Sequence[str]) -> pl.DataFrame:
    right = pl.sum_horizontal(pl.lit(0), *task.layout.counted_correct)
    rows = trials.filter(IS_MODEL, pl.col("status") != "failed").select("trial", *by, correct=right)
    parts = by_arms(compact(rows, task.layout))
    return tidy(pl.concat(_per_trial(part, task.scan("calls"), by) for part in parts))


def _per_trial(trials: pl.DataFrame, calls: pl.LazyFrame, by: Sequence[str]) -> pl.DataFrame:
    amounts = (LATENCY, *map(pl.col, (*_TOKENS, "cost_usd")))
    usage = of_trials(calls, trials).group_by("trial").agg(*map(total, amounts), calls=pl.len())
    correct = pl.when(_COST.is_not_null()).then("correct").sum()
    return (
        trials.join(usage.collect(), "trial", "left")
        .group_by(by)
        .agg(
            pl.len().alias("n"),
            _COST.mean().alias("usd_per_trial"),
            pl.when(correct > 0).then(_COST.sum() / correct).alias("usd_per_correct"),
            total(_COST),
            (pl.col("input_tokens") + pl.col("output_tokens")).mean().alias("tokens_per_trial"),
            pl.col(_TOKENS).mean(),
            pl.col("calls").fill_null(0).mean().alias("calls_per_trial"),
            pl.col("latency_s").mean().alias("latency_mean_s"),
            *_percentiles("latency", 50, 90, 99),
        )
        .sort(by)
    )


def _per_call(calls: pl.DataFrame, *by: str) -> pl.DataFrame:
    """Steps go by their stored replies' times, which a replay keeps, unlike the calls' order."""
    return (
        calls.group_by(*ARM, *by)
        .agg(
            pl.len().alias("calls"),
            pl.col("batch").sum().alias("batch_calls"),
            pl.col("latency_s").mean().alias("latency_mean_s"),
            *_percentiles("latency", 50, 90, 99),
            *_percentiles("first_token", 50, 90),
            pl.col("tokens_per_s").median().alias("tokens_per_second"),
            pl.col("wait_s", "backoff_s", *_TOKENS).mean(),
            usd_per_call=_COST.mean(),
            cost_usd=total(_COST),
            first=pl.min("finished_at"),
        )
        .sort(*ARM, *["first"] * ("step" in by), *by)
        .drop("first")
    )


def _prompt_cache(task: TaskResults) -> Iterator[Table]:
    """No table if no call of the task met a prompt cache."""
    read, written, sent = (pl.col(f"{n}_tokens") for n in ("cached_input", "cache_write", "input"))
    calls = task.scan("calls")
    met = (read.fill_null(0) + written.fill_null(0)) > 0
    if calls.filter(met).head(1).collect().is_empty():
        return
    saved = pl.when(met).then("saved_usd").otherwise(0.0)
    amounts = calls.select("trial", *ARM, read, written, sent, "cost_usd", saved)
    cost, saving = total(_COST), total(pl.col("saved_usd"))
    frame = (
        compact(amounts, task.layout)
        .group_by(ARM)
        .agg(
            pl.len().alias("calls"),
            sent.sum(),
            read_share=read.sum() / sent.sum(),
            written_share=written.sum() / sent.sum(),
            usd_without=cost + saving,
            cost_usd=cost,
            saved_usd=saving,
        )
        .sort(ARM)
    )
    yield Table("cost_saved", "Saved by the provider's prompt cache", frame, _SAVED)


def judging(results: Export) -> Table:
    calls = results.scan("calls").filter(pl.col("task").str.ends_with(JUDGING)).unique("key")
    judges = calls.group_by(pl.col("task").str.strip_suffix(JUDGING), judge="model")
    frame = judges.agg(pl.len().alias("calls"), pl.col(_TOKENS).mean(), total(_COST)).collect()
    note = "No other cost table counts these calls. Equal answers to a question share one call."
    return Table("cost_of_judging", "What the judge cost", frame.sort("task"), note, leading=True)


def frontier(layout: Layout, scores: pl.DataFrame, costs: pl.DataFrame) -> Table:
    metric = layout.headline
    amounts = {"cost": "usd_per_trial", "token": "tokens_per_trial", "latency": "latency_p50_s"}
    scores = scores.join(costs.select(*ARM, *amounts.values()), ARM, maintain_order="left")
    frame = scores.select(*ARM, "n", *with_interval(metric.column), *amounts.values())
    score = scores.select(pl.when(pl.col("ok_trials") > 0).then(metric.column)).to_series()
    for name, amount in amounts.items():
        is_on = _on_frontier(score.cast(float) * metric.sign, frame[amount].cast(float))
        frame = frame.with_columns(is_on.alias(f"on_{name}_frontier"))
    return Table("frontier", "Score against cost and latency", frame, _FRONTIER)


def _on_frontier(scores: pl.Series, costs: pl.Series) -> pl.Series:
    """Null for a row that lacks either."""
    score, cost = scores.to_numpy(), costs.to_numpy()
    is_as_good = (score[:, None] >= score) & (cost[:, None] <= cost)  # NaN is never that
    beaten_by = (is_as_good & ~is_as_good.T).sum(axis=0)
    return pl.Series(beaten_by == 0).set(scores.is_null() | costs.is_null(), None)


def timeline(results: Export) -> Table:
    tokens = pl.col("input_tokens") + pl.col("output_tokens")
    seconds = (
        results.scan("calls")
        .filter("paid", pl.col("finished_at").is_not_null())
        .group_by("model", second=pl.col("finished_at").floor().cast(pl.Int64))
        .agg(
            calls=pl.len(),
            tokens=tokens.sum(),
            uncounted=tokens.null_count(),
            retries=(pl.col("attempts") - 1).clip(0).sum(),
            throttled=pl.col("throttled").sum(),
        )
        .collect()
        .with_columns(pl.col("second") - pl.col("second").min())
    )
    busy = seconds["second"].unique()
    width = next((w for w in _WIDTHS_S if (busy // w).n_unique() <= _MOST_PERIODS), _WIDTHS_S[-1])
    # An idle stretch, such as an outage or the time between two starts, keeps its two ends.
    periods = (busy // width).unique()
    shown = pl.concat([(periods - 1).clip(0), periods, periods + 1]).unique().sort().head(-1)
    totals = seconds.group_by("model", pl.col("second") // width).sum()
    frame = (
        shown.to_frame()
        .join(seconds.select("model").unique(), how="cross")
        .join(totals, ["model", "second"], "left")
        .fill_null(0)
        .sort("model", "second")
        .select(
            "model",
            (pl.col("second") * width).alias("elapsed_s"),
            "calls",
            (pl.col("calls") * 60 / width).alias("calls_per_minute"),
            pl.when(uncounted=0).then(pl.col("tokens") * 60 / width).alias("tokens_per_minute"),
            "retries",
            "throttled",
        )
    )
    note = (
        f"The calls that this run bought, by the period of {width:,} s in which each ended. "
        "Of an idle stretch only the first and last period are listed."
    )
    return Table("timeline", "Throughput, retries and throttling over time", frame, note)


def summary(results: Export) -> Table:
    found = results.provenance
    dollars = {key: found.get(key) for key in ("spent_usd", "cost_to_reproduce_usd")}
    row = {**found["trials"], "complete": results.complete, **dollars}
    frame = pl.DataFrame([row], schema_overrides=dict.fromkeys(dollars, pl.Float64))
    return Table("run", "The run's trials and spend", frame, "A dash means unknown.")
