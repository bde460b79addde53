"""Gemini CLI."""

from __future__ import annotations

import re
from collections.abc import Collection

from ..._base.json import Json
from ..._data.enums import ToolKind
from ..._data.values import Usage
from ..._turns.turn import Turn
from ..profile import CallState, Launch, Profile, Site, Support, enforced, usage_from, works
from .launch import KINDS, can_trust_workspace, launch

_SESSIONS_PER_PROCESS = 16
_LONGEST_TOOL_NAME = 63
# It replays what the model was sent, with a mark in brackets for each part that is no text.
_ADDITIONS = {
    "user_message_chunk": re.compile(
        r"\A<session_context>\n.*</session_context>|\A\[Function Response: [\w.:-]+\].*"
        r"|\n--- Content from referenced context ---\n.*",
        re.DOTALL,
    ),
    "agent_message_chunk": re.compile(r"\[Function Call: [\w.:-]+\]"),
}


class Gemini(Profile):
    name = "Gemini CLI"
    program = "gemini"
    install = "Install it with `npm install -g @google/gemini-cli`."
    wire_names = ("gemini-cli",)
    launch_sets_model = True
    uses_client_files = False  # with them it cannot create a file
    needs_structured_results = True
    tool_kinds = KINDS
    protected = (".gemini",)
    notice = re.compile(r"\[MODE_UPDATE\] \w+$")

    def support(self) -> dict[str, Support]:
        support = super().support() | enforced("max_turns")
        if self.launched:
            support |= works(
                "api_key base_url system_prompt append_system_prompt allowed_tools "
                "disallowed_tools add_dirs max_tokens"
            ) | enforced("file_allowed_dirs file_read_only")
        refused = ["file_access", "file_max_size"]
        if self.launched and self.options.remote:
            refused += "session_id", "mcp_servers", "tools"
        return {name: how for name, how in support.items() if name not in refused}

    def check(self) -> None:
        options = self.options
        if not self.launched:
            return
        if options.remote and not (options.api_key or options.env):
            raise self.refuse("remote= without api_key=, or credentials in env=.")
        if (options.mcp_servers or options.tools) and not can_trust_workspace(options):
            raise self.refuse(
                "mcp_servers= or tools= in a workspace that has a .gemini folder: it would also "
                "run that folder's hooks. Choose another cwd=, and name this one in add_dirs=."
            )

    def launch(self, site: Site) -> Launch:
        return launch(self.program, self.options, site)

    def capacity(self) -> int:
        return _SESSIONS_PER_PROCESS

    def authentication(self, hello: Json) -> Json | None:
        return None if self.launched else super().authentication(hello)

    def replayed(self, update: Json) -> Json | None:
        if additions := _ADDITIONS.get(update["sessionUpdate"]):
            text = additions.sub("", update["content"]["text"])
            return update | {"content": {"type": "text", "text": text}} if text else None
        return update

    def correct(self, call: CallState, frame: Json) -> None:
        """It sends no arguments, and a tool's name only as the start of the call's id."""
        mcp = ((frame.get("_meta") or {}).get("gemini-cli") or {}).get("mcp")
        if mcp:
            [call.name] = self.tool_names(mcp["server_name"], mcp["tool_name"])
        elif not call.name and "__" in call.id:
            call.name = call.id.partition("__")[0]
        if call.name in KINDS:
            call.kind = KINDS[call.name]
        elif call.name.startswith("mcp_"):  # its kind is only what its server claims
            call.kind = ToolKind.OTHER
        if call.name == "run_shell_command" and "title" in frame:
            call.guessed_input = {"command": call.title}
        elif call.name == "write_file" and call.diffs:
            call.guessed_input = {
                "file_path": call.diffs[0].path,
                "content": call.diffs[0].new_text,
            }

    def tool_names(self, server: str, tool: str) -> Collection[str]:
        name = "mcp_" + re.sub(r"[^\w.:-]", "_", f"{server}_{tool}", flags=re.ASCII).removeprefix(
            "mcp_"
        )
        return (name if len(name) <= _LONGEST_TOOL_NAME else f"{name[:30]}...{name[-30:]}",)

    def may_name_mcp_tool(self, start: str) -> bool:
        return re.match(r"mcp(?!__)", start) is not None

    def count_update(self, update: Json, turn: Turn) -> None:
        if update["sessionUpdate"] == "usage_update":  # one follows each model call
            turn.count(None, model_calls=1)

    def usage_in_result(self, result: Json) -> Usage | None:
        """Thoughts are output too, but it counts them apart. A command reports zeros."""
        counts = result.get("usage") or {}
        if not counts.get("totalTokens"):
            return None
        output = counts["outputTokens"] + (counts.get("thoughtTokens") or 0)
        return usage_from(counts | {"outputTokens": output, "totalTokens": None})


PROFILE = Gemini
