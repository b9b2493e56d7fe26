"""Whether latency was measured under a load of our own making, at the server or here."""

import math
from collections.abc import Iterator

import polars as pl

from causalsweep.core.text import count

_LEAST_RATIO = 1.3
_LEAST_Z = 3.0  # chance passes it about once in 700 times
_LEAST_LAG_S = 0.01
_LEAST_LAG_SHARE = 0.1
_OPENING_CALLS = 200
_OPENING_WAVES = 15
_SIZES = ("input_tokens", "output_tokens")

IS_CLIENT_BUSY = pl.col("client_lag_s").median() > pl.max_horizontal(
    _LEAST_LAG_S, _LEAST_LAG_SHARE * pl.col("latency_s").median()
)


def slowdown(quiet: pl.DataFrame, loaded: pl.DataFrame) -> tuple[float | None, bool | None]:
    """How many times as long the loaded calls took, and whether that is clear, if any are alike.

    Calls are alike in strategy, step and size. The test is van Elteren's, on ranks within those
    groups, so that neither a long tail nor a change in the mix of calls passes for a slowdown.
    """
    calls = pl.concat([quiet.with_columns(loaded=False), loaded.with_columns(loaded=True)])
    sizes = ((pl.col(name) + 32).log(2).floor() for name in _SIZES)
    time, is_loaded = (pl.col("latency_s") + 1e-3).log(), pl.col("loaded")
    groups = calls.group_by("task", "strategy", "step", *sizes).agg(
        weight=is_loaded.sum() / (pl.len() + 1) * (~is_loaded).sum(),
        excess=(time.rank().filter(is_loaded) / (pl.len() + 1) - 0.5).sum(),
        gap=time.filter(is_loaded).median() - time.filter(~is_loaded).median(),
    )
    weight, excess, gaps = groups.select(
        pl.sum("weight", "excess"), (pl.col("gap") * pl.col("weight")).sum()
    ).row(0)
    if not weight:
        return None, None
    ratio = math.exp(gaps / weight)
    return ratio, ratio >= _LEAST_RATIO and excess / math.sqrt(weight / 12) >= _LEAST_Z


def load_warnings(calls: pl.LazyFrame) -> Iterator[str]:
    timed = calls.drop_nulls(["latency_s", "in_flight"])
    models = (
        timed.group_by("model")
        .agg(pl.median("in_flight", "latency_s", "client_lag_s"), busy=IS_CLIENT_BUSY)
        .sort("model")
        .collect()
    )
    if (busy := models.filter("busy").sort("client_lag_s", maintain_order=True)).height:
        worst, _, latency_s, lag_s, _ = busy.row(-1)
        others = f" (and of {count(busy.height - 1, 'other model')})" * (busy.height > 1)
        yield (
            f"The latency of {worst}{others} includes time spent on this machine: its replies "
            f"waited about {lag_s:.2g} s to be read, beside a median latency of {latency_s:.2g} s. "
            "To publish it, measure it with `causalsweep profile`, with a core to spare."
        )
    calm = models.filter(pl.col("busy").ne_missing(True))
    for model, usual in calm.select("model", "in_flight").rows():
        if rise := _rise_with_load(timed.filter(pl.col("model") == model), usual):
            yield (
                f"The latency of {model} rose with this run's own load: {rise}. To publish it, "
                "choose a `concurrency` with `causalsweep profile`."
            )


def _rise_with_load(calls: pl.LazyFrame, usual: float) -> str | None:
    """Only the opening counts, where we raised the load. Later, a slow provider may raise it."""
    in_flight, sent_at = pl.col("in_flight"), pl.col("finished_at") - pl.col("latency_s")
    most = max(_OPENING_CALLS, round(_OPENING_WAVES * usual))
    last = calls.select(sent_at.bottom_k(most).max()).collect().item()
    columns = ("key", "task", "strategy", "step", "latency_s", in_flight, *_SIZES)
    opening = calls.filter(sent_at <= last).select(*columns).collect().unique("key")
    loaded = opening.filter(in_flight >= 0.75 * usual)
    for share in (0.25, 0.5):  # the quietest calls show the whole rise, if there are enough
        quiet = opening.filter(in_flight <= share * usual)
        ratio, is_clear = slowdown(quiet, loaded)
        if is_clear:
            few, many = (part.select(in_flight.median()).item() for part in (quiet, loaded))
            return (
                f"with about {many:,.0f} calls in flight, a call took {ratio:.1f} times as "
                f"long as a like one with about {few:,.0f}"
            )
    return None
