"""The expression tree of a formula, how it is written, and what its terms stand for."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from causalsweep.core.spelling import Names


class Unreadable(ValueError):
    """Text that is no formula, might mean two things, or is past a limit."""


class Term(NamedTuple):
    """A value of a variable: `z'`, or `Z = z'`."""

    value: str
    marks: str = ""
    variable: str | None = None


Terms = frozenset[Term]


@dataclass(frozen=True)
class Formula:
    parts: tuple[tuple["Formula", int], ...]
    """Each with its power in a product, or its sign in an addition."""

    def __sub__(self, other: "Formula") -> "Addition":
        return Addition(((self, 1), (other, -1)))

    def __truediv__(self, other: "Formula") -> "Product":
        return times(self, other, powers=(1, -1))

    @cached_property
    def depth(self) -> int:
        return max((1 + part.depth for part, _ in self.parts), default=0)

    @cached_property
    def probabilities(self) -> list["Probability"]:
        inner = [one for part, power in self.parts for one in part.probabilities * abs(power)]
        return [self] if isinstance(self, Probability) else inner

    @cached_property
    def terms(self) -> Terms:
        return Terms().union(*(one.event | one.given for one in self.probabilities))

    @cached_property
    def free(self) -> Terms:
        """The terms that no sum runs over."""
        inner = Terms().union(*(part.free for part, _ in self.parts)) if self.parts else self.terms
        return inner - self.over if isinstance(self, Product) else inner


@dataclass(frozen=True)
class Number(Formula):
    value: Fraction


@dataclass(frozen=True)
class Probability(Formula):
    event: Terms
    given: Terms


@dataclass(frozen=True)
class Product(Formula):
    over: Terms = frozenset()
    """The indices, if the product is summed."""


class Addition(Formula):
    pass


def p(event: Terms, given: Terms = frozenset()) -> Probability:
    return Probability((), event, given)


def times(*factors: Formula, over: Terms = frozenset(), powers: Sequence[int] = ()) -> Product:
    """The product, summed `over` those indices. Equal factors above and below cancel."""
    total: Counter[Formula] = Counter()
    for factor, power in zip(factors, powers or [1] * len(factors), strict=True):
        is_flat = isinstance(factor, Product) and not factor.over
        for part, inner in factor.parts if is_flat else [(factor, 1)]:
            total[part] += power * inner
    return Product(tuple(part for part in total.items() if part[1]), over)


def written_name(name: str) -> str:
    """A node's name in a formula: in double quotes, unless it is one plain word."""
    is_plain = name.isascii() and name.isidentifier()
    return name if is_plain else json.dumps(name, ensure_ascii=False)


def written(formula: Formula, names: Sequence[str], taken: Terms = frozenset()) -> str:
    """The text, with terms in the order of `names`. An index that is free or `taken` is primed."""
    place = {name: node for node, name in enumerate(names)}

    def listed(terms: Iterable[Term], primes: Mapping[Term, int]) -> str:
        return ", ".join(
            f"{written_name(term.variable)}={term.value}"
            if term.variable
            else written_name(term.value) + "'" * primes[term]
            for term in sorted(terms, key=lambda term: place[term.variable or term.value])
        )

    def write(part: Formula, primes: Mapping[Term, int]) -> str:
        match part:
            case Number():
                return str(part.value)
            case Probability():
                given = f" | {listed(part.given, primes)}" if part.given else ""
                return f"P({listed(part.event, primes)}{given})"
            case Product():
                primes = {**primes, **{index: primes.get(index, -1) + 1 for index in part.over}}
                above, below = (
                    side([one for one, power in part.parts for _ in range(sign * power)], primes)
                    for sign in (1, -1)
                )
                body = f"[{above or 1}] / [{below}]" if below else above or "1"
                return f"sum_{{{listed(part.over, primes)}}} {body}" if part.over else body
        signed = (f"{'+' if sign > 0 else '-'} {side([one], primes)}" for one, sign in part.parts)
        return " ".join(signed).removeprefix("+ ") or "0"

    def side(factors: list[Formula], primes: Mapping[Term, int]) -> str:
        factors.sort(key=lambda factor: isinstance(factor, Product))
        forms = [
            "({})" if isinstance(f, Addition) else "[{}]" if f.parts else "{}" for f in factors
        ]
        # A sum runs to the end of its product, so the last one needs no brackets.
        forms[-1:] = (form.strip("[]") for form in forms[-1:])
        return " ".join(forms).format(*(write(factor, primes) for factor in factors))

    return write(formula, dict.fromkeys(formula.free | taken, 0))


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
