"""The headers that carry a model's API key, and the removal of secrets from what comes back."""

import asyncio
from typing import Protocol
from urllib.parse import parse_qsl

import orjson

from causalsweep.manifest.models import ModelSettings
from causalsweep.manifest.secrets import WITHHELD
from causalsweep.providers.endpoint import Endpoint

_SHORTEST_REAL_KEY = 12  # shorter ones are stand-ins such as "EMPTY", which a reply may well hold
_SHORTEST_IN_AN_ERROR = 4


class KeySource(Protocol):
    def key(self, endpoint: Endpoint) -> str: ...

    def renew(self, endpoint: Endpoint, rejected: str) -> None:
        """Look for another key than this one. It may block."""


class ApiKey:
    """Keys that have been replaced are still removed."""

    def __init__(self, endpoint: Endpoint, model: ModelSettings, keys: KeySource) -> None:
        self._endpoint = endpoint
        self._model = model
        self._keys = keys
        self._used: set[str] = set()
        self._spellings: set[bytes] = set()
        query = endpoint.query.removeprefix("?")
        headers = endpoint.settings.headers
        for secret in (*headers.values(), query, *dict(parse_qsl(query)).values()):
            self._withhold(secret)
            self._withhold(secret.rpartition(" ")[2])  # without a scheme such as "Bearer"
        self._use(keys.key(endpoint))

    async def has_replaced(self, rejected: str) -> bool:
        """Look the key up again, and say whether there is now another than this one."""
        if self.value == rejected:
            await asyncio.to_thread(self._keys.renew, self._endpoint, rejected)
            self._use(self._keys.key(self._endpoint))
        return self.value != rejected

    def scrubbed(self, content: bytes) -> bytes:
        for spelling in self._spellings:
            content = content.replace(spelling, WITHHELD.encode())
        return content

    def redacted(self, text: str) -> str:
        for key in sorted(self._used, key=len, reverse=True):
            text = text.replace(key, WITHHELD)
        return text

    def _use(self, key: str) -> None:
        self.value = key
        self.json_headers = self._endpoint.headers(key, self._model)
        self.headers = {k: v for k, v in self.json_headers.items() if k != "Content-Type"}
        self._withhold(key)

    def _withhold(self, secret: str) -> None:
        if len(secret) >= _SHORTEST_IN_AN_ERROR:
            self._used.add(secret)
        if len(secret) >= _SHORTEST_REAL_KEY:
            quoted = orjson.dumps(secret)[1:-1]
            self._spellings |= {quoted, quoted.replace(b"/", b"\\/")}
