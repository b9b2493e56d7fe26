"""One adjustment question as a strategy sees it, and the sets that can be asked for."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Literal

from causalsweep.core.asking import Reply, Schema
from causalsweep.core.spelling import Names
from causalsweep.graphs.algorithms.dag import Query, joined, members
from causalsweep.task_api.answer_types import nodes, plain
from causalsweep.task_api.case import Exported, reply_schema
from causalsweep.task_api.layout import Row
from causalsweep.task_api.reading import read_answer
from causalsweep.tasks.adjustment.sampling import Stratum, stratum_of
from causalsweep.tasks.graph_task import QueryCase, features_of, restored_query

Truth = Literal["canonical", "outcome_ancestors", "minimal", "optimal"]

NO_VALID_SET = "no valid set"

_NO_VALID_SET = re.compile(r"(?:there is )?no valid (?:adjustment )?set(?: exists)?")

Answer = list[str] | None
"""Node names, or None for "no valid set exists"."""

_NO_SET_SCHEMA = {"type": "string", "enum": [NO_VALID_SET]}
_LONGEST_ENUM = 100  # providers cap the number of values in a schema


@dataclass(frozen=True, eq=False, kw_only=True)
class AdjustmentCase(QueryCase):
    folder = "adjustment"

    truth: Truth
    real_names: tuple[str, ...] = field(repr=False)
    """By the query's node numbers."""
    edge_probability: float | None = None
    twins: str | None = None
    pair: str | None = field(default=None, repr=False)
    solved_examples: tuple[Row, ...] = field(default=(), repr=False)

    @cached_property
    def stratum(self) -> Stratum:
        return stratum_of(self.query)

    @cached_property
    def ancestors(self) -> int:
        return ancestors_for(self.query, self.truth)

    @cached_property
    def allowed(self) -> int:
        return self.query.allowed()

    @cached_property
    def barred(self) -> dict[str, int]:
        """The nodes that no valid set may hold, by the reason."""
        query, causal = self.query, self.query.causal()
        return {
            "treatment_or_outcome": query.ends,
            "latent": query.latent,
            "mediator": causal & ~query.ends,
            "mediator_descendant": query.forbidden() & ~(causal | query.ends),
        }

    @cached_property
    def scores(self) -> dict[tuple[str, ...] | None, Row]:
        """By answer, since many arms and baselines give the same."""
        return {}

    @cached_property
    def true_set(self) -> int | None:
        return true_set(self.query, self.truth)

    @cached_property
    def true_answer(self) -> Answer:
        """For scoring, not for strategies."""
        return None if self.true_set is None else self.named(self.true_set)

    def truth_for(self, answer: Answer) -> Answer:
        """The right answer that this one is scored against. Only minimal sets leave a choice."""
        if self.truth != "minimal" or answer is None or self.true_set is None:
            return self.true_answer
        query, z = self.query, self.mask(answer)
        if query.separates(usable := z & self.allowed):
            return self.named(minimal_within(query, usable))
        other = minimal_within(query, query.canonical() or 0, near_outcome=True)
        return self.named(max(self.true_set, other, key=lambda one: _overlap(one, z)))

    @cached_property
    def columns(self) -> Row:
        # The id of twins starts with the structure of the one that has a valid set.
        return {
            "cluster_id": self.twins.partition("-")[0] if self.twins else self.structure,
            "case_id": self.case_id,
            "treatment": self.treatment,
            "outcome": self.outcome,
            "stratum": self.stratum,
            "edge_probability": self.edge_probability,
            "twins": self.twins,
            "truth": self.true_answer,
            **features_of(self.query),
            "answer_size": None if self.true_set is None else self.true_set.bit_count(),
        }

    @cached_property
    def facts(self) -> Row:
        target = "canonical" if self.truth == "outcome_ancestors" else self.truth
        return super().facts | {"truth": self.truth, "target": target}

    @cached_property
    def examples(self) -> str:
        """The worked examples that `shots` asks for. Empty without any."""
        return self._examples({}) if self.solved_examples else ""

    def _examples(self, labels: dict[str, str]) -> str:
        """For a step that asks for these sets, or with none for the final answer."""
        given = {"examples": self.solved_examples, "labels": labels}
        return self.templates.render("adjustment/examples", **given, **self.facts)

    @cached_property
    def real_name_of(self) -> dict[str, str]:
        return dict(zip(self.query.dag.names, self.real_names, strict=True))

    def request(
        self, template: str, structured: bool, steps: Sequence[Any] = (), /, **variables: Any
    ) -> tuple[str, Schema | None]:
        """A call may ask for several sets, each under its label. Worked examples go first."""
        labels = {step.name: step.expects for step in steps}
        keys = tuple(label.lower().replace(" ", "_") for label in labels.values())
        if steps:
            variables |= {"labels": list(labels.values()), "keys": keys}
        prompt = self.render(template, structured=structured, **variables)
        if self.solved_examples:
            prompt = f"{self._examples(labels) if steps else self.examples}\n\n{prompt}"
        if not structured:
            return prompt, None
        listed = self._list_schema
        answer = listed if steps else {"anyOf": [listed, _NO_SET_SCHEMA]}
        properties = dict.fromkeys(keys, listed) if len(keys) > 1 else {"answer": answer}
        return prompt, reply_schema(properties, not variables.get("answer_only"))

    def answer(self, returned: Any) -> Answer:
        """A reply, a collection of names or None, as the answer that is stored and scored."""
        if isinstance(returned, str):
            return read_answer(returned, partial(parse_answer, self.names))
        if returned is None:
            return None
        if type(returned) is list and all(type(name) is str for name in returned):
            return self.names.in_order(returned)
        if isinstance(returned, Iterable) and not isinstance(returned, dict):
            names = list(returned)
            # A list of whole replies would otherwise be scored as so many invented nodes.
            prose = (one for one in names if isinstance(one, Reply) and len(one.split()) != 1)
            if all(isinstance(name, str) for name in names) and all(map(self.names.find, prose)):
                return self.names.in_order(names)
        raise TypeError(
            "an adjustment strategy returns a reply, a collection of node names, or None if no "
            f"valid set exists, not {returned!r:.80}"
        )

    def read_set(self, reply: str, label: str = "Answer") -> list[str]:
        """The names that the reply gives as `label: [...]`. Raises `NoAnswer` if it gives none."""
        return read_answer(reply, partial(nodes, self.names), label)

    def record(self) -> Row:
        return self.graph() | {
            "truth": self.true_answer,
            "truth_kind": self.truth,
            "real_names": [self.real_name_of[node] for node in self.nodes],
            "case_id": self.case_id,
            "edge_probability": self.edge_probability,
            "encoding": self.encoding,
            "twins": self.twins,
            **({"pair": self.pair} if self.pair else {}),
        }

    @classmethod
    def restore(cls, record: Row) -> "AdjustmentCase":
        return cls(
            *restored_query(record, record["nodes"]),
            truth=record["truth_kind"],
            real_names=tuple(record["real_names"]),
            edge_probability=record["edge_probability"],
            twins=record.get("twins"),
        )

    def export(self) -> Exported:
        reply = f"Answer: {NO_VALID_SET if self.true_answer is None else self.true_answer}"
        return Exported(reply, self.graph() | ({"twins": self.twins} if self.twins else {}))

    @cached_property
    def _list_schema(self) -> Schema:
        name: Row = {"type": "string"}
        if len(self.nodes) <= _LONGEST_ENUM and not set('"\\\n') & set("".join(self.nodes)):
            name["enum"] = sorted(self.nodes)
        return {"type": "array", "items": name}


def _overlap(first: int, second: int) -> float:
    return (first & second).bit_count() / (first.bit_count() + second.bit_count() or 1)


def parse_answer(names: Names, text: str) -> list[str] | None:
    """None if no valid set exists. The word "none" could mean that or the empty set."""
    words = plain(text).strip("[]\"'")
    if _NO_VALID_SET.fullmatch(words):
        return None
    if words == "none" and not names.find(words):
        raise ValueError(text)
    return nodes(names, text)


def ancestors_for(query: Query, truth: Truth) -> int:
    """The ancestors that the set is taken from, without X and Y."""
    of_both = truth in ("canonical", "minimal")
    return query.dag.ancestors(query.ends if of_both else 1 << query.y) & ~query.ends


def candidate_set(query: Query, truth: Truth) -> int:
    """The set that the prompt has the model form, before it is checked or made smaller."""
    causal = query.causal()
    # A forbidden ancestor of X or Y lies on a causal path, so the rest need not be found.
    found = parents_of(query, causal) if truth == "optimal" else ancestors_for(query, truth)
    return found & ~(causal | query.ends | query.latent)


def true_set(query: Query, truth: Truth) -> int | None:
    """None if no valid set exists. Of several minimal sets, the one that lies nearest to X."""
    canonical = query.canonical()
    if canonical is None or truth == "canonical":
        return canonical
    return minimal_within(query, canonical) if truth == "minimal" else candidate_set(query, truth)


def minimal_within(query: Query, z: int, *, near_outcome: bool = False) -> int:
    """A subset of the separating set `z` that separates too, and from which no node can be dropped.

    It takes linear time (van der Zander, Liśkiewicz and Textor, 2019).
    """
    first, second = (query.y, query.x) if near_outcome else (query.x, query.y)
    return _reached(query, second, _reached(query, first, z))


def spelt_path(query: Query, path: list[int]) -> str:
    dag = query.dag
    steps = (
        f" {'->' if dag.children[here] >> there & 1 else '<-'} {dag.names[there]}"
        for here, there in pairwise(path)
    )
    return dag.names[path[0]] + "".join(steps)


def parents_of(query: Query, nodes: int) -> int:
    return joined(query.dag.parents, nodes)


def _reached(query: Query, start: int, z: int) -> int:
    """The nodes of `z` that `start` meets first in the moral ancestral back-door graph."""
    dag, causal = query.dag, query.causal()
    ancestors = dag.ancestors(query.ends)
    seen = frontier = 1 << start
    families = 0
    while frontier:
        heads = frontier
        for node in members(frontier):
            heads |= dag.children[node] & ~(causal if node == query.x else 0)
        heads &= ancestors & ~families
        families |= heads
        met = heads | parents_of(query, heads & ~causal)
        met |= parents_of(query, heads & causal) & ~(1 << query.x)
        frontier = met & ~(seen | z)
        seen |= met
    return seen & z
