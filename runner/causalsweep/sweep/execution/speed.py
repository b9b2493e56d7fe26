"""How fast a run goes, and the note of that which it keeps in its store for `status` and `view`."""

import time
from collections import deque

import orjson

from causalsweep.engine.calls.call_store import LocalCallStore
from causalsweep.engine.calls.tally import STOPPED
from causalsweep.store.run_facts import ModelActivity
from causalsweep.store.run_store import INSERT_FACTS
from causalsweep.sweep.execution.progress import ModelProgress, Progress

_RATE_OVER_S = 60
_NOTE_EVERY_S = 2
_STUCK_AFTER_S = 3  # an error that the next attempt mends is no news


class Speed:
    """Each model's rate over the last minute, or since its last reply if calls take longer."""

    def __init__(self) -> None:
        self._history: dict[str, deque[tuple[float, int, int]]] = {}

    def of(self, model: ModelProgress) -> tuple[float, float | None]:
        """The calls per second, and the seconds left if they can be estimated."""
        now, trials, calls = time.monotonic(), model.done + model.failed, model.tally.calls
        history = self._history.setdefault(model.label, deque([(now, trials, calls)]))
        if (trials, calls) != history[-1][1:]:
            history.append((now, trials, calls))
        while len(history) > 20 and now - history[0][0] > _RATE_OVER_S:
            history.popleft()
        then, trials_then, calls_then = history[0]
        seconds, left = max(now - then, 1e-9), model.wanted - model.done_before - trials
        per_second = (calls - calls_then) / seconds
        if not left:
            return per_second, 0
        if trials == trials_then or self.trouble(model):
            return per_second, None
        return per_second, left * seconds / (trials - trials_then)

    def trouble(self, model: ModelProgress) -> str:
        """Why the model is stuck or stopped, if it is. Call `of` first."""
        is_stuck = time.monotonic() - self._history[model.label][-1][0] > _STUCK_AFTER_S
        has_work = model.finished < model.wanted
        return (
            model.tally.trouble if model.tally.state == STOPPED or (is_stuck and has_work) else ""
        )


class ActivityNotes:
    """Every few seconds, adds what each model is doing to the next commit of the run's store."""

    def __init__(self, store: LocalCallStore) -> None:
        self._store = store
        self._speed = Speed()
        self._noted = time.monotonic()

    def update(self, progress: Progress) -> None:
        speeds = list(map(self._speed.of, progress.models))
        if time.monotonic() - self._noted < _NOTE_EVERY_S:
            return
        self._noted = time.monotonic()
        models = {
            model.label: ModelActivity(
                calls_per_minute=60 * per_second,
                seconds_left=seconds_left,
                in_flight=model.tally.in_flight,
                retries=model.tally.retries,
                throttled=model.tally.throttled,
                state=model.tally.state,
                trouble=self._speed.trouble(model),
            )
            for model, (per_second, seconds_left) in zip(progress.models, speeds, strict=True)
        }
        note = orjson.dumps({"start": self._store.invocation, "models": models})
        self._store.writer.add(self._store.run, INSERT_FACTS, ("activity", note))
