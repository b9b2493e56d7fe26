"""One trial in full: its case, prompts, replies, and why its answer is wrong."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import orjson

from causalsweep.core.errors import InputError
from causalsweep.core.text import count
from causalsweep.providers.transcript import Part, Transcript, reply_text
from causalsweep.store import cache as cache_file
from causalsweep.store.cache import Cache
from causalsweep.store.run_store import RunStore, TrialRow
from causalsweep.task_api.case import Drawing, Outcome
from causalsweep.task_api.catalog import stored_layouts, task_tables
from causalsweep.task_api.layout import Layout, Row
from causalsweep.task_api.task import AnyTask, Task

NOT_STORED = "(not in the cache)"


@dataclass(frozen=True, slots=True)
class Exchange:
    step: str
    sample: int
    prompt: str
    reply: str
    reasoning: str | None
    finish: str
    before: list[Part]
    """What was sent ahead of the prompt: a system prompt, tools and earlier turns."""
    title: str
    """What `prompt` holds: a prompt, or the results of tools."""


@dataclass(frozen=True, slots=True)
class TrialView:
    task: str
    row: Row
    case: Row
    outcome: Outcome
    explanation: list[str]
    drawing: Drawing | None
    exchanges: list[Exchange]
    calls: int
    """How many exchanges there are in all."""


class TrialReader:
    """Trials as they are stored. It runs no code of a user's."""

    def __init__(self, store: RunStore, cache: Cache) -> None:
        self._store = store
        self._cache = cache
        self._tables = task_tables(store.facts()["manifest"])
        self.layouts = {layout.name: layout for layout in layouts_in(store)}
        self.restored = lru_cache(maxsize=1)(self._restored)

    def rows(self) -> Iterator[tuple[Layout, Row]]:
        """Every finished trial's task, and its labels and scores."""
        return ((self.layouts[trial.task], self._row(trial)) for trial in self._store.trials())

    def get(self, number: int, max_exchanges: int | None = None) -> TrialView:
        trial = self._store.trial(number) if 0 <= number < 2**63 else None
        if trial is None:
            raise InputError(
                f"the run has no finished trial {number}. `causalsweep show RUN` lists them."
            )
        record = orjson.loads(self._store.case(trial.case_number).record)
        calls, failed, transcript = trial.calls.splitlines(), _unanswered(trial), Transcript()
        shown = (self._exchange(orjson.loads(call), transcript) for call in calls[:max_exchanges])
        exchanges, total = [*shown, *failed][:max_exchanges], len(calls) + len(failed)
        row, outcome = self._row(trial), outcome_of(trial)
        return TrialView(trial.task, row, record, outcome, *self._view(trial), exchanges, total)

    def texts(self, number: int, *, replies_only: bool) -> Iterator[str]:
        """What a search of the trial looks at, and `NOT_STORED` for a call that is lost."""
        if not (trial := self._store.trial(number)):
            return
        for call in map(orjson.loads, trial.calls.splitlines()):
            if stored := self._cache.find(bytes.fromhex(call["key"])):
                yield from (reply_text(stored.completion), stored.completion.reasoning or "")
                if not replies_only:
                    before, last = Transcript().add(stored.request)
                    yield from (part.text for part in (*before, last))
            else:
                yield NOT_STORED
        if not replies_only:
            yield from (call.prompt for call in _unanswered(trial))
            yield outcome_of(trial).error or ""

    def _restored(self, task: AnyTask, case_number: int) -> Any:
        assert task.restore is not None
        return task.restore(orjson.loads(self._store.case(case_number).record))

    def _view(self, trial: TrialRow) -> tuple[list[str], Drawing | None]:
        if isinstance(task := self.layouts[trial.task], Task):
            # Not checked again, so that a setting which has since changed can't hide the trial.
            settings = task.settings.model_construct(**self._tables[task.name])
            given = (self.restored(task, trial.case_number), outcome_of(trial), settings)
            return task.explain(*given), task.draw(*given) if task.draw else None
        stored = orjson.loads(trial.outcome)
        drawing = stored.get("drawing")
        return stored.get("explanation", []), Drawing(**drawing) if drawing else None

    def _row(self, trial: TrialRow) -> Row:
        row: Row = orjson.loads(trial.columns)
        return row | {name: None for name in self.layouts[trial.task].columns if name not in row}

    def _exchange(self, call: dict[str, Any], transcript: Transcript) -> Exchange:
        before: list[Part] = []
        last, reply, reasoning = Part("Prompt", NOT_STORED), NOT_STORED, None
        if stored := self._cache.find(bytes.fromhex(call["key"])):
            reply, reasoning = reply_text(stored.completion), stored.completion.reasoning
            before, last = transcript.add(stored.request, reply)
        step, sample, finish = call["step"], call["sample"], call["finish"]
        return Exchange(step, sample, last.text, reply, reasoning, finish, before, last.title)


def _unanswered(trial: TrialRow) -> list[Exchange]:
    """The call that a failed trial ended on, if it ended on one."""
    stored = orjson.loads(trial.outcome)
    if not stored.get("unanswered"):
        return []
    *before, last = (Part(**part) for part in stored["unanswered"])
    return [Exchange(stored["step"], 0, last.text, "", None, "failed", before, last.title)]


def cache_of(store: RunStore, given: Path | None = None) -> Path:
    """The cache that a run used or, if its folder has moved, the one that moved with it."""
    used = Path(store.facts()["cache"])
    above = store.path.resolve().parents[:4]
    likely = [used, *(folder / used.name for folder in above), Path("cache")]
    found = (folder for folder in likely if (folder / cache_file.FILE_NAME).is_file())
    return given or next(found, likely[0])


def layouts_in(store: RunStore) -> list[Layout]:
    facts = store.facts()
    return stored_layouts(facts["manifest"], facts["layouts"])


def outcome_of(trial: TrialRow) -> Outcome:
    stored = orjson.loads(trial.outcome)
    return Outcome(**{name: stored[name] for name in Outcome.__match_args__ if name in stored})


def labels_of(row: Row) -> list[str]:
    return list(takewhile("status".__ne__, row))


def heading(task: str, row: Row) -> str:
    names = (name for name in labels_of(row) if name != "trial" and row[name] is not None)
    labels = ", ".join(f"{name} {row[name]}" for name in names)
    return f"=== Trial {row['trial']} ({task}): {labels} ==="


def trial_lines(view: TrialView, most: int | None, rest: str) -> Iterator[str]:
    """The trial as plain text, with its first calls. `rest` says where the others are."""
    yield heading(view.task, view.row)
    for call in (shown := view.exchanges[:most]):
        step = f"{call.step}, sample {call.sample}" if call.sample else call.step
        for part in (*call.before, Part(call.title, call.prompt)):
            yield from ("", f"--- {part.title} ({step}) ---", part.text)
        if call.reasoning:
            yield from ("", "--- Reasoning ---", call.reasoning)
        finish = "" if call.finish == "ok" else f" ({call.finish})"
        yield from ("", f"--- Reply{finish} ---", call.reply)
    if more := view.calls - len(shown):
        yield from ("", f"... and {count(more, 'more call')}; {rest}.")
    yield from ("", f"--- Result: {view.outcome.status} ---", *view.explanation)
    if (error := view.outcome.error) and not any(error in line for line in view.explanation):
        yield error
