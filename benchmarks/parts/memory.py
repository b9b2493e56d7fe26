"""Memory and CPU of every task over a million calls and a tenth of that. It takes hours."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import orjson

from benchmarks.markdown import table
from benchmarks.options import Options
from benchmarks.processes import measure, progress
from benchmarks.server import Behaviour, serving
from benchmarks.sweeps import CONCURRENCY, Run, Sweep, new_folder

_MODELS = 20
_SIDE_BY_SIDE = 2


@dataclass(frozen=True)
class _Work:
    title: str
    task: str
    """The task's table, with `{0}` for the number of cases."""
    behaviour: Behaviour
    calls_per_case: int = 2


_NUMBERS = Behaviour(replies="number")
_WORK = (
    _Work(
        "Discovery, `all_pairs`",
        '[discovery]\nstrategies = ["all_pairs"]\nsizes = [8]\nmetadata = "L3"\ncases = {0}',
        Behaviour(replies="pairs"),
    ),
    _Work(
        "Identification",
        '[identification]\nstrategies = ["simple", "cot"]\nsizes = [8]\ncases = {0}',
        _NUMBERS,
    ),
    _Work(
        "Questions",
        '[questions]\nstrategies = ["simple", "cot"]\nsizes = [5]\ncases = {0}',
        _NUMBERS,
    ),
    _Work(
        "Adjustment, hard cases",
        '[adjustment]\nstrategies = ["simple", "cot"]\nsizes = [12]\ncases = {0}',
        Behaviour(),
    ),
    _Work(
        "Adjustment, a search of sizes",
        '[adjustment]\nstrategies = ["simple", "cot"]\nsizes = {{from = 8, to = 50}}\ncases = {0}',
        Behaviour(),
    ),
    _Work(
        "Interventions",
        '[interventions]\nstrategies = ["explore", "given"]\nsizes = [8]\ncases = {0}',
        Behaviour(replies="edges"),
    ),
    _Work(
        "A dataset",
        '[tasks.own]\ndataset = "rows.jsonl"\nprompt = "{{{{ ask }}}}"\ntarget = "answer"\n'
        'scorer = "number"\nstrategies = ["direct", "cot"]',
        _NUMBERS,
    ),
    _Work(
        "Discovery, `pairwise`",
        '[discovery]\nstrategies = ["pairwise"]\nsizes = [8]\nmetadata = "L3"\ncases = {0}',
        Behaviour(replies="probability"),
        calls_per_case=112,
    ),
)


def run(options: Options) -> str:
    calls = options.most_calls(1_000_000, quick=24_000)
    with ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
        small, large = (
            pool.map(partial(_run, size, options.scratch), _WORK) for size in (calls // 10, calls)
        )
        rows = [
            [
                work.title,
                " and ".join(f"{done.calls:,}" for done in runs),
                " and ".join(f"{done.usage.cpu_s:,.1f}" for done in runs),
                " and ".join(f"{done.usage.peak_mb:,.0f}" for done in runs),
            ]
            for work, *runs in zip(_WORK, small, large, strict=True)
        ]
    note = f"Whole runs of {_MODELS} models, with their tables."
    return table(["Task", "Calls", "CPU, s", "Peak memory, MB"], rows, note)


def _run(calls: int, scratch: Path, work: _Work) -> Run:
    cases = calls // (work.calls_per_case * _MODELS)
    with serving(work.behaviour) as server, new_folder(scratch) as folder:
        rows = ({"ask": f"What is {number} / 7?", "answer": number / 7} for number in range(cases))
        (folder / "rows.jsonl").write_bytes(b"\n".join(map(orjson.dumps, rows)))
        task, provider = work.task.format(cases), {"concurrency": CONCURRENCY}
        sweep = Sweep.write(folder, server.url, task, models=_MODELS, provider=provider)
        done = Run(measure(sweep.run()), server.counts())
    progress(f"{work.title}: {done.usage.peak_mb:,.0f} MB for {done.calls:,} calls")
    return done
