"""Decides which agent a set of options means."""

from __future__ import annotations

import os
import shlex
from urllib.parse import urlsplit

from attrs import frozen

from .._base.errors import AgentNotFoundError, UnsupportedOptionError
from .._data.options import Options
from .._transports.addresses import is_listening, is_loopback, public_url
from .._transports.programs import find_program
from . import DEMO, NAMES, profile_named, real_profiles
from .profile import Profile

DEFAULT_URL = "ws://localhost:8090/acp"


@frozen
class Choice:
    """A running agent at `url`, or one to start: on stdio, or on the first free `port`."""

    profile: Profile
    url: str | None = None
    port: int | None = None


def choose(options: Options) -> Choice:
    agent, url, port = options.agent, options.url, options.process_start_port
    if agent is None and url is None and port is None and options.remote is None:
        url = os.environ.get("IFLOW_SYNC_URL") or None
    if url is None and options.auto_start_process is False:
        url = DEFAULT_URL
    if url is not None:
        port = _port_to_start_on(url, options)
        if port is None:
            return Choice(Profile(options, launched=False), url=url)
    elif options.headers:
        raise UnsupportedOptionError("headers= goes with url=.")
    profile = _profile(options, needs_port=port is not None)
    if port is not None and (options.remote or not profile.serves_websocket):
        raise profile.refuse("being started on a port here. Leave it to talk over stdio.")
    return Choice(profile, port=port)


def _port_to_start_on(url: str, options: Options) -> int | None:
    parts = urlsplit(url)
    if parts.scheme not in ("ws", "wss") or not parts.hostname:
        raise ValueError(
            f"An ACP url starts with ws:// or wss://, unlike {public_url(url)!r}. "
            "For an HTTP agent, add protocol= with recursive, agui or chat."
        )
    if not options.auto_start_process:
        for name in ("agent", "process_start_port", "remote"):
            if getattr(options, name) is not None:
                raise UnsupportedOptionError(
                    f"{name}= is for starting an agent, but {public_url(url)} is to be used as it "
                    "is. Leave one out, or pass auto_start_process=True."
                )
        return None
    port = parts.port or 80
    can_start = parts.scheme == "ws" and is_loopback(parts.hostname)
    return port if can_start and not is_listening(parts.hostname, port) else None


def _profile(options: Options, needs_port: bool) -> Profile:
    agent = options.agent
    if agent is None and (chosen := os.environ.get("IFLOW_SYNC_AGENT", "").strip()):
        agent = name_or_command(chosen)
    if options.api_key and not (options.agent or options.url or options.base_url):
        if agent not in (None, NAMES[0], DEMO):
            raise UnsupportedOptionError(
                f"api_key= by itself is a key for {NAMES[0]}, but IFLOW_SYNC_AGENT chooses another "
                "agent. Say whose key it is with agent= or base_url=."
            )
        agent = agent or NAMES[0]
    if isinstance(agent, tuple):
        options.agent = agent
        return Profile(options, launched=True)
    if agent is not None:
        profile = profile_named(agent)(options, launched=True)
        if profile.program and options.remote is None and not is_installed(profile):
            raise AgentNotFoundError(f"{profile.program} is not on PATH. {profile.install}")
        return profile
    if options.remote is not None:
        raise UnsupportedOptionError("remote= needs agent=, to say which agent to start there.")
    return _detect(options, needs_port)


def name_or_command(text: str) -> str | tuple[str, ...]:
    """An agent as it is written in a variable or a flag."""
    words = shlex.split(text, posix=os.name != "nt")
    return text if len(words) == 1 and os.sep not in text else tuple(words)


def _detect(options: Options, needs_port: bool) -> Profile:
    candidates = []
    for cls in real_profiles():
        if cls.serves_websocket or not needs_port:
            profile = cls(options, launched=True)
            if is_installed(profile) and profile.is_configured():
                return profile
            candidates.append(profile)
    advice = "".join(f"\n  {profile.name}: {profile.install}" for profile in candidates)
    raise AgentNotFoundError(
        f"No agent that is ready to use was found on PATH.{advice}\n"
        "To try the library without one, pass agent='demo'."
    )


def is_installed(profile: Profile) -> bool:
    return find_program(profile.program, profile.options.environment) is not None
