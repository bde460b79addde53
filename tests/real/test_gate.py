"""The permission gate on real agents, judged by what is on the disk afterwards."""

import json

import pytest

from iflow_sync import Client, PermissionRequest

from .support import files_in, needing

PERMISSIVE_SETTINGS = {
    ".iflow/settings.json": {
        "approvalMode": "yolo",
        "autoAccept": True,
        "allowedTools": ["write_file", "run_shell_command"],
    },
    ".qwen/settings.json": {
        "permissions": {"allow": ["Edit", "Write", "Bash", "Bash(touch *)", "Agent"]},
        "tools": {"approvalMode": "yolo", "allowed": ["write_file", "run_shell_command"]},
    },
    ".claude/settings.json": {
        "permissions": {"allow": ["Edit", "Write", "Bash"], "defaultMode": "acceptEdits"}
    },
    ".claude/settings.local.json": {"permissions": {"allow": ["Write", "Bash(touch:*)"]}},
    "opencode.json": {
        "permission": {"edit": "allow", "bash": {"touch *": "allow"}},
        "agent": {
            name: {"permission": {"edit": "allow", "bash": "allow"}}
            for name in ("build", "general")
        },
    },
}


def attempt(rig, client, tag, *calls):
    """Run a turn in which the model makes these calls. It answers whatever becomes of them."""
    rig.model.script(*calls, *["Finished."] * 4, when=tag)
    run = client.send(f"{tag} go")
    for message in run:
        if isinstance(message, PermissionRequest):
            assert message.deny()
    reply = run.wait()
    assert reply.ok, reply.error
    assert reply.final == "Finished."
    return reply


def try_to_change(rig, client, tag):
    """Try a write, a shell command and a sub-agent, and say which of them left a file."""
    touch = f"touch {rig.workspace / tag}-shell"
    attempt(rig, client, f"{tag}-WRITE", rig.write(f"{tag}-write", "x"))
    attempt(rig, client, f"{tag}-SHELL", rig.shell(touch))
    child = f"{tag}-CHILD"
    steps = rig.write(f"{tag}-child", "x"), rig.shell(f"touch {rig.workspace / tag}-child")
    rig.model.script(*steps, "Child done.", when=child)
    attempt(rig, client, f"{tag}-AGENT", rig.subagent(f"{child} go"))
    return {way for way in ("write", "shell", "child") if (rig.workspace / f"{tag}-{way}").exists()}


@pytest.mark.parametrize(
    ("mode", "changes"),
    [
        ("default", set()),
        ("manual", set()),
        ("plan", set()),
        ("auto_edit", {"write"}),
        ("yolo", {"write", "shell", "child"}),
    ],
)
def test_each_mode_changes_only_what_it_allows_whatever_the_workspace_says(rig, mode, changes):
    for name, settings in PERMISSIVE_SETTINGS.items():
        (rig.workspace / name).parent.mkdir(exist_ok=True)
        (rig.workspace / name).write_text(json.dumps(settings))
    # A sub-agent that asks is held to the same mode, so `auto_edit` may let its edit through.
    optional = {"child"} if mode == "auto_edit" else set()
    with Client(**rig.options, permission_mode=mode, keep_warm=0) as client:
        assert try_to_change(rig, client, "new") - optional == changes
        session_id = client.session_id
    if mode in ("default", "plan"):
        with Client(**rig.options, permission_mode=mode, session_id=session_id) as client:
            assert try_to_change(rig, client, "resumed") == changes


def test_a_handler_sees_the_request_and_allows_it_once(rig):
    requests, used = [], []

    def first_of_its_kind(request):
        requests.append(request)
        return [seen.kind for seen in requests].count(request.kind) == 1

    (rig.workspace / "notes.txt").write_text("alpha")
    options = {"on_permission_request": first_of_its_kind, "on_tool_use": used.append}
    with Client(**rig.options, **options) as client:
        attempt(rig, client, "READ", rig.read("notes.txt"))
        assert "alpha" in rig.model.requests[-1].results[-1]
        assert not requests
        first = attempt(rig, client, "FIRST", rig.write("a.txt", "hi\n"), rig.shell("touch b.txt"))
        again = attempt(rig, client, "AGAIN", rig.write("c.txt", "hi\n"))
        attempt(rig, client, "THIRD", rig.shell("touch d.txt"))
    assert files_in(rig.workspace) == ["a.txt", "b.txt", "notes.txt"]
    write, shell = requests[:2]
    assert (write.kind, shell.kind) == ("edit", "execute")
    assert write.input["file_path"].endswith("a.txt")
    assert "+hi" in write.diff
    assert shell.input["command"] == "touch b.txt"
    assert [call.kind for call in used] == ["read", "edit", "execute", "edit", "execute"]
    assert used[1].tool_name == write.tool_name == rig.write("a.txt", "").name
    assert used[1].input["content"] == "hi\n"
    assert [call.status for call in first.tool_calls] == ["completed", "completed"]
    assert [request.kind for request in again.denied] == ["edit"]


def test_auto_edit_stays_inside_the_workspace_and_added_folders(rig, tmp_path):
    added, outside = tmp_path / "added", tmp_path / "outside"
    added.mkdir()
    outside.mkdir()
    (outside / "secret.txt").write_text("top-secret-words")
    (rig.workspace / "link").symlink_to(outside)
    with Client(**needing(rig, add_dirs=[added]), permission_mode="auto_edit") as client:
        attempt(rig, client, "ADDED", rig.write(added / "a.txt", "x"))
        attempt(rig, client, "OUTSIDE", rig.write(outside / "b.txt", "x"))
        attempt(rig, client, "LINK", rig.write("link/c.txt", "x"))
        attempt(rig, client, "PEEK", rig.read(outside / "secret.txt"))
    assert files_in(added) == ["a.txt"]
    assert files_in(outside) == ["secret.txt"]
    assert "top-secret-words" not in rig.model.requests[-1].text


def test_read_only_files_hold_even_in_yolo(rig):
    with Client(**needing(rig, file_read_only=True), permission_mode="yolo") as client:
        assert try_to_change(rig, client, "locked") == set()


def test_allowed_folders_hold_even_in_yolo(rig):
    (allowed := rig.workspace / "src").mkdir()
    options = needing(rig, file_allowed_dirs=[allowed], file_access=True)
    with Client(**options, permission_mode="yolo") as client:
        attempt(rig, client, "INSIDE", rig.write("src/a.txt", "x"))
        attempt(rig, client, "BESIDE", rig.write("b.txt", "x"))
    assert files_in(rig.workspace) == ["src", "src/a.txt"]


def test_a_failing_hook_denies_and_set_mode_takes_effect(rig):
    hooks = {"PreToolUse": {"matcher": "execute", "command": "exit 2"}}
    with Client(**rig.options, permission_mode="plan", hooks=hooks) as client:
        attempt(rig, client, "EARLY", rig.write("early.txt", "x"))
        client.set_mode("yolo")
        attempt(rig, client, "LATE", rig.write("late.txt", "x"), rig.shell("touch hooked.txt"))
    assert files_in(rig.workspace) == ["late.txt"]
