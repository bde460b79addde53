"""A prompt and its attachments, read and checked before anything is sent."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from attrs import field, frozen

from .options import Options

Files = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# `mimetypes` depends on the machine, and takes .ts source for video.
_MEDIA_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".bmp": "image/bmp",
    ".wav": "audio/wav",
    ".mp3": "audio/mpeg",
    ".m4a": "audio/mp4",
    ".ogg": "audio/ogg",
    ".flac": "audio/flac",
}
_COMMAND = re.compile(r"/(\S+)\s*(.*)", re.DOTALL)
_ARGUMENTS = re.compile(r"\{\{args\}\}|\$ARGUMENTS")


@frozen
class Attachment:
    """A file's content: text with plain line ends, or an image or a sound in base64."""

    path: str
    mime_type: str
    content: str = field(repr=False)

    @property
    def kind(self) -> str:
        """`text`, `image` or `audio`."""
        return self.mime_type.partition("/")[0]

    def inlined(self) -> str:
        """A text file as part of a prompt, for an agent that takes nothing else."""
        return f"Contents of {os.path.basename(self.path)}:\n{self.content}"


@frozen
class Prompt:
    text: str
    attachments: tuple[Attachment, ...] = ()
    is_command: bool = False
    """The text is one of the agent's own slash commands, and is meant to run."""

    @property
    def has_media(self) -> bool:
        return any(file.kind != "text" for file in self.attachments)


def compose(text: str, files: Files | None, options: Options) -> Prompt:
    if not isinstance(text, str):
        raise TypeError(f"A prompt is a str, not {type(text).__name__}.")
    if isinstance(files, (str, os.PathLike)):
        files = [files]
    elif hasattr(files, "read"):  # whose lines would be taken for paths
        raise TypeError("files= takes paths, not an open file.")
    attachments, room = [], options.max_message_size
    for path in files or ():
        attachments.append(_attach(os.path.abspath(os.path.expanduser(path)), room))
        room -= len(attachments[-1].content)
    if not attachments and (not text or text.isspace()):
        raise ValueError("The prompt is empty.")
    return Prompt(_expand_command(str(text), options), tuple(attachments))


def _expand_command(text: str, options: Options) -> str:
    match = _COMMAND.match(text) if options.commands else None
    if match is None or match[1] not in options.commands:
        return text
    arguments = match[2]
    expanded, places = _ARGUMENTS.subn(lambda _: arguments, options.commands[match[1]])
    return expanded if places or not arguments else f"{expanded}\n\n{arguments}"


def _attach(path: str, room: int) -> Attachment:
    if os.path.getsize(path) > room:
        raise ValueError(f"Attaching {path} would make the prompt larger than max_message_size=.")
    if not os.path.isfile(path):
        raise ValueError(f"{path} is not a file. For a folder, use cwd= or add_dirs=.")
    if mime_type := _MEDIA_TYPES.get(os.path.splitext(path)[1].lower()):
        import base64

        with open(path, "rb") as media:
            return Attachment(path, mime_type, base64.b64encode(media.read()).decode())
    try:
        with open(path, encoding="utf-8-sig") as file:
            if "\0" not in (text := file.read()):
                return Attachment(path, "text/plain", text)
    except UnicodeDecodeError:
        pass
    raise ValueError(
        f"{path} is not UTF-8 text, an image or a sound. Save it as UTF-8, "
        "or name it in the prompt so that the agent reads it with its own tools."
    )
