"""Buys one reply from a model: limits, budget, send, retry, commit."""

import time

from causalsweep.engine.calls.budget import Loss, Overruns, Reservation
from causalsweep.engine.calls.call_store import CallStore
from causalsweep.engine.calls.checks import ReplyChecks
from causalsweep.engine.calls.context import ModelContext
from causalsweep.engine.calls.retrying import Flagged, History, RetryPolicy
from causalsweep.engine.calls.target import CHARACTERS_PER_TOKEN, Call, output_cap
from causalsweep.engine.http.transport import Attempt, Transport
from causalsweep.engine.limits.gate import Gate, Ticket
from causalsweep.engine.limits.pacing import now
from causalsweep.providers.types import Completion, Fault, Question
from causalsweep.store.replies import Effort, StoredReply, pack

_STALE_TICKET_S = 1.0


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
        self._checks = ReplyChecks(self._count_tokens)

    async def buy(self, call: Call) -> StoredReply:
        history = self._policy.begin(call)
        effort, worst_case = history.effort, self._context.target.worst_case(call.question)
        try:
            while True:
                queued_at = now()
                ticket, reserved = await self._admit(history, worst_case)
                # The slot is held until the commit, so a kill loses at most `concurrency` replies.
                try:
                    effort.wait_s = round(effort.wait_s + now() - queued_at, 6)
                    attempt, outcome = await self._send(history, reserved)
                    delay = self._policy.report(history, ticket, attempt, outcome)
                    if isinstance(outcome, Completion):
                        return await self._keep(call, outcome, effort, worst_case, reserved)
                finally:
                    self._overruns.end_test(history)
                    self._gate.release(ticket)
                await self._context.stop.sleep(delay)
                effort.backoff_s += delay
        finally:
            self._policy.end(history)

    async def _admit(self, history: History, worst_case: float) -> tuple[Ticket, Reservation]:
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
                reserved = await stop.unless_tripped(self._reserve(history, ticket, worst_case))
            finally:
                if reserved is None:
                    self._overruns.end_test(history)
                    gate.release(ticket)
            if reserved is not None:
                return ticket, reserved
            first = True

    async def _reserve(
        self, history: History, ticket: Ticket, worst_case: float
    ) -> Reservation | None:
        """None if the call is to queue again, since things have changed while it waited."""
        overruns, store = self._overruns, self._store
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
        tally.peak_in_flight = max(tally.peak_in_flight, tally.in_flight)
        effort.in_flight, attempt, sent_at = tally.in_flight, Attempt(), now()
        try:
            body = target.body(history.call)
            completion = await self._transport.complete(body, attempt, stream=self._stream)
            if self._policy.is_worth_retrying(history, completion):
                raise Flagged("retry", "the prompt was flagged by a content filter")
            await self._checks.check(history.call.question, completion)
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
        self,
        call: Call,
        completion: Completion,
        effort: Effort,
        worst_case: float,
        reserved: Reservation,
    ) -> StoredReply:
        target, store = self._context.target, self._store
        cost = target.cost(completion, batch=False)
        if not completion.came_as_error:
            cap = output_cap(call.question)
            overlong = (completion.usage.output_tokens or 0) > (cap or 0)
            overran = self._overruns.learn(worst_case, cost or 0.0, overlong=overlong)
            if overran and worst_case and cap:
                self._context.tally.overran(overlong=overlong)
        reply = StoredReply(
            call.key, store.invocation, time.time(), cost, call.request, completion, effort
        )
        return await store.keep(pack(reply, target.identity, target.model.id), reserved) or reply
