"""A long run through faults and kills, held against a clean run."""

import hashlib
import math
import time
import zlib
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from random import Random

import orjson
import polars.selectors as cs

from benchmarks.markdown import table
from benchmarks.options import Options
from benchmarks.processes import BenchmarkError, kill_when, measure, progress, wait_until
from benchmarks.replies import reasoned_reply
from benchmarks.sweeps import CONCURRENCY, Sweep, adjustment, new_folder
from causalsweep.core.text import dollars
from causalsweep.report.results import Results
from causalsweep.store.cache import Cache
from causalsweep.tasks.adjustment.strategies import LABELS
from tests.support import server_script as scripted
from tests.support.server import ModelServer
from tests.support.server_script import Json, Outcome

_FAULT_SHARE = 0.2
_FAULT_WEIGHTS: list[tuple[Outcome, float]] = [
    (scripted.Error(500), 10),
    (scripted.Error(503), 10),
    (scripted.RESET, 10),
    (scripted.HALF_BODY, 10),
    (scripted.HTML_PAGE, 10),
    (scripted.BLANK_BODY, 10),
    (scripted.ERROR_IN_200, 10),
    # These two rightly slow a run down, so more of them would only make it long.
    (scripted.Error(429, "Rate limit reached.", headers={"Retry-After": "0.1"}), 0.1),
    (scripted.STALL, 0.1),
]
_MOST_FAULTS_PER_CALL = 3
_BUDGETS = (None, 2.0)  # as multiples of the true cost
_MODELS = 2
_STRATEGIES = ("simple", "multi_step")
_CALLS_PER_CASE = _MODELS * (1 + 3)
_TIMED_TABLES = ("cost", "latency", "frontier", "timeline", "run")


@dataclass(frozen=True)
class Soak:
    calls: int
    requests: int
    faults: int
    kills: int
    stored_asked_again: int
    """Requests for a reply that was in the cache after an earlier kill."""
    never_stored: int
    bought_twice: int
    most_lost_to_a_kill: int
    """Replies that the server had sent and the cache did not hold."""
    compared: list[str]
    differing: list[str]
    seconds: float
    true_usd: float
    budget_usd: float | None
    used_usd: float
    """What the run counts as spent or as maybe billed."""

    def holds(self, concurrency: int) -> bool:
        return (
            not (self.stored_asked_again or self.never_stored or self.differing)
            and self.most_lost_to_a_kill <= concurrency
            and self.bought_twice <= self.kills * concurrency
            and (self.budget_usd is None or self.used_usd <= self.budget_usd)
        )


class _Model:
    """Always gives a request the same reply, and notes which it gave."""

    def __init__(self, fault_share: float, seed: int) -> None:
        self.requests = 0
        self.faults: Counter[bytes] = Counter()
        self.sold: list[bytes] = []
        self.distinct: set[bytes] = set()
        self.stored: frozenset[bytes] = frozenset()
        self.stored_asked_again = 0
        self._fault_share = fault_share
        self._draw = Random(seed)

    def __call__(self, request: scripted.Request) -> str | Outcome:
        identity = _identity(request.body)
        self.requests += 1
        self.stored_asked_again += identity in self.stored
        unlucky = self._draw.random() < self._fault_share
        if unlucky and self.faults[identity] < _MOST_FAULTS_PER_CALL:
            self.faults[identity] += 1
            faults, weights = zip(*_FAULT_WEIGHTS, strict=True)
            fault: Outcome = self._draw.choices(faults, weights)[0]
            return fault
        self.sold.append(identity)
        self.distinct.add(identity)
        return reasoned_reply(zlib.crc32(identity), [*LABELS.values(), "Answer"])


def run(options: Options) -> str:
    calls, kills = options.most_calls(50_000, quick=2000), options.size(20, quick=4)
    soaks = []
    for seed, budget in product(range(options.long_rounds), _BUDGETS):
        progress(f"Round {seed + 1}, {'with' if budget else 'without'} a budget")
        with new_folder(options.scratch) as folder:
            soaks.append(
                soak(
                    folder,
                    calls=calls,
                    kills=kills,
                    concurrency=CONCURRENCY,
                    seed=seed,
                    budget=budget,
                )
            )
    result = _table(soaks)
    if not all(each.holds(CONCURRENCY) for each in soaks):
        raise BenchmarkError(f"a promise was broken.\n\n{result}")
    return result


def soak(
    folder: Path,
    *,
    calls: int,
    kills: int,
    concurrency: int,
    seed: int = 0,
    budget: float | None = None,
) -> Soak:
    """Runs one sweep cleanly, then again with faults, killing and restarting it on the way.

    `budget` is the second run's, as a multiple of what the clean run cost.
    """
    calm, faulty = _Model(0, seed), _Model(_FAULT_SHARE, seed)
    task = adjustment(math.ceil(calls / _CALLS_PER_CASE), _STRATEGIES)
    provider = {"concurrency": concurrency, "timeout_s": 5}
    with ModelServer(calm, latency=0.02, record=False) as server:
        write = partial(Sweep.write, url=server.url, task=task, models=_MODELS, provider=provider)
        clean = write(folder / "clean")
        measure(clean.run())
        true_usd = clean.results.provenance["spent_usd"]
        budget_usd = budget and budget * true_usd
        soaked = write(folder / "soaked", budget_usd=budget_usd)
        server.respond = faulty
        started, losses = time.monotonic(), []
        for answered, delay_s in _moments(len(calm.distinct), kills, Random(seed)):
            lost = _run_and_kill(soaked, server, faulty, answered, delay_s)
            losses += [] if lost is None else [lost]
        measure(soaked.run())
        seconds = time.monotonic() - started
    expected, found = _scores(clean.results), _scores(soaked.results)
    return Soak(
        calls=len(calm.distinct),
        requests=faulty.requests,
        faults=faulty.faults.total(),
        kills=len(losses),
        stored_asked_again=faulty.stored_asked_again,
        never_stored=len(calm.distinct - _stored_requests(soaked)),
        bought_twice=len(faulty.sold) - len(faulty.distinct),
        most_lost_to_a_kill=max(losses, default=0),
        compared=sorted(expected),
        differing=[name for name in expected | found if expected.get(name) != found.get(name)],
        seconds=seconds,
        true_usd=true_usd,
        budget_usd=budget_usd,
        used_usd=sum(soaked.results.provenance[name] for name in ("spent_usd", "maybe_billed_usd")),
    )


def _moments(calls: int, kills: int, draw: Random) -> list[tuple[int, float]]:
    """Each kill comes a delay after so many calls are answered.

    Every fifth falls in a restart, and the last while the tables are written.
    """
    points = sorted(draw.randrange(1, calls) for _ in range(kills - 1))
    moments = [
        (0, draw.uniform(0, 1.5)) if number % 5 == 2 else (point, draw.uniform(0, 0.02))
        for number, point in enumerate(points)
    ]
    return [*moments, (calls, draw.uniform(0, 0.5))]


def _run_and_kill(
    sweep: Sweep, server: ModelServer, model: _Model, answered: int, delay_s: float
) -> int | None:
    """The number of replies that the kill lost, or None if the run had finished before it."""
    sold_before = len(model.sold)
    killed = kill_when(sweep.run(), lambda: len(model.distinct) >= answered, delay_s)
    wait_until(lambda: not server.in_flight, timeout_s=10)
    model.stored |= _stored_requests(sweep)
    return len(set(model.sold[sold_before:]) - model.stored) if killed else None


def _identity(request: Json) -> bytes:
    return hashlib.sha256(orjson.dumps(request, option=orjson.OPT_SORT_KEYS)).digest()


def _stored_requests(sweep: Sweep) -> frozenset[bytes]:
    with closing(Cache(sweep.cache)) as cache:
        return frozenset(_identity(cache.unpack(row).request) for row in cache.rows())


def _scores(results: Results) -> dict[str, object]:
    """Every trial's row, what each call returned, and every table that holds no timing."""
    calls = results.calls.select(
        "trial", "step", "key", "finish", "cost_usd", cs.ends_with("tokens")
    )
    frames = {"trials": results.adjustment, "calls": calls}
    found: dict[str, object] = {
        name: sorted(frame.write_ndjson().splitlines()) for name, frame in frames.items()
    }
    for name in results.tables:
        if not name.startswith(_TIMED_TABLES):
            found[name] = results.table(name).rows()
    return found


def _table(soaks: list[Soak]) -> str:
    columns = [
        {
            "Calls": f"{each.calls:,}",
            "Requests that met a fault": f"{each.faults:,} ({each.faults / each.requests:.1%})",
            "Kills": str(each.kills),
            "Stored replies asked for again": f"{each.stored_asked_again:,}",
            "Replies missing from the cache at the end": f"{each.never_stored:,}",
            "Replies lost in flight and bought again": f"{each.bought_twice:,}",
            f"Most lost to one kill (concurrency {CONCURRENCY})": str(each.most_lost_to_a_kill),
            "Tables compared with the clean run's": str(len(each.compared)),
            "Tables that differ": ", ".join(each.differing) or "none",
            "True cost": dollars(each.true_usd),
            "Budget": dollars(each.budget_usd) if each.budget_usd else "none",
            "Spent or maybe billed": dollars(each.used_usd),
            "Time, s": f"{each.seconds:,.0f}",
        }
        for each in soaks
    ]
    rows = [[measured, *(column[measured] for column in columns)] for measured in columns[0]]
    note = (
        "Two models, with a single-call strategy and a three-call chain. Faults are 500s, 503s, "
        "resets, half bodies, HTML pages, blank bodies, errors inside HTTP 200, and a few 429s "
        "and stalls. Kills are SIGKILL at random moments, some during a restart and the last "
        "after the final reply. After each, the cache is read, and the server watches for any "
        "request found there. Tables that hold timings or the run's own spend are not compared."
    )
    rounds = (f"Round {number // len(_BUDGETS) + 1}" for number in range(len(soaks)))
    return table(["", *rounds], rows, note)
