"""What the engine's tests script, and how they read a finished run."""

import asyncio
from collections import Counter
from contextlib import closing

from causalsweep.store.cache import Cache
from tests.support.server_script import STALL
from tests.support.sweeps import faultless

RUN = ("run", "test.toml", "--no-report")


def trials(results):
    return results.adjustment.drop_nulls("trial").sort("trial")


def statuses(results):
    return dict(Counter(trials(results)["status"]))


def why_stopped(results):
    return " ".join(results.provenance["stopped"])


def stored_records(workspace):
    with closing(Cache(workspace.folder / "cache")) as cache:
        return [cache.unpack(row) for row in cache.rows()]


def first(*outcomes):
    """These outcomes, one to a request, and then right answers."""
    left = list(outcomes)
    return lambda request: left.pop(0) if left else faultless(request)


def stalls_after(answers):
    return lambda request: faultless(request) if request.number < answers else STALL


class Held:
    """Answers only once `released` is set."""

    def __init__(self, respond=faultless):
        self.released = False
        self._respond = respond

    async def __call__(self, request):
        while not self.released:
            await asyncio.sleep(0.01)
        return self._respond(request)
