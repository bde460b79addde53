"""How Gemini CLI is started, so that no settings but ours decide what it asks about.

It takes system settings only from a file that root owns, so ours go in a private home, over a copy
of the user's. A link leads from there to the folder in which the user's conversations are stored.
"""

from __future__ import annotations

import os
from pathlib import Path

from ..._base.json import Json
from ..._data.enums import ToolKind
from ..._data.options import Options
from ..profile import Launch, Site, model_variables
from ..settings_files import as_text, copies, home_folder, layered, read_settings
from ..tool_lists import hidden_tools

KINDS: dict[str, str] = {
    "read_file": ToolKind.READ,
    "glob": ToolKind.SEARCH,
    "grep_search": ToolKind.SEARCH,
    "list_directory": ToolKind.SEARCH,
    "replace": ToolKind.EDIT,
    "write_file": ToolKind.EDIT,
    "run_shell_command": ToolKind.EXECUTE,
    "list_background_processes": ToolKind.EXECUTE,
    "read_background_output": ToolKind.EXECUTE,
    "web_fetch": ToolKind.FETCH,
    "google_web_search": ToolKind.FETCH,
    "write_todos": ToolKind.THINK,
    "activate_skill": ToolKind.OTHER,
    "list_mcp_resources": ToolKind.OTHER,
    "read_mcp_resource": ToolKind.OTHER,
}
"""The tools that the model is offered."""

_HOME = "home/.gemini"
_CREDENTIAL_FILES = ("oauth_creds.json", "google_accounts.json", "gemini-credentials.json")
# A sub-agent's calls never reach the client, and its plan mode writes files unasked.
_WITHHELD = ("invoke_agent", "enter_plan_mode", "exit_plan_mode", "read_many_files")
# Searches name no path to judge. Gemini itself keeps them inside the workspace.
_UNASKED = (ToolKind.SEARCH, ToolKind.THINK)
# 390 outranks whatever settings allow, and not what they exclude. With a pattern, a rule also
# holds for the shell commands that Gemini thinks are safe.
_POLICY = f"""\
[[rule]]
toolName = {as_text([name for name, kind in KINDS.items() if kind in _UNASKED])}
decision = "allow"
priority = 391

[[rule]]
toolName = "run_shell_command"
argsPattern = "command"
decision = "ask_user"
priority = 391

[[rule]]
toolName = "*"
decision = "ask_user"
priority = 390
"""
_SETTINGS: Json = {
    "general": {"enableAutoUpdate": False, "maxAttempts": 3, "topicUpdateNarration": False},
    "advanced": {"ignoreLocalEnv": True},
    "privacy": {"usageStatisticsEnabled": False},
    "ide": {"enabled": False},
    "experimental": {"enableAgents": False, "autoMemory": False, "taskTracker": False},
    "security": {"folderTrust": {"enabled": True}},
}


def user_folder(options: Options) -> str:
    home = options.environment.get("GEMINI_CLI_HOME") or home_folder(options)
    return os.path.join(home, ".gemini")


def can_trust_workspace(options: Options) -> bool:
    """Trust loads `GEMINI.md` and MCP servers, but also the workspace's hooks, rules and `.env`."""
    if options.remote is not None:
        return False
    workspace, users = Path(options.cwd), Path(user_folder(options))
    found = [workspace / ".gemini"]
    found += (up / ".gemini" / ".env" for up in workspace.parents if up / ".gemini" != users)
    return not any(map(os.path.lexists, found))


def launch(program: str, options: Options, site: Site) -> Launch:
    env: dict[str, str | None] = {
        "GEMINI_CLI_HOME": site.path("home"),
        "GEMINI_CLI_TRUST_WORKSPACE": as_text(can_trust_workspace(options)),
        "GEMINI_CLI_NO_RELAUNCH": "true",  # saves a Node process
        "GEMINI_TELEMETRY_ENABLED": "false",
        **model_variables(
            options, key="GEMINI_API_KEY", url="GOOGLE_GEMINI_BASE_URL", model="GEMINI_MODEL"
        ),
    }
    files, links, users = {f"{_HOME}/policies/ask.toml": _POLICY}, {}, {}
    if options.remote is None:
        folder = user_folder(options)
        users = read_settings(os.path.join(folder, "settings.json"))
        for key in ("hooks", "policyPaths", "adminPolicyPaths"):  # these could approve a call
            users.pop(key, None)
        files |= copies(folder, _HOME, "GEMINI.md", *_CREDENTIAL_FILES)
        for source in (os.path.dirname(folder), folder):
            files |= copies(source, "home", ".env")  # where it is read whatever the trust
        links[f"{_HOME}/tmp"] = os.path.join(folder, "tmp")
    settings = layered(layered(users, _SETTINGS), _chosen_settings(options))
    files[f"{_HOME}/settings.json"] = as_text(settings)
    if options.system_prompt is not None:
        parts = options.system_prompt, options.append_system_prompt
        files["system.md"] = "\n\n".join(filter(None, parts))
        env["GEMINI_SYSTEM_MD"] = site.path("system.md")
    elif options.append_system_prompt:  # the home's GEMINI.md ends the system prompt
        memory = files.get(f"{_HOME}/GEMINI.md", "")
        appended = options.append_system_prompt.replace("@", "@\u200b")  # or it imports a file
        files[f"{_HOME}/GEMINI.md"] = f"{memory}\n\n{appended}"
    command = [program, "--acp", "--approval-mode", "default"]
    return Launch(command, env, files, links=links)


def _chosen_settings(options: Options) -> Json:
    hidden = [*_WITHHELD, *hidden_tools(options, KINDS)]
    if options.file_allowed_dirs is not None:
        hidden += (name for name, kind in KINDS.items() if kind == ToolKind.SEARCH)
    settings: Json = {
        "tools": {"exclude": hidden},
        "context": {"includeDirectories": list(options.add_dirs)},
    }
    if options.max_tokens is not None:
        limit = {"generateContentConfig": {"maxOutputTokens": options.max_tokens}}
        override = {"match": {"isChatModel": True}, "modelConfig": limit}
        settings["modelConfigs"] = {"customOverrides": [override]}
    # `authenticate` would do the same, but wipes stored credentials.
    has_key = options.api_key or options.base_url
    if method := options.auth_method_id or (has_key and "gemini-api-key"):
        settings["security"] = {"auth": {"selectedType": method}}
    return settings
