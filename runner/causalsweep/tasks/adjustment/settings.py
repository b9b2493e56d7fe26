"""The `[adjustment]` table."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from causalsweep.manifest.base import Axis, Share
from causalsweep.tasks.adjustment.case import Truth
from causalsweep.tasks.graph_series import QuerySettings

DEFAULT_EDGE_PROBABILITIES = (0.2, 0.4, 0.6, 0.8)

_HEADLINES = {"outcome_ancestors": "f1", "minimal": "exact", "optimal": "exact"}
"""Where `valid` would mislead: the first formula can be invalid, and the others ask for more."""

Whole = Annotated[int, Field(ge=0, strict=True)]


class AdjustmentSettings(QuerySettings):
    sampling: Literal["hard", "stratified", "uniform"] | None = None
    """Unset means `hard` for `sizes`, and `stratified` for `graphs` and the optimal set."""
    truth: Truth = "canonical"
    """The set to ask for."""
    edge_probabilities: Axis[Share] = Field(DEFAULT_EDGE_PROBABILITIES, min_length=1)
    """One is drawn for each random DAG of `stratified` or `uniform` sampling."""
    latents: dict[int, Whole] = Field(default_factory=dict)
    """The latent nodes of a random DAG: one number, one for each size, or a table by size."""
    shuffles: Annotated[Whole, Field(le=1000)] = 0
    """How many shuffled copies of each case are asked beside the one as drawn."""
    shots: Annotated[Whole, Field(le=20)] = 0
    """How many worked examples stand before each prompt."""

    @property
    def draws_twins(self) -> bool:
        """Whether the cases of `sizes` are hard."""
        return self.sampling == "hard" if self.sampling else self.truth != "optimal"

    def latents_at(self, size: int) -> int:
        if size in self.latents:
            return self.latents[size]
        if self.draws_twins:
            return 1 + size // 4
        return 1 if size >= 8 and self.truth != "optimal" else 0

    @model_validator(mode="before")
    @classmethod
    def _rank_by_what_is_asked(cls, table: Any) -> Any:
        if isinstance(table, dict) and table.get("headline") is None:
            return {**table, "headline": _HEADLINES.get(str(table.get("truth")).lower())}
        return table

    @field_validator("latents", mode="before")
    @classmethod
    def _by_size(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, dict):
            return given
        if "sizes" not in info.data:  # already reported
            return {}
        sizes = info.data["sizes"]
        if given and not sizes:
            raise ValueError("applies to `sizes` only. Mark a graph's latent nodes in its file")
        if not isinstance(given, list | tuple):
            return dict.fromkeys(sizes, given)
        if len(given) != len(sizes):
            raise ValueError("give one number, one for each size, or a table such as { 8 = 2 }")
        return dict(zip(sizes, given, strict=True))

    @field_validator("latents")
    @classmethod
    def _of_known_sizes(cls, latents: dict[int, int], info: ValidationInfo) -> dict[int, int]:
        if unused := [size for size in latents if size not in info.data.get("sizes", latents)]:
            raise ValueError(f"size {unused[0]} is not in `sizes`. Add it there, or remove it here")
        return latents
