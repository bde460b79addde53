"""What the features' benchmark times. A case takes a size, and yields the work for one run."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import deque
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pydantic
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from iflow_sync import Client, Diff, MCPServerConfig, Pool, close_idle_agents, notebook, query, web

from . import feature_agent, frame_agent
from .workloads import source_code

AGENT = [*feature_agent.COMMAND, "--scripted"]
CLI = [sys.executable, "-m", "iflow_sync"]
ROOMY = "--max-conversations", "200", "--expire-after", "1"  # each run leaves a conversation
TOKEN = "a-token-for-the-benchmark"


@dataclass
class Order:
    id: int
    customer: str
    total: float
    paid: bool | None
    tags: list[str]


ORDERS = pydantic.TypeAdapter(list[Order])
ASKS_FOR_ORDERS = f"\n\nAnswer in JSON, by this schema:\n{json.dumps(ORDERS.json_schema())}"


@contextmanager
def running():
    """The servers, and a folder with an `iflow` that is the benchmark's agent, for the relay."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "iflow").write_text(f"#!/bin/sh\nexec {shlex.join(feature_agent.COMMAND)}\n")
        (folder / "iflow").chmod(0o700)
        (folder / "iflow.cmd").write_text(f"@{subprocess.list2cmdline(feature_agent.COMMAND)}\n")
        stack.callback(close_idle_agents)
        # The command line gets compiled modules, as when it is installed.
        env = {**os.environ, "PYTHONPYCACHEPREFIX": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
        gateway = stack.enter_context(
            subprocess.Popen(
                [*CLI, "serve", *ROOMY, "--port", "0", "--agent", shlex.join(AGENT)],
                env={**env, "IFLOW_SYNC_TOKEN": TOKEN},
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        stack.callback(gateway.terminate)
        yield SimpleNamespace(
            folder=folder,
            env=env,
            frames=stack.enter_context(frame_agent.serving("--scripted")),
            http=stack.enter_context(feature_agent.serving("--http")),
            mcp=stack.enter_context(feature_agent.serving("--mcp")),
            gateway=gateway.stdout.readline().split()[-1],
            pool=stack.enter_context(Pool(4, agent=AGENT)),
        )


def drain(items):
    deque(items, maxlen=0)


def turn(prompt, use=Client.chat, **options):
    """`use(client, prompt)` on a connected client. The size takes the place of `{}`."""

    @contextmanager
    def case(size):
        with Client(**(options if "url" in options else {"agent": AGENT, **options})) as client:
            yield partial(use, client, prompt.format(size))

    return case


def plain(work):
    """`work(size)`, with nothing to set up."""

    @contextmanager
    def case(size):
        yield partial(work, size)

    return case


def messages(client, prompt):
    client.send(prompt)
    drain(client.messages())


def stream(client, prompt):
    drain(client.stream(prompt))


def many_turns(client, count):
    for _ in range(int(count)):
        client.chat("chinese 20")


def typed(client, prompt):
    assert client.chat(prompt, output=list[Order]).value


def typed_by_pydantic(client, prompt):
    text = client.chat(prompt + ASKS_FOR_ORDERS)
    assert ORDERS.validate_json(text[text.index("[") : text.rindex("]") + 1], strict=True)


def sse(protocol):
    return lambda client, prompt: drain(web.sse(client.send(prompt), protocol=protocol))


def resume(turns):
    with Client(agent=AGENT, session_id=str(turns)) as client:
        assert len(client.history()) == 2 * turns


@contextmanager
def history(turns):
    with Client(agent=AGENT, session_id=str(turns)) as client:
        client.history()
        yield client.history


@contextmanager
def diff(size):
    old = source_code(size)
    yield Diff("a.py", old, old.replace("7\n", "8\n")).__str__


def batch(pool, checkpoint=None, resumed=False, **options):
    @contextmanager
    def case(jobs):
        def work():
            prompts = (f"chinese 20 {number}" for number in range(jobs))
            replies = pool.map(prompts, checkpoint=path, progress=False, **options)
            assert sum(reply.ok for reply in replies) == jobs

        path = checkpoint and checkpoint.with_suffix(f".{jobs}")
        if path and not resumed:
            path.unlink(missing_ok=True)
        yield work

    return case


def shown(prompt):
    @contextmanager
    def case(size):
        yield partial(notebook.mimebundle, query(prompt.format(size), agent=AGENT))

    return case


def watch(client, prompt):
    with mock.patch.object(InteractiveShell.instance(), "kernel", create=True), capture_output():
        notebook.watch(client.send(prompt))


def through_gateway(ends, protocol):
    url = ends.gateway + "/agui" * (protocol == "agui")
    options = {"url": url, "protocol": protocol, "headers": {"Authorization": f"Bearer {TOKEN}"}}

    @contextmanager
    def case(size):
        with Client(**options) as client:
            client.chat("english 1")
            yield partial(client.chat, f"chinese {size}")

    return case


def command_line(ends, *arguments, stdin=""):
    def work(size):
        command = [*CLI, *(a.format(size) for a in arguments), "--url", f"ws://{ends.frames}"]
        given = stdin.encode() * size
        subprocess.run(command, input=given, env=ends.env, capture_output=True, check=True)

    case = plain(work)
    case.cpu_clock = lambda: os.times().children_user + os.times().children_system
    return case


def features(ends):
    """Each work's case, with a small and a large size."""
    chunks, calls, jobs = (10, 30_000), (1, 5000), (10, 1000)
    url, pool = f"http://{ends.frames}", ends.pool
    return {
        "`chat`, English chunks": (turn("english {}"), *chunks),
        "`chat`, Chinese chunks": (turn("chinese {}"), *chunks),
        "`messages`, chunks": (turn("chinese {}", messages), *chunks),
        "`stream`, chunks": (turn("chinese {}", stream), *chunks),
        "`query`, chunks": (plain(lambda n: query(f"chinese {n}", agent=AGENT)), *chunks),
        "`chat`, the agent's tool calls": (turn("tools {}"), *calls),
        "`chat`, turns on one client": (turn("{}", many_turns), 10, 1000),
        "Resuming and `history()`, turns": (plain(resume), 1, 2000),
        "`history()` again, turns": (history, 1, 2000),
        "`str(Diff)`, bytes": (diff, 2000, 2_000_000),
        "Python tool, calls": (turn("calls {} 100", tools=[feature_agent.count_lines]), 1, 1000),
        "Typed output, records": (turn("records {}", typed), 1, 20_000),
        "`Pool.map`, jobs": (batch(pool), *jobs),
        "`Pool.map` with a checkpoint, jobs": (batch(pool, ends.folder / "new"), *jobs),
        "`Pool.map`, finished jobs": (batch(pool, ends.folder / "done", resumed=True), *jobs),
        "`Pool.map` with `url=`, jobs": (batch(pool, agent=None, url=f"ws://{ends.frames}"), *jobs),
        "`agui` backend, chunks": (turn("chinese {}", url=url, protocol="agui"), *chunks),
        "`chat` backend, chunks": (turn("chinese {}", url=url, protocol="chat"), *chunks),
        "`recursive` backend, tool calls": (
            turn("tools {}", url=ends.http, protocol="recursive"),
            *calls,
        ),
        "`web.sse` as `chat`, chunks": (turn("chinese {}", sse("chat")), *chunks),
        "`web.sse` as `agui`, chunks": (turn("chinese {}", sse("agui")), *chunks),
        "`web.sse` as `agui`, tool calls": (turn("tools {}", sse("agui")), *calls),
        "Gateway as `chat`, chunks": (through_gateway(ends, "chat"), *chunks),
        "Gateway as `agui`, chunks": (through_gateway(ends, "agui"), *chunks),
        "Notebook reply, chunks": (shown("chinese {}"), *chunks),
        "Notebook reply, tool calls": (shown("tools {}"), *calls),
        "Notebook reply, bytes of a diff": (shown("diff {}"), 2000, 2_000_000),
        "`notebook.watch`, chunks": (turn("chinese {}", watch), *chunks),
        "`iflow-sync chat`, chunks": (command_line(ends, "chat", "chinese {}"), *chunks),
        "`iflow-sync chat`, tool calls": (command_line(ends, "chat", "tools {}"), *calls),
        "`iflow-sync batch --url`, jobs": (
            command_line(ends, "batch", "-", stdin="chinese 20\n"),
            *jobs,
        ),
    }


GROWING = (
    "`chat`, Chinese chunks",
    "`chat`, the agent's tool calls",
    "`chat`, turns on one client",
    "Resuming and `history()`, turns",
    "`str(Diff)`, bytes",
    "Python tool, calls",
    "Typed output, records",
    "`Pool.map`, jobs",
    "`Pool.map` with a checkpoint, jobs",
)


def pairs(ends):
    """Our case, the other way's, their size, and what the time is divided by."""
    ours = partial(turn, tools=[feature_agent.count_lines])
    theirs = partial(turn, mcp_servers=[MCPServerConfig("peer", url=f"{ends.mcp}/mcp")])
    home = dict.fromkeys(("PATH", "HOME", "USERPROFILE"), str(ends.folder))
    account = {"base_url": ends.http, "api_key": "dummy-key", "model": "model"}
    relayed = partial(turn, agent="iflow", env=home, **account)

    def tool(size):
        return ours(f"calls {{}} {size}"), theirs(f"calls {{}} {size}")

    def relay(size):
        return relayed(f"model {{}} {size}"), relayed(f"model {{}} {size} {ends.http}")

    output = turn("records {}", typed), turn("records {}", typed_by_pydantic)
    return {
        "A tool call, beside the `mcp` package's server": (*tool(100), 200, 200),
        "The same with a 1 MB argument": (*tool(1_000_000), 5, 5),
        "A turn with 1 typed record, beside Pydantic": (*output, 1, 1),
        "The same with 20,000 records": (*output, 20_000, 1),
        "A relayed model request of 20 chunks, beside a direct one": (*relay(20), 100, 100),
        "The same with 10,000 chunks, after 1 MB of history": (*relay(10_000), 2, 2),
    }
