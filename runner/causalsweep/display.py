"""Shows a run's progress on stderr: live on a terminal, and a plain line now and then elsewhere."""

import sys
import time
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from causalsweep.core.text import count, dollars, printable, short
from causalsweep.sweep.execution.progress import ModelProgress, Observer, Progress
from causalsweep.sweep.execution.recorder import Speed

if TYPE_CHECKING:
    from rich.console import RenderableType

_FIRST_LINE_AFTER_S = 10
_LONGEST_SILENCE_S = 300


def observer(*, quiet: bool = False) -> Observer:
    if quiet:
        return Silent()
    return LiveDisplay() if sys.stderr.isatty() else PlainDisplay()


class Silent:
    def tell(self, line: str) -> None:
        pass

    def update(self, progress: Progress) -> None:
        pass

    def finish(self, progress: Progress) -> None:
        pass


def _pace(speed: Speed, model: ModelProgress) -> tuple[str, str]:
    """The rate of calls, and the time left."""
    per_second, left = speed.of(model)
    rate = f"{per_second:,.0f}/s" if per_second >= 10 else f"{per_second * 60:.0f}/min"
    return rate, str(timedelta(seconds=round(left))) if left else "–"


class PlainDisplay:
    def __init__(self) -> None:
        self._speed = Speed()
        self._started = self._printed = time.monotonic()

    def tell(self, line: str) -> None:
        with suppress(OSError):  # a closed pipe or terminal must not end the run
            print(printable(line), file=sys.stderr, flush=True)

    def update(self, progress: Progress) -> None:
        speeds = [_pace(self._speed, model) for model in progress.models]
        gap = min(max((self._printed - self._started) / 2, _FIRST_LINE_AFTER_S), _LONGEST_SILENCE_S)
        if time.monotonic() - self._printed >= gap:
            self._printed = time.monotonic()
            for model, (rate, left) in zip(progress.models, speeds, strict=True):
                state = f", {model.tally.state}" if model.tally.state else ""
                self.tell(f"{_summary(model)}, {rate}, ETA {left}{state}")
            self.tell(_spending(progress))

    def finish(self, progress: Progress) -> None:
        for model in progress.models:
            self.tell(_summary(model))
        self.tell(_spending(progress))


class LiveDisplay:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        self._speed = Speed()
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._live = Live(console=console, auto_refresh=False, redirect_stdout=False)

    def tell(self, line: str) -> None:
        with suppress(OSError):
            self._live.console.print(printable(line), soft_wrap=True)

    def update(self, progress: Progress, *, final: bool = False) -> None:
        with suppress(OSError):
            self._live.start()
            self._live.update(self._table(progress, final), refresh=True)

    def finish(self, progress: Progress) -> None:
        self.update(progress, final=True)
        with suppress(OSError):
            self._live.stop()

    def _table(self, progress: Progress, final: bool) -> "RenderableType":
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        width = self._live.console.width
        labels = [_fitted(model.label, max(width // 5, width - 74, 8)) for model in progress.models]
        bar_width = max(min(width - 60 - max(map(len, labels), default=0), 30), 5)
        table = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="dim")
        table.add_column("model", no_wrap=True)
        table.add_column("")
        busy = "peak" if final else "busy"
        for heading in ("trials", "calls", "ETA", busy, "cached", "retries", "tokens"):
            table.add_column(heading, justify="right", no_wrap=True)
        notes = []
        for model, label in zip(progress.models, labels, strict=True):
            tally, done = model.tally, model.done_before + model.done
            table.add_row(
                Text(label),
                ProgressBar(model.wanted, done, width=bar_width),
                f"{done:,}/{model.wanted:,}",
                *_pace(self._speed, model),
                f"{tally.in_flight:,}",
                short(tally.cache_hits),
                short(tally.retries + tally.throttled),
                short(tally.input_tokens + tally.output_tokens),
            )
            failures = f"{model.failed:,} failed" if model.failed else ""
            if states := list(filter(None, [failures, tally.state])):
                notes.append(Text(f"{model.label}: {', '.join(states)}", style="yellow"))
        return Group(table, *notes, Text(_spending(progress)))


def _fitted(label: str, room: int) -> str:
    """Keeps the end, which is where the models of one family differ."""
    return label if len(label) <= room else f"…{label[1 - room :]}"


def _summary(model: ModelProgress) -> str:
    tally = model.tally
    parts = [
        f"{model.label}: {model.done_before + model.done:,}/{model.wanted:,} trials",
        *([f"{model.failed:,} failed"] if model.failed else []),
        count(tally.calls, "new call"),
        count(tally.cache_hits, "cache hit"),
        f"{tally.retries:,} retried",
        *([f"{tally.throttled:,} throttled"] if tally.throttled else []),
        count(tally.input_tokens + tally.output_tokens, "token"),
    ]
    return ", ".join(parts)


def _spending(progress: Progress) -> str:
    unpriced = sum(model.tally.unpriced for model in progress.models)
    if unpriced and not progress.used_usd:
        return "Spent: unknown"
    cap = "" if progress.budget_usd is None else f" of {dollars(progress.budget_usd)}"
    unknown = f", and {count(unpriced, 'call')} of unknown cost" if unpriced else ""
    slowed = ". The budget limits how many calls go out at once." * progress.slowed_by_budget
    label = "Budget used" if cap else "Spent"  # a budget also counts what may have been billed
    return f"{label}: {dollars(progress.used_usd)}{cap}{unknown}{slowed}"
