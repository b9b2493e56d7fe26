import pytest

from causalsweep.engine.calls import retrying
from causalsweep.engine.limits import gate, throttle


@pytest.fixture
def impatient(monkeypatch):
    """Shortens the waits between attempts."""
    monkeypatch.setattr(retrying, "_FIRST_BACKOFF_S", 0.002)
    monkeypatch.setattr(retrying, "_LEAST_PATIENCE_WITH_LAST_CALLS_S", 2)
    monkeypatch.setattr(gate, "_COSTLY_PROBE_GAPS_S", (0.005, 0.05))
    monkeypatch.setattr(gate, "_PROBE_GAPS_S", (0.005, 30))
    monkeypatch.setattr(throttle, "_MIN_PAUSE_S", 0.005)


@pytest.fixture(
    params=[(api, stream) for api in ("openai", "responses", "anthropic") for stream in (0, 1)],
    ids=lambda wire: f"{wire[0]}{'-streamed' * wire[1]}",
)
def wire(request):
    """A provider's settings for each protocol, streamed and not."""
    api, stream = request.param
    return {"api": api, "stream": bool(stream)}


@pytest.fixture(autouse=True)
def no_proxy_from_outside(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
