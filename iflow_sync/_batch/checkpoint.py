"""Records each job as it finishes, and finds its reply again in a later run."""

from __future__ import annotations

import os
import sqlite3
from typing import Any, NamedTuple

from .._base.json import dumps, loads
from .._base.log import log
from .._base.secrets import secret_values
from .._data.options import Options
from .._data.reply import Reply
from .._data.serialise import reply_from_dict, to_dict
from .._turns.output import Output
from .journal import Journal

_SHORTEST_KEY = 12  # shorter ones are stand-ins such as "ollama", and may be words of an answer
_INDEX = """
    CREATE TABLE finished (id, repeat, offset, PRIMARY KEY (id, repeat)) WITHOUT ROWID;
    CREATE TABLE places (job PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE seen (id PRIMARY KEY, times) WITHOUT ROWID;
"""


class Entry(NamedTuple):
    job: int
    id: str
    repeat: int
    """How many equal jobs came before."""


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._journal = Journal(os.path.abspath(os.path.expanduser(path)))
        self._inherited_keys = secret_values(os.environ)
        self._has_warned = False
        self._is_new = True
        # A database with no name spills to a temporary file, so memory does not grow with the run.
        self._index = sqlite3.connect("", check_same_thread=False)
        try:
            self._index.executescript(_INDEX)
            self._read()
        except BaseException:
            self.close()
            raise

    @property
    def folder(self) -> str:
        return os.path.dirname(self._journal.path)

    def entry(self, number: int, id: str) -> Entry:
        """Call once for each job, in order."""
        (repeat,) = self._one("SELECT times FROM seen WHERE id = ?", id) or (0,)
        self._one("REPLACE INTO seen VALUES (?, ?)", id, repeat + 1)
        return Entry(number, id, repeat)

    def recall(self, entry: Entry, output: Any) -> Reply | None:
        if self._is_new:
            return None
        found = self._one("SELECT offset FROM finished WHERE id = ? AND repeat = ?", *entry[1:])
        if found is None:
            if self._one("SELECT 1 FROM places WHERE job = ?", entry.job):
                self._warn(entry, "its prompt, files, options, model or output type have changed")
            return None
        try:
            record = loads(self._journal.line_at(*found))
            reply = reply_from_dict(record["reply"])
            if output is not None:
                # From the answer: a class's converters must not run on what they have made.
                reply.value = Output(output).read(reply.final)
        except ValueError as error:
            self._warn(entry, f"its record cannot be used ({error})")
            return None
        return reply

    def record(self, entry: Entry, reply: Reply, settings: Options) -> None:
        record = {**entry._asdict(), "reply": to_dict(reply)}
        known = self._inherited_keys + (settings.secrets.values if settings.secrets else [])
        keys = [key for key in known if len(key) >= _SHORTEST_KEY]
        if any(key in text for key in keys for text in (reply, reply.final)):
            record["masked"] = True
        line = dumps(record)
        for key in sorted(keys, key=len, reverse=True):
            line = line.replace(dumps(key)[1:-1], b"***")
        self._journal.add(line + b"\n")

    def close(self) -> None:
        self._index.close()
        self._journal.close()

    def _read(self) -> None:
        damaged = 0
        for offset, line in self._journal.lines():
            try:
                record = loads(line)
                if record["reply"]["ok"] and not record.get("masked"):
                    key = str(record["id"]), int(record["repeat"])
                    self._one("REPLACE INTO finished VALUES (?, ?, ?)", *key, offset)
                    self._is_new = False
                    self._one("REPLACE INTO places VALUES (?)", int(record["job"]))
            except (ValueError, KeyError, TypeError, OverflowError):
                damaged += not line.isspace()
        if damaged:
            log.warning(
                "%s has %d damaged lines. Their jobs run again.", self._journal.path, damaged
            )

    def _one(self, statement: str, *values: object) -> Any:
        return self._index.execute(statement, values).fetchone()

    def _warn(self, entry: Entry, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = "Job %d is in the checkpoint %s, but %s. It runs again, as do others like it."
            log.warning(message, entry.job, self._journal.path, reason)
