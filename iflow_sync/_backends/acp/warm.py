"""Keeps started agents for later conversations with the same launch settings.

A conversation holds a lease on its agent. An agent with no lease waits `keep_warm` for the next.
One that is *retired* takes no new lease, and ends with its last.
"""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Hashable

from attrs import Factory, define

from ..._agents.choice import Choice
from ..._agents.launcher import environment
from ..._agents.profile import Site
from ..._base import fork as _fork
from ..._base.deadline import later
from .agent import Agent

_MOST_MEMORY = 1536 << 20
_MOST_CONVERSATIONS = 500  # bounds an agent whose memory cannot be seen, such as a remote one
_MOST_IDLE = 8  # with other settings than the latest, so that many tenants cannot fill the memory
_WEIGHING_INTERVAL = 5.0  # walking a process tree takes milliseconds
_EXIT_GRACE = 0.05


@define(eq=False)
class _Entry:
    agent: Agent
    key: Hashable | None
    capacity: int
    pool: str | None
    leases: set[object] = Factory(set)
    served: int = 0
    is_retired: bool = False
    weighed: float = Factory(time.monotonic)
    expiry: threading.Timer | None = None


class WarmAgents:
    def __init__(self) -> None:
        self.after_fork()
        _fork.watch(self)
        atexit.register(self.close_all)

    def after_fork(self) -> None:
        self._lock = threading.RLock()  # a finalizer may release a lease at any moment
        self._entries: dict[Agent, _Entry] = {}
        self._leased: dict[object, _Entry] = {}

    def lease(self, choice: Choice, lease: object) -> tuple[Agent, bool]:
        """An agent that has room, or a new one that is yet to be started; and which of the two."""
        profile = choice.profile
        key, resumed = _key(choice), profile.options.session_id
        with self._lock:
            usable = (
                entry
                for entry in list(self._entries.values())
                if key is not None
                and entry.key == key
                and not entry.is_retired
                and len(entry.leases) < entry.capacity
                and resumed not in entry.agent.held
                and entry.agent.is_alive
            )
            found = next(usable, None)
            entry = found or _Entry(Agent(choice), key, profile.capacity(), profile.options.pool)
            self._entries[entry.agent] = self._leased[lease] = entry
            entry.leases.add(lease)
            entry.served += 1
            if entry.expiry:
                entry.expiry.cancel()
                entry.expiry = None
            if resumed is not None:
                entry.agent.held.add(resumed)
            return entry.agent, found is not None

    def set_capacity(self, agent: Agent, capacity: int) -> None:
        """For an agent whose profile became known only on the wire."""
        if entry := self._entries.get(agent):
            entry.capacity = capacity

    def retire(self, agent: Agent) -> bool:
        """Let it take no new lease. True if it has at most one."""
        with self._lock:
            if entry := self._entries.get(agent):
                entry.is_retired = True
            return entry is None or len(entry.leases) <= 1

    def has_strays(self, agent: Agent) -> bool:
        """Whether a shell command may have left a program running, which only ending it stops."""
        entry = self._entries.get(agent)
        if entry is None or entry.key is None:
            return False  # it is not kept anyway
        return agent.has_strays(is_idle=len(entry.leases) <= 1)

    def release(self, lease: object, keep_warm: float, *, retire: bool) -> None:
        """Give a lease back. This can be repeated, as after a Ctrl-C."""
        if (entry := self._leased.get(lease)) is None:
            return
        retire = retire or entry.key is None or not entry.capacity or _is_worn(entry)
        with self._lock:
            entry.leases.discard(lease)
            entry.is_retired |= retire or not entry.agent.is_alive
            if entry.leases:
                ending = []
            elif entry.is_retired or not keep_warm:
                ending = [entry]
            else:
                ending = self._park(entry, keep_warm)
            for entry_to_end in ending:
                entry_to_end.is_retired = True
        for entry_to_end in ending:
            self._end(entry_to_end)
        self._leased.pop(lease, None)

    def _park(self, entry: _Entry, keep_warm: float) -> list[_Entry]:
        """Let an agent wait for its next lease, and return those that must make room for it."""
        entry.expiry = entry.expiry or later(keep_warm, lambda: self._expire(entry))
        self._entries[entry.agent] = self._entries.pop(entry.agent, entry)  # longest idle first
        others = (e for e in list(self._entries.values()) if e.key != entry.key)
        return [other for other in others if not other.leases][:-_MOST_IDLE]

    def close_idle(self, pool: str | None = None) -> None:
        """End the agents that no conversation is using: all of them, or one pool's."""
        for entry in list(self._entries.values()):
            if pool in (None, entry.pool):
                self._expire(entry)

    def close_all(self) -> None:
        for entry in list(self._entries.values()):
            self._end(entry, _EXIT_GRACE)

    def _expire(self, entry: _Entry) -> None:
        with self._lock:
            if entry.leases:
                return
            entry.is_retired = True
        self._end(entry)

    def _end(self, entry: _Entry, grace: float | None = None) -> None:
        if entry.expiry:
            entry.expiry.cancel()
        entry.agent.close(grace)
        self._entries.pop(entry.agent, None)


def _key(choice: Choice) -> Hashable | None:
    """All that a process is started with, or `None` if it must not be shared."""
    profile = choice.profile
    options = profile.options
    is_private = "on_frame" in options.callbacks or not options.keep_warm
    if choice.url is not None or choice.port is not None or is_private:
        return None
    launch = profile.launch(Site())
    return (
        tuple(launch.command),
        frozenset(environment(launch, options).items()),
        frozenset(launch.files.items()),
        frozenset(launch.links.items()),
        launch.cwd or options.cwd,
        profile.endpoint(),
        options.remote,
        options.auth_method_id,
        options.file_access,
        options.max_message_size,
        options.log_level,
        options.pool,
    )


def _is_worn(entry: _Entry) -> bool:
    if entry.served >= _MOST_CONVERSATIONS:
        return True
    process, now = entry.agent.process, time.monotonic()
    if process is None or now - entry.weighed < _WEIGHING_INTERVAL:
        return False
    entry.weighed = now
    return process.memory() > _MOST_MEMORY


warm_agents = WarmAgents()
