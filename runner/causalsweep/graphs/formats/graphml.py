"""GraphML and GML, which both list nodes and then edges, each with its attributes."""

import html
import re
from typing import Any
from xml.etree import ElementTree

from causalsweep.core.errors import InputError, located
from causalsweep.core.spelling import keyword, quoted
from causalsweep.graphs.fields import Fields, as_fields, as_list, as_text, check_nesting
from causalsweep.graphs.formats.arrows import arrow_of
from causalsweep.graphs.formats.draft import Draft, Scanner, undirected

_GAP = re.compile(r"(?:\s++|#[^\n]*+)*+")
_KEY = re.compile(r"[^\W\d]\w*+")
_VALUE = re.compile(r'"([^"]*+)"|[-+.\w]++')


def parse_graphml(text: str) -> Draft:
    root = _root(text)
    graphs = root.findall(".//{*}graph")
    if len(graphs) != 1 or root.find(".//{*}hyperedge") is not None:
        raise InputError("keep exactly one graph in the file, with no nested graph or hyperedge.")
    if graphs[0].get("edgedefault") != "directed":
        raise undirected("the graph", 'If each source is the cause, write edgedefault="directed".')
    keys = {key.get("id"): key for key in root.iterfind("{*}key")}
    names = {code: keyword(key.get("attr.name", "")) for code, key in keys.items()}
    defaults: dict[str, Fields] = {"graph": {}, "node": {}, "edge": {}}
    for code, key in keys.items():
        if default := key.findtext("{*}default"):
            for kind in defaults.keys() & [key.get("for")] or defaults:
                defaults[kind][names[code]] = default

    def fields(element: ElementTree.Element) -> Fields:
        given = {names.get(data.get("key"), ""): data.text for data in element.iterfind("{*}data")}
        return as_fields(defaults[element.tag.rpartition("}")[2]] | given, "it")

    draft = Draft(fields=fields(graphs[0]))
    for node in graphs[0].iterfind("{*}node"):
        drawn = {"label": node.findtext(".//{*}NodeLabel")}  # by yEd
        draft.declare(node.get("id", ""), drawn | fields(node))
    for edge in graphs[0].iterfind("{*}edge"):
        arrows = (heads.items() for heads in edge.iterfind(".//{*}Arrows"))
        drawn = {f"{end}arrow": head for heads in arrows for end, head in heads}
        _add_edge(draft, drawn | fields(edge) | edge.attrib)
    return draft.name_serial_nodes()


def _root(text: str) -> ElementTree.Element:
    if "<!ENTITY" in text:
        raise InputError("entities defined in a DOCTYPE are not expanded. Remove the DOCTYPE.")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"not valid XML ({error}). Correct it, or export it again.") from None
    if (kind := root.tag.rpartition("}")[2]) != "graphml":
        raise InputError(f"this is XML of the kind {quoted(kind)}. Export the graph as GraphML.")
    return root


def parse_gml(text: str) -> Draft:
    scanner = Scanner(text + "\n]", _GAP)
    with scanner.naming_the_line():
        graph = as_fields(_gml_block(scanner, 0).get("graph"), "the one `graph`")
    if graph.get("directed") != "1":
        raise undirected("the graph", "If each source is the cause, put `directed 1` in `graph [`.")
    draft = Draft(fields=graph)
    for node in (as_fields(entry, "a node") for entry in as_list(graph.get("node"))):
        draft.declare(as_text(node.get("id"), "`id`"), node)
    for edge in (as_fields(entry, "an edge") for entry in as_list(graph.get("edge"))):
        graphics = as_fields(edge.get("graphics", {}), "`graphics`")  # by yEd
        drawn = {key: graphics.get(key) for key in ("sourcearrow", "targetarrow")}
        drawn["dir"] = {"first": "<-", "both": "<->"}.get(str(graphics.get("arrow")))
        _add_edge(draft, drawn | edge)
    return draft.name_nodes_by("label", "name")


def _gml_block(scanner: Scanner, depth: int) -> Fields:
    """The keys and values up to a closing bracket. A key that is repeated gives a list."""
    check_nesting(depth)
    values: dict[str, list[Any]] = {}
    while not scanner.accept("]"):
        listing = values.setdefault(keyword(scanner.require(_KEY, "a key or `]`")[0]), [])
        if scanner.accept("["):
            listing.append(_gml_block(scanner, depth + 1))
        elif (found := scanner.require(_VALUE, "a value"))[1] != "_networkx_list_start":
            listing.append(found[0] if found[1] is None else html.unescape(found[1]))
    return {key: items[0] if len(items) == 1 else items for key, items in values.items()}


def _add_edge(draft: Draft, fields: Fields) -> None:
    source, target = (as_text(fields.pop(end, None), f"`{end}`") for end in ("source", "target"))
    with located(f"the edge from {quoted(source)} to {quoted(target)}"):
        draft.add_edge(draft.declared(source), draft.declared(target), arrow_of(fields))
