"""Both examples under gunicorn, imported before the fork."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from iflow_sync.testing import Echo, Hang, ScriptedAgent, ToolCall

from ..real.support import is_alive
from .example_sites import Site, Visitor, events, first, text, until
from .test_django import answer

pytestmark = pytest.mark.skipif(psutil.WINDOWS, reason="gunicorn does not run on Windows.")

USERS = 50
WORKERS = {
    "sync": ("--worker-class=sync", "--workers=2"),
    "gthread": ("--worker-class=gthread", "--workers=2", f"--threads={USERS}"),
}
APPS = {"flask_app": "app:app", "django_app": "mysite.wsgi"}


@pytest.fixture(scope="module")
def agent():
    when = {
        "hang": ["Started.", Hang(ignore_cancel=True)],
        "write": ToolCall("write_file", kind="edit", allowed="Saved."),
    }
    with ScriptedAgent(Echo(), when=when) as agent:
        yield agent


def gunicorn(app, workers, folder, agent):
    site = Site(app, folder, agent, FLASK_MAX_CONVERSATIONS=2 * USERS)
    if app == "django_app":
        site.manage("migrate")
    return site.serve("-m", "gunicorn", "--preload", "--bind=127.0.0.1:0", *workers, APPS[app])


@pytest.fixture(
    scope="module", params=[(app, kind) for app in APPS for kind in WORKERS], ids="-".join
)
def site(request, agent, tmp_path_factory):
    app, kind = request.param
    with gunicorn(app, WORKERS[kind], tmp_path_factory.mktemp(app), agent) as site:
        yield site


def stream(site, visitor, prompt):
    if site.app == "flask_app":
        return events(visitor.post("/chat", message=prompt))
    return events(visitor.post("/stream", question=prompt))


def test_concurrent_users_each_get_their_own_answer(site):
    prompts = [f"I am user {number}." for number in range(USERS)]
    together = threading.Barrier(USERS, timeout=60)

    def ask(number):
        visitor = Visitor(site)
        together.wait()
        if site.app == "django_app" and number % 2:
            return answer(visitor.post("/ask", question=prompts[number]))
        return text(stream(site, visitor, prompts[number]))

    with ThreadPoolExecutor(USERS) as threads:
        assert list(threads.map(ask, range(USERS))) == prompts


@pytest.mark.parametrize("kind", WORKERS)
def test_no_agent_outlives_a_killed_worker(kind, agent, tmp_path):
    with gunicorn("flask_app", WORKERS[kind], tmp_path, agent) as site:
        turn = stream(site, Visitor(site), "hang")
        first(turn, "text")
        (worker,) = (worker for worker in site.process.children() if worker.children())
        started = worker.children(recursive=True)
        (child,) = (process for process in started if process.cmdline()[1:] == agent.command[1:])
        child.suspend()  # so that it cannot leave by itself when its stdin closes
        try:
            worker.kill()
            until(lambda: not any(map(is_alive, started)))
        finally:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        assert text(stream(site, Visitor(site), "hello")) == "hello"


def test_a_second_request_approves_on_one_threaded_worker(agent, tmp_path):
    with gunicorn("flask_app", ["--threads=4"], tmp_path, agent) as site:
        visitor = Visitor(site)
        turn = stream(site, visitor, "write")
        asked = first(turn, "permission_request")["id"]
        assert visitor.post("/permission", id=asked, allow="true").status_code == 204
        assert text(turn) == "Saved."
