"""Reads a graph file. How its text starts decides the format, or else its extension does."""

import re
from collections.abc import Callable
from pathlib import Path

from causalsweep.core.errors import InputError, located
from causalsweep.core.files import MAX_BYTES, decode, read_bytes
from causalsweep.core.spelling import tidy, unfenced
from causalsweep.core.tables import is_workbook
from causalsweep.graphs.formats import bif, dot, lines, node_link, r_scripts, tabular
from causalsweep.graphs.formats.draft import Draft
from causalsweep.graphs.network import Network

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


def read_network(path: Path) -> Network:
    """The DAG in a file, named after the file."""
    data = read_bytes(path, max_bytes=MAX_BYTES)
    unpacked = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    text = None if is_workbook(data) else unfenced(decode(data, path))
    with located(str(path)):
        draft = tabular.parse_sheet(data) if text is None else _parse(text, unpacked.suffix.lower())
        return draft.finish(tidy(unpacked.stem))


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
