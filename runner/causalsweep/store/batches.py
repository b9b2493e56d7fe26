"""Batches that were, or may have been, submitted. They live in the cache, like their replies."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import zstandard

from causalsweep.core.text import count
from causalsweep.providers.types import Json
from causalsweep.store.cache import Cache
from causalsweep.store.database import damaged
from causalsweep.store.replies import compressed, decompressed

INSERT_BATCHES = "INSERT OR REPLACE INTO batches VALUES {rows}"
DELETE_BATCHES = "DELETE FROM batches WHERE id IN (VALUES {rows})"


class Item(NamedTuple):
    request: Json
    worst_case: float


@dataclass(slots=True)
class Batch:
    id: str
    endpoint: str
    model: str
    invocation: str
    items: dict[bytes, Item]
    created_at: float = 0.0
    file_id: str | None = None
    remote_id: str | None = None
    """None until the provider has confirmed the batch."""
    saved: bool = False

    def __str__(self) -> str:
        return f"batch {self.remote_id or '(unconfirmed)'} of {count(len(self.items), 'call')}"

    @property
    def worst_case(self) -> float:
        return sum(item.worst_case for item in self.items.values())

    def custom_ids(self) -> dict[str, bytes]:
        """Each call's key by its name at the provider. No other batch has any of these names."""
        return {custom_id(self.id, position): key for position, key in enumerate(self.items)}


def custom_id(batch_id: str, position: int) -> str:
    return f"{batch_id}-{position}"


def open_batches(cache: Cache) -> list[Batch]:
    query = "SELECT id, endpoint, model, buyer, items, created_at, file_id, remote_id FROM batches"
    return [
        Batch(name, endpoint, model, buyer, _items(cache, blob), created, file, remote, saved=True)
        for name, endpoint, model, buyer, blob, created, file, remote in list(cache.query(query))
    ]


def remote_ids(cache: Cache) -> set[str]:
    return {found for (found,) in cache.query("SELECT remote_id FROM batches")}


def _items(cache: Cache, blob: bytes) -> dict[bytes, Item]:
    try:
        return {bytes.fromhex(key): Item(*item) for key, item in decompressed(blob).items()}
    except zstandard.ZstdError:
        raise damaged(cache.path, "an open batch fails its checksum") from None


def batch_row(batch: Batch) -> tuple[Any, ...]:
    items = compressed({key.hex(): tuple(item) for key, item in batch.items.items()})
    row = (batch.id, batch.endpoint, batch.model, batch.invocation, batch.created_at, batch.file_id)
    return (*row, batch.remote_id, batch.worst_case, items)
