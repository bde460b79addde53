"""On real Qwen Code, and on iFlow when it is on PATH, with a scripted model.

The agents get a bare environment. The one that `iflow-cli-sdk` starts calls home and listens on
every interface, so run this section where there is no network.
"""

import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from iflow_sync import Client, close_idle_agents, query

from ..real.model import Model
from ..real.rig import RIGS
from .report import duration, medians, row, table, verdict

PROMPT, ANSWER = "Say hello.", "Hello."
CONVERSATIONS = 16
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
ONE_SHOTS = {
    "iflow_sync": """
import iflow_sync
ask = lambda: iflow_sync.query(prompt, **options)
""",
    "iflow-cli-sdk": """
import iflow_sdk
info = {"apiKey": options["api_key"], "baseUrl": options["base_url"], "modelName": options["model"]}
settings = dict(cwd=options["cwd"], auth_method_id="openai-compatible", auth_method_info=info)
ask = lambda: iflow_sdk.query_sync(prompt, options=iflow_sdk.IFlowOptions(**settings))
""",
}
SCRIPT = """
import json, sys, time
prompt, options = json.loads(input())
{}
for _ in sys.stdin:
    start = time.perf_counter()
    print(json.dumps([str(ask()), time.perf_counter() - start]), flush=True)
"""


@contextmanager
def rig_for(name):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, Model() as model:
        model.otherwise = ANSWER
        try:
            yield RIGS[name](Path(folder), model)
        finally:
            close_idle_agents()


def end_leftovers(rig):
    """The SDK ends iFlow's launcher, which can leave iFlow. Only ours have this rig's home."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_here = Path(process.cwd()).is_relative_to(rig.home.resolve().parent)
            if is_here and process.environ().get("HOME") == str(rig.home):
                process.kill()


def one_shots(name, count):
    """The time of each call in a new script, whose whole environment is the bare one."""
    with rig_for("iflow") as rig:
        command = [sys.executable, "-c", SCRIPT.format(ONE_SHOTS[name])]
        given = json.dumps([PROMPT, rig.options], default=str) + "\n" * (count + 1)
        try:
            ended = subprocess.run(
                command,
                input=given,
                env=rig.options["env"],
                cwd=rig.workspace,
                capture_output=True,
                text=True,
                timeout=60 * count,
            )
        finally:
            end_leftovers(rig)
    assert ended.returncode == 0, ended.stderr
    answers, seconds = zip(*map(json.loads, ended.stdout.splitlines()), strict=True)
    assert all(ANSWER in answer for answer in answers), answers
    return seconds


def iflow(repeats):
    counts = {"iflow_sync": 11, "iflow-cli-sdk": 2}
    runs = [[one_shots(*each) for each in counts.items()] for _ in range(repeats)]
    table("A one-shot call on iFlow", "Call", *counts, "Ratio", "Target")
    for call, part, target in (("The first", slice(1), 1 / 2), ("Later", slice(1, None), 1 / 20)):
        ours, theirs = (
            statistics.median(seconds for run in side for seconds in run[part])
            for side in zip(*runs, strict=True)
        )
        row(call, duration(ours), duration(theirs), *verdict(ours / theirs, target))


@contextmanager
def bare_twin(agent):
    """Start an agent as that one was started, and yield a function that makes a request of it."""

    def request(method, **params):
        frame = {"jsonrpc": "2.0", "id": next(ids), "method": method, "params": params}
        print(json.dumps(frame), file=twin.stdin, flush=True)
        return next(f for f in map(json.loads, twin.stdout) if "method" not in f)["result"]

    ids, alike = itertools.count(), {"env": agent.environ(), "cwd": agent.cwd()}
    with subprocess.Popen(agent.cmdline(), stderr=subprocess.DEVNULL, **alike, **PIPES) as twin:
        request("initialize", protocolVersion=1, clientCapabilities={})
        yield request


def agent_processes(recursive=True):
    for child in psutil.Process().children(recursive=recursive):
        with suppress(psutil.NoSuchProcess):  # a short command of an agent's
            if "--acp" in child.cmdline():
                yield child


def later_query(rig, repeats):
    def ours():
        start = time.perf_counter()
        assert query(PROMPT, **rig.options) == ANSWER
        return rested(start)

    def bare():
        start = time.perf_counter()
        session = request("session/new", cwd=str(rig.workspace), mcpServers=[])["sessionId"]
        request("session/prompt", sessionId=session, prompt=[{"type": "text", "text": PROMPT}])
        seconds = rested(start)
        request("qwen/control/session/close", sessionId=session)
        return seconds

    def rested(start):
        seconds = time.perf_counter() - start
        time.sleep(0.1)  # what one agent does after its turn must not slow the other
        return seconds

    ours()
    with bare_twin(*agent_processes(recursive=False)) as request:
        bare()
        return medians({"ours": ours, "bare": bare}, repeats * 8).values()


def memory_of_conversations(rig, **options):
    """The agents' memory once each conversation has had a turn. Shared pages count once."""
    close_idle_agents()
    with ExitStack() as stack, ThreadPoolExecutor(2) as threads:
        clients = [Client(**rig.options, **options) for _ in range(CONVERSATIONS)]
        for client in clients:
            stack.callback(client.close)
        assert set(threads.map(lambda client: client.chat(PROMPT), clients)) == {ANSWER}
        sizes = [process.memory_full_info() for process in agent_processes()]
        return sum(getattr(size, "pss", size.uss) for size in sizes)


def qwen(repeats):
    table("Qwen Code", "Work", "iflow_sync", "The other", "Ratio", "Target")
    with rig_for("qwen") as rig:
        ours, bare = later_query(rig, repeats)
        work = "A later `query()`, beside bare JSON-RPC"
        row(work, duration(ours), duration(bare), *verdict(ours / bare, 1.1))
        shared, apart = memory_of_conversations(rig), memory_of_conversations(rig, keep_warm=0)
        work = f"{CONVERSATIONS} open conversations, beside {CONVERSATIONS} agents"
        sizes = (f"{size / 2**20:,.0f} MiB" for size in (shared, apart))
        row(work, *sizes, *verdict(shared / apart, 1 / 4))


def main(repeats):
    if shutil.which("iflow"):
        iflow(repeats)
    qwen(repeats)
