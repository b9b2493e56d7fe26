"""Strict parsers of unwrapped answers. Text that is none, or is in doubt, raises `ValueError`."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fractions import Fraction
from itertools import pairwise

import orjson

from causalsweep.core.spelling import Names
from causalsweep.task_api.reading import REMARK, InDoubt, casts_doubt, unwrap

YES_NO = {"yes": "yes", "no": "no", "true": "yes", "false": "no"}
ARROW = re.compile(r"-{1,3}>|=>|[→⟶⇒➔➜]")

_QUOTES = " *`\"'“”‘’"
_DECIMAL = r"(?:[1-9]\d{0,2}(?:,\d{3})++|\d++|(?=\.\d))(?:\.\d++)?(?:e[-+]?\d{1,3})?"
_NUMBER = re.compile(
    rf"(?:(?:about|approximately|roughly|~) ?)?(?!--)(?P<sign>[-+]?) ?[$€£]?(?P<top>-?{_DECIMAL})"
    rf"(?: ?/ ?(?P<bottom>{_DECIMAL}))? ?(?P<percent>%|per ?cent(?:age points?)?|pp)?"
)
_PLAIN_DECIMAL = re.compile(r"-?[0-9]{1,7}(?:\.[0-9]{1,8})?")
_QUOTED = (
    r"""(?:"(?:[^"\\\n]|\\.){0,300}+"|'[^\n]{0,300}?'|[‘“][^\n]{0,300}?[’”])(?= *+(?:[,;\n]|$))"""
)
_WORD = re.compile(r"\w++")
_PLAIN_LIST = re.compile(r"""\[(?:(['"]?)\w++\1(?:, ?\1\w++\1)*+)?\]""")
_EMPTY_SETS = ("", "none", "∅", "ø", "empty", "empty set", "the empty set", "set()")


def plain(answer: str) -> str:
    """Without markup, letter case, extra spaces or quotes. Texts are compared in this form."""
    words = " ".join(unicodedata.normalize("NFC", unwrap(answer)).casefold().split())
    return words.lstrip(_QUOTES).rstrip(f"{_QUOTES}.") or words


def text(answer: str, *, like: str = "") -> str:
    """A word or a phrase. It may hold a sentence or a remark only if the text it is `like` does."""
    for pattern in REMARK, re.compile(r"\b(?:is|are|or)\b"):
        if pattern.search(answer) and not pattern.search(like.lower()):
            raise ValueError(answer)
    return plain(answer)


def yes_no(answer: str) -> str:
    """Either "yes" or "no", which may go on as in "No, it does not"."""
    word, *rest = re.split(r"[,.:;!] ", plain(answer), maxsplit=1)
    if word not in YES_NO:
        raise ValueError(answer)
    if rest and (casts_doubt(rest[0]) or re.search(r"\b(?:yes|no)(?:[,.;!]|$)", rest[0])):
        raise InDoubt(answer)
    return YES_NO[word]


def choice(options: Mapping[str, str], answer: str) -> str:
    """The label of the option that is named by its label, its own words, or both."""
    said = plain(answer).removeprefix("option ")
    by_label = _named({label: label for label in options}, said)
    if len(found := by_label or _named(options, said)) == 1:
        return found[0]
    both = re.fullmatch(r"\(?(\w++)(?:[).:] | [-–—] | (?=\())(.+)", said)
    if not both:
        raise ValueError(answer)
    (label,), words = _named({label: label for label in options}, both[1]), both[2]
    if label in (named := _named(options, words)):
        return label
    if named or casts_doubt(words) or re.search(r"(?:^|[ (])\w(?:\)|$)", words.replace(" a ", " ")):
        raise InDoubt(answer)
    return label


def _named(options: Mapping[str, str], said: str) -> list[str]:
    spellings = said, said.strip("()[]")
    return [label for label, words in options.items() if words and plain(words) in spellings]


def number(answer: str, *, percent: bool = True) -> float:
    """A decimal or a fraction, or the end of a chain such as `P(Y) = 3/8 = 0.375`.

    `percent` says whether 25% is sure to mean 0.25. A whole number comes back as an exact `int`,
    and may have up to 18 digits. A unit is no part of a number, since it may be a scale.
    """
    if _PLAIN_DECIMAL.fullmatch(answer):  # the usual case, quickly
        return int(read) if (read := float(answer)).is_integer() else read
    said = re.sub("[−–‐‑]", "-", plain(answer[:501])).rstrip("…")
    *before, last = re.split("[=≈]", said)
    lead = re.sub(r"\([^()]*+\)|\[[^\[\]]*+\]", "", "=".join(before))
    if len(answer) > 500 or casts_doubt(lead) or re.search(r"[,;<>!≤≥]|\b(?:and|not)\b", lead):
        raise ValueError(answer)
    value = _exact(last, percent)
    previous = value
    with suppress(ValueError, IndexError):
        previous = _exact(before[-1], percent)
    if 100 * abs(previous - value) > max(abs(value), Fraction(1)):  # More than rounding explains.
        raise InDoubt(answer)
    if value.denominator > 1 or "e" in last:
        return float(value)
    if abs(value) >= 10**18:
        raise ValueError(answer)
    return int(value)


def _exact(written: str, percent: bool) -> Fraction:
    written = re.sub(r"^([-+]?)\\[dt]?frac ?\{(.*)\} ?\{(.*)\}", r"\1\2/\3", written.strip())
    found = _NUMBER.fullmatch(re.sub(r"^([-+]?0),(?=\d)", r"\1.", written))
    if not found or (found["percent"] and not percent):
        raise ValueError(written)
    top, bottom = (Fraction((found[part] or "1").replace(",", "")) for part in ("top", "bottom"))
    if not bottom or abs(top / bottom) > 1e300:
        raise ValueError(written)
    return top / bottom / (100 if found["percent"] else 1) * (-1 if found["sign"] == "-" else 1)


def members(answer: str) -> list[str]:
    """A set of texts, sorted and in their `plain` form."""
    return sorted(set(map(plain, _items(answer))))


def nodes(names: Names, answer: str) -> list[str]:
    """A set of nodes, in the graph's order. An invented name is kept, since it is a mistake."""
    words = _WORD.findall(answer) if _PLAIN_LIST.fullmatch(answer) else None
    if words is not None and names.position.keys() >= set(words):  # the usual case, quickly
        return names.in_order(words)
    items = _items(answer, names.position)
    is_bracketed = answer.rstrip().endswith(("]", "}"))
    if items and not is_bracketed and not any(map(names.find, items)):
        raise ValueError(answer)
    return names.in_order(_node(names, item) for item in items)


def edges(names: Names, answer: str) -> list[tuple[str, str]]:
    """Arrows such as `X0 -> X1, X2 -> X3`, sorted, or `none`. A path gives each of its edges."""
    found: set[tuple[str, str]] = set()
    for item in _items(answer, names.position) if plain(answer) != "no edges" else ():
        if len(path := ARROW.split(item)) < 2:
            raise InDoubt(answer)
        found.update(pairwise(_node(names, name.strip(_QUOTES)) for name in path))
    return sorted(found)


def _node(names: Names, written: str) -> str:
    """A node, or one word that is not a node. A phrase may hide more members."""
    if node := names.find(written):
        return node
    if not re.fullmatch(r"\w{1,60}", written) or plain(written) in _EMPTY_SETS:
        raise InDoubt(written)
    return written


def _items(answer: str, names: Iterable[str] = ()) -> list[str]:
    """The items of one flat list. Those that are quoted, or among `names`, may hold any sign."""
    with suppress(orjson.JSONDecodeError):
        if isinstance(listed := orjson.loads(answer), list):
            if any(isinstance(item, list | dict) for item in listed):
                raise InDoubt(answer)
            return list(map(str, listed))
    inner = re.sub(r"^\w{1,20} ?= ?(?=[\[{∅])", "", answer.strip())
    if is_bracketed := inner[:1] + inner[-1:] in ("[]", "{}", "()"):
        inner = inner[1:-1].strip()
    if plain(inner) in _EMPTY_SETS and inner.strip(_QUOTES) not in names:
        return []
    phrases = sorted((name for name in names if not name.isidentifier()), key=len, reverse=True)
    known = "|".join(map(re.escape, phrases)) or "(?!)"
    item = rf"(?:and )?(?:({_QUOTED})|((?:(?i:{known})|_\{{\w++\}}|(?! and )[^,;\n])++))"
    items = []
    for quoted, bare in re.findall(rf"[ \t]*+{item}", inner):
        unknown = re.sub(rf"(?i:{known})|_\{{\w++\}}", "", bare)
        if re.search(r"[\[\]{}?]|\b(?:or|not|maybe)\b", unknown) or REMARK.search(unknown):
            # A list with no brackets may go on within a remark that has none either.
            is_closed = inner.startswith(("[", "{", "∅", "none", "None")) or inner.endswith(")")
            raise ValueError(answer) if is_closed and not is_bracketed else InDoubt(answer)
        items.append(quoted[1:-1] if quoted else bare.strip())
    return items
