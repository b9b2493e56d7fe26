"""Which node, and which of its values, each term of a formula stands for."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from causalsweep.core.names import Names
from causalsweep.graphs.algorithms.formulas.tree import Term, Unreadable


class Symbol(NamedTuple):
    node: int
    label: str = ""
    """Tells the values of one node apart. It is empty for the value that bears the node's name."""


class UnknownName(ValueError):
    """A name that is no node of the graph."""


class Symbols:
    """The symbol of each term of one formula. `ends` are the nodes that `x` and `y` may name."""

    def __init__(self, names: Sequence[str], terms: Iterable[Term], **ends: int) -> None:
        self._names, self._ends = Names(names), ends
        self._paired: dict[str, set[int]] = {}
        ordered = sorted(terms, key=lambda term: (term.variable is None, str(term)))
        self.of: dict[Term, Symbol] = {}
        for term in ordered:  # those with a variable come first, and so define their values
            self.of[term] = self._symbol(term)
            if term.variable is not None:
                self._paired.setdefault(term.value, set()).add(self.of[term].node)

    def bound_by(self, index: Term, body: Iterable[Term]) -> Symbol:
        """The symbol that a sum runs over, given the terms under it."""
        if index.value.isdigit() and index.variable is not None:
            raise Unreadable("a sum runs over a range of numbers")
        alike = {self.of[term] for term in body if term[:2] == index[:2]}
        if len(alike) > 1:
            raise Unreadable(f"the index {index.value!r} stands for the values of two nodes")
        return alike.pop() if alike else self._symbol(index)

    def _symbol(self, term: Term) -> Symbol:
        node = self._node(term.value if term.variable is None else term.variable)
        named = self._matches(term.value) or [self._ends.get(term.value.lower(), -1)]
        is_own = node in named and not (term.variable and term.value.isdigit())
        return Symbol(node, term.marks if is_own else term.value + term.marks)

    def _matches(self, name: str) -> list[int]:
        return [self._names.position[node] for node in self._names.matches(name)]

    def _node(self, name: str) -> int:
        if len(found := self._matches(name)) > 1:
            raise Unreadable(f"{name!r} could be two nodes whose names differ only in spelling")
        if found:
            return found[0]
        if len(paired := self._paired.get(name, set())) > 1:
            raise Unreadable(f"{name!r} stands for the values of two nodes")
        if paired:
            return min(paired)
        if name.lower() in self._ends:
            return self._ends[name.lower()]
        raise UnknownName(name)
