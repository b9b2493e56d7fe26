"""Reaching a Dask scheduler, and checking that its workers can take part."""

import asyncio
import logging
import sys
import warnings
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import causalsweep
from causalsweep.core.errors import InputError, Problems
from causalsweep.core.files import source_digest
from causalsweep.engine.calls.target import Target
from causalsweep.sweep.cluster.link import SILENCE_S
from causalsweep.sweep.execution.keys import Keys

_CONNECT_S = 5


class Cluster:
    """Calls workers directly, to serve their tasks from the driver's cache and budget."""

    def __init__(self, client: Any, address: str, targets: Sequence[Target]) -> None:
        self.address = address
        self.client = client
        self._targets = targets
        self._deadlines: dict[str, asyncio.Timeout] = {}

    async def workers(self) -> dict[str, int]:
        """Each one's number of threads, by address. Calls to any that have gone fail at once."""
        present = dict(await asyncio.wait_for(self.client.nthreads(), SILENCE_S))
        for address, deadline in self._deadlines.items():
            if address not in present and not deadline.expired():
                deadline.reschedule(0)  # Dask would try to connect for half a minute
        return present

    async def call(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        async with asyncio.timeout(SILENCE_S) as self._deadlines[address]:
            try:
                return (await self.client.run(function, *arguments, workers=[address]))[address]
            finally:
                del self._deadlines[address]

    async def check(self, address: str) -> None:
        remedy = "Install the same on the workers as here."
        try:
            theirs = await self.call(address, _build)
        except (ImportError, AttributeError):
            theirs = "no causalsweep, or a very different one"
        if theirs != (ours := _build()):
            raise InputError(f"worker {address} has {theirs}; this is {ours}. {remedy}")
        if missing := await self.call(address, _missing_keys, self._targets):
            raise InputError(*(f"on worker {address}, {problem}" for problem in missing))


@asynccontextmanager
async def connect(address: str, targets: Sequence[Target]) -> AsyncIterator[Cluster]:
    """`address` may also be a scheduler file."""
    if batched := [target.model.label for target in targets if target.batch]:
        raise InputError(
            f"{', '.join(batched)}: a batch runs at the provider, so a cluster has nothing to add. "
            "Remove batch = true, or --scheduler."
        )
    client = await _client(address)
    try:
        cluster, problems = Cluster(client, address, targets), Problems()
        for found in await cluster.workers():
            with problems.at(), suppress(OSError):  # one that has just left is no problem
                await cluster.check(found)
        problems.raise_if_any()
        yield cluster
    finally:
        with suppress(OSError):
            await asyncio.wait_for(client.close(), _CONNECT_S)


def _build() -> str:
    """What the driver and a worker must agree on."""
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"causalsweep {causalsweep.__version__} ({source_digest()[:8]}) on Python {python}"


def _missing_keys(targets: Sequence[Target]) -> Sequence[str]:
    try:
        Keys(targets, Path.cwd())
    except InputError as error:
        return error.problems
    return ()


async def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            '--scheduler needs the `dask` extra. In the project\'s folder: pip install ".[dask]"'
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # we say what is lost, in words
    where = {"scheduler_file" if Path(address).is_file() else "address": address}
    client = None
    try:
        with warnings.catch_warnings(action="ignore"):
            client = Client(**where, asynchronous=True, timeout=_CONNECT_S, set_as_default=False)
            return await client
    except (OSError, ValueError, KeyError) as error:
        reason = str(error)
    except Exception:  # Dask takes a web server's answer for a frame, and asks for exabytes
        reason = "that is something else, such as a dashboard"
    if client is not None:
        with suppress(Exception):  # left open, it warns when the command ends
            await asyncio.wait_for(client.close(), _CONNECT_S)
    raise InputError(
        f"no Dask scheduler answers at {address} ({reason}). Start one, or mend the address, "
        "which looks like tcp://HOST:8786."
    )
