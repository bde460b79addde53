"""The `iflow-sync` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from .._base.errors import AgentNotFoundError, IFlowError
from .._dialogue.describe import one_line
from . import batch, chat, doctor, serve
from .failures import CLOSED_PIPE, INTERRUPTED, USAGE, exit_code, explain
from .screen import Screen

COMMANDS = (chat, batch, serve, doctor)
"""Each module has `SUMMARY`, `add_arguments(parser)` and `run(arguments, screen) -> exit code`.

All are imported for every run, so a module imports what is heavy inside `run`.
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(USAGE, f"iflow-sync: {one_line(message)} (see `{self.prog} --help`)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="iflow-sync", description="Talk to a coding agent.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"iflow-sync {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in COMMANDS:
        name, summary = module.__name__.rpartition(".")[2], module.SUMMARY
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the shell, so this gets its descriptor
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115
    arguments = _parser().parse_args(argv)
    try:
        with Screen() as screen:
            try:
                code: int = arguments.run(arguments, screen)
            except BrokenPipeError:
                raise
            except (IFlowError, OSError, ValueError) as error:
                is_list = isinstance(error, AgentNotFoundError)  # of install commands
                screen.complain(*(explain(error).splitlines() if is_list else [explain(error)]))
                return exit_code(error)
            return code
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        for stream in (sys.stdout, sys.stderr):  # or Python's last flush fails again, aloud
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return CLOSED_PIPE
