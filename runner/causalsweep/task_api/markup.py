"""Removes what surrounds an answer: the model's reasoning, Markdown and LaTeX."""

import re
from collections.abc import Iterator

# The groups hold the tags that close a block of reasoning.
_REASONING = re.compile(
    r"(?i:<(/?)(?:think|thinking|thoughts?|reasoning|scratchpad|\w{1,20}:think)>|\[(/?)think\])"
    r"|◁(/?)think▷|\Aanalysis(?=[^\s:,.])|<\|channel\|?>(?:analysis|commentary|thought)"
    r"|<\|(?:begin_of_thought|START_THINKING|inner_prefix)\|>|<｜begin▁of▁thinking｜>"
    r"|(assistantfinal|<\|channel\|>final(?:[^\n]{0,40}?<\|message\|>)?|<channel\|>"
    r"|<\|(?:end_of_thought|END_THINKING|inner_suffix|/think(?:ing)?)\|>|<｜end▁of▁thinking｜>"
    r"|\[BEGIN FINAL RESPONSE\]|\.\.\.done thinking\.|Here(?: is|'s) my response:)"
)
_SIGNS_OF_REASONING = (
    "<",
    "◁",
    "[/",
    "[THINK",
    "[BEGIN",
    "analysis",
    "assistantf",
    "...d",
    "y resp",
)
_CONTROL_TOKEN = re.compile(r"<\|\w{1,30}\|>|\[END FINAL RESPONSE\]")
_BRACE = re.compile(
    r"(?P<style>\\(?:boxed|fbox|text(?:bf|it|tt|rm)?|math(?:rm|bf|it|tt)) ?\{)"
    r"|\\[a-zA-Z]++|\\.|[{}]"
)
_MARKDOWN = re.compile(
    r"(?<![\w)])\*\*|\*\*(?![\w(])|`|(?<!\\)\$\$?( [^$]*+|[^$]*+(?<! ))\$\$?(?!\d)"
)
_LATEX = {
    **dict.fromkeys((r"\(", r"\)", r"\[", r"\]", r"\!", r"\left", r"\right", r"\displaystyle"), ""),
    **dict.fromkeys((r"\,", r"\;", r"\ ", r"\quad"), " "),
    **dict.fromkeys((r"\to", r"\rightarrow", r"\longrightarrow"), "→"),
    **dict.fromkeys((r"\emptyset", r"\varnothing"), "∅"),
    **{f"\\{sign}": sign for sign in "{}_%$&#*"},
    r"\approx": "≈",
}
_INVISIBLE = str.maketrans("\u00a0\u2009\u202f", "   ", "\u200b\u2060\ufeff\ufe0f")
_EDGES = " \t\n*✅✔✓☑✨⭐" + "".join(map(chr, range(0x1F300, 0x1F650)))  # with most emoji


def without_reasoning(reply: str) -> str:
    """The reply outside its thinking blocks and reasoning channels.

    A block that never closes runs to the end. A closing tag with no opener ends a block that began
    with the reply, since some chat templates put the opener in the prompt. Critiques and debates
    quote the result, so a change to it makes users pay for their later steps again.
    """
    if not any(sign in reply for sign in _SIGNS_OF_REASONING):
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
    return without_markup(text).strip(_EDGES).removesuffix(".").strip(_EDGES) or text.strip()


def without_markup(text: str) -> str:
    """Without Markdown's emphasis, or LaTeX's delimiters, styles and spacing."""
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
