"""The shipped ways of asking a question, and how the steps of its chain are judged."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from causalsweep.core.asking import Ask, Strategy
from causalsweep.core.spelling import Names
from causalsweep.graphs.algorithms.formulas.grading import REPLY_LIMITS, formula_value
from causalsweep.task_api.answer_types import choice, edges
from causalsweep.task_api.case import direct, from_template
from causalsweep.task_api.chain import Chain, Step
from causalsweep.tasks.questions.case import UNDETERMINED, QuestionCase, is_within, parse_answer
from causalsweep.tasks.questions.queries import RUNGS

_KINDS = {kind: kind.replace("_", " ") for kind in RUNGS}


async def multi_step(case: QuestionCase, ask: Ask, *, conversation: bool = False) -> Any:
    """Calls for the graph, the query, the estimand and the number, each fed with the earlier."""
    return await CHAIN.ask(case, ask.conversation() if conversation else ask)


def edges_in(case: QuestionCase, text: str) -> set[tuple[str, str]]:
    """The arrows in the note `graph`, where a user's strategy may have put any text."""
    with suppress(ValueError):
        return set(edges(Names(case.names), text))
    return set()


def _has_the_value(case: QuestionCase, text: str) -> bool:
    """An estimand is judged by its value on the story's numbers, so every right one passes."""
    try:
        if case.target == UNDETERMINED:
            return parse_answer(text) == UNDETERMINED
        found = formula_value(text, replace(case.problem.model, dag=case.dag), case.problem.latent)
    except (ValueError, ArithmeticError):
        return False
    return is_within(found, case.target, 1e-6)


def _graph(case: QuestionCase, text: str) -> str:
    return ", ".join(map(" -> ".join, edges(Names(case.names), text))) or "none"


def _formula(case: QuestionCase, text: str) -> str:
    """It goes on as it was written, so better judging never changes a prompt."""
    if len(text) > REPLY_LIMITS.length:
        raise ValueError(text)
    return text.replace("\n", " ")


_step = partial(Step[QuestionCase], fits=lambda noted: isinstance(noted, str), placeholder="...")
CHAIN = Chain(
    [
        _step("graph", _graph, lambda case, text: edges_in(case, text) == set(case.dag.edges())),
        _step(
            "query",
            lambda case, text: choice(_KINDS, text),
            lambda case, kind: kind == case.problem.question.query,
        ),
        _step("estimand", _formula, _has_the_value),
    ],
    last="number",
    column="{}_right",
)

STRATEGIES: dict[str, Strategy] = {
    "simple": from_template("questions/simple"),
    "direct": direct,
    "cot": from_template("questions/cot"),
    "multi_step": multi_step,
}
