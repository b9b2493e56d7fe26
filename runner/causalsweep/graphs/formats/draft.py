"""What the readers of all formats share: a scanner, and the graph while it is being read."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import Any

from causalsweep.core.errors import InputError, did_you_mean, located
from causalsweep.core.files import check_limit
from causalsweep.core.spelling import listed, quoted, tidy
from causalsweep.core.text import printable
from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.graphs.fields import (
    NO_EDGE,
    Fields,
    as_list,
    as_text,
    is_latent,
    is_on,
    mark_of,
    setting_of,
    variable_of,
)
from causalsweep.graphs.network import Metadata, Network, ProbabilityTable, Variable

# All are far above the largest benchmark networks.
MAX_NODES = 10_000
MAX_EDGES = 250_000
MAX_PROBABILITIES = 5_000_000
MAX_PROBLEMS = 30  # listed for one file


_MAX_NAME_LENGTH = 200
_ROUNDING = 0.021  # how far from 1 a row of probabilities written with two digits may plausibly sum
_OBSERVED_KEYS = ("observed", "observednodes", "observedvariables", "measured")
_SERIAL = re.compile(r"(?:n|node)?\d+")


@dataclass
class Draft:
    fields: Fields = field(default_factory=dict)
    """The attributes of the whole graph."""
    nodes: dict[str, Fields] = field(default_factory=dict)
    """Each node's attributes, by its id. A mark is an attribute too."""
    links: list[tuple[str, str, str]] = field(default_factory=list)
    """Two ids and their arrow: `->`, `<->` or `NO_EDGE`."""
    tables: dict[str, ProbabilityTable] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    """The name of each node whose id is not its name."""
    describes: bool = False
    """Whether a label is words for a prompt even where it repeats the name, as a drawing's does."""

    def add_node(self, name: str, fields: Mapping[str, Any] = {}) -> str:
        """Add the node unless it is there, give it `fields`, and return its id as it is kept."""
        if name not in self.nodes and (name := _checked(name)) not in self.nodes:
            check_limit(len(self.nodes) + 1, MAX_NODES, "nodes")
            self.nodes[name] = {}
        self.nodes[name].update(fields)
        return name

    def declare(self, name: str, fields: Mapping[str, Any] = {}) -> str:
        """Add a node in a format that lists each node once."""
        if tidy(name) in self.nodes:
            raise InputError(f"two nodes are named {quoted(name)}. Rename or remove one.")
        return self.add_node(name, fields)

    def declared(self, name: str) -> str:
        """The id of a node that must be there already."""
        if (name := tidy(name)) not in self.nodes:
            hint = did_you_mean(name, self.nodes)
            raise InputError(f"{quoted(name)} is not among the nodes. {hint}")
        return name

    def add_edge(self, source: str, target: str, arrow: str = "->") -> None:
        source, target = self.add_node(source), self.add_node(target)
        if arrow not in ("->", "<-", "<->", NO_EDGE):
            raise undirected(
                f"the edge between {quoted(source)} and {quoted(target)}",
                "Write -> for a cause, or <-> for a hidden common cause.",
            )
        self.links.append((target, source, "->") if arrow == "<-" else (source, target, arrow))
        check_limit(len(self.links), MAX_EDGES, "edges")

    def add_edges(self, sources: list[str], targets: list[str], arrow: str) -> None:
        check_limit(len(self.links) + len(sources) * len(targets), MAX_EDGES, "edges")
        for source in sources:
            for target in targets:
                self.add_edge(source, target, arrow)

    def name_nodes_by(self, *keys: str) -> "Draft":
        """Name the nodes by the first of these attributes that tells them all apart."""
        for key in keys:
            names = {n: as_text(self.nodes[n].get(key), f"`{key}`") or n for n in self.nodes}
            if list(names) != list(names.values()) and len({*names.values()}) == len(names):
                self.names = {node: _checked(name) for node, name in names.items()}
                break
        return self

    def name_serial_nodes(self) -> "Draft":
        """Ids such as 0, n1 and node2 say nothing, so names or labels take their place."""
        is_serial = all(map(_SERIAL.fullmatch, self.nodes))
        return self.name_nodes_by("name", "label") if is_serial else self

    def finish(self, title: str) -> Network:
        if not self.nodes:
            raise InputError("the graph has no nodes. Check that it is the right file.")
        self._mark_listed_nodes()
        nodes = {self.names.get(node, node): fields for node, fields in self.nodes.items()}
        edges = self._edges(nodes)
        latent = [name for name, fields in nodes.items() if is_latent(fields, name)]
        treatment, outcome = (_marked(nodes, mark, latent) for mark in ("treatment", "outcome"))
        if treatment and treatment == outcome:
            raise InputError(f"{quoted(treatment)} is both treatment and outcome. Remove one mark.")
        words = {}
        for name, fields in nodes.items():
            with located(f"node {quoted(name)}"):
                words[name] = variable_of(fields)
            if words[name].label == name and not self.describes:
                words[name] = replace(words[name], label="")
        problems = [*_cycle_problems(nodes, edges), *_table_problems(self.tables, words)]
        if problems:
            raise InputError(*problems[:MAX_PROBLEMS])
        described = {name: variable for name, variable in words.items() if variable != Variable()}
        return Network(
            name=title,
            nodes=tuple(nodes),
            edges=edges,
            metadata=Metadata(described, *setting_of(self.fields)),
            tables={name: _normalised(table) for name, table in self.tables.items()},
            treatment=treatment,
            outcome=outcome,
            latent=tuple(latent),
        )

    def _mark_listed_nodes(self) -> None:
        """Follows the graph's attributes that list nodes, such as `latents` and `observed`."""
        for key, value in self.fields.items():
            with located(f"`{key}`"):
                if mark := mark_of(key):
                    for node in self._listed(value):
                        self.nodes[node][mark] = True
                elif key in _OBSERVED_KEYS and isinstance(value, list | str):
                    for node in self.nodes.keys() - self._listed(value):
                        self.nodes[node]["latent"] = True

    def _listed(self, value: Any) -> list[str]:
        """The nodes in a list, or in text such as "a, b" where the format has no lists."""
        ids = {name: node for node, name in self.names.items()}
        if isinstance(value, str) and ids.get(value, value) not in self.nodes:
            value = re.split("[,;]", value)
        names = (as_text(item, "each name") for item in as_list(value) if item is not False)
        return [self.declared(ids.get(name, name)) for name in names if name]

    def _edges(self, nodes: dict[str, Fields]) -> tuple[Edge, ...]:
        """The edges by name. Each `<->` adds a latent parent of both its ends to `nodes`."""
        links = [(self.names.get(a, a), self.names.get(b, b), arrow) for a, b, arrow in self.links]
        edges = dict.fromkeys((a, b) for a, b, arrow in links if arrow == "->")
        confounded = dict.fromkeys((min(a, b), max(a, b)) for a, b, to in links if to == "<->")
        check_limit(len(nodes) + len(confounded), MAX_NODES, "nodes")
        taken = {name.casefold() for name in nodes}
        free = (f"U{number}" for number in count(1) if f"u{number}" not in taken)
        for (one, other), name in zip(confounded, free, strict=False):
            nodes[name] = {"latent": True}
            edges |= dict.fromkeys([(one, one)] if one == other else [(name, one), (name, other)])
        return tuple(edges)


def undirected(what: str, remedy: str) -> InputError:
    return InputError(f"{what} is undirected, but a causal graph needs directions. {remedy}")


def _checked(name: str) -> str:
    if not (name := tidy(name)):
        raise InputError("a node has no name. Name it.")
    check_limit(len(name), _MAX_NAME_LENGTH, "characters in a name")
    if printable(name) != name:
        raise InputError(f"the name {quoted(name)} holds a control character. Remove it.")
    return name


def _marked(nodes: dict[str, Fields], mark: str, latent: list[str]) -> str | None:
    """The one node that is the treatment, or the outcome."""
    names = [
        name
        for name, fields in nodes.items()
        if any(mark_of(key) == mark and is_on(value) for key, value in fields.items())
    ]
    if len(names) > 1:
        raise InputError(f"{listed(names)} are each marked as the {mark}. Mark one node only.")
    if names and names[0] in latent:
        raise InputError(f"{listed(names)} is both {mark} and latent. Remove one mark.")
    return next(iter(names), None)


def _cycle_problems(nodes: Iterable[str], edges: Iterable[Edge]) -> Iterator[str]:
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(nodes, ()))
    for source, target in edges:
        if source == target:
            yield f"{quoted(source)} has an edge to itself. Remove it."
        else:
            sorter.add(target, source)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1]
        if len(cycle) > 100:
            cycle = [*cycle[:50], f"({len(cycle) - 100:,} more)", *cycle[-50:]]
        yield f"the graph has a cycle: {' -> '.join(cycle)}. Remove or reverse one of these edges."


def _table_problems(
    tables: dict[str, ProbabilityTable], words: dict[str, Variable]
) -> Iterator[str]:
    if tables and (bare := [name for name in words if name not in tables]):
        yield f"there is no probability table for {listed(bare)}. Give all tables, or none."
    for name, table in tables.items():
        its, states = f"the probability table of {quoted(name)}", words[name].states
        height = math.prod(len(words[parent].states) for parent in table.parents)
        if not states or len(set(states)) < len(states):
            yield f"{its} needs the variable's states, each named once. List them."
        elif len(table.rows) != height or any(len(row) != len(states) for row in table.rows):
            yield f"{its} has the wrong shape. Give {height} rows of {len(states)} probabilities."
        else:
            for at, row in enumerate(table.rows, 1):
                if not (min(row) >= 0 and abs(sum(row) - 1) <= _ROUNDING):
                    shown = ", ".join(f"{p:g}" for p in row[:10])
                    yield f"{its} has {shown} in row {at}. Give numbers from 0 to 1 that sum to 1."
                    break


def _normalised(table: ProbabilityTable) -> ProbabilityTable:
    """Rows that were rounded visibly are scaled to sum to 1. The others stay as written."""
    rows = (
        row if abs((total := math.fsum(row)) - 1) < 1e-6 else tuple(p / total for p in row)
        for row in table.rows
    )
    return ProbabilityTable(table.parents, tuple(rows))


class Scanner:
    def __init__(self, text: str, gap: re.Pattern[str], start: int = 0) -> None:
        """`gap` matches what may lie between two tokens, which may be nothing."""
        self._text, self._gap = text, gap
        self.position = start
        self._move_to(start)

    @property
    def starts_a_line(self) -> bool:
        """Whether a line ends between the latest token and the next."""
        return self._text.find("\n", self._gap_start, self.position) >= 0

    @property
    def at_end(self) -> bool:
        return self.position == len(self._text)

    def sees(self, literal: str) -> bool:
        return self._text.startswith(literal, self.position)

    def accept(self, literal: str) -> bool:
        if seen := self.sees(literal):
            self._move_to(self.position + len(literal))
        return seen

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self.position):
            self._move_to(found.end())
        return found

    def expect(self, literal: str) -> None:
        if not self.accept(literal):
            raise self.unexpected(f"`{literal}`")

    def require(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if (found := self.take(pattern)) is None:
            raise self.unexpected(what)
        return found

    def unexpected(self, wanted: str) -> InputError:
        if self.at_end:
            return InputError(f"expected {wanted}, but the file ends. Check that it is whole.")
        self._last = self.position
        rest = self._text[self.position : self.position + 40].partition("\n")[0]
        return InputError(f"expected {wanted}, but found {quoted(rest)}. Correct the line.")

    @contextmanager
    def naming_the_line(self) -> Iterator[None]:
        """Put the line of the latest token before any problem raised inside."""
        try:
            yield
        except InputError:
            line = self._text.count("\n", 0, self._last) + 1
            with located(f"line {line}"):
                raise

    def _move_to(self, position: int) -> None:
        self._last, self._gap_start = self.position, position
        gap = self._gap.match(self._text, position)
        self.position = gap.end() if gap else position
