"""A connected agent: its process, if we started one, and the sessions that share it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Protocol

from attrs import evolve

from ... import __version__
from ..._agents import launcher
from ..._agents.choice import Choice
from ..._agents.profile import Profile, Site
from ..._base.deadline import Deadline
from ..._base.errors import AgentConnectionError, IFlowError
from ..._base.json import Json
from ..._base.secrets import Secrets
from ..._base.threads import spawn
from ..._transports import Transport
from ..._turns.turn import Turn
from .rpc import METHOD_NOT_FOUND, Connection, Response, Tap

if TYPE_CHECKING:
    from ..._transports.process import Process


class Tenant(Protocol):
    """A session, as its agent sees it."""

    on_update: Callable[[Json, int], None]

    @property
    def profile(self) -> Profile: ...
    @property
    def turn(self) -> Turn | None: ...
    def on_request(self, frame: Json) -> bool: ...
    def on_end(self, cause: IFlowError) -> None: ...


class Agent:
    def __init__(self, choice: Choice) -> None:
        self.sessions: dict[str, Tenant] = {}
        self.held: set[str] = set()
        """The sessions that it has in memory, where they may grow stale."""
        self.process: Process | None = None
        self.connection: Connection | None = None
        self.hello = Response()
        """The response to `initialize`."""
        self.phase = "start" if choice.url is None else "connect"
        self.is_authenticated = False
        self.is_closed = False
        self._choice = choice
        self._options = choice.profile.options  # which also keeps its keys masked
        self._server: launcher.PortServer | None = None
        self._starter = threading.Lock()
        self._cleanup = ExitStack()

    @property
    def is_alive(self) -> bool:
        ended = self.connection is not None and self.connection.cause is not None
        return not (self.is_closed or ended) and (self.process is None or self.process.alive)

    def has_strays(self, *, is_idle: bool) -> bool:
        from ..._transports.strays import has_strays

        if self.process is None or self._options.remote is not None:
            return True  # they cannot be seen from here
        return has_strays(self.process, is_idle=is_idle)

    def start(self, deadline: Deadline, tap: Tap | None = None) -> None:
        """Start or dial it and send `initialize`, unless another caller has. See `hello`.

        This happens on a thread of its own, where no Ctrl-C can strand a half-started process.
        """
        if self._starter.acquire(blocking=False):
            spawn("starter", lambda: self._start(deadline, tap))

    def _start(self, deadline: Deadline, tap: Tap | None) -> None:
        try:
            self.connection = Connection(self._reach(deadline), self, self._options.log)
            self.connection.tap = tap
            self.connection.start()
            self.phase = "initialize"
            self.initialize(self.hello, self._choice.profile)
            if self.is_closed:
                raise AgentConnectionError("The client was closed while it was connecting.")
        except Exception as error:
            self.close()
            self.hello(error)

    def initialize(self, response: Response, profile: Profile) -> None:
        assert self.connection is not None
        uses_files = self._options.file_access and profile.uses_client_files
        files = {"readTextFile": uses_files, "writeTextFile": uses_files}
        params = {
            "protocolVersion": 1,
            "clientCapabilities": {"fs": files, "terminal": False, **profile.client_capabilities()},
            "clientInfo": {"name": "iflow_sync", "version": __version__},
        }
        self.connection.request("initialize", params, response)

    def _reach(self, deadline: Deadline) -> Transport:
        choice, options = self._choice, self._options
        if choice.url is not None:
            return launcher.dial(choice.url, options.headers, options, deadline)
        site = Site(port=choice.port, token=os.urandom(24).hex())
        if endpoint := choice.profile.endpoint():
            from ..._agents.relay import Relay

            relay = Relay(endpoint, self._turn_of)
            self._cleanup.callback(relay.close)
            site = evolve(site, relay_url=relay.url, relay_token=relay.token)
        self._secrets = Secrets(
            site.token, site.relay_token, endpoint.api_key if endpoint else None
        )
        if choice.port is None:
            self.process, transport = launcher.start_on_stdio(
                choice.profile, site, lambda: self.is_closed
            )
            return transport
        self._server = launcher.PortServer(choice.profile, site)
        transport = self._server.connect(deadline, lambda: self.is_closed)
        self.process = self._server.process
        self.process.on_exit(transport.close)
        return transport

    def close(self, grace: float | None = None) -> None:
        """End it. `grace` shortens the time that its process gets to leave by itself."""
        self.is_closed = True
        process = self._server.process if self._server else self.process
        if process and grace is not None:
            process.close(grace)
        if self.connection:
            self.connection.close()
        if process:
            process.close()
        self._cleanup.close()

    def _turn_of(self, session_id: str | None) -> Turn | None:
        session = self._session(session_id)
        return session.turn if session else None

    def _session(self, session_id: object) -> Tenant | None:
        if isinstance(session_id, str) and session_id in self.sessions:
            return self.sessions[session_id]
        # A frame without a real id can be placed only when it can mean no other session.
        sessions = list(self.sessions.values())
        if len(sessions) == 1 and session_id in sessions[0].profile.stand_in_session_ids:
            return sessions[0]
        return None

    def on_update(self, params: Json, size: int) -> None:
        try:
            session = self.sessions.get(params["sessionId"]) or self._session(params["sessionId"])
            update = params["update"]
        except (KeyError, TypeError):
            self._options.log.info("Skipped an update that has no session or no body")
            return
        if session is not None:
            session.on_update(update, size)

    def on_request(self, frame: Json) -> None:
        assert self.connection is not None
        params = frame.get("params")
        if frame["method"] == "$/cancel_request":
            sessions = list(self.sessions.values())
        else:
            session = self._session(params.get("sessionId")) if isinstance(params, dict) else None
            sessions = [session] if session else []
        if any(session.on_request(frame) for session in sessions) or "id" not in frame:
            return
        if frame["method"] == "session/request_permission":
            self.connection.respond(frame["id"], {"outcome": {"outcome": "cancelled"}})
        else:
            self.connection.refuse(frame["id"], METHOD_NOT_FOUND, "Method not found")

    def on_end(self, cause: IFlowError) -> IFlowError:
        if self._server and not self.is_closed:
            if self._server.process.wait(0.5):  # a socket closes just before the status is known
                cause = self._server.process.exit_error()
            self._server.process.close(0)
        for session in list(self.sessions.values()):
            session.on_end(cause)
        self._cleanup.close()
        return cause
