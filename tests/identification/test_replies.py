"""How replies are read, graded and explained. The replies are model-written."""

from functools import partial

import networkx as nx
import pytest

import causalsweep as cs
from causalsweep.graphs.algorithms.formulas import evaluating
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.reading import read_answer
from causalsweep.tasks.identification.task import CHAIN, TASK
from tests.support.identification_cases import BACK_DOOR, BOW, FRONT_DOOR, NAPKIN, case_of

NUMBERED = nx.DiGraph([("X3", "X1"), ("X3", "X12"), ("X1", "X12"), ("X0", "X1"), ("X0", "X12")])
WORDS = nx.DiGraph([("blood pressure", "drug"), ("blood pressure", "stroke"), ("drug", "stroke")])
RIGHT = "sum_z P(y|x,z) P(z)"


def scores(case, reply):
    return TASK.score(case, Outcome("ok", case.answer(reply)), None)


@pytest.mark.parametrize(
    "answer",
    [
        f"**{RIGHT}**.",
        f"`{RIGHT}`",
        f"{RIGHT} (back-door adjustment)",
        f"P_x(y) = {RIGHT}",
        "Σz P(y|x,z)P(z)",
        "ΣZ P(Y∣X,Z)×P(Z)",
        "∑_zP(y|x,z)P(z)",
        "sum(z) P(y|x,z)*P(z)",
        "SUM_Z P(Y|X,Z)P(Z)",
        "sum_(z) [P(y|x,z)P(z)]",
        "sum over z of P(y|x,z) P(z)",
        "Σ_z ℙ[y|x,z] ℙ[z]",
        "sum_{Z} P(Y|X,Z=z) P(Z=z)",
        "sum_{Z=z} P(Y=y|X=x,Z=z) P(Z=z)",
        "sum_v P(Y=b|X=a,Z=v) P(v)",
        "sum_{z'} P(y|x,z') P(z')",
        "sum_z P(y,x,z) (1/P(x|z))",
        "sum_{z,x*} P(y|x,z) P(z,x*)",
        r"\sum_{z,x^*} P(y|x,z) P(z,x^{*})",
        r"\sum_{z,\tilde{x}} P(y|x,z) P(z,\tilde x)",
        r"$\displaystyle\sum_{z \in \mathcal{Z}} P(y \mid x,z)\,P(z)$",
        r"\sum_{z\in\mathrm{dom}(Z)} P(Y{=}y\mid X{=}x,Z{=}z)P(Z{=}z)",
        r"\(\boxed{P(Y\mid \mathrm{do}(X))=\sum_{Z}P(Y\mid X,Z)\,P(Z)}\).",
        r"\sum_z \left\{ P\left(y \middle| x,z\right) \mathrm{P}(z) \right\}",
        r"\text{sum}_{Z} P(Y | X, Z) P(Z)",
        r"sum\_{Z} P(Y \| X, Z) \* P(Z)",
        "\n\\[\nP(y|do(x)) =\n\\sum_z P(y|x,z)\nP(z)\n\\]",
        "\n$$\n\\begin{aligned}\na &= b \\\\\n&= \\sum_z P(y|x,z) P(z)\n\\end{aligned}\n$$",
        f"\n```text\n{RIGHT}\n```",
        f"P(y|do(x))\n  = {RIGHT}",
        "sum_z P(y|x,z) *\n P(z)",
    ],
)
def test_spellings_of_a_right_formula(answer):
    case = case_of(BACK_DOOR)
    read = case.answer(f"<think>Answer: P(y|x)</think>Z blocks the path.\n\n**Answer:** {answer}")
    assert case.answer(read) == read
    assert scores(case, read)["correct"]


@pytest.mark.parametrize(
    ("graph", "x", "y", "answer"),
    [
        (NUMBERED, "X1", "X12", "∑_{x₀,x₃} P(x₁₂|x₁,x₀,x₃) P(x₀) P(x₃)"),
        (NUMBERED, "X1", "X12", "Σₓ₀ Σₓ₃ P(y|x,x0,x3) P(x0,x3)"),
        (NUMBERED, "X1", "X12", "sum_X0,X3 P(X12|X1,X0,X3) P(X0,X3)"),
        (NUMBERED, "X1", "X12", "sum_X0 sum_X3 P(X12|X1,X0,X3)P(X0,X3)"),
        (NUMBERED, "X1", "X12", r"\sum_{x_0 x_3 x'_1} P(x_{12}|x_1,x_0,x_3) P(x_0,x_3,x'_{1})"),
        (NUMBERED, "X1", "X12", r"\sum_{\substack{x_0\\x_3}} P(X_{12}|X_1,X_0,X_3) P(X_0,X_3)"),
        (
            WORDS,
            "drug",
            "stroke",
            "sum_{blood pressure} P(stroke|drug,Blood Pressure)P(blood_pressure)",
        ),
        (
            WORDS,
            "drug",
            "stroke",
            r"\sum_b P(\text{stroke}|\text{drug},\text{blood pressure}=b)P(b)",
        ),
        (FRONT_DOOR, "X", "Y", "sum_m P(m|x) sum_{x'} P(y|m,X=x') P(X'=x')"),
        (FRONT_DOOR, "X", "Y", "Σ_m P(m|x)Σ_x’ P(y|m,x’)P(x’)"),
        (FRONT_DOOR, "X", "Y", "sum_m P(m|x)sum_x' P(y|m,x')P(x')"),
        (NAPKIN, "X", "Y", "sum_w P(y,x|z,w)P(w) / sum_w P(x|z,w)P(w)"),
    ],
)
def test_spellings_of_names_and_sums(graph, x, y, answer):
    assert scores(case_of(graph, x, y), f"Answer: {answer}")["correct"]


@pytest.mark.parametrize(
    "answer",
    [
        "not identifiable",
        '"Not identifiable".',
        "**NOT IDENTIFIABLE**",
        r"$\boxed{\text{not identifiable}}$",
        "Non-identifiable (there is a hedge)",
        "No, the causal effect is not identifiable.",
        "P(Y | do(X)) is not identifiable, because X and Y share a hidden cause.",
        "unidentifiable",
    ],
)
def test_spellings_of_not_identifiable(answer):
    assert case_of(BOW).answer(f"X and Y share U.\nAnswer: {answer}") is None


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "yes",
        "identifiable",
        f"{RIGHT} or not identifiable",
        f"not identifiable, or {RIGHT}",
        "not identifiable by adjustment",
        "not identifiable (unless U is measured)",
        f"{RIGHT}, where z = {{A, B}}",
        f"{RIGHT}\nAnswer: not identifiable\nThat is all.",
        "sum P(y|x,z) P(z)",
        "sum_{z=0}^{1} P(y|x,z) P(z)",
        "sum_v P(y|X=v,Z=v)",
        "__import__('os').getcwd()",
    ],
)
def test_what_is_in_doubt_is_unparsed(answer):
    with pytest.raises(cs.NoAnswer, match="unparsed"):
        case_of(BACK_DOOR).answer(f"Let me see.\nAnswer: {answer}")


def _copies(count):
    return ["z" + "'" * primes for primes in range(count)]


@pytest.mark.parametrize(
    "answer",
    [
        "P(y|x) " * 1200,
        "sum_z " * 60 + "P(z)",
        "1/(" * 60 + "P(z)" + ")" * 60,
        " + ".join(f"P({z})" for z in _copies(30)),
        "".join(f"sum_{z} " for z in _copies(24))
        + f"1 / ({'+'.join(map('P({})'.format, _copies(24)))})",
        "P(y)" + "/0" * 1900,
    ],
    ids=["long", "deep sums", "deep ratios", "wide", "costly sums", "many steps"],
)
def test_a_formula_past_a_limit_is_unparsed_before_any_arithmetic(answer, monkeypatch):
    monkeypatch.delattr(evaluating.Plan, "run")
    with pytest.raises(cs.NoAnswer, match="unparsed"):
        case_of(BACK_DOOR).answer(f"Answer: {answer}")


@pytest.mark.parametrize(
    ("edges", "answer", "fault", "reason"),
    [
        (BOW, "P(y|x)", "unsound_claim", "no formula equals"),
        (BACK_DOOR, "not identifiable", "missed_formula", "a formula exists"),
        (BACK_DOOR, "sum_z P(y|x,z) P(z|x)", "conditioning", "plain conditional"),
        (BACK_DOOR, "P(y|do(x))", "do_operator", "still holds do()"),
        (BACK_DOOR, "sum_w P(y|x,w) P(w)", "unknown_name", "'w', which is not a node"),
        (FRONT_DOOR, "sum_u P(y|x,u) P(u)", "latent_node", "U, which is latent"),
        (BACK_DOOR, "P(y|x,x')", "two_values", "gives X two values"),
        (BACK_DOOR, "1/(P(y)-P(y))", "division_by_zero", "divides by zero"),
        (BACK_DOOR, "P(y|x,z) P(z)", "free_symbol", "a value of Z"),
        (BACK_DOOR, "sum_z P(Y=1|X=1,z) P(z)", "free_symbol", "a value of X"),
        (BACK_DOOR, "+".join(f"P(y,x,Z={z})/P(x|Z={z})" for z in "012"), "free_symbol", "of Z"),
        (BACK_DOOR, "P(y)", "wrong_value", "differs from the effect"),
    ],
)
def test_a_wrong_answer_gets_a_reason(edges, answer, fault, reason):
    case = case_of(edges)
    row = scores(case, answer)
    assert (row["correct"], row["fault"]) == (False, fault)
    assert row["right_verdict"] == (fault not in ("unsound_claim", "missed_formula"))
    assert row["unsound"] is (True if edges == BOW else None)
    said = "\n".join(TASK.explain(case, Outcome("ok", case.answer(answer)), None))
    assert reason in said and (case.true_answer or "hedge") in said


def test_formulas_of_equal_value_vote_together():
    case = case_of(BACK_DOOR)
    wrong = ["P(y|x)", "P(x,y)/P(x)", "sum_z P(y,z|x)"]
    assert case.vote([None, None, RIGHT, *wrong]) == ("P(y|x)", 0.5)
    assert case.vote(["P(y)", "P(x)", "P(y|x)", RIGHT, "Σ_z P(y,x,z)/P(x|z)"]) == (RIGHT, 0.4)
    assert case.vote(["P(y)", None, "Answer: not identifiable"]) == (None, 2 / 3)


def test_the_steps_of_the_chain_are_read():
    case = case_of(NUMBERED, "X1", "X12")
    read_nodes, read_districts, read_verdict = (
        partial(read_answer, parse=partial(step.parse, case)) for step in CHAIN.steps
    )
    for text in ("X0, x_3 and X12", "['X0', 'X3', 'X12']", r"$\{X_0, X_3, X_{12}\}$"):
        assert read_nodes(f"Answer: {text}") == ["X0", "X12", "X3"]
    for text in ("{X3}, {X1, X0}", '[["X0", "X1"], ["X3"]]', "[X0, X1] and [X3]"):
        assert read_districts(f"Answer: {text}") == [["X0", "X1"], ["X3"]]
    assert read_verdict("Answer: Yes.") and read_verdict("Answer: yes, it is identifiable")
    assert not read_verdict("Answer: No") and not read_verdict("Answer: not identifiable")
    with pytest.raises(cs.NoAnswer):
        read_verdict("Answer: yes or no")
    with pytest.raises(cs.NoAnswer):
        read_nodes("Answer: every node but X3")
