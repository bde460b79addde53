"""Fixtures for tests against real agents.

A test that takes `rig` runs once for each agent, or for those in `@pytest.mark.agents(...)`.
"""

from contextlib import suppress

import pytest

from .install import node_modules
from .model import Model
from .rig import RIGS


def pytest_configure(config):
    config.addinivalue_line("markers", "agents(*names): the real agents that `rig` runs a test on")


def pytest_generate_tests(metafunc):
    if "rig" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("agents")
        metafunc.parametrize("rig", mark.args if mark else list(RIGS), indirect=True)


def pytest_collection_finish(session):
    """Install before the first test, whose time limit a slow download would use up."""
    wanted = any("rig" in getattr(item, "fixturenames", ()) for item in session.items)
    if wanted and not session.config.option.collectonly:
        with suppress(pytest.skip.Exception, pytest.fail.Exception):  # each test reports it
            node_modules()


@pytest.fixture
def model():
    with Model() as model:
        yield model


@pytest.fixture
def rig(request, tmp_path, model):
    return RIGS[request.param](tmp_path, model)
