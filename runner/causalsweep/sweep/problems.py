"""A case's prompts, problems to train on, and rewards, with no manifest, store or event loop."""

import base64
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count
from pathlib import Path
from random import Random
from typing import Any, Literal, NamedTuple

import orjson

from causalsweep.core.asking import DryAsk, NoAnswer, Options, Reply
from causalsweep.core.errors import InputError, Problems, did_you_mean, located
from causalsweep.core.files import MEGABYTE
from causalsweep.core.templates import Templates
from causalsweep.manifest.load import load_table
from causalsweep.strategies.registry import Arm, resolve_all
from causalsweep.task_api.case import Case, Outcome
from causalsweep.task_api.catalog import (
    BUILT_IN,
    built_in,
    dataset_module,
    series_of,
    with_headline,
)
from causalsweep.task_api.layout import Row
from causalsweep.task_api.task import AnyTask, Context
from causalsweep.task_api.user_code import file_of

_DATASET = "dataset"
_KEY_FORMAT = "cs1:"
_LARGEST_KEY = 16 * MEGABYTE
_REMEDY = "Choose a strategy whose prompts can be listed, such as one with one prompt."


class NeedsReplies(InputError):
    """A strategy's prompts can't be listed ahead of its replies."""


class Asked(NamedTuple):
    text: str
    step: str
    sample: int
    logprobs: bool


async def listed(task: AnyTask, arm: Arm, case: Case) -> list[Asked]:
    """Raises `NeedsReplies` if what the strategy asks depends on what it is told."""
    asked = await _asked_given(task.placeholder, arm, case)
    if asked != await _asked_given("", arm, case):
        raise NeedsReplies(f"the prompts of {arm.label} depend on earlier replies. {_REMEDY}")
    return list(dict.fromkeys(asked))


async def _asked_given(reply: str, arm: Arm, case: Case) -> list[Asked]:
    def answer(prompt: object, options: Options) -> str:
        sends_more = options.get("tools") or options.get("system") or ask.calls_other_models
        if sends_more or not isinstance(prompt, str):
            raise NeedsReplies(f"{arm.label} uses more messages, tools or models. {_REMEDY}")
        step, sample = options.get("step", "answer"), options.get("sample", 0)
        asked.append(Asked(prompt, step, sample, bool(options.get("logprobs"))))
        return reply

    assert arm.strategy is not None
    asked, ask = list[Asked](), DryAsk(answer)
    try:
        with suppress(NoAnswer):
            await arm.strategy(case, ask)
    except InputError:
        raise
    except Exception as error:  # a user's strategy may raise anything
        raise NeedsReplies(f"{arm.label} fails on a stand-in reply: {error!r}. {_REMEDY}") from None
    return asked


def _only_prompt(task: AnyTask, arm: Arm, case: Case) -> Asked:
    """With no event loop, so the strategy may wait for nothing but `ask`."""
    try:
        with closing(listed(task, arm, case)) as work:
            work.send(None)
    except StopIteration as end:
        calls: list[Asked] = end.value
        if len(calls) == (2 if task.from_first_reply else 1) and not calls[0].logprobs:
            return calls[0]
    raise InputError(
        f"{arm.label} gives no problems to train on, since its answer is not the text of one "
        "reply. Choose a strategy, and a size, with one prompt."
    )


def described(case: Case, labels: Row, index: int, arm: Arm, asked: Asked) -> tuple[str, Row]:
    """The right reply to one of a case's prompts, and the prompt's metadata."""
    exported = case.export()
    own = {**labels, "case": index, "strategy": arm.label, "step": asked.step}
    target = exported.target
    reply = target if isinstance(target, str) else target(asked.step, asked.text)
    return reply, own | exported.metadata | own  # ours come first, and win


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
    return chain([first], stream)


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
            for index in range(max(map(len, series))):
                for one in (one for one in series if index < len(one)):
                    yield from (_problem(name, task, scoring, one, index, arm) for arm in arms)
        seed = seeds.getrandbits(63)


def _load(name: str, table: Row, context: Context) -> tuple[AnyTask, Any]:
    if name == _DATASET:
        settings = load_table(dataset_module().DatasetSettings, table, name)
        if settings.judge or file_of(settings.scorer or ""):
            raise InputError("a key is graded with no model and no code of yours. Change `scorer`.")
        task = dataset_module().build(settings, context, run_code=False)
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


def _problem(name: str, task: AnyTask, scoring: Row, one: Any, index: int, arm: Arm) -> Problem:
    asked = _only_prompt(task, arm, case := one.case(index))
    if task.scored_if and not case.columns[task.scored_if]:
        raise InputError("a case with no right answer can't be graded. Remove its graph.")
    target, metadata = described(case, one.labels, index, arm, asked)
    record = case.grading() if name == _DATASET else case.record()
    packed = zlib.compress(orjson.dumps([name, task.headline.column, scoring, record]))
    key = _KEY_FORMAT + base64.b64encode(packed).decode()
    return Problem(str(asked.text), target, key, metadata)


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
