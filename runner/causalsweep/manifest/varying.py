"""Crosses the values in a model's `vary` table, which makes one model of each combination."""

from collections.abc import Sequence
from typing import Any

import orjson

MOST_COMBINATIONS = 1000
_LONGEST_IN_LABEL = 24


def in_labels(values: Sequence[Any]) -> list[str]:
    """A setting's values as labels have them: all by position, if one would not fit."""
    texts = list(map(as_written, values))
    if all(0 < len(text) <= _LONGEST_IN_LABEL and text.isprintable() for text in texts):
        return texts
    return [f"#{number}" for number in range(1, len(texts) + 1)]


def as_written(value: Any) -> str:
    """A setting's value as text, much as a manifest has it."""
    return value if isinstance(value, str) else orjson.dumps(value).decode()
