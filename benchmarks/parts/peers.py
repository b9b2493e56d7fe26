"""CPU, speed, start-up and memory beside a bare loop and four other runners."""

import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import orjson

from benchmarks.clients.job import Job
from benchmarks.markdown import SPREAD, spread, table
from benchmarks.options import Options
from benchmarks.peer_environments import PEERS, installed_python
from benchmarks.processes import ROOT, Command, attempt, measure, progress
from benchmarks.replies import reasoned_reply
from benchmarks.server import Behaviour, Server, serving
from benchmarks.sweeps import (
    CONCURRENCY,
    Run,
    checked_run,
    cpu_ms_per_call,
    new_folder,
    standard_sweep,
)
from tests.support.server import ModelServer

_BARE = "Bare loop, storing nothing"
_OURS = "causalsweep"
_HARD = "causalsweep, hard cases of 12 nodes"
_LIMITED = Behaviour(latency_s=0.2, requests_per_minute=3000)
_LIMIT_TEST_TIMEOUT_S = 60


@dataclass(frozen=True)
class _Client:
    title: str
    sizes: tuple[int, int]
    command: Callable[[Path, Server, int], Command]
    """For a folder, a server and a number of calls."""


@dataclass(frozen=True)
class _LimitTest:
    used: float
    throttled: int
    unanswered: int
    ending: str


def run(options: Options) -> str:
    clients = _clients(options)
    for client in clients:
        progress(f"Warming up {client.title}")  # compiles its modules and fills the disk cache
        _run(client, 12, options.scratch)
    limit_calls = options.size(900, quick=150)
    pairs: dict[str, list[tuple[Run, Run]]] = defaultdict(list)
    tests: dict[str, list[_LimitTest]] = defaultdict(list)
    # The clients take turns, so that a slow spell of the machine falls on all of them.
    for number in range(1, options.rounds + 1):
        for client in clients:
            progress(f"Round {number}: {client.title}")
            small, large = (
                _run(client, options.size(calls, quick=calls // 10), options.scratch)
                for calls in client.sizes
            )
            pairs[client.title].append((small, large))
            if client.title not in (_BARE, _HARD):
                tests[client.title].append(_limit_test(client, limit_calls, options.scratch))
    return f"{_speed_table(pairs)}\n\n{_limit_table(tests, limit_calls)}"


def _clients(options: Options) -> list[_Client]:
    script = partial(script_command, sample_prompts(options.scratch))
    clients = [
        _Client(_BARE, (2400, 24_000), partial(script, Path(sys.executable), "bare", {})),
        _Client(_OURS, (2400, 24_000), _causalsweep),
        _Client(_HARD, (2400, 24_000), partial(_causalsweep, hard=True)),
    ]
    for name in options.peers:
        peer = PEERS[name]
        command = partial(script, installed_python(name), peer.script, peer.environment)
        clients.append(_Client(f"{peer.title} {peer.version}", peer.sizes, command))
    return clients


def sample_prompts(scratch: Path) -> list[str]:
    with ModelServer(lambda _: reasoned_reply(0)) as server, new_folder(scratch) as folder:
        measure(standard_sweep(folder, server.url, 120, models=1).run())
    return server.prompts


def _causalsweep(folder: Path, server: Server, calls: int, hard: bool = False) -> Command:
    # In the limit test every client asks one model. The `limits` part has four share a limit.
    models = 1 if server.behaviour == _LIMITED else 4
    return standard_sweep(folder, server.url, calls, models=models, hard=hard).run()


def script_command(
    samples: list[str],
    python: Path,
    module: str,
    environment: Mapping[str, str],
    folder: Path,
    server: Server,
    calls: int,
) -> Command:
    job = Job(server.url, calls, CONCURRENCY, server.behaviour != Behaviour(), samples)
    (folder / "job.json").write_bytes(orjson.dumps(job))
    words = (python, "-m", f"benchmarks.clients.{module}", "job.json")
    return Command(words, folder, {**environment, "PYTHONPATH": str(ROOT)})


def _run(client: _Client, calls: int, scratch: Path) -> Run:
    with serving(Behaviour()) as server, new_folder(scratch) as folder:
        return checked_run(client.command(folder, server, calls), server, calls)


def _limit_test(client: _Client, calls: int, scratch: Path) -> _LimitTest:
    with serving(_LIMITED) as server, new_folder(scratch) as folder:
        status = attempt(client.command(folder, server, calls), _LIMIT_TEST_TIMEOUT_S)
        counts = server.counts()
        ending = {0: "finished", None: "out of time"}.get(status, "gave up")
        return _LimitTest(server.limit_used(), counts.throttled, calls - counts.answered, ending)


def _speed_table(pairs: Mapping[str, Sequence[tuple[Run, Run]]]) -> str:
    cpu = {title: [cpu_ms_per_call(*pair) for pair in rounds] for title, rounds in pairs.items()}
    rows = [
        [
            title,
            " and ".join(f"{run.calls:,}" for run in rounds[0]),
            spread(cpu[title], ".2f"),
            spread((own / bare for own, bare in zip(cpu[title], cpu[_BARE], strict=True)), ".1f"),
            spread(large.calls_per_s for _, large in rounds),
            spread(large.counts.peak_in_flight for _, large in rounds),
            spread((run.startup_s for pair in rounds for run in pair), ".2f"),
            spread(large.usage.peak_mb for _, large in rounds),
            spread(large.counts.request_bytes / large.calls for _, large in rounds),
        ]
        for title, rounds in pairs.items()
    ]
    header = ["Client", "Calls", "CPU per call, ms", "÷ bare loop", "Calls per second"]
    header += ["Most in flight", "Start-up, s", "Peak memory, MB", "Bytes per request"]
    server_ms = median(1000 * large.counts.cpu_s / large.calls for _, large in pairs[_BARE])
    note = (
        f"{CONCURRENCY} calls at once, 20 ms latency, 1.5 KB replies. Calls are as the server "
        "counted them. CPU is the slope between the two sizes, child processes included. Start-up "
        "ends at the first request. Speed (first request to exit) and memory are those of the "
        f"larger size. The server itself took {server_ms:.3f} ms of CPU per call. {SPREAD}"
    )
    return table(header, rows, note)


def _limit_table(tests: Mapping[str, Sequence[_LimitTest]], calls: int) -> str:
    rows = [
        [
            title,
            _limit_used(rounds),
            spread(test.throttled for test in rounds),
            spread(test.unanswered for test in rounds),
            ", ".join(sorted({test.ending for test in rounds})),
        ]
        for title, rounds in tests.items()
    ]
    note = (
        f"{calls:,} calls to one model, against 3,000 requests a minute that the client is not "
        "told about. The server has a one-second bucket and 200 ms latency, and sends limit "
        "headers. Limit used runs from the first request to the last reply; the bucket starts "
        "full, so it can pass 100%. It is not given for a client that gave up. Each client keeps "
        f"its default retries and has {_LIMIT_TEST_TIMEOUT_S} s. An item is lost if the server "
        "never answered it."
    )
    return table(["Client", "Limit used", "429s", "Items lost", "Ending"], rows, note)


def _limit_used(rounds: Sequence[_LimitTest]) -> str:
    """A client that gives up early has had little more than the first, full bucket."""
    shares = [test.used for test in rounds if test.ending != "gave up"]
    return spread(shares, ".0%") if shares else "–"
