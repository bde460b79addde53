import socket

import pytest

from iflow_sync._transports.addresses import free_port, is_listening, is_loopback, public_url

from ..ports import quiet_port


@pytest.mark.parametrize(
    "host", ["LocalHost", "127.0.0.1", "127.9.9.9", "[::1]", "::ffff:127.0.0.1"]
)
def test_loopback(host):
    assert is_loopback(host)


@pytest.mark.parametrize("host", ["", "0.0.0.0", "192.0.2.1", "127.0.0.1.test", "localhost.test"])
def test_not_loopback(host):
    assert not is_loopback(host)


def test_a_port_in_use_is_skipped():
    with socket.create_server(("127.0.0.1", quiet_port())) as listener:
        port = listener.getsockname()[1]
        assert is_listening("127.0.0.1", port)
        assert free_port(port) > port
    assert not is_listening("127.0.0.1", port)


def test_public_url():
    assert public_url("wss://me:p@ss@[::1]:8/acp?token=t#key") == "wss://[::1]:8/acp"
