"""Graphs with an edge to a line: plain arrows such as `a -> b`, Tetrad's text and Mermaid."""

import html
import re
from itertools import pairwise

from causalsweep.core.errors import InputError, located
from causalsweep.core.spelling import check_one_spelling, keyword, quoted, tidy
from causalsweep.graphs.fields import END_KEYS, NO_EDGE, arrow_sign, denies, mark_of
from causalsweep.graphs.formats.draft import Draft, Scanner

_GAP = re.compile(r"(?:[^\S\n]++|(?:#|//)[^\n]*+)*+")
_BULLET = re.compile(r"(?:[-*•]|\d++[.)])[ \t]")
_END = re.compile(r"[;\n]|,(?=[^\S\n]*+(?:\n|\Z))|\Z")
_COMMA = re.compile(r",(?![^\S\n]*+(?:\n|\Z))")
_ARROW = re.compile(r"<?(?:-{1,3}|={1,2})>|<-{1,3}o?(?=\s)|<-{1,3}|o-[o>]|---?|[→⟶⇒➔←⟵↔⟷]")
_ONE_WAY = re.compile(r"""(?<![,;|\t"'<=-]) ?(?:<?-{1,3}>|=>|<-|[→⟶⇒➔←⟵↔⟷])|\t-++>\t""")
_WORD = r"(?!o-[o>])\w(?:[\w.'’+%&\u0300-\u036f]|[-/](?=\w))*+"
_NAME = re.compile(rf""""([^"\n]++)"|'([^'\n]++)'|“([^”\n]++)”|({_WORD}(?:[^\S\n]++{_WORD})*+)""")
_MARK = re.compile(r"[(\[](treatment|exposure|outcome|latent|unobserved|hidden)[)\]]", re.I)
# Without quotes, these may be a denial, a weight, a sentence's end or a title.
_REMARK = re.compile(
    r"(?<!\S)(?:[Nn]o|(?i:not|never|false|forbidden|absent))(?!\S)|\s\d*+\.\d++$|\.$"
)
_TITLE = re.compile(r".* .*|edges|nodes|arcs|graph|dag|variables|blacklist|removed|excluded", re.I)

TETRAD_HEADING = re.compile(r"^[ \t]*+Graph (Nodes|Edges):", re.M | re.I)
_TETRAD_EDGE = re.compile(
    r"(?:\d++[.)] )?(.+?) ([<o-]-[>o-]|\.\.\.) (.+?)((?: (?:dd|nl|pd|pl))*+)(?: \[.*)?"
)
_TETRAD_EXTRAS = re.compile(r"Graph (?:Node )?Attributes:|(?=.*\btriples\b)[^:]*+:", re.I)

MERMAID_OPENING = (
    r"(?:--- *+\n(?:(?!---)[^\n]*+\n)*+---\s*+)?(?:%%[^\n]*+\s*+)*+"
    r"(?:(?:graph|flowchart)[ \t]++(?:T[BD]|BT|RL|LR)\b|(?:graph|flowchart) *+\n(?!\s*+\[))"
)
MERMAID_FENCE = re.compile(r"^ *+```+ *+\{?mermaid\}? *+\n", re.M)
_MERMAID_GAP = re.compile(r"(?:\s++|%%[^\n]*+)*+")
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


def are_arrows(text: str) -> bool:
    """Whether an early line has an arrow between names, and no other is the row of a table."""
    lines = (line[:1000].strip() for line in text.split("\n", 200)[:200])
    stated = [line for line in lines if not line.startswith(("#", "//"))]
    for line in (line.rstrip(",;") for line in stated if not _ARROW.search(line)):
        words = set(map(keyword, line.split()))
        if any(sign in line for sign in ",;\t|") or any(map(words.issuperset, END_KEYS)):
            return False
    return any(map(_ONE_WAY.search, stated))


def parse_arrows(text: str) -> Draft:
    scanner, draft, unquoted = Scanner(text, _GAP), Draft(), list[str]()
    with scanner.naming_the_line():
        while not scanner.at_end:
            if scanner.take(_END):
                continue
            scanner.take(_BULLET)
            groups, arrows = [_group(scanner, draft, unquoted)], []
            while arrow := scanner.take(_ARROW):
                arrows.append(arrow_sign(arrow[0]) or "--")
                groups.append(_group(scanner, draft, unquoted))
            # In `a -> b, c -> d` the comma parts two edges. Any other inside a chain is unclear.
            is_list = any(len(group) > 1 for group in groups[1:-1])
            if is_list and (len(groups[0] + groups[-1]) > 2 or max(map(len, groups)) > 2):
                raise InputError("can't tell what each arrow joins. Put each edge on its own line.")
            for (left, right), sign in zip(pairwise(groups), arrows, strict=True):
                draft.add_edges(
                    left[-1:] if is_list else left, right[:1] if is_list else right, sign
                )
            scanner.require(_END, 'an arrow or the line\'s end (put a name with signs in "quotes")')
    linked = {name for link in draft.links for name in link[:2]}
    for name in unquoted:
        stem, _, last = name.rpartition(" ")
        if last.isdigit() and stem in draft.nodes:
            raise InputError(f'{quoted(name)} may hold a weight. Remove it, or use "quotes".')
        if name not in linked and _TITLE.fullmatch(name):
            raise InputError(f'{quoted(name)} may be a title. Start it with #, or use "quotes".')
    check_one_spelling(draft.nodes)
    return draft


def _group(scanner: Scanner, draft: Draft, unquoted: list[str]) -> list[str]:
    """The names in `a, b`. Those that have neither quotes nor a mark are added to `unquoted`."""
    names: list[str] = []
    while not names or scanner.take(_COMMA):
        found = scanner.require(_NAME, 'a name (in "quotes" if it holds signs)')
        if _REMARK.search(found[4] or ""):
            raise InputError(f'{quoted(found[4])} may hold a remark. Remove it, or use "quotes".')
        names.append(name := draft.add_node(found[found.lastindex or 0]))
        if mark := scanner.take(_MARK):
            draft.add_node(name, {mark[1]: True})
        elif found[4]:
            unquoted.append(name)
    return names


def parse_tetrad(text: str) -> Draft:
    """What Tetrad, causal-cmd and causal-learn print."""
    draft, section, seen = Draft(), "", set[str]()
    for number, line in enumerate(map(tidy, text.split("\n")), 1):
        with located(f"line {number}"):
            if heading := TETRAD_HEADING.match(line):
                section, line = heading[1].lower(), line[heading.end() :].strip()
                if section in seen:
                    raise InputError("a second graph starts here. Keep one graph in a file.")
                seen.add(section)
            elif _TETRAD_EXTRAS.match(line):
                section = ""
            if not line or line.startswith(("#", "//")):
                continue
            if section == "nodes":
                between = next((sign for sign in ";," if sign in line), " ")
                for written in filter(None, map(str.strip, line.split(between))):
                    _tetrad_node(draft, written, must_exist=False)
            elif section == "edges":
                if (found := _TETRAD_EDGE.fullmatch(line[:1000])) is None:
                    raise InputError(f"can't read {quoted(line)} as an edge. Write `1. a --> b`.")
                if "p" in found[4]:
                    raise InputError("the edge is possibly indirect or confounded. Give a DAG.")
                a, b = (_tetrad_node(draft, found[at], must_exist="nodes" in seen) for at in (1, 3))
                draft.add_edge(a, b, arrow_sign(found[2]) or NO_EDGE)
    if "edges" not in seen:
        raise InputError("Tetrad's `Graph Edges:` is missing. Check that the file is whole.")
    return draft


def _tetrad_node(draft: Draft, written: str, *, must_exist: bool) -> str:
    """Tetrad puts the name of a latent node in parentheses."""
    is_latent = written.startswith("(") and written.endswith(")")
    name = written[1:-1] if is_latent else written
    name = draft.declared(name) if must_exist else name
    return draft.add_node(name, {"latent": True} if is_latent else {})


def parse_mermaid(text: str) -> Draft:
    """A flowchart, bare or in a Markdown file."""
    if fence := MERMAID_FENCE.search(text):
        if MERMAID_FENCE.search(text, fence.end()):
            raise InputError("the file has several Mermaid diagrams. Keep one graph in a file.")
        text = "\n" * text.count("\n", 0, fence.end()) + text[fence.end() :].partition("```")[0]
    scanner, draft, groups = Scanner(text, _MERMAID_GAP), Draft(), set()
    with scanner.naming_the_line():
        scanner.require(re.compile(MERMAID_OPENING), "`flowchart TD`")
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
