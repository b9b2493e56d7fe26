"""Reads the probabilities of pairs out of a reply, in time linear in its length.

A pair's value is an entry of a JSON object, or else a line such as `a -> b: 0.8`.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from causalsweep.core.asking import NoAnswer
from causalsweep.core.spelling import Names, folded
from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.task_api.answer_types import ARROW, number
from causalsweep.task_api.reading import (
    CORRECTION,
    HYPOTHETICAL,
    MOST_CHARACTERS,
    TAKEN_BACK,
    parse_unwrapped,
    read_answer,
    without_markup,
    without_reasoning,
)
from causalsweep.tasks.discovery.scoring import probability

_CHARACTERS_PER_PAIR = 100
# Every string is matched, so that text within one is never taken for an entry.
_ENTRY = re.compile(
    r'"(?P<key>(?:[^"\\\n]|\\.)*+)"?(?:\s*+:\s*+(?P<value>(?:[^,{}\n]|,(?=\d))*+))?'
)
_LINE = re.compile(r"^[ |]*+(?:[-*•] |\d++[.)] )?(?P<key>[^\n:|]++)[:|](?P<value>.*)", re.M)
# OpenAI's strict mode refuses these characters in a schema's keys.
_SCHEMA_SAFE = str.maketrans({'"': "”", "\\": "＼"})

_Entry = tuple[re.Match[str], Edge]


def read_probabilities(reply: str, names: Names, pairs: Sequence[Edge]) -> dict[Edge, float]:
    """The number in [0, 1] that the reply stands by for each of `pairs`, where there is one."""
    text = without_reasoning(reply)[-MOST_CHARACTERS - _CHARACTERS_PER_PAIR * len(pairs) :]
    asked, only = set(pairs), pairs[0] if len(pairs) == 1 else None
    entries = [entry for entry in _in_json(text, names, only) if entry[1] in asked]
    if not entries:
        lines = ((line, _pair(without_markup(line["key"]), names)) for line in _LINE.finditer(text))
        entries = [(line, pair) for line, pair in lines if pair and pair in asked]
    if entries:
        return _on_one_scale(_settled(entries, text))
    for label in ("Probability", "Answer") if only else ():
        with suppress(NoAnswer):
            return _on_one_scale({pairs[0]: read_answer(text, number, label)})
    return {}


def _in_json(text: str, names: Names, subject: Edge | None) -> Iterator[_Entry]:
    """`subject` is the pair that the key "probability" is about, until another key names one."""
    for entry in _ENTRY.finditer(text):
        if (value := entry["value"]) is None:
            continue
        key = entry["key"]
        with suppress(ValueError):
            key = json.loads(f'"{key}"') if "\\" in key else key
        if ARROW.search(key):
            pair = _pair(key, names)
            subject = None if value else pair
        else:
            pair = subject if key.lower() == "probability" else None
        if pair and value:
            yield entry, pair


def _pair(key: str, names: Names) -> Edge | None:
    """The pair in text such as `a -> b`. A name may itself hold an arrow."""
    for arrow in list(ARROW.finditer(key))[:10]:
        source, target = names.find(key[: arrow.start()]), names.find(key[arrow.end() :])
        if source and target:
            return source, target
    return None


def _settled(entries: list[_Entry], text: str) -> dict[Edge, float | None]:
    """Each pair's last value, unless it is only supposed, or differs with no correction between."""
    values: dict[Edge, float | None] = {}
    given_at: dict[Edge, int] = {}
    end, corrected_at, is_supposed, last = 0, -1, False, None
    for entry, pair in entries:
        if len(gap := text[end : entry.start()].strip(' \n{"')) > 3:
            if last and TAKEN_BACK.search(gap):
                values[last] = None
            corrected_at = end if CORRECTION.search(gap) else corrected_at
            lead = gap.removesuffix("```json").strip().rpartition("\n")[2].rpartition(". ")[2]
            is_supposed = lead.endswith(":") and bool(HYPOTHETICAL.search(lead))
        value, end, last = _value(entry["value"]), entry.end(), pair
        stands = values.get(pair, value) == value or corrected_at >= given_at[pair]
        values[pair], given_at[pair] = value if stands and not is_supposed else None, end
    return {} if TAKEN_BACK.search(text[end:].strip("} \n`")) else values


def _value(written: str) -> float | None:
    with suppress(ValueError):
        return parse_unwrapped(without_markup(written).strip(' \r"<>|*,'), number)
    return None


def _on_one_scale(values: Mapping[Edge, float | None]) -> dict[Edge, float]:
    """Beside a 90, a 1 is no certainty, unless other numbers show that the scale ends at 1."""
    numbers = [value for value in values.values() if value is not None]
    if sum(value > 1 for value in numbers) > sum(0 < value < 1 for value in numbers):
        return {}
    return {pair: p for pair, value in values.items() if (p := probability(value)) is not None}


def as_probability(value: Any) -> float | None:
    """A number in [0, 1], or text such as "0.8" or "80%"."""
    return probability(_value(value) if isinstance(value, str) else value)


def schema_key(pair: Edge) -> str:
    return " -> ".join(pair).translate(_SCHEMA_SAFE)


def chance_of_yes(logprobs: Mapping[str, float]) -> float | None:
    """P(yes) among yes and no, from the likeliest first tokens in all their spellings."""
    mass = {"yes": 0.0, "no": 0.0}
    for token, logprob in logprobs.items():
        word = folded(token.lstrip("Ġ▁"))
        if word in mass and not math.isnan(logprob):
            mass[word] += math.exp(min(logprob, 0))
    yes, no = mass["yes"], mass["no"]
    if yes and no:
        return yes / (yes + no)
    # A word that is listed alone says something only if it is the model's answer.
    if yes + no <= 0.5:
        return None
    return min(yes, 1.0) if yes else max(1 - no, 0.0)
