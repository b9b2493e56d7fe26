"""Keeps distinct cases from sharing a stored reply when their first prompts are equal."""

import pickle
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from causalsweep.core.asking import DryAsk, Options
from causalsweep.core.turns import Prompt
from causalsweep.engine.waiting import Halted
from causalsweep.strategies.registry import Arm
from causalsweep.task_api.case import Series
from causalsweep.task_api.task import AnyTask


@dataclass(slots=True)
class _Seen:
    """One strategy's cases so far, in the grid's order."""

    cases: int = 0
    firsts: dict[int, int] = field(default_factory=dict)
    """The state of the first case with each opening prompt."""
    others: dict[tuple[int, int], str] = field(default_factory=dict)
    variants: dict[tuple[int, int], str] = field(default_factory=dict)


class Variants:
    """One task's cases. A case's variant goes into the cache key of each of its calls.

    It is empty for the first case with an opening prompt, and for copies of that case. Any other
    case with that prompt is named by the place where it first occurs.
    """

    def __init__(self, task: AnyTask, series: Sequence[Series[Any]]) -> None:
        self._series = series
        homes = (getattr(strategy, "__module__", "") for strategy in task.strategies.values())
        self._has_own_strategies = bool(task.code) and not all(
            home.startswith("causalsweep.") for home in homes
        )
        self._seen = defaultdict[str | None, _Seen](_Seen)

    async def of(self, series: Series[Any], index: int, arm: Arm) -> str:
        own = arm if arm.code or self._has_own_strategies else None
        seen = self._seen[own.label if own else None]
        # Trials may get here together. Each goes on in order, so none changes what another found.
        while (current := seen.cases) <= index:
            for position, each in enumerate(self._series):
                if current < len(each):
                    with suppress(Exception):  # the case's own trial reports it
                        await self._add(seen, position, current, own)
            seen.cases = max(seen.cases, current + 1)
        if not seen.variants:
            return ""
        position = next(i for i, each in enumerate(self._series) if each is series)
        return seen.variants.get((position, index), "")

    async def _add(self, seen: _Seen, position: int, index: int, own: Arm | None) -> None:
        series = self._series[position]
        case = series.case(index)
        if own:
            state = _state(case, (position, index))
            opening = hash(await _opening(own, case))
        else:  # a built-in strategy shows the description, and nothing else of the case
            opening, state = hash(case.description), hash(case.columns["case_id"])
        if seen.firsts.setdefault(opening, state) != state:
            place = f"{sorted(series.labels.items())}:{index}"
            seen.variants[position, index] = seen.others.setdefault((opening, state), place)


def _state(case: Any, place: tuple[int, int]) -> int:
    """Equal for copies of a case. A case whose content can't be compared is no copy."""
    names = [one.name for one in fields(case)] if is_dataclass(case) else vars(case)
    content = [getattr(case, name) for name in names if name not in ("templates", "parse")]
    try:
        return hash(pickle.dumps(content))
    except Exception:
        return hash(place)


async def _opening(arm: Arm, case: Any) -> str:
    """The strategy's first prompt."""

    def halt(prompt: Prompt, options: Options) -> str:
        asked.append(repr((prompt, options.get("system"), options.get("sample", 0))))
        raise Halted

    assert arm.strategy is not None
    asked: list[str] = []
    with suppress(Halted, BaseExceptionGroup, SystemExit):
        await arm.strategy(case, DryAsk(halt))
    return asked[0] if asked else ""
