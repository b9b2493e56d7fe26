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
    _after = "after"

    def line(self, endpoint: Endpoint, custom_id: str, body: Json) -> bytes:
        route = "/v1" + CALL_PATHS[endpoint.carrying(body).api]
        return orjson.dumps({"custom_id": custom_id, "method": "POST", "url": route, "body": body})

    def upload_url(self, endpoint: Endpoint) -> str | None:
        """Where the lines go first as a JSONL file, if they must."""
        return f"{endpoint.base_url}/files"

    def file_id(self, payload: Json) -> str | None:
        return text_or_none(payload.get("id"))

    def batches_url(self, endpoint: Endpoint) -> str:
        return f"{endpoint.base_url}/batches"

    def create_body(self, endpoint: Endpoint, lines: list[bytes], file_id: str | None) -> bytes:
        route = parse(lines[0])["url"]
        return orjson.dumps(
            {"input_file_id": file_id, "endpoint": route, "completion_window": "24h"}
        )

    def state(self, endpoint: Endpoint, payload: Json) -> BatchState:
        with _reading("the batch's state"):
            batch_id, status = self._id(payload), payload["status"]
            if status not in ("completed", "failed", "expired", "cancelled"):
                return BatchState(batch_id, ended=False)
            files = filter(None, map(payload.get, ("output_file_id", "error_file_id")))
            urls = tuple(self._file_url(endpoint, file) for file in files)
            if status != "failed":
                return BatchState(batch_id, True, urls)
            errors = section(payload, "errors").get("data") or [{}]
            return BatchState(batch_id, True, urls, error_words(errors[0]) or "no reason was given")

    def result(self, endpoint: Endpoint, line: bytes) -> tuple[str, Completion | Fault]:
        with _reading("a line of the batch's results"):
            item = parse(line)
            return _safe_id(item["custom_id"]), self._outcome(endpoint, item)

    def page_query(self, earlier: list[ListedBatch]) -> str:
        """Asks for the batches that come after these, newest first."""
        return f"limit={PAGE}" + (f"&{self._after}={earlier[-1].id}" if earlier else "")

    def listed(self, payload: Json) -> list[ListedBatch]:
        with _reading("the list of batches"):
            return [
                ListedBatch(
                    self._id(batch),
                    float(batch["created_at"]),
                    batch.get("input_file_id"),
                    tokens(section(batch, "request_counts").get("total")) or None,
                )
                for batch in payload["data"]
            ]

    def _id(self, batch: Json) -> str:
        return _safe_id(batch["id"])

    def _file_url(self, endpoint: Endpoint, file_id: str) -> str:
        return f"{endpoint.base_url}/files/{_safe_id(file_id)}/content"

    def _outcome(self, endpoint: Endpoint, item: Json) -> Completion | Fault:
        response = section(item, "response")
        status = tokens(response.get("status_code"))
        if status == 200:
            return _decoded(endpoint, section(response, "body"))
        if status and status < 1000:
            return classify(status, {}, orjson.dumps(response.get("body") or item))
        return classify_embedded(item, maybe_billed=False) if item.get("error") else malformed()


class _MistralBatches(BatchWire):
    """OpenAI's files and results, under a job with fields of its own."""

    def line(self, endpoint: Endpoint, custom_id: str, body: Json) -> bytes:
        return orjson.dumps({"custom_id": custom_id, "body": body})

    def batches_url(self, endpoint: Endpoint) -> str:
        return f"{endpoint.base_url}/batch/jobs"

    def create_body(self, endpoint: Endpoint, lines: list[bytes], file_id: str | None) -> bytes:
        job = {"input_files": [file_id], "model": parse(lines[0])["body"]["model"]}
        return orjson.dumps(job | {"endpoint": "/v1/chat/completions"})

    def state(self, endpoint: Endpoint, payload: Json) -> BatchState:
        with _reading("the batch's state"):
            return super().state(endpoint, self._as_batch(payload))

    def page_query(self, earlier: list[ListedBatch]) -> str:
        return f"page_size={PAGE}&page={len(earlier) // PAGE}"

    def listed(self, payload: Json) -> list[ListedBatch]:
        with _reading("the list of batches"):
            return super().listed({"data": map(self._as_batch, payload.get("data") or ())})

    def _as_batch(self, job: Json) -> Json:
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

    def upload_url(self, endpoint: Endpoint) -> str | None:
        return f"{endpoint.origin}/upload/v1beta/files?uploadType=multipart"

    def file_id(self, payload: Json) -> str | None:
        return text_or_none(section(payload, "file").get("name"))

    def _id(self, batch: Json) -> str:
        _safe_id(batch["id"].removeprefix("batches/"))
        return quote(batch["id"], safe="")

    def _file_url(self, endpoint: Endpoint, file_id: str) -> str:
        name = _safe_id(file_id.removeprefix("files/"))
        return f"{endpoint.origin}/download/v1beta/files/{name}:download?alt=media"


class _AnthropicBatches(BatchWire):
    max_requests = 100_000
    max_bytes = 250_000_000
    _after = "after_id"

    def line(self, endpoint: Endpoint, custom_id: str, body: Json) -> bytes:
        return orjson.dumps({"custom_id": custom_id, "params": body})

    def upload_url(self, endpoint: Endpoint) -> str | None:
        return None

    def batches_url(self, endpoint: Endpoint) -> str:
        return f"{endpoint.base_url}/messages/batches"

    def create_body(self, endpoint: Endpoint, lines: list[bytes], file_id: str | None) -> bytes:
        return b'{"requests":[%b]}' % b",".join(lines)

    def state(self, endpoint: Endpoint, payload: Json) -> BatchState:
        with _reading("the batch's state"):
            batch_id = _safe_id(payload["id"])
            if payload["processing_status"] != "ended":
                return BatchState(batch_id, ended=False)
            # Not the payload's `results_url`: the key must go to no other host.
            return BatchState(batch_id, True, (f"{self.batches_url(endpoint)}/{batch_id}/results",))

    def listed(self, payload: Json) -> list[ListedBatch]:
        with _reading("the list of batches"):
            return [
                ListedBatch(
                    _safe_id(batch["id"]),
                    datetime.fromisoformat(batch["created_at"]).timestamp(),
                    None,
                    sum(section(batch, "request_counts").values()) or None,
                )
                for batch in payload["data"]
            ]

    def _outcome(self, endpoint: Endpoint, item: Json) -> Completion | Fault:
        result = section(item, "result")
        match result.get("type"):
            case "succeeded":
                return _decoded(endpoint, section(result, "message"))
            case "errored":
                return classify_embedded(section(result, "error"), maybe_billed=False)
            case "expired" | "canceled":
                return Fault("retry", f"the batch ended before this request ran ({result['type']})")
        return malformed()


def batch_wire_for(endpoint: Endpoint) -> BatchWire:
    if endpoint.api == "anthropic":
        return _AnthropicBatches()
    dialects = {"openai": BatchWire, "mistral": _MistralBatches, "gemini": _GeminiBatches}
    return dialects[endpoint.quirks.batch_dialect]()


def _safe_id(name: str) -> str:
    """Ids become parts of URLs, so none may lead elsewhere."""
    if not re.fullmatch(r"[\w-][\w.:-]*", name, re.ASCII):
        raise ValueError("not an id")
    return name


def _decoded(endpoint: Endpoint, payload: Json) -> Completion | Fault:
    endpoint = endpoint.carrying(payload)
    try:
        return wire_for(endpoint).decode(endpoint, payload)
    except Fault as fault:
        return fault
