"""Turns a command into what the operating system runs."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence

from .._base.errors import AgentNotFoundError

_WINDOWS_SUFFIXES = (".com", ".exe", ".bat", ".cmd")
_NEVER_TEXT_IN_CMD = '"%\r\n'


def find_program(name: str, env: Mapping[str, str]) -> str | None:
    """The absolute path of a program, looked up on the PATH of `env`."""
    if sys.platform == "win32":
        found = find_on_windows(name, _folders(env))
    else:
        import shutil  # which loads three compression libraries

        found = shutil.which(name, path=os.pathsep.join(_folders(env)))
    return found and os.path.abspath(found)


def can_start(name: str, env: Mapping[str, str], cwd: str) -> bool:
    """Whether another process, which runs in `cwd`, would find a program."""
    folders = [""] if os.path.dirname(name) else _folders(env)
    if sys.platform == "win32":
        folders = ["", *(folder.strip('"') for folder in folders)]
    return any(find_program(os.path.join(cwd, folder, name), env) for folder in folders)


def _folders(env: Mapping[str, str]) -> list[str]:
    if sys.platform == "win32":
        path = {name.upper(): value for name, value in env.items()}.get("PATH", "")
    else:
        path = env.get("PATH", os.defpath)
    return path.split(os.pathsep)


def find_on_windows(name: str, folders: Sequence[str]) -> str | None:
    """Unlike `shutil.which`, this skips the current folder and npm's shim for Unix shells."""
    suffixes = ("",) if name.lower().endswith(_WINDOWS_SUFFIXES) else _WINDOWS_SUFFIXES
    places = [""] if os.path.dirname(name) else [folder.strip('"') for folder in folders if folder]
    paths = (os.path.join(place, name + suffix) for place in places for suffix in suffixes)
    return next(filter(os.path.isfile, paths), None)


def command_line(command: Sequence[str], env: Mapping[str, str]) -> list[str] | str:
    """The first argument for `Popen`."""
    if not command:
        raise ValueError("The agent's command is empty.")
    program = find_program(command[0], env)
    if program is None:
        raise AgentNotFoundError(
            f"The program {command[0]!r} was not found. Install it, or give its full path."
        )
    words = [program, *command[1:]]
    if sys.platform == "win32" and program.lower().endswith((".bat", ".cmd")):
        shell = os.path.join(os.environ["SYSTEMROOT"], "System32", "cmd.exe")
        return f'"{shell}" /d /v:off /s /c "{quote_for_cmd(words)}"'
    return words


def quote_for_cmd(words: Sequence[str]) -> str:
    """Quote a batch file and its arguments, so that cmd.exe takes each as text."""
    quoted = []
    for index, word in enumerate(words):
        if any(character in word for character in _NEVER_TEXT_IN_CMD):
            raise ValueError(
                f"Item {index} of the agent's command holds a double quote, a percent sign or a "
                "line break, which cmd.exe would interpret. Remove it, or run the agent's script "
                "with node instead of its .cmd file."
            )
        # Backslashes before the closing quote are doubled, or they would escape it.
        quoted.append('"' + word + word[len(word.rstrip("\\")) :] + '"')
    return " ".join(quoted)
