"""What a request gains when it is sent: marks for the prompt cache, a tier, a wish for summaries.

None of it changes the answer, so none of it is in the request that is stored and keyed.
"""

import hashlib
import re
from dataclasses import dataclass
from functools import lru_cache

from causalsweep.manifest.models import ModelSettings
from causalsweep.providers.endpoint import Endpoint
from causalsweep.providers.payloads import section
from causalsweep.providers.types import Json, Question

_LEAST_CHARACTERS = 1500  # no provider that charges for a write caches under 512 tokens
_MARKS: dict[str, Json] = {
    "cache_control": {"type": "ephemeral"},
    "prompt_cache_breakpoint": {"mode": "explicit"},
}

_THINKS_UNASKED = re.compile(r"claude-[a-z]+-[5-9]\b")


@dataclass(frozen=True, slots=True)
class PromptCache:
    """How to ask for one model. With neither a mark nor a key, the provider caches unasked."""

    mark: str | None
    """The field that says, on a block of text, that the prefix ends with it."""
    takes_key: bool

    def marked(self, request: Json, question: Question) -> Json:
        """A copy of the request, for a question that `has_prefix`."""
        body, prefix = dict(request), question.prefix
        if self.takes_key:
            body.setdefault("prompt_cache_key", _key(question.system, prefix))
        if self.mark:
            kind = "text" if "messages" in body else "input_text"
            blocks = [
                {"type": kind, "text": prefix, self.mark: _MARKS[self.mark]},
                {"type": kind, "text": question.prompt[len(prefix) :]},
            ]
            message = {"role": "user", "content": blocks}
            if "messages" in body:
                body["messages"] = [*body["messages"][:-1], message]
            else:
                body["input"] = [message]
        return body


def has_prefix(question: Question) -> bool:
    """Whether it has one that can be cached. Anthropic takes no block that is blank."""
    prefix = question.prefix
    return (
        len(prefix) + len(question.system or "") >= _LEAST_CHARACTERS
        and question.is_one_message
        and bool(prefix.strip() and question.prompt[len(prefix) :].strip())
    )


def prefix_id(question: Question) -> int:
    """Equal for questions that share an entry of the provider's cache."""
    return hash((question.system, question.prefix, repr(question.schema)))


def mark_for(endpoint: Endpoint, model: ModelSettings) -> str | None:
    if endpoint.quirks.free:
        return None
    if endpoint.api == "anthropic":
        return "cache_control"
    marks = endpoint.quirks.cache_marks.items()
    return next((mark for mark, ids in marks if re.match(ids, model.id)), None)


def prompt_cache_for(endpoint: Endpoint, model: ModelSettings) -> PromptCache | None:
    """None if the provider is not known to cache prompts, or the manifest turns it off."""
    how, wanted = endpoint.quirks.prompt_cache, endpoint.settings.prompt_cache
    mark = mark_for(endpoint, model)
    if not ((mark or how) if wanted is None else wanted):
        return None
    return PromptCache(mark, takes_key=endpoint.api != "anthropic" and how != "unasked")


@lru_cache(maxsize=64)
def _key(system: str | None, prefix: str) -> str:
    return hashlib.sha256(f"{system or ''}\0{prefix}".encode()).hexdigest()[:32]


def delivered(
    endpoint: Endpoint,
    model: ModelSettings,
    cache: PromptCache | None,
    request: Json,
    question: Question,
    *,
    batch: bool,
) -> Json:
    """The body that is sent for a request. What the user set in `extra_body` stands."""
    body = request
    if cache and question.prefix and has_prefix(question):
        body = cache.marked(request, question)
    added: Json = {"service_tier": model.service_tier} if model.service_tier else {}
    # A tool's round is read again by the next, unless that comes hours later in another batch.
    is_read_again = cache is not None and bool(question.tools) and not batch
    match mark_for(endpoint, model):
        case "cache_control" if is_read_again:
            added["cache_control"] = {"type": "ephemeral"}
        case "prompt_cache_breakpoint" if not is_read_again:
            added["prompt_cache_options"] = {"mode": "explicit"}  # or all is written, at a premium
    # OpenAI refuses summaries to some accounts, and a batch would find that out a day later.
    asks = endpoint.quirks.gives_summaries and (endpoint.api == "anthropic" or not batch)
    if asks and endpoint.api == "anthropic":
        unasked = {"type": "adaptive"} if _THINKS_UNASKED.match(model.id) else {}
        if (thinking := section(body, "thinking") or unasked).get("type") == "adaptive":
            body = body | {"thinking": {"display": "summarized"} | thinking}
    elif asks and "input" in body and section(body, "reasoning").get("effort", "none") != "none":
        body = body | {"reasoning": {"summary": "auto"} | body["reasoning"]}
    return added | body if added else body


def without_summary(body: Json) -> Json:
    if "summary" not in section(body, "reasoning"):
        return body
    return body | {"reasoning": {k: v for k, v in body["reasoning"].items() if k != "summary"}}
