"""What a job's failure means: stop the batch, try again after a pause, or go on."""

from __future__ import annotations

import random
import re
import time
from collections.abc import Callable

from .._base.deadline import SLICE
from .._base.errors import (
    AgentConnectionError,
    AgentError,
    AgentNotFoundError,
    AgentTimeoutError,
    AuthError,
    IFlowError,
    RateLimitError,
    UnsupportedOptionError,
)
from .._base.secrets import secret_values
from .._base.threads import Latch
from .task import Outcome, Task

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_OTHER_END = frozenset(
    ("agent", "url", "protocol", "remote", "api_key", "base_url", "auth_method_id", "headers")
)
# Agents pass a provider's failure on as text, under one code for everything.
_OUTAGE = re.compile(
    r"(?i)\b(408|50[0234]|529)\b|overloaded|unavailable|bad gateway|server[_ ]error|temporar"
    r"|try again|timed? ?out|connection (error|reset|refused|closed)|econn|fetch failed|繁忙|稍后"
)


def may_pass(error: IFlowError) -> bool:
    if isinstance(error, AgentError):
        if isinstance(error.code, int) and 400 <= error.code < 600:
            return error.code == 408 or error.code >= 500
        return error.retry_after is not None or bool(_OUTAGE.search(str(error)))
    return isinstance(error, (RateLimitError, AgentConnectionError, AgentTimeoutError))


def may_be_about_the_prompt(outcome: Outcome) -> bool:
    """Providers answer 403 to a prompt that they moderate, and some to a bad key."""
    error = outcome.reply.error
    is_forbidden = isinstance(error, AuthError) and re.search(r"\b403\b", f"{error.code} {error}")
    return outcome.was_sent and bool(is_forbidden)


def is_shared(task: Task, outcome: Outcome, any_connects: Callable[[], bool]) -> bool:
    """Whether the other jobs would fail as this one did. `any_connects` may wait for them."""
    error, own = outcome.reply.error, task.own_options
    if error is None or own & _OTHER_END or isinstance(error, RateLimitError):
        return False
    if isinstance(error, AuthError):
        return not ("env" in own and secret_values(task.options["env"] or {}))
    if isinstance(error, AgentNotFoundError):
        return True
    if isinstance(error, UnsupportedOptionError):
        if outcome.has_connected and task.prompt.attachments:
            return False
        named = set(re.findall(r"(\w+)=", str(error)))
        return not own or bool(named & task.options.keys() - own)
    # An agent that no job has reached is as good as none.
    return (not own or isinstance(error, AgentConnectionError)) and not any_connects()


class Backoff:
    """A pause in which none of a pool's jobs starts."""

    def __init__(self) -> None:
        self._until = 0.0

    def extend(self, failures: int, retry_after: float | None) -> float:
        """Pause after a job's `failures`th failure, and return for how many seconds."""
        longest = min(_LONGEST_PAUSE, _FIRST_PAUSE * 2.0 ** min(failures - 1, 16))
        seconds = max(retry_after or 0, random.uniform(longest / 2, longest))
        self._until = max(self._until, time.monotonic() + seconds)
        return seconds

    def remaining(self) -> float:
        return max(0.0, self._until - time.monotonic())

    def wait(self, stopped: Latch) -> None:
        while (seconds := self.remaining()) and not stopped.wait(min(seconds, SLICE)):
            pass
