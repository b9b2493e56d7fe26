"""One identification question as a strategy sees it, and how its answers are read."""

import re
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

from causalsweep.graphs.algorithms.dag import Query
from causalsweep.graphs.algorithms.formula_tree import written_name
from causalsweep.graphs.algorithms.formulas.grading import REPLY_LIMITS, grade
from causalsweep.graphs.algorithms.identification import Projection, Stratum, estimand, stratum_of
from causalsweep.task_api.answer_types import nodes, plain, yes_no
from causalsweep.task_api.case import Exported
from causalsweep.task_api.layout import Row
from causalsweep.task_api.reading import read_answer
from causalsweep.tasks.graph_task import QueryCase, features_of, restored_query

Answer = str | None
"""A formula, or None for "not identifiable"."""

NOT_IDENTIFIABLE = "not identifiable"
SLOW_FROM = 21

_NOT_IDENTIFIABLE = re.compile(
    r"(?:no, )?(?:(?:it|the (?:causal )?effect|p\([^=]*\)) is )?(?:not |non-?|un)identifiable"
)
_INNERMOST_SET = re.compile(r"""[\[{](?:"[^"]*+"|_\{\w++\}|[^\[\]{}"])*+[\]}]""")


class IdentificationCase(QueryCase):
    folder = "identification"
    expects = (
        f'the formula alone. If there is none, give the words "{NOT_IDENTIFIABLE}" in its place'
    )

    @cached_property
    def stratum(self) -> Stratum:
        return stratum_of(self.query)

    @cached_property
    def true_answer(self) -> Answer:
        """One right formula. For scoring, not for strategies."""
        return estimand(self.query)

    @cached_property
    def true_ancestors(self) -> list[str]:
        return sorted(self.query.dag.named(Projection.of(self.query).outcome_ancestors()))

    @cached_property
    def true_districts(self) -> list[list[str]]:
        graph = Projection.of(self.query)
        districts = graph.districts(graph.outcome_ancestors())
        return sorted(sorted(self.query.dag.named(district)) for district in districts)

    @cached_property
    def right_replies(self) -> dict[str, str]:
        """For each step of the chain, text that is right after `Answer:`."""
        return {
            "ancestors": written_set(self.true_ancestors),
            "districts": written_sets(self.true_districts),
            "verdict": "yes" if self.true_answer else "no",
            "formula": self.true_answer or NOT_IDENTIFIABLE,
        }

    @cached_property
    def columns(self) -> Row:
        truth = self.true_answer or NOT_IDENTIFIABLE
        return super().columns | {
            "stratum": self.stratum,
            "truth": truth,
            **features_of(self.query),
            "districts": len(self.true_districts),
            "formula_terms": truth.count("P(") or None,
        }

    @property
    def is_slow_to_read(self) -> bool:
        return len(self.nodes) - len(self.latent) >= SLOW_FROM

    @cached_property
    def facts(self) -> Row:
        return super().facts | {
            "effect": f"P({written_name(self.outcome)} | do({written_name(self.treatment)}))",
            "has_quoted_names": any(written_name(node) != node for node in self.nodes),
            "max_length": f"{REPLY_LIMITS.length:,}",
        }

    def answer(self, returned: Any) -> Answer:
        """A reply, a formula or None, as the answer that is stored and scored."""
        if returned is None:
            return None
        if isinstance(returned, str):
            return read_answer(returned, partial(_formula, self.query))
        raise TypeError(
            "an identification strategy returns a reply, a formula as text, or None if the effect "
            f"is not identifiable, not {returned!r:.80}"
        )

    def ballot(self, answer: Any) -> Any:
        """Formulas of equal value count as one."""
        return answer and grade(self.query, answer).value

    def record(self) -> Row:
        numbered = list(self.query.dag.names)  # the true formula is written in this order
        rest = {"numbered": numbered, "case_id": self.case_id, "encoding": self.encoding}
        return self.graph() | rest

    @classmethod
    def restore(cls, record: Row) -> "IdentificationCase":
        return cls(*restored_query(record, record["numbered"]))

    def export(self) -> Exported:
        replies = self.right_replies
        return Exported(
            lambda step, _: replies.get(step.partition("/")[0], replies["formula"]),
            self.graph() | {"stratum": self.stratum},
        )


def written_set(names: Iterable[str]) -> str:
    return f"{{{', '.join(map(written_name, names))}}}"


def written_sets(sets: Iterable[Iterable[str]]) -> str:
    return ", ".join(map(written_set, sets))


def _formula(query: Query, text: str) -> str | None:
    if _NOT_IDENTIFIABLE.fullmatch(plain(text)):
        return None
    grade(query, formula := text.replace("\n", " "))
    return formula


def parse_verdict(case: IdentificationCase, text: str) -> bool:
    """Whether the text says that the effect is identifiable."""
    if _NOT_IDENTIFIABLE.fullmatch(plain(text)):
        return False
    return plain(text) == "identifiable" or yes_no(text) == "yes"


def parse_sets(case: IdentificationCase, text: str) -> list[list[str]]:
    """Sets side by side, or a list of them."""
    groups = _INNERMOST_SET.findall(text)
    if not groups or _INNERMOST_SET.sub("", text).replace("and", "").strip("[]{},; \n"):
        raise ValueError(text)
    return sorted(sorted(nodes(case.names, group)) for group in groups)
