"""Reads and layers agents' settings files, which are JSON with comments."""

from __future__ import annotations

import os
import re

from .._base.errors import AgentError
from .._base.json import Json, dumps, loads
from .._data.options import Options

_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def home_folder(options: Options) -> str:
    variable = "USERPROFILE" if os.name == "nt" else "HOME"
    return options.environment.get(variable) or os.path.expanduser("~")


def _read_text(path: str) -> str:
    """A file's text, which is empty if there is no such file."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return ""
    except OSError as error:
        raise AgentError(f"The agent's file {path} cannot be read: {error.strerror}.") from None


def read_settings(path: str) -> Json:
    """Parse JSON that may have comments."""
    try:
        settings = loads(_STRING_OR_COMMENT.sub(r"\1", _read_text(path)).strip() or "{}")
    except ValueError:
        settings = None
    if not isinstance(settings, dict):
        raise AgentError(f"The agent's settings in {path} are not a JSON object. Mend the file.")
    return settings


def layered(lower: Json, upper: Json) -> Json:
    """Merge settings. Lists are joined, so that no rule of either layer is lost."""
    merged = dict(lower)
    for key, value in upper.items():
        below = merged.get(key)
        if isinstance(value, dict) and isinstance(below, dict):
            value = layered(below, value)
        elif isinstance(value, list) and isinstance(below, list):
            value = [*below, *value]
        merged[key] = value
    return merged


def as_text(value: object) -> str:
    return dumps(value).decode()


def copies(folder: str, destination: str, *names: str) -> dict[str, str]:
    """The text of those of the files that exist, by their paths under `destination`."""
    texts = {f"{destination}/{name}": _read_text(os.path.join(folder, name)) for name in names}
    return {path: text for path, text in texts.items() if text}
