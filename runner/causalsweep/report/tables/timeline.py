"""The tables about the run itself: its calls over time, how far it got and what it spent."""

import polars as pl

from causalsweep.report.exported import Export
from causalsweep.task_api.exhibits import Table

_MOST_PERIODS = 60
_WIDTHS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 24 * 3600)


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
    counts = found["trials"]
    dollars = {
        "spent_usd": found["spent_usd"],
        "cost_to_reproduce_usd": found["cost_to_reproduce_usd"],
    }
    frame = pl.DataFrame(
        [{**counts, "complete": results.complete, **dollars}],
        schema_overrides=dict.fromkeys(counts, pl.Int64) | dict.fromkeys(dollars, pl.Float64),
    )
    return Table("run", "The run's trials and spend", frame, "A dash means unknown.")
