"""The known providers, and the limits that their headers report, as the TOML files here say."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Literal

from causalsweep.manifest.models import Api
from causalsweep.providers.types import Allowance, Counted, Json

_PERIODS_PER_MINUTE = {"second": 60, "minute": 1, "day": None}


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
    return {name: Preset(**table) for name, table in shipped_rules("presets.toml").items()}


def shipped_rules(name: str) -> Json:
    return tomllib.loads(files(__package__).joinpath(name).read_text(encoding="utf-8"))


_LIMIT_HEADERS = [
    (table["name"].format("limit"), table["name"].format("remaining"), table, provider)
    for provider, tables in shipped_rules("limit_headers.toml").items()
    for table in tables
]


def read_allowances(
    headers: Mapping[str, str], preset: str | None = None
) -> dict[Counted, Allowance]:
    """The limits that set a pace, by what they count. `headers` must ignore case."""
    found: dict[Counted, Allowance | None] = {}
    for name, remaining, table, provider in _LIMIT_HEADERS:
        if name in headers and (counts := table["counts"]) not in found:
            if provider != preset and table.get("marked_by", name) not in headers:
                continue  # another provider's header of the same name
            limit, left = header_number(headers[name]), header_number(headers.get(remaining))
            periods = _PERIODS_PER_MINUTE[table.get("per", "minute")]
            found[counts] = Allowance(limit * periods, limit, left) if limit and periods else None
    return {counts: allowance for counts, allowance in found.items() if allowance}


def header_number(text: str | None) -> float | None:
    """A count or a length of time; None for Azure's -1 and for anything else that can't be one."""
    try:
        value = float(text or "")
    except ValueError:
        return None
    return value if 0 <= value < 1e15 else None
