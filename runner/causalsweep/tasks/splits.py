"""Which cases are for training and which for testing, whatever their seeds."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress

from causalsweep.core.errors import InputError
from causalsweep.manifest.base import Split

_ONE_TEST_IN = 3
_PATIENCE = 1000
"""This many cases in a row that bring nothing mean that there is no more to find."""
_FEWEST = 5
"""The structures that each side of a small size must have."""


def side_of(structure: str) -> Split:
    """Changing this would put published models' training cases into the test split."""
    number = int.from_bytes(hashlib.sha256(f"split/{structure}".encode()).digest()[:8])
    return "train" if number % _ONE_TEST_IN else "test"


class Side:
    """The positions, in a stream of cases, of those on one side of the split.

    `structures` gives those of the case at a position and of any case that must stay with it. It
    raises `IndexError` past the end of the stream.
    """

    def __init__(self, split: Split, structures: Callable[[int], Sequence[str]]) -> None:
        self._split = split
        self._structures = structures
        self._found: list[int] = []

    def __getitem__(self, index: int) -> int:
        if self.reach(index + 1) <= index:
            raise InputError(
                f"only {len(self._found):,} cases have a structure of the {self._split} split. "
                "Use a larger size or graph, lower `cases`, or remove `split`."
            )
        return self._found[index]

    def reach(self, wanted: int) -> int:
        """Finds that many cases if it can, and says how many of them it has."""
        while len(self._found) < wanted:
            start = self._found[-1] + 1 if self._found else 0
            try:
                self._found.append(next(filter(self._is_own, range(start, start + _PATIENCE))))
            except (IndexError, StopIteration, InputError):  # the stream has run out
                break
        return min(len(self._found), wanted)

    def check_variety(self) -> None:
        """A split of a handful of structures would show nothing, even if it has enough cases."""
        seen: dict[Split, set[str]] = {"train": set(), "test": set()}
        with suppress(IndexError, InputError):  # the stream has run out
            for structures in map(self._structures, range(_PATIENCE)):
                if len(sides := set(map(side_of, structures))) == 1:
                    seen[sides.pop()].update(structures)
                if min(map(len, seen.values())) >= _FEWEST:
                    return
        raise InputError(
            f"it has too few structures to split: {len(seen['train'])} were found for training and "
            f"{len(seen['test'])} for testing, and each needs {_FEWEST}. Use a larger size."
        )

    def _is_own(self, position: int) -> bool:
        return all(side_of(one) == self._split for one in self._structures(position))
