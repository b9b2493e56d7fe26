"""What follows an attempt: go on, wait and retry, fail the call, or stop the model."""

import random
from dataclasses import dataclass, field

from causalsweep.engine.calls.target import Call, ModelContext
from causalsweep.engine.http.transport import Attempt, TimedOut, Unreachable
from causalsweep.engine.limits.gate import Gate, Ticket
from causalsweep.engine.limits.throttle import throttled_delay_s
from causalsweep.engine.waiting import CallFailed, now
from causalsweep.providers.types import Completion, Fault, Forbidden
from causalsweep.store.replies import Effort

_FIRST_BACKOFF_S = 0.5
_MAX_BACKOFF_S = 30.0
_UNAVAILABLE = (503, 529)
_ATTEMPTS_IF_FLAGGED = 3
_ATTEMPTS_PER_LONG_LOSS = 3
# A model that has answered nothing yet is more likely set up wrongly than briefly away.
_PATIENCE_IF_NEVER_REACHED_S = 2.0
_PATIENCE_IF_NEVER_ANSWERED_S = 45.0
# Nothing but 429s for this long means a spent quota. The second outlasts an hourly limit.
_PATIENCE_IF_ONLY_EVER_THROTTLED_S = 15 * 60
_PATIENCE_IF_THROTTLED_S = 75 * 60
_LEAST_PATIENCE_WITH_LAST_CALLS_S = 20.0
_LEAST_429S = 10  # their waits add up to more than a limit's one-minute window
_FEW_CALLS = 8
_MANY_CALLS = 32


class Flagged(Fault):
    """A refusal that may not be repeated. It says nothing about whether the model is up."""


def backoff_s(failures: int) -> float:
    longest = min(_FIRST_BACKOFF_S * 2.0 ** min(failures - 1, 20), _MAX_BACKOFF_S)
    return random.uniform(longest / 2, longest)


@dataclass(slots=True, eq=False)
class History:
    """One call's attempts so far."""

    call: Call
    worst_case: float
    effort: Effort = field(default_factory=Effort)
    failures: int = 0
    """How many of `max_attempts` are used up. 429s and outages use none."""
    answers_before: int = 0
    """The model's answers when the call was first sent."""
    first_429: tuple[float, int] | None = None
    """When it came, and the model's answers by then."""


class RetryPolicy:
    """Tells whether a fault is about one prompt or about the whole model, and acts on that."""

    def __init__(self, context: ModelContext, gate: Gate) -> None:
        self._context = context
        self._settings = context.target.endpoint.settings
        self._gate = gate
        self._breaker = gate.breaker
        self._calls: set[History] = set()
        self._suspects: set[History] = set()  # they have failed while others got answers
        self._to_give_up = 0
        self._forbidden: set[int] = set()
        self._last_answered_sent_at = float("-inf")
        self._most_429s_before_an_answer = 0

    def begin(self, call: Call) -> History:
        self._calls.add(history := History(call, call.target.worst_case(call.question)))
        return history

    def end(self, history: History) -> None:
        self._calls.discard(history)
        self._suspects.discard(history)

    def is_worth_retrying(self, history: History, completion: Completion) -> bool:
        tries = history.effort.attempts - history.effort.throttled
        most = min(_ATTEMPTS_IF_FLAGGED, self._settings.max_attempts)
        return bool(completion.raw.get("worth_retrying")) and tries < most

    def report(
        self, history: History, ticket: Ticket, attempt: Attempt, outcome: Completion | Fault
    ) -> float:
        """Learn from an attempt. Gives the wait before the next, or raises if there is none."""
        context, effort = self._context, history.effort
        self._gate.report(ticket, attempt, outcome)
        if isinstance(outcome, Completion):
            self._answered(history, ticket)
            return 0.0
        context.events.log(f"{context.target.model.label}: attempt {effort.attempts}: {outcome}")
        if self._breaker.answers and attempt.met_a_gateway:
            outcome.kind = "retry"  # the key and the address have proved right
        if outcome.kind == "throttled":
            return self._after_429(history, ticket, outcome)
        if outcome.kind == "retry":
            return self._after_error(history, attempt, outcome)
        if outcome.kind != "rejected":
            context.halt(outcome)
        elif isinstance(outcome, Forbidden) and self._all_forbidden(history.call):
            said, remedy = _said(outcome), "Check that the key in api_key_env may use this model."
            context.halt(Fault("stop_model", f"every prompt gets {said}. {remedy}"))
        else:
            raise CallFailed(str(outcome))
        return 0.0

    def _answered(self, history: History, ticket: Ticket) -> None:
        context, throttled = self._context, history.effort.throttled
        if context.tally.state or context.tally.trouble:
            if self._breaker.is_open and self._breaker.answers:
                context.events.tell(f"{context.target.model.label} answers again.")
            context.tally.show("", trouble="")
        self._breaker.answered()
        self._to_give_up = 0
        self._forbidden.clear()
        self._last_answered_sent_at = max(self._last_answered_sent_at, ticket.sent.at)
        self._most_429s_before_an_answer = max(self._most_429s_before_an_answer, throttled)

    def _all_forbidden(self, call: Call) -> bool:
        """Note a 403. Whether too many prompts in a row have had one for it to be about them."""
        self._forbidden.add(hash(call.question.prompt))
        most = _MANY_CALLS if self._context.tally.in_flight else _FEW_CALLS
        return len(self._forbidden) >= most

    def _after_429(self, history: History, ticket: Ticket, fault: Fault) -> float:
        context, effort, answers = self._context, history.effort, self._breaker.answers
        first_at, answers_then = history.first_429 = history.first_429 or (now(), answers)
        overtaken = self._last_answered_sent_at > first_at
        excess = effort.throttled + 1 - 2 * self._most_429s_before_an_answer
        if excess >= _LEAST_429S and self._never_fits(overtaken, answers - answers_then):
            raise CallFailed(
                f"gave up after {effort.attempts} attempts: {_said(fault)}. Check the account's "
                "credit, and that the prompt and max_tokens fit within its token limit."
            )
        if self._breaker.is_open or not self._gate.crowded_out:
            self._halt_if_out_of_patience(fault)
        if not (overtaken and excess > 1):  # if later calls get in, its 429s are no rate limit
            self._gate.throttled(ticket, fault, effort.throttled)
        effort.throttled += 1
        context.tally.throttled += 1
        context.tally.show("rate limited", trouble=str(fault))
        return throttled_delay_s(fault.retry_after, effort.throttled - 1)

    def _never_fits(self, overtaken: bool, answers_since: int) -> bool:
        if self._context.tally.in_flight:  # a limit on concurrency may be what keeps it out
            return overtaken and answers_since >= _MANY_CALLS
        return overtaken or sum(bool(other.first_429) for other in self._calls) < _FEW_CALLS

    def _after_error(self, history: History, attempt: Attempt, fault: Fault) -> float:
        breaker, settings, tally = self._breaker, self._settings, self._context.tally
        if self._to_give_up:
            self._to_give_up -= 1
            history.failures = settings.max_attempts
        elif not isinstance(fault, Flagged):
            self._count(history, attempt, fault)
        tally.show("paused: no answer" if breaker.is_open else tally.state, trouble=str(fault))
        if breaker.is_open:
            self._halt_if_out_of_patience(fault)
        told_s = fault.retry_after or 0
        if history.failures >= settings.max_attempts or told_s > settings.max_outage_s:
            raise CallFailed(f"gave up after {history.effort.attempts} attempts: {fault}")
        tally.retries += 1
        return max(told_s, backoff_s(1 if breaker.is_open else history.failures))

    def _count(self, history: History, attempt: Attempt, fault: Fault) -> None:
        """Charge the fault to the call, or to an outage."""
        context, breaker = self._context, self._breaker
        was_open, unreachable = breaker.is_open, isinstance(fault, Unreachable)
        if is_suspect := breaker.answers > history.answers_before:
            self._suspects.add(history)
        costly = fault.maybe_billed and context.target.is_paid
        key = None if is_suspect else history.call.key
        breaker.failed(key, now(), unreachable=unreachable, costly=costly)
        # A long generation may be billed each time that it is sent, outage or not.
        if attempt.is_long_loss:
            history.failures += _ATTEMPTS_PER_LONG_LOSS
        elif isinstance(fault, TimedOut) or not breaker.is_open:
            history.failures += 1
        if not breaker.is_open:
            return
        breaker.next_probe_at = max(breaker.next_probe_at, now() + (fault.retry_after or 0))
        if not was_open and breaker.answers:
            context.events.tell(f"{context.target.model.label} is paused until it answers: {fault}")
        if not (unreachable or attempt.status in _UNAVAILABLE) and self._only_bad_prompts_left():
            breaker.close()
            history.failures, self._to_give_up = self._settings.max_attempts, len(self._calls) - 1

    def _only_bad_prompts_left(self) -> bool:
        """The more calls are left, the less likely it is that every one of them is at fault."""
        if self._gate.awaited or "max_outage_s" in self._settings.model_fields_set:
            return False
        in_doubt = len(self._calls) - len(self._suspects)
        patience = max(in_doubt**2 / 4, _LEAST_PATIENCE_WITH_LAST_CALLS_S)
        return self._breaker.trouble_s(now()) > patience

    def _halt_if_out_of_patience(self, fault: Fault) -> None:
        breaker, settings = self._breaker, self._settings
        patience, waited = settings.max_outage_s, breaker.trouble_s(now())
        remedy = "Run the same command when it is back, or raise max_outage_s."
        by_default = "max_outage_s" not in settings.model_fields_set
        untried = by_default and not breaker.answers
        if self._gate.awaited and not isinstance(fault, TimedOut):
            untried = False  # the first answer may just take minutes
        if untried and isinstance(fault, Unreachable):
            patience = _PATIENCE_IF_NEVER_REACHED_S
            remedy = "Start the server or mend base_url, then run the same command."
        elif untried and fault.kind != "throttled":
            patience = _PATIENCE_IF_NEVER_ANSWERED_S
            remedy = "Check the server, then run the same command. Set max_outage_s to wait longer."
        elif by_default and fault.kind == "throttled":
            patience = _PATIENCE_IF_ONLY_EVER_THROTTLED_S if untried else _PATIENCE_IF_THROTTLED_S
            patience = min(patience + (fault.retry_after or 0), settings.max_outage_s)
            remedy = "Check the account's credit and quota. Set max_outage_s to wait longer."
        if (fault.retry_after or 0) > settings.max_outage_s:
            waiting = f"told to wait {fault.retry_after:,.0f} s"
        elif waited > patience:
            waiting = f"no answer for {waited:,.0f} s"
        else:
            return
        self._context.halt(Fault("stop_model", f"{waiting}: {_said(fault)}. {remedy}"))
        self._context.stop.check()


def _said(fault: Fault) -> str:
    return str(fault).rstrip(".")
