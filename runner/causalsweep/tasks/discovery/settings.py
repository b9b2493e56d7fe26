"""The `[discovery]` table."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from causalsweep.manifest.base import Axis, Count, GraphSettings, GraphTaskSettings, Label, Share

EvidenceKind = Literal["none", "rows", "summary", "ci_tests"]
Algorithm = Literal["pc", "ges"]


class DiscoveryGraph(GraphSettings):
    source: str = Field("", max_length=200)
    """Empty if the true graph is unknown. Then `variables` or `data` names the variables."""
    variables: Label | None = None
    """A table or JSON file that lists the variables of a graph that is unknown."""
    treatment: Label | None = None
    """With `outcome`, the effect whose adjustment set an unknown graph's consensus gives."""
    outcome: Label | None = None
    """The variable that `treatment` may affect."""
    data: Label | None = None
    """A CSV of records, used in place of records sampled from the network."""
    ci_tests: Label | None = None
    """A CSV of `node_i`, `node_j` and `p_value`, used in place of tests on records."""

    @model_validator(mode="after")
    def _keys_fit(self) -> "DiscoveryGraph":
        if not (self.source or self.variables or self.data):
            raise ValueError(
                "give the true graph as `source` or, if it is unknown, a `variables` or `data` file"
            )
        if self.source and self.variables:
            raise ValueError(
                "`variables` is for a graph that is unknown. Remove `source`, or describe its "
                'variables with `metadata = { L2 = "words.json" }`'
            )
        if not self.source and (self.cut_to or self.metadata):
            raise ValueError("`cut_to` and `metadata` need a `source`. Edit `variables` instead")
        if (self.treatment is None) != (self.outcome is None):
            raise ValueError("give both `treatment` and `outcome`, or neither")
        return self


class DiscoverySettings(GraphTaskSettings):
    sizes: Axis[Annotated[Count, Field(ge=2, le=500)]] = ()
    """The numbers of nodes of random DAGs."""
    graphs: Axis[DiscoveryGraph] = ()
    """Shipped networks and files."""
    density: Axis[Annotated[Share, Field(ge=0.001)]] = Field((0.3,), min_length=1)
    """The chance that a pair of a random DAG is joined."""
    cases: Annotated[Count, Field(le=1_000_000)] = 10
    """Random DAGs per size and density."""
    draws: Annotated[Count, Field(le=1_000_000)] = 1
    """Cases per named graph, each with its own order of variables, hints and records."""

    threshold: Share = 0.7
    """The probability that an edge, or its absence, must exceed to count as decided."""
    alpha: Share = 0.5
    """The share of a false positive that an uncertain pair with no edge counts as."""
    beta: Share = 0.5
    """The share of a false negative that an uncertain true edge counts as."""

    evidence: Axis[EvidenceKind] = Field(("none",), min_length=1)
    """What the model is shown of the data."""
    sample_size: Axis[Count] = ()
    """Empty means 200 sampled records, or all the records of a `data` file."""
    dropped: Axis[Annotated[Share, Field(le=0.5)]] = Field((0.0,), min_length=1)
    """The share of records, or of pairs in a `ci_tests` file, that is left out."""
    noise: Axis[Share] = Field((0.0,), min_length=1)
    """The chance that a cell is redrawn at random."""
    digits: Axis[Annotated[Count, Field(le=10)]] = Field((3,), min_length=1)
    """The decimals of a p-value or an association. In `rows`, the significant digits."""

    baselines: Axis[Algorithm] = ()
    """Run on each case's records, beside the baselines that need none."""

    @model_validator(mode="after")
    def _show_descriptions(self) -> "DiscoverySettings":
        """If no graph is known, there is no test to make harder, so the default level is L2."""
        is_known = self.sizes or any(graph.source for graph in self.graphs)
        if not is_known and "metadata" not in self.model_fields_set:
            object.__setattr__(self, "metadata", ("L2",))
        return self

    @model_validator(mode="after")
    def _evidence_is_shown(self) -> "DiscoverySettings":
        unused = []
        if self.evidence == ("none",):
            is_sampled = self.baselines or any(g.data and not g.source for g in self.graphs)
            unused += [
                key
                for key in (*(() if is_sampled else ("sample_size", "dropped", "noise")), "digits")
                if getattr(self, key) != DiscoverySettings.model_fields[key].default
            ]
            if not self.baselines and any(graph.data and graph.source for graph in self.graphs):
                unused.append("data")
        if unused:
            raise ValueError(
                f"`{'`, `'.join(unused)}` would have no effect without `evidence`. "
                'Add "rows", "summary" or "ci_tests" to it'
            )
        if self.baselines and not (self.sizes or any(g.source or g.data for g in self.graphs)):
            raise ValueError("`baselines` need records. Give the graph `data`, or remove them")
        if "ci_tests" not in self.evidence and any(graph.ci_tests for graph in self.graphs):
            raise ValueError('a graph names a `ci_tests` file, so add "ci_tests" to `evidence`')
        return self
