"""Problems and grades a second on one core, and whether the two splits share a structure."""

import subprocess
import sys
from itertools import islice

import orjson

import causalsweep as cs
from benchmarks.markdown import SPREAD, spread, table
from benchmarks.options import Options
from benchmarks.processes import BenchmarkError
from tests.support.structures import TASKS, shared_structures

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
    speed = table(["Split", "Problems a second", "Grades a second"], rows, note)
    return f"{speed}\n\n{_apart(count)}"


def _apart(count: int) -> str:
    """The seeds differ, and the last column shows that seeds alone would not keep a test apart."""
    rows = []
    for task, settings in TASKS.items():
        train = list(islice(cs.problems(task, split="train", **settings), count))
        test = islice(cs.problems(task, split="test", seed=1, **settings), count // 4)
        control = islice(cs.problems(task, split="train", seed=1, **settings), count // 4)
        if shared := shared_structures(train, test):
            raise BenchmarkError(f"{task}: {shared} test problems have a structure of training")
        figures = settings["sizes"][0], shared, shared_structures(train, control)
        rows.append([task, *map(str, figures)])
    note = (
        f"Of {count // 4} problems, those that are isomorphic to one of {count:,} training "
        "problems with another seed."
    )
    return table(["Task", "Nodes", "In the test split", "In the training split"], rows, note)


def _rates(split: str, count: int) -> list[float]:
    ended = subprocess.run([sys.executable, "-c", _PROGRAM, split, str(count)], capture_output=True)
    if ended.returncode:
        raise BenchmarkError(ended.stderr.decode())
    rates, imported = orjson.loads(ended.stdout)
    if imported:
        raise BenchmarkError(f"problems and grades import {', '.join(imported)}")
    return list(rates)
