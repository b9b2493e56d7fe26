"""Bad input: reported whole, in words, before anything is spent."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """What the user gave can't be used. Each problem names the file, the place and the remedy."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class Problems:
    """Gathers problems so that the user sees all at once, but only ten from a `file`'s rows."""

    def __init__(self, file: object = None) -> None:
        self.found: list[str] = []
        self._file = file

    def add(self, problem: str) -> None:
        if problem not in self.found:
            self.found.append(problem)
        if self._file and len(self.found) >= 10:
            raise InputError(*self.found, f"{self._file}: the later rows were not checked.")

    @contextmanager
    def at(self, place: str = "") -> Iterator[None]:
        """Note an `InputError` raised inside, under `place`, and carry on after the block."""
        try:
            yield
        except InputError as error:
            for problem in error.problems:
                self.add(f"{place}: {problem}" if place else problem)

    def raise_if_any(self) -> None:
        if self.found:
            raise InputError(*self.found)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Puts `place` before each problem of an `InputError` that is raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(*(f"{place}: {problem}" for problem in error.problems)) from None


def reason_of(error: Exception) -> str:
    """The system's own words, without the error number and the path, where it gave any."""
    return str(getattr(error, "strerror", None) or error)


def nearest(word: str, choices: Iterable[str]) -> str | None:
    known = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower()[:200], known, n=1)
    return known[close[0]] if close else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown X": the nearest choice, or else the choices."""
    names = sorted(set(choices))
    if close := nearest(word, names):
        return f"Did you mean {close!r}?"
    if not names:
        return "There is none to choose from."
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."
