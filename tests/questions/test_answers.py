"""Reading numbers and estimands, and the reasons for wrong answers."""

from dataclasses import replace

import pytest

from causalsweep.core.asking import NoAnswer
from causalsweep.graphs.algorithms.causal_model import Model
from causalsweep.graphs.algorithms.dag import Dag
from causalsweep.graphs.algorithms.formulas.grading import formula_value
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.reading import read_answer
from causalsweep.tasks.questions.case import UNDETERMINED
from causalsweep.tasks.questions.queries import value
from causalsweep.tasks.questions.task import CHAIN, TASK

SETTINGS = TASK.settings(strategies=["simple"])
READ = {
    -0.25: ("-0.25", "ATE ≈ −25%"),
    UNDETERMINED: (
        *("cannot be determined", "Cannot be determined from the information given"),
        *(r"\boxed{\text{cannot be determined}}", "It can’t be determined", "not identifiable"),
        "The effect cannot be determined, because U confounds X and Y",
    ),
}
DOUBTFUL = (
    *("0.25 or 0.26", "between 0.2 and 0.3", "not 0.25", "0.25, cannot be determined", "1,250"),
    *("cannot be determined, but about 0.25", "can be determined", "0.1 if U = 0 else x = 0.25"),
)


@pytest.mark.parametrize(("text", "answer"), [(t, a) for a, texts in READ.items() for t in texts])
def test_spellings(cases, text, answer):
    assert cases[0].answer(f"Some work.\nAnswer: {text}") == answer


@pytest.mark.parametrize("text", DOUBTFUL, ids=lambda text: text[:30])
def test_doubt_is_unparsed(cases, text):
    with pytest.raises(NoAnswer):
        cases[0].answer(f"Some work.\nAnswer: {text}")


@pytest.mark.parametrize("tolerance", [0, 1])
def test_a_tolerance_that_would_decide_every_score_is_refused(tolerance):
    with pytest.raises(ValueError, match="tolerance"):
        TASK.settings(strategies=["simple"], tolerance=tolerance)


def test_a_vote_joins_numbers_that_are_rounded_differently(cases):
    assert cases[0].vote([UNDETERMINED, 0.9, 0.333, UNDETERMINED, 0.33, 1 / 3]) == (0.333, 0.5)


MODEL = Model(Dag.of("ZXY", ["ZX", "ZY", "XY"]), [[0.2], [0.3, 0.6], [0.1, 0.5, 0.4, 0.9]])


@pytest.mark.parametrize(
    "text",
    [
        "sum_{Z} [P(Y=1 | X=1, Z) * P(Z)]",
        "P(Y=1|X=1,Z=0)P(Z=0) + P(Y=1|X=1,Z=1)(1 - P(Z=0))",
        r"P(Y=1 \mid do(X=1)) = \sum_z P(Y=1 \mid X=1, Z=z) \cdot P(Z=z)",
        r"$\sum_{Z} \frac{P(Y=1, X=1, Z)}{P(X=1 | Z)}$",
        r"\sum_{\text{Z}} \bigl[P(\text{Y}=1 \,\vert\, \text{X}=1, \text{Z}) P(\text{Z})\bigr]",
        "-P(Z=1) + sum_z P(Y=1|X=1,z) P(z) + 0.2",
        "Σ_Z P(Y=1|X=1,Z) P(Z) + 1 - sum_{X, Z} P(X, Z)",
    ],
)
def test_an_estimand_is_read_by_its_value(text):
    assert formula_value(text, MODEL, 0) == pytest.approx(0.8 * 0.5 + 0.2 * 0.9)


@pytest.mark.parametrize(
    "text",
    [
        "P(Y=1|do(X=1))",
        "P(Y=1|Z)",
        "P(W=1)",
        "P(Y=2)",
        "1/0",
        "P(#7=1)",
        "sum_Z " * 60 + "1",
        "(" * 999,
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_estimand(text):
    with pytest.raises(ValueError):
        formula_value(text, MODEL, 0)


@pytest.mark.parametrize(
    ("names", "text"),
    [
        (["X0", "X1", "X2"], r"P(X_2=1 \mid X_{1}=1, X_0=0)"),
        (["R&D", "left", "blood_pressure"], r"P\left(blood\_pressure=1 | Left=1, R&D=0\right)"),
    ],
)
def test_names_in_latex(names, text):
    assert formula_value(
        text, replace(MODEL, dag=replace(MODEL.dag, names=tuple(names))), 0
    ) == pytest.approx(0.5)


def test_the_steps_are_read_by_type(cases):
    case, (graph, query, _) = cases[0], CHAIN.steps
    text = ", ".join(rf"\text{{{a}}} \to \text{{{b}}}" for a, b in case.dag.edges())

    def read(step, reply):
        return read_answer(reply, lambda said: step.parse(case, said))

    assert graph.is_right(case, read(graph, f"Answer: ${text}$"))
    assert read(query, "Answer: ATE (the average effect)") == "ate"
    assert read(query, "Answer: Explaining away") == "explaining_away"
    for step in graph, query:
        with pytest.raises(NoAnswer):
            read(step, "Answer: ate or ett")


def test_an_estimand_may_not_use_an_unobserved_variable():
    with pytest.raises(ValueError, match="observed"):
        formula_value("P(Z=1)", MODEL, 1)


def first(cases, query, determined=True):
    return next(
        case
        for case in cases
        if (case.columns["query"], case.columns["determined"]) == (query, determined)
    )


def test_reasons_name_the_mistake(cases):
    ate, ett, pn = (first(cases, query) for query in ("ate", "ett", "pn"))
    total = value(ett.problem.model, replace(ett.problem.question, query="ate"))
    for case, answer, mistake, words in [
        (ate, ate.target + 0.0099, None, "is correct"),
        (ate, ate.associational, "conditioning", "conditions where it should intervene"),
        (ate, -ate.target, "wrong_sign", "wrong sign"),
        (ate, 100 * ate.target, "percent", "no percent sign"),
        (ate, UNDETERMINED, "gave_up", ate.estimand),
        (ett, total, "total_effect", "average total effect"),
        (pn, 1 - pn.target, "complement", "opposite event"),
        (first(cases, "ate", False), 0.1, "unsound", "two models that fit the whole story give"),
    ]:
        outcome = Outcome("ok", answer)
        row = TASK.score(case, outcome, SETTINGS)
        assert (row["correct"], row.get("mistake")) == (mistake is None, mistake)
        assert words in " ".join(TASK.explain(case, outcome, SETTINGS))


def test_each_step_is_judged_alone(cases):
    case = cases[0]
    notes = dict(case.right_replies)
    (cause, effect), *rest = case.dag.edges()
    notes["graph"] = "; ".join(f"**{a.upper()}** → {b}" for a, b in [(effect, cause), *rest])
    outcome = Outcome("unparsed", notes=notes, step="number")
    row = TASK.score(case, outcome, SETTINGS)
    steps = [row[f"{step}_right"] for step in ("graph", "query", "estimand", "number")]
    assert steps == [False, True, True, False]
    marks = {(a, b): mark for a, b, mark in TASK.draw(case, outcome, SETTINGS).edges}
    assert (marks[cause, effect], marks[effect, cause]) == ("missed", "false")


def test_no_number_is_taken_for_a_percentage_of_zero(cases):
    case = replace(first(cases, "counterfactual"))
    vars(case).update(target=0.0, associational=0.0)
    for answer in (0.3, 0.49, -0.2):
        assert TASK.score(case, Outcome("ok", answer), SETTINGS)["mistake"] == "other"


def test_a_counterfactual_is_explained_by_its_outcome(cases):
    case = first(cases, "counterfactual")
    said = " ".join(TASK.explain(case, Outcome("ok", 0.123), SETTINGS))
    assert f"{case.names[case.problem.question.y]} = 1" in said and "P(" not in said
