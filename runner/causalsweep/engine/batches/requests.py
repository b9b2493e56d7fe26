"""The requests of a batch's life: upload, create, poll and download. None creates one twice."""

import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

import aiohttp

from causalsweep.engine.calls.call_store import LocalCallStore
from causalsweep.engine.calls.retrying import backoff_s
from causalsweep.engine.calls.target import ModelContext
from causalsweep.engine.http.transport import Transport, Unreachable
from causalsweep.engine.waiting import now
from causalsweep.providers.batches import PAGE, ListedBatch, batch_wire_for
from causalsweep.providers.payloads import parse
from causalsweep.providers.types import BatchState, Completion, Fault
from causalsweep.store.cache import Batch, Item, custom_id, remote_ids

T = TypeVar("T")
Results = dict[bytes, Completion | Fault]
"""What became of each call, by its key."""

_CLOCK_SKEW_S = 900
_FIRST_POLL_GAP_S = 0.25
_TRIES_IF_NEVER_ANSWERED = 4
_DOWNLOADS_IF_SHORT = 3

_PROVIDERS_FORGET_AFTER_S = 29 * 24 * 3600
_TOO_MUCH_QUEUED = ("enqueued token limit", "token_limit_exceeded")


class NotRun(Fault):
    """The call's batch never ran, so this uses up none of the call's attempts."""


class BatchApi:
    """Passing faults are waited out. Any other is raised as a `Fault`."""

    def __init__(self, context: ModelContext, transport: Transport, store: LocalCallStore) -> None:
        self._context = context
        self._transport = transport
        self._store = store
        self._endpoint, self._label = context.target.endpoint, context.target.model.label
        self._wire = batch_wire_for(self._endpoint)
        self._answered = False
        self.most_calls = self._wire.max_requests
        self.one_at_a_time = False  # set once the provider's queue has proved too small

    def split(self, wave: dict[bytes, Item]) -> Iterator[dict[bytes, Item]]:
        """A batch has a greatest size and one protocol, and calls with tools may need another."""
        longest_name = custom_id(uuid.uuid4().hex, self.most_calls)
        by_api = defaultdict[str, dict[bytes, Item]](dict)
        for key, item in wave.items():
            by_api[self._endpoint.carrying(item.request).api][key] = item
        for calls in by_api.values():
            items, total = dict[bytes, Item](), 0
            for key, item in calls.items():
                size = len(self._wire.line(longest_name, item.request)) + 1
                if items and (len(items) == self.most_calls or total + size > self._wire.max_bytes):
                    yield items
                    items, total = {}, 0
                items[key], total = item, total + size
            yield items

    async def submit(self, batch: Batch) -> None:
        """If this fails, the batch stays saved only if the provider may have it."""
        named = batch.custom_ids().items()
        lines = [self._wire.line(name, batch.items[key].request) for name, key in named]
        if self._wire.upload_url:
            batch.file_id = await self._retrying(lambda: self._upload(lines))
        body = self._wire.create_body(lines, batch.file_id)
        await self._retrying(lambda: self._create(batch, body))

    async def collect(self, batch: Batch) -> Results:
        """What became of every call, once the batch has ended."""
        if time.time() - batch.created_at > _PROVIDERS_FORGET_AFTER_S:
            gone = Fault("retry", "the provider has deleted the batch's results", maybe_billed=True)
            return dict.fromkeys(batch.items, gone)
        if batch.remote_id is None:
            await self._recover(batch)
        if batch.remote_id is None:
            return dict.fromkeys(batch.items, NotRun("retry", "the batch was never created"))
        results, refusal = await self._outcome(batch.remote_id, batch)
        self._context.events.log(f"{self._label}: {batch} ended. {refusal or ''}")
        missing = Fault("retry", "the batch ended without this request", maybe_billed=True)
        if refusal and not results:
            if len(batch.items) > 1 and any(words in refusal.lower() for words in _TOO_MUCH_QUEUED):
                self.most_calls = min(self.most_calls, len(batch.items) // 2)
                self.one_at_a_time = True
                missing = NotRun("throttled", refusal)
            else:
                remedy = "Mend that or remove batch = true, then run again."
                reason = f"{batch} was turned down: {refusal.rstrip('.')}. {remedy}"
                missing = Fault("stop_model", reason)
        return {key: results.get(key, missing) for key in batch.items}

    async def _recover(self, batch: Batch) -> None:
        """Find the id of a batch whose creation was never confirmed, if it was created."""
        listed = await self._listed_since(batch.created_at - _CLOCK_SKEW_S)
        if batch.file_id:
            batch.remote_id = next((b.id for b in listed if b.file_id == batch.file_id), None)
        else:  # with no file to know it by, only a batch's results show that it is ours
            others = remote_ids(self._store.cache)
            for found in sorted(listed, key=lambda b: abs(b.created_at - batch.created_at)):
                is_likely = found.id not in others and found.size in (None, len(batch.items))
                if is_likely and (await self._outcome(found.id, batch))[0]:
                    batch.remote_id = found.id
                    break
        if batch.remote_id:
            await self._store.save_batch(batch)

    async def _outcome(self, remote_id: str, batch: Batch) -> tuple[Results, str | None]:
        """Wait for the end. Gives the results, and why the batch was turned down if it was."""
        state, keys = await self._poll_to_end(remote_id), batch.custom_ids()
        found: dict[str, Completion | Fault] = {}
        # A file cut between two lines looks whole, and what it lacks would be bought again.
        for downloads in range(_DOWNLOADS_IF_SHORT):
            if downloads:
                await self._context.stop.sleep(backoff_s(downloads))
            found |= await self._retrying(lambda: self._download(state))
            if keys.keys() <= found.keys() or keys.keys().isdisjoint(found):
                break
        return {keys[name]: found[name] for name in found.keys() & keys.keys()}, state.error

    async def _upload(self, lines: list[bytes]) -> str:
        form = aiohttp.FormData(self._wire.upload_fields)
        content = b"\n".join([*lines, b""])
        form.add_field("file", content, filename="batch.jsonl", content_type="application/jsonl")
        answer = await self._transport.fetch(self._wire.upload_url, form)
        if file_id := self._wire.file_id(parse(answer)):
            return file_id
        raise Fault("retry", "the upload's answer has no file id")

    async def _create(self, batch: Batch, body: bytes) -> None:
        if batch.saved:  # the last attempt may have lost only its answer
            await self._recover(batch)
            if batch.remote_id:
                return
        batch.created_at = time.time()
        await self._store.save_batch(batch)  # so that a restart knows to look for it
        try:
            answer = parse(await self._transport.fetch(self._wire.url, body))
        except Fault as fault:
            if fault.kind != "retry" or isinstance(fault, Unreachable):
                await self._store.forget_batch(batch)
            raise
        batch.remote_id = self._wire.state(answer).id
        await self._store.save_batch(batch)

    async def _listed_since(self, moment: float) -> list[ListedBatch]:
        listed: dict[str, ListedBatch] = {}

        async def page() -> tuple[list[ListedBatch], bool]:
            query = self._wire.page_query([*listed.values()])
            answer = parse(await self._transport.fetch(f"{self._wire.url}?{query}"))
            found = self._wire.listed(answer)
            return found, bool(answer.get("has_more", len(found) == PAGE))

        while True:
            newest_first, has_more = await self._retrying(page)
            fresh = [found for found in newest_first if found.id not in listed]
            listed |= {found.id: found for found in fresh if found.created_at >= moment}
            if not (has_more and fresh and fresh[-1].id in listed):
                return list(listed.values())

    async def _poll_to_end(self, remote_id: str) -> BatchState:
        async def poll() -> BatchState:
            answer = await self._transport.fetch(f"{self._wire.url}/{remote_id}")
            return self._wire.state(parse(answer))

        started = now()
        while not (state := await self._retrying(poll)).ended:
            gap = max((now() - started) / 4, _FIRST_POLL_GAP_S)
            await self._context.stop.sleep(min(gap, self._endpoint.settings.batch_poll_s))
        return state

    async def _download(self, state: BatchState) -> dict[str, Completion | Fault]:
        found = {}
        for url in state.result_urls:
            content = await self._transport.fetch(url)
            for line in filter(bytes.strip, content.splitlines(keepends=True)):
                try:
                    name, result = self._wire.result(line)
                except Fault as fault:
                    if not (line.startswith(b"{") and line.endswith(b"\n")):
                        raise Fault("retry", "the results came cut short or garbled") from None
                    self._context.events.log(f"batch {state.id}: {fault}")
                else:
                    found[name] = result
        if state.result_urls and not found and not state.error:
            raise Fault("retry", "the results came empty")
        return found

    async def _retrying(self, request: Callable[[], Awaitable[T]]) -> T:
        started, failures, settings = now(), 0, self._endpoint.settings
        while True:
            self._context.stop.check()
            try:
                result = await request()
            except Fault as fault:
                failures += 1
                self._context.events.log(f"{self._label}: batch API: {fault}")
                delay = max(fault.retry_after or 0, backoff_s(failures))
                # An API that has answered nothing yet is more likely set up wrongly than away.
                untried = not self._answered and "max_outage_s" not in settings.model_fields_set
                gives_up = now() + delay - started > settings.max_outage_s or (
                    untried and fault.kind == "retry" and failures >= _TRIES_IF_NEVER_ANSWERED
                )
                if fault.kind not in ("retry", "throttled") or gives_up:
                    raise
                await self._context.stop.sleep(delay)
            else:
                self._answered = True
                return result
