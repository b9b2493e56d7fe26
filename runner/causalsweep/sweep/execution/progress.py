"""A run's event loop, what it tells whoever watches it, and how they can stop it if it hangs."""

import asyncio
import ctypes
import signal
import sys
import sysconfig
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any, Self, TypeVar

from causalsweep.core.events import STOPPED, Tally
from causalsweep.core.files import open_standard_streams
from causalsweep.store.run_format import ModelActivity

T = TypeVar("T")

_RATE_OVER_S = 60
_STUCK_AFTER_S = 3  # an error that the next attempt mends is no news

NAMED_AFTER_S = 10.0
_BROKEN_AFTER_S = 1.0
_LOOK_EVERY_S = 0.1
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[2]),
    "<frozen",
)
_ASYNCIO = str(Path(asyncio.__file__).parent)


@dataclass(slots=True)
class ModelProgress:
    label: str
    planned: int
    done_before: int
    done: int = 0
    """Since this start, as are the next two."""
    failed: int = 0
    handed_out: int = 0
    skipped: int = 0
    """Trials that an early stop has made needless, as far as the run has come."""
    tally: Tally = field(default_factory=Tally)
    _history: deque[tuple[float, int, int]] = field(default_factory=deque)

    @property
    def wanted(self) -> int:
        return self.planned - self.skipped

    @property
    def begun(self) -> int:
        return self.done_before + self.handed_out + self.skipped

    @property
    def finished(self) -> int:
        return self.done_before + self.done + self.failed

    def activity(self) -> ModelActivity:
        """Its rate is over the last minute, or since its last reply if calls take longer."""
        history, tally = self._history, self.tally
        now, trials, left = time.monotonic(), self.done + self.failed, self.wanted - self.finished
        if not history or (trials, tally.calls) != history[-1][1:]:
            history.append((now, trials, tally.calls))
        while len(history) > 20 and now - history[0][0] > _RATE_OVER_S:
            history.popleft()
        then, trials_then, calls_then = history[0]
        is_stuck = left > 0 and now - history[-1][0] > _STUCK_AFTER_S
        trouble = tally.trouble if is_stuck or tally.state == STOPPED else ""
        seconds, ended = max(now - then, 1e-9), 0 if trouble else trials - trials_then
        return ModelActivity(
            calls_per_minute=60 * (tally.calls - calls_then) / seconds,
            seconds_left=left and (left * seconds / ended if ended else None),
            in_flight=tally.in_flight,
            retries=tally.retries,
            throttled=tally.throttled,
            state=tally.state,
            trouble=trouble,
        )


@dataclass(frozen=True, slots=True)
class Progress:
    models: Sequence[ModelProgress]
    used_usd: float
    """Over all starts, with what may have been billed."""
    budget_usd: float | None
    slowed_by_budget: bool = False


class Observer:
    """Shows nothing. The displays are its subclasses."""

    def tell(self, line: str) -> None:
        pass

    def update(self, progress: Progress, *, final: bool = False) -> None:
        pass


class Interrupts:
    """Safe to use from a signal handler or another thread. The first drains; the second aborts."""

    def __init__(self) -> None:
        self.count = 0
        self.on_interrupt: Callable[[], None] | None = None
        self._wake: Callable[[], object] | None = None

    @property
    def heard(self) -> bool:
        """False until calls can be under way: before that, there is nothing to drain."""
        return self._wake is not None

    def interrupt(self) -> None:
        self.count += 1
        if self._wake:
            with suppress(RuntimeError):  # the loop has just closed
                self._wake()
        if self.on_interrupt:
            self.on_interrupt()

    def notify(self, wake: Callable[[], None]) -> None:
        """Have `wake` called on this event loop at each interrupt, and soon if one has come."""
        self._wake = partial(asyncio.get_running_loop().call_soon_threadsafe, wake)
        if self.count:
            self._wake()


def on_new_loop(work: Coroutine[Any, Any, T]) -> T:
    open_standard_streams()  # uvloop aborts if it is given one of their numbers
    try:
        from uvloop import new_event_loop
    except ImportError:
        return asyncio.run(work)
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(work)


class Interrupted(Exception):
    """Raised in code that hangs, so that its trial fails with a traceback of the place."""


class HangWatch:
    """Code that blocks stops the event loop, so a thread does the watching."""

    def __init__(self, tell: Callable[[str], None], interrupts: Interrupts) -> None:
        self._tell = tell
        self._interrupts = interrupts
        self._loop_thread = threading.get_ident()
        self._beat = self._looked = time.monotonic()
        self._waiting: set[str] = set()
        self._finished = 0
        self._told: set[str] = set()
        self._over = threading.Event()
        # Only a signal ends a blocking call, and only the main thread gets signals.
        is_main = threading.current_thread() is threading.main_thread()
        self._signal = getattr(signal, "SIGURG", None) if is_main else None

    def __enter__(self) -> Self:
        if self._signal:
            self._handler = signal.signal(self._signal, lambda *_: self._break_out())
        self._interrupts.on_interrupt = self._break_out
        self._pulse()
        threading.Thread(target=self._watch, name="causalsweep-watch", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._interrupts.on_interrupt = None
        if self._signal:
            signal.signal(self._signal, self._handler)

    def _pulse(self) -> None:
        self._beat = time.monotonic()
        if not self._over.is_set():
            asyncio.get_running_loop().call_later(_LOOK_EVERY_S, self._pulse)

    def check_waits(self, finished: int) -> None:
        """Name code that awaits one thing for long, while no trial finishes."""
        if self._beat - self._looked > NAMED_AFTER_S:
            tasks = asyncio.all_tasks() if finished == self._finished else ()
            waiting = set()
            for stack in (list(_awaiting(task.get_coro()))[::-1] for task in tasks):
                inner = next((frame for frame in stack if not _is_asyncio(frame)), None)
                if inner and _is_users(inner) and _trial_in(stack):  # so it awaits no model
                    waiting.add(_place(stack))
            for place in sorted(waiting & self._waiting)[:1]:
                self._name(place)
            self._looked, self._finished, self._waiting = self._beat, finished, waiting

    def _watch(self) -> None:
        while not self._over.wait(_LOOK_EVERY_S):
            if stack := self._blocked(_BROKEN_AFTER_S if self._interrupts.count else NAMED_AFTER_S):
                self._name(_place(stack))
                if self._interrupts.count and self._signal:
                    signal.pthread_kill(self._loop_thread, self._signal)
                elif self._interrupts.count:
                    thread, error = ctypes.c_ulong(self._loop_thread), ctypes.py_object(Interrupted)
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error)

    def _break_out(self) -> None:
        is_loop = threading.get_ident() == self._loop_thread
        if is_loop and self._interrupts.count and self._blocked(_BROKEN_AFTER_S):
            raise Interrupted("it was still running here")

    def _blocked(self, seconds: float) -> list[FrameType] | None:
        """The loop's frames, innermost first, if it has been held up this long by a user's code."""
        if time.monotonic() - self._beat < seconds:
            return None
        walk = traceback.walk_stack(sys._current_frames()[self._loop_thread])
        stack = list(takewhile(lambda frame: not _is_asyncio(frame), (frame for frame, _ in walk)))
        return stack if any(map(_is_users, stack)) else None

    def _name(self, place: str) -> None:
        if (trial := place.partition(",")[0]) not in self._told:
            self._told.add(trial)
            self._tell(f"{place}, and may hang. If it does, interrupt the run and mend that code.")


def _awaiting(coroutine: Any) -> Iterator[FrameType]:
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _is_asyncio(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_ASYNCIO)


def _is_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_LIBRARIES)


def _trial_in(stack: Iterable[FrameType]) -> Any:
    found = (frame.f_locals.get("trial") for frame in stack if not _is_users(frame))
    return next((trial for trial in found if hasattr(trial, "number")), None)


def _place(stack: list[FrameType]) -> str:
    frames, trial = list(filter(_is_users, stack)), _trial_in(stack)
    who = f"Trial {trial.number}" if trial else "A trial"
    where = f"{frames[0].f_code.co_filename}, line {frames[0].f_lineno}"
    return f"{who} is taking long in `{frames[-1].f_code.co_name}`, at {where}"
