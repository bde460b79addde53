"""Facts about hosts, ports and URLs."""

from __future__ import annotations

import errno
import ipaddress
import socket
import sys
from urllib.parse import SplitResult, quote, urlsplit

_PROBE_TIMEOUT = 0.5
_URL_PUNCTUATION = "%/?:@!$&'()*+,;=[]"


def is_loopback(host: str) -> bool:
    """Whether `host` names this machine's loopback interface. No name is resolved."""
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower().rstrip(".") == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def is_local_url(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


def free_port(start: int) -> int:
    """The first port from `start` that is free on every interface. 0 means any."""
    for port in range(start, 65536):
        try:
            return _try_port(port)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
    raise ValueError(f"No port is free from {start} to 65535. Choose a lower one.")


def _try_port(port: int) -> int:
    both = socket.has_dualstack_ipv6()
    with socket.socket(socket.AF_INET6 if both else socket.AF_INET) as probe:
        if both:
            probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        if sys.platform == "win32":
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
        probe.bind(("", port))
        return int(probe.getsockname()[1])


def is_listening(host: str, port: int) -> bool:
    """Whether something accepts connections there."""
    try:
        with socket.create_connection((host, port), _PROBE_TIMEOUT) as probe:
            # With no listener, TCP can connect a socket to itself.
            return bool(probe.getsockname() != probe.getpeername())
    except OSError:
        return False


def public_url(url: str) -> str:
    """The URL without the parts that may hold a secret."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


def below(base: SplitResult, path: str) -> SplitResult:
    """`base` with a path, which may have a query, added to its own path and query."""
    path, _, query = path.partition("?")
    query = "&".join(filter(None, (base.query, query)))
    return base._replace(path=base.path.rstrip("/") + path, query=query)


def request_target(url: SplitResult) -> str:
    """The path and query, as they stand in a request's first line."""
    return quote(url.path + (url.query and f"?{url.query}"), _URL_PUNCTUATION)
