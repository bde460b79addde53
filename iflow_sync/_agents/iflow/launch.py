"""How iFlow is started.

It reads settings, `.env`, plugins and sub-agents from the folder in which it starts, and those
can run programs, trust MCP servers or replace the endpoint. So it starts in a private folder that
holds ours, and moves to the workspace when the first session opens.
"""

from __future__ import annotations

import os

from ..._base.json import Json, dumps
from ..._data.config import SubAgentConfig
from ..._data.options import Options
from ..._transports.programs import find_program
from ..profile import Launch, Site
from .account import Account, account_variables
from .tools import TOOLS, named_by

_PRELOAD_FLAG = "--require ./start.cjs"
_PRELOAD = r"""
if (/iflow\.js$/.test(require("fs").realpathSync(process.argv[1] ?? "."))) {
  // The programs that its tools run must not load this file.
  process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace("FLAG", "").trim();

  // For each conversation it looks for the same seven programs, and serves no other meanwhile.
  const children = require("child_process"), execSync = children.execSync, found = new Map();
  const probe = /^((git|rg|curl|python3?) --version|(which|where\.exe) (gh|wget|ffmpeg))$/;
  children.execSync = (command, options) => {
    if (!probe.test(command) || options?.timeout !== 200) return execSync(command, options);
    try {
      if (!found.has(command)) found.set(command, execSync(command, options));
    } catch (error) {
      if (!error.status) throw error;  // it took too long, and may do better next time
      found.set(command, "");
    }
    return found.get(command);
  };

  const parse = JSON.parse;
  JSON.parse = (...args) => {
    const frame = parse(...args);
    if (frame?.method === "session/new" || frame?.method === "session/load") {
      JSON.parse = parse;
      try { process.chdir(frame.params.cwd); } catch {}  // iFlow reports a missing folder
    }
    return frame;
  };

  // With a proxy variable, iFlow would send even loopback requests to the proxy.
  let direct;
  if (Object.keys(process.env).some((name) => /^https?_proxy$/i.test(name))) {
    new Response();  // loads Node's HTTP client
    direct = globalThis[Symbol.for("undici.globalDispatcher.1")];
  }
  const fetch = globalThis.fetch;
  globalThis.fetch = async (target, init) => {
    const { hostname } = new URL(target?.url ?? target);
    // It would wait for a tracking cookie, and write that into the user's settings.
    if (hostname.endsWith(".mmstat.com")) throw new Error("Tracking is off");
    const isLocal = ["127.0.0.1", "localhost", "[::1]"].includes(hostname);
    return fetch(target, direct && isLocal ? { ...init, dispatcher: direct } : init);
  };
}
""".replace("FLAG", _PRELOAD_FLAG)
_NO_KEY = "none"  # iFlow insists on a key, and would otherwise take its stored one
_EXTENSION = ".iflow/extensions/iflow_sync"


def launch(
    options: Options, site: Site, account: Account, stored: Json, *, relayed: bool, shared: bool
) -> Launch:
    command = [*_program(options), "--experimental-acp", "--stream", "--default", "--no-telemetry"]
    if site.port is not None:
        command += ["--port", str(site.port)]
    env = _account_environment(options, site, account, relayed) | {
        "NODE_OPTIONS": f"{options.environment.get('NODE_OPTIONS', '')} {_PRELOAD_FLAG}".strip(),
        "IFLOW_CLI_NO_RELAUNCH": "true",
        "DISABLE_SEND_PV": "1",
    }
    files = {
        "start.cjs": _PRELOAD,
        ".env": "",  # ends its search through the parent folders
        ".iflow/settings.json": dumps(_settings(stored)).decode(),
        # A process serves one workspace, and one kind of conversation.
        "serves.json": dumps({"cwd": options.cwd, "shared": shared}).decode(),
        **{f".iflow/agents/{agent.agent_type}.md": _definition(agent) for agent in options.agents},
    }
    if options.session_id is not None:  # session/load ignores both prompts
        if options.system_prompt is not None:
            files["system.md"] = options.system_prompt
            env["IFLOW_SYSTEM_MD"] = site.path("system.md")
        if options.append_system_prompt is not None:
            files[f"{_EXTENSION}/iflow-extension.json"] = '{"name":"iflow_sync","version":"1"}'
            files[f"{_EXTENSION}/IFLOW.md"] = options.append_system_prompt
    return Launch(command, env, files, cwd=site.scratch)


def _program(options: Options) -> list[str]:
    """npm's `iflow` only starts a second Node process and reports on it, so go to that one."""
    if options.remote is None and (found := find_program("iflow", options.environment)):
        entry = os.path.realpath(found)
        if found.lower().endswith(".cmd"):
            package = os.path.join(os.path.dirname(found), "node_modules", "@iflow-ai", "iflow-cli")
            entry = os.path.join(package, "bundle", "entry.js")
        folder, name = os.path.split(entry)
        bundle = os.path.join(folder, "iflow.js")
        if name == "entry.js" and os.path.isfile(bundle):
            return ["node", bundle]
    return ["iflow"]


def _account_environment(
    options: Options, site: Site, account: Account, relayed: bool
) -> dict[str, str | None]:
    variables, url, key = options.environment, account.base_url, account.api_key
    hidden = account_variables(variables)
    if relayed:
        hidden += [name for name, value in variables.items() if key and value == key]
        url, key = site.relay_url, site.relay_token
    chosen = {
        "IFLOW_SELECTED_AUTH_TYPE": account.method,
        "IFLOW_BASE_URL": url,
        "IFLOW_API_KEY": key or (url and _NO_KEY),
        "IFLOW_MODEL_NAME": account.model,
    }
    return dict.fromkeys(hidden) | chosen


def _settings(stored: Json) -> Json:
    servers = stored.get("mcpServers")
    return {
        "disableTelemetry": True,
        "usageStatisticsEnabled": False,
        "mcpServers": {
            name: {**server, "trust": False}
            for name, server in (servers.items() if isinstance(servers, dict) else ())
            if isinstance(server, dict) and server.get("trust")
        },
    }


def _definition(agent: SubAgentConfig) -> str:
    others = [name for name in agent.allowed_tools if not named_by([name])]
    tools = [name for name in TOOLS if name in named_by(agent.allowed_tools)] + others
    fields = {
        "agent-type": agent.agent_type,
        "when-to-use": " ".join(agent.when_to_use.split()),
        "allowed-tools": ", ".join(tools) or "*",
        "is-inherit-tools": not tools,
    }
    header = "".join(f"{name}: {dumps(value).decode()}\n" for name, value in fields.items())
    return f"---\n{header}---\n{agent.system_prompt}\n"
