"""The known providers, and where calls go: a preset with the manifest's changes, checked first."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from typing import Literal
from urllib.parse import parse_qsl, urlsplit

from causalsweep.core.asking import ToolRound
from causalsweep.core.errors import InputError, did_you_mean
from causalsweep.manifest.models import Api, ModelSettings, ProviderSettings
from causalsweep.providers.types import Allowance, Counted, Json, Question

_PERIODS_PER_MINUTE = {"second": 60, "minute": 1, "day": None}

CALL_PATHS: Mapping[Api, str] = {
    "openai": "/chat/completions",
    "responses": "/responses",
    "anthropic": "/messages",
}

_ANTHROPIC_VERSION = "2026-10-21"
_VERSION_WITH_SAMPLING = "2023-06-01"
_LEAST_THINKING_BUDGET = 1024
LEAST_RESPONSES_CAP = 16

_ALWAYS_THINKS = re.compile("claude-(fable|mythos|opus-5[-.][5-9]|sonnet-5[-.][6-9])")
# These two decide what stays out of cache keys, so a change to either makes users pay again.
_SECRET_NAME = re.compile(
    r"(auth|authorization|api.?key|subscription.key|token|secret|password|cookie)$|^(key|sig)$",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"\b(sk-|gsk_|hf_|AIza)[\w-]{16,}|^Bearer ")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_FRAMING_HEADERS = {"host", "content-length", "content-type", "transfer-encoding"}
_KEY_REMEDY = "Put the key in an environment variable, and give that variable's name as api_key_env"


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


@dataclass(frozen=True, slots=True)
class Endpoint:
    name: str
    preset: str | None
    api: Api
    base_url: str
    """Without a trailing slash or a query."""
    query: str
    """Empty, or what follows every path, as in `?api-version=1`."""
    api_key_env: str | None
    settings: ProviderSettings
    quirks: Preset

    @property
    def url(self) -> str:
        return self.base_url + CALL_PATHS[self.api] + self.query

    @property
    def identity(self) -> str:
        """Its part of a cache key. A query or header may choose a route, but a credential can't."""
        query = "&".join(field for field in self.query[1:].split("&") if not _is_credential(field))
        headers = sorted(
            (name.lower(), value)
            for name, value in self.settings.headers.items()
            if not (_SECRET_NAME.search(name) or _SECRET_VALUE.search(value))
        )
        url = self.base_url + CALL_PATHS[self.api] + (query and f"?{query}")
        return "\n".join([url, *map(": ".join, headers)])

    @property
    def key_source(self) -> str:
        """The variable or the command that gives the key. Empty if no key is sent."""
        return self.settings.api_key_command or self.api_key_env or ""

    @property
    def origin(self) -> str:
        return origin_of(self.base_url)

    def asking(self, model: ModelSettings, question: Question) -> "Endpoint":
        """The Responses API in place of Chat Completions, where only that can take the tools."""
        ids = self.quirks.tools_need_responses
        has_tools = question.tools or any(isinstance(turn, ToolRound) for turn in question.earlier)
        if has_tools and ids and re.match(ids, model.id) and self.api == "openai":
            return self if model.reasoning_effort == "none" else replace(self, api="responses")
        return self

    def carrying(self, body: Json) -> "Endpoint":
        """The endpoint for a request that `asking` wrote, or for its reply."""
        is_responses = "input" in body or body.get("object") == "response"
        return replace(self, api="responses") if is_responses and self.api == "openai" else self

    @property
    def supports_batch(self) -> bool:
        return self.api in self.quirks.batch_apis and not self.query

    def streams(self, model: ModelSettings) -> bool:
        """As the model or else the provider is set; left unset, only if the provider needs it."""
        if (choice := self.settings.stream if model.stream is None else model.stream) is not None:
            return choice
        limit = self.quirks.stream_above
        return limit is not None and any(cap > limit for cap in model.max_tokens)

    def headers(self, key: str | None, model: ModelSettings) -> dict[str, str]:
        """The headers of a request with a JSON body."""
        headers = {"Content-Type": "application/json"}
        if key and self.quirks.key_header and not self.settings.api_key_command:
            headers[self.quirks.key_header] = key
        elif key:
            headers["Authorization"] = f"Bearer {key}"
        if self.api == "anthropic":
            given = vars(model) | self.settings.extra_body | model.extra_body
            samples = any(given.get(name) is not None for name in ("temperature", "top_p", "top_k"))
            headers["anthropic-version"] = _VERSION_WITH_SAMPLING if samples else _ANTHROPIC_VERSION
        return headers | {name.lower(): value for name, value in self.settings.headers.items()}


def resolve_endpoint(name: str, settings: ProviderSettings | None) -> Endpoint:
    """The provider `name`, given its `[providers.NAME]` table if the manifest has one."""
    known = presets()
    if settings is None and name not in known:
        raise InputError(
            f"unknown provider {name!r}. {did_you_mean(name, known)} "
            f"For a server of your own, add a [providers.{name}] table with its base_url"
        )
    settings = settings or ProviderSettings()
    preset = settings.preset or (name if name in known else None)
    if preset == "local" and settings.base_url:
        preset = None  # the user's own server on this machine, not one for us to start
    if preset is not None and preset not in known:
        raise InputError(f"unknown preset {preset!r}. {did_you_mean(preset, known)}")
    quirks = CUSTOM if preset is None else known[preset]
    api = settings.api or quirks.api
    url = (settings.base_url or quirks.base_url or "").strip()
    key_env = quirks.api_key_env if settings.api_key_env is None else settings.api_key_env
    key_env = None if settings.api_key_command else key_env or None
    if problems := list(_provider_problems(settings, url, key_env or "")):
        raise InputError(*problems)
    parts = urlsplit(url)
    path = parts.path.rstrip("/").removesuffix(CALL_PATHS[api]) or quirks.root_path
    if api == "anthropic" and not path.endswith("/v1"):
        path += "/v1"  # Anthropic's SDK, and so most guides, give the base URL without it.
    base_url, query = f"{parts.scheme}://{parts.netloc}{path}", parts.query and f"?{parts.query}"
    return Endpoint(name, preset, api, base_url, query, key_env, settings, quirks)


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}".lower()


def _provider_problems(settings: ProviderSettings, url: str, variable: str) -> Iterator[str]:
    """These messages never quote the value, as it may hold a key."""
    if settings.api_key_command and settings.api_key_env:
        yield "give api_key_env or api_key_command, not both. Remove one"
    example = 'as in base_url = "http://127.0.0.1:8000/v1"'
    if not url:
        yield f"base_url is missing. Give the server's address, {example}"
    elif not is_web_address(url):
        yield f"base_url should be an http:// or https:// address, {example}"
    elif "@" in urlsplit(url).netloc or _SECRET_VALUE.search(urlsplit(url).path):
        yield f"base_url holds a key or password. {_KEY_REMEDY}"
    is_name = not variable or re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable)
    random_looking = any(len(word) >= 20 and not word.isalpha() for word in variable.split("_"))
    if not is_name or random_looking or _SECRET_VALUE.search(variable):
        yield (
            "api_key_env should be the name of an environment variable, such as OPENAI_API_KEY, "
            "and not the key itself. Put the key in that variable"
        )
    for name, value in settings.headers.items():
        if not _HEADER_NAME.fullmatch(name):
            yield "headers has a name that HTTP does not allow. Use letters, digits and hyphens"
        elif name.lower() in _FRAMING_HEADERS:
            yield f"headers.{name} is set for each request. Remove it"
        elif not value.isprintable():
            yield f"headers.{name} has a line break or another control character. Remove it"


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool((parts.hostname or "").encode("idna")) and parts.port != 0
    except ValueError:
        return False
    plain = url.isprintable() and not re.search(r"[ #<>\\]", url)
    return parts.scheme in ("http", "https") and has_host and plain


def _is_credential(field: str) -> bool:
    named = any(_SECRET_NAME.search(name) for name, _ in parse_qsl(field))
    return named or bool(_SECRET_VALUE.search(f"?{field}"))


def check_model(endpoint: Endpoint, model: ModelSettings) -> None:
    """Raise `InputError` for the settings that this provider is known to refuse."""
    if problems := list(_model_problems(endpoint, model)):
        raise InputError(*problems)


def _model_problems(endpoint: Endpoint, model: ModelSettings) -> Iterator[str]:
    provider, chat = f"provider {endpoint.name!r}", endpoint.api == "openai"
    batch = endpoint.settings.batch if model.batch is None else model.batch
    if batch and not endpoint.supports_batch:
        yield f"batches can't be sent to {provider}. Remove batch = true"
    if batch and model.service_tier:
        yield "a batch has no service_tier. Remove one of them"
    if model.seed is not None and not (chat and endpoint.quirks.takes_seed):
        yield f"{provider} takes no seed with api = {endpoint.api!r}. Remove it"
    if model.thinking_budget is not None and endpoint.api != "anthropic":
        if not (chat and endpoint.quirks.budget_field):
            yield (
                f"{provider} takes no thinking_budget. "
                "Use reasoning_effort, or put the server's own field in extra_body"
            )
        elif model.reasoning_effort is not None:
            yield f"{provider} takes thinking_budget or reasoning_effort, not both. Remove one"
    if endpoint.api == "responses" and any(cap < LEAST_RESPONSES_CAP for cap in model.max_tokens):
        yield f"the Responses API needs max_tokens of at least {LEAST_RESPONSES_CAP}. Raise it"
    caps = {"responses": "max_output_tokens", "anthropic": "max_tokens"}
    remedies = {
        "model": "Set the model's id instead",
        "messages": "The strategy writes the prompt, so remove it",
        "input": "The strategy writes the prompt, so remove it",
        "stream": "Set stream beside extra_body instead",
        "stream_options": "Set stream beside extra_body instead",
        "n": "Only one reply to a call is read, so use repeats instead",
        caps.get(endpoint.api, endpoint.quirks.cap_field): (
            "Set max_tokens beside extra_body instead, so that the budget allows for it"
        ),
    }
    if model.system:
        remedies |= dict.fromkeys(("system", "instructions"), "It would replace the system prompt")
    for name in endpoint.settings.extra_body | model.extra_body:
        if name in remedies:
            yield f"extra_body can't set {name}. {remedies[name]}"
    if endpoint.api == "anthropic":
        yield from _anthropic_problems(model)


def _anthropic_problems(model: ModelSettings) -> Iterator[str]:
    if not model.max_tokens:
        yield "the Anthropic API needs an output cap. Set one, as in max_tokens = 4096"
    if model.temperature is not None and model.temperature > 1:
        yield "the Anthropic API takes a temperature from 0 to 1. Lower it"
    if model.reasoning_effort == "none" and _ALWAYS_THINKS.search(model.id):
        yield f'{model.id} always thinks. Set reasoning_effort = "low" in place of "none"'
    if (budget := model.thinking_budget) is None:
        return
    if budget < _LEAST_THINKING_BUDGET or any(cap <= budget for cap in model.max_tokens):
        yield f"thinking_budget should be at least {_LEAST_THINKING_BUDGET}, and below max_tokens"
    if model.reasoning_effort == "none":
        yield 'reasoning_effort = "none" turns thinking off. Remove it, or thinking_budget'
