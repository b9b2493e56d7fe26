"""The sets that a chain finds on its way to an answer, and how each is judged."""

from collections.abc import Callable, Mapping

from causalsweep.core.asking import Reply
from causalsweep.task_api.case import Outcome
from causalsweep.task_api.chain import Chain, Step, is_names
from causalsweep.tasks.adjustment.case import AdjustmentCase, Answer
from causalsweep.tasks.adjustment.targets import candidate_set, minimal_within, parents_of

LABELS = {
    "descendants": "Descendants",
    "ancestors": "Ancestors",
    "intersection": "Intersection",
    "forbidden": "Forbidden set",
    "candidate": "Candidate set",
}
"""The sets that a chain asks for, and the label that each has where one reply gives several."""


def _step(part: str) -> Step[AdjustmentCase]:
    def is_right(case: AdjustmentCase, names: list[str]) -> bool:
        said, true = compared_sets(case, part, names)
        return said == true

    def read(case: AdjustmentCase, reply: Reply) -> list[str]:
        return case.read_set(reply, LABELS[part] if reply.step == "sets" else "Answer")

    return Step(part, read, is_right, is_names, expects=LABELS[part])


CHAIN = Chain([_step(part) for part in LABELS], last="final")
PARTS = tuple(CHAIN.columns)


def true_part(case: AdjustmentCase, part: str) -> frozenset[str]:
    query, dag = case.query, case.query.dag
    masks: dict[str, Callable[[], int]] = {
        "descendants": lambda: dag.descendants(dag.children[query.x]),
        "ancestors": lambda: case.ancestors,
        "intersection": query.causal,
        "forbidden": lambda: dag.descendants(query.causal()),
        "candidate": lambda: candidate_set(query, case.truth),
    }
    return frozenset(dag.named(masks[part]()))


def compared_sets(
    case: AdjustmentCase, part: str, names: list[str]
) -> tuple[frozenset[str], frozenset[str]]:
    """The model's set and the true one, without the nodes that are right either way."""
    moot = _moot(case, part)
    return frozenset(names) - moot, true_part(case, part) - moot


def follows(case: AdjustmentCase, outcome: Outcome) -> dict[str, bool]:
    """Whether each step follows from the model's own earlier sets, where it and they are given."""
    noted = CHAIN.said(outcome).items()
    said = {part: frozenset(names) for part, names in noted if names is not None}
    found = {
        part: said[part] - _moot(case, part) == implied - _moot(case, part)
        for part in said
        if (implied := _implied(case, part, said)) is not None
    }
    candidate = said.get("candidate", _implied(case, "candidate", said))
    if candidate is not None and outcome.status == "ok":
        found["final"] = _answer_follows(case, outcome.answer, candidate)
    return found


def _moot(case: AdjustmentCase, part: str) -> set[str]:
    """Textbooks differ on whether X and Y belong to these sets, and the answer is the same."""
    if part in ("ancestors", "forbidden"):
        return {case.treatment, case.outcome}
    return {case.treatment} if part == "descendants" else set()


def _implied(
    case: AdjustmentCase, part: str, said: Mapping[str, frozenset[str]]
) -> frozenset[str] | None:
    """What the step's prompt gives when it is carried out on the model's own sets."""
    query, dag = case.query, case.query.dag
    is_optimal = case.truth == "optimal"
    match part, said:
        case "descendants" | "ancestors", _:
            return true_part(case, part)
        case "intersection", {"descendants": descendants, "ancestors": ancestors}:
            return (descendants & (ancestors | {case.outcome})) - {case.treatment}
        case "forbidden", {"intersection": intersection}:
            return intersection.union(dag.named(dag.descendants(case.mask(intersection))))
        case "candidate", {"intersection": intersection, "forbidden": forbidden} if is_optimal:
            parents = frozenset(dag.named(parents_of(query, case.mask(intersection))))
            return parents - forbidden - {case.treatment, case.outcome}
        case "candidate", {"ancestors": ancestors, "forbidden": forbidden} if not is_optimal:
            return ancestors - forbidden - {case.treatment, case.outcome, *case.latent}
    return None


def _answer_follows(case: AdjustmentCase, answer: Answer, candidate: frozenset[str]) -> bool:
    query, tested = case.query, case.mask(candidate)
    if case.truth == "outcome_ancestors":
        tested |= query.dag.ancestors(1 << query.x) & ~query.latent
    given = None if answer is None else frozenset(answer)
    implied = candidate if query.separates(tested & ~query.ends) else None
    if case.truth == "minimal" and implied is not None and given is not None:
        z = case.mask(given) & ~query.ends
        is_minimal = query.separates(z) and minimal_within(query, z).bit_count() == len(given)
        return given <= implied and is_minimal
    return given == implied
