"""What a manifest may hold that is secret, and how it is kept out of everything stored or shown."""

import hashlib
import re
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator, JsonValue

WITHHELD = "[withheld]"
SECRET_NAME = re.compile(
    r"(key|token|password|passwd|secret|credential|authorization)s?$", re.IGNORECASE
)
_NO_SECRET = re.compile(r"prompt_cache_key|.*tokens|(bos|eos|pad|stop)_token")


def _without_secret_fields(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_without_secret_fields(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: WITHHELD
        if SECRET_NAME.search(name) and not (_NO_SECRET.fullmatch(name) or isinstance(item, bool))
        else _without_secret_fields(item)
        for name, item in value.items()
    }


def _holds_no_secret(body: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """A request is stored whole, so a secret in it is refused rather than withheld."""
    for name, value in body.items():
        if _without_secret_fields({name: value}) != {name: value}:
            raise ValueError(
                f"{name} holds a key, token or password, which would be stored with each reply. "
                "Send it with api_key_env or in headers"
            )
    return body


ExtraBody = Annotated[dict[str, JsonValue], AfterValidator(_holds_no_secret)]


def withheld_manifest(table: Any) -> Any:
    """A manifest as JSON, or any part of one, without its secrets."""
    if isinstance(table, list | tuple):
        return [withheld_manifest(item) for item in table]
    if not isinstance(table, dict):
        return table
    shown = {name: withheld_manifest(value) for name, value in table.items()}
    if isinstance(url := table.get("base_url"), str) and "?" in url:
        shown["base_url"] = f"{url.partition('?')[0]}?{WITHHELD}"
    if isinstance(table.get("headers"), dict):
        shown["headers"] = dict.fromkeys(table["headers"], WITHHELD)
    if table.get("api_key_command"):  # its arguments may hold a password
        shown["api_key_command"] = WITHHELD
    if "extra_body" in table:
        shown["extra_body"] = _without_secret_fields(table["extra_body"])
    return shown


@cache
def withheld_identity(identity: str) -> str:
    """An endpoint's part of the cache key, with a hash in place of its query and headers."""
    url, *lines = identity.split("\n")
    address, _, query = url.partition("?")
    tags = [line for line in lines if line.startswith("#")]
    if url.startswith("local:") or not (query or len(tags) < len(lines)):
        return identity
    return "\n".join([f"{address}#{hashlib.sha256(identity.encode()).hexdigest()[:8]}", *tags])
