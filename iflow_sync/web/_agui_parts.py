"""The images, sounds and documents of an AG-UI message. Only inline data is read."""

from __future__ import annotations

import base64
import re
from contextlib import suppress
from typing import NamedTuple

from .._base.json import Json
from .._data.prompt import Attachment
from ._refusals import Refused

_DATA_URL = re.compile(r"data:([^,]*);base64,")
_MEDIA = re.compile(r"(image|audio)/[\w.-]{1,100}", re.ASCII)  # not image/svg+xml, which is text


class Part(NamedTuple):
    mime_type: str
    data: str
    """In base64, and empty if the part only points at its content."""


def parts_of(message: Json) -> list[Part]:
    content = message.get("content")
    parts = content if isinstance(content, list) else ()
    return [_part(part) for part in parts if part["type"] != "text"]


def attachments_of(message: Json) -> list[Attachment]:
    return [_attachment(f"attachment {n}", part) for n, part in enumerate(parts_of(message), 1)]


def _part(part: Json) -> Part:
    fields = part  # as in the `binary` part of older clients
    if isinstance(source := part.get("source"), dict):
        fields = {"mimeType": source.get("mimeType"), str(source.get("type")): source.get("value")}
    mime_type, data, url = (
        value if isinstance(value := fields.get(key), str) else ""
        for key in ("mimeType", "data", "url")
    )
    if inline := _DATA_URL.match(url):
        mime_type, data = inline[1], url[inline.end() :]
    return Part(mime_type.partition(";")[0].lower(), data)


def _attachment(name: str, part: Part) -> Attachment:
    if not part.data:
        raise Refused(400, f"Send {name} inline, as base64 data. The gateway opens no URL or file.")
    try:
        content = base64.b64decode(part.data, validate=True)
    except ValueError:
        raise Refused(400, f"The data of {name} is not base64.") from None
    if _MEDIA.fullmatch(part.mime_type):
        return Attachment(name, part.mime_type, part.data)
    with suppress(UnicodeDecodeError):
        if "\0" not in (text := content.decode("utf-8-sig")):
            return Attachment(name, "text/plain", text)
    raise Refused(400, f"Leave out {name}: it is not an image, a sound or UTF-8 text.")
