"""Names a user's code that hangs, and lets an interrupt break out of it."""

import asyncio
import ctypes
import signal
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any, Self

from causalsweep.sweep.execution.progress import Interrupts
from causalsweep.sweep.grid import Trial

NAMED_AFTER_S = 10.0
_BROKEN_AFTER_S = 1.0
_LOOK_EVERY_S = 0.1
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[2]),
    "<frozen",
)
_ASYNCIO = str(Path(asyncio.__file__).parent)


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
            stacks = (list(_awaiting(task.get_coro()))[::-1] for task in tasks)
            waiting = {_place(stack) for stack in stacks if _awaits_own_code(stack)}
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


def _awaits_own_code(stack: list[FrameType]) -> bool:
    """Whether a trial waits for something other than a model."""
    inner = next((frame for frame in stack if not _is_asyncio(frame)), None)
    return bool(inner and _is_users(inner) and _trial_in(stack))


def _is_asyncio(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_ASYNCIO)


def _is_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_LIBRARIES)


def _trial_in(stack: Iterable[FrameType]) -> Trial | None:
    found = (frame.f_locals.get("trial") for frame in stack if not _is_users(frame))
    return next((trial for trial in found if isinstance(trial, Trial)), None)


def _place(stack: list[FrameType]) -> str:
    frames, trial = list(filter(_is_users, stack)), _trial_in(stack)
    who = f"Trial {trial.number}" if trial else "A trial"
    where = f"{frames[0].f_code.co_filename}, line {frames[0].f_lineno}"
    return f"{who} is taking long in `{frames[-1].f_code.co_name}`, at {where}"
