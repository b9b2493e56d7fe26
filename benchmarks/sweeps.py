"""The sweeps that are measured, run as a user runs them."""

import json
import math
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.processes import Command, Usage, measure
from benchmarks.server import Counts, Server
from causalsweep.report.results import Results

CONCURRENCY = 256
SINGLE_CALL_STRATEGIES = ("simple", "instructions", "cot")
_NAME = "benchmark"

Settings = Mapping[str, object]


@dataclass(frozen=True)
class Sweep:
    folder: Path
    """Holds the manifest, `cache` and `results`."""

    @classmethod
    def write(
        cls,
        folder: Path,
        url: str,
        task: str,
        *,
        models: int,
        provider: Settings,
        seed: int = 0,
        budget_usd: float | None = None,
    ) -> "Sweep":
        tables = [
            _lines({"name": _NAME, "seed": seed}) + f"\nbudget_usd = {budget_usd or 'inf'}",
            "[providers.loopback]\n" + _lines({"api": "openai", "base_url": url, **provider}),
            *(_model(number) for number in range(models)),
            task,
        ]
        folder.mkdir(exist_ok=True)
        (folder / "manifest.toml").write_text("\n\n".join(tables))
        return cls(folder)

    @property
    def cache(self) -> Path:
        return self.folder / "cache"

    @property
    def results(self) -> Results:
        return Results(self.folder / "results" / _NAME)

    def command(self, *words: str | Path) -> Command:
        return Command([sys.executable, "-m", "causalsweep", *words], self.folder)

    def run(self, *options: str | Path) -> Command:
        return self.command("run", "manifest.toml", "--no-report", *options)


@dataclass(frozen=True)
class Run:
    usage: Usage
    counts: Counts

    @property
    def calls(self) -> int:
        return self.counts.answered

    @property
    def startup_s(self) -> float:
        return self.counts.first_request_at - self.usage.started_at

    @property
    def calls_per_s(self) -> float:
        return self.calls / (self.usage.wall_s - self.startup_s)


def adjustment(
    cases: int, strategies: Sequence[str] = SINGLE_CALL_STRATEGIES, *, hard: bool = False
) -> str:
    kind: Settings = {"sizes": [12]} if hard else {"sizes": [8], "sampling": "stratified"}
    return "[adjustment]\n" + _lines({"strategies": strategies, **kind, "cases": cases})


def standard_sweep(
    folder: Path,
    url: str,
    calls: int,
    *,
    models: int = 4,
    concurrency: int | None = CONCURRENCY,
    seed: int = 0,
    hard: bool = False,
) -> Sweep:
    """Three single-call strategies on stratified cases of 8 nodes, or on hard ones of 12."""
    cases = math.ceil(calls / models / len(SINGLE_CALL_STRATEGIES))
    provider = {"concurrency": concurrency} if concurrency else {}
    task = adjustment(cases, hard=hard)
    return Sweep.write(folder, url, task, models=models, provider=provider, seed=seed)


def checked_run(command: Command, server: Server, calls: int) -> Run:
    """Measures the command, and holds the server's count against the calls it was to make."""
    run = Run(measure(command), server.counts())
    # A grid is rounded up to whole cases, and two cases that are alike share one call.
    if not 0.99 * calls <= run.calls < calls + 12:
        raise command.failure(f"was to make {calls:,} calls, but the server saw {run.calls:,}")
    return run


def cpu_ms_per_call(small: Run, large: Run) -> float:
    """The slope between two sizes, which leaves out what a run costs only once."""
    return 1000 * (large.usage.cpu_s - small.usage.cpu_s) / (large.calls - small.calls)


@contextmanager
def new_folder(parent: Path) -> Iterator[Path]:
    folder = Path(mkdtemp(dir=parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def _model(number: int) -> str:
    settings = {"provider": "loopback", "id": f"model-{number}", "max_tokens": 1024}
    return f"[[models]]\n{_lines(settings)}\nprice = {{ input = 1.0, output = 2.0 }}"


def _lines(settings: Settings) -> str:
    return "\n".join(f"{key} = {json.dumps(value)}" for key, value in settings.items())
