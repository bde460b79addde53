"""One conversation's hold on an agent: getting one, making requests of it, and letting go."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..._agents import profile_recognising
from ..._agents.choice import choose
from ..._agents.profile import Profile, offers
from ..._agents.tool_checks import check_mcp_commands, check_tool_names
from ..._base.deadline import SLICE, Deadline
from ..._base.errors import AgentConnectionError, AgentError, IFlowError, ProtocolError
from ..._base.json import Json
from ..._base.threads import Latch
from ..._data.options import Options
from .agent import Agent
from .rpc import Connection, Response, Tap
from .warm import warm_agents

_CHOOSING = ("agent", "auto_start_process", "process_start_port", "remote")
_CAPABILITY_GROUPS = ("sessionCapabilities", "promptCapabilities", "mcpCapabilities")
_STARTING = ("env", "inherit_env")
_CLOSED = "The client was closed while it was waiting for the agent."


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Around code that takes a result's shape on trust."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ProtocolError(f"The agent's answer to {what} has a shape that ACP lacks.") from error


class Link:
    agent: Agent
    connection: Connection

    def __init__(self, options: Options) -> None:
        self.profile = Profile(options, launched=False)
        self.capabilities: Json = {}
        self.is_reused = False
        self._options = options
        self._lease = object()
        self._waiting: set[Response] = set()
        self._released = Latch()

    def connect(self, deadline: Deadline, tap: Tap | None) -> None:
        options = self._options
        if options.remote is not None:
            released = self._released
            options.is_given_up = lambda: released.is_set
            options.cwd = options.remote.working_folder(options, deadline)
        choice = choose(options)
        self.profile, is_started = choice.profile, choice.url is None
        is_known = type(self.profile) is not Profile
        if is_known:
            self._check_options(is_started)
        self.agent, self.is_reused = warm_agents.lease(choice, self._lease)
        self._check_held()
        self.agent.start(deadline, tap)
        hello = self._object(self._result(self._await_hello(deadline)), "initialize")
        assert self.agent.connection is not None
        self.connection = self.agent.connection
        if hello.get("protocolVersion") != 1:
            raise ProtocolError(
                f"The agent speaks ACP version {hello.get('protocolVersion')!r}, and not 1."
            )
        with reading("initialize"):
            # These are read as late as `close`, which must not fail.
            offered = hello.get("agentCapabilities") or {}
            if not all(isinstance(offered.get(name) or {}, dict) for name in _CAPABILITY_GROUPS):
                raise TypeError
        if not is_known:
            self._recognise(hello, deadline)
            self._check_options(is_started)
        self.capabilities = self.profile.capabilities(hello)
        if not self.agent.is_authenticated and (params := self.profile.authentication(hello)):
            self.call("authenticate", params, deadline)
            self.agent.is_authenticated = True

    def _await_hello(self, deadline: Deadline) -> Json:
        # Others may be waiting for the same response, so closing this link cannot fail it.
        agent = self.agent
        while not agent.hello.arrived.wait(min(SLICE, deadline.remaining())):
            self._check_held()
            if not deadline.remaining():
                raise deadline.error(agent.phase)
        return agent.hello.wait(deadline, agent.phase)

    def _recognise(self, hello: Json, deadline: Deadline) -> None:
        with reading("initialize"):
            self.profile = profile_recognising(hello)(self._options, launched=False)
        warm_agents.set_capacity(self.agent, self.profile.capacity())
        withdraws_files = self._options.file_access and not self.profile.uses_client_files
        if withdraws_files or self.profile.client_capabilities():
            self.agent.initialize(again := Response(), self.profile)
            self._wait(again, deadline, "initialize")

    def _check_options(self, is_started: bool) -> None:
        ours = _CHOOSING + _STARTING if is_started else _CHOOSING
        self._options.refuse_all_but({*self.profile.support(), *ours}, self.profile.name)
        self.profile.check()
        check_tool_names(self.profile)
        if is_started and self._options.remote is None:
            check_mcp_commands(self.profile)

    def call(
        self,
        method: str,
        params: Json | None,
        deadline: Deadline,
        on_result: Callable[[Any], None] | None = None,
    ) -> Any:
        """Make a request and return its result. `on_result` runs before the next frame is read."""
        response = Response()

        def on_response(outcome: Json | IFlowError) -> None:
            if on_result and isinstance(outcome, dict) and "result" in outcome:
                on_result(outcome["result"])
            response(outcome)

        self.connection.request(method, params, on_response)
        return self._result(self._wait(response, deadline, method))

    def call_for_object(
        self,
        method: str,
        params: Json,
        deadline: Deadline,
        on_result: Callable[[Any], None] | None = None,
    ) -> Json:
        return self._object(self.call(method, params, deadline, on_result), method)

    def can(self, session_capability: str) -> bool:
        return offers(self.capabilities, session_capability)

    def withdraw_from_sharing(self) -> bool:
        """Let no other conversation have this agent from now on, and say if none has it now."""
        return warm_agents.retire(self.agent)

    def release(self, *, retire: bool) -> None:
        self._released.set()
        for response in list(self._waiting):
            response(AgentConnectionError(_CLOSED))
        # An agent that still owes an answer may be stuck.
        is_stuck = bool(self._waiting) or not hasattr(self, "connection")
        retire = retire or is_stuck or self.profile.spoils_process
        if self.profile.has_run_commands and not retire:
            retire = warm_agents.has_strays(self.agent)
        warm_agents.release(self._lease, self._options.keep_warm, retire=retire)

    def _check_held(self) -> None:
        if self._released.is_set:
            self.release(retire=False)
            raise AgentConnectionError(_CLOSED)

    def _wait(self, response: Response, deadline: Deadline, phase: str) -> Json:
        self._waiting.add(response)
        self._check_held()
        try:
            return response.wait(deadline, phase)
        finally:
            if response.arrived.is_set:
                self._waiting.discard(response)

    def _result(self, frame: Json) -> Any:
        if frame.get("error") is not None:
            failure = self.failure(frame)
            raise failure if isinstance(failure, IFlowError) else AgentError(str(frame["error"]))
        return frame.get("result")

    def failure(self, frame: Json) -> IFlowError | str:
        error = frame["error"]
        return self.profile.failure(error if isinstance(error, dict) else {"message": error})

    @staticmethod
    def _object(result: Any, method: str) -> Json:
        if result is not None and not isinstance(result, dict):
            raise ProtocolError(f"The agent's answer to {method} is not an object.", data=result)
        return result or {}
