"""The `[providers.NAME]` and `[[models]]` tables."""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import (
    Field,
    JsonValue,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)

from causalsweep.core.errors import did_you_mean
from causalsweep.core.text import printable
from causalsweep.manifest.base import AnyCase, Axis, Count, Label, Positive, Settings
from causalsweep.manifest.secrets import ExtraBody, withheld_manifest

Api = Literal["openai", "responses", "anthropic"]
Dollars = Annotated[float, Field(ge=0)]

MOST_COMBINATIONS = 1000
_LONGEST_IN_LABEL = 24


class Limits(Settings):
    """Upper bounds. What is left out is learnt from the provider."""

    concurrency: Count | None = None
    """The most calls at once. Unset means that it is learnt."""
    requests_per_minute: Positive | None = None
    """The most calls a minute. It overrules what the provider's headers say."""
    tokens_per_minute: Positive | None = None
    """The most tokens a minute. It overrules what the provider's headers say."""


class ProviderSettings(Limits):
    preset: AnyCase | None = None
    """The preset to start from, when the table's own name is not one."""
    api: Api | None = None
    """The protocol: `openai` is Chat Completions. Unset means the preset's."""
    base_url: str | None = None
    """The address that the protocol's path is added to. Its query is never stored or shown."""
    api_key_env: str | None = None
    """The variable that holds the key. `""` sends no key. Unset means the preset's."""
    api_key_command: str | None = None
    """A command that prints a bearer token. It runs again when the token is refused."""
    headers: dict[str, str] = {}
    """More headers for every request. Their values are never stored or shown."""
    extra_body: ExtraBody = {}
    """More fields for every request."""
    stream: bool | None = None
    """Whether to stream replies, which also times the first token."""
    batch: bool = False
    """Whether to use the batch API, at half price."""
    prompt_cache: bool | None = None
    """Whether to have shared prefixes cached. Unset means wherever the provider can."""
    connect_timeout_s: Positive = 10
    """Seconds to make a connection."""
    idle_timeout_s: Positive = 600
    """Seconds of silence within a reply. If set, also before an unstreamed reply begins."""
    timeout_s: Positive = 3600
    """Seconds for one attempt."""
    max_attempts: Count = 6
    """Attempts at one call."""
    max_outage_s: Positive = 6 * 3600
    """Seconds that a model may give nothing but errors or 429s."""
    batch_poll_s: Positive = 60
    """The most seconds between two polls of a batch."""

    @model_serializer(mode="wrap", when_used="json")
    def _without_secrets(self, dump: Callable[[Self], Any]) -> Any:
        return withheld_manifest(dump(self))


class Price(Settings):
    """US dollars per million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None


class ModelSettings(Limits):
    provider: AnyCase
    """A preset, or the name of a `[providers.NAME]` table."""
    id: Label
    """The provider's name for the model."""
    name: Label | None = None
    """The label in tables. Unset means `id`."""
    sweep: bool = True
    """`false` gives it no trials of its own. A judge or a strategy calls it by name."""
    system: str = ""
    """The system prompt. An empty string means none."""
    temperature: Annotated[float, Field(ge=0)] | None = None
    """Like every setting, it is sent only if it is set."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """Nucleus sampling."""
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    """The provider's sampling seed."""
    max_tokens: Axis[Count] = ()
    """An output cap, or rising caps that are tried in turn when a reply is cut off."""
    reasoning_effort: AnyCase | None = None
    """How much the model may think, such as `"none"`, `"low"` or `"high"`."""
    thinking_budget: Count | None = None
    """The same in tokens."""
    logprobs_max_tokens: Annotated[Count, Field(le=16)] | None = None
    """The output cap of a call for log-probabilities, up to 16. Unset means 1."""
    top_logprobs: Count | None = None
    """How many of the likeliest first tokens such a call asks for. Unset means 20."""
    structured: bool = False
    """Whether answers are asked for in a JSON schema."""
    service_tier: AnyCase | None = None
    """Such as `"flex"` or `"priority"`. A call is priced by the tier that served it."""
    stream: bool | None = None
    """As for a provider, but for this model alone."""
    batch: bool | None = None
    """As for a provider, but for this model alone."""
    extra_body: ExtraBody = {}
    """More fields for each request."""
    price: Price | None = None
    """`{ input, output }` and optionally `cached_input`, in dollars per million tokens."""
    tags: dict[Label, str | bool | int | float] = {}
    """Facts of your own about the model, such as `{ parameters_b = 20 }`."""
    cache_tag: Label | None = None
    """Any text. A new tag buys fresh replies from this model."""
    vary: dict[AnyCase, Annotated[Axis[JsonValue], Field(min_length=1)]] = {}
    """Values for any of the other keys. Each combination of them is a model of its own."""

    @property
    def label(self) -> str:
        return self.name or self.id

    def expanded(self) -> list[tuple["ModelSettings", dict[str, Any]]]:
        """A model for each combination in `vary`, with that combination's values."""
        if not self.vary:
            return [(self, {})]
        found, common = [], self.model_dump(exclude={"vary"}, exclude_unset=True)
        shown = {key: in_labels(values) for key, values in self.vary.items()}
        for positions in product(*(range(len(values)) for values in self.vary.values())):
            places = list(zip(self.vary, positions, strict=True))
            values = {key: self.vary[key][at] for key, at in places}
            model = ModelSettings.model_validate(common | values)
            # With no name, the id is the label already.
            parts = [f"{key}={shown[key][at]}" for key, at in places if self.name or key != "id"]
            label = model.label + (printable(f" ({', '.join(parts)})") if parts else "")
            found.append((model.model_copy(update={"name": label}), values))
        return found

    @model_validator(mode="before")
    @classmethod
    def _may_vary_what_is_required(cls, given: Any) -> Any:
        vary = given.get("vary") if isinstance(given, dict) else None
        if not isinstance(vary, dict):
            return given
        listed = (key for key in ("provider", "id") if isinstance(vary.get(key), list))
        return {key: vary[key][0] for key in listed if vary[key]} | given

    @field_validator("vary", mode="before")
    @classmethod
    def _lists_whole_tables(cls, vary: Any) -> Any:
        """`extra_body.top_k = [1, 2]` would otherwise make one model that sends the list."""
        for key, values in vary.items() if isinstance(vary, dict) else ():
            if isinstance(values, dict):
                raise ValueError(f"list whole tables, as in {key} = [{{ a = 1 }}, {{ a = 2 }}]")
        return vary

    @field_validator("vary")
    @classmethod
    def _gives_models(cls, vary: dict[str, tuple[Any, ...]]) -> dict[str, tuple[Any, ...]]:
        if prod(map(len, vary.values())) > MOST_COMBINATIONS:
            raise ValueError(f"has over {MOST_COMBINATIONS:,} combinations. Vary less")
        keys = cls.model_fields.keys() - {"name", "tags", "vary", "sweep"}
        for key, values in vary.items():
            if key not in keys:
                raise ValueError(f"{key!r} is no setting to vary. {did_you_mean(key, keys)}")
            seen = []
            for position, value in enumerate(values, 1):
                try:
                    model = cls.model_validate({"provider": "any", "id": "any", key: value})
                except ValidationError as invalid:
                    problem = invalid.errors()[0]["msg"].removeprefix("Value error, ")
                    raise ValueError(f"{key}[{position}]: {problem}") from None
                if model in seen:
                    raise ValueError(f"{key}[{position}] repeats an earlier value. Remove it")
                seen.append(model)
        return vary

    @field_validator("max_tokens")
    @classmethod
    def _rises(cls, rungs: tuple[int, ...]) -> tuple[int, ...]:
        if list(rungs) != sorted(rungs):
            raise ValueError("the caps are tried in turn, so list them from small to large")
        return rungs


def in_labels(values: Sequence[Any]) -> list[str]:
    """A setting's values as labels have them: all by position, if one would not fit."""
    texts = list(map(as_written, values))
    if all(0 < len(text) <= _LONGEST_IN_LABEL and text.isprintable() for text in texts):
        return texts
    return [f"#{number}" for number in range(1, len(texts) + 1)]


def as_written(value: Any) -> str:
    """A setting's value as text, much as a manifest has it."""
    return value if isinstance(value, str) else orjson.dumps(value).decode()
