"""The tokens and time that calls will take, judged by stored replies to calls like them."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, field
from math import sqrt
from typing import NamedTuple

import orjson

from causalsweep.engine.calls.target import output_cap
from causalsweep.providers.types import CHARACTERS_PER_TOKEN, Question
from causalsweep.store.replies import StoredReply

# Each pair is (low, high), and is assumed until stored replies say otherwise.
_OUTPUT_TOKENS = (5, 8000)
_TOKENS_PER_S = (150, 25)
_INPUT_SPREAD = (0.6, 2.0)

_LEAST_MARGIN = 1.1
_LEAST_SPREAD = 0.25
_UNSEEN_MARGIN = 3
"""For a series that no pilot has reached, such as a larger graph."""


class Work(NamedTuple):
    input_tokens: float = 0.0
    output_tokens: float = 0.0
    seconds: float = 0.0
    discounted_tokens: float = 0.0
    """The input tokens that the provider's prompt cache would hold."""
    written_tokens: float = 0.0
    """Those that would be written to it, which may cost more than plain input."""


def total(parts: Iterable[Work]) -> Work:
    return Work(*map(sum, zip(*parts, strict=True)))


@dataclass(slots=True)
class Measured:
    """Sums over stored replies."""

    questions: float = 0
    """A climb through the caps counts as one, together with its tool rounds and follow-up."""
    guessed_input: float = 0
    input: float = 0
    discounted: float = 0
    output: float = 0
    output_squared: float = 0
    quotable: float = 0
    timed: float = 0
    seconds: float = 0

    @classmethod
    def pooled(cls, parts: Iterable["Measured"]) -> "Measured":
        return cls(*map(sum, zip(*map(astuple, parts), strict=True)))

    @property
    def margin(self) -> float:
        """About two standard errors of the mean reply's length, as a factor."""
        mean = self.output / self.questions
        spread = sqrt(max(self.output_squared / self.questions - mean**2, 0)) / (mean or 1)
        return _LEAST_MARGIN + 2 * max(spread, _LEAST_SPREAD) / sqrt(self.questions)


@dataclass(slots=True)
class Cell:
    """One strategy's calls to one model, on one series."""

    caps: tuple[int, ...]
    follow_up: str | None = None
    """The prompt that `reask` sends, if that is on."""
    measured: Measured = field(default_factory=Measured)
    cached: int = 0
    new: int = 0
    climbs: int = 0
    """The further calls that the new ones can make: under later caps, with tools, as follow-ups."""
    further_turns: int = 0
    """The part of `climbs` that is tool rounds and follow-ups."""
    resent_output_cap: float = 0.0
    """The most that those turns can send again of the replies before them."""
    new_input: float = 0.0
    new_output_cap: float = 0.0
    quoted_replies: int = 0
    new_prefixes: float = 0.0
    """The part of `new_input` that the provider is asked to cache."""
    repeated_prefixes: float = 0.0
    """The part of that which an earlier new call has sent."""

    def add_prefix(self, question: Question, *, is_repeated: bool) -> None:
        tokens = (len(question.system or "") + len(question.prefix)) / CHARACTERS_PER_TOKEN
        self.new_prefixes += tokens
        self.repeated_prefixes += tokens * is_repeated

    def add_new(self, question: Question, quoted_replies: int, spare_turns: int) -> None:
        self.new += 1
        self.new_input += _guessed_tokens(question)
        self.quoted_replies += quoted_replies
        if question.logprobs:
            self.new_output_cap += output_cap(question) or 0
            return
        turns = question.rounds_left + (self.follow_up not in (None, question.prompt))
        turns += spare_turns * (1 + turns)
        self.climbs += sum(cap > (question.max_tokens or 0) for cap in self.caps)
        self.climbs += turns * max(len(self.caps), 1)
        self.further_turns += turns
        self.new_output_cap += (1 + turns) * (sum(self.caps) or _OUTPUT_TOKENS[1])
        longest = max(self.caps, default=_OUTPUT_TOKENS[1])
        self.resent_output_cap += longest * turns * (turns + 1) / 2

    def add_stored(self, question: Question, stored: StoredReply) -> None:
        self.cached += 1
        sums, usage = self.measured, stored.completion.usage
        if usage.input_tokens is None or usage.output_tokens is None:
            return
        is_first = not question.rounds and question.prompt != self.follow_up
        if is_first and (not self.caps or question.max_tokens == self.caps[0]):
            sums.questions += 1
            sums.guessed_input += _guessed_tokens(question)
            sums.timed += stored.effort.latency_s is not None
        sums.input += usage.input_tokens
        sums.discounted += usage.cached_input_tokens or 0
        sums.output += usage.output_tokens
        sums.output_squared += usage.output_tokens**2
        sums.quotable += len(stored.completion.text) / CHARACTERS_PER_TOKEN
        sums.seconds += stored.effort.latency_s or 0

    def estimate(self, strategy: Measured, *, high: bool) -> Work:
        """The calls that are not stored. `strategy` is what was measured on all series."""
        work, own = self._work(strategy, high), self.measured
        marked = work.input_tokens * self.new_prefixes / (self.new_input or 1)
        read = work.input_tokens * self.repeated_prefixes / (self.new_input or 1)
        if high:  # a prefix may be too short for the model, so count only on what it has shown
            read = min(read, work.input_tokens * own.discounted / (own.input or 1) / _LEAST_MARGIN)
        read = max(read, work.discounted_tokens)
        return work._replace(discounted_tokens=read, written_tokens=max(marked - read, 0))

    def _work(self, strategy: Measured, high: bool) -> Work:
        if not strategy.questions:
            return self._guess(high)
        sums, margin = self.measured, strategy.margin
        if not sums.questions:
            sums, margin = strategy, margin * _UNSEEN_MARGIN
        factor, slack = (margin, _LEAST_MARGIN) if high else (1 / margin, 1 / _LEAST_MARGIN)
        output = self.new * sums.output / sums.questions * factor
        if self.caps:
            output = min(output, self.new_output_cap)
        quotes = self.quoted_replies * sums.quotable / sums.questions * factor
        prompts = (self.new_input + quotes) * sums.input / (sums.guessed_input or 1) * slack
        seconds = self._guessed_seconds(output, high)
        if sums.timed:
            seconds = self.new * sums.seconds / sums.timed * factor
        discounted = 0 if high else prompts * sums.discounted / (sums.input or 1)
        return Work(prompts, output, seconds, discounted)

    def _guess(self, high: bool) -> Work:
        output = self.new_output_cap if high else self.new * min([_OUTPUT_TOKENS[0], *self.caps])
        climbs = max(len(self.caps), 1) if high else 1
        prompts = self.new_input * _INPUT_SPREAD[high] + self.quoted_replies * output / self.new
        if high:
            prompts += prompts * self.further_turns / self.new + self.resent_output_cap
        return Work(prompts * climbs, output, self._guessed_seconds(output, high))

    def _guessed_seconds(self, output_tokens: float, high: bool) -> float:
        return self.new / 2 + output_tokens / _TOKENS_PER_S[high]


def _guessed_tokens(question: Question) -> float:
    schema = orjson.dumps(question.schema) if question.schema else b""
    return (len(question.text) + len(schema)) / CHARACTERS_PER_TOKEN
