"""An AG-UI message and its attachments as a prompt. Only inline data is read."""

from __future__ import annotations

import base64
import itertools
import re
from contextlib import suppress
from typing import NamedTuple

from attrs import evolve

from .._base.json import Json
from .._data.options import Options
from .._data.prompt import Attachment, Prompt, compose
from ._refusals import Refused

_DATA_URL = re.compile(r"data:([^,]*);base64,")
_MEDIA = re.compile(r"(image|audio)/[\w.-]{1,100}", re.ASCII)  # not image/svg+xml, which is text


class Part(NamedTuple):
    mime_type: str
    data: str | None
    """In base64, and `None` if the part only points at its content."""
    name: str


def parts_of(message: Json) -> list[Part]:
    content = message.get("content")
    parts = content if isinstance(content, list) else ()
    return [_part(part) for part in parts if part["type"] != "text"]


def prompt_of(message: Json, options: Options) -> Prompt:
    """A document is quoted in its place, since an attached one would need a path."""
    content = message["content"]
    pieces: list[str] = []
    media: list[Attachment] = []
    numbers, is_marked = itertools.count(1), False
    for given in content if isinstance(content, list) else [{"type": "text", "text": content}]:
        if given["type"] != "text":
            part, label = _part(given), f"attachment {next(numbers)}"
            file = _attachment(part.name or label, part)
            if file.kind != "text":  # it goes after the text, so a mark keeps its place and name
                media.append(evolve(file, path=label))
                pieces.append(f"[Attached {file.kind} {len(media)}{part.name and ': '}{part.name}]")
                is_marked |= bool(part.name)
                continue
            pieces.append(file.inlined())
        elif (text := given.get("text") or "").strip():
            pieces.append(text if pieces else compose(text, None, options).text)
        else:
            continue
        is_marked |= bool(media)
    if media and not is_marked:  # the marks are all at the end, and tell nothing
        del pieces[-len(media) :]
    return Prompt("\n\n".join(pieces), tuple(media))


def _part(part: Json) -> Part:
    fields = part  # as in the `binary` part of older clients
    if isinstance(source := part.get("source"), dict):
        fields = {"mimeType": source.get("mimeType"), str(source.get("type")): source.get("value")}
    mime_type, data, url = (_text(fields, key) for key in ("mimeType", "data", "url"))
    if url and (inline := _DATA_URL.match(url)):
        mime_type, data = inline[1], url[inline.end() :]
    elif url:
        data = data or None
    metadata = part.get("metadata")
    name = _text(part, "filename") or _text(metadata, "filename") or _text(metadata, "name") or ""
    return Part((mime_type or "").partition(";")[0].lower(), data, " ".join(name[:255].split()))


def _text(owner: object, key: str) -> str | None:
    value = owner.get(key) if isinstance(owner, dict) else None
    return value if isinstance(value, str) else None


def _attachment(name: str, part: Part) -> Attachment:
    if part.data is None:
        raise Refused(400, f"Send {name} inline, as base64 data. The gateway opens no URL or file.")
    try:
        content = base64.b64decode(part.data, validate=True)
    except ValueError:
        raise Refused(400, f"The data of {name} is not base64.") from None
    if _MEDIA.fullmatch(part.mime_type):
        if not content:
            raise Refused(400, f"Leave out {name}: it is empty.")
        return Attachment(name, part.mime_type, part.data)
    with suppress(UnicodeDecodeError):
        # A PDF can be all ASCII, and its text is encoded even so.
        if "\0" not in (text := content.decode("utf-8-sig")) and not text.startswith("%PDF-"):
            return Attachment(name, "text/plain", text)
    raise Refused(400, f"Leave out {name}: it is not an image, a sound or UTF-8 text.")
