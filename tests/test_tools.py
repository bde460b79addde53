import asyncio
import base64
import datetime
import functools
import io
import pickle
import sqlite3
import sys
import threading
from dataclasses import dataclass
from typing import Annotated, Literal

import attrs
import httpx2
import mcp
import numpy
import pandas
import PIL.Image
import pydantic
import pytest
import requests
from mcp.client.streamable_http import streamable_http_client

from iflow_sync import AgentConnectionError, Client, Tool, tool
from iflow_sync.testing import CallTool, Echo, Hang, ScriptedAgent


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@tool(name="wipe", needs_approval=True)
def erase(table: str):
    return f"{table} is gone"


@dataclass
class Span:
    start: datetime.date
    days: int = 1


@attrs.frozen
class Stock:
    count: int


def calling(name, arguments=None, **how):
    return [CallTool(name, arguments or {}, **how), Echo("tool")]


def result_of(function, arguments=None, **options):
    named = function if isinstance(function, Tool) else tool(function, name="f")
    with (
        ScriptedAgent(calling("f", arguments)) as agent,
        Client(url=agent.url, tools=[named], keep_warm=0, **options) as client,
    ):
        [call] = client.chat("Go").tool_calls
    return call


def address(agent):
    [server] = agent.wait_for("session/new")["params"]["mcpServers"]
    return server["url"], {header["name"]: header["value"] for header in server["headers"]}


def through_mcp(tools, use, **options):
    """Run `use(mcp_client)` with the official client, while a turn is being read."""

    async def connect(url, headers):
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False) as http,
            mcp.Client(streamable_http_client(url, http_client=http)) as session,
        ):
            return await use(session)

    with (
        ScriptedAgent(Hang()) as agent,
        Client(url=agent.url, tools=tools, keep_warm=0, **options) as client,
    ):
        reader = threading.Thread(target=client.send("Go").wait)
        reader.start()
        try:
            return asyncio.run(connect(*address(agent)))
        finally:
            client.abort()
            reader.join()


def test_a_tool_runs_on_the_callers_thread(stage):
    database, events = sqlite3.connect(":memory:"), []

    def double(number: int):
        events.append("run")
        return database.execute("select ? * 2", [number]).fetchone()[0]

    stage.script(calling("double", {"number": 21}, ask=True))
    with stage.client(tools=[double], on_tool_use=lambda c: events.append(c.tool_name)) as client:
        assert client.chat("Go") == "42"
    assert events == ["double", "run"]
    database.close()


def test_each_conversation_has_only_its_own_tools(stage):
    stage.script(calling("add", {"a": 1}))
    with stage.client(tools=[add]) as first, stage.client(tools=[erase]) as second:
        assert first.chat("Go") == "2"
        assert second.chat("Go").tool_calls[0].status == "failed"


def test_the_official_client_lists_and_calls():
    def book(
        span: Span,
        room: Annotated[Literal["a", "b"] | None, "Any, if absent."] = None,
        code: int | str = 0,
    ):
        """Book a room.

        Args:
            span: When.
        """
        return {"last": span.start + datetime.timedelta(span.days)}

    async def use(session):
        return (
            (await session.list_tools()).tools[0],
            await session.call_tool("book", {"span": {"start": "2030-01-31"}}),
            await session.call_tool("nothing"),
            await session.call_tool("missing"),
        )

    listed, booked, nothing, missing = through_mcp([book, tool(lambda: 7, name="nothing")], use)
    assert listed.description == "Book a room."
    assert listed.input_schema["required"] == ["span"]
    # iFlow would drop `$ref` and `anyOf`.
    assert listed.input_schema["properties"] == {
        "span": {
            "type": "object",
            "description": "When.",
            "properties": {
                "start": {"type": "string", "format": "date"},
                "days": {"type": "integer"},
            },
            "required": ["start"],
            "additionalProperties": False,
        },
        "room": {
            "type": ["string", "null"],
            "enum": ["a", "b", None],
            "description": "Any, if absent.",
        },
        "code": {"type": ["integer", "string"]},
    }
    assert (booked.content[0].text, booked.is_error) == ('{"last":"2030-02-01"}', False)
    assert nothing.content[0].text == "7"
    assert missing.is_error


def test_images():
    picture = PIL.Image.new("RGB", (3, 2))
    picture.save(jpeg := io.BytesIO(), "JPEG")
    draw = tool(lambda: ["Two.", picture, jpeg.getvalue()], name="draw")
    text, first, second = through_mcp([draw], lambda session: session.call_tool("draw")).content
    assert (text.text, first.mime_type, second.mime_type) == ("Two.", "image/png", "image/jpeg")
    assert PIL.Image.open(io.BytesIO(base64.b64decode(first.data))).size == (3, 2)


def test_a_slow_tool_keeps_its_call_alive():
    heard = threading.Event()

    async def on_progress(*_):
        heard.set()

    slow = tool(lambda: heard.wait(30), name="slow")
    result = through_mcp([slow], lambda s: s.call_tool("slow", progress_callback=on_progress))
    assert result.content[0].text == "true"


def test_a_call_that_the_agent_gave_up_is_not_run_once_approved():
    ran, answers = [], []

    def approve(request):
        cancel = {"method": "notifications/cancelled", "params": {"requestId": 9}}
        while caller.is_alive():
            post(cancel)
            caller.join(0.05)
        client.abort()
        answers.append(request.allow())

    def post(frame):
        with requests.Session() as http:
            http.trust_env = False
            return http.post(url, json=frame, headers=headers, timeout=30)

    tools = [tool(lambda: ran.append(1), name="f", needs_approval=True)]
    with (
        ScriptedAgent(Hang()) as agent,
        Client(url=agent.url, tools=tools, on_permission_request=approve) as client,
    ):
        url, headers = address(agent)
        run = client.send("Go")
        call = {"id": 9, "method": "tools/call", "params": {"name": "f", "arguments": None}}
        caller = threading.Thread(target=post, args=[call])
        caller.start()
        assert [request.tool_name for request in run.wait().denied] == ["f"]
    assert (ran, answers) == ([], [False])


def test_the_server_needs_its_token_and_a_turn_and_ends_with_the_client(caplog):
    call = {"id": 1, "method": "tools/call", "params": {"name": "add", "arguments": {"a": 1}}}
    caplog.set_level("DEBUG", "iflow_sync")
    with ScriptedAgent() as agent, requests.Session() as http:
        http.trust_env = False
        with Client(url=agent.url, tools=[add]):
            url, headers = address(agent)
            assert http.post(url, json=call).status_code == 401
            assert http.post(url, json=call, headers=headers).json()["result"]["isError"]
            for junk in (b"{", b"[]", b'{"id": 1, "method": "ping", "params": 3}'):
                assert http.post(url, data=junk, headers=headers).status_code == 400
        with pytest.raises(requests.ConnectionError):
            http.post(url, json=call, headers=headers)
    assert headers["Authorization"].split()[1] not in caplog.text


def test_an_agent_that_does_not_fetch_the_tools_gets_no_prompt(monkeypatch):
    monkeypatch.setattr("iflow_sync.testing._mcp.McpServer._list_tools", lambda *_: None)
    monkeypatch.setattr("iflow_sync._backends.acp.tool_server._LOCAL_PATIENCE", 0)
    with ScriptedAgent() as agent, pytest.raises(AgentConnectionError, match="did not fetch"):
        Client(url=agent.url, tools=[add]).chat("Go")
    assert agent.prompts == []


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"a": "1"}, '$.a: expected integer, not "1"'),
        ({"a": None}, "$.a: expected integer, not null"),
        ({}, "$.a: is missing"),
        ({"a": 1, "c": 1}, "$.c: is not one of the keys (a, b)"),
    ],
)
def test_bad_arguments_are_an_error_result(arguments, text):
    call = result_of(add, arguments)
    assert (call.status, call.text) == ("failed", f"Invalid arguments for f: {text}")


def test_kinds_of_callable():
    class Counter:
        @tool(description="Count.")
        def count(self, step: "int", /):
            return step + 10

        def __call__(self, step: int):
            return step + 20

    assert result_of(add, {"a": 1, "b": None}).text == "2"
    assert result_of(Counter().count, {"step": 1}).text == "11"
    assert result_of(Counter(), {"step": 1}).text == "21"
    assert result_of(functools.cache(add), {"a": 5}).text == "6"
    assert result_of(functools.partial(add, b=5), {"a": 1}).text == "6"
    assert result_of(functools.partial(add, b=5), {"a": 1, "b": 0}).status == "failed"


def test_a_tool_gets_its_own_copy_of_the_arguments():
    def last(spans: list[Span], names: list[str]):
        return spans.pop().days, names.pop()

    def look(request):
        seen.append(request.input)
        return True

    seen, arguments = [], {"spans": [{"start": "2030-01-02"}], "names": ["a"]}
    asking = tool(last, name="f", needs_approval=True)
    assert result_of(asking, arguments, on_permission_request=look).text == '[1,"a"]'
    assert seen == [arguments]


def test_an_explicit_schema_is_enforced():
    schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 5}}}
    echo = Tool("f", "Echo.", schema, lambda arguments: arguments)
    assert result_of(echo, {"n": 5}).text == '{"n":5}'
    assert "$.n: 6 is greater than the maximum" in result_of(echo, {"n": 6}).text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("é\n", "é\n"),
        (None, "null"),
        (2**70, str(2**70)),
        ([Stock(1), {2}], '[{"count":1},[2]]'),
        (Span(datetime.date(2030, 1, 1)), '{"start":"2030-01-01","days":1}'),
        (iter([1, 2]), "[1,2]"),
        (pandas.DataFrame({"a": [1, 2], "b": ["x", "y,z"]}), 'a,b\n1,x\n2,"y,z"\n'),
        (pandas.DataFrame({"a": [7, 7], "b": [1, 2]}).groupby("a").sum(), "a,b\n7,3\n"),
        (pandas.DataFrame({"a": {2021: 5, 2022: 9}}), ",a\n2021,5\n2022,9\n"),
        (pandas.DataFrame({"a": [5]}, index=range(2021, 2022)), ",a\n2021,5\n"),
        ([pandas.DataFrame({"a": [5]})], '[[{"a":5}]]'),
        ({"s": pandas.DataFrame({"a": [1, 2]}).agg(["max"])}, '{"s":{"max":{"a":2}}}'),
        ([pandas.Series([1, 2], ["x", "x"])], '[{"name":null,"index":["x","x"],"data":[1,2]}]'),
        ({"sum": pandas.Series([1, 2]).sum()}, '{"sum":3}'),
        (object(), "TypeError: A object cannot be written as JSON. Use text, dicts and lists."),
    ],
    ids=lambda value: type(value).__name__,
)
def test_results(value, text):
    assert result_of(lambda: value).text == text


@pytest.mark.parametrize(
    "make", [lambda: "x" * 50_001, lambda: iter(int, 1), lambda: pandas.DataFrame(range(10**6))]
)
def test_a_large_result_is_cut_and_says_so(make):
    text = result_of(make).text
    assert text[50_000:].startswith("\n[The result is incomplete")


def test_a_large_image_is_an_error():
    assert "3,750,000 bytes" in result_of(lambda: b"GIF89a" + bytes(4_000_000)).text


def test_an_exception_is_an_error_result_without_keys(monkeypatch, caplog):
    monkeypatch.setenv("SHOP_API_KEY", "sk-0123456789")

    def fail():
        raise LookupError("no access with sk-0123456789")

    call = result_of(fail)
    assert (call.status, call.text) == ("failed", "LookupError: no access with ***")
    assert "LookupError" in caplog.text
    assert "sk-0123456789" not in caplog.text


def test_ctrl_c_in_a_tool_cancels_the_turn(stage):
    def stop():
        raise KeyboardInterrupt

    with stage.script([CallTool("stop"), Hang()], "Next.").client(tools=[stop]) as client:
        with pytest.raises(KeyboardInterrupt):
            client.chat("Go")
        assert client.chat("Again") == "Next."


@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ({}, False),
        ({"auto_approve": ["wipe"]}, True),
        ({"on_permission_request": lambda request: request.input == {"table": "t"}}, True),
        ({"on_permission_request": lambda request: False}, False),
        ({"permission_mode": "yolo", "disallowed_tools": ["wipe"]}, False),
    ],
)
def test_approval(stage, options, runs):
    stage.script(calling("wipe", {"table": "t"}, ask=True))
    with stage.client(tools=[erase], **options) as client:
        reply = client.chat("Go")
    assert (reply == "t is gone") == runs
    assert [request.id for request in reply.denied] == ([] if runs else [reply.tool_calls[0].id])


@pytest.mark.parametrize(
    "options",
    [
        {"disallowed_tools": ["f"]},
        {"hooks": {"PreToolUse": {"command": [sys.executable, "-c", "exit(2)"], "matcher": "f"}}},
    ],
)
def test_a_tool_that_needs_no_approval_can_still_be_refused(options):
    assert "denied" in result_of(add, {"a": 1}, **options).text


def test_a_decorated_function_is_still_a_function():
    assert erase("t") == "t is gone"
    assert pickle.loads(pickle.dumps(erase)) is erase
    assert pickle.loads(pickle.dumps(tool(add, name="plus")))(1, 2) == 3
    Client(tools=[add, tool(add, name="plus")], agent="demo").close()


def test_a_wrapped_tool_still_needs_approval():
    assert "denied" in result_of(functools.partial(erase, table="t")).text
    assert "denied" in result_of(Tool("f", "", {}, erase)).text


async def later(): ...
def variadic(*words: str): ...
def binary(data: bytes): ...
def unknown(thing: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [add, add], "Two tools are named 'add'"),
        (lambda: add, "takes a list"),
        (lambda: ["Read"], "allowed_tools="),
        (lambda: [lambda: 1], "cannot be a tool's name"),
        (lambda: [tool(add, name="a" * 48)], "up to 47"),
        (lambda: [later], "is async"),
        (lambda: [variadic], r"\*words"),
        (lambda: [binary], "'binary' cannot be a tool: data: bytes"),
        (lambda: [unknown], "Missing"),
        (lambda: [Tool("f", "", {"type": "array"}, print)], '"type": "object"'),
        (lambda: [Tool("f", "", {"required": "a"}, print)], "not a usable JSON Schema"),
        (lambda: [Tool("f", "", {"properties": {"a": {"$ref": "b.json"}}}, print)], "must point"),
    ],
)
def test_a_bad_tool_is_refused_at_once(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Client(agent="demo", tools=make())


def test_a_call_without_arguments_is_reported_before_its_tool_runs(stage, monkeypatch):
    monkeypatch.setattr("iflow_sync._backends.acp.updates._REPORT_PATIENCE", 60)
    events = []

    def wave():
        """Wave."""
        events.append("ran")

    stage.script([CallTool("wave", {})] * 20)
    stage.client(tools=[wave], on_tool_use=lambda call: events.append(call.tool_name)).chat("Go")
    assert events == ["wave", "ran"] * 20


def test_a_pydantic_field_goes_in_the_hint_of_a_parameter():
    def as_default(limit: int = pydantic.Field(5, le=10)):
        return limit

    def in_hint(limit: Annotated[int, pydantic.Field(le=10)] = 5):
        return limit

    with pytest.raises(TypeError, match=r"limit: Annotated\["):
        result_of(as_default)
    assert result_of(in_hint).content == ("5",)
    assert result_of(in_hint, {"limit": 11}).status == "failed"


MIDNIGHT = '"2030-01-02T00:00:00.000000000"'


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (numpy.datetime64("2030-01-02", "ns"), MIDNIGHT),
        (numpy.array("2030-01-02", "M8[ns]"), MIDNIGHT),
        (numpy.array([["2030-01-02", "NaT"]], "M8[ns]"), f"[[{MIDNIGHT},null]]"),
        (numpy.array([("2030-01-02", 1)], "M8[ns],i4"), f"[[{MIDNIGHT},1]]"),
        (numpy.array(["2030-01-02"], "M8[D]"), '["2030-01-02"]'),
        (numpy.timedelta64(3, "M"), '"3 months"'),
        (numpy.array([10**15], "m8[ns]"), '["1000000000000000 nanoseconds"]'),
        (pandas.to_datetime(["2030-01-02"]), '["2030-01-02T00:00:00"]'),
        (numpy.array([1, 2]), "[1,2]"),
    ],
)
def test_numpy_times_keep_their_meaning(value, text):
    assert result_of(lambda: value).content == (text,)
