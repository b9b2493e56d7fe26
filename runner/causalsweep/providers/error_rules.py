"""Finds the rule in errors.toml that fits an error."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import orjson

from causalsweep.providers.types import FaultKind, Json

MOST_BYTES_READ = 65_536
_DEEPEST = 8

Action = (
    FaultKind
    | Literal["bad_key", "forbidden", "no_summaries", "truncated", "refused", "too_long", "flagged"]
)
"""A kind of fault, or one of these.

bad_key: stop the provider, unless its key has been replaced
forbidden: fail the call, and stop the model if every prompt gets the same
no_summaries: send the call again, without asking for a summary of the reasoning
truncated, refused, too_long: the error stands for a reply with that outcome
flagged: a refusal that is worth a few more attempts
"""


@dataclass(frozen=True, slots=True)
class Rule:
    then: Action
    statuses: frozenset[str]
    says: re.Pattern[str]
    exactly: Mapping[str, str]
    exceeds_limit: bool
    remedy: str

    def fits(self, status: int, error: Json, said: str) -> bool:
        return (
            (not self.statuses or not self.statuses.isdisjoint((str(status), f"{status // 100}xx")))
            and all(error.get(field) == value for field, value in self.exactly.items())
            and self.says.search(said) is not None
            and (not self.exceeds_limit or _exceeds_limit(said))
        )


def rule_for(status: int, error: Json, said: str) -> Rule:
    """`said` is the error's `searched_text`."""
    return next(rule for rule in _rules() if rule.fits(status, error, said))


def searched_text(error: Json) -> str:
    """The provider's own words in an error, without what it quotes of the prompt or the reply."""
    return "\n".join(_lines("error", error, _DEEPEST))[:MOST_BYTES_READ].lower()


def implied_status(error: Json) -> int:
    """The HTTP status of an error that came without one."""
    known: dict[str, int] = _data()["status_of_code"]
    for name in (error.get(field) for field in ("code", "status", "type")):
        if isinstance(name, int | str) and re.fullmatch("[45][0-9][0-9]", str(name)):
            return int(name)
        if isinstance(name, str) and name in known:
            return known[name]
    return 500


def _lines(name: str, value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(orjson.JSONDecodeError):  # a router passes on its host's error as text
            value = orjson.loads(value)
    if name not in _data()["fields"] or value is None or not depth:
        yield name
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _lines(key, inner, depth - 1)
    elif isinstance(value, list):
        for inner in value:
            yield from _lines(name, inner, depth - 1)
    else:
        text = " ".join(str(value)[:MOST_BYTES_READ].split())
        quote = re.search("|".join(_data()["quotes_after"]), text, re.IGNORECASE)
        yield f"{name}: {text[: quote.end()] if quote else text}"


def _exceeds_limit(said: str) -> bool:
    sizes = re.search(r"limit:? (\d{1,15}),.{0,80}?requested:? (\d{1,15})", said)
    return sizes is not None and int(sizes[2]) > int(sizes[1])


@cache
def _data() -> Json:
    return tomllib.loads(files(__package__).joinpath("errors.toml").read_text(encoding="utf-8"))


@cache
def _rules() -> list[Rule]:
    return [
        Rule(
            table["then"],
            frozenset(map(str, table.get("status", ()))),
            re.compile("|".join(table.get("says", ()))),
            table.get("is", {}),
            table.get("exceeds_limit", False),
            _data()["remedies"][table["remedy"]] if "remedy" in table else "",
        )
        for tables in _data()["rules"].values()
        for table in tables
    ]
