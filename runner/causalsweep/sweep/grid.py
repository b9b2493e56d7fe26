"""The grid of trials, in the order that fills every cell evenly. Nothing is made ahead of need."""

import pickle
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import lru_cache
from itertools import accumulate, product
from typing import Any, Literal, NamedTuple

from causalsweep.core.asking import DryAsk, Options, Prompt
from causalsweep.engine.calls.target import Target
from causalsweep.engine.waiting import Halted
from causalsweep.manifest.base import OPENING, SIZES_IN_A_STAGE, TaskSettings
from causalsweep.strategies.registry import Arm
from causalsweep.task_api.case import Series
from causalsweep.task_api.task import AnyTask
from causalsweep.task_api.user_code import CodeFile


class Variants:
    """Keeps one task's distinct cases from sharing a stored reply.

    A case's variant goes into the cache key of each of its calls.
    It is empty for the first case with an opening prompt, and for copies of that case. Any other
    case with that prompt is named by the place where it first occurs.
    """

    def __init__(self, series: Sequence[Series[Any]], own: Arm | None) -> None:
        self._series = series
        self._own = own
        self._cases = 0
        self._firsts: dict[int, int] = {}
        """The state of the first case with each opening prompt."""
        self._others: dict[tuple[int, int], str] = {}
        self._variants: dict[tuple[int, int], str] = {}

    async def of(self, series: Series[Any], index: int) -> str:
        # Trials may get here together. Each goes on in order, so none changes what another found.
        while (current := self._cases) <= index:
            for each in self._series:
                if current < len(each):
                    with suppress(Exception):  # the case's own trial reports it
                        await self._add(each, current)
            self._cases = max(self._cases, current + 1)
        return self._variants.get((id(series), index), "")

    async def _add(self, series: Series[Any], index: int) -> None:
        case, place = series.case(index), (id(series), index)
        if self._own:
            state, opening = _state(case, place), hash(await _opening(self._own, case))
        else:  # a built-in strategy shows the description, and nothing else of the case
            opening, state = hash(case.description), hash(case.columns["case_id"])
        if self._firsts.setdefault(opening, state) != state:
            name = f"{sorted(series.labels.items())}:{index}"
            self._variants[place] = self._others.setdefault((opening, state), name)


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


@dataclass(frozen=True, slots=True)
class Block:
    """A series of cases, and the strategies that meet it."""

    task: AnyTask
    settings: TaskSettings
    series: Series[Any]
    arms: tuple[Arm, ...]

    @property
    def reach(self) -> int:
        """How far into the series an arm can get."""
        ladder, cases = self.settings.size_ladder, len(self.series)
        return min(cases, ladder.length(vars(self.settings)["cases"])) if ladder else cases

    @property
    def costliest(self) -> int:
        """The cases of an arm that takes the largest sizes in every stage of a search."""
        ladder = self.settings.size_ladder
        if ladder and self.series.labels["size"] not in ladder.sizes[-SIZES_IN_A_STAGE:]:
            return OPENING
        return self.reach


Verdict = Literal["go", "wait", "skip"]
"""What becomes of a trial of a task that runs in stages."""


class Trial(NamedTuple):
    number: int
    case_number: int
    """The same for all trials of a case, and for no other's."""
    block: int
    case: int
    arm: int
    repeat: int
    model: int

    @property
    def cell(self) -> tuple[int, int, int]:
        return self.block, self.arm, self.model


@dataclass(frozen=True, slots=True)
class Grid:
    code_files: tuple[CodeFile, ...] = field(default=(), kw_only=True)
    """First, so that a worker has run them before it unpickles the blocks."""
    blocks: tuple[Block, ...]
    targets: tuple[Target, ...]
    repeats: int
    unswept: tuple[Target, ...] = ()
    """The models that have no trials of their own."""
    _variants: dict[object, Variants] = field(default_factory=dict, init=False, compare=False)

    @property
    def all_targets(self) -> tuple[Target, ...]:
        return (*self.targets, *self.unswept)

    def with_targets(self, targets: Iterable[Target]) -> "Grid":
        """The grid with these in place of `all_targets`."""
        given, swept = tuple(targets), len(self.targets)
        return replace(self, targets=given[:swept], unswept=given[swept:])

    @property
    def tasks(self) -> list[AnyTask]:
        return list(dict.fromkeys(block.task for block in self.blocks))

    @property
    def code(self) -> list[str]:
        """The user's Python that its trials run."""
        users: list[AnyTask | Arm] = [*self.tasks, *(a for b in self.blocks for a in b.arms)]
        return list(dict.fromkeys(origin for user in users for origin in user.code))

    @property
    def size(self) -> int:
        each = sum(len(block.series) * len(block.arms) for block in self.blocks)
        return each * self.repeats * len(self.targets)

    @property
    def planned(self) -> int:
        """`size`, less the trials that searches will skip."""
        each = sum(block.costliest * len(block.arms) for block in self.blocks)
        return each * self.repeats * len(self.targets)

    def trials(self, model: int, limit: int | None = None) -> Iterator[Trial]:
        """One model's trials numbered below `limit`: every block's first case, then its second."""
        number = model
        lengths = [len(block.series) for block in self.blocks]
        for case in range(max(lengths)):
            for position, block in enumerate(self.blocks):
                if case >= lengths[position]:
                    continue
                case_number = case * len(lengths) + position
                for repeat, arm in product(range(self.repeats), range(len(block.arms))):
                    if limit is not None and number >= limit:
                        return
                    yield Trial(number, case_number, position, case, arm, repeat, model)
                    number += len(self.targets)

    async def variant(self, trial: Trial, case: Any) -> str:
        """What keeps the trial's replies apart from those of other cases with the same prompt."""
        if not getattr(case, "hides_state", True):
            return ""
        block = self.blocks[trial.block]
        task, arm = block.task, block.arms[trial.arm]
        homes = (getattr(strategy, "__module__", "") for strategy in task.strategies.values())
        is_own = arm.code or (task.code and not all(h.startswith("causalsweep.") for h in homes))
        if (name := (task.name, arm.label if is_own else None)) not in self._variants:
            series = [one.series for one in self.blocks if one.task is task]
            self._variants[name] = Variants(series, arm if is_own else None)
        return await self._variants[name].of(block.series, trial.case)

    def trial(self, number: int) -> Trial:
        """The trial with this number, which must be below `size`."""
        cases = range(max(len(block.series) for block in self.blocks))
        case = bisect_right(cases, number, key=lambda case: self._firsts(case)[0]) - 1
        firsts = self._firsts(case)
        block = bisect_right(firsts, number) - 1
        rest, model = divmod(number - firsts[block], len(self.targets))
        repeat, arm = divmod(rest, len(self.blocks[block].arms))
        return Trial(number, case * len(self.blocks) + block, block, case, arm, repeat, model)

    def numbering(self) -> Callable[[tuple[int, int, int], int, int], int | None]:
        """Gives a trial's number from its `cell`, its case and its repeat."""
        firsts = lru_cache(maxsize=64)(self._firsts)
        shapes = [(len(block.series), len(block.arms)) for block in self.blocks]

        def number_of(cell: tuple[int, int, int], case: int, repeat: int) -> int | None:
            block, arm, model = cell
            cases, arms = shapes[block]
            if case >= cases or repeat >= self.repeats:
                return None
            return firsts(case)[block] + (repeat * arms + arm) * len(self.targets) + model

        return number_of

    def _firsts(self, case: int) -> list[int]:
        """The number of each block's first trial on this case, and then the next case's first."""
        each = self.repeats * len(self.targets)
        shapes = [(len(block.series), len(block.arms) * each) for block in self.blocks]
        before = sum(min(cases, case) * trials for cases, trials in shapes)
        on_case = (trials * (case < cases) for cases, trials in shapes)
        return list(accumulate(on_case, initial=before))
