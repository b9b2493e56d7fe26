"""JSON, GraphML and GML, which list nodes and edges, each with its attributes."""

import html
import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from causalsweep.core.errors import InputError, located
from causalsweep.core.files import check_limit
from causalsweep.core.spelling import keyword, quoted
from causalsweep.graphs.fields import (
    END_KEYS,
    Fields,
    arrow_of,
    as_fields,
    as_list,
    as_text,
    check_nesting,
    first_of,
    flattened,
    mark_of,
    parse_json,
)
from causalsweep.graphs.formats.draft import MAX_PROBABILITIES, Draft, Scanner, undirected
from causalsweep.graphs.network import ProbabilityTable

_FORMAT = "causalsweep-graph/1"
_EDGE_KEYS = ("edges", "links", "arcs", "adjacency")
_OTHER_EDGES = re.compile(r"(?:(bidirected|bi|confounded)|undirected)(?:edges)?")
_ARROW = re.compile(r"(?<![<-])--?>|→")
_EXAMPLE = '{"nodes": ["a", "b"], "edges": [{"source": "a", "target": "b"}]}'

_GAP = re.compile(r"(?:\s++|#[^\n]*+)*+")
_KEY = re.compile(r"[^\W\d]\w*+")
_VALUE = re.compile(r'"([^"]*+)"|[-+.\w]++')


def parse_json_graph(text: str) -> Draft:
    document = parse_json(text)
    document = {"edges": document} if isinstance(document, list) else document
    fields = as_fields(document, "a graph")
    inner = fields.get("graph")  # networkx's attributes, or all of a JSON Graph Format file
    if isinstance(inner, list) and all(type(pair) is list and len(pair) == 2 for pair in inner):
        inner = {str(key): value for key, value in inner}
    if isinstance(inner, dict):
        fields = as_fields(inner, "`graph`") | fields
    if fields.get("directed") is False:
        raise undirected("the graph", 'If each source is the cause, write "directed": true.')
    if any("nodes" in fields or _lists_edges(fields[key]) for key in fields.keys() & _EDGE_KEYS):
        return _node_link(fields)
    if "causalsweep" in str(fields.get("format")) or _holds(fields.get("variables"), dict):
        return _native(fields)
    lengths = {len(column) if isinstance(column, list) else 0 for column in fields.values()}
    if _end_keys(fields) and len(lengths) == 1 and lengths != {0}:  # a data frame, by columns
        rows = zip(*fields.values(), strict=True)
        return _node_link({"edges": [dict(zip(fields, row, strict=True)) for row in rows]})
    if doubtful := [key for key in document if mark_of(key) == "latent" or key == "nodes"]:
        raise InputError(
            f"this JSON has no `edges`, so {quoted(doubtful[0])} may be a node or a list of "
            f"nodes. Write {_EXAMPLE}."
        )
    return _node_link({"adjacency": document})


def _holds(listing: Any, *kinds: type) -> bool:
    return any(type(item) in kinds for item in as_list(listing))


def _lists_edges(listing: Any) -> bool:
    """As opposed to the children of a node that is named `edges`."""
    return not listing or _holds(listing, dict, list) or bool(_ARROW.search(str(listing)))


def _end_keys(fields: Fields) -> tuple[str, ...]:
    return next((pair for pair in END_KEYS if fields.keys() >= set(pair)), ())


def _node_link(fields: Fields) -> Draft:
    draft = Draft(fields=flattened(fields))
    listing = first_of(fields, "nodes", "variables", "vertices")
    if isinstance(listing, dict):
        listing = [(v if type(v) is dict else {"label": v}) | {"id": k} for k, v in listing.items()]
    for number, entry in enumerate(as_list(listing), 1):
        with located(f"node {number}"):
            node = as_fields(entry if isinstance(entry, dict) else {"id": entry}, "it")
            draft.declare(as_text(first_of(node, "id", "name", "label"), "its name"), node)
    known = draft.declared if draft.nodes else draft.add_node
    # In D3's older form a link gives the positions of its nodes.
    positions = {} if any(map(str.isdigit, draft.nodes)) else dict(enumerate(draft.nodes))
    for number, entry in enumerate(_edges(fields, draft), 1):
        with located(f"edge {number}"):
            *ends, details = _parts(entry)
            names = ((type(e) is int and positions.get(e)) or as_text(e, "an end") for e in ends)
            source, target = map(known, names)
            draft.add_edge(source, target, arrow_of(details))
    for key, listing in fields.items():
        if (kind := _OTHER_EDGES.fullmatch(key)) and isinstance(listing, list):
            for *ends, _ in map(_parts, listing):
                source, target = (known(as_text(end, f"an end in `{key}`")) for end in ends)
                draft.add_edge(source, target, "<->" if kind[1] else "--")
    return draft.name_serial_nodes()


def _edges(fields: Fields, draft: Draft) -> Iterator[Any]:
    listings = [fields[key] for key in _EDGE_KEYS if fields.get(key)] or [[]]
    if any(listing != listings[0] for listing in listings):
        raise InputError("there are two different lists of edges. Keep `edges` only.")
    adjacency, entries = fields.get("adjacency"), as_list(listings[0])
    if isinstance(adjacency, dict):
        yield from _children(adjacency, draft)
    elif adjacency:  # networkx's: a list of children for each node
        if len(entries) != len(draft.nodes):
            raise InputError("`adjacency` and `nodes` differ in length. Give each node one list.")
        for parent, children in zip(list(draft.nodes), entries, strict=True):
            for child in as_list(children):
                yield [parent, as_fields(child, "each child in `adjacency`").get("id"), child]
    else:
        # networkx lists the edges of a multigraph with their keys, which start at 0.
        are_keys = all(type(entry) is list and repr(entry[2:]) == "[0]" for entry in entries)
        yield from (entry[:2] if are_keys else entry for entry in entries)


def _children(adjacency: Fields, draft: Draft) -> Iterator[Any]:
    """A node's children are a list, or map to their edges' attributes or weights."""
    rows = adjacency.values()
    if len(rows) > 1 and all(type(row) is dict and row.keys() == adjacency.keys() for row in rows):
        raise InputError(
            "a matrix in JSON doesn't say which way its edges run: pandas writes the columns "
            "first. Save it as CSV, where the row causes the column, or list each node's children."
        )
    for parent in adjacency:
        draft.add_node(parent)
    for parent, row in adjacency.items():
        if isinstance(row, dict) and not _holds(list(row.values()), list, str):
            yield from ([parent, child, details] for child, details in row.items())
        elif isinstance(row, list | None) and not _holds(row, list, dict):
            yield from ([parent, child] for child in row or ())
        else:
            raise InputError(
                f"this JSON has no `edges`, and {quoted(parent)} has no list of children. "
                f"Write {_EXAMPLE}."
            )


def _parts(entry: Any) -> tuple[Any, Any, Fields]:
    """An edge's two ends, and its attributes."""
    match _ARROW.split(entry) if isinstance(entry, str) else entry:
        case dict() if keys := _end_keys(fields := as_fields(entry, "it")):
            return fields.pop(keys[0]), fields.pop(keys[1]), fields
        case [source, target, dict(details)]:
            return source, target, details
        case [source, target, int() | float() as weight]:
            return source, target, {"weight": weight}
        case [source, target]:
            return source, target, {}
    raise InputError('it lacks its two ends. Write {"source": "a", "target": "b"}.')


def _native(fields: Fields) -> Draft:
    """Each variable with its words, its parents and its probability table."""
    if (version := as_text(fields.get("format", _FORMAT), "`format`")) != _FORMAT:
        raise InputError(f"this version reads {_FORMAT!r}, not {quoted(version)}. Upgrade it.")
    draft = Draft(fields, describes=True)
    for number, value in enumerate(as_list(fields.get("variables")), 1):
        with located(f"variable {number}"):
            entry = as_fields(value, "it")
            draft.declare(as_text(entry.get("name"), "`name`"), entry)
    if "format" not in fields and not any("parents" in entry for entry in draft.nodes.values()):
        raise InputError(
            "this looks like a metadata file: it has variables but no edges. "
            "Give it under `metadata`, beside the graph's own file."
        )
    for name, entry in draft.nodes.items():
        with located(f"variable {quoted(name)}"):
            parents = [
                draft.declared(as_text(p, "a parent")) for p in as_list(entry.get("parents"))
            ]
            if len(set(parents)) < len(parents):
                raise InputError("a parent is listed twice. Remove one.")
            draft.add_edges(parents, [name], "->")
            if rows := as_list(entry.get("table")):
                draft.tables[name] = ProbabilityTable(tuple(parents), tuple(map(_row, rows)))
    size = sum(len(row) for table in draft.tables.values() for row in table.rows)
    check_limit(size, MAX_PROBABILITIES, "probabilities")
    return draft


def _row(row: Any) -> tuple[float, ...]:
    if not isinstance(row, list) or not all(type(p) in (int, float) and 0 <= p <= 1 for p in row):
        raise InputError("`table` should hold rows of numbers from 0 to 1, like [[0.2, 0.8]].")
    return tuple(map(float, row))


def parse_graphml(text: str) -> Draft:
    if "<!ENTITY" in text:
        raise InputError("entities defined in a DOCTYPE are not expanded. Remove the DOCTYPE.")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"not valid XML ({error}). Correct it, or export it again.") from None
    if (kind := root.tag.rpartition("}")[2]) != "graphml":
        raise InputError(f"this is XML of the kind {quoted(kind)}. Export the graph as GraphML.")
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
