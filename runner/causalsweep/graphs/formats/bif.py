"""The Bayesian Interchange Format, as bnlearn, pgmpy, pyAgrum and JavaBayes write it."""

import math
import re
from contextlib import suppress
from itertools import product

from causalsweep.core.errors import InputError
from causalsweep.core.files import check_limit
from causalsweep.core.spelling import listed, quoted, tidy
from causalsweep.graphs.formats.draft import MAX_PROBABILITIES, Draft, Scanner
from causalsweep.graphs.network import ProbabilityTable

Row = tuple[float, ...]

_MAX_PARENTS = 100
_STRING = r'"[^"\n]*+"'
_COMMENT = re.compile(rf"({_STRING})|(?<!:)//[^\n]*|/\*.*?(?:\*/|\Z)|^[#%][^\n]*", re.S | re.M)
_GAP = re.compile(rf'(?:[\s;]++|property\b(?![^;"={{]*+\{{)(?:{_STRING}|[^;"]++|")*+;)*+', re.I)
_BLOCK = re.compile(r"(network|variable|probability)\b", re.I)
_HEADING = re.compile(rf'((?:{_STRING}|[^{{}};"]++|")*+)\{{')
_TYPE = re.compile(
    r"type\s++discrete\s*+\[\s*+([1-9]\d{0,8})\s*+\]\s*+"
    rf'\{{((?:{_STRING}|[^{{}}"]++|")*+)\}}',
    re.I,
)
_ENTRY = re.compile(rf'(?=table|default|\()(?:{_STRING}|[^{{}};"]++|")++', re.I)
_BETWEEN_COMMAS = re.compile(rf"(?:{_STRING}|[^,])++")
_BETWEEN_SPACES = re.compile(rf"(?:{_STRING}|\S)++")
_FAMILY = re.compile(rf"\(((?:{_STRING}|[^|])*+)\|(.*)\)", re.S)


def parse(text: str) -> Draft:
    text = _COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)
    scanner, draft = Scanner(text, _GAP), Draft()
    with_block, probabilities = set[str](), 0
    with scanner.naming_the_line():
        while not scanner.at_end:
            kind = scanner.require(_BLOCK, "`network`, `variable` or `probability`")[0].lower()
            heading = scanner.require(_HEADING, "a name and `{`")[1].strip()
            if kind == "variable":
                name = draft.declare(_unquoted(heading))
                draft.add_node(name, {"states": list(_states(scanner))})
            elif kind == "probability":
                child, parents = _family(draft, heading)
                if child in with_block:
                    raise InputError(f"{quoted(child)} has two `probability` blocks. Keep one.")
                with_block.add(child)
                if not scanner.sees("}"):
                    probabilities = _table(scanner, draft, child, parents, probabilities)
            scanner.expect("}")
    if bare := [name for name in draft.nodes if name not in with_block]:
        raise InputError(
            f"there is no `probability` block, and so no list of parents, for {listed(bare)}. "
            "Check that the file is whole."
        )
    return draft


def _states(scanner: Scanner) -> tuple[str, ...]:
    size, text = scanner.require(_TYPE, "`type discrete [ 2 ] { yes, no };`").groups()
    states = _items(text, single=int(size) == 1)
    if len(states) != int(size):
        raise InputError(f"{size} states are announced and {len(states)} listed. Correct one.")
    if len(set(states)) < len(states):
        raise InputError("a state is listed twice. Give each state its own name.")
    return states


def _family(draft: Draft, heading: str) -> tuple[str, tuple[str, ...]]:
    if found := _FAMILY.fullmatch(heading):
        first, rest = [_unquoted(found[1])], found[2]
    else:  # no parents, or the older form without a bar
        first, rest = [], heading.removeprefix("(").removesuffix(")")
    names = [*first, *_items(rest, single=_unquoted(rest) in draft.nodes)]
    if not names or len(set(names[1:])) < len(names[1:]):
        raise InputError("write `probability ( child | parent, ... )`, with each parent once.")
    child, *parents = map(draft.declared, names)
    for parent in parents:
        draft.add_edge(parent, child)
    return child, tuple(parents)


def _table(scanner: Scanner, draft: Draft, child: str, parents: tuple[str, ...], read: int) -> int:
    """Adds the table, and gives the number of probabilities with those `read` before."""
    check_limit(len(parents), _MAX_PARENTS, "parents in one table")
    width = len(draft.nodes[child]["states"])
    axes = [dict.fromkeys(draft.nodes[parent]["states"]) for parent in parents]
    read += width * (height := math.prod(map(len, axes)))
    check_limit(read, MAX_PROBABILITIES, "probabilities")
    given: dict[tuple[str, ...], Row] = {}
    default = None
    while not scanner.sees("}"):
        entry = scanner.require(_ENTRY, "a row of probabilities or `}`")[0]
        if entry.startswith("("):
            condition, _, numbers = entry[1:].rpartition(")")
            states = _items(condition, single=len(axes) == 1)
            if len(states) != len(axes) or not all(map(dict.__contains__, axes, states)):
                known = "; ".join(map(listed, axes))
                raise InputError(f"the row {quoted(condition)} needs one each of {known}.")
            if states in given:
                raise InputError(f"the row for ({listed(states)}) is there twice. Keep one.")
            given[states] = _numbers(numbers, width)
        elif entry[0] in "dD":
            default = _numbers(entry[len("default") :], width)
        else:  # in a `table` the child's state varies slowest
            flat = _numbers(entry[len("table") :], width * height)
            given |= {states: flat[row::height] for row, states in enumerate(product(*axes))}
    rows = []
    for states in product(*axes):
        if (row := given.get(states, default)) is None:
            raise InputError(f"{quoted(child)} has no row for ({listed(states)}). Add it.")
        rows.append(row)
    draft.tables[child] = ProbabilityTable(parents, tuple(rows))
    return read


def _numbers(text: str, wanted: int) -> Row:
    with suppress(ValueError):
        if len(numbers := tuple(map(float, text.replace(",", " ").split()))) == wanted:
            return numbers
    raise InputError(
        f"expected {wanted} probabilities, but found {quoted(tidy(text))}. "
        "Give one per state, with decimal points, like `0.2, 0.8;`."
    )


def _items(text: str, *, single: bool) -> tuple[str, ...]:
    """A list's items. Commas part them or, in a list without commas, spaces do."""
    if single:
        return (_unquoted(text),)
    items = _BETWEEN_COMMAS.findall(text)
    if len(items) == 1:
        items = _BETWEEN_SPACES.findall(items[0])
    return tuple(filter(None, map(_unquoted, items)))


def _unquoted(text: str) -> str:
    text = tidy(text)
    return text[1:-1].strip() if text.startswith('"') and text.endswith('"') else text
