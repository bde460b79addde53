"""Plays a real agent's recorded frames to a `Client`, over a WebSocket or stdio.

A transcript is `frames/<agent>/<name>.jsonl`. Each line has `dir` (`send` is client to agent)
and `frame`, which is a string where the agent sent no JSON.

    @pytest.mark.parametrize("transport", TRANSPORTS)
    def test_it(transport):
        with Replay("iflow/stream") as agent, Client(**agent.options(transport)) as client: ...
"""

import json
from contextlib import suppress
from pathlib import Path

from iflow_sync.testing import ScriptedAgent
from iflow_sync.testing._script import prompt_text
from iflow_sync.testing._wires import RelayWire, WebSocketWire

TRANSPORTS = ("websocket", "stdio")
_FRAMES = Path(__file__).parent / "frames"
_SETTERS = ("authenticate", "session/set_mode", "session/set_model", "session/set_config_option")


def transcript(name, replace=None):
    text = (_FRAMES / f"{name}.jsonl").read_text(encoding="utf-8")
    for old, new in (replace or {}).items():
        text = text.replace(old, json.dumps(str(new))[1:-1])
    return [json.loads(line) for line in text.splitlines()]


class Replay(ScriptedAgent):
    """Answers each request with what followed the recorded request of the same method.

    Recorded requests are used in order, and the last one repeats, but a prompt takes the one with
    its own text if there is one. The replay waits where the recording has the client's answer or
    cancel. Setters that were not recorded succeed. `replace` maps recorded text, such as a folder,
    to its stand-in. `received`, `prompts` and `wait_for` are those of `ScriptedAgent`.
    """

    def __init__(self, *names, replace=None):
        self.lines = [line for name in names for line in transcript(name, replace)]
        self._used = set()
        super().__init__()

    def options(self, transport):
        if transport == "websocket":
            return {"url": self.url}
        return {"agent": self.command, "keep_warm": 0}

    def params(self, method):
        """The parameters of each request with this method that the client has made."""
        return [frame.get("params") for frame in self._calls(method)]

    @property
    def answers(self):
        """The client's results and errors, in answer to the agent's requests."""
        frames = [frame for frame in self.received if "method" not in frame]
        return [frame.get("result", frame.get("error")) for frame in frames]

    def _serve(self, sock):
        try:
            with suppress(OSError, StopIteration), sock.makefile("rb") as reader:
                is_http = reader.readline().startswith(b"GET ")
                wire = (WebSocketWire if is_http else RelayWire)(sock, reader)
                if not is_http or wire.accept(None):
                    self._converse(wire)
        finally:
            with self._changed:
                self._sockets.discard(sock)
                sock.close()

    def _converse(self, wire):
        def send(frame):
            wire.send((frame if isinstance(frame, str) else json.dumps(frame)).encode(), 1)

        def incoming():
            for message in wire.messages():
                self._record(frame := json.loads(message))
                yield frame

        def serve_until(is_awaited):
            while not is_awaited(frame := next(frames)):
                if _is_request(frame):
                    play(frame)

        def play(request):
            start = self._find(request)
            if start is None:
                unknown = {"error": {"code": -32601, "message": "Method not found"}}
                outcome = {"result": {}} if request["method"] in _SETTERS else unknown
                send({"jsonrpc": "2.0", "id": request["id"], **outcome})
                return
            recorded_id, is_answered = self.lines[start]["frame"]["id"], False
            for line in self.lines[start + 1 :]:
                frame = line["frame"]
                if line["dir"] == "send":
                    if is_answered:
                        return
                    if not _is_request(frame):
                        serve_until(lambda got, wanted=frame: _stands_for(got, wanted))
                elif isinstance(frame, str) or "method" in frame:
                    send(frame)
                elif frame["id"] == recorded_id and not is_answered:
                    is_answered = True
                    send({**frame, "id": request["id"]})

        frames = incoming()
        for line in self.lines:
            if line["dir"] == "send":
                break
            send(line["frame"])
        serve_until(lambda frame: False)

    def _find(self, request):
        recorded = {
            index: line["frame"]
            for index, line in enumerate(self.lines)
            if line["dir"] == "send"
            and _is_request(line["frame"])
            and line["frame"]["method"] == request["method"]
        }
        text = prompt_text(request.get("params")).strip("\n\u200b")
        same = [i for i in recorded if text and prompt_text(recorded[i].get("params")) == text]
        candidates = same or list(recorded)
        if not candidates:
            return None
        found = next((i for i in candidates if i not in self._used), candidates[-1])
        self._used.add(found)
        return found


def _is_request(frame):
    return isinstance(frame, dict) and "method" in frame and "id" in frame


def _stands_for(got, recorded):
    return all(got.get(key) == recorded.get(key) for key in ("method", "id"))
