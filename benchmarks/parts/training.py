"""Problems and grades a second on one core, as a trainer would use them."""

import subprocess
import sys

import orjson

from benchmarks.markdown import SPREAD, spread, table
from benchmarks.options import Options
from benchmarks.processes import BenchmarkError

_LEAST = (100, 2000)
"""Problems and grades a second that 12-node adjustment must reach."""
_PROGRAM = """
import itertools, json, sys, time
import causalsweep as cs

split, count = sys.argv[1], int(sys.argv[2])
stream = cs.problems("adjustment", split=split, sizes=[12])
start = time.process_time()
problems = list(itertools.islice(stream, count))
drawn = time.process_time()
thoughts = "I follow each back-door path, and look for a collider on it.\\n" * 20
for shift in (0, 1):  # the right reply, and then another problem's
    for problem, other in zip(problems, problems[shift:] + problems[:shift]):
        assert cs.grade(problem.key, thoughts + other.target).reward or shift
rates = count / (drawn - start), 2 * count / (time.process_time() - drawn)
print(json.dumps([rates, sorted({"matplotlib", "aiohttp"} & sys.modules.keys())]))
"""


def run(options: Options) -> str:
    count, rows = 200 if options.quick else 2000, []
    for split in ("train", "test"):
        rounds = [_rates(split, count) for _ in range(options.rounds)]
        rates = list(zip(*rounds, strict=True))
        if not options.quick and any(
            max(r) < least for r, least in zip(rates, _LEAST, strict=True)
        ):
            raise BenchmarkError(f"{split}: {rounds} problems and grades a second, under {_LEAST}")
        rows.append([split, *map(spread, rates)])
    note = (
        f"{count:,} hard adjustment problems of 12 nodes, by CPU time. Replies have 1,200 "
        f"characters, half are right, and every grade opens its key anew. {SPREAD}"
    )
    return table(["Split", "Problems a second", "Grades a second"], rows, note)


def _rates(split: str, count: int) -> list[float]:
    ended = subprocess.run([sys.executable, "-c", _PROGRAM, split, str(count)], capture_output=True)
    if ended.returncode:
        raise BenchmarkError(ended.stderr.decode())
    rates, imported = orjson.loads(ended.stdout)
    if imported:
        raise BenchmarkError(f"problems and grades import {', '.join(imported)}")
    return list(rates)
