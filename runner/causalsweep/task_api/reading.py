"""The one reader of answers. It takes time linear in the length of the reply.

It removes the reasoning, finds the last marked answer, unwraps it, and hands it to a strict parser
from `answer_types`. Unmarked prose is never searched. A wrong reading is a fault, while `unparsed`
costs one short follow-up, so when in doubt don't add a pattern.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

import orjson

from causalsweep.core.asking import NoAnswer
from causalsweep.core.spelling import folded

T = TypeVar("T")

MOST_CHARACTERS = 60_000
_MOST_MARKS = 4
"""Only a reply's end and its last few marks are read, so that no reply holds up other calls."""

REMARK = re.compile(
    r" \(([^()]++)\)$|(?:[.;!] | [-–—] (?!\d)|—|,? (?=because |since )|, (?=as |which ))(.+)"
)
_HEDGE = re.compile(
    r"\b(?:or|if|unless|maybe|perhaps|possibly|but|however|also|alternatively|depends)\b|\?", re.I
)
CORRECTION = re.compile(
    r"\b(?:final|correct(?:ed|ion)|revised|updated|wait|actually|mistake)\b", re.I
)
TAKEN_BACK = re.compile(
    r"(?:^|[.!?] )\W{0,4}(?:(?:oh|but|hm+),? )?(?:wait|oops|sorry|no,|or\b|correction|edit:"
    r"|on second thought|actually\b(?![^.\n]{0,80}\b(?:also|confirms)\b))"
    r"|\b(?:that|this|I|above)(?:['’]s| is| was) (?:wrong|incorrect|not right)"
    r"|\b(?:my|made a) mistake|\bscratch that|\bshould (?:be|have been) [-\d\[{]"
    r"""|["“]answer:?["”]""",  # The request for an answer follows, so this is the prompt's echo.
    re.I | re.M,
)
HYPOTHETICAL = re.compile(
    r"^\W{0,9}(?:example|if|unless|suppose|had|were|otherwise)\b(?! we\b)"
    r"|\bfor (?:example|instance)\b"
    r"|\b(?:looks? like|whether|wrong|incorrect|naive|draft)\b|(?:n't|\bnot) (?:think|sure|say)",
    re.I,
)
_ADDS = re.compile(r"and |plus |(?:in )?(?:thousand|[mb]illion|per ?cent)", re.I)
_FENCE = re.compile(r"```\w*+|\$\$|\\\[|\\\]")
_BULLET = re.compile(r"(?:[-*•]|\d{1,4}[.)]) ++(.+)")
_LIST_LINE = re.compile(r"[^:.]{1,80}(?:->|→)[^:.]{1,80}|[\[{].*[\]}],?")
_GOES_ON = re.compile(r"(?:[,=+/×·(\[{]| \*|\\times|\\cdot)\n|\n[=×·)\]}]")
_USUAL = re.compile(
    r"Answer: (?!.*(?i:answer))([\w\['\"-](?:[\w ,.'\"\[\]>-]{0,500}[\w\]'\"])?)", re.A
)
"""A last line with nothing to unwrap. If it is the only mark, the rest need not be read."""
_SENTENCE_END = re.compile(r"[.!?] ")
_PROSE = re.compile(r"(?:\b[^\W\d]++ ){8}")

# The groups hold the tags that close a block of reasoning.
_REASONING = re.compile(
    r"(?i:<(/?)(?:think|thinking|thoughts?|reasoning|scratchpad|\w{1,20}:think)>|\[(/?)think\])"
    r"|◁(/?)think▷|\Aanalysis(?=[^\s:,.])|<\|channel\|?>(?:analysis|commentary|thought)"
    r"|<\|(?:begin_of_thought|START_THINKING|inner_prefix)\|>|<｜begin▁of▁thinking｜>"
    r"|(assistantfinal|<\|channel\|>final(?:[^\n]{0,40}?<\|message\|>)?|<channel\|>"
    r"|<\|(?:end_of_thought|END_THINKING|inner_suffix|/think(?:ing)?)\|>|<｜end▁of▁thinking｜>"
    r"|\[BEGIN FINAL RESPONSE\]|\.\.\.done thinking\.|Here(?: is|'s) my response:)"
)
# Far quicker to look for than `_REASONING`. An arrow such as `<-` opens no tag.
_SIGNS_OF_REASONING = ("◁", "[/", "[THINK", "[BEGIN", "assistantf", "...d", "y resp")
_TAG_START = re.compile(r"<[\w/|｜]")
_CONTROL_TOKEN = re.compile(r"<\|\w{1,30}\|>|\[END FINAL RESPONSE\]")
_BRACE = re.compile(
    r"(?P<style>\\(?:boxed|fbox|text(?:bf|it|tt|rm)?|math(?:rm|bf|it|tt)) ?\{)"
    r"|\\[a-zA-Z]++|\\.|[{}]"
)
_MARKDOWN = re.compile(
    r"(?<![\w)])\*\*|\*\*(?![\w(])|`|(?<!\\)\$\$?( [^$]*+|[^$]*+(?<! ))\$\$?(?!\d)"
)
_MARKUP_SIGN = re.compile(r"[*`$\\{]")
_LATEX = {
    **dict.fromkeys((r"\(", r"\)", r"\[", r"\]", r"\!", r"\left", r"\right", r"\displaystyle"), ""),
    **dict.fromkeys((r"\,", r"\;", r"\ ", r"\quad"), " "),
    **dict.fromkeys((r"\to", r"\rightarrow", r"\longrightarrow"), "→"),
    **dict.fromkeys((r"\emptyset", r"\varnothing"), "∅"),
    **{f"\\{sign}": sign for sign in "{}_%$&#*"},
    r"\approx": "≈",
}
_INVISIBLE = str.maketrans("\u00a0\u2009\u202f", "   ", "\u200b\u2060\ufeff\ufe0f")
_EMOJI = "✅✔✓☑✨⭐" + "".join(map(chr, range(0x1F300, 0x1F650)))  # most of them


class InDoubt(ValueError):
    """Raised by a parser when dropping a trailing remark could drop a part of the answer."""


class _Mark(NamedTuple):
    answer: str
    first: int
    end: int
    """It takes up the lines from `first` to before `end`."""
    lead: str = ""
    """What stands before it in its sentence, such as "Corrected"."""
    is_label: bool = True
    rest: str = ""
    """What follows it on its line."""


def read_answer(reply: str, parse: Callable[[str], T], label: str = "Answer") -> T:
    """The reply's last marked answer. Raises `NoAnswer` if there is none that it stands by.

    `parse` raises `ValueError` on text that is no answer. The marks are a line's `label`, an
    `<answer>` tag, a LaTeX box, a closing "the answer is", a key of a closing JSON object, and
    being the reply's only line. With another label than `Answer`, only labels and keys count.
    """
    with suppress(ValueError, ArithmeticError):
        return _read(without_reasoning(reply), parse, label.strip(" :").lower())
    raise NoAnswer("unparsed", getattr(reply, "step", ""))


def _read(text: str, parse: Callable[[str], T], label: str) -> T:
    before, _, last_line = text.rpartition("\n")
    if label == "answer" and (usual := _USUAL.fullmatch(last_line)) and _is_unmarked(before):
        return parse_unwrapped(usual[1], parse)
    text, in_json = _split_json(text, label)
    text = text[-MOST_CHARACTERS:].replace("<answer>", "\nAnswer: ").replace("</answer>", "\n\n")
    lines = [line.strip() for line in text.strip().splitlines()]
    marks = [*_marks(lines, label), *(_Mark(one, len(lines), len(lines)) for one in in_json)]
    if not marks and label == "answer":
        (line,) = (line for line in lines if line and not _FENCE.fullmatch(line))
        if len(line) <= 120 or not _PROSE.search(line):
            return parse_unwrapped(unwrap(line), parse)
    parse_fully = partial(parse_unwrapped, parse=parse)
    read = [(mark, _attempt(parse_fully, mark.answer)) for mark in marks[-_MOST_MARKS:]]
    if any(mark.is_label for mark, _ in read):  # Prose may go on to talk about the answer.
        read = [(mark, values) for mark, values in read if values or mark.is_label]
    *earlier, (last, values) = read
    answer = values[0] if values else parse_fully(last.answer)  # which raises
    after = "\n".join([last.rest, *lines[last.end :]]).strip()
    if TAKEN_BACK.search(after) or HYPOTHETICAL.search(_lead_in(last, lines)):
        raise ValueError("it is taken back, or only supposed")
    below = after.partition("\n")[0]
    if len(below.split()) <= 3 and below and _attempt(parse, unwrap(below)) not in ([], [answer]):
        raise ValueError("the next line is one more answer")
    rivals = [mark for mark, values in earlier if values and values != [answer]]
    if rivals and not _replaces(last, rivals[-1], lines, after):
        raise ValueError("there are several answers")
    return answer


def _is_unmarked(text: str) -> bool:
    """Whether it has no mark, and does not lead into one."""
    return not (text.rstrip().rstrip("*").endswith(":") or "\\" in text or "answer" in text.lower())


def _replaces(last: _Mark, rival: _Mark, lines: list[str], after: str) -> bool:
    """Whether the reply corrects its earlier answer, or reasons on and closes with a new one."""
    between = " ".join([rival.rest, *lines[rival.end : last.first]]).strip()
    if CORRECTION.search(f"{between} {last.lead}"):
        return True
    if not last.is_label or last.lead.strip():
        return False
    is_reasoned = len(between.split()) > 3 and not between.endswith(":") and not after
    return is_reasoned or not rival.is_label or bool(rival.lead.strip())


def _lead_in(mark: _Mark, lines: list[str]) -> str:
    """The unfinished sentence that leads to the mark, also from the line above."""
    above = next(filter(None, reversed(lines[: mark.first])), "").rstrip("*")
    return _SENTENCE_END.split(f"{above * above.endswith(':')} {mark.lead}")[-1]


def _attempt(parse: Callable[[str], T], text: str) -> list[T]:
    """The answer, or nothing. A user's parser may raise anything on text that is no answer."""
    with suppress(Exception):
        return [parse(text)]
    return []


def parse_unwrapped(text: str, parse: Callable[[str], T]) -> T:
    """The whole text or, if that is no answer, what stands before a remark that casts no doubt."""
    if not text:
        raise ValueError("it is empty")
    try:
        return parse(text)
    except ValueError as error:
        if isinstance(error, InDoubt) or not (found := REMARK.search(text)):
            raise
    answer, remark = parse(unwrap(text[: found.start()])), found[1] or found[2]
    is_phrase = " " in remark or remark.startswith(("approx", "round"))
    # The remark may be a second answer, but that shows nothing where any phrase is one.
    second = [] if is_phrase and _attempt(parse, "any plain phrase") else _attempt(parse, remark)
    agrees = second == [answer] if second else is_phrase
    if not agrees or casts_doubt(remark) or _ADDS.match(remark):
        raise ValueError("the remark casts doubt on it")
    return answer


def casts_doubt(remark: str) -> bool:
    return bool(_HEDGE.search(remark) or TAKEN_BACK.search(remark))


def _split_json(text: str, label: str) -> tuple[str, list[str]]:
    """The text before a closing JSON object that has the label as a key, and that key's value."""
    body = text.rstrip("` \r\n")
    for start in (0, body.rfind("\n{") + 1) if body.endswith("}") else ():
        with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
            for key, value in orjson.loads(body[start:]).items():
                if folded(key) in (folded(label), f"final{folded(label)}"):
                    said = unwrap(value) if isinstance(value, str) else orjson.dumps(value).decode()
                    return body[:start], [said]
    return text, []


def _marks(lines: list[str], label: str) -> Iterator[_Mark]:
    labelled, stated = _patterns(label)
    word, is_answer = label.partition(" ")[0], label == "answer"
    likely = [n for n, line in enumerate(lines) if word in line.lower() or "\\boxed" in line]
    for first in likely[-10 * _MOST_MARKS :]:
        line = without_markup(lines[first])
        found = [*labelled.finditer(line)] or [*stated.finditer(line)] * is_answer
        stops = [one.start() for one in found[1:]] + [len(line)]
        for one, stop in list(zip(found, stops, strict=False))[-_MOST_MARKS:]:
            answer, end = _extent(line[one.end() : stop], lines, first + 1)
            if (again := labelled.match(answer) or stated.match(answer)) is not None:
                answer = unwrap(answer[again.end() :])
            if one.re is labelled:
                yield _Mark(answer, first, end, one["lead"] or "")
            elif not any(lines[end:]) or "\\boxed" in lines[first]:
                yield _Mark(answer, first, end, line[: one.end()], is_label=False)
        if is_answer and not found:
            for lead, answer, rest in boxes(lines[first], _MOST_MARKS):
                yield _Mark(unwrap(answer), first, first + 1, lead, is_label=False, rest=rest)


@lru_cache(maxsize=64)
def _patterns(label: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """A label or heading that starts a line or a sentence, and the words "the answer is"."""
    # Words before another label name another thing, as in "Treatment ancestors".
    lead = r"(?:[\w'’]{1,20}+,? ){0,3}?" if label == "answer" else "(?:final |corrected )?"
    start = r"(?:^|(?<=[.!?] ))[^\w\"“❌~]{0,12}+(?:\d[.)] )?_{0,2}"
    return (
        re.compile(rf"{start}(?P<lead>{lead}){re.escape(label)}[*_]{{0,2}}(?: ?[:：]_*+|$)", re.I),
        re.compile(r"\b(?:the|my) (?:final |correct )?answer is\b:?", re.I),
    )


def _extent(start: str, lines: list[str], end: int) -> tuple[str, int]:
    """The answer that begins with `start` and may go on from line `end`, and the line after it."""
    parts = [start.strip()]
    if not start.strip(" *"):  # It stands below its label: a list, a paragraph or a block.
        parts, is_list = [], False
        while end < len(lines):
            line, bullet = lines[end], _BULLET.fullmatch(lines[end])
            is_gap = not line or _FENCE.fullmatch(line)
            is_list = is_list if parts else bool(bullet)
            if (not bullet and not is_gap) if is_list else (parts and is_gap):
                break
            parts += [] if is_gap else [bullet[1] if bullet and is_list else line]
            end += 1
        if is_list and len(parts) == 1 and parts[0][0].isdigit():
            return "", end  # "- 0.2" may be a bullet or a minus.
        return unwrap((", " if is_list else "\n").join(parts)), end
    while end < len(lines) and (
        _GOES_ON.search(f"{parts[-1][-6:]}\n{lines[end][:1]}")
        or (_LIST_LINE.fullmatch(lines[end]) and _LIST_LINE.fullmatch(parts[-1]))
    ):
        parts.append(lines[end])
        end += 1
    return unwrap("\n".join(parts)), end


def without_reasoning(reply: str) -> str:
    """The reply outside its thinking blocks and reasoning channels.

    A block that never closes runs to the end. A closing tag with no opener ends a block that began
    with the reply, since some chat templates put the opener in the prompt. Critiques and debates
    quote the result, so a change to it makes users pay for their later steps again.
    """
    has_sign = _TAG_START.search(reply) or any(map(reply.__contains__, _SIGNS_OF_REASONING))
    if not (has_sign or reply.startswith("analysis")):
        return reply.strip()
    kept: list[str] = []
    position, thinking = 0, False
    for tag in _REASONING.finditer(reply):
        closes = any(tag.groups())
        if not thinking:
            kept = [] if closes else kept
            kept.append("" if closes else reply[position : tag.start()])
        position, thinking = tag.end(), not closes
    kept.append("" if thinking else reply[position:])
    return _CONTROL_TOKEN.sub("", "\n".join(filter(None, kept))).strip()


def unwrap(text: str) -> str:
    """An answer without its markup, an emoji beside it or a final full stop."""
    edges = " \t\n*" + _EMOJI * (not text.isascii())
    return without_markup(text).strip(edges).removesuffix(".").strip(edges) or text.strip()


def without_markup(text: str) -> str:
    """Without Markdown's emphasis, or LaTeX's delimiters, styles and spacing."""
    if text.isascii() and not _MARKUP_SIGN.search(text):
        return text
    closers: list[str] = []

    def replace(token: re.Match[str]) -> str:
        if token["style"] or token[0] == "{":
            closers.append("" if token["style"] else "}")
            return "" if token["style"] else "{"
        if token[0] == "}":
            return closers.pop() if closers else "}"
        # A command that stays must not run into the text of a style after it.
        gap = " " * (token[0][1].isalpha() and text.startswith("\\", token.end()))
        return _LATEX.get(token[0], token[0] + gap)

    text = _MARKDOWN.sub(r"\1", text if text.isascii() else text.translate(_INVISIBLE))
    return (_BRACE.sub(replace, text) if "\\" in text else text).replace("{,}", ",")


def boxes(line: str, most: int) -> Iterator[tuple[str, str, str]]:
    """The line's last LaTeX boxes: what precedes each, what it holds and what follows it."""
    for box in list(re.finditer(r"\\boxed ?\{", line))[-most:]:
        depth = 0
        for token in _BRACE.finditer(line, box.start()):
            depth += bool(token["style"] or token[0] == "{") - (token[0] == "}")
            if depth == 0:
                yield line[: box.start()], line[box.end() : token.start()], line[token.end() :]
                break
        else:
            yield line[: box.start()], "", ""
