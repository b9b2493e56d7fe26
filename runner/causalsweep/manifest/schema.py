"""The manifest's top level."""

import re
import unicodedata
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, create_model, field_validator

from causalsweep.manifest.base import AnyCase, Count, Label, Settings, TaskSettings
from causalsweep.manifest.models import ModelSettings, ProviderSettings


class Manifest(Settings):
    name: str
    """The run's folder under `results`. By default, the manifest's file name."""
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] = 0
    """The same seed gives the same cases."""
    repeats: Annotated[Count, Field(le=10_000)] = 1
    """How many times each model and strategy meets each case."""
    budget_usd: Annotated[float, Field(ge=0, allow_inf_nan=True)] | None = None
    """The cap in US dollars, over all restarts, or `inf`. A run that may cost over $5 needs it."""
    prompts: Label | None = None
    """A folder of templates that replace the shipped ones of the same name."""
    cache_tag: Label | None = None
    """Replies are reused only under the same tag, so a new tag buys them afresh."""
    export: tuple[str, ...] = ()
    """Further figures that the report writes, by name."""
    providers: dict[AnyCase, ProviderSettings] = {}
    """Servers of your own, and changes to presets, by name."""
    models: tuple[ModelSettings, ...] = Field(min_length=1)
    """The models to run."""
    tasks: dict[str, dict[str, Any]] = {}
    """The user's own tasks. Each table is checked once its task has been loaded."""

    @field_validator("name")
    @classmethod
    def _is_a_folder_name(cls, name: str) -> str:
        if any(map(unicodedata.combining, name)):  # macOS writes é as e and an accent
            name = unicodedata.normalize("NFC", name)
        if not re.fullmatch(r"\w([\w .+-]{0,58}[\w+-])?", name):
            raise ValueError(
                "the name becomes a folder, so use up to 60 letters, digits, spaces and ._+-, "
                "starting with a letter or digit"
            )
        return name

    @field_validator("providers", mode="before")
    @classmethod
    def _differ_by_more_than_case(cls, given: Any) -> Any:
        if isinstance(given, dict) and len({str(name).lower() for name in given}) < len(given):
            raise ValueError("two names differ only in letter case. Rename one")
        return given

    @property
    def all_models(self) -> list[ModelSettings]:
        """With each combination of a `vary` table as a model of its own."""
        return [one for model in self.models for one, _ in model.expanded()]

    @property
    def built_in(self) -> dict[str, TaskSettings]:
        """The tables of built-in tasks that it has."""
        return {name: value for name, value in self if isinstance(value, TaskSettings)}


def manifest_model(sections: Mapping[str, type[TaskSettings]]) -> type[Manifest]:
    """The schema with a top-level table for each of these tasks."""
    return _with_sections(tuple(sections.items()))


@cache
def _with_sections(sections: tuple[tuple[str, type[TaskSettings]], ...]) -> type[Manifest]:
    tables: dict[str, Any] = {name: (settings | None, None) for name, settings in sections}
    return create_model("Manifest", __base__=Manifest, **tables)


def run_name(file: Path) -> str:
    """The name of a manifest that gives none."""
    return re.sub(r"[^\w .+-]+", "-", file.stem)[:60].strip(" .+-") or "run"


def resolve_path(folder: Path, given: str) -> Path:
    """A path written in a manifest that lies in `folder`, on any system."""
    path = Path(given.replace("\\", "/"))
    return folder / (path.expanduser() if path.parts[:1] == ("~",) else path)
