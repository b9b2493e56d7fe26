"""The headers that carry a model's API key, and the removal of secrets from what comes back."""

from collections.abc import Callable
from urllib.parse import parse_qsl

import orjson

from causalsweep.manifest.models import ModelSettings
from causalsweep.manifest.secrets import WITHHELD
from causalsweep.providers.endpoint import Endpoint

_SHORTEST_REAL_KEY = 12  # shorter ones are stand-ins such as "EMPTY", which a reply may well hold
_SHORTEST_IN_AN_ERROR = 4


class ApiKey:
    """`find` gives the key as it is set at the moment. Replaced keys are still removed."""

    def __init__(
        self, endpoint: Endpoint, model: ModelSettings, find: Callable[[], str | None]
    ) -> None:
        self._endpoint = endpoint
        self._model = model
        self._find = find
        self._used: set[str] = set()
        self._spellings: set[bytes] = set()
        query = endpoint.query.removeprefix("?")
        for secret in (
            *endpoint.settings.headers.values(),
            query,
            *dict(parse_qsl(query)).values(),
        ):
            self._withhold(secret)
            self._withhold(secret.rpartition(" ")[2])  # without a scheme such as "Bearer"
        self._use(find() or "")

    def has_replaced(self, rejected: str) -> bool:
        """Look the key up again, and say whether there is now another than this one."""
        if self.value == rejected:
            self._use(self._find() or "")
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
        headers = self._endpoint.headers(key, self._model)
        self.headers = {name: headers[name] for name in headers if name.lower() != "content-type"}
        self.json_headers = {**self.headers, "Content-Type": "application/json"}
        self._withhold(key)

    def _withhold(self, secret: str) -> None:
        if len(secret) >= _SHORTEST_IN_AN_ERROR:
            self._used.add(secret)
        if len(secret) >= _SHORTEST_REAL_KEY:
            quoted = orjson.dumps(secret)[1:-1]
            self._spellings |= {quoted, quoted.replace(b"/", b"\\/")}
