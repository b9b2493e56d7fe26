"""Providers' batch APIs: what to send, and what their answers mean."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote

import orjson

from causalsweep.providers.endpoint import CALL_PATHS, Endpoint
from causalsweep.providers.faults import classify, classify_embedded, error_words
from causalsweep.providers.payloads import (
    WRONG_SHAPE,
    malformed,
    parse,
    section,
    text_or_none,
    tokens,
)
from causalsweep.providers.types import BatchState, Completion, Fault, Json
from causalsweep.providers.wire import wire_for

PAGE = 100
"""How many batches a list is asked for at once."""


@dataclass(frozen=True, slots=True)
class ListedBatch:
    id: str
    created_at: float
    """Unix time."""
    file_id: str | None
    size: int | None
    """How many requests it holds, once the provider has counted them."""


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except WRONG_SHAPE as error:
        raise malformed(f"{what} is not in the form that this API gives") from error


class BatchWire:
    """OpenAI's batch API, of which the others are dialects. What can't be read raises a `Fault`."""

    max_requests = 50_000
    max_bytes = 195_000_000
    """The most that the lines may add up to, with room left for what joins and wraps them."""
    upload_fields: Mapping[str, str] = {"purpose": "batch"}
    _batches, _upload, _after = "/batches", "{0.base_url}/files", "after"

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self.url = endpoint.base_url + self._batches
        self.upload_url = self._upload.format(endpoint)
        """Where the lines go first as a JSONL file. Empty if they need not."""

    def line(self, custom_id: str, body: Json) -> bytes:
        route = "/v1" + CALL_PATHS[self._endpoint.carrying(body).api]
        return orjson.dumps({"custom_id": custom_id, "method": "POST", "url": route, "body": body})

    def file_id(self, payload: Json) -> str | None:
        return text_or_none(payload.get("id"))

    def create_body(self, lines: list[bytes], file_id: str | None) -> bytes:
        job = {"input_file_id": file_id, "endpoint": parse(lines[0])["url"]}
        return orjson.dumps(job | {"completion_window": "24h"})

    @_reading("the batch's state")
    def state(self, payload: Json) -> BatchState:
        batch = self._translated(payload)
        if batch["status"] not in ("completed", "failed", "expired", "cancelled"):
            return BatchState(self._id(batch), ended=False)
        files = filter(None, map(batch.get, ("output_file_id", "error_file_id")))
        error = None
        if batch["status"] == "failed":
            errors = section(batch, "errors").get("data") or [{}]
            error = error_words(errors[0]) or "no reason was given"
        return BatchState(self._id(batch), True, tuple(map(self._file_url, files)), error)

    @_reading("a line of the batch's results")
    def result(self, line: bytes) -> tuple[str, Completion | Fault]:
        item = parse(line)
        name = _safe_id(item["custom_id"])
        try:
            return name, self._outcome(item)
        except Fault as fault:
            return name, fault

    def page_query(self, earlier: list[ListedBatch]) -> str:
        """Asks for the batches that come after these, newest first."""
        return f"limit={PAGE}" + (f"&{self._after}={earlier[-1].id}" if earlier else "")

    @_reading("the list of batches")
    def listed(self, payload: Json) -> list[ListedBatch]:
        return [self._listed(self._translated(batch)) for batch in payload["data"]]

    def _translated(self, batch: Json) -> Json:
        """The batch with OpenAI's fields."""
        return batch

    def _listed(self, batch: Json) -> ListedBatch:
        size = tokens(section(batch, "request_counts").get("total")) or None
        created_at = float(batch["created_at"])
        return ListedBatch(self._id(batch), created_at, batch.get("input_file_id"), size)

    def _id(self, batch: Json) -> str:
        return _safe_id(batch["id"])

    def _file_url(self, file_id: str) -> str:
        return f"{self._endpoint.base_url}/files/{_safe_id(file_id)}/content"

    def _outcome(self, item: Json) -> Completion | Fault:
        response = section(item, "response")
        status = tokens(response.get("status_code"))
        if status == 200:
            return self._decoded(section(response, "body"))
        if status and status < 1000:
            return classify(status, {}, orjson.dumps(response.get("body") or item))
        return classify_embedded(item, maybe_billed=False) if item.get("error") else malformed()

    def _decoded(self, payload: Json) -> Completion:
        endpoint = self._endpoint.carrying(payload)
        return wire_for(endpoint).decode(endpoint, payload)


class _MistralBatches(BatchWire):
    """OpenAI's files and results, under a job with fields of its own."""

    _batches = "/batch/jobs"

    def line(self, custom_id: str, body: Json) -> bytes:
        return orjson.dumps({"custom_id": custom_id, "body": body})

    def create_body(self, lines: list[bytes], file_id: str | None) -> bytes:
        job = {"input_files": [file_id], "model": parse(lines[0])["body"]["model"]}
        return orjson.dumps(job | {"endpoint": "/v1/chat/completions"})

    def page_query(self, earlier: list[ListedBatch]) -> str:
        return f"page_size={PAGE}&page={len(earlier) // PAGE}"

    def listed(self, payload: Json) -> list[ListedBatch]:
        return super().listed({"data": payload.get("data") or ()})

    def _translated(self, job: Json) -> Json:
        ended = {"SUCCESS": "completed", "TIMEOUT_EXCEEDED": "expired"}
        return job | {
            "status": ended.get(job["status"], job["status"].lower()),
            "input_file_id": job["input_files"][0],
            "output_file_id": job.get("output_file"),
            "error_file_id": job.get("error_file"),
            "errors": {"data": job.get("errors")},
        }


class _GeminiBatches(BatchWire):
    """OpenAI's batches, with files that go through Gemini's own API."""

    upload_fields: Mapping[str, str] = {}
    _upload = "{0.origin}/upload/v1beta/files?uploadType=multipart"

    def file_id(self, payload: Json) -> str | None:
        return text_or_none(section(payload, "file").get("name"))

    def _id(self, batch: Json) -> str:
        _safe_id(batch["id"].removeprefix("batches/"))
        return quote(batch["id"], safe="")

    def _file_url(self, file_id: str) -> str:
        name = _safe_id(file_id.removeprefix("files/"))
        return f"{self._endpoint.origin}/download/v1beta/files/{name}:download?alt=media"


class _AnthropicBatches(BatchWire):
    max_requests = 100_000
    max_bytes = 250_000_000
    _batches, _upload, _after = "/messages/batches", "", "after_id"

    def line(self, custom_id: str, body: Json) -> bytes:
        return orjson.dumps({"custom_id": custom_id, "params": body})

    def create_body(self, lines: list[bytes], file_id: str | None) -> bytes:
        return b'{"requests":[%b]}' % b",".join(lines)

    def _translated(self, batch: Json) -> Json:
        status = "completed" if batch["processing_status"] == "ended" else "running"
        return batch | {"status": status, "output_file_id": batch["id"]}

    def _file_url(self, file_id: str) -> str:
        # Not the batch's `results_url`: the key must go to no other host.
        return f"{self.url}/{_safe_id(file_id)}/results"

    def _listed(self, batch: Json) -> ListedBatch:
        created_at = datetime.fromisoformat(batch["created_at"]).timestamp()
        size = sum(section(batch, "request_counts").values()) or None
        return ListedBatch(self._id(batch), created_at, None, size)

    def _outcome(self, item: Json) -> Completion | Fault:
        result = section(item, "result")
        match result.get("type"):
            case "succeeded":
                return self._decoded(section(result, "message"))
            case "errored":
                return classify_embedded(section(result, "error"), maybe_billed=False)
            case "expired" | "canceled":
                return Fault("retry", f"the batch ended before this request ran ({result['type']})")
        return malformed()


def batch_wire_for(endpoint: Endpoint) -> BatchWire:
    if endpoint.api == "anthropic":
        return _AnthropicBatches(endpoint)
    dialects = {"openai": BatchWire, "mistral": _MistralBatches, "gemini": _GeminiBatches}
    return dialects[endpoint.quirks.batch_dialect](endpoint)


def _safe_id(name: str) -> str:
    """Ids become parts of URLs, so none may lead elsewhere."""
    if not re.fullmatch(r"[\w-][\w.:-]*", name, re.ASCII):
        raise ValueError("not an id")
    return name
