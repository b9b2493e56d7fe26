"""Walks through the text of a graph language and knows the line that it is on."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from causalsweep.core.errors import InputError, located
from causalsweep.core.spelling import quoted


class Scanner:
    def __init__(self, text: str, gap: re.Pattern[str], start: int = 0) -> None:
        """`gap` matches what may lie between two tokens, which may be nothing."""
        self._text, self._gap = text, gap
        self._last = start
        self._move_to(start)

    @property
    def starts_a_line(self) -> bool:
        """Whether a line ends between the latest token and the next."""
        return self._text.find("\n", self._gap_start, self.position) >= 0

    @property
    def at_end(self) -> bool:
        return self.position == len(self._text)

    def sees(self, literal: str) -> bool:
        return self._text.startswith(literal, self.position)

    def accept(self, literal: str) -> bool:
        if seen := self.sees(literal):
            self._last = self.position
            self._move_to(self.position + len(literal))
        return seen

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self.position):
            self._last = self.position
            self._move_to(found.end())
        return found

    def expect(self, literal: str) -> None:
        if not self.accept(literal):
            raise self.unexpected(f"`{literal}`")

    def require(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if (found := self.take(pattern)) is None:
            raise self.unexpected(what)
        return found

    def unexpected(self, wanted: str) -> InputError:
        if self.at_end:
            return InputError(f"expected {wanted}, but the file ends. Check that it is whole.")
        self._last = self.position
        rest = self._text[self.position : self.position + 40].partition("\n")[0]
        return InputError(f"expected {wanted}, but found {quoted(rest)}. Correct the line.")

    @contextmanager
    def naming_the_line(self) -> Iterator[None]:
        """Put the line of the latest token before any problem raised inside."""
        try:
            yield
        except InputError:
            line = self._text.count("\n", 0, self._last) + 1
            with located(f"line {line}"):
                raise

    def _move_to(self, position: int) -> None:
        self._gap_start = position
        gap = self._gap.match(self._text, position)
        self.position = gap.end() if gap else position
