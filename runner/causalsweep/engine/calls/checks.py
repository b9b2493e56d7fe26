"""Catches replies that a server's set-up has spoilt, so that they are not charged to the model."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from causalsweep.providers.types import Completion, Fault, Question

_LEAST_CONTEXT = 1024
_SLACK_TOKENS = 4
_CHARACTERS_PER_TOKEN = (2, 8)  # the fewest in a prompt that was cut, and the most in a whole one
_PADDING = "Read all of the question. " * 8 + "\n\n"
_CALL_MARK = r"<tool_call>|\[TOOL_CALLS\]|<function=|<\|python_tag\|>|\{\s*\"name\"\s*:"


class ReplyChecks:
    """One model's. A reply that fails a check is not stored, so the next run asks again."""

    def __init__(self, count_tokens: Callable[[Question], Awaitable[int | None]]) -> None:
        self._count_tokens = count_tokens
        self._calls_tools = False
        self._ceiling: int | None = None
        self._most_tokens = self._length_at_most = 0
        self._turn = asyncio.Lock()

    async def check(self, question: Question, completion: Completion) -> None:
        tokens = completion.usage.input_tokens or 0
        if tokens >= _LEAST_CONTEXT and await self._was_cut(question, tokens):
            raise Fault(
                "rejected",
                f"the server cuts prompts at about {self._ceiling:,} tokens. Raise its context "
                "length (OLLAMA_CONTEXT_LENGTH in Ollama), then run the same command.",
                maybe_billed=True,
            )
        self._calls_tools |= "tool_calls" in completion.raw
        if question.rounds_left and not self._calls_tools and _calls_in_text(question, completion):
            raise Fault(
                "rejected",
                "the model wrote a tool call as text, which the server did not parse. Turn on the "
                "server's tool parser for this model, then run the same command.",
                maybe_billed=True,
            )

    async def _was_cut(self, question: Question, tokens: int) -> bool:
        """If the count looks like a ceiling, one longer prompt shows whether it can rise."""
        if tokens < self._most_tokens - _SLACK_TOKENS:
            return False
        async with self._turn:
            length, most = len(question.text), self._most_tokens
            if tokens > most + _SLACK_TOKENS:
                self._ceiling = None
            if self._ceiling or tokens < most - _SLACK_TOKENS:
                return tokens >= most - _SLACK_TOKENS
            fewest, too_many = (tokens * each for each in _CHARACTERS_PER_TOKEN)
            is_round = (tokens + _SLACK_TOKENS) % _LEAST_CONTEXT <= 2 * _SLACK_TOKENS
            stalled = tokens == most and not 0.9 < length / self._length_at_most < 1.1
            if length > too_many or (length > fewest and (is_round or stalled)):
                padded = replace(question, prompt=_PADDING + question.prompt, prefix="")
                longer = await self._count_tokens(padded)
                if longer is not None and longer <= tokens + _SLACK_TOKENS:
                    self._ceiling = tokens
                else:
                    tokens = longer or tokens + 2 * _SLACK_TOKENS
            self._most_tokens, self._length_at_most = max(tokens, most), length
            return self._ceiling is not None


def _calls_in_text(question: Question, completion: Completion) -> bool:
    names = "|".join(tool.name for tool in question.tools)
    call = rf"(?:{_CALL_MARK})[\W_]{{0,20}}(?:name\W{{1,8}}|function=)?(?:{names})\b"
    return completion.finish == "ok" and re.search(call, completion.text) is not None
