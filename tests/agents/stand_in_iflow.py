"""Stands in for the `iflow` program: it takes the same variables, and asks the model as iFlow does.

The prompt `report` gives its command line, environment and start folder as JSON, and `write`
asks for permission as iFlow would about the model's call `call-1`.
"""

import http.client
import json
import os
import socket
import sys
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

ATTEMPTS = 2


def install(folder):
    """Put an `iflow` in this folder, and return the options that make a client start it."""
    folder.mkdir()
    (folder / "iflow.cmd").write_text(f'@"{sys.executable}" "{__file__}" %*')
    (folder / "iflow").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{__file__}" "$@"\n')
    (folder / "iflow").chmod(0o755)
    env = {"PATH": str(folder), "HOME": str(folder), "USERPROFILE": str(folder)}
    return {"agent": "iflow", "inherit_env": False, "env": env, "cwd": folder}


def store(options, text):
    """Write the user's settings file."""
    folder = Path(options["env"]["HOME"], ".iflow")
    folder.mkdir()
    (folder / "settings.json").write_text(text)


class Agent:
    def __init__(self):
        self.writing = threading.Lock()
        self.sockets = {}
        self.cancelled = set()
        self.answered = threading.Event()

    def send(self, **frame):
        with self.writing:
            print(json.dumps({"jsonrpc": "2.0", **frame}), flush=True)

    def say(self, session, text):
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        self.send(method="session/update", params={"sessionId": session, "update": update})

    def serve(self):
        for frame in map(json.loads, sys.stdin):
            method, params = frame.get("method"), frame.get("params") or {}
            if method is None:
                self.answered.set()
            elif method == "session/prompt":
                self.cancelled.discard(params["sessionId"])
                threading.Thread(target=self.prompt, args=(frame,), daemon=True).start()
            elif method == "session/cancel":
                self.cancelled.add(params["sessionId"])
                with suppress(OSError, KeyError):
                    self.sockets[params["sessionId"]].shutdown(socket.SHUT_RDWR)
            elif method == "initialize":
                self.send(id=frame["id"], result={"protocolVersion": 1})
            else:
                self.send(id=frame["id"], result={"sessionId": str(uuid.uuid4())})

    def prompt(self, frame):
        session, text = frame["params"]["sessionId"], frame["params"]["prompt"][-1]["text"]
        if text == "report":
            files = {p.as_posix(): p.read_text() for p in Path().rglob("*") if p.is_file()}
            report = {"argv": sys.argv[1:], "env": dict(os.environ), "files": files}
            self.say(session, json.dumps({**report, "pid": os.getpid()}))
            failure = None
        else:
            failure = self.ask_model(session, text)
        if text == "write":
            self.ask_permission(session)
            failure = self.ask_model(session, "next")
        if session in self.cancelled:
            self.send(id=frame["id"], result={"stopReason": "cancelled"})
        elif failure:
            self.send(id=frame["id"], error={"code": -32603, "message": failure})
        else:
            self.send(id=frame["id"], result={"stopReason": "end_turn"})

    def ask_permission(self, session):
        diff = {"type": "diff", "path": "a.txt", "oldText": "", "newText": "a"}
        call = {"toolCallId": "call-1", "kind": "edit", "title": "Write to ...a.txt"}
        options = [{"optionId": "proceed_once", "kind": "allow_once"}]
        params = {"sessionId": session, "toolCall": {**call, "content": [diff]}, "options": options}
        self.answered.clear()
        self.send(id=0, method="session/request_permission", params=params)
        self.answered.wait()

    def ask_model(self, session, text):
        url = urlsplit(os.environ["IFLOW_BASE_URL"])
        headers = {"Authorization": f"Bearer {os.environ['IFLOW_API_KEY']}", "session-id": session}
        body = json.dumps({"stream": True, "messages": [text]}, indent=1).encode()
        for _ in range(ATTEMPTS):
            connection = http.client.HTTPConnection(url.netloc)
            try:
                connection.connect()
                self.sockets[session] = connection.sock
                if session in self.cancelled:
                    break
                connection.request("POST", f"{url.path}/chat/completions", body, headers)
                response = connection.getresponse()
                if response.status == 200:
                    return self.read_answer(session, response)
            except (OSError, http.client.HTTPException):
                return "terminated"
            finally:
                connection.close()
        return "The model failed"

    def read_answer(self, session, response):
        for line in response:
            with suppress(ValueError, LookupError):
                self.say(session, json.loads(line[5:])["choices"][0]["delta"]["content"])


if __name__ == "__main__":
    Agent().serve()
