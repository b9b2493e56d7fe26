"""What a run may spend, and the refusal of one whose cost the user has not agreed to."""

import math
from contextlib import closing
from pathlib import Path

from causalsweep.core.errors import InputError
from causalsweep.core.text import dollars
from causalsweep.store.cache import Cache
from causalsweep.sweep.planning.plan import plan_models
from causalsweep.sweep.prepare import Sweep

WITHOUT_A_BUDGET_USD = 5.0


def spending_cap(sweep: Sweep, used: float) -> float | None:
    """The cap over all invocations, of which earlier ones have `used` this much."""
    budget = sweep.file.manifest.budget_usd
    if budget is None:  # the estimate that let it start may have been too low
        is_paid = any(target.is_paid for target in sweep.grid.all_targets)
        return used + WITHOUT_A_BUDGET_USD if is_paid else None
    return budget if math.isfinite(budget) else None


async def check_affordable(sweep: Sweep, cache: Path, limit: int | None) -> None:
    if sweep.file.manifest.budget_usd is not None or spending_cap(sweep, 0) is None:
        return
    with closing(Cache(cache)) as replies:
        models, _ = await plan_models(sweep.grid, replies, limit)
    low, high = (sum(model.usd[end] for model in models if model.usd) for end in (0, 1))
    if high > WITHOUT_A_BUDGET_USD:
        raise InputError(
            f"{sweep.file.name} has no budget, and may cost from {dollars(low)} to "
            f"{dollars(high)}. Add this line at its top, with the most that you want to spend "
            f"(inf means no cap):\n  budget_usd = {math.ceil(high)}"
        )
