"""Starts an agent's process and connects to it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from attrs import evolve

from .._base.deadline import Deadline
from .._base.errors import AgentConnectionError
from .._data.options import Options
from .._transports import Transport
from .._transports.addresses import free_port, is_listening
from .profile import Launch, Profile, Site

if TYPE_CHECKING:
    from .._transports.process import Process

_POLL = 0.01  # an agent does not say when its port is open
_NOT_READY = (406, 503)


def environment(launch: Launch, options: Options) -> dict[str, str]:
    merged = {**options.environment, **launch.env}
    return {name: value for name, value in merged.items() if value is not None}


def start_on_stdio(
    profile: Profile, site: Site, is_given_up: Callable[[], bool]
) -> tuple[Process, Transport]:
    from .._transports.stdio import StdioTransport

    options = profile.options
    if options.remote is not None:
        return options.remote.start(profile, site, is_given_up)
    process = start(profile, site)
    return process, StdioTransport(process, max_message_size=options.max_message_size)


def start(profile: Profile, site: Site) -> Process:
    from .._transports.process import Process

    options, scratch = profile.options, None
    launch = profile.launch(site)
    if launch.files:
        import tempfile

        scratch = tempfile.mkdtemp(prefix="iflow_sync-")
        launch = profile.launch(evolve(site, scratch=scratch))
        _write(launch.files, scratch)
        for name, folder in launch.links.items():
            _link(os.path.join(scratch, name), folder)
    options.log.info("Starting %s", launch.command[0])
    return Process(
        launch.command,
        env=environment(launch, options),
        cwd=launch.cwd or options.cwd,
        pipes=site.port is None,
        scratch=scratch,
    )


def _write(files: Mapping[str, str], folder: str) -> None:
    for name, text in files.items():
        path = os.path.join(folder, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)


def _link(path: str, folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    if sys.platform == "win32":  # where a symbolic link takes a privilege
        import _winapi

        _winapi.CreateJunction(folder, path)
    else:
        os.symlink(folder, path)


def dial(url: str, headers: Mapping[str, str], options: Options, deadline: Deadline) -> Transport:
    from .._transports.websocket import WebSocketTransport

    return WebSocketTransport(
        url,
        headers=headers,
        timeout=min(deadline.remaining(), 86400),
        max_message_size=options.max_message_size,
    )


class PortServer:
    """An agent that serves WebSocket, on the first port from `site.port` that it can get."""

    def __init__(self, profile: Profile, site: Site) -> None:
        self._profile, self._site = profile, site
        self._start(site.port or 0)

    def _start(self, first_port: int) -> None:
        self._port = free_port(first_port)
        self.process = start(self._profile, evolve(self._site, port=self._port))

    def connect(self, deadline: Deadline, is_given_up: Callable[[], bool]) -> Transport:
        while not is_given_up():
            transport = self._try_to_connect(deadline)
            if transport is not None:
                return transport
            if self.process.wait(_POLL) and not self._lost_port():
                raise self.process.exit_error()
            if not deadline.remaining():
                raise deadline.error("start")
        raise AgentConnectionError("The client was closed while the agent was starting.")

    def _try_to_connect(self, deadline: Deadline) -> Transport | None:
        if not is_listening("127.0.0.1", self._port):
            return None
        if self._lost_port():  # what listens there is someone else's
            self.process.close(0)
            self._start(self._port + 1)
            return None
        options = self._profile.options
        headers = {**options.headers, "Authorization": f"Bearer {self._site.token}"}
        try:
            return dial(f"ws://127.0.0.1:{self._port}/acp", headers, options, deadline)
        except AgentConnectionError as error:
            if error.code not in _NOT_READY:
                raise
            return None

    def _lost_port(self) -> bool:
        return is_listening("127.0.0.1", self._port) and not _listens(self.process, self._port)


def _listens(process: Process, port: int) -> bool:
    import psutil

    with suppress(psutil.Error):
        root = psutil.Process(process.pid)
        for member in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                if any(socket.laddr[1] == port for socket in member.net_connections("tcp")):
                    return True
    return False
