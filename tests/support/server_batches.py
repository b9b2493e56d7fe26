"""The test server's batch APIs, in the forms of OpenAI, Anthropic, Mistral and Gemini."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

import orjson
from aiohttp import web

from tests.support.server_protocols import error_payload, reply_payload
from tests.support.server_script import Error, Json, Outcome, Protocol, Raw, Reply, Request

Answer = Callable[[Protocol, Json, Mapping[str, str], str], Awaitable[tuple[Request, Outcome]]]


@dataclass
class Batch:
    id: str
    protocol: Protocol
    bodies: dict[str, Json]
    """The requests, by custom id."""
    file_id: str | None
    rejection: str | None
    created_at: float = field(default_factory=time.time)
    results: dict[str, tuple[int, Json] | None] | None = None
    """Once ended: each request's status and body, or None if it expired."""


class Batches:
    """A batch runs when it is first polled, and gives its results last to first.

    A test may set these at any time:
    hold: batches stay in progress until `release()`
    expire_share, fail_share: of each batch, rounded down; they never reach `respond`
    rejection: why OpenAI batches made from now on fail as a whole
    lost_answers: how many of the next batches are made, but with the connection then dropped
    """

    def __init__(self, answer: Answer) -> None:
        self.hold = False
        self.expire_share = 0.0
        self.fail_share = 0.0
        self.rejection: str | None = None
        self.lost_answers = 0
        self.created: list[Batch] = []
        self.files: dict[str, bytes] = {}
        self._answer = answer
        self._runs: dict[str, asyncio.Task[None]] = {}

    def release(self) -> None:
        self.hold = False

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/files", self._upload),
            web.get("/v1/files/{id}/content", self._file_content),
            web.post("/v1/batches", self._create_from_file),
            web.post("/v1/messages/batches", self._create_inline),
            web.get("/v1/messages/batches/{id}/results", self._results),
            *(web.get(f"/v1{root}/batches", self._list) for root in ("", "/messages")),
            *(web.get(f"/v1{root}/batches/{{id}}", self._poll) for root in ("", "/messages")),
            web.post("/v1/batch/jobs", self._create_job),
            web.get("/v1/batch/jobs", self._list_jobs),
            web.get("/v1/batch/jobs/{id}", self._poll_job),
            web.post("/upload/v1beta/files", self._upload_to_gemini),
            web.get("/download/v1beta/files/{id}:download", self._download_from_gemini),
        ]

    async def _create_job(self, http: web.Request) -> web.Response:
        order = await http.json()
        (file_id,) = order["input_files"]
        items = [orjson.loads(line) for line in self.files[file_id].splitlines()]
        assert {item["body"]["model"] for item in items} == {order["model"]}
        return web.json_response(_job(self._create(http, "openai", items, file_id)))

    async def _list_jobs(self, http: web.Request) -> web.Response:
        jobs = [_job(web.json_response(_described(batch, http))) for batch in self.created[::-1]]
        return web.json_response({"object": "list", "data": jobs, "total": len(jobs)})

    async def _poll_job(self, http: web.Request) -> web.Response:
        return web.json_response(_job(await self._poll(http)))

    async def _upload_to_gemini(self, http: web.Request) -> web.Response:
        _check_gemini_key(http)
        with (await http.post())["file"].file as file:
            name = f"files/{self._keep(file.read())}"
        self.files[name] = self.files[name.removeprefix("files/")]
        return web.json_response({"file": {"name": name}})

    async def _download_from_gemini(self, http: web.Request) -> web.Response:
        _check_gemini_key(http)
        return await self._file_content(http)

    async def _upload(self, http: web.Request) -> web.Response:
        form = await http.post()
        file = form.get("file")
        if form.get("purpose") != "batch" or not isinstance(file, web.FileField):
            raise _refusal(web.HTTPBadRequest, "Send a multipart file with purpose=batch.")
        with file.file:
            content = file.file.read()
        described = {"object": "file", "purpose": "batch", "status": "processed", "created_at": 0}
        sent = {"id": self._keep(content), "bytes": len(content), "filename": file.filename}
        return web.json_response(described | sent)

    def _keep(self, content: bytes) -> str:
        file_id = f"file-{len(self.files)}"
        self.files[file_id] = content
        return file_id

    async def _file_content(self, http: web.Request) -> web.Response:
        if http.match_info["id"] not in self.files:
            raise _refusal(web.HTTPNotFound, "No such file.")
        return web.Response(body=self.files[http.match_info["id"]])

    async def _create_from_file(self, http: web.Request) -> web.Response:
        order = await http.json()
        items = [orjson.loads(line) for line in self.files[order["input_file_id"]].splitlines()]
        if len({item["body"]["model"] for item in items}) != 1:
            raise _refusal(web.HTTPBadRequest, "A batch holds requests to one model.")
        if {item["url"] for item in items} != {order["endpoint"]}:
            raise _refusal(web.HTTPBadRequest, "A batch holds requests to one endpoint.")
        protocol: Protocol = "responses" if order["endpoint"] == "/v1/responses" else "openai"
        return self._create(http, protocol, items, order["input_file_id"])

    async def _create_inline(self, http: web.Request) -> web.Response:
        return self._create(http, "anthropic", (await http.json())["requests"], None)

    def _create(
        self, http: web.Request, protocol: Protocol, items: list[Json], file_id: str | None
    ) -> web.Response:
        bodies = {item["custom_id"]: item["body" if file_id else "params"] for item in items}
        if len(bodies) < len(items) or max(map(len, bodies)) > 64:
            raise _refusal(web.HTTPBadRequest, "Each custom_id is unique, of up to 64 characters.")
        rejection = self.rejection if file_id else None
        batch = Batch(f"batch_{len(self.created)}", protocol, bodies, file_id, rejection)
        self.created.append(batch)
        if self.lost_answers and http.transport:
            self.lost_answers -= 1
            http.transport.abort()
        return web.json_response(_described(batch, http))

    async def _list(self, http: web.Request) -> web.Response:
        anthropic = "/messages/" in http.path
        own = [batch for batch in self.created[::-1] if (batch.file_id is None) == anthropic]
        page = [_described(batch, http) for batch in own[: int(http.query.get("limit", 20))]]
        return web.json_response({"object": "list", "data": page, "has_more": len(page) < len(own)})

    async def _poll(self, http: web.Request) -> web.Response:
        batch = self._find(http)
        if not self.hold and batch.results is None and batch.rejection is None:
            if batch.id not in self._runs or self._runs[batch.id].cancelled():
                self._runs[batch.id] = asyncio.create_task(self._run(batch, http))
            # Shielded, so that a client killed while polling does not make it run twice.
            await asyncio.shield(self._runs[batch.id])
        return web.json_response(_described(batch, http))

    async def _results(self, http: web.Request) -> web.Response:
        results = self._find(http).results
        if results is None:
            raise _refusal(web.HTTPBadRequest, "The batch has not ended.")
        return web.Response(body=b"".join(_anthropic_line(*item) for item in results.items()))

    def _find(self, http: web.Request) -> Batch:
        for batch in self.created:
            if batch.id == http.match_info["id"]:
                return batch
        raise _refusal(web.HTTPNotFound, "No such batch.")

    async def _run(self, batch: Batch, http: web.Request) -> None:
        expired = int(len(batch.bodies) * self.expire_share)
        failed = int(len(batch.bodies) * self.fail_share)
        results: dict[str, tuple[int, Json] | None] = {}
        for position, (custom_id, body) in enumerate(reversed(batch.bodies.items())):
            if position < expired:
                results[custom_id] = None
            elif position < expired + failed:
                results[custom_id] = 500, error_payload(batch.protocol, Error())
            else:
                answer = await self._answer(batch.protocol, body, http.headers, http.path)
                results[custom_id] = _result(*answer)
        if batch.file_id is not None:
            for name, succeeded in (("output", True), ("errors", False)):
                own = [item for item in results.items() if _succeeded(item[1]) == succeeded]
                self.files[f"{batch.id}-{name}"] = b"".join(_openai_line(*item) for item in own)
        batch.results = results


def _check_gemini_key(http: web.Request) -> None:
    """Its own API would take a bearer token for an OAuth one."""
    if "Authorization" in http.headers or "x-goog-api-key" not in http.headers:
        raise _refusal(web.HTTPUnauthorized, "Send the key as x-goog-api-key.")


def _job(described: web.Response) -> Json:
    """A batch as Mistral describes it."""
    batch = orjson.loads(described.text)
    statuses = {"completed": "SUCCESS", "expired": "TIMEOUT_EXCEEDED", "in_progress": "RUNNING"}
    return {
        "id": batch["id"],
        "created_at": batch["created_at"],
        "status": statuses.get(batch["status"], "FAILED"),
        "input_files": [batch["input_file_id"]],
        "output_file": batch["output_file_id"],
        "error_file": batch["error_file_id"],
        "errors": batch["errors"]["data"] if batch["errors"] else [],
    }


def _refusal(kind: type[web.HTTPClientError], message: str) -> web.HTTPClientError:
    payload = error_payload("openai", Error(kind.status_code, message))
    return kind(text=orjson.dumps(payload).decode(), content_type="application/json")


def _result(request: Request, outcome: Outcome) -> tuple[int, Json]:
    if isinstance(outcome, Reply):
        return 200, reply_payload(request, outcome)
    if isinstance(outcome, Raw) and isinstance(outcome.body, dict):
        return outcome.status, outcome.body
    error = outcome if isinstance(outcome, Error) else Error()
    return error.status, error_payload(request.protocol, error)


def _succeeded(result: tuple[int, Json] | None) -> bool:
    return result is not None and result[0] == 200


def _openai_line(custom_id: str, result: tuple[int, Json] | None) -> bytes:
    line: Json = {"id": "batch_req", "custom_id": custom_id, "response": None, "error": None}
    if result is None:
        line["error"] = {"code": "batch_expired", "message": "The completion window expired."}
    else:
        line["response"] = {"status_code": result[0], "request_id": "req", "body": result[1]}
    return orjson.dumps(line) + b"\n"


def _anthropic_line(custom_id: str, result: tuple[int, Json] | None) -> bytes:
    if result is None:
        outcome: Json = {"type": "expired"}
    elif _succeeded(result):
        outcome = {"type": "succeeded", "message": result[1]}
    else:
        outcome = {"type": "errored", "error": result[1]}
    return orjson.dumps({"custom_id": custom_id, "result": outcome}) + b"\n"


def _described(batch: Batch, http: web.Request) -> Json:
    results = list((batch.results or {}).values())
    done, expired = sum(map(_succeeded, results)), results.count(None)
    if batch.file_id is None:
        url = f"{http.url.origin()}/v1/messages/batches/{batch.id}/results"
        return {
            "id": batch.id,
            "type": "message_batch",
            "created_at": datetime.fromtimestamp(batch.created_at, UTC).isoformat(),
            "expires_at": datetime.fromtimestamp(batch.created_at + 86_400, UTC).isoformat(),
            "processing_status": "ended" if results else "in_progress",
            "results_url": url if results else None,
            "request_counts": {
                "processing": len(batch.bodies) - len(results),
                "succeeded": done,
                "errored": len(results) - done - expired,
                "canceled": 0,
                "expired": expired,
            },
        }
    status = "expired" if expired else "completed" if results else "in_progress"
    failed = len(results) - done
    return {
        "id": batch.id,
        "object": "batch",
        "created_at": int(batch.created_at),
        "completion_window": "24h",
        "endpoint": "/v1/responses" if batch.protocol == "responses" else "/v1/chat/completions",
        "input_file_id": batch.file_id,
        "status": "failed" if batch.rejection else status,
        "errors": batch.rejection and {"object": "list", "data": [{"message": batch.rejection}]},
        "output_file_id": f"{batch.id}-output" if done else None,
        "error_file_id": f"{batch.id}-errors" if failed else None,
        "request_counts": {"total": len(batch.bodies), "completed": done, "failed": failed},
    }
