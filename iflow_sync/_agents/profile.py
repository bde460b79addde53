"""The base of all profiles, which is also the profile of an agent that we know nothing about."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from attrs import Factory, define, field, frozen

from .._base.errors import IFlowError, UnsupportedOptionError
from .._base.failures import classify
from .._base.json import Json
from .._data.enums import ToolCallStatus, ToolKind, Word
from .._data.messages import ToolContent
from .._data.options import Options
from .._data.values import AgentInfo, Diff, Usage
from .._turns.gate import Refusal
from .._turns.turn import Turn

if TYPE_CHECKING:
    from .._data.config import MCPServerConfig

_PATH_KEYS = ("file_path", "filePath", "filepath", "absolute_path", "path", "notebook_path")
ZERO_WIDTH_SPACE = "\u200b"  # JavaScript's and Rust's trim() both leave it


class Support(Word):
    WORKS = "works"
    CLIENT = "enforced by the client"


def works(names: str) -> dict[str, Support]:
    return dict.fromkeys(names.split(), Support.WORKS)


def enforced(names: str) -> dict[str, Support]:
    return dict.fromkeys(names.split(), Support.CLIENT)


@frozen
class Site:
    """What is particular to one started process."""

    scratch: str = "<scratch>"
    """A private folder, which holds `Launch.files` and goes when the process does."""
    port: int | None = None
    """Where to serve WebSocket; `None` for stdio."""
    token: str = field(default="<token>", repr=False)
    """A random secret for whatever the agent serves."""
    relay_url: str = "<relay>"
    relay_token: str = field(default="<relay token>", repr=False)

    def path(self, name: str) -> str:
        return f"{self.scratch}/{name}"


@frozen
class Launch:
    """How to start an agent. Conversations with equal launches may share a process."""

    command: list[str]
    env: Mapping[str, str | None] = field(factory=dict, repr=False)
    """Laid over the user's environment; `None` removes a variable."""
    files: Mapping[str, str] = field(factory=dict, repr=False)
    """Text by path, relative to `Site.scratch`."""
    cwd: str | None = None
    links: Mapping[str, str] = field(factory=dict)
    """Folders on this machine that outlive it, by their paths relative to `Site.scratch`."""


@frozen
class Endpoint:
    """An OpenAI-compatible API, to be reached through the relay."""

    base_url: str
    api_key: str = field(repr=False)
    session_header: str = "session-id"
    parent_header: str = ""
    """In a sub-agent's request, this names the session that it works for."""
    network: frozenset[tuple[str, str]] = field(default=frozenset(), repr=False)
    """The proxy and certificate variables to reach it with: see `network_settings`."""


def model_variables(options: Options, *, key: str, url: str, model: str) -> dict[str, str | None]:
    """`api_key`, `base_url` and `model`, under the names of an agent's variables."""
    api_key = options.api_key
    if options.base_url and not api_key:  # a key that is merely inherited is for another address
        api_key = options.env.get(key) or "none"
    values = {key: api_key, url: options.base_url, model: options.model}
    return {name: value for name, value in values.items() if value}


def network_settings(environment: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    wanted = ("_PROXY", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")
    return frozenset(pair for pair in environment.items() if pair[0].upper().endswith(wanted))


@define(eq=False)
class CallState:
    """A tool call, merged from its frames so far."""

    id: str
    unique_id: str
    """The same, unless the model has used that id before in this turn."""
    name: str = ""
    title: str = ""
    kind: str = ToolKind.OTHER
    status: str = ToolCallStatus.PENDING
    input: Json = Factory(dict)
    guessed_input: Json = Factory(dict)
    """Stands in for `input` while the agent has sent no arguments."""
    locations: list[str] = Factory(list)
    content: ToolContent = ()
    agent_info: AgentInfo | None = None
    is_announced: bool = False
    is_claimed: bool = False
    is_denied: bool = False
    own_name: str | None = None
    """The name of the user's Python tool, if this is a call of one."""

    @property
    def diffs(self) -> tuple[Diff, ...]:
        return tuple(part for part in self.content if isinstance(part, Diff))


class AgentRequest(Protocol):
    """A request from the agent during a turn."""

    method: str
    params: Json
    turn: Turn

    def respond(self, result: Any) -> None: ...

    def handle(self) -> bool:
        """Start over with a request that `Profile.answer` has held back."""

    def complete_call(self, tool_name: str, text: str) -> None:
        """Close the open call of this tool, for an agent that never does."""

    def ask_to_leave_plan_mode(self, plan: str, respond: Callable[[bool], None]) -> None: ...


class Profile:
    """One conversation's view of its agent.

    `launched` tells an agent that this profile starts from one that was given as a URL or a
    command line, and recognised on the wire: only settings sent per session can reach that one.
    """

    name: ClassVar[str] = "This agent"
    program: ClassVar[str] = ""
    install: ClassVar[str] = ""
    """How to install it."""
    account_hint: ClassVar[str] = ""
    """Which variables give it a model, for errors about the key or the endpoint."""
    wire_names: ClassVar[Collection[str]] = ()
    """Its `agentInfo.name`."""
    serves_websocket: ClassVar[bool] = False
    launch_sets_model: ClassVar[bool] = False
    """Whether `launch` passes `model=` on, for resumed conversations too."""
    uses_client_files: ClassVar[bool] = True
    """Whether `fs/*` can be advertised to it."""
    embeds_files: ClassVar[bool] = True
    """Whether an attached text file may go as a `resource` block, rather than as more text."""
    reports_cost: bool = True
    """Whether the cost in its `usage_update` can be believed."""
    needs_structured_results: ClassVar[bool] = False
    """Whether it fails an MCP result whose text is a bare number, unless an object goes with it."""
    expands_mcp_commands: ClassVar[bool] = False
    """Whether it fills in `${NAME}` in an MCP server's command."""
    may_trail: ClassVar[bool] = True
    """Whether text can follow the result of a turn that was not cancelled."""
    denies_by_cancelling: ClassVar[bool] = False
    """Whether its reject option cannot be trusted."""
    tool_kinds: ClassVar[Mapping[str, str]] = {}
    """The kind of each of its own tools, by name."""
    protected: ClassVar[Collection[str]] = ()
    """Lower-case names of the files and folders that hold its settings."""
    stand_in_session_ids: ClassVar[tuple[str | None, ...]] = ()
    """What it sends in place of the session's id. Its `capacity` must then be at most 1."""
    notice: ClassVar[re.Pattern[str] | None] = None
    """Matches the start of a text chunk that is the agent's status, and no part of the answer."""

    def __init__(self, options: Options, *, launched: bool) -> None:
        self.options = options
        self.launched = launched
        self.spoils_process = False
        """Set once this conversation has left something in the process that others could see."""
        self.has_run_commands = False
        """Whether this conversation may have used the shell, and so left programs running."""

    # Choosing and starting it.

    @classmethod
    def recognises(cls, hello: Json) -> bool:
        return (hello.get("agentInfo") or {}).get("name") in cls.wire_names

    def capabilities(self, hello: Json) -> Json:
        """What it can do, which may be more than it advertises."""
        return hello.get("agentCapabilities") or {}

    def drops_media(self) -> bool:
        """Whether it must be started again, with `has_media`, to pass images and sounds on."""
        return False

    def is_configured(self) -> bool:
        """Whether an installed copy is worth choosing when the user names no agent."""
        return True

    def support(self) -> dict[str, Support]:
        """The options that have their effect; the others are refused."""
        return works("cwd session_id auth_method_id mcp_servers model") | enforced(
            "permission_mode tools file_access file_max_size"
        )

    def check(self) -> None:
        """Refuse option values that `support` is too coarse for."""

    def launch(self, site: Site) -> Launch:
        assert isinstance(self.options.agent, tuple)
        return Launch(list(self.options.agent))

    def endpoint(self) -> Endpoint | None:
        """Where the relay should send its model requests, if they are to be relayed."""
        return None

    def capacity(self) -> int:
        """How many conversations one process can serve at once. With 0 it is never reused."""
        return 0

    def client_capabilities(self) -> Json:
        """What to advertise in `initialize`, besides `fs` and `terminal`."""
        return {}

    def authentication(self, hello: Json) -> Json | None:
        """The parameters of `authenticate`, if it is needed."""
        method = self.options.auth_method_id
        return None if method is None else {"methodId": method}

    # Opening a conversation.

    def session_params(self, servers: list[MCPServerConfig]) -> Json:
        """The parameters of `session/new`, `session/load` and `session/fork`."""
        return {"cwd": self.options.cwd, "mcpServers": list(map(self.mcp_server, servers))}

    def mcp_server(self, server: MCPServerConfig) -> Json:
        def listed(pairs: dict[str, str]) -> list[Json]:
            return [{"name": name, "value": value} for name, value in pairs.items()]

        if server.url is None:
            how = {"command": server.command, "args": server.args, "env": listed(server.env)}
        else:
            how = {"type": server.type, "url": server.url, "headers": listed(server.headers)}
        return {"name": server.name, **how}

    def mcp_transports(self, capabilities: Json) -> Collection[str]:
        offered = capabilities.get("mcpCapabilities") or {}
        return ["stdio", *(transport for transport in offered if offered[transport])]

    def was_found(self, loaded: Json) -> bool:
        """Whether a successful `session/load` really found the conversation."""
        return True

    def means_unknown_session(self, error: IFlowError) -> bool:
        """Whether a failed `session/load` found nothing, though its code does not say so."""
        return False

    def replayed(self, update: Json) -> Json | None:
        """An update of a stored conversation, less what neither the user nor the model said."""
        return update

    def agent_mode(self, mode: str, offered: Collection[str]) -> str | None:
        """The agent's mode for one of ours. It must be one that asks: the client is the judge."""
        return "default" if "default" in offered else None

    def model_to_select(self) -> str | None:
        """The model to choose once the session is open, unless the launch has seen to it."""
        return None if self.launched and self.launch_sets_model else self.options.model

    def model_request(self, model: str, session: Json) -> tuple[str, Json]:
        """The method and parameters that choose a model, given the result of `session/new`."""
        for option in session.get("configOptions") or ():
            if option.get("category", option.get("id")) == "model":
                return "session/set_config_option", {"configId": option["id"], "value": model}
        return "session/set_model", {"modelId": model}

    def close_method(self, capabilities: Json) -> str | None:
        """The request that frees a session, and keeps what is stored of it."""
        return "session/close" if offers(capabilities, "close") else None

    def delete_method(self, capabilities: Json) -> str | None:
        return "session/delete" if offers(capabilities, "delete") else None

    def delete_params(self, session_id: str) -> Json:
        return {"sessionId": session_id}

    def was_deleted(self, result: Json) -> bool:
        """Whether a successful deletion found the conversation."""
        return True

    def fork_method(self, capabilities: Json) -> str | None:
        return "session/fork" if offers(capabilities, "fork") else None

    def forked_id(self, result: Json) -> Any:
        return result["sessionId"]

    # A turn.

    def inert(self, text: str) -> list[str]:
        """Text blocks that say `text`, and start no command or sub-agent."""
        return [ZERO_WIDTH_SPACE + text if text.lstrip()[:1] in ("/", "$", "!") else text]

    def seal(self, blocks: list[Json]) -> list[Json]:
        """The blocks to send for a whole prompt that is no command, attachments included."""
        return blocks

    def confirms_notice(self, update: Json) -> bool:
        """Whether a chunk that `notice` matches is one indeed, and not the model's own words."""
        return True

    def plan_in(self, call: CallState) -> list[Json] | None:
        """The plan entries that a completed call has set, for an agent that sends no `plan`."""
        return None

    def sub_agent(self, update: Json) -> AgentInfo | None:
        return None

    def describe(self, call: CallState, frame: Json) -> None:
        """Take in a call after the standard fields of one of its frames have been merged."""
        self.correct(call, frame)
        self.has_run_commands |= self.tool_kinds.get(call.name) == ToolKind.EXECUTE

    def correct(self, call: CallState, frame: Json) -> None:
        """Put right what the standard fields have left out of a call, or got wrong."""

    def paths(self, call: CallState) -> list[str]:
        """Every path that a call touches, or none if that is not known. The gate trusts this."""
        named = [call.input[key] for key in _PATH_KEYS if isinstance(call.input.get(key), str)]
        return [*named, *call.locations, *(diff.path for diff in call.diffs)]

    def tool_names(self, server: str, tool: str) -> Collection[str]:
        """The names under which calls of an MCP server's tool are reported."""
        return (f"mcp__{server}__{tool}",)

    def may_name_mcp_tool(self, start: str) -> bool:
        """Whether an MCP tool's name could begin so. Its own settings may have servers too."""
        return re.match(r"mcp(__|_?\W|_?$)", start) is not None

    def allow_option(self, options: list[Json]) -> Json | None:
        return next((option for option in options if option.get("kind") == "allow_once"), None)

    def verdict(self, call: CallState) -> bool | Refusal | None:
        """What takes the place of the gate's verdict on a call, if anything."""
        return None

    def answer(self, request: AgentRequest) -> bool:
        """Take on a request of the agent's own dialect, or leave it to the standard handling."""
        return False

    def count_update(self, update: Json, turn: Turn) -> None:
        """Count what a `usage_update` or an empty text chunk says of a model call."""

    def usage_in_result(self, result: Json) -> Usage | None:
        return usage_from(result.get("usage"))

    def stop_reason(self, reported: str, turn: Turn) -> str:
        """Correct the stop reason of an agent that hides a cut."""
        return reported

    def failure(self, error: Json) -> IFlowError | str:
        """What an error reply means: an error, or the stop reason of a turn that was cut short."""
        return classify(
            str(error.get("message")),
            code=error.get("code"),
            data=error.get("data"),
            account_hint=self.account_hint,
        )

    def refuse(self, what: str) -> UnsupportedOptionError:
        return UnsupportedOptionError(f"{self.name} does not support {what}")


def offers(capabilities: Json, session_capability: str) -> bool:
    return session_capability in (capabilities.get("sessionCapabilities") or {})


def usage_from(counts: Any) -> Usage | None:
    """Read ACP's token counts. Whether the input includes the cache shows in the total."""
    if not isinstance(counts, dict):
        return None
    keys = "inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens", "totalTokens"
    taken, given, read, written, total = (
        value if type(value := counts.get(key)) is int else None for key in keys
    )
    if taken is None and given is None:
        return None
    cached = (read or 0) + (written or 0)
    if taken is not None and total is not None and total >= taken + (given or 0) + cached:
        taken += cached
    return Usage(taken, given, read)
