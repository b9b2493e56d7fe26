"""Graphs from R: dagitty's, ggdag's and bnlearn's calls in a script, and bnlearn's model string.

A script is read as text and never run, so whatever it computes is refused.
"""

import re
from collections.abc import Iterator
from itertools import chain

from causalsweep.core.errors import InputError
from causalsweep.core.spelling import quoted, tidy
from causalsweep.graphs.formats.dot import parse_dagitty
from causalsweep.graphs.formats.draft import Draft, Scanner

_GAP = re.compile(r"(?:\s++|#[^\n]*+)*+")
_STRING = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_TOKEN = re.compile(rf"""{_STRING}|`[^`\n]*+`|[\w.]++|[^"'`]""", re.S)
_NAME = re.compile(r"[^\W\d][\w.]*+|\.[\w.]++|`.+`")
DEFINITION = re.compile(r"""^[^#\n"']{0,200}?\b(dagitty|dagify|model2network)\s*+\(""", re.M)
# Strings and comments are matched too, so that what they hold is passed over.
_LATER = re.compile(
    r""""[^"\n]*+"|'[^'\n]*+'|#[^\n]*+"""
    r"|\b(?P<mark>exposures|outcomes|latents)\([\w.$ ]++\)\s*+(?:<<?-|=(?!=))"
    r"|\b(?P<edit>setVariableStatus|dag_prune|(?:set|drop|reverse)\.(?:arc|edge)) *+\("
    r"|(?P<target>-> *+[\w:]++\(|\b(?:exposures|outcomes|latents|arcs|amat)\([^\n;#]{0,99}<-)"
)
_FAMILY = re.compile(r"""\[([^][|,:"'\n]++)(?:\|([^][|,"]++))?\]""")
_BETWEEN_FAMILIES = re.compile(r"""(?:[\s"']++|#[^\n]*+|\[1\] (?="))*+""")
MODEL_STRING = rf"""(?:\[1\] )?["']?{_FAMILY.pattern}(?:\[|["']?\s*+\Z|\s++\[[^|]*+\|)"""
PRINTED = re.compile(r"^ *+model: *+\n((?: *+\[[^\n]*+\n)++) *+nodes:", re.M)


def parse(text: str) -> Draft:
    call = _only(DEFINITION, text, "calls of dagitty(...), dagify(...) or model2network(...)")
    scanner = Scanner(text, _GAP, call.end())
    with scanner.naming_the_line():
        arguments = _arguments(scanner)
        if call[1] == "dagify":
            draft = _dagify(arguments)
        else:
            first = next(arguments, [])
            code = "".join(_strings(first[2:] if first[1:2] == ["="] else first, "the graph"))
    if call[1] != "dagify":
        code = "\n" * text.count("\n", 0, call.end()) + code
        draft = parse_dagitty(code) if call[1] == "dagitty" else parse_model_string(code)
    for found in _LATER.finditer(text, scanner.position):
        if found.lastgroup:
            scanner = Scanner(text, _GAP, found.end())
            with scanner.naming_the_line():
                if not (mark := found["mark"]):  # only statements like `latents(g) <- "U"` are read
                    raise InputError(
                        f"{quoted(found[0])} changes the graph, and R is not run. "
                        "Put the change into the graph's own definition."
                    )
                tokens = [scanner.require(_TOKEN, "a value")[0]]
                if tokens[0][0] not in "\"'" and scanner.accept("("):
                    tokens += ["(", *chain(*_arguments(scanner)), ")"]
                draft.fields[mark] = _strings(tokens, f"the value of {mark}(...)")
    return draft


def parse_printed(text: str) -> Draft:
    printed = _only(PRINTED, text, "printed networks")
    return parse_model_string("\n" * text.count("\n", 0, printed.start(1)) + printed[1])


def parse_model_string(text: str) -> Draft:
    """`[A][B|A][C|A:B]`."""
    scanner, draft, parents = Scanner(text, _BETWEEN_FAMILIES), Draft(), {}
    with scanner.naming_the_line():
        while not scanner.at_end:
            family = scanner.require(_FAMILY, "`[node]` or `[node|parent:parent]`")
            parents[draft.declare(family[1])] = family[2]
    for child, names in parents.items():
        for parent in names.split(":") if names else ():
            draft.add_edge(draft.declared(parent), child)
    return draft


def _only(pattern: re.Pattern[str], text: str, what: str) -> re.Match[str]:
    if len(found := list(pattern.finditer(text))) != 1:
        raise InputError(f"the file has {len(found)} {what}. Keep exactly one graph in a file.")
    return found[0]


def _dagify(arguments: Iterator[list[str]]) -> Draft:
    draft, labels = Draft(), {}
    for tokens in arguments:
        key, value = (_unquoted(tokens[0]), tokens[2:]) if tokens[1:2] == ["="] else ("", tokens)
        if key in ("exposure", "outcome", "latent"):
            draft.fields[key] = _strings(value, f"`{key}`")
        elif key == "labels":  # c(x = "Dose"); labels that are computed are left out
            pairs = zip(value, value[1:], value[2:], strict=False)
            labels = {
                tidy(_unquoted(a)): b for a, sign, b in pairs if sign == "=" and b[0] in "\"'"
            }
        elif key != "coords":
            at = value.index("~") if "~" in value else 0
            is_hidden = value[at + 1 : at + 2] == ["~"]
            effects, causes = _terms(value[:at]), _terms(value[at + 1 + is_hidden :])
            if not effects or not causes:
                raise InputError(
                    f"can't read {quoted(' '.join(tokens))} in dagify(...). Write `effect ~ cause "
                    "+ cause`, `a ~~ b`, or one of exposure, outcome, latent, labels and coords."
                )
            for effect in effects:
                draft.add_edges(causes, [effect], "<->" if is_hidden else "->")
    for name in labels.keys() & draft.nodes.keys():
        draft.add_node(name, {"label": _unquoted(labels[name])})
    return draft


def _terms(tokens: list[str]) -> list[str]:
    """The names in `a + b + c`, or none if it is anything else."""
    names, signs = tokens[::2], tokens[1::2]
    is_sum = len(names) > len(signs) and set(signs) <= {"+"} and all(map(_NAME.fullmatch, names))
    return list(map(_unquoted, names)) if is_sum else []


def _arguments(scanner: Scanner) -> Iterator[list[str]]:
    """The tokens of each argument, from inside a call up to its closing bracket."""
    tokens: list[str] = []
    depth = 1
    while depth:
        token = scanner.require(_TOKEN, "`)` or a closing quote")[0]
        depth += (token in "([{") - (token in ")]}")
        if depth > 1 or (depth and token != ","):
            tokens.append(token)
        elif tokens:
            yield tokens
            tokens = []


def _strings(tokens: list[str], what: str) -> list[str]:
    """The texts in `"a"`, `c("a", "b")`, `paste0("a", "b")` or `NULL`."""
    if tokens[1:2] == ["("] and tokens[0] in ("c", "list", "paste", "paste0"):
        tokens = [token for token in tokens[2:-1] if token not in (",", "sep", "=")]
    if tokens != ["NULL"] and not all(token[0] in "\"'" for token in tokens):
        raise InputError(f"{what} is computed, and R is not run. Write it out, in quotes.")
    return [_unquoted(token) for token in tokens if token != "NULL"]


def _unquoted(token: str) -> str:
    if token[0] not in "\"'`":
        return token
    return re.sub(r"\\(.)", lambda sign: {"n": "\n", "t": "\t"}.get(sign[1], sign[1]), token[1:-1])
