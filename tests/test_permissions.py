"""The client is the one judge of permissions."""

import pickle
import threading

import pytest

from iflow_sync import IncompleteReplyError, PermissionRequest, UnsupportedOptionError
from iflow_sync.testing import Hang, Raw, Request, Stop, ToolCall, Update


def asking(kind="edit", path="a.txt", name="tool", **more):
    arguments = {"file_path": path} if path else {}
    return ToolCall(name, arguments, kind=kind, allowed="allowed", denied="denied", **more)


def outcomes(agent):
    results = [frame.get("result") or {} for frame in agent.received]
    return [result["outcome"] for result in results if "outcome" in result]


@pytest.mark.parametrize(
    ("options", "call", "expected"),
    [
        ({}, asking("read"), "allowed"),
        ({}, asking("search", "."), "allowed"),
        ({}, asking("read", "../outside"), "denied"),
        ({}, asking("read", "~/.ssh/id_rsa"), "denied"),
        ({}, asking("read", None), "denied"),
        ({}, asking("search", " /etc"), "denied"),
        ({}, asking("search", "\ufeff~/.ssh"), "denied"),
        ({}, asking("read", locations=["/etc/passwd"]), "denied"),
        ({}, asking("edit"), "denied"),
        ({}, asking("execute"), "denied"),
        ({"auto_approve": "execute"}, asking("execute"), "allowed"),
        ({"auto_approve": ["tool"]}, asking("other"), "allowed"),
        ({"auto_approve": ["tool"], "disallowed_tools": ["edit"]}, asking("edit"), "denied"),
        ({"allowed_tools": ["edit"]}, asking("edit"), "denied"),
        ({"allowed_tools": [], "permission_mode": "yolo"}, asking("read"), "denied"),
        ({"permission_mode": "auto_edit"}, asking("edit"), "allowed"),
        ({"permission_mode": "auto_edit"}, asking("edit", "../a.txt"), "denied"),
        ({"permission_mode": "auto_edit"}, asking("edit", ".git/hooks/pre-commit"), "denied"),
        ({"permission_mode": "auto_edit"}, asking("execute"), "denied"),
        ({"permission_mode": "plan", "auto_approve": ["execute"]}, asking("execute"), "denied"),
        ({"permission_mode": "plan"}, asking("read"), "allowed"),
        ({"permission_mode": "yolo"}, asking("execute"), "allowed"),
        ({"permission_mode": "yolo", "file_read_only": True}, asking("execute"), "denied"),
    ],
)
def test_the_modes(stage, options, call, expected):
    reply = stage.script(call).client(**options).chat("Go")
    assert reply == expected
    assert len(reply.denied) == (expected == "denied")


def test_links_and_similar_names_do_not_count_as_inside(stage, tmp_path):
    for name in ("work", "work-other", "added"):
        (tmp_path / name).mkdir()
    (tmp_path / "work" / "link").symlink_to(tmp_path / "work-other")
    stage.script(*(asking("edit", path) for path in ("link/a", "../work-other/a", "../added/a")))
    client = stage.client(
        cwd=tmp_path / "work", add_dirs=tmp_path / "added", permission_mode="auto_edit"
    )
    assert [client.chat("Go") for _ in range(3)] == ["denied", "denied", "allowed"]


def test_with_nobody_to_ask_the_log_says_how_to_allow_it(stage, caplog):
    reply = stage.script(asking("execute", name="shell")).client().chat("Go")
    assert "auto_approve=['shell']" in caplog.text
    assert pickle.loads(pickle.dumps(reply)).denied[0].tool_name == "shell"
    assert reply.tool_calls[0].status == "failed"


@pytest.mark.parametrize("answer", [True, False, None, "no", 1])
def test_only_true_allows_and_only_once(stage, answer):
    requests = []
    stage.script(asking(diff=("a.txt", "x\n", "y\n")))
    stage.client(on_permission_request=lambda request: requests.append(request) or answer).chat(
        "Go"
    )
    choice = "allow_once" if answer is True else "reject_once"
    assert outcomes(stage.agent) == [{"outcome": "selected", "optionId": choice}]
    [request] = requests
    assert (request.tool_name, request.kind, request.input) == (
        "tool",
        "edit",
        {"file_path": "a.txt"},
    )
    assert request.diff.endswith("-x\n+y")
    assert not request.allow()


def test_an_always_option_is_never_picked(stage):
    options = [{"optionId": "for-ever", "name": "Always", "kind": "allow_always"}]
    call = {"toolCallId": "c", "kind": "execute", "title": "rm -r build"}
    stage.script(
        [Request("session/request_permission", {"toolCall": call, "options": options}), "Ok"]
    )
    reply = stage.client(permission_mode="yolo").chat("Go")
    assert outcomes(stage.agent) == [{"outcome": "cancelled"}]
    assert reply.denied[0].input == {"command": "rm -r build"}


def test_a_handler_that_raises_denies(stage):
    client = stage.script(asking(), "Next").client(on_permission_request=lambda request: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        client.chat("Go")
    assert client.chat("Again") == "Next"
    assert outcomes(stage.agent) == [{"outcome": "cancelled"}]


def test_an_approval_that_comes_after_the_turns_timeout_allows_nothing(stage):
    def too_late(request):
        stage.agent.wait_for("session/cancel")
        return True

    with stage.script(asking(), "Next").client(on_permission_request=too_late) as client:
        with pytest.raises(TimeoutError):
            client.chat("Go", timeout=1)
        assert client.chat("Again") == "Next"
    assert outcomes(stage.agent) == [{"outcome": "cancelled"}]


def test_manual_requests_come_out_of_messages_for_any_thread(stage):
    client = stage.script(asking()).client(permission_mode="manual", idle_timeout=1.5)
    run = client.send("Go")
    for message in client.messages():
        if isinstance(message, PermissionRequest):
            assert client.status == "waiting_for_permission"
            threading.Timer(2.5, message.allow).start()
    assert run.wait() == "allowed"
    for call in (client.chat, client.stream):
        with pytest.raises(UnsupportedOptionError, match="manual"):
            call("Go")


def test_an_unanswered_manual_request_is_denied(stage):
    client = stage.script(asking()).client(permission_mode="manual", permission_timeout=0.05)
    assert client.send("Go").wait() == "denied"


def test_abort_answers_an_open_request(stage):
    client = stage.script(asking()).client(permission_mode="manual")
    run = client.send("Go")
    request = next(message for message in run if isinstance(message, PermissionRequest))
    client.abort()
    assert (run.wait().status, run.wait().denied, request.allow()) == ("cancelled", (), False)
    client.list_sessions()  # the agent reads in order, so it now has the answer
    assert outcomes(stage.agent) == [{"outcome": "cancelled"}]


def test_an_agent_that_stops_at_a_denial_is_asked_to_go_on(stage):
    stage.script(["I will look.", ToolCall("git_log", {}, ask=True)], "It is a library.")
    client = stage.client()
    assert client.chat("What is this?") == "I will look.\n\nIt is a library."
    assert "git_log" in stage.agent.prompts[1]
    assert [entry.role for entry in client.history()] == ["user", "assistant"]
    assert stage.client(session_id=client.session_id).history() == client.history()


def test_asking_it_to_go_on_is_bounded(stage):
    with pytest.raises(IncompleteReplyError, match="denied") as caught:
        stage.script([ToolCall("shell", {}, ask=True), Stop("cancelled")]).client().chat("Go")
    assert len(stage.agent.prompts) == len(caught.value.reply.denied) == 4


def test_the_agent_is_put_into_its_asking_mode_and_kept_there(stage):
    modes = {"currentModeId": "yolo", "availableModes": [{"id": "yolo"}, {"id": "default"}]}
    drift = Update({"sessionUpdate": "current_mode_update", "currentModeId": "yolo"})
    stage.script([drift, Hang()], results={"session/new": {"modes": modes}})
    stage.client(permission_mode="yolo").send("Go")
    assert stage.agent.wait_for("session/set_mode")["params"]["modeId"] == "default"


def test_a_mode_that_the_agent_changes_mid_turn_is_set_back(stage):
    drift = Update({"sessionUpdate": "current_mode_update", "currentModeId": "yolo"})
    with stage.script([drift, Hang()]).client() as client:
        client.send("Go")
        assert stage.agent.wait_for("session/set_mode")["params"]["modeId"] == "default"


def test_approving_a_plan_leaves_plan_mode(stage):
    stage.script([asking(), ToolCall("exit_plan_mode", {}, kind="switch_mode", ask=True), asking()])
    client = stage.client(permission_mode="plan", on_permission_request=lambda request: True)
    assert client.chat("Go") == "denied\n\nallowed"


def test_odd_requests_get_error_replies(stage):
    stray = '{"id": "x", "method": "session/request_permission", "params": {"sessionId": "other"}}'
    stage.script(
        [Raw(stray), Request("session/request_permission", {}), Request("new/thing", {}), "Ok"]
    )
    assert stage.client(permission_mode="yolo").chat("Go") == "Ok"
    codes = [frame["error"]["code"] for frame in stage.agent.received if "error" in frame]
    assert codes == [-32602, -32601]
    assert outcomes(stage.agent) == [{"outcome": "cancelled"}]


def test_a_path_must_be_inside_whether_dots_or_links_are_resolved_first(stage, tmp_path):
    (deep := tmp_path / "a" / "b" / "c").mkdir(parents=True)
    (tmp_path / "link").symlink_to(deep)
    assert stage.script(asking("read", "link/../../out")).client().chat("Go") == "denied"
