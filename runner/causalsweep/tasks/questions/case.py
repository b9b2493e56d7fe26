"""One story and its question, in words and as the run store keeps them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite
from random import Random
from typing import Any

from causalsweep.core.asking import NoAnswer
from causalsweep.graphs.algorithms.causal_model import Model, Values, values_in
from causalsweep.graphs.algorithms.dag import Dag, Query, members, pick, some
from causalsweep.graphs.levels import draw_words, show
from causalsweep.graphs.network import Metadata, Network
from causalsweep.graphs.sources import RANDOM, Source
from causalsweep.manifest.base import Level
from causalsweep.task_api.answer_types import number, plain
from causalsweep.task_api.case import Exported
from causalsweep.task_api.layout import Row
from causalsweep.task_api.reading import read_answer
from causalsweep.tasks.graph_task import GraphCase, features_of, short_hash
from causalsweep.tasks.questions import queries
from causalsweep.tasks.questions.models import conditions
from causalsweep.tasks.questions.queries import RUNGS, Question, ancestors_avoiding, value
from causalsweep.tasks.questions.sampling import Problem

UNDETERMINED = "cannot be determined"

Answer = float | str
"""A number, or `UNDETERMINED`."""

_NO_NUMBER = re.compile(
    r"(?:(?:it|the \w+) (?:is )?)?"
    r"(?:(?:can ?not|can['’]t) be determined|undetermined|not (?:determined|identifiable))"
    r"(?: from the(?: [a-z]+){1,3})?"
)

_SAME_VOTE = 0.005 + 1e-9

_STARTS = ("bl", "dr", "fr", "gl", "kr", "mer", "pl", "quil", "sn", "tr", "vel", "yor", "zar")
_MORE_STARTS = ("br", "cl", "dal", "fen", "gr", "hul", "jor", "lum", "nor", "sk", "thr", "wex")
_ENDS = ("avin", "ebra", "endo", "imbo", "olta", "omek", "orva", "umbi", "uvex", "athu", "isko")


@dataclass(frozen=True, eq=False)
class QuestionCase(GraphCase):
    folder = "questions"

    problem: Problem
    names: Sequence[str]
    """Each node's name in the story."""
    level: Level

    @cached_property
    def dag(self) -> Dag:
        """The graph, in the story's names."""
        return replace(self.problem.model.dag, names=tuple(self.names))

    @cached_property
    def target(self) -> Answer:
        problem = self.problem
        return UNDETERMINED if problem.rival else round(value(problem.model, problem.question), 12)

    @cached_property
    def associational(self) -> float:
        return round(queries.associational(self.problem.model, self.problem.question), 12)

    @cached_property
    def estimand(self) -> str:
        """One right formula, or `UNDETERMINED`."""
        problem, question = self.problem, self.problem.question
        if question.query == "counterfactual":
            return queries.counterfactual_estimand(Model(self.dag, problem.model.p), question)
        found = queries.estimand(self.dag, problem.latent, question, problem.monotone)
        return found or UNDETERMINED

    @cached_property
    def right_replies(self) -> dict[str, str]:
        """For each step of the chain, text that is right after `Answer:`."""
        return {
            "graph": ", ".join(f"{cause} -> {effect}" for cause, effect in self.dag.edges()),
            "query": self.problem.question.query,
            "estimand": self.estimand,
            "number": self.target if isinstance(self.target, str) else f"{self.target:z.6f}",
        }

    @cached_property
    def facts(self) -> Row:
        problem, names, question = self.problem, self.names, self.problem.question
        dag, x, y = problem.model.dag, question.x, question.y

        def named(mask: int) -> list[str]:
            return sorted(names[node] for node in members(mask))

        def stated(values: Values) -> str:
            return " and ".join(f"{names[node]} = {level}" for node, level in values.items())

        shares, rules = [], []
        for node, percents in problem.percents.items():
            given = conditions(dag, problem.latent, node)
            for row, percent in enumerate(percents):
                if given and question.query == "counterfactual":
                    rules.append((stated(values_in(given, row)), stated({node: percent // 100})))
                else:
                    shares.append((stated(values_in(given, row)), percent, names[node]))
        of_x, of_y = ancestors_avoiding(dag, x, 1 << y), ancestors_avoiding(dag, y, 1 << x)
        kinds = {
            "confounder": of_x & of_y,
            "mediator": dag.descendants(1 << x) & of_y,
            "collider": dag.children[x] & dag.children[y],
        }
        roles = [
            (names[n], role) for role in kinds for n in members(kinds[role]) if n not in (x, y)
        ]
        effects = [(names[node], named(mask)) for node, mask in enumerate(dag.children) if mask]
        told = {
            "effects": sorted(effects),
            "unobserved": named(problem.latent),
            "monotone": [names[node] for node in problem.monotone or ()],
            "roles": roles if self.level == "L3" else [],
            "shares": shares,
            "rules": rules,
            "query": question.query,
            "x": names[x],
            "y": names[y],
            "other": names[question.others[0]] if question.others else "",
            "given": stated(question.given),
            "level": question.level,
        }
        return {
            "story": self.templates.render("questions/story", variables=self.variables, **told),
            "question": self.templates.render("questions/question", **told),
        }

    @cached_property
    def description(self) -> str:
        return "{story}\n\n{question}".format_map(self.facts)

    @cached_property
    def columns(self) -> Row:
        problem, question = self.problem, self.problem.question
        told = (self.dag.parents, problem.latent, problem.percents, question, problem.monotone)
        return super().columns | {
            "case_id": short_hash(told),
            "rung": RUNGS[question.query],
            "query": question.query,
            "family": problem.family,
            "determined": not problem.rival,
            "true_value": None if problem.rival else self.target,
            **features_of(Query(self.dag, question.x, question.y, problem.latent)),
        }

    def skeleton(self) -> tuple[Any, ...]:
        """The graph with the query. The probabilities and the values asked about are left out."""
        problem, question = self.problem, self.problem.question
        x = [question.x] * (question.query != "marginal")  # which asks about Y alone
        roles = x, [question.y], question.others, question.given, problem.monotone or ()
        masks = [sum(1 << node for node in nodes) for nodes in roles]
        return problem.model.dag, (*masks, problem.latent), question.query

    def answer(self, returned: Any) -> Answer:
        """A strategy may also return a number, or None for "cannot be determined"."""
        if isinstance(returned, str):
            return read_answer(returned, parse_answer)
        if returned is None:
            return UNDETERMINED
        if isinstance(returned, int | float) and isfinite(returned):
            return float(returned)
        raise NoAnswer("unparsed")

    def vote(self, answers: list[Any]) -> tuple[Answer, float]:
        """The answer that most others are close to, since samples round differently."""
        if not (read := [self.answer(answer) for answer in answers]):
            raise NoAnswer("unparsed")
        votes = [sum(is_within(one, other, _SAME_VOTE) for other in read) for one in read]
        return read[votes.index(max(votes))], max(votes) / len(read)

    def record(self) -> Row:
        problem, question, rival = self.problem, self.problem.question, self.problem.rival
        return {
            "nodes": list(self.names),
            "edges": self.dag.edges(),
            "level": self.level,
            "variables": self.variables,
            "family": problem.family,
            "p": problem.model.p,
            "latent": problem.latent,
            "percents": list(problem.percents.items()),
            "question": vars(question) | {"given": list(question.given.items())},
            "monotone": problem.monotone,
            "rival": rival and {"p": rival.p, "flipped": sorted(rival.flipped)},
        }

    @classmethod
    def restore(cls, stored: Row) -> "QuestionCase":
        dag = Dag.of(stored["nodes"], stored["edges"])
        asked, rival = stored["question"], stored["rival"]
        problem = Problem(
            stored["family"],
            Model(dag, stored["p"]),
            stored["latent"],
            dict(stored["percents"]),
            Question(**asked | {"given": dict(asked["given"]), "others": tuple(asked["others"])}),
            stored["monotone"] and (stored["monotone"][0], stored["monotone"][1]),
            rival and Model(dag, rival["p"], frozenset(map(tuple, rival["flipped"]))),
        )
        return cls(problem, stored["nodes"], stored["level"], variables=stored["variables"])

    def export(self) -> Exported:
        problem, question, names = self.problem, self.problem.question, self.names
        query, others = question.query, [names[node] for node in question.others]
        is_recanting = query in ("nde", "nie") and problem.rival is not None
        metadata = {
            "parents": {name: self.dag.named(self.dag.parents[n]) for n, name in enumerate(names)},
            "p": dict(zip(names, problem.model.p, strict=True)),
            "unobserved": self.dag.named(problem.latent),
            "query": query,
            "rung": RUNGS[query],
            "x": names[question.x],
            "y": names[question.y],
            "value": self.columns["true_value"],
            "family": problem.family,
            "needs_coupling": bool(question.needs_monotone) or is_recanting,
            "monotone": problem.monotone and [names[node] for node in problem.monotone],
            "given": {names[node]: level for node, level in question.given.items()} or None,
            "collider": others[0] if query in ("explaining_away", "collider_bias") else None,
            "instrument": others[0] if query == "late" else None,
            "fixed": {others[0]: question.level} if query == "cde" else None,
            "mediators": others if query in ("nde", "nie") else None,
            "set": question.level if query == "counterfactual" else None,
        }
        replies = self.right_replies
        return Exported(lambda step, _: replies.get(step, replies["number"]), metadata)


def is_within(first: Answer, second: Answer, tolerance: float) -> bool:
    if isinstance(first, str) or isinstance(second, str):
        return first == second
    return abs(first - second) <= tolerance + 1e-12


def parse_answer(text: str) -> Answer:
    if _NO_NUMBER.fullmatch(plain(text)):
        return UNDETERMINED
    if abs(value := number(text)) > 1000:  # More likely a decimal comma than a probability.
        raise ValueError(text)
    return float(value)


def variables(
    problem: Problem, source: Source | None, level: Level, seed: str
) -> tuple[list[str], str]:
    """Each node's name at this level, and the block on the variables."""
    real = list(problem.model.dag.names)
    if source is None:
        rng = Random(f"{seed}/names")
        starts = _STARTS if len(real) <= len(_STARTS) else _STARTS + _MORE_STARTS
        real = [start + pick(rng, _ENDS) for start in some(rng, starts, len(real))]
        network = Network(RANDOM, tuple(real), ())
        source = Source(replace(network, metadata=draw_words(network, seed)))
    binary = Source(
        replace(source.network, metadata=_without_states(source.network.metadata)),
        {own: _without_states(words) for own, words in source.own_metadata.items()},
    )
    # The shared hints of L3 state edges, which a story does anyway.
    words: Level = "L2" if level == "L3" and level not in source.own_metadata else level
    shown = show(binary, words, seed=seed, hint_share=0)
    return [shown.names[name] for name in real], shown.text


def _without_states(words: Metadata) -> Metadata:
    """In a story every variable is 0 or 1, whatever states its file gives it."""
    return replace(words, variables={n: replace(v, states=()) for n, v in words.variables.items()})
