"""Runs the example apps in real servers, and visits them as a browser would."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests

from tests.real.install import require

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
_BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def until(condition, seconds=30):
    """Poll for something in another process, which has no event to wait on."""
    limit = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < limit, "The condition never held."
        time.sleep(0.02)
    return result


class Site:
    """An example app, with all that it writes in `folder`. With no `agent` it uses the demo."""

    def __init__(self, app, folder, agent=None, **variables):
        self.app, self.folder = app, folder
        self.env = {
            **{name: value for name, value in os.environ.items() if "IFLOW_SYNC" not in name},
            **{name: str(value) for name, value in variables.items()},
            "NOTES_DATA_DIR": str(folder),
            "TMPDIR": str(folder),
            "XDG_RUNTIME_DIR": str(folder),
            "PYTHONUNBUFFERED": "1",
        }
        if agent:
            join = subprocess.list2cmdline if os.name == "nt" else shlex.join
            self.env["IFLOW_SYNC_AGENT"] = join(agent.command)

    def manage(self, *arguments):
        command = [sys.executable, "manage.py", *arguments]
        subprocess.run(command, cwd=EXAMPLES / self.app, env=self.env, check=True)

    @contextmanager
    def serve(self, *command):
        """Run `python *command`, which picks a free port and logs its address."""
        log = self.folder / "server.log"
        with log.open("wb") as output:
            self.process = psutil.Popen(
                [sys.executable, *command],
                cwd=EXAMPLES / self.app,
                env=self.env,
                stdout=output,
                stderr=output,
            )

        def address():
            assert self.process.poll() is None, log.read_text()
            return re.search(r"(http://127\.0\.0\.1:[1-9]\d*)[/\s]", log.read_text())

        try:
            self.url = until(address)[1]
            yield self
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [self.process, *self.process.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            self.process.wait()
            print(log.read_text())


class Visitor:
    """Has loaded the page, so it has cookies and the CSRF token."""

    def __init__(self, site):
        self.url, self.http = site.url, requests.Session()
        self.http.trust_env = False
        self.http.headers["Connection"] = "close"
        found = re.search(r'(csrf-token" content|csrfmiddlewaretoken" value)="(\w+)', self.page())
        self.token = {"X-CSRF-Token" if site.app == "flask_app" else "X-CSRFToken": found[2]}

    def page(self):
        return self.http.get(self.url, timeout=60).text

    def post(self, path, headers=None, **fields):
        headers = self.token if headers is None else headers
        return self.http.post(self.url + path, fields, headers=headers, stream=True, timeout=60)


def events(response):
    assert response.status_code == 200, response.text
    assert response.headers["Content-Type"].startswith("text/event-stream")
    for line in response.iter_lines(chunk_size=1):
        if line.startswith(b"event: "):
            name = line[7:].decode()
        elif line.startswith(b"data: "):
            yield name, json.loads(line[6:])


def first(stream, wanted):
    return next(data for name, data in stream if name == wanted)


def text(stream):
    """The rest of a turn's answer, which must end well."""
    rest = list(stream)
    assert rest[-1][0] == "done", rest
    return "".join(data["content"] for name, data in rest if name == "text")


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    program = require("chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_BROWSER_FLAGS)
