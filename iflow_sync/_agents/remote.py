"""Agents on another machine or in a container, through the system's `ssh` and `docker`."""

from __future__ import annotations

import os
import posixpath
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from attrs import Attribute, field, frozen

if TYPE_CHECKING:
    from .._base.deadline import Deadline
    from .._data.options import Options
    from .._transports import Transport
    from .._transports.process import Process
    from .profile import Profile, Site

_Path = str | os.PathLike[str]
_Pairs = tuple[tuple[str, str], ...]

# ssh pastes the host and the user into a ProxyCommand, so a shell's characters are refused too.
_NAME = re.compile(r"[\w:\[][\w.:/@%+\[\]-]*")
_FIXED_SSH_OPTIONS = {
    "BatchMode": "yes",
    "StrictHostKeyChecking": "yes",
    "NoHostAuthenticationForLocalhost": "no",
    "ControlMaster": "no",  # a master would end with its agent, under whoever else uses it
    "RemoteCommand": "none",
}
_DEFAULT_SSH_OPTIONS = {
    "ClearAllForwardings": "yes",
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "LogLevel": "INFO",  # any quieter, and ssh does not say that a server hung up
    "ServerAliveInterval": "15",
}
_SSH_ADVICE = {
    "Host key verification failed": "Check the host's key by running ssh once yourself, "
    "or name a file that has it with known_hosts=.",
    "Permission denied": "No password can be typed here. "
    "Load a key into ssh-agent, or pass identity_file=.",
}
# How ssh reports a server that hangs up at once, as sshd does to some logins past MaxStartups.
_HUNG_UP = re.compile(r"_exchange_identification|banner exchange|Connection (closed|reset) by")
# A jump host's failure ends the same way. Whole phrases, since a banner may have any word.
_OTHER_CAUSE = re.compile(
    r"Permission denied|authentication failures|(verification|open|forwarding) failed"
    r"|Connection (refused|timed out)|^(ssh|nc|Ncat|ERROR): |invalid (format|characters)",
    re.MULTILINE,
)


class Remote(Protocol):
    def __hash__(self) -> int: ...
    def working_folder(self, options: Options, deadline: Deadline) -> str: ...
    def start(
        self, profile: Profile, site: Site, is_given_up: Callable[[], bool]
    ) -> tuple[Process, Transport]: ...
    def real_paths(self, agent: Process, paths: list[str]) -> list[str] | None: ...
    def survey(self, options: Options, *questions: str) -> dict[str, str]: ...


class ShellRemote(ABC):
    """A place where a local command can start a POSIX shell."""

    __slots__ = ()
    may_be_crowded: ClassVar[bool] = False

    @property
    @abstractmethod
    def place(self) -> str:
        """Where it is, for a message: "on build-1"."""

    @abstractmethod
    def command(self, script: str, name: str | None = None) -> list[str]:
        """The local command that runs `sh -c script` there, with stdin and stdout attached."""

    def command_beside(self, script: str, name: str) -> list[str]:
        """The same, among the files that the running command of that `name` sees."""
        return self.command(script)

    def advice(self, stderr: str) -> str:
        """What to do about a failure of that command."""
        return ""

    def is_crowded(self, stderr: str) -> bool:
        """Whether that command was turned away, and may get through in a moment."""
        return False

    def working_folder(self, options: Options, deadline: Deadline) -> str:
        if posixpath.isabs(options.cwd):  # which spares a connection
            return posixpath.normpath(options.cwd)
        from .remote_process import resolve_folder

        return resolve_folder(self, options, deadline)

    def start(
        self, profile: Profile, site: Site, is_given_up: Callable[[], bool]
    ) -> tuple[Process, Transport]:
        from .remote_process import start_agent

        return start_agent(self, profile, site, is_given_up)

    def real_paths(self, agent: Process, paths: list[str]) -> list[str] | None:
        """Follow links where a process from `start` runs. `None` if that fails."""
        from .remote_process import AgentCarrier

        assert isinstance(agent, AgentCarrier)
        return agent.real_paths(paths)

    def survey(self, options: Options, *questions: str) -> dict[str, str]:
        """The names and values that `remote_script`'s questions print, before an agent starts."""
        from .remote_process import survey

        return survey(self, options, questions)


def _check_name(remote: object, attribute: Attribute[Any], value: Any) -> None:
    is_left_out = value is None and attribute.default is None
    if not is_left_out and not (isinstance(value, str) and _NAME.fullmatch(value)):
        raise ValueError(
            f"Bad {attribute.name}: expected a name that does not start with '-', "
            "and has no spaces, quotes or other characters of the shell."
        )


def _check_port(remote: object, attribute: Attribute[Any], value: Any) -> None:
    if value is not None and (type(value) is not int or not 0 < value < 65536):
        raise ValueError(f"Bad port: expected a number from 1 to 65535, not {value!r}.")


def _local_path(path: _Path) -> str:
    path = os.path.abspath(os.path.expanduser(path))
    if not os.path.exists(path):
        raise FileNotFoundError(f"{path} does not exist on this machine.")
    return path


def _optional_path(path: _Path | None) -> str | None:
    return None if path is None else _local_path(path)


def _pairs(given: Any, name: str, example: str, *other_values: type) -> list[tuple[Any, Any]]:
    """The items of a mapping whose keys and values are text or paths. `evolve` passes pairs."""
    text = (str, os.PathLike)
    with suppress(TypeError, ValueError):
        pairs = list(dict(given or ()).items())
        fit = (isinstance(k, text) and isinstance(v, (*text, *other_values)) for k, v in pairs)
        if all(fit) and not isinstance(given, list):  # dict() would split ["-v"] in two
            return pairs
    raise TypeError(f"Bad {name}: expected a dict such as {example}.")


def _ssh_options(options: Mapping[str, _Path | int] | _Pairs | None) -> _Pairs:
    given = _pairs(options, "options", "{'ProxyJump': 'bastion', 'Compression': True}", int)
    pairs = tuple(
        (str(name), ("yes" if value else "no") if isinstance(value, bool) else str(value))
        for name, value in given
    )
    for name, _ in pairs:
        if not name.isalnum() or name.lower() in map(str.lower, _FIXED_SSH_OPTIONS):
            raise ValueError(
                f"Bad options: {name!r} cannot be set. Use the names of ssh_config, other than "
                f"{', '.join(_FIXED_SSH_OPTIONS)}."
            )
    return pairs


def _volumes(volumes: Mapping[Any, _Path] | _Pairs | None) -> _Pairs:
    given = _pairs(volumes, "volumes", "{'.': '/src:ro'}")
    # Docker would create a missing folder, and give it to root.
    pairs = tuple((_local_path(here), os.fspath(there)) for here, there in given)
    for here, there in pairs:
        if ":" in os.path.splitdrive(here)[1] or not there.startswith("/"):
            raise ValueError(
                f"Bad volumes: Docker cannot mount {here} at {there!r}. "
                "The first must have no ':', and the second must start with '/'."
            )
    return pairs


def _words(words: Iterable[str]) -> tuple[str, ...]:
    if isinstance(words, (str, bytes, Mapping)) or not isinstance(words, Iterable):
        raise TypeError("Bad run_args: expected a list, such as ['--memory', '2g'].")
    given = tuple(map(str, words))
    if any(word.partition("=")[0] == "--name" for word in given):
        raise ValueError("Bad run_args: the client names each container. Use --label instead.")
    return given


def _flags(values: Mapping[str, object]) -> list[str]:
    given = ((flag, str(value)) for flag, value in values.items() if value is not None)
    return [word for pair in given for word in pair]


@frozen
class SSH(ShellRemote):
    """Starts the agent on `host`, whose key must be known. No password is ever asked for.

    `options` are those of ssh_config, such as `{"ProxyJump": "bastion"}`.
    """

    may_be_crowded: ClassVar[bool] = True

    host: str = field(validator=_check_name)
    user: str | None = field(default=None, kw_only=True, validator=_check_name)
    port: int | None = field(default=None, kw_only=True, validator=_check_port)
    identity_file: str | None = field(default=None, kw_only=True, converter=_optional_path)
    known_hosts: str | None = field(default=None, kw_only=True, converter=_optional_path)
    config_file: str | None = field(default=None, kw_only=True, converter=_optional_path)
    options: _Pairs = field(default=(), kw_only=True, converter=_ssh_options, repr=False)

    @property
    def place(self) -> str:
        return f"on {self.host}"

    def command(self, script: str, name: str | None = None) -> list[str]:
        # Of two values for one option, ssh takes the first.
        settings = [*_FIXED_SSH_OPTIONS.items()]
        if self.identity_file:
            settings += ("IdentityFile", _ssh_path(self.identity_file)), ("IdentitiesOnly", "yes")
        if self.known_hosts:
            settings.append(("UserKnownHostsFile", _ssh_path(self.known_hosts)))
        settings += *self.options, *_DEFAULT_SSH_OPTIONS.items()
        return [
            "ssh",
            "-T",
            *_flags({"-F": self.config_file, "-l": self.user, "-p": self.port}),
            *(f"-o{option}={value}" for option, value in settings),
            "--",
            self.host,
            f"exec sh -c {shlex.quote(script)}",
        ]

    def advice(self, stderr: str) -> str:
        return next((advice for sign, advice in _SSH_ADVICE.items() if sign in stderr), "")

    def is_crowded(self, stderr: str) -> bool:
        return bool(_HUNG_UP.search(stderr)) and not _OTHER_CAUSE.search(stderr)


def _ssh_path(path: str) -> str:
    escaped = path.replace(os.sep, "/").replace("%", "%%").replace('"', '\\"')
    return f'"{escaped}"'


@frozen
class Docker(ShellRemote):
    """Starts the agent in a new container of `image`, which is removed afterwards.

    `volumes` maps local folders to paths in the container, with `:ro` for read-only.
    `run_args` are more arguments for `docker run`.
    """

    image: str = field(validator=_check_name)
    volumes: _Pairs = field(default=(), kw_only=True, converter=_volumes)
    user: str | None = field(default=None, kw_only=True, validator=_check_name)
    network: str | None = field(default=None, kw_only=True, validator=_check_name)
    run_args: tuple[str, ...] = field(default=(), kw_only=True, converter=_words, repr=False)

    @property
    def place(self) -> str:
        return f"in the image {self.image}"

    def command(self, script: str, name: str | None = None) -> list[str]:
        # A log driver would keep a copy of the whole conversation.
        own = ["--rm", "--interactive", "--init", "--log-driver=none", "--entrypoint=sh"]
        return [
            "docker",
            "run",
            *own,
            *_flags({"--name": name, "--user": self.user, "--network": self.network}),
            *(f"--volume={here}:{there}" for here, there in self.volumes),
            *self.run_args,
            self.image,
            "-c",
            script,
        ]

    def command_beside(self, script: str, name: str) -> list[str]:
        return ["docker", "exec", "--interactive", name, "sh", "-c", script]
