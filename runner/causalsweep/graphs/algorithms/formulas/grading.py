"""Reads a formula in text, LaTeX or Unicode, and grades it by its value."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from causalsweep.graphs.algorithms import formula_tree as tree
from causalsweep.graphs.algorithms.causal_model import Model
from causalsweep.graphs.algorithms.dag import Query
from causalsweep.graphs.algorithms.formula_tree import (
    Formula,
    Symbols,
    Term,
    Terms,
    UnknownName,
    Unreadable,
)
from causalsweep.graphs.algorithms.identification import Projection

Fault = Literal[
    "do_operator",
    "unknown_name",
    "latent_node",
    "two_values",
    "division_by_zero",
    "free_symbol",
    "wrong_value",
]

MAX_DEPTH = 50
QUOTED = r'"(?:[^"\\\n]|\\.)*+"'
DO = Term("do", "()")
"""Stands in a probability for an intervention."""

_GRAMMAR = rf"""
?start: addition
?addition: SIGN? product (SIGN product)*
?product: factor (OPERATOR? factor)* (OPERATOR? sum)? | sum
sum: "∑" indices OPERATOR? product
?factor: probability | number | fraction | group
?group: "(" addition ")" | "[" addition "]" | "{{" addition "}}"
fraction: "\\frac" group group
number: NUMBER
probability: _P terms ("|" terms)? (")" | "]")

indices: index ("," index)* | "{{" listed "}}" | "(" listed ")" | "{{" "{{" listed "}}" "}}"
listed: (ranging ","?)*
index: symbol
?ranging: term ("∈" _DOMAIN)?
terms: (term | action) ("," (term | action))*
action: _DO terms ")"
term: symbol ("=" symbol)?
symbol: (WORD | QUOTED) MARKS?

_P.2: /(Prob|Pr|P|p)\s*[(\[]/
_DO.2: /do\s*\(/i
_DOMAIN: /[^\W\d]\w*(\(\w+\))?/
WORD: /\w+?(?=Pr?\(|\b)/
QUOTED: /{QUOTED.replace("*+", "*")}/
MARKS: /['°~]+/
NUMBER: /[0-9]{{1,9}}(\.[0-9]{{1,9}})?(?![0-9])/
SIGN: "+" | "-"
OPERATOR: "*" | "/"
%ignore /\s+/
"""
_STYLES = (
    "text|textrm|textit|textbf|texttt|textsf|mathrm|mathit|mathbf|mathsf|mathtt|mathbb|mathcal"
    "|boldsymbol|bm|operatorname"
)
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\(?:begin|end)\{\w++\*?\}|\\\\|\\[,;:! ()\[\]]|[$&`~]|\*\*", " "),
        (r"\\(?:left|right|middle|[bB]igg?[lrm]?|(?:no)?limits)(?![a-zA-Z])\.?", ""),
        (r"\\(?:q?quad|displaystyle|textstyle|boxed|substack)(?![a-zA-Z])", " "),
        (r"\\(?:mid|vert)(?![a-zA-Z])|\\\||∣", "|"),
        (r"\\(?:cdot|times|ast)(?![a-zA-Z])|[·⋅×∗•]", "*"),
        (r"\\div(?![a-zA-Z])|[÷∕⁄]", "/"),
        (r"[−–]", "-"),
        (r"\\equiv(?![a-zA-Z])|≡|:=|\{=\}", "="),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\\in(?![a-zA-Z])", "∈"),
        (r"\\prime|[′’]", "'"),
        # After the commands, since the text would run into the name of one that stands before it.
        (r"\\([_*{}]|Pr(?![a-zA-Z]))", r"\1"),
        (rf"\\(?:{_STYLES})\s*+\{{\s*+([^{{}}]*+)\}}", r"\1"),
        (r"\^\s*+(?:\{\s*+('++|\*)\s*+\}|('++|\*))", lambda m: (m[1] or m[2]).replace("*", "°")),
        (r"(?<=\w)\*(?=\s*+[,|)}])", "°"),
        (r"\\(?:tilde|bar)\s*+(?:\{(\w++)\}|(\w++))", r"\1\2~"),
        (r"(?:\\sum|\\Sigma|[Σ∑])\s*+_?", "∑"),
        # A node may be called "sum", so the word is a sign only where a subscript follows it.
        (r"(?i:(?<!\w)sum(?:_(?=[{(]|\w++'*+(?:,\w++'*+)*+\s*+[^\s,|)}=])|\s*+(?=[{(])))", "∑"),
        (r"(?i:\bsum over ([\w', ]{1,80}?)(?: of\b|:|(?= P\()))", r"∑{\1}"),
        (r"(?<=[\w'°~])_\{\s*+(\w++)('*+)\s*+\}", r"_\1\2"),
        (r"(?<=\w)(['°~]++)(_\w++|\d++)", r"\2\1"),
    )
]
_SIGN = re.compile(rf"{QUOTED}|[=(\[{{)\]}}]")


class FormulaLimits(NamedTuple):
    length: int
    """In characters."""
    cost: int
    """In operations on table cells."""


REPLY_LIMITS = FormulaLimits(8000, 10_000_000)
"""Replies are graded between calls, so each may take only about a tenth of a second."""


@dataclass(frozen=True, slots=True)
class Grade:
    fault: Fault | None
    """None if the formula is right."""
    value: str
    """Equal for formulas of equal value. Those without a value are equal only if written alike."""
    name: str = ""
    """The name that is at fault, if one is."""


@lru_cache(maxsize=1024)
def grade(query: Query, text: str, limits: FormulaLimits = REPLY_LIMITS) -> Grade:
    """Raises `Unreadable`, before any arithmetic, if the text is no formula or past the limits."""
    from causalsweep.graphs.algorithms.formulas.evaluating import evaluate  # loads numpy

    names = query.dag.names
    formula, spelling = parse(text, names, limits), "".join(text.split())
    if DO in formula.terms:
        return Grade("do_operator", spelling)
    try:
        symbols = Symbols(names, formula.terms, x=query.x, y=query.y)
        for fault, node in _misused(formula, symbols, query.latent):
            return Grade(fault, spelling, names[node])
        value = evaluate(query, formula, symbols, limits.cost)
    except UnknownName as unknown:
        return Grade("unknown_name", spelling, str(unknown))
    except ZeroDivisionError:
        return Grade("division_by_zero", spelling)
    # A model whose latent nodes have few states could fit a formula that others don't.
    if value.is_effect and not Projection.of(query).hedge():
        return Grade(None, "effect")
    if value.depends_on:
        return Grade("free_symbol", value.digest, names[value.depends_on[0].node])
    return Grade("wrong_value", value.digest)


def formula_value(text: str, model: Model, latent: int) -> float:
    """The value of a formula such as `sum_{Z} P(Y=1 | X=1, Z) P(Z)`, in a binary model.

    Raises `ValueError` if it is no formula in the observed variables, or is past the limits.
    """
    from causalsweep.graphs.algorithms.formulas.evaluating import evaluate_on  # loads numpy

    formula = parse(text, model.dag.names, REPLY_LIMITS)
    symbols = Symbols(model.dag.names, formula.terms)
    if DO in formula.terms or any(_misused(formula, symbols, latent)):
        raise ValueError("not a formula in the observed distribution")
    return evaluate_on(model, formula, symbols, REPLY_LIMITS.cost)


def _misused(formula: Formula, symbols: Symbols, latent: int) -> Iterator[tuple[Fault, int]]:
    """The latent nodes, and then those that have two values within one probability."""
    yield from (("latent_node", node) for node, _ in symbols.of.values() if latent >> node & 1)
    for one in formula.probabilities:
        nodes = sorted(symbol.node for symbol in {symbols.of[term] for term in one.terms})
        yield from (("two_values", a) for a, b in pairwise(nodes) if a == b)


def parse(text: str, names: Iterable[str], limits: FormulaLimits) -> Formula:
    """The tree of the last member of a chain of equalities. Raises `Unreadable`."""
    from lark import UnexpectedInput

    if len(text) > limits.length:
        raise Unreadable(f"it is longer than {limits.length:,} characters")
    text = _last_member(plain(text, names))
    try:
        formula: Formula = _parser().parse(text)
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        rest = text[error.pos_in_stream :][:30]
        raise Unreadable("it ends too soon" if ended else f"it can't be read at {rest!r}") from None
    return formula


def plain(text: str, names: Iterable[str] = ()) -> str:
    """The text in the grammar's notation. Quoted names are kept, and odd `names` get quotes."""
    phrases = [name for name in names if any(map(str.isalpha, name)) and not name.isidentifier()]
    longest_first = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True)))
    protected = QUOTED + (rf"|(?<![^\W_])(?i:{longest_first})(?!\w)" if phrases else "")
    kept: list[str] = []

    def set_aside(name: re.Match[str]) -> str:
        kept.append(name[0] if name[0].startswith('"') else json.dumps(name[0], ensure_ascii=False))
        return "\0"

    text = re.sub(protected, set_aside, text.replace("\0", " "))
    text = unicodedata.normalize("NFKC", text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    restored = iter(kept)
    return re.sub("\0", lambda _: next(restored), text).strip(" \t\n.,;")


def _last_member(text: str) -> str:
    """What follows the last `=` of a chain of equalities, which may stand in brackets."""
    outer = len(text) - len(text.lstrip("{[( "))
    wrapping = depth = len(text[:outer].replace(" ", ""))
    start = unclosed = 0
    for sign in _SIGN.finditer(text, outer):
        depth += (sign[0] in "([{") - (sign[0] in ")]}")
        wrapping = min(wrapping, depth)
        if sign[0] == "=" and depth == wrapping:
            start, unclosed = sign.end(), depth
    member = text[start:]
    for _ in range(unclosed):
        member = re.sub(r"[)\]}]$", "", member.rstrip())
    return member.strip(" \t\n.,;")


@cache
def _parser() -> Any:
    from lark import Lark

    return Lark(_GRAMMAR, parser="lalr", transformer=_Builder(), maybe_placeholders=False)


def _node(kind: type[Formula], found: list[Any], minus: str, *over: Terms) -> Formula:
    """The formulas among `found`. One that follows `minus` has the power or the sign -1."""
    pairs = zip([None, *found], found, strict=False)
    parts = ((part, 1 - 2 * (sign == minus)) for sign, part in pairs if isinstance(part, Formula))
    formula = kind(tuple(parts), *over)
    if formula.depth > MAX_DEPTH:
        raise Unreadable(f"its sums, products and ratios are nested over {MAX_DEPTH} deep")
    return formula


class _Builder:
    """Lark calls the method of each rule with what the rule matched."""

    def addition(self, found: list[Any]) -> Formula:
        return _node(tree.Addition, found, "-")

    def product(self, found: list[Any]) -> Formula:
        return _node(tree.Product, found, "/")

    def sum(self, found: list[Any]) -> Formula:
        if found[1] == "/":
            raise Unreadable("a sum starts with a division")
        return _node(tree.Product, found, "/", found[0])

    def fraction(self, found: list[Formula]) -> Formula:
        return self.product([found[0], "/", found[1]])

    def number(self, found: list[str]) -> Formula:
        return tree.Number((), Fraction(found[0]))

    def probability(self, found: list[Terms]) -> Formula:
        return tree.p(*found)

    def indices(self, found: list[Any]) -> Terms:
        return Terms(found if isinstance(found[0], Term) else found[0])

    terms = listed = Terms

    def action(self, found: list[Any]) -> Term:
        return DO

    def term(self, found: list[Term]) -> Term:
        if len(found) == 1:
            return found[0]
        return Term(found[1].value, found[1].marks or found[0].marks, found[0].value)

    index = term

    def symbol(self, found: list[str]) -> Term:
        try:
            name = json.loads(found[0]) if found[0].startswith('"') else str(found[0])
        except ValueError:
            raise Unreadable(f"the name {found[0]:.30} has a stray backslash") from None
        return Term(name, "".join(found[1:]))
