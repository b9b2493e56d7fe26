"""DOT and dagitty, which share a grammar: nodes, chains of edges, groups and `[attributes]`."""

import html
import json
import re
from dataclasses import dataclass, field
from itertools import pairwise

from causalsweep.core.errors import InputError
from causalsweep.core.files import check_limit
from causalsweep.core.spelling import keyword, quoted, tidy
from causalsweep.graphs.fields import (
    NO_EDGE,
    arrow_by_heads,
    check_nesting,
    denies,
    is_latent,
    mark_of,
)
from causalsweep.graphs.formats.draft import Draft, Scanner, undirected
from causalsweep.graphs.network import Network

Attributes = dict[str, str]

_MAX_ATTRIBUTES = 200
_GAP = re.compile(r"(?:\s++|(?://|#)[^\n]*+|/\*.*?\*/)*+", re.S)
_KIND = re.compile(
    r"(?:strict\s++)?(dag|pdag|mag|pag|digraph|graph)\b"
    rf'{_GAP.pattern}(?:"[^"]*+"|[\w.]*+){_GAP.pattern}(?=\{{)',
    re.I | re.S,
)
# As in Graphviz, a bare name may hold any non-ASCII sign. We leave out the dashes, quotes and
# arrows of word processors, so that `a → b` is not read as three nodes.
_LETTER = r"(?:[\w.]|[^\x00-\x7f\s\u2010-\u2027\u2190-\u21ff\u2212\u2794-\u27ff])"
_BARE = re.compile(rf"(?:-(?=\.?\d))?{_LETTER}++(?:(?<=\d[eE])[-+]\d++)?")
_STRING = re.compile(r""""((?:[^"\\]++|\\.)*+)"|'([^'\n]*+)'|[“„]([^“”\n]*+)[“”]""", re.S)
_MARKUP = re.compile(r"<(?!-)((?:[^<>]++|<[^<>]*+>)*+)>")
_ESCAPED = {'"': '"', "\\": "\\", "\n": "", "n": " ", "l": " ", "r": " ", "N": ""}
_ARROW = re.compile(r"<->|<-@|@->|@-@|@--|--@|->|<-|--")
_SEPARATOR = re.compile("[;,]")
_SUBGRAPH = re.compile(rf"subgraph(?!{_LETTER})", re.I)
_DEFAULTS = re.compile(r"(graph|node|edge)\s*+(?=\[)", re.I)
_SHORT_MARKS = {"e": "exposure", "o": "outcome", "l": "latent", "u": "latent"}
_SHORT_MARKS |= {"source": "exposure", "target": "outcome"}


def parse_dot(text: str) -> Draft:
    return _Reader(Scanner(text, _GAP), is_dot=True).read().name_serial_nodes()


def parse_dagitty(text: str) -> Draft:
    if not Scanner(text, _GAP).take(_KIND):
        text = f"dag {{{text}\n}}"
    return _Reader(Scanner(text, _GAP), is_dot=False).read()


@dataclass
class _Scope:
    """What holds between one pair of braces."""

    depth: int
    defaults: dict[str, Attributes]
    members: dict[str, None] = field(default_factory=dict)


@dataclass
class _Reader:
    scanner: Scanner
    is_dot: bool
    """DOT adds ports, subgraphs, default attributes and `a, b -> c`."""
    draft: Draft = field(default_factory=Draft)

    def read(self) -> Draft:
        scope = _Scope(1, {"graph": {}, "node": {}, "edge": {}})
        with self.scanner.naming_the_line():
            kind = self.scanner.require(_KIND, "`digraph {`")[1].lower()
            if kind == "graph" and self.is_dot:
                raise undirected("`graph`", "Write `digraph`, with edges like a -> b.")
            if kind in ("mag", "pag"):
                raise InputError(f"the edges of a `{kind}` are not direct causes. Give a `dag`.")
            self._block(scope)
            self.scanner.accept(";")
            if not self.scanner.at_end:
                raise self.scanner.unexpected("the end of the file after the graph's last `}`")
        self.draft.fields = scope.defaults["graph"]
        return self.draft

    def _block(self, scope: _Scope) -> None:
        check_nesting(scope.depth)
        self.scanner.expect("{")
        while not self.scanner.accept("}"):
            if self.is_dot and (found := self.scanner.take(_DEFAULTS)):
                kind = found[1].lower()
                scope.defaults[kind] = self._attributes(scope.defaults[kind])
            elif not self.scanner.take(_SEPARATOR):
                self._statement(scope)

    def _statement(self, scope: _Scope) -> None:
        groups, arrows = [self._end(scope)], []
        while arrow := self.scanner.take(_ARROW):
            arrows.append(arrow[0])
            groups.append(self._end(scope))
        attributes = self._attributes(scope.defaults["edge"] if arrows else {})
        for (sources, targets), sign in zip(pairwise(groups), arrows, strict=True):
            sign = _drawn(sign, attributes) if self.is_dot else sign
            self.draft.add_edges(sources, targets, sign)
        if not self.is_dot:
            attributes = {_SHORT_MARKS.get(key, key): value for key, value in attributes.items()}
        for node in () if arrows else groups[0]:
            self.draft.add_node(node, attributes)

    def _end(self, scope: _Scope) -> list[str]:
        """The nodes at one end of an edge. A `key = value` is noted, and has none."""
        if self.is_dot and self.scanner.take(_SUBGRAPH) and not self.scanner.sees("{"):
            self._name()
        if self.scanner.sees("{"):
            self._block(inner := _Scope(scope.depth + 1, scope.defaults | {"graph": {}}))
            if mark_of(inner.defaults["graph"].get("label", "")) == "latent":
                nodes = self.draft.nodes
                for name in (name for name in inner.members if not is_latent(nodes[name], name)):
                    raise InputError(f"a label marks no node. Give {quoted(name)} `[latent=true]`.")
            scope.members |= inner.members
            return list(inner.members)
        name = self._name()
        if self.scanner.accept("="):
            scope.defaults["graph"][keyword(name)] = self._name()
            return []
        names = [self._node(name, scope)]
        while self.is_dot and self.scanner.accept(","):
            names.append(self._node(self._name(), scope))
        return names

    def _node(self, name: str, scope: _Scope) -> str:
        while self.is_dot and self.scanner.accept(":"):
            self._name()  # a port only says where on the node the line is drawn
        if name not in self.draft.nodes:
            self.draft.add_node(name, scope.defaults["node"])
        scope.members[name] = None
        return name

    def _attributes(self, defaults: Attributes) -> Attributes:
        attributes = dict(defaults)
        while self.scanner.accept("["):
            while not self.scanner.accept("]"):
                if not self.scanner.take(_SEPARATOR):
                    key = keyword(self._name())
                    attributes[key] = self._name() if self.scanner.accept("=") else "true"
                    check_limit(len(attributes), _MAX_ATTRIBUTES, "attributes")
        return attributes

    def _name(self) -> str:
        if found := self.scanner.take(_BARE):
            return tidy(found[0])
        if found := self.scanner.take(_MARKUP):
            return tidy(html.unescape(re.sub("<[^>]*>", "", re.sub("(?i)<br|<td", " <", found[1]))))
        text = ""
        while True:
            found = self.scanner.require(_STRING, 'a name (in "quotes" if it holds signs) or `}`')
            text += found[1] or found[2] or found[3] or ""
            if not self.scanner.accept("+"):
                return tidy(re.sub(r"(?s)\\(.)", lambda sign: _ESCAPED.get(sign[1], sign[0]), text))


def _drawn(written: str, attributes: Attributes) -> str:
    """In DOT an edge means what its drawing shows, and a weight only steers the layout."""
    is_denied = any(denies(key, value) for key, value in attributes.items() if key != "weight")
    if is_denied or "invis" in attributes.get("style", ""):
        return NO_EDGE
    if written != "->":
        return written
    direction = attributes.get("dir", "forward").lower()
    tail = attributes.get("arrowtail", "normal") if direction in ("back", "both") else "none"
    head = attributes.get("arrowhead", "normal") if direction in ("forward", "both") else "none"
    if "odot" in (tail, head):
        return "--"  # the circle with which a partial ancestral graph leaves an end open
    return arrow_by_heads(tail != "none", head != "none")


def written(network: Network, kind: str) -> str:
    """As DOT if `kind` is `digraph`, and as dagitty if it is `dag`."""
    is_set = "=true" if kind == "digraph" else ""
    marks = {network.treatment: f" [exposure{is_set}]", network.outcome: f" [outcome{is_set}]"}
    names = {node: json.dumps(node, ensure_ascii=False) for node in network.nodes}
    lines = [name + marks.get(node, "") for node, name in names.items()]
    lines += [f"{names[source]} -> {names[target]}" for source, target in network.edges]
    return "\n  ".join([f"{kind} {{", *lines]) + "\n}\n"
