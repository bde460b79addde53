"""Agents on another machine."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from .._deadline import Deadline
    from .._transports import Transport
    from .._transports.process import Process
    from .profile import Profile, Site


class Remote(Protocol):
    def __hash__(self) -> int: ...
    def working_folder(self, cwd: str, deadline: Deadline) -> str: ...
    def start(self, profile: Profile, site: Site) -> tuple[Process, Transport]: ...
