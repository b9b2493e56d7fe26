"""A graph in a CSV file or a workbook: an edge list, or a matrix whose rows are the causes."""

import re
from collections.abc import Sequence
from functools import cache

from causalsweep.core.errors import InputError, located
from causalsweep.core.files import check_limit
from causalsweep.core.spelling import check_one_spelling, keyword, listed, name_finder, quoted
from causalsweep.core.tables import CsvRow, CsvTable, numeral, parse_csv, parse_workbook
from causalsweep.core.text import from_cell
from causalsweep.graphs import fields
from causalsweep.graphs.fields import NO_EDGE, is_on, mark_of
from causalsweep.graphs.formats.draft import MAX_EDGES, MAX_NODES, Draft, undirected

_HEADINGS = {heading for pair in fields.END_KEYS for heading in pair}
_UNDERSTOOD = fields.PRESENCE_KEYS | fields.WEIGHT_KEYS | fields.ABSENCE_KEYS
# Columns that may hold only 0 and 1 and still say nothing of which rows are edges.
_HARMLESS = re.compile(
    r"|unnamed0|(?:edge)?id|index|key|lag|p|pvalue|sign|[xy](?:end)?|(?:bi)?directed"
)
_MARKING = re.compile(r"latent|hidden|observed|measured")
_EFFECTS_FIRST = re.compile(r"(?:to|target|effect|child(?:ren)?)s? ?(?:[\\/|]|$)", re.I)
# Signs of code or markup, which a split at commas or spaces would leave in the names.
_SYNTAX = re.compile(r"""^['"*@\\/-]|[:;,"\\]$|[={}~]|->|<-|--|^\W*+$""")
_NUMPY = re.compile(r'(\s*+(?:#[^\n]*+\n(?=#))*+"?)#++ *+(?!of )([^\n]++)(\n[-−+.,;"\s\deE]++)')
_CAUSAL_LEARN = {(-1.0, 1.0): "->", (1.0, -1.0): "<-", (1.0, 1.0): "<->"}
_ONE_WAY = "Put 1 only where the row causes the column."


def parse(text: str) -> Draft:
    return _graph(parse_csv(_with_numpy_header(text), _HEADINGS, MAX_EDGES + MAX_NODES))


def parse_sheet(data: bytes) -> Draft:
    # Another sheet may list the latent nodes, so none is passed over.
    return _graph(parse_workbook(data, _HEADINGS, only_sheet=True))


def _with_numpy_header(text: str) -> str:
    """Uncomments the names that `numpy.savetxt` writes as `# a,b,c` above a square of numbers."""
    if not (found := _NUMPY.fullmatch(text)):
        return text
    above, heading, body = found.groups()
    between, delimiter = (next((s for s in "\t;," if s in part), " ") for part in (heading, body))
    names = [f'"{name}"' for cell in heading.split(between) if (name := cell.strip(' "'))]
    if len(names) != len(re.findall(r"\d.*", body)):
        return text
    return "\n" * above.count("\n") + delimiter.join(names) + body


def _graph(table: CsvTable) -> Draft:
    corner, *headings = header = table.header
    check_limit(len(headings), MAX_NODES, "nodes")
    find = name_finder(row.cells[0] for row in table.rows)
    # R's data frames turn `2nd dose` into `X2nd.dose` in the header only.
    nodes = [find(heading) or find(heading.removeprefix("X")) for heading in headings]
    if 2 * sum(map(bool, nodes)) > max(len(nodes), len(table.rows), 2 * bool(corner)):
        return _matrix(table, _named_rows(table, nodes))
    for pair in fields.END_KEYS:
        first, second = map(table.column, pair)
        if first is not None and second is not None:
            return _edge_list(header, table.rows, first, second)
    names = header if corner else headings  # the rows may be numbered
    if len(table.rows) == len(set(names)) == len(names):
        rows = [CsvRow(line, cells[-len(names) :]) for line, cells in table.rows]
        # An empty diagonal tells a matrix from a short list of edges between numbers.
        diagonal = {_is_edge(row.cells[at]) for at, row in enumerate(rows)}
        if diagonal == {False} or (len(names) > 3 and None not in diagonal):
            return _matrix(table, dict(zip(names, rows, strict=True)))
    return _edge_list_without_header(table)


def _edge_list(header: Sequence[str], rows: Sequence[CsvRow], first: int, second: int) -> Draft:
    others = {at: keyword(name) for at, name in enumerate(header) if at not in (first, second)}
    for at in others:
        _check_column(header[at], {row.cells[at].lower() for row in rows if row.cells[second]})
    draft = Draft()
    for line, cells in rows:
        source, target = from_cell(cells[first]), from_cell(cells[second])
        details = {key: cells[at] for at, key in others.items()}
        # ggdag lists a node without children with NA for both the arrow and the target.
        if target == "NA" and any(details.get(key) == "NA" for key in fields.KIND_KEYS):
            target = ""
        with located(f"line {line}"):
            if source and target:
                draft.add_edge(source, target, fields.arrow_of(details))
            elif source or target:
                draft.add_node(source or target)
    stated = {link[:2] for link in draft.links if link[2] == "->"}
    denied = (link[:2] for link in draft.links if link[2] == NO_EDGE and len(others) == 1)
    if both := next(filter(stated.__contains__, denied), None):
        raise InputError(f"one row denies the edge {listed(both)}, and one states it. Remove one.")
    check_one_spelling(draft.nodes)
    return draft


def _check_column(heading: str, cells: set[str]) -> None:
    """Refuses a column that may mark nodes or deny edges in a way that we would not follow."""
    key = keyword(heading)
    if (_MARKING.search(key) and any(map(is_on, cells))) or "latent" in map(mark_of, cells):
        raise InputError(
            f"the column {quoted(heading)} may mark latent nodes, which an edge list can't do. "
            "Write <-> in a `type` column for a hidden common cause, or give the graph in dagitty."
        )
    yes, blank = cells & {*fields.YES, "1", "1.0"}, cells & {"", "na", "?"}
    no = set(filter(fields.says_no, cells))
    if not yes or cells != yes | no | blank:
        return
    if key in fields.PRESENCE_KEYS and blank:
        raise InputError(f"the column {quoted(heading)} has gaps. Write yes or no in every row.")
    if no and key not in _UNDERSTOOD and not _HARMLESS.fullmatch(key):
        raise InputError(
            f"can't tell whether the column {quoted(heading)} says which rows are edges. "
            "If it does, head it `edge`. If not, remove it."
        )


def _edge_list_without_header(table: CsvTable) -> Draft:
    """Any text can be cut into columns, so every row must be an edge, and the first join one."""
    header, rows = table.header, (CsvRow(table.header_line, table.header), *table.rows)
    if len(header) == 3 and all(fields.arrow_sign(row.cells[1]) is not None for row in rows):
        return _edge_list(("", "type", ""), rows, 0, 2)
    if len(rows) == len(header) > 2 and all(table.number(cell) in (-1, 0, 1) for cell in header):
        raise InputError("the matrix has no names. Put a row with the nodes' names above it.")
    if len(header) not in (2, 3) or all({*header[:2]}.isdisjoint(r.cells[:2]) for r in rows[1:]):
        raise InputError(
            f"line {table.header_line}: can't tell what the columns {listed(header)} hold. Head an "
            "edge list with `source,target`, and a matrix with the names of all its rows."
        )
    for line, cells in (*table.titles, *rows):
        is_weighted = all(cell == "{}" or _is_edge(cell) is not None for cell in cells[2:])
        if line < table.header_line or not (is_weighted and all(map(_is_name, cells[:2]))):
            raise InputError(
                f"line {line}: {quoted(table.delimiter.join(cells).strip())} does not look like an "
                "edge. If the file is an edge list, head its columns `source` and `target`."
            )
    return _edge_list(("", "", "weight")[: len(header)], rows, 0, 1)


def _is_name(cell: str) -> bool:
    is_paired = all(cell.count(left) == cell.count(right) for left, right in ("()", "[]"))
    return is_paired and not _SYNTAX.search(cell)


def _named_rows(table: CsvTable, nodes: list[str | None]) -> dict[str, CsvRow]:
    """The rows in the order of the columns. `nodes` has the row that each column names."""
    if _EFFECTS_FIRST.match(table.header[0]):
        raise InputError(
            f"the corner {quoted(table.header[0])} suggests that the rows are effects. "
            "Let each row cause its columns, and leave the corner empty."
        )
    rows = {cells[0]: CsvRow(line, cells[1:]) for line, cells in table.rows}
    ordered = {node: rows[node] for node in nodes if node}
    if not len(ordered) == len(nodes) == len(table.rows):
        odd = [name for name, node in zip(table.header[1:], nodes, strict=True) if not node]
        odd += [name for name in rows if name not in ordered]
        raise InputError(
            f"the matrix's rows and columns differ in {listed(odd) or 'a name that is repeated'}. "
            "Give each node one row and one column."
        )
    return ordered


def _matrix(table: CsvTable, rows: dict[str, CsvRow]) -> Draft:
    draft, filled, is_edge = Draft(), dict[tuple[str, str], str](), cache(_is_edge)
    for source, (line, cells) in rows.items():
        draft.add_node(source)
        for target, cell in zip(rows, cells, strict=True):
            if is_edge(cell) is None:
                place = f"line {line}, column {quoted(target)}"
                raise InputError(f"{place}: can't read {quoted(cell)}. {_ONE_WAY}")
            if is_edge(cell):
                filled[source, target] = cell
        check_limit(len(filled) // 2, MAX_EDGES, "edges")
    # No DAG fills both cells of a pair, so a matrix that always does is in another coding.
    pairs = [(a, b) for a, b in filled if a != b]
    is_coded = bool(pairs) and all((b, a) in filled for a, b in pairs)
    codes = {cell: table.number(cell) or 0.0 for cell in set(filled.values()) if is_coded}
    if is_coded and -1 not in codes.values():
        raise undirected("the matrix fills both cells of each pair, so it", _ONE_WAY)
    for (a, b), cell in filled.items():
        arrow = _CAUSAL_LEARN.get((codes[cell], codes[filled[b, a]]), "--") if is_coded else "->"
        draft.add_edge(a, b, arrow)
    return draft


def _is_edge(cell: str) -> bool | None:
    """Whether a matrix cell or a weight states an edge, or None if it is neither yes nor no."""
    if found := numeral(cell):  # whatever the decimal mark is, only zero matters
        return any(int(digit) for digit in found[2] if digit not in ".,")
    word = cell.lower()
    is_known = word in fields.YES or word in fields.NO or word in ("", "-", "–", ".", "na", "nan")
    return word in fields.YES if is_known else None
