"""Plays steps in answer to one request."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _steps as steps
from ._peer import Peer, encode
from ._script import Conversation, prompt_text

if TYPE_CHECKING:
    from ._mcp import McpServer

_BATCH_BYTES = 1 << 16
_CONTEXT_SIZE = 1_000_000
_DEAF_HANG = steps.Hang(ignore_cancel=True)
_OPTIONS = [
    {"optionId": "allow_always", "kind": "allow_always", "name": "Always allow"},
    {"optionId": "allow_once", "kind": "allow_once", "name": "Allow"},
    {"optionId": "reject_once", "kind": "reject_once", "name": "Reject"},
]


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


class Player:
    def __init__(self, peer: Peer, request: dict[str, Any], override: Mapping[str, Any]) -> None:
        params = request.get("params")
        self.method: str = request["method"]
        self.params: dict[str, Any] = params if isinstance(params, dict) else {}
        self.session_id = str(self.params.get("sessionId", ""))
        self.prompt = prompt_text(params)
        # A stand-in, until the request is found to belong to a conversation.
        self.conversation = Conversation(self.session_id, "")
        self.servers: Sequence[McpServer] = ()
        self.cancelled = False
        self.answered = False
        self.finished = False
        self._peer = peer
        self._id = request["id"]
        self._override = override
        self._failed = False
        self._usage: Counter[str] = Counter()

    def answer(self, result: dict[str, Any]) -> None:
        merged = {**result, **self._override}
        self._reply(result={key: value for key, value in merged.items() if value is not None})

    def stop(self, reason: str) -> None:
        self.answer({"stopReason": reason, "usage": dict(self._usage) or None})

    def fail(self, message: str, code: int, data: Any = None) -> None:
        self._failed = True
        error = {"code": code, "message": message}
        self._reply(error=error if data is None else {**error, "data": data})

    def _reply(self, **outcome: Any) -> None:
        if not self.answered:
            message = encode(id=self._id, **outcome)
            # Set first: the client's next request must find this one answered.
            self.answered = True
            self._peer.send_raw(message)

    def is_cancelled(self) -> bool:
        return self.cancelled

    def _is_over(self) -> bool:
        return self._peer.ended or self._failed or (self.cancelled and not self.answered)

    def play(self, turn: Iterable[steps.Step]) -> None:
        for step in turn:
            # A deaf hang is played even after a cancel, so that an early cancel cannot get past it.
            if not self._is_over() or (step == _DEAF_HANG and not self.answered):
                self._play(step)

    def _play(self, step: steps.Step) -> None:
        match step:
            case steps.Text(text, repeat):
                self._update("agent_message_chunk", repeat, content=_text(text))
            case steps.Thought(text):
                self._update("agent_thought_chunk", content=_text(text))
            case steps.Echo(source):
                quoted = self.prompt if source == "prompt" else self.conversation.tool_result
                self._play(steps.Text(quoted))
            case steps.ToolCall(output=output):
                self._tool_call(
                    step, lambda: (output() if callable(output) else output, step.status)
                )
            case steps.CallTool(name, arguments):
                call = steps.ToolCall(name, arguments, ask=step.ask)
                self._tool_call(call, lambda: self._call_mcp(name, arguments or {}))
            case steps.Plan(entries):
                self._update("plan", entries=entries)
            case steps.Tokens():
                self._count(step)
            case steps.Fail(message, code, data):
                self.fail(message, code, data)
            case steps.Delay(seconds):
                self._peer.wait(self.is_cancelled, seconds)
            case steps.Hang(ignore_cancel):
                self._peer.wait(lambda: self.cancelled and not ignore_cancel)
            case steps.Stop(reason):
                self.stop(reason)
            case steps.Exit(status, stderr):
                self._peer.exit(status, stderr)
            case steps.Update(update):
                self._record(dict(update), 1)
            case steps.Raw(raw):
                self._peer.send_raw(raw)
            case steps.Request(method, params):
                self._request(method, params or {})
            case _:
                raise TypeError(f"{step!r} is not a step that can be played")

    def send_update(self, update: dict[str, Any], times: int) -> int:
        """Send an update until done or cancelled, and return how many times it went."""
        params = {"sessionId": self.session_id, "update": update}
        message = encode(method="session/update", params=params)
        sent = 0
        while sent < times and not self._is_over():
            batch = min(times - sent, _BATCH_BYTES // len(message) + 1)
            self._peer.send_raw(message, batch)
            sent += batch
        return sent

    def _record(self, update: dict[str, Any], times: int) -> None:
        self.conversation.history.append((update, self.send_update(update, times)))

    def _update(self, variant: str, times: int = 1, /, **fields: Any) -> None:
        self._record({"sessionUpdate": variant, **fields}, times)

    def _request(self, method: str, params: Mapping[str, Any]) -> dict[str, Any]:
        params = {"sessionId": self.session_id, **params}
        return self._peer.request(method, params, self.is_cancelled)

    def _count(self, tokens: steps.Tokens) -> None:
        total = tokens.input + tokens.output
        self._usage.update(inputTokens=tokens.input, outputTokens=tokens.output, totalTokens=total)
        if tokens.cached is not None:
            self._usage.update(cachedReadTokens=tokens.cached)
        if tokens.cost is not None:
            self.conversation.cost += tokens.cost
            cost = {"amount": self.conversation.cost, "currency": "USD"}
            self._update("usage_update", used=total, size=_CONTEXT_SIZE, cost=cost)

    def _tool_call(self, step: steps.ToolCall, run: Callable[[], tuple[str, str]]) -> None:
        self.conversation.tool_calls += 1
        content = []
        if step.diff:
            path, old, new = step.diff
            content = [{"type": "diff", "path": os.fspath(path), "oldText": old, "newText": new}]
        call = {
            "toolCallId": f"call-{self.conversation.tool_calls}",
            "name": step.name,
            "title": step.title or step.name,
            "kind": step.kind,
            "status": "pending",
            "rawInput": dict(step.input or {}),
            "locations": [{"path": os.fspath(path)} for path in step.locations],
            "content": content,
        }
        self._update("tool_call", **call)
        allowed = self._ask(call) if step.ask or step.allowed or step.denied else True
        if self._is_over():
            return
        output, status = run() if allowed else ("Permission was denied.", "failed")
        self.conversation.tool_result = output
        shown = [{"type": "content", "content": _text(output)}] if output else []
        outcome = {"status": status, "content": content + shown if allowed else shown}
        self._update("tool_call_update", **call | outcome)
        self.play(step.allowed if allowed else step.denied)

    def _ask(self, call: dict[str, Any]) -> bool:
        match self._request("session/request_permission", {"toolCall": call, "options": _OPTIONS}):
            case {"result": {"outcome": {"outcome": "selected", "optionId": option}}}:
                return option in ("allow_once", "allow_always")
        return False

    def _call_mcp(self, name: str, arguments: Mapping[str, Any]) -> tuple[str, str]:
        for server in self.servers:
            if name in server.tools:
                text, ok = server.call(name, arguments, self.is_cancelled)
                return text, "completed" if ok else "failed"
        problems = [server.problem for server in self.servers if server.problem]
        return " ".join([f"No HTTP MCP server offers the tool {name!r}.", *problems]), "failed"
