"""One real agent with a scripted model, a workspace and a home of its own."""

import shutil
from pathlib import Path

import pytest

from .install import bare_environment, node_modules
from .model import Answer, Call

API_KEY = "sk-scripted-0123456789"


class Rig:
    """`Client(**rig.options)` starts the agent. The methods build its tool calls for the script.

    Paths are relative to the workspace, unless they are absolute.
    """

    name = None
    model_name = "scripted-model"
    api_path = "/v1"
    _todo_tool = "todo_write"
    _todo_text = "content"
    _subagent_tool = "task"
    _general_subagent = "general-purpose"
    _runs_subagents_in_background = False

    def __init__(self, folder, model):
        self.model = model
        self.workspace = folder / "workspace"
        self.home = folder / "home"
        temporary = folder / "tmp"
        for path in (self.workspace, self.home, temporary):
            path.mkdir()
        env = bare_environment(self.home, self._program_folder())
        env.update(dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary)))
        self.options = {
            "agent": self.name,
            "cwd": self.workspace,
            "api_key": API_KEY,
            "base_url": model.origin + self.api_path,
            "model": self.model_name,
            "inherit_env": False,
            "env": env,
        }

    def write(self, path, content):
        return Call("write_file", {"file_path": self._path(path), "content": content})

    def edit(self, path, old, new):
        """Replace `old` with `new`. Some agents edit only a file that they have `read`."""
        return Call("edit", {"file_path": self._path(path), "old_string": old, "new_string": new})

    def read(self, path):
        return Call("read_file", {"file_path": self._path(path)})

    def shell(self, command):
        return Call("run_shell_command", {"command": command, "description": "Run a command"})

    def todo(self, *items):
        """Write a list of pending items. This is an `Answer`, as Claude needs a call for each."""
        return Answer(calls=self._todo_calls(items))

    def subagent(self, prompt, kind=None):
        """Run a sub-agent in the foreground: the built-in general one, or the one named `kind`."""
        kind = kind or self._general_subagent
        arguments = {"description": "Do a task", "prompt": prompt, "subagent_type": kind}
        if self._runs_subagents_in_background:
            arguments["run_in_background"] = False
        return Call(self._subagent_tool, arguments)

    def fetch(self, url):
        """Fetch a URL, such as one from `model.page`."""
        return Call("web_fetch", {"url": url, "prompt": "Repeat the page."})

    def mcp_name(self, server, tool):
        """Return the name by which the model calls `tool` of the MCP server `server`."""
        return f"mcp__{server}__{tool}"

    def mcp(self, server, tool, /, **arguments):
        return Call(self.mcp_name(server, tool), arguments)

    def _todo_calls(self, items):
        todos = [
            {"id": str(number), self._todo_text: item, "status": "pending", "priority": "medium"}
            for number, item in enumerate(items, 1)
        ]
        return [Call(self._todo_tool, {"todos": todos})]

    def _program_folder(self):
        return node_modules() / ".bin"

    def _path(self, path):
        return str(self.workspace / path)


class IFlow(Rig):
    name = "iflow"
    _todo_text = "task"

    def edit(self, path, old, new):
        return Call("replace", {**super().edit(path, old, new).arguments, "instruction": "Edit"})

    def read(self, path):
        return Call("read_file", {"absolute_path": self._path(path)})

    def mcp_name(self, server, tool):
        return tool

    def _program_folder(self):
        program = shutil.which("iflow")
        if not program:
            pytest.skip("`iflow` is not on PATH, and the registry does not offer it.")
        return Path(program).parent


class Qwen(Rig):
    name = "qwen"
    _subagent_tool = "agent"
    _runs_subagents_in_background = True

    def _todo_calls(self, items):
        [call] = super()._todo_calls(items)
        for todo in call.arguments["todos"]:
            del todo["priority"]  # its schema refuses other keys
        return [call]


class Claude(Rig):
    name = "claude"
    model_name = "claude-sonnet-4-5"
    api_path = ""
    _subagent_tool = "Agent"
    _runs_subagents_in_background = True

    def __init__(self, folder, model):
        super().__init__(folder, model)
        # WebFetch turns http into https, and would first ask Anthropic about the host.
        authority = folder / "authority.pem"
        model.serve_pages_over_tls(authority)
        self.options["env"]["NODE_EXTRA_CA_CERTS"] = str(authority)
        settings = self.home / ".claude" / "settings.json"
        settings.parent.mkdir()
        settings.write_text('{"skipWebFetchPreflight": true}')

    def write(self, path, content):
        return Call("Write", super().write(path, content).arguments)

    def edit(self, path, old, new):
        return Call("Edit", super().edit(path, old, new).arguments)

    def read(self, path):
        return Call("Read", super().read(path).arguments)

    def shell(self, command):
        return Call("Bash", super().shell(command).arguments)

    def fetch(self, url):
        return Call("WebFetch", super().fetch(url).arguments)

    def _todo_calls(self, items):
        return [Call("TaskCreate", {"subject": item, "description": item}) for item in items]


class OpenCode(Rig):
    name = "opencode"
    _todo_tool = "todowrite"
    _general_subagent = "general"

    def __init__(self, folder, model):
        super().__init__(folder, model)
        # In a fresh home it downloads its plugin package in the background.
        self.options["env"]["npm_config_offline"] = "true"

    def write(self, path, content):
        return Call("write", {"filePath": self._path(path), "content": content})

    def edit(self, path, old, new):
        return Call("edit", {"filePath": self._path(path), "oldString": old, "newString": new})

    def read(self, path):
        return Call("read", {"filePath": self._path(path)})

    def shell(self, command):
        return Call("bash", {"command": command})

    def fetch(self, url):
        return Call("webfetch", {"url": url, "format": "text"})

    def mcp_name(self, server, tool):
        return f"{server}_{tool}"


RIGS = {rig.name: rig for rig in (IFlow, Qwen, Claude, OpenCode)}
