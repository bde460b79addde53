"""An MCP server with one tool, `add`: on stdio as a script, or over HTTP with `serve_http`."""

import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NUMBERS = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}}


def answer(request):
    frame = {"jsonrpc": "2.0", "id": request["id"]}
    params = request.get("params", {})
    if request["method"] == "initialize":
        frame["result"] = {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "calc", "version": "1"},
        }
    elif request["method"] == "tools/list":
        frame["result"] = {"tools": [{"name": "add", "description": "Add", "inputSchema": NUMBERS}]}
    elif request["method"] == "tools/call":
        text = f"The sum is {sum(params['arguments'].values())}"
        frame["result"] = {"content": [{"type": "text", "text": text}]}
    else:
        frame["error"] = {"code": -32601, "message": "Method not found"}
    return json.dumps(frame)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["X-Pass"] != "open":
            self.send_error(403)
            return
        body = answer(request).encode() if "id" in request else b""
        self.send_response(200 if body else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_error(405)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_http():
    """Yield the configuration of a server that wants one header."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield {"url": f"http://127.0.0.1:{server.server_port}/mcp", "headers": {"X-Pass": "open"}}
        server.shutdown()


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(answer(request), flush=True)
