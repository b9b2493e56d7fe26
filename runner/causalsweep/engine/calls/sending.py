"""Buys one reply from a model: limits, budget, send, check, retry, commit."""

import asyncio
import re
import time
from dataclasses import replace

from causalsweep.engine.calls.call_store import CallStore, Loss, Overruns, Reservation
from causalsweep.engine.calls.retrying import Flagged, History, RetryPolicy
from causalsweep.engine.calls.target import Call, ModelContext, output_cap
from causalsweep.engine.http.transport import Attempt, Transport
from causalsweep.engine.limits.gate import Gate, Ticket
from causalsweep.engine.waiting import now
from causalsweep.providers.types import CHARACTERS_PER_TOKEN, Completion, Fault, Question
from causalsweep.store.replies import StoredReply, pack

_STALE_TICKET_S = 1.0

_LEAST_CONTEXT = 1024
_SLACK_TOKENS = 4
_CHARACTERS_PER_TOKEN = (2, 8)  # the fewest in a prompt that was cut, and the most in a whole one
_PADDING = "Read all of the question. " * 8 + "\n\n"
_CALL_MARK = r"<tool_call>|\[TOOL_CALLS\]|<function=|<\|python_tag\|>|\{\s*\"name\"\s*:"


class Sender:
    """`overruns` is shared by all arms of the model."""

    def __init__(
        self,
        context: ModelContext,
        gate: Gate,
        transport: Transport,
        store: CallStore,
        overruns: Overruns,
    ) -> None:
        self._context = context
        self._gate = gate
        self._transport = transport
        self._store = store
        self._overruns = overruns
        self._stream = context.target.endpoint.streams(context.target.model)
        self._policy = RetryPolicy(context, gate)
        self._calls_tools = False
        self._ceiling: int | None = None
        self._most_tokens = self._length_at_most = 0
        self._turn = asyncio.Lock()

    async def buy(self, call: Call) -> StoredReply:
        history = self._policy.begin(call)
        effort = history.effort
        try:
            while True:
                queued_at = now()
                ticket, reserved = await self._admit(history)
                # The slot is held until the commit, so a kill loses at most `concurrency` replies.
                try:
                    effort.wait_s = round(effort.wait_s + now() - queued_at, 6)
                    attempt, outcome = await self._send(history, reserved)
                    delay = self._policy.report(history, ticket, attempt, outcome)
                    if isinstance(outcome, Completion):
                        return await self._keep(history, outcome, reserved)
                finally:
                    self._overruns.end_test(history)
                    self._gate.release(ticket)
                await self._context.stop.sleep(delay)
                effort.backoff_s += delay
        finally:
            self._policy.end(history)

    async def _admit(self, history: History) -> tuple[Ticket, Reservation]:
        """Take a slot of the gate, and reserve the call's worst case."""
        stop, gate, question = self._context.stop, self._gate, history.call.question
        output = output_cap(question) or gate.usual_output
        tokens = len(question.prompt) / CHARACTERS_PER_TOKEN + output
        # A first retry goes ahead of new calls: it shows soonest whether waiting helps.
        first, is_new = history.effort.throttled == 1, not history.effort.attempts
        while True:
            stop.check()
            ticket = await stop.unless_tripped(gate.admit(tokens, first=first, is_new=is_new))
            reserved = None
            try:
                stop.check()
                reserved = await stop.unless_tripped(self._reserve(history, ticket))
            finally:
                if reserved is None:
                    self._overruns.end_test(history)
                    gate.release(ticket)
            if reserved is not None:
                return ticket, reserved
            first = True

    async def _reserve(self, history: History, ticket: Ticket) -> Reservation | None:
        """None if the call is to queue again, since things have changed while it waited."""
        overruns, store, worst_case = self._overruns, self._store, history.worst_case
        if store.capped and overruns.is_untested(worst_case):
            await overruns.wait_for_test(history, worst_case)
            # Calls that were held back together would go out in a burst.
            if not overruns.is_untested(worst_case) and now() - ticket.sent.at > _STALE_TICKET_S:
                return None
        reserved = Reservation(self._context.target.model.id, overruns.allow_for(worst_case))
        await store.reserve(reserved)
        is_paused = self._gate.breaker.is_open and not ticket.is_probe
        if is_paused or reserved.usd != overruns.allow_for(worst_case):
            store.release(reserved, None)
            return None
        return reserved

    async def _send(
        self, history: History, reserved: Reservation
    ) -> tuple[Attempt, Completion | Fault]:
        """One attempt. Unless it gives a reply, its reservation is released."""
        target, tally, effort = self._context.target, self._context.tally, history.effort
        if not effort.attempts:
            history.answers_before = self._gate.breaker.answers
        effort.attempts += 1
        tally.in_flight += 1
        effort.in_flight, attempt, sent_at = tally.in_flight, Attempt(), now()
        try:
            body = target.body(history.call)
            completion = await self._transport.complete(body, attempt, stream=self._stream)
            if self._policy.is_worth_retrying(history, completion):
                raise Flagged("retry", "the prompt was flagged by a content filter")
            await self._check(history.call.question, completion)
        except Fault as fault:
            attempt.failed(fault, now() - sent_at)
            self._store.release(reserved, self._loss(attempt) if fault.maybe_billed else None)
            return attempt, fault
        except BaseException:
            self._store.release(reserved, self._loss(attempt))
            raise
        finally:
            tally.in_flight -= 1
        effort.latency_s, effort.first_token_s = attempt.latency_s, attempt.first_token_s
        effort.client_lag_s = self._transport.clock.lag_s
        return attempt, completion

    async def _count_tokens(self, question: Question) -> int | None:
        """Sends a prompt, within another call's slot, only to see how many tokens are read."""
        target, cost = self._context.target, None
        try:
            body = target.body(target.call(question, 0, 0))
            completion = await self._transport.complete(body, Attempt(), stream=self._stream)
            cost = target.cost(completion, batch=False)
        except Fault as fault:
            fault.maybe_billed = True  # the reply that was being checked is lost
            raise
        finally:
            usd = target.worst_case(question) if cost is None else cost
            self._store.count_unreserved(Reservation(target.model.id, usd))
        return completion.usage.input_tokens

    def _loss(self, attempt: Attempt) -> Loss:
        if self._context.target.pricing is None:
            return "unpriced"
        return "worst" if attempt.is_long_loss else "usual"

    async def _keep(
        self, history: History, completion: Completion, reserved: Reservation
    ) -> StoredReply:
        call, worst_case, store = history.call, history.worst_case, self._store
        cost = call.target.cost(completion, batch=False)
        if not completion.came_as_error:
            cap = output_cap(call.question)
            overlong = (completion.usage.output_tokens or 0) > (cap or 0)
            overran = self._overruns.learn(worst_case, cost or 0.0, overlong=overlong)
            if overran and worst_case and cap:
                self._context.tally.overran(overlong=overlong)
        reply = call.answered(store.invocation, time.time(), cost, completion, history.effort)
        return await store.keep(pack(reply), reserved) or reply

    async def _check(self, question: Question, completion: Completion) -> None:
        """A reply that fails is not stored, so the next run asks again."""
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
