"""Matches words that are spelt differently: in a user's files, and in a model's reply."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from causalsweep.core.errors import InputError

# Zero-width marks that come along with pasted text, and the lone surrogates that JSON can spell.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff\ud800-\udfff]")
_FENCE = re.compile(r"\s*+```\w*+ *+\n")

_DECORATION = re.compile(r"""[\s_.*`$\\{}'"‘’“”-]+""")


def tidy(text: str) -> str:
    """`text` on one line, in NFC, with single spaces and no invisible marks."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def keyword(text: str) -> str:
    """A heading or key without its case and punctuation: `P-Value` and `p_value` are one."""
    return "".join(filter(str.isalnum, tidy(text).casefold()))


def name_finder(names: Iterable[str]) -> Callable[[str], str | None]:
    """Finds the name that a word is, or else the only one that it spells in another style."""
    exact = {tidy(name): name for name in names}
    styled: dict[str, str | None] = {}
    for name in exact.values():
        styled[_style_free(name)] = None if _style_free(name) in styled else name
    return lambda word: exact.get(tidy(word)) or styled.get(_style_free(word))


def _style_free(name: str) -> str:
    return re.sub(r"[._-]", " ", tidy(name).casefold())


def check_one_spelling(names: Iterable[str]) -> None:
    """Where names are not declared, a slip would split one in two. `X` and `x` may differ."""
    seen: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".,;")
        other = seen.setdefault(plain, name)
        if other != name and (len(plain) > 2 or len(other) != len(name)):
            raise InputError(
                f"{quoted(other)} and {quoted(name)} look like one name spelt in two ways. "
                "Spell them alike, or rename one."
            )


def unfenced(text: str) -> str:
    """`text` without a Markdown code fence around it. Its lines keep their numbers."""
    opening, body = _FENCE.match(text), text.rstrip()
    if opening is None or not body.endswith("\n```"):
        return text
    return "\n" * opening[0].count("\n") + body[opening.end() : -3]


def quoted(text: str) -> str:
    """`text` for a message: in quotes, inert and short."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - 10:,} more" if len(names) > 10 else ""
    return ", ".join(map(quoted, names[:10])) + more


class Names:
    """An exact name wins. Otherwise case, gaps, quotes and markup are ignored."""

    def __init__(self, nodes: Iterable[str]) -> None:
        self.position = {node: position for position, node in enumerate(nodes)}
        self._by_folded: dict[str, list[str]] = {}
        for node in self.position:
            self._by_folded.setdefault(folded(node), []).append(node)
        self._by_folded.pop("", None)

    def matches(self, written: str) -> list[str]:
        """Every node that could be meant."""
        for name in written, written.strip(" '\"`*"):
            if name in self.position:
                return [name]
        return self._by_folded.get(folded(written), [])

    def find(self, written: str) -> str | None:
        """The node that is meant, if only one can be."""
        found = self.matches(written)
        return found[0] if len(found) == 1 else None

    def in_order(self, written: Iterable[str]) -> list[str]:
        """Each name once: the nodes in the graph's order, then whatever is not a node."""
        if self.position.keys() >= (names := set(written)):
            return sorted(names, key=self.position.__getitem__)
        names = {self.find(name) or name for name in names}
        return sorted(names, key=lambda name: (self.position.get(name, len(self.position)), name))


def folded(name: str) -> str:
    return _DECORATION.sub("", unicodedata.normalize("NFKC", name).casefold())
