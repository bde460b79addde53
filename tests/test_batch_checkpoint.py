"""A checkpoint lets a run go on, and is never trusted for other jobs."""

import datetime
import functools
import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
import threading
import tracemalloc
from contextlib import ExitStack
from dataclasses import dataclass, make_dataclass
from pathlib import Path
from typing import Annotated

import attrs
import pydantic
import pytest
from typing_extensions import TypeAliasType

from iflow_sync import Job, Pool, Usage, tool
from iflow_sync.testing import CallTool, Echo, Fail, ScriptedAgent, Text, ToolCall
from tests.batch_support import held_until

SAMPLE = Path(__file__).parent / "data" / "checkpoint-v1.jsonl"


@dataclass
class Invoice:
    total: int
    due: datetime.date


@attrs.define
class Price:
    cents: int = attrs.field(converter=lambda dollars: dollars * 100)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def script(tmp_path):
    with ExitStack() as stack:

        def make(*turns, size=2, **faults):
            agent = stack.enter_context(ScriptedAgent(*turns, **faults))
            return agent, stack.enter_context(Pool(size, url=agent.url, cwd=tmp_path))

        yield make


def balance(user: str) -> str:
    return f"balance of {user}"


class Account:
    def __init__(self, user):
        self.user = user

    def balance(self) -> str:
        return f"balance of {self.user}"


def enclosed(user):
    def balance() -> str:
        return f"balance of {''.join(user)}"

    return balance


def records(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()[1:]]


def test_a_killed_run_goes_on_without_repeating_what_finished_out_of_order(script, path):
    is_killed = threading.Event()
    agent, pool = script(when={"slow": held_until(is_killed)})
    prompts = ["slow 0", "a", "b", "a", "slow 4", "c"]
    program = f"""
import iflow_sync
list(iflow_sync.Pool(2, url={agent.url!r}).map({prompts}, checkpoint="run.jsonl"))
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=path.parent) as child:
        try:
            agent.wait_for("session/prompt", 30, count=5)
            with pytest.raises(ValueError, match="Another batch"):
                pool.map(prompts, checkpoint=path)
        finally:
            child.kill()
            child.wait()
            is_killed.set()
    assert [record["job"] for record in records(path)] == [1, 2, 3]
    assert list(pool.map(prompts, checkpoint=path)) == prompts
    assert sorted(agent.prompts[5:]) == ["c", "slow 0", "slow 4"]


@pytest.mark.parametrize(("kept", "again"), [(-1, []), (-30, ["b"]), (9, ["a", "b"])])
def test_a_torn_end_is_survived_and_appended_after(script, path, kept, again):
    agent, pool = script(size=1)
    list(pool.map(["a", "b"], checkpoint=path))
    path.write_bytes(path.read_bytes()[:kept])
    for _ in range(2):
        assert list(pool.map(["a", "b", "c"], checkpoint=path)) == ["a", "b", "c"]
    assert agent.prompts[2:] == [*again, "c"]
    assert [record["reply"]["text"] for record in records(path)] == ["a", "b", "c"]


def test_failed_jobs_and_damaged_records_run_again(script, path, caplog):
    prompts = ["a", "b", "c", "d"]
    first_time = iter([True])
    agent, pool = script(size=1, when={"b": ToolCall("shell", allowed=Fail("No"), denied=Echo())})
    options = {"checkpoint": path, "on_permission_request": lambda _: next(first_time, False)}
    assert [reply.ok for reply in pool.map(prompts, **options)] == [True, False, True, True]
    lines = path.read_bytes().splitlines(keepends=True)
    lines[3:] = b"\0\xff\n", lines[4].replace(b'"denied"', b'"other"')
    path.write_bytes(b"".join(lines))
    assert list(pool.map(prompts, **options)) == prompts
    assert agent.prompts[4:] == ["b", "c", "d"]
    assert "damaged" in caplog.text


@pytest.mark.parametrize("change", ["prompt", "file", "output", "model", "cwd", "own"])
def test_a_record_is_never_used_for_another_job(script, path, tmp_path, caplog, change):
    (file := tmp_path / "notes.txt").write_text("old")
    agent, pool = script("[1]")
    list(pool.map([Job("a", files=file)], output=list[int], checkpoint=path))
    file.write_text("new" if change == "file" else "old")
    own = {"headers": {"Region": "north"}} if change == "own" else {}
    job = Job("b" if change == "prompt" else "a", files=file, **own)
    changes = {"output": list[float], "model": "large", "cwd": tmp_path.parent}
    options = {"output": list[int]} | {n: value for n, value in changes.items() if n == change}
    for _ in range(2):
        assert next(pool.map([job], checkpoint=path, **options)).value == [1]
    assert len(agent.prompts) == 2
    assert "have changed" in caplog.text


@pytest.mark.parametrize(
    ("make", "repeated"),
    [
        (lambda user: functools.partial(balance, user=user), 0),
        (lambda user: tool(functools.partial(balance, user), description="Look"), 0),
        (enclosed, 2),
        (lambda user: enclosed(list(user)), 2),
        (lambda user: Account(user).balance, 2),
    ],
)
def test_one_users_answer_never_goes_to_another(script, path, make, repeated):
    agent, pool = script([CallTool("balance", {}), Echo("tool")])
    for users in (["ann", "bob"], ["ann", "bob"], ["cy", "ann", "bob"]):
        replies = pool.map([Job("Mine?", tools=[make(user)]) for user in users], checkpoint=path)
        assert list(replies) == [f"balance of {user}" for user in users]
    assert len(agent.prompts) == 3 + repeated


@pytest.mark.parametrize("make", [enclosed, lambda user: Account(user).balance])
def test_jobs_that_swap_places_are_told_apart_by_what_they_hold(script, path, make):
    pool = script([CallTool("balance", {}), Echo("tool")])[1]
    for users in (["ann", "bob"], ["bob", "ann"]):
        replies = pool.map((Job("Mine?", tools=[make(user)]) for user in users), checkpoint=path)
        assert list(replies) == [f"balance of {user}" for user in users]


def test_a_jobs_own_credentials_count_and_the_batchs_may_be_rotated(script, path):
    agent, pool = script()
    for key, user, prompts in (("one", "ann", 2), ("two", "ann", 2), ("two", "bob", 3)):
        jobs = ["a", Job("b", headers={"Authorization": user})]
        options = {"headers": {"Authorization": key}, "url": f"{agent.url}?token={key}"}
        assert list(pool.map(jobs, checkpoint=path, timeout=30 + prompts, **options)) == ["a", "b"]
        assert len(agent.prompts) == prompts


@pytest.mark.parametrize(
    "change",
    [
        lambda agent: {"auto_approve": ["edit"]},
        lambda agent: {"permission_mode": "yolo"},
        lambda agent: {"tools": [balance]},
        lambda agent: {"on_permission_request": lambda request: True},
        lambda agent: {"headers": {"Tenant": "north"}},
        lambda agent: {"url": f"{agent.url}?tenant=north"},
        lambda agent: {"url": None, "agent": agent.command},
    ],
)
def test_an_option_of_the_batch_that_bears_on_the_answer_voids_it(script, path, change):
    agent, pool = script()
    for options in ({}, change(agent), change(agent)):
        assert list(pool.map(["a"], checkpoint=path, **options)) == ["a"]
    assert len(agent.prompts) == 2


@pytest.mark.parametrize("way", ["url", "IFLOW_SYNC_URL", "IFLOW_SYNC_AGENT"])
def test_one_servers_answer_is_never_taken_for_anothers(script, path, monkeypatch, caplog, way):
    agents = {name: script(name)[0] for name in ("small", "large")}
    for name, agent in [*agents.items()] * 2:
        if way != "url":
            monkeypatch.setenv(way, agent.url if "URL" in way else shlex.join(agent.command))
        with Pool(url=agent.url if way == "url" else None) as pool:
            assert list(pool.map(["a"], checkpoint=path)) == [name]
        assert agent.prompts == ["a"]
    assert "model or output type have changed" in caplog.text


@pytest.mark.parametrize("name", ["OPENAI_MODEL", "ANTHROPIC_BASE_URL", "IFLOW_modelName"])
def test_a_variable_that_chooses_the_model_counts(script, path, monkeypatch, name):
    agent, _ = script()
    for value in ("small", "large", "small"):
        monkeypatch.setenv(name, value)
        with Pool(agent=agent.command) as pool:
            list(pool.map(["a"], checkpoint=path))
    assert len(agent.prompts) == 2


def test_the_port_of_any_url_counts(script, path):
    agent, pool = script()
    for port in (50051, 50052, 50051):
        env = {"SHOP_URL": f"http://127.0.0.1:{port}/"}
        list(pool.map(["a"], checkpoint=path, url=None, agent=agent.command, env=env))
    assert len(agent.prompts) == 2


def test_the_arguments_of_the_batchs_tool_count(script, path):
    def look_up(key: str) -> str:
        return key

    pool = script([CallTool("look_up", {}), Echo("tool")])[1]
    for key in ("ann", "bob"):
        tools = [functools.partial(look_up, key=key)]
        assert list(pool.map(["a"], tools=tools, checkpoint=path)) == [key]


def test_an_answer_that_was_masked_runs_again(script, path, monkeypatch):
    monkeypatch.setenv("PARTITION_KEY", "customer_region")
    pool = script('["customer_region"]')[1]
    for _ in range(2):
        (reply,) = pool.map(["a"], output=list[str], checkpoint=path)
        assert reply.value == ["customer_region"]
    assert b"customer_region" not in path.read_bytes()


def test_jobs_are_found_when_moved_and_equal_jobs_keep_their_own_replies(script, path):
    agent, pool = script()
    a1, b, a2 = (reply.session_id for reply in pool.map(["a", "b", "a"], checkpoint=path))
    later = [reply.session_id for reply in pool.map(["c", "b", "a", "a", "a"], checkpoint=path)]
    assert later[1:4] == [b, a1, a2]
    assert sorted(agent.prompts[3:]) == ["a", "c"]


@pytest.mark.parametrize(
    "turn", ['{"cents": 2}', ['{"cents": 1}', ToolCall("look"), '{"cents": 2}']]
)
def test_a_typed_value_comes_back_as_it_was(script, path, turn):
    agent, pool = script(turn)
    for _ in range(2):
        (reply,) = pool.map(["a"], output=Price, checkpoint=path)
        assert reply.value == Price(2)
    assert len(agent.prompts) == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"My thesis", "not a checkpoint"),
        (b'{"prompt": "a"}\n', "not a checkpoint"),
        (b"\n\xff\xfe", "not a checkpoint"),
        (b'{"format":"iflow_sync checkpoint","version":2}\n{"torn', "Upgrade"),
    ],
)
def test_another_kind_of_file_is_refused_and_left_alone(script, path, content, words):
    path.write_bytes(content)
    mode = path.stat().st_mode
    with pytest.raises(ValueError, match=words):
        script()[1].map(["a"], checkpoint=path)
    assert (path.read_bytes(), path.stat().st_mode) == (content, mode)


def test_closing_a_batch_frees_its_checkpoint(script, path):
    pool = script()[1]
    first = pool.map(["a"], checkpoint=path)
    with pytest.raises(ValueError, match="Another batch"):
        pool.map(["a"], checkpoint=path)
    first.close()
    assert list(pool.map(["a"], checkpoint=path)) == ["a"]


def test_the_file_is_private_and_holds_no_key(script, path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-inherited-0123")
    path.touch(0o644)
    answer = "postgres://user:password@host"
    pool = script([ToolCall("env", output="sk-inherited-0123 sk-given-456789"), Echo()])[1]
    for _ in range(2):
        jobs = [Job(answer, headers={"X-Token": "sk-given-456789"})]
        assert list(pool.map(jobs, checkpoint=path)) == [answer]
    assert b"sk-" not in path.read_bytes()
    assert os.name == "nt" or stat.S_IMODE(path.stat().st_mode) == 0o600


def test_resuming_holds_few_replies_in_memory(script, path):
    agent, pool = script(Text("x" * 20_000), size=1)
    prompts = ["a"] * 400
    list(pool.map(["a"], checkpoint=path))
    list(pool.map(["a"], checkpoint=path))  # what a recall imports is not to be counted
    (record,) = records(path)
    with path.open("a") as file:
        file.writelines(json.dumps(record | {"job": n, "repeat": n}) + "\n" for n in range(1, 400))
    tracemalloc.start()
    try:
        assert sum(map(len, pool.map(prompts, checkpoint=path))) == 8_000_000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 3
    assert len(agent.prompts) == 1


def test_a_stored_checkpoint_of_version_1_opens_whole(path, tmp_path):
    shutil.copy(SAMPLE, path)
    (tmp_path / "发票.txt").write_text("合计 12", encoding="utf-8")
    pool = Pool(1, agent="demo", cwd=tmp_path, inherit_env=False)
    typed = Job(
        "Read it",
        files=tmp_path / "发票.txt",
        model="large",
        tools=[functools.partial(balance, user="a")],
    )
    (invoice,) = pool.map([typed], output=Invoice, checkpoint=path)
    first, second, failed = pool.map(["Edit", "Edit", "Fail"], checkpoint=path)
    assert invoice.value == Invoice(12, datetime.date(2024, 5, 1))
    assert (first, first.session_id, second.session_id) == ("改好了", "session-2", "session-3")
    assert first.usage == Usage(input_tokens=10, output_tokens=2)
    assert first.tool_calls[0].content[0].new_text == "new"
    assert (first.denied[0].tool_name, first.plan[0].content) == ("shell", "Edit it")
    assert "scripted demo" in failed


HOLDERS = {
    "annotated": lambda rule: dict[str, Annotated[str, rule]],
    "alias": lambda rule: dict[str, TypeAliasType("Name", Annotated[str, rule])],
    "dataclass": lambda rule: make_dataclass("Row", [("name", Annotated[str, rule])]),
    "model": lambda rule: pydantic.create_model("Row", name=(str, rule)),
    "pydantic dataclass": lambda rule: pydantic.dataclasses.dataclass(
        type("Row", (), {"__annotations__": {"name": str}, "name": rule})
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_the_descriptions_and_constraints_of_an_output_count(script, path, holder):
    agent, pool = script('{"name": "a"}')
    rules = [
        {"description": "In English."},
        {"description": "In French."},
        {"max_length": 5},
        {"max_length": 6},
        {"pattern": "a"},
        {"pattern": re.compile("a|b")},
        {"pattern": re.compile("a|c")},
        {"examples": ["b"]},
        {"examples": ["c"]},
    ]
    for count, rule in enumerate(rules, 1):
        for _ in range(2):
            output = HOLDERS[holder](pydantic.Field(**rule))
            assert next(pool.map(["a"], output=output, checkpoint=path)).ok
            assert len(agent.prompts) == count


def test_an_output_with_constraints_is_recalled_in_another_process(script, path):
    agent, _ = script('{"names": ["a"]}')
    program = f"""
import iflow_sync, pydantic, typing
rules = pydantic.Field(pattern="a", examples=[set("abcdef")]), pydantic.AfterValidator(lambda v: v)
class Row(pydantic.BaseModel):
    names: list[typing.Annotated[str, rules[0], rules[1], object()]] = pydantic.Field(max_length=2)
[reply] = iflow_sync.Pool(1, url={agent.url!r}).map(["a"], output=Row, checkpoint="run.jsonl")
assert reply.value.names == ["a"]
"""
    for seed in "12":
        env = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", program], cwd=path.parent, env=env, check=True)
    assert len(agent.prompts) == 1
