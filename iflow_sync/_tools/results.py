"""What a Python tool returns, as content that a model can read."""

from __future__ import annotations

import base64
import inspect
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

from attrs import frozen

from .._base.json import Json
from .._base.secrets import redact
from .._schemas.plain import has_labels, json_text

MOST_CHARACTERS = 50_000
MOST_IMAGE_BYTES = 3_750_000  # 5 MB in base64, which is the most that some providers take
_ROWS_AT_ONCE = 500
_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)",
    re.DOTALL,
)


@frozen
class ToolResult:
    content: tuple[Json, ...]
    """MCP's text and image blocks."""
    is_error: bool = False

    @property
    def text(self) -> str:
        """The result for a protocol that carries only text."""
        return "\n".join(
            block.get("text", "[An image, which cannot be sent to this agent.]")
            for block in self.content
        )


def failure(message: str) -> ToolResult:
    return ToolResult((_text_block(redact(message)),), is_error=True)


def result_of(value: Any) -> ToolResult:
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("The tool returned a coroutine, and nothing here awaits it.")
    if isinstance(value, (Iterator, range)):
        value = itertools.islice(value, MOST_CHARACTERS)  # more items than this cannot be shown
        value = list(value)
    parts = value[:MOST_CHARACTERS] if type(value) in (list, tuple) else [value]
    images = [_image_bytes(part) for part in parts if _is_image(part)]
    if not images:
        return ToolResult((_text_block(_text(parts if type(value) in (list, tuple) else value)),))
    if sum(map(len, images)) > MOST_IMAGE_BYTES:
        raise ValueError(f"The result has more than {MOST_IMAGE_BYTES:,} bytes of images.")
    text = "\n".join(_text(part) for part in parts if not _is_image(part))
    return ToolResult((*([_text_block(text)] if text else []), *map(_image_block, images)))


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if hasattr(value, "iloc"):
        return _pandas_csv(value)
    if hasattr(value, "write_csv"):  # Polars
        return str(value.head(MOST_CHARACTERS).write_csv())
    return json_text(value)


def _pandas_csv(table: Any) -> str:
    text = ""
    for start in range(0, len(table) or 1, _ROWS_AT_ONCE):
        rows = table.iloc[start : start + _ROWS_AT_ONCE]
        text += rows.to_csv(index=has_labels(table), header=not start, lineterminator="\n")
        if len(text) > MOST_CHARACTERS:
            return f"[{len(table)} rows in all]\n{text}"
    return text


def _text_block(text: str) -> Json:
    if len(text) > MOST_CHARACTERS:
        text = (
            f"{text[:MOST_CHARACTERS]}\n[The result is incomplete: it was cut at "
            f"{MOST_CHARACTERS:,} characters. Ask for less at a time.]"
        )
    return {"type": "text", "text": text}


def _is_image(value: Any) -> bool:
    kind = type(value)
    if isinstance(value, (bytes, bytearray)):
        return _IMAGE.match(value) is not None
    return hasattr(kind, "savefig") or hasattr(kind, "_repr_png_")  # Matplotlib; Pillow


def _image_bytes(value: Any) -> bytes:
    if hasattr(value, "savefig"):
        value.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()
    data = value if isinstance(value, (bytes, bytearray)) else value._repr_png_()
    if not isinstance(data, (bytes, bytearray)):
        raise TypeError(f"This {type(value).__name__} gives no PNG. Return the image's bytes.")
    return bytes(data)


def _image_block(data: bytes) -> Json:
    kind = match.lastgroup if (match := _IMAGE.match(data)) else "png"
    return {"type": "image", "data": base64.b64encode(data).decode(), "mimeType": f"image/{kind}"}
