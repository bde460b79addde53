"""A loopback AG-UI server that plays scripted runs, and the events to script them with."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from iflow_sync import Client

HOLD = object()
"""In a run: keep the stream open until the client hangs up."""


def event(kind, **keys):
    return {"type": kind, **keys}


def started(run_id=None, **keys):
    """With no id, the server echoes the request's."""
    return event("RUN_STARTED", threadId="t", runId=run_id, **keys)


def finished(**keys):
    return event("RUN_FINISHED", threadId="t", runId="r", **keys)


def run(*events, **ending):
    return [started(), *events, finished(**ending)]


def text(message_id, *deltas, **keys):
    return [
        event("TEXT_MESSAGE_START", messageId=message_id, **keys),
        *(event("TEXT_MESSAGE_CONTENT", messageId=message_id, delta=delta) for delta in deltas),
        event("TEXT_MESSAGE_END", messageId=message_id),
    ]


def call(call_id, name, arguments="{}", **keys):
    return [
        event("TOOL_CALL_START", toolCallId=call_id, toolCallName=name, **keys),
        event("TOOL_CALL_ARGS", toolCallId=call_id, delta=arguments),
        event("TOOL_CALL_END", toolCallId=call_id),
    ]


def result(call_id, content):
    return event("TOOL_CALL_RESULT", messageId=f"of-{call_id}", toolCallId=call_id, content=content)


def interrupted(*interrupts):
    return {"type": "interrupt", "interrupts": list(interrupts)}


def frame(item):
    return b"data: %s\n\n" % json.dumps(item).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.close_connection = True
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.headers = self.headers
        script = self.server.runs.pop(0) if self.server.runs else run(*text("more", "More."))
        script = script(body) if callable(script) else script
        with suppress(OSError):
            if isinstance(script, int):
                return self.send_error(script)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for item in script:
                if item is HOLD:
                    return self.rfile.read(1)
                if item == started():
                    item = started(body["runId"])
                data = item if isinstance(item, bytes) else frame(item)
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    def client(self, *runs, **options):
        """A client whose requests get these runs, then "More.". A number is an HTTP error."""
        self.runs, self.requests = list(runs), []
        url = f"http://127.0.0.1:{self.server_port}/agent"
        return Client(url=url, protocol="agui", **{"idle_timeout": 30, **options})

    def sent(self):
        """The roles and contents of the latest request's messages."""
        return [(m["role"], m.get("content")) for m in self.requests[-1]["messages"]]


@contextmanager
def serving():
    with Server(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
