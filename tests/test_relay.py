"""The model relay, between a stand-in for iFlow and a provider that misbehaves on request."""

import json
import select
import socket
import ssl
import threading
import time
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import psutil
import pytest
import trustme

from iflow_sync import (
    AgentError,
    AuthError,
    Client,
    ContextWindowError,
    IncompleteReplyError,
    RateLimitError,
    Usage,
)
from iflow_sync._transports.upstream import Upstream

from .agents import stand_in_iflow

KEY = "sk-real-0123456789"
DONE = b"data: [DONE]\n\n"
COUNTS = {
    "prompt_tokens": 10,
    "completion_tokens": 2,
    "prompt_tokens_details": {"cached_tokens": 4},
}


def event(content=None, finish=None, **delta):
    delta = delta if content is None else {"content": content}
    return b"data: %b\n\n" % dumped({"choices": [{"delta": delta, "finish_reason": finish}]})


def dumped(value):
    return json.dumps(value).encode()


USAGE = b"data: %b\n\n" % dumped({"choices": [], "usage": COUNTS})
ANSWER = event("Hel"), event("lo"), event(finish="stop"), USAGE, DONE


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, self.headers, self.body, self.client_address))
        answers = self.server.answers
        (answers.pop(0) if len(answers) > 1 else answers[0])(self)

    def do_CONNECT(self):
        """Be a proxy whose tunnels all lead to `server.far_end`."""
        self.server.requests.append((self.path, self.headers))
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        with socket.create_connection(self.server.far_end) as far, suppress(OSError):
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


def streams(*pieces, ends=True):
    """An answer. A piece that is a function is called in its turn."""

    def answer(handler):
        handler.send_response(200)
        handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        for piece in pieces:
            if callable(piece):
                piece(handler)
            else:
                handler.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        handler.wfile.write(b"0\r\n\r\n" * ends)
        handler.close_connection = not ends

    return answer


def responds(status, body, **headers):
    def answer(handler):
        handler.send_response(status)
        for name, value in {**headers, "Content-Length": len(dumped(body))}.items():
            handler.send_header(name.replace("_", "-"), str(value))
        handler.end_headers()
        handler.wfile.write(dumped(body))

    return answer


@pytest.fixture
def serve():
    servers = []

    def serve(*answers, tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.requests, server.answers = [], list(answers)
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def client_of(tmp_path):
    options = stand_in_iflow.install(tmp_path / "bin")

    def client_of(url, env=(), **more):
        options["env"].update(env)
        return Client(**options, base_url=url, api_key=KEY, keep_warm=0, **more)

    return client_of


def test_an_answer_streams_unchanged_and_is_counted(serve, client_of):
    first_arrived = threading.Event()
    torn = USAGE[:20], USAGE[20:]
    waits = streams(ANSWER[0], lambda _: first_arrived.wait(30), *ANSWER[1:3], *torn, DONE)
    provider = serve(waits)
    with client_of(f"{provider.url}/v1/?version=2", prices={"input": 1, "output": 5}) as client:
        pieces = client.stream("Hi")
        assert next(pieces) == "Hel"
        first_arrived.set()
        assert list(pieces) == ["lo"]
        reply = client.chat("Hi")
    assert (reply.usage, reply.num_turns) == (Usage(10, 2, 4, pytest.approx(20e-6)), 1)
    path, headers, body, _ = provider.requests[0]
    assert path == "/v1/chat/completions?version=2"
    assert headers.get_all("Authorization") == [f"Bearer {KEY}"]
    assert headers["session-id"] == reply.session_id
    assert body == json.dumps({"stream": True, "messages": ["Hi"]}, indent=1).encode()


def test_a_connection_is_kept_and_replaced_when_the_provider_drops_it(
    serve, client_of, monkeypatch
):
    def then_drops(handler):
        streams(*ANSWER)(handler)
        handler.close_connection = True

    # The agent has its answer a moment before the relay has put the connection back.
    is_back, give_back = threading.Event(), Upstream._give_back
    monkeypatch.setattr(Upstream, "_give_back", lambda *a: (give_back(*a), is_back.set()))
    provider = serve(streams(*ANSWER), then_drops, streams(*ANSWER))
    with client_of(provider.url) as client:
        assert client.chat("Hi") == "Hello"
        assert is_back.wait(60)
        assert [client.chat("Hi") for _ in range(2)] == ["Hello"] * 2
    first, second, third = (request[3] for request in provider.requests)
    assert first == second != third


def test_a_connection_is_not_kept_while_its_last_bytes_are_missing(serve, client_of):
    first_is_over = threading.Event()

    def ends_late(handler):
        streams(*ANSWER, ends=False)(handler)
        handler.wfile.write(b"0\r\n")
        first_is_over.wait(30)
        handler.wfile.write(b"\r\n")
        handler.close_connection = False

    provider = serve(ends_late, streams(*ANSWER))
    with client_of(provider.url) as client:
        assert client.chat("Hi") == "Hello"
        first_is_over.set()
        assert client.chat("Hi") == "Hello"
    first, second = (request[3] for request in provider.requests)
    assert first != second


TOO_LONG = {"error": {"code": "context_length_exceeded", "message": "Too much"}}


@pytest.mark.parametrize(
    ("answer", "error", "attempts"),
    [
        (responds(401, {"error": {"message": f"Bad key {KEY}"}}), AuthError, 1),
        (responds(403, "Forbidden"), AuthError, 1),
        (responds(400, TOO_LONG), ContextWindowError, 1),
        (responds(200, {"status": "434", "msg": "Invalid apiKey"}), AuthError, 1),
        (responds(200, {"status": "439", "msg": "Your API Token has expired"}), AuthError, 1),
        (responds(200, {"error": {"code": 429, "message": "Slow down"}}), RateLimitError, 1),
        (responds(200, "<html>Welcome</html>"), AgentError, 1),
        (streams(b"data: %b\n\n" % dumped(TOO_LONG), DONE), ContextWindowError, 1),
        (responds(429, {}), RateLimitError, 2),
        (responds(500, {"error": "It broke"}), AgentError, 2),
        (responds(503, {"error": "The authentication failed upstream"}), AgentError, 2),
    ],
)
def test_a_failure_is_typed_and_retried_only_where_that_can_help(
    serve, client_of, answer, error, attempts
):
    provider = serve(answer)
    with client_of(provider.url) as client:
        with pytest.raises(error) as caught:
            client.chat("Hi")
        assert type(caught.value) is error
        assert KEY not in f"{caught.value!r}{caught.value.data}"
        provider.answers = [streams(*ANSWER)]
        assert client.chat("Hi") == "Hello"
    assert len(provider.requests) == attempts + 1


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        ("Wed, 21 Oct 2015 07:28:00 GMT", 0),
        ("soon", None),
        ("-1", None),
        (f"Wed, 21 Oct {10**20} 07:28:00 GMT", None),
    ],
)
def test_a_rate_limit_says_how_long_to_wait(serve, client_of, header, seconds):
    provider = serve(responds(429, {}, Retry_After=header))
    with client_of(provider.url) as client, pytest.raises(RateLimitError) as caught:
        client.chat("Hi")
    assert (caught.value.code, caught.value.retry_after) == (429, seconds)


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="The time zone cannot be set here.")
def test_a_date_to_wait_for_is_in_gmt_though_it_names_no_zone(serve, client_of, monkeypatch):
    header = time.asctime(time.gmtime(time.time() + 3600))
    provider = serve(responds(429, {}, Retry_After=header))
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "CST-8")
            time.tzset()
            with client_of(provider.url) as client, pytest.raises(RateLimitError) as caught:
                client.chat("Hi")
    finally:
        time.tzset()
    assert 3000 < caught.value.retry_after <= 3600


def test_a_retry_that_succeeds_is_no_failure(serve, client_of):
    with client_of(serve(responds(429, {}), streams(*ANSWER)).url) as client:
        assert client.chat("Hi").num_turns == 1


@pytest.mark.parametrize(
    ("answer", "error", "stop_reason"),
    [
        (streams(event("Hel", "length"), DONE), IncompleteReplyError, "max_tokens"),
        (streams(event("Hel", "content_filter"), DONE), IncompleteReplyError, "refusal"),
        (streams(event("Hel")), AgentError, "error"),
        (streams(event("Hel"), ends=False), AgentError, "error"),
    ],
)
def test_a_cut_answer_is_not_passed_off_as_whole(serve, client_of, answer, error, stop_reason):
    with client_of(serve(answer).url) as client, pytest.raises(error) as caught:
        client.chat("Hi")
    assert caught.value.partial == "Hel"
    assert caught.value.reply is None or caught.value.reply.stop_reason == stop_reason


def test_a_provider_that_is_down_is_named(serve, client_of):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with client_of(url) as client, pytest.raises(AgentError, match=f"{url} failed"):
            client.chat("Hi")


def test_a_redirect_is_not_followed(serve, client_of):
    elsewhere = serve(streams(*ANSWER))
    provider = serve(responds(307, {}, Location=elsewhere.url))
    with client_of(provider.url) as client, pytest.raises(AgentError, match="redirect"):
        client.chat("Hi")
    assert elsewhere.requests == []


def calls(*arguments):
    return streams(
        *(
            event(tool_calls=[{"index": index, "id": call_id, "function": {"arguments": piece}}])
            for index, given in enumerate(map(json.dumps, arguments))
            for call_id, piece in (("call-1", given[:9]), (None, given[9:]))
        ),
        event(finish="tool_calls"),
        USAGE,
        DONE,
    )


@pytest.mark.parametrize(
    ("files", "is_allowed"),
    [
        (["deep/a.txt"], True),
        (["deep/.git/a.txt"], False),
        (["../a.txt"], False),
        (["another.txt"], False),
        ([".git/a.txt", "a.txt"], False),  # two calls with one id
    ],
)
def test_the_gate_judges_the_path_that_the_model_gave(
    serve, client_of, tmp_path, files, is_allowed
):
    arguments = ({"file_path": str(tmp_path / "bin" / name)} for name in files)
    provider = serve(calls(*arguments), streams(*ANSWER))
    with client_of(provider.url, permission_mode="auto_edit") as client:
        reply = client.chat("write")
    assert (not reply.denied) is is_allowed
    assert (reply.usage, reply.num_turns) == (Usage(20, 4, 8), 2)


@pytest.mark.parametrize(
    ("limit", "stop_reason"),
    [
        ({"max_turns": 1}, "max_turn_requests"),
        ({"max_budget_usd": 0.01, "prices": {"input": 1000, "output": 1000}}, "max_budget"),
    ],
)
def test_a_spent_limit_stops_the_next_request(serve, client_of, limit, stop_reason):
    provider = serve(calls({}))
    with client_of(provider.url, **limit) as client:
        assert client.send("write").wait().stop_reason == stop_reason
    assert len(provider.requests) == 1


def test_the_token_limit_is_added(serve, client_of):
    provider = serve(streams(*ANSWER))
    with client_of(provider.url, max_tokens=77) as client:
        client.chat("Hi")
    assert json.loads(provider.requests[0][2])["max_tokens"] == 77


@pytest.mark.parametrize("stop", [Client.abort, Client.close])
@pytest.mark.parametrize("has_begun", [False, True])
def test_stopping_drops_the_request(serve, client_of, stop, has_begun):
    reached, dropped = threading.Event(), threading.Event()

    def hangs(handler):
        reached.set()
        with suppress(OSError):
            handler.rfile.read()
        dropped.set()

    with client_of(serve(streams(event("Hel"), hangs) if has_begun else hangs).url) as client:
        client.send("Hi")
        assert reached.wait(30)
        stop(client)
        assert dropped.wait(30)


@pytest.mark.parametrize("trusts", [True, False])
def test_https_is_verified_and_goes_through_the_proxy(serve, client_of, tmp_path, trusts):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("model.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    proxy = serve()
    proxy.far_end = serve(streams(*ANSWER), tls=tls).server_address
    env = {"HTTPS_PROXY": proxy.url.replace("//", "//me:p%40ss@")}
    if trusts:
        env["NODE_EXTRA_CA_CERTS"] = str(tmp_path / "ca.pem")
    with client_of("https://model.test/v1", env) as client:
        if trusts:
            assert client.chat("Hi") == "Hello"
        else:
            with pytest.raises(AgentError, match="CERTIFICATE_VERIFY_FAILED"):
                client.chat("Hi")
    target, headers = proxy.requests[0]
    assert (target, headers["Proxy-Authorization"]) == ("model.test:443", "Basic bWU6cEBzcw==")
    assert KEY not in str(headers)


def test_http_goes_through_the_proxy_but_loopback_does_not(serve, client_of):
    proxy, provider = serve(streams(*ANSWER)), serve(streams(*ANSWER))
    for url in ("http://model.test/v1", provider.url):
        with client_of(url, {"http_proxy": proxy.url}) as client:
            assert client.chat("Hi") == "Hello"
    assert [request[0] for request in proxy.requests] == ["http://model.test/v1/chat/completions"]
    assert len(provider.requests) == 1


def test_only_the_agent_can_use_it_and_closing_leaves_nothing(serve, client_of):
    def sockets():
        found = psutil.Process().net_connections("tcp")
        return [
            s for s in found if relay.port == s.laddr.port or s.raddr == provider.server_address
        ]

    def status(headers):
        connection = HTTPConnection(relay.netloc)
        connection.request("POST", "/chat/completions", headers=headers)
        with connection.getresponse() as response:
            return response.status

    provider = serve(streams(*ANSWER))
    with client_of(provider.url) as client:
        env = json.loads(client.chat("report"))["env"]
        relay, ours = urlsplit(env["IFLOW_BASE_URL"]), f"Bearer {env['IFLOW_API_KEY']}"
        assert status({}) == status({"Authorization": f"Bearer {KEY}"}) == 401
        assert status({"Authorization": ours, "Content-Length": str(2**40)}) == 413
        assert status({"Authorization": ours, "Content-Length": "-1"}) == 411
        assert provider.requests == []
        client.chat("Hi")
        assert sockets()
    assert sockets() == []
    assert [thread for thread in threading.enumerate() if "loopback" in thread.name] == []


@pytest.mark.parametrize(
    ("env", "options", "expected"),
    [
        ({}, {}, ("/stored", "sk-stored")),
        ({}, {"base_url": "/stored/"}, ("/stored", "sk-stored")),
        ({}, {"base_url": "/other"}, ("/other", None)),
        ({}, {"api_key": "sk-given"}, ("/stored", "sk-given")),
        ({"IFLOW_BASE_URL": "/env"}, {}, ("/env", None)),
        ({"IFLOW_baseUrl": "/env", "IFLOW_API_KEY": "sk-env"}, {}, ("/env", "sk-env")),
        ({"IFLOW_URL": "/env", "IFLOW_API_KEY": "sk-env"}, {"base_url": "/b"}, ("/b", None)),
    ],
)
def test_a_key_goes_only_to_its_own_endpoint(serve, tmp_path, env, options, expected):
    def absolute(values):
        return {k: provider.url + v if v.startswith("/") else v for k, v in values.items()}

    provider = serve(streams(*ANSWER))
    installed = stand_in_iflow.install(tmp_path / "bin")
    stand_in_iflow.store(
        installed, f'{{ // mine\n"baseUrl": "{provider.url}/stored", "apiKey": "${{MINE}}"}}'
    )
    installed["env"].update(absolute(env), MINE="sk-stored")
    with Client(**{**installed, "agent": None}, **absolute(options)) as client:
        client.chat("Hi")
    [(path, headers, *_)] = provider.requests
    assert path == f"{expected[0]}/chat/completions"
    assert headers["Authorization"] == (expected[1] and f"Bearer {expected[1]}")
