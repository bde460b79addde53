"""What holds for every transport, against a peer that echoes."""

import os
import queue
import threading
import warnings

import pytest

from iflow_sync._base.errors import AgentConnectionError, ProtocolError

from .support import LIMIT, WAIT, Inbox, posix_only

ECHO = """
import sys
for line in sys.stdin.buffer:
    sys.stdout.buffer.write(line)
"""


@pytest.fixture(params=["stdio", "ws", "wss"])
def echo(request, launch, attach, server, dial):
    if request.param == "stdio":
        return lambda limit=LIMIT: attach(launch(ECHO), limit)
    url = server(ssl=request.getfixturevalue("tls")) if request.param == "wss" else server()
    return lambda limit=LIMIT: dial(url, limit=limit)


def test_messages_from_many_threads_arrive_whole_and_in_order(echo):
    inbox = Inbox(echo())
    sent = {name: [f"{name}{n}你好".encode() * (n % 50 + 1) for n in range(500)] for name in "abcd"}
    for messages in sent.values():
        threading.Thread(target=list, args=[map(inbox.transport.send, messages)]).start()
    received = [inbox.next() for _ in range(2000)]
    assert {name: [m for m in received if chr(m[0]) == name] for name in sent} == sent


def test_a_20_mb_message_passes(echo):
    message = os.urandom(10_000_000).hex().encode()
    assert Inbox(echo()).ask(message) == message


def test_a_message_past_the_limit_ends_the_connection(echo):
    inbox = Inbox(echo(limit=100))
    assert inbox.ask(b"x" * 100) == b"x" * 100
    error = inbox.ask(b"x" * 101)
    assert isinstance(error, ProtocolError)
    assert "max_message_size" in str(error)


def test_close_wakes_the_reader_and_ends_once(echo):
    before = set(threading.enumerate())
    inbox = Inbox(echo())
    assert inbox.ask(b"hello") == b"hello"
    inbox.transport.close()
    assert not [t for t in set(threading.enumerate()) - before if t.name.startswith("iflow_sync")]
    inbox.transport.close()
    inbox.transport.send(b"too late")
    assert "was closed" in str(inbox.next())
    assert inbox.items.empty()


def test_close_before_start(echo):
    transport = echo()
    transport.close()
    assert "was closed" in str(Inbox(transport).next())


def test_close_from_the_callbacks(echo):
    transport, ends = echo(), queue.SimpleQueue()
    transport.send(b"hello")
    transport.start(lambda _: transport.close(), lambda end: (transport.close(), ends.put(end)))
    assert isinstance(ends.get(timeout=WAIT), AgentConnectionError)


def test_a_failing_callback_ends_the_connection(echo):
    transport, ends = echo(), queue.SimpleQueue()
    transport.start(lambda _: 1 / 0, ends.put)
    transport.send(b"hello")
    error = ends.get(timeout=WAIT)
    assert isinstance(error, ProtocolError)
    assert isinstance(error.__cause__, ZeroDivisionError)


@posix_only
def test_a_fork_leaves_the_parent_alone_and_can_connect_anew(echo):
    inbox = Inbox(echo())
    assert inbox.ask(b"before") == b"before"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        status = 1
        try:
            inbox.transport.send(b"from the fork")
            inbox.transport.close()
            own = Inbox(echo())
            assert own.ask(b"mine") == b"mine"
            own.transport.close()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert inbox.ask(b"after") == b"after"
