"""What a file's named values say: a node's words and marks, and an edge's arrow."""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from causalsweep.core.errors import InputError
from causalsweep.core.files import check_limit
from causalsweep.core.spelling import keyword, quoted, tidy
from causalsweep.graphs.network import Variable

Fields = dict[str, Any]

MAX_NESTING = 50

_LATENT = "latent|unobserved|unobservable|unmeasured|hidden"
_MARK = re.compile(
    rf"(?:is)?(?:(?P<treatment>treatment|exposure)|(?P<outcome>outcome)|(?P<latent>{_LATENT}))"
    r"(?:node|variable|var|name|confounder|cause|commoncause|factor)?s?"
)
_LATENT_NAME = re.compile(
    rf"^un(?:observed|measured)\b|^(?:{_LATENT}).?confounders?$|[(\[](?:{_LATENT})[)\]]", re.I
)
_OFF = {"false", "f", "no", "n", "0", "0.0", "none", "na", "nan", "", "[]"}
_OBSERVED_FLAGS = {"observed", "isobserved", "observable", "measured", "ismeasured"}
_KIND_KEYS = {"type", "nodetype", "kind", "status", "role", "class", "group", "category", "label"}
_NESTED_KEYS = {"data", "metadata", "attributes", "attrs", "properties"}

NO_EDGE = ""
"""The arrow of a pair that a file lists in order to deny its edge."""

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


def check_nesting(depth: int) -> None:
    check_limit(depth, MAX_NESTING, "levels of nesting")


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats, strict=False)
    except RecursionError:
        check_nesting(MAX_NESTING + 1)
        raise
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). JSON needs "
            "straight double quotes, and allows no comments and no comma before a closing bracket."
        ) from None
    except InputError:
        raise
    except ValueError:
        raise InputError("a number has thousands of digits. Shorten it.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Fields:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the key {quoted(key)} is in one object twice. Merge the two entries.")
    return entries


def as_fields(value: Any, what: str) -> Fields:
    """An object's entries that are not null, under their keys as `keyword` spells them."""
    if not isinstance(value, dict):
        raise InputError(f"{what} should be an object, in {{...}}.")
    return {keyword(str(key)): item for key, item in value.items() if item is not None}


def first_of(fields: Fields, *keys: str) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def as_list(value: Any) -> list[Any]:
    """A lone value stands for a list of one, as R's jsonlite writes it."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def as_text(value: Any, what: str) -> str:
    """Text, or a number as text. jsonlite wraps each in a list of one unless told otherwise."""
    match value:
        case None:
            return ""
        case str(text) | [str(text)]:
            return tidy(text)
        case float() if math.isnan(value):  # an empty cell of a pandas frame
            return ""
        case float() if value.is_integer():
            return str(int(value))
        case int() | float():
            return json.dumps(value)
    raise InputError(f"{what} should be text, in double quotes.")


def setting_of(fields: Fields) -> tuple[str, str]:
    """The domain and the context of a whole graph."""
    return (
        as_text(first_of(fields, "field", "domain"), "`field`"),
        as_text(fields.get("context"), "`context`"),
    )


def variable_of(fields: Fields) -> Variable:
    return Variable(
        label=as_text(fields.get("label"), "`label`"),
        role=as_text(fields.get("role"), "`role`"),
        states=_states(first_of(fields, "states", "levels")),
        description=as_text(fields.get("description"), "`description`"),
    )


def _states(value: Any) -> tuple[str, ...]:
    if isinstance(value, dict):  # codes with their meanings: {"0": "no", "1": "yes"}
        value = [f"{code} ({as_text(meaning, 'a state')})" for code, meaning in value.items()]
    elif isinstance(value, str):  # formats without lists give "yes, no"
        value = re.split("[,;|]", value)
    return tuple(filter(None, (as_text(state, "each state") for state in as_list(value))))


def mark_of(phrase: str) -> str | None:
    """The mark that a key such as `latents`, `hidden_nodes` or `is_exposure` stands for."""
    found = _MARK.fullmatch(keyword(phrase))
    return found.lastgroup if found else None


def is_on(flag: Any) -> bool:
    return str(flag).strip().lower() not in _OFF


def flattened(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes as `keyword` spells them, with those that stand under `data` or the like."""
    fields = {keyword(str(key)): value for key, value in attributes.items() if value is not None}
    for key in sorted(fields.keys() & _NESTED_KEYS):
        if isinstance(inner := fields[key], dict):
            fields = {keyword(str(key)): value for key, value in inner.items()} | fields
    return fields


def is_latent(attributes: Mapping[Any, Any], name: str = "") -> bool:
    """Whether a node is not observed. A flag overrules a name like "Unobserved Confounders"."""
    fields = flattened(attributes)
    flags = [is_on(value) for key, value in fields.items() if mark_of(key) == "latent"]
    if flags := flags + [not is_on(fields[key]) for key in fields.keys() & _OBSERVED_FLAGS]:
        return any(flags)
    return any(map(_LATENT_NAME.search, (name, str(fields.get("label"))))) or any(
        mark_of(str(fields[key])) == "latent" for key in fields.keys() & _KIND_KEYS
    )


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
