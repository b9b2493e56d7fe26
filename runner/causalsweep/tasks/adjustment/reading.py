"""Reads the text after `Answer:` as a set of nodes, or as "no valid set"."""

import re

from causalsweep.core.names import Names
from causalsweep.task_api.answer_types import nodes, plain

NO_VALID_SET = "no valid set"

_NO_VALID_SET = re.compile(r"(?:there is )?no valid (?:adjustment )?set(?: exists)?")


def parse_answer(names: Names, text: str) -> list[str] | None:
    """None if no valid set exists. The word "none" could mean that or the empty set."""
    words = plain(text).strip("[]\"'")
    if _NO_VALID_SET.fullmatch(words):
        return None
    if words == "none" and not names.find(words):
        raise ValueError(text)
    return nodes(names, text)
