"""What the transport tests share."""

import os
import queue
import sys
import textwrap
import time

import psutil
import pytest

from iflow_sync._transports.process import Process

WAIT = 20
LIMIT = 128 * 1024 * 1024
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork or signals")


def python(code):
    return [sys.executable, "-u", "-c", textwrap.dedent(code)]


def bare_env():
    return {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}


def start_python(code, **options):
    return Process(python(code), env=bare_env(), cwd=os.getcwd(), **options)


def eventually(condition):
    """For states that announce themselves with no event, such as a stranger's exit."""
    deadline = time.monotonic() + WAIT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Inbox:
    """Starts a transport, and collects its messages and then its end."""

    def __init__(self, transport):
        self.transport = transport
        self.items = queue.SimpleQueue()
        transport.start(self.items.put, self.items.put)

    def next(self):
        return self.items.get(timeout=WAIT)

    def ask(self, message):
        self.transport.send(message)
        return self.next()
