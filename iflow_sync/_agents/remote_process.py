"""The local `ssh` or `docker` processes that carry a remote agent, and questions about it."""

from __future__ import annotations

import os
import random
import sys
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import TYPE_CHECKING, TypeVar

from attrs import evolve

from .._base.deadline import SLICE, Deadline
from .._base.environment import variables
from .._base.errors import AgentConnectionError, AgentNotFoundError, AgentTimeoutError, IFlowError
from .._base.threads import Latch, spawn
from .._data.options import MEBIBYTE, Options
from .._transports import Transport
from .._transports.process import Process
from .._transports.stdio import StdioTransport
from . import remote_script
from .profile import Profile, Site
from .remote_script import ANSWER_IS, ANSWERER, LOADER, NO_FOLDER, NO_PROGRAM

if TYPE_CHECKING:
    from .remote import ShellRemote

_TIME_TO_CLEAN_UP = 4.0
_TIME_TO_FOLLOW_LINKS = 5.0
_LONGEST_PATH = 4096
_TIME_TO_BE_TURNED_AWAY = 5.0  # a server does that at once, before any handshake
_PAUSES = (0.2, 0.4, 0.8, *[1.6] * 9)


class _Carrier(Process):
    def __init__(self, command: list[str]) -> None:
        # A jump host's ssh does not inherit BatchMode. With no terminal, it would open a dialog.
        env = variables() | {"SSH_ASKPASS_REQUIRE": "never"}
        super().__init__(command, env=env, cwd=os.getcwd())
        self.heard = Latch()
        """Set at the remote side's first byte, which carries nothing, or at the end."""
        self._has_spoken = False
        self._threads.append(spawn("greeting", self._hear))

    def _hear(self) -> None:
        try:
            self._has_spoken = bool(self.stdout and self.stdout.read(1))
        finally:
            self.heard.set()

    def refusal(self, deadline: Deadline, is_given_up: Callable[[], bool]) -> str:
        """Its stderr, if it soon ends with no word from the remote side."""
        brief = Deadline(min(_TIME_TO_BE_TURNED_AWAY, deadline.remaining()), "")
        is_heard = _wait(self.heard, brief, is_given_up)
        has_ended = is_heard and not self._has_spoken and self.wait(_TIME_TO_CLEAN_UP)
        return (self.exit_error().stderr or "") if has_ended else ""

    def close(self, grace: float = _TIME_TO_CLEAN_UP) -> None:
        """The end of stdin ends the remote tree, and this process exits once that is done."""
        if self.stdin and self.alive and not sys.is_finalizing():
            self.stdin.close()
            self.wait(grace)
        super().close(min(grace, 1))


_C = TypeVar("_C", bound=_Carrier)


def _wait(event: Latch, limit: Deadline, is_given_up: Callable[[], bool]) -> bool:
    while not event.wait(min(SLICE, limit.remaining())) and limit.remaining():
        if is_given_up():
            raise AgentConnectionError("The client was closed while it was connecting.")
    return event.is_set


def _dial(
    remote: ShellRemote,
    start: Callable[[], _C],
    deadline: Deadline,
    is_given_up: Callable[[], bool],
) -> _C:
    """Start a carrier, and again while a crowded server turns it away. Nothing is sent yet."""
    for longest in _PAUSES if remote.may_be_crowded else ():
        carrier, pause = start(), random.uniform(longest / 2, longest)
        try:
            refusal = carrier.refusal(deadline, is_given_up)
            if not remote.is_crowded(refusal) or deadline.remaining() < 2 * pause:
                return carrier
        except BaseException:
            carrier.close(0)
            raise
        carrier.close(0)
        _wait(Latch(), Deadline(pause, ""), is_given_up)
    return start()


class AgentCarrier(_Carrier):
    """Carries an agent. A second shell beside it, opened at the first need, follows links."""

    def __init__(self, remote: ShellRemote, name: str, scratch: str, options: Options) -> None:
        self._remote, self._scratch, self._options = remote, scratch, options
        self._command_beside = remote.command_beside(LOADER, name)
        self._beside: _Answerer | None = None
        super().__init__(remote.command(LOADER, name))

    def real_paths(self, paths: list[str]) -> list[str] | None:
        """Called only by the thread that reads the agent, so the agent's channel cannot answer."""
        if not all(path.startswith("/") and len(path) <= _LONGEST_PATH for path in paths):
            return None
        try:
            if self._beside is None or self._beside.cause:
                deadline = _time_to_connect(self._options)
                self._beside = _Answerer(
                    self._remote, self._command_beside, MEBIBYTE, deadline, lambda: not self.alive
                )
            if not self.alive:  # `close` may have missed it
                self._beside.close()
            question = remote_script.real_paths_question(paths, self._scratch)
            return self._beside.answer(question, Deadline(_TIME_TO_FOLLOW_LINKS, ""))
        except (IFlowError, ValueError) as error:
            why = "It did not answer in time." if isinstance(error, AgentTimeoutError) else error
            self._options.log.warning("Links cannot be followed %s. %s", self._remote.place, why)
            return None

    def close(self, grace: float = _TIME_TO_CLEAN_UP) -> None:
        try:
            super().close(grace)
        finally:
            if self._beside:
                self._beside.close()


class _Shell(StdioTransport):
    """A script running on the remote side."""

    def __init__(
        self, remote: ShellRemote, carrier: _Carrier, limit: int, cwd: str = "", missing: str = ""
    ) -> None:
        self._remote, self._cwd, self._missing = remote, cwd, missing
        self._heard = carrier.heard
        super().__init__(carrier, max_message_size=limit)

    def _read(self) -> bytes:
        self._heard.wait(None)
        return super()._read()

    def _loss(self) -> IFlowError:
        loss, place = super()._loss(), self._remote.place
        stderr, status = loss.stderr or "", loss.exit_status
        if NO_PROGRAM in stderr:
            return AgentNotFoundError(self._missing, exit_status=status, stderr=stderr)
        if NO_FOLDER in stderr:
            message = _no_folder(self._remote, self._cwd)
        else:
            advice = self._remote.advice(stderr)
            message = " ".join(filter(None, (f"No connection to the agent {place}.", advice)))
            message += f" {loss}"
        return AgentConnectionError(message, exit_status=status, stderr=stderr)


class _Answerer:
    """A remote shell that answers one question at a time."""

    def __init__(
        self,
        remote: ShellRemote,
        command: list[str],
        limit: int,
        deadline: Deadline,
        is_given_up: Callable[[], bool],
    ) -> None:
        self.cause: IFlowError | None = None
        self._is_given_up = is_given_up
        self._answer = b""
        self._answered = Latch()
        self._answered.set()
        self._carrier = _dial(remote, lambda: _Carrier(command), deadline, is_given_up)
        self._shell = _Shell(remote, self._carrier, limit)
        self._shell.send(ANSWERER)
        self._shell.start(self._on_line, self._on_end)

    def answer(self, question: str, deadline: Deadline) -> list[str] | None:
        """The fields that a question prints, or `None` if it fails."""
        line = remote_script.ask(question)
        if not self._answered.is_set:  # a late answer would be taken for this one's
            raise deadline.error("connect")
        self._answered = Latch()
        if not self.cause:
            self._shell.send(line)
            if not _wait(self._answered, deadline, self._is_given_up):
                raise deadline.error("connect")
        if self.cause:
            raise self.cause
        *fields, end = self._answer.decode(errors="surrogateescape").split("\0")
        return fields if end == "." else None

    def close(self) -> None:
        self._carrier.close(0)
        self._shell.close()

    def _on_line(self, line: bytes) -> None:
        text = line.decode(errors="replace")
        if text.startswith(ANSWER_IS):  # a login script may print other lines
            self._answer = bytes.fromhex(text.removeprefix(ANSWER_IS))
            self._answered.set()

    def _on_end(self, cause: IFlowError) -> None:
        self.cause = cause
        self._answered.set()


def start_agent(
    remote: ShellRemote, profile: Profile, site: Site, is_given_up: Callable[[], bool]
) -> tuple[Process, Transport]:
    options, unique = profile.options, os.urandom(12).hex()
    name, mark = f"iflow_sync-{unique}", f"IFLOW_SYNC_REMOTE_{unique}"
    scratch = f"/tmp/{name}"
    launch = profile.launch(evolve(site, scratch=scratch))
    launch = evolve(launch, env={**options.environment, **launch.env})
    script = remote_script.agent_script(
        launch, options.cwd, scratch, mark, inherit_env=options.inherit_env
    )
    missing = (
        f"{launch.command[0]} is not on PATH {remote.place}. If it is installed there, "
        f"set PATH in env=, since no login profile is read. {profile.install}"
    ).strip()
    options.log.info("Starting %s %s", launch.command[0], remote.place)
    carrier = _dial(
        remote,
        lambda: AgentCarrier(remote, name, scratch, options),
        _time_to_connect(options),
        is_given_up,
    )
    shell = _Shell(remote, carrier, options.max_message_size, options.cwd, missing)
    shell.send(script)
    return carrier, shell


def resolve_folder(remote: ShellRemote, options: Options, deadline: Deadline) -> str:
    """Ask the remote side for the absolute path of a folder."""
    with _asking(remote, options, deadline) as shell:
        if found := shell.answer(remote_script.folder_question(options.cwd), deadline):
            return found[0]
    raise AgentConnectionError(_no_folder(remote, options.cwd))


def survey(remote: ShellRemote, options: Options, questions: Iterable[str]) -> dict[str, str]:
    steps = remote_script.environment_steps(options.environment, inherit_env=options.inherit_env)
    deadline = _time_to_connect(options)
    with _asking(remote, options, deadline) as shell:
        fields = shell.answer("; ".join((*steps, *questions)), deadline)
    if fields is None:
        raise AgentConnectionError(
            f"The agent's settings cannot be checked {remote.place}. Are od and tr on PATH there?"
        )
    return dict(zip(fields[::2], fields[1::2], strict=True))


def _asking(remote: ShellRemote, options: Options, deadline: Deadline) -> closing[_Answerer]:
    command, limit = remote.command(LOADER), options.max_message_size
    return closing(_Answerer(remote, command, limit, deadline, options.is_given_up))


def _time_to_connect(options: Options) -> Deadline:
    return Deadline(options.connect_timeout, "connect_timeout")


def _no_folder(remote: ShellRemote, cwd: str) -> str:
    return f"The folder {cwd} cannot be entered {remote.place}. cwd= is a path there."
