"""The words with which files and other libraries mark a treatment, an outcome or a latent node."""

import re
from collections.abc import Mapping
from typing import Any

from causalsweep.core.spelling import keyword

_LATENT = "latent|unobserved|unobservable|unmeasured|hidden"
_MARK = re.compile(
    rf"(?:is)?(?:(?P<treatment>treatment|exposure)|(?P<outcome>outcome)|(?P<latent>{_LATENT}))"
    r"(?:node|variable|var|name|confounder|cause|commoncause|factor)?s?"
)
_LATENT_NAME = re.compile(
    rf"^un(?:observed|measured)\b|^(?:{_LATENT}).?confounders?$|[(\[](?:{_LATENT})[)\]]", re.I
)
_OFF = {"false", "f", "no", "n", "0", "0.0", "none", "na", "nan", "", "[]"}
_OBSERVED_FLAGS = {"observed", "isobserved", "observable", "measured", "ismeasured"}
_KIND_KEYS = {"type", "nodetype", "kind", "status", "role", "class", "group", "category", "label"}
_NESTED_KEYS = {"data", "metadata", "attributes", "attrs", "properties"}


def mark_of(phrase: str) -> str | None:
    """The mark that a key such as `latents`, `hidden_nodes` or `is_exposure` stands for."""
    found = _MARK.fullmatch(keyword(phrase))
    return found.lastgroup if found else None


def is_on(flag: Any) -> bool:
    return str(flag).strip().lower() not in _OFF


def flattened(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes as `keyword` spells them, with those that stand under `data` or the like."""
    fields = {keyword(str(key)): value for key, value in attributes.items() if value is not None}
    for key in sorted(fields.keys() & _NESTED_KEYS):
        if isinstance(inner := fields[key], dict):
            fields = {keyword(str(key)): value for key, value in inner.items()} | fields
    return fields


def is_latent(attributes: Mapping[Any, Any], name: str = "") -> bool:
    """Whether a node is not observed. A flag overrules a name like "Unobserved Confounders"."""
    fields = flattened(attributes)
    flags = [is_on(value) for key, value in fields.items() if mark_of(key) == "latent"]
    if flags := flags + [not is_on(fields[key]) for key in fields.keys() & _OBSERVED_FLAGS]:
        return any(flags)
    return any(map(_LATENT_NAME.search, (name, str(fields.get("label"))))) or any(
        mark_of(str(fields[key])) == "latent" for key in fields.keys() & _KIND_KEYS
    )
