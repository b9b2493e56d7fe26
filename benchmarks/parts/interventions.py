"""The interventions task: an experiment, the references, and whether they hold up calls."""

import time
from collections.abc import Callable
from random import Random
from statistics import median

from benchmarks.markdown import table
from benchmarks.options import Options
from benchmarks.processes import measure, progress
from benchmarks.sweeps import Sweep, new_folder
from causalsweep.tasks.interventions.case import InterventionCase
from causalsweep.tasks.interventions.problem import draw_problem
from causalsweep.tasks.interventions.series import InterventionSettings
from tests.support.server import ModelServer
from tests.support.server_script import Request

_HEADER = (
    *("Variables", "Experiment, ms", "References, s a case", "Slowest case, s"),
    *("Client lag p99, ms", "Run, s", "Rerun, s"),
)


def run(options: Options) -> str:
    cases, sizes = (2, [8]) if options.quick else (10, [16, 30])
    rows = [[str(size), *_alone(size, cases), *_in_a_run(size, cases, options)] for size in sizes]
    note = (
        f"Median CPU time over {cases} systems at the defaults. An experiment includes writing its "
        "results. The references are all the baselines. The run has one model that makes two "
        "experiments and answers, at 20 ms a call; client lag is how late the event loop ran."
    )
    return table(_HEADER, rows, note)


def _alone(size: int, cases: int) -> list[str]:
    progress(f"{size} variables")
    experiments, references = [], []
    for seed in range(cases):
        problem = draw_problem(Random(seed), size, InterventionSettings())
        case = InterventionCase(problem, problem.system.names)
        experiments.append(1000 * _seconds(case.results, 0, [0, 1, 2]))
        references.append(_seconds(problem.baselines))
    return [f"{median(experiments):.1f}", f"{median(references):.2f}", f"{max(references):.2f}"]


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.thread_time()
    work(*arguments)
    return time.thread_time() - started


def _respond(request: Request) -> str:
    turn = len(request.messages) // 2
    return f"Experiment: X{turn}, X{turn + 4}" if turn < 2 else "Answer: X0 -> X1"


def _in_a_run(size: int, cases: int, options: Options) -> list[str]:
    task = f"[interventions]\nsizes = [{size}]\ncases = {cases}"
    with ModelServer(_respond, latency=0.02) as server, new_folder(options.scratch) as folder:
        sweep = Sweep.write(folder, server.url, task, models=1, provider={"concurrency": 8})
        first = measure(sweep.run())
        lag = sweep.results.calls["client_lag_s"].quantile(0.99) or 0
        again = measure(sweep.run())
    return [f"{1000 * lag:.0f}", f"{first.wall_s:.1f}", f"{again.wall_s:.1f}"]
