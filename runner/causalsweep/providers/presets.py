"""The known providers, read from presets.toml."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Literal

from causalsweep.manifest.models import Api
from causalsweep.providers.types import Json


@dataclass(frozen=True, slots=True)
class Preset:
    """One provider's defaults and quirks. A dotted field name stands for nested objects."""

    api: Api = "openai"
    base_url: str | None = None
    root_path: str = ""
    """Added to a base URL that names only a host."""
    api_key_env: str | None = None
    key_header: str | None = None
    """The header that carries the bare key. Without one, the key is a bearer token."""
    files_key_header: str | None = None
    """The same for the addresses of its files, where those are outside the base URL."""
    batch_apis: Sequence[Api] = ()
    batch_dialect: Literal["openai", "mistral", "gemini"] = "openai"
    stream_above: int | None = None
    """The output cap above which the provider wants replies streamed."""
    price_provider: str | None = None
    """The provider's id in genai-prices."""
    price_suffix: str = ""
    """Added to a model's id that genai-prices does not know as it is."""
    free: bool = False
    ceiling: int | None = None
    """The most calls to one model at once, unless the manifest says. More would only queue."""
    prompt_cache: Literal["keyed", "unasked"] | None = None
    """Whether it caches the start of a prompt, and if `prompt_cache_key` helps it to."""
    cache_marks: Mapping[str, str] = field(default_factory=dict)
    """A field that marks the end of a prefix, and a pattern for the model ids that need it."""
    tools_need_responses: str | None = None
    """A pattern for the model ids that can't reason and call tools in Chat Completions."""
    gives_summaries: bool = False
    """Whether it summarises hidden reasoning when asked to."""

    # The rest are dialects of Chat Completions.
    cap_field: str = "max_tokens"
    effort_field: str = "reasoning_effort"
    budget_field: str | None = None
    no_reasoning: Json | None = None
    """Sent in place of the effort "none"."""
    takes_seed: bool = True
    seed_field: str = "seed"
    takes_stream_options: bool = True
    takes_schema: bool = True
    """If not, the provider is asked for any JSON object and shown the schema in words."""
    wants_reasoning_back: bool = False
    """With tools, every earlier reply must come with its `reasoning_content`."""
    reasoning_only_in_total: bool = False
    """Reasoning is billed, but left out of `completion_tokens`."""
    reports_cost: bool = False
    """`usage.cost` is in US dollars."""


CUSTOM = Preset(batch_apis=("openai", "responses", "anthropic"))
"""A server without a preset. Whether it takes batches is for its user to say."""


@cache
def presets() -> Mapping[str, Preset]:
    text = files("causalsweep.providers").joinpath("presets.toml").read_text(encoding="utf-8")
    return {name: Preset(**table) for name, table in tomllib.loads(text).items()}
