"""A Mermaid flowchart, bare or in a Markdown file."""

import html
import re

from causalsweep.core.errors import InputError
from causalsweep.core.spelling import quoted, tidy
from causalsweep.graphs.fields import mark_of
from causalsweep.graphs.formats.arrows import denies
from causalsweep.graphs.formats.draft import NO_EDGE, Draft, Scanner

OPENING = (
    r"(?:--- *+\n(?:(?!---)[^\n]*+\n)*+---\s*+)?(?:%%[^\n]*+\s*+)*+"
    r"(?:(?:graph|flowchart)[ \t]++(?:T[BD]|BT|RL|LR)\b|(?:graph|flowchart) *+\n(?!\s*+\[))"
)
FENCE = re.compile(r"^ *+```+ *+\{?mermaid\}? *+\n", re.M)
_GAP = re.compile(r"(?:\s++|%%[^\n]*+)*+")
_ID = r"\w(?:[\w\u0300-\u036f]|[-.](?=\w))*+"
_TEXT = r'(?:"[^"]*+"|[^][(){}"\n])*+'
_NODE = re.compile(rf"({_ID})(?: *+(?:[\[({{]++|>|@\{{)({_TEXT})[\])}}]++)?(?::::({_ID}))?")
_LINK = re.compile(
    r"(?:\w++@)?([<ox]?)(?:(?:--|==|-\.)(?![-=.>]|[ox]\s)([^\n>|]{1,200}?))?"
    r'(--++|==++|-?\.++-|~~~++)(>|[ox](?=\s))?(?:\s*+\|((?:"[^"]*+"|[^|\n])*+)\|)?'
)
_LOOKS = re.compile(
    r"(?:style|classDef|linkStyle|click|direction)[ \t]++\w[^\n;]*+"
    r"|acc(?:Title|Descr) *+(?::[^\n]*+|\{[^{}]*+\})|end\b(?![-.]\w)|;"
)
_CLASS = re.compile(rf"class[ \t]++({_ID}(?:, *+{_ID})*+)[ \t]++({_ID})")
_SUBGRAPH = re.compile(rf"subgraph\b[ \t]*+({_ID})?[^\n;]*+")
_LABEL = re.compile(r'label: *+"([^"]*+)"')


def parse(text: str) -> Draft:
    if fence := FENCE.search(text):
        if FENCE.search(text, fence.end()):
            raise InputError("the file has several Mermaid diagrams. Keep one graph in a file.")
        text = "\n" * text.count("\n", 0, fence.end()) + text[fence.end() :].partition("```")[0]
    scanner, draft, groups = Scanner(text, _GAP), Draft(), set()
    with scanner.naming_the_line():
        scanner.require(re.compile(OPENING), "`flowchart TD`")
        while not scanner.at_end:
            if found := scanner.take(_CLASS):
                for name in found[1].split(",") if (mark := mark_of(found[2])) else ():
                    draft.add_node(draft.declared(name), {str(mark): True})
            elif found := scanner.take(_SUBGRAPH):
                groups.add(found[1])
                if mark_of(found[1] or "") == "latent":
                    raise InputError("a subgraph marks no node. Write `U:::latent` for each.")
            elif not scanner.take(_LOOKS):
                _chain(scanner, draft)
    if clash := groups & draft.nodes.keys():
        raise InputError(f"an edge ends at the subgraph {quoted(min(clash))}. Join its nodes.")
    return draft.name_serial_nodes()


def _chain(scanner: Scanner, draft: Draft) -> None:
    sources = _ends(scanner, draft)
    while found := scanner.take(_LINK):
        tail, before, line, head, after = found.groups(default="")
        arrow = {("", ">"): "->", ("<", ">"): "<->"}.get((tail, head), "--")
        if denies("label", before or after) or line.startswith("~"):  # tildes draw nothing
            arrow = NO_EDGE
        draft.add_edges(sources, targets := _ends(scanner, draft), arrow)
        sources = targets
    if not (scanner.at_end or scanner.sees(";") or scanner.starts_a_line):
        raise scanner.unexpected('an arrow or the line\'s end (a label goes in a["quotes"])')


def _ends(scanner: Scanner, draft: Draft) -> list[str]:
    names: list[str] = []
    while not names or scanner.accept("&"):
        found = scanner.require(_NODE, "a node")
        name, label, style = found.groups(default="")
        if found[0].startswith("@", len(name)):  # a@{ shape: circle, label: "A" }
            label = "".join(_LABEL.findall(label))
        names.append(draft.add_node(name, {"label": _plain(label)} if label else {}))
        if mark := mark_of(style):
            draft.add_node(name, {mark: True})
    return names


def _plain(label: str) -> str:
    """Without markup. Mermaid writes HTML's `&quot;` as `#quot;`, and `&#35;` as `#35;`."""
    label = re.sub(r"</?\w[^<>]*+>", " ", label.strip('/\\"` '))
    return tidy(html.unescape(re.sub(r"#(?=[a-z]{2,8};)|(#)(?=\d{1,7};)", r"&\1", label)))
