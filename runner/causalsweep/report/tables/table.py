"""A table's compact form for people to read, and each of its file formats."""

import io
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby, takewhile
from unicodedata import normalize

import polars as pl
import polars.selectors as cs

from causalsweep.core.text import FORMULA, fixed, printable, wrapped
from causalsweep.stats.intervals import ALPHA
from causalsweep.stats.scores import LOSSES, ON_ALL
from causalsweep.task_api.exhibits import IS_MODEL, Table, percent
from causalsweep.task_api.layout import BASELINE, Layout, Metric
from causalsweep.task_api.task_results import UNSCORED

UNKNOWN = "–"

_REMARKS = ("no_interval", "interacts_with")
_WORDS = {"usd": "$", "s": "(s)"}
# What one of these costs has too many zeros to read.
_BY_THE_THOUSAND = {
    "usd_per_trial": "$ per 1,000 trials",
    "usd_per_call": "$ per 1,000 calls",
    "usd_per_correct": "$ per 1,000 correct",
}
_HEADINGS = _BY_THE_THOUSAND | {
    **dict.fromkeys(("p_holm", "p_adjusted"), "adjusted p"),
    "cost_usd": "total $",
    "latency_mean_s": "mean seconds",
    "latency_p50_s": "median seconds",
    "ok_share": "answered",
    "versus": "compared with",
    "versus_strategy": "its strategy",
    "versus_score": "its score",
}
# The files have these columns, but they would hide the few that a reader looks for.
_DETAIL = re.compile(
    r"p_t|p_guarded|test|family_size|choices|cases_(needed|for_.*)"
    r"|.+_(ok|of_means)|first_token_p90_s"
)

# An underscore inside a word, and a bracket that can't close a link, are already inert.
_MARKDOWN = re.compile(r"[\\`*|~$]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]")
_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})

ROWS_PER_PAGE = 36

_MOST_FLOATS = 10  # LaTeX stops when too many wait for a page
_NAME_LETTERS, _HEADING_LETTERS = 32, 12

_COMMANDS = (
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after \\ these would be read as its options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "–": "--",
        "−": "$-$",
        "×": r"$\times$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "α": r"$\alpha$",
        "β": r"$\beta$",
    }
)
_SPECIAL = re.compile(rf"[{re.escape(''.join(_COMMANDS))}]|[^\x00-\x7f]")
# What pdfLaTeX can set with no package: a letter with one of its accents, and a few signs.
_SETTABLE = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]|[ßæÆøØœŒłŁµ°±·—…]")
_LAST_LATIN = "ž"
_SHRINK = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi"
    r"\ifdim\dimexpr\ht0+\dp0>.72\textheight\sbox0{\resizebox*{!}{.72\textheight}{\usebox0}}\fi"
    r"\fi\usebox0"
)


def display(table: Table) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of cells, as plain text that is not yet escaped for any format."""
    columns, words = shown_columns(table), words_of(table.layouts)
    if "metric" in columns:  # which says what a row's amounts are
        metric = pl.col("metric").cast(str)
        factor = pl.when(metric.is_in(list(_BY_THE_THOUSAND))).then(1000).otherwise(1)
        amounts = (cs.float() & cs.matches("_amount(_low|_high)?$")).as_expr() * factor
        frame = table.frame.with_columns(amounts, metric.replace(_BY_THE_THOUSAND))
        table = replace(table, frame=frame)
    rows = zip(*(_cells(table, name) for name in columns), strict=True)
    return [heading(name, words) for name in columns], [list(row) for row in rows]


def numeric_columns(table: Table) -> list[bool]:
    """Which of the columns that `display` gives hold numbers."""
    return [table.frame[name].dtype.is_numeric() for name in shown_columns(table)]


def best_cells(table: Table) -> set[tuple[int, int]]:
    """The row and column in `display` of each best score, among rows with the same other labels.

    Scores that are written alike tie, and a tie of all rows has no best. Baselines take no part.
    """
    frame, columns = table.frame, shown_columns(table)
    if "model" not in columns or "versus" in columns:
        return set()
    numbers = (name for name in columns if frame[name].dtype.is_float())
    metrics = {name: metric for name in numbers if (metric := _metric(table, name))}
    if any(frame[name].sum() for name in (*LOSSES, UNSCORED) if name in frame):
        # Such a score leaves out the trials with no answer, so it may be best by declining.
        metrics = {name: metric for name, metric in metrics.items() if metric.worst is not None}
    best, held = set[tuple[int, int]](), _held_labels(table)
    for name, metric in metrics.items():
        written = (pl.col(name) * (1 + 1e-12)).round(metric.digits)
        score = pl.when(IS_MODEL).then(written) * metric.sign
        is_best = (score == score.max()) & (score > score.min())
        rows = frame.select((is_best.over(held) if held else is_best).arg_true()).to_series()
        best.update((row, columns.index(name)) for row in rows)
    return best


def _held_labels(table: Table) -> list[str]:
    """The labels in which rows must agree for their scores to compete."""

    def is_label(name: str) -> bool:
        return name != "n" and not (table.frame[name].dtype.is_float() and _metric(table, name))

    labels = takewhile(is_label, shown_columns(table))
    return [name for name in labels if name not in ("run", "model", "strategy")]


def caption(table: Table, best: Collection[tuple[int, int]]) -> str:
    """The note of a table that is shown with these cells in bold."""
    if not best:
        return table.note
    within = " among like rows" * bool(_held_labels(table))
    aside = ", baselines aside" * (BASELINE in table.frame["model"].cast(str))
    return f"{table.note} Bold marks a column's best score{within}{aside}.".strip()


def _metric(table: Table, name: str) -> Metric | None:
    """The metric that a column holds, also in a block such as "4 nodes: score"."""
    column = name.rpartition(": ")[2]
    return next((m for task in table.layouts for m in task.metrics if m.column == column), None)


def shown_columns(table: Table) -> list[str]:
    """Without details, the ends of intervals, and columns that say the same of every row."""
    frame = table.frame
    hidden = {f"{name}_{end}" for name in frame.columns for end in ("low", "high")}
    hidden |= {"ok_trials", "failed_trials"} if "n" in frame else set()
    if len({layout.correct_noun for layout in table.layouts}) > 1:
        hidden.add("usd_per_correct")
    usual = {axis.column: axis.usual for layout in table.layouts for axis in layout.axes}
    usual |= dict.fromkeys((*_REMARKS, "reasoning_tokens", "first_token_p50_s"))
    usual |= dict.fromkeys((*LOSSES, "reasked_share", "batch_calls"), 0) | {"ok_share": 1}
    hidden |= {name for name in usual if name in frame and {*frame[name]} <= {None, usual[name]}}
    own = {metric.column for layout in table.layouts for metric in layout.metrics}
    return [n for n in frame.columns if n not in hidden and (n in own or not _DETAIL.fullmatch(n))]


def words_of(layouts: Sequence[Layout]) -> dict[str, str]:
    """How these tasks write columns, and words of columns, in headings."""
    words = {word: text for layout in layouts for word, text in layout.words.items()}
    if layouts:
        words["usd_per_correct"] = f"$ per 1,000 {layouts[0].correct_noun}s"
    return words | {m.column: m.title for layout in layouts for m in layout.metrics if m.title}


def heading(name: str, words: Mapping[str, str]) -> str:
    if name in _HEADINGS:
        return words.get(name, _HEADINGS[name])
    parts = name.removesuffix("_share").removesuffix("_amount").replace(": ", ":_").split("_")
    return printable(words.get(name) or " ".join(words.get(w, _WORDS.get(w, w)) for w in parts))


def _cells(table: Table, name: str) -> list[str]:
    frame, write = table.frame, cache(_writer(table, name))  # values repeat in a long table
    blank = "" if name in _REMARKS else UNKNOWN
    texts = [blank if value is None else write(value) for value in frame[name].to_list()]
    if f"{name}_low" not in frame.columns or name in (*LOSSES, "ok_share", "reasked_share"):
        return texts
    lows, highs = (
        [UNKNOWN if end is None else write(end) for end in frame[f"{name}_{side}"]]
        for side in ("low", "high")
    )
    return [
        text if low == high == UNKNOWN else f"{text} [{low}, {high}]"
        for text, low, high in zip(texts, lows, highs, strict=True)
    ]


def _writer(table: Table, name: str) -> Callable[[float], str]:
    words, dtype = name.split("_"), table.frame[name].dtype
    if dtype == pl.Boolean:
        return lambda value: "yes" if value else "no"
    if not dtype.is_numeric():
        return lambda value: printable(str(value)).replace("\n", " ").replace("\t", " ")
    if dtype.is_integer():
        return "{:,}".format
    if any(name in (*task.scoring, *(a.column for a in task.axes)) for task in table.layouts):
        return "{:g}".format
    if metric := _metric(table, name) or _metric(table, name.removesuffix(ON_ALL)):
        return metric.shown
    if name in _BY_THE_THOUSAND:
        return lambda value: money(1000 * value)
    if "usd" in words:
        return money
    if words[0] == "p":
        return p_value
    if words[-1] == "share":
        return percent
    digits = max((m.digits for layout in table.layouts for m in layout.metrics), default=2)
    if words[-1] in ("s", "amount") or name.endswith("_per_1000_tokens"):
        return amount
    if "tokens" in words:
        return lambda value: fixed(value, 0)
    if "difference" in words:
        return lambda value: signed(value, digits)
    return lambda value: fixed(value, digits if words[-1] == "score" else 2)


def signed(value: float, digits: int) -> str:
    """What is not 0 never looks like it, so an interval can't seem to contradict its p-value."""
    shown = next((d for d in range(digits, digits + 5) if round(value, d)), digits)
    return "+" * (value > 0) + fixed(value, shown)


def p_value(p: float) -> str:
    """It is never rounded up to the level that it is under."""
    return "<0.001" if p < 0.001 else fixed(min(p, ALPHA - 0.001) if p < ALPHA else p, 3)


def money(usd: float) -> str:
    """Dollars and cents. Less than ten cents keeps two digits, down to a hundredth of a cent."""
    if usd == 0 or abs(usd) >= 0.0995:
        return fixed(usd, 2)
    if abs(usd) < 0.0001:
        return "<0.0001" if usd > 0 else ">-0.0001"
    return f"{usd:.{3 if abs(usd) >= 0.00995 else 4}f}"


def amount(value: float) -> str:
    """About three digits, without an exponent."""
    if value == 0 or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.{2 - int(f'{value:.2e}'.split('e')[1])}f}"


def csv(frame: pl.DataFrame) -> bytes:
    """Text that a spreadsheet would run gets an apostrophe before it. Numbers stay as they are."""
    return frame.with_columns(cs.string().str.replace(FORMULA, "'${1}")).write_csv().encode()


def markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text).translate(_HTML)


def _markdown(table: Table) -> bytes:
    (header, rows), best = display(table), best_cells(table)
    cells = [list(map(markdown_text, row)) for row in (header, *rows)]
    for row, column in best:
        cells[row + 1][column] = f"**{cells[row + 1][column]}**"
    lines = [f"| {' | '.join(row)} |" for row in cells]
    lines.insert(1, "|" + "".join("---:|" if n else "---|" for n in numeric_columns(table)))
    title, note = map(markdown_text, (table.title, caption(table, best)))
    return "\n".join([f"# {title}", "", *lines, "", note, ""]).encode()


def _parquet(table: Table) -> bytes:
    table.frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


FORMATS: Mapping[str, Callable[[Table], bytes]] = {
    "csv": lambda table: csv(table.frame),
    "md": _markdown,
    "tex": lambda table: latex(table).encode(),
    "parquet": _parquet,
}


def latex(table: Table) -> str:
    """A long table goes on over several floats, and each shrinks if it would run off its page."""
    (header, rows), best, numeric = display(table), best_cells(table), numeric_columns(table)
    # A model with several rows is named on a line above them, which leaves the numbers its width.
    first = int(header[0] == "model" and len({row[0] for row in rows}) * 1.5 <= len(rows))
    sides = "".join("r" if is_number else "l" for is_number in numeric[first:])
    names = [_stacked(name.rpartition(": ")[2], _HEADING_LETTERS, "b") for name in header[first:]]
    title, lines = escaped(table.title), [r"% Needs \usepackage{booktabs,graphicx}."]
    for number, start in enumerate(range(0, len(rows), ROWS_PER_PAGE), 1):
        lines += [r"\begin{table}", r"\centering"]
        if start:
            lines.append(rf"\addtocounter{{table}}{{-1}}\caption[]{{{title}, continued.}}")
        else:
            lines.append(rf"\caption[{title}]{{{title}. {escaped(caption(table, best))}}}")
            lines.append(rf"\label{{tab:{re.sub('[^A-Za-z0-9]', '-', table.name)}}}")
        lines += [
            rf"\smallskip\sbox0{{\small\tabcolsep=3pt\begin{{tabular}}{{{sides}}}",
            r"\toprule",
        ]
        lines += [*_spanning_header(header[first:]), " & ".join(names) + r" \\"]
        for i, row in enumerate(rows[start : start + ROWS_PER_PAGE], start):
            is_new = i == start or (first and row[0] != rows[i - 1][0])
            lines += [r"\midrule"] * is_new
            if is_new and first:
                model = _stacked(row[0], 2 * _NAME_LETTERS, "t")
                lines.append(rf"\multicolumn{{{len(sides)}}}{{l}}{{\itshape {model}}} \\")
            cells = [
                escaped(cell.replace("-", "−")) if is_number else _stacked(cell, _NAME_LETTERS, "t")
                for cell, is_number in zip(row, numeric, strict=True)
            ]
            cells = [rf"\textbf{{{c}}}" if (i, j) in best else c for j, c in enumerate(cells)]
            lines.append(" & ".join(cells[first:]) + r" \\")
        lines += [r"\bottomrule", r"\end{tabular}}", _SHRINK, r"\end{table}"]
        lines += [r"\clearpage"] * (number % _MOST_FLOATS == 0)
    return "\n".join(lines) + "\n"


def _stacked(text: str, letters: int, base: str) -> str:
    """A long text goes on several lines of its cell."""
    first, *rest = map(escaped, wrapped(text, letters, 20).split("\n"))
    lines = r"\\".join([first, *rest])
    return rf"\begin{{tabular}}[{base}]{{@{{}}l@{{}}}}{lines}\end{{tabular}}" if rest else first


def escaped(text: str) -> str:
    return _SPECIAL.sub(lambda found: _character(found[0]), text)


@cache
def _character(character: str) -> str:
    if character in _COMMANDS:
        return _COMMANDS[character]
    decomposed = normalize("NFD", character) if character <= _LAST_LATIN else character
    if _SETTABLE.fullmatch(decomposed):
        return character
    # XeLaTeX and LuaLaTeX take any character, but one unknown to pdfLaTeX would stop it.
    return rf"\ifdefined\Umathchar {character}\else(U+{ord(character):04X})\fi{{}}"


def _spanning_header(header: list[str]) -> list[str]:
    """Neighbouring columns named "group: name" get a line above them that names the group."""
    spans, rules, start = [], [], 1
    for group, members in groupby(name.rpartition(": ")[0] for name in header):
        width = len(list(members))
        spans.append(rf"\multicolumn{{{width}}}{{c}}{{{escaped(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
        start += width
    return [" & ".join(spans) + r" \\", " ".join(rules)] if rules else []
