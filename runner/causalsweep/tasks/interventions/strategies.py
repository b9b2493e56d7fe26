"""The shipped ways of experimenting."""

import re
from functools import partial
from itertools import count
from typing import Any

import orjson

from causalsweep.core.asking import Ask, NoAnswer, Placeholder, Reply, Schema
from causalsweep.core.spelling import Names
from causalsweep.task_api import answer_types
from causalsweep.task_api.case import reply_schema
from causalsweep.task_api.reading import MOST_CHARACTERS, read_answer, without_reasoning
from causalsweep.tasks.interventions.case import MOST_BAD_MOVES, InterventionCase

_MOVE = re.compile(
    r"\b(?:(experiment)(?: ?#?\d{1,2})?|answer)[*_\"]{0,3} ?[:：]|\banswer(?: is\b|>|\W{0,3}$)",
    re.I | re.M,
)
_REQUEST = re.compile(r"^\W{0,6}experiment[*_]{0,2}:", re.I | re.M)


async def explore(case: InterventionCase, ask: Ask) -> Any:
    """A dialogue, in which each reply ends with an experiment or with the answer."""
    lab, dialogue, turns = case.lab(ask), ask.conversation(), count(1)
    unreadable = count(1)
    template, news, is_ready = "interventions/explore", "", False
    while True:
        left = 0 if is_ready else lab.left
        prompt, schema = case.request(template, ask.structured, news=news, left=left)
        # A structured reply first says whether to go on, and the answer has a turn of its own.
        choice = _choice_schema(case) if schema and left else None
        reply = await dialogue(prompt, step=f"turn_{next(turns)}", schema=choice or schema)
        template = "interventions/next"
        if left and reply and isinstance(reply, Placeholder):
            news = lab.run([])  # so that `plan` counts the whole budget
            continue
        try:
            randomise = _chosen(reply) if choice else _proposed(case, reply, left)
            if randomise is None and not choice:
                return lab.answer(reply)
        except NoAnswer:
            if not left or not reply.strip():  # hosts refuse a dialogue with an empty turn
                raise
            ask.note(unreadable_corrected=next(unreadable))
            news = lab.correct("I could not read your reply as exactly one experiment or answer")
            continue
        if is_ready or not lab.has_patience:
            raise NoAnswer("unparsed", reply.step)
        is_ready = randomise is None
        news = "" if randomise is None else lab.run(randomise)


def _proposed(case: InterventionCase, reply: Reply, left: int) -> list[str] | None:
    """The variables to randomise, or None if the reply's last move is no experiment."""
    text = without_reasoning(reply)[-MOST_CHARACTERS:]
    moves = list(_MOVE.finditer(text))
    rest = text[moves[-1].end() :] if moves and moves[-1][1] else None
    if rest is None or "\\boxed" in rest:
        if left and _REQUEST.search(text):  # it answered without waiting for the results
            raise NoAnswer("unparsed", reply.step)
        return None
    parse = partial(_variables, Names(case.nodes))
    return read_answer(f"Experiment: {rest.lstrip('*_')}", parse, "Experiment")


def _variables(names: Names, text: str) -> list[str]:
    """One word that names no variable is kept, so that the correction can quote it."""
    listed = re.sub(r"(?i)^randomi[sz]e ", "", text)
    return answer_types.nodes(names, f"[{listed}]" if listed.isalnum() else listed)


def _choice_schema(case: InterventionCase) -> Schema:
    allowed = {"type": "string", "enum": [n for n in case.nodes if n not in case.ends[:1]]}
    move = {"type": "string", "enum": ["experiment", "answer"]}
    return reply_schema({"next": move, "randomise": {"type": "array", "items": allowed}}, True)


def _chosen(reply: Reply) -> list[str] | None:
    """The same as `_proposed`, for a structured reply."""
    try:
        said = orjson.loads(without_reasoning(reply))
        return None if said["next"] == "answer" else [str(name) for name in said["randomise"]]
    except (ValueError, KeyError, TypeError):
        raise NoAnswer("unparsed", reply.step) from None


async def with_tools(case: InterventionCase, ask: Ask) -> Any:
    """The same experiments, as calls of a tool."""
    lab = case.lab(ask)

    def experiment(randomise: list[str]) -> str:
        """Randomises the named variables in fresh units. An empty list only observes."""
        return f"{lab.run(randomise)}\n\nExperiments left: {lab.left}."

    prompt, schema = case.request("interventions/with_tools", ask.structured)
    rounds = lab.left + MOST_BAD_MOVES
    return lab.answer(await ask(prompt, schema=schema, tools=[experiment], max_rounds=rounds))


async def given(case: InterventionCase, ask: Ask) -> Any:
    """One prompt, with the results of the experiments that `planned_design` runs."""
    return await from_template("interventions/given", case, ask)


async def from_template(template: str, case: InterventionCase, ask: Ask) -> Any:
    """The template's `description` ends with the results, since it has no way to get others."""
    lab = case.lab(ask)
    results = [lab.run(case.nodes[node] for node in chosen) for chosen in case.problem.planned()]
    description = "\n\n".join([case.description, *results])
    prompt, schema = case.request(template, ask.structured, description=description)
    return lab.answer(await ask(prompt, schema=schema))


_OWN_DATA = "its calls would not all see the same experiments, or would together exceed the budget"
REFUSALS = {
    (shared, base): f'{_OWN_DATA}. Give it base = "given".'
    for shared in ("self_consistency", "self_critique", "plan_and_solve", "debate")
    for base in ("with_tools", *["explore"] * (shared == "self_consistency"))
}
