"""`reask`: one follow-up turn for each finished reply that a strategy can't parse.

Parsing happens inside the strategy, so the strategy is first run as it is. That gives the outcome
without follow-ups, and marks the replies that it could not read. It is then run again, with each
marked reply replaced by the reply to its follow-up, until no more are marked. A trial makes each
call once, so a further run costs nothing, and its tools run again as they do in any replay.
"""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from causalsweep.core.asking import (
    Ask,
    AskWrapper,
    Item,
    Message,
    NoAnswer,
    Options,
    Placeholder,
    Prompt,
    Reply,
    Result,
    Strategy,
    split_prompt,
    substep,
)
from causalsweep.task_api.case import Case, Outcome


@dataclass(slots=True)
class _Call:
    prompt: Prompt
    options: Options
    model: str
    unreadable: set[str]
    """The identities of the trial's calls that need a follow-up."""
    reply: Reply | None = None
    """None if it was cut off or refused."""

    @property
    def step(self) -> str:
        """A critique or a debate hands its last reply back under the step that it serves."""
        return self.options.get("step", "answer") if self.reply is None else self.reply.step

    @property
    def identity(self) -> str:
        tools = [getattr(tool, "__name__", "") for tool in self.options.get("tools") or ()]
        return ascii((self.model, self.prompt, {**self.options, "tools": tools}))


_latest: ContextVar[list[_Call] | None] = ContextVar("latest", default=None)
"""The calls of the current piece of work: the strategy itself, or one item of `ask.each`."""


def mark_unreadable(lost: NoAnswer) -> None:
    """Asks for a follow-up to the step's last reply. For code that goes on without an answer."""
    calls = reversed(_latest.get() or ()) if lost.status == "unparsed" else ()
    if call := next((call for call in calls if lost.step in ("", call.step)), None):
        is_finished = call.reply is not None and not isinstance(call.reply, Placeholder)
        if is_finished and not call.options.get("logprobs"):
            call.unreadable.add(call.identity)


async def with_reask(strategy: Strategy, case: Case, ask: Ask) -> Any:
    """The strategy's answer. The note `reask` counts the follow-ups, and has the first outcome."""
    reasking = _Reasking(ask, case)
    first = outcome = await reasking.run(strategy)
    while not reasking.unreadable <= reasking.due:
        reasking.due |= reasking.unreadable
        before = len(reasking.followed_up)
        again = await reasking.run(strategy)
        if len(reasking.followed_up) == before:
            break  # The strategy asks something else each time, and gets no second try from that.
        outcome = again
    without = {"without": vars(first)} if reasking.followed_up else {}
    ask.note(**outcome.notes, reask={"follow_ups": len(reasking.followed_up), **without})
    if outcome.status != "ok" and outcome.status != "failed":
        raise NoAnswer(outcome.status, outcome.step or "")
    return outcome.answer


class _Reasking(AskWrapper):
    def __init__(self, ask: Ask, case: Case) -> None:
        super().__init__(ask)
        self.followed_up: set[str] = set()
        self._case = case
        self._model = ""
        self.due: set[str] = set()
        self.unreadable: set[str] = set()
        self._notes: dict[str, Any] = {}

    async def run(self, strategy: Strategy) -> Outcome:
        async def answer(case: Case) -> Any:
            return case.answer(await strategy(case, self))

        self._notes = {}
        try:
            return Outcome("ok", await _watched(answer, self._case), self._notes)
        except NoAnswer as lost:
            return Outcome(lost.status, None, self._notes, lost.step)

    async def __call__(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        # A strategy may go on to change its list of messages.
        sent = prompt.copy() if isinstance(prompt, list) else prompt
        call = _Call(sent, options, self._model, self.unreadable)
        if (latest := _latest.get()) is not None:
            latest.append(call)
        reply = await self.ask(prompt, **options)
        if self.due and call.identity in self.due:
            self.followed_up.add(call.identity)
            with suppress(NoAnswer):  # If the follow-up is cut off or refused, the reply stands.
                reply = await self._follow_up(reply, prompt, options)
        call.reply = reply
        return reply

    def model(self, name: str) -> Ask:
        other = copy(self)  # which shares this run's calls and notes
        other.ask, other._model = self.ask.model(name), name
        return other

    async def _follow_up(self, reply: Reply, prompt: Prompt, options: Options) -> Reply:
        """The whole exchange is sent again, with its tool results, but no more tools may run."""
        system, earlier, text = split_prompt(prompt, options.get("system"))
        rounds = reply.turns[:-1]
        said = Message("assistant", reply.strip() or "(no reply)")  # Hosts refuse an empty turn.
        request = Message("user", self._case.render("reask"))
        changed: Options = {"step": substep(reply.step, "reask"), "system": system, "max_rounds": 0}
        turns = [*earlier, Message("user", text), *rounds, said, request]
        second = await self.ask(turns, **options | changed)
        second.step, second.turns = reply.step, (*rounds, *second.turns)
        return second

    async def each(
        self, work: Callable[[Item], Awaitable[Result]], items: Iterable[Item]
    ) -> list[Result]:
        return await self.ask.each(partial(_watched, work), items)

    def note(self, **facts: Any) -> None:
        self._notes.update(facts)


async def _watched(work: Callable[[Item], Awaitable[Result]], item: Item) -> Result:
    token = _latest.set([])
    try:
        return await work(item)
    except NoAnswer as lost:
        mark_unreadable(lost)
        raise
    finally:
        _latest.reset(token)
