"""What the tables, figures and page cost: beside a long run, and for very many arms."""

from benchmarks.markdown import SPREAD, spread, table
from benchmarks.options import Options
from benchmarks.processes import measure, progress
from benchmarks.server import Behaviour, serving
from benchmarks.sweeps import CONCURRENCY, Sweep, adjustment, standard_sweep


def run(options: Options) -> str:
    trials, side = options.size(20_000, quick=240), options.size(10, quick=2)
    with serving(Behaviour()) as server:
        sweeps = {
            f"{trials:,} trials of 12 arms": standard_sweep(
                options.scratch / "long", server.url, trials
            ),
            f"{side**3:,} `vary` arms of 20 trials": _varied(options, server.url, side),
        }
        rows = [_row(title, sweep, options.rounds) for title, sweep in sweeps.items()]
    note = (
        "`run` includes its report. `report` starts Python and writes the Parquet files, the "
        f"tables, the figures and the page again. {SPREAD}"
    )
    header = ["Run", "`run`, CPU s", "`report`, CPU s", "`report`, memory MB", "Tables, MB"]
    return table(header, rows, note)


def _varied(options: Options, url: str, side: int) -> Sweep:
    """Three factors of `side` levels each. The table of `vary` belongs to the model before it."""
    shares = [(level + 1) / side for level in range(side)]
    vary = f"[models.vary]\ntemperature = {shares}\ntop_p = {shares}\nseed = {[*range(side)]}"
    task, provider = f"{vary}\n\n{adjustment(20, ['simple'])}", {"concurrency": CONCURRENCY}
    return Sweep.write(options.scratch / "varied", url, task, models=1, provider=provider)


def _row(title: str, sweep: Sweep, rounds: int) -> list[str]:
    progress(title)
    whole, folder = measure(sweep.command("run", "manifest.toml")), sweep.results.folder
    used = [measure(sweep.command("report", folder)) for _ in range(rounds)]
    size = sum(path.stat().st_size for path in (folder / "tables").iterdir())
    cpu, memory = spread((u.cpu_s for u in used), ".1f"), spread(u.peak_mb for u in used)
    return [title, f"{whole.cpu_s:.1f}", cpu, memory, f"{size / 1e6:.1f}"]
