"""How soon `causalsweep view` opens and filters a run of a million trials."""

import shutil
import time
import urllib.request
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from urllib.parse import urljoin

import orjson
import psutil

from benchmarks.markdown import SPREAD, spread, table
from benchmarks.options import Options
from benchmarks.processes import measure, progress, running, wait_until
from benchmarks.server import Behaviour, serving
from benchmarks.sweeps import Sweep, standard_sweep
from causalsweep.store.run_store import RunStore

_REAL_TRIALS = 1200
_REQUESTS = {
    "Open the run": "run",
    "List the first trials": "trials",
    "Filter on three labels, worst first": (
        "trials?is.model=model-1&is.strategy=cot&is.size=8&order=worst"
    ),
    "Open a trial": "trials/1000",
    "Search for text that no trial has: the first part": "trials?text=nowhere",
    "List the runs": "../../../api/runs",
}


def run(options: Options) -> str:
    trials = options.size(1_000_000, quick=12_000)
    with serving(Behaviour()) as server:
        sweep = standard_sweep(options.scratch / "sweep", server.url, _REAL_TRIALS)
        measure(sweep.run())
    progress(f"{trials:,} trials")
    _repeat_trials(sweep.results.folder, trials)
    rows = [*_rows("With no tables, as while it runs", sweep, options.rounds)]
    measure(sweep.command("report", sweep.results.folder))
    rows += _rows("Finished", sweep, options.rounds)
    shutil.rmtree(sweep.folder)
    note = (
        f"{trials:,} trials, which are copies of {_REAL_TRIALS:,} real ones. Each round starts a "
        f"new server, and times its answers in this order, with no browser. {SPREAD}"
    )
    return table(["Run", "Request", "Time, s", "Server CPU, s"], rows, note)


def _repeat_trials(folder: Path, trials: int) -> None:
    (folder / "provenance.json").unlink()
    with closing(RunStore(folder, write=True)) as store, store.rewriting():
        real = [(trial, orjson.loads(trial.columns)) for trial in store.trials()]
        for number in range(len(real), trials):
            (trial, row), copy = real[number % len(real)], number // len(real)
            own = {"case": row["case"] + copy * len(real), "case_id": f"{row['case_id']}{copy}"}
            record = store.records.pack(trial._replace(columns=orjson.dumps(row | own)))
            store.connection.execute(
                "INSERT INTO trials SELECT ?, cell, case_number, repeat, status, lost_a_call, ? "
                "FROM trials WHERE number = ?",
                (number, record, trial.number),
            )
        store.set_facts({"planned": trials})


def _rows(kind: str, sweep: Sweep, rounds: int) -> Iterator[list[str]]:
    measured = [dict(_round(sweep)) for _ in range(rounds)]
    for request in measured[0]:
        wall, cpu = zip(*(one[request] for one in measured), strict=True)
        yield [kind, request, spread(wall, ".2f"), spread(cpu, ".2f")]


def _round(sweep: Sweep) -> Iterator[tuple[str, tuple[float, float]]]:
    command = sweep.command("view", sweep.results.folder, "--port", "0")
    with running(command) as process:
        if not wait_until(lambda: "Ctrl-C" in command.log.read_text(), 300):
            raise command.failure("did not start")
        address = command.log.read_text().splitlines()[0].split()[-1]
        server = psutil.Process(process.pid)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def clocks() -> tuple[float, float]:
            return time.monotonic(), sum(server.cpu_times()[:2])

        for request, path in _REQUESTS.items():
            wall, cpu = clocks()
            with opener.open(urljoin(f"{address}api/", path)) as answer:
                answer.read()
            yield request, (clocks()[0] - wall, clocks()[1] - cpu)
