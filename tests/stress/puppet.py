"""An ACP agent whose every frame a test chooses."""

import itertools
import json
import socket
from contextlib import suppress

from iflow_sync.testing import ScriptedAgent
from iflow_sync.testing._wires import RelayWire, WebSocketWire


class Puppet(ScriptedAgent):
    """`answers` has, by method, a function from a request to the frames that follow it.

    A frame is bytes or JSON. A response that has no `id` gets the request's.
    """

    def __init__(self, name="scripted"):
        sessions = itertools.count(1)
        hello = {"protocolVersion": 1, "agentInfo": {"name": name, "version": "99.0.0"}}
        self.answers = {
            "initialize": lambda _: [{"result": hello}],
            "session/new": lambda _: [{"result": {"sessionId": f"s{next(sessions)}"}}],
        }
        self.wire = None
        super().__init__()

    def send(self, frame):
        self.wire.send(frame if isinstance(frame, bytes) else json.dumps(frame).encode(), 1)

    def _serve(self, sock):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError), sock.makefile("rb") as reader:
            is_http = reader.readline().startswith(b"GET ")
            self.wire = wire = (WebSocketWire if is_http else RelayWire)(sock, reader)
            if not is_http or wire.accept(None):
                for request in map(json.loads, wire.messages()):
                    self._answer(request, wire)
        with self._changed:
            self._sockets.discard(sock)
            sock.close()

    def _answer(self, request, wire):
        usual = [{"result": {}}] if "method" in request and "id" in request else []
        for frame in self.answers.get(request.get("method"), lambda _: usual)(request):
            if isinstance(frame, dict) and ("result" in frame or "error" in frame):
                frame = {"id": request.get("id"), **frame}
            wire.send(frame if isinstance(frame, bytes) else json.dumps(frame).encode(), 1)


def update(session_id, kind, **fields):
    params = {"sessionId": session_id, "update": {"sessionUpdate": kind, **fields}}
    return {"method": "session/update", "params": params}


def chunk(session_id, text):
    return update(session_id, "agent_message_chunk", content={"type": "text", "text": text})


END = {"result": {"stopReason": "end_turn"}}
