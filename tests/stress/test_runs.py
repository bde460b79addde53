"""Short forms of the stress runs, each in a process of its own."""

import json
import signal
import subprocess
import sys

import pytest

from .agents import ROOT


def run(*arguments):
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=110)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_many_threads_get_their_own_answers_and_leave_nothing_behind():
    report = run("tests.stress", "--turns", "400", "--threads", "8")
    assert report["outcomes"]["whole"] > 100
    assert report["faults"] == report["leaks"] == {}


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
def test_after_ctrl_c_each_prompt_gets_its_own_answer():
    assert run("tests.stress.interrupted", "300", "0") > 50
