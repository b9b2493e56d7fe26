"""Matches the names that a model writes to a graph's nodes."""

import re
import unicodedata
from collections.abc import Iterable

_DECORATION = re.compile(r"""[\s_.*`$\\{}'"‘’“”-]+""")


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
        names = {self.find(name) or name for name in written}
        return sorted(names, key=lambda name: (self.position.get(name, len(self.position)), name))


def folded(name: str) -> str:
    return _DECORATION.sub("", unicodedata.normalize("NFKC", name).casefold())
