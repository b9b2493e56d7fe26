"""The local server with 1 to 8 slots, on the model of the quickstart (a download of 270 MB)."""

import asyncio
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

import causalsweep as cs
from benchmarks.markdown import SPREAD, spread, table
from benchmarks.options import Options
from benchmarks.processes import BenchmarkError, progress
from benchmarks.sweeps import new_folder

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_WORK = {
    "Replies of 100 tokens": (
        "max_tokens = 100\nextra_body = { ignore_eos = true }\n"
        '[adjustment]\nstrategies = ["simple"]\nsizes = [6]\ncases = 8'
    ),
    "One token after a shared prefix": (
        '[discovery]\nstrategies = [{ name = "pairwise", logprobs = true }]\ngraphs = ["cancer"]'
    ),
}


@dataclass(frozen=True)
class _Measured:
    calls_per_minute: float
    latency_s: float
    cpu_s_per_call: float
    peak_mb: float


def run(options: Options) -> str:
    rows = []
    for name, work in _WORK.items():
        for slots in (1, 4) if options.quick else (1, 2, 4, 8):
            progress(f"{name}, {slots} at once")
            rounds = [_try(work, slots, options.scratch) for _ in range(options.long_rounds)]
            rows.append(
                [
                    name,
                    str(slots),
                    spread(r.calls_per_minute for r in rounds),
                    spread((r.latency_s for r in rounds), ".2f"),
                    spread((r.cpu_s_per_call for r in rounds), ".2f"),
                    spread(r.peak_mb for r in rounds),
                ]
            )
    header = ["Work", "Slots", "Calls a minute", "Median latency, s", "CPU s a call", "Memory, MB"]
    return table(header, rows, f"CPU and memory are the server's, without loading. {SPREAD}")


def _try(work: str, slots: int, scratch: Path) -> _Measured:
    with new_folder(scratch) as folder:
        model = f'provider = "local"\nid = "{_MODEL}"\ntemperature = 0.0\nconcurrency = {slots}'
        (folder / "slots.toml").write_text(f"[[models]]\n{model}\n{work}\n")
        results, samples = asyncio.run(_watched(folder))
        if not results.complete:
            raise BenchmarkError(" ".join(results.provenance["stopped"]))
        calls = results.calls.unique("key")
    began = min(calls["finished_at"] - calls["latency_s"])
    loading_s = max(cpu_s for moment, cpu_s, _ in samples if moment <= began)
    return _Measured(
        60 * calls.height / (max(calls["finished_at"]) - began),
        calls.select("latency_s").median().item(),
        (samples[-1][1] - loading_s) / calls.height,
        max(resident for _, _, resident in samples) / 1e6,
    )


async def _watched(folder: Path) -> tuple[cs.Results, list[tuple[float, float, int]]]:
    """Runs the sweep, and samples the time with the server's CPU time and memory."""
    places = {"results": folder / "results", "cache": folder / "cache"}
    sweep = asyncio.create_task(cs.arun(folder / "slots.toml", report=False, **places))
    samples = []
    while not sweep.done():
        for child in psutil.Process().children():
            try:
                if "causalsweep.local.child" in child.cmdline():
                    samples.append(
                        (time.time(), sum(child.cpu_times()[:2]), child.memory_info().rss)
                    )
            except psutil.NoSuchProcess:
                continue
        await asyncio.wait([sweep], timeout=0.1)
    return sweep.result(), samples
