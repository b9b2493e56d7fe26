"""Runs the benchmarks. Tables go to stdout and progress to stderr. Needs Linux or macOS."""

import argparse
import signal
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.markdown import hardware
from benchmarks.options import Options
from benchmarks.parts import (
    andes,
    breakdown,
    cluster,
    inflight,
    interventions,
    limiters,
    limits,
    memory,
    peers,
    report,
    reruns,
    scale,
    sizes,
    slots,
    soak,
    training,
    view,
)
from benchmarks.peer_environments import PEERS
from benchmarks.processes import BenchmarkError

PARTS = {
    "peers": peers,
    "limits": limits,
    "limiters": limiters,
    "soak": soak,
    "scale": scale,
    "reruns": reruns,
    "memory": memory,
    "inflight": inflight,
    "andes": andes,
    "interventions": interventions,
    "report": report,
    "cluster": cluster,
    "sizes": sizes,
    "breakdown": breakdown,
    "slots": slots,
    "training": training,
    "view": view,
}


def main() -> int:
    given = _arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that children are ended too
    failed = False
    for name in given.parts or PARTS:
        started = time.monotonic()
        with TemporaryDirectory(prefix=f"causalsweep-{name}-") as scratch:
            options = Options(
                Path(scratch),
                given.rounds,
                given.long_rounds,
                given.quick,
                tuple(given.peers),
                tuple(given.servers),
                given.seconds,
                given.side_by_side,
                given.calls,
            )
            try:
                result = PARTS[name].run(options)
            except BenchmarkError as error:
                result, failed = f"FAILED: {error}", True
        title = f"{name} (quick: too small to quote)" if given.quick else name
        took = f"Took {time.monotonic() - started:,.0f} s."
        print(f"## {title}\n\n{result}\n\n{hardware()} {took}\n", flush=True)
    return int(failed)


def _arguments() -> argparse.Namespace:
    summaries = (f"  {name:13} {str(part.__doc__).splitlines()[0]}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(["parts:", *summaries]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="default: all")
    add("--rounds", type=int, default=3, help="of each short run (default: 3)")
    add("--long-rounds", type=int, default=1, help="of each run of a minute or more (default: 1)")
    add("--calls", type=int, help="in the largest run of `scale`, `memory` and `soak`")
    add("--quick", action="store_true", help="small sizes, to see that everything works")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="whom to install (default: all)")
    add = parser.add_argument_group("the limits part").add_argument
    servers = f"any of {', '.join(limits.SERVERS)} (default: all)"
    add("--servers", nargs="+", choices=limits.SERVERS, default=(), metavar="NAME", help=servers)
    add("--seconds", type=float, help="of each run (default: from 60 to 600, by the server)")
    add("--side-by-side", type=int, default=12, help="runs at the same time (default: 12)")
    given = parser.parse_args()
    if unknown := [name for name in given.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}. Choose from {', '.join(PARTS)}")
    if min(given.rounds, given.long_rounds) < 1:
        parser.error("rounds must be at least 1")
    if given.side_by_side < 1 or (given.seconds is not None and given.seconds < 1):
        parser.error("--side-by-side and --seconds must be at least 1")
    return given


if __name__ == "__main__":
    sys.exit(main())
