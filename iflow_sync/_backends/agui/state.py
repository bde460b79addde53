"""The state that client and server share.

The current state is patched in place, so a delta costs its own size and not the state's. Each
change also leaves a `Version`, which holds only the patch until somebody reads it.
"""

from __future__ import annotations

import threading
from typing import Any

from ..._base import json as _json
from ..._base.errors import ProtocolError
from ..._base.json import Json
from . import patches


class Version:
    """The state at one moment, from the JSON of a whole state or of a patch to an earlier one."""

    __slots__ = ("_source",)

    def __init__(self, text: bytes, earlier: Version | None = None) -> None:
        # One attribute, so that another thread sees it either built or not: `(value,)` once built.
        self._source: tuple[Any, ...] = (text, earlier)

    def read(self) -> Any:
        texts, version, source = [], self, self._source
        while len(source) == 2 and source[1] is not None:
            texts.append(source[0])
            version = source[1]
            source = version._source
        if len(source) == 2:
            version._source = source = (_json.loads(source[0]),)
        patch = (operation for text in reversed(texts) for operation in _json.loads(text))
        value = patches.apply_to_copy(source[0], patch, _copy)
        self._source = (value,)
        return value


class State:
    def __init__(self, value: Any, copy_limit: int) -> None:
        self._lock = threading.RLock()
        self._copy_limit = copy_limit
        self.replace(_copy(value))

    def copy(self) -> Any:
        with self._lock:
            return _copy(self._value)

    def begin_run(self) -> Any:
        """A copy to send. The versions so far are left to whoever holds their messages."""
        value = self.copy()
        self.replace(self._value)
        return value

    def replace(self, value: Any) -> Version:
        with self._lock:
            self._version = Version(_json.dumps(value))
            self._value, self._copied = value, 0
            return self._version

    def patch(self, patch: list[Json]) -> Version:
        """Apply all of a patch, or none of it and raise one of `patches.FAILURES`."""
        with self._lock:
            version = Version(_json.dumps(patch), self._version)
            self._value = patches.apply_in_place(self._value, patch, self._limited_copy)
            self._version = version
            return version

    def _limited_copy(self, value: Any) -> Any:
        # Each `copy` operation can double the state.
        text = _json.dumps(value)
        self._copied += len(text)
        if self._copied > self._copy_limit:
            raise ProtocolError(
                f"The server's state deltas copy more than {self._copy_limit} bytes in one run. "
                "If that is expected, raise max_message_size=."
            )
        return _json.loads(text)


def _copy(value: Any) -> Any:
    return _json.loads(_json.dumps(value))
