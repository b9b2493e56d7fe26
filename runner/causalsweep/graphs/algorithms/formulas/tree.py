"""The expression tree of a formula in probabilities, and how it is written as text."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple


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
