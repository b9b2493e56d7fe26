"""Bounds and encodes the text that goes into the page."""

from collections.abc import Iterable
from typing import Any

import orjson

from causalsweep.core.text import printable

Json = dict[str, Any]

MOST_PER_NAME = 200

_MOST_LINES = 100
_MOST_PER_LINE = 1500


def encoded(content: Any) -> bytes:
    """Without a `<`, no text can end the script element that holds it."""
    return orjson.dumps(content).replace(b"<", rb"\u003c")


def clipped(text: str, most: int = MOST_PER_NAME) -> str:
    """A long text loses its middle: a reply's answer is at its end."""
    if len(text) > most:
        half = most // 2
        text = f"{text[:half]} [… {len(text) - 2 * half:,} characters left out …] {text[-half:]}"
    return printable(text.replace("\r\n", "\n"))


def lines(given: Iterable[str]) -> list[str]:
    every = list(given)
    shown = [clipped(line, _MOST_PER_LINE) for line in every[:_MOST_LINES]]
    return shown + [f"… and {len(every) - len(shown):,} more."] * (len(every) > len(shown))
