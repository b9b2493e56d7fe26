"""Memory, time and disk of a large run and of a tenth of it."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.markdown import SPREAD, spread, table
from benchmarks.options import Options
from benchmarks.processes import progress
from benchmarks.server import Behaviour, serving
from benchmarks.sweeps import Run, checked_run, new_folder, standard_sweep


@dataclass(frozen=True)
class _Measured:
    run: Run
    disk_bytes: int
    """What the run added to the cache and the results."""


def run(options: Options) -> str:
    large = options.most_calls(1_000_000, quick=12_000)
    cache = options.scratch / "cache"
    rows = []
    for calls in (large // 10, large):
        measured = []
        for _ in range(options.long_rounds):
            shutil.rmtree(cache, ignore_errors=True)
            measured.append(_grow(cache, calls, options.scratch, seed=0))
        rows.append(_row("Empty", measured))
    seeds = range(1, 1 + options.long_rounds)  # of other cases, which the cache does not hold
    measured = [_grow(cache, large // 10, options.scratch, seed) for seed in seeds]
    rows.append(_row(f"{large:,} replies or more", measured))
    shutil.rmtree(cache)
    header = ["Cache at the start", "Calls", "Time, s", "Time per call, ms", "CPU per call, ms"]
    header += ["Most in flight", "Peak memory, MB", "Disk per call, bytes"]
    note = (
        "Whole runs, start-up and tables included: 4 models × 3 strategies on hard cases of 12 "
        "nodes, 256 calls at once, "
        f"20 ms latency, 1.5 KB replies. Disk is the cache plus the results. {SPREAD}"
    )
    return table(header, rows, note)


def _grow(cache: Path, calls: int, scratch: Path, seed: int) -> _Measured:
    progress(f"{calls:,} calls")
    before = _bytes_in(cache)
    with serving(Behaviour()) as server, new_folder(scratch) as folder:
        sweep = standard_sweep(folder, server.url, calls, seed=seed, hard=True)
        run = checked_run(sweep.run("--cache", cache), server, calls)
        return _Measured(run, _bytes_in(cache) - before + _bytes_in(sweep.results.folder))


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _row(cache: str, measured: Sequence[_Measured]) -> list[str]:
    runs = [each.run for each in measured]
    return [
        cache,
        f"{runs[0].calls:,}",
        spread((run.usage.wall_s for run in runs), ",.1f"),
        spread((1000 * run.usage.wall_s / run.calls for run in runs), ".2f"),
        spread((1000 * run.usage.cpu_s / run.calls for run in runs), ".2f"),
        spread(run.counts.peak_in_flight for run in runs),
        spread(run.usage.peak_mb for run in runs),
        spread(each.disk_bytes / each.run.calls for each in measured),
    ]
