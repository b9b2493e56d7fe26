"""Simulated arms: how well breakdown sizes and drivers are found. No model is called."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.markdown import table
from benchmarks.options import Options
from benchmarks.processes import progress
from causalsweep.core.templates import Templates
from causalsweep.manifest.base import Ladder
from causalsweep.report.tables.drivers import STRATUM, driver_rows
from causalsweep.stats.breakdown import Curves, resampling
from causalsweep.sweep.execution.search import Path as SearchPath
from causalsweep.task_api.task import Context
from causalsweep.tasks.adjustment.task import TASK

LADDER, CASES = Ladder(6, 400), 200
SIZES = LADDER.sizes
CURVES = Curves(np.log(SIZES), 0.75)


@dataclass(frozen=True)
class Arm:
    """Its chance of a right answer falls from 1 to `floor`, and is 0.75 at `size`."""

    size: float
    slope: float = 3
    floor: float = 0.5
    alike: float = 0.0
    """The chance that twins share their luck."""

    def scores(self, rng: np.random.Generator, size: int, cases: int) -> np.ndarray:
        odds = 0.25 / (0.75 - self.floor) * (size / self.size) ** self.slope
        luck = rng.random(((cases + 1) // 2, 2))
        luck[:, 1] = np.where(rng.random(len(luck)) < self.alike, luck[:, 0], luck[:, 1])
        return (luck.ravel()[:cases] < self.floor + (1 - self.floor) / (1 + odds)) * 1.0


def searched(arm: Arm, rng: np.random.Generator) -> dict[int, list[float]]:
    path = SearchPath(SIZES, CURVES, LADDER.length(CASES), [SIZES])
    while True:
        cases = len(path.window(len(path.stages) - 1))
        for size in path.stages[-1]:
            path.scores.setdefault(size, []).extend(arm.scores(rng, size, cases))
        if path.is_at_end:
            return path.scores
        path.choose()


def estimates(arm: Arm, runs: int, grid_cases: int = 0) -> np.ndarray:
    """Each run's size and interval: of a search, or with so many cases at every size."""
    rng, found = np.random.default_rng(0), []
    for _ in range(runs):
        if grid_cases:
            scores = {size: list(arm.scores(rng, size, grid_cases)) for size in SIZES}
        else:
            scores = searched(arm, rng)
        rows = [
            (at, i // 2, x) for at, size in enumerate(SIZES) for i, x in enumerate(scores[size])
        ]
        place, pair, score = map(np.array, zip(*rows, strict=True))
        columns, resamples = resampling(pair * len(SIZES) + place)
        totals, counts = np.zeros((2, resamples.shape[1], len(SIZES)))
        np.add.at(totals, (columns, place), score)
        np.add.at(counts, (columns, place), 1)
        fit = CURVES.fit(totals, counts, resamples)
        found.append((fit.size, fit.low, fit.high))
    return np.exp(found)


def within(arm: Arm, found: np.ndarray) -> float:
    return float(np.mean(abs(found[:, 0] / arm.size - 1) <= 0.25))


def covered(arm: Arm, found: np.ndarray) -> float:
    return float(np.mean((found[:, 1] <= arm.size) & (arm.size <= found[:, 2])))


def width(found: np.ndarray) -> float:
    return float(np.median(found[:, 2] / found[:, 1]))


@cache
def real_cases() -> pl.DataFrame:
    """200 hard adjustment cases, with their features."""
    settings = TASK.settings(strategies="simple", sizes=[12, 17, 24, 34], cases=CASES // 4)
    rows = [
        series.labels | series.case(index).columns
        for series in TASK.series(settings, Context(0, Path(), Templates()))
        for index in range(len(series))
    ]
    cluster, stratum = pl.col("cluster_id").rank("dense"), pl.col("size").alias(STRATUM)
    frame = pl.DataFrame(rows).select("size", *TASK.features, stratum, cluster=cluster)
    return frame.with_columns(model=0, strategy=0)


def driver(is_right: np.ndarray) -> str | None:
    first = driver_rows(TASK, real_cases().with_columns(valid=is_right))[0]
    return first["feature"] if first["p_holm"] < 0.05 else None


def false_drivers(errs: float, alike: float, runs: int) -> float:
    """Of an arm that errs at random with this chance."""
    rng, arm = np.random.default_rng(0), Arm((1 - errs) / (3 * errs), 1, 0, alike)
    return float(np.mean([bool(driver(arm.scores(rng, 1, CASES))) for _ in range(runs)]))


def named_first(feature: str, errs: float, runs: int) -> float:
    """Of an arm that errs, with this chance, only where the feature is high for its size."""
    is_high = pl.col(feature) > pl.col(feature).mean().over("size")
    has, rng = real_cases().select(is_high.fill_null(False)).to_series(), np.random.default_rng(0)
    wrong = (has.to_numpy() & (rng.random(CASES) < errs) for _ in range(runs))
    return float(np.mean([driver(~one) == feature for one in wrong]))


def run(options: Options) -> str:
    runs, rows = 5 if options.quick else 200, []
    for arm in Arm(14), Arm(70), Arm(14, 2), Arm(70, 2), Arm(70, 2, 0), Arm(70, alike=1):
        progress(str(arm))
        found, cases = estimates(arm, runs), 16
        while width(grid := estimates(arm, runs // 5, cases)) > width(found):
            cases = 2 * round(cases * 0.56)
        if not options.quick:
            grid = estimates(arm, runs, cases)
        shape = [f"{arm.size:g}", f"{arm.slope:g}", f"{arm.floor:g}", "yes" if arm.alike else "no"]
        shares = (f"{share:.0%}" for share in (within(arm, found), covered(arm, found)))
        fixed = f"{cases * len(SIZES):,}", f"{covered(arm, grid):.0%}"
        rows.append([*shape, *shares, f"{width(found):.2f}", *fixed])
    header = ["Size", "Slope", "Floor", "Twins alike", "Within 25%", "Covered", "High / low"]
    beyond = [
        np.mean(estimates(arm, runs)[:, 0] > SIZES[-1]) for arm in (Arm(np.inf), Arm(1e15, 0.05))
    ]
    note = (
        f"{runs} searches of {CASES} cases a row. Beyond 400: {beyond[0]:.0%} for an arm that is "
        f"always right, and {beyond[1]:.0%} for one that is right about nine times in ten."
    )
    sizes = table([*header, "Calls of a fixed grid", "Its coverage"], rows, note)
    drivers = [
        [
            f"at random in {errs:.0%}{', twins alike' * alike}",
            f"{false_drivers(errs, alike, 5 * runs):.1%}",
        ]
        for errs in (0.03, 0.3)
        for alike in (0, 1)
    ]
    drivers += [
        [f"in half the cases with high {name}", f"{named_first(name, 0.5, runs // 2):.0%}"]
        for name in TASK.features
        if name != "latents"  # all hard cases of a size have as many
    ]
    return (
        f"{sizes}\n\n{table(['The arm errs', 'Runs that name a driver, or that one'], drivers, '')}"
    )
