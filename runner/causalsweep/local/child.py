"""The process that prepares and serves one model. `models.serve` starts it.

It reports on standard output, one JSON pair a line: `["progress", text]` any number of times,
then `["ready", address]` or `["failed", text]`. It ends when its standard input closes.
"""

import json
import os
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from causalsweep.core.errors import InputError
from causalsweep.local.store import prepare

_CONTEXT_PER_SLOT = 16_384  # llama.cpp lowers it to what the model was trained on
_MAX_GENERATION_THREADS = 8  # generation waits on memory, so that more threads only contend


def main(model_id: str, folder: str, slots: str) -> None:
    # Libraries print too, so the pipe gets a descriptor of its own and they get the log.
    pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def report(kind: str, text: str) -> None:
        print(json.dumps([kind, text]), file=pipe, flush=True)

    def exit_with_parent() -> None:
        os.read(0, 1)  # the system closes the pipe however the parent ends, SIGKILL included
        os._exit(0)

    watcher = threading.Thread(target=exit_with_parent, daemon=True)
    watcher.start()
    try:
        path = prepare(model_id, Path(folder), lambda text: report("progress", text))
        report("progress", f"Loading {model_id}")
        server = _start_server(path, int(slots))
    except (InputError, OSError) as error:
        traceback.print_exc()
        remedy = "" if isinstance(error, InputError) else ". Check permissions and disk space."
        report("failed", f"{error}{remedy}")
    else:
        report("ready", server.listening_address)
        watcher.join()


def usable_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """In a container, that is fewer than the process sees."""
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["OMP_NUM_THREADS"]))
    for names in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join((cgroup / n).read_text() for n in names).split())
            limits += [quota // period] if quota > 0 else []
    return max(1, min(limits))


def _start_server(path: Path, slots: int) -> Any:
    try:
        import xllamacpp
    except ImportError as error:
        raise InputError(
            f"llama.cpp can't be started ({error}). On Linux it needs the OpenMP library "
            "(`apt install libgomp1`, `dnf install libgomp`); else reinstall xllamacpp."
        ) from error

    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.model_alias = {path.name}  # replies name the model, and shouldn't carry its folder
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.cors_origins = "http://127.0.0.1"
    params.ui = params.endpoint_slots = False
    params.offline = True
    params.n_parallel = slots
    params.n_ctx = slots * _CONTEXT_PER_SLOT
    params.cache_ram_mib = 1024  # prompts that left their slot, kept for their prefixes
    cpus = usable_cpus()
    params.cpuparams.n_threads = min(cpus, _MAX_GENERATION_THREADS)
    params.cpuparams_batch.n_threads = cpus
    try:
        return xllamacpp.Server(params)
    except RuntimeError as error:
        raise InputError(
            f"{path.resolve()}: llama.cpp can't load it. If it is damaged, delete it and fetch "
            "it again; if it is too large or too new, use a smaller model or upgrade xllamacpp."
        ) from error


if __name__ == "__main__":
    main(*sys.argv[1:])
