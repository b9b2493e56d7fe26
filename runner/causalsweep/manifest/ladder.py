"""`sizes = { from, to }`: the sizes that a search may try, and how its cases are shared out."""

from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any, Self

DEFAULT_CASES = 200
OPENING = 2
"""The cases of every size in the first stage: one pair of twins."""
SIZES_IN_A_STAGE = 2

_LARGEST = 10**9


@dataclass(frozen=True, slots=True)
class Ladder:
    least: int
    most: int

    @classmethod
    def read(cls, given: dict[Any, Any]) -> Self:
        ends = {str(key).lower(): value for key, value in given.items()}
        if ends.keys() != {"from", "to"} or not all(
            type(end) is int and 1 <= end <= _LARGEST for end in ends.values()
        ):
            raise ValueError("sizes: give a list, or two sizes as in { from = 6, to = 400 }")
        if len((ladder := cls(ends["from"], ends["to"])).sizes) < 3:
            raise ValueError(
                "sizes: a search needs three sizes. Raise `to` to twice `from` or more"
            )
        return ladder

    @property
    def sizes(self) -> list[int]:
        """Two for each doubling, and the largest."""
        steps = (round(self.least * 2 ** (step / 2)) for step in count())
        return sorted({*takewhile(lambda size: size * 1.15 < self.most, steps), self.most})

    def length(self, cases: int) -> int:
        """How many cases each size must have, so that an arm can meet `cases` over all sizes."""
        return OPENING + (cases - OPENING * len(self.sizes)) // SIZES_IN_A_STAGE
