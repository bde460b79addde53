"""`POST /agui`: each thread is a conversation."""

from __future__ import annotations

from collections.abc import Iterator

from werkzeug.wrappers import Request, Response

from .._backends.agui.events import text_of
from .._base.json import Json
from .._data.prompt import Attachment
from ._agui_encoder import AGUIEncoder
from ._agui_input import RunInput
from ._agui_parts import attachments_of, parts_of
from ._hosting import HEARTBEAT, Host, Hosted, Identity, Key
from ._refusals import Refused
from ._requests import checked_id, checked_prompt
from ._stream import SSE_HEADERS, EventStream

_NOT_WAITING = (
    "The thread is not waiting at an interrupt. One that nobody answers in time cancels its turn. "
    "Send a new message."
)
_INSTRUCTING = ("system", "developer")


def run(host: Host, request: Request, body: Json) -> Response:
    try:
        given = RunInput(body)
    except ValueError as error:
        raise Refused(400, str(error)) from None
    key = Key("agui", checked_id("threadId", body.get("threadId")))
    last = given.messages[-1] if given.messages else {}
    has_prompt = last.get("role") == "user"
    files = attachments_of(last) if has_prompt else []
    if has_prompt and not files:
        checked_prompt(_text(last))
    elif not has_prompt and not given.answers:
        raise Refused(400, "The last of messages must be the user's, unless resume has answers.")
    with host.claim(key, create=has_prompt) as hosted:
        is_repeat = has_prompt and _identity(last) in hosted.prompts
        approves = any(given.answers.values())
        if given.answers and (approves or is_repeat or not has_prompt):
            if has_prompt and hosted.is_interrupted and not is_repeat:
                raise Refused(400, "A run cannot both approve a call and add a message.")
            hosted.stream = _resume(hosted, body)
        else:
            hosted.stream = _begin(host, hosted, given, files, body)
        return Response(hosted.stream, headers=SSE_HEADERS, direct_passthrough=True)


def _resume(hosted: Hosted, body: Json) -> EventStream:
    if hosted.stream is None or not hosted.is_interrupted:
        raise Refused(409, _NOT_WAITING)
    try:
        return hosted.stream.resume(body)
    except ValueError as error:
        raise Refused(400, str(error)) from None


def _begin(
    host: Host, hosted: Hosted, given: RunInput, files: list[Attachment], body: Json
) -> EventStream:
    *earlier, last = given.messages
    identity = _identity(last)
    theirs = dict.fromkeys((_identity(m) for m in earlier if m["role"] == "user"), True)
    # A client may drop a prompt that got no answer. Any other difference is an edit or a retry.
    answered = {prompt for prompt, is_answered in hosted.prompts.items() if is_answered}
    instructions = [_identity(m) for m in earlier if m["role"] in _INSTRUCTING]
    is_same = (
        answered <= theirs.keys() <= hosted.prompts.keys()
        and all(prompt == identity for prompt in hosted.prompts if prompt[0] == last["id"])
        and set(hosted.instructions) <= set(instructions)
    )
    if hosted.turn and (hosted.is_lost or not is_same):
        host.restart(hosted)
    if hosted.turn is None:
        hosted.prompts = theirs
    known = set(hosted.instructions)
    untold = [message[1] for message in instructions if message not in known]
    # A document is quoted, since an attached one would need a path.
    text = "\n\n".join([text_of(last), *(file.inlined() for file in files if file.kind == "text")])
    prompt = _prompt(earlier if hosted.turn is None else [], untold, given.context, text)
    turn = hosted.send(prompt, host.asks_callers, [file for file in files if file.kind != "text"])
    hosted.prompts[identity], hosted.instructions = False, instructions

    def release() -> None:
        hosted.prompts[identity] = turn.is_answered
        host.release(hosted)

    return EventStream(turn, AGUIEncoder(body), HEARTBEAT, release)


def _text(message: Json) -> str:
    return text_of(message) if isinstance(message.get("content"), (str, list)) else ""


def _identity(message: Json) -> Identity:
    return message["id"], _text(message), hash(tuple(parts_of(message)))


def _prompt(earlier: list[Json], instructions: list[str], context: list[Json], text: str) -> str:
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
