"""`Pool.map`: order, bounds, failures, retries, cancelling and the caller's thread."""

import datetime
import itertools
import logging
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from iflow_sync import (
    AgentConnectionError,
    AgentError,
    AgentNotFoundError,
    AuthError,
    IFlowError,
    Job,
    OutputError,
    Pool,
    RateLimitError,
    UnsupportedOptionError,
)
from iflow_sync._batch import crew, failures
from iflow_sync.testing import CallTool, Delay, Echo, Exit, Fail, Hang, ToolCall
from tests.batch_support import held_until, scripted_pools
from tests.http.servers import AguiServer, ChatServer

script = pytest.fixture(scripted_pools, name="script")

BAD_KEY = Fail("Invalid API key")
UNKNOWN = {"initialize": {"agentInfo": None}}  # the scripted agent by name takes every option
LIMITED = Fail("Rate limit exceeded")


@dataclass
class Score:
    stars: int


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(failures, "_FIRST_PAUSE", 0.001)


def numbered():
    return (f"p{number}" for number in itertools.count())


def test_replies_come_in_order_each_from_its_own_conversation(stage):
    prompts = [f"p{number}" for number in range(30)]
    with Pool(
        3, **stage.script(Echo(), "Again", when={"1": [Delay(0.02), Echo()]}).options
    ) as pool:
        replies = list(pool.map(prompts))
        assert list(pool.map([])) == []
    assert replies == prompts
    assert len({reply.session_id for reply in replies}) == 30


def test_jobs_carry_files_and_options_and_output_is_typed(script, tmp_path):
    (tmp_path / "评论.txt").write_text("很好", encoding="utf-8")
    agent, pool = script('{"stars": 5}', when={"vague": "No idea.", "could not be used": "None."})
    jobs = [Job("a", files=tmp_path / "评论.txt", model="large"), "vague", "b"]
    first, vague, last = pool.map(jobs, output=Score)
    assert first.value == last.value == Score(5)
    assert isinstance(vague.error, OutputError)
    assert "很好" in str(agent.received)
    assert agent.wait_for("session/set_model")["params"]["modelId"] == "large"


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"prompts": "abc"}, TypeError, "not a str"),
        ({"prompts": Job("abc")}, TypeError, "not a Job"),
        ({"prompts": {"id": "abc"}}, TypeError, "not a dict"),
        ({"prompts": 3}, TypeError, "not iterable"),
        ({"retries": -1}, ValueError, "retries="),
        ({"output": threading.Thread}, TypeError, "output="),
        ({"checkpoint": True}, TypeError, "checkpoint="),
        ({"checkpoint": "no/such/folder"}, FileNotFoundError, "folder"),
        ({"executor": "dask"}, TypeError, "executor="),
        ({"progress": "yes"}, TypeError, "progress="),
        ({"modle": "x"}, TypeError, "'model'"),
        ({"session_id": "x"}, UnsupportedOptionError, "new conversation"),
        ({"permission_mode": "manual"}, UnsupportedOptionError, "manual"),
    ],
)
def test_bad_arguments_fail_at_the_call(arguments, kind, words):
    with pytest.raises(kind, match=words):
        Pool(agent="demo").map(**{"prompts": ["a"], **arguments})


def test_a_job_checks_its_option_names_and_hides_their_values():
    with pytest.raises(TypeError, match="'model'"):
        Job("a", modle="x")
    assert "secret" not in repr(Job("a", api_key="sk-secret"))


def test_a_slow_job_lets_the_others_work_but_not_for_ever(script):
    release, drawn = threading.Event(), []
    agent, pool = script(when={"slow": held_until(release)})
    source = (drawn.append(p) or p for p in itertools.chain(["slow"], numbered()))
    watcher = threading.Thread(
        target=lambda: (agent.wait_for("session/close", 100, count=127), release.set())
    )
    watcher.start()
    replies = pool.map(source)
    assert drawn == []
    assert next(replies) == "slow"
    watcher.join()
    assert len(drawn) == 128
    assert list(itertools.islice(replies, 140)) == list(itertools.islice(numbered(), 140))


def test_jobs_share_the_pools_slots_and_wait_past_wait_timeout(script, monkeypatch):
    agent, pool = script(size=1, options={"wait_timeout": 0})
    holder, prompts_meanwhile, await_slot = pool.client(), None, crew.Crew._await_slot

    def free_the_slot_after_a_wait(*arguments):
        nonlocal prompts_meanwhile
        is_admitted = await_slot(*arguments)
        if not is_admitted and prompts_meanwhile is None:
            prompts_meanwhile = list(agent.prompts)
            holder.close()
        return is_admitted

    monkeypatch.setattr(crew.Crew, "_await_slot", free_the_slot_after_a_wait)
    monkeypatch.setattr(crew, "_HANDOVER", 60)
    assert list(pool.map(["a", "b"])) == ["a", "b"]
    assert prompts_meanwhile == []


def test_a_failure_or_bad_input_is_one_reply(script, tmp_path):
    _, pool = script(
        size=1, when={"fail": Fail("No"), "crash": Exit(3), "key": BAD_KEY}, results=UNKNOWN
    )
    jobs = {
        "fail": "No",
        "crash": "3",
        " ": "empty",
        None: "NoneType",
        Job("a", files=tmp_path / "gone.txt"): "gone.txt",
        Job("a", cwd=tmp_path / "gone"): "not a folder",
        Job("a", max_budget_usd=5): "max_budget_usd=",
        Job("a", agent=[str(tmp_path / "nothing")]): "nothing",
        Job("a", agent="nonsense"): "nonsense",
        Job("a", mcp_servers=[{"name": "a", "type": "sse", "url": "http://127.0.0.1:1"}]): "sse",
        Job("key", env={"MY_API_KEY": "sk-its-own"}): "Invalid API key",
    }
    *failed, last = pool.map([*jobs, "fine"])
    for reply, words in zip(failed, jobs.values(), strict=True):
        assert (reply.ok, reply.status) == (False, "error")
        assert isinstance(reply.error, IFlowError)
        assert words in str(reply.error)
    assert (last, last.ok) == ("fine", True)


def test_a_bad_key_stops_all_and_cancels_the_rest(script):
    hanging = threading.Event()
    agent, pool = script(
        when={
            "hang": [ToolCall("start", output=lambda: str(hanging.set())), Hang()],
            "key": [*held_until(hanging), BAD_KEY],
        }
    )
    with pytest.raises(AuthError):
        list(pool.map(itertools.chain(["hang", "key"], numbered()), retries=3))
    agent.wait_for("session/cancel")
    assert sorted(agent.prompts) == ["hang", "key"]


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"agent": ["no-such-agent"]}, AgentNotFoundError),
        ({"agent": [sys.executable, "-c", "pass"]}, AgentConnectionError),
        ({"max_budget_usd": 5}, UnsupportedOptionError),
    ],
)
@pytest.mark.parametrize("own", [{}, {"model": "mine"}])
def test_an_error_that_every_job_would_meet_is_raised(script, options, kind, own):
    with pytest.raises(kind):
        next(
            script(results=UNKNOWN)[1].map((Job(prompt, **own) for prompt in numbered()), **options)
        )


SLOW_OR_BROKEN = """
import os, subprocess, sys, time
if "BROKEN" in os.environ:
    open("has failed", "w").close()
    sys.exit(1)
while not os.path.exists("has failed"):
    time.sleep(0.2)
subprocess.run(sys.argv[1:])
"""


@pytest.mark.parametrize("has_executor", [False, True])
def test_a_failure_to_connect_waits_for_the_jobs_under_way(script, has_executor):
    agent, pool = script()
    command = [sys.executable, "-c", SLOW_OR_BROKEN, *agent.command]
    with ThreadPoolExecutor(2) as threads:
        options = {"agent": command, "executor": threads if has_executor else None}
        first, broken, last = pool.map(["a", Job("b", env={"BROKEN": "1"}), "c"], **options)
        with pytest.raises(AgentConnectionError):
            list(pool.map(numbered(), env={"BROKEN": "1"}, **options))
    assert (first, type(broken.error), last) == ("a", AgentConnectionError, "c")


def test_a_failing_source_raises_after_the_jobs_before_it(script):
    replies = script()[1].map(str(6 // number) for number in (1, 2, 0))
    assert [next(replies), next(replies)] == ["6", "3"]
    with pytest.raises(ZeroDivisionError):
        next(replies)


def test_only_what_may_pass_is_retried_and_only_on_request(script, short_pauses):
    when = {"limit": LIMITED, "busy": Fail("503 Overloaded"), "wrong": Fail("No such model")}
    agent, pool = script(when=when)
    list(pool.map(list(when)))
    assert sorted(agent.prompts) == sorted(when)
    errors = [type(reply.error) for reply in pool.map(list(when), retries=2)]
    assert errors == [RateLimitError, AgentError, AgentError]
    assert [agent.prompts.count(prompt) - 1 for prompt in when] == [3, 3, 1]


def test_retry_after_pauses_every_job_of_the_pool(short_pauses):
    arrivals, is_paused = [], threading.Event()

    class Server(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            arrivals.append(time.monotonic())
            self.send_response(429)
            self.send_header("Retry-After", "1")
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *ignored):
            pass

    def notice(record):
        if "tried again" in record.msg:
            is_paused.set()
        return True

    with ExitStack() as stack:
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Server))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)
        logging.getLogger("iflow_sync").addFilter(notice)
        stack.callback(logging.getLogger("iflow_sync").removeFilter, notice)
        pool = Pool(2, url=f"http://127.0.0.1:{server.server_port}/", protocol="agui")
        first = stack.enter_context(ThreadPoolExecutor(1)).submit(list, pool.map(["a"], retries=1))
        assert is_paused.wait(30)
        replies = [*pool.map(["b"]), *first.result()]
    assert [reply.error.retry_after for reply in replies] == [1, 1]
    assert len(arrivals) == 3
    assert min(arrivals[1:]) - arrivals[0] >= 1


def test_a_prompt_is_never_sent_twice_into_one_conversation(script, short_pauses):
    agent, pool = script(when={"pay": Fail("503 Overloaded")})
    with pool.client() as client:
        session_id = client.chat("a").session_id
    (reply,) = pool.map([Job("pay", session_id=session_id)], retries=2)
    assert (reply.ok, agent.prompts) == (False, ["a", "pay"])


@pytest.mark.parametrize("protocol", ["agui", "chat", "recursive"])
def test_a_dead_server_stops_the_batch(protocol):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        pool = Pool(2, url=f"http://127.0.0.1:{unheard.getsockname()[1]}", protocol=protocol)
        with pytest.raises(AgentConnectionError):
            list(pool.map(["a"] * 6))


def test_a_server_with_one_conversation_gets_no_job():
    with (
        closing(ChatServer()) as server,
        pytest.raises(UnsupportedOptionError, match="one conversation"),
    ):
        list(Pool(url=server.url, protocol="chat").map(["a", "b"]))
    assert server.prompts == []


def test_credentials_stay_with_the_end_that_they_were_given_for():
    with closing(AguiServer()) as home, closing(AguiServer()) as other:
        pool = Pool(1, url=home.url, protocol="agui", api_key="for-home", headers={"X-Who": "me"})
        list(pool.map([Job("a", url=other.url), Job("b", url=f"{home.url}?page=2")]))
        list(pool.map(["c"], url=other.url))
        pool.chat("d", url=other.url, api_key="its-own")
    sent = [
        (r.headers["Authorization"], r.headers["X-Who"]) for r in home.requests + other.requests
    ]
    assert sent == [("Bearer for-home", "me"), (None, None), (None, None), ("Bearer its-own", None)]


def test_a_call_that_switches_to_http_inherits_no_folder():
    with closing(AguiServer()) as server, Pool() as pool:
        options = {"url": server.url, "protocol": "agui"}
        replies = [pool.chat("a", **options), *pool.map([Job("b", **options)])]
        assert [*replies, *pool.map(["c"], **options)] == ["a", "b", "c"]


def test_a_map_behind_its_own_threads_client_raises(script):
    pool = script(size=1)[1]
    with pool.client() as client, pytest.raises(IFlowError, match="wait for ever"):
        list(pool.map([client.chat("a")]))
    assert list(pool.map(["b"])) == ["b"]


@pytest.mark.parametrize(("size", "words"), [(1, "wait for ever"), (2, "leaf")])
def test_a_tool_may_map_unless_no_slot_can_come_free(script, size, words):
    pool = script(when={"top": [CallTool("fan", {}), Echo("tool")]}, size=size)[1]

    def fan() -> str:
        return str(*pool.map(["leaf"]))

    assert words in next(pool.map(["top"], tools=[fan]))


def test_a_retry_can_succeed(script, short_pauses):
    first_time = iter([True])
    agent, pool = script(ToolCall("shell", allowed=Exit(1), denied=Echo()))
    (reply,) = pool.map(["a"], retries=1, on_permission_request=lambda _: next(first_time, False))
    assert (reply, reply.ok, agent.prompts) == ("a", True, ["a", "a"])


@pytest.mark.parametrize("ending", ["close", "break", "pool"])
def test_stopping_early_cancels_the_running_jobs_and_frees_everything(script, ending):
    agent, pool = script(Hang(), when={"quick": Echo()})
    held = [pool.map(itertools.chain(["quick"], numbered()))]
    for reply in held.pop() if ending == "break" else held[0]:
        assert reply == "quick"
        agent.wait_for("session/prompt", count=3)
        break
    if ending == "pool":
        pool.close()
        with pytest.raises(AgentConnectionError, match=r"pool .* closed"):
            next(held[0])
    else:
        for replies in held:
            replies.close()
        assert list(pool.map(["quick"] * 2)) == ["quick"] * 2
    agent.wait_for("session/cancel", count=2)
    assert sorted(set(agent.prompts)) == ["p0", "p1", "quick"]
    assert "iflow_sync-batch" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("ending", ["list(replies)", "while True: time.sleep(0.05)"])
def test_ctrl_c_ends_the_program_and_keeps_what_has_finished(script, tmp_path, ending):
    agent, pool = script(Echo(), when={"hang": Hang()})
    prompts, path = ["a", "hang 1", "b", "hang 2"], tmp_path / "run.jsonl"
    program = f"""
import iflow_sync, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
replies = iflow_sync.Pool(2, url={agent.url!r}).map({prompts}, checkpoint={str(path)!r})
next(replies)
{ending}
"""
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as child:
        try:
            agent.wait_for("session/prompt", 30, count=4)
            child.send_signal(signal.SIGINT)
            assert child.stderr.read().endswith(b"KeyboardInterrupt\n")
        finally:
            child.kill()
    if ending == "list(replies)":
        agent.wait_for("session/cancel", count=2)
    assert list(pool.map(["a", "b"], checkpoint=path, agent=None, url=agent.url)) == ["a", "b"]
    assert len(agent.prompts) == 4


def test_the_source_callbacks_and_tools_run_on_the_thread_that_iterates(script):
    threads = []

    def weekday(day: datetime.date) -> str:
        threads.append(threading.current_thread())
        return f"{day:%A}"

    def note(_):
        threads.append(threading.current_thread())
        return True

    steps = [ToolCall("shell", ask=True), CallTool("weekday", {"day": "2024-01-01"}), Echo("tool")]
    pool = script(steps, size=1)[1]  # or the others could all finish before the first
    source = (note(prompt) and prompt for prompt in "abcde")
    replies = pool.map(source, tools=[weekday], on_permission_request=note, on_message=note)
    first = next(replies)
    assert set(threads) == {threading.current_thread()}
    threads.clear()
    with ThreadPoolExecutor(1) as other:
        rest = other.submit(list, replies).result()
        assert set(threads) == {other.submit(threading.current_thread).result()}
    assert [(reply, reply.denied) for reply in (first, *rest)] == [("Monday", ())] * 5


@pytest.mark.parametrize("error", [KeyError("mine"), AgentError("of another conversation")])
def test_an_exception_in_a_callback_reaches_the_caller(script, error):
    def fail(message):
        raise error

    with pytest.raises(type(error)) as caught:
        list(script()[1].map(numbered(), on_message=fail))
    assert caught.value is error


def test_one_pool_serves_a_pipeline_and_a_chat_in_the_loop(script):
    pool = script(size=1, options={"on_message": lambda message: None, "wait_timeout": 60})[1]
    second = pool.map(reply + "2" for reply in pool.map("abcdef"[n] for n in range(6)))
    assert [pool.chat(reply + "3") for reply in second] == [f"{p}23" for p in "abcdef"]


def test_the_bar_is_for_terminals_unless_asked_for(script, capsys, monkeypatch):
    pool = script(when={"b": Fail("No")})[1]
    list(pool.map(["a", "b"]))
    assert capsys.readouterr().err == ""
    list(pool.map(["a", "b"], progress=True))
    assert re.search("2/2.*1 failed", capsys.readouterr().err)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    list(pool.map(["a"], progress=False))
    list(pool.map(["a"] * 3))
    assert set(re.findall(r"\d/(\d) ", capsys.readouterr().err)) == {"3"}


def test_a_403_is_one_jobs_failure_unless_no_job_gets_through(script):
    pool = script(when={"flagged": Fail("403 Your input was flagged")}, size=1)[1]
    prompts = ["flagged", "fine", *["flagged"] * 10, "last"]
    assert [reply.ok for reply in pool.map(prompts)] == ["flagged" not in p for p in prompts]
    with pytest.raises(AuthError, match="403"):
        list(pool.map(["flagged"] * 10))
