"""Reads the answer lines of replies: a formula, a verdict, a set of nodes or several sets."""

import json
import re
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from causalsweep.core.asking import NoAnswer
from causalsweep.core.names import Names
from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.formulas.grading import REPLY_LIMITS, grade
from causalsweep.graphs.algorithms.formulas.parsing import QUOTED, plain
from causalsweep.task_api.answer_line import read_answer_line
from causalsweep.task_api.replies import ending, without_thinking

T = TypeVar("T")

_MOST_ANSWER_LINES = 3

_DISPLAYED = re.compile(r"\\\[(?:[^\\]|\\[^\[\]])*+\\\]|\$\$[^$]*+\$\$|```[^`]*+```")
_CONTINUED = re.compile(
    r"(?:(?<=[=×·/])|(?<=\) \*)|(?<=\\times)|(?<=\\cdot)) ?\n(?!.{0,30}[Aa]nswer)"
    r"|\n(?=[ \t]{0,80}+[=×·])"
)
_SUBJECT = (
    r"(?:(?:the )?(?:causal )?(?:effect|query|distribution)(?: of \S+ on \S+)? ?|it )?"
    r"(?:pr? ?\([^()]*+\([^()]*+\) ?\) ?)?(?:is |[=:] ?)?"
)
_GROUNDS = (
    r"(?: (?:from|in|given|with) (?:the |this )?(?:given )?(?:observ|joint|graph|dag|data)[\w ]*+)?"
    r"(?:[ ,.;:—-]++(?:\(|because|since|due to|as |there is a hedge).*+)?"
)
_DENIAL = (
    r"(?:not[ _-]?|non[ -]?|un)identifi(?:able|ed)|can(?:not|'t) be (?:identified|computed)"
    r"|no (?:such )?formula(?: exists)?|no|none|null|false"
)
_NOT_IDENTIFIABLE = re.compile(rf"(?:no\W++)?{_SUBJECT}(?:{_DENIAL}){_GROUNDS}")
_IDENTIFIABLE = re.compile(rf"(?:yes\W++)?{_SUBJECT}(?:identifi(?:able|ed)|yes|true|1){_GROUNDS}")
_RESERVATION = re.compile(r"\b(?:but|or|unless|however|if|adjust\w*|maybe|probably)\b|door|∑")
_LEAD = re.compile(r"(?:yes|identifiable)[\s,.;:]++", re.I)
_METHOD = re.compile(
    r" \((?:(?:by|via|the|using) )*+(?:(?:front|back)[ -]?door|adjustment)[a-z ]*+\)$", re.I
)
_GROUP = re.compile(rf"[\[{{(]((?:{QUOTED}|[^\[\]{{}}()\"])*+)[\]}})]")
_NAME = re.compile(rf"{QUOTED}|\w+")


def read_formula(reply: str, query: Query) -> str | None:
    """The formula as it was written, or None for "not identifiable"."""

    def parse(text: str) -> str | None:
        if _says(_NOT_IDENTIFIABLE, text):
            return None
        formula = _METHOD.sub("", text[lead.end() :] if (lead := _LEAD.match(text)) else text)
        grade(query, formula)
        return formula

    return _read(reply, parse)


def read_verdict(reply: str) -> bool:
    """Whether the reply says that the effect is identifiable."""

    def parse(text: str) -> bool:
        if (verdict := _says(_IDENTIFIABLE, text)) == _says(_NOT_IDENTIFIABLE, text):
            raise ValueError(text)
        return verdict

    return _read(reply, parse)


def read_nodes(reply: str, query: Query) -> list[str]:
    def parse(text: str) -> list[str]:
        (nodes,) = _sets(text, query)
        return nodes

    return _read(reply, parse)


def read_districts(reply: str, query: Query) -> list[list[str]]:
    return _read(reply, lambda text: _sets(text, query))


def _read(reply: str, parse: Callable[[str], T]) -> T:
    """Limits the length and number of answer lines, so that no reply takes long to read."""
    tries = count(1)

    def bounded(text: str) -> T:
        if next(tries) > _MOST_ANSWER_LINES or len(text) > REPLY_LIMITS.length:
            raise ValueError("too much to read")
        return parse(text)

    text = _DISPLAYED.sub(_on_one_line, ending(without_thinking(reply)).replace("\r\n", "\n"))
    try:
        return read_answer_line(_CONTINUED.sub(" ", text), bounded)
    except NoAnswer:
        raise NoAnswer("unparsed", getattr(reply, "step", "")) from None


def _on_one_line(block: re.Match[str]) -> str:
    """A formula that is set off may run over several lines."""
    if "answer" in block[0].lower():
        return block[0]
    return re.sub(r"^```\w*+\n", "```", block[0]).replace("\n", " ")


def _says(pattern: re.Pattern[str], text: str) -> bool:
    words = " ".join(re.sub(r"[{}\"*]", " ", plain(text)).lower().split()).strip(" .!'")
    return bool(pattern.fullmatch(words)) and not _RESERVATION.search(words)


def _sets(text: str, query: Query) -> list[list[str]]:
    """Each innermost bracket is a set. With no bracket, the whole text is one."""
    text = plain(re.sub(r"(?<!\w)'([^'\"]++)'", r'"\1"', text), query.dag.names)
    if set(_NAME.findall(_GROUP.sub("", text))) - {"and"} and _GROUP.search(text):
        raise ValueError("there are words outside the brackets")
    names = Names(query.dag.names)
    found = []
    for group in _GROUP.findall(text) or [text]:
        words = [json.loads(word) if word[0] == '"' else word for word in _NAME.findall(group)]
        nodes = {word: names.find(word) for word in words if word != "and" or names.matches(word)}
        # An invented name is a mistake, but several words with no comma between are prose.
        if not nodes or (None in nodes.values() and len(nodes) > group.count(",") + 1):
            raise ValueError("not a list of nodes")
        found.append(sorted({v or w for w, v in nodes.items()}))
    return sorted(found)
