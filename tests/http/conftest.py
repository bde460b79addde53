import pytest


@pytest.fixture(autouse=True)
def _no_recursive_settings(monkeypatch):
    for name in ("RECURSIVE_BASE_URL", "RECURSIVE_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def running():
    """Takes a server, and closes it after the test."""
    servers = []
    yield lambda server: servers.append(server) or server
    for server in servers:
        server.close()
