"""Catches replies that a server's set-up has spoilt, so that they are not charged to the model."""

import re

from causalsweep.providers.types import Completion, Fault, Question

_LEAST_CONTEXT = 1024
_SLACK_TOKENS = 4
_LEAST_CHARACTERS_PER_TOKEN = 2.5
_CALL_MARK = r"<tool_call>|\[TOOL_CALLS\]|<function=|<\|python_tag\|>|\{\s*\"name\"\s*:"


class ReplyChecks:
    """One model's. A reply that fails a check is not stored, so the next run asks again."""

    def __init__(self) -> None:
        self._calls_tools = False
        self._ceiling: int | None = None
        self._most_tokens = 0
        self._length_at_most = 0
        self._highest_ratio = 0.0  # characters per token, in prompts that were read whole

    def check(self, question: Question, completion: Completion) -> None:
        tokens = completion.usage.input_tokens
        if tokens and self._was_cut(len(question.text), tokens):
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

    def _was_cut(self, length: int, tokens: int) -> bool:
        """Whether the count of input tokens has stalled, while prompts grow longer."""
        ratio = length / tokens
        if tokens >= max(self._most_tokens - _SLACK_TOKENS, _LEAST_CONTEXT):
            if self._ceiling and tokens <= self._ceiling + _SLACK_TOKENS:
                return True
            is_round = (tokens + _SLACK_TOKENS) % _LEAST_CONTEXT <= 2 * _SLACK_TOKENS
            stalled = tokens == self._most_tokens and not 0.8 < length / self._length_at_most < 1.25
            usual = self._highest_ratio or _LEAST_CHARACTERS_PER_TOKEN
            if (is_round and ratio > usual) or (stalled and ratio > _LEAST_CHARACTERS_PER_TOKEN):
                self._ceiling = self._most_tokens = tokens
                return True
            self._ceiling, self._most_tokens, self._length_at_most = None, tokens, length
        self._highest_ratio = max(self._highest_ratio, ratio)
        return False


def _calls_in_text(question: Question, completion: Completion) -> bool:
    names = "|".join(tool.name for tool in question.tools)
    call = rf"(?:{_CALL_MARK})[\W_]{{0,20}}(?:name\W{{1,8}}|function=)?(?:{names})\b"
    return completion.finish == "ok" and re.search(call, completion.text) is not None
