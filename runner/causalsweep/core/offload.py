"""Runs heavy functions in a second process, so that they hold up no call in flight.

A thread would not do: pure Python holds the GIL. Nor would `multiprocessing`, which a cluster's
workers may not use, and which runs a user's script again.
"""

import asyncio
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from causalsweep.core.errors import InputError

T = TypeVar("T")


class Closed(Exception):
    """The process was closed before it gave a result."""


class SecondProcess:
    """Starts when it is first needed, and ends with the last `async with` that holds it."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        """Held by whoever calls."""
        self._child: subprocess.Popen[bytes] | None = None
        self._holders = 0
        self._is_closed = False

    async def __aenter__(self) -> None:
        self._holders += 1

    async def __aexit__(self, *_: object) -> None:
        self._holders -= 1
        if not self._holders:
            self._end_child()

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        if self._is_closed:
            raise Closed
        self._child = self._child or subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent
        )
        result: T | Exception = await asyncio.to_thread(_exchange, self._child, function, arguments)
        if isinstance(result, Exception):
            raise Closed if self._is_closed else result
        return result

    def close(self) -> None:
        """Ends the call under way at once, and refuses later ones."""
        self._is_closed = True
        self._end_child()

    def _end_child(self) -> None:
        if child := self._child:
            self._child = None
            with suppress(OSError), child:  # closes the pipes, and waits
                child.kill()


class Memo(Generic[T]):
    """A module's function with its latest results, which a second process can work out ahead."""

    def __init__(self, function: Callable[..., T], size: int) -> None:
        self._function, self._size = function, size
        self._results: dict[Hashable, T] = {}

    def __call__(self, *arguments: Hashable) -> T:
        kept = self._results
        kept[arguments] = kept.pop(arguments) if arguments in kept else self._function(*arguments)
        if len(kept) > self._size:
            del kept[next(iter(kept))]
        return kept[arguments]

    async def prepare(self, process: SecondProcess, *arguments: Hashable) -> None:
        if arguments not in self._results:
            async with process.turn:
                if arguments not in self._results:  # another model may have come first
                    self._results[arguments] = await process.call(self._function, *arguments)
        self(*arguments)


def _exchange(child: "subprocess.Popen[bytes]", *job: Any) -> Any:
    assert child.stdin and child.stdout
    try:
        pickle.dump(job, child.stdin)
        child.stdin.flush()
        return pickle.load(child.stdout)
    except (OSError, EOFError, ValueError, pickle.UnpicklingError):
        return InputError(
            "the process that prepares cases has ended, perhaps for want of memory. "
            "Run the same command again to carry on."
        )


def _serve() -> None:
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get among the results
    jobs: SimpleQueue[Any] = SimpleQueue()

    def listen() -> None:
        """Ends this process when the parent has gone, even in the middle of a job."""
        try:
            while True:
                jobs.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, arguments = jobs.get()
        try:
            result = function(*arguments)
        except Exception as error:
            result = error
        pickle.dump(result, results)
        results.flush()


if __name__ == "__main__":
    _serve()
