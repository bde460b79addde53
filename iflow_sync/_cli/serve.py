"""`iflow-sync serve`: the gateway, on a production server."""

from __future__ import annotations

import argparse
import os
import signal
from contextlib import closing, suppress

from .._transports.addresses import is_loopback
from .agent_options import add_agent_options, client_options
from .screen import Screen

SUMMARY = "Serve an agent over HTTP, with the chat API and AG-UI."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=int, default=8080, help="0 picks a free one (default: 8080)")
    add("--max-conversations", type=int, metavar="N", help="open at once (default: 16)")
    add("--expire-after", type=float, metavar="SECONDS", help="of idleness (default: 1800)")
    add("--max-body-size", type=int, metavar="BYTES", help="of a request (default: 16 MiB)")
    add("--no-ask", action="store_true", help="deny permission requests, rather than ask callers")
    add_agent_options(parser)


def run(arguments: argparse.Namespace, screen: Screen) -> int:
    try:
        from .._backends.chat_events import TOKEN_VARIABLE
        from ..web._gateway import Gateway
        from ..web._server import Server
    except ModuleNotFoundError:
        raise ValueError("serve needs: pip install 'iflow_sync[serve]'") from None
    if not 0 <= arguments.port <= 65535:
        raise ValueError(f"--port is from 0 to 65535, not {arguments.port}.")
    options = client_options(arguments)
    for name in ("max_conversations", "expire_after", "max_body_size"):
        if (value := getattr(arguments, name)) is not None:
            if not value > 0:
                raise ValueError(f"--{name.replace('_', '-')} is more than 0, not {value}.")
            options[name] = value
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Gateway(ask_callers=not arguments.no_ask, **options) as app:
        app.check()
        with closing(Server(app, arguments.host, arguments.port)) as server:
            if not is_loopback(arguments.host):
                screen.complain("Other hosts can connect, unencrypted. Put a TLS proxy in front.")
            given = os.environ.get(TOKEN_VARIABLE)
            print(f"Serving on {server.url}")
            print(f"Token: {f'the one in {TOKEN_VARIABLE}' if given else app.token}", flush=True)
            server.wait()
    return 0
