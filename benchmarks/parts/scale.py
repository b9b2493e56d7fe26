"""Memory, time and disk as runs grow to a million calls; resuming; quick commands."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.markdown import SPREAD, spread, table
from benchmarks.options import Options
from benchmarks.processes import BenchmarkError, Command, Usage, measure, progress
from benchmarks.server import Behaviour, serving
from benchmarks.sweeps import Run, Sweep, checked_run, new_folder, standard_sweep

_RERUNS = (
    ("The first `run`", 100, 0),
    ("With 1% more cases", 101, 0),
    ("", 102, 101),
    ("The last 1% of a stopped run", 102, 0),
    ("With nothing to do", 102, 0),
)
"""Each has a title, the cases and the `--limit`, as percentages of the first run's."""


@dataclass(frozen=True)
class _Measured:
    run: Run
    disk_bytes: int
    """What the run added to the cache and the results."""


def run(options: Options) -> str:
    small, medium, large = (
        options.size(calls, quick=calls // 100) for calls in (12_000, 120_000, 1_000_000)
    )
    rounds = {small: options.rounds, medium: options.long_rounds, large: options.long_rounds}
    cache = options.scratch / "cache"
    rows = []
    for calls in (small, medium, large):
        measured = []
        for _ in range(rounds[calls]):
            shutil.rmtree(cache, ignore_errors=True)
            measured.append(_grow(cache, calls, options.scratch, seed=0))
        rows.append(_row("Empty", measured))
    for calls in (small, medium):
        # Other seeds give other cases, which the cache does not hold.
        seeds = range(calls, calls + rounds[calls])
        measured = [_grow(cache, calls, options.scratch, seed) for seed in seeds]
        rows.append(_row(f"{large:,} replies or more", measured))
    shutil.rmtree(cache)
    header = ["Cache at the start", "Calls", "Time, s", "Time per call, ms", "CPU per call, ms"]
    header += ["Most in flight", "Peak memory, MB", "Disk per call, bytes"]
    note = (
        "Whole runs, start-up and tables included: 4 models × 3 strategies, 256 calls at once, "
        f"20 ms latency, 1.5 KB replies. Disk is the cache plus the results. {SPREAD}"
    )
    return f"{table(header, rows, note)}\n\n{_resuming(options)}"


def _grow(cache: Path, calls: int, scratch: Path, seed: int) -> _Measured:
    progress(f"{calls:,} calls")
    before = _bytes_in(cache)
    with serving(Behaviour()) as server, new_folder(scratch) as folder:
        sweep = standard_sweep(folder, server.url, calls, seed=seed)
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


def _resuming(options: Options) -> str:
    calls = options.size(100_000, quick=2400)
    used: dict[str, list[Usage]] = defaultdict(list)
    for _ in range(options.long_rounds):
        progress(f"{calls:,} calls on hard cases, and then more")
        with serving(Behaviour()) as server, new_folder(options.scratch) as folder:
            for title, percent, limit in _RERUNS:
                sweep = standard_sweep(folder, server.url, calls * percent // 100, hard=True)
                stop = ("--limit", str(calls * limit // 100)) if limit else ()
                usage = measure(sweep.run(*stop), statuses=(0, 1) if limit else (0,))
                used[title] += [usage]
            if server.counts().answered > 1.02 * calls + 12:
                raise BenchmarkError("a rerun paid for a stored reply")
            quick_rows = _quick_commands(sweep, options.rounds)
    firsts = used[_RERUNS[0][0]]
    rows = [
        [
            title,
            spread((one.wall_s for one in rounds), ",.1f"),
            spread((one.cpu_s for one in rounds), ",.1f"),
            spread((a.cpu_s / b.cpu_s for a, b in zip(rounds, firsts, strict=True)), ".3f"),
        ]
        for title, rounds in used.items()
        if title
    ]
    header = ["Command", "Time, s", "CPU, s", "CPU ÷ the first run's"]
    return table(header, rows + quick_rows, f"{calls:,} calls on hard cases of 12 nodes.")


def _quick_commands(sweep: Sweep, rounds: int) -> list[list[str]]:
    def timed(command: Command) -> str:
        return spread((measure(command).wall_s for _ in range(rounds)), ".2f")

    return [
        ["`status` of that run", timed(sweep.command("status", sweep.results.folder)), "", ""],
        ["`--help`", timed(sweep.command("--help")), "", ""],
    ]
