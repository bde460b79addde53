import contextlib
import gc
import os
import selectors
import socket
import ssl
import sys
import threading

import psutil
import pytest
import trustme
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from iflow_sync._transports.stdio import StdioTransport
from iflow_sync._transports.websocket import WebSocketTransport

from .support import LIMIT, WAIT, eventually, start_python


def _resources():
    me = psutil.Process()
    threads = {t for t in threading.enumerate() if t.name.startswith("iflow_sync-")}
    return threads, set(me.children()), 0 if sys.platform == "win32" else me.num_fds()


@pytest.fixture(autouse=True)
def cleanup():
    """An exit stack. Once it has run, no thread, child or descriptor may be left over."""
    gc.collect()
    before = _resources()
    with contextlib.ExitStack() as stack:
        yield stack
    eventually(lambda: all(now <= then for now, then in zip(_resources(), before, strict=True)))


def _echo(connection):
    with contextlib.suppress(ConnectionClosed):
        for message in connection:
            connection.send(message)


@pytest.fixture
def server(cleanup, monkeypatch):
    """Starts a WebSocket server, by default an echo, and returns its URL."""
    # The server never closes its selector. This kind has no descriptor to count as a leak.
    selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
    monkeypatch.setattr(selectors, "DefaultSelector", selector)

    def start(handler=_echo, **options):
        running = serve(handler, "127.0.0.1", 0, max_size=None, **options)
        for name in ("shutdown_watcher", "shutdown_notifier"):
            if isinstance(pipe := getattr(running, name, None), int):  # websockets 16 leaks these
                cleanup.callback(os.close, pipe)
        thread = threading.Thread(target=running.serve_forever, daemon=True)
        thread.start()
        cleanup.callback(thread.join, WAIT)
        cleanup.callback(running.shutdown)
        scheme = "wss" if "ssl" in options else "ws"
        return f"{scheme}://127.0.0.1:{running.socket.getsockname()[1]}"

    return start


@pytest.fixture
def raw_server(cleanup):
    """Gives one TCP connection to a function, and returns the port."""

    def start(handler):
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))

        def run():
            with contextlib.suppress(OSError), listener.accept()[0] as peer:
                handler(peer)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        cleanup.callback(thread.join, WAIT)
        return listener.getsockname()[1]

    return start


@pytest.fixture
def dial(cleanup):
    def connect(url, headers=None, timeout=WAIT, limit=LIMIT):
        transport = WebSocketTransport(
            url, headers=headers or {}, timeout=timeout, max_message_size=limit
        )
        cleanup.callback(transport.close)
        return transport

    return connect


@pytest.fixture
def launch(cleanup):
    def start(code, **options):
        process = start_python(code, **options)
        cleanup.callback(process.close, 0)
        return process

    return start


@pytest.fixture
def attach(cleanup):
    def connect(process, limit=LIMIT):
        transport = StdioTransport(process, max_message_size=limit)
        cleanup.callback(transport.close)
        return transport

    return connect


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's TLS context, whose authority SSL_CERT_FILE names."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "agent.test").configure_cert(context)
    return context
