"""What a run's store records about the run as a whole."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict


class ModelFacts(TypedDict):
    name: str
    provider: str
    id: str
    tags: dict[str, str | bool | int | float]
    varied: dict[str, Any]
    """Its values of the keys in `vary`."""
    base: str
    """The label of the `[[models]]` table that it comes from."""


class StoppedArm(TypedDict):
    model: str
    strategy: str
    cases: int
    """It had this many cases of each series."""
    reason: str
    beaten_by: str | None
    trials_saved: int


class ModelActivity(TypedDict):
    """What a model is doing while the run goes on. Counts are since this start."""

    calls_per_minute: float
    seconds_left: float | None
    in_flight: int
    retries: int
    throttled: int
    state: str
    trouble: str
    """Why it has had no answer for some seconds, or is stopped."""


class Activity(TypedDict):
    start: str
    models: dict[str, ModelActivity]


class RunFacts(TypedDict):
    """What the latest `run` command was asked to do."""

    manifest: dict[str, Any]
    manifest_file: str | None
    """None if the manifest was a dict."""
    manifest_folder: str
    cache: str
    planned: int
    models: list[ModelFacts]
    warnings: Sequence[str]
    prompt_hashes: dict[str, str]
    grid: str
    """Equal for two starts with the same trials."""
    migrated: bool
    """Whether an earlier format's release made the trials, with prompts and rules of its own."""
    layouts: list[dict[str, Any]]
    """Each task's axes and metrics, so that results can be read without a user's code."""
    stopped_early: dict[str, list[StoppedArm]]
    """By task, with an entry for each task that has `stop`."""
    activity: NotRequired[Activity]
