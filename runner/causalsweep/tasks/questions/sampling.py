"""Draws a question with its model, and a proof that the story does or does not determine it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random
from typing import Literal

from causalsweep.graphs.algorithms.causal_model import Model, row_of
from causalsweep.graphs.algorithms.dag import Dag, members, pick, some
from causalsweep.tasks.questions import queries
from causalsweep.tasks.questions.models import Graph, Percents, conditions, fitted
from causalsweep.tasks.questions.queries import RUNGS, Monotone, Question, estimand, value

# A little over the round number, so that no draw hangs on the last bit of a float.
GAP = 0.03 + 1e-9
"""How far an answer is from zero, and usually from the associational answer."""
SPREAD = 0.05 + 1e-9
"""How far apart the answers of two models are, if a story does not determine its answer."""
_FEWEST_COMPLIERS = 0.15 + 1e-9
_CROSS_WORLD = ("nde", "nie", "pn", "ps", "pns")
_WISHES_LAST = 120
_TABLES_TRIED = 6
_RIVALS_TRIED = 6

Obstacle = Literal["confounded_path", "confounded_edge", "assumption"]


@dataclass(frozen=True)
class Problem:
    family: str
    model: Model
    latent: int
    percents: Percents
    question: Question
    monotone: Monotone
    """What the story promises."""
    rival: Model | None
    """A model that fits the story as well and has another answer. None if there can be none."""


@dataclass(frozen=True, slots=True)
class Slot:
    query: str
    determined: bool
    obstacle: Obstacle | None = None
    """Why it should not be determined, where the graphs allow a choice."""


def draw(
    rng: Random, slot: Slot, graphs: Sequence[Callable[[Random], Graph]], most_rows: int, tries: int
) -> Problem | None:
    """A problem for the slot, or None if `tries` graphs, or a quarter as many tables, give none.

    The kind of graph, whether a node is unobserved, and whether the associational answer must be
    wrong are chosen first, so that they do not give the slot away. They are given up if no draw
    meets them.
    """
    kind, hides, misleads = pick(rng, graphs), rng.random() < 0.7, rng.random() < 0.85
    is_deterministic, tables = slot.query == "counterfactual", 0
    for attempt in range(tries):
        if tables > tries / 4:
            break
        graph = (kind if attempt < _WISHES_LAST else pick(rng, graphs))(rng)
        if is_deterministic and graph.latent:
            continue
        can_choose = len(graphs) > 1 and not is_deterministic and tables < tries / 60
        wished = slot.obstacle if can_choose and attempt < tries / 3 else None
        if can_choose and attempt < _WISHES_LAST and not wished and bool(graph.latent) != hides:
            continue
        fits = rows_needed(graph.dag, graph.latent) <= most_rows
        if not (question := _question(rng, graph, slot.query) if fits else None):
            continue
        monotone = _promise(rng, graph, question, slot.determined)
        has_rule = is_deterministic or estimand(graph.dag, graph.latent, question, monotone)
        if bool(has_rule) != slot.determined:
            continue
        if not (slot.determined or graph.latent or slot.query in _CROSS_WORLD):
            continue
        if wished and _obstacle(graph, question, monotone) != wished:
            continue
        # Several tables for one graph, or the graphs on which most tables pass would take over.
        for _ in range(_TABLES_TRIED):
            tables += 1
            if is_deterministic:
                problem = _deterministic(rng, graph, question)
            else:
                problem = _stochastic(rng, graph, question, monotone)
            if problem and is_fair(problem, misleads and tables < tries / 30):
                if slot.determined:
                    return problem
                if rival := _rival(rng, problem):
                    return replace(problem, rival=rival)
    return None


def rows_needed(dag: Dag, latent: int) -> int:
    """The rows of the story's longest table."""
    observed = (node for node in range(len(dag.names)) if not latent >> node & 1)
    return 1 << max((len(conditions(dag, latent, node)) for node in observed), default=0)


def _obstacle(graph: Graph, question: Question, monotone: Monotone) -> Obstacle | None:
    """The one reason why no formula gives the answer, or None if there are two.

    An assumption is monotonicity, an instrument's exclusion, or that X causes no confounder of
    the mediator and Y. An edge is confounded if X causes Y directly and they share a hidden cause.
    """
    dag, x, y, needed = graph.dag, question.x, question.y, question.needs_monotone
    if needed not in (None, monotone):
        return "assumption" if estimand(dag, graph.latent, question, needed) else None
    apart = Dag.of(dag.names, [e for e in dag.edges() if not dag.mask(e[:1]) & graph.latent])
    if not estimand(apart, graph.latent, question, needed):
        return "assumption"
    is_bow = dag.children[x] >> y & 1 and dag.parents[x] & dag.parents[y] & graph.latent
    return "confounded_edge" if is_bow else "confounded_path"


def _question(rng: Random, graph: Graph, query: str) -> Question | None:
    dag = graph.dag
    observed = [n for n in range(len(dag.names)) if not graph.latent >> n & 1]
    found = [
        Question(query, x, y, others, level=int(rng.random() < 0.5))
        for x in observed
        for y in observed
        if x != y and graph.x in (None, x) and graph.y in (None, y)
        for others in _third_nodes(dag, observed, query, x, y)
    ]
    if not found:
        return None
    question = pick(rng, found)
    if query != "conditional":
        return question
    rest = [node for node in observed if node not in (question.x, question.y)]
    known = sorted([question.x, *some(rng, rest, pick(rng, (0, 1)))])
    return replace(question, given={node: pick(rng, (0, 1)) for node in known})


def _third_nodes(
    dag: Dag, observed: Sequence[int], query: str, x: int, y: int
) -> list[tuple[int, ...]]:
    """Each choice of collider, instrument or mediator with which the query makes sense."""
    rest = [node for node in observed if node not in (x, y)]
    of_x, of_y = dag.ancestors(1 << x), dag.ancestors(1 << y)
    if query in ("marginal", "conditional", "correlation"):
        return [()]
    if query == "explaining_away":
        return [(c,) for c in rest if (dag.children[x] & dag.children[y]) >> c & 1]
    if query == "collider_bias":
        after = [c for c in rest if not (of_x | of_y) >> c & 1 and not of_x >> y & 1]
        return [(c,) for c in after if dag.parents[c] & of_x and dag.parents[c] & of_y & ~of_x]
    if not of_y >> x & 1:
        return []
    if query == "late":
        return [(z,) for z in rest if dag.parents[x] >> z & 1]
    if query in ("cde", "nde", "nie"):
        return [(m,) for m in rest if (dag.descendants(1 << x) & of_y) >> m & 1]
    return [()]


def _promise(rng: Random, graph: Graph, question: Question, determined: bool) -> Monotone:
    """The monotone pair that the story states. Some need none, and some state the wrong one."""
    needed, dag = question.needs_monotone, graph.dag
    if rng.random() >= (0.4 if not needed else 0.0 if determined else 0.5):
        return needed
    nodes = [n for n in range(len(dag.names)) if not graph.latent >> n & 1]
    edges = [(a, b) for a in nodes for b in nodes if dag.children[a] >> b & 1]
    return pick(rng, [edge for edge in edges if edge != needed] or [None])


def _stochastic(
    rng: Random, graph: Graph, question: Question, monotone: Monotone
) -> Problem | None:
    # The numbers suit the monotonicity that the query needs even if the story does not state it.
    pairs = [pair for pair in {question.needs_monotone, monotone} if pair]
    if not (fit := fitted(_random_model(rng, graph.dag, pairs), graph.latent, pairs)):
        return None
    if question.query == "late":
        uptake = value(fit[0], Question("correlation", question.others[0], question.x))
        if uptake < _FEWEST_COMPLIERS:
            return None
    return Problem(graph.family, fit[0], graph.latent, fit[1], question, monotone, None)


def _random_model(rng: Random, dag: Dag, monotone: Sequence[tuple[int, int]]) -> Model:
    """Tables in whole percents, which rise along every path from each cause to its effect."""
    tables = []
    for node, mask in enumerate(dag.parents):
        low, high = (5, 95) if mask else (20, 80)
        table = [pick(rng, range(low, high + 1)) / 100 for _ in range(1 << mask.bit_count())]
        for place, parent in enumerate(reversed(list(members(mask)))):
            if any(
                dag.descendants(1 << cause) >> parent & 1 and dag.ancestors(1 << effect) >> node & 1
                for cause, effect in monotone
            ):
                for row in range(len(table)):
                    raised = row | 1 << place
                    table[row], table[raised] = sorted((table[row], table[raised]))
        tables.append(table)
    return Model(dag, tables)


def _rival(rng: Random, problem: Problem) -> Model | None:
    """Another model that gives the story's numbers, keeps its promise, and has another answer.

    It differs in what unobserved nodes do, or in which units respond to a cause.
    """
    model, latent, question = problem.model, problem.latent, problem.question
    dag, answer = model.dag, value(model, question)
    responding = list(members(dag.descendants(1 << question.x)))
    promised = [problem.monotone] if problem.monotone else []
    for _ in range(_RIVALS_TRIED):
        fresh = _random_model(rng, dag, promised).p
        tables = [
            fresh[node] if (1 << node | dag.parents[node]) & latent else table
            for node, table in enumerate(model.p)
        ]
        node = pick(rng, responding)
        flips = question.query in _CROSS_WORLD and (not latent or rng.random() < 0.5)
        rows = [(node, row) for row in range(len(tables[node])) if flips and rng.random() < 0.5]
        fit = fitted(Model(dag, tables, frozenset(rows)), latent, promised, problem.percents)
        with suppress(ZeroDivisionError):  # it has no compliers
            if fit and abs(value(fit[0], question) - answer) > SPREAD:
                return fit[0]
    return None


def _deterministic(rng: Random, graph: Graph, question: Question) -> Problem | None:
    """Only the roots are left to chance. The question tells a part of what one unit did."""
    dag, x = graph.dag, question.x
    drawn = _random_model(rng, dag, [])
    tables = [_rule(rng, len(p)) if dag.parents[n] else p for n, p in enumerate(drawn.p)]
    model, unit = Model(dag, tables), 0
    if not 1e-9 < model.probability({x: 1}) < 1 - 1e-9:
        return None
    for node, table in enumerate(tables):
        unit |= (rng.random() < table[row_of(model.parents[node], unit)]) << node
    rest = [node for node in range(len(tables)) if node != x]
    given = {node: unit >> node & 1 for node in sorted([x, *some(rng, rest, pick(rng, (1, 2)))])}
    if given.keys() == {x, question.y}:  # that is the probability of necessity or sufficiency
        return None
    asked = replace(question, given=given, level=1 - given[x])
    percents = {node: [round(100 * p) for p in table] for node, table in enumerate(tables)}
    return Problem(graph.family, model, 0, percents, asked, None, None)


def _rule(rng: Random, rows: int) -> list[float]:
    """A truth table in which every parent matters."""
    while True:
        table = [float(rng.random() < 0.5) for _ in range(rows)]
        bits = members(rows - 1)
        if all(any(table[row] != table[row ^ 1 << bit] for row in range(rows)) for bit in bits):
            return table


def is_fair(problem: Problem, misleads: bool) -> bool:
    """Whether zero, a number copied from the story and, if it `misleads`, association all fail."""
    model, question = problem.model, problem.question
    answer = value(model, question)
    if question.query != "counterfactual":
        shown = (percent / 100 for table in problem.percents.values() for percent in table)
        if abs(answer) < GAP or any(abs(answer - number) < 1e-9 for number in shown):
            return False
    if not misleads or RUNGS[question.query] == 1:
        return True
    return abs(answer - queries.associational(model, question)) > GAP
