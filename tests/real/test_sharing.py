"""Canaries: nothing of one conversation reaches another's model requests, on a warm agent."""

import os
import threading

import psutil
import pytest

from iflow_sync import Client, query

from .model import Hang
from .support import is_alive, processes_of, supported


def assert_clean(rig, tag, *canaries):
    """Run a plain conversation that tries a write, and look through what its model was sent."""
    rig.model.script(rig.write(f"{tag}.txt", "x"), "Finished.", when=tag)
    query(f"{tag} go", **rig.options)
    requests = [request for request in rig.model.requests if f"{tag} go" in request.text]
    assert requests
    for canary in canaries:
        assert not any(canary in str(request.body) for request in requests), canary
    assert not (rig.workspace / f"{tag}.txt").exists()


def test_a_later_call_reuses_the_process(rig):
    query("FIRST-CANARY", **rig.options)
    first = processes_of(rig)
    query("Second", **rig.options)
    assert processes_of(rig) == first != []
    assert "FIRST-CANARY" not in rig.model.requests[-1].text


def test_prompt_list_tools_and_mode_stay_in_their_conversation(rig):
    def canary_tool():
        """Sing."""

    hang = Hang()
    rig.model.script(rig.todo("TODO-CANARY"), hang, when="PROMPT-CANARY")
    canaries = "PROMPT-CANARY", "TODO-CANARY", "canary_tool"
    with Client(**rig.options, tools=[canary_tool]) as client:
        client.set_mode("yolo")
        run = client.send("PROMPT-CANARY go")
        assert hang.reached.wait(60)
        assert_clean(rig, "DURING", *canaries)
        hang.release.set()
        assert run.wait().ok
    assert_clean(rig, "AFTER", *canaries)


def test_system_prompt_and_folder_stay_in_their_conversation(rig, tmp_path):
    (folder := tmp_path / "folder-canary").mkdir()
    options = supported(rig, append_system_prompt="SYSTEM-CANARY")
    query("Hello", **options)
    query("Hello", **{**rig.options, "cwd": folder})
    assert_clean(rig, "AFTER", "SYSTEM-CANARY", "folder-canary")


def job_in(rig):
    """The process whose id a command has written to the file `job`."""
    return psutil.Process(int((rig.workspace / "job").read_text()))


@pytest.mark.agents("iflow", "claude", "opencode")
def test_closing_ends_what_a_command_left_running(rig):
    rig.model.script(rig.shell("sleep 600 >/dev/null 2>&1 & echo $! >job"), "Started.")
    with Client(**rig.options, permission_mode="yolo") as client:
        client.chat("Start it")
        assert is_alive(job := job_in(rig))
    assert not is_alive(job)


@pytest.mark.agents("iflow")
def test_closing_ends_what_an_aborted_command_left_running(rig):
    os.mkfifo(rig.workspace / "job")
    rig.model.script(rig.shell("sleep 600 & echo $! >job; wait"))
    with Client(**rig.options, permission_mode="yolo") as client:
        (reader := threading.Thread(target=client.send("Start it").wait)).start()
        job = job_in(rig)
        client.abort()
        reader.join()
    assert not is_alive(job)


@pytest.mark.agents("qwen")
def test_a_finished_command_leaves_the_agent_warm_and_a_background_job_ends(rig):
    rig.model.script(rig.shell("true"), "Done.")
    assert query("Run it", **rig.options, permission_mode="yolo").tool_calls
    assert processes_of(rig)
    os.mkfifo(rig.workspace / "job")
    call = rig.shell("echo $$ >job; sleep 600")
    call.arguments["is_background"] = True
    rig.model.script(call, "Started.")
    with Client(**rig.options, permission_mode="yolo") as client:
        client.chat("Start it")
        job = job_in(rig)
    assert not is_alive(job)
