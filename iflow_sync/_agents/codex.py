"""Codex, through Zed's ACP adapter. Its settings are overridden on the command line."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from .._base.json import Json
from .._data.enums import PermissionMode, ToolKind
from .._data.options import Options
from .profile import CallState, Launch, Profile, Site, Support, enforced, works
from .remote_script import files_question
from .settings_files import home_folder

_KINDS = {"apply_patch": ToolKind.EDIT, "shell": ToolKind.EXECUTE}
_OURS = "iflow_sync"
_KEY = "IFLOW_SYNC_MODEL_KEY"
_OPENAI = "https://api.openai.com/v1"
# Each acts unasked, or outlives the turn. A shell snapshot would put the key on the disk.
_FEATURES_OFF = "hooks plugins apps multi_agent memories goals shell_snapshot"
_SETTINGS: Json = {
    # Its read-only preset runs any command unasked in a sandbox. This pair asks first.
    "approval_policy": "untrusted",
    "sandbox_mode": "read-only",
    "approvals_reviewer": "user",
    "notify": [],
    "web_search": "disabled",
    "analytics.enabled": False,
    "feedback.enabled": False,
    "check_for_update_on_startup": False,
    **{f"features.{name}": False for name in _FEATURES_OFF.split()},
}
_CONFIG, _RULES = "config.toml", "rules/*.rules"
_REAL_TMP = """printf '%s\\0' /tmp "$(cd /tmp && pwd -P)\""""
_MCP_TABLE = re.compile(r'^\s*\[mcp_servers\."?([\w-]+)', re.MULTILINE)
_RULE = re.compile(r"^\s*prefix_rule\(", re.MULTILINE)
_STRICT_DECISION = re.compile(r"""^[^#\n]*decision\s*=\s*["'](prompt|forbidden)""", re.MULTILINE)


class Codex(Profile):
    name = "Codex"
    program = "codex-acp"
    install = "Install it with `npm install -g @zed-industries/codex-acp`."
    wire_names = ("codex-acp",)
    launch_sets_model = True
    tool_kinds = _KINDS
    protected = (".codex", ".agents")
    notice = re.compile(
        r"Model metadata for `|Context compacted\n|Heads up: Long threads and multiple compactions"
        r"|Falling back from WebSockets|Under-development features enabled:"
        r"|This session was recorded with model `"
    )

    def __init__(self, options: Options, *, launched: bool) -> None:
        super().__init__(options, launched=launched)
        self._arguments: dict[str, tuple[str, Json]] = {}
        self._stored_remotely: dict[str, str] = {}

    def support(self) -> dict[str, Support]:
        # Tool lists and allowed folders are refused: it runs `cat` and the like unasked.
        support = super().support() | enforced("add_dirs file_read_only")
        launched = works("api_key base_url system_prompt append_system_prompt")
        return support | launched if self.launched else support

    def check(self) -> None:
        self._stored_remotely = self._survey()
        self.agent_mode(self.options.permission_mode, ())

    def capacity(self) -> int:
        return 16

    def launch(self, site: Site) -> Launch:
        options, settings = self.options, dict(_SETTINGS)
        env, files = {}, {}
        # A trusted project's own settings could name servers to start, or rules that allow.
        cwd = PurePosixPath(options.cwd) if options.remote else PurePath(options.cwd)
        untrusted = {"trust_level": "untrusted"}
        settings["projects"] = {str(folder): untrusted for folder in (cwd, *cwd.parents)}
        for _, text in self._stored(_CONFIG):
            settings |= {f"mcp_servers.{name}.enabled": False for name in _MCP_TABLE.findall(text)}
        if options.api_key or options.base_url:
            provider = {
                "name": _OURS,
                "base_url": options.base_url or _OPENAI,
                "wire_api": "responses",
                "request_max_retries": 2,
                "stream_max_retries": 1,
            }
            if options.api_key:
                provider["env_key"], env[_KEY] = _KEY, options.api_key
                settings["shell_environment_policy.ignore_default_excludes"] = False
            settings |= {"model_provider": _OURS, f"model_providers.{_OURS}": provider}
        if options.model is not None:
            settings["model"] = options.model
        if options.system_prompt is not None:
            files["system.md"] = options.system_prompt or "."
            settings["model_instructions_file"] = site.path("system.md")
        if appended := options.append_system_prompt:
            # Any local user can read a command line. The only other way in is the settings file of
            # the project that the process starts in, which need not be a conversation's.
            text = f"{appended}\n\nThe workspace root is {cwd}, whatever <workspace_roots> says."
            files[f".codex/{_CONFIG}"] = f"developer_instructions={_toml(text)}"
            files[".git"] = ""  # ends its search for the project's root
            settings["projects"][self._real_path(site.scratch)] = {"trust_level": "trusted"}
        overrides = (f"--config={name}={_toml(value)}" for name, value in settings.items())
        return Launch([self.program, *overrides], env, files, site.scratch if appended else None)

    def _real_path(self, scratch: str) -> str:
        """It looks its folder up with links followed, and on macOS `/tmp` and `/var` are links."""
        if self.options.remote is not None:
            return scratch.replace("/tmp", self._stored_remotely.get("/tmp", "/tmp"), 1)
        return os.path.realpath(scratch) if os.path.isabs(scratch) else scratch

    def _survey(self) -> dict[str, str]:
        remote = self.options.remote
        question = files_question("${CODEX_HOME:-$HOME/.codex}", (_CONFIG, _RULES))
        return remote.survey(self.options, _REAL_TMP, question) if remote and self.launched else {}

    def _stored(self, pattern: str) -> Iterator[tuple[PurePath, str]]:
        """The user's own settings files."""
        for name, text in self._stored_remotely.items():
            if PurePosixPath(name).match(pattern):
                yield PurePosixPath(name), text
        if self.launched and self.options.remote is None:
            chosen = self.options.environment.get("CODEX_HOME")
            for path in Path(chosen or f"{home_folder(self.options)}/.codex").glob(pattern):
                with suppress(OSError):
                    yield path, path.read_text(encoding="utf-8", errors="replace")

    def agent_mode(self, mode: str, offered: Collection[str]) -> str | None:
        for path, text in self._stored(_RULES) if mode != PermissionMode.YOLO else ():
            if len(_RULE.findall(text)) > len(_STRICT_DECISION.findall(text)):
                raise self.refuse(
                    f"asking about the commands that {path} allows. Remove those rules, or name "
                    "another settings folder with env={'CODEX_HOME': ...}."
                )
        # Choosing a preset would undo the launch's policy; the other two also rewrite config.toml.
        return None if self.launched else "read-only"

    def correct(self, call: CallState, frame: Json) -> None:
        # Its `rawInput` is an internal event, from which the tool and its arguments are recovered.
        event = frame.get("rawInput")
        if not isinstance(event, dict):
            return
        if "server" in event and "tool" in event:
            call.name = f"mcp__{event['server']}__{event['tool']}"
            call.input = event.get("arguments") or {}
            self._arguments[call.id] = call.title, call.input
        elif call.id in self._arguments and "server_name" in event:
            call.title, call.input = self._arguments.pop(call.id)
        elif isinstance(changes := event.get("changes"), dict):
            moved = [change["move_path"] for change in changes.values() if change.get("move_path")]
            call.name, call.kind, call.locations = "apply_patch", ToolKind.EDIT, [*changes, *moved]
            call.input = {"file_path": next(iter(changes), ""), "changes": changes}
        elif isinstance(words := event.get("command"), list):
            # It calls a command that looks like reading a read, which the gate would let through.
            call.name, call.kind = "shell", ToolKind.EXECUTE
            is_wrapped = len(words) == 3 and words[1] in ("-lc", "-c")
            command = words[2] if is_wrapped else shlex.join(words)
            call.input = {"command": command, "cwd": event.get("cwd")}

    def paths(self, call: CallState) -> list[str]:
        return call.locations if call.name == "apply_patch" else []


def _toml(value: Any) -> str:
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
    return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"


PROFILE = Codex
