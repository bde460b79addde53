"""What the backends that speak HTTP share."""

from __future__ import annotations

import functools
import re
import threading
from abc import abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from attrs import evolve

from .._base import threads
from .._base.deadline import Deadline
from .._base.errors import IFlowError, ProtocolError, UnsupportedOptionError
from .._base.json import Json
from .._data.enums import HookEventType, PermissionMode
from .._data.messages import PermissionRequest
from .._data.options import Options, permission_mode
from .._data.prompt import Prompt
from .._transports.headers import check_headers
from .._transports.http import Http
from .._turns.gate import Refusal
from .._turns.turn import Turn
from . import Backend

Outcome = tuple[str, str | None]
"""Our stop reason, and the server's own word for it."""

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What reading JSON of the wrong shape raises."""

CLOSE_GRACE = 2.0


class HttpBackend(Backend):
    """Runs each prompt's `run` on a daemon thread, and ends the turn with its result or error.

    The constructor checks the URL and the headers, and refuses the options that are not in
    `supported`. `permission_mode`, if supported, must be one of `modes`.
    """

    name = "This server"
    supported: Collection[str] = ()
    """Beyond `url`, `headers`, `api_key`, the limits and the others that nothing refuses."""
    modes: Collection[str] = (PermissionMode.DEFAULT, PermissionMode.MANUAL, PermissionMode.YOLO)
    reconnects = True
    media: Collection[str] = ()
    """The kinds of attachment, other than text, that `run` sends."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        options.refuse_all_but({"api_key", *self.supported}, self.name)
        self._check_mode(options.permission_mode)
        if HookEventType.PRE_TOOL_USE in options.hooks:
            self.unsupported("PreToolUse hooks, since it may run a tool without asking")
        url = _checked_url(self.url(), options.protocol)
        own = {name.lower() for name in options.headers}
        headers = {k: v for k, v in self.credentials(url).items() if k.lower() not in own}
        headers |= options.headers
        check_headers(headers)
        self.http = Http(url, headers, options.max_message_size, options.connect_timeout)
        self._turn_http: Http | None = None
        self._carrier: threading.Thread | None = None

    def url(self) -> str | None:
        return self.options.url

    def credentials(self, url: str) -> dict[str, str]:
        """The headers that carry the key. Those of `headers=` win."""
        return bearer(self.options.api_key)

    def prepare(self, prompt: Prompt, deadline: Deadline) -> None:
        if prompt.is_command:
            self.unsupported("command()")
        for file in prompt.attachments:
            if file.kind != "text" and file.kind not in self.media:
                self.unsupported(f"{file.kind} attachments, such as {file.path}")

    @abstractmethod
    def run(self, turn: Turn, prompt: Prompt, http: Http) -> Outcome:
        """Carry one prompt through, blocking, with requests made on `http`.

        Return the outcome or raise; never call `turn.finish` or `turn.fail`. `cancel` and `close`
        abort `http`, which makes its calls raise; the turn then ends as cancelled. It may wait for
        the `respond` of `consult` or `ask_permission`, which a cancel calls too.
        Add to `turn.pulse` for an event that makes no message, or it is no sign of life.
        """

    def send(self, turn: Turn, prompt: Prompt) -> None:
        self._turn_http = http = self.http.twin()
        self._carrier = http.spawn(functools.partial(self._carry, turn, prompt, http))

    def _carry(self, turn: Turn, prompt: Prompt, http: Http) -> None:
        try:
            try:
                with self.http.on_abort(http.abort):
                    outcome = self.run(turn, prompt, http)
            finally:
                http.abort()
        except IFlowError as error:
            turn.fail(error)
        except Exception as error:
            turn.fail(self.malformed(error))
        else:
            turn.finish(*outcome)

    def cancel(self, turn: Turn) -> None:
        """Close the turn's connections. Override this where the server must be told."""
        self.hang_up()

    def hang_up(self) -> None:
        if self._turn_http:
            self._turn_http.abort()

    def await_run(self, seconds: float) -> bool:
        """Wait for the latest `run`, and say whether it has returned."""
        threads.join(self._carrier, seconds)
        return self._carrier is None or not self._carrier.is_alive()

    def abandon(self) -> None:
        super().abandon()
        self.hang_up()

    def close(self) -> None:
        self.http.close()

    def take_leave(self, method: str, path: str, body: Any = None) -> None:
        """A last request, from `close`, to free what the server would otherwise let expire."""
        with suppress(IFlowError, RuntimeError):  # an exiting interpreter may start no thread
            self.call(Deadline(CLOSE_GRACE, "connect_timeout"), method, path, body)

    def call(self, deadline: Deadline, method: str, path: str, body: Any = None) -> Any:
        """A JSON request from the caller's thread."""
        return self.http.within(deadline, "connect", lambda h: self.fetch(h, method, path, body))

    def fetch(self, http: Http, method: str, path: str, body: Any = None) -> Any:
        """A JSON request from a background thread. Override it to add a protocol's errors."""
        return http.json(method, path, body)

    def request(self, method: str, params: Json | None, deadline: Deadline) -> Any:
        if not re.fullmatch(r"[A-Z]+ /\S*", method):
            raise ValueError("Over HTTP, request() takes a verb and a path, such as 'GET /status'.")
        verb, path = method.split()
        return self.call(deadline, verb, path, params)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn an answer of the wrong shape into a `ProtocolError`."""
        try:
            yield
        except MALFORMED as error:
            raise self.malformed(error) from None

    def set_mode(self, mode: str, deadline: Deadline) -> None:
        self._check_mode(mode)
        self.gate.mode = mode

    def verdict(self, request: PermissionRequest) -> bool | Refusal:
        """For `ask_permission`. The paths are the server's, so `cwd` says nothing of them."""
        return self.gate.verdict(evolve(request, paths=()))

    def malformed(self, error: Exception) -> ProtocolError:
        return ProtocolError(
            f"The server's answer does not fit protocol={self.options.protocol!r} "
            f"({type(error).__name__}: {str(error)[:200]}). Check url= and protocol=."
        )

    def _check_mode(self, mode: str) -> None:
        if mode not in self.modes:
            raise UnsupportedOptionError(
                f"{self.name} cannot be held to permission_mode={permission_mode(mode)!r}. "
                f"Use {', '.join(self.modes)}."
            )


def bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def show_frame(turn: Turn, frame: Any, size: int) -> None:
    """Hand an event to `on_frame`, which the user has given."""
    turn.call(lambda user: user.on_frame and user.on_frame(frame), size)


def prompt_text(prompt: Prompt) -> str:
    """The prompt with its text attachments inlined."""
    files = [file.inlined() for file in prompt.attachments if file.kind == "text"]
    return "\n\n".join(filter(None, [prompt.text, *files]))


def _checked_url(url: str | None, protocol: str) -> str:
    try:
        parts = urlsplit(url or "")
        if url and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            parts.hostname.encode("idna")
            # Parsers disagree about these, and so about which host gets the key.
            if not re.search(r"[\\\s]", parts.netloc):
                return parts.geturl()
    except ValueError:
        pass  # its message may quote a password
    raise ValueError(f"protocol={protocol!r} needs a url= like http://host:port or https://host.")
