"""What a profile measured, as a table, a figure and a recommended concurrency."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

import polars as pl

from causalsweep.core.files import replacing
from causalsweep.report.own_load import IS_CLIENT_BUSY, slowdown
from causalsweep.report.publish import every_format, write_figures, write_tables
from causalsweep.store.replies import StoredReply
from causalsweep.task_api.exhibits import Chart, PlotAxis, Table, distinct, tidy

NAME = "latency_profile"
_IS_UNFILLED = pl.col("in_flight") < 0.7 * pl.col("concurrency")
_NEARLY_FASTEST = 0.85
_NOTE = (
    "Per call, without the first wave at each concurrency. In flight is the p90. First token "
    "is a median, as is one reply's tokens per second. Slowdown is against like calls at the "
    "lowest concurrency. Right answers per call are pooled over all concurrencies. With under 100 "
    "calls, p99 is little more than the slowest. A dash means unknown."
)


class TimedCall(NamedTuple):
    task: str
    strategy: str
    slots_held: int
    began_s: float
    ended_s: float
    """From taking a slot to giving it up, which includes waits and retries."""
    in_flight: int | None
    client_lag_s: float | None
    latency_s: float | None
    first_token_s: float | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None

    @classmethod
    def of(
        cls, reply: StoredReply, task: str, strategy: str, held: int, began: float, ended: float
    ) -> "TimedCall":
        effort, usage = reply.effort, reply.completion.usage
        times = (effort.in_flight, effort.client_lag_s, effort.latency_s, effort.first_token_s)
        amounts = (usage.input_tokens, usage.output_tokens, reply.cost_usd)
        return cls(task, strategy, held, began, ended, *times, *amounts)


@dataclass(slots=True)
class Level:
    """One model at one concurrency."""

    model: str
    concurrency: int
    calls: dict[bytes, TimedCall] = field(default_factory=dict)
    right: float = 0
    scored_calls: int = 0
    """The calls of the trials that `right` counts."""
    throttled: int = 0
    errors: list[str] = field(default_factory=list)


def profile_table(levels: Sequence[Level]) -> Table:
    models = dict.fromkeys(level.model for level in levels)
    rows = [row for model in models for row in _rows([x for x in levels if x.model == model])]
    frame = pl.DataFrame(rows, infer_schema_length=None).cast({pl.Null: pl.Float64})
    return Table(NAME, "Latency and throughput by concurrency", tidy(frame), _NOTE)


def _calls(level: Level) -> pl.DataFrame:
    """In the order in which they began."""
    schema = get_type_hints(TimedCall)
    calls = pl.DataFrame(list(level.calls.values()), schema=schema, orient="row").sort("began_s")
    calls = calls.with_columns(pl.col("began_s", "ended_s") - pl.min("began_s"))
    labels = pl.lit(level.model).alias("model"), pl.lit(level.concurrency).alias("concurrency")
    return calls.select(*labels, pl.all())


def _steady(level: Level) -> pl.DataFrame:
    """Without the first wave, which opens connections, or the last calls, which have it quiet."""
    calls, held = _calls(level).slice(level.concurrency), pl.col("slots_held")
    last = pl.col("began_s").filter(held == held.max()).max()
    return calls.filter(pl.col("began_s") <= last).with_columns(step=pl.lit(""))


def _calls_per_second(level: Level) -> float:
    """While the slots were full. A call that lies partly in that time counts in part."""
    began, ended, steady = pl.col("began_s"), pl.col("ended_s"), _steady(level)
    start = steady["began_s"][min(level.concurrency, steady.height // 3)]
    end = steady["began_s"][-1] if steady.height > 1 else steady["ended_s"][0]
    inside = (ended.clip(start, end) - began.clip(start, end)) / (ended - began)
    return float(_calls(level).select(inside.fill_nan(0).sum() / (end - start)).item())


def _rows(levels: Sequence[Level]) -> Iterator[dict[str, Any]]:
    scored = sum(level.scored_calls for level in levels)
    right = pl.lit(sum(level.right for level in levels) / scored if scored else None, pl.Float64)
    latency, cost = pl.col("latency_s"), pl.col("cost_usd").mean()
    for level in levels:
        calls, per_second = _steady(level), _calls_per_second(level)
        ratio, is_clear = slowdown(_steady(levels[0]), calls)
        yield calls.select(
            model=pl.lit(level.model),
            concurrency=level.concurrency,
            in_flight=pl.col("in_flight").quantile(0.9).round().cast(int),
            calls=pl.len(),
            first_token_s=pl.col("first_token_s").median(),
            **{f"latency_p{p}_s": latency.quantile(p / 100, "linear") for p in (50, 90, 99)},
            slowdown=pl.lit(ratio, pl.Float64),
            slowed=pl.lit(is_clear, pl.Boolean),
            busy_client=IS_CLIENT_BUSY,
            tokens_per_second=(pl.col("output_tokens") / latency).median(),
            total_tokens_per_second=pl.col("output_tokens").mean() * per_second,
            calls_per_minute=60 * per_second,
            right_per_minute=right * 60 * per_second,
            right_per_usd=pl.when(cost > 0).then(right / cost),
            throttled=level.throttled,
            failed=len(level.errors),
        ).row(0, named=True)


class Advice(NamedTuple):
    model: str
    for_latency: int
    """The most at once before latency clearly rises, and no more than `for_speed`."""
    for_speed: int
    """The fewest at once that come near the best throughput."""
    may_go_faster: bool

    def __str__(self) -> str:
        more = " More may be faster still: try a higher --concurrency." * self.may_go_faster
        if self.for_latency == self.for_speed:
            return f"{self.model}: set concurrency = {self.for_speed}.{more}"
        return (
            f"{self.model}: set concurrency = {self.for_latency} to publish latency, or "
            f"{self.for_speed} to finish soonest.{more}"
        )


def advice(table: Table) -> Iterator[Advice]:
    at_once, rate = pl.col("concurrency"), pl.col("calls_per_minute")
    is_clean = ~pl.any_horizontal("slowed", "busy_client").fill_null(False).cum_max()
    tried = pl.when(_IS_UNFILLED).then("in_flight").otherwise(at_once)
    for rows in table.frame.partition_by("model"):
        fast = rows.select(at_once.filter(rate >= _NEARLY_FASTEST * rate.max()).min()).item()
        clean = rows.select(tried.filter(is_clean).max().fill_null(at_once.min())).item()
        was_filled = rows.filter(at_once == fast, _IS_UNFILLED).is_empty()
        may_go_faster = fast == rows["concurrency"][-1] and was_filled
        yield Advice(rows["model"][0], min(clean, fast), fast, may_go_faster)


def cautions(table: Table) -> Iterator[str]:
    for is_hit, trouble in (
        (pl.col("busy_client"), "this machine was busy enough to add to the latency"),
        (_IS_UNFILLED, "a rate limit, the budget or this machine kept fewer calls in flight"),
    ):
        for (model,), part in table.frame.filter(is_hit).group_by("model", maintain_order=True):
            yield f"{model}: with {', '.join(map(str, part['concurrency']))} at once, {trouble}."


def write_profile(levels: Sequence[Level], table: Table, folder: Path) -> None:
    write_tables(folder, every_format([table]))
    rows = table.frame.with_columns(
        latency_p50_s_low="latency_p50_s", latency_p50_s_high="latency_p99_s"
    )
    x, models = PlotAxis("concurrency", "Calls at once", "category"), distinct(rows["model"])
    sides = {
        NAME: PlotAxis("latency_p50_s", "Seconds per call: median to p99", "amount"),
        "throughput": PlotAxis("calls_per_minute", "Calls per minute", "amount"),
    }
    charts = (
        Chart(name, y.label, "", "lines", rows, x, y, "model", continuous=True, models=models)
        for name, y in sides.items()
    )
    write_figures(folder, every_format(charts))
    with replacing(folder / "calls.parquet") as path, path.open("wb") as file:
        pl.concat(map(_calls, levels)).write_parquet(file)
