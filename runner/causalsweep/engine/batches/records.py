"""Keeps a batch's record and its charge in the stores."""

from causalsweep.engine.calls.call_store import LocalCallStore
from causalsweep.store.batches import DELETE_BATCHES, INSERT_BATCHES, Batch, batch_row
from causalsweep.store.run_store import INSERT_FACTS


async def save(store: LocalCallStore, batch: Batch) -> None:
    store.writer.add(store.cache, INSERT_BATCHES, batch_row(batch))
    await store.writer.committed()
    batch.saved = True


async def forget(store: LocalCallStore, batch: Batch) -> None:
    store.writer.add(store.cache, DELETE_BATCHES, (batch.id,))
    await store.writer.committed()
    batch.saved = False


def mark_charged(store: LocalCallStore, batch: Batch) -> None:
    """The ledger commits before the cache, so a kill can leave a batch both charged and open."""
    store.writer.add(store.run, INSERT_FACTS, (f"charged {batch.id}", b"true"))


def is_owed(store: LocalCallStore, batch: Batch) -> bool:
    """Whether this run's ledger has yet to be charged for the batch."""
    return is_own(store, batch) and not store.run.has_fact(f"charged {batch.id}")


def is_own(store: LocalCallStore, batch: Batch) -> bool:
    return any(start.id == batch.invocation for start in store.run.starts())
