"""`iflow-sync chat`: one turn, or a conversation at the terminal."""

from __future__ import annotations

import argparse
import shlex
import sys
from contextlib import closing, suppress
from itertools import groupby

from .._base.errors import AgentConnectionError, IFlowError
from .._client import Client
from .._data.enums import StopReason
from .._data.messages import Message
from .._data.reply import Reply
from .._data.serialise import to_dict
from .._dialogue.describe import answer_text, describe_usage
from .activity import Activity
from .agent_options import add_agent_options, client_options
from .failures import INTERRUPTED, explain
from .person import Person
from .piped import read_piped, stdin_is_terminal
from .screen import Screen

SUMMARY = "Send a prompt and print the answer, or hold a conversation."

_STDIN_PATIENCE = 3.0
_LONGEST_WAIT = 60.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prompt", nargs="?", metavar="PROMPT", help="piped input is added to it, or replaces it")
    add("-f", "--file", action="append", default=[], help="attach text, an image or a sound")
    add("--resume", metavar="SESSION", help="go on with an earlier conversation")
    add("--json", action="store_true", help="print the whole reply as one JSON object")
    add("--stdin", action="store_true", help="wait for piped input, however long it takes")
    add("-q", "--quiet", action="store_true", help="do not show tool calls, plans and usage")
    add_agent_options(parser)


def run(arguments: argparse.Namespace, screen: Screen) -> int:
    person = Person(screen)
    client = Client(
        **client_options(arguments),
        session_id=arguments.resume,
        on_permission_request=person.approve,
        on_question=person.answer,
    )
    with closing(client):
        chat = _Chat(client, screen, arguments)
        if arguments.prompt is None and stdin_is_terminal() and not arguments.stdin:
            return chat.converse()
        return chat.once(_prompt(arguments, screen))


def _prompt(arguments: argparse.Namespace, screen: Screen) -> str:
    prompt: str = "" if arguments.prompt in (None, "-") else arguments.prompt
    must_wait = arguments.stdin or arguments.prompt in (None, "-")
    if stdin_is_terminal() and not must_wait:
        return prompt
    piped = read_piped(None if must_wait else _STDIN_PATIENCE)
    if piped is None:
        screen.complain(
            f"Nothing came on stdin in {_STDIN_PATIENCE:g} s, so the prompt goes alone. "
            "Pass --stdin to wait for it, or redirect stdin from the null device."
        )
    return "\n\n".join(filter(None, (prompt, piped)))


class _Chat:
    def __init__(self, client: Client, screen: Screen, arguments: argparse.Namespace) -> None:
        self._client, self._screen = client, screen
        self._files: list[str] = arguments.file
        self._as_json: bool = arguments.json
        self._is_quiet: bool = arguments.quiet
        self._has_spoken = False

    def once(self, prompt: str) -> int:
        try:
            return 0 if self._turn(prompt).ok else INTERRUPTED
        finally:
            if self._screen.is_terminal:
                self._say_how_to_resume()

    def converse(self) -> int:
        _enable_line_editing()
        with self._screen.waiting("Connecting"):
            self._client.connect()
        self._screen.note("Type a prompt. Ctrl-C stops a turn; Ctrl-D or /exit leaves.")
        try:
            while self._exchange():
                pass
        finally:
            self._say_how_to_resume()
        return 0

    def _exchange(self) -> bool:
        """Read a prompt and answer it. False once the person leaves."""
        try:
            prompt = self._read_prompt()
            if prompt.strip() in ("/exit", "/quit"):
                return False
            if prompt.strip():
                self._answer(prompt)
        except EOFError:
            self._screen.note("")
            return False
        except KeyboardInterrupt:
            self._screen.note("", "Ctrl-D or /exit leaves.")
        return True

    def _answer(self, prompt: str) -> None:
        try:
            self._turn(prompt)
        except BrokenPipeError:
            raise
        except (IFlowError, OSError, ValueError) as error:
            backend = self._client._conversation.backend
            is_final = backend.lost or not backend.reconnects
            if isinstance(error, AgentConnectionError) and is_final:
                raise
            self._screen.complain(explain(error))

    def _read_prompt(self) -> str:
        if sys.stdout.isatty():
            return input("> ")
        self._screen.note("> ", end="")  # input() would write it among the answers
        return input()

    def _turn(self, prompt: str) -> Reply:
        """Show a turn, and return its reply if that is whole or was stopped with Ctrl-C."""
        try:
            with self._screen.waiting("Working"):
                reply = self._stream(prompt)
        except IFlowError as error:
            reply = error.reply if error.reply is not None else self._failure(error)
        finally:
            self._screen.end_answer()
        if self._as_json:
            self._screen.write_json(to_dict(reply))
        if reply.usage and not self._is_quiet:
            self._screen.note(f"({describe_usage(reply.usage)})")
        if reply.error:
            raise reply.error
        if not reply.ok:
            self._screen.note("Stopped.")
        return reply

    def _stream(self, prompt: str) -> Reply:
        activity = Activity(self._screen)
        files, self._files = self._files, []  # one that is refused must not spoil every prompt
        turn = self._client.send(prompt, files=files)
        self._has_spoken = True
        try:
            for messages in turn.batches(_LONGEST_WAIT):
                self._show(messages, activity)
        except KeyboardInterrupt:
            turn.cancel()
            if self._screen.is_terminal:
                self._screen.note("")  # past the echoed ^C
        return turn.wait()

    def _show(self, messages: list[Message], activity: Activity) -> None:
        for is_text, run in groupby(messages, lambda message: bool(answer_text(message))):
            if is_text and not self._as_json:
                # Joined, since a write costs more than a chunk.
                self._screen.write("".join(map(answer_text, run)))
            elif not is_text and not self._is_quiet:
                for message in run:
                    activity.show(message)

    def _failure(self, error: IFlowError) -> Reply:
        return Reply(error=error, stop_reason=StopReason.ERROR, session_id=self._client.session_id)

    def _say_how_to_resume(self) -> None:
        session_id = self._client.session_id
        if session_id and not self._is_quiet and self._has_spoken:
            self._screen.note(f"To go on later, add: --resume {shlex.quote(session_id)}")


def _enable_line_editing() -> None:
    if sys.platform != "win32" and sys.stdout.isatty():
        with suppress(ImportError):
            import readline

            if "libedit" not in (readline.__doc__ or ""):
                # Pasted lines then make one prompt, rather than one each.
                readline.parse_and_bind("set enable-bracketed-paste on")
