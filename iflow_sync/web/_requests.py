"""Reads and checks what a caller of the gateway sends."""

from __future__ import annotations

import re
from typing import Any

from werkzeug.exceptions import RequestEntityTooLarge
from werkzeug.wrappers import Request

from .._base import json as _json
from .._base.json import Json
from ._refusals import Refused

_NAMES = {str: "text", bool: "true or false"}
_LONGEST_ID = 200
# A model's name can end up on the agent's command line, where it must not pass for a flag.
_MODEL = re.compile(r"\w[\w.:/@+\[\]-]{0,199}", re.ASCII)


def json_body(request: Request, limit: int) -> Json:
    """The request's JSON object. No body counts as an empty one."""
    request.max_content_length = limit + 1  # a chunked body is cut there, with no error
    try:
        if len(data := request.get_data(cache=False)) > limit:
            raise RequestEntityTooLarge
    except RequestEntityTooLarge:
        raise Refused(413, f"The body is larger than {limit} bytes. Send less.") from None
    if not data:
        return {}
    if not request.is_json:  # which a form on another site cannot claim
        raise Refused(415, "Send the body as JSON, with Content-Type: application/json.")
    try:
        body = _json.loads(data)
    except ValueError as error:
        raise Refused(400, f"The body is not JSON: {error}.") from None
    if not isinstance(body, dict):
        raise Refused(400, "The body must be a JSON object.")
    return body


def fields(body: Json, *required: str, **kinds: type) -> Json:
    """The body less its nulls. It may hold only the fields in `kinds`."""
    body = {name: value for name, value in body.items() if value is not None}
    for name, value in body.items():
        if name not in kinds:
            raise Refused(400, f"There is no field {name[:80]!r}. Use {', '.join(kinds)}.")
        if not isinstance(value, kinds[name]):
            raise Refused(400, f"{name} must be {_NAMES[kinds[name]]}.")
    for name in required:
        if name not in body:
            raise Refused(400, f"The body needs {name}, which is {_NAMES[kinds[name]]}.")
    return body


def checked_id(name: str, value: Any) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= _LONGEST_ID:
        raise Refused(400, f"{name} must be text of 1 to {_LONGEST_ID} characters.")
    return value


def checked_model(model: str | None) -> str | None:
    if model is not None and not _MODEL.fullmatch(model):
        raise Refused(400, "model must be a model's name: letters, digits and . : / @ + - _ [ ].")
    return model


def checked_prompt(text: str) -> str:
    if not text or text.isspace():
        raise Refused(400, "The message is empty.")
    return text
