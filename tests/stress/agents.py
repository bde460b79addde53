"""Scripted agents in a process of their own, so that they stay out of the client's footprint."""

import json
import random
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from iflow_sync.testing import (
    CallTool,
    Delay,
    Echo,
    Exit,
    Fail,
    Hang,
    ScriptedAgent,
    Text,
    Thought,
    ToolCall,
)

ROOT = Path(__file__).parents[2]
TURNS = {
    "plain": [Echo()],
    "chunks": [Thought("hm"), Echo(), Text("字", 60), Echo()],
    "large": [Echo(), Text("x" * 70_000, 2)],
    "slow": [Echo(), Delay(0.02), Echo()],
    "ask": [ToolCall("run", {"command": "ls"}, kind="execute", allowed=Echo(), denied="No")],
    "tool": [CallTool("secret", {}), Echo("tool"), Echo()],
    "hang": [Echo(), Hang()],
    "fail": [Echo(), Fail("It broke")],
    "exit": [Echo(), Exit(3)],
}
# An agent that is not known to bear sharing gets a process for each conversation.
_UNKNOWN = {"initialize": {"agentInfo": {"name": "unknown", "version": "1"}}}


def prompt_for(kind, number):
    return f"<{kind}>{number}."


def answer_to(prompt, secret=""):
    """The whole text that the agent sends for this prompt."""
    return {
        "chunks": prompt + "字" * 60 + prompt,
        "large": prompt + "x" * 140_000,
        "slow": prompt * 2,
        "tool": secret + prompt,
    }.get(prompt[1 : prompt.index(">")], prompt)


class Agents:
    """`calm` and `rough` each list the options for several ways to reach an agent.

    Only the rough ones are killed and cut, so a calm one has no excuse for an error.
    """

    def __init__(self):
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.calm, self.rough = json.loads(self.process.stdout.readline())

    def cut_a_socket(self):
        self.process.stdin.write(b"cut\n")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(b"end\n", timeout=30)


def _serve():
    when = {f"<{kind}>": turn for kind, turn in TURNS.items()}
    calm, rough = ([ScriptedAgent(when=when, results=r) for r in ({}, _UNKNOWN)] for _ in "ab")
    ways = [
        [way for agent in group for way in ({"url": agent.url}, {"agent": agent.command})]
        for group in (calm, rough)
    ]
    print(json.dumps(ways), flush=True)
    chance = random.Random(0)
    while sys.stdin.readline() == "cut\n":
        with suppress(IndexError, OSError):
            chance.choice(list(chance.choice(rough)._sockets)).shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    _serve()
