"""What a request gains when it is sent: marks for the prompt cache, a tier, a wish for summaries.

None of it changes the answer, so none of it is in the request that is stored and keyed.
"""

import re

from causalsweep.manifest.models import ModelSettings
from causalsweep.providers.endpoint import Endpoint
from causalsweep.providers.payloads import section
from causalsweep.providers.prompt_cache import PromptCache, has_prefix, mark_for
from causalsweep.providers.types import Json, Question

_THINKS_UNASKED = re.compile(r"claude-[a-z]+-[5-9]\b")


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
    if endpoint.quirks.gives_summaries:
        body = _asking_for_summary(body, endpoint, model, batch=batch)
    return added | body if added else body


def _asking_for_summary(body: Json, endpoint: Endpoint, model: ModelSettings, batch: bool) -> Json:
    if endpoint.api == "anthropic":
        unasked = {"type": "adaptive"} if _THINKS_UNASKED.match(model.id) else {}
        if (thinking := section(body, "thinking") or unasked).get("type") == "adaptive":
            return body | {"thinking": {"display": "summarized"} | thinking}
    # OpenAI refuses summaries to some accounts, and a batch would find that out a day later.
    elif (
        "input" in body and not batch and section(body, "reasoning").get("effort", "none") != "none"
    ):
        return body | {"reasoning": {"summary": "auto"} | body["reasoning"]}
    return body


def without_summary(body: Json) -> Json:
    reasoning = {
        key: value for key, value in section(body, "reasoning").items() if key != "summary"
    }
    return body | {"reasoning": reasoning} if "summary" in section(body, "reasoning") else body
