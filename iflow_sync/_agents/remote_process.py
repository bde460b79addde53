"""The local `ssh` or `docker` process that carries a remote agent."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from attrs import evolve

from .._deadline import Deadline
from .._errors import AgentConnectionError, AgentNotFoundError, IFlowError
from .._options import MEBIBYTE
from .._transports import Transport
from .._transports.process import Process
from .._transports.stdio import StdioTransport
from .._transports.threads import Latch
from .profile import Profile, Site
from .remote_script import FOLDER_IS, LOADER, NO_FOLDER, NO_PROGRAM, agent_script, folder_script

if TYPE_CHECKING:
    from .remote import ShellRemote

_TIME_TO_CLEAN_UP = 4.0


class _Carrier(Process):
    def __init__(self, remote: ShellRemote) -> None:
        # A jump host's ssh does not inherit BatchMode. With no terminal, it would open a dialog.
        env = {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}
        super().__init__(remote.command(LOADER), env=env, cwd=os.getcwd())

    def close(self, grace: float = _TIME_TO_CLEAN_UP) -> None:
        """The end of stdin ends the remote tree, and this process exits once that is done."""
        if self.stdin and self.alive and not sys.is_finalizing():
            self.stdin.close()
            self.wait(grace)
        super().close(min(grace, 1))


class _Shell(StdioTransport):
    """A script running on the remote side."""

    def __init__(
        self, remote: ShellRemote, script: bytes, cwd: str, missing: str, max_message_size: int
    ) -> None:
        self._remote, self._cwd, self._missing = remote, cwd, missing
        self.carrier = _Carrier(remote)
        super().__init__(self.carrier, max_message_size=max_message_size)
        self.send(script)

    def _loss(self) -> IFlowError:
        loss, place = super()._loss(), self._remote.place
        stderr, status = loss.stderr or "", loss.exit_status
        if NO_PROGRAM in stderr:
            return AgentNotFoundError(self._missing, exit_status=status, stderr=stderr)
        if NO_FOLDER in stderr:
            message = f"The folder {self._cwd} cannot be entered {place}. cwd= is a path there."
        else:
            advice = self._remote.advice(stderr)
            message = " ".join(filter(None, (f"No connection to the agent {place}.", advice)))
            message += f" {loss}"
        return AgentConnectionError(message, exit_status=status, stderr=stderr)


def start_agent(remote: ShellRemote, profile: Profile, site: Site) -> tuple[Process, Transport]:
    options, unique = profile.options, os.urandom(12).hex()
    scratch = f"/tmp/iflow_sync-{unique}"
    launch = profile.launch(evolve(site, scratch=scratch))
    launch = evolve(launch, env={**options.environment, **launch.env})
    mark = f"IFLOW_SYNC_REMOTE_{unique}"
    script = agent_script(launch, options.cwd, scratch, mark, inherit_env=options.inherit_env)
    missing = (
        f"{launch.command[0]} is not on PATH {remote.place}. If it is installed there, "
        f"set PATH in env=, since no login profile is read. {profile.install}"
    ).strip()
    options.log.info("Starting %s %s", launch.command[0], remote.place)
    shell = _Shell(remote, script, options.cwd, missing, options.max_message_size)
    return shell.carrier, shell


def resolve_folder(remote: ShellRemote, cwd: str, deadline: Deadline) -> str:
    """Ask the remote side for the absolute path of a folder."""
    found: list[str] = []
    causes: list[IFlowError] = []
    ended = Latch()

    def on_line(line: bytes) -> None:
        text = line.decode(errors="replace")
        if text.startswith(FOLDER_IS):  # a login script may print other lines
            found.append(text.removeprefix(FOLDER_IS))

    def on_end(cause: IFlowError) -> None:
        causes.append(cause)
        ended.set()

    shell = _Shell(remote, folder_script(cwd), cwd, "", MEBIBYTE)
    try:
        shell.start(on_line, on_end)
        deadline.wait(ended.wait, "connect")
    finally:
        shell.carrier.close(0)
        shell.close()
    if not found:
        raise causes[0]
    return found[-1]
