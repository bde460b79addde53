"""How Qwen Code is started, so that no settings but ours decide what it asks about.

It gets a private home, which holds a copy of the user's settings and our sub-agents, and a private
system settings file, which outranks all others. Conversations are stored in the user's own home.

Qwen judges the trust of two folders. A conversation's folder must be trusted for its settings and
`.env` to count, and never is. The process's folder must be trusted for `QWEN.md` and MCP servers
to load, so the process runs in the scratch folder, which is. `qwen serve` is the exception: it
writes only in a trusted workspace, so it is started only in one without `workspace_settings`.
"""

from __future__ import annotations

import itertools
import os
import re
import sys
from pathlib import Path

from ..._base.json import Json
from ..._data.config import SubAgentConfig
from ..._data.enums import ToolKind
from ..._data.options import Options
from ..profile import ZERO_WIDTH_SPACE, Launch, Site, model_variables
from ..settings_files import as_text, copies, home_folder, layered, read_settings
from ..tool_lists import hidden_tools, named_tools

KINDS: dict[str, str] = {
    "read_file": ToolKind.READ,
    "zoom_image": ToolKind.READ,
    "glob": ToolKind.SEARCH,
    "grep_search": ToolKind.SEARCH,
    "list_directory": ToolKind.SEARCH,
    "edit": ToolKind.EDIT,
    "write_file": ToolKind.EDIT,
    "notebook_edit": ToolKind.EDIT,
    "run_shell_command": ToolKind.EXECUTE,
    "web_fetch": ToolKind.FETCH,
    "web_search": ToolKind.FETCH,
    "todo_write": ToolKind.THINK,
    "ask_user_question": ToolKind.THINK,
    "exit_plan_mode": ToolKind.SWITCH_MODE,
    "agent": ToolKind.OTHER,
    "skill": ToolKind.OTHER,
    "task_stop": ToolKind.OTHER,
    "read_mcp_resource": ToolKind.OTHER,
}
"""The tools that the model is offered."""

GENERAL_SUB_AGENT = "general-purpose"

_LINUX_SYSTEM_SETTINGS = "/etc/qwen-code/settings.json"
_SYSTEM_SETTINGS = {
    "darwin": "/Library/Application Support/QwenCode/settings.json",
    "win32": r"C:\ProgramData\qwen-code\settings.json",
}
# These act without asking, work on after the turn, or reach other conversations.
_WITHHELD = """artifact create_sub_session cron_create cron_delete cron_list enter_plan_mode
    enter_worktree exec exit_worktree get_goal image_gen list_agents loop_wakeup monitor
    propose_goal record_artifact record_source report_findings save_memory send_message update_goal
    workflow""".split()  # noqa: SIM905
# Qwen's own two edit files unasked and run in the background, so these take their names.
_STANDARD_SUB_AGENTS = (
    SubAgentConfig(
        GENERAL_SUB_AGENT,
        "Carries out a task of several steps.",
        "Do the task that you are given, and no more. Then report what you did and found.",
    ),
    SubAgentConfig(
        "Explore",
        "Finds files and code, and answers questions about them.",
        "Search and read until you can answer. Report what you found, with absolute paths.",
        (ToolKind.READ, ToolKind.SEARCH),
    ),
)
_SETTINGS: Json = {
    "$version": 4,
    "general": {"enableAutoUpdate": False},
    "ide": {"enabled": False},  # an editor's word on trust would outrank ours
    "ui": {"enableFollowupSuggestions": False},
    "security": {"folderTrust": {"enabled": True}},
    "memory": dict.fromkeys(
        ("enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill"), False
    ),
    "experimental": dict.fromkeys(("cron", "agentTeam", "artifact", "emitToolUseSummaries"), False),
    "agents": {"crossSessionMessaging": False},
    # Two of its three nested retry loops stop at this. The third makes seven attempts.
    "model": {"maxSubagentDepth": 1, "generationConfig": {"maxRetries": 0}},
    "tools": {
        "approvalMode": "default",
        "codeModeOnly": False,
        "discoveryCommand": "",
        "listDirectory": {"enabled": True},
        "todoWrite": {"enabled": True},
        "toolSearch": {"enabled": False},
    },
    # A rule to ask outranks every rule to allow.
    "permissions": {
        "ask": [
            "mcp__*",
            *(name for name in KINDS if KINDS[name] not in (ToolKind.THINK, ToolKind.SWITCH_MODE)),
        ]
    },
}
_VARIABLES: dict[str, str | None] = {
    "QWEN_USAGE_STATISTICS_ENABLED": "false",
    "QWEN_TELEMETRY_ENABLED": "false",
    "QWEN_DISABLE_AUTO_TITLE": "1",
    "QWEN_CODE_DISABLE_PRECONNECT": "1",
    "QWEN_CODE_LEGACY_MCP_BLOCKING": "1",  # or the first prompt goes before the tools are known
    "QWEN_CODE_NO_RELAUNCH": "true",  # saves a Node process
    "QWEN_CODE_UNATTENDED_RETRY": "0",
    # In these modes it ignores the rules in its settings.
    "QWEN_CODE_SAFE_MODE": "0",
    "QWEN_CODE_SIMPLE": "0",
}


def sub_agents(options: Options) -> dict[str, SubAgentConfig]:
    """The sub-agents that we define, by their lower-case names."""
    return {agent.agent_type.lower(): agent for agent in (*_STANDARD_SUB_AGENTS, *options.agents)}


def user_folder(options: Options) -> str:
    chosen = options.environment.get("QWEN_HOME")
    default = os.path.join(home_folder(options), ".qwen")
    return os.path.abspath(os.path.expanduser(chosen)) if chosen else default


def workspace_settings(options: Options) -> list[Path]:
    """The files that Qwen would obey if it trusted the workspace."""
    workspace, home = Path(options.cwd).resolve(), Path(home_folder(options)).resolve()
    folders = list(itertools.takewhile(home.__ne__, (workspace, *workspace.parents)))
    found = [folder / name for folder in folders for name in (".env", ".qwen/.env")]
    found += (folder / ".qwen/settings.json" for folder in folders[:1])
    return [path for path in found if os.path.lexists(path)]


def passes_media(options: Options) -> bool:
    """Qwen drops images and sounds unless it knows the model's name, or is told to pass them.

    It is told only when there are some, or reading a picture would fail a turn on a text-only
    model. A remote conversation may not survive the restart, so there it is always told.
    """
    return options.has_media or options.remote is not None


def launch(program: str, options: Options, site: Site) -> Launch:
    trusted = [site.scratch] if site.port is None else [site.scratch, options.cwd]
    files = {
        "trusted.json": as_text(dict.fromkeys(trusted, "TRUST_FOLDER")),
        ".env": "",  # ends its search for one, which would go on to the shared temporary folder
    }
    env = {
        **_VARIABLES,
        **model_variables(
            options, key="OPENAI_API_KEY", url="OPENAI_BASE_URL", model="OPENAI_MODEL"
        ),
        "QWEN_CODE_SYSTEM_SETTINGS_PATH": site.path("system.json"),
        "QWEN_CODE_TRUSTED_FOLDERS_PATH": site.path("trusted.json"),
    }
    settings = layered(_SETTINGS, _chosen_settings(options)) | {"disableAllHooks": True}
    if passes_media(options):
        modalities = {"image": True, "audio": True}
        settings = layered(settings, {"model": {"generationConfig": {"modalities": modalities}}})
    given = options.environment
    if options.remote is None:
        system = given.get("QWEN_CODE_SYSTEM_SETTINGS_PATH") or _SYSTEM_SETTINGS.get(
            sys.platform, _LINUX_SYSTEM_SETTINGS
        )
        settings = _over_administrators(read_settings(system), settings)
        defaults = os.path.join(os.path.dirname(system), "system-defaults.json")
        home, stored = _private_home(options)
        files |= home
        env["QWEN_HOME"] = site.path("home")
        env["QWEN_RUNTIME_DIR"] = given.get("QWEN_RUNTIME_DIR") or stored
    else:  # that machine's files cannot be read from here, but can be made the lowest layer
        defaults = _LINUX_SYSTEM_SETTINGS
    env["QWEN_CODE_SYSTEM_DEFAULTS_PATH"] = given.get("QWEN_CODE_SYSTEM_DEFAULTS_PATH") or defaults
    # Its flag for this would show the text to every local user.
    if (appended := options.append_system_prompt) and options.remote is None:
        # A rule loses its own header, and its HTML comments.
        rule = appended.replace("<!--", f"<!{ZERO_WIDTH_SPACE}--")
        files["home/rules/instructions.md"] = f"---\ndescription: Instructions\n---\n{rule}"
    elif appended:  # the home is not ours, and a context file is named relative to it
        # A bare @path would import that file.
        files["instructions.md"] = re.sub(r"(?<!\S)@", f"@{ZERO_WIDTH_SPACE}", appended)
        names = ["QWEN.md", "AGENTS.md", "/".join([".."] * 32) + site.path("instructions.md")]
        settings = layered(settings, {"context": {"fileName": names}})
    files["system.json"] = as_text(settings)
    if options.system_prompt is not None:
        files["system.md"] = options.system_prompt
        env["QWEN_SYSTEM_MD"] = site.path("system.md")
    if options.max_tokens is not None:
        env["QWEN_CODE_MAX_OUTPUT_TOKENS"] = str(options.max_tokens)
    if site.port is None:
        arguments = ["--acp", "--approval-mode", "default"]
    else:
        arguments = ["serve", "--no-web", "--require-auth", "--hostname", "127.0.0.1"]
        arguments += ["--port", str(site.port), "--workspace", options.cwd]
        env["QWEN_SERVER_TOKEN"] = site.token
    return Launch([program, *arguments], env, files, cwd=site.scratch)


def _chosen_settings(options: Options) -> Json:
    settings: Json = {
        "tools": {"disabled": [*_WITHHELD, *hidden_tools(options, KINDS)]},
        "context": {"includeDirectories": list(options.add_dirs)},
    }
    if options.model:
        settings["model"] = {"name": options.model}
    if options.api_key or options.base_url:
        settings["modelProviders"] = None  # a stored one brings its own address and key
        settings["security"] = {"auth": {"selectedType": "openai"}}
    if options.auth_method_id:  # `authenticate` would store the choice
        settings["security"] = {"auth": {"selectedType": options.auth_method_id}}
    return settings


def _over_administrators(theirs: Json, ours: Json) -> Json:
    if theirs.get("hooks"):
        # Hooks have one switch for all sources, so the workspace's skills, which can have some, go.
        ours = layered(ours, {"skills": {"disabledLevels": ["project"]}})
        del ours["disableAllHooks"]
    return layered(theirs, ours)


def _private_home(options: Options) -> tuple[dict[str, str], str]:
    """Its files, and the folder in which the user's conversations are stored."""
    folder = user_folder(options)
    settings = read_settings(os.path.join(folder, "settings.json"))
    settings.pop("hooks", None)  # one can answer a permission request before we see it
    settings = layered(settings, {"skills": {"directories": [os.path.join(folder, "skills")]}})
    files = {"home/settings.json": as_text(settings)}
    files |= copies(folder, "home", "QWEN.md", "AGENTS.md", "output-language.md", ".env")
    for name, agent in sub_agents(options).items():
        files[f"home/agents/{name}.md"] = _definition(agent)
    return files, (settings.get("advanced") or {}).get("runtimeOutputDir") or folder


def _definition(agent: SubAgentConfig) -> str:
    fields: Json = {
        "name": agent.agent_type,
        "description": f"{agent.when_to_use} (Call it with run_in_background: false.)",
        "approvalMode": "default",
        "background": False,
    }
    if agent.allowed_tools:
        fields["tools"] = named_tools(agent.allowed_tools, KINDS)
    if agent.model:
        fields["model"] = agent.model
    header = "".join(f"{key}: {as_text(value)}\n" for key, value in fields.items())
    prompt = agent.system_prompt.replace("${", "$\u200b{")  # or it is taken for a template
    return f"---\n{header}---\n{prompt}\n"
