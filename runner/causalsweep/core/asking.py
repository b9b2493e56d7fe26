"""What a strategy sees of the engine, and a conversation's turns in no provider's form."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, NamedTuple, Protocol, TypedDict, TypeVar, Unpack

Status = Literal["ok", "unparsed", "truncated", "refused", "too_long", "failed"]
Schema = Mapping[str, Any]
Tool = Callable[..., Any]
"""A function, sync or async, whose parameters have annotations."""

MAX_ROUNDS = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["user", "assistant"]
    text: str
    reasoning: str | None = None


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    """As the model wrote them. They should be a JSON object."""


@dataclass(frozen=True, slots=True)
class ToolResult:
    call: ToolCall
    text: str
    failed: bool = False


@dataclass(frozen=True, slots=True)
class ToolRound:
    """A reply that called tools, and what they returned."""

    text: str
    items: Sequence[dict[str, Any]]
    """The reply in its provider's form, with the reasoning and signatures that must go back."""
    results: tuple[ToolResult, ...]


class Prefixed(str):
    """A prompt whose start many calls share. As a string, it passes through any `ask`."""

    prefix = ""

    @classmethod
    def of(cls, prefix: str, rest: str) -> "Prefixed":
        prompt = cls(prefix + rest)
        prompt.prefix = prefix
        return prompt


Turn = Message | ToolRound
Prompt = str | Sequence[Mapping[str, str] | Turn]
"""A user's message, or a list of `{"role", "content"}` messages that ends with one."""

_FORM = '{"role": "user", "content": "..."}'


def split_prompt(prompt: Prompt, system: str | None) -> tuple[str | None, tuple[Turn, ...], str]:
    """The system prompt, the earlier turns and the last message."""
    if not isinstance(system, str | None):
        raise TypeError("ask takes `system` as a string")
    if isinstance(prompt, str):
        return system, (), prompt if type(prompt) is Prefixed else str(prompt)
    if not isinstance(prompt, Sequence):
        raise TypeError(f"ask takes the prompt as a string, or a list of messages like {_FORM}")
    turns: list[Turn] = []
    for given in prompt:
        match given:
            case Message() | ToolRound():
                turns.append(given)
            case {"role": "user" | "assistant" as role, "content": str(text)} if len(given) == 2:
                turns.append(Message(role, str(text)))
            case {"role": "system", "content": str(text)} if len(given) == 2:
                if turns or system is not None:
                    raise ValueError("give one system prompt: as `system`, or as the first message")
                system = str(text)
            case _:
                raise TypeError(
                    f"a message looks like {_FORM}, with the role system, user or assistant, "
                    f"and not like {given!r:.80}"
                )
    last = turns.pop() if turns else None
    if not (isinstance(last, Message) and last.role == "user"):
        raise ValueError("a list of messages must end with one whose role is user")
    return system, tuple(turns), last.text


def texts_of(turn: Turn) -> list[str]:
    """What the model reads of a turn, apart from reasoning."""
    if isinstance(turn, Message):
        return [turn.text]
    return [turn.text, *(text for r in turn.results for text in (r.call.arguments, r.text))]


class Reply(str):
    """A model's finished reply, as a string."""

    step: str = ""
    logprobs: Mapping[str, float] | None = None
    """The likeliest first tokens and their log-probabilities, if they were asked for and sent."""
    turns: tuple[Turn, ...] = ()
    """If the model called tools: each round of calls, and then this reply."""


class Placeholder(Reply):
    """Stands in for a reply in a dry run, such as `plan`. It never gets a follow-up."""


class NoAnswer(Exception):
    """The model replied, but with nothing to use. Unless a strategy catches it, the trial ends."""

    def __init__(
        self, status: Literal["unparsed", "truncated", "refused", "too_long"], step: str = ""
    ) -> None:
        super().__init__(status, step)
        self.status = status
        self.step = step


class ToolError(Exception):
    """Raise it in a tool to tell the model what was wrong. Any other exception fails the trial."""


class Options(TypedDict, total=False):
    """The keyword arguments of `ask`."""

    step: str
    sample: int
    schema: Schema | None
    logprobs: bool
    system: str | None
    tools: Sequence[Tool]
    max_rounds: int


class Ask(Protocol):
    """Puts prompts to the model of one trial."""

    @property
    def structured(self) -> bool:
        """Whether the model has `structured = true`. If not, a `schema` is not sent."""

    async def __call__(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        """One fresh conversation. Raises `NoAnswer` if the model gives no whole reply.

        `step` labels the call in the tables. The same prompt gets the same stored reply unless
        `sample` differs. `logprobs` asks for a one-token reply and its log-probabilities. `system`
        replaces the model's system prompt. The model may call `tools` in up to `max_rounds`
        replies before it must answer. With `tools`, no `schema` is sent.
        """

    def conversation(self, **options: Unpack[Options]) -> "Conversation":
        """An `ask` that remembers its turns. `options` apply to each of them."""
        return Conversation(self, options)

    def model(self, name: str) -> "Ask":
        """An `ask` for the manifest's model of this name. Its calls count as the trial's cost."""

    async def each(
        self, work: Callable[[Item], Awaitable[Result]], items: Iterable[Item]
    ) -> list[Result]:
        """`work(item)` for every item, in order, as many at once as the provider can take."""

    def note(self, **facts: Any) -> None:
        """Keep JSON-able facts with the trial, also if a later step fails."""


def substep(step: str, stage: str) -> str:
    """The name of one of several calls that serve a step."""
    return f"{step}/{stage}".removeprefix("answer/")


class AskWrapper(Ask):
    """The base of an `ask` that changes how another is called."""

    def __init__(self, ask: Ask) -> None:
        self.ask = ask

    @property
    def structured(self) -> bool:
        return self.ask.structured

    async def __call__(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        return await self.ask(prompt, **options)

    def model(self, name: str) -> Ask:
        return self.ask.model(name)

    async def each(
        self, work: Callable[[Item], Awaitable[Result]], items: Iterable[Item]
    ) -> list[Result]:
        return await self.ask.each(work, items)

    def note(self, **facts: Any) -> None:
        self.ask.note(**facts)


@dataclass(eq=False)
class DryAsk(Ask):
    """An `ask` with no model. `answer` gives each reply, and `each` stops after `most` items."""

    answer: Callable[[Prompt, Options], str]
    most: int | None = None
    structured: bool = False
    calls_other_models: bool = False

    async def __call__(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        return Placeholder(self.answer(prompt, options))

    def model(self, name: str) -> Ask:
        self.calls_other_models = True
        return self

    async def each(
        self, work: Callable[[Item], Awaitable[Result]], items: Iterable[Item]
    ) -> list[Result]:
        return [await work(item) for item in islice(items, self.most)]

    def note(self, **facts: Any) -> None:
        """Nothing is stored."""


class Conversation(AskWrapper):
    """Sends every earlier turn with each prompt. A turn that raises is not remembered."""

    def __init__(self, ask: Ask, options: Options) -> None:
        super().__init__(ask)
        self._options = options
        self._turns: list[Turn] = []
        self._is_waiting = False

    async def __call__(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        if self._is_waiting:
            raise RuntimeError("a conversation takes one turn at a time. Await each reply first")
        system, earlier, text = split_prompt(prompt, options.get("system"))
        if system is not None:
            self._options["system"] = system
        turns = [*self._turns, *earlier, Message("user", text)]
        self._is_waiting = True
        try:
            reply = await self.ask(turns, **self._options | options)
        finally:
            self._is_waiting = False
        self._turns = [*turns, *(reply.turns or [Message("assistant", str(reply))])]
        return reply


Strategy = Callable[..., Awaitable[Any]]
"""`async def strategy(case, ask, *, option=default)`."""
