"""The agent's side of ACP on one connection.

The reader only routes, and each request gets a thread, so that a cancel or an answer is seen
whatever the turns are doing.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from attrs import evolve

from .. import __version__
from .._base.json import loads
from ._peer import Peer, Wire
from ._player import Player
from ._script import Conversation, Script

if TYPE_CHECKING:
    from ._mcp import McpServer

_PROMPT = "session/prompt"
_MODES = {"default": "Default", "yolo": "Yolo"}
_HELLO = {
    "protocolVersion": 1,
    "agentInfo": {"name": "scripted", "version": __version__},
    "authMethods": [],
    "agentCapabilities": {
        "loadSession": True,
        "promptCapabilities": {"image": True, "audio": True, "embeddedContext": True},
        "mcpCapabilities": {"http": True},
        "sessionCapabilities": {name: {} for name in ("list", "resume", "fork", "close", "delete")},
    },
}
Result = dict[str, Any]


class _Refusal(Exception):
    """Its arguments are the message and code of an error reply."""


class Connection:
    def __init__(
        self, wire: Wire, script: Script, record: Callable[[Result], None] = lambda frame: None
    ) -> None:
        self._wire = wire
        self._peer = Peer(wire)
        self._script = script
        self._record = record
        self._players: list[Player] = []
        # The MCP servers of each session that is open here.
        self._open: dict[str, list[McpServer]] = {}
        self._methods: dict[str, Callable[[Player], Result]] = {
            "initialize": lambda player: _HELLO,
            "authenticate": lambda player: {},
            "session/new": self._new,
            "session/load": self._load,
            "session/resume": self._resume,
            "session/fork": self._fork,
            "session/list": self._list,
            "session/close": self._close,
            "session/delete": self._delete,
            "session/set_mode": self._set_mode,
            "session/set_model": self._set_model,
        }

    def serve(self) -> None:
        """Return when the client has left and every thread has ended."""
        try:
            for line in self._script.greeting:
                self._peer.send_raw(line)
            with suppress(OSError):
                for message in self._wire.messages():
                    self._route(message)
        finally:
            self._peer.end()
            self._wire.shutdown()
            self._peer.threads.join()

    def _route(self, message: bytes) -> None:
        try:
            frame = loads(message)
        except ValueError:
            frame = None
        if not isinstance(frame, dict) or not isinstance(frame.get("method", ""), str):
            self._peer.send(id=None, error={"code": -32700, "message": "Not a JSON-RPC message"})
            return
        self._record(frame)
        if self._peer.ended:
            return
        match frame:
            case {"method": _, "id": _}:
                self._admit(frame)
            case {"method": "session/cancel", "params": {"sessionId": session_id}}:
                self._cancel(session_id)
            case {"id": _}:
                self._peer.deliver(frame)

    def _admit(self, request: Result) -> None:
        player = Player(self._peer, request, self._script.overrides.get(request["method"], {}))
        running = [other for other in self._players if not other.finished]
        # Late output comes first, and a conversation takes its prompts in order.
        ahead = [
            other
            for other in running
            if other.answered
            or (other.method == player.method == _PROMPT and other.session_id == player.session_id)
        ]
        self._players = [*running, player]
        self._peer.threads.spawn(self._handle, player, ahead)

    def _cancel(self, session_id: str) -> None:
        for player in self._players:
            if player.session_id == session_id and player.method == _PROMPT:
                player.cancelled = True
        self._peer.notify()

    def _handle(self, player: Player, ahead: list[Player]) -> None:
        try:
            self._peer.wait(lambda: all(other.finished for other in ahead))
            player.play(self._script.preludes.get(player.method, ()))
            if not (player.answered or self._peer.ended):
                self._dispatch(player)
        except _Refusal as refusal:
            player.fail(*refusal.args)
        except Exception as error:
            player.fail(f"The scripted agent failed: {error!r}", -32603)
        finally:
            player.finished = True
            self._peer.notify()

    def _dispatch(self, player: Player) -> None:
        method = player.method
        if method == _PROMPT:
            self._prompt(player)
        elif method in self._methods:
            player.answer(self._methods[method](player))
        elif method in self._script.overrides or method in self._script.preludes:
            player.answer({})
        else:
            raise _Refusal(f"Method not found: {method}", -32601)

    def _find(self, player: Player, *, opened: bool = False) -> Conversation:
        conversation = self._script.conversations.get(player.session_id)
        if conversation is None or (opened and conversation.id not in self._open):
            raise _Refusal(f"Session not found: {player.session_id}", -32002)
        return conversation

    def _attach(self, player: Player, conversation: Conversation) -> Result:
        conversation.cwd = _required(player, "cwd", str)
        servers = []
        for config in player.params.get("mcpServers") or ():
            if config.get("type") == "http":
                from ._mcp import McpServer

                servers.append(McpServer(self._peer, config, player.is_cancelled))
        self._open[conversation.id] = servers
        self._script.conversations[conversation.id] = conversation
        modes = [{"id": id, "name": name} for id, name in _MODES.items()]
        return {"modes": {"currentModeId": "default", "availableModes": modes}}

    def _new(self, player: Player) -> Result:
        conversation = Conversation(self._script.new_id(player.method), "")
        return {"sessionId": conversation.id, **self._attach(player, conversation)}

    def _resume(self, player: Player) -> Result:
        return self._attach(player, self._find(player))

    def _load(self, player: Player) -> Result:
        result = self._resume(player)
        for update, times in list(self._find(player).history):
            player.send_update(update, times)
        return result

    def _fork(self, player: Player) -> Result:
        source = self._find(player)
        twin = evolve(source, id=self._script.new_id(player.method), history=list(source.history))
        return {"sessionId": twin.id, **self._attach(player, twin)}

    def _list(self, player: Player) -> Result:
        return {
            "sessions": [
                {"sessionId": each.id, "cwd": each.cwd, "title": each.title}
                for each in list(self._script.conversations.values())
                if player.params.get("cwd") in (None, each.cwd)
            ]
        }

    def _close(self, player: Player) -> Result:
        self._open.pop(self._find(player).id, None)
        self._cancel(player.session_id)
        return {}

    def _delete(self, player: Player) -> Result:
        self._close(player)
        self._script.conversations.pop(player.session_id, None)
        return {}

    def _set_mode(self, player: Player) -> Result:
        self._find(player, opened=True)
        mode = _required(player, "modeId", str)
        offered = self._script.overrides.get("session/new", {}).get("modes") or {}
        known = [*_MODES, *(each["id"] for each in offered.get("availableModes", ()))]
        if mode not in known and player.method not in self._script.overrides:
            raise _Refusal(f"Unknown mode: {mode}", -32602)
        return {}

    def _set_model(self, player: Player) -> Result:
        self._find(player, opened=True)
        _required(player, "modelId", str)
        return {}

    def _prompt(self, player: Player) -> None:
        conversation = player.conversation = self._find(player, opened=True)
        player.servers = self._open[conversation.id]
        conversation.title = conversation.title or player.prompt[:80]
        for block in _required(player, "prompt", list):
            echo = {"sessionUpdate": "user_message_chunk", "content": block}
            conversation.history.append((echo, 1))
        player.play(self._script.next_turn(conversation, player.prompt))
        player.stop("cancelled" if player.cancelled else "end_turn")


def _required(player: Player, name: str, kind: type) -> Any:
    if not isinstance(player.params.get(name), kind):
        raise _Refusal(f"{player.method} needs {name}, a {kind.__name__}", -32602)
    return player.params[name]
