"""Problems to train on, and the reward of a reply, with no manifest, store or event loop."""

import base64
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import Path
from random import Random
from typing import Any, Literal

import orjson

from causalsweep.core.asking import NoAnswer, Reply
from causalsweep.core.errors import InputError, Problems, did_you_mean, located
from causalsweep.core.files import MEGABYTE
from causalsweep.core.templates import Templates
from causalsweep.manifest.load import load_table
from causalsweep.strategies.registry import Arm, resolve_all
from causalsweep.sweep.exchange.listing import NeedsReplies, calls_of, described
from causalsweep.task_api.case import Outcome, Series
from causalsweep.task_api.catalog import (
    BUILT_IN,
    built_in,
    dataset_module,
    series_of,
    with_headline,
)
from causalsweep.task_api.layout import Row
from causalsweep.task_api.task import AnyTask, Context

_DATASET = "dataset"
_KEY_FORMAT = "cs1:"
_LARGEST_KEY = 16 * MEGABYTE


@dataclass(frozen=True)
class Problem:
    """One prompt to train on."""

    prompt: str
    target: str
    """A reply that earns the full reward. Others may too."""
    key: str
    """All that `grade` needs, in any process. It holds the answer, so never show it to a model."""
    metadata: Row
    """As `causalsweep cases` writes it."""


@dataclass(frozen=True)
class Grade:
    """What a reply earns."""

    reward: float
    """The task's headline score, from 0 to 1."""
    status: Literal["ok", "unparsed"]
    explanation: str


def problems(
    task: str, *, split: Literal["train", "test"] = "train", seed: int = 0, **settings: Any
) -> Iterator[Problem]:
    """Endless problems of a built-in task or of `"dataset"`. Other keywords are its settings.

    The two splits never share a structure. With `cases`, it ends after that many of each size.
    """
    if task not in (names := (*BUILT_IN, _DATASET)):
        raise InputError(f"there is no built-in task {task!r}. {did_you_mean(str(task), names)}")
    stream = _stream(task, {**settings, "split": split}, seed)
    first = next(stream)  # so that wrong settings are refused here, and not inside a trainer
    return (problem for part in ([first], stream) for problem in part)


def _stream(name: str, table: Row, seed: int) -> Iterator[Problem]:
    """In rounds with a seed each, so that memory stays flat. The first is a manifest's cases."""
    templates, seeds = Templates(), Random(f"{seed}/rounds")
    for _ in range(1) if table.get("cases") else count():
        context = Context(seed, Path.cwd(), templates)
        task, settings = _load(name, table, context)
        with located(name):
            found = Problems()
            arms = resolve_all(task, settings.strategies, context, found, run_code=True)
            found.raise_if_any()
            series = series_of(task, settings, context)
            scoring = {key: getattr(settings, key) for key in task.scoring}
            grading = [name, task.headline.column, scoring]
            for index in range(max(map(len, series))):
                for one in (one for one in series if index < len(one)):
                    yield from (_problem(task, grading, one, index, arm) for arm in arms)
        seed = seeds.getrandbits(63)


def _load(name: str, table: Row, context: Context) -> tuple[AnyTask, Any]:
    if name == _DATASET:
        settings = load_table(dataset_module().DatasetSettings, table, name)
        task = dataset_module().build_gradable(settings, context)
    else:
        task = built_in(name)
        # A task whose first strategy gathers data in a dialogue has one that is given the data.
        usual = "given" if "given" in task.strategies else next(iter(task.strategies))
        table = {"strategies": [usual], **table}
        settings = load_table(task.settings, table, name)
        task = task.for_table(dict(settings))
    task = with_headline(task, settings.headline)
    if task.headline.bounds != (0, 1) or task.headline.better != "higher":
        raise InputError(f"{name}: {task.headline.column} is no reward. Remove `headline`.")
    return task, settings


def _problem(
    task: AnyTask, grading: Sequence[Any], series: Series[Any], index: int, arm: Arm
) -> Problem:
    case, (name, *_) = series.case(index), grading
    try:
        calls = calls_of(task, arm, case)
        if len(calls) != (2 if task.from_first_reply else 1) or calls[0].logprobs:
            raise NeedsReplies("its answer is not the text of one reply")
    except NeedsReplies as reason:
        raise InputError(
            f"{arm.label} gives no problems to train on, since {reason}. Choose a strategy, and a "
            "size, with one prompt."
        ) from None
    if task.scored_if and not case.columns[task.scored_if]:
        raise InputError("a case with no right answer can't be graded. Remove its graph.")
    target, metadata = described(case, series.labels, index, arm, calls[0].step, calls[0].text)
    record = case.grading() if name == _DATASET else case.record()
    packed = zlib.compress(orjson.dumps([*grading, record]))
    return Problem(
        str(calls[0].text), target, _KEY_FORMAT + base64.b64encode(packed).decode(), metadata
    )


def grade(key: str, reply: str | None) -> Grade:
    """The reward of a reply to the problem with this key, as a sweep with no follow-up scores it.

    Any text gets a grade. A damaged key raises `InputError`. No code is run from a key.
    """
    if not isinstance(reply, str | None):
        raise InputError(f"give the reply's text, and not a {type(reply).__name__}.")
    try:
        task, settings, case = _opened(key)
    except Exception:  # whatever is wrong with it, the remedy is the same
        raise InputError(
            f"the key {key!r:.40} is damaged. Give the whole `key` of one of `problems`."
        ) from None
    text = Reply((reply or "").encode(errors="replace").decode())
    outcome = Outcome("unparsed")
    with suppress(NoAnswer):
        answer = task.from_first_reply(case, text) if task.from_first_reply else case.answer(text)
        outcome = Outcome("ok", answer)
    explanation = " ".join(task.explain(case, outcome, settings))
    if outcome.status != "ok":
        return Grade(0.0, "unparsed", explanation)
    reward = task.score(case, outcome, settings)[task.headline.column]
    return Grade(float(reward or 0), "ok", explanation)


@lru_cache(maxsize=64)  # a trainer grades several replies to each problem
def _opened(key: str) -> tuple[AnyTask, Any, Any]:
    unpacker = zlib.decompressobj()
    packed = base64.b64decode(key.removeprefix(_KEY_FORMAT), validate=True)
    name, headline, scoring, record = orjson.loads(unpacker.decompress(packed, _LARGEST_KEY))
    if not unpacker.eof or unpacker.unused_data or name not in (*BUILT_IN, _DATASET):
        raise ValueError(key)
    task: Any = dataset_module().GRADER if name == _DATASET else built_in(name).for_table(record)
    settings = task.settings.model_construct(**{key: float(scoring[key]) for key in scoring})
    return with_headline(task, headline), settings, task.restore(record)
