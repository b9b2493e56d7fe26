"""Shows a run's progress on stderr: live on a terminal, and a plain line now and then elsewhere."""

import sys
import time
from contextlib import suppress
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from causalsweep.core.text import count, dollars, printable, short
from causalsweep.sweep.execution.progress import ModelProgress, Observer, Progress

_FIRST_LINE_AFTER_S = 10
_LONGEST_SILENCE_S = 300


class Display(Observer):
    def __init__(self) -> None:
        self._started = self._printed = time.monotonic()
        self._live = Live(console=Console(stderr=True), auto_refresh=False, redirect_stdout=False)

    def tell(self, line: str) -> None:
        with suppress(OSError):  # a closed pipe or terminal must not end the run
            if self._live.is_started:
                self._live.console.print(Text(printable(line)), soft_wrap=True)
            else:
                print(printable(line), file=sys.stderr, flush=True)

    def update(self, progress: Progress, *, final: bool = False) -> None:
        rows = [(model, self._figures(model, final)) for model in progress.models]
        gap = min(max((self._printed - self._started) / 2, _FIRST_LINE_AFTER_S), _LONGEST_SILENCE_S)
        if self._live.is_started or sys.stderr.isatty():
            with suppress(OSError):
                self._live.start()
                self._live.update(self._table(rows, progress), refresh=True)
                if final:
                    self._live.stop()
        elif final or time.monotonic() - self._printed >= gap:
            self._printed = time.monotonic()
            for model, figures in rows:
                named = (f"{name} {figure}" for name, figure in figures.items() if figure != "–")
                self.tell(f"{model.label}: {', '.join([*named, *_troubles(model)])}")
            self.tell(_spending(progress))

    def _figures(self, model: ModelProgress, final: bool) -> dict[str, str]:
        tally, activity = model.tally, model.activity()
        rate, left = activity["calls_per_minute"], activity["seconds_left"]
        pace = {
            "calls": f"{rate / 60:,.0f}/s" if rate >= 600 else f"{rate:.0f}/min",
            "ETA": str(timedelta(seconds=round(left))) if left else "–",
            "in flight": f"{tally.in_flight:,}",
        }
        return {
            "trials": f"{model.done_before + model.done:,}/{model.wanted:,}",
            **({"new calls": f"{tally.calls:,}"} if final else pace),
            "cached": short(tally.cache_hits),
            "retries": short(tally.retries + tally.throttled),
            "tokens": short(tally.input_tokens + tally.output_tokens),
        }

    def _table(self, rows: list[tuple[ModelProgress, dict[str, str]]], progress: Progress) -> Group:
        width = self._live.console.width
        room = max(width // 6, width - 84, 8)
        figures = (Column(name, justify="right", no_wrap=True) for name in rows[0][1])
        columns = Column("model", no_wrap=True), Column(max_width=30), *figures
        table = Table(*columns, box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="dim")
        notes = []
        for model, own in rows:
            # The end is where the models of one family differ.
            label = model.label if len(model.label) <= room else f"…{model.label[1 - room :]}"
            bar = ProgressBar(model.wanted, model.done_before + model.done)
            table.add_row(Text(label), bar, *own.values())
            if troubles := _troubles(model):
                notes.append(Text(f"{model.label}: {', '.join(troubles)}", style="yellow"))
        return Group(table, *notes, Text(_spending(progress)))


def _troubles(model: ModelProgress) -> list[str]:
    return list(filter(None, [f"{model.failed:,} failed" * bool(model.failed), model.tally.state]))


def _spending(progress: Progress) -> str:
    unpriced = sum(model.tally.unpriced for model in progress.models)
    if unpriced and not progress.used_usd:
        return "Spent: unknown"
    cap = "" if progress.budget_usd is None else f" of {dollars(progress.budget_usd)}"
    unknown = f", and {count(unpriced, 'call')} of unknown cost" if unpriced else ""
    slowed = ". The budget limits how many calls go out at once." * progress.slowed_by_budget
    label = "Budget used" if cap else "Spent"  # a budget also counts what may have been billed
    return f"{label}: {dollars(progress.used_usd)}{cap}{unknown}{slowed}"
