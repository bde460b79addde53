import gzip
import itertools
import ssl
import time
from email.utils import formatdate

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from iflow_sync import (
    AgentConnectionError,
    AgentError,
    AuthError,
    ProtocolError,
    RateLimitError,
)
from iflow_sync._transports.http import Http
from iflow_sync._transports.sse import Parser

from .servers import Server, eventually

STREAM = (
    b"\xef\xbb\xbfdata: a\n\n: comment\n\nevent: text\ndata: \xe2\x80\xa8\n\n"
    b"event: text\ndata: b\n\n"
    b"event: none\n\n\ndata:c\ndata\ndata:  d\n\nid: 1\nevent:x\ndata: data: e\n\n"
    b"data: f\nevent: late\n\nevent: \ndata: g\n\n: data: no\n\ndata: unfinished\n"
)
EVENTS = [
    ("message", b"a"),
    ("text", "\u2028".encode()),
    ("text", b"b"),
    ("message", b"c\n\n d"),
    ("x", b"data: e"),
    ("late", b"f"),
    ("message", b"g"),
]
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"


def http_to(url):
    return Http(url, {}, 1 << 20, 10)


def read_events(url):
    with http_to(url).open("GET", stream=True) as answer:
        return [event for events in answer.batches() for event in events]


@given(st.sampled_from([b"\n", b"\r", b"\r\n"]), st.lists(st.integers(0, 260)))
def test_any_split_and_line_end_gives_the_same_events(line_end, cuts):
    stream, parser = STREAM.replace(b"\n", line_end), Parser(100)
    pieces = [stream[a:b] for a, b in itertools.pairwise([0, *sorted(cuts), len(stream)])]
    assert [event for piece in pieces for event in parser.feed(piece)] == EVENTS


@pytest.mark.parametrize("data", [b"data: " + b"x" * 100, b"data: " + b"x" * 100 + b"\n\n"])
def test_the_limit_is_on_each_event(data):
    parser = Parser(100)
    assert len(parser.feed(b"data: small\n\n" * 50)) == 50
    with pytest.raises(ProtocolError, match="max_message_size"):
        parser.feed(data)


def chunked(data, size, extension=b""):
    pieces = [data[at : at + size] for at in range(0, len(data), size)]
    return b"".join(b"%x%b\r\n%b\r\n" % (len(p), extension, p) for p in [*pieces, b""])


@pytest.mark.parametrize("step", [1, 7, 10_000])
@pytest.mark.parametrize(
    "wire",
    [
        CHUNKED + chunked(STREAM, 5),
        CHUNKED + chunked(STREAM, 100, b";a=b"),
        HEAD + b"\r\n" + STREAM,
        HEAD + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(STREAM),
    ],
    ids=["chunked", "extensions", "until-close", "gzip"],
)
def test_every_framing_is_read(running, wire, step):
    def trickle(request):
        for at in range(0, len(wire), step):
            request.wfile.write(wire[at : at + step])
            time.sleep(0.0001)  # makes separate reads likely

    assert read_events(running(Server(trickle)).url) == EVENTS


@pytest.mark.parametrize(
    ("wire", "kind", "words"),
    [
        (CHUNKED + b"9\r\ndata", AgentConnectionError, "cut short"),
        (CHUNKED + b"zz\r\n", AgentConnectionError, "cut short"),
        (HEAD + b"Content-Length: 99\r\n\r\ndata", AgentConnectionError, "cut short"),
        (b"", AgentConnectionError, "no answer"),
        (b"SSH-2.0\r\n", ProtocolError, "not HTTP"),
    ],
)
def test_a_broken_answer(running, wire, kind, words):
    with pytest.raises(kind, match=words):
        read_events(running(Server(lambda request: request.wfile.write(wire))).url)


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (400, AgentError),
        (403, AuthError),
        (405, ProtocolError),
        (429, RateLimitError),
        (500, AgentError),
        (503, AgentConnectionError),
    ],
)
def test_each_status_is_typed(running, status, kind):
    body, moment = {"error": {"message": "Because"}}, formatdate(time.time() + 500, usegmt=True)
    server = running(Server(lambda request: request.answer(body, status, Retry_After=moment)))
    with pytest.raises(kind, match=f"HTTP {status}: Because") as caught:
        http_to(server.url).json("GET")
    assert (caught.value.code, caught.value.data) == (status, body)
    assert 300 < caught.value.retry_after <= 500


def test_a_redirect_within_the_server_is_followed(running):
    def handle(request):
        if request.path == "/base/a?k=1&b=2":
            return request.answer("", 307, Location="/moved")
        request.answer(request.body)

    server = running(Server(handle))
    assert http_to(f"{server.url}/base/?k=1").json("POST", "/a?b=2", {"x": 1}) == {"x": 1}
    assert server.requests[1].route == "POST /moved"


def test_only_other_hosts_use_the_proxy_and_none_uses_netrc(running, monkeypatch, tmp_path):
    proxy = running(Server(lambda request: request.answer([request.path])))
    server = running(Server(lambda request: request.answer(["direct"])))
    (tmp_path / "netrc").write_text("default login user password secret")
    for name, value in {"http_proxy": proxy.url, "no_proxy": "x", "NO_PROXY": "x"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert http_to(server.url).json("GET") == ["direct"]
    assert http_to("http://agent.invalid").json("GET", "/a") == ["http://agent.invalid/a"]
    assert not any("Authorization" in r.headers for r in server.requests + proxy.requests)


@pytest.mark.parametrize(
    ("headers", "sent"), [({}, "Basic dTpw"), ({"authorization": "Bearer t"}, "Bearer t")]
)
def test_a_login_in_the_url_gives_way_to_a_header(running, headers, sent):
    server = running(Server(lambda request: request.answer([request.headers["Authorization"]])))
    assert Http(server.url.replace("//", "//u:p@"), headers, 100, 10).json("GET") == [sent]


@pytest.fixture
def tls(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    return context


def test_an_unknown_certificate_is_refused(running, tls, monkeypatch):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    with pytest.raises(AgentConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
        http_to(running(Server(tls=tls)).url).json("GET")


@pytest.mark.parametrize("is_secure", [False, True])
@pytest.mark.parametrize("head", [b"", CHUNKED])
def test_an_abort_ends_a_blocked_request(running, tls, is_secure, head):
    def stall(request):
        request.wfile.write(head)
        request.hang()

    def read():
        with pytest.raises(AgentConnectionError) as caught, http.open("GET") as answer:
            answer.read()
        errors.append(caught.value)

    server, errors = running(Server(stall, tls if is_secure else None)), []
    http = http_to(server.url)
    reader = http.spawn(read)
    eventually(lambda: server.requests)
    http.abort()
    reader.join(10)
    assert len(errors) == 1
