"""The client runs hooks, for every agent."""

import json
import sys

import pytest

from iflow_sync import HookConfig, HookEventType
from iflow_sync.testing import ToolCall

RECORD = HookConfig([sys.executable, "-c", "open('log', 'a').write(input() + '\\n')"])
NASTY = {"command": "'; touch pwned; echo \"$(touch pwned)"}


def test_each_event_gets_its_data_as_json(stage, tmp_path):
    stage.script(
        [
            ToolCall("shell", NASTY, ask=True, output="out"),
            ToolCall("task", {"subagent_type": "a"}),
            "Ok",
        ]
    )
    stage.client(hooks=dict.fromkeys(HookEventType, RECORD), permission_mode="yolo").chat("Go")
    events = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [event["hook_event_name"] for event in events] == [
        "SetUpEnvironment", *["PreToolUse", "PostToolUse"] * 2, "SubagentStop", "Stop",
    ]  # fmt: skip
    assert (events[1]["tool_input"], events[1]["session_id"]) == (NASTY, "session-1")
    assert events[2]["tool_response"] == {"status": "completed", "text": "out"}
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


@pytest.mark.parametrize(
    ("hook", "expected"),
    [
        ("exit 0", "ran"),
        ("exit 2", "denied"),
        ({"matcher": "Edit|shell", "hooks": [{"type": "command", "command": "exit 1"}]}, "denied"),
        ({"matcher": "execute", "command": "exit 1"}, "denied"),
        ({"matcher": "she", "command": "exit 1"}, "ran"),
        (HookConfig(["no-such-program"]), "denied"),
        (HookConfig([sys.executable, "-c", "import time; time.sleep(60)"], timeout=0.1), "denied"),
    ],
)
def test_a_failing_hook_denies_the_tools_that_it_matches(stage, hook, expected):
    stage.script(ToolCall("shell", {}, kind="execute", allowed="ran", denied="denied"))
    client = stage.client(hooks={"PreToolUse": [hook]}, on_permission_request=lambda request: True)
    assert client.chat("Go") == expected


@pytest.mark.parametrize("event", ["SetUpEnvironment", "PreToolUse"])
def test_a_turns_timeout_ends_a_slow_hook(stage, event):
    slow = HookConfig([sys.executable, "-c", "import time; time.sleep(600)"], timeout=600)
    client = stage.script(ToolCall("t", {}, ask=True)).client(hooks={event: slow})
    with pytest.raises(TimeoutError, match="timeout="):
        client.chat("Go", timeout=1)
