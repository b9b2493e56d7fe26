"""What a run's count of its spending is unsure of, and replacing that with the real bill."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from causalsweep.core.errors import InputError
from causalsweep.core.text import count, dollars
from causalsweep.engine.calls.call_store import ACCOUNTS, stored_accounts
from causalsweep.store.run_store import RunStore
from causalsweep.sweep.execution.progress import ModelProgress

_CENT = 0.01  # a bill is rounded


def enter_bill(store: RunStore, billed: float) -> str:
    """Make `billed` all that the earlier starts have used. Gives a line for the user."""
    starts = store.starts()
    if not (math.isfinite(billed) and billed >= 0):
        raise InputError("--billed is an amount in US dollars, such as --billed 1.25.")
    if not starts:
        raise InputError(f"{store.path.parent} holds no run to be billed for. Remove --billed.")
    # A command that is repeated from the shell's history must not wipe out later spending.
    if store.has_fact(f"billed {billed}"):
        return f"A bill of {dollars(billed)} was entered before, and is not entered again."
    spent = sum(start.spent for start in starts)
    if billed < spent - _CENT:
        raise InputError(
            f"--billed {billed:g} is less than the {dollars(spent)} that this run's stored replies "
            "cost. Give the total over all its starts and providers, once the bill is up to date. "
            f"If the bill really is lower, give --billed {spent:.2f}."
        )
    before = store.used_usd()
    store.replace_spending(billed)
    accounts = stored_accounts(store).items()
    store.set_facts({ACCOUNTS: {model: replace(a, lost=0, in_flight=0) for model, a in accounts}})
    return f"The bill is entered: {dollars(store.used_usd())} is used, not {dollars(before)}."


def doubts(store: RunStore, models: Sequence[ModelProgress], *, capped: bool) -> Iterator[str]:
    """Sentences for the end of a run, on where its count and the bill may differ."""
    for model in models:
        if (tally := model.tally).overruns:
            cause = (
                "the server does not keep to max_tokens"
                if tally.overlong
                else "the server counts more input, or charges more, than the price allows for"
            )
            yield (
                f"{model.label}: {count(tally.overruns, 'call')} cost more than the worst case, "
                f"because {cause}. A budget can be passed, so set a limit at the provider too."
            )
    if not capped:
        return
    if unsure := round(sum(start.maybe_billed + start.in_flight for start in store.starts()), 9):
        yield (
            f"The budget counts {dollars(unsure)} for calls that may have been billed. To count "
            "the real bill instead, run the same command with --billed and the run's total."
        )
