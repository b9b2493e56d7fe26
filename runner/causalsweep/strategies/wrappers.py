"""Strategies that wrap another, in any task: with follow-ups, more calls or tools.

`reask` gives one follow-up turn to each finished reply that a strategy can't parse. Parsing happens
inside the strategy, so the strategy is first run as it is. That gives the outcome without
follow-ups, and marks the replies that it could not read. It is then run again, with each marked
reply replaced by the reply to its follow-up, until no more are marked. A trial makes each call
once, so a further run costs nothing, and its tools run again as they do in any replay.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Unpack

from pydantic import Field

from causalsweep.core.asking import (
    MAX_ROUNDS,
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
    Tool,
    ToolError,
    split_prompt,
    substep,
)
from causalsweep.graphs.algorithms.dag import Dag, Edge, Query
from causalsweep.manifest.base import Count
from causalsweep.task_api.case import Case, Outcome
from causalsweep.task_api.reading import without_reasoning

_MAX_SAMPLES = 1000
_Put = Callable[..., Awaitable[Reply]]
_Handler = Callable[[str, _Put], Awaitable[Reply]]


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


async def with_reask(strategy: Strategy, case: Case, ask: Ask) -> Outcome:
    """The note `reask` counts the follow-ups, and has the first outcome."""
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
    return outcome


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
        self._notes, token = {}, _latest.set([])
        try:
            return Outcome("ok", self._case.answer(await strategy(self._case, self)), self._notes)
        except NoAnswer as lost:
            mark_unreadable(lost)
            return Outcome(lost.status, None, self._notes, lost.step)
        finally:
            _latest.reset(token)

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


class _Delegating(AskWrapper):
    """An `ask` that answers each question of the base strategy with the calls of `handle`."""

    def __init__(self, ask: Ask, handle: _Handler, note: Callable[..., None] | None = None) -> None:
        super().__init__(ask)
        self._handle = handle
        self._note = note or ask.note

    async def __call__(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        system, earlier, question = split_prompt(prompt, options.get("system"))
        if system is not None:
            options["system"] = system
        own_step = options.get("step", "answer")

        async def put(text: str, stage: str = "", sample: int = 0, free: bool = False) -> Reply:
            """A reply in the form that the base strategy reads, unless it is `free` text."""
            step = substep(own_step, stage) if stage else own_step
            sample += options.get("sample", 0) * _MAX_SAMPLES
            given = options | {"schema": None, "logprobs": False} if free else options
            turns = [*earlier, Message("user", text)] if earlier else text
            reply = await self.ask(turns, **given | {"step": step, "sample": sample})
            reply.step = own_step  # the base strategy's reader goes by its own step names
            return reply

        return await self._handle(question, put)

    def model(self, name: str) -> Ask:
        return _Delegating(self.ask.model(name), self._handle, self._note)

    def note(self, **facts: Any) -> None:
        self._note(**facts)


async def self_consistency(
    case: Case, ask: Ask, *, base: Strategy, samples: Annotated[Count, Field(le=_MAX_SAMPLES)] = 5
) -> Any:
    """Several samples of `base`, and a vote. The first is `base`'s own trial, and so is free.

    The trial keeps the notes of the earliest sample that gave the winning answer, if one did.
    """
    notes: list[dict[str, Any]] = [{} for _ in range(samples)]

    async def draw(sample: int) -> Any:
        sampling = _Delegating(ask, lambda text, put: put(text, "", sample), notes[sample].update)
        return case.answer(await base(case, sampling))

    try:
        answers = await _survivors(ask, draw, samples)
    except NoAnswer:
        ask.note(**notes[0])
        raise
    winner, agreement = case.vote(list(answers.values()))
    kept = next((sample for sample, answer in answers.items() if answer == winner), min(answers))
    ask.note(**notes[kept] | {"agreement": agreement, "votes": len(answers)})
    return winner


async def self_critique(case: Case, ask: Ask, *, base: Strategy) -> Any:
    """Answer, check the answer against the definition, revise."""

    async def critique(question: str, put: _Put) -> Reply:
        shown = {"question": question, "draft": without_reasoning(await put(question, "draft"))}
        check = await put(case.render("deliberation/critique", **shown), "critique", free=True)
        revision = case.render("deliberation/revise", critique=without_reasoning(check), **shown)
        return await put(revision, "revise")

    return await base(case, _Delegating(ask, critique))


async def plan_and_solve(case: Case, ask: Ask, *, base: Strategy) -> Any:
    """The model writes its own steps, and then carries them out."""

    async def follow_plan(question: str, put: _Put) -> Reply:
        planning = case.render("deliberation/plan", question=question)
        plan = without_reasoning(await put(planning, "plan", free=True))
        return await put(case.render("deliberation/solve", question=question, plan=plan), "solve")

    return await base(case, _Delegating(ask, follow_plan))


async def debate(
    case: Case,
    ask: Ask,
    *,
    base: Strategy,
    agents: Annotated[int, Field(ge=2, le=26)] = 3,
    rounds: Annotated[Count, Field(le=20)] = 2,
) -> Any:
    """Agents answer alone, then again having read each other. A last call gives the verdict."""

    async def argue(question: str, put: _Put) -> Reply:
        async def turn(number: int, said: dict[int, str], agent: int) -> str:
            others = [view for speaker, view in said.items() if speaker != agent]
            shown = {"question": question, "own": said.get(agent), "others": others}
            prompt = case.render("deliberation/rebut", **shown) if said else question
            sample = (number - 1) * agents + agent
            return without_reasoning(await put(prompt, f"round_{number}", sample))

        said: dict[int, str] = {}
        for number in range(1, rounds + 1):
            said = await _survivors(ask, partial(turn, number, said), agents)
        judging = case.render("deliberation/verdict", question=question, views=[*said.values()])
        return await put(judging, "verdict")

    return await base(case, _Delegating(ask, argue))


async def _survivors(ask: Ask, work: Callable[[int], Awaitable[Any]], count: int) -> dict[int, Any]:
    """`work(0)` to `work(count - 1)`, less those with no answer. One at least must have one."""

    async def attempt(number: int) -> Any:
        try:
            return await work(number)
        except NoAnswer as lost:
            mark_unreadable(lost)
            return lost

    results = await ask.each(attempt, range(count))
    if all(isinstance(result, NoAnswer) for result in results):
        raise results[0]
    return {at: result for at, result in enumerate(results) if not isinstance(result, NoAnswer)}


class GraphTools:
    """The methods' names, parameters and docstrings are sent, so a change is paid for again."""

    def __init__(self, nodes: Sequence[str], edges: Sequence[Edge]) -> None:
        self._dag = Dag.of(nodes, edges)

    def parents(self, node: str) -> list[str]:
        """The nodes with an edge into this node."""
        return self._dag.named(self._dag.parents[self._index(node)])

    def children(self, node: str) -> list[str]:
        """The nodes that this node has an edge into."""
        return self._dag.named(self._dag.children[self._index(node)])

    def ancestors(self, node: str) -> list[str]:
        """The nodes with a directed path to this node, not counting the node itself."""
        return self._dag.named(self._dag.ancestors(self._dag.parents[self._index(node)]))

    def descendants(self, node: str) -> list[str]:
        """The nodes that a directed path from this node reaches, not counting the node itself."""
        return self._dag.named(self._dag.descendants(self._dag.children[self._index(node)]))

    def is_d_separated(
        self, x: str, y: str, given: list[str], ignore_edges_out_of_x: bool = False
    ) -> bool:
        """Whether the nodes in `given` block every path between x and y.

        With ignore_edges_out_of_x, only paths that begin with an edge into x count.
        """
        first, second = self._index(x), self._index(y)
        blocked = sum({1 << self._index(node) for node in given})
        if x == y or x in given or y in given:
            raise ToolError("x and y must differ, and must not be in `given`.")
        ignored = self._dag.children[first] if ignore_edges_out_of_x else 0
        return Query(self._dag, first, second).separates(blocked, without=ignored)

    def _index(self, node: str) -> int:
        if node not in self._dag.names:
            raise ToolError(f"the graph has no node {node!r}. Spell it as the question does.")
        return self._dag.names.index(node)


class _WithTools(AskWrapper):
    def __init__(self, ask: Ask, case: Any, max_rounds: int) -> None:
        super().__init__(ask)
        graph, self._case, self._max_rounds = GraphTools(case.nodes, case.edges), case, max_rounds
        relatives = (graph.parents, graph.children, graph.ancestors, graph.descendants)
        self._tools: list[Tool] = [*relatives, graph.is_d_separated]

    @property
    def structured(self) -> bool:
        """A schema would leave the model no way to call a tool."""
        return False

    async def __call__(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        system, earlier, text = split_prompt(prompt, options.get("system"))
        first, *rest = (*earlier, Message("user", text))
        # Always the first message, so that each turn of a conversation begins alike.
        if isinstance(first, Message) and first.role == "user":
            first = Message("user", self._case.render("tools", question=first.text))
        options |= {"system": system, "tools": [*self._tools, *options.get("tools", ())]}
        return await self.ask([first, *rest], **Options(max_rounds=self._max_rounds) | options)


async def with_tools(
    case: Any, ask: Ask, *, base: Strategy, max_rounds: Annotated[Count, Field(le=100)] = MAX_ROUNDS
) -> Any:
    """Every call of `base` may use tools on the case's `nodes` and `edges`."""
    return await base(case, _WithTools(ask, case, max_rounds))


STRATEGIES: dict[str, Strategy] = {
    strategy.__name__: strategy
    for strategy in (self_consistency, self_critique, plan_and_solve, debate, with_tools)
}
SAMPLING = (self_consistency, debate)
"""Those that put one prompt several times, and so need a temperature."""
