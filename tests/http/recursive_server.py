"""A server with the timing of Recursive 0.8.1: a blocking POST, no replay, a queue that sticks."""

import queue
import threading
from contextlib import suppress

from attrs import Factory, define

from iflow_sync.testing import Exit, Fail, Hang, ToolCall

from .servers import Agent


@define
class Propose:
    plan: str


@define
class Finish:
    reason: str


@define
class Session:
    settings: dict
    messages: list = Factory(lambda: [{"role": "system", "content": "You are an agent."}])
    todos: list = Factory(list)
    queued: list = Factory(list)
    subscribers: list = Factory(list)
    running: threading.Lock = Factory(threading.Lock)
    interrupted: threading.Event = Factory(threading.Event)
    plan: str | None = None
    verdict: str = ""
    turns: int = 0


class Dropped(Exception):
    pass


class RecursiveServer(Agent):
    """A step may also be a function of the session, which an interrupt does not cut."""

    protocol = "recursive"

    def __init__(self, *turns, when=None):
        self.sessions = {}
        self.limited = []  # endings of routes, each turned away once
        self.loses = lambda event: False
        self.slot = threading.Event()
        self.slot.set()
        super().__init__(*turns, when=when)

    def handle(self, request):
        if ending := next(filter(request.route.endswith, self.limited), None):
            self.limited.remove(ending)
            return request.answer("rate limit exceeded", 429)
        if request.route == "POST /sessions":
            return self._add(request, Session(request.body))
        if request.route == "GET /sessions":
            titles = {id: s.settings.get("session_name") for id, s in self.sessions.items()}
            listed = [{"id": id, "title": title} for id, title in titles.items()]
            return request.answer({"total": len(listed), "sessions": listed})
        if not request.path.startswith("/sessions/"):
            return request.answer("", 404)
        session_id, _, action = request.path.removeprefix("/sessions/").partition("/")
        if (session := self.sessions.get(session_id)) is None:
            return request.answer({"error": "session not found"}, 404)
        match request.command, action:
            case "GET", "":
                request.answer(self._detail(session))
            case "PATCH", "":
                session.settings["session_name"] = request.body["title"]
                request.answer({"id": session_id})
            case "DELETE", "":
                with session.running:
                    del self.sessions[session_id]
                request.answer("", 204)
            case "GET", "events":
                self._stream(request, session)
            case "POST", "messages":
                self._message(request, session)
            case "POST", "interrupt":
                session.interrupted.set()
                request.answer({"status": "interrupted"})
            case "POST", "fork":
                self._add(request, Session({}, list(session.messages)))
            case "POST", "plan/confirm" | "plan/reject" if session.plan:
                session.verdict, session.plan = action, None
                request.answer({"status": "answered"})
            case _:
                request.answer({"error": "session is not awaiting plan approval"}, 409)

    def _add(self, request, session):
        session_id = f"s{self.requests.index(request)}"
        self.sessions[session_id] = session
        request.answer({"id": session_id, "created_at": "2026-08-06T09:30:00Z"}, 201)

    def _detail(self, session):
        is_busy = session.running.locked()
        return {
            "messages": [] if is_busy else session.messages,
            "todos": [] if is_busy else session.todos,
            "pending_plan": session.plan,
            "prompt_tokens": 100 * session.turns,
            "completion_tokens": 7 * session.turns,
        }

    def _stream(self, request, session):
        session.subscribers.append(events := queue.SimpleQueue())
        request.begin_stream()
        request.chunk(b": heartbeat\n\n")
        while not request.is_gone(0):
            with suppress(queue.Empty):
                event = events.get(timeout=0.005)
                request.event(event["type"], event)

    def publish(self, session, kind, **fields):
        event = {"type": kind, **fields}
        for events in session.subscribers:
            if not self.loses(event):
                events.put(event)

    def _message(self, request, session):
        self.slot.wait()
        with session.running:
            session.interrupted.clear()
            session.queued.append(request.body["content"])
            try:
                while session.queued:
                    if failure := self._turn(request, session):
                        break
                    session.queued.pop(0)
            except Dropped:
                return request.cut()
        if failure:
            status = failure.code if failure.code > 0 else 500
            headers = {"Retry_After": 7} if status == 429 else {}
            return request.answer({"error": failure.message}, status, **headers)
        said = [m["content"] for m in session.messages if m["role"] == "assistant"]
        request.answer({"role": "assistant", "content": said[-1] if said else ""})

    def _turn(self, request, session):
        prompt, new, text, reason = session.queued[0], [], "", "no_more_tool_calls"
        session.messages.append({"role": "user", "content": prompt})
        self.publish(session, "message", role="user", content=[{"type": "text", "text": prompt}])
        for step in self.steps(prompt):
            if session.interrupted.is_set():
                break
            match step:
                case str():
                    text += step
                case ToolCall():
                    new += self._call(session, step, text, len(new) // 2 + 1)
                    text = ""
                case Propose():
                    session.plan = step.plan
                    self.publish(session, "plan_proposed", plan=step.plan)
                    request.hang(lambda: session.plan is None)
                case Hang():
                    request.hang(session.interrupted.is_set)
                case Finish():
                    reason = step.reason
                case Fail():
                    return step
                case Exit():
                    raise Dropped
                case _:
                    step(session)
            if request.is_gone(0):
                raise Dropped
        if text:
            new.append({"role": "assistant", "content": text, "reasoning_content": "Hm."})
        session.messages += new
        spoken = [message for message in new if message["role"] == "assistant"]
        for message in spoken:
            blocks = [{"type": "text", "text": message["content"]}] + [
                {"type": "tool_use", "id": c["id"], "name": c["name"], "input": c["arguments"]}
                for c in message.get("tool_calls", ())
            ]
            self.publish(session, "message", role="assistant", content=blocks)
        reason = "cancelled" if session.interrupted.is_set() else reason
        self.publish(session, "done", finish_reason=reason, total_steps=len(spoken))
        session.turns += 1
        return None

    def _call(self, session, tool, text, step):
        call = {"id": f"c{step}", "name": tool.name, "arguments": tool.input}
        self.publish(session, "tool_call", name=tool.name, step=step)
        success = not tool.output.startswith("ERROR: ")
        self.publish(session, "tool_result", name=tool.name, success=success)
        progress = {"tool_use_id": call["id"], "tool_name": tool.name, "elapsed_ms": 1}
        self.publish(session, "tool_progress", **progress)
        return [
            {"role": "assistant", "content": text, "tool_calls": [call]},
            {"role": "tool", "content": tool.output, "tool_call_id": call["id"]},
        ]
