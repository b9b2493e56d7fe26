"""What it costs to add 1% or a model to 100,000 calls, to finish them, and to ask their status."""

from collections import defaultdict

from benchmarks.markdown import spread, table
from benchmarks.options import Options
from benchmarks.processes import BenchmarkError, Command, Usage, measure, progress
from benchmarks.server import Behaviour, serving
from benchmarks.sweeps import Sweep, new_folder, standard_sweep

_RERUNS = (
    ("The first `run`", 100, 0, 4),
    ("With 1% more cases", 101, 0, 4),
    ("", 102, 101, 4),
    ("The last 1% of a stopped run", 102, 0, 4),
    ("With nothing to do", 102, 0, 4),
    ("With a fifth model, which adds 25%", 102, 0, 5),
)
"""Each has a title, the cases and the `--limit` in percent of the first run's, and its models."""


def run(options: Options) -> str:
    calls = options.size(100_000, quick=2400)
    used: dict[str, list[Usage]] = defaultdict(list)
    for _ in range(options.long_rounds):
        progress(f"{calls:,} calls on hard cases, and then more")
        with serving(Behaviour()) as server, new_folder(options.scratch) as folder:
            for title, percent, limit, models in _RERUNS:
                wanted = calls * percent // 100 // 4 * models
                sweep = standard_sweep(folder, server.url, wanted, models=models, hard=True)
                stop = ("--limit", str(calls * limit // 100)) if limit else ()
                usage = measure(sweep.run(*stop), statuses=(0, 1) if limit else (0,))
                used[title] += [usage]
            if server.counts().answered > wanted + 15:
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
