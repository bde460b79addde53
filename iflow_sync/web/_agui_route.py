"""`POST /agui`: each thread is a conversation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from attrs import evolve
from werkzeug.wrappers import Request, Response

from .._backends.agui import extras
from .._backends.agui.events import text_of
from .._base.errors import UnsupportedOptionError
from .._base.json import Json
from .._data.prompt import Prompt
from ._agui_encoder import AGUIEncoder
from ._agui_input import RunInput
from ._agui_parts import parts_of, prompt_of
from ._hosting import HEARTBEAT, Host, Hosted, Identity, Key
from ._refusals import Refused, json_response
from ._requests import checked_id, checked_prompt
from ._stream import SSE_HEADERS, EventStream

_NOT_WAITING = (
    "The thread is not waiting at an interrupt. One that nobody answers in time cancels its turn. "
    "Send a new message."
)
_NOT_JOINABLE = (
    "This thread is under way, and a run must carry its whole history, which session_id= does not "
    "bring back. To resume conversations, use protocol='chat'."
)
_INSTRUCTING = ("system", "developer")


class _GatewayEncoder(AGUIEncoder):
    _announcement: ClassVar[Json] = {"metadata": {extras.GATEWAY: True}}


def run(host: Host, request: Request, body: Json) -> Response:
    try:
        given = RunInput(body)
    except ValueError as error:
        raise Refused(400, str(error)) from None
    key = Key("agui", checked_id("threadId", body.get("threadId")))
    last = given.messages[-1] if given.messages else {}
    has_prompt = last.get("role") == "user"
    if has_prompt and not parts_of(last):
        checked_prompt(_text(last))
    elif not has_prompt and not given.answers:
        raise Refused(400, "The last of messages must be the user's, unless resume has answers.")
    prompt = prompt_of(last, host.options) if has_prompt else Prompt("")
    joiner = request.headers.get(extras.JOINER)
    with host.claim(key, create=has_prompt) as hosted:
        if hosted.turn is None:
            hosted.joiner = joiner
        elif joiner not in (None, hosted.joiner):
            raise Refused(409, UnsupportedOptionError(_NOT_JOINABLE))
        is_repeat = has_prompt and _identity(last) in hosted.prompts
        approves = any(given.answers.values())
        if given.answers and (approves or is_repeat or not has_prompt):
            if has_prompt and hosted.is_interrupted and not is_repeat:
                raise Refused(400, "A run cannot both approve a call and add a message.")
            hosted.stream = _resume(hosted, body)
        else:
            hosted.stream = _begin(host, hosted, given, prompt, body)
        return Response(hosted.stream, headers=SSE_HEADERS, direct_passthrough=True)


def cancel(host: Host, request: Request, body: Json) -> Response:
    if hosted := host.find(Key("agui", checked_id("threadId", request.args.get("threadId")))):
        hosted.abort()
    return json_response({})


def _resume(hosted: Hosted, body: Json) -> EventStream:
    if hosted.stream is None or not hosted.is_interrupted:
        raise Refused(409, _NOT_WAITING)
    try:
        return hosted.stream.resume(body)
    except ValueError as error:
        raise Refused(400, str(error)) from None


def _begin(host: Host, hosted: Hosted, given: RunInput, prompt: Prompt, body: Json) -> EventStream:
    *earlier, last = given.messages
    theirs = {_identity(m) for m in earlier if m["role"] == "user"}
    instructions = [_identity(m) for m in earlier if m["role"] in _INSTRUCTING]
    # An agent cannot forget a message that was edited, withdrawn or is being tried again.
    is_same = theirs == hosted.prompts and set(hosted.instructions) <= set(instructions)
    if hosted.turn and (hosted.is_lost or not is_same):
        host.restart(hosted)
    known = set(hosted.instructions)
    untold = [message[1] for message in instructions if message not in known]
    text = _framed(earlier if hosted.turn is None else [], untold, given.context, prompt.text)
    turn = hosted.send(evolve(prompt, text=text), host.asks_callers)
    hosted.prompts, hosted.instructions = theirs | {_identity(last)}, instructions
    return EventStream(turn, _GatewayEncoder(body), HEARTBEAT, lambda: host.release(hosted))


def _text(message: Json) -> str:
    return text_of(message) if isinstance(message.get("content"), (str, list)) else ""


def _identity(message: Json) -> Identity:
    return message["id"], _text(message), hash(tuple(parts_of(message)))


def _framed(earlier: list[Json], instructions: list[str], context: list[Json], text: str) -> str:
    parts = []
    if told := "\n\n".join(line for message in earlier for line in _lines(message)):
        parts.append(f"Our conversation so far, as a record only:\n<history>\n{told}\n</history>")
    if told := "\n\n".join(instructions):
        parts.append(f"The application's instructions:\n<instructions>\n{told}\n</instructions>")
    if told := "\n".join(f"{item['description']}: {item['value']}" for item in context):
        parts.append(f"From the application:\n<context>\n{told}\n</context>")
    return "\n\n".join([*parts, text])


def _lines(message: Json) -> Iterator[str]:
    if message["role"] not in ("reasoning", "activity", *_INSTRUCTING) and (text := _text(message)):
        yield f"{message['role']}: {text}"
    if count := len(parts_of(message)):
        yield f"({count} attachment(s) of this {message['role']} message can no longer be seen.)"
    for call in message.get("toolCalls") or ():
        function = call["function"]
        yield f"assistant called {function.get('name')}: {function.get('arguments')}"
