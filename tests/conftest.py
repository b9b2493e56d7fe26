import uuid

import pytest

from causalsweep.sweep.execution.keys import allow
from tests.support.server import ModelServer
from tests.support.sweeps import Workspace, faultless


def pytest_collection_modifyitems(items):
    """Whole sweeps take most of the suite's time, so `make check` leaves them out."""
    for item in items:
        if "workspace" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def own_settings(tmp_path_factory, monkeypatch):
    """No test reads or writes what the person who runs it has allowed or run."""
    folder = tmp_path_factory.getbasetemp() / "users" / uuid.uuid4().hex
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(folder))


@pytest.fixture
def allowed(server):
    """The key in LAB_KEY may go to `server`."""
    allow("LAB_KEY", server.url, is_command=False)


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def server():
    """Answers adjustment prompts faultlessly, until a test sets `server.respond`."""
    with ModelServer(faultless) as running:
        yield running
