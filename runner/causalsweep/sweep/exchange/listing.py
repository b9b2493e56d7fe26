"""What a strategy would ask about a case, found with no model and no event loop."""

from contextlib import closing, suppress
from typing import NamedTuple

from causalsweep.core.asking import DryAsk, NoAnswer, Options
from causalsweep.core.errors import InputError
from causalsweep.strategies.registry import Arm
from causalsweep.task_api.case import Case
from causalsweep.task_api.layout import Row
from causalsweep.task_api.task import AnyTask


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
        raise NeedsReplies("its later prompts depend on earlier replies")
    return list(dict.fromkeys(asked))


async def _asked_given(reply: str, arm: Arm, case: Case) -> list[Asked]:
    def answer(prompt: object, options: Options) -> str:
        if ask.calls_other_models:
            raise NeedsReplies("it calls another model")
        if not isinstance(prompt, str) or options.get("tools") or options.get("system"):
            raise NeedsReplies("it sends more than one message, or tools")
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
        raise NeedsReplies(f"it fails on a stand-in reply ({error!r})") from None
    return asked


def calls_of(task: AnyTask, arm: Arm, case: Case) -> list[Asked]:
    """`listed` with no event loop, for a strategy that waits for nothing but `ask`."""
    with closing(listed(task, arm, case)) as work:
        try:
            work.send(None)
        except StopIteration as end:
            return list(end.value)
    raise NeedsReplies("it needs an event loop")


def described(
    case: Case, labels: Row, index: int, arm: Arm, step: str, text: str
) -> tuple[str, Row]:
    """The right reply to one of a case's prompts, and the prompt's metadata."""
    exported = case.export()
    own = {**labels, "case": index, "strategy": arm.label, "step": step}
    target = exported.target if isinstance(exported.target, str) else exported.target(step, text)
    return target, own | exported.metadata | own  # ours come first, and win
