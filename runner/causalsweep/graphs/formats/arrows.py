"""The arrow that a sign stands for, or an edge's attributes, or the other cells of its row."""

import re
from collections.abc import Mapping
from typing import Any

from causalsweep.core.errors import InputError
from causalsweep.core.spelling import keyword, quoted
from causalsweep.graphs.fields import flattened
from causalsweep.graphs.formats.draft import NO_EDGE

YES = {"true", "t", "yes", "y", "x"}
NO = {"false", "f", "no", "n"}

END_KEYS = (
    ("source", "target"),
    ("from", "to"),
    ("cause", "effect"),
    ("parent", "child"),
    ("src", "dst"),
    ("node1", "node2"),
    ("name", "to"),  # ggdag
)
PRESENCE_KEYS = {"edge", "isedge", "hasedge", "arc", "link", "present", "exists", "causal"}
WEIGHT_KEYS = {"weight", "strength", "coefficient", "coef", "beta", "probability", "prob"}
ABSENCE_KEYS = {"forbidden", "blacklist", "absent", "excluded"}
KIND_KEYS = {"type", "edgetype", "kind", "direction", "dir", "arrow", "e", "orientation"}
KIND_KEYS |= {"interaction", "relation", "relationship"}
"""Keys and headings, as `keyword` spells them."""

_SIGNS = {
    "->": re.compile(r"-++>|=++>|[→⟶⇒➔]"),
    "<-": re.compile(r"<-++|<==++|[←⟵⇐]"),
    "<->": re.compile(r"<-++>|<=++>|[↔⟷⇔]"),
    "--": re.compile(r"---?|[o@]-++[o@>]|[o@]--|[<-]-++[o@]"),
    NO_EDGE: re.compile(r"-*+[/x!]-*+>|↛"),
}
_KINDS = {
    "->": re.compile(
        r"[-+\d.]*+|directed|direct|forward|caus(?:es|al)|affects|influences|positive|negative"
        r"|(?:activat|inhibit|regulat|promot)(?:es|s|ion)|increases|decreases|prevents"
    ),
    "<-": re.compile(r"back(?:wards?)?|reversed?|(?:is.?)?caused.?by"),
    "<->": re.compile(r"bidirected|bidirectional|both"),
    "--": re.compile(r"undirected"),
}
_DENIALS = {"noedge", "nonedge", "notanedge", "absent", "forbidden"}
_DOUBTFUL = {"rejected", "refuted", "removed", "deleted", "dropped", "excluded"}
_ZERO = re.compile(r"[-+]?(?=[.,]?0)[0.,]++(?:e[-+]?\d++)?%?")
_HEADS = (
    ("sourceendpoint", "targetendpoint"),
    ("endpoint1", "endpoint2"),
    ("sourcearrow", "targetarrow"),
)
_NO_HEAD = ("tail", "line", "none", "-1")


def arrow_sign(text: str) -> str | None:
    """The arrow that a sign such as `<--` or `→` is, or None if it is no arrow."""
    return next((arrow for arrow, sign in _SIGNS.items() if sign.fullmatch(text)), None)


def arrow_by_heads(at_source: bool, at_target: bool) -> str:
    return ("<->" if at_target else "<-") if at_source else ("->" if at_target else "--")


def says_no(word: str) -> bool:
    return word in NO or bool(_ZERO.fullmatch(word))


def denies(key: str, value: str) -> bool:
    """Whether one attribute says that there is no edge."""
    word = value.lower()
    if key in ABSENCE_KEYS:
        return word in YES or word in ("1", "1.0")
    if key in PRESENCE_KEYS | WEIGHT_KEYS and says_no(word):
        return True
    return keyword(word) in _DENIALS and key not in ("id", "name", "key")


def arrow_of(attributes: Mapping[str, Any]) -> str:
    """`->`, unless the attributes deny the edge or give it another arrow."""
    fields = flattened(attributes)
    words = {k: str(v).strip().lower() for k, v in fields.items() if not isinstance(v, list | dict)}
    if any(denies(key, word) for key, word in words.items()):
        return NO_EDGE
    arrows = {_arrow_in(key, word) for key, word in words.items() if word}
    for keys in _HEADS:
        tail, head = (words.get(key, "") for key in keys)
        has_tail = tail not in ("", *_NO_HEAD)
        drawn = arrow_by_heads(has_tail, head not in _NO_HEAD if head else not has_tail)
        arrows.add("--" if "circle" in tail + head else drawn)
    arrows.discard("->")
    return "--" if len(arrows) > 1 else next(iter(arrows), "->")


def _arrow_in(key: str, word: str) -> str:
    if key == "directed":
        return "--" if says_no(word) else "->"
    if key == "bidirected":
        return "->" if says_no(word) else "<->"
    # Under another heading, dashes may just fill an empty cell.
    if (sign := arrow_sign(word)) is not None and (word.strip("-") or key in KIND_KEYS):
        return sign
    if key in KIND_KEYS or (key in PRESENCE_KEYS and word not in YES):
        if arrow := next((arrow for arrow, kind in _KINDS.items() if kind.fullmatch(word)), None):
            return arrow
    elif word not in _DOUBTFUL and not (key in ("active", "enabled") and says_no(word)):
        return "->"
    raise InputError(
        f"can't tell what `{key}` = {quoted(word)} says about the edge. "
        f"Write `->`, `<-`, `<->` or `no edge`, or rename `{key}` if it is only a remark."
    )
