"""`iflow-sync doctor`: which agents are installed and connect, and what to do about the rest."""

from __future__ import annotations

import argparse
import os
import time
from contextlib import ExitStack, closing
from typing import Any

from attrs import define

from .._agents import DEMO, NAMES, profile_named
from .._base.errors import AgentNotFoundError, IFlowError
from .._client import Client, split
from .._data.serialise import to_dict
from .._dialogue.describe import one_line
from .agent_options import add_agent_options, client_options
from .failures import exit_code, explain
from .screen import Screen

SUMMARY = "Say which agents are installed, and whether each connects. No model is called."

_CONNECT_TIMEOUT = 30
# Any other option is meant for one agent. A key, above all, must not go to each.
_FOR_EVERY_AGENT = {"cwd", "connect_timeout", "log_level"}


@define
class _Check:
    name: str
    options: dict[str, Any]
    error: Exception | None = None
    seconds: float | None = None

    def connect(self, client: Client) -> None:
        began = time.monotonic()
        with closing(client):
            try:
                client.connect()
                self.seconds = round(time.monotonic() - began, 1)
            except (IFlowError, ValueError) as error:
                self.error = error

    @property
    def status(self) -> str:
        if self.error is None:
            return "connects"
        return "not installed" if isinstance(self.error, AgentNotFoundError) else "fails"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    add_agent_options(parser)


def run(arguments: argparse.Namespace, screen: Screen) -> int:
    options = {"connect_timeout": _CONNECT_TIMEOUT, **client_options(arguments)}
    is_survey = options.keys() <= _FOR_EVERY_AGENT
    checks = {name: _Check(name, {**options, "agent": name}) for name in NAMES if is_survey}
    chosen = None
    try:
        name = _name_of_choice(options)
        chosen = checks.setdefault(name, _Check(name, options))
    except AgentNotFoundError:
        if not is_survey:
            raise
    with screen.waiting("Connecting"):
        _connect_all(list(checks.values()))
    if arguments.json:
        agents = list(map(_as_data, checks.values()))
        screen.write_json({"chosen": chosen and chosen.name, "agents": agents})
    else:
        screen.write(_table(list(checks.values())))
        if is_survey:
            screen.write(f"\n{_verdict(chosen, list(checks.values()))}\n")
    error = chosen.error if chosen else AgentNotFoundError()
    return 0 if error is None else exit_code(error)


def _name_of_choice(options: Any) -> str:
    """What `Client(**options)` would talk to."""
    from .._agents.choice import choose
    from .._transports.addresses import public_url

    settings = split(options)[0]
    if settings.protocol != "acp":
        return public_url(settings.url or settings.protocol)
    choice = choose(settings)
    if choice.url is not None:
        return public_url(choice.url)
    if isinstance(settings.agent, tuple):
        return f"{os.path.basename(settings.agent[0])} (command)"
    return next((name for name in NAMES if type(choice.profile) is profile_named(name)), DEMO)


def _connect_all(checks: list[_Check]) -> None:
    from concurrent.futures import ThreadPoolExecutor

    # On Ctrl-C the clients are closed first, which frees the threads.
    with ThreadPoolExecutor(len(checks)) as threads, ExitStack() as stack:
        clients = [Client(**check.options, keep_warm=0) for check in checks]
        for client in clients:
            stack.callback(client.close)
        list(threads.map(_Check.connect, checks, clients))


def _as_data(check: _Check) -> dict[str, Any]:
    error = check.error and to_dict(check.error)
    return {"name": check.name, "status": check.status, "seconds": check.seconds, "error": error}


def _table(checks: list[_Check]) -> str:
    width = max(len(check.name) for check in checks)
    rows = []
    for check in checks:
        detail = one_line(explain(check.error)) if check.error else f"in {check.seconds} s"
        rows.append(f"{check.name:{width}}  {check.status:13}  {detail}\n")
    return "".join(rows)


def _verdict(chosen: _Check | None, checks: list[_Check]) -> str:
    if chosen and not chosen.error:
        return f"Client() and `iflow-sync chat` use {chosen.name}. Its key was not tried."
    if chosen:
        problem = f"Client() and `iflow-sync chat` would use {chosen.name}, which does not connect."
    else:
        problem = "Client() and `iflow-sync chat` find no agent that is ready to use."
    if working := next((check.name for check in checks if not check.error), None):
        return f"{problem} Pass --agent {working}, or set IFLOW_SYNC_AGENT={working}."
    return f"{problem} Follow the advice above, or try `iflow-sync chat --agent demo`."
