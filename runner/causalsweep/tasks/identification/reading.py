"""Reads the answers of identification: a formula, a verdict, a set of nodes or several sets."""

import re
from functools import partial

from causalsweep.core.names import Names
from causalsweep.graphs.algorithms.adjustment import Query
from causalsweep.graphs.algorithms.formulas.grading import grade
from causalsweep.task_api.answer_types import nodes, plain, yes_no
from causalsweep.task_api.reading import read_answer

_NOT_IDENTIFIABLE = re.compile(
    r"(?:no, )?(?:(?:it|the (?:causal )?effect|p\([^=]*\)) is )?(?:not |non-?|un)identifiable"
)
_INNERMOST_SET = re.compile(r"""[\[{](?:"[^"]*+"|_\{\w++\}|[^\[\]{}"])*+[\]}]""")


def read_formula(reply: str, query: Query) -> str | None:
    """The formula as it was written, or None for "not identifiable"."""
    return read_answer(reply, partial(_formula, query))


def read_verdict(reply: str) -> bool:
    """Whether the reply says that the effect is identifiable."""
    return read_answer(reply, _verdict)


def read_nodes(reply: str, query: Query) -> list[str]:
    return sorted(read_answer(reply, partial(nodes, Names(query.dag.names))))


def read_districts(reply: str, query: Query) -> list[list[str]]:
    return read_answer(reply, partial(_sets, Names(query.dag.names)))


def _formula(query: Query, text: str) -> str | None:
    if _NOT_IDENTIFIABLE.fullmatch(plain(text)):
        return None
    grade(query, formula := text.replace("\n", " "))
    return formula


def _verdict(text: str) -> bool:
    if _NOT_IDENTIFIABLE.fullmatch(plain(text)):
        return False
    return plain(text) == "identifiable" or yes_no(text) == "yes"


def _sets(names: Names, text: str) -> list[list[str]]:
    """Sets side by side, or a list of them."""
    groups = _INNERMOST_SET.findall(text)
    if not groups or _INNERMOST_SET.sub("", text).replace("and", "").strip("[]{},; \n"):
        raise ValueError(text)
    return sorted(sorted(nodes(names, group)) for group in groups)
