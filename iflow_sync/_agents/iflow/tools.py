"""iFlow's built-in tools: which to offer, and how to read their calls."""

from __future__ import annotations

import ntpath
import re
from collections.abc import Collection

from attrs import evolve

from ..._base.json import Json
from ..._data.enums import PermissionMode, ToolKind
from ..._data.options import Options
from ..._data.values import Diff
from ..profile import CallState

_BY_KIND = {
    ToolKind.READ: "read_file image_read",
    ToolKind.SEARCH: "list_directory glob search_file_content "
    "lsp_goto_definition lsp_find_references lsp_hover",
    ToolKind.EDIT: "write_file replace xml_escape save_memory",
    ToolKind.EXECUTE: "run_shell_command ReadCommandOutput",
    ToolKind.FETCH: "web_fetch web_search",
    ToolKind.THINK: "todo_write todo_read",
    ToolKind.SWITCH_MODE: "exit_plan_mode",
    ToolKind.OTHER: "task ask_user_question Skill",
}
TOOLS = {name: kind for kind, names in _BY_KIND.items() for name in names.split()}

WRITE_UNASKED = frozenset(("task", "xml_escape"))
# These never ask either: one calls iFlow's service, and the others start language servers.
_UNASKED = WRITE_UNASKED | {"web_search", "lsp_goto_definition", "lsp_find_references", "lsp_hover"}

_SHELL_TITLE = re.compile(r"(.*) \[(?:current working directory|in) ", re.DOTALL)
_WRITE_TITLE = re.compile(r"(?:Write to|写入) (.+)", re.DOTALL)


def named_by(words: Collection[str]) -> set[str]:
    return {name for name, kind in TOOLS.items() if name in words or kind in words}


def offered(options: Options) -> set[str]:
    """The tools that the lists allow, less those whose use the client could not prevent."""
    allowed = options.allowed_tools
    tools = (set(TOOLS) if allowed is None else named_by(allowed)) - named_by(
        options.disallowed_tools
    )
    approved = set(options.auto_approve)
    if options.permission_mode == PermissionMode.YOLO:
        approved.add("task")
    if (
        options.permission_mode == PermissionMode.PLAN
        or options.file_read_only
        or options.file_allowed_dirs is not None
    ):
        approved -= WRITE_UNASKED
    if not {"write_file", "replace", "run_shell_command"} <= tools:
        approved.discard("task")  # its sub-agents ignore the lists
    return tools - (_UNASKED - approved)


def describe(call: CallState, frame: Json) -> None:
    call.name = str(frame.get("toolName") or call.name or _unnamed(call))
    call.kind = TOOLS.get(call.name, call.kind)
    for holder in (frame, *(frame.get("content") or ())):
        if isinstance(arguments := holder.get("args"), dict):
            call.input = arguments
    if call.name == "read_file" and "absolute_path" in call.input:
        call.input = {"file_path": call.input["absolute_path"], **call.input}
    if isinstance(path := call.input.get("file_path"), str):
        call.content = tuple(_located(part, path) for part in call.content)
    if call.name == "run_shell_command" and (title := _SHELL_TITLE.match(call.title)):
        # The last match, since a command that holds these words must not hide its end.
        call.guessed_input = {"command": title[1]}
        call.title = str(call.input.get("command", title[1]))
    elif call.name == "write_file" and call.diffs:
        named = _WRITE_TITLE.fullmatch(call.title)
        diff = call.diffs[0]
        call.guessed_input = {"file_path": named[1] if named else diff.path}
        call.guessed_input["content"] = diff.new_text


def paths(call: CallState, *, exact: bool) -> list[str]:
    """A diff has only a file's name. `exact` refuses a title that may have lost some folders."""
    if call.locations:
        return call.locations
    if call.name == "save_memory":
        return [diff.path for diff in call.diffs]
    if call.name != "write_file" or not call.diffs:
        return []
    if call.input:
        return [call.diffs[0].path] if call.diffs[0].path == call.input.get("file_path") else []
    # iFlow drops the middle of a long path, but keeps every write inside its own folders.
    named = _WRITE_TITLE.fullmatch(call.title)
    parts = re.split(r"[/\\]", named[1]) if named else [""]
    is_shortened = "" in parts or any("..." in part for part in parts)
    return [] if not named or is_shortened or (exact and len(parts) > 1) else [named[1]]


def _located(part: str | Diff | Json, path: str) -> str | Diff | Json:
    if isinstance(part, Diff) and part.path == ntpath.basename(path):
        return evolve(part, path=path)
    return part


def _unnamed(call: CallState) -> str:
    """Without `--stream`, a permission request comes before anything has named its tool."""
    if call.kind == ToolKind.EDIT:
        return "replace" if call.locations else "write_file"
    if call.diffs:
        return "save_memory"
    names: dict[str, str] = {ToolKind.EXECUTE: "run_shell_command", ToolKind.FETCH: "web_fetch"}
    return names.get(call.kind) or ("" if call.title in TOOLS else call.title)
