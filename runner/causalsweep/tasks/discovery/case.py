"""One graph as a strategy sees it, and the answer that is stored for it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, permutations
from statistics import fmean, median
from typing import Any, TypedDict

import orjson

from causalsweep.core.asking import NoAnswer
from causalsweep.core.errors import InputError
from causalsweep.core.spelling import Names
from causalsweep.graphs.algorithms.dag import Edge
from causalsweep.strategies.wrappers import mark_unreadable
from causalsweep.task_api.case import Exported
from causalsweep.task_api.layout import Row
from causalsweep.tasks.discovery.evidence import CaseRecords
from causalsweep.tasks.discovery.reading import as_probability, read_probabilities, schema_key
from causalsweep.tasks.discovery.scoring import Truth
from causalsweep.tasks.graph_task import GraphCase

MAX_NODES_WITH_ALL_FIGURES = 40
"""Past this, a table of all pairs would swamp a prompt, so each question brings its own lines."""


class Answer(TypedDict):
    """Probabilities in the order of the case's pairs, with None for a missing one."""

    p_edge: list[float | None]
    p_no_edge: list[float | None]
    lost_calls: dict[str, int]
    """How many calls gave nothing, by their status."""


@dataclass(frozen=True, eq=False)
class DiscoveryCase(GraphCase):
    folder = "discovery"

    nodes: tuple[str, ...]
    """The variables as the model sees them, in a shuffled order."""
    truth: Truth = field(repr=False)
    make_evidence: Callable[[], Row] | None = field(default=None, repr=False)
    """Called when the first prompt needs it, since tests on a large graph are slow."""
    records_file: str | None = field(default=None, repr=False)
    """Where the case's records go among the run's outputs, if they do."""
    make_sample: Callable[[], CaseRecords] | None = field(default=None, repr=False)

    @cached_property
    def pairs(self) -> tuple[Edge, ...]:
        """Every ordered pair of `nodes`."""
        return tuple(permutations(self.nodes, 2))

    @property
    def columns(self) -> Row:
        truth, size = self.truth, len(self.nodes)
        treatment, outcome = truth.effect or (None, None)
        row = super().columns | {"case_id": truth.id, "has_truth": truth.is_known}
        row |= {"treatment": treatment, "outcome": outcome, "records_file": self.records_file}
        if not truth.is_known:
            return row
        return row | {
            "edges": len(truth.edges),
            "density": len(truth.edges) / (size * (size - 1) / 2),
            "edge_probability": truth.edge_probability,
            "hinted_edges": len(truth.hinted),
            "colliders": sum(n > 1 for n in Counter(effect for _, effect in truth.edges).values()),
            "most_neighbours": max(Counter(chain(*truth.edges)).values(), default=0),
        }

    def skeleton(self) -> tuple[Any, ...]:
        truth = self.truth
        return truth.dag, [(1 << len(truth.dag.names)) - (1 << len(truth.nodes))]

    @cached_property
    def description(self) -> str:
        """All that the model is told about the system: its variables, hints and data."""
        if self._evidence is None:
            return self.variables
        small = len(self.nodes) <= MAX_NODES_WITH_ALL_FIGURES
        shown = self._evidence | {"figures": [*self._evidence["figures"].values()] * small}
        return f"{self.variables}\n\n{self.templates.render('discovery/evidence', **shown)}"

    def figures(self, pairs: Iterable[Edge]) -> list[str]:
        """The lines of evidence on `pairs` that `description` has no room for."""
        if self._evidence is None or len(self.nodes) <= MAX_NODES_WITH_ALL_FIGURES:
            return []
        figures = self._evidence["figures"]
        lines = (figures.get(pair) or figures.get((pair[1], pair[0])) for pair in pairs)
        return list(dict.fromkeys(filter(None, lines)))

    def render(self, template: str, /, **variables: Any) -> str:
        own = {key: getattr(self, key) for key in ("nodes", "pairs", "definition", "description")}
        return self.templates.render(template, **own | variables)

    def read(self, reply: str, pairs: Sequence[Edge] | None = None) -> dict[Edge, float]:
        """The probabilities that a reply gives for `pairs` (default: all). It may omit some."""
        asked = self.pairs if pairs is None else pairs
        if not (given := read_probabilities(reply, self._names, asked)):
            mark_unreadable(NoAnswer("unparsed", getattr(reply, "step", "")))
        return given

    def answer(self, returned: Any) -> Answer:
        """The answer for `(p_edge, p_no_edge)`: two mappings from pairs, or two whole replies."""
        match returned:
            case {"p_edge": list(p_edge), "p_no_edge": list(p_no_edge), "lost_calls": dict(lost)}:
                return Answer(p_edge=p_edge, p_no_edge=p_no_edge, lost_calls=lost)
            case (str() | Mapping() as first, str() | Mapping() as second):
                p_edge, p_no_edge = self._in_order(first), self._in_order(second)
                if all(None in both for both in zip(p_edge, p_no_edge, strict=True)):
                    raise NoAnswer("unparsed", "no_edge" if set(p_edge) != {None} else "edge")
                return Answer(p_edge=p_edge, p_no_edge=p_no_edge, lost_calls={})
        raise InputError(
            f"a discovery strategy returned {type(returned).__name__}. Return (p_edge, p_no_edge): "
            "two mappings from pairs (a, b) to probabilities, or the replies to the two prompts."
        )

    def from_first_reply(self, reply: str) -> Answer:
        """The answer of a model whose P(no edge) is 1 - P(edge), given its reply about edges."""
        p_edge = self.read(reply)
        return self.answer((p_edge, {pair: round(1 - p, 12) for pair, p in p_edge.items()}))

    def vote(self, answers: list[Any]) -> tuple[Answer, float]:
        """Each probability's median, which passes any threshold that a majority passes.

        Agreement is the share of answers that lean the way the vote does, averaged over pairs.
        """
        ballots = [self.answer(answer) for answer in answers]
        lost = sum((Counter(ballot["lost_calls"]) for ballot in ballots), Counter[str]())
        voted = Answer(
            p_edge=_medians(ballot["p_edge"] for ballot in ballots),
            p_no_edge=_medians(ballot["p_no_edge"] for ballot in ballots),
            lost_calls=dict(sorted(lost.items())),
        )
        leanings = _leanings(voted)
        agreement = fmean(
            own == common
            for ballot in ballots
            for own, common in zip(_leanings(ballot), leanings, strict=True)
            if common is not None
        )
        return voted, agreement

    def record(self) -> Row:
        truth = self.truth
        optional = {
            "shown": list(self.nodes) if self.nodes != truth.nodes else None,
            "hinted": sorted(map(list, truth.hinted)),
            "hidden_causes": list(map(list, truth.hidden_causes)),
            "edge_probability": truth.edge_probability,
            "is_unknown": not truth.is_known,
            "effect": truth.effect,
            "records_file": self.records_file,
            "records": self.make_sample and self.make_sample().packed,
        }
        row = {"nodes": list(truth.nodes), "edges": sorted(map(list, truth.edges))}
        return row | {key: value for key, value in optional.items() if value}

    @classmethod
    def restore(cls, row: Row) -> "DiscoveryCase":
        truth = Truth(
            nodes=tuple(row["nodes"]),
            edges=frozenset(map(tuple, row["edges"])),
            hinted=frozenset(map(tuple, row.get("hinted", ()))),
            hidden_causes=tuple(map(tuple, row.get("hidden_causes", ()))),
            edge_probability=row.get("edge_probability"),
            is_known=not row.get("is_unknown"),
            effect=tuple(row.get("effect", ())) or None,
        )
        return cls(
            tuple(row.get("shown", truth.nodes)),
            truth,
            records_file=row.get("records_file"),
            make_sample=(lambda: CaseRecords(row["records"])) if "records" in row else None,
        )

    def files(self) -> Iterator[tuple[str, bytes]]:
        if self.records_file and self.make_sample:
            yield self.records_file, self.make_sample().file()

    def export(self) -> Exported:
        shown = dict(zip(self.truth.nodes, self.nodes, strict=True))
        edges = {(shown[source], shown[target]) for source, target in self.truth.edges}

        def right_reply(step: str, prompt: str) -> str:
            """About the pairs that a shipped prompt asks for, and otherwise about all."""
            lines, is_edge = set(prompt.splitlines()), step == "edge"
            verb = "directly causes" if is_edge else "does NOT directly cause"
            for source, target in self.pairs:
                if f"Claim: {source} {verb} {target}." in lines:
                    holds = ((source, target) in edges) == is_edge
                    if any(line.startswith("Is the claim true") for line in lines):
                        return "Yes" if holds else "No"
                    return f'{{"probability": {int(holds)}}}'
            listed = [pair for pair in self.pairs if " -> ".join(pair) in lines] or self.pairs
            chances = {schema_key(pair): int((pair in edges) == is_edge) for pair in listed}
            return orjson.dumps(chances).decode()

        known = self.truth.is_known
        graph = {"nodes": list(self.nodes), "edges": sorted(map(list, edges)) if known else None}
        marks: Row = {"treatment": None, "outcome": None, "latent": []}
        return Exported(right_reply if known else "", graph | marks)

    def _in_order(self, given: str | Mapping[Any, Any]) -> list[float | None]:
        if isinstance(given, str):
            given = self.read(given)
        elif unknown := given.keys() - set(self.pairs):
            raise InputError(
                f"a discovery strategy gave a probability for {min(map(repr, unknown))}. "
                "Use the tuples in `case.pairs` as keys."
            )
        return [as_probability(given.get(pair)) for pair in self.pairs]

    @cached_property
    def _names(self) -> Names:
        return Names(self.nodes)

    @cached_property
    def _evidence(self) -> Row | None:
        return self.make_evidence() if self.make_evidence else None


def _medians(ballots: Iterable[list[float | None]]) -> list[float | None]:
    given = ([p for p in pair if p is not None] for pair in zip(*ballots, strict=True))
    # Rounded, so that the middle of 0.6 and 0.8 is exactly 0.7.
    return [round(median(values), 12) if values else None for values in given]


def _leanings(answer: Answer) -> list[int | None]:
    return [
        None if edge is None or no_edge is None else (edge > no_edge) - (edge < no_edge)
        for edge, no_edge in zip(answer["p_edge"], answer["p_no_edge"], strict=True)
    ]
