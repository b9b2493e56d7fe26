"""Reads a graph's file, or one that describes variables and says nothing of edges."""

import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from causalsweep.core import spelling
from causalsweep.core.errors import InputError, Problems, did_you_mean, located
from causalsweep.core.files import MAX_BYTES, check_limit, decode, read_bytes, read_text
from causalsweep.core.tables import is_workbook, read_table
from causalsweep.graphs.fields import (
    Fields,
    as_fields,
    as_list,
    as_text,
    is_latent,
    mark_of,
    parse_json,
    setting_of,
    variable_of,
)
from causalsweep.graphs.formats import bif, dot, lines, node_link, r_scripts, tabular
from causalsweep.graphs.formats.draft import MAX_NODES, MAX_PROBLEMS, Draft
from causalsweep.graphs.network import Metadata, Network, Variable

Parser = Callable[[str], Draft]

_PREAMBLE = r"(?s:\s++|(?://|[#%])[^\n]*+|/\*.*?\*/)*+"
_BLOCK = r'\b\s*+(?:"[^"\n]*+"|[^\s{,;]*+)\s*+\{'
_XML = r"(?s:<\?xml.{0,3000}?)?<(?:!DOCTYPE )?"
_BNLEARN = 'In R, convert it with bnlearn: write.bif("graph.bif", read.{}("FILE")).'
_PGMPY = "Read it with pgmpy, and save the model as BIF."
_NETWORKX = "Read it with networkx, and write it as GraphML."
# Formats that are not read: how each starts, its name, and how to convert it.
_FOREIGN = {
    r"net\s*+\{|(?:class|node)\s++\w++\s*+\{": ("a Hugin file", _BNLEARN.format("net")),
    r"belief\s++network\b": ("an MSBN file", _BNLEARN.format("dsc")),
    rf"{_XML}smile\b": ("a GeNIe file", f"Save it as a Hugin file. {_BNLEARN.format('net')}"),
    rf"{_XML}(?:BIF|ANALYSISNOTEBOOK)\b": ("XMLBIF or XBN", _PGMPY),
    r"(?:BAYES|MARKOV)\s++\d++\s": ("a UAI file", _PGMPY),
    rf"{_XML}gexf\b|(?i:\*(?:vertices|network)\b)": ("a GEXF or Pajek file", _NETWORKX),
    r"(?i:/knowledge\b|(?:addtemporal|forbiddirect|requiredirect)\s*+\n)": (
        "a Tetrad knowledge file",
        "It lists constraints on a search. Give the graph itself, saved from Tetrad as text.",
    ),
    r"(?:[^\s,;]++ [1EOAU]{1,2}(?: @[-\d.,e]++)? *+\n)++\n\s*+[^\s,;]++ (?![1EOAU]\s)": (
        "dagitty's old format",
        "Paste it into dagitty's editor, and save the model code that starts with `dag {`.",
    ),
    r'(?s:\{.*?"edgesSet")': ("Tetrad's JSON", "In Tetrad, save the graph as text."),
    r"[\w.]++ *+(?:=~|~~?) *+[\w.]": ("lavaan's syntax", "Put the formulas inside dagify(...)."),
    r"(?:---\s++)?(?:nodes|edges|variables):(?: *+\[|\s++- )": ("YAML", "Save it as JSON."),
}
_OPENINGS: dict[str, Parser] = {
    r'\{\s*+["}]|\[\s*+["\[{\]]': node_link.parse_json_graph,
    r"<[?!\w]": node_link.parse_graphml,
    r'(?:(?:Creator|Version)\s++(?:"[^"]*+"|\S++)\s++)*+graph\s*+\[': node_link.parse_gml,
    rf"(?i:network|variable){_BLOCK}": bif.parse,
    rf"(?i:(?:strict\s++)?(?:di)?graph){_BLOCK}": dot.parse_dot,
    rf"(?i:dag|pdag|mag|pag){_BLOCK}": dot.parse_dagitty,
    lines.MERMAID_OPENING: lines.parse_mermaid,
    r_scripts.MODEL_STRING: r_scripts.parse_model_string,
}
# Graphs that stand inside a script, a log or a document.
_EMBEDDED: dict[re.Pattern[str], Parser] = {
    r_scripts.DEFINITION: r_scripts.parse,
    r_scripts.PRINTED: r_scripts.parse_printed,
    lines.TETRAD_HEADING: lines.parse_tetrad,
    lines.MERMAID_FENCE: lines.parse_mermaid,
}
_EXTENSIONS: dict[str, Parser] = {
    ".dagitty": dot.parse_dagitty,  # `dag {` is optional
    ".dag": dot.parse_dagitty,
    ".r": r_scripts.parse,
    ".json": node_link.parse_json_graph,
}

_HEADINGS = {
    "name": ("name", "variable", "variable name", "node", "column", "column name"),
    "description": ("description", "definition", "meaning"),
    "label": ("label", "variable label"),
    "role": ("role",),
    "states": ("states", "levels", "values"),
}


def read_network(path: Path) -> Network:
    """The DAG in a file, named after it. Its opening decides the format, or else its extension."""
    data = read_bytes(path, max_bytes=MAX_BYTES)
    unpacked = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    text = None if is_workbook(data) else spelling.unfenced(decode(data, path))
    with located(str(path)):
        draft = tabular.parse_sheet(data) if text is None else _parse(text, unpacked.suffix.lower())
        return draft.finish(spelling.tidy(unpacked.stem))


def _parse(text: str, extension: str) -> Draft:
    if not text.strip():
        raise InputError("the file is empty. Check that it is the right file.")
    for opening, (name, remedy) in _FOREIGN.items():
        if re.match(f"{_PREAMBLE}(?:{opening})", text):
            raise InputError(f"this is {name}, which causalsweep does not read. {remedy}")
    for opening, parse in _OPENINGS.items():
        if re.match(f"{_PREAMBLE}(?:{opening})", text):
            return parse(text)
    for sign, parse in _EMBEDDED.items():
        if sign.search(text):
            return parse(text)
    if extension in _EXTENSIONS:
        return _EXTENSIONS[extension](text)
    if lines.are_arrows(text):
        return lines.parse_arrows(text)
    if extension in (".csv", ".tsv"):
        return tabular.parse(text)
    try:
        return tabular.parse(text)
    except InputError as error:
        raise InputError(
            "the format is not clear from the text or the extension. Give lines like `a -> b`, "
            "or BIF, bnlearn, dagitty, DOT, ggdag, GML, GraphML, JSON, Mermaid, Tetrad or a table.",
            f"read as a table, {error}",
        ) from None


def read_metadata(path: Path, nodes: Collection[str], latent: Collection[str] = ()) -> Metadata:
    """The file's words about `nodes`. It may leave nodes out, but not name others.

    Words change no graph, so it may call only those nodes latent that are in `latent`.
    """
    text = spelling.unfenced(read_text(path, max_bytes=MAX_BYTES))
    with located(str(path)):
        document = parse_json(text)
        fields = as_fields({"variables": document} if type(document) is list else document, "it")
        problems, find = Problems(), spelling.name_finder(nodes)
        for key in (key for key in fields if mark_of(key) == "latent"):
            for marked in filter(None, map(find, map(str, as_list(fields[key])))):
                _check_marked(marked, latent)
        found: dict[str, Variable] = {}
        for number, entry in enumerate(_entries(fields), 1):
            with problems.at(f"variable {number}"):
                details = as_fields(entry, "it")
                if not (word := as_text(details.get("name"), "`name`")):
                    raise InputError("it has no `name`. Give the name that it has in the graph.")
                if (name := find(word)) is None:
                    hint = did_you_mean(word, nodes)
                    raise InputError(f"the graph has no variable {spelling.quoted(word)}. {hint}")
                if name in found:
                    raise InputError(f"{spelling.quoted(name)} is described twice. Keep one entry.")
                if _is_flagged(details):
                    _check_marked(name, latent)
                found[name] = variable_of(details)
            if len(problems.found) == MAX_PROBLEMS:
                problems.add("there may be more problems. Check that it is this graph's file.")
                break
        problems.raise_if_any()
        words = {name: found[name] for name in nodes if found.get(name, Variable()) != Variable()}
        return Metadata(words, *setting_of(fields))


def read_variables(path: Path) -> Network:
    """A network with no edge, from JSON or a table, named after the file."""
    if path.suffix.lower() == ".json":
        text = spelling.unfenced(read_text(path, max_bytes=MAX_BYTES))
        with located(str(path)):
            document = parse_json(text)
            is_whole = type(document) is dict and "variables" in map(spelling.keyword, document)
            fields = as_fields(document if is_whole else {"variables": document}, "it")
            numbered = [(f"variable {n}", entry) for n, entry in enumerate(_entries(fields), 1)]
            setting = dict(zip(("field", "context"), setting_of(fields), strict=True))
        return network_of(path, numbered, setting)
    table = read_table(path, [word for words in _HEADINGS.values() for word in words])
    columns = {key: table.column(*words) for key, words in _HEADINGS.items()}
    if columns["name"] is None:
        raise InputError(
            f"{path}: line {table.header_line} has the headings {spelling.listed(table.header)}. "
            "Head the columns `name` and `description`, and give each variable a row."
        )
    entries = (
        (f"line {line}", {key: cells[at] for key, at in columns.items() if at is not None})
        for line, cells in table.rows
    )
    return network_of(path, ((place, row) for place, row in entries if any(row.values())))


def network_of(
    path: Path, entries: Iterable[tuple[str, Any]], setting: Fields | None = None
) -> Network:
    """Each entry is a place in the file, with a variable's name or its fields."""
    draft = Draft(fields=setting or {}, describes=True)
    for place, entry in entries:
        with located(f"{path}, {place}"):
            fields = as_fields(entry if type(entry) is dict else {"name": entry}, "it")
            name = as_text(fields.get("name"), "`name`")
            words = {key: fields[key] for key in fields.keys() & {*_HEADINGS, "levels"}}
            draft.declare(name, words | {"latent": _is_flagged(fields, name)})
    with located(str(path)):
        spelling.check_one_spelling(draft.nodes)
        return draft.finish(path.stem)


def _is_flagged(fields: Fields, name: str = "") -> bool:
    """Whether a variable is marked as latent. Its label and role are only words here."""
    return is_latent(fields | {"label": None, "role": None}, name)


def _check_marked(name: str, latent: Collection[str]) -> None:
    if name not in latent:
        raise InputError(
            f"{spelling.quoted(name)} is latent here, but not in the graph. "
            "Mark it in the graph's own file."
        )


def _entries(fields: Fields) -> list[Any]:
    entries = fields.get("variables")
    if entries is None and not any(setting_of(fields)):
        raise InputError(
            'it has no `variables`. Write {"variables": [{"name": "...", "label": "..."}]}.'
        )
    if isinstance(entries, dict):
        entries = [
            as_fields({"description": one} if type(one) is str else one, spelling.quoted(name))
            | {"name": name}
            for name, one in entries.items()
        ]
    check_limit(len(as_list(entries)), MAX_NODES, "variables")
    return [entry if type(entry) is dict else {"name": entry} for entry in as_list(entries)]
