"""`Client` and `query`: what users call."""

from __future__ import annotations

import inspect
import threading
import weakref
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

from ._backends import Backend, backend_for
from ._base.deadline import NEVER, Deadline, turn_deadline
from ._base.errors import IFlowError, UnsupportedOptionError
from ._conversation import Conversation
from ._data import options as _options
from ._data.callbacks import Callbacks
from ._data.enums import PermissionMode, Status
from ._data.messages import AssistantMessage, Message, PermissionRequest
from ._data.prompt import Files, Prompt, compose
from ._data.reply import Reply
from ._data.values import HistoryEntry, SessionInfo, Usage
from ._keywords import Keywords, check_names, lists_options
from ._run import Cursor, Run, whole

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_Admit = Callable[[Conversation], None]
"""How a pool makes a new conversation wait for its slot."""


class Client:
    """One conversation with an agent. It connects on first use, and any thread may use it.

    >>> with Client(agent="demo") as client:
    ...     reply = client.chat("What is in this folder?")
    """

    @lists_options
    def __init__(self, **options: Unpack[Keywords]) -> None:
        settings, callbacks = split(options)
        self._adopt(backend_for(settings), callbacks, None)

    @classmethod
    def _over(cls, backend: Backend, callbacks: Callbacks, admit: _Admit | None) -> Client:
        client = cls.__new__(cls)
        client._adopt(backend, callbacks, admit)
        return client

    def _adopt(self, backend: Backend, callbacks: Callbacks, admit: _Admit | None) -> None:
        self._conversation = Conversation(backend)
        self._admit = admit
        self._callbacks = callbacks
        self._latest: Cursor | None = None
        self._own = threading.local()  # `cursor`: the turn that this thread last started
        weakref.finalize(self, self._conversation.close_dropped)
        if admit:
            admit(self._conversation)

    def connect(self) -> None:
        """Connect now, rather than at the first prompt."""
        self._ask(lambda backend, deadline: None)

    def close(self) -> None:
        """Cancel the turn, if any, and let go of the agent. A call that is blocked raises."""
        self._conversation.close()
        if self._latest:
            self._latest.report_unread_usage()

    def __enter__(self) -> Self:
        try:
            self.connect()
        except BaseException:
            self.close()  # `__exit__` will not be called
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def chat(
        self,
        prompt: str,
        *,
        files: Files | None = None,
        output: Any = None,
        timeout: float | None = None,
    ) -> Reply:
        """Run a turn and return its reply, or raise if that is not whole.

        `files` are attached to the prompt. With `output`, a type, `reply.value` is an instance of
        it. `timeout` bounds the whole call.
        """
        self._refuse_manual("chat()")
        try:
            return whole(self.send(prompt, files=files, output=output, timeout=timeout).wait())
        except KeyboardInterrupt:  # it may come between the two calls
            if cursor := getattr(self._own, "cursor", None):
                cursor.cancel()
            raise

    def send(
        self,
        prompt: str,
        *,
        files: Files | None = None,
        output: Any = None,
        timeout: float | None = None,
    ) -> Run:
        """Start a turn, to be read through the `Run` or through `messages()`."""
        return self._start(compose(prompt, files, self._options), output, self._deadline(timeout))

    def stream(
        self, prompt: str, *, files: Files | None = None, timeout: float | None = None
    ) -> Generator[str, None, None]:
        """Start a turn and yield its text in pieces. Closing the generator cancels the turn."""
        self._refuse_manual("stream()")
        pieces = _text_pieces(self.send(prompt, files=files, timeout=timeout))
        next(pieces)  # a generator that has not started cannot notice that it is closed
        return pieces

    def messages(self) -> Generator[Message, None, None]:
        """Yield the current turn's messages; the last is a `TaskFinishMessage`.

        On a failure it yields an `ErrorMessage`, then raises. With no turn it ends at once.
        """
        cursor: Cursor | None = getattr(self._own, "cursor", None)
        if cursor is None or cursor.is_done:
            cursor = self._latest
            if cursor and cursor.is_read_elsewhere:
                cursor = None
        if cursor and not cursor.is_done:
            yield from cursor.messages()

    def command(self, name: str, arguments: str = "", *, timeout: float | None = None) -> Reply:
        """Run one of the agent's own slash commands, such as `compress`."""
        text = f"/{name.removeprefix('/')} {arguments}".rstrip()
        run = self._start(Prompt(text, is_command=True), None, self._deadline(timeout))
        for message in run:
            if isinstance(message, PermissionRequest) and not self._callbacks.on_message:
                message.deny()  # in `manual` mode, where nobody else sees it
        return whole(run.wait())

    def abort(self) -> None:
        """Stop the current turn. Its caller gets the reply so far, with the status `cancelled`."""
        self._conversation.abort()

    @property
    def status(self) -> Status:
        """`idle`, `running`, `waiting_for_permission` or `error`."""
        return self._conversation.status

    @property
    def error(self) -> IFlowError | None:
        """The cause, while `status` is `error`."""
        return self._conversation.error

    @property
    def usage(self) -> Usage | None:
        """The total over this client's turns."""
        return self._conversation.usage

    @property
    def session_id(self) -> str | None:
        """What to pass as `session_id=` to go on after a prompt; `None` until connected."""
        return self._conversation.backend.session_id

    @property
    def state(self) -> Any:
        """The state shared with an AG-UI agent."""
        return self._conversation.backend.state

    def history(self) -> list[HistoryEntry]:
        """The conversation so far, oldest first."""
        if self._options.session_id and self._conversation.is_unused:
            self.connect()
        return self._conversation.backend.history()

    def set_mode(self, mode: str) -> None:
        """Change `permission_mode`."""
        self._ask(lambda backend, deadline: backend.set_mode(mode, deadline))

    def set_model(self, model: str) -> None:
        self._ask(lambda backend, deadline: backend.set_model(model, deadline))

    def list_sessions(self) -> list[SessionInfo]:
        """The conversations that the other end has stored."""
        sessions: list[SessionInfo] = self._ask(
            lambda backend, deadline: backend.list_sessions(deadline), in_session=False
        )
        return sessions

    def delete_session(self, session_id: str) -> None:
        self._ask(
            lambda backend, deadline: backend.delete_session(session_id, deadline), in_session=False
        )

    def fork(self) -> Client:
        """A new client with the same options, for a copy of the conversation so far."""

        def copy() -> Any:
            self._make_way(NEVER)
            return self._ask(lambda backend, deadline: backend.fork(deadline))

        backend = self._conversation.with_floor(NEVER, copy)
        return Client._over(backend, self._callbacks, self._admit)

    def request(
        self, method: str, params: dict[str, Any] | None = None, *, timeout: float | None = None
    ) -> Any:
        """Send a raw request and return its result. The wait is bounded by `idle_timeout`."""
        if (limit := self._deadline(timeout)) is NEVER:
            limit = Deadline(self._options.idle_timeout, "idle_timeout")
        return self._ask(lambda backend, _: backend.request(method, params, limit))

    def __repr__(self) -> str:
        return f"<Client {self.status} session_id={self.session_id!r}>"

    def __reduce__(self) -> Any:
        raise TypeError("A Client cannot be copied or pickled. Pass its session_id, or fork() it.")

    @property
    def _options(self) -> _options.Options:
        return self._conversation.backend.options

    def _ask(self, action: Callable[[Backend, Deadline], Any], in_session: bool = True) -> Any:
        backend = self._conversation.connected(in_session=in_session)
        result = action(backend, self._conversation.deadline())
        while backend.jobs:
            backend.jobs.pop(0)(self._callbacks)
        return result

    def _deadline(self, timeout: float | None) -> Deadline:
        seconds = self._options.timeout if timeout is None else _options.timeout(timeout)
        return turn_deadline(seconds)

    def _start(self, prompt: Prompt, output: Any, limit: Deadline | None) -> Run:
        conversation, deadline = self._conversation, limit or self._deadline(None)
        instructions, review = "", None
        if output is not None:
            from ._turns.output import Output

            review = Output(output)
            instructions = review.instructions

        def begin() -> Run:
            self._make_way(deadline)
            try:
                turn = conversation.begin(prompt, deadline, instructions, review)
                cursor = Cursor(turn, conversation, self._callbacks)
                self._latest = self._own.cursor = cursor
                return Run(cursor, self)
            except BaseException:  # after a Ctrl-C, nobody would read the turn
                conversation.abort()
                raise

        return conversation.with_floor(deadline, begin)

    def _make_way(self, deadline: Deadline) -> None:
        """Wait for the turn before, and read it first if nobody else is going to."""
        if self._latest and not self._latest.is_done:
            self._latest.set_aside(deadline)
        self._conversation.await_settling(deadline)

    def _need_own_conversation(self) -> None:
        self._conversation.must_be_private = True

    def _refuse_manual(self, call: str) -> None:
        if self._conversation.backend.gate.mode == PermissionMode.MANUAL:
            raise UnsupportedOptionError(
                f"{call} cannot show you the requests of permission_mode='manual'. "
                "Use send() and messages(), or the default mode with on_permission_request=."
            )


def _text_pieces(run: Run) -> Generator[str, None, None]:
    try:
        yield ""
        for message in run._cursor.messages():
            if type(message) is AssistantMessage and message.text and not message.agent_info:
                yield message.text
    except GeneratorExit:
        run.cancel()
        raise
    whole(run.wait())


def split(keywords: Keywords) -> tuple[_options.Options, Callbacks]:
    """Part the user's options into plain settings and user code."""
    check_names(keywords)
    settings: dict[str, Any] = dict(keywords)
    handlers = {name: settings.pop(name) for name in keywords if name.startswith("on_")}
    for name, handler in handlers.items():
        if handler is not None and not callable(handler):
            raise TypeError(f"{name}= takes a function, not {type(handler).__name__}.")
        if inspect.iscoroutinefunction(handler):
            raise TypeError(f"{name}= takes a plain function. Leave out `async`.")
    callbacks = Callbacks(**handlers)
    if (tools := settings.pop("tools", None)) is not None:
        from ._tools.definition import by_name

        callbacks.tools = by_name(tools)
        settings["tools"] = tuple(tool.spec for tool in callbacks.tools.values())
    given = frozenset(name for name, handler in handlers.items() if handler is not None)
    return _options.parse(settings, given), callbacks


@lists_options
def query(
    prompt: str, *, files: Files | None = None, output: Any = None, **options: Unpack[Keywords]
) -> Reply:
    """Run one turn in a new conversation."""
    return one_turn(Client(**options), prompt, files, output)


def close_idle_agents() -> None:
    """End the warm agents now, rather than when their `keep_warm` is over."""
    from ._backends.acp.warm import warm_agents

    warm_agents.close_idle()


def one_turn(
    client: Client, prompt: str, files: Files | None, output: Any, limit: Deadline | None = None
) -> Reply:
    try:
        client._need_own_conversation()
        client._refuse_manual("chat()")
        return whole(client._start(compose(prompt, files, client._options), output, limit).wait())
    finally:
        dispose(client)


def dispose(client: Client) -> None:
    """Close a client that was made for one prompt. A conversation that it resumed is kept."""
    client._conversation.close(discard=client._options.session_id is None)
