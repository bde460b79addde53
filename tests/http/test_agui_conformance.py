"""The protocol's conformance streams, from the folder that AGUI_FIXTURES names."""

import json
import os
from pathlib import Path

import pytest

from iflow_sync import AgentError, ProtocolError, UnknownMessage

from .agui_server import serving

FOLDER = os.environ.get("AGUI_FIXTURES")
STREAMS = sorted(Path(FOLDER).glob("*.json")) if FOLDER else []
pytestmark = pytest.mark.skipif(not FOLDER, reason="AGUI_FIXTURES is not set")


def assert_matches(found, expected):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_matches(found[key], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_matches(*pair)
    else:
        assert found == expected


def test_the_folder_has_streams():
    assert STREAMS


@pytest.mark.parametrize("path", STREAMS, ids=lambda path: path.stem)
def test_stream(path, caplog):
    fixture = json.loads(path.read_text(encoding="utf-8"))
    stream, expect, seen = fixture["stream"], fixture["expect"], []
    options = {"on_message": seen.append, "max_turns": 1}
    with serving() as server, server.client(stream, **options) as client:
        if expect["outcome"] == "failed":
            with pytest.raises(ProtocolError):
                client.send("Go").wait()
            return
        if "runError" in expect:
            with pytest.raises(AgentError, match=expect["runError"]):
                client.send("Go").wait()
        else:
            client.send("Go").wait()
        if expect.get("noWarnings"):
            assert not caplog.records
        state = client.state
        client.chat("Next")
    assert state == server.requests[-1]["state"] == expect.get("state", state)
    # Activities are reported as they come, and never sent back.
    activities = [e for e in stream if e["type"].startswith("ACTIVITY_")]
    raw = [message.raw for message in seen if isinstance(message, UnknownMessage)]
    assert [e for e in raw if e["type"].startswith("ACTIVITY_")] == activities
    if "messages" in expect:
        # The client adds the prompts, and an error for each call that was left with no result.
        sent = server.requests[-1]["messages"]
        sent = [m for m in sent if m.get("content") not in ("Go", "Next") and "error" not in m]
        assert_matches(sent, [m for m in expect["messages"] if m.get("role") != "activity"])
