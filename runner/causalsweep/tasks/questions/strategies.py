"""The shipped ways of asking a question, and how the steps of its chain are judged."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from causalsweep.core.asking import Ask, Strategy
from causalsweep.core.names import Names
from causalsweep.graphs.algorithms.formulas.grading import REPLY_LIMITS, formula_value
from causalsweep.graphs.algorithms.formulas.parsing import QUOTED, plain
from causalsweep.task_api.answer_line import read_answer_line
from causalsweep.task_api.case import ask_answer
from causalsweep.task_api.chain import Chain, Step
from causalsweep.tasks.questions.case import QuestionCase, is_within
from causalsweep.tasks.questions.queries import RUNGS
from causalsweep.tasks.questions.reading import UNDETERMINED, parse_answer

_ARROW = r"[\s*]*(?:-+>|=>|→|⟶|\\to|\\(?:long)?rightarrow)[\s*]*"


async def simple(case: QuestionCase, ask: Ask) -> Any:
    """The story and the question."""
    return await ask_answer("questions/simple", case, ask)


async def cot(case: QuestionCase, ask: Ask) -> Any:
    """Also a request to work through the graph, the query, the estimand and the number."""
    return await ask_answer("questions/cot", case, ask)


async def multi_step(case: QuestionCase, ask: Ask, *, conversation: bool = False) -> Any:
    """One call for each of those four, fed with what the model itself said before."""
    return await CHAIN.ask(case, ask.conversation() if conversation else ask)


def edges_in(case: QuestionCase, text: str) -> set[tuple[str, str]]:
    """The arrows between the story's variables, also in a path such as `A -> B -> C`."""
    name, find = rf"({QUOTED}|\b\w+)", Names(case.names).find
    pairs = re.findall(rf"{name}(?={_ARROW}{name})", plain(text, case.names))
    return {(cause, effect) for a, b in pairs if (cause := find(a)) and (effect := find(b))}


def _names_the_query(case: QuestionCase, text: str) -> bool:
    """Its name must be the only one, or else stand first and before its explanation."""
    words = re.sub(r"(explaining|collider)\W+(?=away|bias)", r"\1_", text.lower().replace("\\", ""))
    named = [word for word in re.findall(r"\w+", re.split("[:(]", words)[0]) if word in RUNGS]
    return set(named or RUNGS.keys() & re.findall(r"\w+", words)) == {case.problem.question.query}


def _has_the_value(case: QuestionCase, text: str) -> bool:
    """An estimand is judged by its value on the story's numbers, so every right one passes."""
    try:
        if case.target == UNDETERMINED:
            return parse_answer(text) == UNDETERMINED
        found = formula_value(text, replace(case.problem.model, dag=case.dag), case.problem.latent)
    except (ValueError, ArithmeticError):
        return False
    return is_within(found, case.target, 1e-6)


def _text(answer: str) -> str:
    """A step's answer goes on as it was written, so better judging never changes a prompt."""
    if not 0 < len(answer) <= REPLY_LIMITS.length:
        raise ValueError(answer)
    return answer


def _step(name: str, is_right: Callable[[QuestionCase, str], bool]) -> Step[QuestionCase]:
    return Step(
        name,
        lambda case, reply: read_answer_line(reply, _text),
        is_right,
        lambda noted: isinstance(noted, str),
    )


CHAIN = Chain(
    [
        _step("graph", lambda case, text: edges_in(case, text) == set(case.dag.edges())),
        _step("query", _names_the_query),
        _step("estimand", _has_the_value),
    ],
    last="number",
    column="{}_right",
)

STRATEGIES: dict[str, Strategy] = {one.__name__: one for one in (simple, cot, multi_step)}
