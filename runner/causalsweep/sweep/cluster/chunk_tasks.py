"""A run's Dask tasks, as the driver sees them. Each runs one chunk of trials.

A task is given its trials when Dask starts it. Only then is it known which models have room on that
worker, what the budget allows and which arms have stopped.
"""

import time
import uuid
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from distributed import KilledWorker, Reschedule


class ChunkTasks:
    def __init__(self, client: Any) -> None:
        self.run = uuid.uuid4().hex
        self._client = client
        self._function = _task_function()
        self._numbers = count()
        self._preferred: Sequence[str] | None = None
        self._queued: dict[int, Any] = {}
        self._started: dict[int, Any] = {}
        self._without_progress: set[int] = set()
        """Tasks since whose first start nothing has been stored."""

    def __contains__(self, number: int) -> bool:
        return number in self._queued or number in self._started

    def keep_queued(self, wanted: int, preferred: Sequence[str] | None = None) -> None:
        """Submit or cancel tasks until this many are yet to start, for these workers or any."""
        while len(self._queued) > (wanted if preferred == self._preferred else 0):
            self._queued.popitem()[1].release()
        self._preferred = preferred
        while len(self._queued) < wanted:
            number = next(self._numbers)
            self._queued[number] = self._client.submit(
                self._function,
                self.run,
                number,
                key=(f"causalsweep-{self.run}", number),
                workers=preferred,
                allow_other_workers=bool(preferred),
                fifo_timeout="0s",  # so that a lost worker's tasks are the first to run again
            )

    def note_start(self, number: int) -> None:
        if number in self._queued:
            self._started[number] = self._queued.pop(number)
            self._without_progress.add(number)

    def note_progress(self) -> None:
        self._without_progress.clear()

    async def forget_finished(self) -> str | None:
        """Gives a reason to stop the run, if Dask has given up on a task and another won't do."""
        done = {
            number: futures.pop(number)
            for futures in (self._queued, self._started)
            for number in list(futures)
            if futures[number].done()
        }
        for number, future in done.items():
            if future.status != "error":
                continue
            if not isinstance(error := await future.exception(), KilledWorker):
                return f"A task failed on the cluster ({error!r}). See the workers' logs."
            if number in self._without_progress:  # each new worker would buy the same calls again
                return (
                    "Workers keep dying with no reply stored in between. See their logs and their "
                    "memory limit."
                )
        return None


def _task_function() -> Callable[[str, int], None]:
    """A nested function is pickled whole, so the scheduler needs no causalsweep to load it."""

    def trials(run: str, number: int) -> None:
        try:
            from causalsweep.sweep.cluster.worker import run_task
        except ImportError:  # the driver names this worker, and leaves it out
            time.sleep(1)
            raise Reschedule from None
        run_task(run, number)

    return trials
