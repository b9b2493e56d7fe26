"""One hidden system under the names that a model sees, and the lab in which it experiments."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from math import isfinite
from statistics import median_low
from typing import TYPE_CHECKING, Any

import orjson

from causalsweep.core.asking import Ask, NoAnswer, Placeholder, Schema
from causalsweep.core.spelling import Names
from causalsweep.core.text import count
from causalsweep.graphs.algorithms.dag import Dag, Edge
from causalsweep.task_api import answer_types
from causalsweep.task_api.case import Exported
from causalsweep.task_api.layout import Row
from causalsweep.task_api.reading import read_answer
from causalsweep.tasks.graph_task import GraphCase, short_hash

if TYPE_CHECKING:  # numpy loads only when a manifest has this task
    from causalsweep.tasks.interventions.problem import Problem, Solution

MOST_BAD_MOVES = 3


@dataclass(frozen=True, eq=False)
class InterventionCase(GraphCase):
    """Its answer is a sorted list of `[cause, effect]` pairs, or a number."""

    problem: "Problem"
    nodes: tuple[str, ...]
    is_named: bool = False
    """Whether the names or descriptions seem to mean something."""
    suggested: tuple[Edge, ...] | None = None
    """The edges that the names would imply, if the names mislead."""

    folder = "interventions"
    hides_state = True

    @cached_property
    def ends(self) -> list[str]:
        """The treatment and the outcome, or nothing if the question is the graph."""
        return [self.nodes[node] for node in self.problem.ends or ()]

    @cached_property
    def truth(self) -> Any:
        """The right answer. For scoring, not for strategies."""
        system, ends = self.problem.system, self.problem.ends
        return self.named(round(system.total_effect(*ends), 6) if ends else system.arrows)

    @cached_property
    def features(self) -> Row:
        """Numbers that may make a case hard."""
        arrows = self.problem.system.arrows
        return {
            "edges": len(arrows),
            "reversible_edges": len(self.problem.reversible),
            "most_neighbours": max(Counter(sum(arrows, ())).values()),
        } | ({"effect_size": abs(self.truth)} if self.ends else {})

    @cached_property
    def columns(self) -> Row:
        question = self.problem.system.effects, self.problem.ends
        ends = dict(zip(("treatment", "outcome"), self.ends, strict=False))
        return (
            {"case_id": short_hash(question), "truth": written(self.truth)} | ends | self.features
        )

    @cached_property
    def facts(self) -> Row:
        rules = ("experiments", "width", "units", "most_parents", "tolerance")
        treatment, outcome = self.ends or (None, None)
        return {
            name: getattr(self.problem, name) for name in (*rules, "least_effect", "most_effect")
        } | {
            "nodes": list(self.nodes),
            "variables": self.variables,
            "is_named": self.is_named,
            "latents": len(self.problem.system.hidden) - bool(self.ends),
            "treatment": treatment,
            "outcome": outcome,
        }

    @cached_property
    def schema(self) -> Schema:  # type: ignore[override]
        if self.ends:
            return {"type": "number"}
        ends = {end: {"type": "string", "enum": list(self.nodes)} for end in ("cause", "effect")}
        edge = {"properties": ends, "required": list(ends), "additionalProperties": False}
        return {"type": "array", "items": {"type": "object", **edge}}

    def lab(self, ask: Ask) -> "Lab":
        """A trial's experiments. `lab.run(["X0"])` gives the text of the results."""
        return Lab(self, ask)

    def named(self, solution: "Solution") -> Any:
        """A reference's solution as an answer."""
        if isinstance(solution, float):
            return solution
        return sorted([self.nodes[a], self.nodes[b]] for a, b in solution)

    def results(self, number: int, randomised: Sequence[int]) -> str:
        """What came back from an experiment. They are numbered from 0."""
        found = self.problem.run(number, randomised)
        rows = zip(self.nodes, found.correlations.tolist(), strict=True)
        return self.templates.render(
            "interventions/results",
            number=number + 1,
            units=found.units,
            randomised=[self.nodes[node] for node in randomised],
            deviations=self._beside_names(found.deviations.tolist()),
            correlations=[(n, self._beside_names(row[:at])) for at, (n, row) in enumerate(rows)],
        )

    def _beside_names(self, values: Iterable[float]) -> str:
        return ", ".join(f"{n} {value:z.2f}" for n, value in zip(self.nodes, values, strict=False))

    def answer(self, returned: Any) -> Any:
        if isinstance(returned, str):
            return read_answer(returned, self._parse)
        if self.ends and isinstance(returned, int | float) and isfinite(returned):
            return float(returned)
        if not self.ends and isinstance(returned, Iterable):
            pairs = [tuple(pair) if isinstance(pair, list | tuple) else () for pair in returned]
            if all([*map(type, pair)] == [str, str] for pair in pairs):
                return sorted(map(list, set(pairs)))
        wanted = "a number" if self.ends else "a list of (cause, effect) names"
        raise TypeError(
            f"a strategy for this case returns a reply or {wanted}, not {returned!r:.80}"
        )

    def _parse(self, text: str) -> Any:
        if self.ends:
            return float(answer_types.number(text, percent=False))
        match orjson.loads(text) if text.startswith('[{"') else None:
            case [*given] if all(
                type(e) is dict and e.keys() == {"cause", "effect"} for e in given
            ):
                text = "\n".join(f"{edge['cause']} -> {edge['effect']}" for edge in given)
        return list(map(list, answer_types.edges(Names(self.nodes), text)))

    def vote(self, answers: list[Any]) -> tuple[Any, float]:
        """The median effect, or the edges that most answers have. The first answer breaks ties."""
        if not (read := [self.answer(answer) for answer in answers]):
            raise NoAnswer("unparsed")
        if self.ends:
            middle = median_low(read)
            return middle, sum(abs(a - middle) <= self.problem.tolerance for a in read) / len(read)
        votes = Counter(tuple(edge) for answer in read for edge in answer)
        kept = sorted([*e] for e, n in votes.items() if 2 * n + ([*e] in read[0]) > len(read))
        return kept, read.count(kept) / len(read)

    def skeleton(self) -> tuple[Any, ...]:
        system = self.problem.system
        names = [str(node) for node in range(len(system.noise))]
        dag = Dag.of(names, ((names[a], names[b]) for a, b, _ in system.effects))
        measured = (1 << len(self.nodes)) - 1
        return dag, (measured, *(1 << node for node in self.problem.ends or ()))

    def record(self) -> Row:
        shown = {"nodes": self.nodes, "suggested": self.suggested}
        return {
            "question": "effect" if self.ends else "graph",
            "problem": asdict(self.problem),
        } | shown

    @classmethod
    def restore(cls, record: Row) -> "InterventionCase":
        from causalsweep.tasks.interventions.problem import restore

        suggested = record["suggested"] and tuple(map(tuple, record["suggested"]))
        return cls(restore(record["problem"]), tuple(record["nodes"]), suggested=suggested)

    def export(self) -> Exported:
        return Exported(written(self.truth), {"nodes": list(self.nodes)} | self.features)


def written(answer: Any) -> str:
    """An answer as a reply gives it."""
    if isinstance(answer, float):
        return f"{answer:z.3g}"
    return ", ".join(f"{cause} -> {effect}" for cause, effect in answer) or "none"


class Lab:
    """Runs one trial's experiments within the rules, and keeps them in the note `lab`."""

    def __init__(self, case: InterventionCase, ask: Ask) -> None:
        self._case, self._ask = case, ask
        self.design: list[list[int]] = []
        self.corrections: list[str] = []
        ask.note(lab={"design": self.design, "corrections": self.corrections})

    @property
    def has_patience(self) -> bool:
        return len(self.corrections) < MOST_BAD_MOVES

    @property
    def left(self) -> int:
        """How many more experiments may be run."""
        return (self._case.problem.experiments - len(self.design)) * self.has_patience

    def run(self, randomise: Iterable[str]) -> str:
        """The results of randomising these variables, or why that can't be done."""
        case, width = self._case, self._case.problem.width
        names = Names(case.nodes).in_order(randomise)
        if not self.left:
            return self.correct("you may run no more experiments")
        if unknown := [name for name in names if name not in case.nodes]:
            return self.correct(f"there is no variable {unknown[0][:60]!r}")
        if barred := [name for name in names if name in case.ends[:1]]:
            return self.correct(f"{barred[0]} can't be randomised")
        if len(names) > width:
            most = count(width, "variable")
            return self.correct(f"one experiment may randomise at most {most}, not {len(names)}")
        self.design.append([case.nodes.index(name) for name in names])
        return case.results(len(self.design) - 1, self.design[-1])

    def correct(self, problem: str) -> str:
        self.corrections.append(problem)
        return self._case.render("interventions/correction", problem=problem)

    def answer(self, reply: str) -> Any:
        if isinstance(reply, Placeholder):  # so that a dry run searches no data
            self._ask.note(lab=None)
        return self._case.answer(reply)
