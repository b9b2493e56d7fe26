"""One hidden system as a model sees it, its lab, and the shipped ways of experimenting in it."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from math import isfinite
from statistics import median_low
from typing import TYPE_CHECKING, Any

import orjson

from causalsweep.core.asking import Ask, NoAnswer, Placeholder, Reply, Schema
from causalsweep.core.spelling import Names
from causalsweep.core.text import count
from causalsweep.graphs.algorithms.dag import Dag, Edge
from causalsweep.task_api import answer_types
from causalsweep.task_api.case import Exported, reply_schema
from causalsweep.task_api.layout import Row
from causalsweep.task_api.reading import MOST_CHARACTERS, read_answer, without_reasoning
from causalsweep.tasks.graph_task import GraphCase, short_hash

if TYPE_CHECKING:  # numpy loads only when a manifest has this task
    from causalsweep.tasks.interventions.problem import Problem, Solution

MOST_BAD_MOVES = 3

_MOVE = re.compile(
    r"\b(?:(experiment)(?: ?#?\d{1,2})?|answer)[*_\"]{0,3} ?[:：]|\banswer(?: is\b|>|\W{0,3}$)",
    re.I | re.M,
)
_REQUEST = re.compile(r"^\W{0,6}experiment[*_]{0,2}:", re.I | re.M)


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

    def spare_turns(self, last_step: str) -> int:
        """For `plan`: the corrections that `explore` may add, counted after its last experiment."""
        turn = re.match(r"turn_(\d+)", last_step)
        return MOST_BAD_MOVES if turn and int(turn[1]) >= self.problem.experiments else 0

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
        given = orjson.loads(text) if text.startswith('[{"') else ()
        if given and all(type(e) is dict and e.keys() == {"cause", "effect"} for e in given):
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
        asked = {"question": "effect" if self.ends else "graph", "problem": asdict(self.problem)}
        return asked | {"nodes": self.nodes, "suggested": self.suggested}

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


async def explore(case: InterventionCase, ask: Ask) -> Any:
    """A dialogue, in which each reply ends with an experiment or with the answer."""
    lab, dialogue, turns = case.lab(ask), ask.conversation(), itertools.count(1)
    unreadable = itertools.count(1)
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
            said = without_reasoning(reply)[-MOST_CHARACTERS:]
            if _MOVE.findall(said)[-1:] == [""] and not _REQUEST.search(said):  # it was an answer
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
