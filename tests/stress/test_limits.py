"""Input past a limit is refused, in a process whose memory is capped at 1 GiB."""

import json
import os
import subprocess
import sys
from contextlib import closing

import pytest

from iflow_sync.testing import Raw, ScriptedAgent, Text

from ..http import agui_server as agui
from ..http.servers import Server
from .agents import ROOT
from .puppet import Puppet, update

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
MIB = b"x" * (1 << 20)


def outcomes(*ways, output=False):
    command = [sys.executable, "-m", "tests.stress.limits", json.dumps([(w, output) for w in ways])]
    # Each of glibc's arenas reserves 64 MiB of addresses, and their number follows the cores.
    env = {**os.environ, "MALLOC_ARENA_MAX": "1"}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")
    lines = done.stdout.splitlines()
    assert len(lines) == len(ways)
    return lines


def is_refused(outcome):
    return outcome.startswith("ProtocolError") and "max_message_size" in outcome


def nested(frame, depth):
    return json.dumps(frame).replace('"DEEP"', "[" * depth + "]" * depth)


def test_an_endless_line_is_refused():
    endless = "import os\nwhile True: os.write(1, b'x' * 65536)"
    assert is_refused(*outcomes({"agent": [sys.executable, "-c", endless]}))


def test_a_websocket_frame_is_refused_by_its_header():
    def announce(request):
        (sock,) = agent._sockets
        sock.sendall(b"\x81\x7f" + (1 << 62).to_bytes(8, "big"))
        return []

    with Puppet() as agent:
        agent.answers["session/prompt"] = announce
        assert is_refused(*outcomes({"url": agent.url}))


def test_an_endless_event_or_body_is_refused():
    def handle(request):
        request.begin_stream()
        request.chunk(b"data: ")
        while True:
            request.chunk(MIB)

    with closing(Server(handle)) as server:
        ways = [{"url": server.url, "protocol": name} for name in ("agui", "recursive")]
        found = outcomes(*ways)
    assert all(map(is_refused, found)), found


@pytest.mark.parametrize("filler", ["", "\ud83d"], ids=["plain", "surrogate"])
def test_a_deep_frame_does_not_end_the_turn(filler):
    call = {"toolCallId": "c", "title": filler, "status": "completed", "rawInput": {"a": "DEEP"}}
    frames = [
        update("session-1", "tool_call", **call),
        update("session-1", "tool_call", **{**call, "title": "DEEP"}),
        {"id": "DEEP", "method": "unknown", "params": {"a": filler}},
    ]
    steps = [Raw(nested(frame, depth)) for frame in frames for depth in (300, 1015, 1_000_000)]
    with ScriptedAgent([*steps, "Done"]) as agent:
        assert outcomes({"url": agent.url}) == ["Done"]


@pytest.mark.parametrize("depth", [1015, 1_000_000])
def test_deep_state_is_a_typed_error_or_a_skip(depth):
    events = [
        agui.event("STATE_SNAPSHOT", snapshot={"a": "DEEP"}),
        agui.event("STATE_DELTA", delta=[{"op": "copy", "from": "/a", "path": "/b"}]),
    ]
    deep = [f"data: {nested(event, depth)}\n\n".encode() for event in events]
    with agui.serving() as server:
        server.client(agui.run(*deep, *agui.text("m", "Done")))
        url = f"http://127.0.0.1:{server.server_port}"
        (found,) = outcomes({"url": url, "protocol": "agui"})
    assert found.startswith(("Done", "ProtocolError"))


@pytest.mark.parametrize("piece", ["[", '{"a":', '["', "[1] "])
def test_an_answer_of_brackets_is_judged_in_time(piece):
    with ScriptedAgent(Text(piece * 20_000 + "[")) as agent:
        assert outcomes({"url": agent.url}, output=True)[0].startswith("OutputError")
