"""Questions: the model reads a story with probabilities, and gives a number if there is one."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from causalsweep.core.asking import Ask
from causalsweep.core.spelling import Names
from causalsweep.graphs.algorithms.formulas.grading import REPLY_LIMITS, formula_value
from causalsweep.task_api.answer_types import choice, edges
from causalsweep.task_api.case import (
    Drawing,
    EdgeMark,
    NodeMark,
    Outcome,
    compared,
    direct,
    from_template,
    why_unanswered,
)
from causalsweep.task_api.catalog import exhibits_in
from causalsweep.task_api.chain import Chain, Step
from causalsweep.task_api.layout import Axis, Metric, Row
from causalsweep.task_api.task import Task
from causalsweep.tasks.graph_task import GRAPH_AXES, GRAPH_COLUMNS, GRAPH_FEATURES, GraphTask
from causalsweep.tasks.questions.case import (
    UNDETERMINED,
    Answer,
    QuestionCase,
    is_within,
    parse_answer,
)
from causalsweep.tasks.questions.queries import MISTAKES, RUNGS, value
from causalsweep.tasks.questions.series import QuestionPool, QuestionSettings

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


COLUMNS = {
    **dict.fromkeys(GRAPH_FEATURES, int),
    "rung": int,
    "query": str,
    "family": str,
    "determined": bool,
    "true_value": float,
    "answered_value": float,
    "correct": bool,
    "verdict": bool,
    "absolute_error": float,
    "mistake": str,
    **CHAIN.column_types,
}

_RELATED = {
    **dict.fromkeys(("late", "ett"), ("ate",)),
    **dict.fromkeys(("cde", "nie"), ("ate", "nde")),
    "nde": ("ate", "nie"),
    "pn": ("ps", "pns"),
    "ps": ("pn", "pns"),
    "pns": ("pn", "ps"),
}

_MEANINGS = {
    "right": "The share of trials in which the step is right.",
    "first_error_share": "The share of trials in which it is the first wrong step.",
    **{
        f"{kind}_share": f"The share of trials whose answer has this mistake. {words}."
        for kind, words in MISTAKES.items()
    },
}


def score(case: QuestionCase, outcome: Outcome, settings: QuestionSettings) -> Row:
    row: Row = {"correct": False, "verdict": False, "absolute_error": None}
    if outcome.status == "ok":
        answer, target = outcome.answer, case.target
        row["correct"] = is_within(answer, target, settings.tolerance)
        row["verdict"] = (answer == UNDETERMINED) == (target == UNDETERMINED)
        if not isinstance(answer, str):
            row["answered_value"] = answer
            row["absolute_error"] = None if isinstance(target, str) else abs(answer - target)
        if not row["correct"]:
            row["mistake"] = _mistake(case, answer, settings.tolerance)[0]
    return row | CHAIN.scores(case, outcome, row["correct"])


def _mistake(case: QuestionCase, answer: Answer, tolerance: float) -> tuple[str, str]:
    """The kind of mistake, and for `other_query` which one."""
    if isinstance(case.target, str):
        return "unsound", ""
    if isinstance(answer, str):
        return "gave_up", ""
    model, question = case.problem.model, case.problem.question
    is_near = partial(is_within, answer, tolerance=tolerance)
    if RUNGS[question.query] > 1 and is_near(case.associational):
        return "conditioning", ""
    for query in _RELATED.get(question.query, ()):
        if is_near(value(model, replace(question, query=query))):
            return ("total_effect", "") if query == "ate" else ("other_query", query)
    is_chance = question.query in ("marginal", "conditional", "pn", "ps", "pns", "counterfactual")
    if is_near(1 - case.target if is_chance else -case.target):
        return "complement" if is_chance else "wrong_sign", ""
    # Any number up to 1 is within the tolerance of 0 once it is divided by 100.
    is_telling = abs(answer) > 1 and abs(case.target) > tolerance
    is_percent = is_telling and is_within(answer / 100, case.target, tolerance / 2)
    return "percent" if is_percent else "other", ""


def explain(case: QuestionCase, outcome: Outcome, settings: QuestionSettings) -> list[str]:
    problem, question = case.problem, case.problem.question
    lines = [f"The query is `{question.query}`, on rung {RUNGS[question.query]}."]
    if problem.rival:
        low, high = sorted(value(model, question) for model in (problem.model, problem.rival))
        lines.append(
            f"It cannot be determined: two models that fit the whole story give {low:z.3f} and "
            f"{high:z.3f}."
        )
    elif question.query == "counterfactual":
        x, y = case.names[question.x], case.names[question.y]
        lines.append(
            f"The right answer is {_shown(case.target)}. That is the chance, given what is known "
            f"of the unit, that the rules lead to {y} = 1 with {x} set to {question.level}."
        )
    else:
        lines.append(f"The right answer is {_shown(case.target)}, which is {case.estimand}.")
    if outcome.status != "ok":
        lines.append(f"{why_unanswered(outcome)}.")
    elif is_within(outcome.answer, case.target, settings.tolerance):
        lines.append(f"The answer, {_shown(outcome.answer)}, is correct.")
    else:
        kind, which = _mistake(case, outcome.answer, settings.tolerance)
        reason = MISTAKES[kind] + f", `{which}`" * bool(which)
        lines.append(f"The answer, {_shown(outcome.answer)}, is wrong. {reason}.")
    for step, right in CHAIN.judge(case, outcome, False).items():
        if (said := CHAIN.said(outcome).get(step)) is not None:
            better = "" if right else f" A right answer is: {case.right_replies[step]}."
            lines.append(f"Step `{step}` is {'right' if right else 'wrong'}: {said}.{better}")
    return lines


def _shown(answer: Answer) -> str:
    return f'"{answer}"' if isinstance(answer, str) else f"{answer:z.4f}"


def draw(case: QuestionCase, outcome: Outcome, settings: QuestionSettings) -> Drawing:
    """The story's graph. After a chain, it also shows which edges the model found."""
    question, true = case.problem.question, case.dag.edges()
    edges: list[tuple[str, str, EdgeMark]] = [(cause, effect, "") for cause, effect in true]
    if isinstance(written := outcome.notes.get("graph"), str):
        said = {edge for edge in edges_in(case, written) if {*edge} <= {*case.names}}
        edges = [(*edge, compared(edge in said, edge in true)) for edge in sorted({*true, *said})]
    marks: dict[str, list[NodeMark]] = {n: ["latent"] for n in case.dag.named(case.problem.latent)}
    marks[case.names[question.y]] = ["outcome"]
    if question.query != "marginal":
        marks[case.names[question.x]] = ["treatment"]
    return Drawing(case.names, edges, marks)


TASK: Task[QuestionCase, QuestionSettings] = GraphTask(
    name="questions",
    title="Questions",
    settings=QuestionSettings,
    series=QuestionPool.series,
    strategies={
        "simple": from_template("questions/simple"),
        "direct": direct,
        "cot": from_template("questions/cot"),
        "multi_step": multi_step,
    },
    bases={"self_consistency": "cot"},
    score=score,
    scoring=("tolerance",),
    scoring_note="A number within {tolerance:g} of the truth is correct.",
    restore=QuestionCase.restore,
    explain=explain,
    draw=draw,
    columns=GRAPH_COLUMNS | COLUMNS,
    axes=(
        *GRAPH_AXES,
        Axis("rung", role="case"),
        Axis("query", role="case", report="table", main=False),
        Axis("determined", role="case", report="table", main=False),
        Axis("family", role="case", report="table", main=False),
    ),
    metrics=(
        Metric("correct", "accuracy"),
        Metric("verdict", "right verdict", compared=False, beside_headline=False),
        Metric("absolute_error", bounds=(0, None), better="lower", compared=False, digits=3),
    ),
    correct=("correct",),
    meanings=_MEANINGS,
    features=("rung", *GRAPH_FEATURES),
    faults="mistake",
    steps=CHAIN.columns,
    exhibits=partial(exhibits_in, "questions.exhibits"),
)
