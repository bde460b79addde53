"""The gateway, read by AG-UI's reference client."""

import json
import subprocess
import threading
from pathlib import Path

from werkzeug.serving import make_server
from werkzeug.wrappers import Request

from iflow_sync import AgentInfo, AssistantMessage, PermissionRequest, Reply, ToolCallMessage
from iflow_sync.testing import Fail, Plan, Stop, Thought, Tokens
from iflow_sync.web import AGUIEncoder

from ..real.install import node_modules, require
from . import sse_support
from .sse_support import RUN, TOKEN

serve = sse_support.serve


def converse(url, *prompts):
    script = Path(__file__).with_name("agui_client.cjs")
    command = [require("node"), script, node_modules().parent, url, TOKEN, *prompts]
    result = subprocess.run(command, capture_output=True, timeout=60)
    assert result.returncode == 0, result.stderr.decode()
    seen = json.loads(result.stdout)
    assert seen["warnings"] == []
    endings = [run[-1].get("code") or run[-1]["outcome"]["type"] for run in seen["runs"]]
    return seen, endings


def test_the_reference_client_follows_a_conversation(serve):
    done = Plan([("a", "completed"), "b"])
    work = [Plan(["a"]), done, Thought("hm"), "One.", RUN, RUN, Plan(["b"]), Tokens(5, 2)]
    site = serve(work, [Thought("x"), Fail("boom")], ["Cut", Stop("max_tokens")], "Last.")
    seen, endings = converse(f"{site.url}/agui", "1", "2", "3", "4")
    assert endings == [
        "interrupt",
        "interrupt",
        "success",
        "AgentError",
        "IncompleteReplyError",
        "success",
    ]
    assert site.agent.prompts == ["1", "2", "3", "4"]
    said = [
        message.get("content") or message["toolCalls"][0]["function"]["name"]
        for message in seen["messages"]
    ]
    assert " ".join(said) == "1 hm One. shell a Ran. shell a Ran. 2 x 3 Cut 4 Last."
    assert [entry["content"] for entry in seen["state"]["plan"]] == ["b"]
    assert seen["runs"][2][-1]["usage"][0]["inputTokens"] == 5
    assert {"STATE_DELTA", "MESSAGES_SNAPSHOT"} <= {event["type"] for event in seen["runs"][0]}


def test_the_reference_client_follows_a_sub_agent_through_an_interrupt_and_a_cancel():
    child = {"agent_info": AgentInfo("child")}
    call, encoders = ToolCallMessage("c", "shell", **child), []

    def view(environ, start_response):
        given = Request(environ).json
        start_response("200 OK", [("Content-Type", "text/event-stream")])
        if not encoders:
            encoders.append(encoder := AGUIEncoder(given))
            first = [AssistantMessage("a"), AssistantMessage(thought="b", **child), call]
            return [
                encoder.encode([*first, PermissionRequest("c", "shell", **child)]),
                encoder.interrupt(),
            ]
        (encoder,) = encoders
        assert [allowed for _, allowed in encoder.resume(given)] == [True]
        rest = encoder.encode([call.finished("failed", ("no",)), AssistantMessage("d", **child)])
        return [rest, encoder.finish(Reply(stop_reason="cancelled")), encoder.fail(OSError())]

    with make_server("127.0.0.1", 0, view) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            seen, endings = converse(f"http://127.0.0.1:{server.port}", "go")
        finally:
            server.shutdown()
    assert endings == ["interrupt", "cancelled"]
    assert ["subagentRunId" in message for message in seen["messages"]] == [False] * 2 + [True] * 4
