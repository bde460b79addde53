"""Canaries: nothing of one conversation reaches another's model requests, on a warm agent."""

from iflow_sync import Client, query

from .model import Hang
from .support import processes_of, supported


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
