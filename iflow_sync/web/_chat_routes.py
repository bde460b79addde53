"""The chat API's routes."""

from __future__ import annotations

from werkzeug.wrappers import Request, Response

from .._backends.chat_events import answer_body, history_body
from .._base.errors import AgentError, SessionNotFoundError, UnsupportedOptionError
from .._base.json import Json
from .._data.enums import Status
from .._data.prompt import compose
from ._chat_encoder import ChatEncoder
from ._hosting import HEARTBEAT, Host, Hosted, Key
from ._public_errors import public
from ._refusals import Refused, json_response
from ._requests import checked_id, checked_model, checked_prompt, fields
from ._stream import SSE_HEADERS, EventStream

_CHAT_FIELDS = {
    **dict.fromkeys(("message", "model", "conversation"), str),
    **dict.fromkeys(("stream", "create", "can_answer"), bool),
}
_INVALID_PARAMS = -32602
_LOST = "The shared conversation was lost with its agent. Send again to start a new one."


def chat(host: Host, request: Request, body: Json) -> Response:
    body = fields(body, "message", **_CHAT_FIELDS)
    prompt, model = checked_prompt(body["message"]), checked_model(body.get("model"))
    is_streamed = body.get("stream", False)
    can_answer = is_streamed and host.asks_callers and body.get("can_answer", False)
    with host.claim(_key(request, body), body.get("create", False), model) as hosted:
        if hosted.is_lost and hosted.key.id is None:
            host.forget(hosted)
            raise Refused(410, SessionNotFoundError(_LOST))
        if model is None and hosted.turn:  # an earlier request may have named another
            model = host.options.model
        if model is not None:
            _choose_model(host, hosted, model)
        turn = hosted.send(compose(prompt, None, host.options), can_answer)
        if is_streamed:
            stream = EventStream(turn, ChatEncoder(), HEARTBEAT, lambda: host.release(hosted))
            hosted.stream = stream
            return Response(stream, headers=SSE_HEADERS, direct_passthrough=True)
        is_gone = request.environ.get("waitress.client_disconnected", bool)
        for _ in turn.batches(HEARTBEAT):
            if is_gone():
                turn.end()
        reply = turn.reply()
    host.release(hosted)
    return json_response(answer_body(reply))


def _choose_model(host: Host, hosted: Hosted, model: str) -> None:
    try:
        hosted.client.connect()  # a new conversation opens with its model
        if model != (hosted.model or hosted.client._options.model):
            hosted.client.set_model(model)
            hosted.model = model
    except AgentError as error:
        if error.code != _INVALID_PARAMS and "model" not in str(error).lower():
            raise
        host.log.warning("A caller's model was refused: %s", error)
        advice = f"The agent refused the model {model!r}. Name another, or leave model out."
        raise Refused(400, UnsupportedOptionError(advice)) from None


def status(host: Host, request: Request, body: Json) -> Response:
    told: Json = {"type": Status.IDLE, "extended": True}
    if hosted := host.find(_key(request, body)):
        told["type"] = hosted.client.status
        if hosted.is_busy and told["type"] != Status.WAITING_FOR_PERMISSION:
            told["type"] = Status.RUNNING
        elif error := hosted.client.error:
            told["message"] = str(public(error))
    return json_response(told)


def abort(host: Host, request: Request, body: Json) -> Response:
    if hosted := host.find(_key(request, fields(body, conversation=str))):
        hosted.abort()
    return json_response({})


def permission(host: Host, request: Request, body: Json) -> Response:
    body = fields(body, "id", "allow", conversation=str, id=str, allow=bool)
    hosted = host.find(_key(request, body))
    if not (hosted and (stream := hosted.stream) and stream.answer(body["id"], body["allow"])):
        raise Refused(409, "No such permission request is open. It may be settled already.")
    return json_response({})


def history(host: Host, request: Request, body: Json) -> Response:
    hosted = host.hold(_key(request, body), int(request.args.get("hold") == "true"))
    return json_response(history_body(hosted.client.history() if hosted else ()))


def release(host: Host, request: Request, body: Json) -> Response:
    host.hold(_key(request, fields(body, conversation=str)), -1)
    return json_response({})


def forget(host: Host, request: Request, body: Json) -> Response:
    if hosted := host.find(_key(request, fields(body, conversation=str))):
        host.forget(hosted)
    return json_response({})


def _key(request: Request, body: Json) -> Key:
    # Either place counts on any route: to overlook an id would hit the shared conversation.
    name = body.get("conversation", request.args.get("conversation"))
    return Key("chat", None if name is None else checked_id("conversation", name))
