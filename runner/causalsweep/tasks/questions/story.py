"""Puts a problem into words: the variables at each level, and what the templates are given."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from causalsweep.graphs.algorithms.causal_model import Values, values_in
from causalsweep.graphs.algorithms.dag import members, pick
from causalsweep.graphs.metadata.levels import show
from causalsweep.graphs.metadata.vocabulary import draw_words
from causalsweep.graphs.network import Metadata, Network
from causalsweep.graphs.sources import RANDOM, Source
from causalsweep.manifest.base import Level
from causalsweep.tasks.questions.fitting import conditions
from causalsweep.tasks.questions.graphs import some
from causalsweep.tasks.questions.queries import ancestors_avoiding
from causalsweep.tasks.questions.sampling import Problem

_STARTS = ("bl", "dr", "fr", "gl", "kr", "mer", "pl", "quil", "sn", "tr", "vel", "yor", "zar")
_MORE_STARTS = ("br", "cl", "dal", "fen", "gr", "hul", "jor", "lum", "nor", "sk", "thr", "wex")
_ENDS = ("avin", "ebra", "endo", "imbo", "olta", "omek", "orva", "umbi", "uvex", "athu", "isko")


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


def facts(problem: Problem, names: Sequence[str], level: Level) -> dict[str, Any]:
    """The variables of the templates `story` and `question`."""
    dag, question = problem.model.dag, problem.question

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
    effects = [(names[node], named(mask)) for node, mask in enumerate(dag.children) if mask]
    return {
        "effects": sorted(effects),
        "unobserved": named(problem.latent),
        "monotone": [names[node] for node in problem.monotone or ()],
        "roles": [(names[node], role) for node, role in _roles(problem)] * (level == "L3"),
        "shares": shares,
        "rules": rules,
        "query": question.query,
        "x": names[question.x],
        "y": names[question.y],
        "other": names[question.others[0]] if question.others else "",
        "given": stated(question.given),
        "level": question.level,
    }


def _roles(problem: Problem) -> Iterator[tuple[int, str]]:
    """The nodes that confound or mediate the effect of X on Y, or that both affect."""
    dag, x, y = problem.model.dag, problem.question.x, problem.question.y
    of_x, of_y = ancestors_avoiding(dag, x, 1 << y), ancestors_avoiding(dag, y, 1 << x)
    kinds = {
        "confounder": of_x & of_y,
        "mediator": dag.descendants(1 << x) & of_y,
        "collider": dag.children[x] & dag.children[y],
    }
    for role, mask in kinds.items():
        yield from ((node, role) for node in members(mask) if node not in (x, y))
