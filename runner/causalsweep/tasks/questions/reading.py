"""Reads the text after `Answer:` as a number, or as "cannot be determined"."""

import re

from causalsweep.task_api.answer_types import number, plain

UNDETERMINED = "cannot be determined"

Answer = float | str
"""A number, or `UNDETERMINED`."""

_NO_NUMBER = re.compile(
    r"(?:(?:it|the \w+) (?:is )?)?"
    r"(?:(?:can ?not|can['’]t) be determined|undetermined|not (?:determined|identifiable))"
    r"(?: from the(?: [a-z]+){1,3})?"
)


def parse_answer(text: str) -> Answer:
    if _NO_NUMBER.fullmatch(plain(text)):
        return UNDETERMINED
    if abs(value := number(text)) > 1000:  # More likely a decimal comma than a probability.
        raise ValueError(text)
    return float(value)
