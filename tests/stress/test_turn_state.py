"""What holds for a conversation under any order of an agent's frames and a caller's actions."""

import itertools
import queue

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iflow_sync import (
    AgentError,
    AssistantMessage,
    Client,
    ErrorMessage,
    PermissionRequest,
    TaskFinishMessage,
    ToolCallMessage,
    ToolResultMessage,
)

from .puppet import Puppet, chunk, update

OPTIONS = [{"optionId": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
IDS = st.sampled_from("ab")
STATUSES = st.sampled_from([None, "pending", "in_progress", "completed", "failed", "odd"])
STEPS = st.one_of(
    st.tuples(st.sampled_from(["say", "think", "plan", "stray", "withdraw", "read", "abort"])),
    st.tuples(st.just("say")),
    st.tuples(st.sampled_from(["tool_call", "tool_call_update"]), IDS, STATUSES),
    st.tuples(st.just("ask"), IDS),
    st.tuples(st.just("decide"), st.booleans()),
    st.tuples(st.just("end"), st.sampled_from(["end_turn", "cancelled", "max_tokens", "error"])),
)


@pytest.fixture(scope="module")
def agent():
    with Puppet() as agent:
        yield agent


class Play:
    """One turn. After each step, a round trip makes sure that both ends have seen it."""

    def __init__(self, agent, client, numbers):
        self.agent, self.client, self.numbers = agent, client, numbers
        self.words, self.asked, self.answers, self.messages = [], [], [], []
        self.allowed, self.is_aborted, self.ending = 0, False, None
        prompts = queue.SimpleQueue()
        agent.answers["session/prompt"] = lambda request: prompts.put(request) or []
        agent.answers[None] = lambda answer: self.answers.append(answer) or []
        self.run = client.send("Go")
        self.batches = self.run.batches(1e-6)
        self.id = prompts.get(timeout=10)["id"]
        # After a denial the client may urge the agent on.
        agent.answers["session/prompt"] = lambda request: [{"result": {"stopReason": "refusal"}}]

    def step(self, name, *arguments):
        session, send = self.client.session_id, self.agent.send
        match name, *arguments:
            case ["say"]:
                word = f"w{next(self.numbers)}."
                self.words += [] if self.ending else [word]
                send(chunk(session, word))
            case ["think"]:
                send(update(session, "agent_thought_chunk", content={"text": "hm"}))
            case ["plan"]:
                send(update(session, "plan", entries=[{"content": "x"}]))
            case ["stray"]:
                send(chunk("another", "stray"))
                send({"id": self.id + 1000, "result": {"stopReason": "end_turn"}})
            case ["ask", call]:
                self.asked.append(number := next(self.numbers))
                call = {"toolCallId": call, "kind": "execute", "title": "ls"}
                params = {"sessionId": session, "toolCall": call, "options": OPTIONS}
                send({"id": number, "method": "session/request_permission", "params": params})
            case ["withdraw"] if self.asked:
                send({"method": "$/cancel_request", "params": {"requestId": self.asked[-1]}})
            case ["tool_call" | "tool_call_update", call, status]:
                send(update(session, name, toolCallId=call, status=status, title="ls"))
            case ["end", reason]:
                self.ending = self.ending or reason
                failure = {"error": {"code": 1, "message": "No"}}
                outcome = failure if reason == "error" else {"result": {"stopReason": reason}}
                send({"id": self.id, **outcome})
            case ["abort"]:
                self.is_aborted |= self.client.status in ("running", "waiting_for_permission")
                self.client.abort()
            case ["read"]:
                self.read(1)
            case ["decide", allows]:
                self.read(1)
                for message in self.messages:
                    if isinstance(message, PermissionRequest):
                        self.allowed += allows and not self.is_aborted
                        message.allow() if allows else message.deny()
        for _ in range(2):
            self.client.request("ping")

    def read(self, batches=None):
        try:
            for batch in itertools.islice(self.batches, batches):
                self.messages += batch
        except AgentError:
            assert self.ending == "error"

    def finish(self):
        self.step("end", "end_turn")
        self.read()
        try:
            return self.run.wait()
        except AgentError as error:
            return error.reply


@settings(deadline=None, derandomize=True, max_examples=150)
@given(turns=st.lists(st.lists(STEPS, max_size=10), min_size=1, max_size=3))
def test_any_order_gives_each_turn_its_own_text_and_one_ending(agent, turns):
    numbers = itertools.count()
    with Client(url=agent.url, permission_mode="manual", idle_timeout=10) as client:
        for steps in turns:
            play = Play(agent, client, numbers)
            for step in steps:
                play.step(*step)
            reply, messages = play.finish(), play.messages

            def of(kind, messages=messages):
                return [message for message in messages if isinstance(message, kind)]

            assert "".join(message.text for message in of(AssistantMessage)) == reply
            assert reply.replace("\n", "") == "".join(play.words)
            assert of((TaskFinishMessage, ErrorMessage)) == messages[-1:] != []
            assert play.is_aborted <= (reply.status == "cancelled")
            assert client.status in ("idle", "error")
            # Every call is closed, every request is answered once, and none is allowed unasked.
            assert {m.id for m in of(ToolCallMessage)} == {m.id for m in of(ToolResultMessage)}
            assert all(isinstance(call, ToolResultMessage) for call in reply.tool_calls)
            assert sorted(answer["id"] for answer in play.answers) == play.asked
            assert str(play.answers).count("allow_once") <= play.allowed
