"""What it costs to add 1% to a run of 100,000 calls, to finish it, and to ask how it stands."""

from collections import defaultdict

from benchmarks.markdown import spread, table
from benchmarks.options import Options
from benchmarks.processes import BenchmarkError, Command, Usage, measure, progress
from benchmarks.server import Behaviour, serving
from benchmarks.sweeps import Sweep, new_folder, standard_sweep

_RERUNS = (
    ("The first `run`", 100, 0),
    ("With 1% more cases", 101, 0),
    ("", 102, 101),
    ("The last 1% of a stopped run", 102, 0),
    ("With nothing to do", 102, 0),
)
"""Each has a title, the cases and the `--limit`, as percentages of the first run's."""


def run(options: Options) -> str:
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
