"""Beside the official SDKs, in one run, against an agent that sends ready-made frames."""

import functools
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time

from iflow_sync import AssistantMessage, Client

from . import clients, frame_agent
from .report import duration, medians, row, table, verdict

NAMES = ("iflow_sync", "iflow-cli-sdk", "agent-client-protocol")
CLIENTS = dict(
    zip(NAMES, (clients.ours, clients.iflow_cli_sdk, clients.agent_client_protocol), strict=True)
)
# What is timed, the prompt, the turns, what one turn's CPU is divided by, and the target.
# A turn stays under the 10,000 messages past which iflow-cli-sdk drops some.
WORK = [
    ("English chunk", "english 5000", 3, 5000, 1 / 5),
    ("Chinese chunk", "chinese 5000", 3, 5000, 1 / 5),
    ("Chunk that arrives alone", "paced 200", 1, 200, None),
    ("Tool call", "tools 2000", 2, 2000, None),
    ("8 MB message", "message 8000000", 3, 1, 2 / 3),
    ("Diff of a 2 MB file", "diff 2000000", 3, 1, None),
    ("Turn of one chunk", "english 1", 500, 1, 2 / 3),
]


def cpu_each(client, address, prompt, turns, units):
    counter = itertools.count()
    seconds = client(address, [prompt] * (turns + 1), lambda message: next(counter))
    assert next(counter) >= (turns + 1) * (units + 1), "The client lost messages."
    return seconds / turns / units


def compare(work, figures, target, names=NAMES):
    ours, *theirs = figures.values()
    row(
        work, *(duration(figures.get(name)) for name in names), *verdict(ours / min(theirs), target)
    )


def streaming(address, other_address, repeats):
    table("Client CPU", "Work", *NAMES, "Ratio", "Target")
    for work, prompt, turns, units, target in WORK:
        places = {"WebSocket": address, "stdio": None}
        if prompt == "english 1":  # other agents cost a round trip more between two quick turns
            places["WebSocket, not iFlow"] = other_address
        for transport, where in places.items():
            contenders = {
                name: functools.partial(cpu_each, client, where, prompt, turns, units)
                for name, client in CLIENTS.items()
                if where or client is not clients.iflow_cli_sdk  # which has no stdio
            }
            compare(f"{work}, {transport}", medians(contenders, repeats), target)


def server_sent_events(address, repeats):
    names = "iflow_sync", "requests, sseclient-py and ag-ui-protocol"
    table("Client CPU per SSE event", "Work", *names, "Ratio", "Target")
    for protocol, language in itertools.product(("agui", "chat"), ("english", "chinese")):
        pair = functools.partial(clients.ours, protocol=protocol), clients.sseclient_with_models
        contenders = {
            name: functools.partial(cpu_each, client, address, f"{language} 20000", 1, 20000)
            for name, client in zip(names, pair, strict=True)
        }
        compare(f"`{protocol}`, {language.title()}", medians(contenders, repeats), 1 / 2, names)


def whole_script(address, repeats):
    def run(script):
        start = time.perf_counter()
        command = [sys.executable, "-c", script, address]
        assert subprocess.run(command, env=env, capture_output=True, check=True).stdout.strip()
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as cache:  # all get compiled modules, as when installed
        env = {**os.environ, "PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        contenders = {name: functools.partial(run, clients.SCRIPTS[name]) for name in NAMES}
        contenders["floor"] = functools.partial(run, "import attrs, orjson, websocket; print(1)")
        medians(contenders, 1)
        table("Wall time", "Work", *NAMES, "Ratio", "Target")
        figures = medians(contenders, repeats * 3)
        floor = figures.pop("floor")
        compare("Start, import, connect, one answer, exit", figures, 2 / 3)
        compare(
            "Ours cut to importing attrs, orjson and websocket", {**figures, NAMES[0]: floor}, None
        )


def delay_and_idle(address):
    def seen(message):
        if isinstance(message, AssistantMessage):
            delays.append(time.monotonic() - float(message.text))

    table(
        "Waiting", "Transport", "Delay, median", "Delay, 99th percentile", "CPU in 3 idle seconds"
    )
    for transport, where in (("WebSocket", address), ("stdio", None)):
        delays = []
        clients.ours(where, ["clock 1", "clock 2000"], seen)
        with Client(
            **({"url": f"ws://{where}"} if where else {"agent": frame_agent.COMMAND})
        ) as idle:
            idle.chat("english 1")
            start = time.process_time()
            time.sleep(3)
            spent = time.process_time() - start
        percentiles = statistics.quantiles(delays, n=100)
        row(transport, *map(duration, (percentiles[49], percentiles[98], spent)))


def main(repeats):
    with frame_agent.serving() as address, frame_agent.serving("--scripted") as other_address:
        streaming(address, other_address, repeats)
        server_sent_events(address, repeats)
        whole_script(address, repeats)
        delay_and_idle(address)
