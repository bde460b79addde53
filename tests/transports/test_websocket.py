import base64
import contextlib
import os
import queue
import select
import socket
import ssl
import threading

import pytest
from websockets.server import ServerProtocol

from iflow_sync._base.errors import (
    AgentConnectionError,
    AgentTimeoutError,
    AuthError,
    RateLimitError,
)
from iflow_sync._transports import websocket

from ..ports import quiet_port
from .support import WAIT, Inbox


def accept(peer, then=b""):
    protocol = ServerProtocol()
    protocol.receive_data(peer.recv(65536))
    protocol.send_response(protocol.accept(protocol.events_received()[0]))
    peer.sendall(b"".join(protocol.data_to_send()) + then)


@pytest.fixture
def no_proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def test_the_request_has_our_headers_and_no_origin_or_earlier_cookie(server, dial):
    requests = []

    def set_cookie(connection, request, response):
        requests.append(request)
        response.headers["Set-Cookie"] = "login=1; Domain=127.0.0.1"

    url = server(process_response=set_cookie)
    dial(url.replace("//", "//me:p%40ss@") + "/你 好?a=%20")
    dial(url, headers={"Authorization": "Bearer token"})
    first, second = requests
    assert first.path == "/%E4%BD%A0%20%E5%A5%BD?a=%20"
    assert first.headers["Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert second.headers["Authorization"] == "Bearer token"
    assert "Origin" not in second.headers
    assert "Cookie" not in second.headers


@pytest.mark.parametrize(
    "headers", [{"A": "secret\r\nB: c"}, {"A": "secret\n"}, {"A\nB": "secret"}]
)
def test_line_breaks_in_headers_are_refused(server, dial, headers):
    with pytest.raises(ValueError, match="line break") as caught:
        dial(server(), headers=headers)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (401, AuthError),
        (403, AuthError),
        (404, AgentConnectionError),
        (429, RateLimitError),
        (502, AgentConnectionError),
        (302, AgentConnectionError),
    ],
)
def test_a_refusal_has_its_status_and_no_secret(server, dial, status, kind):
    def refuse(connection, request):
        response = connection.respond(status, request.path)
        response.headers["Location"] = elsewhere
        return response

    elsewhere = server()
    with pytest.raises(kind) as caught:
        dial(server(process_request=refuse).replace("//", "//me:secret@") + "/?token=secret")
    assert caught.value.code == status
    assert "secret" not in f"{caught.value!r} {caught.value.__cause__!r}"


@pytest.mark.parametrize("url", ["http://localhost", "ws://", "ws://me:secret", "ws://[::1"])
def test_a_malformed_url_is_explained(dial, url):
    with pytest.raises(AgentConnectionError, match=r"must look like ws://host:port\.$"):
        dial(url)


def test_nothing_listens(dial):
    with pytest.raises(AgentConnectionError) as caught:
        dial(f"ws://127.0.0.1:{quiet_port()}")
    assert isinstance(caught.value.__cause__, ConnectionRefusedError)


@pytest.mark.parametrize(
    "answer", [b"", b"hello\n\n", b"HTTP/1.1 101 OK\r\n\r\n", b"x" * 200_000], ids=len
)
def test_a_server_of_another_kind(raw_server, dial, answer):
    port = raw_server(lambda peer: (peer.recv(65536), peer.sendall(answer)))
    with pytest.raises(AgentConnectionError, match="Could not connect"):
        dial(f"ws://127.0.0.1:{port}")


@pytest.mark.parametrize(("scheme", "dribble"), [("ws", b""), ("ws", b"x"), ("wss", b"")])
def test_the_timeout_spans_the_handshake(raw_server, dial, scheme, dribble):
    def stall(peer):
        while not select.select([peer], [], [], 0.02)[0] or peer.recv(65536):
            peer.sendall(dribble)

    with pytest.raises(AgentTimeoutError) as caught:
        dial(f"{scheme}://127.0.0.1:{raw_server(stall)}", timeout=0.3)
    assert caught.value.phase == "connect"


def test_the_timeout_covers_name_resolution(dial, cleanup, monkeypatch, no_proxies):
    release = threading.Event()
    cleanup.callback(release.set)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **options: release.wait())
    with pytest.raises(AgentTimeoutError):
        dial("ws://agent.test", timeout=0.1)


def test_an_unknown_authority_is_refused(server, dial, tls, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(AgentConnectionError) as caught:
        dial(server(ssl=tls))
    assert isinstance(caught.value.__cause__, ssl.SSLCertVerificationError)


@pytest.mark.parametrize("secure", [False, True])
def test_other_hosts_go_through_the_proxy(
    server, raw_server, dial, tls, monkeypatch, no_proxies, secure
):
    url = server(ssl=tls) if secure else server()
    requests = []

    def tunnel(client):
        requests.append(client.recv(65536))
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as agent:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {client: agent, agent: client}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    proxy = f"http://me:pass@127.0.0.1:{raw_server(tunnel)}"
    monkeypatch.setenv("https_proxy" if secure else "http_proxy", proxy)
    assert Inbox(dial(url)).ask(b"direct") == b"direct"
    assert not requests
    assert Inbox(dial(url.replace("127.0.0.1", "agent.test"))).ask(b"far") == b"far"
    assert requests[0].startswith(b"CONNECT agent.test:")
    assert b"Proxy-Authorization: Basic " + base64.b64encode(b"me:pass") in requests[0]


def test_messages_come_before_the_close_code_and_reason(server, dial):
    def talk(connection):
        connection.send(["frag", "ments"])
        connection.send("")
        connection.send(b"binary")
        connection.close(1011, "出错了")

    inbox = Inbox(dial(server(talk)))
    assert [inbox.next() for _ in range(3)] == [b"fragments", b"", b"binary"]
    error = inbox.next()
    assert error.code == 1011
    assert "出错了" in str(error)


def test_a_frame_behind_the_handshake_arrives_and_a_cut_one_does_not(raw_server, dial):
    port = raw_server(lambda peer: accept(peer, then=b"\x81\x02hi\x81\x05cu"))
    inbox = Inbox(dial(f"ws://127.0.0.1:{port}"))
    assert inbox.next() == b"hi"
    assert "was lost" in str(inbox.next())


def test_pings_are_answered(server, dial):
    url = server(lambda connection: connection.send(str(connection.ping().wait(WAIT))))
    assert Inbox(dial(url)).next() == b"True"


def test_a_quiet_connection_is_pinged(raw_server, dial, monkeypatch):
    monkeypatch.setattr(websocket, "KEEPALIVE", 0.01)
    heard = queue.SimpleQueue()
    port = raw_server(lambda peer: (accept(peer), heard.put(peer.recv(1))))
    dial(f"ws://127.0.0.1:{port}")
    assert heard.get(timeout=WAIT) == b"\x89"


def test_a_peer_that_does_not_read_blocks_neither_reading_nor_close(raw_server, dial, cleanup):
    done = threading.Event()

    def deaf(peer):
        accept(peer)
        peer.recv(1)
        peer.sendall(b"\x89\x00\x81\x02hi\x81\x05st")
        done.wait()

    inbox = Inbox(dial(f"ws://127.0.0.1:{raw_server(deaf)}"))
    cleanup.callback(done.set)
    assert inbox.ask(b"x" * 20_000_000) == b"hi"
    inbox.transport.close()
    assert "was closed" in str(inbox.next())


def test_close_flushes_and_says_goodbye(server, dial):
    heard = queue.SimpleQueue()

    def listen(connection):
        with contextlib.closing(connection):
            connection.send("ready")  # a connection that closes sooner never reaches this function
            messages = list(connection)
        heard.put((messages, connection.close_code))

    inbox = Inbox(dial(server(listen)))
    assert inbox.next() == b"ready"
    inbox.transport.send(b"last")
    inbox.transport.close()
    assert heard.get(timeout=WAIT) == (["last"], 1000)
